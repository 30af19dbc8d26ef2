"""Sequences as the flat tensors that the encoder reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from barnacle.model.packed import Movable, flatten
from barnacle.reactivity.config import EncoderConfig
from barnacle.rna.alphabet import LETTERS, PADDING, VOCABULARY, Tokens
from barnacle.rna.base_pairs import CANONICAL
from barnacle_kernels import Capacity, Packing

CONVOLUTION_RADIUS = 3  # positions that a convolution sees on each side
_HELIX_RADIUS = 3  # stacked pairs that count on each side of a pair

_STRENGTH = np.zeros((VOCABULARY, VOCABULARY), np.float32)
for _pair, _value in zip(CANONICAL, (0.6, 1.0, 0.3), strict=True):
    _first, _second = map(LETTERS.index, _pair)
    _STRENGTH[_first, _second] = _STRENGTH[_second, _first] = _value


class Molecule(NamedTuple):
    tokens: Tokens  # [length]
    priors: NDArray | None  # [length, priors] of PRIOR
    reagents: tuple[int, ...]  # of its rows


def reagent_rows(config: EncoderConfig, reagents: int) -> list[tuple[int, ...]]:
    """The passes that a sequence needs, each as the reagents of its rows."""
    if config.reagents == "outputs":
        return [(0,)]
    return [tuple(range(reagents))] if config.reagents == "rows" else [(reagent,) for reagent in range(reagents)]


@dataclass(frozen=True)
class Molecules(Movable):
    packing: Packing
    tokens: Tensor  # [tokens]
    position: Tensor  # [tokens]
    reagent: Tensor  # [tokens]
    # A plain encoder has none of these:
    slot: Tensor | None = None  # [tokens]: its place when rows lie CONVOLUTION_RADIUS apart
    partners: Tensor | None = None  # [tokens, priors, PARTNERS], as tokens
    probabilities: Tensor | None = None  # [tokens, priors, PARTNERS]
    paired: Tensor | None = None  # [tokens, priors]
    pairs: Tensor | None = None  # [pair_channels, pairs]

    @classmethod
    def of(cls, molecules: Sequence[Molecule], capacity: Capacity | None = None) -> Self:
        packing = Packing.of([(len(each.reagents), len(each.tokens)) for each in molecules], capacity)
        size = packing.capacity.tokens
        rows = [(each, reagent) for each in molecules for reagent in each.reagents]
        lengths = np.array([len(each.tokens) for each, _ in rows])
        starts = np.repeat(lengths.cumsum() - lengths, lengths)
        plain = (
            packing,
            flatten([each.tokens for each, _ in rows], size, PADDING),
            flatten([np.arange(len(starts)) - starts], size, 0),
            flatten([np.repeat([reagent for _, reagent in rows], lengths)], size, 0),
        )
        if molecules[0].priors is None:
            return cls(*plain)
        priors = np.concatenate([each.priors for each, _ in rows if each.priors is not None])
        row_numbers = flatten([np.repeat(np.arange(len(rows)), lengths)], size, len(rows))
        pairs = np.concatenate([_pair_channels(each) for each in molecules], axis=1)

        def padded(values: NDArray) -> Tensor:
            return torch.from_numpy(
                np.concatenate([values, np.zeros((size - len(values), *values.shape[1:]), values.dtype)])
            )

        return cls(
            *plain,
            slot=torch.arange(size) + CONVOLUTION_RADIUS * row_numbers,
            partners=padded(priors["partner"] + starts[:, None, None]),
            probabilities=padded(priors["probability"].astype(np.float32)),
            paired=padded(priors["paired"].astype(np.float32)),
            pairs=torch.nn.functional.pad(torch.from_numpy(pairs), (0, packing.capacity.pairs - pairs.shape[1])),
        )

    @property
    def used_tokens(self) -> int:
        return self.packing.used_tokens


def pair_channels(priors: int) -> int:
    return 4 + priors


def _helix_strengths(tokens: Tokens) -> NDArray[np.float32]:
    """[length, length]: the squared sum of the strengths of the unbroken stack of possible pairs through (i, j).

    Nested folding cannot see pseudoknots, so any run of complementary bases is offered too.
    """
    length, radius = len(tokens), _HELIX_RADIUS
    strength = np.pad(np.triu(_STRENGTH[tokens][:, tokens], 4), radius)
    total = np.zeros((length, length), np.float32)
    for direction in (1, -1):
        unbroken = np.ones((length, length), bool)
        for step in range(0, (radius + 1) * direction, direction):
            stacked = strength[radius + step : radius + step + length, radius - step : radius - step + length]
            unbroken &= stacked > 0
            total += stacked * unbroken / (1 if step else 2)  # both directions count the pair itself
    return np.square(total + total.T) / 12


def _pair_channels(molecule: Molecule) -> NDArray[np.float32]:
    """Distance, the helix that a pair could be in, how free both are to form it, and each prior's probability."""
    tokens, priors, _ = molecule
    assert priors is not None
    length = len(tokens)
    channels = np.zeros((pair_channels(priors.shape[1]), length, length), np.float32)
    offsets = np.arange(1 - length, length, dtype=np.float32)
    by_offset = np.stack([-np.log1p(np.abs(offsets)) / 2, np.sign(offsets)])
    channels[:2] = np.lib.stride_tricks.sliding_window_view(by_offset, length, axis=1)[:, ::-1]
    channels[2] = helix = _helix_strengths(tokens)
    free = 1 - priors["paired"][:, 0].astype(np.float32).clip(max=1)
    channels[3] = helix * np.outer(free, free) * 2
    for index, prior in enumerate(priors.T):
        np.put_along_axis(
            channels[4 + index], prior["partner"][:, ::-1], np.sqrt(prior["probability"][:, ::-1]), axis=1
        )
    return channels.reshape(len(channels), -1)
