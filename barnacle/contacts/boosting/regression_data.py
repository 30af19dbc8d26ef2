"""Packs of labelled families, for the training loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from barnacle.contacts.config import ContactsConfig
from barnacle.contacts.labels import read_labelled
from barnacle.io.families import Family
from barnacle.model.packed import Packed, flatten
from barnacle.model.storage import BackboneCard
from barnacle.rna.alphabet import Tokens
from barnacle.rna.rows import Pool, row_samples
from barnacle.training.batches import Batch, fill_packs
from barnacle_kernels import Capacity

UNSCORED = -1
_ROW_SAMPLES = 32  # drawn once for each family, so that its whole alignment need not stay in memory


@dataclass(frozen=True)
class LabelledData:
    samples: list[list[Tokens]]
    labels: list[NDArray[np.int8]]  # [length, length]: 1, 0 or UNSCORED
    crop: int
    capacity: Capacity

    @classmethod
    def read(cls, families: Sequence[Family], config: ContactsConfig, backbone: BackboneCard) -> Self:
        depth = config.features.depth or backbone.depth
        samples, maps = [], []
        for family in families:
            alignment, labels = read_labelled(family, config.cutoff)
            rows = Pool.of(alignment.tokens)
            samples.append(row_samples(alignment.tokens, rows, config.features.subsampling, depth, _ROW_SAMPLES))
            maps.append(np.where(labels.scored, labels.contacts, UNSCORED).astype(np.int8))
        crop = min(config.regression.length, (backbone.config.max_positions or 2**31) - 1)
        return cls(samples, maps, crop, Capacity(depth * (crop + 1), (crop + 1) ** 2, 16, depth))

    def plan(self, rng: np.random.Generator) -> list[list[int]]:
        order = rng.permutation(len(self.samples)).tolist()
        shapes = [(len(self.samples[n][0]), min(len(self.labels[n]), self.crop) + 1) for n in order]
        return [[order[n] for n in pack] for pack in fill_packs(shapes, self.capacity)]

    def load(self, pack: Sequence[int], rng: np.random.Generator, capacity: Capacity | None) -> Batch:
        alignments, maps = [], []
        for family in pack:
            start = rng.integers(max(0, len(self.labels[family]) - self.crop) + 1)
            window = slice(start, start + self.crop)
            alignments.append(self.samples[family][rng.integers(len(self.samples[family]))][:, window])
            maps.append(np.pad(self.labels[family][window, window], (1, 0), constant_values=UNSCORED))
        inputs = Packed.of(alignments, capacity)
        labels = flatten(maps, inputs.packing.capacity.pairs, UNSCORED, np.int8)
        return Batch(inputs, {"contacts": labels}, {"contacts": len(pack)})
