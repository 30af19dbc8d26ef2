"""Cutting off a construct's unmeasured ends where that leaves its fold alone."""

import numpy as np
from numpy.typing import NDArray

_MARGIN = 2  # nt around the edge of the measured part
_MOST_CROSSING = 1.5  # expected base pairs that a cut may break; many unlikely ones add up to about one
_EDGE_SHARE = 0.8  # of the cuts lie at that edge, and the others further out


def without_ends(measured: NDArray[np.bool_], priors: NDArray, rng: np.random.Generator) -> slice:
    """What to keep of a sequence. `measured` is [length], and `priors` [length, priors] of PRIOR."""
    length, positions = len(measured), np.flatnonzero(measured)
    if len(positions) <= 2 * _MARGIN:
        return slice(0, length)
    own = priors[:, 0]
    opened = (own["probability"] * np.sign(own["partner"] - np.arange(length)[:, None])).sum(1)
    free = np.append(np.flatnonzero(np.append(0, opened.cumsum()[:-1]) < _MOST_CROSSING), length)

    def cut(candidates: NDArray, edge: int) -> int:
        near = candidates[np.abs(candidates - edge) <= _MARGIN]
        return int(rng.choice(near if len(near) and rng.random() < _EDGE_SHARE else candidates))

    first, last = int(positions[0]), int(positions[-1]) + 1
    return slice(cut(free[free <= first + _MARGIN], first), cut(free[free >= last - _MARGIN], last))


def priors_within(priors: NDArray, kept: slice) -> NDArray:
    """Partners are counted from the new start, and those outside are lost."""
    result = priors[kept].copy()
    outside = (result["partner"] < kept.start) | (result["partner"] >= kept.stop)
    result["paired"] = (result["paired"] - (result["probability"] * outside).sum(2)).clip(0)
    result["probability"][outside] = 0
    # A lost one points at the position itself, which is never a partner.
    result["partner"] = np.where(outside, np.arange(len(result))[:, None, None], result["partner"] - kept.start)
    return result
