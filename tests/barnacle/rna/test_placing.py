from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

from barnacle.datasets.simulation import random_structure, simulate
from barnacle.io.dot_bracket import base_pair_partners
from barnacle.rna import placing
from barnacle.rna.alignment import Alignment
from barnacle.rna.alphabet import GAP, encode
from barnacle.rna.placing import UNPLACED, CovarianceModel


def test_inside_and_outside_agree_with_summing_over_the_pairs_states():
    family = simulate("x", ".((..)).(.)", 6, np.random.default_rng(0), rate=0.4)
    model = CovarianceModel.of(family, np.arange(11))
    lattice = placing._Lattice(model.profile, encode("AGCNGCU"))
    states = np.arange(lattice.after + 1)
    tree = placing._Tree(model, lattice, [states] * 11, range(11))
    terms = [lattice.matrix(0, states, states)[lattice.before], [0], lattice.final(10), [10]]
    for node in range(1, 11):
        terms += [lattice.matrix(node, states, states), [node - 1, node]]
    for a, b in ((1, 6), (2, 5), (8, 10)):
        terms += [model.pair_odds[a][lattice.holds[:, None], lattice.holds], [a, b]]
    for node, (_, probabilities) in tree.posteriors().items():
        odds = np.einsum(*terms, [node], optimize=("greedy", 10**6))
        np.testing.assert_allclose(probabilities, odds / odds.sum(), atol=1e-12)
    assert tree.bits == pytest.approx(np.log2(odds.sum()))


def test_the_bands_hold_the_hmms_probability():
    rng = np.random.default_rng(0)
    family = simulate("x", random_structure(40, rng), 10, rng)
    model = CovarianceModel.of(replace(family, partners=None))
    lattice = placing._Lattice(model.profile, np.insert(family.tokens[0, 5:], 12, encode("ACGUACGUAC")))
    states, nodes = np.arange(lattice.after + 1), range(lattice.nodes)
    whole = reduce(np.matmul, (lattice.matrix(node, states, states) for node in nodes))[lattice.before]
    banded = placing._Tree(model, lattice, lattice.bands(), nodes)
    assert banded.bits == pytest.approx(np.log2(whole @ lattice.final(nodes[-1])), abs=1e-3)


def test_base_pairs_align_distant_members_better_than_their_bases_alone():
    rng, right = np.random.default_rng(0), np.zeros(2)
    for _ in range(12):
        family = simulate("x", random_structure(70, rng), 25, rng, rate=0.35)
        row, paired = family.tokens[-1], family.partners >= 0
        for n, partners in enumerate((family.partners, None)):
            model = CovarianceModel.of(Alignment("x", family.tokens[:-1], partners), np.arange(70))
            right[n] += (model.place(row[row != GAP]).residues == np.cumsum(row != GAP) - 1)[paired].mean() / 12
    assert right[0] > max(0.93, right[1] + 0.02)


@pytest.mark.parametrize("seed", range(5))
def test_any_sequence_is_placed_in_order(seed):
    rng = np.random.default_rng(seed)
    family = replace(simulate("x", "." * 30, 5, rng), partners=base_pair_partners("((((..[[[..))))....]]]........"))
    for length in (1, 2, 30, 300):
        residues, bits = CovarianceModel.of(family).place(rng.choice(encode("ACGUN"), length))
        assert (np.diff(residues[residues != UNPLACED]) > 0).all()
        assert -100 < bits < 20
