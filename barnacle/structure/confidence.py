"""How far to trust a prediction: the average precision that its contacts are expected to reach."""

import numpy as np
from numpy.typing import NDArray

from barnacle.structure.calibration import logit

_RANKED = 0.01  # less likely pairs add next to nothing to the area, and are most of a long RNA's
_WORDS = ((0.85, "high"), (0.7, "medium"), (0.55, "low"), (0.0, "very low"))


def confidence_features(
    contacts: NDArray[np.float32], base_pairs: NDArray[np.float32], helix: NDArray[np.bool_]
) -> list[float]:
    """From [length, length] maps: how sure the contacts and base pairs are, and the share of contacts in helices."""
    total = max(float(contacts.sum()), 2)
    return [
        float(logit(_precision_sum(contacts) / (total / 2))),
        float(logit(_precision_sum(base_pairs) / max(float(base_pairs[base_pairs > _RANKED].sum()) / 2, 1))),
        float(contacts[helix | helix.T].sum()) / total,
    ]


def in_words(confidence: float) -> str:
    """
    >>> in_words(0.9), in_words(0.3)
    ('high', 'very low')
    """
    return next(words for least, words in _WORDS if round(confidence, 2) >= least)


def _precision_sum(probabilities: NDArray[np.float32]) -> float:
    """The average precision times the number of true pairs, if each were true with its own probability."""
    ranked = np.sort(probabilities[probabilities > _RANKED])[::-2].astype(np.float64)  # each pair is there twice
    precision = (ranked.cumsum() - ranked + 1) / np.arange(1, len(ranked) + 1)
    return float(ranked @ precision)
