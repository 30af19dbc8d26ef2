"""The fold: a pose for each rigid nucleotide that fits the predicted distances."""

from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from barnacle.rna.alignment import UNPAIRED
from barnacle.rna.distances import ATOMS, BINS, Distogram
from barnacle.structure.modelling.geometry import PREVIOUS_O3, a_form
from barnacle.structure.modelling.helices import Links
from barnacle.structure.modelling.potential import Likelihood, Restraints, moments
from barnacle.structure.modelling.rigid import Indices, Repulsion, Sites, Springs, descend, minimise, total_energy
from barnacle.structure.secondary import SecondaryStructure
from barnacle.structure.superposition import Points, Poses, superpose

_STARTS = 6  # each in both hands
_STARTS_TIMES_LENGTH = 800  # a long RNA gets fewer
_PIVOTS = 64
_STRESS_STEPS, _TRIAL_STEPS, _FINAL_STEPS = 40, 90, 300
# The weights of the energy's terms, chosen by TM-score on chains that the network had not seen.
_DISTOGRAM = 4.0  # over a pair's expected distance in Å
_PAIR = 0.7
_STEP = np.array([0.05, 0.2, 0.7])  # by how many of its two nucleotides are paired: loops stack too, and so do helices
_CLOSURE = 0.7
_STERIC = 2.0
_STACKED_SUGARS = 5.6  # Å between neighbouring C1' atoms

# Phosphate, sugar and base, and how close they come in 98% of the training structures' nucleotides, in Å.
_BEADS = ("P", "C1' C2' C3' C4' O4'", "N1 C2 N3 C4 C5 C6")
_CLOSEST = np.array([[5.5, 5.3, 5.1], [5.3, 4.8, 4.7], [5.1, 4.7, 3.4]])
_CLOSEST_NEIGHBOURS = np.array([[4.8, 3.5, 5.7], [3.5, 5.0, 4.7], [5.7, 4.7, 3.3]])


def fold(bases: str, secondary: SecondaryStructure, distogram: Distogram) -> Poses:
    """[length, 4, 3]. The energy is the distances' likelihood, A-form geometry, the backbone's closure and sterics.

    Each start first settles under springs at the expected distances, through which strands can still pass. The hand
    that fits better wins, because helices and nucleotides have one of their own.
    """
    length, rng = len(bases), np.random.default_rng(0)
    if length == 1:
        return np.eye(4, 3)[None]
    restraints = Restraints.sample(distogram, length, rng)
    geometry, everyone, sites = a_form(), np.arange(length), Sites()

    def add(atom: str) -> Indices:
        return sites.add(everyone, geometry.points(bases, atom))

    atoms = np.stack([add(atom) for atom in ATOMS], axis=1)
    first, second = atoms[restraints.i].ravel(), atoms[restraints.j].ravel()
    mean, variance = (moment.ravel() for moment in moments(restraints.probabilities))
    # Far pairs are many and err together, so each counts for less. So does any pair of a long RNA.
    weights = _DISTOGRAM * restraints.weights.repeat(len(ATOMS)) * min(1, 100 / length) / mean.clip(min=8)
    stress = Springs((first, second, mean, weights / variance / 2))
    likelihood = Likelihood(first, second, restraints.probabilities.reshape(-1, BINS), weights)

    pairs, steps = Links.pairs(bases, secondary), Links.steps(everyone[:-1])
    paired = (secondary.partners != UNPAIRED).astype(int)
    links = Springs(
        *pairs.springs(bases, sites, _PAIR),
        *steps.springs(bases, sites, _STEP[paired[:-1] + paired[1:]]),
        softening=1.0,
    )
    closure = Springs(
        (add("O3'")[:-1], add(PREVIOUS_O3)[1:], 0.0, _CLOSURE),
        *replace(steps, atoms=("P",)).springs(bases, sites, _CLOSURE),  # the torsion epsilon hardly varies
    )
    beads = np.stack([add(bead) for bead in _BEADS], axis=1).ravel()
    sterics = Repulsion(beads, _closest_beads, _CLOSEST_NEIGHBOURS.max(), _STERIC)

    terms, tried = [likelihood, links, closure, sterics], []
    for trace in _traces(restraints, length, rng):
        poses, _ = minimise(_oriented(bases, trace, pairs, steps), sites, [stress, links, closure], _STRESS_STEPS)
        tried.append(minimise(poses, sites, terms, _TRIAL_STEPS))
    finalists = sorted(tried, key=itemgetter(1))[: max(len(tried) // 4, 1)]
    return min((minimise(poses, sites, terms, _FINAL_STEPS) for poses, _ in finalists), key=itemgetter(1))[0]


def _closest_beads(first: Indices, second: Indices) -> NDArray:
    (i, one), (j, other) = np.divmod(first, len(_BEADS)), np.divmod(second, len(_BEADS))
    return np.where(abs(i - j) > 1, _CLOSEST[one, other], _CLOSEST_NEIGHBOURS[one, other] * (i != j))


def _traces(restraints: Restraints, length: int, rng: np.random.Generator) -> Iterator[Points]:
    """C1' atoms at about their expected distances, each arrangement in both hands, which distances cannot tell apart.

    Pivot MDS, over shortest paths since a long RNA lacks most pairs, is followed by stress minimisation.
    """
    mean, variance = moments(restraints.probabilities[:, 0])
    apart, chain = restraints.j > restraints.i + 1, np.arange(length - 1)
    edges = np.append(restraints.i[apart], chain), np.append(restraints.j[apart], chain + 1)
    graph = sparse.csr_array((np.append(mean[apart], np.full(length - 1, _STACKED_SUGARS)), edges), (length, length))
    pivots = np.linspace(0, length - 1, min(length, _PIVOTS)).astype(int)
    squares = dijkstra(graph, directed=False, indices=pivots).T ** 2
    squares -= squares.mean(axis=0)
    axes, spreads, _ = np.linalg.svd(squares - squares.mean(axis=1, keepdims=True), full_matrices=False)
    embedded = (axes * np.sqrt(spreads / 2 * (length / len(pivots)) ** 0.5))[:, :5]
    stress = Springs((restraints.i, restraints.j, mean, restraints.weights / variance))
    for start in range(np.clip(_STARTS_TIMES_LENGTH // length, 1, _STARTS)):
        # The first two axes are sure. Later starts flip and swing the arms by mixing the next three into the third.
        mixture = np.eye(5, 3)
        if start:
            mixture[2:, 2] = rng.normal(size=3)
            mixture[2:, 2] /= np.linalg.norm(mixture[2:, 2])
        trace = (embedded @ mixture[: embedded.shape[1]]).T + rng.normal(0, 0.1, (3, length))
        trace = descend(lambda points: total_energy([stress], points), trace, _STRESS_STEPS)[0].T
        yield from (trace, -trace)


def _oriented(bases: str, trace: Points, pairs: Links, steps: Links) -> Poses:
    """Turn each nucleotide so that its neighbours and its partner lie where a helix would have them."""
    own, length = a_form().points(bases, "C1'"), len(bases)
    step = a_form().step
    local, target, weights = np.zeros((length, 4, 3)), np.zeros((length, 4, 3)), np.zeros((length, 4))
    for slot, (owners, others, points) in enumerate(
        [
            (np.arange(length), np.arange(length), own),
            (steps.owners, steps.others, steps.expected(bases, "C1'")),
            (steps.others, steps.owners, (own[:-1] - step[3]) @ step[:3].T),
            (pairs.owners, pairs.others, pairs.expected(bases, "C1'")),
        ]
    ):
        local[owners, slot], target[owners, slot], weights[owners, slot] = points, trace[others], 1
    return superpose(local, target, weights)
