"""From rigid nucleotides to all atoms: closing the backbone and removing clashes.

Each nucleotide becomes three rigid bodies, its base, its sugar and its phosphate. So rings keep their measured shape
and hand, and only the torsions between the bodies can change.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

from barnacle.structure.modelling.geometry import BASES, C3_TO_P, O3_TO_P, PHOSPHATE, PREVIOUS_O3, SUGAR, a_form
from barnacle.structure.modelling.helices import Links, SpringGroup, helical_steps
from barnacle.structure.modelling.rigid import Indices, Repulsion, Sites, Springs, minimise
from barnacle.structure.secondary import SecondaryStructure
from barnacle.structure.superposition import Points, Poses

_ROUNDS = (3.0, 0.3, 60), (30.0, 6.0, 150), (200.0, 25.0, 200)  # the stiffness of bonds and of the repulsion, and steps
_HELIX = 0.7
_TORSION = 0.2
_TETHER = 0.1
_LONGEST_BOND = 1.8  # Å
# The closest approach of two heavy atoms that are more than three bonds apart, by how many of the two are N or O.
_CLOSEST = np.array([3.4, 3.1, 2.7])

Joint = tuple[Indices, Indices, NDArray | float]  # two sites, and the distance between them


class Atoms(NamedTuple):
    positions: Indices  # of each one's nucleotide
    names: NDArray[np.str_]
    coordinates: Points  # [atoms, 3]

    def named(self, name: str) -> Points:
        return self.coordinates[self.names == name]


def refine(bases: str, secondary: SecondaryStructure, poses: Poses) -> Atoms:
    length, geometry, sites = len(bases), a_form(), Sites()
    base, sugar, phosphate = np.arange(3 * length).reshape(3, length)
    listed = [
        (position, name, body[position], geometry.atoms[letter][name])
        for position, letter in enumerate(bases)
        for body, names in ((phosphate, PHOSPHATE), (sugar, SUGAR), (base, BASES[letter]))
        for name in names
    ]
    positions, names, bodies, local = (np.array(column) for column in zip(*listed, strict=True))
    atoms = sites.add(bodies, local)

    def on(body: Indices, name: str) -> Indices:
        return sites.add(body, geometry.points(bases, name))

    def kept_apart(body: Indices, name: str, other_body: Indices, other: str) -> Joint:
        lengths = np.linalg.norm(geometry.points(bases, name) - geometry.points(bases, other), axis=1)
        return on(body, name), on(other_body, other), lengths

    bonds: list[Joint] = [  # two bodies that share both atoms of a bond can only turn about it
        (on(base, "C1'"), on(sugar, "C1'"), 0.0),
        (on(base, "N*"), on(sugar, "N*"), 0.0),
        (on(sugar, "O3'")[:-1], on(phosphate, PREVIOUS_O3)[1:], 0.0),
        kept_apart(sugar, "C5'", phosphate, "O5'"),
        (on(sugar, "O3'")[:-1], on(phosphate, "P")[1:], O3_TO_P),
    ]
    angles: list[Joint] = [
        kept_apart(sugar, "C4'", phosphate, "O5'"),
        kept_apart(sugar, "C5'", phosphate, "P"),
        (on(sugar, "C3'")[:-1], on(phosphate, "P")[1:], C3_TO_P),
    ]
    next_phosphorus = Links.steps(np.arange(length - 1)).expected(bases, "P")
    preferences: list[SpringGroup] = [
        (on(sugar, "N"), on(base, "N"), 0.0, _TORSION),
        (on(sugar, "P"), on(phosphate, "P"), 0.0, _TORSION),
        (on(sugar, "O5'"), on(phosphate, "O5'"), 0.0, _TORSION),
        (sites.add(sugar[:-1], next_phosphorus), on(phosphate, "P")[1:], 0.0, 5 * _TORSION),
        *Links.pairs(bases, secondary).springs(bases, sites, _HELIX),
        *Links.steps(np.flatnonzero(helical_steps(secondary))).springs(bases, sites, _HELIX / 2),
    ]
    held = np.concatenate([on(sugar, "C1'"), on(base, "N")])
    poses = np.concatenate([poses] * 3)
    anchors = sites.placed(poses)[:, held]

    def tether(points: Points, gradient: Points) -> float:
        offsets = points[:, held] - anchors
        gradient[:, held] += 2 * _TETHER * offsets
        return _TETHER * float(np.square(offsets).sum())

    near = _within_three_bonds(positions, names, local)
    polar = np.array([name[0] in "NO" for name in names], int)

    def closest(first: Indices, second: Indices) -> NDArray:
        return _CLOSEST[polar[first] + polar[second]] * ~near[first, second]

    for stiffness, repulsion, steps in _ROUNDS:
        springs = Springs(*[(*joint, stiffness) for joint in bonds + angles], *preferences)
        poses, _ = minimise(poses, sites, [springs, tether, Repulsion(atoms, closest, _CLOSEST[0], repulsion)], steps)
    return Atoms(positions, names, sites.placed(poses)[:, atoms].T)


def _within_three_bonds(positions: Indices, names: NDArray[np.str_], local: Points) -> sparse.csr_array:
    """[atoms, atoms]. Bonds within a nucleotide are read from its shape."""
    within = KDTree(local + 100.0 * positions[:, None]).query_pairs(_LONGEST_BOND, output_type="ndarray")
    between = np.stack([np.flatnonzero(names == "O3'")[:-1], np.flatnonzero(names == "P")[1:]], axis=1)
    bonds = np.concatenate([within, between]).T
    bonded = sparse.csr_array((np.ones(bonds.shape[1], bool), tuple(bonds)), shape=(len(names), len(names)))
    step = bonded + bonded.T + sparse.eye_array(len(names), dtype=bool, format="csr")
    return step @ step @ step
