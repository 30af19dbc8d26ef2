"""One RNA's reactivities, a position on each line, as in .shape, .map and BPP2SEQ files."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from barnacle.errors import InputError, require
from barnacle.io import limits
from barnacle.io.measurement import Measurement
from barnacle.io.sequences import checked_sequence
from barnacle.rna.alphabet import UNKNOWN
from barnacle.rna.probing import Values, box_plot_scale, is_raw, without_placeholders

POSITION_NAMES = ("position", "pos", "seqpos", "nucleotide", "nt", "residue", "index")  # in order of preference
UNNAMED_COLUMN = "column_"  # followed by the 1-based column number
_COMMENT = re.compile(r"(^[#;]|\s#(?![A-Z])).*")  # but not a spreadsheet's #N/A
_DATA_ROW = re.compile(r'[\s,|]*"?-?\d+(?:\.0*)?"? *(?:(?P<delimiter>[\t,;|])|(?<= )|$)')


def is_shape_row(line: str) -> bool:
    return _DATA_ROW.match(line) is not None


def convert_to_table(lines: Iterable[str]) -> tuple[Iterator[str], int]:
    """Rewrite `lines`, whose rows begin with a position, as a delimited table with a header, for `read_table`.

    These formats separate cells by any whitespace and need no header. Columns without a name get UNNAMED_COLUMN.

    Returns:
        The table's lines, and the line number in the file that corresponds to its header.
    """
    preamble, rows, size = list[str](), list[str](), 0
    for line in lines:
        if rows or is_shape_row(line):
            rows.append(_COMMENT.sub("", line).rstrip("\n "))
        else:
            preamble.append(line)
        size += len(line)
        require(len(rows) <= limits.MAX_COLUMNS, f"it runs past the limit of {limits.MAX_COLUMNS:,} nt")
        require(size <= limits.MAX_WHOLE_BYTES, f"it is larger than the limit of {limits.MAX_WHOLE_BYTES >> 20} MiB")
    delimiter = _detect_delimiter(rows)
    if delimiter is None:
        rows = _align_cells(rows, len(preamble) + 1)
    separator = delimiter or "\t"
    if all(row.startswith(separator) for row in rows if row):  # a spreadsheet's empty first column
        preamble, rows = ([line.removeprefix(separator) for line in part] for part in (preamble, rows))
    width = max(len(_split_cells(row.rstrip(separator), separator)) for row in rows)
    header_index, names = _find_header(preamble, delimiter, width)
    names = [name or f"{UNNAMED_COLUMN}{number}" for number, name in enumerate(names, start=1)]
    first_cells = zip(names, _split_cells(rows[0], separator), strict=False)
    if not any(name in POSITION_NAMES and is_shape_row(cell) for name, cell in first_cells):
        names[0] = "position"
    # Rows that precede the first one that begins with an integer.
    skipped = [_COMMENT.sub("", line).rstrip("\n ") for line in preamble[header_index + 1 :]]
    return (f"{line}\n" for line in chain([separator.join(names)], skipped, rows)), header_index + 1


def _detect_delimiter(rows: Sequence[str]) -> str | None:
    """Return the delimiter of `rows`, or None if they use spaces, or tabs only for alignment."""
    delimiters = {match["delimiter"] for row in rows if (match := _DATA_ROW.match(row)) and row[match.end() :].strip()}
    if punctuation := sorted(delimiters - {None, "\t"}):
        return punctuation[0]
    return "\t" if delimiters == {"\t"} and any(len(row.split()) > 2 for row in rows) else None


def _align_cells(rows: Sequence[str], first_line_number: int) -> list[str]:
    """Join the whitespace-separated cells of `rows` with tabs. A row may omit its base, or all of its values."""
    widest_index = max(range(len(rows)), key=lambda index: len(rows[index].split()))
    widest = rows[widest_index].split()
    base_index = next((index for index, cell in enumerate(widest) if _is_base(cell)), None)
    value_count = len(widest) - 1 - (base_index is not None)
    aligned = []
    for number, cells in enumerate(map(str.split, rows), start=first_line_number):
        if 0 < len(cells) < len(widest):
            base = next(filter(_is_base, cells), "") if base_index is not None else ""
            values = [cell for cell in cells[1:] if cell != base]
            if len(values) not in (0, value_count):
                raise InputError(
                    f"line {number} has {len(cells)} cells, but line {first_line_number + widest_index} has "
                    f"{len(widest)}; write NA for a missing value"
                )
            cells = [cells[0], *(values or [""] * value_count)]
            if base_index is not None:
                cells.insert(base_index, base)
        aligned.append("\t".join(cells))
    return aligned


def _split_cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True)) or [""]
    except csv.Error as error:
        raise InputError(f"{line[:40]!r} is not a row of a table ({error})") from error


def _is_base(cell: str) -> bool:
    return len(cell) == 1 and cell.isalpha()


def _find_header(preamble: Sequence[str], delimiter: str | None, width: int) -> tuple[int, list[str]]:
    """Return the index and the names of the last line of `preamble` that is a header for `width` columns.

    If all the lines are titles, the names are blank and the index is that of the last line.
    """
    for index, line in reversed(list(enumerate(preamble))):
        text = line.strip("\n ").lstrip("#")
        separator = delimiter or "\t"
        is_delimited = separator in text
        cells = _split_cells(text, separator) if is_delimited else text.split()
        names = ["_".join(re.findall(r"[a-z0-9]+", cell.lower())) for cell in cells]
        if not any(names) or any(re.fullmatch(r"[\d_]+", name) for name in names):
            continue
        has_position = any(word in POSITION_NAMES for word in names[0].split("_")) or "position" in names
        if is_delimited and (sum(map(bool, names)) == max(width, 2) or (has_position and any(names[1:]))):
            return index, names
        if has_position and not is_delimited and len(names) > 1:
            if len(names) == width:
                return index, names
            is_title = width <= 2 or line.startswith(("#", ";"))
            require(
                is_title, f"the header {text[:40]!r} has {len(names)} words for {width} columns; use tabs or commas"
            )
    return len(preamble) - 1, [""] * width


def by_position(
    positions: NDArray, values: NDArray, bases: Sequence[str], raw: bool = False, errors: NDArray | None = None
) -> Measurement:
    """From the first position listed to the last."""
    require(len(positions), "no positions in it")
    require((positions == positions.round()).all(), "a position is not a whole number")
    require(positions.min() >= 1, f"positions count from 1, but it has {positions.min():g}")
    require(positions.max() <= limits.MAX_COLUMNS, f"it runs past the limit of {limits.MAX_COLUMNS:,} nt")
    first, places = int(positions.min()), (positions - positions.min()).astype(int)
    counts = np.bincount(places)
    require(counts.max() == 1, f"position {first + counts.argmax()} is listed twice; give each RNA a file of its own")
    along, tokens = np.full(len(counts), np.nan, np.float32), None
    along[places] = values
    if all(len(base) == 1 for base in bases):
        tokens = np.full(len(counts), UNKNOWN, np.uint8)
        tokens[places] = checked_sequence("".join(bases), "its sequence", limits.MAX_COLUMNS)
    measurement = Measurement("its profile", "", tokens, along, "", first=first)
    if errors is not None:
        errors_along = np.full_like(along, np.nan)
        errors_along[places] = errors
        measurement = measurement._replace(errors=errors_along)
    return measurement._replace(values=without_placeholders(along)).divide_by(_compute_scale(along, raw))


def normalised(values: Values, raw: bool = False) -> Values:
    """One RNA's values without placeholders, and scaled as ShapeMapper would if they are raw."""
    return without_placeholders(values) / _compute_scale(values, raw)


def _compute_scale(values: Values, raw: bool) -> float:
    require(not np.isinf(values).any(), "a reactivity is infinite")
    values = without_placeholders(values)
    return box_plot_scale(values) if (raw and (values > 0).any()) or is_raw(values) else 1.0
