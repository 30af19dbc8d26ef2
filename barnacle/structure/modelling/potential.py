"""Predicted distributions of distances as energies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from barnacle.rna.distances import EDGES, Distogram
from barnacle.structure.modelling.rigid import Indices, PairTerm

# In Å, with the two open bins closed.
BOUNDS = np.concatenate([[EDGES[0] - 1.5], EDGES, [1.25 * EDGES[-1]]])
CENTRES = (BOUNDS[1:] + BOUNDS[:-1]) / 2
_PAIRS_A_NUCLEOTIDE = 40
_CHUNK = 2**16
# The spline's knots are evenly spaced in log(distance + _SHIFT), which makes them about as close as the bins.
_SHIFT = 8.0
_KNOTS_A_UNIT = 20
_KNOTS = 54
_BLUR = 0.5, 0.04  # Å, and Å for each Å of distance
_BACKGROUND_POWER = 1.0
_FLOOR = 1e-3


@dataclass(frozen=True)
class Restraints:
    """A sample of a distogram's pairs, in which the sharp ones are all kept and the vague ones stand for many."""

    i: Indices
    j: Indices
    probabilities: NDArray[np.float32]  # [pairs, ATOMS, BINS]
    weights: NDArray[np.floating]  # [pairs]

    @classmethod
    def sample(cls, distogram: Distogram, length: int, rng: np.random.Generator) -> Self:
        chunks = np.array_split(distogram.probabilities[:, 0], 1 + len(distogram.i) // _CHUNK)
        sharpness = np.concatenate([1 / moments(chunk)[1] for chunk in chunks])
        chances = np.ones(len(sharpness))
        if len(sharpness) > (wanted := _PAIRS_A_NUCLEOTIDE * length):
            for _ in range(8):
                sharpness *= wanted / np.minimum(sharpness, 1).sum()
            chances = np.minimum(sharpness, 1)
        kept = rng.random(len(chances)) < chances
        i, j = distogram.i[kept].astype(np.intp), distogram.j[kept].astype(np.intp)
        return cls(i, j, distogram.probabilities[kept].astype(np.float32), 1 / chances[kept])


def moments(probabilities: NDArray[np.floating]) -> tuple[NDArray, NDArray]:
    """The mean and the variance of the distances, over the last axis."""
    powers = np.stack([CENTRES**0, CENTRES, CENTRES**2 + np.diff(BOUNDS) ** 2 / 12 + 0.25], axis=1)
    total, first, second = np.moveaxis(probabilities.astype(np.float32) @ powers.astype(np.float32), -1, 0)
    mean = first / total
    return mean, second / total - mean**2


class Likelihood(PairTerm):
    """-Σ weight · log(the blurred density of a pair's distance, over a background), as a quadratic B-spline.

    The background grows with the distance. Without it every vague pair would pull towards its own mode.
    """

    def __init__(self, first: Indices, second: Indices, probabilities: NDArray[np.float32], weights: NDArray) -> None:
        super().__init__(first, second)
        knots = _SHIFT * np.exp((np.arange(_KNOTS) - 0.5) / _KNOTS_A_UNIT) - _SHIFT
        edges = np.concatenate([[-np.inf], EDGES, [np.inf]])
        in_bin = np.diff(ndtr((edges[:, None] - knots) / (_BLUR[0] + _BLUR[1] * knots)), axis=0)
        kernel = in_bin / (np.diff(BOUNDS) * (CENTRES / 20) ** _BACKGROUND_POWER)[:, None]
        energies = -np.log(probabilities @ kernel.astype(np.float32) + np.float32(_FLOOR))
        self.coefficients = (energies * weights.astype(np.float32)[:, None]).ravel()
        self.rows = _KNOTS * np.arange(len(first))

    def energy_and_slopes(self, distances: NDArray) -> tuple[float, NDArray]:
        along = _KNOTS_A_UNIT * np.log1p(distances / _SHIFT)
        inside = np.minimum(along, _KNOTS - 2.001)
        whole = inside.astype(np.intp)
        part, cells = inside - whole, self.rows + whole
        before, middle, after = (self.coefficients[shift:].take(cells).astype(float) for shift in range(3))
        rise = middle - before
        slopes = rise + part * (after - middle - rise)
        energy = (before.sum() + middle.sum() + part @ (rise + slopes)) / 2
        return float(energy), slopes * (along == inside) * _KNOTS_A_UNIT / (distances + _SHIFT)
