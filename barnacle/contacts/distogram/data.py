"""Batches for the distogram network, each a pack of equally large crops of stored examples."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import default_collate

from barnacle.contacts.config import MIN_SEPARATION
from barnacle.contacts.distogram.augmentation import noisy_hint
from barnacle.contacts.distogram.config import DistogramConfig
from barnacle.contacts.distogram.crop import Crop
from barnacle.contacts.distogram.examples import LONG_CROP, LONG_CROP_SHARE
from barnacle.contacts.distogram.layers import offsets_of
from barnacle.contacts.distogram.network import THRESHOLDS
from barnacle.contacts.distogram.objective import UNRESOLVED
from barnacle.contacts.labels import near_base_pairs
from barnacle.io.cache import CachedFile
from barnacle.io.families import Family
from barnacle.io.hdf5 import reading
from barnacle.rna.distances import EDGES
from barnacle.training.batches import Batch
from barnacle_kernels import Capacity

_VARIANT_ODDS = {"alone": 0.45, "aligned": 0.35, "shallow": 0.12, "probed": 0.08}
_STAND_IN_SHARE = 0.75
_HINTED_SHARE, _HINTED_DISTILLATION_SHARE = 0.25, 0.03
_DEPTHS = (2, 4, 4, 6, 8, 12)  # of the alignment track's rows
_TRIMMED = 8  # positions
_FULL_PACK_LENGTH = 128  # nt; a pack of longer examples has fewer
_DISTANCE_PAIRS = 16  # times the length. A sample of the pairs trains the distance head at a fraction of the cost


class Example(NamedTuple):
    path: Path
    molecule: str
    length: int
    solved: bool  # whether it has a 3D structure
    weight: float = 1.0  # the expected visits in an epoch
    variant: str | None = None  # by default a random one


def family_examples(files: Mapping[Family, CachedFile]) -> list[Example]:
    """The more families a group has, the less each weighs, and most so the ribosomal RNAs' many like domains."""
    sizes, examples = Counter(family.group for family in files), []
    for family, cached in files.items():
        with reading(cached.path) as file:
            weight = sizes[family.group] ** (-0.15 if len(file) == 1 else -0.5)
            examples += [Example(cached.path, name, len(file[name]["nearest"]), True, weight) for name in file]
    return examples


def distillation_examples(files: Mapping[CachedFile, range], weight: float) -> list[Example]:
    examples = []
    for cached, numbers in files.items():
        with reading(cached.path) as file:
            for name in map(str, numbers):
                examples.append(Example(cached.path, name, len(file[f"{name}/aligned/positions"]), False, weight))
    return examples


def validation_examples(files: Mapping[Family, CachedFile]) -> list[Example]:
    """Each molecule from its sequence alone, and with its alignment if it has one."""
    examples = []
    for example in family_examples(files):
        with reading(example.path) as file:
            variants = [variant for variant in ("alone", "aligned") if variant in file[example.molecule]]
        examples += [example._replace(weight=1.0, variant=variant) for variant in variants]
    return examples


@dataclass(frozen=True)
class DistogramData:
    capacity = Capacity(1, 1, 1, 1)  # unused: a pack has its own size

    examples: Sequence[Example]
    config: DistogramConfig | None  # without one, whole molecules with no hint, as validation wants
    longest: int  # the most positions that the network takes

    def plan(self, rng: np.random.Generator) -> list[list[Example]]:
        weights = np.array([example.weight for example in self.examples])
        visits = np.floor(weights + rng.random(len(weights))).astype(int)
        visited = [self.examples[n] for n in rng.permutation(np.arange(len(visits)).repeat(visits)).tolist()]
        if not self.config or self.config.pack == 1:
            return [[example] for example in visited]
        # A pack is cropped to its shortest example, so neighbours in length go together.
        visited.sort(key=lambda example: (example.solved, example.length))
        packs: list[list[Example]] = []
        for example in visited:
            if not packs or packs[-1][0].solved != example.solved or len(packs[-1]) == self._room(packs[-1][0]):
                packs.append([])
            packs[-1].append(example)
        return [packs[n] for n in rng.permutation(len(packs))]

    @property
    def packs_per_epoch(self) -> float:
        return sum(example.weight / self._room(example) for example in self.examples)

    def _room(self, first: Example) -> int:
        """How many examples a pack holds whose shortest is this one."""
        assert self.config
        return max(1, round(self.config.pack * min(1, _FULL_PACK_LENGTH / first.length)))

    def load(self, pack: Sequence[Example], rng: np.random.Generator, capacity: Capacity | None) -> Batch:
        size = min(self.longest, *(example.length for example in pack))
        if self.config:
            long = rng.random() < LONG_CROP_SHARE or not pack[0].solved
            size = _usual_size(min(size, round(self.config.crop * (LONG_CROP if long else 1))))
        crops, labels = zip(*(self._cropped(example, size, rng) for example in pack), strict=True)
        return Batch(Crop.stack(crops), default_collate(list(labels)), {"bins": len(pack)})

    def _cropped(self, example: Example, size: int, rng: np.random.Generator) -> tuple[Crop, dict[str, Tensor]]:
        with reading(example.path) as file:
            molecule = file[example.molecule]
            stored = molecule[example.variant or _variant(molecule, rng)]
            crop = Crop(**{name: torch.from_numpy(dataset[:]) for name, dataset in stored.items()}, depths=None)
            truth = {name: molecule[name][:] for name in ("nearest", "coordinates") if name in molecule}
            base_pairs = np.zeros(crop.pairing.shape, bool)
            base_pairs[*molecule["base_pairs"][:].T] = True
        assert crop.rows is not None
        kept, rows = torch.arange(size), crop.rows[: max(_DEPTHS)]
        if config := self.config:
            kept = _cropped_positions(crop.size, size, rng)
            rows = crop.rows[np.append(0, 1 + rng.permutation(len(crop.rows) - 1))[: rng.choice(_DEPTHS)]]
            if config.hints and rng.random() < (_HINTED_SHARE if truth else _HINTED_DISTILLATION_SHARE):
                crop = replace(crop, hint=torch.from_numpy(noisy_hint(base_pairs, crop.pairing.numpy(), rng)))
        crop = replace(crop, rows=rows).at(kept)
        return crop, _labels(crop, kept.numpy(), base_pairs, truth, rng)


def _variant(molecule: h5py.Group, rng: np.random.Generator) -> str:
    odds = {variant: share for variant, share in _VARIANT_ODDS.items() if variant in molecule}
    if "alone" in odds:  # it stands in for the variants that the molecule lacks
        odds["alone"] += 1 - sum(odds.values())
    variant = str(rng.choice(list(odds), p=np.divide(list(odds.values()), sum(odds.values()))))
    stand_ins = [name for name in molecule if name != variant and name.startswith(variant)]
    return str(rng.choice(stand_ins)) if stand_ins and rng.random() < _STAND_IN_SHARE else variant


def _labels(
    crop: Crop, kept: NDArray, base_pairs: NDArray[np.bool_], truth: dict[str, NDArray], rng: np.random.Generator
) -> dict[str, Tensor]:
    """`base_pairs` and `truth` cover the whole molecule. Without a `truth`, only base pairs are known."""
    size, square = len(kept), np.ix_(kept, kept)
    first = rng.integers(size, size=_DISTANCE_PAIRS * size)
    second = (first + rng.integers(1, max(2, size), size=len(first))) % size
    scored = (offsets_of(crop.positions) >= MIN_SEPARATION).numpy()
    labels = {
        "base_pairs": base_pairs[square],
        "helix": near_base_pairs(base_pairs)[square],
        "pairs": np.stack([first, second]),
        "scored": scored,
    }
    if truth:
        nearest, coordinates = truth["nearest"][square], truth["coordinates"][kept]
        distances = np.linalg.norm(coordinates[first] - coordinates[second], axis=2)
        labels["within"] = np.stack([nearest < threshold for threshold in THRESHOLDS])
        labels["bins"] = np.where(np.isnan(distances), UNRESOLVED, np.searchsorted(EDGES, distances))
        labels["scored"] = scored & ~np.isnan(nearest)
    return {name: torch.from_numpy(values) for name, values in labels.items()}


def _usual_size(size: int) -> int:
    """Each new size costs 50 MB of compiled bf16 products on a CPU, and a search for convolutions on a GPU."""
    return size - size % (4 if size < 128 else 8) or size


def _cropped_positions(length: int, size: int, rng: np.random.Generator) -> Tensor:
    """All but the ends of a query that nearly fits; of a longer one, one stretch or two."""
    if length - size < _TRIMMED:
        return torch.arange(size) + int(length - size + rng.integers(2)) // 2
    first, second = sorted(rng.integers(length - size + 1, size=2).tolist())
    return torch.arange(size) + torch.where(torch.arange(size) < size // 2, first, int(rng.choice([first, second])))
