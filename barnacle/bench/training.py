"""Pre-training in real tokens a second, beside the same model trained the paper's way and with padded buckets."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from barnacle.bench.plain import PlainData, PlainObjective
from barnacle.bench.steps import Trial, throughput
from barnacle.datasets.corpus import Corpus, permitted_alignments, write_corpus
from barnacle.datasets.public import RFAM, found
from barnacle.datasets.simulation import random_structure, simulate
from barnacle.errors import require
from barnacle.pretrain.config import PRESETS, PretrainConfig
from barnacle.pretrain.data import PretrainData
from barnacle.pretrain.objective import PretrainObjective
from barnacle.training.config import Runtime


def measure(scratch: Path, quick: bool) -> Iterator[dict[str, Any]]:
    require(found(RFAM), f"set BARNACLE_DATA to a folder with {RFAM} (see barnacle fetch)")
    gpu = torch.cuda.is_available()
    preset = "paper" if gpu else "small"
    config = replace(PRESETS[preset], corpus=found(RFAM))
    write_corpus(scratch / "rfam.h5", permitted_alignments(config.corpus, config.exclude, config.hold_out_benchmark))
    yield from _comparison(f"{preset} on Rfam", Corpus(scratch / "rfam.h5"), config, scratch, quick, buckets=True)
    if gpu:
        rng, sampling = np.random.default_rng(0), replace(config.sampling, length=399)
        write_corpus(scratch / "full.h5", (simulate(str(n), random_structure(399, rng), 50, rng) for n in range(64)))
        yield from _comparison(
            "paper at 50 x 400", Corpus(scratch / "full.h5"), replace(config, sampling=sampling), scratch, quick, False
        )


def _comparison(
    case: str, corpus: Corpus, config: PretrainConfig, scratch: Path, quick: bool, buckets: bool
) -> Iterator[dict[str, Any]]:
    gpu, data = torch.cuda.is_available(), PretrainData(corpus, np.arange(len(corpus.names)), config)
    cores = 1 if gpu else min(torch.get_num_threads(), config.training.packs_per_step)
    steps, eager = 20 if quick else 100, Runtime(backend="torch", compile="off")
    packed = replace(config.training, packs_per_step=cores)
    plain, adam = partial(PlainObjective, config), replace(packed, optimizer="adam")
    single = PlainData(data, buckets=False)
    trials = {
        "barnacle": Trial(partial(PretrainObjective, config), data, packed, Runtime(), cores, steps, 5),
        "the paper's way": Trial(plain, single, replace(adam, packs_per_step=1), eager, 1, 6 * steps, 20),
    }
    if cores > 1:
        trials["the paper's way, a rank a core"] = Trial(plain, single, adam, eager, cores, 3 * steps, 20)
    if buckets:
        runtime = replace(eager, compile="on" if gpu and not quick else "off")
        name = "padded buckets" + ", compiled" * (runtime.compile == "on")
        trials[name] = Trial(plain, PlainData(data, buckets=True), adam, runtime, cores, steps, steps if gpu else 5)
    elif not quick:  # every batch has one shape, so the plain model compiles to one graph
        graphs = replace(eager, compile="graphs")
        trials["the paper's way, compiled"] = Trial(plain, single, adam, graphs, 1, steps, 20)
    rows = {name: throughput(trial, scratch) for name, trial in trials.items()}
    for name, row in rows.items():
        lead = rows["barnacle"]["tokens_per_second"] / row["tokens_per_second"]
        yield {"case": case, "implementation": name, "our_lead": lead, **row}
