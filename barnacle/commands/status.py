import statistics
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

from barnacle.errors import require
from barnacle.training import run_folder

_PACE_ROWS = 50  # the latest reports, from which the time left is estimated


def main(run: Path, /) -> None:
    """Show the state, step, loss, throughput, time left and energy of a run and its parts, and any errors.

    For a sweep, also its best trial so far.

    Args:
        run: The folder of a run or of a sweep.
    """
    from barnacle.display import print_table
    from barnacle.training.energy import describe_energy

    run = run.resolve()
    marks = (run_folder.METRICS_FILE, run_folder.ERROR_FILE, run_folder.RESULT_FILE)
    planned = run_folder.read_json(run / run_folder.STAGES_FILE) if (run / run_folder.STAGES_FILE).exists() else []
    folders = sorted({*(run / name for name in planned), *(path.parent for mark in marks for path in run.rglob(mark))})
    require(folders, f"{run}: not a run's folder")
    submitted = (run / run_folder.SUBMISSION_FOLDER).exists()
    busy = run_folder.is_busy(run)
    states = {folder: _state(folder, run, busy, submitted) for folder in folders}
    print_table(
        ["run", "state", "step", "loss", "validation", "tokens/s", "time left", "updated"],
        [[folder.relative_to(run.parent), state, *_progress(folder, state)] for folder, state in states.items()],
    )
    if best := _best_trial(run):
        print(best)
    print(f"energy: {describe_energy(run)}")
    for folder in folders:
        if error := run_folder.last_error(folder):
            print(f"{folder}: {error}")


def _state(folder: Path, run: Path, busy: bool, submitted: bool) -> str:
    if run_folder.is_running(folder):
        return "running"
    if run_folder.is_finished(folder):
        return "finished"
    if (folder / run_folder.ERROR_FILE).exists():
        return "failed"
    if (folder / run_folder.PRUNED_FILE).exists():
        return "pruned"
    if busy:
        return "running" if folder == run else "waiting"
    return "queued or stopped" if submitted else "stopped"  # squeue knows which


def _progress(folder: Path, state: str) -> list[object]:
    rows = run_folder.read_metrics(folder)
    if not rows:
        return [""] * 6
    latest = {row["phase"]: row for row in rows}
    training = latest.get("training", {})
    return [
        f"{rows[-1]['step']}/{rows[-1]['steps']}",
        training.get("loss", ""),
        latest.get("validation", {}).get("loss", ""),
        f"{training['tokens_per_second']:,.0f}" if training else "",
        "" if state in ("finished", "failed", "pruned") else _time_left(rows),
        time.strftime("%Y-%m-%d %H:%M", time.localtime(rows[-1]["time"])),
    ]


def _time_left(rows: list[dict[str, Any]]) -> str:
    """Of work, without waits in the queue, and at most: early stopping may end it sooner."""
    reports = [row for row in rows if row["phase"] == "training"] or rows  # boosting reports only validations
    spans = [
        (later["time"] - earlier["time"], later["step"] - earlier["step"])
        for earlier, later in pairwise(reports[-_PACE_ROWS:])
        if later["step"] > earlier["step"]
    ]
    steps = rows[-1]["steps"] - rows[-1]["step"]
    if not spans or not steps:
        return ""
    # The median passes over the spans in which the job was stopped.
    minutes, seconds = divmod(round(steps * statistics.median(took / count for took, count in spans)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _best_trial(run: Path) -> str | None:
    trials = {path.parent.name: run_folder.read_json(path) for path in sorted(run.glob(f"*/{run_folder.TRIAL_FILE}"))}
    results = {name: trial["result"] for name, trial in trials.items() if trial["state"] == "finished"}
    if not results:
        return None
    sweep = run_folder.read_json(run / run_folder.CONFIG_FILE)
    metric = sweep["metric"]
    best = (max if sweep["maximise"] else min)(results, key=lambda name: results[name][metric])
    point = ", ".join(f"{name} = {value}" for name, value in trials[best]["point"].items())
    return f"best of {len(results)} finished: {best}, {metric} {results[best][metric]:.4g}, with {point}"
