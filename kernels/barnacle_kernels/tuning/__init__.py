"""Timing the kernels' candidates on the card at hand, once for each size class."""

from barnacle_kernels.tuning.choices import Choices, needs_tuning, pinned, tune

__all__ = ["Choices", "needs_tuning", "pinned", "tune"]
