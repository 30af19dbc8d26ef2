"""True contacts and base pairs, from a structure."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter
from scipy.spatial import KDTree

from barnacle.contacts.config import DEFAULT_CUTOFF, HELIX_MARGIN, MIN_SEPARATION
from barnacle.errors import naming, require
from barnacle.io.alignments import read_alignment
from barnacle.io.families import Family
from barnacle.io.structures import read_chain
from barnacle.rna.alignment import Alignment
from barnacle.rna.mapping import place_on_query
from barnacle.rna.residue import Residue

_ATOM_BLOCK = 2048
_HYDROGEN_BOND = 3.5  # Å
_BASE_PAIR_ATOMS = (("A", "N1", "U", "N3"), ("G", "N1", "C", "N3"), ("G", "N1", "U", "O2"))


@dataclass(frozen=True)
class Labels:
    """Boolean [length, length] maps along the query."""

    scored: NDArray[np.bool_]  # j - i >= 5 and both residues have coordinates
    contacts: NDArray[np.bool_]  # among those
    helix: NDArray[np.bool_]  # within two positions, in both indices, of a base pair


def read_residues(structure: Path, chain: str, query: str) -> list[Residue | None]:
    residues = read_chain(structure, chain)
    with naming(f"{structure}, chain {chain!r}"):
        return place_on_query(residues, query)


def read_labelled(family: Family, cutoff: float) -> tuple[Alignment, Labels]:
    alignment = read_alignment(family.alignment)
    labels = label_contacts(read_residues(family.structure, family.chain, alignment.query), cutoff)
    require(labels.scored.any(), f"{family.structure}: no two resolved residues are five or more apart")
    return alignment, labels


def label_contacts(residues: Sequence[Residue | None], cutoff: float = DEFAULT_CUTOFF) -> Labels:
    resolved = np.array([residue is not None for residue in residues])
    scored = np.triu(np.outer(resolved, resolved), MIN_SEPARATION)
    close = closest_distances(residues, cutoff) < cutoff
    return Labels(scored, close & scored, near_base_pairs(find_base_pairs(residues)))


def find_base_pairs(residues: Sequence[Residue | None]) -> NDArray[np.bool_]:
    """A-U, G-C and G-U, as a symmetric [length, length]."""
    paired = np.zeros((len(residues), len(residues)), bool)
    for base, atom, other_base, other_atom in _BASE_PAIR_ATOMS:
        first, first_tree = _atoms(residues, base, atom)
        second, second_tree = _atoms(residues, other_base, other_atom)
        bonds = first_tree.sparse_distance_matrix(second_tree, _HYDROGEN_BOND, output_type="ndarray")
        paired[first[bonds["i"]], second[bonds["j"]]] = True
    paired = np.triu(paired | paired.T, 3)
    return paired | paired.T


def near_base_pairs(base_pairs: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The pairs within two positions, in both indices, of a base pair with i < j."""
    return maximum_filter(np.triu(base_pairs), 2 * HELIX_MARGIN + 1)


def closest_distances(residues: Sequence[Residue | None], reach: float) -> NDArray[np.float64]:
    """Between heavy atoms, [length, length]: infinite beyond `reach`, and NaN for an unresolved residue."""
    owners, tree = _atoms(residues)
    distances = np.full((len(residues), len(residues)), np.inf)
    for start in range(0, len(owners), _ATOM_BLOCK):
        block = KDTree(tree.data[start : start + _ATOM_BLOCK])
        near = block.sparse_distance_matrix(tree, reach, output_type="ndarray")
        np.minimum.at(distances.ravel(), owners[start + near["i"]] * len(residues) + owners[near["j"]], near["v"])
    unresolved = [residue is None for residue in residues]
    distances[unresolved] = distances[:, unresolved] = np.nan
    return distances


def _atoms(residues: Sequence[Residue | None], base: str = "", name: str = "") -> tuple[NDArray[np.int32], KDTree]:
    """All atoms, or one atom of one base: their query positions, in rising order, and their coordinates."""
    chosen = [
        (position, point)
        for position, residue in enumerate(residues)
        if residue and base in ("", residue.base)
        for atom, point in residue.atoms.items()
        if name in ("", atom)
    ]
    points = np.reshape([point for _, point in chosen], (-1, 3))
    return np.array([position for position, _ in chosen], np.int32), KDTree(points)
