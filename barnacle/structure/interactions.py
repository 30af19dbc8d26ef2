"""Tertiary interactions: the contacts that the secondary structure does not explain, in groups."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from barnacle.structure.calibration import calibrated, logit
from barnacle.structure.secondary import SecondaryStructure

# Nucleotides this few steps apart, along the backbone and across helices, touch because of the secondary structure.
_LOCAL_STEPS = 6
_LEAST_CONTACT = 0.05
_REACH = 3  # positions around a group's best contact that may join it, and around a group that start no other
_PEAK_REACH = 2  # a likelier contact this near makes one the flank of a helix or of another group
_SHARE = 0.5  # of the best contact's probability, to join its group
_LEAST_LISTED = 0.2


class ContactGroup(NamedTuple):
    """Two stretches of the query that may touch. Positions are 0-based."""

    first: range
    second: range
    pseudoknot: bool

    @property
    def block(self) -> tuple[slice, slice]:
        """Its part of a [length, length] map."""
        return slice(self.first.start, self.first.stop), slice(self.second.start, self.second.stop)

    def features(self, contacts: NDArray[np.float32]) -> list[float]:
        block = contacts[self.block]
        return [float(logit(block.max())), float(np.log(block.sum() + _LEAST_CONTACT)), float(self.pseudoknot)]

    def best_contacts(self, contacts: NDArray[np.float32], count: int) -> list[tuple[int, int]]:
        best = np.argsort(-contacts[self.block], axis=None, kind="stable")[:count]
        return [(self.first[i], self.second[j]) for i, j in zip(*np.divmod(best, len(self.second)), strict=True)]


class Interaction(NamedTuple):
    group: ContactGroup
    probability: float  # that the two stretches have a contact
    description: str


def find_interactions(
    contacts: NDArray[np.float32], secondary: SecondaryStructure, first_number: int = 1
) -> list[Interaction]:
    """Every pseudoknot, and the other groups that are likely enough to matter, best first."""
    elements = secondary.elements()
    interactions = []
    for group in contact_groups(contacts, secondary):
        probability = calibrated("interaction", group.features(contacts))
        if group.pseudoknot or probability >= _LEAST_LISTED:
            interactions.append(Interaction(group, probability, describe_group(group, elements, first_number)))
    return sorted(interactions, key=lambda interaction: -interaction.probability)


def contact_groups(contacts: NDArray[np.float32], secondary: SecondaryStructure) -> Iterator[ContactGroup]:
    """The pseudoknots' helices, then a group around each peak of the map that lies apart from those before it."""
    remaining = np.triu(contacts)
    remaining[_local_pairs(secondary)] = 0

    def around(stretch: range, reach: int = _REACH) -> slice:
        return slice(max(stretch.start - reach, 0), stretch.stop + reach)

    for group in _pseudoknots(secondary):
        if len(group.first) > 1:
            remaining[around(group.first), around(group.second)] = 0
            yield group
    rows, columns = np.nonzero(remaining >= _LEAST_CONTACT)
    order = np.argsort(-remaining[rows, columns], kind="stable")
    for i, j in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        row, column = range(i, i + 1), range(j, j + 1)
        if remaining[i, j] and remaining[i, j] >= contacts[around(row, _PEAK_REACH), around(column, _PEAK_REACH)].max():
            window = around(row), around(column)
            members = np.nonzero(remaining[window] >= _SHARE * remaining[i, j])
            first, second = (
                range(side.start + int(member.min()), side.start + int(member.max()) + 1)
                for side, member in zip(window, members, strict=True)
            )
            remaining[around(first), around(second)] = 0
            yield ContactGroup(first, second, pseudoknot=False)


def stretch_label(stretch: range, first_number: int) -> str:
    """
    >>> stretch_label(range(22, 29), 1), stretch_label(range(4, 5), 101)
    ('23-29', '105')
    """
    return "-".join(str(position + first_number) for position in dict.fromkeys((stretch[0], stretch[-1])))


def _pseudoknots(secondary: SecondaryStructure) -> list[ContactGroup]:
    """Helices that only a small bulge parts are one."""
    groups: list[ContactGroup] = []
    for i, j, length in secondary.pseudoknots:
        start, stop = i, j + 1
        if groups and 0 <= i - groups[-1].first.stop < _REACH and 0 < groups[-1].second.start - j <= _REACH:
            outer = groups.pop()
            start, stop = outer.first.start, outer.second.stop
        groups.append(ContactGroup(range(start, i + length), range(j - length + 1, stop), pseudoknot=True))
    return groups


def _local_pairs(secondary: SecondaryStructure) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    length = len(secondary.partners)
    links = [(i, j) for i in range(length) for j in (i, i + 1) if j < length]
    links += [pair for helix in secondary.levels[0] if helix.length > 1 for pair in helix.pairs]
    step = sparse.csr_array((np.ones(len(links), bool), tuple(np.transpose(links))), shape=(length, length))
    reached = step = step + step.T
    for _ in range(_LOCAL_STEPS - 1):
        reached = reached @ step
    return reached.nonzero()


def describe_group(group: ContactGroup, elements: list[str], first_number: int) -> str:
    def named(stretch: range) -> tuple[str, str]:
        return Counter(elements[stretch.start : stretch.stop]).most_common(1)[0][0], stretch_label(
            stretch, first_number
        )

    # A loop docks on a helix, not a helix on a loop.
    order = ("loop", "bulge", "internal loop", "junction", "linker", "tail", "helix")
    one, other = sorted([named(group.first), named(group.second)], key=lambda side: order.index(side[0]))
    if group.pseudoknot:
        return f"{' '.join(one)} pairs with {' '.join(other)} (pseudoknot)"
    return f"{' '.join(one)} {'packs against' if one[0] == 'helix' else 'docks on'} {' '.join(other)}"
