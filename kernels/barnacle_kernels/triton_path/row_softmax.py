"""All that lies between tied row attention's products: summing splits, scale, bias, softmax and dropout.

These touch only maps. Each passes over its rows twice, the second time in the cache, and leaves the next product's
operand in its own precision, with rows padded by zeros to an aligned pitch.
"""

import triton
import triton.language as tl

from barnacle_kernels import table
from barnacle_kernels.triton_path.common import (
    LOG2_E,
    PAIR,
    TOKEN,
    count_items,
    drop,
    finite,
    inverse,
    kernel,
    locate,
    softmax_step,
    split_task,
)
from barnacle_kernels.triton_path.row_products import PADDED, PARTIAL, SPLIT_ROWS, map_start, pitch_of

ROWS = tl.constexpr(table.SOFTMAX_ROWS)


@triton.jit
def _sum_splits(
    pointers: tl.tensor, ok: tl.tensor, row_ptr: tl.tensor, depth: tl.tensor, length: tl.tensor
) -> tl.tensor:
    """In a fixed order, without atomics, so that results repeat."""
    sums = tl.load(pointers, ok, 0.0)
    for _ in range(1, tl.cdiv(depth, tl.load(row_ptr + SPLIT_ROWS).to(tl.int32))):
        pointers += length.to(tl.int64) * pitch_of(length)
        sums += tl.load(pointers, ok, 0.0)
    return sums


@triton.jit
def _logits(sums: tl.tensor, scale: tl.tensor, bias_ptr: tl.tensor, offsets: tl.tensor, ok: tl.tensor) -> tuple:
    """The logits, and those to base two with -inf outside the map."""
    logits, base_two = sums * scale, sums * (scale * LOG2_E)
    if bias_ptr is not None:
        bias = tl.load(bias_ptr + offsets, ok, 0.0).to(tl.float32)
        logits += bias
        base_two += bias * LOG2_E
    return logits, tl.where(ok, base_two, float("-inf"))


@kernel
def map_softmax(
    partial_ptr: tl.tensor, partial_head: tl.tensor, bias_ptr: tl.tensor, logits_ptr: tl.tensor, pairs: tl.tensor,
    probabilities_ptr: tl.tensor, kept_ptr: tl.tensor, map_head: tl.tensor,
    scale: tl.tensor, seed_ptr: tl.tensor, threshold: tl.tensor,
    table_ptr: tl.tensor, families: tl.tensor, by_head: tl.tensor,
    H: tl.constexpr, D: tl.constexpr, ITEM: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """From partial sums of Q Kᵀ to the probabilities, to those that dropout keeps, and if wanted to the logits."""
    items = count_items(table_ptr, families, ITEM)
    for task in tl.range(tl.program_id(0), items * H, tl.num_programs(0), disable_licm=True):
        item, head = split_task(task, items, by_head, H)
        row_ptr, number, depth, length = locate(table_ptr, families, item, ITEM)
        i = (number * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        pitch = pitch_of(length)
        rows = head * pairs + tl.load(row_ptr + PAIR) + i * length
        partial_rows = map_start(partial_ptr + head * partial_head, row_ptr, PARTIAL) + i * pitch
        tied_scale = scale / tl.sqrt_rn(depth.to(tl.float32))
        highest = tl.full((ROWS,), float("-inf"), tl.float32)
        mass = tl.zeros((ROWS,), tl.float32)
        for start in range(0, length, STEP):
            j = start + tl.arange(0, STEP)[None, :]
            ok = (i < length) & (j < length)
            sums = _sum_splits(partial_rows + j, (i < length) & (j < pitch), row_ptr, depth, length)
            logits, base_two = _logits(sums, tied_scale, bias_ptr, rows + j, ok)
            if logits_ptr is not None:
                tl.store(logits_ptr + rows + j, logits, ok)
            _, _, highest, mass = softmax_step(base_two, 1.0, highest, mass)

        map_rows = map_start(head * map_head, row_ptr, PADDED) + i * pitch
        for start in range(0, length, STEP):
            j = start + tl.arange(0, STEP)[None, :]
            padded_ok = (i < length) & (j < pitch)
            sums = _sum_splits(partial_rows + j, padded_ok, row_ptr, depth, length)
            _, base_two = _logits(sums, tied_scale, bias_ptr, rows + j, (i < length) & (j < length))
            probabilities = tl.exp2(base_two - finite(highest)[:, None]) * inverse(mass)[:, None]
            tl.store(probabilities_ptr + map_rows + j, probabilities.to(kept_ptr.dtype.element_ty), padded_ok)
            if seed_ptr is not None:
                kept = drop(probabilities, seed_ptr, (tl.load(row_ptr + TOKEN) + i) * H + head, j, threshold)
                tl.store(kept_ptr + map_rows + j, kept.to(kept_ptr.dtype.element_ty), padded_ok)


@kernel
def map_softmax_backward(
    partial_ptr: tl.tensor, partial_head: tl.tensor, d_logits_ptr: tl.tensor, d_bias_ptr: tl.tensor, pairs: tl.tensor,
    probabilities_ptr: tl.tensor, kept_ptr: tl.tensor, d_map_ptr: tl.tensor, map_head: tl.tensor, boost: tl.tensor,
    table_ptr: tl.tensor, families: tl.tensor, by_head: tl.tensor,
    H: tl.constexpr, D: tl.constexpr, ITEM: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """From partial sums of dO Vᵀ to dS, the gradient of the logits, which is also that of the bias.

    dS = W - P ΣW / ΣP, where W = boost · kept · dO Vᵀ. ΣP is 1 but for the rounding of the stored P; dividing by
    it makes each row of dS add up to zero, as it must.
    """
    items = count_items(table_ptr, families, ITEM)
    for task in tl.range(tl.program_id(0), items * H, tl.num_programs(0), disable_licm=True):
        item, head = split_task(task, items, by_head, H)
        row_ptr, number, depth, length = locate(table_ptr, families, item, ITEM)
        i = (number * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        pitch = pitch_of(length)
        partial_rows = map_start(partial_ptr + head * partial_head, row_ptr, PARTIAL) + i * pitch
        map_rows = map_start(head * map_head, row_ptr, PADDED) + i * pitch
        weighted_sums, masses = tl.zeros((ROWS, STEP), tl.float32), tl.zeros((ROWS, STEP), tl.float32)
        for start in range(0, length, STEP):
            j = start + tl.arange(0, STEP)[None, :]
            padded_ok = (i < length) & (j < pitch)
            d_kept = _sum_splits(partial_rows + j, padded_ok, row_ptr, depth, length)
            weighted_sums += tl.load(kept_ptr + map_rows + j, padded_ok, 0.0).to(tl.float32) * d_kept
            masses += tl.load(probabilities_ptr + map_rows + j, padded_ok, 0.0).to(tl.float32)
        expected = (tl.sum(weighted_sums, 1) * inverse(tl.sum(masses, 1)))[:, None]

        rows = head * pairs + tl.load(row_ptr + PAIR) + i * length
        for start in range(0, length, STEP):
            j = start + tl.arange(0, STEP)[None, :]
            ok, padded_ok = (i < length) & (j < length), (i < length) & (j < pitch)
            d_kept = _sum_splits(partial_rows + j, padded_ok, row_ptr, depth, length)
            weighted = tl.load(kept_ptr + map_rows + j, padded_ok, 0.0).to(tl.float32) * d_kept
            probabilities = tl.load(probabilities_ptr + map_rows + j, padded_ok, 0.0).to(tl.float32)
            d_logits = (weighted - probabilities * expected) * boost
            if d_logits_ptr is not None:
                d_logits += tl.load(d_logits_ptr + rows + j, ok, 0.0)
            if d_bias_ptr is not None:
                tl.store(d_bias_ptr + rows + j, d_logits.to(d_bias_ptr.dtype.element_ty), ok)
            tl.store(d_map_ptr + map_rows + j, d_logits.to(d_map_ptr.dtype.element_ty), padded_ok)
