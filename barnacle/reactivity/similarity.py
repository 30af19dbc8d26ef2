"""Similar sequences among very many: those that share a stretch outside their library's constant ends."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from barnacle.rna.alphabet import Tokens
from barnacle.rna.sketch import Sketch
from barnacle.rna.stretches import Stretches, stretch_hashes

_STRETCH = 20  # nt; shorter ones would link a million sequences by chance
_SAMPLED = 8  # clustering compares one stretch in this many, and the same ones in every sequence
_SKETCHED = 2  # stretches of each sequence
_SKETCH_FALSE_RATE = 2**-18  # of a stretch; a sequence has a few hundred
_LIBRARY = 40  # sequences of one length that make a library
_FIRST, _LAST = 30, 45  # nt in which a library has its primer sites and barcode
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=_STRETCH, dtype=np.uint64) | np.uint64(1)

TokensOf = Callable[[int], Tokens]


class End(NamedTuple):
    leads: bool  # the 5' end
    bases: bytes


def clusters(tokens_of: TokensOf, lengths: NDArray, across_lengths: bool = True) -> NDArray[np.int32]:
    """A cluster's number for each sequence. Constant ends are found within each length, and `across_lengths`."""
    hashes, counts = bytearray(), np.zeros(len(lengths), int)
    parts = _designed_parts(tokens_of, lengths, _constant_ends(tokens_of, len(lengths)) if across_lengths else [])
    for sequence, sampled in enumerate(map(_sampled_stretches, parts)):
        hashes += sampled.tobytes()
        counts[sequence] = len(sampled)
    stretches = np.frombuffer(hashes, np.uint64)
    order = stretches.argsort()
    owners = np.repeat(np.arange(len(lengths), dtype=np.int32), counts)[order]
    shared = np.flatnonzero(np.diff(stretches[order]) == 0)
    links = coo_array((np.ones(len(shared), bool), (owners[shared], owners[shared + 1])), (len(lengths),) * 2)
    return connected_components(links, directed=False)[1]


def relatives_of(held_of: TokensOf, held_lengths: NDArray, tokens_of: TokensOf, lengths: NDArray) -> NDArray[np.bool_]:
    """For each sequence, whether it shares a stretch with a held-out one."""
    ends = _constant_ends(tokens_of, len(lengths)) + _constant_ends(held_of, len(held_lengths))
    held = Stretches(_designed_stretches(held_of, held_lengths, ends))
    shares = (held.holds(own).any() for own in _designed_stretches(tokens_of, lengths, ends))
    return np.fromiter(shares, bool, len(lengths))


def sketch_of_library(tokens_of: TokensOf, lengths: NDArray) -> Sketch:
    """What a model records of its training sequences."""
    ends = _constant_ends(tokens_of, len(lengths))
    # Among several libraries a few sequences keep an end, and one would make all that have it look like relatives.
    constant = Stretches(stretch_hashes(np.frombuffer(end.bases, np.uint8), _STRETCH)[0] for end in ends)
    lowest = (own[~constant.holds(own)][:_SKETCHED].copy() for own in _designed_stretches(tokens_of, lengths, ends))
    return Sketch.of(lowest, _SKETCH_FALSE_RATE)


def resembles_the_library(tokens: Tokens, sketch: Sketch) -> bool:
    return bool(sketch.holds(stretch_hashes(tokens, _STRETCH)[0]).any())


def _sampled_stretches(tokens: Tokens) -> NDArray[np.uint64]:
    """A run's validation set follows from this sample, so it must stay the same for a stopped run to resume."""
    starts = stretch_hashes(tokens, _STRETCH)[1]
    hashes = tokens[starts[:, None] + np.arange(_STRETCH)].astype(np.uint64) @ _MULTIPLIERS
    hashes = (hashes ^ (hashes >> np.uint64(31))) * _MULTIPLIERS[0]
    return np.unique(hashes[hashes < 2**64 // _SAMPLED])


def _designed_stretches(tokens_of: TokensOf, lengths: NDArray, ends: list[End]) -> Iterator[NDArray[np.uint64]]:
    """Each sequence's hashes, sorted."""
    return (np.unique(stretch_hashes(part, _STRETCH)[0]) for part in _designed_parts(tokens_of, lengths, ends))


def _constant_ends(tokens_of: TokensOf, count: int) -> list[End]:
    """The beginnings and endings that many sequences share, whatever their lengths."""
    sample = [tokens_of(sequence).tobytes() for sequence in range(min(count, 500))]
    counts = Counter(End(True, each[:size]) for each in sample for size in range(5, min(_FIRST, len(each)) + 1))
    counts.update(End(False, each[-size:]) for each in sample for size in range(5, min(_LAST, len(each)) + 1))
    return [end for end, shared in counts.items() if shared >= max(8, len(sample) / 5)]


def _designed_parts(tokens_of: TokensOf, lengths: NDArray, ends: list[End]) -> Iterator[Tokens]:
    designed = {length: _designed(tokens_of, np.flatnonzero(lengths == length)) for length in np.unique(lengths)}
    for sequence, length in enumerate(lengths):
        tokens = tokens_of(sequence)
        yield tokens[designed[length] or _between_ends(tokens.tobytes(), ends)]


def _between_ends(content: bytes, ends: list[End]) -> slice:
    first = max((len(end.bases) for end in ends if end.leads and content.startswith(end.bases)), default=0)
    last = max((len(end.bases) for end in ends if not end.leads and content.endswith(end.bases)), default=0)
    return slice(min(first, len(content) // 4), len(content) - min(last, len(content) // 3))


def _designed(tokens_of: TokensOf, members: NDArray) -> slice | None:
    """What lies between the constant columns of sequences of one length. None if they are too few to show them."""
    if len(members) < _LIBRARY:
        return None
    rows = np.stack([tokens_of(member) for member in members[:500]])
    constant = np.flatnonzero([np.bincount(column).max() > 0.8 * len(rows) for column in rows.T])
    length = rows.shape[1]
    first, last = constant[constant < min(_FIRST, length // 4)], constant[constant >= length - min(_LAST, length // 3)]
    return slice(first.max(initial=-1) + 1, last.min(initial=length))
