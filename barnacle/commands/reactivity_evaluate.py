from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from barnacle.commands.options import ANY_HARDWARE, HardwareOptions
from barnacle.commands.reactivity_predict import check_endings
from barnacle.errors import require
from barnacle.reactivity.config import MODEL_FILE

if TYPE_CHECKING:
    from barnacle.reactivity.transcripts import TranscriptScore

_PRINTED, _PLOTTED = 40, 12


def main(
    tables: tuple[Path, ...],
    /,
    model: Path | None = None,
    as_2a3: tuple[str, ...] = (),
    sequences: tuple[Path, ...] = (),
    json: Path | None = None,
    out: Path | None = None,
    plot: Path | None = None,
    hardware: HardwareOptions = ANY_HARDWARE,
) -> None:
    """Score a model on measured profiles: for each transcript, by reagent, and as the Ribonanza competition does.

    Args:
        tables: Competition tables, RDAT, .shape, .map, ShapeMapper's profile tables or RNA Framework's XML.
        model: A run of launch.reactivity, or its reactivity.safetensors. By default the shipped model.
        as_2a3: Other SHAPE reagents, such as 1M7, to read as 2A3.
        sequences: FASTA files that hold the .shape files' sequences under their names. By default those beside them.
        json: Write the overall figures here.
        out: Write a row for each transcript and reagent here: .csv, .tsv, either with .gz, or .parquet.
        plot: A .png, .svg or .pdf of the first twelve rows, predicted over measured.
    """
    require(tables, "give at least one table")
    check_endings([out], plot)

    import torch
    from numpy.typing import NDArray

    from barnacle.display import progress_bar, say
    from barnacle.io.outputs import check_outputs, create_output
    from barnacle.io.profiles import Profile, read_profiles
    from barnacle.model.storage import model_file
    from barnacle.reactivity.metrics import score
    from barnacle.reactivity.model import ReactivityModel
    from barnacle.reactivity.similarity import resembles_the_library
    from barnacle.reactivity.store import Store, short_hash, write_store
    from barnacle.reactivity.transcripts import Comparison, comparisons, transcript_score
    from barnacle.training.run_folder import write_json

    check_outputs([json, out, plot], [*tables, *sequences, model_file(model, MODEL_FILE)])
    runner = hardware.runner(partial(ReactivityModel.load, model))
    card = runner.model.card
    trained = [name for name in card.reagents if name not in card.untrained]
    sketches = [*filter(None, [card.sketch]), *card.earlier_sketches]
    names: dict[int, str] = {}  # by the sequence's hash, in the files' order
    rows: list[TranscriptScore] = []
    plotted: list[Comparison] = []

    def profiles() -> Iterator[Profile]:
        for profile in (each for path in tables for each in read_profiles(path, as_2a3, trained, sequences)):
            names.setdefault(short_hash(profile.tokens.tobytes()), profile.name)
            yield profile

    def predictions(store: Store) -> Iterator[tuple[int, NDArray]]:
        order, seen = store.hashes.searchsorted([store.hashes.dtype.type(each) for each in names]).tolist(), 0
        predicted = runner.stream(lambda m, each: m.predict(each, torch.get_num_threads()), map(store.tokens, order))
        with progress_bar("predicting", len(store)) as show:
            for done, (sequence, name, values) in enumerate(zip(order, names.values(), predicted, strict=True), 1):
                compared = list(comparisons(store, sequence, name, values))
                rows.extend(map(transcript_score, compared))
                plotted.extend(compared[: _PLOTTED - len(plotted)])
                seen += any(resembles_the_library(store.tokens(sequence), sketch) for sketch in sketches)
                show(done, "")
                yield sequence, values
        if seen:
            say(f"warning: {seen:,} of {len(store):,} sequences resemble ones that the model was trained on")

    with TemporaryDirectory() as scratch:
        write_store(Path(scratch, "profiles.h5"), profiles(), card.reagents)
        store = Store(Path(scratch, "profiles.h5"))
        scores = score(store, predictions(store))
    _report(rows, scores, len(names))
    if json:
        with create_output(json) as temporary_path:
            write_json(temporary_path, scores)
    if out:
        import polars as pl

        from barnacle.reactivity.outputs import table_writer

        with table_writer(out) as write_table:
            write_table(pl.DataFrame([row._asdict() for row in rows]))
    if plot:
        from barnacle.reactivity.plots import plot_comparisons

        plot_comparisons(plot, plotted)


def _report(rows: list["TranscriptScore"], scores: dict[str, float], sequences: int) -> None:
    """Print the figures, and add to `scores` each reagent's mean Spearman."""
    from statistics import fmean

    from barnacle.display import print_table

    if len(rows) <= _PRINTED:
        print_table(rows[0]._fields, rows)
    print(f"competition MAE {scores['mae']:.4f}, over {scores['positions']:,} values of {sequences:,} sequences")
    for reagent in sorted({row.reagent for row in rows}):
        scores[f"{reagent}.spearman"] = fmean(row.spearman for row in rows if row.reagent == reagent)
        print(
            f"{reagent}: MAE {scores[f'{reagent}.mae']:.4f}, Pearson {scores[f'{reagent}.pearson']:.3f}, "
            f"mean Spearman of a transcript {scores[f'{reagent}.spearman']:.3f}"
        )
