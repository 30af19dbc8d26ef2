"""Which labelled families may be trained on, which of them are relatives, and how they are held out."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from barnacle.display import say
from barnacle.errors import require
from barnacle.io.families import TRAIN, Family, read_families

if TYPE_CHECKING:
    from barnacle.rna.sketch import Sketch

# Rfam's clans of which several families have been solved: one fold, in sequences too far apart to be matched.
_CLANS = {
    "CL00002": (9, 10, 11, 30, 373, 1577, 2357),  # the RNases P and MRP
    "CL00005": (3, 488),  # U1
    "CL00012": (162, 634, 1725),  # the SAM-I and SAM-IV riboswitches
    "CL00111": (177, 1959, 1960),  # small-subunit rRNA
    "CL00112": (2, 2540, 2541, 2543),  # large-subunit rRNA
}
_CLAN_OF = {f"RF{number:05}": clan for clan, numbers in _CLANS.items() for number in numbers}


def training_families(lists: Sequence[Path], as_listed: bool = False) -> list[Family]:
    """The train split, less any chain that is nearly a test chain, with the groups of related chains merged.

    `as_listed` compares no sequences, and keeps the lists' own groups.
    """
    families = read_families(lists)
    training = [family for family in families if family.split == TRAIN]
    reserved = [family for family in families if family.split != TRAIN]
    where, reserved_names = ", ".join(map(str, lists)), set(identifiers(reserved))
    for family in training:
        shared = ", ".join(family.identifiers & reserved_names)
        require(not shared, f"{where}: {family.name} is for training, but a test or overlap row is also {shared}")
        for path in (family.alignment, family.structure):
            require(path.is_file(), f"{path}: no such file (for {family.name} in {where})")
    if not as_listed:
        reserved = with_alignments(reserved)
        versions = tuple(family.alignment.stat().st_mtime_ns for family in training + reserved)
        training = list(_regrouped(tuple(training), tuple(reserved), versions))
    groups = len({family.group for family in training})
    require(groups >= 2, f"{where}: training and early stopping need two groups of unrelated families, not {groups}")
    return training


def with_alignments(families: Sequence[Family]) -> list[Family]:
    """Those whose sequences can be compared. A list may name a family only to keep it out of training."""
    if missing := [family.name for family in families if not family.alignment.is_file()]:
        say(f"no alignment of {', '.join(missing)}: kept apart by name only, not by sequence")
    return [family for family in families if family.name not in missing]


@lru_cache(maxsize=4)
def _regrouped(training: tuple[Family, ...], reserved: tuple[Family, ...], versions: object) -> tuple[Family, ...]:
    """Every stage of a run asks, so the answer is kept until a file's version changes."""
    from barnacle.io.alignments import read_alignment  # late, so that a launcher's --help is quick
    from barnacle.rna.similarity import Sequences, query_profile, related_groups

    queries, profiles = {}, {}
    for family in training + reserved:
        tokens = read_alignment(family.alignment).tokens
        queries[family], profiles[family] = tokens[0].copy(), query_profile(tokens)

    def same_molecules(firsts: Sequence[Family], seconds: Sequence[Family]) -> list[tuple[Family, Family]]:
        sequences, every = Sequences([queries[family] for family in seconds]), range(len(seconds))
        found = ((first, each) for first in firsts for each in sequences.resemblances(profiles[first], every))
        return [(first, seconds[each.sequence]) for first, each in found if each.same_molecule]

    twins = dict(same_molecules(training, reserved)) | {b: a for a, b in same_molecules(reserved, training)}
    for family, twin in twins.items():
        say(
            f"{family.name} is left out of training: it is nearly the same molecule as the {twin.split} row {twin.name}"
        )
    kept = [family for family in training if family not in twins]
    groups = related_groups([profiles[f] for f in kept], [queries[f] for f in kept], _groups_by_name(kept))
    sizes = Counter(family.group for family in kept)
    names: dict[int, str] = {}  # a merged group is named after its largest part
    for group, family in sorted(zip(groups, kept, strict=True), key=lambda x: (-sizes[x[1].group], x[1].group)):
        names.setdefault(group, family.group)
    return tuple(replace(family, group=names[group]) for family, group in zip(kept, groups, strict=True))


def _groups_by_name(families: Sequence[Family]) -> list[int]:
    """Families that share a group, an accession or a clan share a number."""
    groups, first_with = list(range(len(families))), dict[str, int]()
    for number, family in enumerate(families):
        names = family.identifiers | {_CLAN_OF.get(family.accession, family.name)}
        joined = {groups[first_with.setdefault(name, number)] for name in names}
        if joined != {number}:
            groups = [number if group in joined else group for group in groups]
    return groups


def identifiers(families: Sequence[Family]) -> tuple[str, ...]:
    return tuple(sorted({name for family in families for name in family.identifiers}))


def sketches_of(families: Sequence[Family]) -> "tuple[Sketch, ...]":
    """What a model records of their queries, so that an evaluation knows them under any name."""
    from barnacle.io.alignments import read_alignment
    from barnacle.rna.similarity import sketch_of_chain

    return tuple(sketch_of_chain(read_alignment(family.alignment).tokens[0]) for family in families)


def shuffled_groups(families: Sequence[Family], seed: int) -> list[str]:
    """In an order that the order of the list does not change."""
    groups = {family.group for family in families}
    return sorted(groups, key=lambda group: hashlib.sha256(f"{seed} {group}".encode()).digest())


def folds_of(families: Sequence[Family], folds: int, seed: int, as_listed: bool = False) -> list[list[str]]:
    """The groups in each fold. The largest go first, each to the fold with the fewest families so far.

    `as_listed` deals the groups out in turn, whatever their sizes.
    """
    groups = shuffled_groups(families, seed + 1)
    require(len(groups) >= folds, f"{len(groups)} groups of families cannot make {folds} folds")
    sizes = Counter(groups if as_listed else (family.group for family in families))
    dealt, totals = [list[str]() for _ in range(folds)], [0] * folds
    for group in sorted(groups, key=lambda group: -sizes[group]):
        smallest = totals.index(min(totals))
        dealt[smallest].append(group)
        totals[smallest] += sizes[group]
    return dealt


def hold_out(families: Sequence[Family], share: float, seed: int) -> tuple[list[Family], list[Family]]:
    """Families to fit on, and whole groups to stop early on."""
    groups = shuffled_groups(families, seed)
    require(len(groups) >= 2, "too few groups of families are left to hold any out")
    held = groups[: min(max(1, round(share * len(groups))), len(groups) - 1)]
    return [f for f in families if f.group not in held], [f for f in families if f.group in held]
