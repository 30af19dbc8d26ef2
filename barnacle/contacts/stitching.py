"""A query's prediction, put together from those of its windows."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barnacle.contacts.config import MIN_SEPARATION
from barnacle.contacts.distogram.inference import Prediction
from barnacle.contacts.distogram.network import THRESHOLDS
from barnacle.contacts.distogram.windows import Window
from barnacle.rna.distances import Distogram

_WIDEST = THRESHOLDS.index(max(THRESHOLDS))
_NEAR_LOGIT, _NEAR_SEPARATION, _GRID = -1.5, 12, 5


class Contacts(NamedTuple):
    probabilities: NDArray[np.float32]  # symmetric [length, length], zero where j - i < 5
    helix: NDArray[np.bool_]  # pairs within two positions, in both indices, of a predicted base pair
    effective_depth: float
    base_pairs: NDArray[np.float32]  # symmetric [length, length]: the probability of an A-U, G-C or G-U pair
    distogram: Distogram | None  # None from a model that predicts no distances
    set_aside: int  # rows that show no kinship to the query


def window_distogram(window: Window, prediction: Prediction) -> Distogram:
    """Along the window. Of a long query: the pairs that may be close, and a grid of others to hold a model open."""
    i, j = np.triu_indices(len(window.positions), 1)
    if not window.is_whole:
        first, second = window.positions[i], window.positions[j]
        near = (prediction.logits[_WIDEST].cpu().numpy()[i, j] > _NEAR_LOGIT) | (second - first <= _NEAR_SEPARATION)
        kept = (near | ((first % _GRID == 0) & (second % _GRID == 0))) & (window.weights()[i, j] > 0)
        i, j = i[kept], j[kept]
    return Distogram(i.astype(np.int32), j.astype(np.int32), prediction.distances(i, j))


def stitch(parts: Iterable[tuple[Window, Contacts]]) -> Contacts:
    """A weighted mean where windows overlap. A pair that none covers gets about the odds of a distant contact."""
    remaining = iter(parts)
    leading, first = next(remaining)
    if leading.is_whole:
        return first
    length = leading.length
    probabilities, helix, base_pairs, total = (np.zeros((length, length), np.float32) for _ in range(4))
    distograms = []
    for window, part in chain([(leading, first)], remaining):
        weights, square = window.weights(), np.ix_(window.positions, window.positions)
        for summed, values in ((probabilities, part.probabilities), (helix, part.helix), (base_pairs, part.base_pairs)):
            summed[square] += weights * values
        total[square] += weights
        if own := part.distogram:
            i, j = window.positions[own.i], window.positions[own.j]
            distograms.append((i, j, weights[own.i, own.j], own.probabilities))
    covered = total > 0
    for summed in (probabilities, helix, base_pairs):
        np.divide(summed, total, out=summed, where=covered)
    far = np.triu(~covered, MIN_SEPARATION)
    probabilities[far | far.T] = 1 / length
    distogram = _most_central(distograms, length) if distograms else None
    return first._replace(probabilities=probabilities, helix=helix > 0.5, base_pairs=base_pairs, distogram=distogram)


def _most_central(distograms: Sequence[tuple[NDArray, ...]], length: int) -> Distogram:
    """Each pair from the window in which it weighs most."""
    i, j, weights, probabilities = map(np.concatenate, zip(*distograms, strict=True))
    order = np.argsort(-weights, kind="stable")
    chosen = order[np.unique((i * length + j)[order], return_index=True)[1]]
    return Distogram(i[chosen].astype(np.int32), j[chosen].astype(np.int32), probabilities[chosen])
