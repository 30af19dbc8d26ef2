"""Products and softmaxes of batched matrices, each by the routine that suits their size and layout."""

import math

import torch
from torch import Tensor

LOG2_E = math.log2(math.e)

# torch gives fp32 products to MKL, which keeps its AVX-512 code for Intel's CPUs. On AMD's, oneDNN is twice as
# fast, but it takes one matrix at a time, and half a millisecond to compile each new shape.
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_ONEDNN_PRODUCT = 2**21  # multiplications a matrix and thread, from which it pays
_SAFE_SUMS = (2.0**-60, 2.0**100)
_VECTOR = 16  # torch's CPU softmax is scalar on shorter rows


def product(left: Tensor, right: Tensor, scale: float, interleaved: bool) -> Tensor:
    """scale * left @ right, for [batch, m, k] and [batch, k, n]."""
    if interleaved:  # the batch is the vector, for matrices too small to fill one
        terms = left.permute(1, 2, 0)[:, :, None] * right.permute(1, 2, 0)
        sums = terms.sum(1).permute(2, 0, 1)
        return sums if scale == 1 else sums.mul_(scale)
    batch, m, k = left.shape
    n = right.shape[2]
    onednn = _ONEDNN and left.is_cpu and left.dtype == torch.float32 and torch.backends.mkldnn.enabled
    if not onednn or m * k * n < _ONEDNN_PRODUCT * torch.get_num_threads() or min(k, n) < 64:
        return left.new_empty(batch, m, n).baddbmm_(left, right, beta=0, alpha=scale)
    each = [
        torch.ops.mkldnn._linear_pointwise(inputs, weights, None, "none", [], "")
        for inputs, weights in zip(left.contiguous(), _dense(right).mT, strict=True)
    ]
    sums = each[0][None] if batch == 1 else torch.stack(each)
    return sums if scale == 1 else sums.mul_(scale)


def _dense(matrices: Tensor) -> Tensor:
    return matrices if matrices.mT.is_contiguous() else matrices.contiguous()


def softmax(logits: Tensor, interleaved: bool) -> Tensor:
    """Over the last axis. It may overwrite the logits, which on a CPU keeps a piece in the cache."""
    if interleaved:
        return logits.permute(1, 2, 0).softmax(1).permute(2, 0, 1)
    return torch.softmax(logits, -1, out=logits if logits.is_cpu else None)


def normalise(weights: Tensor) -> bool:
    """Make each row add up to one, unless one may have overflowed or vanished. Returns whether it did.

    This is a softmax without subtracting the maximum. Few logits need that, and on a CPU it costs more than the rest.
    """
    sums = weights.sum(-1, keepdim=True)
    lowest, highest = map(float, sums.aminmax())
    if safe := _SAFE_SUMS[0] < lowest <= highest < _SAFE_SUMS[1]:
        weights.mul_(sums.reciprocal_())
    return safe


def softmax_backward(d_kept: Tensor, probabilities: Tensor, kept: Tensor | None) -> Tensor:
    """The logits' gradient. `kept` is the probabilities after dropout; `d_kept` may be overwritten."""
    if kept is None and probabilities.is_contiguous() and (probabilities.shape[2] >= _VECTOR or not d_kept.is_cpu):
        d_logits = d_kept if d_kept.is_cpu else torch.empty_like(d_kept)
        return torch._softmax_backward_data(d_kept, probabilities, -1, d_kept.dtype, grad_input=d_logits)
    d_kept.mul_(probabilities if kept is None else kept)
    return d_kept.addcmul_(probabilities, d_kept.sum(-1, keepdim=True), value=-1)
