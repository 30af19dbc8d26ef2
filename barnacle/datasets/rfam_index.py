"""Rfam's seeds and their profiles in one cached file, and the search of a sequence against them."""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import h5py
import numpy as np
from numpy.typing import NDArray
from pyhmmer import plan7

from barnacle.datasets.public import cache_folder
from barnacle.display import say
from barnacle.errors import require
from barnacle.io.alignments import read_alignments
from barnacle.io.cache import cached_file
from barnacle.io.files import digest
from barnacle.io.hdf5 import Datasets
from barnacle.rna.alignment import UNPAIRED, Alignment
from barnacle.rna.alphabet import GAP, Tokens
from barnacle.rna.columns import OTHER, base_states, spread_rows
from barnacle.rna.hmm import ALPHABET, Profile, sequence_block

FORMAT_VERSION = 1
_ROWS = 2048  # of a family
_SPANS = np.dtype([(name, np.int64) for name in ("nodes", "tokens", "columns")])
_UNITS_PER_BIT = 8  # of the filter's integer scores
_CANDIDATES, _CANDIDATES_PER_NT = 200, 2  # families that pass the filter


class Hit(NamedTuple):
    family: int
    bits: float
    e_value: float  # of this stretch, among all families
    residues: range
    nodes: range
    family_nodes: int


class RfamIndex:
    def __init__(self, path: Path) -> None:
        self._datasets = Datasets(path, FORMAT_VERSION)
        self._starts: NDArray = self._datasets["starts"][:]  # [families + 1]
        self.names: list[str] = self._datasets["names"].asstr()[:].tolist()
        self.accessions: list[str] = self._datasets["accessions"].asstr()[:].tolist()

    @classmethod
    def of(cls, rfam: Path) -> Self:
        """From the user's cache, where it is built for each version of the file. Rfam's own folder is only read."""

        def write(file: h5py.Group) -> None:
            say(f"indexing {rfam} for the search; this is done once, and takes a few seconds")
            _write_index(file, rfam)

        recipe = ["rfam index", FORMAT_VERSION, digest(rfam)]
        try:
            return cls(cached_file(cache_folder() / "rfam", recipe).ensure(FORMAT_VERSION, write))
        except OSError as error:  # as in a container whose home is read-only
            say(
                f"cannot keep the index in {cache_folder()} ({error.strerror}); set BARNACLE_CACHE to a folder of yours"
            )
            with tempfile.TemporaryDirectory() as scratch:  # the open file outlives its name
                return cls(cached_file(Path(scratch), recipe).ensure(FORMAT_VERSION, write))

    def seed(self, family: int) -> Alignment:
        first, last = self._starts[family : family + 2]
        partners = self._datasets["partners"][first["columns"] : last["columns"]]
        tokens = self._datasets["tokens"][first["tokens"] : last["tokens"]].reshape(-1, len(partners))
        return Alignment(self.names[family], tokens, partners, self.accessions[family])

    def hits(self, sequence: Tokens, e_value: float) -> list[Hit]:
        """The stretches that fit a family's profile with at most this E-value, best first."""
        families, block, found = len(self.names), sequence_block([sequence]), []
        pipeline = plan7.Pipeline(
            ALPHABET, Z=families, domZ=families, E=e_value, domE=e_value, F1=0.3, F2=0.05, F3=0.01
        )
        for family in self._candidates(sequence).tolist():
            pipeline.clear()
            profile = self._profile(family)
            for hit in pipeline.search_hmm(profile.hmm("family"), block).reported:
                for domain in hit.domains.reported:
                    span = domain.alignment
                    residues, nodes = range(span.target_from - 1, span.target_to), range(span.hmm_from - 1, span.hmm_to)
                    found.append(Hit(family, domain.score, domain.i_evalue, residues, nodes, len(profile.columns)))
        return sorted(found, key=lambda hit: (hit.e_value, -hit.bits))

    def _candidates(self, sequence: Tokens) -> NDArray[np.intp]:
        """The families with the best ungapped matches. Making HMMER's profiles of all would take five times as long."""
        starts, length = self._starts["nodes"], len(sequence)
        wanted = _CANDIDATES + _CANDIDATES_PER_NT * length
        if wanted >= len(self.names) / 2:
            return np.arange(len(self.names))
        diagonals, best, zeros = (np.zeros(starts[-1] + extra, np.int16) for extra in (length, 0, 0))
        for position, base in enumerate(base_states(sequence).tolist()):
            if base != OTHER:
                ending = diagonals[length - position :][: starts[-1]]  # the best sum that ends at each node
                ending += self._scores[base]
                np.maximum(ending, zeros, out=ending)
                np.maximum(best, ending, out=best)
        bits = np.maximum.reduceat(best, starts[:-1]) / _UNITS_PER_BIT - np.log2(np.diff(starts)) / 2
        return np.argsort(-bits, kind="stable")[:wanted]

    def _profile(self, family: int) -> Profile:
        nodes = self._nodes[slice(*self._starts["nodes"][family : family + 2])].astype(float)
        return Profile(np.arange(len(nodes) - 1), nodes[1:, :OTHER], nodes[:, OTHER:])

    @cached_property
    def _nodes(self) -> NDArray[np.float16]:
        return self._datasets["nodes"][:]

    @cached_property
    def _scores(self) -> NDArray[np.int16]:
        return self._datasets["scores"][:].astype(np.int16)


def _write_index(file: h5py.Group, rfam: Path) -> None:
    """A family's nodes are its start, which emits nothing, and then its profile's: emissions, then transitions."""
    names, accessions, nodes, tokens, partners = [], [], [], [], []
    for seed in read_alignments(rfam):
        if (seed.tokens != GAP).any():
            profile = Profile.of(seed.tokens)
            nodes.append(np.hstack([np.vstack([np.zeros(OTHER), profile.emissions]), profile.transitions], dtype="f2"))
            tokens.append(spread_rows(seed.tokens, _ROWS).ravel())
            partners.append(np.full(seed.length, UNPAIRED, np.int32) if seed.partners is None else seed.partners)
            names.append(seed.name)
            accessions.append(seed.accession)
    require(names, f"{rfam}: no families in it")
    starts = np.zeros(len(names) + 1, _SPANS)
    for name, parts in {"nodes": nodes, "tokens": tokens, "columns": partners}.items():
        starts[name][1:] = np.cumsum(list(map(len, parts)))
    file["names"], file["accessions"], file["starts"] = names, accessions, starts
    file["tokens"], file["partners"] = np.concatenate(tokens), np.concatenate(partners)
    file["nodes"] = joined = np.concatenate(nodes)
    odds = OTHER * joined[:, :OTHER].T.astype(np.float32)
    file["scores"] = np.rint(_UNITS_PER_BIT * np.log2(odds.clip(2**-15))).astype(np.int8)
