"""The dropout mask, as a function of a seed and a position, so that every backend drops the same entries.

Each query and each key gets a hashed odd 32-bit number, and an entry's random number is their product.
That is one multiplication an entry; Philox would cost column attention more than its memory traffic.
"""

import torch
from torch import Tensor

# Odd multipliers with good avalanche (MurmurHash3's finaliser), as signed 32-bit numbers.
FIRST_MULTIPLIER = -2048144789
SECOND_MULTIPLIER = -1028477387


def draw_seed(device: torch.device) -> Tensor:
    """Two int32 seeds, for queries and keys. They stay on the device, so a CUDA graph draws anew."""
    return torch.randint(-(2**31), 2**31 - 1, (2,), dtype=torch.int32, device=device)


def threshold(dropout: float) -> int:
    """An entry is kept when its signed 32-bit random number is at least this."""
    return max(round(dropout * 2**32) - 2**31, 1 - 2**31)


def _hash(value: Tensor) -> Tensor:
    value = (value ^ ((value >> 16) & 0xFFFF)) * FIRST_MULTIPLIER
    value = (value ^ ((value >> 13) & 0x7FFFF)) * SECOND_MULTIPLIER
    return (value ^ ((value >> 16) & 0xFFFF)) | 1


def keep_mask(seed: Tensor, queries: Tensor, keys: int, dropout: float) -> Tensor:
    """A boolean mask [*queries.shape, keys]. A query is named by `token * heads + head`."""
    key_numbers = _hash(torch.arange(keys, dtype=torch.int32, device=seed.device) + seed[1])
    return _hash(queries.int() + seed[0])[..., None] * key_numbers >= threshold(dropout)


def dropout(tokens: Tensor, rate: float) -> Tensor:
    """For [tokens, channels]. On a CPU this mask is several times quicker to draw than PyTorch's."""
    if not rate:
        return tokens
    if not tokens.is_cpu:
        return torch.nn.functional.dropout(tokens, rate)
    kept = keep_mask(draw_seed(tokens.device), torch.arange(len(tokens)), tokens.shape[1], rate)
    return tokens * kept.to(tokens.dtype).mul_(1 / (1 - rate))
