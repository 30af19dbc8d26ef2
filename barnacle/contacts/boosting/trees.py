"""Fitting XGBoost out of core, on one rank or many, with early stopping and checkpoints."""

import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import xgboost
from numpy.typing import NDArray

from barnacle.contacts.boosting.matrix import ALL_PAIRS, PageIterator, pages
from barnacle.contacts.boosting.ranks import boosting_device, boosting_together, device_used
from barnacle.contacts.boosting.shards import Shard
from barnacle.contacts.config import BoostingConfig
from barnacle.contacts.evaluation.metrics import Counts, count_family, pool, stopping_cost, summarise
from barnacle.contacts.model import booster_from_tensor, booster_to_tensor
from barnacle.display import progress_bar, say
from barnacle.errors import Interrupted
from barnacle.io.tensors import read_tensors, write_tensors
from barnacle.training.context import Context
from barnacle.training.early_stopping import EarlyStopping
from barnacle.training.run_folder import append_metrics
from barnacle.training.world import World

_CHECKPOINT = "boosting checkpoint"


@dataclass
class BoostingProgress(EarlyStopping):
    shards: list[str]  # a checkpoint of other data is not resumed
    rounds: int = 0
    best_rounds: int = 0

    def __post_init__(self) -> None:
        self.stale_validations = self.rounds - self.best_rounds  # version 0.1 did not store it

    def finished(self, config: BoostingConfig) -> bool:
        return self.rounds >= config.rounds or self.exhausted(config.patience)


class AfterEachRound(xgboost.callback.TrainingCallback):
    """Calls a function with the booster, and ends the fit when it returns True."""

    def __init__(self, should_end: Callable[[xgboost.Booster], bool]) -> None:
        super().__init__()
        self.should_end = should_end

    def after_iteration(self, model: xgboost.Booster, epoch: int, evals_log: Any) -> bool:
        return self.should_end(model)


def boost(
    training: Sequence[Shard],
    validation: Sequence[Shard],
    config: BoostingConfig,
    seed: int,
    checkpoint: Path,
    context: Context,
    residual: bool = False,
) -> tuple[xgboost.Booster, BoostingProgress]:
    """Fit up to `config.rounds` trees. With `validation` shards, stop early and keep the best number.

    With `residual` the trees correct the log-odds in the first feature, which a prediction must give as base margin.
    """
    world = context.world
    progress, booster = _resume(checkpoint, [shard.path.name for shard in (*training, *validation)])
    if booster is not None and progress.finished(config):
        return booster[: progress.best_rounds], progress
    device, saved = boosting_device(world.device), time.monotonic()
    own_validation = _by_size(validation)[world.rank :: world.size]  # one rank scores a whole family
    labels = [shard.labels() for shard in own_validation]
    matrices: list[xgboost.DMatrix] = []  # for training, then validation

    def add_matrix(shards: Sequence[Shard], non_contacts_per_residue: int | None, pairs: slice) -> None:
        source = partial(pages, shards, non_contacts_per_residue, pairs)
        iterator = PageIterator(source, Path(cache, str(len(matrices))), device, residual)
        options: dict[str, Any] = {"max_bin": config.max_bin, "nthread": torch.get_num_threads()}
        matrices.append(xgboost.ExtMemQuantileDMatrix(iterator, ref=matrices[0] if matrices else None, **options))

    def after_round(booster: xgboost.Booster) -> bool:
        nonlocal saved
        progress.rounds += 1
        scores = _validate(booster.predict(matrices[1]), labels, config, world) if validation else {}
        if not scores or progress.observe(scores, config.patience):
            progress.best_rounds = progress.rounds
        if scores:
            context.observe(progress.rounds, scores["cost"])
            if world.leads:
                append_metrics(checkpoint.parent, "validation", progress.rounds, config.rounds, scores)
        show(progress.rounds, f"held-out loss {scores['loss']:.4f}" if scores else "on all families")
        stop, save = context.vote(saved)
        if stop or save or progress.finished(config):
            if world.leads:
                write_tensors(checkpoint, _CHECKPOINT, progress, {"booster": booster_to_tensor(booster)})
            saved = time.monotonic()
            world.wait()
        return stop or progress.finished(config)

    with (
        boosting_together(world, device),
        TemporaryDirectory(dir=checkpoint.parent, prefix=".", suffix=".partial") as cache,
        progress_bar("boosting", config.rounds, shown=world.leads) as show,
    ):
        try:
            own_training, pairs = _training_share(training, world)
            add_matrix(own_training, config.non_contacts_per_residue, pairs)
            if own_validation:
                add_matrix(own_validation, None, ALL_PAIRS)
            elif validation:  # all ranks make a matrix together, so this one joins in with a pair that it ignores
                add_matrix(_by_size(validation)[:1], None, slice(1))
            booster = xgboost.train(
                _parameters(config, seed, device),
                matrices[0],
                config.rounds - progress.rounds,
                xgb_model=booster,
                callbacks=[AfterEachRound(after_round)],
                verbose_eval=False,
            )
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # they hold the matrices too
            raise
        finally:
            matrices.clear()  # they must remove their pages before the folder goes
    if not progress.finished(config):
        raise Interrupted
    if world.leads:
        say(f"fitted {progress.best_rounds} trees on {device_used(booster)}")
    return booster_from_tensor(booster_to_tensor(booster))[: progress.best_rounds], progress  # a copy for the CPU


def _resume(checkpoint: Path, shards: list[str]) -> tuple[BoostingProgress, xgboost.Booster | None]:
    if checkpoint.exists():
        progress, tensors = read_tensors(checkpoint, _CHECKPOINT, BoostingProgress)
        if progress.shards == shards:
            return progress, booster_from_tensor(tensors["booster"])
    return BoostingProgress(shards), None


def _parameters(config: BoostingConfig, seed: int, device: torch.device) -> dict[str, Any]:
    return {
        "objective": "binary:logistic",
        "tree_method": "hist",
        "device": str(device),
        "nthread": torch.get_num_threads(),
        "seed": seed,
        "seed_per_iteration": True,  # so that a resumed fit does not draw its first rounds' rows again
        "learning_rate": config.learning_rate,
        "max_depth": config.max_depth,
        "min_child_weight": config.min_child_weight,
        "gamma": config.gamma,
        "colsample_bytree": config.column_sample,
        "colsample_bylevel": config.column_sample,
        "subsample": config.row_sample,
        "sampling_method": config.row_sampling,
        "max_bin": config.max_bin,
    } | ({"rate_drop": config.tree_dropout} if config.booster == "dart" else {})


def _validate(
    probabilities: NDArray, labels: Sequence[tuple[NDArray, NDArray, int]], config: BoostingConfig, world: World
) -> dict[str, float]:
    """The metrics of all ranks' held-out families."""
    counts, loss, start = [], 0.0, 0
    for contacts, helix, length in labels:
        scores = probabilities[start : start + len(contacts)]
        start += len(contacts)
        counts.append(count_family(scores, contacts, length, helix))
        # Families count alike, or the longest would decide alone.
        loss -= float(np.log(np.where(contacts, scores, 1 - scores).clip(1e-7)).mean())
    loss, *sums = world.sum([loss, *(pool(counts) if counts else [0] * len(Counts._fields))])
    total = Counts(*sums)
    loss /= total.families
    return {"loss": loss, **summarise(total), "cost": stopping_cost(config.stop_on, loss, total)}


def _training_share(shards: Sequence[Shard], world: World) -> tuple[list[Shard], slice]:
    """This rank's shards and its pairs of each. Where ranks outnumber shards, several divide one."""
    ordered = _by_size(shards)
    if world.size <= len(shards):
        return ordered[world.rank :: world.size], ALL_PAIRS
    part, index = divmod(world.rank, len(shards))
    parts = len(range(index, world.size, len(shards)))
    return [ordered[index]], slice(part, None, parts)


def _by_size(shards: Sequence[Shard]) -> list[Shard]:
    return sorted(shards, key=lambda shard: shard.path.stat().st_size)
