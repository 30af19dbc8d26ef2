"""Reading alignments in any supported format, which is told from the content."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, dropwhile, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from barnacle.errors import InputError, naming, require
from barnacle.io import limits
from barnacle.io.clustal import parse_clustal
from barnacle.io.dot_bracket import balanced_partners, base_pair_partners
from barnacle.io.fasta import align_a3m, begins_plain_list, parse_fasta, plain_list_as_fasta
from barnacle.io.fasta_conversion import convert_to_fasta
from barnacle.io.files import is_file, open_text, read_lines, stem
from barnacle.io.queries import Query
from barnacle.io.record import Record
from barnacle.io.stockholm import parse_stockholm
from barnacle.rna.alignment import UNPAIRED, Alignment
from barnacle.rna.alphabet import GAP, INVALID, Tokens, encode, not_rna

_ENCODED_ROWS = 4096  # at a time, so that the text is never copied whole
_SURVEY_BYTES, _SURVEY_LINES = 2**26, 500_000  # past either, the file is measured before more of it is kept
_HOW_TO_ALIGN = (
    "With barnacle predict, --each predicts each sequence on its own, and --align aligns relatives to the first. "
    "Or align them with Infernal (cmalign FAMILY.cm sequences.fasta > aligned.sto) or MAFFT"
)


def read_alignments(path: Path) -> Iterator[Alignment]:
    """Each alignment of a corpus, one at a time, with all its columns."""
    with naming(path):
        for number, record in enumerate(_records(path, limits.MAX_COLUMNS), start=1):
            unnamed = stem(path) if number == 1 else f"{stem(path)}_{number}"
            yield _checked(record, record.identifier or record.accession or unnamed)


def read_queries(path: Path, query: str | Path | None = None) -> Iterator[Alignment | InputError]:
    """Each alignment of a file along its query, whose gap columns are dropped, or why it cannot be used.

    A file's only alignment takes the file's name; each of several adds its own.
    """
    try:
        wanted = None if query is None else Query.of(query)
        with naming(path):
            size = path.stat().st_size if path.is_file() else 0
            require(size <= limits.MAX_ALIGNMENT_BYTES, limits.too_large())
            records = _records(path, limits.MAX_COLUMNS if wanted else limits.MAX_LENGTH)
            for number, record, alone in _numbered(records):
                own = record.identifier or record.accession or str(number)
                try:
                    with naming(path if alone else f"{path}, alignment {own}"):
                        yield along_query(record, wanted, stem(path) if alone else f"{stem(path)}.{own}")
                except InputError as error:
                    yield error
    except InputError as error:
        yield error


def read_alignment(path: Path, query: str | Path | None = None) -> Alignment:
    """The only alignment of a file, along its query."""
    read = list(islice(read_queries(path, query), 2))
    for each in read:
        if isinstance(each, InputError):
            raise each
    require(len(read) == 1, f"{path}: several alignments, where one is needed")
    assert isinstance(read[0], Alignment)
    return read[0]


def _numbered(records: Iterator[Record]) -> Iterator[tuple[int, Record, bool]]:
    """With whether each is the file's only one. A fault further on does not cost the record before it."""
    number, current = 1, next(records)
    try:
        for following in records:
            yield number, current, False
            number, current = number + 1, following
    except InputError:
        yield number, current, False
        raise
    yield number, current, number == 1


def along_query(record: Record, query: Query | None, name: str) -> Alignment:
    row, residues = query.find(record) if query and record.rows else (0, slice(None))
    length = np.count_nonzero(encode(record.rows[row]) != GAP) if record.rows else 0
    length = len(range(length)[residues])
    require(length <= limits.MAX_LENGTH, f"the query has {length:,} nt; the limit is {limits.MAX_LENGTH:,}")
    alignment = _checked(record, name, row)
    require(length, f"the query, row {row + 1}, has only gaps")
    return replace(alignment.with_columns(np.flatnonzero(alignment.tokens[0] != GAP)[residues]), name=name)


def _records(path: Path, longest_query: int) -> Iterator[Record]:
    """A record whose first row passes `longest_query` is cut short, since it will be refused."""

    def is_preamble(line: str) -> bool:
        return not line.strip() or (line.startswith(("#", ";")) and "STOCKHOLM" not in line.upper())

    content = dropwhile(is_preamble, convert_to_fasta(_bounded(path)))
    first = next(content, "").strip()
    require(first, "the file is empty")
    require("\0" not in first, "not UTF-8 text; save it as plain UTF-8")
    if first.startswith(">"):
        yield from parse_fasta(chain([first], content), longest_query)
    elif first.startswith("#"):
        records = parse_stockholm(content, longest_query)
        yield next(records, Record([], []))
        yield from records
    elif first.upper().startswith("CLUSTAL") or "multiple sequence alignment" in first:
        yield parse_clustal(content, longest_query)
    elif begins_plain_list(first):
        yield from parse_fasta(plain_list_as_fasta(chain([first], content)), longest_query)
    else:
        raise InputError(f"not FASTA, a2m, a3m, Stockholm, Clustal, SEQ, CT or BPSEQ: it begins with {first[:30]!r}")


def _bounded(path: Path) -> Iterator[str]:
    """The lines, until an alignment passes a limit."""
    size = count = headers = 0
    surveyed = not is_file(path)  # a pipe can be read only once
    for line in read_lines(path):
        if line[0] in "/\0":  # either ends an alignment
            size = count = headers = 0
        size, count, headers = size + len(line), count + 1, headers + (line[0] == ">")
        if size > limits.MAX_ALIGNMENT_BYTES or headers > limits.MAX_DEPTH:
            raise InputError(limits.too_large())
        if not surveyed and (size > _SURVEY_BYTES or count > _SURVEY_LINES):
            _survey(path, fasta=bool(headers))
            surveyed = True
        yield line


def _survey(path: Path, fasta: bool) -> None:
    """Check the limits while keeping nothing, so that a refusal does not take gigabytes first."""
    size = rows = 0
    with open_text(path) as text:
        while piece := text.read(2**20) + text.readline(limits.MAX_LINE):
            for number, part in enumerate(f"\n{piece}".split("\0" if fasta else "\n//")):
                size = len(part) + (0 if number else size)
                if fasta:
                    rows = part.count("\n>") + (0 if number else rows)
                else:  # the rows of one block
                    _, blank, block = part.rpartition("\n\n")
                    rows = block.count("\n") - block.count("\n#") - 1 + (0 if number or blank else rows)
                require(size <= limits.MAX_ALIGNMENT_BYTES + 2**20 and rows <= limits.MAX_DEPTH, limits.too_large())


def _checked(record: Record, name: str, first: int = 0) -> Alignment:
    """With the row `first` moved to the top."""
    require(any(record.rows), "no sequences in it")
    require(len(record.rows) <= limits.MAX_DEPTH, limits.too_large())
    rows = [record.rows[first], *record.rows[:first], *record.rows[first + 1 :]]
    rows = align_a3m(rows) if record.may_be_a3m else rows

    def row_name(moved: int) -> str:
        row = first if moved == 0 else moved - (moved <= first)
        return f"row {row + 1} ({record.names[row][:40]!r})" + (f" of {record.identifier}" if record.identifier else "")

    def check_letters(among: Iterable[int]) -> None:
        for row in among:
            if INVALID in encode(rows[row]):
                raise InputError(f"{row_name(row)} {not_rna(rows[row])}")

    length = len(rows[0])
    for row, text in enumerate(rows):
        if len(text) != length:
            check_letters([0, row])
            raise InputError(
                f"{row_name(row)} has {len(text)} columns but the query has {length}: the sequences are not "
                f"aligned, or the file is cut short. {_HOW_TO_ALIGN}"
            )
    require(length, "no sequences in it")
    tokens = np.empty((len(rows), length), np.uint8)
    for start in range(0, len(rows), _ENCODED_ROWS):
        tokens[start : start + _ENCODED_ROWS].ravel()[:] = encode("".join(rows[start : start + _ENCODED_ROWS]))
    check_letters(np.flatnonzero(tokens.max(axis=1) == INVALID))
    with naming(row_name(0)):
        partners = _partners(record, first, tokens[0])
    return Alignment(name, tokens, partners, record.accession, record.names[first])


def _partners(record: Record, row: int, query: Tokens) -> NDArray[np.int32] | None:
    """Along the columns: the query's own structure, or else the one that stands for all rows."""
    own = record.structures.get(row, "")
    residues = np.flatnonzero(query != GAP)
    if len(own) == len(residues) > 0:
        partners, found = np.full(len(query), UNPAIRED, np.int32), balanced_partners(own)
        partners[residues] = np.where(found == UNPAIRED, UNPAIRED, residues[found])
        return partners
    beneath_all = record.structures.get(len(record.rows) - 1, "") if len(record.structures) == 1 else ""
    structure = own or record.consensus or (beneath_all if len(beneath_all) == len(query) else "")
    if not structure:
        return None
    source = "its structure" if own else "SS_cons"
    require(len(structure) == len(query), f"{source} has {len(structure)} columns but the row has {len(query)}")
    return balanced_partners(structure) if own else base_pair_partners(structure)
