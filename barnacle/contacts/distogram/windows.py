"""A long RNA as windows: stretches along the diagonal, and pairs of stretches where the inputs propose a helix."""

from dataclasses import dataclass
from math import ceil, log

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from barnacle.rna.alignment import UNPAIRED, Alignment
from barnacle.rna.covariation import information_and_pairing
from barnacle.rna.rows import Pool, one_hot
from barnacle.rna.stems import stem_strengths

LONGEST_WHOLE = 600  # nt
_SIZE = 384  # of a window along the diagonal; each overlaps the next by half
_ARM = 72  # nt on either side of a proposed helix's two strands
_EDGE = 40  # nt next to a cut, which lack their context and so count for less
_NT_PER_PROPOSAL = 150
_COVARIATION_ROWS = 256
# A stem of strength s arises at a pair with odds of about exp(-0.46 s) in random sequence.
_CHANCE_DECAY = 0.46
_HINTED = 1e4


@dataclass(frozen=True)
class Window:
    positions: NDArray[np.intp]  # 0-based along the query, rising
    length: int  # of the whole query
    split: int | None = None  # of two stretches, where the second begins. Only the pairs between them count

    @property
    def is_whole(self) -> bool:
        return len(self.positions) == self.length

    def weights(self) -> NDArray[np.float32]:
        """How much each pair's prediction counts against those of other windows, [size, size]."""
        outside = np.setdiff1d(np.arange(self.length), self.positions)
        outside = np.concatenate([[-2 * _EDGE], outside, [self.length + _EDGE]])
        after = np.searchsorted(outside, self.positions)
        to_cut = np.minimum(outside[after] - self.positions, self.positions - outside[after - 1])
        single = (to_cut / _EDGE).clip(max=1).astype(np.float32) ** 2
        weights = np.outer(single, single)
        if self.split is not None:
            weights[: self.split, : self.split] = weights[self.split :, self.split :] = 0
        return weights


def plan_windows(alignment: Alignment, pool: Pool, longest: int) -> list[Window]:
    """One window for a query of up to `longest` nt. Beyond that their number grows with the length."""
    length, size = alignment.length, min(_SIZE, longest)
    if length <= longest:
        return [Window(np.arange(length), length)]
    starts = np.linspace(0, length - size, 1 + ceil(2 * (length - size) / size)).round().astype(int)
    windows = [Window(np.arange(start, start + size), length) for start in starts]
    scores, arm = _helix_scores(alignment, pool).triu_(2 * _ARM), min(_ARM, (longest - 1) // 4)
    for window in windows:
        inner = _inner(window.positions, length)
        scores[inner, inner] = 0
    for _ in range(length // _NT_PER_PROPOSAL):
        i = int(scores.amax(1).argmax())
        j = int(scores[i].argmax())
        if scores[i, j] <= 0:
            break
        first, second = (np.arange(max(0, centre - arm), min(length, centre + arm)) for centre in (i, j))
        windows.append(Window(np.concatenate([first, second]), length, len(first)))
        scores[_inner(first, length), _inner(second, length)] = 0
    return windows


def _inner(stretch: NDArray[np.intp], length: int) -> slice:
    """A stretch less the positions next to its cuts."""
    margin = min(_EDGE // 2, len(stretch) // 4)
    start, stop = int(stretch[0]), int(stretch[-1]) + 1
    return slice(start + margin * (start > 0), stop - margin * (stop < length))


def _helix_scores(alignment: Alignment, pool: Pool) -> Tensor:
    """[length, length]: positive where a stem is hinted, or has more support than chance gives anywhere on the map."""
    chance = log(alignment.length**2 / 2)
    scores = stem_strengths(one_hot(alignment.tokens[:1])[0], 10).mul_(_CHANCE_DECAY).sub_(chance)
    if len(pool.tokens) > 1:
        rows = pool.draw(min(len(pool.tokens), _COVARIATION_ROWS), np.random.default_rng(0))
        information, pairable = information_and_pairing(Pool.of(rows))
        # A stem that the relatives lack is chance. One that they keep while its bases change is not.
        scores.masked_fill_(pairable < 0.5, -chance)
        information = information.div_(information.std() + 1e-6).clamp_(max=12).mul_(pairable > 0.8)
        stacked = information[:-2, 2:] + information[1:-1, 1:-1] + information[2:, :-2]
        torch.maximum(scores[1:-1, 1:-1], stacked.sub_(1.2 * chance), out=scores[1:-1, 1:-1])
    if alignment.partners is not None:
        paired = np.flatnonzero(alignment.partners != UNPAIRED)
        scores[paired.tolist(), alignment.partners[paired].tolist()] = _HINTED
    return scores
