"""The PyTorch backend's routes, which the standard cases are too small or too tame to reach."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import barnacle_kernels
from barnacle_kernels import Packing, column_attention, reference
from barnacle_kernels.check import Case, compare

CPU = torch.device("cpu")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "case",
    [
        Case(True, [(70, 67)], heads=2, head_dim=64, bias=True, logits=True, dropout=0.2),
        Case(True, [(37, 90)] * 2, heads=3, head_dim=32),
        Case(True, [(9, 20), (1, 7)], heads=3, head_dim=4, bias=True, padded=True),
        Case(False, [(9, 90), (2, 40)], heads=3, head_dim=64, dropout=0.2),
        Case(False, [(1, 9), (3, 21), (7, 5), (12, 8)], heads=3, head_dim=8, dropout=0.2),
        Case(False, [(2, 6), (12, 8), (20, 3)], heads=3, head_dim=4, padded=True),
    ],
    ids=["slabs", "large products", "narrow rows", "in place", "interleaved", "narrow columns"],
)
def test_every_route_agrees_with_the_reference(case, dtype):
    assert not [each for each in compare(replace(case, dtype=dtype), "torch", CPU) if not each.passed]


@pytest.mark.parametrize("sign", [1, -1])
def test_extreme_logits_neither_overflow_nor_vanish(sign):
    torch.manual_seed(0)
    packing, qkv = Packing.of([(9, 4)]), torch.randn(36, 3, 2, 16, dtype=torch.float64)
    qkv[:, 0, :, 0], qkv[:, 1, :, 0] = 30, 30 * sign
    expected = reference.column_attention(qkv, packing).float()
    torch.testing.assert_close(column_attention(qkv.float(), packing), expected, atol=1e-4, rtol=0)


def test_deep_columns_without_gradients():
    packing, qkv = Packing.of([(130, 3), (4, 2)]), torch.randn(398, 3, 2, 8)
    torch.testing.assert_close(column_attention(qkv, packing), reference.column_attention(qkv, packing))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    rows=st.booleans(),
    shapes=st.lists(st.tuples(st.sampled_from([1, 2, 9, 17]), st.sampled_from([1, 2, 13])), min_size=1, max_size=3),
    heads=st.integers(1, 3),
    head_dim=st.sampled_from([1, 2, 4, 8]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_sizes_of_one_and_narrow_heads(rows, shapes, heads, head_dim, dtype):
    packing = Packing.of(shapes)
    qkv = torch.randn(packing.capacity.tokens, 3, heads, head_dim, generator=torch.Generator().manual_seed(0)).to(dtype)
    results = []
    for x, module in ((qkv.double(), reference), (qkv, barnacle_kernels)):
        x.requires_grad_()
        output = module.tied_row_attention(x, packing)[0] if rows else module.column_attention(x, packing)
        results.append([output.double(), torch.autograd.grad(output.sin().sum(), x)[0].double()])
    torch.testing.assert_close(*results, rtol=0, atol=40 * torch.finfo(dtype).eps)


def test_a_query_that_the_least_float_masks_whole_weights_its_keys_equally():
    packing, qkv, bias = Packing.of([(2, 3)]), torch.randn(6, 3, 1, 8), torch.zeros(1, 9)
    bias[0, :4] = torch.finfo(torch.float32).min
    output = barnacle_kernels.tied_row_attention(qkv, packing, bias).output
    torch.testing.assert_close(output, reference.tied_row_attention(qkv, packing, bias)[0])
