"""The two operators on a dense, padded batch [batch, depth, length, heads, head_dim].

Padding is masked as in the MSA Transformer. It is computed like any other token, so it must be finite, and a very
ragged batch is quicker packed.
"""

from functools import cache
from math import inf

import torch
from torch import Tensor

from barnacle_kernels.attention import Backend, RowAttention, attend
from barnacle_kernels.call import Call
from barnacle_kernels.packing import Packing


def dense_row_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    padding_mask: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    scale: float | None = None,
    dropout: float = 0.0,
    keep_logits: bool = False,
    backend: Backend = "auto",
) -> RowAttention:
    """Tied row attention: softmax(scale · Σ_row q[row] k[row]ᵀ + bias) v[row], for each alignment and head.

    `padding_mask` is [batch, depth, length], and true at padding. A padded query adds nothing to the sum, and the
    columns that are padding in an alignment's first row are hidden. `bias` broadcasts to the shape of the logits,
    [batch, heads, length, length]. By default `scale` is `(depth * head_dim) ** -0.5` with each alignment's real
    depth, so that padding changes no result.

    >>> q, k, v = torch.randn(3, 2, 5, 30, 4, 16)
    >>> output, logits = dense_row_attention(q, k, v, keep_logits=True)
    >>> output.shape, logits.shape
    (torch.Size([2, 5, 30, 4, 16]), torch.Size([2, 4, 30, 30]))
    """
    packing = _packing(q, k, v, padding_mask, scale)
    batch, depth, length, heads, head_dim = q.shape
    maps = (batch, heads, length, length)
    if bias is not None:
        fits = bias.dim() <= 4 and all(
            size in (1, own) for size, own in zip(bias.shape[::-1], maps[::-1], strict=False)
        )
        if not (fits and bias.is_floating_point() and bias.device == q.device):
            raise ValueError(
                f"bias must be floats that broadcast to {list(maps)} on {q.device}, not {_described(bias)}"
            )
    if padding_mask is not None:
        hidden, empty = _hidden_keys(padding_mask[:, 0])
        weights = (~padding_mask & ~empty[..., None]).to(torch.promote_types(q.dtype, torch.float32))
        if scale is None:
            weights = weights * (depth / weights.amax(2).sum(1).clamp_min(1)).sqrt()[:, None, None]
        q = q * weights.to(q.dtype)[..., None, None]
        bias = torch.where(hidden[:, None, None], -inf, q.new_zeros(()) if bias is None else bias)
    if bias is not None:
        bias = bias.expand(maps).transpose(0, 1).reshape(heads, -1)
    call = Call(packing, True, head_dim**-0.5 if scale is None else scale * depth**0.5, keep_logits, dropout)
    output, logits = attend([x.flatten(0, 2) for x in (q, k, v)], bias, call, backend)
    side = length if keep_logits else 0
    return RowAttention(output.view(q.shape), logits.view(heads, batch, side, side).transpose(0, 1))


def dense_column_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    padding_mask: Tensor | None = None,
    *,
    scale: float | None = None,
    dropout: float = 0.0,
    backend: Backend = "auto",
) -> Tensor:
    """Attention among the tokens of each column: softmax(scale · q[column] k[column]ᵀ) v[column].

    `padding_mask` is [batch, depth, length], and true at the keys to hide. By default `scale` is `head_dim ** -0.5`.
    """
    packing, bias = _packing(q, k, v, padding_mask, scale), None
    if padding_mask is not None:
        hidden, empty = _hidden_keys(padding_mask)
        q = q.masked_fill(empty[..., None, None], 0)
        bias = torch.zeros_like(hidden, dtype=torch.float32).masked_fill_(hidden, -inf).flatten()
    call = Call(packing, False, q.shape[4] ** -0.5 if scale is None else scale, dropout=dropout)
    return attend([x.flatten(0, 2) for x in (q, k, v)], bias, call, backend)[0].view(q.shape)


def _hidden_keys(padding: Tensor) -> tuple[Tensor, Tensor]:
    """The keys to hide along axis 1, and where all are padding. Those stay, and are weighted equally."""
    empty = padding.all(1, keepdim=True)
    return padding & ~empty, empty


def _packing(q: Tensor, k: Tensor, v: Tensor, padding_mask: Tensor | None, scale: float | None) -> Packing:
    """Checks what both operators need."""
    alike = all((x.shape, x.dtype, x.device) == (q.shape, q.dtype, q.device) for x in (k, v))
    if q.dim() != 5 or not alike or not q.is_floating_point():
        found = ", ".join(_described(x) for x in (q, k, v))
        raise ValueError(f"q, k and v must be floats [batch, depth, length, heads, head_dim], all alike, not {found}")
    mask = padding_mask
    if mask is not None and (mask.shape, mask.dtype, mask.device) != (q.shape[:3], torch.bool, q.device):
        raise ValueError(
            f"padding_mask must be booleans {list(q.shape[:3])} on {q.device}, true at padding, not {_described(mask)}"
        )
    if scale is not None and not 0 < scale < inf:
        raise ValueError(f"scale must be positive, not {scale}")
    batch, depth, length = q.shape[:3]
    if torch.compiler.is_compiling():
        return Packing.of([(depth, length)] * batch).to(q.device)
    return _uniform_packing(batch, depth, length, q.device)


@cache  # spares a copy to the card in each call. A CUDA graph may hold a table's address, so none is evicted.
def _uniform_packing(batch: int, depth: int, length: int, device: torch.device) -> Packing:
    with torch.inference_mode(False):  # a later call may save it for a backward pass
        return Packing.of([(depth, length)] * batch).to(device)


def _described(tensor: Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)} on {tensor.device}"
