"""Check the attention operators and their peers, then time them side by side on the device at hand."""

import argparse
import json
import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from barnacle_kernels import tune
from barnacle_kernels.bench import measure
from barnacle_kernels.bench.baselines import OURS, Implementation, has_layers, implementations
from barnacle_kernels.bench.cases import Case, cases
from barnacle_kernels.bench.compilation import compile_cases

PASSES = {"forward": False, "forward+backward": True}
Row = dict[str, Any]
_line = "{:32}{:18}{:>10}{:>10}{:>10}  {:26}{:>7}{:>9}{:>9}".format


def _results(implementation: Implementation) -> list[Tensor]:
    """The output, and the gradient of half its squared norm over the real tokens."""
    output = implementation.packed(implementation.run()).float()
    gradient = implementation.packed(torch.autograd.grad(output.square().sum() / 2, implementation.leaves))
    return [output.detach(), gradient.float()]


def _rows(case: Case, operator: str, dtype: torch.dtype, device: torch.device, quick: bool) -> Iterator[Row]:
    entries = implementations(case, operator, dtype, device, compiled=not quick)
    expected, calls = _results(next(entries)), {}
    allowed = 1e-4 if dtype == torch.float32 else 4 * torch.finfo(dtype).eps  # of the result's norm
    for implementation in entries:
        try:
            error = max(
                float((x - y).norm() / y.norm()) for x, y in zip(_results(implementation), expected, strict=True)
            )
            if not error <= allowed:
                sys.exit(f"{implementation.name} is wrong on {case.name}/{operator}: off by {error:.2g}")
            calls[implementation.name] = implementation.prepare_passes()
        except torch.OutOfMemoryError:
            print(f"{implementation.name} runs out of memory on {case.name}/{operator}")
    del expected
    for name in PASSES:
        seconds = 0.1 if quick or device.type == "cuda" else 0.3
        times = measure.timings({who: own[name] for who, own in calls.items()}, device, seconds)
        for who, timing in times.items():
            row = {"case": f"{case.name}/{operator}", "pass": name, "implementation": who, **timing._asdict()}
            if device.type == "cuda":
                replayed = measure.timings({who: measure.as_graph(calls[who][name])}, device, seconds / 3)
                row["graph_ms"] = replayed[who].ms
            yield row | {"peak_mb": measure.peak_bytes(calls[who][name], device) / 1e6}


def _comparisons(rows: list[Row], time: str = "ms") -> Iterator[tuple[Row, Row]]:
    """Ours and the fastest peer, for each case and pass."""
    comparisons = defaultdict(list)
    for row in rows:
        comparisons[row["case"], row["pass"]].append(row)
    for ours, *peers in comparisons.values():
        if ours["implementation"] == OURS and peers:
            yield ours, min(peers, key=lambda row: row[time])


def _print_table(rows: list[Row], time: str) -> None:
    for ours, peer in _comparisons(rows, time):
        times = (f"{ms:.3f}" if ms else "" for ms in (ours.get("floor_ms"), ours[time], peer[time]))
        speed, memory = f"{peer[time] / ours[time]:.2f}x", (f"{row['peak_mb']:.0f}" for row in (ours, peer))
        print(_line(ours["case"], ours["pass"], *times, peer["implementation"], speed, *memory))


def _print_summary(rows: list[Row], time: str) -> None:
    aligned = [
        row
        for row in rows
        if PASSES[row["pass"]] and not row["case"].startswith("reactivity") and not row["case"].endswith("layer")
    ]
    for title, some in (("all cases, both passes", rows), ("alignment cases, forward+backward", aligned)):
        if speeds := [peer[time] / ours[time] for ours, peer in _comparisons(some, time)]:
            mean = statistics.geometric_mean(speeds)
            print(f"{title}: {mean:.2f}x as a geometric mean, and at least {min(speeds):.2f}x")


def _plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 1.5 + len({row["case"] for row in rows}) / 4), layout="constrained")
    for name, axes in zip(PASSES, figure.subplots(1, 2, sharey=True), strict=True):
        pairs = [(ours["case"], peer["ms"] / ours["ms"]) for ours, peer in _comparisons(rows) if ours["pass"] == name]
        axes.bar_label(axes.barh(*zip(*pairs[::-1], strict=True)), fmt="%.2f")
        axes.axvline(1, color="black")
        axes.set(title=name, xlabel="speed over the fastest peer")
    figure.suptitle(f"{rows[0]['device']}, {rows[0]['dtype']}")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"plot: {path}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m barnacle_kernels.bench", description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="fewer and smaller cases, without torch.compile or whole layers"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases whose NAME/OPERATOR has this in it")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every implementation's rows here")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="by default beside the JSON, or out/kernels.png")
    compilation = parser.add_mutually_exclusive_group()
    compilation.add_argument("--compile-only", action="store_true", help="compile all cases in parallel, and time none")
    compilation.add_argument("--no-precompile", action="store_true", help="omit that step, as after --compile-only")
    options = parser.parse_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler would announce every start and stop
    gpu = torch.cuda.is_available()
    device, dtype = torch.device("cuda" if gpu else "cpu"), torch.bfloat16 if gpu else torch.float32
    tasks = [
        (case, operator)
        for case in cases(options.quick, gpu)
        for operator in [
            "row",
            *["column"] * (case.size.depth > 1),
            *["layer"] * (has_layers(case) and not options.quick),
        ]
        if options.only in f"{case.name}/{operator}"
    ]
    if not tasks:
        parser.error(f"no case has {options.only!r} in its name")
    if options.compile_only or (gpu and not options.no_precompile):
        compile_cases(tasks, dtype, device, compiled=not options.quick)
    if options.compile_only:
        return
    bandwidth, rate = measure.limits(device, dtype)
    setting = {"device": measure.device_name(device), "dtype": str(dtype), "torch": torch.__version__}
    setting |= {"triton": version("triton")} if gpu else {}
    print(*setting.values(), f"{bandwidth / 1e6:,.0f} GB/s", f"{rate / 1e6:,.0f} GFLOP/s", sep=", ")
    print(_line("case", "pass", "floor, ms", "ours, ms", "peer, ms", "fastest peer", "speed", "our MB", "its MB"))
    rows: list[Row] = []
    for case, operator in tasks:
        # Tuning is within the first call, which is not timed. Waking autograd's own thread can take longer than
        # an operator, and a model pays for it once a step, so no implementation does here.
        with tune(), torch.autograd.set_multithreading_enabled(False):
            timed = list(_rows(case, operator, dtype, device, options.quick))
        case_rows: list[Row] = [row | setting | {"heads": case.heads} for row in timed]
        for row in case_rows if operator != "layer" else ():
            backward = PASSES[row["pass"]]
            row["least_mb"] = case.least_bytes(backward, dtype.itemsize) / 1e6
            row["floor_ms"] = max(1e6 * row["least_mb"] / bandwidth, case.operations(operator, backward) / rate)
            row["triton_schedule_mb"] = case.schedule_bytes(operator, backward, dtype.itemsize) / 1e6
        _print_table(case_rows, "ms")
        rows += case_rows
        if options.json:  # after each case, so that an interrupted run keeps its results
            options.json.parent.mkdir(parents=True, exist_ok=True)
            options.json.write_text(json.dumps(rows, indent=1))
    _print_summary(rows, "ms")
    if gpu:
        print("replayed as CUDA graphs:")
        _print_table(rows, "graph_ms")
        _print_summary(rows, "graph_ms")
    if find_spec("matplotlib"):
        _plot(rows, options.plot or (options.json or Path("out/kernels")).with_suffix(".png"))


if __name__ == "__main__":
    main()
