import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import DEVICE, context, stop_after

from barnacle import ContactModel, InputError
from barnacle.contacts.boosting import features
from barnacle.contacts.boosting.matrix import pages
from barnacle.contacts.boosting.shards import Shard
from barnacle.contacts.distogram.examples import write_examples
from barnacle.contacts.distogram.training import fit_network, read_network
from barnacle.contacts.evaluation.scoring import model_method, score_families, summary
from barnacle.contacts.labels import read_labelled
from barnacle.contacts.model import booster_from_tensor
from barnacle.contacts.splits import network_folds, split_families
from barnacle.contacts.stages import Networks, extract, fit_booster
from barnacle.datasets.simulation import as_pdb
from barnacle.datasets.splits import training_families
from barnacle.errors import Interrupted
from barnacle.io.alignments import read_alignment
from barnacle.io.families import families_of_split
from barnacle.model.storage import TrainedBackbone
from barnacle.rna.alignment import UNPAIRED


@pytest.fixture
def plain(contact_config):
    return replace(contact_config, refiner=replace(contact_config.refiner, folds=0))


def shard_times(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("shards/*.h5")}


def scores(folder, families):
    model = ContactModel.load(folder)
    scored = score_families(families_of_split([families], "test"), model_method("m", model), model.card.cutoff)
    return summary(list(scored))["sets"]["all"]


def test_the_whole_chain_learns(contact_config, families, fit, tmp_path):
    fit(contact_config, tmp_path, device=DEVICE)
    assert scores(tmp_path, families)["mcc"] > 0.3
    assert ContactModel.load(tmp_path).card.feature_names[0] == "refined.within1"
    networks = Networks(contact_config, tmp_path, context())
    first, second = networks.hidden
    assert sorted(first + second) == sorted(family.group for family in training_families([families]))
    with h5py.File(next(tmp_path.glob("shards/*.h5"))) as shard:
        assert shard["features"].shape == (len(shard["contacts"]), len(networks.all.names))


def test_a_network_learns_nothing_from_the_fold_that_it_is_blind_to(contact_config, tmp_path):
    def weights(name, corrupted):
        copy = shutil.copytree(contact_config.families[0].parent, tmp_path / name)
        config = replace(
            contact_config, families=(copy / "families.tsv",), refiner=replace(contact_config.refiner, epochs=2)
        )
        hidden = network_folds(config)[0]
        for family in training_families(config.families):
            if corrupted(family.group in hidden):  # the same chain, with no base pairs
                query = read_alignment(family.alignment)
                family.structure.write_text(as_pdb(replace(query, partners=np.full(query.length, UNPAIRED))))
        write_examples(config, copy / "run", context())
        fit_network(config, copy / "run", context())
        return read_network(copy / "run", 0)[1]["head.weight"]

    clean = weights("clean", lambda hidden: False)
    assert torch.equal(weights("hidden", lambda hidden: hidden), clean)
    assert not torch.equal(weights("seen", lambda hidden: not hidden), clean)


def test_the_members_of_a_fold_differ_and_read_its_families_together(contact_config, fit, tmp_path):
    config = replace(contact_config, refiner=replace(contact_config.refiner, members=2, pack=3, epochs=3))
    fit(config, tmp_path, device=DEVICE)
    assert len(ContactModel.load(tmp_path).extractor.networks) == 4
    networks, (first, _) = Networks(config, tmp_path, context()), network_folds(config)
    for family in training_families(config.families):
        readers = networks.blind_to(family).networks
        assert readers == (networks.all.networks[:2] if family.group in first else networks.all.networks[2:])
        assert not torch.equal(readers[0].head.weight, readers[1].head.weight)


def test_only_as_many_folds_get_a_network_as_the_booster_needs(contact_config):
    config = replace(contact_config, refiner=replace(contact_config.refiner, folds=5, enough_held_out=3))
    folds = network_folds(config)
    assert [len(fold) for fold in folds] == [2, 2]
    assert {family.group for side in split_families(config) for family in side} == {*folds[0], *folds[1]}
    assert len(network_folds(replace(config, folds=2))) == 5


def test_a_model_whose_features_have_moved_is_refused(plain, fit, tmp_path, monkeypatch):
    fit(plain, tmp_path)
    monkeypatch.setattr(features, "_SHIFTS", features._SHIFTS[::-1])
    with pytest.raises(InputError, match="fitted on other features"):
        ContactModel.load(tmp_path)


def test_extraction_resumes_and_never_reuses_a_stale_shard(plain, backbone, tmp_path):
    with pytest.raises(Interrupted):
        extract(plain, tmp_path, context(should_stop=stop_after(3)))
    first = shard_times(tmp_path)
    assert len(first) == 3
    damaged = first.popitem()[0]
    (tmp_path / "shards" / damaged).write_bytes(b"cut")
    extract(plain, tmp_path, context())
    assert first.items() < shard_times(tmp_path).items()
    assert h5py.is_hdf5(tmp_path / "shards" / damaged)

    other = TrainedBackbone.load(backbone)
    other.network.readout.data += 1
    other.save(tmp_path / "other")
    edited = shutil.copytree(plain.families[0].parent, tmp_path / "copy")
    with (edited / "labelled1.fasta").open("a") as alignment:
        alignment.write(">more\n" + (edited / "labelled1.fasta").read_text().split()[1])
    changes = [{"cutoff": 8}, {"backbone": tmp_path / "other"}, {"families": (edited / "families.tsv",)}]
    for change, new in zip(changes, (10, 10, 1), strict=True):
        before = len(shard_times(tmp_path))
        extract(replace(plain, **change), tmp_path, context())
        assert len(shard_times(tmp_path)) == before + new


def test_a_resumed_fit_goes_on_from_its_trees(plain, tmp_path):
    config, rounds = replace(plain, boosting=replace(plain.boosting, refit=False)), []
    extract(config, tmp_path, context())
    with pytest.raises(Interrupted):
        fit_booster(config, tmp_path, context(should_stop=stop_after(3)))
    saved = booster_from_tensor(load_file(tmp_path / "boosting.safetensors")["booster"]).get_dump()
    fit_booster(config, tmp_path, context(observe=lambda step, _: rounds.append(step)))
    assert rounds == [4, 5, 6, 7, 8]
    assert ContactModel.load(tmp_path).head.get_dump()[:3] == saved


def test_sampled_non_contacts_weigh_as_much_as_all(plain, tmp_path):
    extract(plain, tmp_path, context())
    shards = [Shard(path, "") for path in tmp_path.glob("shards/*.h5")]
    (_, every, _), (_, contacts, weights) = next(pages(shards, None)), next(pages(shards, 4))
    assert contacts.sum() == every.sum()
    assert len(contacts) < len(every) / 2
    assert weights.sum() == pytest.approx(len(every), rel=0.1)


@pytest.mark.parametrize(
    ("model", "fine_tune", "loss", "stop_on", "maps", "booster"),
    [
        ("regression", False, "focal", "top-l", "logits", "gbtree"),
        ("regression", True, "dice", "f1", "probabilities", "gbtree"),
        ("xgboost", True, "cross-entropy", "mcc", "logits", "dart"),
    ],
)
def test_the_papers_downstream_models(plain, backbone, fit, tmp_path, model, fine_tune, loss, stop_on, maps, booster):
    config = replace(
        plain,
        model=model,
        fine_tune=fine_tune,
        cutoff=12,
        features=replace(plain.features, maps=maps, subsampling="diverse").heads_only,
        regression=replace(plain.regression, loss=loss, stop_on=stop_on),
        boosting=replace(plain.boosting, booster=booster, stop_on=stop_on, row_sampling="gradient_based", refit=False),
    )
    result = fit(config, tmp_path)
    assert result["cost"] == -result["top_l_micro" if stop_on == "top-l" else stop_on]
    loaded = ContactModel.load(tmp_path)
    before, after = (each.network.embedding for each in (TrainedBackbone.load(backbone), loaded.extractor.backbone))
    assert torch.equal(before, after) != fine_tune
    assert loaded.card.cutoff == 12
    # Prediction computes its maps by another path than training, and must score the held-out families alike.
    held_out = score_families(split_families(config)[1], model_method("m", loaded), 12)
    assert summary(list(held_out))["sets"]["all"]["ap"] == pytest.approx(result["ap"], abs=0.01)
    if model == "regression":
        assert loaded.head.shape == (4,)


def test_cross_validation_scores_each_family_once_unseen(contact_config, fit, tmp_path):
    result = fit(replace(contact_config, folds=2), tmp_path)
    assert sorted(result["families"]) == sorted(family.name for family in training_families(contact_config.families))
    assert result["mcc"] > 0.3
    pairs = sum(read_labelled(family, 10)[1].scored.sum() for family in training_families(contact_config.families))
    assert sum(row["pairs"] for row in result["calibration"]) == pairs


def test_groups_stay_together_and_test_families_out(plain, tmp_path):
    header, *rows = plain.families[0].read_text().splitlines()
    path = shutil.copytree(plain.families[0].parent, tmp_path / "copy") / "families.tsv"
    path.write_text(
        "\n".join([f"{header}\tgroup", *(f"{r}\t{n % 3 if 'train' in r else 9}" for n, r in enumerate(rows))])
    )
    training, validation = split_families(replace(plain, families=(path,)))
    assert {family.group for family in training}.isdisjoint(family.group for family in validation)
    assert len(training + validation) == 10
    path.write_text(path.read_text().replace("\t9", "\t1"))
    with pytest.raises(InputError, match="a test or overlap row is also 1"):
        training_families([path])
