"""Separate, unaligned RNA sequences, streamed from FASTA, a plain list or a table."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from barnacle.errors import InputError, naming, require
from barnacle.io.dot_bracket import is_dot_bracket, select_columns
from barnacle.io.fasta import begins_plain_list, fasta_entries, plain_list_as_fasta, without_unpaired_structure
from barnacle.io.fasta_conversion import peek_sequence_file
from barnacle.io.files import is_file
from barnacle.io.limits import MAX_LENGTH
from barnacle.rna.alphabet import GAP, INVALID, Tokens, encode, is_word, not_rna, spells_rna

NAME_COLUMNS = ("sequence_id", "name", "id")
_STRUCTURE_COLUMNS = ("structure", "secondary_structure", "dot_bracket")


class Entry(NamedTuple):
    name: str
    tokens: Tokens
    first_id: int | None = None  # of its positions in a competition submission
    structure: str = ""  # in dot-bracket notation, along `tokens`; unchecked


class _Listed(NamedTuple):
    where: str
    name: str
    cells: dict[str, str]


def checked_sequence(text: str, where: str, longest: int = MAX_LENGTH, drop_gaps: bool = False) -> Tokens:
    letters = "".join(text.split())
    if not letters.strip("-") or is_word(letters):
        raise InputError(f"{where}: {letters!r} is not a sequence" if letters else f"{where}: no sequence")
    tokens = encode(letters)
    if INVALID in (content := tokens.tobytes()):  # bytes are searched much faster than an array
        raise InputError(f"{where} {not_rna(letters)}")
    if GAP in content:
        require(drop_gaps, f"{where}: it has gaps; give the sequence without them")
        tokens = tokens[tokens != GAP]
    if not 0 < len(tokens) <= longest:
        raise InputError(f"{where}: it has {len(tokens):,} nt; the limit is {longest:,}")
    return tokens


def typed_sequence(word: str, longest: int = MAX_LENGTH) -> Tokens | None:
    """The sequence that a word of the command line spells, or None if it names a file, even one that is not there.

    >>> typed_sequence("data") is None, len(typed_sequence("gggaaaccc"))
    (True, 9)
    """
    # A long word with no dot or slash is a sequence even with a slip in it, which the error can then point at.
    meant = spells_rna(word) or (len(word) >= 12 and not set(word) & set("./") and spells_rna(word, strictly=False))
    return checked_sequence(word, "the sequence", longest) if meant and not is_file(word) else None


def read_sequences(path: Path, longest: int = MAX_LENGTH, drop_gaps: bool = False) -> Iterator[Entry]:
    for entry in read_entries(path, longest, drop_gaps):
        if isinstance(entry, InputError):
            raise entry
        yield entry


def read_entries(path: Path, longest: int = MAX_LENGTH, drop_gaps: bool = False) -> Iterator[Entry | InputError]:
    """Each sequence, or why it cannot be used. A fault of the file as a whole is raised."""
    with naming(path):
        first, lines = peek_sequence_file(path)
        if lines is None or not (first.startswith(">") or begins_plain_list(first)):
            listed = _table(path, lines)
        else:
            listed = _fasta(lines if first.startswith(">") else plain_list_as_fasta(lines))
        for where, name, cells in listed:
            try:
                tokens = checked_sequence(cells["sequence"], where, longest, drop_gaps)
                structure = _drop_gap_columns(cells["structure"], cells["sequence"])
                yield Entry(name, tokens, _first_id(cells, len(tokens), where), structure)
            except InputError as error:
                yield InputError(f"{path}: {error}")


def row_name(row: dict[str, str]) -> str:
    return next((row[column] for column in NAME_COLUMNS if row.get(column)), "")


def _drop_gap_columns(structure: str, sequence: str) -> str:
    if not structure:
        return structure
    is_residue = encode("".join(sequence.split())) != GAP
    has_gap_columns = len(structure) == len(is_residue) and not is_residue.all()
    return select_columns(structure, np.flatnonzero(is_residue)) if has_gap_columns else structure


def _fasta(lines: Iterator[str]) -> Iterator[_Listed]:
    for number, entry in enumerate(fasta_entries(line.strip("\0") for line in lines), start=1):
        if entry.letters or not entry.structure_lines:
            name = (entry.header.split() or [f"sequence{number}"])[0]
            cells = {
                "sequence": entry.letters if entry.structure_lines else without_unpaired_structure(entry.letters),
                "structure": entry.structure,
            }
            yield _Listed(f"sequence {number} ({name[:40]!r})", name, cells)


def _table(path: Path, lines: Iterator[str] | None) -> Iterator[_Listed]:
    from barnacle.io.tables import LINE, read_table  # polars takes a while to import

    for block in read_table(path, ["sequence"], lines=lines):
        columns = (LINE, *NAME_COLUMNS, "sequence", *_STRUCTURE_COLUMNS, "id_min", "id_max")
        for row in block.select(name for name in columns if name in block.columns).iter_rows(named=True):
            name = row_name(row) or f"row{row[LINE]}"
            # Such a column may also hold labels, file names or NA.
            cells = (row[column] for column in _STRUCTURE_COLUMNS if is_dot_bracket(row.get(column, "")))
            row["structure"] = next((cell.split()[0] for cell in cells), "")
            yield _Listed(f"row {row[LINE]} ({name[:40]!r})", name, row)


def _first_id(row: dict[str, str], length: int, where: str) -> int | None:
    if "id_min" not in row or "id_max" not in row:
        return None
    try:
        first, last = float(row["id_min"]), float(row["id_max"])
    except ValueError as error:
        raise InputError(f"{where}: id_min and id_max must be plain numbers ({error})") from error
    spans = first.is_integer() and last - first + 1 == length
    require(spans, f"{where}: ids {row['id_min']} to {row['id_max']} do not span its {length} nt")
    return int(first)
