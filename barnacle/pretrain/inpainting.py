"""Inpainting: recover tokens that were replaced."""

import numpy as np
from numpy.typing import NDArray

from barnacle.pretrain.config import InpaintingConfig
from barnacle.pretrain.sample import IGNORED, Sample, profile_draws
from barnacle.rna.alphabet import BASES, DELIMITER, GAP, MASK

_REPLACEMENTS = np.array([*BASES, GAP], np.uint8)


def corrupt(sample: Sample, config: InpaintingConfig, rng: np.random.Generator) -> None:
    tokens = sample.tokens
    chosen = _chosen(tokens.shape, config, rng)
    if config.column_fraction:
        chosen = chosen | (rng.random(tokens.shape[1]) < config.column_fraction)
    chosen = chosen & (tokens != DELIMITER)
    sample.label_tokens("inpainting", np.where(chosen, tokens.astype(np.int64), IGNORED))
    if config.replacement == "random":
        replacements = rng.choice(_REPLACEMENTS, tokens.shape)
    else:
        replacements = profile_draws(tokens, rng) if config.replacement == "profile" else np.full_like(tokens, MASK)
    sample.tokens = np.where(chosen, replacements, tokens)


def _chosen(shape: tuple[int, ...], config: InpaintingConfig, rng: np.random.Generator) -> NDArray[np.bool_]:
    if config.unit == "token":
        return rng.random(shape) < config.fraction
    length = shape[1]
    count = max(1, round(config.fraction * length))
    columns = np.zeros(length, bool)
    if config.unit == "column":
        columns[rng.choice(length, count, replace=False)] = True
    else:
        columns[rng.integers(length - count + 1) + np.arange(count)] = True
    return np.broadcast_to(columns, shape)
