"""Masking of short tandem repeats, which score against profiles and base pairs without any homology."""

import numpy as np
from numpy.typing import NDArray

from barnacle.rna.alphabet import UNKNOWN, Tokens

_MAX_PERIOD = 12
# A window of random sequence reaches this many matches with probability 3e-7 per period.
_WINDOW, _MIN_MATCHES = 16, 14
_MIN_RUN = 4  # of consecutive matches, so that chance matches next to a repeat are not masked


def mask_tandem_repeats(sequence: Tokens) -> Tokens:
    """Return a copy of `sequence`, [length], with N in place of each repeat whose unit has 1 to 12 nt.

    >>> from barnacle.rna.alphabet import decode, encode
    >>> decode(mask_tandem_repeats(encode("GGACCA" + "CUG" * 7 + "AACGU")))
    'GGACCANNNNNNNNNNNNNNNNNNNNNAACGU'
    """
    masked = sequence.copy()
    for period in range(1, min(_MAX_PERIOD, len(sequence) - _WINDOW) + 1):
        matches = _match_at_period(sequence, period)
        is_repeat = _mark_windows(matches, _WINDOW, _MIN_MATCHES) & _mark_windows(matches, _MIN_RUN, _MIN_RUN)
        repeated = np.flatnonzero(is_repeat)
        masked[repeated] = masked[repeated + period] = UNKNOWN
    return masked


def compute_periodicity(sequence: Tokens) -> float:
    """Return the largest fraction of `sequence` that recurs at one distance of 1 to 12 nt: about 0.3 if it is random.

    It also detects a repeat with too many substitutions to be masked.
    """
    match_counts = (np.count_nonzero(_match_at_period(sequence, period)) for period in range(1, _MAX_PERIOD + 1))
    return max(match_counts) / len(sequence)


def _mark_windows(matches: NDArray[np.bool_], size: int, min_count: int) -> NDArray[np.bool_]:
    """Return whether each position lies in a window of `size` positions with at least `min_count` matches."""
    window = np.ones(size, int)
    return np.convolve(np.convolve(matches, window, "valid") >= min_count, window) > 0


def _match_at_period(sequence: Tokens, period: int) -> NDArray[np.bool_]:
    return (sequence[period:] == sequence[:-period]) & (sequence[period:] != UNKNOWN)
