"""A run tunes its kernels before its first step, on every rank alike, and keeps the choices when it resumes."""

from dataclasses import dataclass, replace

import pytest
import torch
from support import DEVICE
from torch import nn

from barnacle.io.tensors import read_tensors, write_tensors
from barnacle.model.packed import Packed
from barnacle.training.batches import Batch, Microbatch
from barnacle.training.config import Runtime, TrainingConfig
from barnacle.training.state import Progress, restore_snapshot, take_snapshot
from barnacle.training.trainer import Meter, Objective, Trainer
from barnacle.training.world import World
from barnacle_kernels import Capacity, column_attention
from barnacle_kernels.triton_path.schedules import Schedule
from barnacle_kernels.tuning import search
from barnacle_kernels.tuning.choices import TUNER, Tuner

INPUTS = Packed.of([torch.zeros(2, 2, dtype=torch.uint8).numpy()], Capacity(8, 16, 1, 2))
STEP = [Microbatch(Batch(INPUTS, {}, {"task": 1.0}), 0, True)]


class Columns(Objective):
    def __init__(self):
        super().__init__()
        self.weights, self.qkv = {"task": 1.0}, nn.Parameter(torch.randn(8, 3, 2, 8))

    def forward(self, inputs, labels):
        return {"task/loss": column_attention(self.qkv, inputs.packing, backend="triton").sum()}


@pytest.fixture
def group_of_a_step(monkeypatch, tmp_path):
    """Take a step in a new process, on a card where `quickest` heads in a task are quickest. Returns those it took."""
    groups, real = [], Schedule.launch

    def launch(schedule, *arguments, **constants):
        groups.extend([constants["GROUP"]] if "GROUP" in constants else [])
        real(schedule, *arguments, **constants)

    def step(trainer, quickest):
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / str(quickest)))
        for name, value in vars(Tuner(lambda work: work() and 1 + (groups[-1] != quickest))).items():
            monkeypatch.setattr(TUNER, name, value)
        trainer.accumulate(STEP, Meter())
        return groups[-1]

    monkeypatch.setattr(Schedule, "launch", launch)
    monkeypatch.setattr(search, "GRIDS", ())
    return step


def trainer(world=None):
    config = TrainingConfig(2, 0.1, 0, precision="fp32")
    return Trainer(Columns(), config, Runtime(compile="off"), world or World(DEVICE))


def test_a_resumed_run_keeps_its_choices_unless_the_card_changed(group_of_a_step, tmp_path):
    first = trainer()
    assert group_of_a_step(first, quickest=1) == 1
    snapshot = take_snapshot(first, Progress(packs_per_step=1), {})
    write_tensors(tmp_path / "checkpoint", "checkpoint", snapshot.progress, {})
    stored = read_tensors(tmp_path / "checkpoint", "checkpoint", Progress)[0]

    resumed = trainer()
    restore_snapshot(resumed, replace(snapshot, progress=stored))
    assert group_of_a_step(resumed, quickest=2) == 1

    moved, elsewhere = trainer(), {f"another {key}": {} for key in stored.kernel_choices}
    restore_snapshot(moved, replace(snapshot, progress=replace(stored, kernel_choices=elsewhere)))
    assert group_of_a_step(moved, quickest=1) == 1


def test_a_rank_takes_the_leaders_choices(group_of_a_step):
    leader = trainer()
    group_of_a_step(leader, quickest=1)

    @dataclass(frozen=True)
    class Follower(World):
        def gather(self, value):
            return [leader.kernel_choices if isinstance(value, dict) else True, value]

    assert group_of_a_step(trainer(), quickest=2) == 2
    assert group_of_a_step(trainer(Follower(DEVICE)), quickest=2) == 1
