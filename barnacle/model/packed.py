"""Alignments as the flat tensors that the backbone reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from barnacle.rna.alphabet import PADDING, START, Tokens
from barnacle_kernels import Capacity, Packing


@dataclass(frozen=True)
class Movable:
    """A network's inputs, whose fields go to a device together."""

    def to(self, device: torch.device) -> Self:
        return self._each(lambda value: value.to(device, non_blocking=True))

    def pin_memory(self) -> Self:
        return self._each(lambda value: value.pin_memory())

    def _each(self, change: Callable[[Any], Any]) -> Self:
        moved = {name: change(value) for name, value in vars(self).items() if not isinstance(value, tuple | None)}
        return replace(self, **moved)


@dataclass(frozen=True)
class Packed(Movable):
    """Every row begins with a start token, so an alignment of length L has L + 1 positions."""

    packing: Packing
    tokens: Tensor  # [tokens]
    position: Tensor  # [tokens]: within the row
    remaining: Tensor  # [tokens]: positions after it in the row

    @classmethod
    def of(cls, alignments: Sequence[Tokens], capacity: Capacity | None = None) -> Self:
        packing = Packing.of([(depth, length + 1) for depth, length in (a.shape for a in alignments)], capacity)
        size = packing.capacity.tokens
        positions = [np.broadcast_to(np.arange(shape.length), shape) for shape in packing.shapes]
        return cls(
            packing,
            tokens=flatten([with_start(tokens, START) for tokens in alignments], size, PADDING),
            position=flatten(positions, size, 0),
            remaining=flatten([position[:, ::-1] for position in positions], size, 0),
        )

    @property
    def used_tokens(self) -> int:
        return self.packing.used_tokens


def with_start(values: NDArray, start: int) -> NDArray:
    """[depth, length] to [depth, 1 + length]."""
    return np.concatenate([np.full((len(values), 1), start, values.dtype), values], axis=1)


def flatten(arrays: Sequence[NDArray], size: int, fill: int, dtype: type = np.int64) -> Tensor:
    """Lay arrays end to end in a buffer of `size` entries."""
    flat: NDArray = np.full(size, fill, dtype)
    np.concatenate([array.ravel() for array in arrays], out=flat[: sum(array.size for array in arrays)])
    return torch.from_numpy(flat)
