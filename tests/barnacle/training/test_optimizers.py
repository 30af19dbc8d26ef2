import pytest
import torch
from torch import nn

from barnacle.training.batches import Batch, Microbatch
from barnacle.training.config import Runtime, TrainingConfig
from barnacle.training.state import Progress, Snapshot, restore_snapshot, take_snapshot
from barnacle.training.trainer import Meter, Objective, Trainer
from barnacle.training.world import World

OPTIMIZERS = pytest.mark.parametrize("optimizer", ["adam", "muon"])


class Network(Objective):
    def __init__(self):
        super().__init__()
        self.weights, self.tf32 = {"task": 1.0}, []
        self.stem = nn.Linear(3, 4)
        self.blocks = nn.ModuleList(
            [nn.Linear(4, 6), nn.Conv2d(6, 6, 3), nn.Linear(6, 4), nn.Conv2d(4, 4, 3, groups=4), nn.Linear(4, 6)]
        )

    def forward(self, inputs, labels):
        loss = sum(parameter.sin().sum() for parameter in self.parameters())
        self.tf32.append(torch.backends.cudnn.allow_tf32)
        if loss.requires_grad:
            loss.register_hook(lambda _: self.tf32.append(torch.backends.cudnn.allow_tf32))
        return {"task/loss": loss}


class NoInputs:
    used_tokens = 1

    def to(self, device):
        return self


BATCHES = [Microbatch(Batch(NoInputs(), {}, {"task": 1.0}), seed=0, counted=True)]


def trainer(optimizer):
    torch.manual_seed(0)
    config = TrainingConfig(10, 0.1, 0, "constant", optimizer, weight_decay=0.5)
    return Trainer(Network(), config, Runtime(), World(torch.device("cpu")))


def step(trainer):
    trainer.accumulate(BATCHES, Meter())
    trainer.update(1)


@OPTIMIZERS
def test_the_blocks_matrices_and_convolutions_decay(optimizer):
    own = trainer(optimizer)
    before = {name: value.clone() for name, value in own.objective.state_dict().items()}
    own.update(1)  # with gradients of zero
    for name, value in own.objective.state_dict().items():
        decays = name.startswith("blocks") and name.endswith("weight")
        torch.testing.assert_close(value, before[name] * (0.95 if decays else 1))


def test_muon_orthogonalises_a_convolutions_update():
    own = trainer("muon")
    kernel = own.objective.blocks[1].weight
    before = kernel.detach().clone()
    kernel.grad.copy_(torch.randn_like(kernel) * torch.logspace(0, -1, 6).view(6, 1, 1, 1))
    own.update(1)
    singular = torch.linalg.svdvals((0.95 * before - kernel.detach()).flatten(1)) / (0.1 * 0.2 * 54**0.5)
    assert 0.6 < singular.min() < singular.max() < 1.25


@OPTIMIZERS
def test_a_restored_trainer_takes_the_same_step(optimizer):
    first, second = trainer(optimizer), trainer(optimizer)
    step(first)
    restore_snapshot(second, take_snapshot(first, Progress(1), {}))
    step(first)
    step(second)
    torch.testing.assert_close(second.objective.state_dict(), first.objective.state_dict(), rtol=0, atol=0)


@OPTIMIZERS
def test_moments_stored_by_index_reach_their_parameters(optimizer):
    own = trainer(optimizer)
    values = {name: torch.randn_like(value) for name, value in own.objective.state_dict().items()}
    matrices = ["blocks.0.weight", "blocks.2.weight", "blocks.4.weight"]
    adam = [name for name in values if name not in matrices] + matrices * (optimizer == "adam")
    stored = {}
    for index, name in enumerate(adam):
        moments = {"step": torch.tensor(3.0), "exp_avg": values[name], "exp_avg_sq": values[name].square()}
        stored |= {f"0.{index}.{moment}": value for moment, value in moments.items()}
    if optimizer == "muon":
        stored["1.0.velocity"] = torch.stack([values["blocks.0.weight"], values["blocks.4.weight"]])
        stored["1.2.velocity"] = values["blocks.2.weight"][None]
    restore_snapshot(own, Snapshot(Progress(1), own.objective.state_dict(), stored, {}))
    restored = take_snapshot(own, Progress(1), {}).optimizers
    for name, value in values.items():
        under_muon = optimizer == "muon" and name in [*matrices, "blocks.1.weight"]
        assert torch.equal(restored[f"{name}/{'velocity' if under_muon else 'exp_avg'}"], value)
    step(own)


def test_convolutions_are_exact_in_both_passes_and_in_validation():
    own = trainer("adam")
    step(own)
    own.validate(BATCHES)
    assert own.objective.tf32 == [False] * 3
    assert torch.backends.cudnn.allow_tf32
