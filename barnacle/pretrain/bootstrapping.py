"""Bootstrapping: tell real rows or tokens from those drawn from the columns' frequencies."""

import numpy as np

from barnacle.pretrain.config import BootstrappingConfig
from barnacle.pretrain.sample import IGNORED, Sample, profile_draws


def corrupt(sample: Sample, config: BootstrappingConfig, rng: np.random.Generator) -> None:
    depth, length = sample.tokens.shape
    drawn = rng.random((depth, 1 if config.unit == "row" else length)) < config.fraction
    labels = drawn if depth > 1 else np.full(drawn.shape, IGNORED)  # a single row's draws are itself
    if config.unit == "row":
        sample.label_rows("bootstrapping", labels[:, 0])
    else:
        sample.label_tokens("bootstrapping", labels)
    sample.tokens = np.where(drawn, profile_draws(sample.tokens, rng), sample.tokens)
