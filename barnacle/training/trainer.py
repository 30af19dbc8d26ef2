"""One optimisation step, and one pass of validation, on any number of ranks."""

import os
from collections import ChainMap, Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from barnacle.errors import InputError
from barnacle.model.precision import exact_fp32
from barnacle.training.batches import Microbatch
from barnacle.training.config import Runtime, TrainingConfig
from barnacle.training.optimizers import make_optimizers
from barnacle.training.world import World
from barnacle_kernels import Backend
from barnacle_kernels.check import has_bf16, mismatches
from barnacle_kernels.tuning import Choices, needs_tuning, pinned, tune


class Objective(nn.Module):
    """A model with its losses.

    `forward(inputs, labels)` returns sums over the batch, named `task/loss`, `task/accuracy` and so on. Each
    is divided by its task's count over the whole step, so how a step is split does not change its gradient.
    """

    weights: dict[str, float]  # of each task's loss
    worth_tuning = True  # whether later steps call the kernels with the first one's size classes
    worth_compiling = True  # whether the run is long enough to repay torch.compile

    def count_flops(self, inputs: Any) -> int:
        """Return the FLOPs of the forward and backward matrix products on `inputs`, or 0 for a run without MFU."""
        return 0

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        """A validation's metrics. Among them is the `cost` that early stopping and sweeps minimise."""
        return means | {"cost": means["loss"]}


@runtime_checkable
class UsesKernels(Protocol):
    """A part of an objective that calls the attention operators. The run's options set how."""

    heads: tuple[int, int]  # how many, and their size
    backend: Backend
    recompute: bool


class Meter:
    """Sums that stay on the device until they are read, so that the host never waits for a step."""

    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}
        self.counts: Counter[str] = Counter()
        self.gradient_norms: list[Tensor] = []  # of each step, before clipping
        self.flops = 0  # of this rank

    def add(self, sums: dict[str, Tensor], microbatch: Microbatch) -> None:
        for name, value in sums.items():
            self.sums[name] = self.sums.get(name, 0) + value.detach().double() * microbatch.counted
        if microbatch.counted:
            self.counts.update(microbatch.batch.counts | {"tokens": microbatch.batch.inputs.used_tokens})

    def means(self, weights: dict[str, float], world: World) -> dict[str, float]:
        tasks = [*weights, "tokens"]
        counts = dict(zip(tasks, world.sum([self.counts[task] for task in tasks]), strict=True))
        sums = world.sum([float(value) for value in self.sums.values()])
        means = {name: value / (counts[name.split("/")[0]] or 1) for name, value in zip(self.sums, sums, strict=True)}
        loss = sum(weight * means[f"{task}/loss"] for task, weight in weights.items())
        return {"loss": loss, **means, "tokens": counts["tokens"]}


def check_kernels(heads: tuple[int, int], dtype: torch.dtype, device: torch.device) -> None:
    """A user may meet a kernel on a card before we have, so no job trains on one that disagrees."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        lines = mismatches(*heads, dtype, "triton", device)
    if lines:
        raise InputError(f"the Triton kernels are wrong on {device} ({lines[0]}); train with --backend torch")


class Trainer:
    def __init__(self, objective: Objective, config: TrainingConfig, runtime: Runtime, world: World) -> None:
        self.objective, self.config, self.world = objective.to(world.device), config, world
        ampere = has_bf16(world.device)
        uses_bf16 = config.precision == "bf16" or (config.precision == "auto" and ampere)
        self.dtype = torch.bfloat16 if uses_bf16 else torch.float32
        if uses_bf16 and world.device.type == "cpu":
            # oneDNN compiles a bf16 product for each new shape, and by default remembers too few for all our lengths.
            for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
                os.environ.setdefault(name, str(2**13))
        networks = [module for module in objective.modules() if isinstance(module, UsesKernels)]
        for network in networks:
            network.backend, network.recompute = runtime.backend, runtime.recompute
        if world.device.type == "cuda" and runtime.backend != "torch":
            for heads in {network.heads for network in networks}:
                check_kernels(heads, self.dtype, world.device)
        self.kernel_choices: Choices = {}  # a checkpoint stores them
        self.tuning_due = runtime.backend != "torch" and objective.worth_tuning
        self.compilation = runtime.compile
        if runtime.compile == "auto":
            uses_kernels = ampere and runtime.backend != "torch"
            self.compilation = "graphs" if uses_kernels and objective.worth_compiling else "off"
        self.parameters = [parameter for parameter in objective.parameters() if parameter.requires_grad]
        for parameter in self.parameters:  # gradients must not alias a CUDA graph's outputs, which it overwrites
            parameter.grad = torch.zeros_like(parameter)
        self.optimizers = make_optimizers(objective, config)
        self.replica = DistributedDataParallel(objective, gradient_as_bucket_view=True) if world.size > 1 else None
        self.model: Any = self.replica or objective
        if self.compilation != "off":
            mode = "reduce-overhead" if self.compilation == "graphs" else None
            self.model = torch.compile(self.model, mode=mode, dynamic=False)

    @exact_fp32()
    def accumulate(self, microbatches: Sequence[Microbatch], meter: Meter) -> None:
        """Leave the gradient of the whole step's loss in the parameters."""
        if self.tuning_due:
            self._tune(microbatches)
        weights = self.objective.weights
        counts = self.world.sum([sum(s.batch.counts[task] for s in microbatches if s.counted) for task in weights])
        # DistributedDataParallel averages over ranks, where the sum is wanted.
        scales = [weight * self.world.size / (n or 1) for weight, n in zip(weights.values(), counts, strict=True)]
        # With one microbatch nothing is accumulated, and the update ends before the graph is replayed again.
        reuses_graph_outputs = self.compilation == "graphs" and len(microbatches) == 1 and not self.replica
        for optimizer in self.optimizers:
            optimizer.zero_grad(set_to_none=reuses_graph_outputs)
        for microbatch in microbatches:
            meter.flops += self.objective.count_flops(microbatch.batch.inputs) * microbatch.counted
            unsynced = self.replica.no_sync() if self.replica and microbatch is not microbatches[-1] else nullcontext()
            with unsynced, pinned(self.kernel_choices):
                sums = self._forward(self.model, microbatch)
                losses = [sums[f"{task}/loss"] * scale for task, scale in zip(weights, scales, strict=True)]
                meter.add(sums, microbatch)
                (torch.stack(losses).sum() * microbatch.counted).backward()
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)

    def update(self, step: int) -> Tensor:
        """Apply the 1-based `step` of the optimizers, and return the gradient's norm before clipping."""
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        gradient_norm = nn.utils.get_total_norm(gradients, foreach=True)
        if self.config.gradient_clip:
            nn.utils.clip_grads_with_norm_(self.parameters, self.config.gradient_clip, gradient_norm, foreach=True)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.config.rate_at(step)
            optimizer.step()
        return gradient_norm

    @torch.no_grad()
    @exact_fp32()
    def validate(self, microbatches: Iterable[Microbatch]) -> dict[str, float]:
        self.objective.eval()
        meter = Meter()
        with pinned(self.kernel_choices):
            for microbatch in microbatches:
                meter.add(self._forward(self.objective, microbatch), microbatch)
        self.objective.train()
        return meter.means(self.objective.weights, self.world)

    def _tune(self, microbatches: Sequence[Microbatch]) -> None:
        """Tune the kernels for the first step's calls, eagerly, before any graph is compiled or captured.

        Ranks with one kind of card all take the first one's choices, and a resumed run keeps those that it stored.
        """
        self.tuning_due = False
        if not any(self.world.gather(needs_tuning(self.kernel_choices, self.world.device))):
            return
        with torch.no_grad(), tune() as choices:
            for microbatch in microbatches:
                self._forward(self.objective, microbatch)
        self.kernel_choices = dict(ChainMap(self.kernel_choices, *self.world.gather(choices)))

    def _forward(self, model: Any, microbatch: Microbatch) -> dict[str, Tensor]:
        device = self.world.device
        torch.default_generator.manual_seed(microbatch.seed)  # on a GPU too: an objective may draw on the host
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(microbatch.seed)
        if self.compilation == "graphs":
            torch.compiler.cudagraph_mark_step_begin()
        batch = microbatch.batch.to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            return model(batch.inputs, batch.labels)
