"""The pre-trained MSA transformer as a layer of the distogram network."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from barnacle.contacts.distogram.layers import PairNorm, over_pairs
from barnacle.model.backbone import PRIOR_LOGIT, Backbone
from barnacle.model.config import BackboneConfig
from barnacle.model.packed import Packed
from barnacle.rna.alphabet import START
from barnacle_kernels import Packing
from barnacle_kernels.table import TOKEN

_PRODUCTS = 8


class TrackOutput(NamedTuple):
    update: Tensor  # [length, length, width]
    pairing: Tensor  # [length, length]: log-odds of a base pair
    logits: Tensor  # [blocks * heads, length, length], of the row attention


class AlignmentTrack(nn.Module):
    """The pair state z biases every block's row attention. In return,

    z[i, j] += Linear(row logits[i, j]) + a[i] + b[j] + Linear(c[i] · d[j]),

    where a to d are read from the query's latent vectors. z is [length, length, width].
    """

    def __init__(self, config: BackboneConfig, width: int) -> None:
        super().__init__()
        self.backbone = Backbone(config)
        self.norm = PairNorm(width)
        self.bias = nn.Parameter(torch.zeros(config.maps, width))  # at first the track is the pre-trained one
        self.maps = nn.Linear(config.maps, width)
        self.latent = nn.Linear(config.width, 2 * (width + _PRODUCTS))
        self.products = nn.Linear(_PRODUCTS, width)

    def forward(self, z: Tensor, rows: Tensor, depths: Sequence[int]) -> TrackOutput:
        """`rows` is the tokens of a sample of the alignment, [depth, length], with the query first.

        Those of a batch follow one another, and have these `depths`.
        """
        batch, (length, width) = z.shape[:-3], z.shape[-2:]
        position = torch.arange(length + 1, device=z.device).repeat(len(rows))
        packing = Packing.of([(depth, length + 1) for depth in depths]).to(z.device, non_blocking=True)
        packed = Packed(packing, pad(rows.long(), (1, 0), value=START).flatten(), position, length - position)
        biases = self.bias @ pad(self.norm(z), (0, 0, 1, 0, 1, 0)).flatten(0, -2).T
        # On a CPU, bf16 gains nothing on products this small.
        with nullcontext() if z.is_cuda else torch.autocast("cpu", enabled=False):
            latent, logits = self.backbone(packed, True, biases.float().split(self.backbone.config.heads))
        maps = torch.cat(logits).unflatten(1, (*batch, length + 1, length + 1))[..., 1:, 1:]
        pairing = torch.einsum("m,m...->...", self.backbone.readout.flatten(), maps).float()
        query_rows = packing.table[:-1, TOKEN] // (length + 1)
        queries = latent.view(len(rows), length + 1, -1).index_select(0, query_rows)[:, 1:].view(*batch, length, -1)
        rows, columns, left, right = self.latent(queries).split([width, width, _PRODUCTS, _PRODUCTS], -1)
        rows, columns = over_pairs(rows, columns)
        update = self.maps((maps / 8).clamp(-2, 2).flatten(1).T).view_as(z)
        update = update + self.products(torch.mul(*over_pairs(left, right))) + rows + columns
        return TrackOutput(update, (pairing + pairing.mT) / 2 + PRIOR_LOGIT, maps)
