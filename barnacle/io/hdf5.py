"""HDF5 files that are whole or absent, and that carry a checksum on every dataset."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

from barnacle.errors import InputError, require
from barnacle.io.files import replacing

_CHUNK_BYTES = 2**16
_VERIFIED_BYTES = 2**24  # at a time
_LAYOUT = ("v110", "v110")  # the first whose chunk indices have checksums too


@contextmanager
def creating(path: Path, version: int) -> Iterator[h5py.Group]:
    """A new file, which takes its place only once it is whole. Its datasets get checksums, however they are made."""
    with replacing(path) as scratch, _Disk(scratch, "w+") as disk:
        with h5py.File(disk, "w", libver=_LAYOUT) as file:
            file.attrs["format"] = version
            yield _NewGroup(file["/"].id, disk)
        disk.raise_failure()


def growing(
    file: h5py.Group, name: str, dtype: DTypeLike, row: tuple[int, ...] = (), chunk: int = 2**12
) -> h5py.Dataset:
    return file.create_dataset(name, (0, *row), dtype, maxshape=(None, *row), chunks=(chunk, *row))


def append(dataset: h5py.Dataset, values: NDArray) -> int:
    """Returns where the values begin."""
    start = len(dataset)
    dataset.resize(start + len(values), axis=0)
    dataset[start:] = values
    return start


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """An open file. What HDF5 cannot read within the block becomes an error that names the file as damaged."""
    with _naming_damage(path), h5py.File(path, locking=False) as file:
        yield file


def verify(path: Path) -> None:
    """Read all of a file, so that every checksum is checked."""

    def read_through(_: str, dataset: h5py.HLObject) -> None:
        dict(dataset.attrs)
        if isinstance(dataset, h5py.Dataset) and dataset.shape and dataset.size:
            rows = max(1, _VERIFIED_BYTES * len(dataset) // dataset.nbytes)
            for start in range(0, len(dataset), rows):
                dataset[start : start + rows]

    with reading(path) as file:
        dict(file.attrs)
        file.visititems(read_through)


class Datasets:
    """A file's datasets, opened at the first read. They do not pickle, so a loader's worker opens its own."""

    def __init__(self, path: Path, version: int) -> None:
        self.path, self.version = path, version

    def __getitem__(self, name: str) -> h5py.Dataset:
        return self._opened[name]

    def __contains__(self, name: str) -> bool:
        return name in self._opened

    def __reduce__(self) -> tuple[type, tuple[Path, int]]:
        return Datasets, (self.path, self.version)

    @cached_property
    def _opened(self) -> dict[str, h5py.Dataset]:
        with _naming_damage(self.path):
            file = h5py.File(self.path, locking=False)
            later = file.attrs["format"] > self.version
            require(not later, f"{self.path}: it comes from a later BARNACLE; upgrade to open it")
            return {name: _StoredDataset(file[name].id, self.path) for name in file}


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError, UnicodeError) as error:  # h5py's kinds, by where the damage lies
        if getattr(error, "errno", None):  # the system's own, such as a missing file
            raise
        raise InputError(f"{path}: the file is damaged ({error}); delete it, and it is made again") from error


class _StoredDataset(h5py.Dataset):
    def __init__(self, identifier: h5py.h5d.DatasetID, path: Path) -> None:
        super().__init__(identifier, readonly=True)
        self._path = path

    def __getitem__(self, *selection: Any, **options: Any) -> Any:
        with _naming_damage(self._path):
            return super().__getitem__(*selection, **options)


class _Disk(io.FileIO):
    """Hides a failed write from HDF5, which cannot close a file after one, and crashes.

    What could not be written stays in memory, where HDF5 can read it back, until `raise_failure` ends the work.
    """

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self._failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def write(self, content: Any) -> int:
        start, view = self.tell(), memoryview(content)
        try:
            written = 0
            while written < len(view) and not self._failure:
                written += super().write(view[written:])
        except OSError as error:
            self._failure = error
        if self._failure:
            self._unwritten.append((start, bytes(view)))
        return len(view)

    def readinto(self, buffer: Any) -> int:
        start, view = self.tell(), memoryview(buffer)
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for offset, content in self._unwritten:
            low, high = max(start, offset), min(start + len(view), offset + len(content))
            if low < high:
                view[low - start : high - start] = content[low - offset : high - offset]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return 0


class _NewDataset(h5py.Dataset):
    def __init__(self, identifier: h5py.h5d.DatasetID, disk: _Disk) -> None:
        super().__init__(identifier)
        self._disk = disk

    def __setitem__(self, selection: Any, values: Any) -> None:
        super().__setitem__(selection, values)
        self._disk.raise_failure()


class _NewGroup(h5py.Group):
    """`group[name] = values` also goes through `create_dataset`."""

    def __init__(self, identifier: h5py.h5g.GroupID, disk: _Disk) -> None:
        super().__init__(identifier)
        self._disk = disk

    def create_group(self, name: str) -> h5py.Group:
        return _NewGroup(super().create_group(name).id, self._disk)

    def create_dataset(
        self, name: str | None, shape: Any = None, dtype: Any = None, data: Any = None, **options: Any
    ) -> h5py.Dataset:
        if data is not None:
            data = np.asarray(data, dtype)
            if data.dtype.kind in "OU":  # strings of varying length would lie outside the checksums
                data = np.char.encode(data.astype(str))
                data = data.astype(h5py.string_dtype(length=data.itemsize))
            shape, dtype = data.shape, data.dtype
        if not shape:  # a scalar has no chunks, so it goes in the header, which has a checksum
            options["dcpl"] = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            options["dcpl"].set_layout(h5py.h5d.COMPACT)
        elif "maxshape" in options or all(shape):
            options = {"chunks": _chunk(shape, np.dtype(dtype).itemsize), "fletcher32": True} | options
        dataset = super().create_dataset(name, shape, dtype, data, **options)
        self._disk.raise_failure()
        return _NewDataset(dataset.id, self._disk)


def _chunk(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Whole rows where they fit. Chunks are of even size, because the last is stored in full."""
    room, chunk = max(1, _CHUNK_BYTES // itemsize), list[int]()
    for size in reversed(shape):
        size = max(1, int(size))
        chunk.insert(0, math.ceil(size / math.ceil(size / room)))
        room = max(1, room // size)
    return tuple(chunk)
