"""The features of each pair of positions. Training and prediction both get them here."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from barnacle.contacts.config import MIN_SEPARATION, FeatureConfig
from barnacle.contacts.distogram.network import OUTPUTS
from barnacle.contacts.distogram.windows import Window
from barnacle.contacts.inputs import PairInputs
from barnacle.rna.rows import STATES

_WINDOWS = (3, 5, 9, 15)
_MAP_WINDOW = 5
_FAR_SHIFTS = ((2, 2), (3, 3), (4, 4), (2, -2), (3, -3), (2, 0), (0, 2))
_SHIFTS = (
    *((di, dj) for di in (-1, 0, 1) for dj in (-1, 0, 1) if di or dj),
    *((sign * di, sign * dj) for sign in (-1, 1) for di, dj in _FAR_SHIFTS),
)
_HALO = max(_WINDOWS) // 2
_STRIPE_PAIRS = 2**16
_COLUMN_FEATURES = (*"ACGU", "gap", "entropy", "paired", "paired_before", "paired_after", "partner")


class PairBlock(NamedTuple):
    i: NDArray[np.int64]  # 0-based
    j: NDArray[np.int64]
    features: NDArray[np.float16]  # [pairs, features]


def feature_names(maps: list[str], config: FeatureConfig, refined: bool) -> list[str]:
    pixels = [*(f"refined.{name}" for name in OUTPUTS if refined), *maps]
    if not config.context:
        return pixels
    # A network has read the maps' neighbourhoods already, so then the booster gets that of its output.
    windowed, lead = (["pairing"], "refined") if refined else (maps, "pairing")
    return [
        *pixels,
        "pairing",
        *(f"{name}.{kind}{_MAP_WINDOW}x{_MAP_WINDOW}" for kind in ("max", "mean") for name in windowed),
        *(f"{lead}.{kind}{window}" for window in _WINDOWS for kind in ("max", "mean")),
        *(f"{lead}.shift{di:+}{dj:+}" for di, dj in _SHIFTS),
        *(f"{side}.{name}" for side in "ij" for name in _COLUMN_FEATURES),
        *("separation", "partners.separation", "to_start", "to_end", "length", "effective_depth"),
    ]


def pair_features(
    inputs: PairInputs, logits: Tensor | None, config: FeatureConfig, window: Window
) -> Iterator[PairBlock]:
    """All pairs with j - i >= 5, in row-major order, a stripe of the window's map at a time."""
    length, maps, pairing = inputs.length, inputs.maps, inputs.pairing[None]
    pixels = [maps] if logits is None else [logits, maps]
    windowed, lead = (maps, pairing) if logits is None else (pairing, logits[:1])
    columns, partners = _column_features(inputs)
    places = torch.from_numpy(window.positions).to(maps.device)
    rows = max(1, _STRIPE_PAIRS // length)
    for top in range(0, length - MIN_SEPARATION, rows):
        height = min(rows, length - MIN_SEPARATION - top)
        # The stripe starts on the diagonal, so (i - top, j - top) indexes it.
        down, across = torch.triu_indices(height, length - top, MIN_SEPARATION, device=maps.device)
        i, j = down + top, across + top
        planes = [each[:, top : top + height, top:] for each in (*pixels, *([pairing] if config.context else []))]
        if config.context:
            around = _with_halo(lead, top, height)
            planes += _window(_with_halo(windowed, top, height), _MAP_WINDOW)
            planes += [plane for size in _WINDOWS for plane in _window(around, size)]
            planes += [_shifted(around, di, dj) for di, dj in _SHIFTS]
        features = torch.cat(planes).flatten(1).T[down * (length - top) + across]
        if config.context:
            # Stacked helices touch where the partners of two positions are neighbours.
            positions = torch.stack(
                [places[j] - places[i], partners[i] - partners[j], places[i], window.length - 1 - places[j]], dim=1
            )
            sizes = features.new_tensor([window.length, inputs.effective_depth]).expand(len(i), 2)
            own, other = columns[i], columns[j]
            own[:, -1], other[:, -1] = partners[i] - j, partners[j] - i
            features = torch.cat([features, own, other, positions, sizes], dim=1)
        limit = torch.finfo(torch.float16).max
        features = features.clamp(-limit, limit).half().contiguous()
        yield PairBlock(i.cpu().numpy(), j.cpu().numpy(), features.cpu().numpy())


def _column_features(inputs: PairInputs) -> tuple[Tensor, Tensor]:
    """[length, _COLUMN_FEATURES], whose last is filled for each pair, and each column's likeliest partner."""
    profile = inputs.columns[:, :STATES]
    strength, partners = inputs.pairing.max(dim=1)
    entropy = torch.special.entr(profile).sum(1)
    edged = torch.cat([strength[:1], strength, strength[-1:]])
    return torch.cat([profile, torch.stack([entropy, strength, edged[:-2], edged[2:], partners], 1)], 1), partners


def _with_halo(planes: Tensor, top: int, height: int) -> Tensor:
    """A stripe and its surroundings, in which the map's edge repeats."""
    length = planes.shape[1]
    across = torch.arange(top - _HALO, length + _HALO, device=planes.device).clamp(0, length - 1)
    return planes[:, across[: height + 2 * _HALO]][:, :, across]


def _shifted(planes: Tensor, di: int, dj: int) -> Tensor:
    return planes[:, _HALO + di : planes.shape[1] - _HALO + di, _HALO + dj : planes.shape[2] - _HALO + dj]


def _window(planes: Tensor, size: int) -> list[Tensor]:
    """The maximum and the mean around each pair, one axis at a time."""
    margin = _HALO - size // 2
    inner = planes[:, margin : planes.shape[1] - margin, margin : planes.shape[2] - margin]
    highest = total = inner
    for axis in (1, 2):
        span = inner.shape[axis] - size + 1
        tops, sums = highest, total
        highest, total = tops.narrow(axis, 0, span).clone(), sums.narrow(axis, 0, span).clone()
        for offset in range(1, size):
            torch.maximum(highest, tops.narrow(axis, offset, span), out=highest)
            total += sums.narrow(axis, offset, span)
    return [highest, total / size**2]
