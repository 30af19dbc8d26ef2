import re
from dataclasses import replace

import numpy as np
import pytest

from barnacle.rna.distances import atom_coordinates
from barnacle.structure.calibration import fit_logistic
from barnacle.structure.restraints import Contact, casp_lines, choose_contacts, rosetta_lines, simrna_lines


def test_a_trnas_loops_dock_and_its_helices_are_no_interactions(trna):
    _, prediction = trna
    assert any(
        re.fullmatch(r"loop 1\d-\d+ docks on loop 5\d-\d+", each.description) for each in prediction.interactions
    )
    for helix in prediction.secondary.levels[0]:
        for group, _, _ in prediction.interactions:
            assert helix.length == 1 or not any(i in group.first and j in group.second for i, j in helix.pairs)


def test_restraints_cover_every_helix_and_interaction(trna):
    _, prediction = trna
    chosen = {(i, j) for i, j, _ in choose_contacts(prediction)}
    assert set(prediction.secondary.pairs) <= chosen
    for group, _, _ in prediction.interactions:
        assert any(i in group.first and j in group.second for i, j in chosen)


def test_each_restraint_has_its_own_distance_and_the_truth_lies_within(trna):
    crystal, prediction = trna
    contacts, sugars = choose_contacts(prediction), atom_coordinates(crystal)[:, 0]
    true = np.array([np.linalg.norm(sugars[i] - sugars[j]) for i, j, _ in contacts])
    low, high = np.array([line.split()[6:8] for line in rosetta_lines(prediction, contacts)], float).T
    low, high = low + 2, high - 2  # the well's flat floor
    assert np.mean((low < true) & (true < high)) > 0.9
    assert np.median(high - low) < 7
    assert np.corrcoef(low + high, true)[0, 1] > 0.9
    loose = replace(prediction, distogram=None)
    assert {tuple(line.split()[3:5]) for line in simrna_lines(loose, contacts)} == {("3.0", "18.6")}


@pytest.mark.parametrize("first_number", [-5, 0, 1, 101])
def test_casp_and_simrna_indices_count_from_one(trna, first_number):
    prediction, contacts = replace(trna[1], first_number=first_number), [Contact(0, 71, 0.9)]
    assert casp_lines(prediction, contacts)[-2].startswith("1 72 ")
    assert simrna_lines(prediction, contacts)[0].startswith("WELL A/1/MB A/72/MB ")


def test_logistic_regression_recovers_its_coefficients():
    features = np.random.default_rng(0).normal(size=(500, 2))
    assert fit_logistic(features, 1 / (1 + np.exp(-0.5 - features @ [2, -1]))) == pytest.approx([0.5, 2, -1], abs=0.01)
