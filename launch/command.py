"""What all launch commands share: presets, resuming a run's folder, and the choice of where to run."""

import argparse
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from barnacle.display import say
from barnacle.errors import InputError, exit_on_error, require
from barnacle.io.families import read_families
from barnacle.training import run_folder
from barnacle.training.config import Runtime
from barnacle.training.energy import ENERGY_FOLDER, describe_energy
from launch import settings
from launch.arguments import expand_arguments
from launch.options import GPU_PRESET, HELP_FLAGS, parse_options
from launch.placement import Placement
from launch.plan import TrainingPlan, format_plans
from launch.settings import Claim, Difference
from launch.stage import Stage

# Readies a run's folder for more steps, and returns the stages' folders whose results still hold.
OnGrowth = Callable[[list[Difference], Path], Collection[Path]]

_BOOKKEEPING = (
    *(run_folder.CONFIG_FILE, run_folder.SOURCES_FILE, run_folder.INPUTS_FILE, run_folder.VERSIONS_FILE),
    *(run_folder.STAGES_FILE, run_folder.ERROR_FILE, ".*", f"{ENERGY_FOLDER}/*"),
)


@dataclass(frozen=True)
class Command[Config]:
    name: str
    description: str
    presets: Mapping[str, Config]  # the first is the default, unless the run has GPUs and GPU_PRESET is among them
    resolve: Callable[[Config, bool], Config]  # fills in a new run's default inputs; the flag is for a rehearsal
    stages: Callable[[Config, Path], list[Stage]]
    common: tuple[str, ...]  # the settings that --help shows, as training.steps
    family_lists: Callable[[Config], Iterable[Path]] | None = None  # the files that they name are inputs too
    on_growth: OnGrowth | None = None
    plan_training: Callable[[Config], Mapping[str, TrainingPlan]] = lambda config: {}  # by stage name, for a dry run
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names of options, such as Python's keywords

    def parse(self, arguments: Sequence[str], rehearsal: bool = False, has_gpus: bool | None = None) -> Any:
        """The options `config`, `out`, `placement` and `runtime`, and in `preset` where the defaults came from.

        A run's stored settings are its defaults when it resumes, since presets and default inputs change over time.
        `has_gpus` chooses the default preset; if it is None, the placement in `arguments` does.
        """
        arguments = self.expand_arguments(arguments)
        known = _parse_early_options(arguments)
        preset_name = known.preset if known.preset in self.presets else self.choose_preset(arguments, has_gpus)
        preset = self.presets[preset_name]
        if known.config and known.config.suffix == ".json":
            require(not known.preset, f"--config {known.config} holds every setting, so it goes without --preset")
            foreign = f"{known.config}: not the config.json of a run of launch.{self.name}"
            preset = settings.read_settings(known.config, preset, foreign)
            preset_name = f"the settings in {known.config}"
        stored = settings.stored_settings(known.out, preset) if known.out else None
        resumes = stored and settings.is_bound(known.out) and (not known.preset or self._began_with(preset, stored))

        # Inputs that have moved are found as a new run's are; their contents then decide whether they are the same.
        default = settings.without_lost_paths(stored) if resumes and preset_name in self.presets else preset
        parsed = parse_options(arguments, self.name, self.description, list(self.presets), default, self.common)
        rehearsal = rehearsal or parsed.preset == "debug" or parsed.placement.dry_run
        parsed.preset = f"the stored settings of {known.out}" if resumes else preset_name
        parsed.config = settings.with_absolute_paths(parsed.config)
        if resumes and default == stored:
            given = _keeping_stored(parsed.config, parsed.config, stored)
            # What differs may be an option that the first launch resolved to another value.
            same = all(map(settings.trains_longer, settings.differences(stored, given)))
            parsed.config = given if same else _keeping_stored(given, self._resolved(given, rehearsal), stored)
        elif stored and not (known.preset or known.config) and parsed.config == preset:  # a failed run, by --out alone
            parsed.config = stored
        else:
            parsed.config = self._resolved(parsed.config, rehearsal)
        return parsed

    def expand_arguments(self, arguments: Sequence[str]) -> list[str]:
        return expand_arguments(arguments, self.aliases)

    def choose_preset(self, arguments: Sequence[str], has_gpus: bool | None) -> str:
        """Return the name of the preset for `arguments` that name none."""
        if GPU_PRESET in self.presets and HELP_FLAGS.isdisjoint(arguments):
            if has_gpus is None:
                known = _parse_early_options(arguments)
                options = {name: getattr(known, name) for name in ("nodes", "site", "image", "local", "dry_run")}
                has_gpus = Placement(**options).count_gpus() > 0
            if has_gpus:
                return GPU_PRESET
        return next(iter(self.presets))

    def inputs(self, *configs: Config) -> list[Path]:
        """Every file and folder that runs with these settings read."""
        paths = list(settings.input_paths(configs))
        for path in paths:
            require(path.exists(), f"{path}: no such file")
        lists = (path for config in configs if self.family_lists for path in self.family_lists(config))
        for path in dict.fromkeys(lists):
            named = (file for family in read_families([path]) for file in (family.alignment, family.structure))
            paths += filter(Path.is_file, named)  # a list that only excludes needs none
        return list(dict.fromkeys(paths))

    def main(self, arguments: Sequence[str] | None = None) -> None:
        with exit_on_error():
            options = self.parse(sys.argv[1:] if arguments is None else arguments)
            config, folder = options.config, (options.out or new_folder(self.name)).resolve()
            inputs, stages = self.inputs(config), self.stages(config, folder)
            if options.placement.dry_run:
                print(format_plans(options.preset, self.plan_training(config), stages, options.placement))
            launch(stages, config, folder, options.placement, options.runtime, inputs, on_growth=self.on_growth)

    def _resolved(self, config: Config, rehearsal: bool) -> Config:
        return settings.with_absolute_paths(self.resolve(config, rehearsal))

    def _began_with(self, preset: Config, stored: Config) -> bool:
        """Folders do not record their preset; it is the one nearest to their settings."""

        def distance(each: Config) -> int:
            return len(settings.differences(stored, each))

        return distance(preset) == min(map(distance, self.presets.values()))


def _parse_early_options(arguments: Sequence[str]) -> argparse.Namespace:
    """Return the options that the defaults of all others depend on."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name, option_type in (("preset", str), ("site", str), ("out", Path), ("config", Path), ("image", Path)):
        parser.add_argument(f"--{name}", type=option_type, nargs="?")
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--local", action="store_true")
    parser.add_argument("--dry-run", "--dry_run", action="store_true")
    return parser.parse_known_args(arguments)[0]


def _keeping_stored(given: Any, resolved: Any, stored: Any) -> Any:
    """The stored value of each setting that the command line leaves as it was, and else the resolved one."""
    changes = {}
    for each in fields(given):
        value, before = getattr(given, each.name), getattr(stored, each.name)
        if is_dataclass(value):
            changes[each.name] = _keeping_stored(value, getattr(resolved, each.name), before)
        # --exclude was added to the default lists of its day, so the same option stands for all that were stored.
        elif value == before or (each.name == "exclude" and set(value) <= set(before)):
            changes[each.name] = before
    return replace(resolved, **changes)


def new_folder(name: str) -> Path:
    return Path("runs", f"{name}-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}")


def launch(
    stages: list[Stage],
    config: Any,
    folder: Path,
    placement: Placement,
    runtime: Runtime,
    inputs: Sequence[Path],
    *,
    binds: Sequence[Path] = (),
    may_grow: Callable[[Difference], bool] = settings.trains_longer,
    on_growth: OnGrowth | None = None,
) -> None:
    """Run or submit the stages that have not finished. Whatever is refused is refused before the folder changes."""
    from launch import slurm

    if placement.runs_here:
        from launch import local

        require(
            placement.local or not placement.site_name,
            f"the site {placement.site_name} needs Slurm, but sbatch is not on PATH; to run here, give --local",
        )
        require(placement.nodes == 1, f"--nodes {placement.nodes} needs Slurm, but this run is local")
        local.require_usable_gpus()
    require(
        runtime.backend != "triton" or os.environ.get("TRITON_INTERPRET") == "1" or placement.count_gpus(),
        "--backend triton needs an NVIDIA GPU, and this run has none; give --backend auto or torch",
    )
    if not placement.runs_here:
        allocation = slurm.allocate(folder, placement, [*inputs, *binds])
        if placement.dry_run:
            slurm.show(stages, allocation)
            return
    require(not run_folder.is_busy(folder), f"{folder}: another process is writing this run")
    slurm.require_no_jobs(folder)
    new = not folder.exists()
    waiting = _open(settings.claim(folder, config, inputs, may_grow), stages, on_growth)
    if not waiting:
        say(f"finished already: {folder}")
    elif not placement.runs_here:
        slurm.submit(waiting, allocation, runtime, placement.wait)
    else:
        say(f"running here, in {folder}")
        try:
            local.run_locally(waiting, runtime, placement)
        except InputError as error:
            if new and not isinstance(error, local.RankKilled) and _never_began(folder):
                shutil.rmtree(folder)
            raise
        say(f"finished: {folder}; energy: {describe_energy(folder)}")


def _open(claim: Claim, stages: list[Stage], on_growth: OnGrowth | None) -> list[Stage]:
    """Write the claim, and return the stages that are left to do."""
    finished = {stage.folder for stage in stages if run_folder.is_finished(stage.folder)}
    if not claim.resumes or any(stage.after_failure for stage in stages):  # failed parts are tried again
        finished.clear()
    elif claim.growth:
        finished.intersection_update(on_growth(claim.growth, claim.folder) if on_growth else ())
    done = max((index + 1 for index, stage in enumerate(stages) if stage.folder in finished), default=0)
    if done == len(stages):
        return []
    for stage in stages[done:]:  # first, so that no kill leaves an old result standing for the new settings
        if stage.folder.exists():
            run_folder.reopen(stage.folder)
    claim.write()
    run_folder.announce(claim.folder, (stage.folder for stage in stages))
    return stages[done:]


def _never_began(folder: Path) -> bool:
    """Whether the folder holds nothing but a record of the command, as after a refused input."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return all(any(map(file.match, _BOOKKEEPING)) for file in files) and not run_folder.is_busy(folder)
