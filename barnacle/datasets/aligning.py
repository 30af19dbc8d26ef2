"""An alignment from a file of unaligned relatives."""

from itertools import islice
from pathlib import Path

import numpy as np

from barnacle.errors import naming, require
from barnacle.io.dot_bracket import balanced_partners
from barnacle.io.files import stem
from barnacle.io.queries import Query
from barnacle.io.record import Record
from barnacle.io.sequences import read_sequences
from barnacle.rna.aligning import align_to_query
from barnacle.rna.alignment import Alignment
from barnacle.rna.alphabet import decode

MAX_SEQUENCES = 100_000


def read_unaligned(path: Path, query: str | Path | None = None) -> Alignment:
    """Along the query, which is the first sequence, the one of this name, or the one in this file.

    A sequence that is not related to it becomes a row of gaps. Gaps in the file are ignored.
    """
    wanted = None if query is None else Query.of(query)
    entries = list(islice(read_sequences(path, drop_gaps=True), MAX_SEQUENCES + 1))
    sequences = [entry.tokens for entry in entries]
    with naming(path):
        require(entries, "no sequences in it")
        require(len(entries) <= MAX_SEQUENCES, f"at most {MAX_SEQUENCES:,} sequences can be aligned; give a sample")
        if wanted and wanted.residues:
            own, name, structure = np.frombuffer(wanted.residues, np.uint8), wanted.text, ""
            sequences = [each for each in sequences if not np.array_equal(each, own)]
        else:
            row = wanted.find(Record([e.name for e in entries], list(map(decode, sequences))))[0] if wanted else 0
            own, name, structure = sequences.pop(row), entries[row].name, entries[row].structure
        partners = None
        if structure:
            require(len(structure) == len(own), f"the query has {len(own)} nt, but its structure {len(structure)}")
            partners = balanced_partners(structure)
    return Alignment(stem(path), align_to_query(own, sequences), partners, query_name=name)
