"""The table through which a kernel's programs find their work.

It has a row for each family and ends in rows of totals. Its fields are the family's shape, then running
sums: of the space that earlier families take in each buffer, and of their items of work under each tiling.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch

DEPTH, LENGTH, SPLIT_ROWS = range(3)
TOKEN, PAIR, PADDED, PARTIAL = range(3, 7)

SOFTMAX_ROWS = 8  # rows of the map that one program normalises
SHALLOW_TILE = 64  # tokens; a column this deep or less takes one tile
PITCH = 16  # rows of a padded map start at multiples of this, so that loads can be wide and asynchronous


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def split_rows(length: int) -> int:
    """Rows in one partial sum of the logits. It depends on the family alone, so batch mates cannot change it."""
    return max(16, ceil_div(length, 4))


class Tiling(NamedTuple):
    """How a kernel cuts a family into items of work."""

    kind: Literal["product", "softmax", "mix", "shallow", "deep", "sequence"]
    tile: int  # positions
    other: int = 0  # a product's tile is [tile, other] of the map; a mix takes `other` rows of the alignment

    def items(self, depth: int, length: int) -> int:
        tiles = ceil_div(length, self.tile)
        match self.kind:
            case "product":
                return ceil_div(depth, split_rows(length)) * tiles * ceil_div(length, self.other)
            case "mix":
                return ceil_div(depth, self.other) * tiles
            case "shallow":
                return ceil_div(length, self.tile // depth) if depth <= SHALLOW_TILE else 0
            case "deep":
                return length * ceil_div(depth, self.tile) if depth > SHALLOW_TILE else 0
        return tiles


# The table serves every tiling that the tuner may choose, so it can be built before the choice is known.
_TILINGS = (
    *(Tiling("product", *tile) for tile in ((128, 128), (128, 64), (64, 64), (64, 32))),
    *(Tiling("mix", tile, rows) for tile in (128, 64) for rows in (1, 2, 4, 8)),
    Tiling("softmax", SOFTMAX_ROWS),
    Tiling("shallow", SHALLOW_TILE),
    *(Tiling("deep", tile) for tile in (128, 64)),
    *(Tiling("sequence", tile) for tile in (128, 64)),
)
ITEM_FIELDS = {tiling: field for field, tiling in enumerate(_TILINGS, PARTIAL + 1)}
FIELDS = PARTIAL + 1 + len(_TILINGS)


def padded_size(tokens: int, pairs: int) -> int:
    """Room for the padded maps of any batch with that many tokens and pairs."""
    return ceil_div(pairs + (PITCH - 1) * tokens, PITCH) * PITCH


def partial_size(tokens: int, pairs: int) -> int:
    """Room for a padded map from each split of the rows.

    There are at most 1 + depth / split_rows splits, and a pitch is less than five times split_rows.
    """
    return padded_size(tokens, pairs + 5 * tokens)


def _family_fields(depth: int, length: int) -> tuple[int, ...]:
    """A family's shape, and what it adds to each running sum."""
    padded = length * ceil_div(length, PITCH) * PITCH
    sizes = depth * length, length * length, padded, ceil_div(depth, split_rows(length)) * padded
    return depth, length, split_rows(length), *sizes, *(tiling.items(depth, length) for tiling in _TILINGS)


def build_table(shapes: Sequence[tuple[int, int]], families: int) -> torch.Tensor:
    """An int64 table [families + 1, FIELDS] for alignments of these (depth, length)."""
    table = torch.zeros(families + 1, FIELDS, dtype=torch.int64)
    fields = {shape: _family_fields(*shape) for shape in dict.fromkeys(shapes)}
    table[: len(shapes)] = torch.tensor([fields[shape] for shape in shapes])
    sizes = table[:, TOKEN:]
    sizes.copy_(sizes.cumsum(0) - sizes)
    return table
