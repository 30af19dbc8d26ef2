"""Fitting and scoring a surface-area model. A family is a few hundred vectors, so all of it fits in memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import xgboost
from numpy.typing import NDArray
from scipy import stats

from barnacle.contacts.boosting.trees import AfterEachRound
from barnacle.contacts.labels import read_residues
from barnacle.datasets.splits import hold_out, training_families
from barnacle.display import print_table, progress_bar
from barnacle.errors import require
from barnacle.io.alignments import read_alignment
from barnacle.io.families import Family, read_families
from barnacle.model.storage import TrainedBackbone
from barnacle.rna.alphabet import VOCABULARY
from barnacle.surface.config import SurfaceConfig
from barnacle.surface.labels import surface_areas
from barnacle.surface.model import SURFACE_FILE, SurfaceModel, query_latents
from barnacle.training.context import Context
from barnacle.training.early_stopping import EarlyStopping

_PATIENCE = 30


class Nucleotides(NamedTuple):
    latents: NDArray
    tokens: NDArray
    areas: NDArray


def fit_surface(config: SurfaceConfig, folder: Path, context: Context) -> dict[str, float]:
    backbone = TrainedBackbone.load(config.backbone).on(context.world.device, context.runtime.backend)
    split = hold_out(training_families(config.families), config.validation_share, config.seed)
    training, validation = (_read(families, backbone) for families in split)

    seen = np.bincount(training.tokens, minlength=VOCABULARY)
    sums = np.bincount(training.tokens, training.areas, VOCABULARY)
    per_base = np.where(seen, sums / seen.clip(1), training.areas.mean())
    centre, mean = training.latents.mean(0), training.areas.mean()
    centred = (training.latents - centre).astype(np.float64)
    penalty = config.ridge * len(centred) * np.eye(len(centre))
    weights = np.linalg.solve(centred.T @ centred + penalty, centred.T @ (training.areas - mean))
    booster = _boost(training, validation, config)
    model = SurfaceModel(backbone, per_base, np.append(weights, mean - centre @ weights), booster)
    model.save(folder / SURFACE_FILE)

    sets = {"validation": validation}
    if config.evaluate and (test := [family for family in read_families(config.families) if family.split == "test"]):
        sets["test"] = _read(test, backbone)
    scores = {
        f"{name}.{head}": _scores(predicted, each.areas)
        for name, each in sets.items()
        for head, predicted in model.from_latents(each.latents, each.tokens).items()
    }
    print_table(
        ["surface area", "Pearson", "Spearman", "MSE, Å⁴"], [[name, *row.values()] for name, row in scores.items()]
    )
    flat = {f"{name}.{metric}": value for name, row in scores.items() for metric, value in row.items()}
    return flat | {"cost": flat["validation.xgboost.mse"]}


def _boost(training: Nucleotides, validation: Nucleotides, config: SurfaceConfig) -> xgboost.Booster:
    stopping, held_out = EarlyStopping(), xgboost.DMatrix(validation.latents)

    def validate(booster: xgboost.Booster) -> bool:
        stopping.observe({"cost": float(np.mean((booster.predict(held_out) - validation.areas) ** 2))}, _PATIENCE)
        return stopping.exhausted(_PATIENCE)

    parameters = {"learning_rate": config.learning_rate, "max_depth": config.max_depth, "seed": config.seed}
    parameters |= {"subsample": 0.7, "colsample_bytree": 0.7, "nthread": torch.get_num_threads()}
    matrix = xgboost.DMatrix(training.latents, training.areas)
    booster = xgboost.train(parameters, matrix, config.rounds, callbacks=[AfterEachRound(validate)], verbose_eval=False)
    return booster[: booster.num_boosted_rounds() - stopping.stale_validations]


def _read(families: Sequence[Family], backbone: TrainedBackbone) -> Nucleotides:
    parts = []
    with progress_bar("reading", len(families)) as show:
        for done, family in enumerate(families):
            show(done, family.name)
            alignment = read_alignment(family.alignment)
            areas = surface_areas(read_residues(family.structure, family.chain, alignment.query))
            known = ~np.isnan(areas)
            require(known.any(), f"{family.structure}: no nucleotide of chain {family.chain!r} has all its atoms")
            parts.append((query_latents(backbone, alignment)[known], alignment.tokens[0, known], areas[known]))
    return Nucleotides(*map(np.concatenate, zip(*parts, strict=True)))


def _scores(predicted: NDArray, true: NDArray) -> dict[str, float]:
    return {
        "pearson": float(stats.pearsonr(predicted, true).statistic),
        "spearman": float(stats.spearmanr(predicted, true).statistic),
        "mse": float(np.mean((predicted - true) ** 2)),
    }
