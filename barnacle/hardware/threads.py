"""Threads that share a machine with other jobs, as on a login node.

OpenMP's and OpenBLAS's idle threads spin for milliseconds. When every core is taken they spin away the time that the
thread they wait for needs, and a prediction's thousands of small operations each pay for it.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

_SHORT_WAITS = {
    "OMP_WAIT_POLICY": "passive",  # torch, its MKL, and XGBoost
    "GOMP_SPINCOUNT": "1000",  # but long enough to catch the next operation, since waking a thread is slow too
    "OPENBLAS_THREAD_TIMEOUT": "16",  # numpy and scipy: 2**16 cycles
}
_WATCH_SECONDS = 0.03  # three of the clock ticks in which Linux counts a core's time
_too_late = False


def shorten_waits() -> None:
    """The libraries read these settings once, when they are loaded. The user's own choice stands."""
    global _too_late
    if not any(name in os.environ for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")):
        os.environ.update({name: os.environ.get(name, value) for name, value in _SHORT_WAITS.items()})
        _too_late = "torch" in sys.modules


@contextmanager
def on_idle_cores() -> Iterator[None]:
    """In a program that imported torch before us, its threads spin, so use only as many as there are idle cores."""
    if not _too_late:
        yield
        return

    import psutil
    import torch
    from threadpoolctl import threadpool_limits

    threads = torch.get_num_threads()
    idle = threads if threads == 1 else _idle_cores(psutil.cpu_percent(interval=_WATCH_SECONDS, percpu=True))
    # Not torch.set_num_threads, after which MKL's batched LU factorisation fails for the rest of the process.
    with threadpool_limits(idle) if idle < threads else nullcontext():
        yield


def _idle_cores(busy_percents: list[float]) -> int:
    return max(1, round(sum(1 - percent / 100 for percent in busy_percents)))
