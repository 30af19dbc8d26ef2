"""The checks. Every rank runs each of them at the same time. One returns what it found, or raises."""

import ctypes
import platform
import time
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.distributed as dist
import xgboost

from barnacle.contacts.boosting.matrix import PageIterator
from barnacle.contacts.boosting.ranks import boosting_device, boosting_together, device_used
from barnacle.contacts.config import PRESETS
from barnacle.contacts.model import ContactModel
from barnacle.doctor.config import DoctorConfig
from barnacle.errors import require
from barnacle.hardware.gpus import find_driver, why_unusable
from barnacle.training import run_folder
from barnacle.training.world import World
from barnacle_kernels.check import has_bf16, mismatches

_INFINIBAND = Path("/sys/class/infiniband")


def software() -> str:
    ContactModel.load()
    versions = f"Python {platform.python_version()}, torch {torch.__version__}, xgboost {xgboost.__version__}"
    return f"{versions}; the shipped contact model is whole"


def driver(device: torch.device) -> str:
    found = find_driver()
    if found is None and device.type == "cpu":
        return "no NVIDIA GPU is in reach, so the Triton kernels are not checked"
    reason = why_unusable(device if device.type == "cuda" else "cuda")
    require(reason is None, str(reason))
    gigabytes = torch.cuda.get_device_properties(device).total_memory / 2**30
    return f"{found or torch.cuda.get_device_name(device)}, {gigabytes:.0f} GiB"


def attention(config: DoctorConfig, device: torch.device) -> str:
    dtypes = [torch.float32]
    if device.type == "cuda":
        dtypes.append(torch.float16)
    if has_bf16(device):
        dtypes.append(torch.bfloat16)
    faults = [line for dtype in dtypes for line in mismatches(config.heads, config.head_dim, dtype, "auto", device)]
    require(not faults, f"{'; '.join(faults)}. --backend torch avoids the kernels")
    names = ", ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
    return f"the {'Triton' if device.type == 'cuda' else 'PyTorch'} path agrees with the reference in {names}"


def layer_norm(device: torch.device) -> str:
    from barnacle_kernels.norm import norm_mismatches  # Triton is absent from macOS

    network = PRESETS["small"].refiner
    faults = [line for width in (network.width, network.trunk_width) for line in norm_mismatches(width, device)]
    require(not faults, f"{'; '.join(faults)}. Training takes torch's slower layer norm")
    return "the Triton layer norm agrees with torch's"


def all_reduce(world: World) -> str:
    """The bandwidth is that of each link, as nccl-tests' busbw is: a ring moves 2 (n - 1) / n of the buffer over it."""
    if world.size == 1:
        return "not tried with one rank; give --nodes"
    on_gpu, repeats = world.device.type == "cuda", 5
    values = torch.full((2**26 if on_gpu else 2**21,), world.rank + 1.0, device=world.device)
    dist.all_reduce(values)  # the first also connects the ranks
    right = bool((values == world.size * (world.size + 1) / 2).all())
    world.wait()
    start = time.perf_counter()
    for _ in range(repeats):
        dist.all_reduce(values)
    values[0].item()  # waits for the GPU
    seconds = max(world.gather(time.perf_counter() - start)) / repeats
    require(right, "the sum is wrong")
    bandwidth = 2 * (world.size - 1) / world.size * values.nbytes / seconds
    return f"{values.nbytes >> 20} MiB over {world.size} ranks by {dist.get_backend()}, at {bandwidth / 1e9:.2f} GB/s"


def infiniband() -> str:
    cards = ", ".join(sorted(card.name for card in _INFINIBAND.glob("*")))
    if not cards:
        return "none; between nodes NCCL uses TCP, unless it has a plugin for this network"
    try:
        verbs = ctypes.CDLL("libibverbs.so.1")
    except OSError:
        return f"{cards}, but libibverbs is not installed, so between nodes NCCL uses TCP"
    count = ctypes.c_int()
    verbs.ibv_get_device_list(ctypes.byref(count))
    return f"{cards}; libibverbs opens {count.value or 'none, so between nodes NCCL uses TCP'}"


def boosting(world: World, folder: Path) -> str:
    """A few trees, out of core and on all ranks together, as the contact model's are."""
    device = boosting_device(world.device)
    features = np.random.default_rng(world.rank).normal(size=(4096, 8)).astype(np.float16)
    page = (features, features[:, 0] > 0, np.ones(len(features), np.float32))
    with boosting_together(world, device), TemporaryDirectory(dir=folder) as cache:
        matrix = xgboost.ExtMemQuantileDMatrix(PageIterator(lambda: iter([page]), Path(cache, "pages"), device))
        parameters = {"objective": "binary:logistic", "device": str(device), "nthread": torch.get_num_threads()}
        booster = xgboost.train(parameters, matrix, 5)
        accuracy = np.mean((booster.predict(matrix) > 0.5) == page[1])
        used = device_used(booster)
        del matrix, booster  # the pages must go before their folder
    require(accuracy > 0.95, f"its trees got {accuracy:.0%} of a plain rule right")
    require(used.startswith(device.type), f"it was asked for {device}, and fell back to {used}")
    lacking = ": its CUDA build or CuPy is not installed" if device != world.device else ""
    return f"fitted on the {'GPU' if device.type == 'cuda' else 'CPU'}{lacking}"


def locks(world: World, folder: Path) -> str:
    """Lustre's localflock and NFS's local_lock grant a lock that other nodes do not see."""
    probe = folder / "lock-probe"
    with run_folder.sole_writer(probe) if world.leads else nullcontext():
        world.wait()
        seen = run_folder.is_running(probe)
        world.wait()
    require(seen, "rank 0's lock is not seen here, so two jobs could write one run; mount with flock")
    return "a run's lock is seen"
