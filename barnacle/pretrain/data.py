"""Packs of sampled, cropped and corrupted families."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from barnacle.model.packed import Packed, flatten
from barnacle.pretrain import base_pairs, bootstrapping, contrastive, inpainting, jigsaw
from barnacle.pretrain.config import PretrainConfig
from barnacle.pretrain.sample import IGNORED, Sample
from barnacle.training.batches import Batch, fill_packs
from barnacle_kernels import Capacity

if TYPE_CHECKING:
    from barnacle.datasets.corpus import Corpus

Draw = tuple[int, int]  # a family, and how many of its rows to take


@dataclass(frozen=True)
class PretrainData:
    corpus: "Corpus"
    families: NDArray[np.int64]
    config: PretrainConfig

    @property
    def capacity(self) -> Capacity:
        sampling = self.config.sampling
        return Capacity(sampling.pack_tokens, sampling.pack_pairs, sampling.pack_families, sampling.depth)

    def plan(self, rng: np.random.Generator) -> list[list[Draw]]:
        sampling = self.config.sampling
        visits = (self.corpus.index["depth"][self.families] // sampling.depth).clip(1, sampling.max_visits)
        families = rng.permutation(self.families.repeat(visits))
        index = self.corpus.index[families]
        depths = index["depth"].clip(max=sampling.depth)
        depths = np.where(rng.random(len(depths)) < sampling.thinning, rng.integers(1, depths + 1), depths)
        lengths = index["longest_row" if sampling.drop_query_gaps else "length"].clip(max=sampling.length)
        shapes = np.stack([depths, lengths + self.config.added_positions], axis=1).tolist()
        packs = [[(int(families[n]), depths[n]) for n in pack] for pack in fill_packs(shapes, self.capacity)]
        return [packs[n] for n in rng.permutation(len(packs))]

    def load(self, pack: Sequence[Draw], rng: np.random.Generator, capacity: Capacity | None) -> Batch:
        return collate([self.sample(draw, rng) for draw in pack], self.config, capacity)

    def sample(self, draw: Draw, rng: np.random.Generator) -> Sample:
        family, depth = draw
        sampling = self.config.sampling
        alignment = self.corpus.read(family, rng.choice(self.corpus.index["depth"][family], depth, replace=False))
        if sampling.drop_query_gaps:
            alignment = alignment.without_query_gaps()
        alignment = alignment.cropped(sampling.length, rng)
        sample = Sample(alignment.tokens, alignment.partners, family)
        # Columns are resampled while they are still aligned, and inpainting hides tokens of the final order.
        for name, task in (("bootstrapping", bootstrapping), ("jigsaw", jigsaw), ("inpainting", inpainting)):
            if name in self.config.weights:
                task.corrupt(sample, getattr(self.config, name), rng)
        return sample


def collate(samples: Sequence[Sample], config: PretrainConfig, capacity: Capacity | None) -> Batch:
    inputs = Packed.of([sample.tokens for sample in samples], capacity)
    room = inputs.packing.capacity
    labels = {
        task: flatten([sample.labels[task] for sample in samples], room.tokens, IGNORED) for task in samples[0].labels
    }
    counts = {task: float((label != IGNORED).sum()) for task, label in labels.items()}
    if config.base_pairs.weight:
        labels["base_pairs"] = flatten(list(map(base_pairs.pair_labels, samples)), room.pairs, IGNORED, np.int8)
        counts["base_pairs"] = sum(map(base_pairs.labelled_columns, samples))
    if config.contrastive.weight:
        labels |= contrastive.row_labels(samples, config.sampling.pack_families * config.sampling.depth)
        counts["contrastive"] = contrastive.anchors(samples)
    return Batch(inputs, labels, counts)
