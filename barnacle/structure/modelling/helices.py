"""A-form geometry as springs between rigid nucleotides."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from barnacle.structure.modelling.geometry import a_form
from barnacle.structure.modelling.rigid import Indices, Sites
from barnacle.structure.secondary import SecondaryStructure
from barnacle.structure.superposition import Poses, moved

SpringGroup = tuple[Indices, Indices, float, NDArray | float]


@dataclass(frozen=True)
class Links:
    """Nucleotides whose pose is known in the frame of another."""

    owners: Indices
    others: Indices
    poses: Poses  # [links, 4, 3]
    atoms: tuple[str, ...]  # of the other, by which it is held

    @classmethod
    def steps(cls, positions: Indices) -> Self:
        """From each of these to the next."""
        return cls(positions, positions + 1, np.tile(a_form().step, (len(positions), 1, 1)), ("P", "C1'", "N"))

    @classmethod
    def pairs(cls, bases: str, secondary: SecondaryStructure) -> Self:
        """From both sides. A pair with an unknown base has no known geometry."""
        known, partners = a_form().pairs, secondary.partners.tolist()
        owners = [i for i, j in enumerate(partners) if j >= 0 and bases[i] + bases[j] in known]
        poses = np.reshape([known[bases[i] + bases[partners[i]]] for i in owners], (-1, 4, 3))
        return cls(np.array(owners, int), secondary.partners[owners].astype(int), poses, ("C1'", "N", "C5"))

    def expected(self, bases: str, atom: str) -> NDArray:
        """[links, 3]: where the other's atom belongs, in the owner's frame."""
        return moved(a_form().points(bases, atom)[self.others, None], self.poses)[:, 0]

    def springs(self, bases: str, sites: Sites, stiffness: NDArray | float) -> list[SpringGroup]:
        """Of no length, between each atom and its place. Body n must carry the base of nucleotide n."""
        return [
            (
                sites.add(self.owners, self.expected(bases, atom)),
                sites.add(self.others, a_form().points(bases, atom)[self.others]),
                0.0,
                stiffness,
            )
            for atom in self.atoms
        ]


def helical_steps(secondary: SecondaryStructure) -> NDArray[np.bool_]:
    """[length - 1]: whether a nucleotide and the next lie in one helix."""
    before, after = secondary.partners[:-1], secondary.partners[1:]
    return (after >= 0) & (before == after + 1)
