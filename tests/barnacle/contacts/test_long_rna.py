from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from barnacle import ContactModel
from barnacle.contacts import extractor
from barnacle.contacts.distogram import inference, windows
from barnacle.contacts.distogram.windows import Window, plan_windows
from barnacle.contacts.stitching import Contacts, stitch
from barnacle.datasets.simulation import simulate
from barnacle.rna.alignment import UNPAIRED, Alignment
from barnacle.rna.alphabet import encode
from barnacle.rna.rows import Pool

HAIRPIN = "((((((....))))))..."


def plan(alignment):
    return plan_windows(alignment, Pool.of(alignment.tokens), windows.LONGEST_WHOLE)


def covers(planned, i, j):
    places = [
        (window, *np.searchsorted(window.positions, [i, j])) for window in planned if {i, j} <= {*window.positions}
    ]
    return any(window.weights()[first, second] > 0.2 for window, first, second in places)


def random_rna(length, seed=0):
    return "".join(np.random.default_rng(seed).choice(list("ACGU"), length))


@settings(max_examples=8)
@given(st.integers(601, 1500))
def test_windows_cover_the_band_along_the_diagonal_at_a_linear_cost(length):
    planned = plan(Alignment("", encode(random_rna(length))[None]))
    total = np.zeros((length, length))
    for window in planned:
        total[np.ix_(window.positions, window.positions)] += window.weights()
    assert min(np.diagonal(total, offset).min() for offset in range(100)) > 0.9
    assert sum(len(window.positions) ** 2 for window in planned) < 1100 * length


def test_a_distant_helix_gets_a_window_from_its_sequence_from_covariation_or_from_a_hint():
    middle = random_rna(900)
    plain = Alignment("", encode(middle)[None])
    assert not covers(plan(plain), 40, 860)
    assert covers(plan(Alignment("", encode(f"GGCACGUCCGAUGC{middle}GCAUCGGACGUGCC")[None])), 5, 922)
    partners = np.full(900, UNPAIRED, np.int32)
    partners[[40, 860]] = 860, 40
    assert covers(plan(replace(plain, partners=partners)), 40, 860)
    family = simulate("", "." * 38 + "(((((" + "." * 815 + ")))))" + "." * 37, 120, np.random.default_rng(0))
    assert covers(plan(replace(family, partners=None)), 40, 860)
    assert not covers(plan(replace(family, tokens=family.tokens[:1], partners=None)), 40, 860)


def test_stitching_returns_what_all_windows_agree_on():
    truth = np.random.default_rng(0).random((200, 200), np.float32)
    planned = [Window(np.arange(120), 200), Window(np.arange(80, 200), 200), Window(np.r_[:30, 170:200], 200, 30)]
    parts = [truth[np.ix_(window.positions, window.positions)] for window in planned]
    whole = stitch((window, Contacts(p, p > 0.5, 1, p, None, 0)) for window, p in zip(planned, parts, strict=True))
    for block in (np.s_[:120, :120], np.s_[80:, 80:], np.s_[170:, :30]):
        np.testing.assert_allclose(whole.probabilities[block], truth[block], rtol=1e-5)
        np.testing.assert_array_equal(whole.helix[block], truth[block] > 0.5)
    assert whole.probabilities[50, 150] == pytest.approx(1 / 200)


@pytest.mark.parametrize("model", [None, ROOT / "tests/stored/1"], ids=["shipped", "format 1"])
def test_a_real_network_gives_nearly_the_same_map_in_pieces(model, monkeypatch):
    loaded = ContactModel.load(model)
    alignment = replace(simulate("", HAIRPIN * 12, 20, np.random.default_rng(0)), partners=None)
    whole = loaded.predict(alignment)
    monkeypatch.setattr(extractor, "LONGEST_WHOLE", 150)
    monkeypatch.setattr(inference, "_WHOLE", 100)
    monkeypatch.setattr(inference, "_BLOCK", 80)
    pieces = loaded.predict(alignment)
    assert not np.array_equal(pieces.probabilities, whole.probabilities)
    assert torch.corrcoef(torch.tensor(np.stack([x.probabilities.ravel() for x in (pieces, whole)])))[0, 1] > 0.9
    if loaded.extractor.end_to_end:  # tiles call more contacts than the whole map does; windows must not
        assert np.sum(pieces.probabilities > 0.5) == pytest.approx(np.sum(whole.probabilities > 0.5), rel=0.1)
