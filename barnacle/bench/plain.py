"""The backbone as it is usually written: dense, padded batches and einsum attention. It is the peer for training."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, embedding_bag, pad

from barnacle.model.backbone import Backbone, Block
from barnacle.model.packed import Movable, with_start
from barnacle.model.pairs import Pairs
from barnacle.pretrain import base_pairs
from barnacle.pretrain.data import Draw, PretrainData
from barnacle.pretrain.objective import PretrainObjective
from barnacle.pretrain.sample import IGNORED, classification_sums
from barnacle.rna.alphabet import PADDING, START, VOCABULARY
from barnacle.training.batches import Batch
from barnacle_kernels import Capacity, Packing
from barnacle_kernels.bench.peers import Padding, column_einsum, row_einsum_with_logits


@dataclass(frozen=True)
class Padded(Movable):
    tokens: Tensor  # [families, depth, length]
    distances: Tensor  # [length, length], as buckets
    real: Tensor | None  # like tokens; None where nothing is padded

    @property
    def used_tokens(self) -> int:
        return self.tokens.numel() if self.real is None else int(self.real.sum())


@dataclass(frozen=True)
class PlainData:
    """One family a step or, with `buckets`, families of similar shape padded to that of their bucket."""

    source: PretrainData
    buckets: bool

    @property
    def capacity(self) -> Capacity:
        return self.source.capacity

    def plan(self, rng: np.random.Generator) -> list[tuple[tuple[int, int, int] | None, list[Draw]]]:
        draws = [draw for pack in self.source.plan(rng) for draw in pack]
        if not self.buckets:
            return [(None, [draws[n]]) for n in rng.permutation(len(draws))]
        sampling, members = self.source.config.sampling, defaultdict(list)
        lengths = self.source.corpus.index["longest_row" if sampling.drop_query_gaps else "length"]
        for family, depth in draws:
            length = _bucket(min(lengths[family], sampling.length), sampling.length, 1.5, 4)
            members[_bucket(depth, sampling.depth, 2, 5), 1 + length].append((family, depth))
        batches: list[tuple[tuple[int, int, int] | None, list[Draw]]] = []
        for (depth, length), own in members.items():
            count = max(1, min(sampling.pack_tokens // (depth * length), sampling.pack_pairs // length**2))
            batches += [((count, depth, length), own[n : n + count]) for n in range(0, len(own), count)]
        return [batches[n] for n in rng.permutation(len(batches))]

    def load(
        self, pack: tuple[tuple[int, ...] | None, Sequence[Draw]], rng: np.random.Generator, _: Capacity | None
    ) -> Batch:
        samples = [self.source.sample(draw, rng) for draw in pack[1]]
        rows = [with_start(sample.tokens, START) for sample in samples]
        shape = pack[0] or (1, *rows[0].shape)
        tokens, length = _stacked(rows, shape, PADDING), shape[2]
        labels = {"inpainting": _stacked([sample.labels["inpainting"] for sample in samples], shape, IGNORED)}
        counts = {"inpainting": float((labels["inpainting"] != IGNORED).sum())}
        if "base_pairs" in self.source.config.weights:
            labels["base_pairs"] = _stacked(
                list(map(base_pairs.pair_labels, samples)), (shape[0], length, length), IGNORED
            )
            counts["base_pairs"] = sum(map(base_pairs.labelled_columns, samples))
        distances = Pairs.of(Packing.of([(1, length)])).buckets().view(length, length)
        return Batch(Padded(tokens, distances, tokens != PADDING if pack[0] else None), labels, counts)


def _bucket(size: int, largest: int, ratio: float, count: int) -> int:
    return min(edge for edge in (int(np.ceil(largest / ratio**n)) for n in range(count)) if edge >= size)


def _stacked(arrays: Sequence[np.ndarray], shape: Sequence[int], fill: int) -> Tensor:
    stacked = np.full(shape, fill, np.int64)
    for target, array in zip(stacked, arrays, strict=False):
        target[: array.shape[0], : array.shape[1]] = array
    return torch.from_numpy(stacked)


class PlainObjective(PretrainObjective):
    """The same parameters and the same losses, for inpainting and base pairs."""

    def count_flops(self, inputs: Padded) -> int:  # type: ignore[override]
        return 0

    def forward(self, inputs: Padded, labels: dict[str, Tensor]) -> dict[str, Tensor]:  # type: ignore[override]
        latent, logits = _encode(self.backbone, inputs)
        predicted = self.classifiers["inpainting"](latent).flatten(0, 2)
        tasks = {"inpainting": classification_sums(predicted, labels["inpainting"].flatten())}
        if "base_pairs" in self.weights:
            scores = torch.einsum("h,bhij->bij", self.backbone.readout.flatten(), torch.cat(logits, 1)).float()
            tasks["base_pairs"] = base_pairs.sums((scores + scores.mT) / 2 + self.pair_prior, labels["base_pairs"])
        return {f"{task}/{name}": value for task, sums in tasks.items() for name, value in sums.items()}


def _encode(backbone: Backbone, inputs: Padded) -> tuple[Tensor, list[Tensor]]:
    config, tokens = backbone.config, inputs.tokens
    padding = None
    if inputs.real is not None:
        real = inputs.real.clone()
        real[:, 0, 0] = True  # a bucket's last batch may have empty places
        padding = Padding(real[:, :, 0], real[:, 0])
    windows = pad(tokens, (config.window // 2,) * 2, value=PADDING).unfold(2, config.window, 1)
    windows = windows + torch.arange(config.window, device=tokens.device) * VOCABULARY
    x = embedding_bag(windows.flatten(0, 2), backbone.embedding, mode="sum").view(*tokens.shape, -1)
    if config.max_positions:
        x = x + backbone.positions.weight[: tokens.shape[2]]
    logits: list[Tensor] = []
    for index, block in enumerate(backbone.blocks):
        bias = None
        if not config.max_positions:
            bias = (
                backbone.distance_bias[index]
                .index_select(1, inputs.distances.flatten())
                .unflatten(1, inputs.distances.shape)
            )
        if config.pair_width and index:
            maps = logits[-1]
            others = torch.stack([maps.mT, *(_helix_neighbour(maps, step, padding) for step in (1, -1))], 2)
            around = torch.cat([maps, others.flatten(1, 2)], 1)
            carried = backbone.pair_updates[index - 1]
            hidden = (carried.get_parameter("expand") @ around.flatten(2) + carried.get_parameter("offset")).relu()
            update = 0.5 * maps + (carried.get_parameter("project") @ hidden).view_as(maps)
            bias = update if bias is None else bias + update
        assert isinstance(block, Block)
        x, maps = _block(block, x, bias, padding)
        logits.append(maps)
    return backbone.norm(x), logits


def _helix_neighbour(maps: Tensor, step: int, padding: Padding | None) -> Tensor:
    """(i - step, j + step), or at an edge (i, j)."""
    real = torch.ones_like(maps[:, 0, 0], dtype=torch.bool) if padding is None else padding.columns
    inside = pad(real, (step, -step))[:, None, :, None] & pad(real, (-step, step))[:, None, None]
    return torch.where(inside, pad(maps, (-step, step, step, -step)), maps)


def _block(block: Block, x: Tensor, bias: Tensor | None, padding: Padding | None) -> tuple[Tensor, Tensor]:
    config = block.config
    rate, heads, pre = config.dropout * block.training, (3, config.heads, config.head_dim), config.norm == "pre"
    mixed, logits = row_einsum_with_logits(
        block.row(block.row_norm(x) if pre else x).unflatten(3, heads), bias, padding, rate
    )
    x = x + mixed.flatten(3) if pre else block.row_norm(x + mixed.flatten(3))
    mixed = column_einsum(block.column(block.column_norm(x) if pre else x).unflatten(3, heads), None, padding, rate)
    x = x + mixed.flatten(3) if pre else block.column_norm(x + mixed.flatten(3))
    normed = block.mlp_norm(x)
    update = dropout(block.contract(dropout(block.expand(normed).relu(), rate)), rate)
    return block.output_norm((x if pre else normed) + update), logits
