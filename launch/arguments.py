"""Rewriting a command line before it is parsed: the options of a TOML file, aliases, and shipped models' names."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from barnacle.datasets.public import data_folder
from barnacle.errors import require
from barnacle.weights import resolve_model_name
from launch.site import read_toml

Scalar = bool | int | float | str
Value = Scalar | list[Scalar]

_BACKBONE_OPTIONS = ("--backbone", "--start-from", "--pretrain.start-from")


def _split_assignments(arguments: Sequence[str]) -> list[str]:
    """Return `arguments` with each --option=value as two words, unless the value would then look like an option."""
    return [
        part
        for word in arguments
        for part in (word.split("=", 1) if word.startswith("--") and "=-" not in word else [word])
    ]


def expand_arguments(arguments: Sequence[str], aliases: Mapping[str, str]) -> list[str]:
    """Return the arguments that the parser reads.

    The options of a TOML file given as --config come first, so that those of the command line override them. Options
    in `aliases` get their own names, and a shipped backbone's name becomes its path.
    """
    words = _split_assignments(arguments)
    if "--config" in words[:-1] and (path := Path(words[words.index("--config") + 1])).suffix != ".json":
        options = flatten_options(read_toml(path, dict[str, Any]))
        require("config" not in options, f"{path}: a configuration file cannot name another as config")
        words = [*format_options(options), *words]
    words = [aliases.get(word, word) for word in words]
    return [
        str(resolve_model_name(Path(word))) if option in _BACKBONE_OPTIONS and not word.startswith("-") else word
        for option, word in pairwise(["", *words])
    ]


def format_options(options: Mapping[str, Value]) -> list[str]:
    """Return options, named without their leading dashes, as the words of a command line.

    $BARNACLE_DATA in a value is the data directory, whether or not the variable is set.

    >>> format_options({"training.steps": 20, "features.folding": False, "corpus": ["a.sto", "b.sto"]})
    ['--training.steps', '20', '--features.no-folding', '--corpus', 'a.sto', 'b.sto']
    """
    words = []
    for name, value in options.items():
        option = name.replace("_", "-")
        if isinstance(value, bool):
            group, dot, last = option.rpartition(".")
            words.append(f"--{option}" if value else f"--{group}{dot}no-{last}")
        else:
            values = map(str, value if isinstance(value, list) else [value])
            words += [f"--{option}", *(text.replace("$BARNACLE_DATA", str(data_folder())) for text in values)]
    return words


def flatten_options(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `a.b = 1` as a table in a table; options are named `a.b`. A sweep's range stays a table."""
    options: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, dict) and not {"low", "high"} <= value.keys():
            options |= {f"{name}.{inner}": item for inner, item in flatten_options(value).items()}
        else:
            options[name] = value
    return options
