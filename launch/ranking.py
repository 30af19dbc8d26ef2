"""The end of a sweep: its trials, ranked, as a table and a plot."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matplotlib.figure import Figure

from barnacle.display import print_table
from barnacle.errors import require
from barnacle.io.files import replacing
from barnacle.io.table_writing import inert
from barnacle.training import run_folder
from barnacle.training.run_folder import TRIAL_FILE
from launch.sweep_file import Range, Sweep
from launch.trials import SweepConfig, trial_folder

if TYPE_CHECKING:
    from barnacle.training.context import Context


def rank_trials(config: SweepConfig, folder: Path, context: "Context") -> dict[str, Any]:
    sweep = config.sweep
    axes = list(sweep.grid or sweep.search)
    rows = [_row(trial_folder(folder, number)) for number in range(config.size)]
    finished = [row for row in rows if row["state"] == "finished"]
    finished.sort(key=lambda row: row[sweep.metric], reverse=sweep.maximise)
    rows = finished + [row for row in rows if row["state"] != "finished"]
    columns = list(dict.fromkeys(["trial", "state", *axes, sweep.metric, *(name for row in rows for name in row)]))
    with replacing(folder / "ranking.tsv") as scratch, scratch.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, delimiter="\t")
        writer.writeheader()
        writer.writerows(
            {name: inert(value) if isinstance(value, str) else value for name, value in row.items()} for row in rows
        )
    shown = ["trial", "state", *axes, sweep.metric]
    print_table(shown, [[row.get(name, "") for name in shown] for row in rows])
    require(finished, f"no trial finished; the first says: {rows[0].get('error', rows[0]['state'])}")
    with replacing(folder / "ranking.png") as scratch:
        trials_figure(finished, sweep).savefig(scratch, format="png")
    return {"best": finished[0], "finished": len(finished), "trials": len(rows)}


def _row(folder: Path) -> dict[str, Any]:
    record = run_folder.read_json(folder / TRIAL_FILE) if (folder / TRIAL_FILE).exists() else {}
    numbers = {name: value for name, value in (record.get("result") or {}).items() if isinstance(value, int | float)}
    state = record.get("state", "not run")
    row = {
        "trial": folder.name,
        "state": "failed" if state == "started" else state,
        **record.get("point", {}),
        **numbers,
    }
    if row["state"] == "failed":
        row["error"] = run_folder.last_error(folder) or "its job was killed"
    return row


def trials_figure(rows: list[dict[str, Any]], sweep: Sweep) -> Figure:
    """The metric against each axis. `rows` has the best trial first."""
    axes, metric = list(sweep.grid or sweep.search), sweep.metric
    figure = Figure(figsize=(1 + 3.2 * len(axes), 3.6), dpi=130, layout="constrained")
    for name, panel in zip(axes, figure.subplots(1, len(axes), sharey=True, squeeze=False)[0], strict=True):
        values = [row[name] for row in rows]
        if not all(type(value) in (int, float) for value in values):
            values = [str(value).replace("$", r"\$") for value in values]
            panel.tick_params("x", rotation=30)
        elif isinstance(sampled := sweep.search.get(name), Range):
            panel.set_xscale("log" if sampled.log else "linear")
        elif min(values) > 0 and max(values) >= 10 * min(values):  # listed values that span a decade
            panel.set_xscale("log")
        panel.scatter(values, [row[metric] for row in rows], color=["tab:red"] + ["tab:blue"] * (len(rows) - 1))
        panel.set_xlabel(name, parse_math=False)
    figure.supylabel(f"{metric} (best in red)", parse_math=False, fontsize="medium")
    return figure
