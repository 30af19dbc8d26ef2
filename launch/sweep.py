"""Run a grid or an Optuna search over a training command, and rank the trials."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import tyro

from barnacle.datasets.public import data_folder
from barnacle.errors import exit_on_error, naming
from barnacle.training.config import Runtime
from barnacle.training.run_folder import is_finished
from launch.command import launch
from launch.placement import Placement
from launch.settings import Difference, stored_settings
from launch.stage import SUMMARY, Stage
from launch.sweep_file import Range, Sweep, grid_points, read_sweep
from launch.trials import SweepConfig, backbone_folder, is_settled, trial_folder

_CONCURRENCY_KEYS = ("parallel", "trials_per_gpu")  # they may change when a sweep resumes


def sweep(
    file: Path,
    /,
    out: Path | None = None,
    size: str | None = None,
    placement: Annotated[Placement, tyro.conf.arg(name="")] = Placement(),  # noqa: B008 (frozen)
    runtime: Annotated[Runtime, tyro.conf.arg(name="")] = Runtime(),  # noqa: B008
) -> None:
    """Run a grid or an Optuna search over a training command, and rank the trials.

    Args:
        file: The sweep, as TOML.
        out: The sweep's folder; by default runs/ and the file's name. The same command resumes it, also
            after the file has been given more trials or its grid more values.
        size: One of the file's [sizes]; by default its first.
    """
    plan = read_sweep(file, size)
    folder = (out or Path("runs", f"{file.stem}-{size}" if size else file.stem)).resolve()
    settings = {name: getattr(plan, name) for name in plan.__struct_fields__ if name not in _CONCURRENCY_KEYS}
    stored = stored_settings(folder, settings) or {}
    settings["points"] = points = _numbered_points(plan, stored)
    # All trials of a sweep have one default preset, wherever it resumes.
    if has_gpus := stored.get("has_gpus", False) if stored else placement.count_gpus() > 0:
        settings["has_gpus"] = True
    config = SweepConfig(plan, Path.cwd(), str(data_folder().absolute()), points, placement.dry_run, has_gpus)
    with naming(file):
        inputs = plan.launcher.inputs(*map(config.configure, _examples(config)))
    stages, binds = _stages(config, folder), [config.directory]
    launch(stages, settings, folder, placement, runtime, inputs, binds=binds, may_grow=_adds_trials)


def _stages(config: SweepConfig, folder: Path) -> list[Stage]:
    def array(name: str, parts: int, is_done: Callable[[int], bool]) -> Stage:
        function, done = f"launch.trials:run_{name}", frozenset(filter(is_done, range(parts)))
        stage = Stage(name, function, config, folder, parts=parts, done_parts=done)
        return replace(stage, parallel=config.sweep.parallel, parts_per_gpu=config.sweep.trials_per_gpu)

    backbones = array("backbone", len(config.backbones), lambda part: is_finished(backbone_folder(folder, part)))
    trials = array("trial", config.size, lambda part: is_settled(trial_folder(folder, part)))
    ranking = Stage("rank", "launch.ranking:rank_trials", config, folder, distributed=False, needs=SUMMARY)
    waiting = [stage for stage in (backbones, trials) if stage.waiting_parts]
    return [replace(stage, after_failure=True) for stage in (*waiting, ranking)]


def _numbered_points(plan: Sweep, stored: dict[str, Any]) -> list[dict[str, Any]]:
    """A grid's points. Those that the folder has keep their numbers when an axis is given more values."""
    points = plan.points() if plan.grid else []
    earlier = stored.get("points") or grid_points(stored.get("grid", {}))
    return [point for point in earlier if point in points] + [point for point in points if point not in earlier]


def _adds_trials(difference: Difference) -> bool:
    match difference:
        case (("trials",), int(before), int(now)):
            return now > before
        case (("grid", _), list(before), list(now)):
            return all(value in now for value in before)
        case (("grid", _, _), None, _) | (("points",), _, _):  # a further named set of options; what follows from both
            return True
    return False


def _examples(config: SweepConfig) -> list[dict[str, Any]]:
    """Points to try before any job is queued, so that a misspelt option fails at once."""
    if config.sweep.grid:
        return config.points
    from launch.study import distributions

    distributions(config.sweep)
    first = {name: axis.low if isinstance(axis, Range) else axis[0] for name, axis in config.sweep.search.items()}
    choices = [(name, value) for name, axis in config.sweep.search.items() if isinstance(axis, list) for value in axis]
    return [first, *(first | {name: value} for name, value in choices)]


def main(arguments: Sequence[str] | None = None) -> None:
    with exit_on_error():
        tyro.cli(sweep, args=arguments, prog="python -m launch.sweep")


if __name__ == "__main__":
    main()
