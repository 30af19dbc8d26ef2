"""Profiles in HDF5, grouped by sequence. Only a few numbers for each profile are ever in memory."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import batched
from pathlib import Path

import h5py
import numpy as np
from numpy.lib.recfunctions import require_fields
from numpy.typing import NDArray

from barnacle.errors import require
from barnacle.io.hdf5 import Datasets, append, creating, growing
from barnacle.io.profiles import Profile
from barnacle.rna.alphabet import Tokens
from barnacle.rna.probing import DEFAULT_REAGENTS

FORMAT_VERSION = 1
_INDEX = np.dtype(
    [
        ("start", "i8"),
        ("sequence", "u8"),
        ("run", "u8"),
        ("signal", "f4"),
        ("length", "i4"),
        ("reagent", "i1"),
        ("passes", "?"),
        ("run_is_guessed", "?"),
    ]
)
_MOST_REAGENTS = 16


def short_hash(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def write_store(path: Path, profiles: Iterable[Profile], reagents: Sequence[str] = DEFAULT_REAGENTS) -> None:
    with creating(path, FORMAT_VERSION) as file:
        fill_store(file, profiles, reagents)


def fill_store(file: h5py.Group, profiles: Iterable[Profile], reagents: Sequence[str]) -> None:
    """Reagents are numbered in this order, and any others after them as they come."""
    tokens, values = growing(file, "tokens", np.uint8), growing(file, "values", np.float32)
    index, numbers = growing(file, "index", _INDEX), {name: number for number, name in enumerate(reagents)}

    def entry(profile: Profile) -> tuple:
        hashes = short_hash(profile.tokens.tobytes()), short_hash(profile.run.encode(errors="replace"))
        reagent = numbers.setdefault(profile.reagent, len(numbers))
        require(reagent < _MOST_REAGENTS, f"the profiles name over {_MOST_REAGENTS} reagents: {', '.join(numbers)}")
        return 0, *hashes, profile.signal_to_noise, len(profile.tokens), reagent, profile.passes, profile.run_is_guessed

    for chunk in batched(profiles, 1024):
        rows = np.array(list(map(entry, chunk)), _INDEX)
        append(values, np.concatenate([profile.values for profile in chunk]))
        first = append(tokens, np.concatenate([profile.tokens for profile in chunk]))
        rows["start"] = first + rows["length"].cumsum() - rows["length"]
        append(index, rows)
    file["reagents"] = list(numbers)


class Store:
    """Sequences are numbered in the order of their hashes, which is as good as random and the same for any file."""

    def __init__(self, path: Path) -> None:
        self.path, self._datasets = path, Datasets(path, FORMAT_VERSION)
        named = "reagents" in self._datasets
        self.reagents: tuple[str, ...] = tuple(self._datasets["reagents"].asstr()[:]) if named else DEFAULT_REAGENTS
        self.index: NDArray = require_fields(self._datasets["index"][:], _INDEX)  # those that it lacks are zero
        self.index = self.index[np.argsort(self.index["sequence"], kind="stable")]
        self.hashes, self.firsts = np.unique(self.index["sequence"], return_index=True)
        self.lengths: NDArray = self.index["length"][self.firsts]

    def __len__(self) -> int:
        return len(self.firsts)

    def tokens(self, sequence: int) -> Tokens:
        start = self.index["start"][self.firsts[sequence]]
        return self._datasets["tokens"][start : start + self.lengths[sequence]]

    def rows(self, sequence: int) -> slice:
        """Its profiles in the index."""
        return slice(self.firsts[sequence], self.firsts[sequence + 1] if sequence + 1 < len(self) else len(self.index))

    def values(self, sequence: int) -> NDArray[np.float32]:
        """[profiles, length]."""
        stored, length = self._datasets["values"], self.lengths[sequence]
        return np.stack([stored[start : start + length] for start in self.index["start"][self.rows(sequence)]])
