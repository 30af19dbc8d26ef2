"""Biopython objects and arrays as arguments of the Python API."""

from pathlib import Path

import numpy as np
import pytest
from Bio import AlignIO
from Bio.Seq import MutableSeq, Seq
from Bio.SeqRecord import SeqRecord

from barnacle import ContactModel, InputError, ReactivityModel, embed, predict_contacts, predict_reactivity
from barnacle.contacts.requests import only_request

HAIRPIN, STRUCTURE = "GGGCGCUUCGGCGCCC", "((((((....))))))"
REACTIVITIES = [0.25, None, -999, *[0.125] * 3, 1.5, 1.0, 0.75, 0.5, *[0.0] * 6]


def test_seq_and_seq_record_are_one_sequence():
    contact_model, reactivity_model = ContactModel.load(), ReactivityModel.load()
    functions = (
        lambda sequence: predict_contacts(sequence, contact_model, search=False).probabilities,
        lambda sequence: embed(sequence, contact_model).latent,
        lambda sequence: predict_reactivity(sequence, reactivity_model)["DMS"],
    )
    record = SeqRecord(Seq(HAIRPIN.replace("U", "T")), id="hairpin")
    for function in functions:
        expected = function(HAIRPIN)
        for sequence in Seq(HAIRPIN), record:
            np.testing.assert_array_equal(function(sequence), expected)
    profiles = predict_reactivity(iter([record, MutableSeq("GGAAACC")]), reactivity_model)
    assert [len(profile["2A3"]) for profile in profiles] == [16, 7]


def test_a_multiple_seq_alignment_equals_its_file(tmp_path):
    path = tmp_path / "family.sto"
    path.write_text(f"# STOCKHOLM 1.0\na {HAIRPIN}\nb GGGCGC.UCGGCGCCC\n#=GC SS_cons {STRUCTURE}\n//\n")
    for query in None, "b":
        actual, expected = (only_request(source, query).alignment for source in (AlignIO.read(path, "stockholm"), path))
        np.testing.assert_array_equal(actual.tokens, expected.tokens)
        np.testing.assert_array_equal(actual.partners, expected.partners)
        assert actual.query_name == expected.query_name


@pytest.mark.parametrize("function", [predict_contacts, embed, predict_reactivity])
def test_other_sequence_types_raise_input_error(function):
    arguments = [None, 7, HAIRPIN.encode(), {"GGA": HAIRPIN}, {HAIRPIN}, list(HAIRPIN), [[HAIRPIN]], [Path("a.fa")]]
    for argument in *arguments, np.array(HAIRPIN), np.zeros(4), Seq(None, 9), SeqRecord(None), Seq(""), Seq("MEFL"):
        with pytest.raises(InputError):
            function(argument)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("secondary", np.arange(16)),
        ("query", 0),
        ("model", 3),
        ("first_number", "1"),
        ("probing", np.ones(15)),
        ("probing", np.ones((2, 16))),
        ("probing", list(HAIRPIN)),
        ("probing", [np.nan] * 16),
        ("probing", {"CMCT": np.ones(16)}),
        ("probing", object()),
    ],
)
def test_a_wrong_keyword_argument_is_named(keyword, value):
    with pytest.raises(InputError, match=f"^{keyword} "):
        predict_contacts(HAIRPIN, search=False, **{keyword: value})


def test_an_array_of_reactivities_equals_its_file(tmp_path):
    def load_profile(probing):
        return only_request(HAIRPIN).with_hints(None, probing, 1).probing

    array, path = np.array(REACTIVITIES, float), tmp_path / "hairpin.shape"
    path.write_text("".join(f"{position}\t{value}\n" for position, value in enumerate(array, start=1)))
    masked_array = np.ma.array(np.nan_to_num(array), mask=np.isnan(array))
    for probing in REACTIVITIES, array, masked_array, {"DMS": np.ones(16), "2A3": array}:
        np.testing.assert_equal(load_profile(probing), load_profile(path))
    assert load_profile({"dms": array}).reagent == "DMS"
