"""What tests of several packages share."""

import os
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import torch

from barnacle.training.config import Runtime
from barnacle.training.context import Context
from barnacle.training.world import World, join_world

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "data/examples/simulated_cloverleaf.fasta"
CORPUS = ROOT / "data/examples/simulated_families.sto"
CPU = torch.device("cpu")
DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else CPU  # where the Triton kernels run


def context(device=CPU, **options):
    runtime = options.pop("runtime", Runtime(loader_workers=0, compile="off"))
    return Context(World(device), runtime, **options)


def environment(**extra):
    """A user's: without the interpreter, and without default data unless it is given."""
    return {k: v for k, v in os.environ.items() if k not in ("TRITON_INTERPRET", "BARNACLE_DATA")} | extra


def run(*command, check=True, env=None, timeout=400, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=env or environment(), timeout=timeout, **options
    )
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def on_two_ranks(function, folder):
    """What `function(world)` returns on each of two CPU ranks."""
    with patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):  # before a rank's imports look for a GPU
        torch.multiprocessing.start_processes(_on_a_rank, (function, folder), 2)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


def _on_a_rank(rank, function, folder):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
    os.environ.update(BARNACLE_RENDEZVOUS=(folder / "meet").as_uri())
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with join_world() as world:
        torch.save(function(world), folder / f"{rank}.pt")


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)


def stop_after(calls):
    """A `should_stop` that says yes from this call on."""
    answers = iter([False] * (calls - 1))
    return lambda: next(answers, True)
