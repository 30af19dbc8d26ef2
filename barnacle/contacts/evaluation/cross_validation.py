"""Cross-validation by groups of families. A fold's families are hidden from fine-tuning and early stopping too."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from barnacle.contacts.boosting.regression import fit_regression
from barnacle.contacts.config import REGRESSION_FOLDER, ContactsConfig
from barnacle.contacts.evaluation.metrics import Counts, bootstrap_intervals, pool, summarise
from barnacle.contacts.evaluation.scoring import Method, calibration, calibration_table, score_families
from barnacle.contacts.model import ContactModel
from barnacle.contacts.splits import run_families
from barnacle.contacts.stages import Networks, fit_booster
from barnacle.datasets.splits import folds_of
from barnacle.display import print_table, say
from barnacle.training.context import Context
from barnacle.training.run_folder import RESULT_FILE, read_json, sole_writer, write_json


def run_fold(config: ContactsConfig, folder: Path, context: Context) -> None:
    families = run_families(config)
    config = replace(
        config, leave_out=tuple(folds_of(families, context.parts, config.seed, config.as_listed)[context.part])
    )
    own, networks = folder / f"fold-{context.part}", None
    with sole_writer(own):
        if config.model == "regression" or config.fine_tune:
            fit_regression(config, own if config.model == "regression" else own / REGRESSION_FOLDER, context)
        if config.model == "xgboost":
            networks = Networks(config.for_boosting(own), folder, context)
            fit_booster(networks.config, own, context, networks)
        model = ContactModel.load(own, context.world.device, context.runtime.backend)
        method = Method(
            own.name,
            lambda family, alignment: replace(
                model, extractor=networks.blind_to(family) if networks else model.extractor
            ).probabilities(alignment),
            model,
        )
        hidden = [family for family in families if family.group in config.leave_out]
        if taught := method.overlaps(hidden).get("consensus structure"):
            say(f"warning: the backbone was taught the structure of {', '.join(taught)}, which flatters this fold")
        scored = list(score_families(hidden, method, config.cutoff))
        counts = {each.family.name: each.counts for each in scored}
        write_json(own / RESULT_FILE, {"counts": counts, "calibration": calibration(scored).tolist()})


def summarise_folds(config: ContactsConfig, folder: Path, context: Context) -> dict[str, Any]:
    folds = [read_json(folder / f"fold-{fold}" / RESULT_FILE) for fold in range(config.folds or 0)]
    counts = {name: Counts(*values) for fold in folds for name, values in fold["counts"].items()}
    pooled, intervals = summarise(pool(list(counts.values()))), bootstrap_intervals(list(counts.values()))
    print_table(
        ["metric", "cross-validated", "2.5%", "97.5%"], [[name, pooled[name], *intervals[name]] for name in pooled]
    )
    return pooled | {
        "cost": -pooled["ap"],
        "intervals": intervals,
        "calibration": calibration_table(np.sum([fold["calibration"] for fold in folds], axis=0)),
        "families": {name: summarise(each) for name, each in counts.items()},
    }
