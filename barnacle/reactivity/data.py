"""Packs of profiles for training, and how much each value counts."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from barnacle.io.hdf5 import Datasets
from barnacle.reactivity.config import DataConfig, ReactivityConfig
from barnacle.reactivity.ends import priors_within, without_ends
from barnacle.reactivity.inputs import Molecule, Molecules, reagent_rows
from barnacle.reactivity.store import Store
from barnacle.training.batches import Batch
from barnacle_kernels import Capacity

_TOKEN_STEP = 32
_HALF_WEIGHT = 2.0  # the signal-to-noise at which a profile counts half
_TEACHER_WEIGHT = 0.25  # of a starting model's prediction, where a measurement has up to 1


def profile_weights(index: NDArray, config: DataConfig) -> NDArray[np.float32]:
    """Each profile's squared signal-to-noise, or for all that pass a large one; zero for one that is left out."""
    weighted = config.quality == "weight"
    # Weighting uses what fails for a low signal-to-noise. What the file marks as bad without one cannot be weighted.
    weighable = ~np.isnan(index["signal"]) | config.first_version
    kept = ~(index["signal"] < config.min_signal_to_noise) & (index["passes"] | (weighted & weighable))
    signal = np.nan_to_num(index["signal"], nan=5, posinf=100).clip(0, 100)
    return (kept * (signal**2 if weighted else 1e4)).astype(np.float32)


@dataclass(frozen=True)
class ReactivityData:
    store: Store
    sequences: NDArray[np.int64]
    config: ReactivityConfig
    prior_file: Datasets | None = None
    teacher_file: Datasets | None = None  # in fine-tuning, what the starting model predicts
    visits: NDArray | None = None  # each member's odds of being in an epoch; by default all are
    cut_ends: float = 0
    natural: "ReactivityData | None" = None  # model-labelled members, which are numbered after this set's own

    @property
    def capacity(self) -> Capacity:
        longest = max(int(each.store.lengths[each.sequences].max()) for each in (self, self.natural) if each)
        count, depth = self.config.pack_sequences, len(self._passes[0])
        return Capacity(count * depth * longest, count * longest**2, count, depth)

    def plan(self, rng: np.random.Generator) -> list[NDArray]:
        members = self.drawn(rng)
        if self.natural:
            members = np.append(members, len(self.sequences) + self.natural.drawn(rng))
        order = rng.permutation((len(self._passes) * members[:, None] + np.arange(len(self._passes))).ravel())
        return np.split(order, range(self.config.pack_sequences, len(order), self.config.pack_sequences))

    def drawn(self, rng: np.random.Generator) -> NDArray:
        """An epoch's members."""
        if self.visits is None:
            return np.arange(len(self.sequences))
        count = math.ceil(self.visits.sum())  # a fixed number, so that no epoch is empty
        return np.argsort(rng.random(len(self.visits)) / self.visits)[:count]

    def load(self, pack: NDArray, rng: np.random.Generator, capacity: Capacity | None) -> Batch:
        examples = [self._example(number, rng) for number in pack.tolist()]
        examples.sort(key=lambda each: len(each[0].tokens))  # equal lengths share products
        molecules = [molecule for molecule, _ in examples]
        inputs = Molecules.of(molecules, capacity or self._rounded_capacity(molecules))
        joined = torch.from_numpy(np.concatenate([labels for _, labels in examples], axis=1))
        targets, weights, soft = torch.nn.functional.pad(joined, (0, 0, 0, len(inputs.tokens) - joined.shape[1]))
        labels = {"targets": targets, "weights": weights, "soft": soft > 0}
        return Batch(inputs, labels, {"reactivity": float(weights.sum())})

    def _rounded_capacity(self, molecules: list[Molecule]) -> Capacity | None:
        """In bf16 a CPU compiles and keeps code for each number of tokens, so there should be few."""
        if self.config.training.precision != "bf16":
            return None
        lengths, depth = np.array([len(each.tokens) for each in molecules]), len(self._passes[0])
        return Capacity(
            _TOKEN_STEP * math.ceil(depth * lengths.sum() / _TOKEN_STEP), int(lengths @ lengths), len(lengths), depth
        )

    def _example(self, number: int, rng: np.random.Generator) -> tuple[Molecule, NDArray]:
        """With its targets, their weights and whether they are model-labelled: [3, rows * length, reagents]."""
        member, own_pass = divmod(number, len(self._passes))
        source, reagents = self, self._passes[own_pass]
        if self.natural and member >= len(self.sequences):
            source, member = self.natural, member - len(self.sequences)
        tokens, priors = source.store.tokens(source.sequences[member]), source.priors(member)
        targets, weights = source.labels(member)
        measured = weights.any(1)
        if source.teacher_file is not None:  # or the reagents that a lab did not measure would drift
            taught = source.teacher_file["predictions"][source._positions(member)]
            lacking = np.flatnonzero(~weights.any(0)[: taught.shape[1]] & ~np.isnan(taught[0]))
            targets[:, lacking], weights[:, lacking] = taught[:, lacking], _TEACHER_WEIGHT
        labels = np.stack([targets, weights, np.full_like(weights, source is not self)])
        if priors is not None and source.cut_ends and rng.random() < source.cut_ends:
            kept = without_ends(measured, priors, rng)
            tokens, priors, labels = tokens[kept], priors_within(priors, kept), labels[:, kept]
        if self.config.encoder.reagents != "outputs":
            labels = np.concatenate([labels * (np.arange(labels.shape[2]) == reagent) for reagent in reagents], axis=1)
        return Molecule(tokens, priors, reagents), labels

    def priors(self, member: int) -> NDArray | None:
        return None if self.prior_file is None else self.prior_file["priors"][self._positions(member)]

    def labels(self, member: int) -> NDArray[np.float32]:
        """Targets and weights, [2, length, reagents], from all its runs. Where none measured, the weight is zero."""
        sequence = self.sequences[member]
        index, values = self.store.index[self.store.rows(sequence)], self.store.values(sequence)
        precision = profile_weights(index, self.config.data)[:, None] * ~np.isnan(values)
        trust = np.sqrt(precision / (precision + 9))  # past some depth of reads, runs differ by more than noise
        of_reagent = (index["reagent"][:, None] == np.arange(len(self.store.reagents))).astype(np.float32)
        means = (trust * np.nan_to_num(values).clip(-0.5, 1.5)).T @ of_reagent / (trust.T @ of_reagent).clip(1e-9)
        total = precision.T @ of_reagent
        return np.stack([means.clip(0, 1), total / (total + _HALF_WEIGHT**2)])

    def _positions(self, member: int) -> slice:
        """In a file that has the members end to end."""
        return slice(self._ends[member] - self.store.lengths[self.sequences[member]], self._ends[member])

    @cached_property
    def _ends(self) -> NDArray:
        return self.store.lengths[self.sequences].cumsum(dtype=np.int64)

    @cached_property
    def _passes(self) -> list[tuple[int, ...]]:
        return reagent_rows(self.config.encoder, len(self.store.reagents))
