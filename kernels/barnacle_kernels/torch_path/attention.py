"""Attention and its gradients, one piece at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from barnacle_kernels.call import Call, needs_gradients, split_qkv
from barnacle_kernels.dropout import keep_mask
from barnacle_kernels.torch_path.matrices import LOG2_E, normalise, product, softmax, softmax_backward
from barnacle_kernels.torch_path.pieces import Piece, pieces

# Without gradients, PyTorch's fused attention is quicker on a CPU for longer sequences, and for wider tiny ones.
_FUSED_POSITIONS = 128
_FUSED_HEAD = 16


def attend(projections: Sequence[Tensor], bias: Tensor | None, call: Call) -> tuple[Tensor, Tensor]:
    """The output and the logits."""
    if torch.compiler.is_compiling():  # the pieces differ from batch to batch, so each would compile anew
        return torch.compiler.disable(attend)(projections, bias, call)
    with torch.autocast(projections[0].device.type, enabled=False):
        if needs_gradients(projections, bias):
            return _Attention.apply(call, bias, *projections)
        with torch.no_grad():
            return _forward(*split_qkv(projections), bias=bias, call=call, saved=None)


def _forward(*qkv: Tensor, bias: Tensor | None, call: Call, saved: list[Tensor | None] | None) -> tuple[Tensor, Tensor]:
    """Appends to `saved`, for each piece: Q and K of each slab, the probabilities, those kept, and V of each slab."""
    q, k, v = qkv
    allocate = q.new_zeros if call.packing.padded else q.new_empty
    output = allocate(q.shape)
    logits = allocate(q.shape[1], call.packing.capacity.pairs if call.keep_logits else 0, dtype=_exact(q))
    plain = q.is_cpu and bias is None and not call.keep_logits
    for slabs in pieces(call.packing.shapes, call.rows, q):
        piece = slabs[0]
        scale = _scale(slabs, call)
        fusable = plain and saved is None and call.seed is None and piece.fold == len(slabs) == 1
        if fusable and (piece.positions > _FUSED_POSITIONS or (piece.interleaved and q.shape[2] > _FUSED_HEAD)):
            queries, keys, values, target = (piece.tokens(part).squeeze(3) for part in (*qkv, output))
            target.copy_(scaled_dot_product_attention(queries, keys, values, scale=scale))
            continue
        base_two = q.is_cpu and not call.keep_logits and not piece.interleaved
        scores = None
        for slab in slabs:
            queries, keys = slab.gather(q), slab.gather(k)
            scores = _add(scores, product(queries, keys.mT, scale * LOG2_E if base_two else scale, piece.interleaved))
            if saved is not None:
                saved += [queries, keys]
            del queries, keys
        assert scores is not None
        probabilities = _probabilities(scores, base_two, piece, bias, logits, call).to(q.dtype)
        del scores
        kept = None if call.seed is None else _dropped(probabilities, piece, q.shape[1], call.seed, call.dropout)
        if saved is not None:
            saved += [probabilities, kept]
        for slab in slabs:
            values = slab.gather(v)
            slab.scatter(output, product(probabilities if kept is None else kept, values, 1, piece.interleaved))
            if saved is not None:
                saved.append(values)
    return output, logits


def _probabilities(
    scores: Tensor, base_two: bool, piece: Piece, bias: Tensor | None, logits: Tensor, call: Call
) -> Tensor:
    """Adds the bias to the `scores`, and copies them to the `logits` if those are kept."""
    if bias is not None or call.keep_logits or base_two:
        scores = scores.to(logits.dtype)
    if bias is not None and call.rows:
        bias = piece.maps(bias)
    elif bias is not None:
        bias = piece.tokens(bias[:, None, None].expand(-1, len(logits), 1))[..., 0].mT
    if base_two:
        weights = scores.exp2() if bias is None else piece.unbatch(scores).add(bias, alpha=LOG2_E).exp2_()
        if normalise(weights):
            return weights.reshape(scores.shape)
        scores /= LOG2_E
    if bias is not None:
        piece.unbatch(scores).add_(bias)
    if call.keep_logits:
        piece.maps(logits).copy_(piece.unbatch(scores))
    probabilities = softmax(scores, piece.interleaved)
    # A fully masked query gets zeros. Asking whether there is one would make the host wait for a GPU.
    if bias is not None and (not scores.is_cpu or probabilities[..., 0].sum().isnan()):
        piece.unbatch(probabilities).masked_fill_(bias.amax(-1, keepdim=True).isneginf(), 0)
    return probabilities


def _dropped(probabilities: Tensor, piece: Piece, heads: int, seed: Tensor, rate: float) -> Tensor:
    def steps(count: int, step: int) -> Tensor:
        return torch.arange(count, device=seed.device) * step

    tokens = piece.token + steps(piece.batch, piece.batch_step)[:, None] + steps(piece.positions, piece.position_step)
    queries = tokens[:, None] * heads + steps(piece.heads, 1)[:, None] + piece.head
    kept = probabilities * (1 / (1 - rate))
    piece.unbatch(kept).mul_(keep_mask(seed, queries, piece.positions, rate))
    return kept


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, bias: Tensor | None, *projections: Tensor) -> tuple[Tensor, Tensor]:
        qkv = split_qkv(projections)
        saved: list[Tensor | None] = []
        results = _forward(*qkv, bias=bias, call=call, saved=saved)
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        ctx.call, ctx.shapes = call, [projection.shape for projection in projections]
        ctx.pieces = pieces(call.packing.shapes, call.rows, qkv[0])
        return results

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_output: Tensor | None, d_logits: Tensor | None) -> tuple[Tensor | None, ...]:
        call, tensors = ctx.call, ctx.saved_tensors
        allocate = tensors[0].new_zeros if call.packing.padded else tensors[0].new_empty
        d_projections = [allocate(shape) for shape in ctx.shapes]
        d_q, d_k, d_v = split_qkv(d_projections)
        d_bias = None
        if ctx.needs_input_grad[1]:
            d_bias = allocate(d_q.shape[1], call.packing.capacity.pairs, dtype=_exact(d_q))
        if d_output is None:
            d_output = d_q.new_zeros(()).expand(d_q.shape)
        saved = iter(tensors)
        with torch.autocast(d_q.device.type, enabled=False):
            for slabs in ctx.pieces:
                piece, interleaved = slabs[0], slabs[0].interleaved
                queries_and_keys = [(next(saved), next(saved)) for _ in slabs]
                probabilities, kept = next(saved), next(saved)
                d_kept = None
                for slab in slabs:
                    d_mixed = slab.gather(d_output)
                    slab.scatter(d_v, product((probabilities if kept is None else kept).mT, d_mixed, 1, interleaved))
                    d_kept = _add(d_kept, product(d_mixed, next(saved).mT, 1, interleaved))
                assert d_kept is not None
                d_scores = softmax_backward(d_kept.to(d_q.dtype), probabilities, kept)
                if d_logits is not None and d_logits.numel():
                    piece.unbatch(d_scores).add_(piece.maps(d_logits))
                if d_bias is not None:
                    piece.maps(d_bias).copy_(piece.unbatch(d_scores))
                scale = _scale(slabs, call)
                if piece.positions < piece.fold * d_q.shape[2]:  # scale whichever is smaller, the map or the result
                    d_scores, scale = d_scores.mul_(scale), 1
                for slab, (queries, keys) in zip(slabs, queries_and_keys, strict=True):
                    slab.scatter(d_q, product(d_scores, keys, scale, interleaved))
                    slab.scatter(d_k, product(d_scores.mT, queries, scale, interleaved))
        return None, d_bias, *d_projections


def _scale(slabs: Sequence[Piece], call: Call) -> float:
    return call.scale * sum(slab.fold for slab in slabs) ** -0.5


def _add(total: Tensor | None, term: Tensor) -> Tensor:
    return term if total is None else total.to(_exact(term)).add_(term)


def _exact(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)
