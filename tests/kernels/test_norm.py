import pytest
import torch
from support import DEVICE
from torch.nn import functional

from barnacle_kernels import norm
from barnacle_kernels.norm import layer_norm

DTYPES = [torch.float32, torch.float16, *[torch.bfloat16] * (DEVICE.type == "cuda")]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 8), (3, 13, 11, 32), (17, 9, 64), (300, 6), (5, 5, 100), (3, 3000)])
def test_the_norm_and_its_gradients_are_torchs(shape, dtype):
    torch.manual_seed(0)
    x, upstream = (torch.randn(2, *shape, device=DEVICE) + 3).to(dtype).transpose(1, -2)
    leaves = [each.requires_grad_() for each in (x, *torch.randn(2, shape[-1], device=DEVICE))]
    ours = layer_norm(*leaves, 0.1)
    exact = functional.layer_norm(x.double(), shape[-1:], leaves[1].double(), leaves[2].double(), 0.1)
    results = [(y.to(dtype), *torch.autograd.grad(y, leaves, upstream.to(y.dtype))) for y in (ours, exact)]
    assert ours.dtype == dtype
    torch.testing.assert_close(*results, atol=1e-4, rtol=max(1e-5, torch.finfo(dtype).eps))


def test_a_norm_that_is_slightly_off_is_noticed(monkeypatch):
    mismatches = norm.norm_mismatches.__wrapped__
    assert not mismatches(32, DEVICE)
    monkeypatch.setattr(norm, "layer_norm", lambda *arguments: layer_norm(*arguments) * 1.001)
    assert mismatches(32, DEVICE)[0].startswith("layer norm of width 32, torch.float32: output is off by")
