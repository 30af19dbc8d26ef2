"""Opening users' text files, and writing files that are either whole or absent."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TextIO
from uuid import uuid4

from xopen import xopen

from barnacle.errors import InputError, require
from barnacle.io.limits import MAX_LINE, MAX_WHOLE_BYTES

WORKBOOK_ENDINGS = (".xlsx", ".xlsm", ".ods")
_COMPRESSION_ENDINGS = (".gz", ".bz2", ".xz", ".zst")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """UTF-8 text, compressed or not; `-` is standard input."""
    try:
        # Names and comments may hold other bytes, as Rfam's do. Escaped, two such names stay two.
        with xopen(str(path), "rt", encoding="utf-8-sig", errors="backslashreplace", threads=0) as text:
            yield text
    except InputError:
        raise
    except Exception as error:  # each decompressor has its own kind
        raise InputError(getattr(error, "strerror", None) or f"damaged compressed file ({error})") from error


def read_lines(path: Path) -> Iterator[str]:
    with open_text(path) as text:
        for line in iter(partial(text.readline, MAX_LINE), ""):
            if len(line) >= MAX_LINE:
                raise InputError(f"a line reaches the limit of {MAX_LINE:,} characters")
            yield line


def read_text(path: Path) -> str:
    """For a format that its library parses whole."""
    with open_text(path) as text:
        content = text.read(MAX_WHOLE_BYTES + 1)
    require(len(content) <= MAX_WHOLE_BYTES, f"it is larger than the limit of {MAX_WHOLE_BYTES >> 20} MiB")
    return content


def first_line(path: Path) -> tuple[str, Iterator[str] | None]:
    """The first line that is neither blank nor a comment, and all the lines. A table that is not text has none.

    The file is opened once, because a pipe cannot be opened again.
    """
    if path.suffix.lower() in (".parquet", *WORKBOOK_ENDINGS):
        return "", None
    lines, head, size = read_lines(path), [], 0
    for line in lines:
        head.append(line)
        if line.strip() and not line.startswith(("#", ";")):
            return line.strip(), chain(head, lines)
        size += len(line)
        require(size < MAX_LINE, f"its first {MAX_LINE:,} characters are all blank or comments")
    raise InputError("the file is empty")


def is_file(text: str | Path) -> bool:
    """Also for text that is too long to be a path."""
    return os.path.isfile(text)  # noqa: PTH113


def stem(path: Path) -> str:
    """A file's name less its format and compression endings."""
    if str(path) == "-":
        return "stdin"
    return Path(path.stem).stem if path.suffix.lower() in _COMPRESSION_ENDINGS else path.stem


def file_name(name: str) -> str:
    """A name from a user's file, made safe to stand in a folder."""
    return re.sub(r'[/\\:*?"<>|\x00-\x1f]|^\.', "_", name).encode(errors="replace")[:200].decode(errors="ignore")


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def name_write_errors(path: Path, written_path: Path) -> Iterator[None]:
    """Report a system error on `written_path`, or one without a file name such as a full disk, as one on `path`."""
    try:
        yield
    except OSError as error:
        if error.errno and str(error.filename or written_path) == str(written_path):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` once it is complete and on disk.

    It replaces any file, so it is for run and cache directories. A path that a user names goes to `create_output`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid4().hex}.partial")
    try:
        with name_write_errors(path, temporary_path):
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)
