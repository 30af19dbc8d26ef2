"""The trunk of the pair track. It works on patches of 2 x 2 pairs, since the packing of helices needs no finer map,
and attention then costs an eighth.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from barnacle.contacts.distogram.layers import DilatedConvolution, PairNorm, TriangleUpdate, channel_dropout
from barnacle_kernels import Backend, Packing, tied_row_attention

HEAD_DIM = 8
_DILATIONS = (1, 2, 1, 3)
_TRIANGLE_CHANNELS = 12


class TiedPairAttention(nn.Module):
    """Tied row attention over a pair state read as an alignment of `length` rows, as in RoseTTAFold:

    A[i, j] = softmax_j(Σ_k q[k, i] · key[k, j] / sqrt(length · HEAD_DIM) + bias[i, j]),
    o[k, i] = Σ_j A[i, j] · value[k, j], and z[k, i] += Linear(o[k, i], o[i, k]). z is [length, length, width].
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = PairNorm(width)
        self.qkv = nn.Linear(width, 3 * heads * HEAD_DIM)
        self.bias = nn.Parameter(torch.randn(heads, width) * width**-0.5)
        self.project = nn.Linear(2 * heads * HEAD_DIM, width)

    def forward(self, z: Tensor, packing: Packing, backend: Backend) -> Tensor:
        tokens = self.norm(z).flatten(0, -2)
        qkv = self.qkv(tokens).unflatten(1, (3, self.heads, HEAD_DIM))
        bias = (2 * self.bias @ tokens.T).float()
        mixed = tied_row_attention(qkv, packing, bias, backend=backend).output.view(*z.shape[:-1], -1)
        return self.project(torch.cat([mixed, mixed.transpose(-3, -2)], -1))


class Trunk(nn.Module):
    """Merges patches, applies blocks of convolution and attention, and splits the patches again."""

    def __init__(self, pair_width: int, width: int, blocks: int, heads: int, rate: float) -> None:
        super().__init__()
        self.rate, self.width, self.heads = rate, width, heads
        self.norm = PairNorm(pair_width)
        self.merge = nn.Linear(4 * pair_width, width)
        self.blocks = nn.ModuleList(self._new_layers(range(blocks)))
        self.output_norm = PairNorm(width)
        self.split = nn.Linear(width, 4 * pair_width)

    def _new_layers(self, blocks: range) -> Iterator[DilatedConvolution | TriangleUpdate | TiedPairAttention]:
        for block in blocks:
            yield DilatedConvolution(self.width, _DILATIONS[block % len(_DILATIONS)])
            if block % 3 == 0:
                yield TriangleUpdate(self.width, _TRIANGLE_CHANNELS)
            elif self.heads:
                yield TiedPairAttention(self.width, self.heads)

    def append_blocks(self, blocks: range) -> None:
        """Their updates start at zero, so the trunk computes what it did."""
        for layer in self._new_layers(blocks):
            nn.init.zeros_(layer.project.weight)
            nn.init.zeros_(layer.project.bias)
            self.blocks.append(layer.to(self.merge.weight.device))

    def forward(self, z: Tensor, base_pairs: Tensor, shift: int, backend: Backend) -> Tensor:
        """The update to z, [length, length, pair_width]. `shift`, 0 or 1, moves the grid of patches."""
        batch, length, rate = z.shape[:-3], z.shape[-2], self.rate if self.training else 0
        margins = (shift, (length + shift) % 2) * 2
        size = (length + shift + 1) // 2
        patches = pad(self.norm(z), (0, 0, *margins)).reshape(*batch, size, 2, size, -1).transpose(-3, -2).flatten(-2)
        base_pairs = pad(base_pairs, margins).reshape(*batch, size, 2, size, 2).sum((-3, -1)) / 2
        packing = Packing.of([(size, size)] * batch.numel()).to(z.device, non_blocking=True)
        x = self.merge(patches)
        for block in self.blocks:
            update = block(x, packing, backend) if isinstance(block, TiedPairAttention) else block(x, base_pairs)
            x = x + channel_dropout(update, rate)
        patches = self.split(self.output_norm(x)).view(*batch, size, size, 2, -1)
        inner = slice(shift, shift + length)
        return patches.transpose(-3, -2).reshape(*batch, 2 * size, 2 * size, -1)[..., inner, inner, :]
