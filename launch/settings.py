"""A run's folder belongs to one set of settings and inputs: reading them back, and comparing others with them."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

import msgspec

from barnacle.errors import InputError, require
from barnacle.io.files import digest
from barnacle.training import run_folder
from barnacle.training.config import IN_OLD_RUNS
from barnacle.training.run_folder import CONFIG_FILE, SOURCES_FILE, read_json, to_plain, write_json

# What runs write beside sub-folders, and so must not find in a folder that is not yet one.
_RUN_FILES = (
    *(SOURCES_FILE, run_folder.INPUTS_FILE, run_folder.VERSIONS_FILE, run_folder.STAGES_FILE),
    *(run_folder.METRICS_FILE, run_folder.RESULT_FILE, run_folder.ERROR_FILE, run_folder.WEIGHTS),
    *("*.h5", "ranking.*", "study.log"),
)


class Difference(NamedTuple):
    key: tuple[str, ...]
    stored: Any
    given: Any

    def __str__(self) -> str:
        return f"{'.'.join(self.key)} was {self.stored}, now {self.given}"


def trains_longer(difference: Difference) -> bool:
    counts = difference.key[-2:] in (("training", "steps"), ("boosting", "rounds"))
    return counts and difference.given > difference.stored


@dataclass(frozen=True)
class Claim:
    """Settings that a folder has been found to accept. Until `write`, nothing in it has changed."""

    folder: Path
    settings: Any
    digests: dict[str, str]
    resumes: bool  # whether what the folder holds came from these settings and inputs
    growth: list[Difference]

    def write(self) -> None:
        write_json(self.folder / CONFIG_FILE, self.settings)
        write_json(self.folder / SOURCES_FILE, self.digests)


def claim(
    folder: Path, settings: Any, inputs: Sequence[Path], may_grow: Callable[[Difference], bool] = trains_longer
) -> Claim:
    """Refuse a folder that holds another run, or files of the user's own that this one could overwrite."""
    stored = stored_settings(folder, settings)
    digests = {str(path): value for path in inputs if (value := _digest(path))}
    if stored is None:
        _require_free(folder)
    if stored is None or not is_bound(folder):
        return Claim(folder, settings, digests, resumes=False, growth=[])

    recorded = read_json(folder / SOURCES_FILE) if (folder / SOURCES_FILE).exists() else {}
    if run_folder.holds_work(folder):
        run_folder.require_unchanged(recorded, digests, folder)
    changes = differences(stored, settings)
    if sorted(recorded.values()) == sorted(digests.values()):  # then files may have moved
        changes = [c for c in changes if _by_content(c.stored, recorded) != _by_content(c.given, digests)]
    refused = [str(change) for change in changes if not may_grow(change)]
    require(
        not refused,
        f"{folder}: it holds a run with other settings ({'; '.join(refused[:3])}). "
        "Give the same settings to resume it, or another --out",
    )
    unchanged = all(recorded.get(path, value) == value for path, value in digests.items())
    return Claim(folder, settings, digests, resumes=unchanged, growth=changes)


def is_bound(folder: Path) -> bool:
    """A run that failed before it saved anything may be given other settings."""
    return run_folder.holds_work(folder) or not any(folder.rglob(run_folder.ERROR_FILE))


def stored_settings(folder: Path, like: Any) -> Any:
    """The folder's settings, as a value of the kind of `like`, or None if it has none."""
    if not (folder / CONFIG_FILE).exists():
        return None
    foreign = f"{folder}: its {CONFIG_FILE} is not that of this command's runs; choose another --out"
    return read_settings(folder / CONFIG_FILE, like, foreign)


def read_settings(path: Path, like: Any, foreign: str) -> Any:
    """Return the settings in the JSON file `path` as the type of `like`. `foreign` is the error if they are not."""
    stored, names = read_json(path), to_plain(like).keys()
    # Releases add settings and drop some, so most of them must be there, not all.
    require(isinstance(stored, dict) and 2 * len(names & stored.keys()) > len(names | stored.keys()), foreign)
    try:
        decoded = msgspec.convert(_completed(stored, type(like)), type(like), dec_hook=lambda _, text: Path(text))
    except msgspec.ValidationError as error:
        raise InputError(f"{foreign} ({error})") from error
    return with_absolute_paths(decoded)  # it also rebuilds them: msgspec would not encode the defaults that it left


def differences(stored: Any, given: Any) -> list[Difference]:
    def between(before: Any, now: Any, key: tuple[str, ...]) -> Iterator[Difference]:
        if isinstance(before, dict) and isinstance(now, dict):
            for name in before | now:
                yield from between(before.get(name), now.get(name), (*key, name))
        elif before != now:
            yield Difference(key, before, now)

    return list(between(to_plain(stored), to_plain(given), ()))


def input_paths(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, tuple) or is_dataclass(value):
        for item in value if isinstance(value, tuple) else vars(value).values():
            yield from input_paths(item)


def with_absolute_paths(value: Any) -> Any:
    """A job may start in another folder, and a resumed run may be given from one."""
    if isinstance(value, Path):
        return Path(os.path.normpath(value.absolute()))
    if isinstance(value, tuple):
        return tuple(map(with_absolute_paths, value))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{each.name: with_absolute_paths(getattr(value, each.name)) for each in fields(value)})
    return value


def without_lost_paths(settings: Any) -> Any:
    """With no value for each setting that names a file that is no longer there."""
    changes: dict[str, Any] = {}
    for name, value in vars(settings).items():
        if is_dataclass(value):
            changes[name] = without_lost_paths(value)
        elif not all(path.exists() for path in input_paths(value)):
            changes[name] = () if isinstance(value, tuple) else None
    return replace(settings, **changes)


def _completed(stored: Any, kind: Any) -> Any:
    """With what runs did before each of the missing settings existed."""
    if not (is_dataclass(kind) and isinstance(stored, dict)):
        return stored
    old = {each.name: to_plain(each.metadata[IN_OLD_RUNS]) for each in fields(kind) if IN_OLD_RUNS in each.metadata}
    kinds = get_type_hints(kind)
    return {name: _completed(value, kinds.get(name)) for name, value in (old | stored).items()}


def _require_free(folder: Path) -> None:
    for entry in sorted(folder.iterdir()) if folder.exists() else []:
        in_the_way = not entry.name.startswith(".") and (entry.is_dir() or any(map(entry.match, _RUN_FILES)))
        require(not in_the_way, f"{folder}: it is not a run's folder, and holds {entry.name}; choose another --out")


def _digest(path: Path) -> str | None:
    """A folder stands for the models in it."""
    if not path.is_dir():
        return digest(path)
    models = sorted(set(path.glob(run_folder.WEIGHTS)) - {path / run_folder.CHECKPOINT_FILE})
    return hashlib.sha256("".join(map(digest, models)).encode()).hexdigest() if models else None


def _by_content(value: Any, digests: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_by_content(item, digests) for item in value]
    return digests.get(value, value) if isinstance(value, str) else value
