"""One call of an operator, as every backend takes it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from barnacle_kernels.packing import Packing


class Call(NamedTuple):
    """All but the tensors that get a gradient: the projections and the bias.

    The projections are `[qkv]`, of [tokens, 3, heads, head_dim], or `[q, k, v]`, each [tokens, heads, head_dim].
    A bias is [heads, pairs] along rows. Along columns it is [tokens], one number for each key; that one gets no
    gradient, and must not mask a whole column.
    """

    packing: Packing
    rows: bool  # or columns
    scale: float  # of the logits, and positive. Along rows they are also divided by the root of the depth.
    keep_logits: bool = False
    dropout: float = 0.0
    seed: Tensor | None = None  # None without dropout


def split_qkv(projections: Sequence[Tensor]) -> Sequence[Tensor]:
    """Q, K and V, each [tokens, heads, head_dim]."""
    return projections[0].unbind(1) if len(projections) == 1 else projections


def needs_gradients(projections: Sequence[Tensor], bias: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in (*projections, bias))
