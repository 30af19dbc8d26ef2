"""Files that are named by a digest of all that made them, so that a stale one is never found."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from barnacle.errors import InputError
from barnacle.io import hdf5


@dataclass(frozen=True)
class CachedFile:
    """An HDF5 file that records its recipe."""

    path: Path
    recipe: str  # JSON

    def is_whole(self) -> bool:
        """False for a file that is absent or damaged. It reads the whole file."""
        try:
            hdf5.verify(self.path)
            with hdf5.reading(self.path) as file:
                return file.attrs.get("recipe") == self.recipe
        except (FileNotFoundError, InputError):
            return False

    @contextmanager
    def creating(self, version: int) -> Iterator[h5py.Group]:
        with hdf5.creating(self.path, version) as file:
            file.attrs["recipe"] = self.recipe
            yield file

    def ensure(self, version: int, write: Callable[[h5py.Group], None]) -> Path:
        """Write the file unless it is there and whole."""
        if not self.is_whole():
            with self.creating(version) as file:
                write(file)
        return self.path


def cached_file(folder: Path, recipe: Any) -> CachedFile:
    """`recipe` is everything that the content depends on, as plain values."""
    text = json.dumps(recipe, sort_keys=True)
    return CachedFile(folder / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}.h5", text)
