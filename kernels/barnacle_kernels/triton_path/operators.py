"""The schedules under autograd: as registered operators for torch.compile, and directly for eager code."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from barnacle_kernels.call import Call, needs_gradients
from barnacle_kernels.triton_path.schedules import Options, Schedule, backward_buffers, forward_buffers


def attend(projections: Sequence[Tensor], bias: Tensor | None, call: Call) -> tuple[Tensor, Tensor]:
    """The output and the logits."""
    table, options = call.packing.table, Options.of(call)
    if torch.compiler.is_compiling():
        output, logits, _ = _forward_operator(list(projections), bias, table, call.seed, *options)
    elif needs_gradients(projections, bias):
        output, logits = _Eager.apply(options, table, call.seed, bias, *projections)
    else:
        output, logits, _ = _forward(list(projections), bias, table, call.seed, *options)
    return output, logits if call.keep_logits else logits.detach()


def _forward(
    projections: list[Tensor], bias: Tensor | None, table: Tensor, seed: Tensor | None,
    rows: bool, keep_logits: bool, pairs: int, depth: int, padded: bool, scale: float, dropout: float,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    options = Options(rows, keep_logits, pairs, depth, padded, scale, dropout)
    return Schedule(projections, table, seed, bias is not None, options).forward(bias)


def _backward(
    projections: list[Tensor], table: Tensor, seed: Tensor | None, biased: bool,
    d_output: Tensor, d_logits: Tensor | None, bias_dtype: torch.dtype | None,
    saved: Tensor, bias: Tensor | None, output: Tensor | None,
    rows: bool, keep_logits: bool, pairs: int, depth: int, padded: bool, scale: float, dropout: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    options = Options(rows, keep_logits, pairs, depth, padded, scale, dropout)
    return Schedule(projections, table, seed, biased, options).backward(
        d_output, d_logits, bias_dtype, saved, bias, output
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    projections, bias, table, seed, *values = inputs
    mixed, _, saved = output
    ctx.options = options = Options(*values)
    ctx.biased = bias is not None
    ctx.bias_dtype = bias.dtype if bias is not None and bias.requires_grad else None
    ctx.set_materialize_grads(False)
    needed = None if options.stores_map else bias, mixed if options.streams else None
    ctx.save_for_backward(table, seed, saved, *needed, *projections)


def _gradients(
    ctx: Any, d_output: Tensor | None, d_logits: Tensor | None, backward: Callable[..., tuple[Tensor, Tensor]]
) -> tuple[list[Tensor], Tensor | None]:
    """Of the projections and of the bias."""
    table, seed, saved, bias, output, *projections = ctx.saved_tensors
    if d_output is None:
        d_output = projections[0].new_zeros(projections[0].shape[0], *projections[0].shape[-2:])
    upstream = d_output, d_logits if ctx.options.keep_logits else None
    d_qkv, d_bias = backward(
        projections, table, seed, ctx.biased, *upstream, ctx.bias_dtype, saved, bias, output, *ctx.options
    )
    return [d_qkv] if len(projections) == 1 else list(d_qkv.unbind(1)), d_bias if ctx.bias_dtype else None


class _Eager(torch.autograd.Function):
    """A small alignment's time is all the host's, and a registered operator's dispatch would be much of it."""

    @staticmethod
    def forward(
        ctx: Any, options: Options, table: Tensor, seed: Tensor | None, bias: Tensor | None, *projections: Tensor
    ) -> tuple[Tensor, Tensor]:
        inputs = (list(projections), bias, table, seed, *options)
        results = _forward(*inputs)
        _save(ctx, inputs, results)
        return results[:2]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_output: Tensor | None, d_logits: Tensor | None) -> tuple[Tensor | None, ...]:
        d_projections, d_bias = _gradients(ctx, d_output, d_logits, _backward)
        return None, None, None, d_bias, *d_projections


_forward_operator = custom_op("barnacle::attention", _forward, mutates_args=())
_backward_operator = custom_op("barnacle::attention_backward", _backward, mutates_args=())
_OPTIONS = len(Options._fields)


def _operator_gradients(ctx: Any, d_output: Tensor | None, d_logits: Tensor | None, _: Any) -> tuple[Any, ...]:
    return *_gradients(ctx, d_output, d_logits, _backward_operator), None, None, *[None] * _OPTIONS


def _operator_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(output[2])
    _save(ctx, inputs, output)


@_forward_operator.register_fake
def _forward_shapes(projections: list[Tensor], *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    return forward_buffers(projections[0], Options(*rest[-_OPTIONS:]))


@_backward_operator.register_fake
def _backward_shapes(projections: list[Tensor], *rest: Any) -> tuple[Tensor, Tensor]:
    _table, _seed, _biased, _d_output, _d_logits, bias_dtype = rest[:6]
    return backward_buffers(projections[0], bias_dtype, Options(*rest[-_OPTIONS:]))


_forward_operator.register_autograd(_operator_gradients, setup_context=_operator_context)
