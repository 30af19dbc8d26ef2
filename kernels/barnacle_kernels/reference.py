"""Both operators in plain PyTorch, one alignment at a time: what the fast backends must agree with."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from barnacle_kernels.dropout import keep_mask
from barnacle_kernels.packing import Packing


def _probabilities(logits: Tensor, queries: Tensor, seed: Tensor | None, dropout: float) -> Tensor:
    masked = logits.isneginf().all(-1, keepdim=True)  # a query that may see nothing gets zeros
    probabilities = logits.masked_fill(masked, 0).softmax(-1) * ~masked
    if seed is None:
        return probabilities
    return probabilities * keep_mask(seed, queries, logits.shape[-1], dropout) / (1 - dropout)


def _query_names(qkv: Tensor, packing: Packing) -> list[Tensor]:
    tokens, _, heads, _ = qkv.shape
    return packing.split_tokens(torch.arange(tokens * heads, device=qkv.device).view(tokens, heads))


def _join(outputs: list[Tensor], packing: Packing) -> Tensor:
    joined = torch.cat([output.flatten(0, 1) for output in outputs])
    return pad(joined, (0, 0, 0, 0, 0, packing.capacity.tokens - len(joined)))


def tied_row_attention(
    qkv: Tensor, packing: Packing, bias: Tensor | None = None, seed: Tensor | None = None, dropout: float = 0
) -> tuple[Tensor, Tensor]:
    outputs, maps = [], []
    names = _query_names(qkv, packing)
    for family, alignment in enumerate(packing.split_tokens(qkv)):
        q, k, v = alignment.unbind(2)  # each [depth, length, heads, head_dim]
        logits = torch.einsum("eihd,ejhd->hij", q * (q.shape[0] * q.shape[-1]) ** -0.5, k)
        if bias is not None:
            logits = logits + packing.split_maps(bias)[family]
        probabilities = _probabilities(logits, names[family][0].T, seed, dropout)
        outputs.append(torch.einsum("hij,ejhd->eihd", probabilities.to(v.dtype), v))
        maps.append(logits.flatten(1))
    logits = torch.cat(maps, dim=1)
    return _join(outputs, packing), pad(logits, (0, packing.capacity.pairs - logits.shape[1]))


def column_attention(qkv: Tensor, packing: Packing, seed: Tensor | None = None, dropout: float = 0) -> Tensor:
    outputs = []
    for alignment, names in zip(packing.split_tokens(qkv), _query_names(qkv, packing), strict=True):
        q, k, v = alignment.unbind(2)
        logits = torch.einsum("ilhd,jlhd->lhij", q * q.shape[-1] ** -0.5, k)
        probabilities = _probabilities(logits, names.permute(1, 2, 0), seed, dropout)
        outputs.append(torch.einsum("lhij,jlhd->ilhd", probabilities, v))
    return _join(outputs, packing)
