"""A tokenised corpus in HDF5. Only its index is ever in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from barnacle.datasets.public import HELD_OUT
from barnacle.datasets.splits import identifiers, with_alignments
from barnacle.errors import require
from barnacle.io.alignments import read_alignment, read_alignments
from barnacle.io.families import TRAIN, read_families
from barnacle.io.hdf5 import Datasets, append, creating, growing
from barnacle.rna.alignment import Alignment
from barnacle.rna.alphabet import GAP
from barnacle.rna.similarity import Sequences

CORPUS_FILE = "corpus.h5"
FORMAT_VERSION = 1
NO_STRUCTURE = -1
_INDEX = np.dtype([(name, np.int64) for name in ("tokens", "partners", "depth", "length", "longest_row")])
_READ_WHOLE = 2**18  # tokens; beyond this, reading single rows is quicker


def permitted_alignments(paths: Sequence[Path], lists: Sequence[Path], hold_out_benchmark: bool) -> Iterator[Alignment]:
    """The files' alignments, less what would flatter a later evaluation or cross-validation on the family lists.

    One that has the name of a test or overlap family, or resembles its query, is left out. One that is known in the
    same way as a train family loses its consensus structure.
    """
    families = [family for path in lists for family in read_families([path])]  # lists may share names
    left_out = {*(HELD_OUT if hold_out_benchmark else ()), *identifiers([f for f in families if f.split != TRAIN])}
    labelled = set(identifiers(families))
    queries = [
        (family.split, read_alignment(family.alignment).tokens[0].copy()) for family in with_alignments(families)
    ]
    reserved = Sequences([query for split, query in queries if split != TRAIN])
    training = Sequences([query for split, query in queries if split == TRAIN])
    for path in paths:
        for alignment in read_alignments(path):
            names = {alignment.name, alignment.accession}
            if names & left_out or reserved.any_in(alignment.tokens):
                continue
            hidden = alignment.partners is not None and (names & labelled or training.any_in(alignment.tokens))
            yield replace(alignment, partners=None) if hidden else alignment


def write_corpus(path: Path, alignments: Iterable[Alignment]) -> None:
    with creating(path, FORMAT_VERSION) as file:
        tokens, partners = growing(file, "tokens", np.uint8, chunk=2**14), growing(file, "partners", np.int32)
        names, index = [], []
        for alignment in alignments:
            residues = (alignment.tokens != GAP).sum(axis=1)
            rows = alignment.tokens[residues > 0]  # any row may be drawn as the query
            if len(rows):
                structure = NO_STRUCTURE if alignment.partners is None else append(partners, alignment.partners)
                index.append((append(tokens, rows.ravel()), structure, *rows.shape, residues.max()))
                names.append(alignment.accession or alignment.name)
        require(len(names) >= 2, f"the corpus has {len(names)} usable families; training and validation need two")
        file["index"] = np.array(index, _INDEX)
        file["names"] = np.array(names, h5py.string_dtype())


class Corpus:
    def __init__(self, path: Path) -> None:
        self.path, self._datasets = path, Datasets(path, FORMAT_VERSION)
        self.index: NDArray = self._datasets["index"][:]
        self.names: list[str] = self._datasets["names"].asstr()[:].tolist()

    def read(self, family: int, rows: NDArray[np.integer]) -> Alignment:
        start, _, depth, length, _ = self.index[family].tolist()
        stored = self._datasets["tokens"]
        if depth * length <= _READ_WHOLE:
            tokens = stored[start : start + depth * length].reshape(depth, length)[rows]
        else:
            tokens = np.stack([stored[start + row * length : start + (row + 1) * length] for row in rows])
        return Alignment(self.names[family], tokens, self.partners(family))

    def partners(self, family: int) -> NDArray[np.int32] | None:
        _, start, _, length, _ = self.index[family].tolist()
        return None if start == NO_STRUCTURE else self._datasets["partners"][start : start + length]
