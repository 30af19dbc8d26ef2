"""Pieces that all kernels share.

Names: `*_ptr` is a pointer, `*_ok` a mask, and a stride is `*_token`, `*_part` or `*_head`. Every kernel is
a loop over tasks, each an item of the table times a head, so a grid of any size is right. ITEM is the
table's field that counts the items of its tiling.

Whatever is multiplied by a stride is 64 bits wide. The strides of Q, K and V are constants: Triton tells only
multiples of 16 from other arguments, which would leave heads of 8 or 24 without wide, asynchronous loads.
"""

import math

import triton
import triton.language as tl

from barnacle_kernels import dropout, table

FIELDS = tl.constexpr(table.FIELDS)
DEPTH = tl.constexpr(table.DEPTH)
LENGTH = tl.constexpr(table.LENGTH)
TOKEN = tl.constexpr(table.TOKEN)
PAIR = tl.constexpr(table.PAIR)
LOG2_E = tl.constexpr(math.log2(math.e))
_FIRST_MULTIPLIER = tl.constexpr(dropout.FIRST_MULTIPLIER)
_SECOND_MULTIPLIER = tl.constexpr(dropout.SECOND_MULTIPLIER)

# Triton would compile a kernel again whenever one of these became 1 or a multiple of 16.
kernel = triton.jit(do_not_specialize=["families", "by_head", "tokens", "pairs", "threshold"])


@triton.jit
def total(table_ptr: tl.tensor, families: tl.tensor, FIELD: tl.constexpr) -> tl.tensor:
    return tl.load(table_ptr + families * FIELDS + FIELD)


@triton.jit
def count_items(table_ptr: tl.tensor, families: tl.tensor, ITEM: tl.constexpr) -> tl.tensor:
    return total(table_ptr, families, ITEM).to(tl.int32)


@triton.jit
def split_task(task: tl.tensor, items: tl.tensor, by_head: tl.tensor, H: tl.constexpr) -> tuple:
    """A task's item, and its head in 64 bits.

    Tasks that run together share the L2 cache. They are all heads of a few items, which lie side by side in
    memory, or with `by_head` many items of one head, which reuse one another's operands.
    """
    task = tl.cast(task, tl.int32)
    item = tl.where(by_head != 0, task % items, task // H)
    return item, tl.where(by_head != 0, task // items, task % H).to(tl.int64)


@triton.jit
def locate(table_ptr: tl.tensor, families: tl.tensor, item: tl.tensor, FIELD: tl.constexpr) -> tuple:
    """The table row of an item's family, the item's number within it, and the family's depth and length."""
    low = families * 0
    high = families
    while high - low > 1:
        middle = (low + high) // 2
        reached = tl.load(table_ptr + middle * FIELDS + FIELD) <= item
        low = tl.where(reached, middle, low)
        high = tl.where(reached, high, middle)
    row_ptr = table_ptr + low * FIELDS
    number = (item - tl.load(row_ptr + FIELD)).to(tl.int32)
    return row_ptr, number, tl.load(row_ptr + DEPTH).to(tl.int32), tl.load(row_ptr + LENGTH).to(tl.int32)


@triton.jit
def _hash(value: tl.tensor) -> tl.tensor:
    value = (value ^ ((value >> 16) & 0xFFFF)) * _FIRST_MULTIPLIER
    value = (value ^ ((value >> 13) & 0x7FFFF)) * _SECOND_MULTIPLIER
    return (value ^ ((value >> 16) & 0xFFFF)) | 1


@triton.jit
def drop(
    values: tl.tensor, seed_ptr: tl.tensor, queries: tl.tensor, keys: tl.tensor, threshold: tl.tensor
) -> tl.tensor:
    """Zero what `barnacle_kernels.dropout.keep_mask` drops. `queries` and `keys` broadcast to the shape of `values`."""
    if seed_ptr is not None:
        random = _hash(queries.to(tl.int32) + tl.load(seed_ptr)) * _hash(keys + tl.load(seed_ptr + 1))
        values = tl.where(random >= threshold, values, 0.0)
    return values


@triton.jit
def dot(left: tl.tensor, right: tl.tensor, start: tl.tensor = None) -> tl.tensor:
    """fp32 stays exact: Triton's default, TF32, keeps only ten bits."""
    return tl.dot(left.to(right.dtype), right, start, input_precision="ieee")


@triton.jit
def finite(highest: tl.tensor) -> tl.tensor:
    """What to subtract from a row's logits: its maximum, unless all of it is masked."""
    return tl.where(highest == float("-inf"), 0.0, highest)


@triton.jit
def softmax_step(scores: tl.tensor, scale: tl.tensor, highest: tl.tensor, mass: tl.tensor) -> tuple:
    """One tile of an online softmax: its weights, the decay of earlier ones, and the new maximum and sum.

    `scores * scale` are logits to base two, so that a weight costs one multiply-add and one exp2.
    """
    new_highest = tl.maximum(highest, tl.max(scores, 1) * scale)
    shift = finite(new_highest)
    weights = tl.exp2(scores * scale - shift[:, None])
    decay = tl.exp2(highest - shift)
    return weights, decay, new_highest, mass * decay + tl.sum(weights, 1)


@triton.jit
def inverse(mass: tl.tensor) -> tl.tensor:
    """A fully masked row has weights of zero, and keeps them."""
    return 1 / tl.where(mass == 0, 1.0, mass)


@triton.jit
def head_tile(
    head_ptr: tl.tensor, tokens: tl.tensor, tokens_ok: tl.tensor, stride: tl.tensor, D: tl.constexpr, WIDE: tl.constexpr
) -> tuple:
    """Pointers to one head of these tokens, [tokens, WIDE], and their mask."""
    channels = tl.arange(0, WIDE)[None, :]
    ok = tokens_ok[:, None] if D == WIDE else tokens_ok[:, None] & (channels < D)
    return head_ptr + tokens[:, None] * stride + channels, ok


@triton.jit
def load_head(
    head_ptr: tl.tensor, tokens: tl.tensor, tokens_ok: tl.tensor, stride: tl.tensor, D: tl.constexpr, WIDE: tl.constexpr
) -> tl.tensor:
    pointers, ok = head_tile(head_ptr, tokens, tokens_ok, stride, D, WIDE)
    return tl.load(pointers, ok, 0.0)


@triton.jit
def store_head(
    head_ptr: tl.tensor, tokens: tl.tensor, tokens_ok: tl.tensor, stride: tl.tensor, D: tl.constexpr, values: tl.tensor
) -> None:
    pointers, ok = head_tile(head_ptr, tokens, tokens_ok, stride, D, values.shape[1])
    tl.store(pointers, values.to(head_ptr.dtype.element_ty), ok)


@triton.jit(do_not_specialize=["families", "size", "unit", "planes"])
def clear_unused(
    buffer_ptr: tl.tensor,
    table_ptr: tl.tensor,
    families: tl.tensor,
    size: tl.tensor,
    unit: tl.tensor,
    planes: tl.tensor,
    FIELD: tl.constexpr,
) -> None:
    """Zero the tokens or pairs that no family uses, in a dense buffer [planes, size, unit]."""
    BLOCK: tl.constexpr = 1024
    end = size.to(tl.int64) * unit
    first = total(table_ptr, families, FIELD) * unit + tl.program_id(0) * BLOCK
    for plane in range(planes):
        for start in range(first, end, tl.num_programs(0) * BLOCK):
            offsets = start + tl.arange(0, BLOCK)
            tl.store(buffer_ptr + plane * end + offsets, 0.0, offsets < end)
