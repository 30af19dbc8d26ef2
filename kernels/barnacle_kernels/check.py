"""Comparing a backend with the float64 reference, on the device at hand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from barnacle_kernels import reference
from barnacle_kernels.attention import Backend, column_attention, tied_row_attention
from barnacle_kernels.dropout import draw_seed
from barnacle_kernels.packing import Capacity, Packing
from barnacle_kernels.tuning import pinned


@dataclass(frozen=True)
class Case:
    rows: bool  # or columns
    shapes: Sequence[tuple[int, int]]
    heads: int = 2
    head_dim: int = 16
    dtype: torch.dtype = torch.float32
    bias: bool = False
    logits: bool = False
    dropout: float = 0.0
    padded: bool = False


class Difference(NamedTuple):
    tensor: str
    error: float  # the largest, against float64
    allowed: float

    @classmethod
    def of(cls, tensor: str, ours: Tensor, plain: Tensor, exact: Tensor, dtype: torch.dtype) -> Self:
        """`plain` is PyTorch's result in `dtype`. Gradients are named `d_` and so on."""
        allowed = _allowed_error(exact, plain, dtype, tensor.startswith("d_"))
        return cls(tensor, float((ours - exact).abs().max()), allowed)

    @property
    def passed(self) -> bool:
        return self.error <= self.allowed  # false for NaN

    def __str__(self) -> str:
        return f"{self.tensor} is off by {self.error:.2g}, where {self.allowed:.2g} is allowed"


def has_bf16(device: torch.device) -> bool:
    """Whether it is a card that computes in bf16: Ampere or later."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def _allowed_error(exact: Tensor, plain: Tensor, dtype: torch.dtype, gradient: bool) -> float:
    """Twice plain PyTorch's error at the same precision, or thrice for a gradient, plus a little rounding.

    The addition is for the cases where plain PyTorch is exact by luck: one rounding of the largest entry, or
    in fp32 sixteen, since the order of long sums differs.
    """
    rounding = max(torch.finfo(dtype).eps / 2, 8 * torch.finfo(torch.float32).eps)
    return float((3 if gradient else 2) * (plain - exact).abs().max() + rounding * exact.abs().max())


@pinned({})
def compare(case: Case, backend: Backend, device: torch.device) -> list[Difference]:
    """Outputs and all gradients, with the default tiles. The tuner compares its candidates with those."""
    needed = Capacity.of(case.shapes)
    roomy = Capacity(needed.tokens + 37, needed.pairs + 101, needed.families + 2, needed.depth)
    packing = Packing.of(case.shapes, roomy if case.padded else None).to(device)
    room = packing.capacity
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device, case.dtype)

    inputs = {"qkv": draw(room.tokens, 3, case.heads, case.head_dim)}
    weights = {"output": draw(room.tokens, case.heads, case.head_dim)}
    if case.bias:
        inputs["bias"] = draw(case.heads, room.pairs)
    if case.logits:
        weights["logits"] = draw(case.heads, room.pairs)

    def evaluate(dtype: torch.dtype, fast: bool) -> dict[str, Tensor]:
        leaves = {name: tensor.to(dtype).detach().requires_grad_() for name, tensor in inputs.items()}
        with torch.random.fork_rng([device] if device.type == "cuda" else []):  # all three drop the same entries
            results = _apply(case, leaves["qkv"], leaves.get("bias"), packing, backend if fast else None)
        outputs = dict(zip(weights, results, strict=False))
        gradients = torch.autograd.grad(
            list(outputs.values()),
            list(leaves.values()),
            [weights[name].to(out.dtype) for name, out in outputs.items()],
        )
        named = outputs | {f"d_{name}": gradient for name, gradient in zip(leaves, gradients, strict=True)}
        named |= dict(zip(("d_q", "d_k", "d_v"), named.pop("d_qkv").unbind(1), strict=True))
        return {name: tensor.detach().double() for name, tensor in named.items()}

    exact, plain, ours = evaluate(torch.float64, False), evaluate(case.dtype, False), evaluate(case.dtype, True)
    return [Difference.of(name, ours[name], plain[name], value, case.dtype) for name, value in exact.items()]


def _apply(case: Case, qkv: Tensor, bias: Tensor | None, packing: Packing, backend: Backend | None) -> Sequence[Tensor]:
    if backend is None:
        seed = draw_seed(qkv.device) if case.dropout else None
        if case.rows:
            return reference.tied_row_attention(qkv, packing, bias, seed, case.dropout)
        return [reference.column_attention(qkv, packing, seed, case.dropout)]
    if case.rows:
        return tied_row_attention(qkv, packing, bias, dropout=case.dropout, keep_logits=case.logits, backend=backend)
    return [column_attention(qkv, packing, dropout=case.dropout, backend=backend)]


def standard_cases(heads: int, head_dim: int, dtype: torch.dtype) -> Iterator[Case]:
    """Between them these reach every kernel, with several tiles, splits and ragged edges, in each variant."""
    ragged, single = ((3, 137), (70, 9), (1, 30), (50, 21)), ((1, 137), (1, 5))
    for dropout in (0.0, 0.3):
        for extras in (False, True):
            yield Case(True, ragged, heads, head_dim, dtype, extras, extras, dropout, padded=True)
            yield Case(True, single, heads, head_dim, dtype, extras, False, dropout, padded=True)
        yield Case(False, ragged, heads, head_dim, dtype, dropout=dropout, padded=True)
    for length in (150, 520):  # longer alignments have tiles of their own
        yield Case(True, ((2, length),), heads, head_dim, dtype)


def mismatches(heads: int, head_dim: int, dtype: torch.dtype, backend: Backend, device: torch.device) -> list[str]:
    """A line for each tensor of the standard cases that is out of tolerance."""
    if device.type == "cuda" and backend != "torch":
        from barnacle_kernels.triton_path.launching import compile_in_parallel  # Triton is absent from macOS

        with compile_in_parallel():
            for case in standard_cases(heads, head_dim, dtype):
                compare(case, backend, device)
    return [
        f"{'row' if case.rows else 'column'} attention at depth {max(case.shapes)[0]}, {dtype}, heads of {head_dim}: "
        f"{difference}"
        for case in standard_cases(heads, head_dim, dtype)
        for difference in compare(case, backend, device)
        if not difference.passed
    ]
