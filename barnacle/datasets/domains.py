"""Which stretches of a query belong to which Rfam families."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barnacle.datasets.rfam_index import Hit, RfamIndex
from barnacle.rna.alignment import UNPAIRED, Alignment
from barnacle.rna.alphabet import GAP, Tokens, decode
from barnacle.rna.base_pairs import CAN_PAIR
from barnacle.rna.hmm import consensus_columns
from barnacle.rna.kinship import related_rows
from barnacle.rna.placing import UNPLACED, CovarianceModel
from barnacle.rna.repeats import compute_periodicity, mask_tandem_repeats
from barnacle.rna.similarity import shares_a_fold

_CANDIDATE_E_VALUE = 20  # by sequence alone; base pairs then decide
_RIVALS, _RIVAL_BITS = 4, 12  # families that are tried on one stretch, and how far their hits may trail the best
_MISSES = 5  # weak hits that are tried in vain, and one more for each 100 nt; A/U-rich sequence has hundreds
_LEAST_BITS = 21  # for 100 nt; shuffled sequences reach 18
# The bits sum over all alignments, so they can be high although no alignment is likely. A residue adds 2 bits at most.
_MIN_ALIGNED_RESIDUES = _LEAST_BITS / 2
_MAX_PERIODICITY = 0.6  # of the aligned segment
_LEAST_PAIRED, _JUDGED_PAIRS = 0.6, 5  # the share of the consensus pairs that the query must be able to form
_SLACK, _MARGIN = 1.5, 20  # a hit is widened by this many nt for each node beyond it, and by this many more
_DELETED_NODES = 150  # that the query may lack on either side of a hit
_RESEMBLING_E_VALUE = 1e-4


class Fit(NamedTuple):
    seed: Alignment  # along the query, without it; only with the base pairs that the query can form
    placed: NDArray[np.bool_]  # [length]
    bits: float
    plausible: bool


def families_like(index: RfamIndex, query: Tokens) -> set[str]:
    """The names and accessions of the families that clearly share a fold with some of the query."""
    hits = index.hits(query, _RESEMBLING_E_VALUE)
    like = (hit.family for hit in hits if shares_a_fold(len(hit.residues), min(len(query), hit.family_nodes)))
    return {name for n in like for name in (index.names[n], index.accessions[n]) if name}


def find_domains(index: RfamIndex, query: Tokens) -> list[tuple[Hit, Fit]]:
    """From the best hit down, each on the residues that the better ones have left. Repeats match no family."""
    masked_query = mask_tandem_repeats(query)
    free, domains = masked_query == query, []
    if np.count_nonzero(free) < _MIN_ALIGNED_RESIDUES:
        return []
    waiting = hits = index.hits(masked_query, _CANDIDATE_E_VALUE)
    least = _LEAST_BITS + max(0, np.log2(len(query) / 100))
    misses = 0
    while (waiting := [hit for hit in waiting if free[hit.residues].mean() > 0.5]) and misses < _MISSES + len(
        query
    ) // 100:
        best = waiting[0]
        rivals = [hit for hit in waiting if _overlap(hit, best) and hit.bits > best.bits - _RIVAL_BITS][:_RIVALS]
        waiting = [hit for hit in waiting if hit not in rivals]
        tried = [(hit, fit_to_seed(index.seed(hit.family), query, *_reach(hit, hits, free))) for hit in rivals]
        if good := [(hit, fit) for hit, fit in tried if _is_acceptable(fit, query, least)]:
            hit, fit = max(good, key=lambda each: each[1].bits)
            kin = related_rows(np.vstack([query, fit.seed.tokens]))[1:]
            domains.append((hit, fit._replace(seed=replace(fit.seed, tokens=fit.seed.tokens[kin]))))
            free &= ~fit.placed
        elif best.e_value > _RESEMBLING_E_VALUE:
            misses += len(rivals)
    return domains


def _is_acceptable(fit: Fit, query: Tokens, min_bits: float) -> bool:
    aligned = np.flatnonzero(fit.placed)
    if not fit.plausible or fit.bits < min_bits or len(aligned) < _MIN_ALIGNED_RESIDUES:
        return False
    return compute_periodicity(query[aligned[0] : aligned[-1] + 1]) <= _MAX_PERIODICITY


def _overlap(first: Hit, second: Hit) -> bool:
    shared = min(first.residues.stop, second.residues.stop) - max(first.residues.start, second.residues.start)
    return 2 * shared >= min(len(first.residues), len(second.residues))


def _reach(hit: Hit, hits: list[Hit], free: NDArray[np.bool_]) -> tuple[NDArray[np.intp], slice]:
    """The free residues and the nodes that may be aligned: around the hit, and its other parts beyond insertions."""
    first = last = hit
    for other in sorted((each for each in hits if each.family == hit.family), key=lambda each: each.residues.start):
        if other.residues.start >= last.residues.stop and other.nodes.start > last.nodes.stop - _MARGIN:
            last = other
    for other in sorted((each for each in hits if each.family == hit.family), key=lambda each: -each.residues.stop):
        if other.residues.stop <= first.residues.start and other.nodes.stop < first.nodes.start + _MARGIN:
            first = other
    start = first.residues.start - _SLACK * first.nodes.start - _MARGIN
    stop = last.residues.stop + _SLACK * (hit.family_nodes - last.nodes.stop) + _MARGIN
    residues = np.flatnonzero(free)
    before, after = (_DELETED_NODES + 2 * flank for flank in (first.residues.start, len(free) - last.residues.stop))
    nodes = slice(max(0, first.nodes.start - before), last.nodes.stop + after)
    return residues[(start <= residues) & (residues < stop)], nodes


def fit_to_seed(seed: Alignment, query: Tokens, window: NDArray[np.intp], nodes: slice = slice(None)) -> Fit:
    """Align these residues of the query to these consensus columns of the seed."""
    model = CovarianceModel.of(seed, consensus_columns(seed.tokens)[nodes])
    residues, bits = model.place(query[window])
    columns = np.full(len(query), seed.length)  # a new column, of gaps
    columns[window[residues[residues != UNPLACED]]] = model.profile.columns[residues != UNPLACED]
    widened = replace(seed, tokens=np.pad(seed.tokens, ((0, 0), (0, 1)), constant_values=GAP)).with_columns(columns)
    assert widened.partners is not None
    partners, letters = widened.partners, decode(query)
    paired = np.flatnonzero(partners != UNPAIRED)
    broken = [i for i in paired if letters[i] + letters[partners[i]] not in CAN_PAIR]
    partners[broken] = UNPAIRED
    plausible = len(paired) < 2 * _JUDGED_PAIRS or len(broken) <= (1 - _LEAST_PAIRED) * len(paired)
    rows = widened.tokens[(widened.tokens != GAP).any(1)]
    return Fit(replace(widened, tokens=rows), columns != seed.length, bits, plausible)
