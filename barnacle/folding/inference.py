"""Folding any sequences, in batches of similar lengths."""

from collections.abc import Sequence

import torch
from torch import Tensor

from barnacle.folding.network import FoldingNetwork, stacked
from barnacle.rna.alphabet import Tokens

_BATCH_PAIRS = 2**19  # with the padding


@torch.inference_mode()
def fold(network: FoldingNetwork, sequences: Sequence[Tokens]) -> list[Tensor]:
    """Each sequence's base-pair probabilities, a symmetric [length, length]."""
    waiting, folded = sorted(range(len(sequences)), key=lambda n: -len(sequences[n])), {}
    while waiting:
        count = max(1, _BATCH_PAIRS // len(sequences[waiting[0]]) ** 2)
        batch, waiting = waiting[:count], waiting[count:]
        tokens = stacked([sequences[n] for n in batch]).to(network.sizes.device)
        for n, probabilities in zip(batch, network(tokens).probabilities, strict=True):
            folded[n] = probabilities[: len(sequences[n]), : len(sequences[n])]
    return [folded[n] for n in range(len(sequences))]
