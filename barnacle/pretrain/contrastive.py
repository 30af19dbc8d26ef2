"""Contrastive: bring a family's rows together, and away from the other families of the pack and of other ranks."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.distributed.nn.functional import all_gather
from torch.nn.functional import normalize

from barnacle.model.packed import flatten
from barnacle.pretrain.sample import IGNORED, Sample
from barnacle.training.world import World

_EXCLUDED = -1e4  # finite, so that a row with nothing to compare has no NaN in its gradient


def row_labels(samples: Sequence[Sample], room: int) -> dict[str, Tensor]:
    """Each row's family and start token, in buffers of the same size on every rank."""
    depths = [len(sample.tokens) for sample in samples]
    sizes = np.repeat([1 + sample.tokens.shape[1] for sample in samples], depths)
    families = np.repeat([sample.family for sample in samples], depths)
    return {
        "row_families": flatten([families], room, IGNORED),
        "row_starts": flatten([sizes.cumsum() - sizes], room, 0),
    }


def anchors(samples: Sequence[Sample]) -> int:
    """Rows with a relative in their pack."""
    rows = np.bincount([sample.family for sample in samples], [len(sample.tokens) for sample in samples])
    return int(rows[rows > 1].sum())


def sums(vectors: Tensor, families: Tensor, temperature: float, world: World) -> dict[str, Tensor]:
    """The supervised contrastive loss on cosines. A row is right when its nearest other row is a relative."""
    with torch.autocast(vectors.device.type, enabled=False):
        vectors = normalize(vectors.float(), dim=1)
        every, every_family = vectors, families
        if world.size > 1:
            every, every_family = torch.compiler.disable(_gathered)(vectors, families)
        logits = vectors @ every.T / temperature
    own = torch.arange(len(vectors), device=vectors.device) + world.rank * len(vectors)
    others = (every_family != IGNORED) & (torch.arange(len(every), device=vectors.device) != own[:, None])
    relatives = others & (every_family == families[:, None])
    anchor = relatives[:, world.rank * len(vectors) : (world.rank + 1) * len(vectors)].any(1)
    logits = logits.masked_fill(~others, _EXCLUDED)
    losses = -(logits.log_softmax(1) * relatives).sum(1) / relatives.sum(1).clamp_min(1)
    right = relatives.gather(1, logits.argmax(1, keepdim=True))[:, 0]
    return {"loss": (losses * anchor).sum(), "accuracy": (right & anchor).sum()}


def _gathered(vectors: Tensor, families: Tensor) -> tuple[Tensor, Tensor]:
    """All ranks' rows end to end. Each rank gets back the gradient of its own from every rank's loss."""
    # torch 2.13 deprecates it for a function that is private, and that 2.11 lacks.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return torch.cat(all_gather(vectors)), torch.cat(all_gather(families))
