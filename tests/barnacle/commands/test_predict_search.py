"""Prediction with the Rfam search on: low-complexity sequence, chimeras and competing helices."""

import json

import numpy as np
import polars as pl
import pytest

from barnacle.datasets.public import RFAM
from barnacle.datasets.search import RfamSearch
from barnacle.io.dot_bracket import balanced_partners
from barnacle.rna.alignment import UNPAIRED, Alignment
from barnacle.rna.alphabet import GAP, encode

TRNA = "GCCGAGGUAGCUCAGUUGGUAGAGCAUGCGACUGAAAAUCGCAGUGUCGGCGGUUCGAUUCUGCUCCUCGGCACCA"
CLOVERLEAF = "(((((((..((((........)))).(((((.......))))).....(((((.......))))))))))))...."


@pytest.fixture(scope="module")
def search(data):
    return RfamSearch(data / RFAM)


@pytest.fixture(autouse=True)
def use_real_rfam(search, monkeypatch, tmp_path):
    monkeypatch.setattr(RfamSearch, "default", lambda: search)
    monkeypatch.chdir(tmp_path)


def search_sequence(search, sequence, structure=None):
    return search.with_relatives(Alignment("query", encode(sequence)[None], structure and balanced_partners(structure)))


def draw_sequence(rng, length, letters="ACGU"):
    return "".join(rng.choice(list(letters), length))


def draw_repeat(rng, length):
    return (draw_sequence(rng, rng.integers(1, 7)) * length)[:length]


def make_reverse_complement(sequence):
    return sequence[::-1].translate(str.maketrans("ACGU", "UGCA"))


def test_low_complexity_sequence_matches_no_family(search):
    rng = np.random.default_rng(0)
    sequences = ["CUG" * 30, "AU" * 15, "GU" * 30, "GC" * 45, "GGGGCC" * 12, ("CGG" * 9 + "AGG") * 3, "U" * 80]
    sequences.append("GAUGAUGAUCAUGAUGAUGAUGAUGGUAAUGAUAAUGAUGGUGAUGAUGCUGAUGGUGAUGAAGAUGAUGAU")  # only partly masked
    sequences += [draw_repeat(rng, length) for length in rng.integers(17, 120, 6)]
    assert [sequence for sequence in sequences if search_sequence(search, sequence)[1]] == []


def test_a_family_between_repeats_is_found_without_them(search):
    alignment, (placement,) = search_sequence(search, "CUG" * 12 + TRNA + "A" * 30)
    assert (placement.name, placement.start, placement.stop, placement.alternative) == ("tRNA", 36, 109, None)
    np.testing.assert_array_equal(alignment.with_columns(36 + np.arange(76)).partners, balanced_partners(CLOVERLEAF))


def test_degenerate_and_chimeric_sequences_get_valid_predictions(barnacle, tmp_path):
    rng = np.random.default_rng(1)
    sequences = ["AU" * 15, "G" * 25, "G", *(draw_sequence(rng, length) for length in (2, 5, 11))]
    sequences += [draw_repeat(rng, 30), TRNA[:40] + draw_repeat(rng, 20), TRNA[45:] + "NNN" + TRNA[:25]]
    (tmp_path / "batch.fa").write_text("".join(f">s{index}\n{text}\n" for index, text in enumerate(sequences)))
    barnacle("predict", "batch.fa", "--each", "--no-picture")
    summary = pl.read_csv("out/batch.summary.tsv", separator="\t")
    assert summary["sequence"].to_list() == sequences
    assert set(summary["family"][:7]) == {"none found in Rfam"}
    assert summary["confidence"].is_between(0, 1).all()
    for name, sequence, structure in summary.select("files", "sequence", "structure").rows():
        assert len(balanced_partners(structure)) == len(sequence)
        table = pl.read_csv(f"out/{name}.contacts.tsv", separator="\t", schema_overrides={"probability": float})
        assert table["probability"].is_between(0, 1).all()


def test_a_competing_helix_is_predicted_and_the_family_fold_is_the_alternative(barnacle, tmp_path):
    sequence = make_reverse_complement(TRNA[:20]) + "UUCG" + TRNA
    output = barnacle("predict", sequence, "--no-picture", "--first-number", 101).out
    assert "(" * 20 + "...." + ")" * 20 in (tmp_path / "out/sequence.dbn").read_text()
    record = json.loads((tmp_path / "out/sequence.prediction.json").read_text())
    assert record["alternative"].startswith("the tRNA fold")
    assert record["alternative"].endswith("helix of 101-120 with 125-144")
    assert record["alternative_structure"] == "." * 24 + CLOVERLEAF
    assert f"alternative: {record['alternative']}" in output


@pytest.mark.parametrize(
    ("sequence", "outer_pair"),
    [
        (make_reverse_complement(TRNA[:36]) + "UUCG" + TRNA, (0, 75)),
        (TRNA + "GAAA" + make_reverse_complement(TRNA[-18:]) + "AAAA", (58, 97)),
        ("A" * 100 + make_reverse_complement(TRNA[:24]) + "UUCG" + TRNA, (100, 151)),
    ],
    ids=["leader", "terminator", "second window"],
)
def test_the_family_gives_way_only_where_a_helix_competes(search, monkeypatch, sequence, outer_pair):
    monkeypatch.setattr("barnacle.rna.competing_helices.WINDOW", 130)
    alignment, (placement,) = search_sequence(search, sequence)
    assert placement.alternative.helix_outer_pair == outer_pair
    (i, j), (k, m) = outer_pair, placement.alternative.helix_inner_pair
    helix = np.r_[i : k + 1, m : j + 1]
    assert (alignment.tokens[1:, helix] == GAP).all()
    assert (alignment.partners[helix] == UNPAIRED).all()
    paired = np.flatnonzero(alignment.partners != UNPAIRED)
    assert len(paired) >= 10
    np.testing.assert_array_equal(alignment.partners[alignment.partners[paired]], paired)


def test_a_weak_helix_or_a_known_structure_keeps_the_family_fold(search):
    for helix_length, is_known in (6, False), (20, True):
        leader = make_reverse_complement(TRNA[:helix_length]) + "UUCG"
        structure = "." * len(leader) + CLOVERLEAF
        alignment, (placement,) = search_sequence(search, leader + TRNA, structure if is_known else None)
        assert placement.alternative is None
        np.testing.assert_array_equal(alignment.partners, balanced_partners(structure))
