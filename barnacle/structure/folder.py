"""Writing the files of one result, which share a name, so that they never mix with another result's.

A JSON record identifies the result and lists the SHA-256 of each file, which tells outputs from a user's files.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from barnacle.display import say
from barnacle.errors import InputError
from barnacle.io.files import digest, is_file
from barnacle.io.outputs import create_output

RECORD_ENDING = ".prediction.json"
SUMMARY_ENDING = ".summary.tsv"
_ARCHIVE_DIRECTORY = "earlier"
_RECORD_CHECKSUM_KEY = "record_sha256"

Content = bytes | Callable[[Path], object]  # a callable writes a large file to the given path


class _Record(NamedTuple):
    identity: dict[str, Any]
    checksums: dict[str, str]  # by file name


def place_files(
    output_directory: Path,
    name: str,
    contents: Mapping[str, Content],
    identity: Mapping[str, Any],
    inputs: Collection[Path] = (),
    record_suffix: str = RECORD_ENDING,
) -> dict[str, Path]:
    """Write `contents`, keyed by suffix, as NAME.SUFFIX: all files or none. Return their paths by suffix.

    If the record of `name` has another `identity`, its unmodified files move to a directory of their own. Any other
    file, and any of `inputs`, stays as it is, and the output is written as NAME.predicted.SUFFIX instead.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    inputs = [path for path in inputs if is_file(path)]

    def list_candidates(suffix: str) -> tuple[Path, Path]:
        return output_directory / f"{name}{suffix}", output_directory / f"{name}.predicted{suffix}"

    def may_be_output(path: Path) -> bool:
        return path.is_file() and not path.is_symlink() and not any(map(path.samefile, inputs))

    with FileLock(output_directory / ".barnacle.lock", mode=0o666), ExitStack() as pending:
        unmodified: dict[Path, str] = {}
        record_paths, is_same_result = [], False
        for record_path in filter(may_be_output, list_candidates(record_suffix)):
            if record := _read_record(record_path):
                record_paths, is_same_result = [record_path], record.identity == json.loads(json.dumps(identity))
                unmodified = {
                    path: checksum
                    for file_name, checksum in record.checksums.items()
                    if file_name.startswith(f"{name}.") and may_be_output(path := output_directory / file_name)
                    if digest(path) == checksum
                }
                break
        earlier_paths = [*unmodified, *record_paths]  # the record moves last
        paths = {suffix: _choose_path(*list_candidates(suffix), earlier_paths) for suffix in contents}
        record_path = record_paths[0] if record_paths else _choose_path(*list_candidates(record_suffix), ())

        checksums = {path.name: checksum for path, checksum in unmodified.items() if is_same_result}
        for suffix, content in contents.items():
            temporary_path = pending.enter_context(create_output(paths[suffix], earlier_paths.__contains__))
            if isinstance(content, bytes):
                temporary_path.write_bytes(content)
            else:
                content(temporary_path)
            checksums[paths[suffix].name] = digest(temporary_path)
        # The last context is renamed first, so a crash leaves no output that the record lacks.
        temporary_path = pending.enter_context(create_output(record_path, earlier_paths.__contains__))
        temporary_path.write_bytes(_serialize_record({**identity, "files": checksums}))
        if earlier_paths and not is_same_result:
            say(f"the earlier files named {name} are now in {_archive_files(earlier_paths, output_directory, name)}")
    for suffix, path in paths.items():
        if path != (default_path := list_candidates(suffix)[0]):
            say(f"{default_path} is your own file and stays as it is; the prediction is {path}")
    return paths


def _choose_path(default_path: Path, fallback_path: Path, replaceable_paths: Collection[Path]) -> Path:
    for path in (default_path, fallback_path):
        if path in replaceable_paths or not path.exists(follow_symlinks=False):
            return path
    raise InputError(f"{default_path} and {fallback_path} are both your own files; move one, or choose another --out")


def _serialize_record(fields: Mapping[str, Any]) -> bytes:
    checksum = hashlib.sha256(json.dumps(fields).encode()).hexdigest()
    return json.dumps({**fields, _RECORD_CHECKSUM_KEY: checksum}, indent=2).encode()


def _read_record(path: Path) -> _Record | None:
    """None for a file that is not a record, or that was modified. Records of earlier releases have no checksum."""
    content = path.read_bytes()
    try:
        fields = dict(json.loads(content))
        has_checksum = fields.pop(_RECORD_CHECKSUM_KEY, None) is not None
        if content != (_serialize_record(fields) if has_checksum else json.dumps(fields, indent=2).encode()):
            return None
        checksums = {name: checksum for name, checksum in fields.pop("files").items() if Path(name).name == name}
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    return _Record(fields, checksums)


def _archive_files(paths: Collection[Path], output_directory: Path, name: str) -> Path:
    directories = (output_directory / _ARCHIVE_DIRECTORY / f"{name}.{number}" for number in count(1))
    archive_directory = next(directory for directory in directories if not directory.exists())
    archive_directory.mkdir(parents=True)
    for path in paths:
        path.rename(archive_directory / path.name)
    return archive_directory
