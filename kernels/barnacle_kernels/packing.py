"""Where each alignment of a ragged batch lies in the flat buffers of tokens and pairs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from barnacle_kernels.table import build_table


class Shape(NamedTuple):
    depth: int
    length: int


@dataclass(frozen=True)
class Capacity:
    """Bounds on a batch. They alone decide the sizes of buffers and launch grids."""

    tokens: int  # sum of depth * length
    pairs: int  # sum of length²
    families: int
    depth: int  # of the deepest alignment

    @classmethod
    def of(cls, shapes: Sequence[tuple[int, int]]) -> Self:
        return cls(
            tokens=sum(depth * length for depth, length in shapes),
            pairs=sum(length * length for _, length in shapes),
            families=len(shapes),
            depth=max(depth for depth, _ in shapes),
        )

    def holds(self, other: "Capacity") -> bool:
        return all(getattr(other, bound) <= limit for bound, limit in vars(self).items())


@dataclass(frozen=True)
class Packing:
    """Alignments laid end to end, row by row, in `[tokens, ...]`, and their maps in `[..., pairs]`.

    >>> packing = Packing.of([(2, 3), (1, 4)])
    >>> [tuple(alignment.shape) for alignment in packing.split_tokens(torch.zeros(10, 8))]
    [(2, 3, 8), (1, 4, 8)]
    >>> [tuple(maps.shape) for maps in packing.split_maps(torch.zeros(12, 25))]
    [(12, 3, 3), (12, 4, 4)]
    """

    shapes: tuple[Shape, ...]
    capacity: Capacity
    padded: bool  # whether buffers may be longer than the alignments
    table: Tensor

    @classmethod
    def of(cls, shapes: Iterable[tuple[int, int]], capacity: Capacity | None = None) -> Self:
        """Pack alignments of these (depth, length): exactly, or into buffers of a fixed `capacity`."""
        listed = tuple(Shape(int(depth), int(length)) for depth, length in shapes)
        if not listed or min(map(min, listed)) < 1:
            raise ValueError(f"a batch needs alignments of at least one row and one column, not {listed}")
        needed = Capacity.of(listed)
        if capacity is not None and not capacity.holds(needed):
            raise ValueError(f"the batch needs {needed}, which does not fit in {capacity}")
        room = capacity or needed
        return cls(listed, room, capacity is not None, build_table(listed, room.families))

    @property
    def used_tokens(self) -> int:
        return sum(depth * length for depth, length in self.shapes)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        return replace(self, table=self.table.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return replace(self, table=self.table.pin_memory())

    def split_tokens(self, tokens: Tensor) -> list[Tensor]:
        """Views [depth, length, ...] of a buffer [tokens, ...]."""
        sizes = [depth * length for depth, length in self.shapes]
        parts = tokens[: sum(sizes)].split(sizes)
        return [part.unflatten(0, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def split_maps(self, maps: Tensor) -> list[Tensor]:
        """Views [..., length, length] of a buffer [..., pairs]."""
        lengths = [length for _, length in self.shapes]
        sizes = [length * length for length in lengths]
        parts = maps[..., : sum(sizes)].split(sizes, dim=-1)
        return [part.unflatten(-1, (length, length)) for part, length in zip(parts, lengths, strict=True)]
