"""Long RNA, in half-overlapping windows whose predictions are blended."""

from collections.abc import Callable, Iterable, Iterator
from itertools import tee

import numpy as np
from numpy.typing import NDArray

from barnacle.io.profiles import Profile
from barnacle.rna.alignment import window_starts
from barnacle.rna.alphabet import Tokens

WINDOW = 400  # nt. On large-subunit rRNAs, longer ones tell paired bases from unpaired hardly better
LONGEST_WHOLE = 600  # a sequence up to this long is not cut
# A window's ends, whose bases may have lost their partners, count least. Two neighbours' weights sum to one.
_TAPER = np.sin(np.pi * (np.arange(WINDOW, dtype=np.float32) + 0.5) / WINDOW) ** 2

Predict = Callable[[Iterator[Tokens]], Iterator[NDArray[np.float32]]]


def predict_in_windows(predict: Predict, sequences: Iterable[Tokens], longest_whole: int) -> Iterator[NDArray]:
    """[reagents, length] for each sequence. `predict` streams the same for whole sequences and windows alike."""

    def windows(tokens: Tokens) -> list[slice]:
        if len(tokens) <= longest_whole:
            return [slice(None)]
        return [slice(start, start + WINDOW) for start in window_starts(len(tokens), WINDOW)]

    to_cut, to_join = tee(sequences)
    predicted = predict(tokens[window] for tokens in to_cut for window in windows(tokens))
    for tokens in to_join:
        first = next(predicted)
        if len(tokens) <= longest_whole:
            yield first
            continue
        total, weight = np.zeros((len(first), len(tokens)), np.float32), np.zeros(len(tokens), np.float32)
        for window in windows(tokens):
            total[:, window] += _TAPER * (next(predicted) if window.start else first)
            weight[window] += _TAPER
        yield np.minimum(total / weight, 1)


def cut_for_training(profiles: Iterable[Profile]) -> Iterator[Profile]:
    """Long profiles in even pieces that do not overlap, so that a split may put them on different sides."""
    for profile in profiles:
        if len(profile.tokens) <= LONGEST_WHOLE:
            yield profile
            continue
        pieces = -(-len(profile.tokens) // WINDOW)
        for tokens, values in zip(*(np.array_split(x, pieces) for x in (profile.tokens, profile.values)), strict=True):
            if not np.isnan(values).all():
                yield profile._replace(tokens=tokens, values=values)
