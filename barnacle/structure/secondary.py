"""A secondary structure with pseudoknots: choosing its pairs, naming its parts, and writing it down."""

import string
from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from barnacle.rna.alignment import UNPAIRED
from barnacle.rna.base_pairs import CAN_PAIR

BRACKETS = ("()", "[]", "{}", "<>", *(letter + letter.lower() for letter in string.ascii_uppercase))
_MIN_SPAN = 4  # j - i of the pair that closes the smallest hairpin loop
# The least probability of a pair that is kept, and of one with no neighbour in a helix.
_STACKED = 0.3
_LONE = 0.5


class Helix(NamedTuple):
    """The stacked pairs (i, j), (i + 1, j - 1), ..., 0-based."""

    i: int
    j: int
    length: int

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return [(self.i + step, self.j - step) for step in range(self.length)]


@dataclass(frozen=True)
class SecondaryStructure:
    partners: NDArray[np.int32]  # [length]: the 0-based position that each pairs with, or UNPAIRED

    @classmethod
    def of_pairs(cls, pairs: Iterable[Sequence[int]], length: int) -> Self:
        """A position that several pairs claim goes to the first of them."""
        partners = [UNPAIRED] * length
        for i, j in pairs:
            if partners[i] == partners[j] == UNPAIRED:
                partners[i], partners[j] = j, i
        return cls(np.array(partners, np.int32))

    @classmethod
    def decode(cls, query: str, probabilities: NDArray[np.floating]) -> Self:
        """The likeliest pairs that exclude no likelier one. They may cross."""
        i, j = np.nonzero(probabilities >= _STACKED)
        order = np.argsort(-probabilities[i, j], kind="stable")
        possible = [
            (first, second)
            for first, second in zip(i[order].tolist(), j[order].tolist(), strict=True)
            if second - first >= _MIN_SPAN and _may_pair(query[first] + query[second])
        ]
        helices = cls.of_pairs(possible, len(query)).helices
        kept = [helix for helix in helices if helix.length > 1 or probabilities[helix.i, helix.j] >= _LONE]
        levels = _nested_levels(kept)[: len(BRACKETS)]
        return cls.of_pairs([pair for level in levels for helix in level for pair in helix.pairs], len(query))

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return [(i, j) for i, j in enumerate(self.partners.tolist()) if i < j]

    @cached_property
    def helices(self) -> list[Helix]:
        helices: list[Helix] = []
        for i, j in self.pairs:
            if helices and (i, j) == ((last := helices[-1]).i + last.length, last.j - last.length):
                helices[-1] = last._replace(length=last.length + 1)
            else:
                helices.append(Helix(i, j, 1))
        return helices

    @cached_property
    def levels(self) -> list[list[Helix]]:
        """The helices in sets within which none cross. The first is the largest; the others are pseudoknots."""
        return _nested_levels(self.helices) or [[]]

    @property
    def nested(self) -> "SecondaryStructure":
        """Without the pseudoknots."""
        return self.of_pairs([pair for helix in self.levels[0] for pair in helix.pairs], len(self.partners))

    @property
    def pseudoknots(self) -> list[Helix]:
        return [helix for level in self.levels[1:] for helix in level]

    def elements(self) -> list[str]:
        """For each position: helix, loop (of a hairpin), bulge, internal loop, junction, linker or tail.

        >>> set(SecondaryStructure.of_pairs([(1, 9), (3, 8)], 10).elements()) == {"tail", "helix", "bulge", "loop"}
        True
        """
        partners = self.nested.partners.tolist()
        names = ["helix"] * len(partners)
        depths = np.cumsum([0 if partner == UNPAIRED else np.sign(partner - i) for i, partner in enumerate(partners)])
        for unpaired, members in groupby(range(len(partners)), lambda position: partners[position] == UNPAIRED):
            run = list(members)
            if unpaired:
                names[run[0] : run[-1] + 1] = [_strand(partners, run[0] - 1, run[-1] + 1, depths[run[0]])] * len(run)
        return names

    def dot_bracket(self) -> str:
        """
        >>> SecondaryStructure.of_pairs([(0, 7), (1, 6), (3, 9)], 10).dot_bracket()
        '((.[..)).]'
        """
        symbols = ["."] * len(self.partners)
        for level, brackets in zip(self.levels, BRACKETS, strict=False):
            for i, j in (pair for helix in level for pair in helix.pairs):
                symbols[i], symbols[j] = brackets[0], brackets[1]
        return "".join(symbols)

    def connectivity_table(self, title: str, query: str, first_number: int) -> str:
        """The CT format. Its links count from 1, and its last column is the user's numbering."""
        length = len(query)
        rows = [
            f"{n:5} {base} {n - 1:5} {(n + 1) % (length + 1):5} {partner + 1:5} {n - 1 + first_number:5}\n"
            for n, (base, partner) in enumerate(zip(query, self.partners.tolist(), strict=True), start=1)
        ]
        return "".join([f"{length:5} {title}\n", *rows])


def pair_f1(predicted: set[tuple[int, int]], true: set[tuple[int, int]]) -> float:
    """Of exact matches; 1 where neither has a pair."""
    return 2 * len(predicted & true) / (len(predicted) + len(true)) if predicted or true else 1.0


def _may_pair(bases: str) -> bool:
    return bases in CAN_PAIR or not set(bases) <= set("ACGU")


def _strand(partners: list[int], before: int, after: int, depth: int) -> str:
    """The kind of the unpaired stretch between two positions."""
    if before < 0 or after == len(partners):
        return "tail"
    if depth == 0:
        return "linker"
    if partners[before] == after:
        return "loop"
    opposite = partners[partners[after] + 1 : partners[before]]
    if partners[after] > partners[before] or any(partner != UNPAIRED for partner in opposite):
        return "junction"
    return "internal loop" if opposite else "bulge"


def _nested_levels(helices: list[Helix]) -> list[list[Helix]]:
    levels = []
    while helices:
        levels.append(sorted(_largest_nested(helices)))
        helices = sorted(set(helices) - set(levels[-1]))
    return levels


def _largest_nested(helices: list[Helix]) -> tuple[Helix, ...]:
    """The helices with the most pairs of which none cross: weighted interval scheduling, inside each helix in turn."""
    by_end = sorted(helices, key=lambda helix: helix.j)
    closed: dict[Helix, tuple[int, tuple[Helix, ...]]] = {}  # the best set that each closes, and its pairs

    def best_between(start: int, stop: int) -> tuple[int, tuple[Helix, ...]]:
        ends, best = [start], [(0, tuple[Helix, ...]())]
        for helix in by_end:
            if start < helix.i and helix.j < stop:
                pairs, members = best[bisect(ends, helix.i) - 1]
                best.append(max(best[-1], (pairs + closed[helix][0], members + closed[helix][1]), key=itemgetter(0)))
                ends.append(helix.j)
        return best[-1]

    for helix in by_end:
        pairs, members = best_between(helix.i, helix.j)
        closed[helix] = pairs + helix.length, (*members, helix)
    return best_between(-1, by_end[-1].j + 1)[1]
