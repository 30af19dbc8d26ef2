import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import batched, islice, tee
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING

from barnacle.commands.options import ANY_HARDWARE, HardwareOptions, unused_name
from barnacle.errors import require

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from barnacle.io.sequences import Entry

_PLOTTED = 8
_WRITTEN_AT_ONCE = 2**17  # positions
_WIDEST_TABLE = 50_000  # nt; each is a column


def main(
    sequences: str,
    /,
    out: Path | None = None,
    model: Path | None = None,
    reagents: tuple[str, ...] = (),
    submission: bool = False,
    positions: Path | None = None,
    shape: Path | None = None,
    bedgraph: Path | None = None,
    wig: Path | None = None,
    plot: Path | None = None,
    part: int = 0,
    parts: int = 1,
    hardware: HardwareOptions = ANY_HARDWARE,
) -> None:
    """Predict each position's reactivity to 2A3 and DMS, from 0 to 1.

    Args:
        sequences: FASTA, a list, a table with a sequence column, - for standard input, or a sequence itself.
        out: A table with a row for each sequence and reagent: .csv, .tsv, either with .gz, or .parquet.
        model: A run of launch.reactivity, or its reactivity.safetensors. By default the shipped model.
        reagents: Predict these instead. The shipped model also knows 1M7.
        submission: Write --out as a Ribonanza submission. The input must have id_min and id_max.
        positions: A table with a row for each position, with the same endings.
        shape: A folder for NAME.2A3.shape and NAME.DMS.shape, as RNAfold --shape reads them.
        bedgraph: A folder for 2A3.bedgraph and DMS.bedgraph, in which each sequence's name is a chromosome.
        wig: A folder for 2A3.wig and DMS.wig, likewise.
        plot: A .png, .svg or .pdf of the first eight sequences' profiles.
        part: Predict only this 0-based one of --parts equal stretches of the input, as in a job array.
        parts: See --part.
    """
    destinations = [path for path in (out, positions, shape, bedgraph, wig, plot) if path]
    require(destinations, "give --out, --positions, --shape, --bedgraph, --wig or --plot")
    require(0 <= part < parts, f"--part must be from 0 to {parts - 1}")
    require(out or not submission, "--submission needs --out")
    require(not (reagents and submission), "a --submission has 2A3 and DMS, so it goes without --reagents")
    check_endings([out, positions], plot)

    import torch

    from barnacle.display import progress_bar
    from barnacle.io.files import file_name
    from barnacle.io.outputs import check_outputs, create_output, write_output
    from barnacle.reactivity import outputs
    from barnacle.reactivity.model import ReactivityModel

    check_outputs([out, positions, plot], [sequences, model])
    suffix = f".part{part}" * (parts > 1)
    with ExitStack() as stack:
        read = _reader(sequences, stack)
        count = longest = 0
        for entry in read():  # a bad row is named before hours go into the others
            require(entry.first_id is not None or not submission, f"{sequences}: a submission needs id_min and id_max")
            count, longest = count + 1, max(longest, len(entry.tokens))
        require(count >= parts, f"{sequences}: {count} sequences in it" + f", too few for {parts} parts" * (parts > 1))
        too_wide = out and not submission and longest > _WIDEST_TABLE
        require(not too_wide, f"--out takes up to {_WIDEST_TABLE:,} nt, a column for each; use --positions")
        first, last = count * part // parts, count * (part + 1) // parts
        runner = hardware.runner(lambda *target: ReactivityModel.load(model, *target).with_reagents(reagents))
        written, untrained = runner.model.reagents, runner.model.card.untrained
        trained = [(number, name) for number, name in enumerate(written) if name not in untrained]
        track_paths = {
            (kind, number): directory / f"{file_name(reagent)}{suffix}.{kind}"
            for kind, directory in (("bedgraph", bedgraph), ("wig", wig))
            if directory
            for number, reagent in trained
        }
        check_outputs(track_paths.values(), [sequences])

        def list_shape_paths(entry: "Entry", used_names: set[str]) -> dict[int, Path]:
            """The .shape files of `entry`, by reagent index."""
            name = unused_name(file_name(entry.name) + suffix, used_names)
            return {number: Path(shape or "", f"{name}.{file_name(reagent)}.shape") for number, reagent in trained}

        file_names = set[str]()
        for entry in islice(read(), first, last) if shape else ():
            check_outputs(list_shape_paths(entry, file_names).values(), [sequences])
        file_names.clear()

        tables = []
        if out:
            wide = partial(outputs.profile_table, reagents=written, width=longest)
            tables.append(
                (stack.enter_context(outputs.table_writer(out)), outputs.submission_table if submission else wide)
            )
        if positions:
            long = partial(outputs.position_table, reagents=written)
            tables.append((stack.enter_context(outputs.table_writer(positions)), long))
        tracks = []
        for (kind, number), path in track_paths.items():
            temporary_path = stack.enter_context(create_output(path))
            tracks.append((kind, number, stack.enter_context(temporary_path.open("w", encoding="utf-8"))))

        entries, to_predict = tee(islice(read(), first, last))
        predicted = runner.stream(
            lambda m, each: m.predict(each, torch.get_num_threads()), (e.tokens for e in to_predict)
        )
        show, done = stack.enter_context(progress_bar("predicting", last - first)), 0
        chromosomes = set[str]()
        plotted: list[tuple[Entry, NDArray]] = []
        for chunk in batched(zip(entries, predicted, strict=True), max(1, _WRITTEN_AT_ONCE // longest)):
            for write, table in tables:
                write(table(chunk))
            for entry, values in chunk if tracks else ():
                chromosome = unused_name("_".join(entry.name.split()), chromosomes)
                for kind, number, file in tracks:
                    file.write(outputs.track_text(kind, chromosome, values[number]))
            for entry, values in chunk if shape else ():
                for number, path in list_shape_paths(entry, file_names).items():
                    write_output(path, outputs.shape_text(values[number]).encode())
            plotted += chunk[: _PLOTTED - len(plotted)]
            show(done := done + len(chunk), "")
    if plot:
        from barnacle.reactivity.plots import plot_profiles

        plot_profiles(plot, plotted, written)
    print(f"{', '.join(map(str, destinations))}: {done:,} of {count:,} sequences")


def check_endings(tables: list[Path | None], plot: Path | None) -> None:
    endings = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
    for table in filter(None, tables):
        require(table.name.endswith(endings), f"{table}: a table must end in {', '.join(endings)}")
    pictures = (".png", ".svg", ".pdf")
    require(not plot or plot.suffix.lower() in pictures, f"{plot}: --plot must end in {', '.join(pictures)}")


def _reader(source: str, stack: ExitStack) -> Callable[[], Iterator["Entry"]]:
    """The input, which can then be read twice."""
    from barnacle.io.limits import MAX_COLUMNS
    from barnacle.io.sequences import Entry, read_sequences, typed_sequence

    if (typed := typed_sequence(source, MAX_COLUMNS)) is not None:
        return lambda: iter([Entry("sequence", typed)])
    path = Path(source)
    if source == "-" or path.is_fifo():
        copy = stack.enter_context(NamedTemporaryFile(prefix="stdin-"))  # noqa: SIM115
        shutil.copyfileobj(sys.stdin.buffer if source == "-" else stack.enter_context(path.open("rb")), copy)
        copy.flush()
        path = Path(copy.name)
    return lambda: read_sequences(path, MAX_COLUMNS)
