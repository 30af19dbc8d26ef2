"""Conversion of RNAstructure's SEQ format, CT and BPSEQ to FASTA lines, so that one parser reads them all."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from barnacle.errors import InputError, require
from barnacle.io import limits
from barnacle.io.dot_bracket import format_dot_bracket
from barnacle.io.files import first_line
from barnacle.io.pair_tables import MAX_TITLE_LINES, is_pair_row, parse_pair_tables
from barnacle.rna.alignment import UNPAIRED
from barnacle.rna.alphabet import decode

_SEQ_LINE = re.compile(r"[A-Za-z\s]*+(1\s*)?")


def convert_to_fasta(lines: Iterator[str]) -> Iterator[str]:
    """Return `lines` as FASTA if they are in SEQ, CT or BPSEQ format, and otherwise unchanged."""
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if (line.strip() and not line.startswith((";", "#"))) or size > limits.MAX_LINE:
            break
    if not head or head[-1].lstrip().startswith(">"):
        return chain(head, lines)
    if "".join(head).lstrip().startswith(";"):
        # Only the terminator distinguishes SEQ from a commented list of sequences. The title line may be blank.
        has_title = len(head) > 1 and head[-2].startswith(";")
        for line in chain([] if has_title else [head.pop()], lines):
            head.append(line)
            size += len(line)
            match = _SEQ_LINE.fullmatch(line)
            if match and match[1]:
                return _convert_seq(chain(head, lines))
            if not match or size > limits.MAX_LINE:
                break
    head += islice(lines, MAX_TITLE_LINES)
    if sum(is_pair_row(line) for line in head if len(line) < 200) > 1:
        return _convert_pair_tables(chain(head, lines))
    return chain(head, lines)


def peek_sequence_file(path: Path) -> tuple[str, Iterator[str] | None]:
    """Return what `first_line` does for `path`, after `convert_to_fasta`."""
    first, lines = first_line(path)
    if lines is None:
        return first, None
    lines = convert_to_fasta(lines)
    start = next(lines, "")
    return start.strip() if start.startswith(">") else first, chain([start], lines)


def _convert_seq(lines: Iterator[str]) -> Iterator[str]:
    """A SEQ record has comments that start with a semicolon, one title line, and a sequence that ends in 1."""
    state = "comment"
    for number, line in enumerate(map(str.strip, lines), start=1):
        if state == "sequence":
            yield line.removesuffix("1")
            state = "comment" if line.endswith("1") else state
        elif line.startswith(";"):
            state = "title"
        elif state == "title":
            yield f">{line}"
            state = "sequence"
        elif line:
            raise InputError(f"line {number}: {line[:40]!r} follows the 1 that ends a SEQ record")
    require(state != "sequence", "the last SEQ record does not end in 1")


def _convert_pair_tables(lines: Iterator[str]) -> Iterator[str]:
    for table in parse_pair_tables(lines):
        yield from (f">{table.title}", decode(table.tokens))
        if (table.partners != UNPAIRED).any():
            yield format_dot_bracket(table.partners)
