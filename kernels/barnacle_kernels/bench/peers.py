"""Other ways to compute the operators, on a dense batch [families, depth, length, 3, heads, head_dim].

Each returns [families, depth, length, heads, head_dim], contiguous, as the next layer needs it.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import dropout, scaled_dot_product_attention


class Padding(NamedTuple):
    """Which rows and columns of a padded batch are real."""

    rows: Tensor  # [families, depth]
    columns: Tensor  # [families, length]


def _row_operands(
    qkv: Tensor, bias: Tensor | None, padding: Padding | None
) -> tuple[Tensor, Tensor, Tensor, float, Tensor | None]:
    """Q, K, V, the scale, and what is added to the logits."""
    q, k, v = qkv.unbind(3)
    if padding is None:
        return q, k, v, (q.shape[1] * q.shape[4]) ** -0.5, bias
    scales = padding.rows * padding.rows.sum(1, keepdim=True).rsqrt()
    mask = _additive(padding.columns, q.dtype)[:, None, None]
    return (
        q * scales.to(q.dtype)[..., None, None, None],
        k,
        v,
        q.shape[4] ** -0.5,
        mask if bias is None else bias + mask,
    )


def _additive(real: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.where(real, 0.0, -1e4).to(dtype)


def row_einsum_with_logits(
    qkv: Tensor, bias: Tensor | None, padding: Padding | None, rate: float = 0.0
) -> tuple[Tensor, Tensor]:
    q, k, v, scale, added = _row_operands(qkv, None, padding)
    logits = torch.einsum("beihd,bejhd->bhij", q * scale, k)
    logits = logits if bias is None else logits + bias
    probabilities = dropout((logits if added is None else logits + added).softmax(-1), rate)
    return torch.einsum("bhij,bejhd->beihd", probabilities.to(v.dtype), v).contiguous(), logits


def row_einsum(qkv: Tensor, bias: Tensor | None, padding: Padding | None) -> Tensor:
    return row_einsum_with_logits(qkv, bias, padding)[0]


def column_einsum(qkv: Tensor, _: Tensor | None, padding: Padding | None, rate: float = 0.0) -> Tensor:
    q, k, v = qkv.unbind(3)
    logits = torch.einsum("bilhd,bjlhd->blhij", q * q.shape[4] ** -0.5, k)
    logits = logits if padding is None else logits + _additive(padding.rows, q.dtype)[:, None, None, None]
    return torch.einsum("blhij,bjlhd->bilhd", dropout(logits.softmax(-1), rate).to(v.dtype), v).contiguous()


def _folded(x: Tensor) -> Tensor:
    return x.permute(0, 3, 2, 1, 4).flatten(3)


def _unfolded(x: Tensor, depth: int) -> Tensor:
    return x.unflatten(3, (depth, -1)).permute(0, 3, 2, 1, 4).contiguous()


def row_matmul(qkv: Tensor, bias: Tensor | None, padding: Padding | None) -> Tensor:
    q, k, v, scale, added = _row_operands(qkv, bias, padding)
    logits = (_folded(q) @ _folded(k).mT).mul_(scale)
    return _unfolded((logits if added is None else logits.add_(added)).softmax(-1) @ _folded(v), q.shape[1])


def row_sdpa(qkv: Tensor, bias: Tensor | None, padding: Padding | None) -> Tensor:
    q, k, v, scale, added = _row_operands(qkv, bias, padding)
    return _unfolded(scaled_dot_product_attention(_folded(q), _folded(k), _folded(v), added, scale=scale), q.shape[1])


def _columns(qkv: Tensor, padding: Padding | None) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """[families * length, heads, depth, head_dim] each, and the mask."""
    q, k, v = (x.permute(0, 2, 3, 1, 4).flatten(0, 1) for x in qkv.unbind(3))
    if padding is None:
        return q, k, v, None
    return q, k, v, _additive(padding.rows, q.dtype).repeat_interleave(qkv.shape[2], 0)[:, None, None]


def _rows_again(x: Tensor, families: int) -> Tensor:
    return x.unflatten(0, (families, -1)).permute(0, 3, 1, 2, 4).contiguous()


def column_matmul(qkv: Tensor, _: Tensor | None, padding: Padding | None) -> Tensor:
    q, k, v, mask = _columns(qkv, padding)
    logits = (q @ k.mT).mul_(q.shape[3] ** -0.5)
    return _rows_again((logits if mask is None else logits.add_(mask)).softmax(-1) @ v, len(qkv))


def column_sdpa(qkv: Tensor, _: Tensor | None, padding: Padding | None) -> Tensor:
    return _rows_again(scaled_dot_product_attention(*_columns(qkv, padding)), len(qkv))


PEERS: dict[str, dict[str, Callable[[Tensor, Tensor | None, Padding | None], Tensor]]] = {
    "row": {"einsum": row_einsum, "matmul": row_matmul, "sdpa": row_sdpa},
    "column": {"einsum": column_einsum, "matmul": column_matmul, "sdpa": column_sdpa},
}
