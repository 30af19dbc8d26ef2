"""Clustal alignments, with the lines that programs add beneath the rows."""

from collections import defaultdict
from collections.abc import Iterable

from barnacle.io.dot_bracket import is_dot_bracket
from barnacle.io.record import Record
from barnacle.io.stockholm import Blocks

_MARKS = "*:.+0123456789"  # of conservation or confidence
_NOT_ROWS = {"ss_cons", "alifold", "structure", "consensus", "cons", "clustal_consensus", "rf", "pp_cons"}
_STRUCTURES = ("#S", "#FS")  # of LocARNA's annotations; its anchors #A1, #A2... are none


def parse_clustal(lines: Iterable[str], longest_query: int) -> Record:
    """Read the lines that follow the title."""
    blocks = Blocks(longest_query)
    annotations: dict[str, list[str]] = defaultdict(list)
    for line in lines:
        words = line.strip("\0").removeprefix("#=GC").split()
        if not words:
            blocks.end_block()
        elif line[0].isspace() and (not "".join(words).strip(_MARKS) or is_dot_bracket(line)):
            annotations[""] += words[:1] if is_dot_bracket(line) or (not words[0].strip(".") and not words[1:]) else []
        elif line[0] == "#" or words[0].lower() in _NOT_ROWS or is_dot_bracket(" ".join(words[1:])):
            if words[0][0] != "#" or words[0] in _STRUCTURES:
                annotations[words[0]] += words[1:2]
        elif letters := "".join(word for word in words[1:] if not word.isdigit()):  # rows may end in a count
            blocks.add(words[0], letters)
    record = blocks.record()
    # An annotation of an unknown name is told by its marks, or by its brackets in some other block.
    rows = [each for each in zip(record.names, record.rows, strict=True) if not _is_annotation(*each, annotations)]
    record = Record([name for name, _ in rows], [row for _, row in rows])
    whole = ("".join(parts) for parts in annotations.values())
    columns = len(record.rows[0]) if rows else 0
    record.consensus = next((text for text in whole if is_dot_bracket(text) and len(text) == columns), "")
    return record


def _is_annotation(name: str, row: str, annotations: dict[str, list[str]]) -> bool:
    return name in annotations or bool(row.strip(".") and not row.strip(_MARKS))
