"""The training loop of every model. It needs torch and numpy alone; files and displays are the journal's."""

import math
import time
from contextlib import closing, nullcontext
from typing import Protocol

import torch
from torch import Tensor
from torch.profiler import profile

from barnacle.errors import InputError, Interrupted
from barnacle.training.batches import PackedData, Sampler, training_steps, validation_microbatches
from barnacle.training.config import TrainingConfig
from barnacle.training.context import Context
from barnacle.training.profiling import profile_steps
from barnacle.training.state import Progress, Snapshot, restore_snapshot, take_snapshot
from barnacle.training.trainer import Meter, Objective, Trainer
from barnacle.training.utilization import get_peak_flops, get_peak_memory

REPORT_EVERY = 20


class Journal(Protocol):
    def load(self) -> Snapshot | None: ...

    def begin(self, step: int, schedule: TrainingConfig) -> None: ...

    def save(self, snapshot: Snapshot, keep_count: int) -> None: ...

    def save_profile(self, profiler: profile, top_kernels: str) -> None: ...

    def record(self, phase: str, step: int, values: dict[str, float]) -> None: ...


def train(
    objective: Objective,
    training: PackedData,
    validation: PackedData,
    config: TrainingConfig,
    context: Context,
    journal: Journal,
) -> Progress:
    """Train from the journal's last snapshot to the end, and leave the final weights in `objective`."""
    world, runtime = context.world, context.runtime
    snapshot = journal.load()
    progress = snapshot.progress if snapshot else Progress(config.round_packs(world.size))
    best: dict[str, Tensor] = snapshot.best if snapshot else {}
    config = config.with_packs(progress.packs_per_step)
    if not config.steps:
        return progress
    trainer = Trainer(objective, config, runtime, world)
    if snapshot:
        restore_snapshot(trainer, snapshot)
    journal.begin(progress.step, config)

    workers = runtime.loader_workers
    if workers is None:
        workers = 4 if world.device.type == "cuda" else 0
    sampler = Sampler(training, config.seed, world.rank, world.size, static=trainer.compilation != "off")
    held_out = Sampler(validation, 0, world.rank, world.size, static=False)

    def finished() -> bool:
        return progress.step >= config.steps or progress.exhausted(config.patience)

    meter, reported, saved = Meter(), time.monotonic(), time.monotonic()
    profiles = runtime.profile and world.leads and not finished()
    profiler = profile_steps(world.device, config.steps - progress.step, journal.save_profile) if profiles else None
    with (
        closing(training_steps(sampler, progress.cursor, progress.packs_per_step, workers, world)) as steps,
        profiler or nullcontext(lambda: None) as mark_profiled_step,
    ):
        while not finished():
            microbatches, progress.cursor = next(steps)
            progress.step += 1
            trainer.accumulate(microbatches, meter)
            meter.gradient_norms.append(trainer.update(progress.step))
            mark_profiled_step()

            stop, save = context.vote(saved)
            validate = progress.step % config.validate_every == 0 or progress.step == config.steps
            if not (stop or save or validate or progress.step % REPORT_EVERY == 0):
                continue
            means = _finite(meter.means(objective.weights, world), progress.step)
            means |= _measure_performance(meter, means.pop("tokens"), time.monotonic() - reported, trainer)
            journal.record("training", progress.step, means | {"learning_rate": config.rate_at(progress.step)})
            if validate:
                means = _finite(trainer.validate(validation_microbatches(held_out)), progress.step)
                del means["tokens"]
                means = objective.summarise(means)
                journal.record("validation", progress.step, means)
                context.observe(progress.step, means["cost"])
                if progress.observe(means, config.patience) and config.patience:
                    best = {name: value.clone() for name, value in objective.state_dict().items()}
            if stop or save or finished():
                _finite({"weights": sum(float(p.detach().norm()) for p in trainer.parameters)}, progress.step)
                journal.save(take_snapshot(trainer, progress, best), runtime.keep_checkpoints)
                saved = time.monotonic()
            if stop and not finished():
                world.wait()  # no rank leaves before the checkpoint is on disk
                raise Interrupted
            meter, reported = Meter(), time.monotonic()
    if best:
        objective.load_state_dict(best)
    return progress


def _measure_performance(meter: Meter, token_count: float, seconds: float, trainer: Trainer) -> dict[str, float]:
    """Return the metrics of the steps in `meter`, which took `seconds` for the `token_count` tokens of all ranks."""
    world = trainer.world
    metrics = {
        "tokens_per_second": token_count / seconds,
        "step_seconds": seconds / len(meter.gradient_norms),
        "gradient_norm": float(torch.stack(meter.gradient_norms).mean()),
        "peak_memory_gb": max(world.gather(get_peak_memory(world.device))) / 1e9,
    }
    if flops := world.sum([meter.flops])[0]:
        metrics["mfu"] = flops / seconds / world.sum([get_peak_flops(world.device, trainer.dtype)])[0]
    return metrics


def _finite(values: dict[str, float], step: int) -> dict[str, float]:
    if not all(map(math.isfinite, values.values())):
        raise InputError(f"training diverged by step {step}; start a new run with a lower learning rate")
    return values
