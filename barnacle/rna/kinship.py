"""Which rows of an alignment are relatives of its query.

A profile starts from the query and grows by the rows that fit it, so a distant relative is reached through nearer
ones. A row's score is its log-odds, in bits, of that profile against an unrelated sequence of like composition.
A row that its sequence does not admit may still be admitted by changes that keep the query's base pairs.
"""

import numpy as np
from numpy.typing import NDArray

from barnacle.rna.alphabet import GAP, Tokens, decode
from barnacle.rna.base_pairs import CAN_PAIR, base_indices
from barnacle.rna.columns import (
    OTHER,
    STATES,
    base_frequencies,
    base_states,
    position_based_weights,
    smoothed,
    spread_rows,
)

_MARGIN = 2.0  # bits by which a row must be more likely related than not
_BITS_PER_COLUMN = 0.3
_WINDOW = 15  # columns over which composition is taken, so that matching runs of A prove nothing
COMMON_END = 12  # nt; a library's members share primer sites of at least this length
_DESIGNED = 20  # nt between common ends; rows that differ in fewer are variants of one molecule
_DESIGN_BITS = 0.25  # a base between long common ends must score this: designs also share linkers and barcode loops
_PROFILE_ROWS = 256
_ROUNDS = 10
_FOLDED_LENGTH = 400  # nt; a longer row has evidence enough in its sequence
_BLOCK = 2**18  # tokens

# A base pair of the query that has changed can still form in two relatives of three, and in one stranger of three.
_CHANGED_PAIR_BITS = np.pad(np.full((OTHER, OTHER), -1, np.float32), (0, 1))
_CHANGED_PAIR_BITS[*zip(*base_indices(CAN_PAIR), strict=True)] = 1


def related_rows(tokens: Tokens) -> NDArray[np.bool_]:
    """[depth]: the query, and each row that is akin to it, directly or through other rows."""
    related, base_pairs = np.arange(len(tokens)) == 0, None
    for _ in range(_ROUNDS):
        members, others = np.flatnonzero(related), np.flatnonzero(~related)
        if not len(others):
            break
        log_odds = _log_odds(tokens[spread_rows(members, _PROFILE_ROWS)])
        blocks = np.array_split(others, 1 + len(others) * tokens.shape[1] // _BLOCK)
        scores = np.concatenate([_scores(tokens[block], tokens[0], log_odds, base_pairs) for block in blocks])
        # The prior odds are those of the rows so far: among many strangers, some fit by chance.
        joining = others[scores > _MARGIN + np.log2(len(others) / len(members))]
        related[joining] = True
        if not len(joining):
            if base_pairs is not None or tokens.shape[1] > _FOLDED_LENGTH:
                break
            base_pairs = _base_pairs(tokens[0])
    return related


def _base_pairs(query: Tokens) -> NDArray[np.intp]:
    """[2, pairs], of the structure of least free energy."""
    import RNA  # late, because the networks import this module

    partners = np.array(RNA.ptable(RNA.fold(decode(query))[0])[1:]) - 1
    opening = np.flatnonzero(partners > np.arange(len(partners)))
    return np.stack([opening, partners[opening]])


def _log_odds(members: Tokens) -> NDArray[np.float32]:
    """[length, 5]: the score of each base in each column. A gap scores nothing."""
    bases = base_states(members)
    profile = smoothed(base_frequencies(bases, position_based_weights(bases)), _BITS_PER_COLUMN)
    sums = np.pad(profile, ((_WINDOW // 2 + 1, _WINDOW // 2), (0, 0)), constant_values=1 / OTHER).cumsum(0)
    composition = (sums[_WINDOW:] - sums[:-_WINDOW]) / _WINDOW
    return np.pad(np.log2(profile / composition, dtype=np.float32), ((0, 0), (0, 1)))


def _scores(rows: Tokens, query: Tokens, log_odds: NDArray[np.float32], base_pairs: NDArray | None) -> NDArray:
    length, states, differs = len(query), base_states(rows), rows != query
    scores = log_odds.ravel()[states + np.arange(0, log_odds.size, STATES)].sum(1)
    # Ends that a row shares with the query letter for letter are no evidence: a designed library has them.
    head, tail = (np.where(run >= COMMON_END, run, 0) for run in (differs.argmax(1), differs[:, ::-1].argmax(1)))
    own = np.concatenate([[0.0], log_odds[np.arange(length), base_states(query)].cumsum()])
    between, designed = np.count_nonzero(rows != GAP, axis=1) - head - tail, head + tail >= 2 * COMMON_END
    scores -= own[head] + own[length] - own[length - tail] + _DESIGN_BITS * between * designed
    if base_pairs is not None:
        i, j = base_pairs
        changed = (differs[:, i] | differs[:, j]) & ~designed[:, None]
        scores += (_CHANGED_PAIR_BITS[states[:, i], states[:, j]] * changed).sum(1)
    variants = ~differs.any(1) | ((head + tail > 0) & (between < _DESIGNED))
    return np.where(variants, np.inf, scores)
