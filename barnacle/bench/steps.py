"""Timing the training loop's steps in fresh processes, data loading included."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch

from barnacle.training.batches import Cursor, PackedData, Sampler, training_steps
from barnacle.training.config import Runtime, TrainingConfig
from barnacle.training.trainer import Meter, Objective, Trainer
from barnacle.training.world import World, join_world
from barnacle_kernels.bench.measure import device_name


@dataclass(frozen=True)
class Trial:
    objective: Callable[[World], Objective]
    data: PackedData
    config: TrainingConfig
    runtime: Runtime
    ranks: int  # they share the cores
    steps: int
    warm_up: int  # steps that are run first, untimed; the timed ones then start from the same data


def throughput(trial: Trial, scratch: Path) -> dict[str, Any]:
    threads, meeting = max(1, torch.get_num_threads() // trial.ranks), (scratch / uuid4().hex).as_uri()
    with ProcessPoolExecutor(trial.ranks, multiprocessing.get_context("spawn")) as processes:
        ranks = [processes.submit(_run_rank, trial, rank, threads, meeting) for rank in range(trial.ranks)]
        return ranks[0].result()


def _run_rank(trial: Trial, rank: int, threads: int, meeting: str) -> dict[str, Any]:
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(trial.ranks), BARNACLE_RENDEZVOUS=meeting)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(threads)
    torch._dynamo.config.recompile_limit = 64  # a padded peer has one graph for each bucket
    with join_world() as world:
        gpu, objective = world.device.type == "cuda", trial.objective(world)
        trainer = Trainer(objective, trial.config, trial.runtime, world)
        feed = Sampler(trial.data, 0, rank, trial.ranks, static=trainer.compilation != "off")
        for count in (trial.warm_up, trial.steps):
            steps = training_steps(feed, Cursor(), trial.config.packs_per_step, 4 * gpu, world)
            next(steps)  # the loader's workers have started
            meter, start = Meter(), time.perf_counter()
            for step in range(1, count + 1):
                trainer.accumulate(next(steps).microbatches, meter)
                trainer.update(step)
            tokens = meter.means(objective.weights, world)["tokens"]  # reading the loss waits for the device
            seconds = time.perf_counter() - start
        memory = {"peak_mb": round(torch.cuda.max_memory_allocated() / 1e6)} if gpu else {}
        where = {"device": device_name(world.device), "ranks": trial.ranks}
        return {"tokens_per_second": round(tokens / seconds), **memory, **where}
