"""The scores of stems and loops, read from each position's surroundings."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from barnacle.folding.partition import CLOSING, MAX_INTERIOR, MIN_SPAN, TERMS, pair_probabilities, pairs_by_span
from barnacle.rna.alphabet import BASES, PADDING, VOCABULARY, Tokens, encode
from barnacle.rna.base_pairs import CAN_PAIR

WIDTH = 64
_RADIUS = 4  # nt on either side: enough for a loop's motif, and too few to recognise a family
_RANK = 16
_MOTIF_SPANS = 6  # of the smallest hairpins, whose whole loops are read
_SPAN_KNOTS = (5, 6, 7, 8, 9, 10, 12, 15, 20, 30, 50, 100, 200, 600)
_MOST_STACKING = 4.0  # keeps the longest perfect helix within the range of `partition`
_INITIAL_SCORES = (-3.0, 1.0, -1.5, -3.0, 0.0, -1.0)
_FORBIDDEN = -60.0  # as good as impossible; a far lower one would slow exp and the products by underflow


class Folded(NamedTuple):
    probabilities: Tensor  # [batch, length, length], symmetric
    features: Tensor  # [batch, length, WIDTH]


def stacked(sequences: Sequence[Tokens]) -> Tensor:
    """[batch, length]. The padding changes no sequence's result."""
    return pad_sequence([torch.tensor(each, dtype=torch.long) for each in sequences], True, PADDING)


class FoldingNetwork(nn.Module):
    """score[i, j] = left(x[i]) · right(x[j]) + by_span(j - i) for each term, where x is an MLP of the bases around."""

    one_hot: Tensor
    forbidden: Tensor
    knots: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            nn.Linear(4 * (2 * _RADIUS + 1), WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH), nn.GELU()
        )
        self.factors = nn.Linear(WIDTH + 4 * 3, 2 * len(TERMS) * _RANK)
        self.motifs = nn.Linear(WIDTH, _MOTIF_SPANS)
        self.by_span = nn.Parameter(torch.tensor(_INITIAL_SCORES).repeat(len(_SPAN_KNOTS), 1))
        self.by_span.data[:, 0] -= 2 * (torch.tensor(_SPAN_KNOTS) / 8).log().abs()
        left, total = torch.arange(MAX_INTERIOR + 1)[:, None], torch.arange(1, MAX_INTERIOR + 1)
        self.sizes = nn.Parameter(-0.15 * total - 0.2 * (2 * left - total).abs())
        forbidden = torch.full((VOCABULARY, VOCABULARY), _FORBIDDEN)
        for first, second in map(encode, CAN_PAIR):
            forbidden[int(first), int(second)] = 0
        self.register_buffer("forbidden", forbidden, persistent=False)
        self.register_buffer("one_hot", torch.eye(VOCABULARY)[:, BASES], persistent=False)
        self.register_buffer("knots", torch.tensor(_SPAN_KNOTS), persistent=False)

    def forward(self, tokens: Tensor) -> Folded:
        """`tokens` is [batch, length], from `stacked`."""
        batch, length = tokens.shape
        edged = self.one_hot[pad(tokens, (_RADIUS, _RADIUS), value=PADDING)]
        around = 3 * edged.unfold(1, 2 * _RADIUS + 1, 1)
        features = self.blocks(around.flatten(2))
        probabilities = features.new_zeros(batch, length, length)
        if length < MIN_SPAN:
            return Folded(probabilities, features)
        i, j = pairs_by_span(length, tokens.device)
        nearest = around[..., _RADIUS - 1 : _RADIUS + 2].flatten(2)
        factors = self.factors(torch.cat([features, nearest / 3], 2)).unflatten(2, (2, len(TERMS), _RANK))
        left, right = factors.permute(2, 3, 0, 1, 4)
        scores = (left @ right.mT).flatten(2).flatten(0, 1).T.index_select(0, i * length + j)
        scores = scores.unflatten(1, (len(TERMS), batch)) + self._span_scores(length)[j - i, :, None]
        small = slice(sum(max(0, length - span + 1) for span in range(MIN_SPAN, MIN_SPAN + _MOTIF_SPANS)))
        scores[small, 0] += self.motifs(features)[:, (i + j)[small] // 2, (j - i)[small] + 1 - MIN_SPAN].T
        scores[:, :CLOSING] += self.forbidden[tokens.T[i], tokens.T[j]][:, None]
        probabilities[:, i, j] = pair_probabilities(scores.clamp_max(_MOST_STACKING), self.sizes, length).T
        return Folded(probabilities + probabilities.mT, features)

    def _span_scores(self, length: int) -> Tensor:
        """[j - i, TERMS], linear between the knots."""
        spans = torch.arange(1, length + 1, device=self.knots.device).clamp(_SPAN_KNOTS[0], _SPAN_KNOTS[-1] - 1)
        below = torch.bucketize(spans, self.knots, right=True) - 1
        share = (spans - self.knots[below]) / self.knots.diff()[below]
        return torch.lerp(self.by_span[below], self.by_span[below + 1], share[:, None])
