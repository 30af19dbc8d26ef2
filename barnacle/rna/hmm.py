"""Profile HMMs of alignments, for HMMER's search.

HMMER's own builder calibrates each profile by simulation, which takes 40 s for Rfam. Here the parameters are
weighted counts, and the score distributions follow from the profile's length, which takes under 2 s.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pyhmmer import easel, plan7

from barnacle.rna.alphabet import GAP, Tokens, decode
from barnacle.rna.columns import OTHER, base_frequencies, base_states, position_based_weights, smoothed, spread_rows

ALPHABET: easel.Alphabet = easel.Alphabet.rna()
MM, MI, MD, IM, II, DM, DD = range(7)  # transitions between match, insert and delete states, in HMMER's order

_BACKGROUND = plan7.Background(ALPHABET)
PROFILE_ROWS = 256
_BITS_PER_COLUMN, _BITS_IN_ALL = 0.6, 45  # the relative entropy that smoothing aims at, as in hmmbuild
_TRANSITION_PRIOR = np.array([4.0, 0.1, 0.1, 0.3, 0.4, 0.5, 0.7])
_TRANSITION_ROWS = 8  # the most rows' worth of evidence that transitions get against their prior


@dataclass(frozen=True)
class Profile:
    columns: NDArray[np.intp]  # [nodes]: the alignment's consensus columns
    emissions: NDArray[np.float64]  # [nodes, 4]
    transitions: NDArray[np.float64]  # [nodes + 1, 7]: out of the start, then out of each node

    @classmethod
    def of(cls, tokens: Tokens, columns: NDArray[np.intp] | None = None, prior: NDArray = _TRANSITION_PRIOR) -> Self:
        """With a node for each of the `columns`; by default for each consensus column."""
        tokens = spread_rows(tokens, PROFILE_ROWS)
        bases, filled = base_states(tokens), tokens != GAP
        weights = position_based_weights(bases)
        columns = _mostly_filled(filled, weights) if columns is None else columns
        nodes = len(columns)
        bits = max(_BITS_PER_COLUMN, (_BITS_IN_ALL + np.log2(nodes * (nodes + 1) / 2)) / nodes)
        emissions = smoothed(base_frequencies(bases[:, columns], weights), bits)
        return cls(columns, emissions, _transitions(filled, columns, weights, prior))

    def hmm(self, name: str) -> plan7.HMM:
        nodes = len(self.columns)
        hmm: Any = plan7.HMM(ALPHABET, nodes, name)  # pyhmmer's stubs lack the parameters
        np.asarray(hmm.match_emissions)[:] = np.vstack([np.eye(OTHER)[0], self.emissions])
        np.asarray(hmm.insert_emissions)[:] = 1 / OTHER
        np.asarray(hmm.transition_probabilities)[:] = self.transitions
        hmm.set_composition()
        hmm.set_consensus()
        # Fitted to hmmbuild's calibration of Rfam's seeds, which they follow to about 0.3 bits.
        size, slope = (
            np.log2(nodes),
            np.log(2) + 1.44 / (nodes * max(0.1, hmm.mean_match_relative_entropy(_BACKGROUND))),
        )
        fitted = hmm.evalue_parameters
        fitted.m_mu, fitted.v_mu, fitted.f_tau = -1.65 - 1.10 * size, -1.58 - 1.26 * size, -0.11 - 0.565 * size
        fitted.m_lambda = fitted.v_lambda = fitted.f_lambda = slope
        return hmm


def consensus_columns(tokens: Tokens) -> NDArray[np.intp]:
    """Those in which most rows, by weight, have a residue."""
    tokens = spread_rows(tokens, PROFILE_ROWS)
    return _mostly_filled(tokens != GAP, position_based_weights(base_states(tokens)))


def _mostly_filled(filled: NDArray[np.bool_], weights: NDArray) -> NDArray[np.intp]:
    occupancy = weights @ filled
    return np.flatnonzero(occupancy >= min(0.5, occupancy.max()))


def _transitions(filled: NDArray[np.bool_], columns: NDArray[np.intp], weights: NDArray, prior: NDArray) -> NDArray:
    matched = filled[:, columns]
    inserted = np.diff(filled.cumsum(1, np.int32)[:, columns], axis=1) - matched[:, 1:]  # between two nodes
    here, after, opened = matched[:, :-1], matched[:, 1:], inserted > 0
    # Gaps before a row's first residue and after its last are missing data.
    inside = np.maximum.accumulate(here, axis=1) & np.maximum.accumulate(after[:, ::-1], axis=1)[:, ::-1]
    direct, deleted = here & ~opened & inside, ~here & inside
    used = (direct & after, opened, direct & ~after, opened, inserted - opened, deleted & after, deleted & ~after)
    counts = np.tile(prior, (len(columns) + 1, 1))
    counts[1:-1] += min(len(weights), _TRANSITION_ROWS) * np.stack([weights @ each for each in used], axis=1)
    counts[-1, MD] = counts[[0, -1], DD] = 0  # there is no delete state before the first node, or after the last
    for state in (slice(MM, IM), slice(IM, DM), slice(DM, None)):
        counts[:, state] /= counts[:, state].sum(1, keepdims=True)
    return counts


def sequence_block(sequences: Iterable[Tokens]) -> easel.DigitalSequenceBlock:
    """Ungapped, and named by their numbers."""
    texts = (easel.TextSequence(name=str(n), sequence=decode(row[row != GAP])) for n, row in enumerate(sequences))
    return easel.TextSequenceBlock(texts).digitize(ALPHABET)
