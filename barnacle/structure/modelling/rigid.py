"""Minimising an energy of points that rigid bodies carry, with analytic gradients.

Points and their gradients are [3, sites], the layout in which NumPy gathers and scales them fastest.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, sparse
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from barnacle.structure.superposition import Points, Poses

Indices = NDArray[np.integer]
Term = Callable[[Points, Points], float]  # returns its energy at the points, and adds to their gradient

_SKIN = 1.5  # Å by which a neighbour list outreaches the repulsion


class Sites:
    """The points of a set of rigid bodies."""

    def __init__(self) -> None:
        self.bodies: Indices = np.zeros(0, int)
        self.local: Points = np.zeros((0, 3))

    def add(self, bodies: Indices, local: Points) -> Indices:
        """A point in each of these bodies' frames. Returns their indices."""
        self.bodies, self.local = np.append(self.bodies, bodies), np.concatenate([self.local, local])
        return np.arange(len(self.bodies) - len(bodies), len(self.bodies))

    def placed(self, poses: Poses) -> Points:
        return (np.einsum("sk,skx->sx", self.local, poses[self.bodies, :3]) + poses[self.bodies, 3]).T


class PairTerm:
    """An energy of the distances between pairs of sites."""

    def __init__(self, first: Indices, second: Indices) -> None:
        self.first, self.second = first, second

    def energy_and_slopes(self, distances: NDArray) -> tuple[float, NDArray]:
        raise NotImplementedError

    def __call__(self, points: Points, gradient: Points) -> float:
        offsets = points.take(self.first, axis=1) - points.take(self.second, axis=1)
        distances = np.sqrt(np.einsum("xp,xp->p", offsets, offsets) + 1e-12)
        energy, slopes = self.energy_and_slopes(distances)
        offsets *= slopes / distances
        for axis, pulls in zip(gradient, offsets, strict=True):
            axis += np.bincount(self.first, pulls, len(axis)) - np.bincount(self.second, pulls, len(axis))
        return energy


class Springs(PairTerm):
    """Σ stiffness · (d - length)², or with a `softening` s, Σ stiffness · s² · log(1 + ((d - length) / s)²)."""

    def __init__(self, *groups: tuple[Indices, Indices, ArrayLike, ArrayLike], softening: float = 0) -> None:
        """Each group has first sites, second sites, lengths and stiffnesses."""
        columns = zip(*(np.broadcast_arrays(*group) for group in groups), strict=True)
        first, second, self.lengths, self.stiffness = map(np.concatenate, columns)
        self.softening = softening
        super().__init__(first, second)

    def energy_and_slopes(self, distances: NDArray) -> tuple[float, NDArray]:
        strain = distances - self.lengths
        slopes = 2 * self.stiffness * strain
        if not self.softening:
            return float(slopes @ strain) / 2, slopes
        squares = np.square(strain / self.softening)
        return self.softening**2 * float(self.stiffness @ np.log1p(squares)), slopes / (1 + squares)


class Repulsion(PairTerm):
    """Σ stiffness · overlap², over the pairs of `sites` that come closer than `closest` allows."""

    def __init__(
        self, sites: Indices, closest: Callable[[Indices, Indices], NDArray], reach: float, stiffness: float
    ) -> None:
        """`closest` takes two arrays of places in `sites`, and never returns more than `reach`."""
        self.sites, self.closest, self.reach, self.stiffness = sites, closest, reach, stiffness
        self.listed_at = np.full((3, len(sites)), np.inf)

    def __call__(self, points: Points, gradient: Points) -> float:
        own = points.take(self.sites, axis=1)
        if np.square(own - self.listed_at).sum(axis=0).max() > (_SKIN / 2) ** 2:
            first, second = KDTree(own.T).query_pairs(self.reach + _SKIN, output_type="ndarray").T
            limits = self.closest(first, second)
            self.first, self.second = self.sites[first[limits > 0]], self.sites[second[limits > 0]]
            self.limits, self.listed_at = limits[limits > 0], own
        return super().__call__(points, gradient)

    def energy_and_slopes(self, distances: NDArray) -> tuple[float, NDArray]:
        overlap = np.minimum(distances - self.limits, 0)
        return self.stiffness * float(overlap @ overlap), 2 * self.stiffness * overlap


def total_energy(terms: Sequence[Term], points: Points) -> tuple[float, Points]:
    gradient = np.zeros(points.shape)
    return sum(term(points, gradient) for term in terms), gradient


def descend(energy: Callable[[NDArray], tuple[float, NDArray]], start: NDArray, steps: int) -> tuple[NDArray, float]:
    """L-BFGS on an array of any shape."""

    def flat(values: NDArray) -> tuple[float, NDArray]:
        value, gradient = energy(values.reshape(start.shape))
        return value, gradient.ravel()

    options = {"maxiter": steps, "maxcor": 8, "ftol": 1e-7}
    found = optimize.minimize(flat, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(start.shape), float(found.fun)


class RigidEnergy:
    """The energy as a function of [bodies, 7]: each body's centre, and a quaternion of any length.

    A quaternion starts as long as its body is wide, so that a step in any variable moves points about as far.
    """

    def __init__(self, sites: Sites, terms: Sequence[Term], bodies: int) -> None:
        self.terms = terms
        counts = np.bincount(sites.bodies, minlength=bodies)
        self.centres = np.stack([np.bincount(sites.bodies, axis, bodies) / counts for axis in sites.local.T], axis=1)
        arms = sites.local - self.centres[sites.bodies]
        self.widths = 2 * np.sqrt(np.bincount(sites.bodies, np.square(arms).sum(axis=1), bodies) / counts)
        # Points are linear in the poses: this matrix times the stacked [4 * bodies, 3].
        columns = (4 * sites.bodies[:, None] + np.arange(4)).ravel()
        entries = np.insert(arms, 3, 1, axis=1).ravel(), columns, 4 * np.arange(len(arms) + 1)
        self.placing = sparse.csr_array(entries, shape=(len(arms), 4 * bodies))
        self.gathering = self.placing.T.tocsr()

    def variables(self, poses: Poses) -> NDArray:
        centres = np.einsum("bk,bkx->bx", self.centres, poses[:, :3]) + poses[:, 3]
        return np.hstack([centres, Rotation.from_matrix(poses[:, :3].mT).as_quat() * self.widths[:, None]])

    def poses(self, variables: NDArray) -> Poses:
        poses = self._centred_poses(variables)
        poses[:, 3] -= np.einsum("bk,bkx->bx", self.centres, poses[:, :3])
        return poses

    def __call__(self, variables: NDArray) -> tuple[float, NDArray]:
        poses = self._centred_poses(variables)
        energy, gradient = total_energy(self.terms, np.ascontiguousarray((self.placing @ poses.reshape(-1, 3)).T))
        by_pose = (self.gathering @ gradient.T).reshape(poses.shape)
        moments = poses[:, :3].mT @ by_pose[:, :3]
        x, y, z = (moments - moments.mT)[:, (1, 2, 0), (2, 0, 1)].T  # the gradient by a turn about each axis
        a, b, c, w = 2 * variables[:, 3:].T / np.square(variables[:, 3:]).sum(axis=1)
        by_quaternion = w * x + y * c - z * b, w * y + z * a - x * c, w * z + x * b - y * a, -(x * a + y * b + z * c)
        return energy, np.column_stack([by_pose[:, 3], *by_quaternion])

    def _centred_poses(self, variables: NDArray) -> Poses:
        return np.concatenate([Rotation.from_quat(variables[:, 3:]).as_matrix().mT, variables[:, None, :3]], axis=1)


def minimise(poses: Poses, sites: Sites, terms: Sequence[Term], steps: int) -> tuple[Poses, float]:
    energy = RigidEnergy(sites, terms, len(poses))
    variables, value = descend(energy, energy.variables(poses), steps)
    return energy.poses(variables), value
