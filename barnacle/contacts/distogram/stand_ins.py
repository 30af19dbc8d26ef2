"""Other sequences that would fold as a solved chain does. With them, its structure cannot be learned by heart."""

import numpy as np
from numpy.typing import NDArray

from barnacle.contacts.distogram.augmentation import stacked_pairs
from barnacle.contacts.labels import near_base_pairs
from barnacle.rna.alphabet import BASES, VOCABULARY, Tokens, encode
from barnacle.rna.base_pairs import CAN_PAIR

_TOUCHING = 4.5  # Å between heavy atoms
_LEAST_COVERAGE = 0.8  # of the query's positions, by a homologue's bases
_HOMOLOGUE_SHARE = 0.75
_PAIRS = np.stack([encode(pair) for pair in CAN_PAIR])
_PAIR_ODDS = np.array([{"AU": 0.14, "CG": 0.32, "GU": 0.04}["".join(sorted(pair))] for pair in CAN_PAIR])
_CAN_PAIR = np.zeros((VOCABULARY, VOCABULARY), bool)
_CAN_PAIR[*_PAIRS.T] = True


def stand_in(tokens: Tokens, base_pairs: NDArray[np.bool_], nearest: NDArray, rng: np.random.Generator) -> Tokens:
    """For the query of `tokens`, [depth, length]. `nearest` has the distances between its residues in Å."""
    covering = 1 + np.flatnonzero(np.isin(tokens[1:], BASES).mean(1) >= _LEAST_COVERAGE)
    if len(covering) and rng.random() < _HOMOLOGUE_SHARE:
        return homologue(tokens[0], tokens[rng.choice(covering)], base_pairs)
    return mutant(tokens[0], base_pairs, nearest, rng)


def homologue(query: Tokens, row: Tokens, base_pairs: NDArray[np.bool_]) -> Tokens:
    """The row, with the query's bases in its gaps and wherever it cannot form one of the query's base pairs."""
    filled = np.where(np.isin(row, BASES), row, query)
    broken = (base_pairs & ~_CAN_PAIR[filled[:, None], filled]).any(1)
    return np.where(broken | _in_triples(base_pairs), query, filled)


def mutant(query: Tokens, base_pairs: NDArray[np.bool_], nearest: NDArray, rng: np.random.Generator) -> Tokens:
    """Some base pairs of the stems are replaced by others, and some bases that touch nothing by any.

    What a tertiary contact holds stays, as it does in evolution.
    """
    positions, rate = np.arange(len(query)), rng.uniform(0.3, 1)
    touching = (nearest < _TOUCHING) & (np.abs(positions - positions[:, None]) > 2)
    result = np.where(touching.any(1) | (rng.random(len(query)) > rate), query, rng.choice(BASES, len(query)))
    helix = near_base_pairs(base_pairs)
    held = (touching & ~helix & ~helix.T).any(1) | _in_triples(base_pairs)
    i, j = np.nonzero(np.triu(stacked_pairs(base_pairs)) & ~held & ~held[:, None])
    chosen = rng.random(len(i)) < rate
    result[i[chosen]], result[j[chosen]] = rng.choice(_PAIRS, np.count_nonzero(chosen), p=_PAIR_ODDS).T
    return result.astype(np.uint8)


def _in_triples(base_pairs: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The bases with two partners, and those partners."""
    shared = base_pairs.sum(1) > 1
    return shared | base_pairs[shared].any(0)
