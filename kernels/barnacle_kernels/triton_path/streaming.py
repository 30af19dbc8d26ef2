"""Ordinary attention with an online softmax, which never stores a map.

It serves deep columns, whose tokens lie a row apart, and with ROWS the single rows of depth-1 batches. A task owns
TILE positions of a sequence, and goes through all of them STEP at a time. The log-sum-exp is to base two.
"""

import triton
import triton.language as tl

from barnacle_kernels.triton_path.common import (
    LOG2_E,
    PAIR,
    TOKEN,
    count_items,
    dot,
    drop,
    inverse,
    kernel,
    load_head,
    locate,
    softmax_step,
    split_task,
    store_head,
)


@triton.jit
def _sequence(
    table_ptr: tl.tensor, families: tl.tensor, item: tl.tensor,
    ITEM: tl.constexpr, TILE: tl.constexpr, ROWS: tl.constexpr,
) -> tuple:  # fmt: skip
    """A sequence's first token, step and count, the item's positions in it, and where its numbers and map begin."""
    row_ptr, number, depth, length = locate(table_ptr, families, item, ITEM)
    count = length if ROWS else depth
    step = (depth if ROWS else length).to(tl.int64)
    tiles = tl.cdiv(count, TILE)
    column = (number // tiles).to(tl.int64)
    token = tl.load(row_ptr + TOKEN)
    own = (number % tiles) * TILE + tl.arange(0, TILE)
    return token + column, step, count, own, token + column * count, tl.load(row_ptr + PAIR)


@triton.jit
def _scores(
    products: tl.tensor, scale: tl.tensor, bias_ptr: tl.tensor, pair: tl.tensor,
    first: tl.tensor, step: tl.tensor, i: tl.tensor, j: tl.tensor, count: tl.tensor, ROWS: tl.constexpr,
) -> tuple:  # fmt: skip
    """Scores of queries `i` and keys `j`, and the factor that makes them logits to base two."""
    factor = scale * LOG2_E
    if bias_ptr is not None:
        if ROWS:
            bias = tl.load(bias_ptr + pair + i.to(tl.int64) * count + j, (i < count) & (j < count), 0.0)
        else:
            bias = tl.load(bias_ptr + first + j * step, j < count, 0.0)
        products = products * factor + bias.to(tl.float32) * LOG2_E
        factor = 1.0
    return products, factor


@kernel
def streaming_forward(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor,
    qkv_token: tl.constexpr, qkv_part: tl.constexpr, qkv_head: tl.constexpr,
    output_ptr: tl.tensor, bias_ptr: tl.tensor, pairs: tl.tensor, lse_ptr: tl.tensor, tokens: tl.tensor,
    scale: tl.tensor, seed_ptr: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    table_ptr: tl.tensor, families: tl.tensor, by_head: tl.tensor,
    H: tl.constexpr, D: tl.constexpr, ITEM: tl.constexpr, ROWS: tl.constexpr,
    TILE: tl.constexpr, WIDE: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    k_ptr, v_ptr = k_ptr + qkv_part, v_ptr + qkv_part + qkv_part
    items = count_items(table_ptr, families, ITEM)
    for task in tl.range(tl.program_id(0), items * H, tl.num_programs(0), disable_licm=True):
        item, head = split_task(task, items, by_head, H)
        first, step, count, i, numbers, pair = _sequence(table_ptr, families, item, ITEM, TILE, ROWS)
        token, pair = first + i * step, head * pairs + pair
        q = load_head(q_ptr + head * qkv_head, token, i < count, qkv_token, D, WIDE)
        highest = tl.full((TILE,), float("-inf"), tl.float32)
        mass = tl.zeros((TILE,), tl.float32)
        sums = tl.zeros((TILE, WIDE), tl.float32)
        for start in range(0, count, STEP):
            j = start + tl.arange(0, STEP)
            k = load_head(k_ptr + head * qkv_head, first + j * step, j < count, qkv_token, D, WIDE)
            v = load_head(v_ptr + head * qkv_head, first + j * step, j < count, qkv_token, D, WIDE)
            products = dot(q, tl.trans(k))
            scores, factor = _scores(products, scale, bias_ptr, pair, first, step, i[:, None], j[None, :], count, ROWS)
            if start + STEP > count:  # only the last tile has keys to mask
                scores = tl.where(j[None, :] < count, scores, float("-inf"))
            weights, decay, highest, mass = softmax_step(scores, factor, highest, mass)
            kept = drop(weights, seed_ptr, (token * H + head)[:, None], j[None, :], threshold)
            sums = dot(kept, v, sums * decay[:, None])
        store_head(output_ptr + head * D, token, i < count, H * D, D, sums * (boost * inverse(mass))[:, None])
        # It is infinite for a fully masked row, whose probabilities then come out as zeros.
        lse = tl.where(mass == 0, float("inf"), highest + tl.log2(tl.where(mass == 0, 1.0, mass)))
        tl.store(lse_ptr + head * tokens + numbers + i, lse, i < count)


@kernel
def streaming_backward_queries(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor,
    qkv_token: tl.constexpr, qkv_part: tl.constexpr, qkv_head: tl.constexpr,
    d_output_ptr: tl.tensor, d_output_token: tl.constexpr, d_output_head: tl.constexpr, d_qkv_ptr: tl.tensor,
    output_ptr: tl.tensor, d_bias_ptr: tl.tensor,
    bias_ptr: tl.tensor, pairs: tl.tensor, lse_ptr: tl.tensor, expected_ptr: tl.tensor, tokens: tl.tensor,
    scale: tl.tensor, seed_ptr: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    table_ptr: tl.tensor, families: tl.tensor, by_head: tl.tensor,
    H: tl.constexpr, D: tl.constexpr, ITEM: tl.constexpr, ROWS: tl.constexpr,
    TILE: tl.constexpr, WIDE: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """dQ and the bias's gradient. It also leaves O · dO, the softmax's expected gradient, for the keys."""
    k_ptr, v_ptr = k_ptr + qkv_part, v_ptr + qkv_part + qkv_part
    items = count_items(table_ptr, families, ITEM)
    for task in tl.range(tl.program_id(0), items * H, tl.num_programs(0), disable_licm=True):
        item, head = split_task(task, items, by_head, H)
        first, step, count, i, numbers, pair = _sequence(table_ptr, families, item, ITEM, TILE, ROWS)
        token, pair = first + i * step, head * pairs + pair
        q = load_head(q_ptr + head * qkv_head, token, i < count, qkv_token, D, WIDE)
        d_output = load_head(d_output_ptr + head * d_output_head, token, i < count, d_output_token, D, WIDE)
        output = load_head(output_ptr + head * D, token, i < count, H * D, D, WIDE)
        expected = tl.sum(output.to(tl.float32) * d_output.to(tl.float32), 1)
        tl.store(expected_ptr + head * tokens + numbers + i, expected, i < count)
        lse = tl.load(lse_ptr + head * tokens + numbers + i, i < count, float("inf"))
        d_q = tl.zeros((TILE, WIDE), tl.float32)
        for start in range(0, count, STEP):
            j = start + tl.arange(0, STEP)
            k = load_head(k_ptr + head * qkv_head, first + j * step, j < count, qkv_token, D, WIDE)
            v = load_head(v_ptr + head * qkv_head, first + j * step, j < count, qkv_token, D, WIDE)
            products = dot(q, tl.trans(k))
            scores, factor = _scores(products, scale, bias_ptr, pair, first, step, i[:, None], j[None, :], count, ROWS)
            if start + STEP > count:
                scores = tl.where(j[None, :] < count, scores, float("-inf"))
            d_kept = dot(d_output, tl.trans(v))
            d_probabilities = drop(d_kept, seed_ptr, (token * H + head)[:, None], j[None, :], threshold)
            d_logits = tl.exp2(scores * factor - lse[:, None]) * (d_probabilities * boost - expected[:, None])
            if d_bias_ptr is not None:
                d_biases = d_bias_ptr + pair + i.to(tl.int64)[:, None] * count + j[None, :]
                inside = (i < count)[:, None] & (j < count)[None, :]
                tl.store(d_biases, d_logits.to(d_bias_ptr.dtype.element_ty), inside)
            d_q = dot(d_logits, k, d_q)
        store_head(d_qkv_ptr + head * D, token, i < count, 3 * H * D, D, d_q * scale)


@kernel
def streaming_backward_keys(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor,
    qkv_token: tl.constexpr, qkv_part: tl.constexpr, qkv_head: tl.constexpr,
    d_output_ptr: tl.tensor, d_output_token: tl.constexpr, d_output_head: tl.constexpr, d_qkv_ptr: tl.tensor,
    bias_ptr: tl.tensor, pairs: tl.tensor, lse_ptr: tl.tensor, expected_ptr: tl.tensor, tokens: tl.tensor,
    scale: tl.tensor, seed_ptr: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    table_ptr: tl.tensor, families: tl.tensor, by_head: tl.tensor,
    H: tl.constexpr, D: tl.constexpr, ITEM: tl.constexpr, ROWS: tl.constexpr,
    TILE: tl.constexpr, WIDE: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """dK and dV. Tiles of the map are [keys, queries] here, so that no product needs them transposed.

    Nothing is masked: a query past the end has an infinite log-sum-exp, and the sums of such a key are not stored.
    """
    k_ptr, v_ptr = k_ptr + qkv_part, v_ptr + qkv_part + qkv_part
    items = count_items(table_ptr, families, ITEM)
    for task in tl.range(tl.program_id(0), items * H, tl.num_programs(0), disable_licm=True):
        item, head = split_task(task, items, by_head, H)
        first, step, count, j, numbers, pair = _sequence(table_ptr, families, item, ITEM, TILE, ROWS)
        pair = head * pairs + pair
        k = load_head(k_ptr + head * qkv_head, first + j * step, j < count, qkv_token, D, WIDE)
        v = load_head(v_ptr + head * qkv_head, first + j * step, j < count, qkv_token, D, WIDE)
        d_k = tl.zeros((TILE, WIDE), tl.float32)
        d_v = tl.zeros((TILE, WIDE), tl.float32)
        for start in range(0, count, STEP):
            i = start + tl.arange(0, STEP)
            token = first + i * step
            q = load_head(q_ptr + head * qkv_head, token, i < count, qkv_token, D, WIDE)
            d_output = load_head(d_output_ptr + head * d_output_head, token, i < count, d_output_token, D, WIDE)
            lse = tl.load(lse_ptr + head * tokens + numbers + i, i < count, float("inf"))
            expected = tl.load(expected_ptr + head * tokens + numbers + i, i < count, 0.0)
            products = dot(k, tl.trans(q))
            scores, factor = _scores(products, scale, bias_ptr, pair, first, step, i[None, :], j[:, None], count, ROWS)
            probabilities = tl.exp2(scores * factor - lse[None, :])
            kept = drop(probabilities, seed_ptr, (token * H + head)[None, :], j[:, None], threshold)
            d_v = dot(kept, d_output, d_v)
            d_k = dot(kept * dot(v, tl.trans(d_output)) * boost - probabilities * expected[None, :], q, d_k)
        d_k_ptr = d_qkv_ptr + (H + head) * D
        store_head(d_k_ptr, first + j * step, j < count, 3 * H * D, D, d_k * scale)
        store_head(d_k_ptr + H * D, first + j * step, j < count, 3 * H * D, D, d_v * boost)
