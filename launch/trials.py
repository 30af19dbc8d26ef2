"""One trial of a sweep. Each is a part of a job array, with a run folder of its own."""

import os
from contextlib import chdir, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from barnacle.errors import Interrupted, require
from barnacle.pretrain.config import PretrainConfig
from barnacle.training import run_folder
from launch import pipeline, pretrain
from launch.settings import stored_settings
from launch.stage import Pruned, recording_errors
from launch.sweep_file import Sweep

if TYPE_CHECKING:
    from barnacle.training.context import Context


@dataclass(frozen=True)
class SweepConfig:
    sweep: Sweep
    directory: Path  # relative paths in the options start here
    data: str  # the data folder, which fills in their defaults
    points: list[dict[str, Any]]  # of a grid, in the order of its trials
    rehearsal: bool
    has_gpus: bool = False  # it chooses the default preset

    @property
    def size(self) -> int:
        return self.sweep.trials or len(self.points)

    def configure(self, point: dict[str, Any]) -> Any:
        os.environ["BARNACLE_DATA"] = self.data
        with chdir(self.directory):
            return self.sweep.configure(point, self.rehearsal, self.has_gpus)

    @cached_property
    def backbones(self) -> list[PretrainConfig]:
        """The distinct pre-trainings of a grid over the pipeline. Trials that differ only downstream share one."""
        points = self.points if self.sweep.command == "pipeline" else []
        return list(dict.fromkeys(self.configure(point).pretrain for point in points))


def run_backbone(config: SweepConfig, folder: Path, context: "Context") -> None:
    own = backbone_folder(folder, context.part)
    if not context.world.gather(run_folder.is_finished(own))[0]:
        pretrain.stages(_settings_in(own, config.backbones[context.part], context), own)[0].run(context)


def _settings_in(folder: Path, new: Any, context: "Context") -> Any:
    """Work goes on with the settings that it began with, whatever the presets and default inputs have become."""
    stored = stored_settings(folder, new) if run_folder.holds_work(folder) else None
    if stored is None and context.world.leads:
        run_folder.write_json(folder / run_folder.CONFIG_FILE, new)
    return stored or new


def backbone_folder(folder: Path, number: int) -> Path:
    return folder / f"backbone-{number:03}"


def trial_folder(folder: Path, number: int) -> Path:
    return folder / f"trial-{number:03}"


def is_settled(trial: Path) -> bool:
    """A trial that finished or was pruned stays so; one that failed or was stopped goes on."""
    record = trial / run_folder.TRIAL_FILE
    return record.exists() and run_folder.read_json(record)["state"] in ("finished", "pruned")


def run_trial(config: SweepConfig, folder: Path, context: "Context") -> None:
    world, sweep, own = context.world, config.sweep, trial_folder(folder, context.part)
    if world.gather(is_settled(own))[0]:
        return
    search = None
    if sweep.search and world.leads:
        from launch.study import SearchTrial

        search = SearchTrial(sweep, folder, context.part)
    point = world.gather(search.point if search else {})[0] if sweep.search else config.points[context.part]

    def note(state: str, result: Any = None) -> None:
        if world.leads:
            run_folder.write_json(own / run_folder.TRIAL_FILE, {"point": point, "state": state, "result": result})

    def observe(step: int, cost: float) -> None:
        if sweep.search and sweep.prune and world.gather(search and search.should_prune(step, cost))[0]:
            raise Pruned

    note("started")
    if world.leads:
        (own / run_folder.ERROR_FILE).unlink(missing_ok=True)
    try:
        with recording_errors(own, context.should_stop):
            new = config.configure(point)
            settings = _settings_in(own, new, context)
            stages = sweep.launcher.stages(settings, own)
            if shared := config.backbones:
                trained = backbone_folder(folder, shared.index(new.pretrain))
                stages = pipeline.downstream_stages(settings, trained, own)
            result: dict[str, Any] = {}
            # Costs of different stages cannot be compared, so a trial is pruned on its first that trains.
            judged = next((stage for stage in stages if stage.distributed), None)
            for stage in stages:
                result |= stage.run_whole(replace(context, observe=observe) if stage is judged else context) or {}
            require(sweep.metric in result, f"the metric {sweep.metric!r} is not among {', '.join(result)}")
    except Pruned:
        note("pruned")
        (own / run_folder.PRUNED_FILE).touch()
        if search:
            search.finish("PRUNED")
    except Exception as error:
        if not (isinstance(error, Interrupted) or context.should_stop()):
            with suppress(OSError):
                note("failed")
                if search:
                    search.finish("FAIL")
        raise
    else:
        if search:
            search.finish("COMPLETE", result[sweep.metric] * (-1 if sweep.maximise else 1))
        note("finished", result)
