"""Helices of a sequence's minimum free energy (MFE) structure that are more stable than a consensus structure.

The MFE structure is often wrong, so a lower total energy alone does not justify rejecting the consensus. A helix is
reported only if it is long enough to be stable by itself, and if the consensus pairs that exclude it cost energy.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import RNA
from numpy.typing import NDArray

from barnacle.rna.alignment import UNPAIRED, Alignment, window_starts
from barnacle.rna.folding import WINDOW
from barnacle.rna.placing import remove_pseudoknots

# In kcal/mol. Within a family, false helices of the training chains gain up to 15, since the energy model lacks
# tertiary contacts. A helix with a strand outside the family needs less, since no homolog is evidence against it.
_MAX_HELIX_ENERGY = -20.0
_MIN_GAIN, _MIN_FLANK_GAIN = 20.0, 5.0
_MAX_STEP = 2  # between consecutive pairs of a helix, on either strand: one unpaired nucleotide
_MIN_SPAN = 4  # j - i of the smallest hairpin that ViennaRNA folds

Pairs = NDArray[np.intp]  # [pairs, 2]: 0-based i < j, sorted by i


class CompetingHelix(NamedTuple):
    pairs: Pairs
    displaced_pairs: Pairs  # of the consensus
    energy_gain: float  # kcal/mol by which the MFE falls once `displaced_pairs` no longer constrain it


def find_competing_helices(consensus: Alignment, is_aligned: NDArray[np.bool_]) -> Iterator[CompetingHelix]:
    """Yield the helices of the query that displace base pairs of `consensus.partners`.

    Args:
        consensus: The query in row 0, and the consensus structure along it.
        is_aligned: [length], whether a position is aligned to the family that the structure came from.

    A long query is folded in overlapping windows, so a helix can be yielded twice.
    """
    for start in window_starts(consensus.length, WINDOW):
        columns = np.arange(start, min(start + WINDOW, consensus.length))
        for pairs, displaced_pairs, gain in _find_in_window(consensus.with_columns(columns), is_aligned[columns]):
            yield CompetingHelix(start + pairs, start + displaced_pairs, gain)


def list_pairs(partners: NDArray[np.int32]) -> Pairs:
    """Convert `partners`, [length], to pairs."""
    opening = np.flatnonzero(partners > np.arange(len(partners)))
    return np.column_stack([opening, partners[opening]])


def find_conflicts(pairs: Pairs, helix: Pairs) -> NDArray[np.bool_]:
    """Return, for each of `pairs`, whether it crosses another pair of `helix` or shares a nucleotide with one."""
    (i, j), (k, m) = pairs.T[:, :, None], helix.T
    is_nested_or_disjoint = ((i < k) & (m < j)) | ((k < i) & (j < m)) | (j < k) | (m < i)
    return ~(is_nested_or_disjoint | ((i == k) & (j == m))).all(axis=1)


def _find_in_window(consensus: Alignment, is_aligned: NDArray[np.bool_]) -> Iterator[CompetingHelix]:
    partners, sequence = consensus.partners, consensus.query
    if partners is None or (partners == UNPAIRED).all():
        return
    constraints, compound = list_pairs(remove_pseudoknots(partners)), RNA.fold_compound(sequence)
    mfe_pairs = list_pairs(np.array(RNA.ptable(compound.mfe()[0])[1:]) - 1)
    # The consensus's own pairs, its pseudoknots included, do not compete with it.
    for helix in _split_helices(mfe_pairs[partners[mfe_pairs[:, 0]] != mfe_pairs[:, 1]]):
        is_displaced = find_conflicts(constraints, helix)
        loops = pairwise((helix + 1).tolist())  # ViennaRNA counts from 1, and gives loop energies in 0.01 kcal/mol
        helix_energy = sum(compound.eval_int_loop(*outer, *inner) for outer, inner in loops) / 100
        if is_displaced.any() and helix_energy <= _MAX_HELIX_ENERGY:
            gain = _compute_mfe(sequence, constraints) - _compute_mfe(sequence, constraints[~is_displaced])
            if gain >= (_MIN_GAIN if is_aligned[helix].all(axis=1).mean() > 0.5 else _MIN_FLANK_GAIN):
                yield CompetingHelix(helix, constraints[is_displaced], gain)


def _split_helices(pairs: Pairs) -> list[Pairs]:
    steps = np.diff(pairs, axis=0) * (1, -1)
    return np.split(pairs, 1 + np.flatnonzero(((steps < 1) | (steps > _MAX_STEP)).any(axis=1)))


def _compute_mfe(sequence: str, constraints: Pairs) -> float:
    """Among the structures that conflict with none of `constraints`. Those pairs are allowed, not enforced."""
    compound = RNA.fold_compound(sequence)
    for i, j in (constraints + 1).tolist():
        if j - i >= _MIN_SPAN:
            compound.hc_add_bp(i, j, RNA.CONSTRAINT_CONTEXT_ALL_LOOPS)
    return compound.mfe()[1]
