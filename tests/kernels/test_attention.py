"""Without a GPU, the Triton kernels run in Triton's interpreter."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import DEVICE

from barnacle_kernels import Capacity, Packing, check, column_attention, pinned, reference, tied_row_attention
from barnacle_kernels.check import Case, compare, mismatches, standard_cases
from barnacle_kernels.dropout import draw_seed, dropout, keep_mask

GPU = DEVICE.type == "cuda"
BACKENDS = pytest.mark.parametrize("backend", ["torch", "triton"])
needs_gpu = pytest.mark.skipif(not GPU, reason="needs a GPU")


@pytest.fixture(autouse=True)
def poisoned_memory():
    """Fresh tensors hold NaN, so that an entry that no kernel writes is noticed. The kernels keep their defaults."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    with pinned({}):
        yield
    torch.use_deterministic_algorithms(False)


def assert_agrees(case, backend):
    assert not [difference for difference in compare(case, backend, DEVICE) if not difference.passed]


@BACKENDS
@pytest.mark.parametrize("number", range(12 if GPU else 11))
def test_standard_cases(backend, number):
    assert_agrees(list(standard_cases(2 if GPU or backend == "torch" else 1, 20, torch.float32))[number], backend)


@BACKENDS
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("head_dim", [8, 24, 64, 128])
def test_head_sizes_and_precisions(backend, dtype, head_dim):
    if backend == "triton" and dtype == torch.bfloat16 and not GPU:
        pytest.skip("the interpreter cannot multiply bf16")
    rows = Case(True, [(3, 11), (18, 3)], 2, head_dim, dtype, bias=True, logits=True, dropout=0.2)
    assert_agrees(rows, backend)
    assert_agrees(replace(rows, shapes=[(1, 19)], logits=False), backend)
    assert_agrees(Case(False, [(5, 7), (67, 1)], 2, head_dim, dtype, dropout=0.2), backend)


@BACKENDS
def test_one_token(backend):
    packing, qkv = Packing.of([(1, 1)]).to(DEVICE), torch.randn(1, 3, 2, 8, device=DEVICE, requires_grad=True)
    for output in (
        tied_row_attention(qkv, packing, backend=backend).output,
        column_attention(qkv, packing, backend=backend),
    ):
        torch.testing.assert_close(output, qkv[:, 2])
        torch.testing.assert_close(*(torch.autograd.grad(each.sum(), qkv) for each in (output, qkv[:, 2])))


@BACKENDS
def test_batch_mates_and_padding_change_nothing(backend):
    torch.manual_seed(0)
    qkv = torch.randn(120, 3, 2, 8, device=DEVICE)
    qkv[100:] = torch.nan
    alone, together = Packing.of([(4, 10)]), Packing.of([(2, 30), (4, 10)], Capacity(120, 1100, 5, 70))
    for operator in (
        lambda *a: tied_row_attention(*a, backend=backend).output,
        lambda *a: column_attention(*a, backend=backend),
    ):
        packed = operator(qkv, together.to(DEVICE))
        assert torch.equal(operator(qkv[60:100], alone.to(DEVICE)), packed[60:100])
        assert not packed[100:].any()


@BACKENDS
@pytest.mark.parametrize("depth", [1, 3])
def test_a_fully_masked_query_gets_zeros(backend, depth):
    packing = Packing.of([(depth, 5)]).to(DEVICE)
    qkv = torch.randn(5 * depth, 3, 1, 8, device=DEVICE, requires_grad=True)
    bias = torch.zeros(1, 25, device=DEVICE)
    bias[0, 5:12] = -torch.inf
    output = tied_row_attention(qkv, packing, bias.requires_grad_(), backend=backend).output
    torch.testing.assert_close(output, reference.tied_row_attention(qkv, packing, bias)[0])
    assert not output[1].any()
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(output.sum(), [qkv, bias]))


@BACKENDS
def test_strided_inputs_and_gradients(backend):
    packing = Packing.of([(3, 7)]).to(DEVICE)
    base = torch.randn(42, 3, 2, 16, device=DEVICE, requires_grad=True)
    upstream = torch.randn(8, 2, 21, device=DEVICE).permute(2, 1, 0)
    for channels in (slice(8), slice(0, 16, 2)):
        qkv = base[::2, ..., channels]
        ours = tied_row_attention(qkv, packing, backend=backend).output + column_attention(
            qkv, packing, backend=backend
        )
        plain = reference.tied_row_attention(qkv, packing)[0] + reference.column_attention(qkv, packing)
        gradients = [torch.autograd.grad(x, base, upstream, retain_graph=True) for x in (ours, plain)]
        torch.testing.assert_close((ours, gradients[0]), (plain, gradients[1]))


@BACKENDS
def test_a_gradient_through_the_logits_alone(backend):
    packing = Packing.of([(2, 6)]).to(DEVICE)
    qkv = torch.randn(12, 3, 1, 8, device=DEVICE, requires_grad=True)
    logits = (
        tied_row_attention(qkv, packing, keep_logits=True, backend=backend)[1],
        reference.tied_row_attention(qkv, packing)[1],
    )
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), qkv) for each in logits))


def test_depth_one_is_self_attention():
    qkv = torch.randn(9, 3, 2, 8)
    expected = torch.nn.functional.scaled_dot_product_attention(*qkv.permute(1, 2, 0, 3)).transpose(0, 1)
    torch.testing.assert_close(tied_row_attention(qkv, Packing.of([(1, 9)])).output, expected)


def test_operators_are_registered_soundly():
    import barnacle_kernels.triton_path  # noqa: F401

    torch.use_deterministic_algorithms(False)  # opcheck compares whole buffers, unused corners too
    packing = Packing.of([(1, 16)]).to(DEVICE)
    qkv = torch.randn(16, 3, 1, 8, device=DEVICE, requires_grad=True)
    bias = torch.randn(1, 256, device=DEVICE, requires_grad=True)
    batch, rest = (packing.table, draw_seed(DEVICE)), (256, 1, False, 0.3, 0.1)
    operator = torch.ops.barnacle.attention
    torch.library.opcheck(operator, ([qkv], bias, *batch, True, False, *rest))
    parts = [part.detach().requires_grad_() for part in qkv.unbind(1)]
    torch.library.opcheck(operator, (parts, None, *batch, False, False, *rest))
    static = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(operator, ([qkv], bias, *batch, True, True, *rest), test_utils=static)


@needs_gpu
def test_offsets_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("needs 20 GB")
    packing = Packing.of([(50, 400)] * 50).to(DEVICE)
    qkv = torch.randn(1_000_000, 3, 12, 64, device=DEVICE, dtype=torch.bfloat16)
    last = qkv[-20_000:], Packing.of([(50, 400)]).to(DEVICE)
    assert torch.equal(tied_row_attention(qkv, packing).output[-20_000:], tied_row_attention(*last).output)
    assert torch.equal(column_attention(qkv, packing)[-20_000:], column_attention(*last))


@needs_gpu
@pytest.mark.parametrize("depth", [1, 2])
def test_more_families_than_a_grids_axis_holds(depth):
    qkv = torch.randn(70_000 * depth * 3, 3, 4, 64, device=DEVICE, dtype=torch.bfloat16)

    def gradient(families):
        packing = Packing.of([(depth, 3)] * families).to(DEVICE)
        last = qkv[-packing.used_tokens :].requires_grad_()
        with pinned({}):
            mixed = tied_row_attention(last, packing).output * column_attention(last, packing)
            return torch.autograd.grad(mixed.sum(), last)[0][-5 * depth * 3 :]

    assert torch.equal(gradient(70_000), gradient(5))


@needs_gpu
@pytest.mark.parametrize("shapes", [[(50, 400)], [(1024, 63)], [(4, 2048)]])
def test_large_shapes(shapes):
    for rows in (True, False):
        assert_agrees(Case(rows, shapes, 4, 64, torch.bfloat16, dropout=0.1), "triton")


def test_the_check_notices_a_wrong_operator(monkeypatch):
    assert not mismatches(1, 8, torch.float32, "torch", DEVICE)
    monkeypatch.setattr(check, "column_attention", lambda *a, **k: column_attention(*a, **k) * 1.001)
    assert "column attention" in mismatches(1, 8, torch.float32, "torch", DEVICE)[0]


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.9])
def test_dropout_masks_are_even_and_independent(rate):
    torch.manual_seed(0)
    kept = keep_mask(draw_seed(torch.device("cpu")), torch.arange(4000), 200, rate).float()
    assert kept.mean() == pytest.approx(1 - rate, abs=0.003)
    assert (torch.corrcoef(kept.T) - torch.eye(200)).abs().max() < 0.09
    assert dropout(torch.ones(4000, 200), rate).mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda p: tied_row_attention(torch.zeros(5, 3, 1, 8), p), "qkv must be"),
        (lambda p: tied_row_attention(torch.zeros(6, 3, 1, 8), p, torch.zeros(1, 3, 3)), "bias must be"),
        (lambda p: column_attention(torch.zeros(6, 3, 1, 8), p, dropout=1), "dropout"),
        (lambda p: column_attention(torch.zeros(6, 3, 1, 256), p, backend="triton"), "up to 128"),
    ],
)
def test_misuse_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(Packing.of([(2, 3)]))


def test_a_rate_of_dropout_may_come_from_numpy():
    case = Case(False, [(3, 5)], dropout=np.float64(0.3))
    assert_agrees(case, "triton")
