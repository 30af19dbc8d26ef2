"""Base-pair probabilities, from ViennaRNA."""

from collections.abc import Sequence

import numpy as np
import RNA
from numpy.typing import NDArray

from barnacle.rna.alignment import window_starts

WINDOW = 600  # folding is cubic, so longer molecules are folded in half-overlapping windows
_FLOOR = 1e-4
_DEIGAN_SLOPE, _DEIGAN_INTERCEPT = 1.8, -0.6  # kcal/mol; RNAfold's defaults


def pair_probabilities(rows: Sequence[str], reactivities: NDArray | None = None) -> NDArray[np.float32]:
    """A symmetric [length, length], for one sequence or for the consensus of aligned ones.

    `reactivities`, [length] with NaN for no data, guide the folding of one sequence.
    """
    length = len(rows[0])
    total, visits = np.zeros((2, length, length), np.float32)
    for start in window_starts(length, WINDOW):
        window = slice(start, start + WINDOW)
        i, j, probabilities = likely_pairs(
            [row[window] for row in rows], None if reactivities is None else reactivities[window]
        )
        total[start + i, start + j] += probabilities
        visits[window, window] += 1
    total /= np.maximum(visits, 1, out=visits)
    return total + total.T


def likely_pairs(
    rows: Sequence[str], reactivities: NDArray | None = None
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float32]]:
    """0-based i < j and the probability of each pair that is not negligible."""
    rows = [row for row in rows if row.strip("-")]
    compound = RNA.fold_compound(rows[0] if len(rows) == 1 else rows, RNA.md())
    if reactivities is not None:  # its list is 1-based, and a negative value means no data
        values = np.nan_to_num(reactivities.clip(0), nan=-999)
        compound.sc_add_SHAPE_deigan([-999.0, *values.tolist()], _DEIGAN_SLOPE, _DEIGAN_INTERCEPT)
    if (
        len(rows) > 1 or len(rows[0]) > 250 or reactivities is not None
    ):  # else the default scale keeps the partition function in range
        compound.exp_params_rescale(compound.mfe()[1])
    compound.pf()
    pairs = np.array([(pair.i - 1, pair.j - 1, pair.p) for pair in compound.plist_from_probs(_FLOOR)]).reshape(-1, 3)
    return pairs[:, 0].astype(np.intp), pairs[:, 1].astype(np.intp), pairs[:, 2].astype(np.float32)
