"""Peak memory at one size of simulated data and at ten times that. `python -m` runs one stage, to be measured."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from barnacle.bench.commands import run_python
from barnacle.datasets.simulation import random_structure, simulate, stockholm_corpus, write_labelled
from barnacle.rna.alphabet import decode


def measure(scratch: Path, quick: bool) -> Iterator[dict[str, Any]]:
    peaks: dict[str, list[int]] = {}
    features = []
    for size in (1, 10):
        folder, rng, count = scratch / str(size), np.random.default_rng(0), size * (2 if quick else 20)
        write_labelled(folder, count + 1, rng, range(200, 201), range(12, 13))
        (folder / "corpus.sto").write_text(stockholm_corpus(20 * count, rng, range(100, 200), range(20, 60)))
        _write_profiles(folder, 150 * count, rng)
        for stage in ("imports", "pre-training", "extraction", "boosting", "reading profiles"):
            peaks.setdefault(stage, []).append(run_python("-m", __name__, stage, folder)[1])
        predict = ("-m", "barnacle", "reactivity", "predict", folder / "sequences.fasta", "--out", folder / "out.csv")
        peaks.setdefault("predicting reactivity", []).append(run_python(*predict)[1])
        features.append(round(sum(4 * h5py.File(path)["features"].size for path in folder.glob("shards/*.h5")) / 1e6))
    for name, (small, large) in (peaks | {"(the features as float32)": features}).items():
        yield {"stage": name, "mb": small, "mb_at_ten_times": large}


def _write_profiles(folder: Path, count: int, rng: np.random.Generator) -> None:
    rows = [decode(row).replace("-", "A") for row in simulate("", random_structure(206, rng), count, rng, 1).tokens]
    columns = ",".join(f"reactivity_{n:04}" for n in range(1, 207))
    values = ",".join(f"{value:.3f}" for value in rng.random(206))
    (folder / "profiles.csv").write_text(
        f"sequence,experiment_type,{columns}\n" + "".join(f"{row},DMS_MaP,{values}\n" for row in rows)
    )
    (folder / "sequences.fasta").write_text("".join(f">s\n{row[:40]}\n" for row in rows[: count // 5]))


def _run_stage(stage: str, folder: Path) -> None:
    import torch

    from barnacle.contacts.config import BoostingConfig, ContactsConfig, FeatureConfig
    from barnacle.contacts.distogram.config import DistogramConfig
    from barnacle.contacts.stages import extract, fit_booster
    from barnacle.io.profiles import read_profiles
    from barnacle.pretrain.config import PRESETS
    from barnacle.pretrain.run import pretrain
    from barnacle.reactivity.store import Store, write_store
    from barnacle.training.config import Runtime
    from barnacle.training.context import Context
    from barnacle.training.world import World
    from barnacle.weights import SHIPPED_CONTACTS

    context, small = Context(World(torch.device("cpu")), Runtime()), PRESETS["small"]
    contacts = ContactsConfig(
        SHIPPED_CONTACTS,
        families=(folder / "families.tsv",),
        features=FeatureConfig(covariation=False, folding=False),
        refiner=DistogramConfig(folds=0),
        boosting=replace(BoostingConfig(), rounds=3, refit=False),
    )
    if stage == "pre-training":
        config = replace(
            small, corpus=(folder / "corpus.sto",), training=replace(small.training, steps=10), validation_families=5
        )
        pretrain(config, folder / "pretrain", context)
    elif stage == "reading profiles":
        write_store(folder / "profiles.h5", read_profiles(folder / "profiles.csv"))
        Store(folder / "profiles.h5")
    elif stage != "imports":
        (extract if stage == "extraction" else fit_booster)(contacts, folder, context)


if __name__ == "__main__":
    _run_stage(sys.argv[1], Path(sys.argv[2]))
