import gzip
import json
import shutil
from dataclasses import replace

import gemmi
import pytest
import torch
from support import EXAMPLE, python

from barnacle import ContactModel, InputError
from barnacle.contacts.distogram.config import TuningConfig
from barnacle.datasets.structure_folder import list_structures
from barnacle.io.alignments import read_alignment
from barnacle.io.families import read_families


@pytest.fixture
def structures(families, tmp_path):
    folder = tmp_path / "my structures"
    shutil.copytree(families.parent, folder, ignore=shutil.ignore_patterns("*.fasta", "*.tsv"))
    return folder


@pytest.fixture(scope="module")
def barely_trained(contact_config, fit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("barely")
    fit(replace(contact_config, refiner=replace(contact_config.refiner, epochs=1, learning_rate=1e-5)), folder)
    return folder


def head(folder):
    return ContactModel.load(folder).extractor.networks[0].head.weight


def test_a_folder_lists_each_distinct_rna_chain(structures, families, tmp_path):
    structure = gemmi.read_structure(str(structures / "labelled1.pdb"))
    structure[0].add_chain(structure[0][0].clone(), unique_name=True)
    structure.setup_entities()
    (structures / "dimer.CIF.gz").write_bytes(gzip.compress(structure.make_mmcif_document().as_string().encode()))
    (structures / "notes.txt").write_text("not a structure")
    listed = read_families([list_structures(structures, tmp_path / "list")])
    assert [family.chain for family in listed] == ["A"] * 13
    assert read_alignment(listed[0].alignment).query == read_alignment(families.parent / "labelled1.fasta").query
    with pytest.raises(InputError, match=r"no file in it ends in \.pdb"):
        list_structures(tmp_path / "list", tmp_path / "other")


def test_a_model_continues_from_a_folder_and_is_kept_when_better(barely_trained, structures, tmp_path):
    options = ("--tuning.epochs", 6, "--tuning.learning-rate", 0.02, "--out", tmp_path / "run")
    done = python("-m", "launch.contacts", "--local", "--from", barely_trained, "--families", structures, *options)
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert result["after"]["ap"] > result["before"]["ap"] + 0.05
    assert "keeping the continued model" in done.stderr
    assert not torch.equal(head(tmp_path / "run"), head(barely_trained))


def test_a_model_that_gets_worse_is_kept_as_it_was(contact_config, fit, structures, tmp_path):
    shipped = ContactModel.load()
    shipped.save(tmp_path / "contacts.safetensors")
    tuning = TuningConfig(epochs=1, learning_rate=1.0)
    config = replace(contact_config, start="shipped", backbone=tmp_path / "contacts.safetensors", tuning=tuning)
    assert fit(replace(config, families=(structures,)), tmp_path / "run")["kept"] == "before"
    assert torch.equal(head(tmp_path / "run"), head(None))


def test_a_deeper_trunk_starts_out_the_same(barely_trained):
    model, alignment = ContactModel.load(barely_trained), read_alignment(EXAMPLE)
    before, network = model.probabilities(alignment), model.extractor.networks[0]
    size = sum(map(torch.numel, network.parameters()))
    network.grow_to(TuningConfig(more_trunk_blocks=3).applied_to(network.config))
    assert sum(map(torch.numel, network.eval().parameters())) > size
    assert (model.probabilities(alignment) == before).all()


def test_a_deepened_model_with_new_trees_is_stored_whole(contact_config, fit, tmp_path):
    one_network = replace(contact_config.refiner, folds=4, enough_held_out=2, epochs=1, learning_rate=1e-5)
    config = replace(contact_config, refiner=one_network)
    fit(config, tmp_path / "first")
    tuning = TuningConfig(
        epochs=5, learning_rate=0.02, stand_ins=1, more_trunk_blocks=1, average=True, refit_trees=True
    )
    continued = replace(config, start="first", backbone=tmp_path / "first/contacts.safetensors", tuning=tuning)
    assert fit(continued, tmp_path / "second")["kept"] == "after"
    before, after = ContactModel.load(tmp_path / "first"), ContactModel.load(tmp_path / "second")
    assert after.card.refiner.trunk_blocks == before.card.refiner.trunk_blocks + 1
    assert torch.equal(after.extractor.networks[1].head.weight, before.extractor.networks[0].head.weight)
    assert after.head.save_raw() != before.head.save_raw()
