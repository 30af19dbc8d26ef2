"""Scores of predicted reactivities."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from barnacle.errors import require
from barnacle.reactivity.store import Store


def score(store: Store, predictions: Iterable[tuple[int, NDArray]]) -> dict[str, float]:
    """From each sequence's number and prediction. Targets are clipped to [0, 1], and must pass SN_filter.

    `mae` is the competition's: over the positions where two reagents of a run pass and were measured. Without
    any such run, it is over all that pass.
    """
    moments, both = np.zeros((len(store.reagents), 7)), np.zeros(2)
    for sequence, predicted in predictions:
        index, targets = store.index[store.rows(sequence)], store.values(sequence).clip(0, 1)
        errors = np.abs(predicted[index["reagent"]] - targets)
        trained = ~np.isnan(predicted[index["reagent"], 0])
        for row in np.flatnonzero(index["passes"] & trained).tolist():
            reagent, measured = index["reagent"][row], ~np.isnan(targets[row])
            x, y = predicted[reagent, measured].astype(float), targets[row, measured].astype(float)
            moments[reagent] += len(x), errors[row, measured].sum(), x.sum(), y.sum(), x @ x, y @ y, x @ y
            mates = index["passes"] & _mates(index, row)
            measured &= ~np.isnan(targets[mates]).all(axis=0)
            both += np.count_nonzero(measured), errors[row, measured].sum()
    require(moments[:, 0].any(), "no profile that passes its quality filter has a measured position")
    count, error = both if both[0] else moments[:, :2].sum(0)
    scores = {"mae": error / count, "positions": int(count)}
    for name, (n, error, x, y, xx, yy, xy) in zip(store.reagents, moments, strict=True):
        if n:
            spread = max((n * xx - x * x) * (n * yy - y * y), 0) ** 0.5
            scores |= {f"{name}.mae": error / n, f"{name}.pearson": (n * xy - x * y) / spread if spread else 0.0}
    return {name: value if name == "positions" else float(value) for name, value in scores.items()}


def _mates(index: NDArray, row: int) -> NDArray[np.bool_]:
    """Which of a sequence's profiles are the other reagents of a row's experiment.

    Files that name no experiment pair up by their own names, as a_2A3 with a_DMS, and failing that with each other.
    """
    others = index["reagent"] != index["reagent"][row]
    mates = others & (index["run"] == index["run"][row])
    return others & index["run_is_guessed"] if index["run_is_guessed"][row] and not mates.any() else mates
