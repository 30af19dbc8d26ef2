"""An alignment as a file spells it, before its letters are checked."""

from dataclasses import dataclass, field


@dataclass
class Record:
    names: list[str]
    rows: list[str]
    identifier: str = ""
    accession: str = ""
    consensus: str = ""  # the structure of all rows, in WUSS notation
    structures: dict[int, str] = field(default_factory=dict)  # of single rows, in dot-bracket notation
    may_be_a3m: bool = False


def residue_count(row: str) -> int:
    return len(row) - sum(map(row.count, "-.~_"))
