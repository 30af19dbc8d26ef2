"""Keeping fp32 the same on every device."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def exact_fp32() -> Iterator[None]:
    """A block, or as `@exact_fp32()` a function, in which fp32 convolutions keep all their bits.

    By default cuDNN rounds their inputs to TF32's ten. It reads the setting again in the backward pass, so that
    belongs in the block too. Matrix products are exact by default.
    """
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before
