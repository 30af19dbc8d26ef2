"""Everything that a run needs to go on exactly where it stopped."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from barnacle.training.batches import Cursor
from barnacle.training.early_stopping import EarlyStopping
from barnacle.training.trainer import Trainer


@dataclass
class Progress(EarlyStopping):
    packs_per_step: int
    step: int = 0
    cursor: Cursor = field(default_factory=Cursor)
    kernel_choices: dict[str, Any] = field(default_factory=dict)  # of the tuner, so that a resumed run rounds alike


@dataclass
class Snapshot:
    progress: Progress
    model: dict[str, Tensor]
    optimizers: dict[str, Tensor]  # named parameter/moment
    best: dict[str, Tensor]  # empty without early stopping


def take_snapshot(trainer: Trainer, progress: Progress, best: dict[str, Tensor]) -> Snapshot:
    moments = {
        f"{name}/{moment}": value
        for name, parameter in trainer.objective.named_parameters()
        for optimizer in trainer.optimizers
        for moment, value in optimizer.state.get(parameter, {}).items()
    }
    progress.kernel_choices = trainer.kernel_choices
    return Snapshot(progress, trainer.objective.state_dict(), moments, best)


def restore_snapshot(trainer: Trainer, snapshot: Snapshot) -> None:
    trainer.objective.load_state_dict(snapshot.model)
    trainer.kernel_choices = snapshot.progress.kernel_choices
    by_index = any("/" not in key for key in snapshot.optimizers)
    moments: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)
    for key, value in (_named(snapshot.optimizers, trainer) if by_index else snapshot.optimizers).items():
        name, moment = key.split("/")
        moments[trainer.objective.get_parameter(name)][moment] = value.clone()
    for optimizer in trainer.optimizers:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        state = {index: moments[parameter] for index, parameter in enumerate(parameters) if parameter in moments}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _named(moments: dict[str, Tensor], trainer: Trainer) -> dict[str, Tensor]:
    """Migrate the moments of version 0.1, whose keys are optimiser.index.moment.

    Its Adam held every parameter but the blocks' matrices, convolutions included, and then those matrices unless
    Muon had them. Its Muon grouped them by shape, and stored a group's velocities stacked, under its first index.
    """
    trained = {name: parameter for name, parameter in trainer.objective.named_parameters() if parameter.requires_grad}
    matrices = [name for name, parameter in trained.items() if "blocks." in name and parameter.dim() == 2]
    shapes = [trained[name].shape for name in matrices]
    adam_order = [name for name in trained if name not in matrices] + matrices
    muon_order = sorted(matrices, key=lambda name: shapes.index(trained[name].shape))
    under_muon = {
        p for optimizer in trainer.optimizers[1:] for group in optimizer.param_groups for p in group["params"]
    }
    named: dict[str, Tensor] = {}
    for key, value in moments.items():
        _, index, moment = key.split(".")
        if moment == "velocity":
            named |= {f"{name}/velocity": own for name, own in zip(muon_order[int(index) :], value, strict=False)}
        elif trained[name := adam_order[int(index)]] not in under_muon:
            named[f"{name}/{moment}"] = value
        elif moment == "exp_avg":  # a running mean of the gradient, as Muon's velocity is
            named[f"{name}/velocity"] = value
    return named
