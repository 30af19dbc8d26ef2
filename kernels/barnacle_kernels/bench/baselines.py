"""Our operators and their baselines for a case, each with its inputs laid out as it likes them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from barnacle_kernels import Packing, column_attention, reference, tied_row_attention
from barnacle_kernels.bench.cases import Case
from barnacle_kernels.bench.peers import PEERS, Padding

OURS = "barnacle"


@dataclass(frozen=True)
class Implementation:
    name: str
    leaves: Sequence[Tensor]  # what the backward differentiates by
    run: Callable[[], Sequence[Tensor]]
    packed: Callable[[Sequence[Tensor]], Tensor]  # its outputs, or the gradients of its first leaves, as [tokens, ...]

    def prepare_passes(self) -> dict[str, Callable[[], object]]:
        """Return the calls to time, by the name of their pass."""
        upstream = [torch.randn_like(output) for output in self.run()]
        calls: dict[str, Callable[[], object]] = {
            "forward": torch.no_grad()(self.run),
            "forward+backward": lambda: torch.autograd.grad(self.run(), self.leaves, upstream),
        }
        calls["forward"]()  # it compiles apart from the pass with gradients
        return calls


def implementations(
    case: Case, operator: str, dtype: torch.dtype, device: torch.device, compiled: bool
) -> Iterator[Implementation]:
    """The reference comes first, then ours."""
    torch.manual_seed(0)
    packing = Packing.of(case.shapes).to(device)
    if operator == "layer":
        yield from _layers(case, packing, dtype, device)
        return
    qkv = torch.randn(case.size.tokens, 3, case.heads, case.head_dim, device=device).to(dtype)
    bias = torch.randn(case.heads, case.size.pairs, device=device).to(dtype) if case.bias else None

    def packed(name: str, row: Callable, column: Callable, precision: torch.dtype) -> Implementation:
        leaves = [_leaf(x.to(precision)) for x in (qkv, bias) if x is not None]
        if operator == "row":
            return Implementation(name, leaves, lambda: row(leaves[0], packing, *leaves[1:])[:1], lambda each: each[0])
        return Implementation(name, leaves, lambda: [column(leaves[0], packing)], lambda each: each[0])

    yield packed("reference", reference.tied_row_attention, reference.column_attention, torch.float32)
    yield packed(OURS, tied_row_attention, column_attention, dtype)
    functions = dict(PEERS[operator])
    if compiled:
        torch.compiler.reset()
        functions["einsum, compiled"] = torch.compile(functions["einsum"], dynamic=False)
    families = packing.split_tokens(qkv)
    for name, function in functions.items():
        if not case.ragged:
            biases = None if bias is None else torch.stack(packing.split_maps(bias))
            yield _dense(name, function, torch.stack(families), biases, None, case)
            continue
        if "compiled" not in name:  # that would compile for every family
            yield _one_by_one(f"{name}, one by one", function, [_leaf(family[None]) for family in families])
        depths, lengths = torch.tensor(case.shapes, device=device).T
        depth, length = int(depths.max()), int(lengths.max())
        padded = [pad(x, (0,) * 6 + (0, length - x.shape[1], 0, depth - len(x))) for x in families]
        masks = (
            torch.arange(size, device=device) < real[:, None] for size, real in ((depth, depths), (length, lengths))
        )
        yield _dense(f"{name}, padded", function, torch.stack(padded), None, Padding(*masks), case)


def _leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format).requires_grad_()


def _dense(
    name: str, function: Callable, qkv: Tensor, bias: Tensor | None, padding: Padding | None, case: Case
) -> Implementation:
    leaves = [_leaf(x) for x in (qkv, bias) if x is not None]

    def packed(each: Sequence[Tensor]) -> Tensor:
        return torch.cat(
            [x[:depth, :length].flatten(0, 1) for x, (depth, length) in zip(each[0], case.shapes, strict=True)]
        )

    return Implementation(
        name, leaves, lambda: [function(leaves[0], leaves[1] if case.bias else None, padding)], packed
    )


def _one_by_one(name: str, function: Callable, leaves: list[Tensor]) -> Implementation:
    return Implementation(
        name,
        leaves,
        lambda: [function(x, None, None) for x in leaves],
        lambda each: torch.cat([x.flatten(0, 2) for x in each]),
    )


def has_layers(case: Case) -> bool:
    return len(case.shapes) == 1 and find_spec("esm") is not None


def _layers(case: Case, packing: Packing, dtype: torch.dtype, device: torch.device) -> Iterator[Implementation]:
    """Row then column attention with their projections: fair-esm's modules, and ours with the same weights."""
    from esm.axial_attention import ColumnSelfAttention, RowSelfAttention

    width = case.heads * case.head_dim
    modules = [kind(width, case.heads).to(device, dtype) for kind in (RowSelfAttention, ColumnSelfAttention)]
    fused = [nn.Linear(width, 3 * width, device=device, dtype=dtype) for _ in modules]
    for linear, module in zip(fused, modules, strict=True):
        for name, parameter in linear.named_parameters():
            parameter.data = torch.cat([getattr(x, name).data for x in (module.q_proj, module.k_proj, module.v_proj)])
    x = _leaf(torch.randn(case.size.tokens, width, device=device).to(dtype))

    def ours(row: Callable, column: Callable) -> list[Tensor]:
        mixed = modules[0].out_proj(row(fused[0](x).unflatten(1, (3, case.heads, -1)), packing)[0].flatten(1))
        return [modules[1].out_proj(column(fused[1](mixed).unflatten(1, (3, case.heads, -1)), packing).flatten(1))]

    def theirs() -> list[Tensor]:
        return [modules[1](modules[0](x.view(*case.shapes[0], 1, width))[0])[0].view(-1, width)]

    own = [x, *nn.ModuleList([*fused, *(module.out_proj for module in modules)]).parameters()]
    yield Implementation(
        "reference", own, partial(ours, reference.tied_row_attention, reference.column_attention), lambda each: each[0]
    )
    yield Implementation(OURS, own, partial(ours, tied_row_attention, column_attention), lambda each: each[0])
    yield Implementation("fair-esm", [x, *nn.ModuleList(modules).parameters()], theirs, lambda each: each[0])
