from itertools import combinations

import numpy as np
import pytest

from barnacle.io.dot_bracket import base_pair_partners
from barnacle.structure.secondary import SecondaryStructure, pair_f1


def parsed(brackets):
    return SecondaryStructure(base_pair_partners(brackets))


def crosses(pairs):
    return any(a < c < b < d for (a, b), (c, d) in combinations(sorted(pairs), 2))


@pytest.mark.parametrize("seed", range(20))
def test_any_pairs_survive_the_brackets_and_the_round_ones_are_the_most_that_nest(seed):
    pairs = np.sort(np.random.default_rng(seed).permutation(24)[:18].reshape(-1, 2)).tolist()
    structure = SecondaryStructure.of_pairs(pairs, 24)
    assert parsed(structure.dot_bracket()).pairs == sorted(map(tuple, pairs))
    most = max(size for size in range(1, 10) if not all(map(crosses, combinations(pairs, size))))
    assert structure.dot_bracket().count("(") == most


def test_kissing_hairpins_stay_hairpins_though_the_kiss_is_longer():
    brackets = "(((.[[[[.)))..(((.]]]].)))"
    assert parsed(brackets).dot_bracket() == brackets


def test_decoding_keeps_pseudoknots_and_drops_what_cannot_pair():
    query, brackets = "GGGAACCCAACCCAAAGGGA", "(((..[[[..)))...]]]."
    probabilities = np.zeros((20, 20))
    probabilities[tuple(np.transpose(parsed(brackets).pairs))] = 0.8
    probabilities[3, 19] = 0.99  # A-A
    probabilities[0, 7] = 0.7  # a rival of two likelier pairs
    decoded = SecondaryStructure.decode(query, probabilities + probabilities.T)
    assert decoded.pairs == parsed(brackets).pairs
    assert len(decoded.pseudoknots) == 1
    assert SecondaryStructure.decode(query, 0 * probabilities).dot_bracket() == "." * 20


def test_elements():
    initials = "".join(name[0] for name in parsed(".((.((.((...)).))((...)).))..((.(....)))").elements())
    assert initials == "thhjhhihhlllhhihhhhlllhhjhhllhhbhllllhhh"


def test_the_connectivity_table():
    lines = parsed("(...).").connectivity_table("t", "GAAACU", 101).splitlines()
    assert [line.split() for line in (lines[0], lines[1], lines[5], lines[6])] == [
        ["6", "t"],
        ["1", "G", "0", "2", "5", "101"],
        ["5", "C", "4", "6", "1", "105"],
        ["6", "U", "5", "0", "0", "106"],
    ]


def test_f1():
    assert pair_f1({(0, 9), (1, 8)}, {(1, 8), (2, 7), (3, 6)}) == 0.4
