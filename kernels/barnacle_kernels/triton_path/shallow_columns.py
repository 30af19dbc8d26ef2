"""Column attention where a column fits in one tile: no online softmax, and nothing saved for the backward.

A tile holds as many whole columns as fit, under a block-diagonal mask, so five rows still fill it. A task
takes a GROUP of heads in turn, and loads the next while it works on one.
"""

import triton
import triton.language as tl

from barnacle_kernels import table
from barnacle_kernels.triton_path.common import (
    LOG2_E,
    TOKEN,
    count_items,
    dot,
    drop,
    kernel,
    load_head,
    locate,
    split_task,
    store_head,
)

TILE = tl.constexpr(table.SHALLOW_TILE)


@triton.jit
def _tile(table_ptr: tl.tensor, families: tl.tensor, item: tl.tensor, ITEM: tl.constexpr) -> tuple:
    """For each of a tile's slots: its token, whether it has one, and its row and column."""
    row_ptr, number, depth, length = locate(table_ptr, families, item, ITEM)
    slots = tl.arange(0, TILE)
    columns = TILE // depth
    # slots // depth, exactly, for these small numbers: a GPU has no integer division.
    within = (slots * (4096 // depth + 1)) >> 12
    row = slots - within * depth
    column = number * columns + within
    token = tl.load(row_ptr + TOKEN) + row.to(tl.int64) * length + column
    return token, (within < columns) & (column < length), row, within


@triton.jit
def _probabilities(
    q: tl.tensor, k: tl.tensor, bias_ptr: tl.tensor,
    token: tl.tensor, ok: tl.tensor, column: tl.tensor, scale: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """No row is empty: a slot sees itself, or else the bias leaves it another key."""
    scores = dot(q, tl.trans(k))
    if bias_ptr is not None:
        scores += (tl.load(bias_ptr + token, ok, 0.0) / scale)[None, :]
    scores = tl.where(column[:, None] == column[None, :], scores, float("-inf"))
    weights = tl.exp2(scores * (scale * LOG2_E) - (tl.max(scores, 1) * (scale * LOG2_E))[:, None])
    return weights * (1 / tl.sum(weights, 1))[:, None]


@kernel
def shallow_forward(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor,
    qkv_token: tl.constexpr, qkv_part: tl.constexpr, qkv_head: tl.constexpr,
    output_ptr: tl.tensor, bias_ptr: tl.tensor,
    scale: tl.tensor, seed_ptr: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    table_ptr: tl.tensor, families: tl.tensor, by_head: tl.tensor,
    H: tl.constexpr, D: tl.constexpr, ITEM: tl.constexpr, WIDE: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    k_ptr, v_ptr = k_ptr + qkv_part, v_ptr + qkv_part + qkv_part
    items = count_items(table_ptr, families, ITEM)
    for task in tl.range(tl.program_id(0), items * (H // GROUP), tl.num_programs(0), disable_licm=True):
        item, group = split_task(task, items, by_head, H // GROUP)
        token, ok, row, column = _tile(table_ptr, families, item, ITEM)
        for member in tl.range(GROUP, disable_licm=True):
            head = group * GROUP + member
            q = load_head(q_ptr + head * qkv_head, token, ok, qkv_token, D, WIDE)
            k = load_head(k_ptr + head * qkv_head, token, ok, qkv_token, D, WIDE)
            v = load_head(v_ptr + head * qkv_head, token, ok, qkv_token, D, WIDE)
            probabilities = _probabilities(q, k, bias_ptr, token, ok, column, scale)
            kept = drop(probabilities, seed_ptr, (token * H + head)[:, None], row[None, :], threshold)
            store_head(output_ptr + head * D, token, ok, H * D, D, dot(kept, v) * boost)


@kernel
def shallow_backward(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor,
    qkv_token: tl.constexpr, qkv_part: tl.constexpr, qkv_head: tl.constexpr,
    d_output_ptr: tl.tensor, d_output_token: tl.constexpr, d_output_head: tl.constexpr, d_qkv_ptr: tl.tensor,
    bias_ptr: tl.tensor, scale: tl.tensor, seed_ptr: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    table_ptr: tl.tensor, families: tl.tensor, by_head: tl.tensor,
    H: tl.constexpr, D: tl.constexpr, ITEM: tl.constexpr, WIDE: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    k_ptr, v_ptr = k_ptr + qkv_part, v_ptr + qkv_part + qkv_part
    items = count_items(table_ptr, families, ITEM)
    for task in tl.range(tl.program_id(0), items * (H // GROUP), tl.num_programs(0), disable_licm=True):
        item, group = split_task(task, items, by_head, H // GROUP)
        token, ok, row, column = _tile(table_ptr, families, item, ITEM)
        for member in tl.range(GROUP, disable_licm=True):
            head = group * GROUP + member
            d_q_ptr = d_qkv_ptr + head * D
            q = load_head(q_ptr + head * qkv_head, token, ok, qkv_token, D, WIDE)
            k = load_head(k_ptr + head * qkv_head, token, ok, qkv_token, D, WIDE)
            probabilities = _probabilities(q, k, bias_ptr, token, ok, column, scale)
            kept = drop(probabilities, seed_ptr, (token * H + head)[:, None], row[None, :], threshold)
            # In this order no tile waits in registers before it is needed; in others the kernel spills on sm_80.
            d_output = load_head(d_output_ptr + head * d_output_head, token, ok, d_output_token, D, WIDE)
            v = load_head(v_ptr + head * qkv_head, token, ok, qkv_token, D, WIDE)
            d_kept = dot(d_output, tl.trans(v))
            weighted = kept * d_kept
            d_logits = (weighted - probabilities * tl.sum(weighted, 1)[:, None]).to(q.dtype)
            store_head(d_q_ptr, token, ok, 3 * H * D, D, dot(d_logits, k) * (boost * scale))
            store_head(d_q_ptr + H * D, token, ok, 3 * H * D, D, dot(tl.trans(d_logits), q) * (boost * scale))
            store_head(d_q_ptr + 2 * H * D, token, ok, 3 * H * D, D, dot(tl.trans(kept.to(q.dtype)), d_output) * boost)
