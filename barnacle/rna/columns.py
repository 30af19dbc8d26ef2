"""What an alignment's columns hold: weighted base frequencies, and profiles smoothed from them."""

import math

import numpy as np
from numpy.typing import NDArray

from barnacle.rna.alphabet import BASES, VOCABULARY, Tokens

OTHER = len(BASES)  # the state of a gap or an unknown base, after A, C, G and U
STATES = OTHER + 1

_STATE_OF_TOKEN = np.full(VOCABULARY, OTHER, np.uint8)
_STATE_OF_TOKEN[list(BASES)] = range(len(BASES))
# What a base that changes becomes. Transitions (A-G, C-U) are twice as common as each transversion.
_MUTATED = np.array([[0, 1, 2, 1], [1, 0, 1, 2], [2, 1, 0, 1], [1, 2, 1, 0]]) / 4
_MUTATION_RATES = np.geomspace(0.02, 0.45, 13)


def base_states(tokens: Tokens) -> NDArray[np.uint8]:
    return _STATE_OF_TOKEN[tokens]


def spread_rows(rows: NDArray, most: int) -> NDArray:
    """At most so many rows, evenly spaced from the first on."""
    return rows[:: math.ceil(len(rows) / most)]


def position_based_weights(bases: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Henikoff's weights of [depth, length] states: a rare base in a column earns its row more. They sum to 1."""
    counts = _column_counts(bases, None)
    shares = 1 / (counts.clip(1) * np.count_nonzero(counts[:, :OTHER], axis=1).clip(1)[:, None])
    shares[:, OTHER] = 0
    weights = shares[np.arange(bases.shape[1]), bases].sum(1) / np.count_nonzero(bases != OTHER, axis=1).clip(1) + 1e-9
    return weights / weights.sum()


def _column_counts(bases: NDArray[np.uint8], weights: NDArray | None) -> NDArray:
    """[length, 5]."""
    length = bases.shape[1]
    cells = (bases + STATES * np.arange(length)).ravel()
    return np.bincount(cells, None if weights is None else weights.repeat(length), length * STATES).reshape(length, -1)


def base_frequencies(bases: NDArray[np.uint8], weights: NDArray) -> NDArray[np.float64]:
    """[length, 4], among the rows that have a base in the column."""
    counts = _column_counts(bases, weights)[:, :OTHER] + 1e-6
    return counts / counts.sum(1, keepdims=True)


def smoothed(frequencies: NDArray, bits: float) -> NDArray:
    """Mutated until a column has this relative entropy on average, so as to fit relatives that no row is like."""
    candidates = frequencies + _MUTATION_RATES[:, None, None] * (frequencies @ _MUTATED - frequencies)
    entropies = (candidates * np.log2(OTHER * candidates)).sum(2).mean(1)
    return candidates[np.abs(entropies - bits).argmin()]
