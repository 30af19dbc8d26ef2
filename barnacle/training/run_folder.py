"""A run's folder: its records, its state, and the lock that gives it one writer at a time."""

import json
import platform
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from barnacle.errors import InputError, require
from barnacle.io.files import digest, write_whole

CONFIG_FILE = "config.json"
SOURCES_FILE = "sources.json"  # digests of all that the launcher was given
INPUTS_FILE = "inputs.json"  # digests of what one stage's checkpoint was trained on
VERSIONS_FILE = "versions.json"
METRICS_FILE = "metrics.jsonl"
CHECKPOINT_FILE = "checkpoint.safetensors"
RESULT_FILE = "result.json"  # written last, and only ever replaced
ERROR_FILE = "error.txt"
TRIAL_FILE = "trial.json"  # a sweep's trial: its point, state and result
PRUNED_FILE = "pruned"  # a sweep gave up on this trial
STAGES_FILE = "stages.json"  # the folders of the run's stages, so that those not yet begun are known
SUBMISSION_FOLDER = "slurm"
WEIGHTS = "*.safetensors"  # the container of every model and checkpoint
_REOPENED_FILE = ".reopened"  # the run has been given more to do since its result
_LOCK_FILE = ".lock"


def to_plain(value: Any) -> Any:
    """Settings or results as what JSON gives back."""
    return json.loads(msgspec.json.encode(value, enc_hook=str))


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(to_plain(value), indent=2).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: damaged ({error})") from error


def holds_work(folder: Path) -> bool:
    return any(folder.rglob(WEIGHTS))


def announce(folder: Path, stages: Iterable[Path]) -> None:
    write_json(folder / STAGES_FILE, [str(stage.relative_to(folder)) for stage in stages])


def pin_inputs(folder: Path, paths: Iterable[Path]) -> None:
    """Refuse to go on from a checkpoint when an input file has changed. Which files they are is up to the settings."""
    digests = {str(path): digest(path) for path in paths}
    stored = read_json(folder / INPUTS_FILE) if (folder / INPUTS_FILE).exists() else {}
    if any(folder.glob(WEIGHTS)):
        require_unchanged(stored, digests, folder)
    if stored != digests:
        write_json(folder / INPUTS_FILE, digests)


def require_unchanged(stored: dict[str, str], digests: dict[str, str], folder: Path) -> None:
    for path, now in digests.items():
        require(
            stored.get(path, now) == now,
            f"{path}: it has changed since the run in {folder} began; restore it, or use another --out",
        )


@contextmanager
def sole_writer(folder: Path, part: int | None = None) -> Iterator[None]:
    """Hold the lock of the folder, or of one part of a job array in it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # is_running holds it for an instant.
        held = _lock(folder / (_LOCK_FILE if part is None else f"{_LOCK_FILE}-{part}")).acquire(timeout=1)
    except Timeout:
        raise InputError(f"{folder}: another process is writing this run") from None
    with held:
        yield


def is_running(folder: Path) -> bool:
    return any(map(_is_held, folder.glob(f"{_LOCK_FILE}*")))


def is_busy(run: Path) -> bool:
    """Whether any process works in the run's folder or below it."""
    return any(map(_is_held, run.rglob(f"{_LOCK_FILE}*")))


def _lock(path: Path) -> FileLock:
    """The system frees it however the process ends. A soft lock would outlive a killed job, and block its requeue."""
    return FileLock(path, fallback_to_soft=False)


def _is_held(path: Path) -> bool:
    try:
        with _lock(path).acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # someone else's run, or one on a read-only disk
        return False


def is_finished(folder: Path) -> bool:
    return (folder / RESULT_FILE).exists() and not (folder / _REOPENED_FILE).exists()


def reopen(folder: Path) -> None:
    """Forget an earlier attempt's error. Its result stays until there is a new one, but no longer counts."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ERROR_FILE).unlink(missing_ok=True)
    if (folder / RESULT_FILE).exists():
        (folder / _REOPENED_FILE).touch()


def begin(folder: Path) -> None:
    """Clear what an earlier attempt left unfinished, and note the versions of this one."""
    reopen(folder)
    for abandoned in list(folder.rglob(".*.partial")):
        shutil.rmtree(abandoned) if abandoned.is_dir() else abandoned.unlink(missing_ok=True)
    versions = {distribution.name: distribution.version for distribution in distributions()}
    write_json(folder / VERSIONS_FILE, {"python": platform.python_version(), **dict(sorted(versions.items()))})


def finish(folder: Path, result: Any) -> None:
    write_json(folder / RESULT_FILE, result)
    (folder / _REOPENED_FILE).unlink(missing_ok=True)


def record_error(folder: Path, message: str) -> None:
    """Keep the first error: those of other ranks follow from it. A full disk must not hide it further."""
    with suppress(OSError), (folder / ERROR_FILE).open("x") as file:
        file.write(message.rstrip() + "\n")


def last_error(folder: Path) -> str | None:
    """The last line of the recorded error, which for a traceback names it."""
    path = folder / ERROR_FILE
    return (path.read_text().strip().splitlines() or ["unknown"])[-1] if path.exists() else None


def append_metrics(folder: Path, phase: str, step: int, steps: int, values: dict[str, float]) -> None:
    row = {"phase": phase, "step": step, "steps": steps, "time": round(time.time(), 1), **values}
    with (folder / METRICS_FILE).open("a") as metrics:
        metrics.write(json.dumps(row) + "\n")


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The rows that are whole: a full disk or a kill may have cut one short."""
    rows = []
    if (folder / METRICS_FILE).exists():
        for line in (folder / METRICS_FILE).read_text().splitlines():
            with suppress(ValueError):
                rows.append(json.loads(line))
    return rows
