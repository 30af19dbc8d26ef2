"""Time and memory of a call, and the limits of a device."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch

from barnacle_kernels.torch_path.matrices import product


class Timing(NamedTuple):
    """Milliseconds: the median, and the 20th and 80th percentiles."""

    ms: float
    ms_low: float
    ms_high: float


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.get_num_threads()} threads"


def timings(calls: Mapping[str, Callable[[], object]], device: torch.device, seconds: float) -> dict[str, Timing]:
    """About `seconds` for each call. On a CPU they take turns, so that a busy moment costs all of them alike."""
    if device.type == "cuda":
        from triton.testing import do_bench  # it clears the L2 cache between calls

        return {
            name: Timing(*do_bench(call, rep=1e3 * seconds, quantiles=[0.5, 0.2, 0.8])) for name, call in calls.items()
        }
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(3):
        for name, call in calls.items():
            end = time.perf_counter() + seconds / 3
            while (start := time.perf_counter()) < end:
                call()
                samples[name].append(1e3 * (time.perf_counter() - start))
    fifths = {name: statistics.quantiles(times, n=5, method="inclusive") for name, times in samples.items()}
    return {name: Timing(statistics.median(samples[name]), each[0], each[-1]) for name, each in fifths.items()}


def as_graph(call: Callable[[], object]) -> Callable[[], object]:
    """The call as a CUDA graph, which is how a training step runs: without the host's time."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()  # libraries make their workspaces for each stream
    with torch.cuda.graph(graph, stream=stream):
        call()
    return graph.replay


def peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    """Beyond what was allocated before."""
    if device.type == "cuda":
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        call()
    assert profile.kineto_results
    events = sorted((e.start_ns(), e.nbytes()) for e in profile.kineto_results.events() if e.name() == "[memory]")
    return max(accumulate(change for _, change in events), default=0)


def limits(device: torch.device, dtype: torch.dtype) -> tuple[float, float]:
    """Measured bytes and floating-point operations a millisecond."""
    gpu = device.type == "cuda"
    source = torch.ones(2 ** (30 if gpu else 28), dtype=torch.uint8, device=device)
    target, matrix = torch.zeros_like(source), torch.randn((8192 if gpu else 1536,) * 2, device=device).to(dtype)
    multiply = partial(product, matrix[None], matrix[None], 1, interleaved=False)  # by the quickest library
    times = timings({"copy": lambda: target.copy_(source), "product": multiply}, device, 0.4)
    return 2 * len(source) / times["copy"].ms_low, 2 * len(matrix) ** 3 / times["product"].ms_low
