"""Base pairs: read an alignment's consensus structure from its row logits."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from barnacle.pretrain.sample import IGNORED, Sample
from barnacle.rna.alignment import UNPAIRED


def pair_labels(sample: Sample) -> NDArray[np.int8]:
    """[1 + length, 1 + length], with the start token's row and column IGNORED."""
    positions = sample.tokens.shape[1] + 1
    labels = np.full((positions, positions), IGNORED, np.int8)
    if sample.partners is not None:
        paired = np.flatnonzero(sample.partners != UNPAIRED)
        labels[1:, 1:] = 0
        labels[paired + 1, sample.partners[paired] + 1] = 1
    return labels


def labelled_columns(sample: Sample) -> int:
    """The loss is per column, not per pair, so that it does not fade with length."""
    return 0 if sample.partners is None else len(sample.partners)


def sums(scores: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """`found` is the right pairs, `wrong` the false ones and `missed` the rest, each per column."""
    known, true = labels != IGNORED, labels == 1
    losses = binary_cross_entropy_with_logits(scores, true.float(), reduction="none")
    called = (scores > 0) & known
    found = (called & true).sum()
    return {
        "loss": (losses * known).sum(),
        "found": found,
        "wrong": called.sum() - found,
        "missed": true.sum() - found,
    }
