"""Rigid superposition, and the scores of a model that rest on it.

A pose is [4, 3]: a rotation in its first three rows and a translation in the last, so that a point p goes to
p @ pose[:3] + pose[3].
"""

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.floating]
Poses = NDArray[np.floating]

_SEEDS_A_SIZE = 24
_REWEIGHTINGS = 20


def moved(points: Points, poses: Poses) -> Points:
    """[..., points, 3] by [..., 4, 3]."""
    return points @ poses[..., :3, :] + poses[..., 3:, :]


def superpose(mobile: Points, target: Points, weights: NDArray[np.floating] | None = None) -> Poses:
    """Kabsch's least-squares pose, never a reflection. Points are [..., points, 3], and weights [..., points]."""
    weights = np.ones(mobile.shape[-2]) if weights is None else weights
    shares = (weights / weights.sum(axis=-1, keepdims=True))[..., None, :]
    mobile_centre, target_centre = shares @ mobile, shares @ target
    left, _, right = np.linalg.svd((mobile - mobile_centre).mT * shares @ (target - target_centre))
    left[..., -1] *= np.linalg.det(left @ right)[..., None]
    rotation = left @ right
    return np.concatenate([rotation, target_centre - mobile_centre @ rotation], axis=-2)


def rmsd(model: Points, reference: Points) -> float:
    return float(np.sqrt(np.square(moved(model, superpose(model, reference)) - reference).sum(axis=1).mean()))


def tm_score(model: Points, reference: Points) -> float:
    """The highest mean of 1 / (1 + (d / d0)²) over superpositions, with US-align's d0 for RNA.

    Points correspond one to one. The search starts from fragments of several sizes, and reweights each to its optimum.
    """
    length = len(reference)
    scale = 0.6 * (length - 0.5) ** 0.5 - 2.5 if length >= 30 else 0.1 * min(max(length // 4 + 1, 3), 7)
    positions = np.arange(length)
    weights = np.array(
        [
            (start <= positions) & (positions < start + size)
            for size in {min(max(length >> halvings, 4), length) for halvings in range(6)}
            for start in np.unique(np.linspace(0, length - size, _SEEDS_A_SIZE).round())
        ],
        float,
    )
    for _ in range(_REWEIGHTINGS):
        squares = np.square(moved(model, superpose(model, reference, weights)) - reference).sum(axis=-1)
        scores = 1 / (1 + squares / scale**2)
        weights = scores**2
    return float(scores.mean(axis=1).max())
