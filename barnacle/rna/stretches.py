"""Exact stretches of a sequence (k-mers) as hashes, to find shared ones among very many sequences."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from barnacle.rna.alphabet import BASES, VOCABULARY, Tokens

_CODE_OF_TOKEN = np.zeros(VOCABULARY, np.uint64)
_CODE_OF_TOKEN[list(BASES)] = range(len(BASES))
_IS_BASE = np.isin(np.arange(VOCABULARY), BASES)
_MIXERS = np.array([0xBF58_476D_1CE4_E5B9, 0x94D0_49BB_1331_11EB], np.uint64)  # SplitMix64's multipliers
_LOW_BITS = np.uint64(0x5555_5555_5555_5555)


def stretch_hashes(tokens: Tokens, size: int) -> tuple[NDArray[np.uint64], NDArray[np.intp]]:
    """A hash of each stretch of `size` bases, up to 32, and where it starts. Stored sketches depend on these hashes.

    Those with a gap or an unknown base are left out. So are repeats of one to three bases, which unrelated RNAs share.

    >>> from barnacle.rna.alphabet import encode
    >>> stretch_hashes(encode("ACGUUGCAG-AAAAAAAAA"), 8)[1].tolist()
    [0, 1]
    """
    if len(tokens) < size:
        return np.zeros(0, np.uint64), np.zeros(0, np.intp)
    codes, whole, width = _CODE_OF_TOKEN[tokens], _IS_BASE[tokens], 1
    while width < size:
        step = min(width, size - width)
        codes, whole = codes[:-step] << np.uint64(2 * step) | codes[step:], whole[:-step] & whole[step:]
        width += step
    for period in (1, 2, 3):
        changed = (codes ^ codes >> np.uint64(2 * period)) & np.uint64(4 ** (size - period) - 1)
        whole &= np.bitwise_count((changed | changed >> np.uint64(1)) & _LOW_BITS) > size // 4
    starts = np.flatnonzero(whole)
    hashes = codes[starts]
    for multiplier in _MIXERS:
        hashes = (hashes ^ hashes >> np.uint64(31)) * multiplier
    return hashes ^ hashes >> np.uint64(31), starts


class Stretches:
    """A set of hashes."""

    def __init__(self, hashes: Iterable[NDArray[np.uint64]]) -> None:
        last = np.array([2**64 - 1], np.uint64)  # so that a search never runs off the end
        self._sorted = np.unique(np.concatenate([*hashes, last]))

    def holds(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        return self._sorted[np.searchsorted(self._sorted, hashes)] == hashes
