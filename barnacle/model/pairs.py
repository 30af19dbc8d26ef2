"""The geometry of the flat buffer of pairs, and the biases that row attention gets from it."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from barnacle_kernels import Packing
from barnacle_kernels.table import LENGTH, PAIR

# Distances share a bucket from one edge to the next. The last is open, so any length works.
_DISTANCE_EDGES = (1, 2, 3, 4, 5, 7, 10, 16, 32, 64, 128)
_REACH = _DISTANCE_EDGES[-1]
DISTANCE_BUCKETS = 2 * len(_DISTANCE_EDGES) + 2  # both signs, zero, and pairs with the start token


class Pairs(NamedTuple):
    """For each entry of the pair buffer, [pairs]. An unused entry is the pair (0, 0) of nothing."""

    i: Tensor
    j: Tensor
    length: Tensor
    family: Tensor  # for an unused entry, one past the last that the packing has room for

    @staticmethod
    def of(packing: Packing) -> "Pairs":
        """Computed from the table on the device, so that the host sends nothing the size of a map."""
        index = torch.arange(packing.capacity.pairs, device=packing.table.device)
        starts = packing.table[:, PAIR].contiguous()
        family = torch.searchsorted(starts, index, right=True) - 1
        length = packing.table[:, LENGTH][family]
        within = (index - starts[family]) * (length > 0)
        i = within // length.clamp_min(1)
        return Pairs(i, within - i * length, length, family)

    def transposed(self) -> Tensor:
        """The index of (j, i)."""
        return torch.arange(len(self.i), device=self.i.device) + (self.j - self.i) * (self.length - 1)

    def stacked(self) -> tuple[Tensor, Tensor]:
        """The indices of (i - 1, j + 1) and (i + 1, j - 1), a helix's next pairs; at an edge, of (i, j)."""
        index, step = torch.arange(len(self.i), device=self.i.device), self.length - 1
        return index - step * ((self.i > 0) & (self.j < step)), index + step * ((self.j > 0) & (self.i < step))

    def neighbours(self) -> Tensor:
        """The indices that `PairUpdate` reads for each pair, its own first: [4 * pairs]."""
        return torch.cat([torch.arange(len(self.i), device=self.i.device), self.transposed(), *self.stacked()])

    def softmax(self, logits: Tensor) -> Tensor:
        """Over each row of each map, for [heads, pairs]."""
        rows = (torch.arange(len(self.j), device=self.j.device) - self.j).expand_as(logits)
        highest = logits.detach().scatter_reduce(1, rows, logits.detach(), "amax")
        weights = (logits - highest.gather(1, rows)).exp()
        return weights / torch.zeros_like(weights).scatter_add(1, rows, weights).gather(1, rows)

    def distance_biases(self, table: Tensor) -> Iterator[Tensor]:
        """[heads, pairs] for each block of a table [blocks, heads, DISTANCE_BUCKETS]."""
        if table.is_cpu or not torch.is_grad_enabled():
            # By offset and not by bucket: the gradient's additions would queue up on a run of one bucket.
            offsets = self._offsets().expand(table.shape[1], -1)
            return (each.gather(1, offsets) for each in table.index_select(2, _offset_buckets(table.device)))
        # On a GPU a gather's gradient is atomic additions, which so few buckets would jam.
        buckets = self.buckets()
        one_hot = torch.zeros(DISTANCE_BUCKETS, len(buckets), device=buckets.device).scatter_(0, buckets[None], 1.0)
        return iter((table.flatten(0, 1) @ one_hot).unflatten(0, table.shape[:2]).unbind())

    def buckets(self) -> Tensor:
        return _offset_buckets(self.i.device)[self._offsets()]

    def _offsets(self) -> Tensor:
        """j - i, clamped and counted from -_REACH. Pairs with the start token come after the last."""
        offsets = (self.j - self.i).clamp_(-_REACH, _REACH).add_(_REACH)
        return offsets.masked_fill_(self.i * self.j == 0, 2 * _REACH + 1)


def _offset_buckets(device: torch.device) -> Tensor:
    """The bucket of each of `Pairs._offsets`."""
    offsets = torch.arange(-_REACH, _REACH + 1, device=device)
    buckets = sum(offsets.abs() >= edge for edge in _DISTANCE_EDGES) * offsets.sign() + len(_DISTANCE_EDGES)
    return pad(buckets, (0, 1), value=DISTANCE_BUCKETS - 1)


class PairUpdate(nn.Module):
    """The next block's bias, from this block's logits z at a pair, its mirror image and its helix neighbours:

    bias[i, j] = z[i, j] / 2 + project · relu(expand · (z[i, j], z[j, i], z[i - 1, j + 1], z[i + 1, j - 1]) + offset)
    """

    def __init__(self, heads: int, width: int) -> None:
        super().__init__()
        self.expand = nn.Parameter(torch.randn(width, 4 * heads) * (4 * heads) ** -0.5)
        self.offset = nn.Parameter(torch.zeros(width, 1))
        self.project = nn.Parameter(torch.zeros(heads, width))

    def forward(self, logits: Tensor, neighbours: Tensor) -> Tensor:
        """`logits` and the result are [heads, pairs]; `neighbours` is from `Pairs.neighbours`."""
        heads, pairs = logits.shape
        around = logits.gather(1, neighbours.expand(heads, -1)).view(4 * heads, pairs)
        own, others = self.expand.split([heads, 3 * heads], dim=1)  # stored with all heads' own pair first
        expand = torch.cat([own[..., None], others.unflatten(1, (heads, 3))], dim=2).flatten(1)
        hidden = (expand @ around).add_(self.offset).relu_()
        return (self.project @ hidden).float().add_(logits, alpha=0.5)
