"""Which row of an alignment is the query."""

from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Self

from barnacle.errors import InputError, naming, require
from barnacle.io.fasta import fasta_entries
from barnacle.io.fasta_conversion import peek_sequence_file
from barnacle.io.files import is_file
from barnacle.io.record import Record
from barnacle.rna.alphabet import GAP, INVALID, encode, spells_rna

_GAP = bytes([GAP])


@dataclass(frozen=True)
class Query:
    """A row's name, or a sequence that some row holds."""

    text: str
    residues: bytes = b""  # as tokens

    @classmethod
    def of(cls, text: str | Path) -> Self:
        if not is_file(text):
            return cls(str(text))
        with naming(text):
            first, lines = peek_sequence_file(Path(text))
            require(first.startswith(">") or spells_rna(first), "the query's file must be FASTA")
            assert lines
            entries = list(islice(fasta_entries(lines if first.startswith(">") else chain([">"], lines)), 2))
            require(len(entries) == 1, "the query's file must have one sequence, not several")
            residues = _residues(entries[0].letters)
            require(residues and INVALID not in residues, "the query is not an RNA sequence")
        return cls(str(text), residues)

    def find(self, record: Record) -> tuple[int, slice]:
        """The row, and which of its residues are the query."""
        if not self.residues:
            return self._named(record), slice(None)
        part = None
        for row, residues in enumerate(map(_residues, record.rows)):
            if residues == self.residues:
                return row, slice(None)
            if part is None and (start := residues.find(self.residues)) >= 0:
                part = row, slice(start, start + len(self.residues))
        if part is None:
            raise InputError(f"no row holds the sequence of {self.text}; add it to the alignment, as mafft --add does")
        return part

    def _named(self, record: Record) -> int:
        rows = [row for row, name in enumerate(record.names) if name == self.text]
        rows = rows or [row for row, name in enumerate(record.names) if name.split()[:1] == [self.text]]
        require(
            rows, f"--query {self.text!r} is neither a file nor the name of a row, such as {record.names[0][:40]!r}"
        )
        distinct = {_residues(record.rows[row]) for row in rows}
        require(len(distinct) == 1, f"{len(rows)} different rows are named {self.text!r}; give the query as a file")
        return rows[0]


def _residues(row: str) -> bytes:
    return encode(row).tobytes().replace(_GAP, b"")
