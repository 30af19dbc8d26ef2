"""Layer normalisation of many short rows. Torch gives each row a block of threads, most of which then idle."""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from barnacle_kernels.check import Difference, has_bf16
from barnacle_kernels.table import ceil_div
from barnacle_kernels.triton_path.launching import launch

_TILE = 2048  # entries
_TILES_A_PROGRAM = 4  # backward, so that there are few partial sums of the parameters' gradients


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Over the last dimension. It computes in fp32, and the result has the type of x, under autocast too."""
    return _LayerNorm.apply(x.contiguous(), weight, bias, epsilon)


@cache
def norm_mismatches(width: int, device: torch.device) -> tuple[str, ...]:
    """A line for the output and each gradient that is out of tolerance, at each precision that the device trains in."""
    generator = torch.Generator().manual_seed(0)
    x, upstream = torch.randn(2, 1001, width, generator=generator).to(device).bfloat16()
    parameters = torch.randn(2, width, generator=generator).to(device)

    def results(dtype: torch.dtype, fused: bool) -> list[Tensor]:
        rows, weight, bias = leaves = [each.detach().requires_grad_() for each in (x.to(dtype), *parameters)]
        if fused:
            y = layer_norm(rows, weight, bias, 1e-5)
        else:
            y = functional.layer_norm(rows, (width,), weight.to(dtype), bias.to(dtype), 1e-5)
        return [each.detach().double() for each in (y, *torch.autograd.grad(y, leaves, upstream.to(dtype)))]

    wanted = results(torch.float64, False)
    lines = []
    for dtype in (torch.float32, *[torch.bfloat16] * has_bf16(device)):
        names = ("output", "d_x", "d_weight", "d_bias")
        for name, ours, plain, exact in zip(names, results(dtype, True), results(dtype, False), wanted, strict=True):
            difference = Difference.of(name, ours, plain, exact, dtype)
            if not difference.passed:
                lines.append(f"layer norm of width {width}, {dtype}: {difference}")
    return tuple(lines)


@triton.jit
def _normalised(
    x_ptr: tl.tensor, tile: tl.tensor, rows: tl.tensor, epsilon: tl.tensor,
    WIDTH: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr,
) -> tuple:  # fmt: skip
    """A tile, the inverse deviation of its rows, its offsets and its mask."""
    row, column = tile.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    offsets, ok = row * WIDTH + column, (row < rows) & (column < WIDTH)
    x = tl.load(x_ptr + offsets, ok, 0.0).to(tl.float32)
    centred = tl.where(ok, x - tl.sum(x, 1, keep_dims=True) / WIDTH, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / WIDTH + epsilon)
    return centred * scale, scale, offsets, ok


@triton.jit(do_not_specialize=["rows"])
def norm_forward(
    x_ptr: tl.tensor, weight_ptr: tl.tensor, bias_ptr: tl.tensor, y_ptr: tl.tensor, rows: tl.tensor, epsilon: tl.tensor,
    WIDTH: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    x, _, offsets, ok = _normalised(x_ptr, tl.program_id(0), rows, epsilon, WIDTH, COLUMNS, ROWS)
    column = tl.arange(0, COLUMNS)[None, :]
    y = x * tl.load(weight_ptr + column, column < WIDTH, 0.0) + tl.load(bias_ptr + column, column < WIDTH, 0.0)
    tl.store(y_ptr + offsets, y.to(y_ptr.dtype.element_ty), ok)


@triton.jit(do_not_specialize=["rows"])
def norm_backward(
    x_ptr: tl.tensor, weight_ptr: tl.tensor, dy_ptr: tl.tensor, dx_ptr: tl.tensor, sums_ptr: tl.tensor,
    rows: tl.tensor, epsilon: tl.tensor,
    WIDTH: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr, TILES: tl.constexpr,
) -> None:  # fmt: skip
    """Each program leaves its share of the weight's and the bias's gradients in `sums`, [programs, 2, WIDTH]."""
    program, column = tl.program_id(0), tl.arange(0, COLUMNS)
    weight = tl.load(weight_ptr + column, column < WIDTH, 0.0)[None, :]
    d_weight, d_bias = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for tile in range(TILES):
        x, scale, offsets, ok = _normalised(x_ptr, program * TILES + tile, rows, epsilon, WIDTH, COLUMNS, ROWS)
        dy = tl.load(dy_ptr + offsets, ok, 0.0).to(tl.float32)
        d_weight += dy * x
        d_bias += dy
        dx = dy * weight
        dx -= (tl.sum(dx, 1, keep_dims=True) + x * tl.sum(dx * x, 1, keep_dims=True)) / WIDTH
        tl.store(dx_ptr + offsets, (dx * scale).to(dx_ptr.dtype.element_ty), ok)
    tl.store(sums_ptr + 2 * program * WIDTH + column, tl.sum(d_weight, 0), column < WIDTH)
    tl.store(sums_ptr + (2 * program + 1) * WIDTH + column, tl.sum(d_bias, 0), column < WIDTH)


def _tiling(x: Tensor) -> tuple[int, int, dict[str, int]]:
    """The rows, the tiles, and the kernels' constants."""
    width = x.shape[-1]
    rows, columns = x.numel() // width, 1 << (width - 1).bit_length()
    tile_rows = ceil_div(_TILE, columns)
    return rows, ceil_div(rows, tile_rows), {"WIDTH": width, "COLUMNS": columns, "ROWS": tile_rows}


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        ctx.epsilon = epsilon
        ctx.save_for_backward(x, weight)
        (rows, tiles, constants), y = _tiling(x), torch.empty_like(x)
        launch(norm_forward, tiles, (x, weight, bias, y, rows, epsilon), constants)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        (rows, tiles, constants), dx = _tiling(x), torch.empty_like(x)
        sums = x.new_empty(ceil_div(tiles, _TILES_A_PROGRAM), 2, len(weight), dtype=torch.float32)
        arguments = (x, weight, dy.contiguous(), dx, sums, rows, ctx.epsilon)
        launch(norm_backward, len(sums), arguments, constants | {"TILES": _TILES_A_PROGRAM})
        return dx, *sums.sum(0), None
