"""PyTorch's fused attention, for the calls that are ordinary attention on a dense batch. The tuner times it too."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from barnacle_kernels.call import Call, split_qkv

_MAX_BATCH = 65_535  # its CUDA kernels put the batch on a grid axis that ends there


def applies(bias: Tensor | None, call: Call) -> bool:
    """Not with dropout, whose mask would differ from the other backends'."""
    shapes = call.packing.shapes
    if call.packing.padded or call.keep_logits or call.dropout or bias is not None or len(set(shapes)) > 1:
        return False
    depth, length = shapes[0]
    return depth == 1 and len(shapes) <= _MAX_BATCH if call.rows else len(shapes) * length <= _MAX_BATCH


def attend(projections: Sequence[Tensor], bias: Tensor | None, call: Call) -> tuple[Tensor, Tensor]:
    """The output, and empty logits."""
    depth, length = call.packing.shapes[0]
    with torch.autocast(projections[0].device.type, enabled=False):
        if call.rows:
            q, k, v = (x.unflatten(0, (-1, length)).transpose(1, 2) for x in split_qkv(projections))
            mixed = scaled_dot_product_attention(q, k, v, scale=call.scale).transpose(1, 2).flatten(0, 1)
        else:
            dense = [x.unflatten(0, (-1, depth, length)) for x in split_qkv(projections)]
            q, k, v = (x.permute(0, 2, 3, 1, 4).flatten(0, 1) for x in dense)
            columns = scaled_dot_product_attention(q, k, v, scale=call.scale)
            mixed = columns.unflatten(0, (-1, length)).permute(0, 3, 1, 2, 4).flatten(0, 2)
    return mixed.contiguous(), mixed.new_empty(mixed.shape[1], 0, dtype=torch.float32)
