"""Output files. A file that BARNACLE did not write, or that was modified since, is never replaced or moved.

The SHA-256 of each output NAME is recorded beside it in `.NAME.barnacle`. One checksum file per output needs no lock,
so the tasks of a job array, or several users, can write into one directory.
"""

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from barnacle.errors import require
from barnacle.io.files import digest, file_name, is_file, name_write_errors, replacing


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None] = ()) -> None:
    """Raise `InputError` before the work if `create_output` would reject one of `outputs`.

    Two outputs that are one file are rejected too, as is an output that is one of `inputs` under any name or link.
    An input may also be text, such as a sequence. None stands for an option that was not given.
    """
    input_paths = [Path(path) for path in inputs if path is not None and is_file(path)]
    targets = set[Path]()
    for path in outputs:
        if path is None or _is_stream(path):
            continue
        require(path.resolve() not in targets, f"{path} is given for two outputs; choose another path for one")
        targets.add(path.resolve())
        for input_path in input_paths if path.exists() else ():
            require(not path.samefile(input_path), f"writing {path} would replace the input {input_path}")
        _require_replaceable(path, _matches_checksum_file)


@contextmanager
def create_output(path: Path, is_unmodified: Callable[[Path], bool] | None = None) -> Iterator[Path]:
    """Yield a temporary path whose content atomically replaces `path` when the block ends without an exception.

    Args:
        path: A symbolic link is followed. A pipe, a device or standard output receives a copy of the content.
        is_unmodified: Tells whether an existing file is an unmodified output, for a caller that records checksums
            itself. By default the checksum file is read and updated.

    Raises:
        InputError: `path` exists, is not empty, and is not an unmodified output.
    """
    if _is_stream(path):
        with TemporaryDirectory() as directory:
            yield (temporary_path := Path(directory, "output"))
            _copy_to_stream(temporary_path, path)
        return
    target = path.resolve() if path.is_symlink() else path
    with replacing(target) as temporary_path:
        yield temporary_path
        _require_replaceable(path, is_unmodified or _matches_checksum_file)
        if is_unmodified is None and (checksum := digest(temporary_path)) not in _read_checksums(target):
            # Appended before the rename, so that the file is listed after a crash or a race with another writer.
            with _get_checksum_path(target).open("a") as checksum_file:
                checksum_file.write(f"\n{checksum}")


def write_output(path: Path, content: bytes) -> None:
    """Write `content` to `path` through `create_output`."""
    with create_output(path) as temporary_path:
        temporary_path.write_bytes(content)


def _require_replaceable(path: Path, is_unmodified: Callable[[Path], bool]) -> None:
    """An empty file, such as one from `mktemp`, has no content to lose."""
    require(not path.is_dir(), f"{path} is a directory; give the path of a file")
    require(
        not path.exists() or path.stat().st_size == 0 or is_unmodified(path),
        f"{path} exists and is not an unmodified output of barnacle; move or delete it, or choose another path",
    )


def _matches_checksum_file(path: Path) -> bool:
    checksums = _read_checksums(path.resolve())
    return bool(checksums) and digest(path) in checksums


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f".{file_name(path.name)}.barnacle")


def _read_checksums(path: Path) -> list[str]:
    """The checksums of all contents that were written to `path`."""
    try:
        return _get_checksum_path(path).read_text(errors="replace").split()
    except FileNotFoundError:
        return []


def _is_stream(path: Path) -> bool:
    return path.exists() and (not (path.is_file() or path.is_dir()) or _find_standard_descriptor(path) is not None)


def _find_standard_descriptor(path: Path) -> int | None:
    """1 or 2 if `path` is standard output or standard error, which the shell may have redirected to a regular file."""
    for descriptor in (1, 2):
        with suppress(OSError):  # the descriptor is closed
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _copy_to_stream(source: Path, path: Path) -> None:
    """Opening /dev/stdout again would truncate a file that it is redirected to, so its descriptor is used."""
    descriptor = _find_standard_descriptor(path)
    sys.stdout.flush()
    with (
        name_write_errors(path, path),
        source.open("rb") as content,
        open(descriptor or path, "wb", closefd=descriptor is None) as stream,
    ):
        shutil.copyfileobj(content, stream)
