"""Tables as text, Parquet or a workbook, read a block at a time."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from barnacle.errors import InputError, require
from barnacle.io import limits
from barnacle.io.files import WORKBOOK_ENDINGS, read_lines

LINE = "Line"  # the column of 1-based lines or rows. The file's own columns are in lower case.
_TITLE_LINES = 50
_DELIMITERS = "\t,;|"
_BLOCK_CHARACTERS, _BLOCK_ROWS = 2**22, 2**13
_BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-"]
_OPENING_QUOTE = re.compile(f'(^|[{_DELIMITERS}]) *"')

Layouts = Sequence[Sequence[str]]


class _Row(NamedTuple):
    line: int
    text: str  # of several lines, where a quoted cell has line breaks
    quoted: bool  # False where its quotes are part of the text, as in 3" end


def read_table(
    path: Path, *layouts: Sequence[str], lines: Iterator[str] | None = None, first_line_number: int = 1
) -> Iterator[pl.DataFrame]:
    """Blocks of stripped text cells, under a header that has the columns of one of the layouts.

    Titles above the header, empty rows and lines that hold only a # comment are left out. `lines` stands for the
    file's text where the caller has begun to read it, and starts at `first_line_number`. Errors do not name the file.
    """
    if path.suffix.lower() == ".parquet":
        blocks = _parquet(path, layouts)
    elif path.suffix.lower() in WORKBOOK_ENDINGS:
        blocks = _workbook(path, layouts)
    else:
        blocks = _text(lines or read_lines(path), layouts, first_line_number)
    for header, block in blocks:
        cells = [name for name in block.columns if name != LINE]
        block = block.with_columns(pl.col(cells).cast(pl.String).str.strip_chars().fill_null(""))
        others_blank = pl.all_horizontal(pl.lit(True), *(pl.col(name) == "" for name in cells[1:]))
        block = block.filter(~(others_blank & pl.col(cells[0]).str.contains("^(#|$)")))
        if extra := cells[len(header) :]:
            for line in block.filter(pl.any_horizontal(pl.col(extra) != ""))[LINE][:1]:
                raise InputError(f"line {line}: it has more cells than the header, which has {len(header)}")
        if len(block):
            yield block.select(LINE, *(pl.col(old).alias(new) for old, new in zip(cells, header, strict=False) if new))


def numbers(block: pl.DataFrame, columns: Sequence[str]) -> NDArray[np.float64]:
    """[rows, columns], with NaN for no value. Our tables have no thousands' commas, so a comma is a decimal one."""
    # One long column is much quicker than hundreds of short ones.
    cells = block.select(columns).unpivot(variable_name="Column", value_name="Cell")["Cell"]
    values = cells.cast(pl.Float64, strict=False)
    odd = (values.is_null() & (cells != "")).arg_true()
    if len(odd):
        spelled = cells.gather(odd).str.to_lowercase().str.replace_many([",", "\N{MINUS SIGN}"], [".", "-"])
        read = spelled.cast(pl.Float64, strict=False)
        for place in odd.filter(read.is_null() & ~spelled.is_in(_BLANKS))[:1]:
            column, row = divmod(place, len(block))
            raise InputError(f"line {block[LINE][row]}: {columns[column]} is {cells[place][:40]!r}, not a number")
        values = values.scatter(odd, read)
    return values.to_numpy().reshape(len(columns), -1).T


def _header(cells: Sequence[str | None], layouts: Layouts, line: int) -> list[str] | None:
    """The columns' names, if these cells are a header."""
    names = ["_".join((cell or "").lower().lstrip("#").split()) for cell in cells]
    if not any(set(layout) <= set(names) for layout in layouts):
        return None
    for name, count in Counter(filter(None, names)).most_common(1):
        require(count == 1, f"line {line}: two columns are named {name}")
    return names


def _no_header(layouts: Layouts) -> str:
    return f"no header with the columns {', or '.join(', '.join(layout) for layout in layouts)}"


def _text(lines: Iterator[str], layouts: Layouts, first_line_number: int) -> Iterator[tuple[list[str], pl.DataFrame]]:
    """Spreadsheets save titles above the header, and choose the delimiter by locale."""
    rows = _rows(lines, first_line_number)
    for row in islice(rows, _TITLE_LINES):
        require("\0" not in row.text, "not UTF-8 text; save it as plain UTF-8, or as .xlsx")
        for delimiter in sorted(_DELIMITERS, key=row.text.count, reverse=True):
            if not any(layout[0].partition("_")[0] in row.text.lower() for layout in layouts):
                break
            try:
                cells = _parse([row], delimiter, row.text.count(delimiter) + 1).drop(LINE).row(0)
            except InputError:  # quotes beside a delimiter that is not this table's
                continue
            width = max(1, *(number for number, cell in enumerate(cells, start=1) if cell is not None), 0)
            if header := _header(cells[:width], layouts, row.line):
                yield from ((header, _parse(block, delimiter, len(header))) for block in _blocks(rows))
                return
    raise InputError(_no_header(layouts))


def _rows(lines: Iterator[str], first_line_number: int) -> Iterator[_Row]:
    """Lines, joined while a quote is open, so that polars can be given whole rows."""
    numbered = enumerate(lines, start=first_line_number)
    for number, line in numbered:
        if '"' not in line or not _OPENING_QUOTE.search(line):
            yield _Row(number, line, '"' not in line)
            continue
        parts, quotes, size = [line], line.count('"'), 0
        while quotes % 2:
            parts.append(next(numbered, (0, ""))[1])
            quotes, size = quotes + parts[-1].count('"'), size + len(parts[-1])
            require(parts[-1] and size < _BLOCK_CHARACTERS, f"line {number}: a quote is never closed")
        yield _Row(number, "".join(parts), True)


def _blocks(rows: Iterator[_Row]) -> Iterator[list[_Row]]:
    for _, alike in groupby(rows, lambda row: row.quoted):
        block, size = [], 0
        for row in alike:
            block.append(row)
            size += len(row.text) + 32
            if size > _BLOCK_CHARACTERS:
                yield block
                block, size = [], 0
        if block:
            yield block


def _parse(rows: Sequence[_Row], delimiter: str, width: int) -> pl.DataFrame:
    """With some columns beyond `width`, so that a row which runs over is seen."""
    columns = max(width, min(2 * width + 8, 1 + max(row.text.count(delimiter) for row in rows)))
    text = "".join(chain([delimiter.join(map(str, range(columns))), "\n"], (row.text for row in rows)))
    if '"' in text:
        # polars sees a quote only right at a cell's edge.
        text = re.sub(f'(?m)(?<![^{delimiter}\n]) +(?=")|(?<=") +(?=[{delimiter}]|$)', "", text)
        for row in rows:
            swallows = _holds_several_rows(row.text, delimiter, width)
            require(not swallows, f"line {row.line}: a quote is not closed, and takes in the next rows")
    try:
        block = pl.read_csv(
            text.encode(),
            separator=delimiter,
            quote_char='"' if rows[0].quoted else None,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError:
        block = None
    if block is not None and len(block) == len(rows):
        return block.with_columns(pl.Series(LINE, [row.line for row in rows]))
    require(len(rows) > 1, f"line {rows[0].line}: its quotes do not enclose whole cells")
    # polars does not say which line is at fault.
    return pl.concat(
        [_parse(half, delimiter, width) for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :])], how="diagonal"
    )


def _holds_several_rows(text: str, delimiter: str, width: int) -> bool:
    """Two stray quotes make valid CSV, with all the rows between them in one cell."""
    first, *others = text.split("\n")
    whole = [line for line in others if line.count(delimiter) >= width - 1]
    if width <= 2:  # a note may well have a comma in it
        whole = [line for line in whole if re.search("(?i)[ACGTU]{6}", line)]
    return bool(whole) and first.count(delimiter) >= width - 1


def _parquet(path: Path, layouts: Layouts) -> Iterator[tuple[list[str], pl.DataFrame]]:
    try:
        frame = pl.scan_parquet(path, glob=False).select(~pl.selectors.nested())
        header = _header(frame.collect_schema().names(), layouts, 1)
        if header is None:
            raise InputError(_no_header(layouts))
        numbered = frame.with_row_index(LINE, offset=1)
        for start in range(0, frame.select(pl.len()).collect().item(), _BLOCK_ROWS):
            yield header, numbered.slice(start, _BLOCK_ROWS).collect()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(f"not a readable Parquet file ({str(error).splitlines()[0]})") from error


def _workbook(path: Path, layouts: Layouts) -> Iterator[tuple[list[str], pl.DataFrame]]:
    """Every sheet that has the header."""
    import fastexcel

    found = False
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        limit = limits.MAX_WHOLE_BYTES
        require(size <= limit, f"a workbook may unpack to {limit >> 20} MiB; save it as CSV, which has no limit")
        workbook = fastexcel.read_excel(path)
        for name in workbook.sheet_names:
            sheet = pl.DataFrame(workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string"))
            for line, cells in enumerate(sheet.head(_TITLE_LINES).iter_rows(), start=1):
                if header := _header(cells, layouts, line):
                    found = True
                    blocks = sheet.with_row_index(LINE, offset=1)[line:].iter_slices(_BLOCK_ROWS)
                    yield from ((header, block) for block in blocks)
                    break
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise InputError(f"not a readable workbook ({str(error).splitlines()[0]})") from error
    require(found, _no_header(layouts))
