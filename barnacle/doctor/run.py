"""Running the checks on all ranks, and their one report."""

import os
import socket
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from barnacle.doctor import checks
from barnacle.doctor.config import DoctorConfig
from barnacle.errors import describe, require
from barnacle.io.files import write_whole
from barnacle.training.context import Context
from barnacle.training.world import World

REPORT_FILE = "report.txt"


def examine(config: DoctorConfig, folder: Path, context: Context) -> None:
    """Each line is printed as it comes, so that a check that hangs can be told by its place."""
    world = context.world
    devices = [world.device]
    if world.size == 1 and world.device.type == "cuda":  # a rank that is alone answers for all the machine's GPUs
        devices = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    planned: list[tuple[str, Callable[[], str]]] = [("software", checks.software)]
    for device in devices:
        suffix = f" {device.index}" if len(devices) > 1 else ""
        planned.append((f"GPU{suffix}", partial(checks.driver, device)))
        planned.append((f"attention{suffix}", partial(checks.attention, config, device)))
        if device.type == "cuda":
            planned.append((f"norm{suffix}", partial(checks.layer_norm, device)))
    planned += [
        ("InfiniBand", checks.infiniband),
        ("all-reduce", partial(checks.all_reduce, world)),
        ("XGBoost", partial(checks.boosting, world, folder)),
        ("file locks", partial(checks.locks, world, folder)),
    ]
    nodes = world.gather(os.environ.get("SLURMD_NODENAME") or socket.gethostname())
    lines, failed = [], []

    def add(line: str) -> None:
        lines.append(line)
        if world.leads:
            print(line, flush=True)

    add(f"{world.size} rank{'s' * (world.size > 1)} on {', '.join(dict.fromkeys(nodes))}")
    for name, check in planned:
        for (passed, text), ranks in _outcomes(check, world).items():
            where = "" if len(ranks) == world.size else f" [{', '.join(f'rank {r} on {nodes[r]}' for r in ranks)}]"
            add(f"{'ok' if passed else 'FAILED':7}{name:13}{text}{where}")
            failed += [] if passed else [name]
    if world.leads:
        write_whole(folder / REPORT_FILE, "\n".join([*lines, ""]).encode())
    world.wait()
    require(not failed, f"these checks failed: {', '.join(dict.fromkeys(failed))}")


def _outcomes(check: Callable[[], str], world: World) -> dict[tuple[bool, str], list[int]]:
    """Whether it passed and what it said, with the ranks on which that was so."""
    try:
        outcome = True, check()
    except Exception as error:  # whatever stops a check is its finding
        outcome = False, describe(error)
    ranks = defaultdict(list)
    for rank, each in enumerate(world.gather(outcome)):
        ranks[each].append(rank)
    return ranks
