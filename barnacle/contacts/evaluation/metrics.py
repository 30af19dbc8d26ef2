"""Scores of contact predictions. docs/results.md defines them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from barnacle.contacts.config import StopMetric

THRESHOLD = 0.5


class Counts(NamedTuple):
    """What one family contributes. Fields add up over families, and over ranks."""

    families: float
    top: float  # L, or fewer where there are not so many pairs
    top_hits: float
    top_precision: float
    confident_top: float  # those of the top L that reach the threshold
    confident_top_hits: float
    true_positives: float
    false_positives: float
    false_negatives: float
    true_negatives: float
    average_precision: float
    non_helix_precision: float


def count_family(
    scores: NDArray, truth: NDArray[np.bool_], length: int, helix: NDArray[np.bool_] | None = None
) -> Counts:
    """All arrays run over the family's scored pairs."""
    order = np.argsort(-scores, kind="stable")
    scores, truth = scores[order], truth[order]
    called = scores >= THRESHOLD
    hits = int((called & truth).sum())
    top, confident = truth[:length], truth[:length][called[:length]]
    # Pairs with equal scores enter the precision-recall curve together.
    ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True)) if len(scores) else np.zeros(0, int)
    found = truth.cumsum()[ends]
    outside = truth[~helix[order]][:length] if helix is not None else truth[:0]
    return Counts(
        families=1,
        top=len(top),
        top_hits=int(top.sum()),
        top_precision=_ratio(top.sum(), len(top)),
        confident_top=len(confident),
        confident_top_hits=int(confident.sum()),
        true_positives=hits,
        false_positives=int(called.sum()) - hits,
        false_negatives=int(truth.sum()) - hits,
        true_negatives=int((~called & ~truth).sum()),
        average_precision=_ratio((np.diff(found, prepend=0) * found / (ends + 1)).sum(), truth.sum()),
        non_helix_precision=_ratio(outside.sum(), len(outside)),
    )


def pool(families: Sequence[Counts]) -> Counts:
    return Counts(*np.array(families, np.float64).sum(axis=0).tolist())


def summarise(counts: Counts) -> dict[str, float]:
    tp, fp = float(counts.true_positives), float(counts.false_positives)
    fn, tn = float(counts.false_negatives), float(counts.true_negatives)
    return {
        "top_l_micro": _ratio(counts.top_hits, counts.top),
        "top_l_macro": _ratio(counts.top_precision, counts.families),
        "mcc": _ratio(tp * tn - fp * fn, ((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)) ** 0.5),
        "ap": _ratio(counts.average_precision, counts.families),
        "non_helix": _ratio(counts.non_helix_precision, counts.families),
        "top_l_confident": _ratio(counts.confident_top_hits, counts.confident_top),
        "precision": _ratio(tp, tp + fp),
        "recall": _ratio(tp, tp + fn),
        "f1": _ratio(2 * tp, 2 * tp + fp + fn),
    }


def stopping_cost(metric: "StopMetric", loss: float, counts: Counts) -> float:
    """Lower is better."""
    return loss if metric == "loss" else -summarise(counts)["top_l_micro" if metric == "top-l" else metric]


def bootstrap_intervals(families: Sequence[Counts], draws: int = 1000) -> dict[str, tuple[float, float]]:
    """95% intervals, from drawing whole families with replacement."""
    table = np.array(families, np.float64)
    summaries = [summarise(Counts(*total)) for total in (_resamples(len(table), draws) @ table).tolist()]
    bounds = {name: np.quantile([summary[name] for summary in summaries], [0.025, 0.975]) for name in summaries[0]}
    return {name: (float(low), float(high)) for name, (low, high) in bounds.items()}


def mean_interval(values: Sequence[float], draws: int = 1000) -> tuple[float, float]:
    """The 95% interval of a mean over families, from the same draws."""
    low, high = np.quantile(_resamples(len(values), draws) @ np.array(values) / len(values), [0.025, 0.975])
    return float(low), float(high)


def _resamples(families: int, draws: int) -> NDArray[np.integer]:
    """[draws, families]: how often each family is drawn."""
    return np.random.default_rng(0).multinomial(families, np.full(families, 1 / families), draws)


def _ratio(part: float | np.integer, whole: float | np.integer) -> float:
    return float(part / whole) if whole else 0.0
