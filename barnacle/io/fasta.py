"""FASTA, its relatives a2m and a3m, and plain lists of sequences. A sequence may be followed by its structure."""

import re
import string
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from barnacle.errors import InputError, require
from barnacle.io import limits
from barnacle.io.dot_bracket import combine_structure_lines, is_bracketless, is_dot_bracket
from barnacle.io.record import Record, residue_count
from barnacle.rna.alphabet import spells_rna

_DROP_INSERTIONS = str.maketrans("", "", string.ascii_lowercase + ".")
# HH-suite puts these annotations among the rows.
_ANNOTATIONS = ("ss_dssp", "sa_dssp", "ss_pred", "ss_conf")
_WRAPPED_WIDTHS = (50, 60, 70, 80)
# RNAsubopt writes the minimum free energy and the energy range after the sequence.
_RNASUBOPT_SEQUENCE = re.compile(r"([A-Za-z&]++) +-?\d+(?:\.\d+)? +\d+(?:\.\d+)?\s*")


class FastaEntry(NamedTuple):
    header: str
    letters: str
    structure_lines: Sequence[str] = ()  # the lines after the sequence, with their energies

    @property
    def structure(self) -> str:
        """In dot-bracket notation, unchecked. It has a symbol for each column or for each residue of `letters`."""
        if not self.structure_lines:
            return ""
        structure = combine_structure_lines(self.structure_lines, len(self.letters))
        if len(structure) == len(self.letters):
            return structure
        ungapped = combine_structure_lines(self.structure_lines, residue_count(self.letters))
        return ungapped if len(ungapped) == residue_count(self.letters) else structure


def fasta_entries(lines: Iterable[str]) -> Iterator[FastaEntry]:
    """The first line must be a header."""
    header, size = None, 0
    letters: list[str] = []
    structure: list[str] = []  # and whatever follows it
    for line in map(str.lstrip, lines):
        if line.startswith(">"):
            if header is not None:
                yield _entry(header, letters, structure)
            header, letters, structure, size = line[1:].strip(), [], [], 0
        elif line and line[0] not in ";#":
            if structure or is_dot_bracket(line):
                structure.append(line)
            else:
                words = line.split()
                letters += _strip_energies(line).split() if len(words) == 3 else words
            size += len(line)
            if size > 3 * limits.MAX_COLUMNS or len(line) > limits.MAX_COLUMNS + 1:
                raise InputError(f"{(header or '')[:40]!r} runs past the limit of {limits.MAX_COLUMNS:,} columns")
    if header is not None:
        yield _entry(header, letters, structure)


def _entry(header: str, letters: list[str], following: list[str]) -> FastaEntry:
    if following or (letters and letters[-1][-1] in ".xX|"):
        # Lines without brackets were taken for sequence, but may be a constraint or the start of a wrapped structure.
        split = len(letters)
        while split and is_bracketless(letters[split - 1]):
            split -= 1
        sequence, trailing = "".join(letters[:split]), "".join(letters[split:])
        if following:
            is_structure = len(following[0].split()[0]) != len(sequence) + len(trailing)
        else:  # dots alone may be gaps, and x alone masked bases
            symbols = set(trailing)
            is_structure = len(symbols) > 1 or "|" in symbols or (symbols == {"x"} and len(trailing) == len(sequence))
        if is_structure:
            letters, following = letters[:split], letters[split:] + following
    for line in following:  # RNAfold -p adds the ensemble's structures and a remark
        is_sequence = letters and spells_rna(line.split()[0])
        require(not is_sequence, f"{header[:40]!r} has a second sequence after its structure, with no header")
    return FastaEntry(header, "".join(letters), following)


def _strip_energies(line: str) -> str:
    match = _RNASUBOPT_SEQUENCE.fullmatch(line)
    return match[1] if match else line


def without_unpaired_structure(letters: str) -> str:
    """A structure with no pairs reads as so many gaps after its sequence."""
    half = len(letters) // 2
    return letters[:half] if letters.rstrip(".") == letters[:half] and len(letters) == 2 * half else letters


def begins_plain_list(line: str) -> bool:
    """Whether a file's first line is a sequence, or a name and a sequence."""
    cells = _cells(line)
    return (0 < len(cells) <= 2 and spells_rna(cells[-1])) or spells_rna("".join(cells))


def plain_list_as_fasta(lines: Iterator[str]) -> Iterator[str]:
    """A sequence on each line, perhaps after its name. The others are named by their number."""
    head = list(islice(lines, 1000))
    *widths, last = [len(line.strip()) for line in head if line.strip()]
    wrapped = len(set(widths)) == 1 and widths[0] in _WRAPPED_WIDTHS and last < widths[0] and spells_rna(head[0])
    require(not wrapped, "is this one wrapped sequence, or a list? Put a line >NAME above each sequence")
    number, structured = 0, False
    for line in chain(head, lines):
        cells = _cells(line)
        if not cells or line.lstrip().startswith(("#", ";")):
            continue
        if is_dot_bracket(line) or is_bracketless(line.strip()):
            structured = True
            yield line
        elif not (structured and cells[0] == "frequency"):  # RNAfold -p's remark
            number += 1
            named = len(cells) == 2 and (not spells_rna(cells[0]) or line.strip() != " ".join(cells))
            yield f">{cells[0] if named else f'sequence{number}'}"
            yield cells[1] if named else "".join(cells)


def _cells(line: str) -> list[str]:
    cells = re.split("[\t,;]", line) if re.search("[\t,;]", line) else _strip_energies(line).split()
    return [text for cell in cells if (text := cell.strip().strip('"'))]


def parse_fasta(lines: Iterable[str], longest_query: int) -> Iterator[Record]:
    """MMseqs2 ends each alignment with a NUL. A first row past `longest_query` ends the reading."""
    remaining = iter(lines)
    following = [next(remaining)]

    def until_nul(first: str) -> Iterator[str]:
        for line in chain([first], remaining):
            if "\0" in line:
                before, _, after = line.partition("\0")
                yield before
                rest = (text for each in chain([after], remaining) if (text := each.strip("\0 \n")))
                following.extend(islice(rest, 1))
                return
            yield line

    while following:
        first = following.pop()
        require(first.startswith(">"), "a NUL byte lies within a row; is the file damaged?")
        yield _record(fasta_entries(until_nul(first)), longest_query)


def _record(entries: Iterable[FastaEntry], longest_query: int) -> Record:
    record = Record([], [], may_be_a3m=True)
    consensus_lines: list[str] = []
    for entry in entries:
        header, letters, structure_lines = entry
        if structure_lines and not letters:
            consensus_lines += structure_lines
        elif header.partition(" ")[0] not in _ANNOTATIONS:
            if structure_lines:
                record.structures[len(record.rows)] = entry.structure
            record.names.append(header)
            record.rows.append(letters)
            if len(record.rows) == 1 and residue_count(letters) > longest_query:
                break
    if len(set(map(len, record.rows))) > 1:
        record.rows = list(map(without_unpaired_structure, record.rows))
    if record.rows:
        record.consensus = combine_structure_lines(consensus_lines, len(record.rows[0]))
    return record


def align_a3m(rows: list[str]) -> list[str]:
    """Give a3m rows, whose lower-case insertions are not padded, one length. Leave other rows as they are."""
    if len(set(map(len, rows))) == 1:
        return rows
    matched = [row.translate(_DROP_INSERTIONS) for row in rows]
    query = rows[0].replace(".", "")
    # Search tools copy the query as it was typed, so there its lower case may mean nothing. So may its copies'.
    as_typed = [query if row == rows[0] else each for row, each in zip(rows, matched, strict=True)]
    if len(set(map(len, as_typed))) == 1:
        return as_typed
    if len(set(map(len, matched))) != 1 or not matched[0]:
        return rows
    # The query keeps its insertions; the file does not say how other rows align to them.
    for insertion in re.finditer("[a-z]+", query):
        start, gaps = insertion.start(), "-" * len(insertion[0])
        matched = [row[:start] + gaps + row[start:] for row in matched]
    return [query, *matched[1:]]
