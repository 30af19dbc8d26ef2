"""A command's settings as a command line, with a short help and a whole one."""

from collections.abc import Collection, Sequence
from dataclasses import field, fields, is_dataclass, make_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

import tyro

from barnacle.training.config import Runtime
from launch.placement import Placement

GPU_PRESET = "base"  # the default of a new run that has GPUs
_WHOLE_HELP = "--help-all"
HELP_FLAGS = frozenset({"-h", "--help", _WHOLE_HELP})
_COMMON_PLACEMENT = ("nodes", "site", "local", "dry_run", "wait")


def parse_options(
    arguments: Sequence[str], name: str, description: str, presets: Sequence[str], default: Any, common: Collection[str]
) -> Any:
    """The options `preset`, `out`, `config`, `placement` and `runtime`. --help shows the `common` ones of `config`."""
    groups = {"config": default, "placement": Placement(), "runtime": Runtime()}
    if _WHOLE_HELP in arguments:
        arguments = ["--help"]
    elif not HELP_FLAGS.isdisjoint(arguments):
        arguments = ["--help"]
        groups = {"config": _showing(default, common), "placement": _showing(Placement(), _COMMON_PLACEMENT)}
        description += f"\n\nThese are the usual options; {_WHOLE_HELP} lists them all."
    choice: Any = Literal
    out_help = "The run's folder; by default a new one under runs/. Give it again to resume."
    preset_help = "The defaults." + f" A new run that has GPUs takes {GPU_PRESET}." * (GPU_PRESET in presets)
    config_help = "A TOML file of these options, or a run's config.json. The command line overrides it."
    options = make_dataclass(
        "Options",
        [
            ("preset", _with(choice[tuple(presets)], help=preset_help), field(default=presets[0])),
            ("config_file", _with(Path | None, name="config", help=config_help), field(default=None)),
            ("out", _with(Path | None, help=out_help), field(default=None)),
            *((group, _with(type(value), name=""), field(default=value)) for group, value in groups.items()),
        ],
    )
    return tyro.cli(
        options,
        args=arguments,
        prog=f"python -m launch.{name}",
        description=description,
        config=[tyro.conf.HelptextFromCommentsOff],
    )


def _with(kind: Any, **argument: Any) -> Any:
    return Annotated[kind, tyro.conf.arg(**argument)]


def _showing(settings: Any, names: Collection[str]) -> Any:
    """The same settings, in a subclass that hides all but these dotted names from tyro."""
    kind, values = type(settings), dict(vars(settings))
    hints = get_type_hints(kind)
    changed: list[tuple[str, Any, Any]] = []
    for each in fields(settings):
        inner = [name.removeprefix(f"{each.name}.") for name in names if name.startswith(f"{each.name}.")]
        if inner and is_dataclass(values[each.name]):
            values[each.name] = _showing(values[each.name], inner)
            changed.append((each.name, type(values[each.name]), field(kw_only=True)))
        elif each.name not in names:
            changed.append((each.name, Annotated[hints[each.name], tyro.conf.Suppress], field(kw_only=True)))
    return make_dataclass(kind.__name__, changed, bases=(kind,), frozen=True)(**values)
