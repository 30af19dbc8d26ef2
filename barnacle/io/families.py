"""Lists of labelled families: which alignment goes with which chain of which structure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from barnacle.errors import naming, require

TRAIN = "train"
SPLITS = (TRAIN, "test", "overlap")
_REQUIRED = ("name", "split", "alignment", "structure", "chain")


@dataclass(frozen=True)
class Family:
    name: str
    split: str
    alignment: Path
    structure: Path
    chain: str  # may be blank
    accession: str  # in Rfam; may be empty
    group: str  # families that share it stay on one side of a validation split

    @property
    def identifiers(self) -> set[str]:
        """Every name by which a corpus or a model may know this family."""
        return {self.name, self.accession, self.group} - {""}


def read_families(lists: Sequence[Path]) -> list[Family]:
    families = [family for path in lists for family in _read_list(path)]
    for name, count in Counter(family.name for family in families).items():
        require(count == 1, f"{', '.join(map(str, lists))}: the name {name!r} is listed {count} times")
    return families


def families_of_split(lists: Sequence[Path], split: str) -> list[Family]:
    families = [family for family in read_families(lists) if family.split == split]
    require(families, f"{', '.join(map(str, lists))}: no family has the split {split!r}")
    return families


def _read_list(path: Path) -> list[Family]:
    from barnacle.io.tables import LINE, read_table  # polars takes a while to import

    families = []
    with naming(path):
        for row in (row for block in read_table(path, _REQUIRED) for row in block.iter_rows(named=True)):
            number = row[LINE]
            for column in _REQUIRED:
                require(row[column] or column == "chain", f"line {number}: no {column}")
            split, accession = row["split"].lower(), row.get("family", "")
            require(split in SPLITS, f"line {number}: the split is {row['split']!r}, not one of {', '.join(SPLITS)}")
            alignment, structure = (path.parent / row[name].replace("\\", "/") for name in ("alignment", "structure"))
            group = row.get("group") or accession or row["name"]
            families.append(Family(row["name"], split, alignment, structure, row["chain"], accession, group))
        require(families, "no families in it")
    return families
