from pathlib import Path
from typing import Literal

from barnacle.commands.options import ANY_HARDWARE, HardwareOptions, unused_name
from barnacle.errors import require


def main(
    lists: tuple[Path, ...],
    /,
    split: Literal["test", "train", "overlap"] = "test",
    model: tuple[Path, ...] = (),
    scores: tuple[Path, ...] = (),
    baseline: tuple[Literal["dca", "coconet"], ...] = (),
    shipped: bool = False,
    depth: int | None = None,
    search: bool = False,
    hints: bool = False,
    no_3d: bool = False,
    cutoff: float | None = None,
    json: Path | None = None,
    report: Path | None = None,
    hardware: HardwareOptions = ANY_HARDWARE,
) -> None:
    """Score models, baselines or other methods' tables against the structures of a family list.

    Args:
        lists: Family lists.
        split: Which of their families to score.
        model: Runs of launch.contacts, or their model files.
        scores: Folders of NAME.tsv or NAME.contacts.tsv, gzipped or not, with the columns i, j and score.
        baseline: Mean-field DCA, and a CoCoNet-style filter over it that is fitted on the train split.
        shipped: Score the shipped model too. It is the default when nothing else is named.
        depth: Use only the first rows of each alignment; 1 is the query alone.
        search: Add Rfam's rows and consensus structure to a shallow alignment, as predict does. That structure
            often comes from the very molecule that is scored, so report these figures apart.
        hints: Give the secondary structure in an alignment's file too: SS_cons, or a dot-bracket line.
        no_3d: Build no 3D models, which saves most of the time, and leave out TM-score and RMSD.
        cutoff: The distance of a contact, in Å. By default the models' own, or 10.
        json: Write all figures here.
        report: Write a self-contained HTML report here.
    """
    from dataclasses import replace
    from functools import partial

    from barnacle.contacts.config import DEFAULT_CUTOFF
    from barnacle.contacts.evaluation import scoring
    from barnacle.datasets.search import RfamSearch
    from barnacle.io.families import families_of_split
    from barnacle.io.outputs import check_outputs, create_output
    from barnacle.training.run_folder import write_json

    require(lists, "give at least one family list")
    require(depth is None or (depth >= 1 and not scores), "--depth must be at least 1, and cannot change --scores")
    require(not (scores and (search or hints)), "--search and --hints cannot change --scores")
    require(cutoff is None or cutoff > 0, "--cutoff must be positive")
    inputs = scoring.Inputs(depth, hints, RfamSearch.default() if search else None)
    require(inputs.search or not search, "--search needs Rfam in the data folder; barnacle fetch puts it there")
    families = families_of_split(lists, split)
    labelled = (path for family in families for path in (family.alignment, family.structure))
    tables = (path for folder in scores for path in folder.glob("*.tsv*"))
    check_outputs((json, report), (*lists, *labelled, *tables, *model))
    methods = []
    for path in (*([None] if shipped or not (model or scores or baseline) else []), *model):
        from barnacle.contacts.model import ContactModel

        runner = hardware.runner(partial(ContactModel.load, path))
        methods.append(scoring.runner_method(path.resolve().name if path else "shipped", runner))
    cutoffs = {method.model.card.cutoff for method in methods if method.model} or {DEFAULT_CUTOFF}
    require(cutoff or len(cutoffs) == 1, "the models were fitted at different cut-offs; choose one with --cutoff")
    cutoff = cutoff or cutoffs.pop()
    methods += map(scoring.table_method, scores)
    if baseline:
        from barnacle.contacts.evaluation.baselines import baseline_methods

        methods += baseline_methods(baseline, lists, cutoff)
    taken: set[str] = set()
    methods = [replace(method, name=unused_name(method.name, taken)) for method in methods]

    scored, results = {}, {}
    for method in methods:
        scored[method.name] = list(scoring.score_families(families, method, cutoff, inputs, not no_3d))
        require(scored[method.name], f"{method.name}: it has scores for none of the {split} families")
        results[method.name] = scoring.summary(scored[method.name])
        scoring.print_summary(method, families, results[method.name])
    if json:
        with create_output(json) as temporary_path:
            write_json(temporary_path, results)
    if report:
        from barnacle.contacts.evaluation.report import write_report

        with create_output(report) as temporary_path:
            write_report(temporary_path, methods, scored)
