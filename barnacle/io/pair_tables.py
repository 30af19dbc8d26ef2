"""CT and BPSEQ files: one row for each position, with its base and its partner."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barnacle.errors import InputError, require
from barnacle.io import limits
from barnacle.rna.alignment import UNPAIRED
from barnacle.rna.alphabet import GAP, INVALID, UNKNOWN, Tokens, encode

MAX_TITLE_LINES = 50
# CONTRAfold writes -1 for an unknown partner. The symbols are those of constraint files.
_NO_PARTNER = ("-1", "x", "X", ".", "?", "-", "|", "<", ">")
_BASE = re.compile(r"[A-Za-z?.*-]")  # RNApolis writes ? for an unresolved nucleotide
_INTEGER = re.compile(r"-?\d{1,18}")


class PairTable(NamedTuple):
    title: str
    tokens: Tokens
    partners: NDArray[np.int32]  # 0-based, or UNPAIRED
    first_number: int


class _Row(NamedTuple):
    position: int
    base: str
    partner: int  # 0 for none
    is_ct: bool


class _TextLine(NamedTuple):
    """A line that is not a valid row: a title, or a malformed row."""

    number: int
    text: str

    @property
    def leading_integer(self) -> int | None:
        cell = _split_cells(self.text)[0]
        return int(cell) if _INTEGER.fullmatch(cell) else None

    def make_error(self) -> InputError:
        return InputError(f"line {self.number}: {self.text[:40]!r} is not a valid CT or BPSEQ row")


def is_pair_row(line: str) -> bool:
    return _parse_row(line) is not None


def parse_pair_tables(lines: Iterable[str]) -> Iterator[PairTable]:
    """Yield each structure in `lines`. Text between rows is a title only if the numbering restarts after it."""
    rows, pending = list[_Row](), list[_TextLine]()
    title, separated = None, False
    for number, line in enumerate(map(str.strip, lines), start=1):
        if line.startswith("#") or not _split_cells(line):
            separated = True
        elif (row := _parse_row(line)) is None:
            pending.append(_TextLine(number, line))
            if len(pending) > MAX_TITLE_LINES:
                break
        else:
            if rows and (pending or (separated and row.position == rows[0].position)):
                _check_end_of_table(rows, title, pending, row)
                yield _build_table(rows, title)
                rows = []
            if rows:
                require(
                    row.position == rows[-1].position + 1, f"line {number}: position {row.position} is out of order"
                )
            else:
                title = pending[-1] if pending else None
                if title and title.leading_integer == row.position - 1 > 0:
                    raise title.make_error()
            require(len(rows) < limits.MAX_COLUMNS, f"it runs past the limit of {limits.MAX_COLUMNS:,} nt")
            rows.append(row)
            pending, separated = [], False
    if rows:
        if pending:
            raise pending[0].make_error()
        yield _build_table(rows, title)


def _split_cells(line: str) -> list[str]:
    return re.findall(r'[^\s,;"]+', line.partition("#")[0])


def _parse_row(line: str) -> _Row | None:
    """The partner is the third cell in BPSEQ, the fifth in CT, and the last in CONTRAfold's BPP2TSEQ."""
    cells = _split_cells(line)
    if len(cells) < 3 or not _INTEGER.fullmatch(cells[0]) or not _BASE.fullmatch(cells[1]):
        return None
    is_ct = 5 <= len(cells) <= 8 and all(map(_INTEGER.fullmatch, cells[2:4]))
    if not (is_ct or len(cells) == 3 or cells[2] == f"t{len(cells) - 4}"):
        return None
    partner = cells[4 if is_ct else -1]
    if partner in _NO_PARTNER:
        partner = "0"
    return _Row(int(cells[0]), cells[1], int(partner), is_ct) if _INTEGER.fullmatch(partner) else None


def _get_declared_length(rows: list[_Row], title: _TextLine | None) -> int | None:
    return title.leading_integer if title and rows[0].is_ct else None


def _check_end_of_table(rows: list[_Row], title: _TextLine | None, pending: list[_TextLine], next_row: _Row) -> None:
    """Raise if `pending`, the lines between `rows` and `next_row`, continue the numbering of `rows`."""
    if pending and _get_declared_length(rows, title) != len(rows):
        expected = rows[-1].position + 1
        if pending[0].leading_integer == expected or expected <= next_row.position <= expected + len(pending):
            raise pending[0].make_error()


def _build_table(rows: list[_Row], title: _TextLine | None) -> PairTable:
    declared_length = _get_declared_length(rows, title)
    if title and declared_length and declared_length > len(rows):
        raise InputError(f"line {title.number} declares {declared_length} positions, but {len(rows)} rows follow")
    first = rows[0].position
    partner_of = {row.position: row.partner for row in rows}
    for position, partner in partner_of.items():
        mutual = not partner or (partner != position and partner_of.get(partner) == position)
        require(mutual, f"position {position} pairs with {partner}, but {partner} does not pair with {position}")
    partners = np.array([partner - first if partner else UNPAIRED for partner in partner_of.values()], np.int32)
    tokens = encode("".join(row.base for row in rows))
    tokens = np.where(np.isin(tokens, (GAP, INVALID)), UNKNOWN, tokens)
    # A CT title may hold an energy before the name.
    name = re.sub(r"^\d+\s*((ENERGY|dG)\s*=\s*\S+\s*)?", "", title.text) if title and declared_length else ""
    return PairTable(name, tokens, partners, first)
