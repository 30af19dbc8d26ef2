"""The shipped models of sweeps/reproduction.toml, which commands accept by name."""

from pathlib import Path

import h5py
import pytest
from support import EXAMPLE, ROOT

from barnacle import ContactModel
from barnacle.contacts.evaluation.scoring import model_method, score_families, summary
from barnacle.datasets.public import HELD_OUT
from barnacle.io.families import read_families
from barnacle.model.storage import TrainedBackbone
from launch.sweep_file import read_sweep


@pytest.mark.parametrize("name", ["inpainting", "reproduction"])
def test_embed_accepts_the_name(barnacle, tmp_path, name):
    barnacle("embed", EXAMPLE, "--model", name, "--depth", 2, "--out", tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["row_attention"].shape == (24, 76, 76)


def test_predict_accepts_the_contact_model_and_rejects_the_backbone(barnacle, tmp_path):
    barnacle("predict", "GGGAACGACUCGAGUAGAGUCGAAAA", "--model", "reproduction", "--out", tmp_path)
    assert (tmp_path / "sequence.contacts.tsv").exists()
    error = barnacle("predict", EXAMPLE, "--model", "inpainting", "--out", tmp_path, fails=True).err
    assert "it holds a backbone, not a contact model" in error


def test_the_backbone_is_that_of_the_sweep_and_saw_no_structure_or_test_family():
    sweep = read_sweep(ROOT / "sweeps/reproduction.toml", "cpu")
    card = TrainedBackbone.load(Path("inpainting")).card
    assert card.config == sweep.configure(sweep.points()[0], rehearsal=True).pretrain.backbone
    assert (len(card.seen), card.taught) == (4055, ())
    assert HELD_OUT.isdisjoint(card.seen)


def test_the_contact_model_reads_single_pixels_and_keeps_its_scores(data):
    model = ContactModel.load("reproduction")
    assert model.extractor.names == [f"block{block}.head{head}" for block in range(1, 7) for head in range(1, 5)]
    expected = {"RF01727": 0.7257, "RF00480": 0.8334, "RF00008": 0.4402}
    families = [family for family in read_families([data / "coconet/families.tsv"]) if family.name in expected]
    scores = summary(list(score_families(families, model_method("reproduction", model), 10)))["families"]
    assert {name: values["ap"] for name, values in scores.items()} == pytest.approx(expected, abs=0.005)
