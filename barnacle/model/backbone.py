"""The MSA transformer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from barnacle.model.config import BackboneConfig
from barnacle.model.packed import Packed
from barnacle.model.pairs import DISTANCE_BUCKETS, Pairs, PairUpdate
from barnacle.rna.alphabet import PADDING, VOCABULARY
from barnacle_kernels import Backend, Packing, column_attention, tied_row_attention
from barnacle_kernels.dropout import dropout

PRIOR_LOGIT = -5.0  # to add to `Backbone.pairing`: about one pair in 150 is a base pair


class Encoding(NamedTuple):
    latent: Tensor  # [tokens, width]
    logits: list[Tensor]  # for each block, [heads, pairs]; [heads, 0] unless kept


class Block(nn.Module):
    """x += rows(x), x += columns(x), x += mlp(x), for x of [tokens, width], with a norm before or after each.

    Attention has no output projection. `bias`, and the row logits that come back beside x, are [heads, pairs].
    """

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.row = nn.Linear(width, 3 * width)
        self.column = nn.Linear(width, 3 * width)
        self.expand = nn.Linear(width, config.mlp_ratio * width)
        self.contract = nn.Linear(config.mlp_ratio * width, width)
        self.row_norm = nn.LayerNorm(width)
        self.column_norm = nn.LayerNorm(width)
        self.mlp_norm = nn.LayerNorm(width)
        self.output_norm = nn.LayerNorm(width) if config.norm == "post" else nn.Identity()

    def forward(
        self, x: Tensor, packing: Packing, bias: Tensor | None, keep_logits: bool, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        rate = self.config.dropout if self.training else 0.0
        heads = (3, self.config.heads, self.config.head_dim)
        pre = self.config.norm == "pre"

        qkv = self.row(self.row_norm(x) if pre else x).unflatten(1, heads)
        mixed, logits = tied_row_attention(qkv, packing, bias, dropout=rate, keep_logits=keep_logits, backend=backend)
        x = x + mixed.flatten(1) if pre else self.row_norm(x + mixed.flatten(1))

        qkv = self.column(self.column_norm(x) if pre else x).unflatten(1, heads)
        mixed = column_attention(qkv, packing, dropout=rate, backend=backend)
        x = x + mixed.flatten(1) if pre else self.column_norm(x + mixed.flatten(1))

        normed = self.mlp_norm(x)
        update = dropout(self.contract(dropout(self.expand(normed).relu_(), rate)), rate)
        return self.output_norm((x if pre else normed) + update), logits


class AttentionNetwork(nn.Module):
    """A network on the attention operators. A run's options set how it computes."""

    heads: tuple[int, int]  # how many, and their size
    backend: Backend = "auto"
    recompute: bool = False  # activation checkpointing: keep each block's input only

    def through(self, block: nn.Module, *arguments: Any) -> Any:
        return checkpoint(block, *arguments, use_reentrant=False) if self.recompute else block(*arguments)


class Backbone(AttentionNetwork):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config, self.heads = config, (config.heads, config.head_dim)
        self.embedding = nn.Parameter(torch.randn(config.window * VOCABULARY, config.width) * config.window**-0.5)
        if config.max_positions:
            self.positions = nn.Embedding(config.max_positions, config.width)
        else:
            self.distance_bias = nn.Parameter(torch.zeros(config.blocks, config.heads, DISTANCE_BUCKETS))
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.blocks))
        updates = config.blocks - 1 if config.pair_width else 0
        self.pair_updates = nn.ModuleList(PairUpdate(config.heads, config.pair_width) for _ in range(updates))
        self.norm = nn.LayerNorm(config.width)
        self.readout = nn.Parameter(torch.full((config.blocks, config.heads), 1 / config.maps))

    def forward(self, packed: Packed, keep_logits: bool = False, biases: Sequence[Tensor] | None = None) -> Encoding:
        """`biases` has one [heads, pairs] for each block, which is added to its row attention's own."""
        x = self._embed(packed)
        if self.pair_updates or not self.config.max_positions:
            pairs = Pairs.of(packed.packing)
        distances = None if self.config.max_positions else pairs.distance_biases(self.distance_bias)
        if self.pair_updates:
            neighbours = pairs.neighbours()
        keep_logits = keep_logits or len(self.pair_updates) > 0  # torch 2.11 cannot compile bool() of a ModuleList
        logits: list[Tensor] = []
        for index, block in enumerate(self.blocks):
            bias = None if distances is None else next(distances)
            if self.pair_updates and index:
                carried = self.pair_updates[index - 1](logits[-1], neighbours)
                bias = carried if bias is None else bias + carried
            if biases is not None:
                bias = biases[index] if bias is None else bias + biases[index]
            x, maps = self.through(block, x, packed.packing, bias, keep_logits, self.backend)
            logits.append(maps)
        return Encoding(self.norm(x), logits)

    def count_flops(self, packing: Packing) -> int:
        """Return the FLOPs of a forward pass's matrix products on the alignments of `packing`, without padding."""
        config, width = self.config, self.config.width
        per_token = config.blocks * (6 + 2 * config.mlp_ratio) * width**2
        per_pair = len(self.pair_updates) * 5 * config.heads * config.pair_width
        return 2 * sum(
            depth * length * (per_token + 2 * config.blocks * width * (length + depth)) + length**2 * per_pair
            for depth, length in packing.shapes
        )

    def pairing(self, logits: list[Tensor], packing: Packing) -> Tensor:
        """One symmetric score for each pair, [pairs]: a weighted sum of all heads' logits."""
        summed = torch.stack([weights @ maps for weights, maps in zip(self.readout, logits, strict=True)]).sum(0)
        return (summed + summed.gather(0, Pairs.of(packing).transposed())).float() / 2

    def _embed(self, packed: Packed) -> Tensor:
        window, device = self.config.window, packed.tokens.device
        slots = torch.arange(window, device=device)
        shifts = slots - window // 2
        inside = (shifts >= -packed.position[:, None]) & (shifts <= packed.remaining[:, None])
        source = torch.arange(len(packed.tokens), device=device)[:, None] + shifts * inside
        tokens = packed.tokens[source].masked_fill(~inside, PADDING)  # [tokens, window]
        # A product, not a look-up: its gradient needs no atomic additions, which so few tokens would jam.
        one_hot = self.embedding.new_zeros(len(tokens), window * VOCABULARY)
        x = (one_hot.scatter_(1, tokens + slots * VOCABULARY, 1.0) @ self.embedding).to(self.embedding.dtype)
        return x + self.positions(packed.position) if self.config.max_positions else x
