"""Scoring a model, or another method's tables, against structures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from barnacle.contacts.evaluation.metrics import (
    Counts,
    bootstrap_intervals,
    count_family,
    mean_interval,
    pool,
    summarise,
)
from barnacle.contacts.evaluation.structures import STRUCTURE_METRICS, score_structure
from barnacle.contacts.labels import Labels, read_labelled, read_residues
from barnacle.datasets.search import RfamSearch, is_shallow
from barnacle.display import print_table, progress_bar
from barnacle.errors import naming, require
from barnacle.io.families import Family
from barnacle.io.scores import find_scores, read_scores
from barnacle.rna.alignment import Alignment
from barnacle.structure.prediction import Prediction, Source

if TYPE_CHECKING:
    from barnacle.contacts.model import ContactModel
    from barnacle.hardware.runner import Runner

PAPER_SET = "paper set"  # length <= 400 and depth >= 50
HEADLINE = {
    "top_l_micro": "top-L micro",
    "top_l_macro": "top-L macro",
    "mcc": "MCC",
    "ap": "AP",
    "non_helix": "non-helix",
}


@dataclass(frozen=True)
class Method:
    name: str
    score: Callable[[Family, Alignment], Prediction | NDArray | None]  # or [length, length], or no scores
    model: "ContactModel | None" = None
    is_table: bool = False  # of scores that were computed elsewhere, from inputs that are not known

    def overlaps(self, families: Sequence[Family]) -> dict[str, list[str]]:
        """The families that the model has met, by what it saw of them."""
        from barnacle.contacts.evaluation.overlap import overlaps

        return overlaps(self.model.card, families) if self.model else {}


@dataclass(frozen=True)
class Inputs:
    """What a method is given of each family. By default its rows, and nothing that tells of its structure."""

    depth: int | None = None  # only the first rows
    hints: bool = False  # the secondary structure in the alignment's file
    search: RfamSearch | None = None  # Rfam's rows and consensus structure, for a shallow alignment

    def of(self, alignment: Alignment) -> Alignment:
        partners = alignment.partners if self.hints else None
        given = replace(alignment, tokens=alignment.tokens[: self.depth], partners=partners)
        return self.search.with_relatives(given)[0] if self.search and is_shallow(given) else given

    def __str__(self) -> str:
        rows = {None: "each family's alignment", 1: "each query alone"}.get(self.depth, f"the first {self.depth} rows")
        search = "Rfam's rows and consensus structure where it is shallow" if self.search else "no search"
        return f"{rows}; {search}; {'the structure in its file' if self.hints else 'no hints'}"


ALIGNMENTS_ONLY = Inputs()


@dataclass(frozen=True)
class Scored:
    family: Family
    length: int
    depth: int  # of what the method was given
    listed_depth: int  # of the family's own alignment
    scores: NDArray
    labels: Labels
    counts: Counts
    inputs: Inputs | None  # None for a table of scores
    structure: dict[str, float] = field(default_factory=dict)  # those of STRUCTURE_METRICS that apply

    @property
    def in_paper_set(self) -> bool:
        return self.length <= 400 and self.listed_depth >= 50


def model_method(name: str, model: "ContactModel") -> Method:
    return Method(name, lambda _, alignment: model.probabilities(alignment), model)


def runner_method(name: str, runner: "Runner[ContactModel]") -> Method:
    """Whole predictions, so that their structures are scored too."""
    from barnacle.contacts.prediction import ContactMap
    from barnacle.contacts.requests import Request

    return Method(name, lambda _, given: runner.run(partial(ContactMap.of, Request(given, Source()))), runner.model)


def table_method(folder: Path) -> Method:
    require(folder.is_dir(), f"{folder}: no such folder of scores")

    def score(family: Family, alignment: Alignment) -> NDArray | None:
        path = find_scores(folder, family.name)
        return read_scores(path, alignment.length) if path else None

    return Method(folder.resolve().name, score, is_table=True)


def score_families(
    families: Sequence[Family], method: Method, cutoff: float, inputs: Inputs = ALIGNMENTS_ONLY, in_3d: bool = True
) -> Iterator[Scored]:
    with progress_bar("scoring", len(families)) as show:
        for done, family in enumerate(families):
            show(done, family.name)
            alignment, labels = read_labelled(family, cutoff)
            with naming(family.name):
                given = inputs.of(alignment)
                scores = method.score(family, given)
            structure = {}
            if isinstance(scores, Prediction):
                residues = read_residues(family.structure, family.chain, alignment.query)
                structure = score_structure(scores, residues, in_3d)
                scores = scores.probabilities
            if scores is not None:
                pairs = labels.scored
                counts = count_family(scores[pairs], labels.contacts[pairs], alignment.length, labels.helix[pairs])
                yield Scored(
                    family,
                    alignment.length,
                    given.depth,
                    alignment.depth,
                    scores,
                    labels,
                    counts,
                    None if method.is_table else inputs,
                    structure,
                )


def calibration(scored: Sequence[Scored]) -> NDArray:
    """For each tenth of the range of probabilities: its pairs, their summed probability, and their contacts."""
    scores = np.concatenate([each.scores[each.labels.scored] for each in scored]).clip(0, 1)
    truth = np.concatenate([each.labels.contacts[each.labels.scored] for each in scored])
    tenths = (10 * scores).astype(int).clip(max=9)
    return np.stack([np.bincount(tenths, weights, 10) for weights in (None, scores, truth)], axis=1)


def calibration_table(sums: NDArray) -> list[dict[str, float]]:
    return [{"pairs": int(n), "predicted": total / n, "observed": hits / n} for n, total, hits in sums.tolist() if n]


def summary(scored: Sequence[Scored]) -> dict[str, Any]:
    """Each family's metrics, and those of all families and of the paper set with 95% intervals."""
    sets = {"all": scored, PAPER_SET: [result for result in scored if result.in_paper_set]}
    return {
        "inputs": str(scored[0].inputs or "not known"),
        "families": {
            r.family.name: {"length": r.length, "depth": r.depth, **summarise(r.counts), **r.structure} for r in scored
        },
        "calibration": calibration_table(calibration(scored)),
        "sets": {name: _set_summary(members) for name, members in sets.items() if members},
    }


def _set_summary(scored: Sequence[Scored]) -> dict[str, Any]:
    counts = [each.counts for each in scored]
    metrics, intervals = summarise(pool(counts)), bootstrap_intervals(counts)
    for metric in STRUCTURE_METRICS:
        if values := [each.structure[metric] for each in scored if metric in each.structure]:
            metrics[metric], intervals[metric] = float(np.mean(values)), mean_interval(values)
    return {"families": len(scored), **metrics, "intervals": intervals}


def print_summary(method: Method, families: Sequence[Family], results: dict[str, Any]) -> None:
    shown = HEADLINE | {
        metric: title for metric, title in STRUCTURE_METRICS.items() if metric in results["sets"]["all"]
    }
    rows = [[name, *(values.get(metric, "") for metric in shown)] for name, values in results["families"].items()]
    for name, values in results["sets"].items():
        rows.append([f"{name} ({values['families']})", *(values.get(metric, "") for metric in shown)])
        intervals = {metric: f"{low:.3f}-{high:.3f}" for metric, (low, high) in values["intervals"].items()}
        rows.append(["  95% interval", *(intervals.get(metric, "") for metric in shown)])
    print_table([method.name, *shown.values()], rows)
    if not method.is_table:
        print(f"given: {results['inputs']}")
    if missing := [family.name for family in families if family.name not in results["families"]]:
        print(f"no scores for {', '.join(missing)}")
    for what, names in method.overlaps(families).items():
        print(f"warning: the model was trained on the {what} of {', '.join(names)}, which flatters these figures")
