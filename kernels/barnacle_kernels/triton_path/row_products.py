"""Tied row attention's matrix products. A head's (row, channel) pairs form one folded axis, read by stride."""

import triton
import triton.language as tl

from barnacle_kernels import table
from barnacle_kernels.triton_path.common import TOKEN, count_items, dot, kernel, locate, split_task

PITCH = tl.constexpr(table.PITCH)
SPLIT_ROWS = tl.constexpr(table.SPLIT_ROWS)
PADDED = tl.constexpr(table.PADDED)
PARTIAL = tl.constexpr(table.PARTIAL)


@triton.jit
def _folded(index: tl.tensor, row_stride: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """The offsets of entries of the folded axis."""
    return (index // D) * row_stride + index % D


@triton.jit
def pitch_of(length: tl.tensor) -> tl.tensor:
    """The step between the rows of a padded map. The padding holds zeros."""
    return tl.cdiv(length, PITCH) * PITCH


@triton.jit
def map_start(head_ptr: tl.tensor, row_ptr: tl.tensor, FIELD: tl.constexpr) -> tl.tensor:
    return head_ptr + tl.multiple_of(tl.load(row_ptr + FIELD), PITCH)


@kernel
def map_product(
    left_ptr: tl.tensor, left_token: tl.constexpr, left_head: tl.constexpr,
    right_ptr: tl.tensor, right_token: tl.constexpr, right_head: tl.constexpr,
    partial_ptr: tl.tensor, partial_head: tl.tensor,
    table_ptr: tl.tensor, families: tl.tensor, by_head: tl.tensor,
    H: tl.constexpr, D: tl.constexpr, ITEM: tl.constexpr, TILE: tl.constexpr, WIDE: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """partial[head, split, i, j] = Σ left[row, i] · right[row, j] over a split's rows: Q Kᵀ, or dO Vᵀ.

    A task sums a tile [TILE, WIDE], STEP entries of the folded axis at a time.
    """
    items = count_items(table_ptr, families, ITEM)
    for task in tl.range(tl.program_id(0), items * H, tl.num_programs(0), disable_licm=True):
        item, head = split_task(task, items, by_head, H)
        row_ptr, number, depth, length = locate(table_ptr, families, item, ITEM)
        down, across = tl.cdiv(length, TILE), tl.cdiv(length, WIDE)
        split = (number // (down * across)).to(tl.int64)
        i = (number // across % down) * TILE + tl.arange(0, TILE)
        j = (number % across) * WIDE + tl.arange(0, WIDE)
        split_rows = tl.load(row_ptr + SPLIT_ROWS)
        width = tl.minimum(split_rows, depth - split * split_rows).to(tl.int32) * D
        token = tl.load(row_ptr + TOKEN) + split * split_rows * length
        lefts = left_ptr + head * left_head + (token + i)[:, None] * left_token
        rights = right_ptr + head * right_head + (token + j)[None, :] * right_token
        sums = tl.zeros((TILE, WIDE), tl.float32)
        for start in range(0, width, STEP):
            k = start + tl.arange(0, STEP)
            left_offsets = _folded(k, length.to(tl.int64) * left_token, D)[None, :]
            right_offsets = _folded(k, length.to(tl.int64) * right_token, D)[:, None]
            left = tl.load(lefts + left_offsets, (i < length)[:, None] & (k < width)[None, :], 0.0)
            right = tl.load(rights + right_offsets, (j < length)[None, :] & (k < width)[:, None], 0.0)
            sums = dot(left, right, sums)
        pitch = pitch_of(length)
        rows = map_start(partial_ptr + head * partial_head, row_ptr, PARTIAL) + (split * length + i) * pitch
        tl.store(rows[:, None] + j[None, :], sums, (i < length)[:, None] & (j < pitch)[None, :])


@kernel
def map_mix(
    map_ptr: tl.tensor, map_head: tl.tensor,
    source_ptr: tl.tensor, source_token: tl.constexpr, source_head: tl.constexpr,
    target_ptr: tl.tensor, target_token: tl.constexpr, scale: tl.tensor, depth_power: tl.tensor,
    table_ptr: tl.tensor, families: tl.tensor, by_head: tl.tensor,
    H: tl.constexpr, D: tl.constexpr, ITEM: tl.constexpr, TRANSPOSE: tl.constexpr,
    TILE: tl.constexpr, ROWS: tl.constexpr, WIDE: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """target[row, i] = Σ map[i, j] source[row, j]: O = P V, dV = Pᵀ dO, dQ = dS K and dK = dSᵀ Q.

    A task sums TILE positions of ROWS rows, which fill at most WIDE entries of the folded axis, STEP positions at
    a time. The sum is multiplied by `scale` and by the depth to `depth_power`, which is 0 or -1/2.
    """
    items = count_items(table_ptr, families, ITEM)
    for task in tl.range(tl.program_id(0), items * H, tl.num_programs(0), disable_licm=True):
        item, head = split_task(task, items, by_head, H)
        row_ptr, number, depth, length = locate(table_ptr, families, item, ITEM)
        tiles = tl.cdiv(length, TILE)
        first_row = number // tiles * ROWS
        width = tl.minimum(ROWS, depth - first_row) * D
        i = (number % tiles) * TILE + tl.arange(0, TILE)
        n = tl.arange(0, WIDE)
        long_length = length.to(tl.int64)
        token = tl.load(row_ptr + TOKEN) + first_row * long_length
        pitch = pitch_of(length)
        maps = map_start(map_ptr + head * map_head, row_ptr, PADDED)
        sources = source_ptr + head * source_head + _folded(n, long_length * source_token, D)[None, :]
        sums = tl.zeros((TILE, WIDE), tl.float32)
        for start in range(0, length, STEP):
            j = start + tl.arange(0, STEP)
            if TRANSPOSE:
                offsets = j.to(tl.int64)[None, :] * pitch + i[:, None]
                weights = tl.load(maps + offsets, (i < pitch)[:, None] & (j < length)[None, :], 0.0)
            else:
                offsets = i.to(tl.int64)[:, None] * pitch + j[None, :]
                weights = tl.load(maps + offsets, (i < length)[:, None] & (j < pitch)[None, :], 0.0)
            source_ok = (j < length)[:, None] & (n < width)[None, :]
            sums = dot(weights, tl.load(sources + (token + j)[:, None] * source_token, source_ok, 0.0), sums)
        sums *= scale / tl.where(depth_power == 0, 1.0, tl.sqrt_rn(depth.to(tl.float32)))
        targets = target_ptr + head * D + _folded(n, long_length * target_token, D)[None, :]
        target_ok = (i < length)[:, None] & (n < width)[None, :]
        tl.store(targets + (token + i)[:, None] * target_token, sums.to(target_ptr.dtype.element_ty), target_ok)
