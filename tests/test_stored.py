"""Files that format version 1 wrote. They are never made again: every later release must open them."""

import json
import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import CORPUS, EXAMPLE, ROOT, context, python

from barnacle import predict_contacts, predict_reactivity
from barnacle.contacts.boosting.shards import Shard
from barnacle.contacts.distogram.training import fit_network, read_network
from barnacle.io.alignments import read_alignment
from barnacle.io.tensors import read_tensors, under_prefix
from barnacle.model.inference import embed
from barnacle.model.storage import TrainedBackbone
from barnacle.reactivity.preparation import prepare
from barnacle.reactivity.start import Start
from barnacle.reactivity.store import Store
from barnacle.surface.model import SurfaceModel
from barnacle.training.run_folder import read_json, read_metrics
from launch import contacts, pretrain, reactivity
from launch.study import SearchTrial
from launch.sweep_file import Range, Sweep

STORED = ROOT / "tests/stored/1"


def outputs():
    alignment = read_alignment(EXAMPLE)
    shard = Shard(STORED / "shard.h5", "")
    return {
        "backbone": embed(TrainedBackbone.load(STORED).network, [alignment.tokens[:4]], True).latent[0, 0, :5],
        "contacts": predict_contacts(EXAMPLE, STORED).probabilities[0, -8:],
        "reactivity": predict_reactivity("GGGAAACCC", STORED)["DMS"],
        "surface": SurfaceModel.load(STORED).areas(alignment)["xgboost"][:5],
        "shard": [shard.labels()[0].sum(), *next(shard.blocks())[1][0, :4]],
        "profiles": Store(STORED / "profiles.h5").values(0)[0, 1:],
    }


def test_models_and_shards_give_what_they_gave():
    expected = json.loads((STORED / "expected.json").read_text())
    for name, values in outputs().items():
        np.testing.assert_allclose(list(map(float, values)), expected[name], rtol=1e-3, atol=1e-4, err_msg=name)


def test_a_stopped_run_resumes(tmp_path):
    shutil.copytree(STORED / "run", tmp_path / "run")
    for name in ("config.json", "inputs.json"):  # they hold absolute paths
        (tmp_path / "run" / name).write_text((STORED / "run" / name).read_text().replace("CORPUS", str(CORPUS)))
    done = python("-m", "launch.pretrain", "--local", "--ranks-per-node", 1, "--out", tmp_path / "run")
    assert "resuming after step 7" in done.stderr
    expected = json.loads((STORED / "expected.json").read_text())["resumed"]
    assert json.loads((tmp_path / "run/result.json").read_text())["loss"] == pytest.approx(expected, rel=1e-3)


def unpacked_run(name, folder, **places):
    """Its JSON files have words in place of absolute paths."""
    with tarfile.open(STORED.parent / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    for path in folder.rglob("*.json"):
        for word, place in places.items():
            path.write_text(path.read_text().replace(f'"{word}/', f'"{place}/'))
    return folder / "run"


@pytest.mark.parametrize("prepared", ["kept", "deleted"])
def test_a_stopped_reactivity_run_keeps_its_split_and_its_priors(tmp_path, prepared):
    """Its backbone was taught no base pairs. Among its sequences are one of 620 nt, a dozen of several lengths
    between constant ends, and some that fail the filter and have no signal-to-noise.
    """
    run = unpacked_run("1-stopped/reactivity-run", tmp_path, HERE=tmp_path)
    expected = read_json(tmp_path / "expected.json")
    if prepared == "deleted":
        shutil.rmtree(run / "data")
    config = reactivity.COMMAND.parse(["--preset", "debug", "--out", str(run)]).config
    results = [stage.run_whole(context()) for stage in reactivity.stages(config, run)][-1]
    sets = prepare(config, run / "data", Start.of(config, torch.device("cpu"), "auto"))
    for name, data in sets.items():
        assert data.store.hashes[data.sequences].tolist() == expected[name]
    assert results["valid.mae"] == pytest.approx(expected["valid.mae"], rel=1e-4)


@pytest.fixture
def contacts_run(tmp_path, families):
    """Of its three networks, the first is finished, the second in its last phase, and the third a student.

    Examples and the earlier phases' other weights are left out, for their size.
    """
    return unpacked_run("1-stopped/contacts-run", tmp_path, ROOT=ROOT, FAMILIES=families.parent)


def test_a_stopped_contacts_run_keeps_its_folds_and_its_finished_network(contacts_run):
    run = contacts_run
    finished = (run / "refiner-0/refiner.safetensors").read_bytes()
    last_finished = ("refiner-0", "refiner-1/student", "refiner-2/teacher")
    folds = [read_tensors(run / phase / "refiner.safetensors", "refiner", list)[0] for phase in last_finished]
    python("-m", "launch.contacts", "--preset", "debug", "--local", "--ranks-per-node", 1, "--out", run)
    assert (run / "refiner-0/refiner.safetensors").read_bytes() == finished
    assert [read_network(run, n)[0] for n in range(3)] == folds
    # The last phase stopped after 3 of 10 steps, on its way down from half the configured rate of 0.02.
    rates = {row["step"]: row["learning_rate"] for row in read_metrics(run / "refiner-1") if "learning_rate" in row}
    assert rates == pytest.approx({3: 0.008, 10: 0.001})
    probabilities = predict_contacts(EXAMPLE, run).probabilities
    assert 0 <= probabilities.min() < probabilities.max() <= 1


@pytest.mark.parametrize("phase", ["teacher", "student"])
def test_a_network_stopped_in_an_early_phase_goes_on_from_its_weights(contacts_run, phase):
    run = contacts_run
    if phase == "teacher":
        shutil.rmtree(run / "refiner-2/student")
    config = contacts.COMMAND.parse(["--out", str(run)]).config
    config = replace(config, refiner=replace(config.refiner, learning_rate=1e-9))  # so that the weights stay
    next(stage for stage in contacts.stages(config, run) if stage.name == "examples").run_whole(context())
    fit_network(config, run, context(part=2, parts=3))
    stored = read_tensors(run / "refiner-2" / phase / "checkpoint.safetensors", "checkpoint", dict)[1]
    weights = {f"refiner.{name}": value for name, value in read_network(run, 2)[1].items()}
    torch.testing.assert_close(weights, under_prefix("model", stored))


@pytest.mark.parametrize(
    ("name", "launcher", "step"), [("pretrain", pretrain, 7), ("network", contacts, 4), ("regression", contacts, 4)]
)
def test_a_run_that_58d5494_stopped_resumes_to_its_result(tmp_path, families, capsys, name, launcher, step):
    """The run named network has one network finished and one stopped. Its examples are left out, for their size."""
    unpacked_run("1-58d5494/stopped-runs", tmp_path, ROOT=ROOT, FAMILIES=families.parent)
    launcher.COMMAND.main(["--local", "--ranks-per-node", "1", "--out", str(tmp_path / name)])
    assert f"resuming after step {step}," in capsys.readouterr().err
    # Trees amplify differences in rounding, and the network trains in bf16 on a CPU that has it.
    tolerance = 0.1 if name == "network" else 1e-3
    expected = read_json(tmp_path / "expected.json")[name]["loss"]
    assert read_json(tmp_path / name / "result.json")["loss"] == pytest.approx(expected, rel=tolerance)


def test_a_study_keeps_its_trials(tmp_path):
    shutil.copy(STORED / "study.log", tmp_path)
    trial = SearchTrial(Sweep("pretrain", search={"x": Range(0, 9)}, trials=2), tmp_path, 0)
    assert (trial.point, trial.study.best_value) == (json.loads((STORED / "expected.json").read_text())["study"], 0.5)
