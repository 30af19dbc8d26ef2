"""Whole commands, as users run them, on simulated inputs; and what each output adds to a prediction."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from barnacle.bench.commands import run_python
from barnacle.contacts.prediction import ContactMap, predict_contacts
from barnacle.datasets.simulation import as_fasta, random_structure, simulate


def measure(scratch: Path, quick: bool) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)

    def fasta(length: int, depth: int, rate: float = 0.12) -> Path:
        path = scratch / f"{rng.integers(2**32)}.fasta"
        path.write_text(
            as_fasta(simulate("row", random_structure(length, rng), depth, rng, rate)).replace(
                "-", "-" * (rate < 1) or "A"
            )
        )
        return path

    def predict(*arguments: Path | str) -> list[Any]:
        return ["-m", "barnacle", "predict", *arguments, "--out", scratch]

    def reactivity(path: Path) -> list[Any]:
        return ["-m", "barnacle", "reactivity", "predict", path, "--out", scratch / "out.csv"]

    short = {
        "import torch, xgboost": ["-c", "import torch, xgboost"],
        "barnacle --help": ["-m", "barnacle", "--help"],
        "predict 100 nt x 5,000": predict(fasta(100, 5000)),
        "predict 100 nt x 5,000, --export pdb": predict(fasta(100, 5000), "--export", "pdb"),
        "predict 100 nt alone, with a search if Rfam is there": predict(fasta(100, 1, 1)),
        "reactivity 1 x 177 nt": reactivity(fasta(177, 1, 1)),
    }
    runs = [{name: run_python(*command) for name, command in short.items()} for _ in range(1 if quick else 3)]
    for name in short:
        seconds, memory = sorted(run[name] for run in runs)[len(runs) // 2]
        yield {"command": name, "seconds": seconds, "peak_mb": memory}
    if quick:
        return
    long = {
        "predict 20 files of 100 nt x 5,000": predict(*[fasta(100, 5000)] * 20),
        "predict 100 nt x 100,000": predict(fasta(100, 100_000)),
        "predict --each, 50 x 100 nt": predict(fasta(100, 50, 1), "--each"),
        "predict 400 nt x 1,000": predict(fasta(400, 1000)),
        "predict 3,000 nt x 1,000": predict(fasta(3000, 1000)),
        "predict 6,000 nt x 100": predict(fasta(6000, 100)),
        "reactivity 1,000 x 177 nt": reactivity(fasta(177, 1000, 1)),
        "reactivity 1 x 2,000 nt": reactivity(fasta(2000, 1, 1)),
        "reactivity 1 x 30,000 nt": [*reactivity(fasta(30_000, 1, 1))[:-2], "--positions", scratch / "out.csv"],
    }
    for name, command in long.items():
        seconds, memory = run_python(*command)
        yield {"command": name, "seconds": seconds, "peak_mb": memory}
    for length in (50, 500, 3000):
        for name, seconds in time_outputs(predict_contacts(fasta(length, 100)), scratch).items():
            yield {"command": f"{length:,} nt, once predicted: {name}", "seconds": seconds}


def time_outputs(contacts: ContactMap, scratch: Path) -> dict[str, float]:
    """Seconds in this process. Only the first call pays for imports."""
    from barnacle.contacts.comparison import compare
    from barnacle.structure.conformers import read_first_conformer
    from barnacle.structure.exports import export_files

    model = scratch / "model.cif"
    outputs: dict[str, Callable[[], object]] = {
        "structure, interactions, confidence": lambda: (contacts.interactions, contacts.confidence),
        "default files": partial(contacts.save, scratch, "timed"),
        "restraints": partial(export_files, contacts, ["casp", "simrna", "rosetta"]),
        "3D model": lambda: model.write_bytes(export_files(contacts, ["cif"])[".cif"]),
        "page": partial(export_files, contacts, ["html"]),
        "compare a model": lambda: compare(contacts, read_first_conformer(model, contacts.query)),
    }
    seconds = {}
    for name, output in outputs.items():
        start = time.perf_counter()
        output()
        seconds[name] = time.perf_counter() - start
    return seconds
