"""A nucleotide with coordinates: which base its atoms make, and which residue it is bonded to."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Atoms = Mapping[str, NDArray[np.float64]]

_BOND = 2.4  # Å, generous for an O3'-P bond of 1.6
_PHOSPHORUS = ("P", "PA")  # PA in a di- or triphosphate
_THREE_PRIME = ("O3'", "N3'", "S3'")
# A base is told by what its ring carries on C6, for a purine, or on C4, for a pyrimidine.
_PURINES = {"N6": "A", "O6": "G", "S6": "G"}
_PYRIMIDINES = {"N4": "C", "O4": "U", "S4": "U"}


@dataclass(frozen=True)
class Residue:
    base: str  # A, C, G or U, also for a modified one; N where the parent is unknown
    number: int
    insertion: str
    atoms: dict[str, NDArray[np.float64]]  # heavy atoms only

    def follows(self, previous: "Residue") -> bool:
        return _bonded(_first_of(self.atoms, _PHOSPHORUS), _first_of(previous.atoms, _THREE_PRIME))


def base_of(atoms: Atoms) -> str | None:
    """The parent base, or None where the atoms that tell it are missing."""
    purine = _bonded(atoms.get("N9"), atoms.get("C4"))
    carbon, bases = (atoms.get("C6"), _PURINES) if purine else (atoms.get("C4"), _PYRIMIDINES)
    return next((base for name, base in bases.items() if _bonded(atoms.get(name), carbon)), None)


def bonded_fragments(residues: Sequence[Residue]) -> list[list[int]]:
    """The unbroken stretches of backbone, as indices from 5' to 3', in the order in which most of each is listed."""
    following = _following(residues)
    first_residues = sorted(set(range(len(residues))) - set(following.values()))
    fragments, seen = [], set[int]()
    for start in [*first_residues, *range(len(residues))]:  # what is left after the 5' ends is circular
        fragment, index = [], start
        while index >= 0 and index not in seen:
            seen.add(index)
            fragment.append(index)
            index = following.get(index, -1)
        if fragment:
            fragments.append(fragment)
    return sorted(fragments, key=lambda fragment: sorted(fragment)[len(fragment) // 2])


def _following(residues: Sequence[Residue]) -> dict[int, int]:
    """Each residue's 3' neighbour. The next one listed is tried first, so that a clash in a model is no bond."""
    from scipy.spatial import KDTree

    following = {n - 1: n for n in range(1, len(residues)) if residues[n].follows(residues[n - 1])}
    linked = set(following.values())
    ends, starts = _free(residues, _THREE_PRIME, following), _free(residues, _PHOSPHORUS, linked)
    trees = [KDTree(np.array([point for _, point in side]).reshape(-1, 3)) for side in (ends, starts)]
    for end, start, _ in np.sort(trees[0].sparse_distance_matrix(trees[1], _BOND, output_type="ndarray"), order="v"):
        before, after = ends[end][0], starts[start][0]
        if before != after and before not in following and after not in linked:
            following[before] = after
            linked.add(after)
    return following


def _free(residues: Sequence[Residue], names: Sequence[str], bonded: Container[int]) -> list[tuple[int, NDArray]]:
    points = ((n, _first_of(each.atoms, names)) for n, each in enumerate(residues) if n not in bonded)
    return [(n, point) for n, point in points if point is not None]


def _first_of(atoms: Atoms, names: Sequence[str]) -> NDArray[np.float64] | None:
    return next((atoms[name] for name in names if name in atoms), None)


def _bonded(first: NDArray[np.float64] | None, second: NDArray[np.float64] | None) -> bool:
    return first is not None and second is not None and math.dist(first.tolist(), second.tolist()) < _BOND
