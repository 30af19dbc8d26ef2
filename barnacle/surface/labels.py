"""The accessible surface area of a chain's nucleotides, by Shrake and Rupley's method."""

from collections.abc import Sequence

import numpy as np
from Bio.PDB.Atom import Atom
from Bio.PDB.Chain import Chain
from Bio.PDB.Residue import Residue as BioResidue
from Bio.PDB.SASA import ShrakeRupley
from numpy.typing import NDArray

from barnacle.io.structures import Residue

_COMPLETE = 16  # heavy atoms; a nucleotide without its phosphate has 17 or more


def surface_areas(residues: Sequence[Residue | None]) -> NDArray[np.float64]:
    """In Å², of the chain alone; NaN where a residue has no coordinates or lacks many atoms."""
    chain = Chain("A")
    for position, residue in enumerate(residues):
        if residue:
            chain.add(built := BioResidue((" ", position, " "), residue.base, ""))
            for name, point in residue.atoms.items():
                element = name[0] if name[0] in "CNOPS" else "C"
                built.add(Atom(name, point, 0, 1, " ", name, len(built), element))
    ShrakeRupley().compute(chain, level="R")
    areas = np.full(len(residues), np.nan)
    for built in chain:
        if len(built) >= _COMPLETE:
            areas[built.id[1]] = built.sasa
    return areas
