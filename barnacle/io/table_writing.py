"""Writing tables with polars: escaping spreadsheet formulas, and reporting write errors."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import polars as pl

_FORMULA = r"^([=+\-@\t\r])"


def inert(text: str) -> str:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{text}" if re.match(_FORMULA, text) else text


def inert_cells(frame: pl.DataFrame) -> pl.DataFrame:
    texts = [name for name, dtype in frame.schema.items() if dtype == pl.String]
    return frame.with_columns(pl.col(texts).str.replace(_FORMULA, "'$1"))


@contextmanager
def open_for_polars(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` for writing, so that a failed write raises its own `OSError`.

    polars replaces that error by one without the errno, and for Parquet by a `ComputeError` that may omit the cause.
    """
    with path.open("wb") as file:
        writer = _ErrorRecordingWriter(file)
        try:
            yield cast("IO[bytes]", writer)
        finally:
            if writer.error:
                raise writer.error


class _ErrorRecordingWriter(io.RawIOBase):
    """It has no file descriptor, which polars would write to directly."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.error: OSError | None = None

    def write(self, content: Any) -> int:
        try:
            return self.file.write(content)
        except OSError as error:
            self.error = error
            raise
