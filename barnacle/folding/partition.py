"""Base-pair probabilities of a batch of sequences, by the inside and outside algorithms.

With B[i, j] the weight of all structures that the pair (i, j) closes, and W[i, j] that of all on the stretch:

B[i, j] = hairpin + stack · B[i + 1, j - 1] + closes_multiloop · W[i + 1, j - 1]
          + closes_interior · Σ_ab sizes[a, b] · (opens_interior · B)[i + 1 + a, j - 1 - b]
W[i, j] = W[i, j - 1] + Σ_k W[i, k - 1] · (opens_multiloop · B)[k, j]

A "multiloop" may have any number of branches, so it also stands for the loops that are too large for the tables.
All pairs of one span are computed together, so tables are [span, position, batch].
"""

from math import exp
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

TERMS = ("hairpin", "stack", "closes_interior", "closes_multiloop", "opens_interior", "opens_multiloop")
CLOSING = 4  # the first TERMS, of which every pair has exactly one
MIN_SPAN = 5  # nt of the smallest hairpin, with its pair
MAX_INTERIOR = 16  # unpaired nt
LONGEST = 600  # nt. Each is scaled by _LOG_SCALE, which centres the weights of that many in float64's range
_LOG_SCALE = -1.0
_PERTURBATION = 0.05


def pairs_by_span(length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """i and j of all possible pairs, in the order that this module takes and returns them."""
    i, mirrored = torch.triu_indices(length, length, MIN_SPAN - 1, device=device)
    first = mirrored - i - (MIN_SPAN - 1)
    return first, first + i + MIN_SPAN - 1


def pair_probabilities(scores: Tensor, sizes: Tensor, length: int) -> Tensor:
    """[pairs, batch], and differentiable.

    `scores` is the log-weights of the TERMS, [pairs, TERMS, batch]. `sizes[a, n - 1]` is that of an interior loop
    with n unpaired nt, a of them on the 5' side: [MAX_INTERIOR + 1, MAX_INTERIOR].
    """
    if torch.is_grad_enabled():
        return _Probabilities.apply(scores, sizes, length)
    return _Tables(scores, sizes, length, counting=False).probabilities()


class _Probabilities(torch.autograd.Function):
    """Probabilities are the gradient of log Z, whose Hessian is symmetric. So their own gradient is the change of the
    terms' expected counts when the pairs' scores move along the incoming one (Domke 2010): one more fold.
    """

    @staticmethod
    def forward(ctx: Any, scores: Tensor, sizes: Tensor, length: int) -> Tensor:
        tables = _Tables(scores, sizes, length, counting=True)
        ctx.length = length
        ctx.save_for_backward(scores, sizes, *tables.counts())
        return tables.probabilities()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        scores, sizes, term_counts, size_counts = ctx.saved_tensors
        step = _PERTURBATION / gradient.abs().max().double().clamp_min(1e-30)
        moved = scores.to(torch.float64, copy=True)
        moved[:, :CLOSING] += step * gradient[:, None]
        terms, loops = _Tables(moved, sizes, ctx.length, counting=True).counts()
        return terms.sub_(term_counts).div_(step).to(scores), ((loops - size_counts) / step).to(sizes), None


class _Tables:
    """B and W, and the derivatives of log Z by them. `branch` is indexed by [length - span, j], which makes W's sum
    a product of two slices.
    """

    def __init__(self, scores: Tensor, sizes: Tensor, length: int, counting: bool) -> None:
        self.length, self.counting, self.spans = length, counting, range(MIN_SPAN, length + 1)
        self.per_span = [length - span + 1 for span in self.spans]
        # Each term is scaled for the nucleotides that it accounts for.
        self.weights = scores.to(torch.float64, copy=True)
        self.weights[:, 1:CLOSING] += 2 * _LOG_SCALE
        i, j = pairs_by_span(length, scores.device)
        self.weights[:, 0] += _LOG_SCALE * (j - i + 1)[:, None]
        self.weights.exp_()
        unpaired = torch.arange(1, MAX_INTERIOR + 1, device=scores.device)
        self.sizes = (sizes.double() + _LOG_SCALE * unpaired).exp().triu(-1).flip(1)
        self.terms = torch.ones_like(self.weights)  # what each weight is multiplied by, and later its derivative
        self._inside()
        self._outside()

    def probabilities(self) -> Tensor:
        i, j = pairs_by_span(self.length, self.weights.device)
        return (self.closed[j - i + 1, i] * self.d_closed[j - i + 1, i]).float()

    def counts(self) -> tuple[Tensor, Tensor]:
        """How often each term and each size of interior loop is expected to occur."""
        return self.terms.mul_(self.weights), (self.d_sizes.flip(0) * self.sizes).flip(1)

    def _table(self, margin: int = 0) -> Tensor:
        return self.weights.new_zeros(self.length + 1 + margin, self.length + 1 + margin, self.weights.shape[2])

    def _inside(self) -> None:
        length, reach = self.length, MAX_INTERIOR
        closed, whole, branch, opened = self._table(), self._table(), self._table(), self._table(reach + 2)
        for span in range(MIN_SPAN):
            whole[span] = exp(_LOG_SCALE * span)
        by_span = zip(self.spans, self.weights.split(self.per_span), self.terms.split(self.per_span), strict=True)
        for span, weights, terms in by_span:
            count, batch = len(weights), weights.shape[2]
            by_side = self.sizes @ opened[span : span + reach, 1 : count + reach + 1].flatten(1)
            skewed = by_side.as_strided((reach + 1, count, batch), (by_side.stride(0) + batch, batch, 1))
            terms[:, 1] = closed[span - 2, 1 : count + 1]
            terms[:, 2] = skewed.sum(0)
            terms[:, 3] = whole[span - 2, 1 : count + 1]
            closed[span, :count] = own = (weights[:, :CLOSING] * terms[:, :CLOSING]).sum(1)
            opened[span + reach + 2, :count] = own * weights[:, 4]
            branch[length - span, span - 1 : length] = own * weights[:, 5]
            before, last = self._splits(span)
            total = (whole[before] * branch[last]).sum(0)
            whole[span, :count] = total.add_(whole[span - 1, :count], alpha=exp(_LOG_SCALE))
        self.closed, self.whole, self.branch, self.opened = closed, whole, branch, opened

    def _outside(self) -> None:
        length, reach, sizes = self.length, MAX_INTERIOR, self.sizes.flip(0).T
        d_closed, d_whole, d_branch, d_opened = self._table(), self._table(), self._table(), self._table(reach + 2)
        d_whole[length, 0], self.d_sizes = 1 / self.whole[length, 0], torch.zeros_like(self.sizes)
        by_span = zip(self.spans, self.weights.split(self.per_span), self.terms.split(self.per_span), strict=True)
        for span, weights, terms in reversed(list(by_span)):
            count, (before, last) = len(weights), self._splits(span)
            outer = d_whole[span, :count]
            d_whole[span - 1, :count].add_(outer, alpha=exp(_LOG_SCALE))
            d_whole[before].addcmul_(outer, self.branch[last])
            d_branch[last].addcmul_(outer, self.whole[before])
            in_interior, in_multiloop = d_opened[span + reach + 2, :count], d_branch[length - span, span - 1 : length]
            own = d_closed[span, :count].addcmul_(in_interior, weights[:, 4]).addcmul_(in_multiloop, weights[:, 5])
            d_closed[span - 2, 1 : count + 1].addcmul_(own, weights[:, 1])
            d_whole[span - 2, 1 : count + 1].addcmul_(own, weights[:, 3])
            by_side = pad(own * weights[:, 2], (0, 0, reach, reach)).unfold(0, count + reach, 1).mT.flatten(1)
            inner = (slice(span, span + reach), slice(1, count + reach + 1))
            by_side = by_side.contiguous()
            d_opened[inner].flatten(1).addmm_(sizes, by_side)
            if self.counting:
                self.d_sizes.addmm_(by_side, self.opened[inner].flatten(1).T)
                terms[:, :CLOSING] *= own[:, None]
                terms[:, 4] = in_interior * self.closed[span, :count]
                terms[:, 5] = in_multiloop * self.closed[span, :count]
        self.d_closed = d_closed

    def _splits(self, span: int) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
        """For every way to end a stretch in a branch: where W of what comes before lies, and where the branch."""
        length, ways = self.length, span - MIN_SPAN + 1
        before = (slice(ways), slice(length - span + 1))
        return before, (slice(length - span, length - span + ways), slice(span - 1, length))
