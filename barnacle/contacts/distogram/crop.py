"""What the distogram network reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from barnacle.model.packed import Movable
from barnacle.rna.columns import STATES

COLUMN_INPUTS = 2 * STATES + 3  # the profile, the query's base, how paired it is, the entropy, the effective depth
PROBING_INPUTS = 4  # for SHAPE and for DMS: whether there is a value, and the value


@dataclass(frozen=True)
class Crop(Movable):
    """The inputs at some of a query's positions, with channels last."""

    maps: Tensor  # [size, size, maps]
    pairing: Tensor  # [size, size]: log-odds of a base pair
    columns: Tensor  # [size, COLUMN_INPUTS]
    positions: Tensor  # [size]
    rows: Tensor | None = None  # [depth, size]: tokens for the alignment track, with the query first
    probing: Tensor | None = None  # [size, PROBING_INPUTS]
    hint: Tensor | None = None  # [size, size]: true where a base pair is said to be, rightly or not
    depths: tuple[int, ...] | None = None  # of stacked crops, whose rows follow one another

    @classmethod
    def stack(cls, crops: Sequence[Self]) -> Self:
        """Crops of one size, with a batch dimension in front of all but their rows."""
        each = ((crop.maps, crop.pairing, crop.columns, crop.positions, *crop.known()) for crop in crops)
        maps, pairing, columns, positions, hint, probing = map(torch.stack, zip(*each, strict=True))
        rows = [crop.rows for crop in crops if crop.rows is not None]
        return cls(maps, pairing, columns, positions, torch.cat(rows), probing, hint, tuple(map(len, rows)))

    def known(self) -> tuple[Tensor, Tensor]:
        """The hint and the probing data, as zeros where there are none."""
        return (
            torch.zeros_like(self.pairing, dtype=torch.bool) if self.hint is None else self.hint,
            self.columns.new_zeros(*self.positions.shape, PROBING_INPUTS) if self.probing is None else self.probing,
        )

    def at(self, chosen: Tensor) -> Self:
        i, j = chosen[:, None], chosen
        return type(self)(
            self.maps[i, j],
            self.pairing[i, j],
            self.columns[chosen],
            self.positions[chosen],
            None if self.rows is None else self.rows[:, chosen],
            None if self.probing is None else self.probing[chosen],
            None if self.hint is None else self.hint[i, j],
        )

    @property
    def size(self) -> int:
        return self.positions.shape[-1]

    @property
    def used_tokens(self) -> int:
        return self.positions.numel()
