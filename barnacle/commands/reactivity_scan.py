import zlib
from itertools import islice
from pathlib import Path

from barnacle.commands.options import ANY_HARDWARE, HardwareOptions
from barnacle.errors import require

_PRINTED = 10


def main(
    sequence: str,
    /,
    out: Path,
    model: Path | None = None,
    reagents: tuple[str, ...] = (),
    first: int = 1,
    last: int | None = None,
    measured: tuple[Path, ...] = (),
    hardware: HardwareOptions = ANY_HARDWARE,
) -> None:
    """Rank every single mutation by how much it changes the predicted profiles, and draw the mutate-and-map picture.

    Args:
        sequence: A sequence, or a file with one.
        out: A folder for NAME.mutations.tsv, NAME.mutants.csv and NAME.mutate_and_map.png.
        model: A run of launch.reactivity, or its reactivity.safetensors. By default the shipped model.
        reagents: Compare these profiles, and not 2A3 and DMS. The shipped model also knows 1M7.
        first: Mutate from this 1-based position on.
        last: Mutate up to this position. By default the last; a scan takes up to 600.
        measured: Profiles of this sequence and of its single mutants, to say how well the predicted changes, and
            ViennaRNA's, agree with the measured ones. Those are corrected for the errors that the files state.
    """
    import numpy as np
    import polars as pl
    import torch

    from barnacle.display import print_table, progress_bar, say
    from barnacle.io.files import stem
    from barnacle.io.limits import MAX_COLUMNS
    from barnacle.io.profiles import read_profiles
    from barnacle.io.sequences import Entry, read_sequences, typed_sequence
    from barnacle.reactivity import outputs
    from barnacle.reactivity.model import ReactivityModel
    from barnacle.reactivity.plots import render_scan
    from barnacle.reactivity.scan import Scan, changes
    from barnacle.reactivity.scan_agreement import MIN_MUTANT_COUNT, Agreement, compute_agreement, compute_scan_changes
    from barnacle.rna.alphabet import decode
    from barnacle.structure.folder import place_files

    name, tokens = "sequence", typed_sequence(sequence, MAX_COLUMNS)
    if tokens is None:
        entries = list(islice(read_sequences(Path(sequence), MAX_COLUMNS), 2))
        require(len(entries) == 1, f"{sequence}: a scan takes a file with one sequence")
        name, tokens = stem(Path(sequence)), entries[0].tokens
    scan = Scan.of(tokens, first, last)
    runner = hardware.runner(lambda *target: ReactivityModel.load(model, *target).with_reagents(reagents))
    trained = [number for number, each in enumerate(runner.model.reagents) if each not in runner.model.card.untrained]
    require(trained, f"the model was trained on no profile of {', '.join(runner.model.reagents)}")
    scanned = [runner.model.reagents[number] for number in trained]
    profiles = [profile for path in measured for profile in read_profiles(path, reagents=scanned, with_errors=True)]

    predicted = np.empty((1 + len(scan.mutations), len(scanned), len(scan.context)), np.float32)
    with progress_bar("predicting", len(predicted)) as show:
        stream = runner.stream(lambda m, each: m.predict(each, torch.get_num_threads()), scan.sequences())
        for done, values in enumerate(stream):
            predicted[done] = values[trained]
            show(done + 1, "")
    differences = predicted[1:] - predicted[0]
    by_reagent = changes(differences, scan.mutations)
    overall = np.sqrt(np.square(by_reagent).mean(axis=1))
    names = list(map(scan.name, scan.mutations))
    rows = [
        {"rank": rank, "mutation": names[n], "position": scan.mutations[n].position + scan.first, "change": overall[n]}
        | {f"change_{reagent}": value for reagent, value in zip(scanned, by_reagent[n], strict=True)}
        for rank, n in enumerate(np.argsort(-overall, kind="stable"), start=1)
    ]

    mutants = list(zip(map(Entry, ["wild_type", *names], scan.sequences()), predicted, strict=True))
    contents = {
        ".mutations.tsv": outputs.serialize_table(pl.DataFrame(rows), "\t"),
        ".mutants.csv": outputs.serialize_table(outputs.profile_table(mutants, scanned, len(scan.context)), ","),
        ".mutate_and_map.png": render_scan(scan, differences, scanned),
    }
    identity = {
        "sequence": decode(scan.context),
        "first_number": scan.first,
        "reagents": scanned,
        "model": str(model.absolute()) if model else "",
        "ranking_crc32": zlib.crc32(contents[".mutations.tsv"]),
    }
    inputs = [Path(sequence), *measured]
    ranking, table, picture = place_files(out, name, contents, identity, inputs, ".scan.json").values()
    print_table(list(rows[0]), [list(row.values()) for row in rows[:_PRINTED]])
    print(f"{ranking}, {table.name}, {picture.name}: {len(rows):,} mutations")
    if measured:
        agreements = list(compute_agreement(list(compute_scan_changes(scan, differences, scanned, profiles))))
        require(
            agreements,
            f"--measured must hold this sequence's own profile, and those of {MIN_MUTANT_COUNT} or more single mutants",
        )
        print()
        print_table(Agreement._fields, agreements)
        if any(profile.errors is None for profile in profiles):
            say("warning: some --measured profiles state no errors, so their changes include noise")
