"""What a run records beside its model: performance metrics, a profile, and earlier checkpoints."""

import gzip
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import CORPUS, CPU, context
from torch.utils.flop_counter import FlopCounterMode

from barnacle.bench.plain import PlainData, PlainObjective
from barnacle.datasets.corpus import Corpus
from barnacle.pretrain.config import PRESETS, BasePairConfig
from barnacle.pretrain.objective import PretrainObjective
from barnacle.pretrain.run import pretrain, split_corpus
from barnacle.training.batches import Microbatch
from barnacle.training.config import Runtime
from barnacle.training.run_folder import read_metrics
from barnacle.training.trainer import Meter, Trainer
from barnacle.training.utilization import get_peak_flops
from barnacle.training.world import World

DEBUG = replace(PRESETS["debug"], corpus=(CORPUS,), base_pairs=BasePairConfig())


def with_steps(step_count):
    return replace(DEBUG, training=replace(DEBUG.training, steps=step_count))


def test_the_flop_count_is_that_of_the_plain_model_under_torchs_counter(backbone):
    data = split_corpus(Corpus(backbone / "corpus.h5"), DEBUG)[0]
    plain, packed = PlainObjective(DEBUG, World(CPU)), PretrainObjective(DEBUG, World(CPU))
    batch = PlainData(data, buckets=False).load((None, [(0, 3)]), np.random.default_rng(0), None)
    with FlopCounterMode(display=False) as counter:
        plain(batch.inputs, batch.labels)["inpainting/loss"].backward()
    inputs = data.load([(0, 3)], np.random.default_rng(0), data.capacity).inputs  # padding must not count
    classifier_flops = 6 * inputs.used_tokens * plain.classifiers["inpainting"].weight.numel()
    assert packed.count_flops(inputs) == counter.get_total_flops() - classifier_flops


def test_the_gradient_norm_is_taken_before_clipping(backbone):
    data = split_corpus(Corpus(backbone / "corpus.h5"), DEBUG)[0]
    config = replace(DEBUG.training, gradient_clip=1e-3)
    trainer = Trainer(PretrainObjective(DEBUG, World(CPU)), config, Runtime(compile="off"), World(CPU))
    trainer.accumulate([Microbatch(data.load([(0, 3)], np.random.default_rng(0), None), 0, True)], Meter())

    def compute_norm():
        return float(torch.cat([parameter.grad.flatten() for parameter in trainer.parameters]).norm())

    expected = compute_norm()
    assert float(trainer.update(1)) == pytest.approx(expected, rel=1e-5)
    assert compute_norm() == pytest.approx(1e-3, rel=1e-3)


def test_every_training_row_has_the_performance_metrics(backbone):
    rows = [row for row in read_metrics(backbone) if row["phase"] == "training"]
    assert len(rows) == 2
    for row in rows:
        assert min(row[name] for name in ("step_seconds", "gradient_norm", "peak_memory_gb", "mfu")) > 0
        assert 0 < row["step_seconds"] * row["tokens_per_second"] <= 2 * DEBUG.sampling.pack_tokens


@pytest.mark.parametrize(
    ("name", "teraflops"), [("NVIDIA H100 80GB HBM3", 989), ("NVIDIA H100 PCIe", 756), ("NVIDIA A100-SXM4-40GB", 312)]
)
def test_mfu_is_relative_to_the_data_sheet(monkeypatch, name, teraflops):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
    assert get_peak_flops.__wrapped__(torch.device("cuda"), torch.bfloat16) == teraflops * 1e12


@pytest.mark.parametrize(("step_count", "profiled_count"), [(3, 3), (20, 5)])
def test_profiling_writes_a_trace_and_the_top_kernels(tmp_path, step_count, profiled_count):
    pretrain(with_steps(step_count), tmp_path, context(runtime=Runtime(profile=True)))
    table = (tmp_path / "profile/kernels.txt").read_text()
    assert f"over {profiled_count} steps" in table
    assert "aten::mm" in table
    events = json.loads(gzip.decompress((tmp_path / "profile/trace.json.gz").read_bytes()))["traceEvents"]
    assert sum(event.get("name", "").startswith("ProfilerStep#") for event in events) == profiled_count


def test_the_latest_checkpoints_are_kept_and_a_run_can_be_rolled_back_to_one(tmp_path):
    def list_checkpoints():
        return sorted(path.name for path in (tmp_path / "checkpoints").iterdir())

    pretrain(with_steps(5), tmp_path, context(runtime=Runtime(checkpoint_seconds=0, keep_checkpoints=3)))
    assert list_checkpoints() == [f"step-000000{step}.safetensors" for step in (3, 4, 5)]
    expected = (tmp_path / "backbone.safetensors").read_bytes()
    shutil.copy(tmp_path / "checkpoints/step-0000003.safetensors", tmp_path / "checkpoint.safetensors")
    pretrain(with_steps(5), tmp_path, context())
    assert (tmp_path / "backbone.safetensors").read_bytes() == expected
    assert len(list_checkpoints()) == 3  # a resume without the option deletes none
