"""A sweep file: which command to run, and what to vary."""

import pkgutil
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any, Literal

import msgspec

from barnacle.errors import InputError, require
from launch.arguments import Scalar, Value, flatten_options, format_options
from launch.command import Command
from launch.site import Count, read_toml


class Range(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    low: int | float
    high: int | float
    log: bool = False
    step: int | float | None = None


class Sweep(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Options are named as on the command's own line, without the dashes."""

    command: Literal["pretrain", "contacts", "pipeline", "reactivity", "surface"]
    options: dict[str, Value] = {}
    grid: dict[str, list[Value] | dict[str, dict[str, Value]]] = {}  # an axis: values, or named sets of options
    search: dict[str, list[Scalar] | Range] = {}
    sizes: dict[str, dict[str, Value]] = {}  # named sets of options, of which --size picks one
    trials: Count | None = None
    parallel: Count = 4
    trials_per_gpu: Count = 1  # on one machine, without Slurm
    prune: bool = True
    seed: int = 0
    metric: str = "cost"
    maximise: bool = False

    def __post_init__(self) -> None:
        require(bool(self.grid) != bool(self.search), "give either [grid] or [search]")
        require(bool(self.trials) == bool(self.search), "trials goes with [search], and only with it")
        require(not self.metric.startswith("test."), "test families are for reporting; rank by a validation metric")
        require(all(axis for axis in (self.grid or self.search).values()), "an axis has no values")

    @property
    def launcher(self) -> Command:
        return pkgutil.resolve_name(f"launch.{self.command}:COMMAND")

    def points(self) -> list[dict[str, Any]]:
        return grid_points(self.grid)

    def configure(self, point: Mapping[str, Any], rehearsal: bool = False, has_gpus: bool = False) -> Any:
        """The command's settings at a point of the grid or of the search."""
        options = dict(self.options)
        for name, value in point.items():
            axis = self.grid.get(name)
            options |= axis[value] if isinstance(axis, dict) else {name: value}
        arguments = format_options(options)
        try:
            parsed = self.launcher.parse(arguments, rehearsal, has_gpus)
        except SystemExit:  # tyro has said what is wrong
            raise InputError(f"launch.{self.command} does not take {' '.join(arguments)}") from None
        defaults = (
            parsed.out is None
            and parsed.placement == type(parsed.placement)()
            and parsed.runtime == type(parsed.runtime)()
        )
        require(defaults, "--out, and where and how to run, go on the sweep's own command line")
        return parsed.config


def grid_points(grid: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Every combination of the axes."""
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def read_sweep(path: Path, size: str | None = None) -> Sweep:
    raw = read_toml(path, dict[str, Any])
    for key in ("options", "search"):
        if isinstance(raw.get(key), dict):
            raw[key] = flatten_options(raw[key])
    if isinstance(raw.get("sizes"), dict):
        raw["sizes"] = {
            name: flatten_options(options) if isinstance(options, dict) else options
            for name, options in raw["sizes"].items()
        }
    if isinstance(raw.get("grid"), dict):
        grid: dict[str, Any] = {}
        for name, axis in raw["grid"].items():
            named = isinstance(axis, dict) and all(isinstance(options, dict) for options in axis.values())
            grid |= (
                {name: {label: flatten_options(options) for label, options in axis.items()}}
                if named
                else flatten_options({name: axis})
            )
        raw["grid"] = grid
    try:
        sweep = msgspec.convert(raw, Sweep)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}") from error
    require(size is None or size in sweep.sizes, f"{path}: no size {size!r}; it has {', '.join(sweep.sizes) or 'none'}")
    chosen = sweep.sizes[size] if size else next(iter(sweep.sizes.values()), {})
    return msgspec.structs.replace(sweep, options=sweep.options | chosen, sizes={})
