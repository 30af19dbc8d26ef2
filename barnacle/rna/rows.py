"""Weighting an alignment's rows, and choosing the few that the backbone reads."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from barnacle.rna.alphabet import GAP, Tokens
from barnacle.rna.columns import STATES, base_states
from barnacle.rna.kinship import related_rows

_POOL_ROWS = 2048
_SIMILAR = 0.8  # rows at least this identical share one unit of weight
_BLOCK = 2048


def one_hot(tokens: Tokens) -> Tensor:
    """[depth, length, STATES]."""
    return torch.from_numpy(np.eye(STATES, dtype=np.float32)[base_states(tokens)])


def sequence_weights(tokens: Tokens) -> Tensor:
    """One over the number of each row's near copies, itself included."""
    rows = one_hot(tokens).flatten(1)
    needed = _SIMILAR * tokens.shape[1] - 1e-3
    copies = torch.zeros(len(rows))
    for first in range(0, len(rows), _BLOCK):
        for second in range(first, len(rows), _BLOCK):
            similar = (rows[first : first + _BLOCK] @ rows[second : second + _BLOCK].T).ge_(needed)
            copies[first : first + _BLOCK] += similar.sum(1)
            if second != first:
                copies[second : second + _BLOCK] += similar.sum(0)
    return 1 / copies


@dataclass(frozen=True)
class Pool:
    """The query and a bounded, repeatable draw of its relatives, so that depth costs no more than reading."""

    tokens: Tokens
    weights: Tensor
    relatives: NDArray[np.intp]  # the alignment's rows that are akin to the query, which is the first
    set_aside: int  # the number of its other rows

    @classmethod
    def of(cls, tokens: Tokens, size: int = _POOL_ROWS) -> Self:
        relatives = np.flatnonzero(related_rows(tokens))
        rows = np.random.default_rng(0).permutation(relatives[1:])[: size - 1]
        drawn = tokens[np.append(0, np.sort(rows))]
        return cls(drawn, sequence_weights(drawn), relatives, len(tokens) - len(relatives))

    def profile(self) -> Tensor:
        """Weighted frequencies, [length, STATES]."""
        return torch.einsum("e,els->ls", self.weights / self.weights.sum(), one_hot(self.tokens))

    def draw(self, depth: int, rng: np.random.Generator) -> Tokens:
        """The query and other rows by weight. Fragments, whose gaps make them look novel, count for less."""
        if depth == 1:
            return self.tokens[:1]
        odds = self.weights[1:].double().numpy() * (self.tokens[1:] != GAP).mean(axis=1) ** 4 + 1e-12
        rows = rng.choice(len(odds), depth - 1, replace=False, p=odds / odds.sum())
        return self.tokens[np.append(0, rows + 1)]


def uniform_rows(total: int, depth: int, rng: np.random.Generator) -> NDArray[np.int64]:
    return np.append(0, 1 + rng.choice(total - 1, depth - 1, replace=False))


def diverse_rows(tokens: Tokens, depth: int) -> NDArray[np.int64]:
    """From the query on, add the row with the largest mean Hamming distance to those chosen."""
    chosen = [0]
    distances = np.zeros(len(tokens))
    while len(chosen) < depth:
        distances += np.count_nonzero(tokens != tokens[chosen[-1]], axis=1)
        distances[chosen[-1]] = -np.inf
        chosen.append(int(distances.argmax()))
    return np.array(chosen)


def row_samples(tokens: Tokens, pool: Pool, subsampling: str, depth: int, samples: int) -> list[Tokens]:
    """Each begins with the query. The same alignment always gives the same samples."""
    if subsampling == "weighted":
        tokens = pool.tokens
    elif pool.set_aside:
        tokens = tokens[pool.relatives]
    if len(tokens) <= depth:
        return [tokens]
    if subsampling == "diverse":
        return [tokens[diverse_rows(tokens, depth)]]
    rng = np.random.default_rng(0)
    if subsampling == "uniform":
        return [tokens[uniform_rows(len(tokens), depth, rng)] for _ in range(samples)]
    return [pool.draw(depth, rng) for _ in range(samples)]
