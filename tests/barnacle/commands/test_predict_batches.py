"""Several sequences in one call: failures, unrelated rows and the assignment of profiles."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from barnacle import InputError, embed, predict_contacts
from barnacle.commands.inputs import Predictor
from barnacle.contacts import requests

HAIRPINS = {"a": "GGGCGCUUCGGCGCCC", "b": "GACUGCGAAAGCAGUC", "c": "GGCAGAAAUGCC"}
DESIGNS = ["".join(row) for row in np.random.default_rng(0).choice(list("ACGU"), (5, 60))]
FAST = "--no-search", "--no-picture"


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_fasta(path, named_sequences):
    Path(path).write_text("".join(f">{name}\n{sequence}\n" for name, sequence in named_sequences))


def write_profile(path, length):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(f"{position}\t0.5\n" for position in range(1, length + 1)))


def test_an_unexpected_error_does_not_stop_other_inputs(barnacle, monkeypatch):
    write_fasta("batch.fa", HAIRPINS.items())
    predict, read_entries = Predictor.__call__, requests.read_entries
    monkeypatch.setattr(Predictor, "__call__", lambda self, r: [][0] if r.source.query == "b" else predict(self, r))
    monkeypatch.setattr(requests, "read_entries", lambda path, **options: {"batch": read_entries}[path.stem](path))
    errors = barnacle("predict", "other.fa", "batch.fa", "--each", *FAST, fails=True).err.splitlines()
    assert [line.split(" at ")[0] for line in errors] == [
        "error: other.fa: unexpected KeyError",
        "error: batch.b: unexpected IndexError",
    ]
    assert pl.read_csv("out/batch.summary.tsv", separator="\t")["name"].to_list() == ["a", "c"]


@pytest.mark.parametrize("rows", [DESIGNS, DESIGNS[:2], [DESIGNS[0], *DESIGNS]], ids=["five", "two", "duplicate"])
def test_unrelated_sequences_without_each_are_rejected(barnacle, rows):
    write_fasta("designs.fa", enumerate(rows))
    assert "--each" in barnacle("predict", "designs.fa", *FAST, fails=True).err
    assert not Path("out").exists()
    for function in predict_contacts, embed:
        for argument in rows, "designs.fa":
            with pytest.raises(InputError, match=r"unrelated to the first.*--each"):
                function(argument)


def test_an_evident_alignment_or_a_named_query_is_accepted():
    write_fasta("designs.fa", enumerate(DESIGNS))
    write_fasta("designs.a3m", enumerate(DESIGNS))
    write_fasta("gapped.fa", enumerate([*DESIGNS[:4], "-" + DESIGNS[4][1:]]))
    variants = [DESIGNS[0], DESIGNS[0][:30] + "AAAA" + DESIGNS[0][34:], *DESIGNS[1:4]]
    for arguments in ("designs.fa", "0"), ("designs.a3m",), ("gapped.fa",), (variants,), ([DESIGNS[0]] * 5,):
        assert requests.only_request(*arguments).alignment.depth == 5


@pytest.mark.parametrize("inputs", [("batch.fa", "--each"), (HAIRPINS["a"], HAIRPINS["b"])])
def test_one_profile_without_a_sequence_is_rejected_for_a_batch(barnacle, inputs):
    write_fasta("batch.fa", HAIRPINS.items())
    write_profile("one.shape", 12)
    assert "give --probing a directory" in barnacle("predict", *inputs, "--probing", "one.shape", fails=True).err
    assert not Path("out").exists()


def test_profiles_in_a_directory_are_matched_by_name(barnacle):
    write_fasta("batch.fa", HAIRPINS.items())
    for name in "a.DMS.shape", "a_1M7.shape", "b.DMS.shape", "cc.shape", "c.dbn":
        write_profile(f"profiles/{name}", 12)
    error = barnacle("predict", "batch.fa", "--each", "--probing", "profiles", *FAST, fails=True).err
    assert error.count("\n") == 1
    assert "no profile named like batch.c.shape or c.shape" in error
    records = [json.loads(path.read_text()) for path in sorted(Path("out").glob("batch.?.prediction.json"))]
    assert [(Path(record["probing"]).name, record["reagent"]) for record in records] == [
        ("a_1M7.shape", "SHAPE"),
        ("b.DMS.shape", "DMS"),
    ]
    write_fasta("same_name.fa", [("b", HAIRPINS["a"]), ("b", HAIRPINS["b"])])
    assert "2 different" in barnacle("predict", "same_name.fa", "--each", "--probing", "profiles", fails=True).err


def test_a_profile_with_a_sequence_applies_only_to_that_sequence(barnacle):
    write_fasta("batch.fa", HAIRPINS.items())
    Path("one.map").write_text("".join(f"{n}\t0.5\t0.1\t{base}\n" for n, base in enumerate(HAIRPINS["b"], start=1)))
    errors = barnacle("predict", "batch.fa", "--each", "--probing", "one.map", *FAST, fails=True).err.splitlines()
    assert [line.split(": ")[1] for line in errors] == ["batch.a", "batch.c"]
    assert Path("out/batch.b.dbn").exists()
