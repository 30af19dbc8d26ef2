from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import CORPUS, CPU, DEVICE, context, stop_after
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from barnacle import InputError
from barnacle.datasets.corpus import Corpus
from barnacle.errors import Interrupted
from barnacle.pretrain.config import PRESETS, ContrastiveConfig, SamplingConfig
from barnacle.pretrain.objective import PretrainObjective
from barnacle.pretrain.run import pretrain, split_corpus
from barnacle.training import trainer
from barnacle.training.batches import Batch, Microbatch, fill_packs
from barnacle.training.config import Runtime, TrainingConfig
from barnacle.training.run_folder import read_metrics
from barnacle.training.world import World
from barnacle_kernels import Capacity

DEBUG = replace(PRESETS["debug"], corpus=(CORPUS,))
TINY = replace(
    DEBUG,
    sampling=SamplingConfig(depth=3, length=12, pack_tokens=80, pack_pairs=400, pack_families=2),
    training=TrainingConfig(4, 1e-2, 1, packs_per_step=1, validate_every=2, precision="fp32"),
    validation_families=2,
)


def losses(folder):
    return [row["loss"] for row in read_metrics(folder)]


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 20)), max_size=80))
def test_packs_hold_everything_once_and_fit(shapes):
    room = Capacity(100, 500, 4, 5)
    packs = fill_packs(shapes, room)
    assert sorted(n for pack in packs for n in pack) == list(range(len(shapes)))
    assert all(room.holds(Capacity.of([shapes[n] for n in pack])) for pack in packs)


def test_a_resumed_run_ends_with_the_same_weights(backbone, tmp_path):
    for steps in (3, 11):
        with pytest.raises(Interrupted):
            pretrain(DEBUG, tmp_path, context(should_stop=stop_after(steps)))
    pretrain(DEBUG, tmp_path, context(runtime=Runtime(loader_workers=1)))
    assert (tmp_path / "backbone.safetensors").read_bytes() == (backbone / "backbone.safetensors").read_bytes()
    assert [
        event.step for event in EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("validation/loss")
    ] == [10, 20]


def test_a_pack_decides_the_draws_on_the_host_and_on_the_device():
    class Noise(trainer.Objective):
        def __init__(self):
            super().__init__()
            self.weights, self.scale = {"noise": 1.0}, torch.nn.Parameter(torch.ones(()))

        def forward(self, inputs, labels):
            return {"noise/loss": self.scale * torch.rand(()).item() * torch.rand((), device=DEVICE)}

    inputs = SimpleNamespace(used_tokens=1, to=lambda _: None)
    run = trainer.Trainer(Noise(), TINY.training, Runtime("torch", "off"), World(DEVICE))

    def gradient(seed):
        run.accumulate([Microbatch(Batch(inputs, {}, {"noise": 1}), seed, True)], trainer.Meter())
        return run.objective.scale.grad.item()

    assert gradient(1) == gradient(1) != gradient(2)


@pytest.mark.parametrize(
    "runtime",
    [Runtime("triton", "off", loader_workers=0), Runtime("torch", "off", recompute=True, loader_workers=0)],
    ids=["triton", "recompute"],
)
def test_every_way_to_compute_trains_to_the_same_losses(tmp_path, runtime):
    pretrain(TINY, tmp_path / "plain", context(DEVICE, runtime=Runtime("torch", "off", loader_workers=0)))
    pretrain(TINY, tmp_path / "other", context(DEVICE, runtime=runtime))
    assert losses(tmp_path / "other") == pytest.approx(losses(tmp_path / "plain"), rel=1e-4)


def test_a_compiled_step_has_one_graph_for_all_batches(backbone):
    config = replace(TINY, backbone=replace(TINY.backbone, dropout=0), contrastive=ContrastiveConfig(1))
    data, graphs = split_corpus(Corpus(backbone / "corpus.h5"), config)[0], []
    objective = PretrainObjective(config, World(DEVICE)).to(DEVICE)
    objective.backbone.backend = "triton"
    compiled = torch.compile(
        objective, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True, dynamic=False
    )
    for pack in ([(0, 1), (1, 3)], [(2, 2)], [(3, 3), (4, 2)]):
        exact, padded = (data.load(pack, np.random.default_rng(0), room).to(DEVICE) for room in (None, data.capacity))
        torch.testing.assert_close(compiled(padded.inputs, padded.labels), objective(exact.inputs, exact.labels))
    assert len(graphs) == 1


def test_the_compiled_default_of_a_gpu_learns_like_eager(tmp_path):
    config = replace(TINY, backbone=replace(TINY.backbone, blocks=1, dropout=0))
    pretrain(config, tmp_path / "plain", context(DEVICE, runtime=Runtime("torch", "off", loader_workers=0)))
    compiled = Runtime("triton", "graphs" if DEVICE.type == "cuda" else "on", loader_workers=0)
    pretrain(config, tmp_path / "compiled", context(DEVICE, runtime=compiled))
    assert losses(tmp_path / "compiled") == pytest.approx(losses(tmp_path / "plain"), rel=1e-3)


def test_mixed_precision_stays_close(backbone, tmp_path):
    pretrain(replace(DEBUG, training=replace(DEBUG.training, precision="bf16")), tmp_path, context())
    assert losses(tmp_path) != losses(backbone)
    assert losses(tmp_path) == pytest.approx(losses(backbone), rel=0.03)


def test_divergence_is_named_and_not_saved(tmp_path):
    with pytest.raises(InputError, match="diverged"):
        pretrain(replace(DEBUG, training=replace(DEBUG.training, learning_rate=1e30)), tmp_path, context())
    assert not list(tmp_path.glob("*.safetensors"))


def test_early_stopping_keeps_the_best(tmp_path):
    result = pretrain(
        replace(TINY, training=TrainingConfig(500, 0.3, 0, validate_every=1, patience=2)), tmp_path, context()
    )
    validations = [row["loss"] for row in read_metrics(tmp_path) if row["phase"] == "validation"]
    assert result["loss"] == min(validations) == validations[-3]


def test_a_changed_corpus_is_not_resumed(tmp_path):
    (tmp_path / "corpus.sto").write_text(CORPUS.read_text())
    config = replace(TINY, corpus=(tmp_path / "corpus.sto",))
    pretrain(config, tmp_path / "run", context())
    (tmp_path / "corpus.sto").write_text(CORPUS.read_text().replace("GG", "GA"))
    with pytest.raises(InputError, match="has changed"):
        pretrain(config, tmp_path / "run", context())


def test_no_job_trains_on_kernels_that_disagree(monkeypatch):
    monkeypatch.setattr(trainer, "mismatches", lambda *_: ["d_q is off"])
    with pytest.raises(InputError, match=r"d_q is off.*--backend torch"):
        trainer.check_kernels((2, 8), torch.float32, CPU)
