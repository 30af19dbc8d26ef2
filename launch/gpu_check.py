"""Run everything that only a GPU can show, most valuable first, and save each result as it arrives.

The exit status is 1 if a step failed, 2 if the time budget ended before the last step did, and otherwise 0.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import torch

from barnacle.errors import exit_on_error, require

PASSED, FAILED, TIMED_OUT, NOT_RUN = "passed", "failed", "timed out", "not run"
SUMMARY_FILE = "summary.json"

_TESTS = Path(__file__).parent.parent / "tests"
_TRNA = "GCCGAGGUAGCUCAGUUGGUAGAGCAUGCGACUGAAAAUCGCAGUGUCGGCGGUUCGAUUCUGCUCCUCGGCACCA"

Arguments = Sequence[object]  # of `python -m`, each converted with str


@dataclass(frozen=True)
class Step:
    name: str
    commands: Sequence[Arguments]  # they run in parallel
    expected_output: str = ""  # the step fails unless its log contains this


def list_steps(output_directory: Path, run_directory: Path, on_cpu: bool, kernels_only: bool) -> list[Step]:
    """Return the steps in order. With `on_cpu` they are the same commands, at sizes that take seconds."""

    def pretrain(name: str, preset: str, step_count: int, *options: str) -> Arguments:
        size = ["--preset", "debug"] if on_cpu else ["--preset", preset, "--training.steps", str(step_count)]
        one_rank = ["--ranks-per-node", "1", "--training.packs-per-step", "1"]
        return ["launch.pretrain", "--local", *size, *one_rank, *options, "--out", run_directory / name]

    def benchmark(name: str) -> Step:
        command = ["barnacle.bench", name, *["--quick"] * on_cpu, "--json", output_directory / f"{name}.json"]
        return Step(f"{name}-benchmark", [command])

    operators = ["barnacle_kernels.bench", *(["--quick", "--only", "small-preset/row"] if on_cpu else [])]
    compilations: list[Arguments] = [[*operators, "--compile-only"]]
    timing = Step("operators", [[*operators, "--no-precompile", "--json", output_directory / "kernels.json"]])
    pytest = ["pytest", "-p", "no:cacheprovider", "--junitxml", output_directory / "tests.xml"]
    if kernels_only:
        tests = [*pytest, "--noconftest", _TESTS / "kernels/test_attention.py"]
        return [Step("compilation", compilations), timing, Step("tests", [tests])]
    if on_cpu:
        tests = [*pytest, _TESTS / "kernels/test_packing.py"]
    else:
        compilations += [pretrain(f"compilation-{preset}", preset, 4) for preset in ("base", "paper")]
        # test_compile.py compiles for absent GPUs, and shows nothing more beside a real one.
        selection = [_TESTS / "kernels", _TESTS / "barnacle/training", "--ignore", _TESTS / "kernels/test_compile.py"]
        tests = [*pytest, *selection, "--numprocesses", "auto", "--maxprocesses", "12", "--dist", "worksteal"]
    device = "cpu" if on_cpu else "cuda"
    predict = ["barnacle", "predict", _TRNA, "--no-search", "--device", device, "--out", run_directory / "prediction"]
    return [
        Step("compilation", compilations),
        timing,
        Step("pretraining", [pretrain("pretraining", "base", 600, "--profile")]),
        Step("paper-profile", [pretrain("paper-profile", "paper", 100, "--profile")]),
        Step(
            "boosting",
            [["barnacle", "doctor", "--out", run_directory / "doctor"]],
            f"fitted on the {'CPU' if on_cpu else 'GPU'}",
        ),
        Step("prediction", [predict]),
        Step("tests", [tests]),
        *map(benchmark, ("training", "reactivity", "prediction")),
    ]


def run_step(step: Step, log_path: Path, deadline: float) -> str:
    """Run the commands of `step` until they end or `time.monotonic()` reaches `deadline`, and return its status."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with log_path.open("w") as log:
        processes = [
            subprocess.Popen(
                [sys.executable, "-m", *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=environment,
                process_group=0,
            )
            for command in step.commands
        ]
    try:
        for process in processes:
            process.wait(deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        return FAILED if any(process.poll() for process in processes) else TIMED_OUT
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # its workers too
            process.wait()
    succeeded = not any(process.returncode for process in processes)
    return PASSED if succeeded and step.expected_output in log_path.read_text(errors="replace") else FAILED


def run_steps(steps: Sequence[Step], output_directory: Path, budget_seconds: float, versions: dict[str, str]) -> int:
    """Run the steps within `budget_seconds`, rewrite the summary after each, and return the exit status."""
    deadline = time.monotonic() + budget_seconds
    results: dict[str, dict[str, str | float]] = {step.name: {"status": NOT_RUN} for step in steps}
    for step in steps:
        start, log_path = time.monotonic(), output_directory / f"{step.name}.log"
        if start < deadline:
            status = run_step(step, log_path, deadline)
            results[step.name] = {"status": status, "seconds": round(time.monotonic() - start, 1)}
            print(f"{step.name:22}{status:10}{results[step.name]['seconds']:7} s  {log_path}", flush=True)
        else:
            print(f"{step.name:22}{NOT_RUN}", flush=True)
        (output_directory / SUMMARY_FILE).write_text(json.dumps({**versions, "steps": results}, indent=2) + "\n")
    statuses = {result["status"] for result in results.values()}
    return 1 if FAILED in statuses else 0 if statuses == {PASSED} else 2


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m launch.gpu_check", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/gpu"), help="the directory for the logs and results")
    parser.add_argument("--minutes", type=float, default=60, help="the time budget of all steps together")
    parser.add_argument("--steps", nargs="+", metavar="NAME", help="run only these steps")
    parser.add_argument("--kernels-only", action="store_true", help="the steps that need only torch, Triton and pytest")
    parser.add_argument("--cpu", action="store_true", help="a smoke test of this command, without a GPU")
    options = parser.parse_args(arguments)
    with exit_on_error():
        require(options.cpu or torch.cuda.is_available(), "PyTorch finds no usable GPU; barnacle doctor says why")
        require(options.minutes > 0, f"--minutes must be positive, got {options.minutes}")
        run_directory = options.out / f"runs-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"
        steps = list_steps(options.out, run_directory, options.cpu, options.kernels_only)
        names = [step.name for step in steps]
        for name in options.steps or ():
            require(name in names, f"--steps takes {', '.join(names)}, got {name}")
        run_directory.mkdir(parents=True)
        if options.cpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running step is killed too
        versions = {"device": "CPU" if options.cpu else torch.cuda.get_device_name(), "torch": torch.__version__}
        selected = [step for step in steps if step.name in (options.steps or names)]
        exit_status = run_steps(selected, options.out, 60 * options.minutes, versions)
        for path in list(run_directory.rglob("*.safetensors")):
            path.unlink()  # barely trained, and a gigabyte for the paper preset
        sys.exit(exit_status)


if __name__ == "__main__":
    main()
