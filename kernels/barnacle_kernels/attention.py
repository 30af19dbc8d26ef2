"""The two operators on packed batches: they check their arguments and pick a backend."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from barnacle_kernels import libraries, torch_path
from barnacle_kernels.call import Call
from barnacle_kernels.dropout import draw_seed
from barnacle_kernels.packing import Packing
from barnacle_kernels.tuning.choices import TUNER

Backend = Literal["auto", "triton", "torch"]
"""`auto` is Triton for CUDA tensors, or a library where the tuner timed one as quicker, and PyTorch for all others."""

MAX_TRITON_HEAD_DIM = 128


class RowAttention(NamedTuple):
    output: Tensor  # laid out as the queries are
    logits: Tensor  # float32, before the softmax and with the bias; empty unless kept


def tied_row_attention(
    qkv: Tensor,
    packing: Packing,
    bias: Tensor | None = None,
    *,
    dropout: float = 0.0,
    keep_logits: bool = False,
    backend: Backend = "auto",
) -> RowAttention:
    """Attention along rows, with one map for all rows of an alignment. At depth 1 it is self-attention.

    `qkv` is [tokens, 3, heads, head_dim] and `bias` is [heads, pairs], both laid out by `packing`. Logits
    are summed over rows and scaled by `(depth * head_dim) ** -0.5`. The output is [tokens, heads, head_dim]
    and the logits [heads, pairs]. Unused tokens and pairs come back zero.

    >>> packing = Packing.of([(5, 30), (2, 11)])
    >>> output, logits = tied_row_attention(torch.randn(172, 3, 4, 16), packing, keep_logits=True)
    >>> output.shape, logits.shape
    (torch.Size([172, 4, 16]), torch.Size([4, 1021]))
    """
    _check(qkv, packing)
    if bias is not None and (bias.shape != (qkv.shape[2], packing.capacity.pairs) or bias.device != qkv.device):
        raise ValueError(
            f"bias must be [{qkv.shape[2]} heads, {packing.capacity.pairs} pairs] on {qkv.device}, "
            f"not {list(bias.shape)} on {bias.device}"
        )
    call = Call(packing, True, qkv.shape[3] ** -0.5, keep_logits, dropout)
    return RowAttention(*attend([qkv], bias, call, backend))


def column_attention(qkv: Tensor, packing: Packing, *, dropout: float = 0.0, backend: Backend = "auto") -> Tensor:
    """Attention among the tokens of each column, scaled by `head_dim ** -0.5`: [tokens, heads, head_dim]."""
    _check(qkv, packing)
    return attend([qkv], None, Call(packing, False, qkv.shape[3] ** -0.5, dropout=dropout), backend)[0]


def _check(qkv: Tensor, packing: Packing) -> None:
    if qkv.dim() != 4 or qkv.shape[:2] != (packing.capacity.tokens, 3):
        raise ValueError(f"qkv must be [{packing.capacity.tokens} tokens, 3, heads, head_dim], not {list(qkv.shape)}")


def attend(projections: Sequence[Tensor], bias: Tensor | None, call: Call, backend: Backend) -> tuple[Tensor, Tensor]:
    """Draw the dropout's seed, and give the call to a backend. Returns the output and the logits."""
    if not 0 <= call.dropout < 1:
        raise ValueError(f"dropout must be at least 0 and below 1, not {call.dropout}")
    if call.dropout:
        call = Call(*call[:-1], seed=draw_seed(projections[0].device))
    if not _uses_triton(projections[0], call.packing, backend):
        return torch_path.attend(projections, bias, call)
    from barnacle_kernels import triton_path  # Triton is absent from macOS, and slow to import

    if not torch.compiler.is_compiling():
        quickest = TUNER.backend(projections, bias, call)
        if backend == "auto" and quickest != "triton" and quickest in libraries.usable(bias, call):
            return libraries.BACKENDS[quickest](projections, bias, call)
    return triton_path.attend(projections, bias, call)


def _uses_triton(qkv: Tensor, packing: Packing, backend: Backend) -> bool:
    if backend not in ("auto", "triton", "torch"):
        raise ValueError(f"backend must be auto, triton or torch, not {backend!r}")
    if backend == "torch" or (backend == "auto" and not qkv.is_cuda):
        return False
    if qkv.dtype not in (torch.bfloat16, torch.float16, torch.float32) or qkv.shape[-1] > MAX_TRITON_HEAD_DIM:
        raise ValueError(
            f"the Triton kernels take bf16, fp16 or fp32 heads of up to {MAX_TRITON_HEAD_DIM}, "
            f"not {qkv.dtype} heads of {qkv.shape[-1]}; use backend='torch'"
        )
    if packing.table.device != qkv.device:
        raise ValueError(f"qkv is on {qkv.device} but the packing is on {packing.table.device}; use packing.to()")
    return True
