"""The shape of a nucleotide in an A-form helix, and where its neighbour and its partner lie, as measured."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from barnacle.io.files import write_whole
from barnacle.rna.base_pairs import CAN_PAIR
from barnacle.rna.residue import Residue
from barnacle.structure.calibration import CALIBRATION_FILE
from barnacle.structure.secondary import SecondaryStructure
from barnacle.structure.superposition import Points, Poses, moved, superpose

GEOMETRY_FILE = CALIBRATION_FILE.with_name("geometry.json")
PHOSPHATE = ("P", "OP1", "OP2", "O5'")
SUGAR = ("C5'", "C4'", "O4'", "C3'", "O3'", "C2'", "O2'", "C1'")
BASES = {
    "A": ("N9", "C8", "N7", "C5", "C6", "N6", "N1", "C2", "N3", "C4"),
    "C": ("N1", "C2", "O2", "N3", "C4", "N4", "C5", "C6"),
    "G": ("N9", "C8", "N7", "C5", "C6", "O6", "N1", "C2", "N2", "N3", "C4"),
    "U": ("N1", "C2", "O2", "N3", "C4", "O4", "C5", "C6"),
}
PREVIOUS_O3 = "O3'-"  # the phosphate's fourth oxygen, which belongs to the nucleotide before
O3_TO_P, C3_TO_P = 1.6, 2.62  # Å, to the next nucleotide
_TYPICAL = 0.3  # the share of examples, nearest to their mean, that a shape is averaged from


@dataclass(frozen=True)
class Geometry:
    """Each base's atoms lie in a frame of its own nucleotide, in which all four backbones coincide."""

    atoms: dict[str, dict[str, Points]]  # by base and name, in Å
    step: Poses  # of the next nucleotide of a helix, in this frame
    pairs: dict[str, Poses]  # of the partner, by the two bases

    @classmethod
    def measure(cls, chains: Iterable[tuple[Sequence[Residue | None], SecondaryStructure]]) -> Self:
        """From the inner base pairs of these chains' helices."""
        examples: dict[str, list[Points]] = {base: [] for base in BASES}
        steps, pairs = [], []  # each is two nucleotides, as a base and its number among the examples
        for residues, secondary in chains:
            inner = [pair for helix in secondary.helices for pair in helix.pairs[1:-1]]
            found = {}
            for position in (position for pair in inner for position in pair):
                previous, residue = residues[position - 1 : position + 1]
                if previous and residue and residue.base in BASES and residue.follows(previous):
                    atoms = residue.atoms | {PREVIOUS_O3: previous.atoms.get("O3'", np.full(3, np.inf))}
                    if atoms.keys() == set(_names(residue.base)) and "O3'" in previous.atoms:
                        found[position] = residue.base, len(examples[residue.base])
                        examples[residue.base].append(np.array([atoms[name] for name in _names(residue.base)]))
            steps += [(found[i], found[i + 1]) for i in found if i + 1 in found]
            pairs += [(found[i], found[j]) for pair in inner for i, j in (pair, pair[::-1]) if {i, j} <= found.keys()]

        shapes = {base: _typical_shape(np.array(points)) for base, points in examples.items()}
        backbone = slice(len(PHOSPHATE) + len(SUGAR) + 2)  # with the glycosidic nitrogen
        origin = shapes["G"][backbone] - shapes["G"][backbone].mean(axis=0)
        shapes = {base: moved(shape, superpose(shape[backbone], origin)) for base, shape in shapes.items()}
        to_frame = {base: superpose(np.array(examples[base]), shape) for base, shape in shapes.items()}

        def relative_pose(links: list[tuple[tuple[str, int], tuple[str, int]]]) -> Poses:
            base = links[0][1][0]
            seen = np.array([moved(examples[base][n], to_frame[other][m]) for (other, m), (_, n) in links])
            return superpose(shapes[base], np.median(seen, axis=0))

        return cls(
            {base: dict(zip(_names(base), shape, strict=True)) for base, shape in shapes.items()},
            relative_pose([link for link in steps if link[1][0] == "G"]),
            {two: relative_pose([link for link in pairs if link[0][0] + link[1][0] == two]) for two in CAN_PAIR},
        )

    def save(self, path: Path = GEOMETRY_FILE) -> None:
        write_whole(path, json.dumps(asdict(self), default=lambda array: array.round(4).tolist()).encode() + b"\n")

    def points(self, bases: str, name: str) -> Points:
        """[len(bases), 3]: an atom, or the mean of several that spaces separate.

        N is the middle of the pairing edge, and N* the glycosidic nitrogen. Atoms that a base lacks are left out.
        """
        of_base = {}
        for base, atoms in self.atoms.items():
            named = atoms | {"N": atoms["N1" if base in "AG" else "N3"], "N*": atoms[BASES[base][0]]}
            of_base[base] = np.mean([named[each] for each in name.split() if each in named], axis=0)
        return np.array([of_base[base] for base in bases]).reshape(-1, 3)


@cache
def a_form() -> Geometry:
    """As measured on the training structures."""
    stored = json.loads(GEOMETRY_FILE.read_bytes())
    return Geometry(
        {base: {name: np.array(point) for name, point in atoms.items()} for base, atoms in stored["atoms"].items()},
        np.array(stored["step"]),
        {bases: np.array(pose) for bases, pose in stored["pairs"].items()},
    )


def _names(base: str) -> tuple[str, ...]:
    return PREVIOUS_O3, *PHOSPHATE, *SUGAR, *BASES[base]


def _typical_shape(examples: Points) -> Points:
    """Of [examples, atoms, 3]. A mean over different conformations would have shortened bonds."""
    shape = examples[0]
    for share in (1, 1, 0.6, _TYPICAL, _TYPICAL):
        placed = moved(examples, superpose(examples, shape))
        errors = np.square(placed - np.median(placed, axis=0)).sum(axis=(1, 2))
        shape = placed[errors <= np.quantile(errors, share)].mean(axis=0)
    return shape
