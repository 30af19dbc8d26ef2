"""One family on its way through the tasks' corruptions."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from barnacle.rna.alphabet import Tokens

IGNORED = -1


@dataclass
class Sample:
    tokens: Tokens  # [depth, length]
    partners: NDArray[np.int32] | None = None  # [length]
    family: int = 0
    labels: dict[str, NDArray[np.int64]] = field(default_factory=dict)  # for each task, [depth, 1 + length]

    def label_tokens(self, task: str, labels: NDArray) -> None:
        self._blank(task)[:, 1:] = labels

    def label_rows(self, task: str, labels: NDArray | int) -> None:
        """A row's label is read from its start token."""
        self._blank(task)[:, 0] = labels

    def _blank(self, task: str) -> NDArray[np.int64]:
        depth, length = self.tokens.shape
        self.labels[task] = np.full((depth, 1 + length), IGNORED, np.int64)
        return self.labels[task]


def profile_draws(tokens: Tokens, rng: np.random.Generator) -> Tokens:
    """For each token, one drawn from its column's frequencies."""
    return np.take_along_axis(tokens, rng.integers(len(tokens), size=tokens.shape), axis=0)


def classification_sums(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """The loss and the right answers of `logits` [n, classes], summed over the labels that are not IGNORED."""
    loss = cross_entropy(logits.float(), labels, ignore_index=IGNORED, reduction="sum")
    return {"loss": loss, "accuracy": torch.eq(logits.argmax(-1), labels).sum()}
