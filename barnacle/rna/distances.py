"""Distributions of the distances between nucleotides: what the network predicts, and a 3D model is fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from barnacle.rna.residue import Residue

# Three atoms fix a nucleotide's place and orientation. N is the middle of the pairing edge: a purine's N1, or N3.
ATOMS = ("C1'", "P", "N")
# In Å. The first bin is all that is closer than the first edge, and the last all that is beyond the last.
EDGES = np.array([*range(4, 20), *range(20, 40, 2), *range(40, 64, 4), 64, 72, 80], np.float32)
BINS = len(EDGES) + 1


@dataclass(frozen=True)
class Distogram:
    """Of a short RNA it has every pair. Of a long one it has those near the diagonal or near a likely helix."""

    i: NDArray[np.int32]  # [pairs], 0-based
    j: NDArray[np.int32]  # [pairs], above i
    probabilities: NDArray[np.float16]  # [pairs, ATOMS, BINS], between the same atom of both nucleotides


def atom_coordinates(residues: Sequence["Residue | None"]) -> NDArray[np.float32]:
    """[length, ATOMS, 3], with NaN for an atom that is not resolved."""
    coordinates = np.full((len(residues), len(ATOMS), 3), np.nan, np.float32)
    for position, residue in enumerate(residues):
        if residue:
            for index, name in enumerate(("C1'", "P", "N1" if residue.base in "AG" else "N3")):
                coordinates[position, index] = residue.atoms.get(name, np.nan)
    return coordinates
