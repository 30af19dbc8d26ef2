"""HDF5 shards: the features and labels of one family's pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import h5py
import numpy as np
from numpy.typing import NDArray

from barnacle.contacts.extractor import Extractor
from barnacle.contacts.labels import read_labelled
from barnacle.io.cache import CachedFile
from barnacle.io.families import Family
from barnacle.io.hdf5 import append, growing, reading
from barnacle.model.precision import exact_fp32
from barnacle.rna.rows import Pool

_READ_PAIRS = 2**15
_CHUNK_PAIRS = 2**9
_CENTRAL = 0.25  # the least weight of a pair in a long chain's window that is learned from


@dataclass(frozen=True)
class Shard(CachedFile):
    def labels(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_], int]:
        """Which pairs are contacts, which lie in a helix, and the query's length."""
        with reading(self.path) as file:
            return file["contacts"][:], file["helix"][:], int(file.attrs["length"])

    def blocks(self) -> Iterator[tuple[slice, NDArray[np.float16]]]:
        with reading(self.path) as file:
            stored = file["features"]
            for start in range(0, len(stored), _READ_PAIRS):
                rows = slice(start, start + _READ_PAIRS)
                yield rows, stored[rows]


@exact_fp32()
def write_shard(extractor: Extractor, family: Family, depth: int | None, cutoff: float, file: h5py.Group) -> None:
    """From the alignment's first `depth` rows, and without the hint that its own secondary structure would be."""
    alignment, labels = read_labelled(family, cutoff)
    alignment = replace(alignment, tokens=alignment.tokens[:depth], partners=None)
    file.attrs.update(family=family.name, length=alignment.length)
    file["feature_names"] = extractor.names
    features = growing(file, "features", np.float16, (len(extractor.names),), _CHUNK_PAIRS)
    contacts, helix = growing(file, "contacts", bool), growing(file, "helix", bool)
    for window, _, _, blocks in extractor.read(alignment, Pool.of(alignment.tokens)):
        central = window.weights() >= _CENTRAL
        for block in blocks:
            i, j = window.positions[block.i], window.positions[block.j]
            kept = labels.scored[i, j] & central[block.i, block.j]
            append(features, block.features[kept])
            append(contacts, labels.contacts[i, j][kept])
            append(helix, labels.helix[i, j][kept])
