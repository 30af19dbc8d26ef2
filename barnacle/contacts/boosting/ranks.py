"""XGBoost on the ranks of a job: its device, and its own collective."""

import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch
import xgboost

from barnacle.display import say
from barnacle.training.world import World


def boosting_device(device: torch.device) -> torch.device:
    if device.type == "cuda" and not (xgboost.build_info()["USE_CUDA"] and find_spec("cupy")):
        say("XGBoost needs its CUDA build and CuPy to use the GPU (see docs/image.md); boosting on the CPU")
        return torch.device("cpu")
    return device


def device_used(booster: xgboost.Booster) -> str:
    """Read back, since XGBoost only warns when it cannot use the GPU."""
    return json.loads(booster.save_config())["learner"]["generic_param"]["device"]


def _configure_memory_pool(device: torch.device) -> None:
    """Make CuPy share XGBoost's pool on `device`, and the pool keep freed pages, as XGBoost's documentation does."""
    import cupy
    from cupy.cuda import runtime

    release_threshold = int(0.9 * torch.cuda.get_device_properties(device).total_memory)
    pool = runtime.deviceGetDefaultMemPool(device.index)
    runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, release_threshold)
    cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc)


@contextmanager
def boosting_together(world: World, device: torch.device) -> Iterator[None]:
    """Inside it, all ranks make each matrix and each tree together."""
    # XGBoost's external memory allocates and frees a GPU's pages all the time, and asks for a pool.
    if device.type == "cuda":
        _configure_memory_pool(device)
    with xgboost.config_context(use_cuda_async_pool=device.type == "cuda"):
        if world.size == 1:
            yield
            return
        arguments = None
        if world.leads:
            tracker = xgboost.RabitTracker(world.size, socket.gethostbyname(world.leader_host), sortby="task")
            tracker.start()
            arguments = tracker.worker_args()
        leaders = world.gather(arguments)[0] or {}
        with xgboost.collective.CommunicatorContext(**leaders, dmlc_task_id=f"{world.rank:06}"):
            yield
        if world.leads:
            tracker.wait_for()
