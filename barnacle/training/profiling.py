"""Profiling a few training steps, after compilation and CUDA graph capture are over."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile, schedule

_SKIPPED_STEPS, _WARMUP_STEPS, _ACTIVE_STEPS = 10, 2, 5
_TABLE_ROWS = 40


@contextmanager
def profile_steps(
    device: torch.device, remaining_steps: int, save_profile: Callable[[profile, str], None]
) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step.

    Args:
        device: The device that trains.
        remaining_steps: The steps that the run has left, at least 1. A short run is profiled at its end.
        save_profile: Receives the profiler and the table of its top kernels, once.
    """
    active = min(_ACTIVE_STEPS, remaining_steps)
    warmup = min(_WARMUP_STEPS, remaining_steps - active)
    skipped = min(_SKIPPED_STEPS, remaining_steps - active - warmup)
    with profile(
        activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * (device.type == "cuda")],
        acc_events=True,  # there is one cycle, so this only silences a warning
        schedule=schedule(wait=skipped, warmup=warmup, active=active, repeat=1),
        on_trace_ready=lambda profiler: save_profile(profiler, format_top_kernels(profiler, device)),
    ) as profiler:
        yield profiler.step


def format_top_kernels(profiler: profile, device: torch.device) -> str:
    """Return a table of the GPU kernels, or on a CPU the operators, that take the most time in a step."""
    events = profiler.key_averages()
    step_count = max(1, sum(e.count for e in events if e.key == "ProfilerStep*" and e.device_type == DeviceType.CPU))
    if device.type == "cuda":
        kernels = [event for event in events if event.device_type == DeviceType.CUDA and not event.is_user_annotation]
        rows = [(event.self_device_time_total, event.count, event.key) for event in kernels]
    else:
        rows = [(event.self_cpu_time_total, event.count, event.key) for event in events]
    total_microseconds = sum(microseconds for microseconds, _, _ in rows) or 1
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    lines = [
        f"{device_name}: busy for {total_microseconds / step_count / 1e3:.2f} ms a step, over {step_count} steps",
        f"{'ms/step':>9}{'percent':>9}{'calls/step':>12}  kernel",
    ]
    for microseconds, call_count, name in sorted(rows, reverse=True)[:_TABLE_ROWS]:
        times = f"{microseconds / step_count / 1e3:9.3f}{100 * microseconds / total_microseconds:9.1f}"
        lines.append(f"{times}{call_count / step_count:12.1f}  {name[:160]}")
    return "\n".join(lines) + "\n"
