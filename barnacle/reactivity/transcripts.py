"""Predictions beside measurements, transcript by transcript."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barnacle.reactivity.store import Store


class Comparison(NamedTuple):
    name: str
    reagent: str
    predicted: NDArray[np.float32]
    measured: NDArray[np.float32]  # the mean of the runs that pass; NaN where none has a value


class TranscriptScore(NamedTuple):
    transcript: str
    reagent: str
    length: int
    measured: int
    mae: float  # against values clipped to [0, 1]
    pearson: float  # likewise
    spearman: float


def comparisons(store: Store, sequence: int, name: str, predicted: NDArray[np.float32]) -> Iterator[Comparison]:
    index, values = store.index[store.rows(sequence)], store.values(sequence)
    for reagent in np.unique(index["reagent"][index["passes"]]):
        runs = np.ma.masked_invalid(values[index["passes"] & (index["reagent"] == reagent)])
        if runs.count():
            yield Comparison(name, store.reagents[reagent], predicted[reagent], runs.mean(0).filled(np.nan))


def transcript_score(comparison: Comparison) -> TranscriptScore:
    name, reagent, predicted, measured = comparison
    known = ~np.isnan(measured)
    x, y = predicted[known], measured[known]
    mae = float(np.abs(x - y.clip(0, 1)).mean())
    return TranscriptScore(name, reagent, len(known), len(x), mae, pearson(x, y.clip(0, 1)), spearman(x, y))


def pearson(x: NDArray, y: NDArray) -> float:
    """Zero where either is constant."""
    return float(np.corrcoef(x, y)[0, 1]) if np.ptp(x) and np.ptp(y) else 0.0


def spearman(x: NDArray, y: NDArray) -> float:
    from scipy.stats import rankdata  # it takes a while to import

    return pearson(rankdata(x), rankdata(y))
