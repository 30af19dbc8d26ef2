"""Settings of the training loop."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from barnacle.errors import require

# A run folder from before a setting existed resumes with that setting's default. Where the default is not what such
# a run did, the setting says so: field(default=NEW, metadata={IN_OLD_RUNS: OLD}).
IN_OLD_RUNS = "in_old_runs"


@dataclass(frozen=True)
class TrainingConfig:
    """Optimisation."""

    steps: int
    """How long to train; 0 saves the initial weights. A finished run goes on when it is given more."""
    learning_rate: float
    """At the end of the warm-up."""
    warmup_steps: int
    schedule: Literal["linear", "inverse-sqrt", "two-drops", "constant"] = "linear"
    """What the rate does after the warm-up. two-drops is tenfold at 60% and at 85% of the steps."""
    optimizer: Literal["adam", "muon"] = "muon"
    """Muon orthogonalises the updates of the blocks' matrices, and leaves the rest to Adam."""
    weight_decay: float = 0.0
    gradient_clip: float | None = 1.0
    packs_per_step: int = 2
    """Packed batches in one step, over all ranks. A new run rounds it up to a multiple of its ranks."""
    validate_every: int = 500
    patience: int | None = None
    """Stop after this many validations without a gain, and keep the best weights."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """auto is bf16 on a GPU that has it, and fp32 elsewhere."""
    seed: int = 0
    shorten: bool = field(default=True, metadata={IN_OLD_RUNS: False})
    """When the ranks enlarge a step, take fewer steps over the same amount of data."""

    def __post_init__(self) -> None:
        for name, minimum in (("steps", 0), ("packs_per_step", 1), ("validate_every", 1), ("patience", 1)):
            value = getattr(self, name)
            message = f"training.{name.replace('_', '-')} must be at least {minimum}, got {value}"
            require(value is None or value >= minimum, message)
        require(self.learning_rate > 0, f"learning-rate must be positive, not {self.learning_rate}")
        require(min(self.warmup_steps, self.seed) >= 0, "warmup-steps and seed cannot be negative")

    def with_packs(self, packs_per_step: int) -> Self:
        """The schedule for larger steps. The rate follows the square-root rule for adaptive optimisers.

        >>> larger = TrainingConfig(steps=1000, learning_rate=1e-3, warmup_steps=100, packs_per_step=2).with_packs(8)
        >>> larger.steps, larger.warmup_steps, larger.validate_every, larger.learning_rate
        (250, 25, 125, 0.002)
        """
        if not self.shorten:
            return replace(self, packs_per_step=packs_per_step)

        def fewer(steps: int) -> int:
            return math.ceil(steps * self.packs_per_step / packs_per_step)

        return replace(
            self,
            packs_per_step=packs_per_step,
            steps=fewer(self.steps),
            warmup_steps=fewer(self.warmup_steps),
            validate_every=fewer(self.validate_every),
            learning_rate=self.learning_rate * math.sqrt(packs_per_step / self.packs_per_step),
        )

    def round_packs(self, rank_count: int) -> int:
        """Return the packs in a step of a new run on `rank_count` ranks."""
        return math.ceil(self.packs_per_step / rank_count) * rank_count

    def rate_at(self, step: int) -> float:
        """The learning rate of the 1-based `step`."""
        if step <= self.warmup_steps:
            return self.learning_rate * step / self.warmup_steps
        if self.schedule == "linear":
            return self.learning_rate * (self.steps + 1 - step) / (self.steps - self.warmup_steps)
        if self.schedule == "inverse-sqrt":
            return self.learning_rate * (max(self.warmup_steps, 1) / step) ** 0.5
        if self.schedule == "two-drops":
            return self.learning_rate / 10 ** sum(step > share * self.steps for share in (0.6, 0.85))
        return self.learning_rate


@dataclass(frozen=True)
class Runtime:
    """How the work is carried out. These may change when a run resumes."""

    backend: Literal["auto", "triton", "torch"] = "auto"
    """The attention operators: auto is the Triton kernels on a GPU, and PyTorch on a CPU."""
    compile: Literal["auto", "off", "on", "graphs"] = "auto"
    """torch.compile; graphs adds CUDA graphs. auto is graphs with the kernels on a GPU, and off elsewhere."""
    recompute: bool = False
    """Activation checkpointing: less memory for a third more arithmetic."""
    checkpoint_seconds: float = 300
    loader_workers: int | None = None
    """Processes that prepare batches for each rank. By default 4 beside a GPU, and none on a CPU."""
    keep_checkpoints: int = 1
    """Above 1, keep this many of the latest checkpoints in the run's checkpoints/ directory."""
    profile: bool = False
    """Write a trace and the top kernels of five training steps to the run's profile/ directory."""

    def __post_init__(self) -> None:
        require(self.keep_checkpoints >= 1, f"keep-checkpoints must be at least 1, got {self.keep_checkpoints}")
