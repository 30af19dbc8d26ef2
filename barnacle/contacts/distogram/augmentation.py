"""Hints and alignments as users really have them: incomplete, noisy and partly wrong."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import label

from barnacle.contacts.inputs import Probing
from barnacle.rna.alphabet import GAP, Tokens

_ALONG_A_STEM = np.fliplr(np.eye(3, dtype=bool))
_MEAN_REACTIVITY = (0.75, 0.3, 0.12)  # unpaired, at the end of a stem, and within one


def stacked_pairs(base_pairs: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Less the lone pairs, which are 3D contacts that a secondary structure does not show."""
    edged = np.pad(base_pairs, 1)
    return base_pairs & (edged[:-2, 2:] | edged[2:, :-2])


def noisy_hint(base_pairs: NDArray[np.bool_], pairing: NDArray, rng: np.random.Generator) -> NDArray[np.bool_]:
    """A secondary structure that lacks some true stems and pairs, and may have stems that folding wrongly favours."""
    stems, count = label(np.triu(stacked_pairs(base_pairs)), _ALONG_A_STEM)
    kept = np.append(False, rng.random(count) >= rng.choice([0, 0.05, 0.2, 0.5]))
    hint = kept[stems] & (rng.random(stems.shape) >= rng.choice([0, 0.1]))
    if rng.random() < 0.4:
        decoys, count = label(np.triu((pairing > -4) & ~base_pairs), _ALONG_A_STEM)
        for decoy in 1 + rng.permutation(count)[: 1 + len(hint) // 60]:
            i, j = np.nonzero(decoys == decoy)
            if len(i) > 1:
                taken = np.append(i, j)
                hint[taken] = hint[:, taken] = False
                hint[i, j] = True
    if rng.random() < 0.15:  # as from a family that matches only a part of the query
        first, last = rng.integers(len(hint) // 3 + 1, size=2)
        hint[:first] = hint[:, len(hint) - last :] = False
    return hint | hint.T


def simulated_probing(base_pairs: NDArray[np.bool_], rng: np.random.Generator) -> Probing:
    """Exponential reactivities by each position's state, of varying quality, with gaps at the ends."""
    paired = base_pairs.any(1)
    edged = np.pad(paired, 1)
    means = np.take(_MEAN_REACTIVITY, paired.astype(int) + (paired & edged[:-2] & edged[2:]))
    means = np.where(rng.random(len(means)) < rng.uniform(0.05, 0.5), rng.permutation(means), means)
    values = rng.exponential(means) * rng.uniform(0.7, 1.3) + rng.normal(0, rng.uniform(0, 0.1), len(means))
    first, last = rng.integers(len(values) // 6 + 1, size=2)
    values[:first] = values[len(values) - last :] = np.nan
    return values, "DMS" if rng.random() < 0.35 else "SHAPE"


def with_bad_rows(tokens: Tokens, rng: np.random.Generator) -> Tokens:
    """Some rows after the query get a stretch that is shifted, shuffled or missing."""
    tokens, length = tokens.copy(), tokens.shape[1]
    for row in tokens[1:][: rng.binomial(len(tokens) - 1, rng.uniform(0, 0.6))]:
        start, stop = np.sort(rng.integers(length + 1, size=2))
        stretch = row[start:stop]
        row[start:stop] = (np.roll(stretch, rng.integers(-4, 5)), rng.permutation(stretch), GAP)[rng.integers(3)]
    return tokens


def partly_covered(tokens: Tokens, rng: np.random.Generator) -> Tokens:
    """The rows after the query lack its ends, as from a family that matches only a part of it."""
    tokens, length = tokens.copy(), tokens.shape[1]
    first, last = rng.integers(length // 3 + 1, size=2)
    tokens[1:, :first] = tokens[1:, length - last :] = GAP
    return tokens
