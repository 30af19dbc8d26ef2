"""Samples of a corpus with their consensus secondary structures."""

import numpy as np
from numpy.typing import NDArray

from barnacle.datasets.corpus import NO_STRUCTURE, Corpus
from barnacle.rna.alignment import UNPAIRED, Alignment
from barnacle.rna.base_pairs import CAN_PAIR

_DEPTHS = (1, 1, 1, 1, 4, 24, 200)
_LONE_HAIRPIN, _PSEUDOKNOT = 0.2, 5.0  # odds of being drawn; over half of Rfam's families are one hairpin
_MIN_HAIRPIN = 4  # the least j - i of a base pair


def family_odds(corpus: Corpus) -> NDArray[np.float64]:
    """Branched and knotted families teach the most, and deep ones have the most queries to offer."""
    odds = np.zeros(len(corpus.names))
    for family in np.flatnonzero(corpus.index["partners"] != NO_STRUCTURE).tolist():
        partners = corpus.partners(family)
        assert partners is not None
        closing, hairpins, knotted, previous = list[int](), 0, False, UNPAIRED
        for position in np.flatnonzero(partners != UNPAIRED).tolist():
            if partners[position] > position:
                closing.append(partners[position])
            else:
                knotted = knotted or closing.pop() != position
                hairpins += partners[previous] > previous
            previous = position
        if hairpins:
            odds[family] = _PSEUDOKNOT if knotted else _LONE_HAIRPIN if hairpins == 1 else 1
    return odds * corpus.index["depth"].clip(max=64) ** 0.4


def draw_sample(corpus: Corpus, odds: NDArray, length: int, rng: np.random.Generator) -> tuple[Alignment, NDArray]:
    """Some rows of a family, any of them the query, and those of its base pairs that the query can form."""
    family = rng.choice(len(odds), p=odds / odds.sum())
    depth = corpus.index["depth"][family]
    rows = rng.choice(depth, min(depth, rng.choice(_DEPTHS)), replace=False)
    alignment = corpus.read(family, rows).without_query_gaps().cropped(length, rng)
    assert alignment.partners is not None
    query, base_pairs = alignment.query, np.zeros((alignment.length,) * 2, bool)
    for i, j in enumerate(alignment.partners):
        base_pairs[i, j] = j != UNPAIRED and abs(j - i) >= _MIN_HAIRPIN and query[i] + query[j] in CAN_PAIR
    return alignment, base_pairs
