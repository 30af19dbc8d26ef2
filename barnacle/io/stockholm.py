"""Stockholm files of one or many alignments."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from barnacle.errors import InputError, require
from barnacle.io import limits
from barnacle.io.dot_bracket import merge_layers
from barnacle.io.record import Record, residue_count

_NOTES = ("ID", "AC", "SS_cons")
_STRUCTURE_LAYER = re.compile(r"SS_cons_(\d+|pk\w*)")  # pseudoknots, as R-scape and R2R write them
_NOTE_NAME = re.compile("|".join([*_NOTES, _STRUCTURE_LAYER.pattern]))


class Blocks:
    """Rows that arrive in interleaved blocks. A name that comes twice in one block names two rows.

    Once the first row passes `longest_query`, the alignment will be refused, and no more of the others is kept.
    """

    def __init__(self, longest_query: int) -> None:
        self.parts: dict[tuple[str, int], list[str]] = defaultdict(list)
        self.in_block: Counter[str] = Counter()
        self.longest_query, self.query_residues, self.columns = longest_query, 0, 0
        self.first: tuple[str, int] | None = None

    def add(self, name: str, letters: str) -> None:
        row = name, self.in_block[name]
        self.in_block[name] += 1
        self.first = self.first or row
        if row == self.first:
            self.query_residues += residue_count(letters)
            self.columns += len(letters)
            require(
                self.columns <= limits.MAX_COLUMNS,
                f"{name[:40]!r} runs past the limit of {limits.MAX_COLUMNS:,} columns",
            )
        elif self.query_residues > self.longest_query:
            return
        self.parts[row].append(letters)
        if len(self.parts) > limits.MAX_DEPTH:
            raise InputError(limits.too_large())

    def end_block(self) -> None:
        self.in_block.clear()

    def record(self) -> Record:
        return Record([name for name, _ in self.parts], ["".join(part) for part in self.parts.values()])


def parse_stockholm(lines: Iterable[str], longest_query: int) -> Iterator[Record]:
    blocks = Blocks(longest_query)
    notes: dict[str, list[str]] = defaultdict(list)
    for line in lines:
        words = line.lstrip("\0").split()  # a database of alignments has a NUL after each
        if not words:
            blocks.end_block()
        elif words[0] == "//":
            record = blocks.record()
            record.identifier, record.accession, record.consensus = ("".join(notes[key]) for key in _NOTES)
            record.consensus = _merge_consensus_layers(record, notes)
            yield record
            blocks = Blocks(longest_query)
            notes.clear()
        elif not words[0].startswith("#"):
            blocks.add(words[0], "".join(words[1:]))
        elif words[0] in ("#=GF", "#=GC") and len(words) > 2 and _NOTE_NAME.fullmatch(words[1]):
            notes[words[1]].append(words[2])
    require(not blocks.parts and not notes, "the last alignment does not end in '//'; is the file cut short?")


def _merge_consensus_layers(record: Record, notes: dict[str, list[str]]) -> str:
    """A layer of the wrong length is returned unchanged, so that it fails only its own alignment."""
    layers = ["".join(parts) for name, parts in notes.items() if _STRUCTURE_LAYER.fullmatch(name)]
    if not layers or not record.rows:
        return record.consensus
    layers = [record.consensus, *layers] if record.consensus else layers
    return next((layer for layer in layers if len(layer) != len(record.rows[0])), None) or merge_layers(layers)
