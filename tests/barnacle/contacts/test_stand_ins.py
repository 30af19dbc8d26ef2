import numpy as np
import pytest

from barnacle.contacts.distogram.data import _variant
from barnacle.contacts.distogram.stand_ins import homologue, stand_in
from barnacle.contacts.labels import closest_distances, find_base_pairs, read_residues
from barnacle.io.alignments import read_alignment
from barnacle.io.families import read_families
from barnacle.rna.alphabet import decode, encode
from barnacle.rna.base_pairs import CAN_PAIR


def test_a_homologue_keeps_the_querys_bases_in_its_gaps_and_broken_pairs():
    base_pairs = np.zeros((10, 10), bool)
    base_pairs[[0, 1, 2, 9, 8, 7], [9, 8, 7, 0, 1, 2]] = True
    assert decode(homologue(encode("GGGAAAACCC"), encode("AAUC-NGGCU"), base_pairs)) == "AGUCAAGGCU"


@pytest.mark.parametrize("depth", [1, None])
def test_stand_ins_differ_and_can_form_every_base_pair(data, depth):
    family = next(each for each in read_families([data / "coconet/families.tsv"]) if each.name == "RF00005_1")
    alignment = read_alignment(family.alignment)
    residues = read_residues(family.structure, family.chain, alignment.query)
    base_pairs, nearest = find_base_pairs(residues), closest_distances(residues, 10)
    found = {
        decode(stand_in(alignment.tokens[:depth], base_pairs, nearest, np.random.default_rng(seed)))
        for seed in range(30)
    }
    assert len(found - {alignment.query}) > 25
    assert {each[i] + each[j] for each in found for i, j in np.argwhere(base_pairs)} <= set(CAN_PAIR)
    if depth:  # G19 and C56 hold the D-loop on the T-loop
        assert {each[18] + each[55] for each in found} == {"GC"}


def test_training_draws_the_stand_ins_of_each_variant():
    molecule, rng = (
        dict.fromkeys(["alone", "alone1", "alone2", "aligned", "aligned2", "nearest"]),
        np.random.default_rng(0),
    )
    assert {_variant(molecule, rng) for _ in range(200)} == set(molecule) - {"nearest"}
