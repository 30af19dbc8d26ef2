"""The distogram network: an alignment track and a pair track that predict base pairs, contacts and distances."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from barnacle.contacts.distogram.alignment_track import AlignmentTrack
from barnacle.contacts.distogram.config import DistogramConfig
from barnacle.contacts.distogram.crop import COLUMN_INPUTS, PROBING_INPUTS, Crop
from barnacle.contacts.distogram.layers import (
    RESISTANCE_PLANES,
    AxialMaxPooling,
    BasePairHead,
    DilatedConvolution,
    PairNorm,
    TriangleUpdate,
    channel_dropout,
    offsets_of,
    one_partner,
    over_pairs,
    resistance_distances,
)
from barnacle.contacts.distogram.trunk import HEAD_DIM, Trunk
from barnacle.model.backbone import AttentionNetwork
from barnacle.model.config import BackboneConfig
from barnacle.rna.base_pairs import CANONICAL, base_indices
from barnacle.rna.columns import STATES
from barnacle.rna.distances import ATOMS, BINS
from barnacle.rna.stems import stem_strengths

# Whether a pair's nearest atoms are closer than these multiples of the cut-off, whether it lies in a helix, and
# whether it is a base pair, by the last block and by the base-pair head.
THRESHOLDS = (1.0, 0.45, 0.7, 1.4, 2.0)
OUTPUTS = (*(f"within{threshold:g}" for threshold in THRESHOLDS), "helix", "base_pair", "refolded")
HELIX, BASE_PAIR = OUTPUTS.index("helix"), OUTPUTS.index("base_pair")
FOLDING_MAPS = ("query_fold", "alignment_fold")

_PAIR_KINDS = base_indices(CANONICAL)
_POOLING_AFTER, _TRACK_AFTER, _BASE_PAIRS_AFTER, _TRUNK_AFTER = (0, 2), 0, 1, 2  # blocks
_SEPARATIONS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 17, 21, 28, 40, 64, 128)
_DILATIONS = (1, 2, 1, 4)
_HINT_LOGIT = 3.0  # the least prior log-odds of a hinted pair


class Output(NamedTuple):
    logits: Tensor  # symmetric log-odds, [OUTPUTS, size, size]
    state: Tensor  # [size, size, width], for `distance_logits`
    attention: Tensor | None  # the alignment track's row logits, [maps, size, size]


class DistogramNetwork(AttentionNetwork):
    edges: Tensor

    def __init__(self, config: DistogramConfig, maps: Sequence[str], backbone: BackboneConfig | None = None) -> None:
        """`maps` names the crop's maps. With a `backbone` there is an alignment track of that architecture."""
        super().__init__()
        self.config, width = config, config.width
        self.heads = (max(1, config.trunk_heads), HEAD_DIM)
        self.folding_maps = sum(name in FOLDING_MAPS for name in maps)  # they come last
        self.pairs = nn.Linear(
            len(maps) + 2 + RESISTANCE_PLANES + len(_PAIR_KINDS) + config.hints + config.stems, width
        )
        self.columns = nn.Linear(COLUMN_INPUTS + (PROBING_INPUTS + 2) * config.hints, 2 * width)
        self.separations = nn.Embedding(2 * len(_SEPARATIONS) + 1, width)
        nn.init.normal_(self.separations.weight, std=0.3)
        self.register_buffer("edges", torch.tensor(_SEPARATIONS), persistent=False)
        self.blocks = nn.ModuleList()
        for block in range(config.blocks):
            self.blocks.append(DilatedConvolution(width, _DILATIONS[block % len(_DILATIONS)]))
            if config.routes and block and not block % 2:
                self.blocks.append(TriangleUpdate(width, config.routes))
            if block in _POOLING_AFTER:
                self.blocks.append(AxialMaxPooling(width, config.dropout))
            if backbone and block == _TRACK_AFTER:
                self.blocks.append(AlignmentTrack(backbone, width))
            if block == min(_BASE_PAIRS_AFTER, config.blocks - 1):
                self.blocks.append(BasePairHead(width))
            if config.trunk_blocks and block == min(_TRUNK_AFTER, config.blocks - 1):
                sizes = (config.trunk_width, config.trunk_blocks, config.trunk_heads)
                self.blocks.append(Trunk(width, *sizes, config.dropout))
        self.norm = PairNorm(width)
        self.head = nn.Linear(width, len(OUTPUTS) - 1)
        nn.init.zeros_(self.head.weight)  # or after a short training, networks would differ mostly by their noise
        nn.init.constant_(self.head.bias, -2.0)
        if config.distances:
            hidden = 2 * width
            self.distance_head = nn.Sequential(
                nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, len(ATOMS) * BINS)
            )

    @property
    def track(self) -> AlignmentTrack | None:
        return next((block for block in self.blocks if isinstance(block, AlignmentTrack)), None)

    @property
    def longest(self) -> int:
        """The most positions in a crop. A table of positions ends somewhere, and has one for the start token."""
        return ((self.track and self.track.backbone.config.max_positions) or 2**31) - 1

    def fuse_norms(self, device: torch.device) -> None:
        """Unless the kernel is wrong on this card, which `barnacle doctor` reports."""
        from barnacle_kernels.norm import norm_mismatches

        for module in self.modules():
            if isinstance(module, PairNorm):
                module.fused = not norm_mismatches(len(module.weight), device)

    def grow_to(self, config: DistogramConfig) -> None:
        """Take on settings that differ only in training, or by a deeper trunk."""
        for block in self.blocks:
            if isinstance(block, Trunk):
                block.append_blocks(range(self.config.trunk_blocks, config.trunk_blocks))
        self.config = config

    def forward(self, crop: Crop, shift: int = 0) -> Output:
        """`shift`, 0 or 1, moves the trunk's grid of patches. Stacked crops give stacked logits and states."""
        rate = self.config.dropout if self.training else 0
        z, prior, base_pairs = self._embed(crop, rate)
        attention = None
        for block in self.blocks:
            if isinstance(block, BasePairHead):
                update, early_logits, base_pairs = block(z, prior, crop.positions)
            elif isinstance(block, AlignmentTrack):
                assert crop.rows is not None
                update, pairing, attention = block(z, crop.rows, crop.depths or [len(crop.rows)])
                prior = prior + pairing.clamp(-10, 6) / 2 + 2
            elif isinstance(block, Trunk):
                update = self.through(block, z, base_pairs, shift, self.backend)
            else:
                update = channel_dropout(self.through(block, z, base_pairs), rate)
            z = z + update
        z = self.norm(z)
        logits = self.head(z).movedim(-1, -3).float()
        return Output(torch.cat([(logits + logits.mT) / 2, early_logits.unsqueeze(-3)], -3), z, attention)

    def distance_logits(self, state: Tensor, i: Tensor, j: Tensor) -> Tensor:
        """[pairs, ATOMS, BINS], for the pairs (i, j) alone, since all would take more memory than the network.

        For stacked states, i and j have a row for each, and the result has their pairs one after another.
        """
        flat, size = state.flatten(0, -2), state.shape[-2]
        starts = torch.arange(0, len(flat), size**2, device=state.device)[:, None]
        upper, lower = ((starts + first * size + second).flatten() for first, second in ((i, j), (j, i)))
        symmetric = flat.index_select(0, upper) + flat.index_select(0, lower)
        return self.distance_head(symmetric).unflatten(1, (len(ATOMS), BINS))

    def _embed(self, crop: Crop, rate: float) -> tuple[Tensor, Tensor, Tensor]:
        """The first pair state, and the log-odds and probabilities of the base pairs as the inputs have them."""
        maps, folds = crop.maps.float().tensor_split([crop.maps.shape[-1] - self.folding_maps], -1)
        prior, columns, hints = crop.pairing.float(), crop.columns.float(), []
        if self.config.hints:
            hint, probing = (each.float() for each in crop.known())
            prior, hints = torch.where(hint > 0, prior.clamp_min(_HINT_LOGIT), prior), [3 * hint[..., None]]
            hinted = hint.amax(-1, keepdim=True)
            columns = torch.cat([columns, probing, hinted, hinted.amax(-2, keepdim=True).expand_as(hinted)], -1)
        likely, bases = 2 * prior[..., None].sigmoid(), columns[..., STATES : 2 * STATES]
        base_pairs = one_partner(torch.cat([likely, folds], -1).sum(-1) / (2 + self.folding_maps))
        kinds = torch.stack([bases[..., a, None] * bases[..., None, :, b] for a, b in _PAIR_KINDS], -1)
        planes = [
            # The root and the logarithm open up the small values where probabilities and couplings mostly lie.
            maps.abs().sqrt().copysign(maps),
            (folds + 1e-4).log() / 9 + 1,
            likely,
            prior[..., None].clamp(-12, 6) / 6 + 1,
            resistance_distances(base_pairs, crop.positions),
            kinds + kinds.transpose(-3, -2),
            *hints,
        ]
        if self.config.stems:
            planes.append((stem_strengths(bases, 6)[..., None] / 8).square().clamp_max(4))
        z = self.pairs(channel_dropout(torch.cat(planes, -1), rate))
        offsets = offsets_of(crop.positions)
        buckets = torch.bucketize(offsets.abs(), self.edges, right=True) * offsets.sign() + len(_SEPARATIONS)
        rows, columns = over_pairs(*self.columns(columns).chunk(2, dim=-1))
        return z + self.separations(buckets).to(z.dtype) + rows + columns, prior, base_pairs
