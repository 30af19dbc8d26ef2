"""Compiling the benchmark's kernels in parallel. One after another, that takes several times as long as timing them."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import torch

from barnacle_kernels import tune
from barnacle_kernels.bench.baselines import OURS, implementations
from barnacle_kernels.bench.cases import Case
from barnacle_kernels.tuning.choices import TUNER

_GPU_BYTES_PER_WORKER = 6e9  # a process's CUDA context and its copies of the largest case


def compile_cases(tasks: Sequence[tuple[Case, str]], dtype: torch.dtype, device: torch.device, compiled: bool) -> None:
    """Fill the disk caches of Triton and torch.compile, on as many processes as the cores and the GPU's memory allow.

    Args:
        tasks: The cases, each with its operator.
        dtype: The precision that will be timed.
        device: The device that will be timed.
        compiled: Whether the baselines include torch.compile.
    """
    worker_count = min(torch.get_num_threads(), len(tasks))
    if device.type == "cuda":
        worker_count = max(1, min(worker_count, int(torch.cuda.mem_get_info(device)[1] / _GPU_BYTES_PER_WORKER)))
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn")) as executor:
        for future in [executor.submit(_compile_case, *task, dtype, device, compiled) for task in tasks]:
            future.result()


def _compile_case(case: Case, operator: str, dtype: torch.dtype, device: torch.device, compiled: bool) -> None:
    from torch._inductor import config

    config.compile_threads = 1  # the other cases have the other cores
    TUNER.stores_choices = False
    with tune():
        for implementation in implementations(case, operator, dtype, device, compiled):
            if implementation.name == OURS or "compiled" in implementation.name:
                implementation.prepare_passes()["forward+backward"]()
    torch.cuda.empty_cache()
