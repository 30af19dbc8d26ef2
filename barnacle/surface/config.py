"""Settings of a surface-area model, and its presets."""

from dataclasses import dataclass
from pathlib import Path

from barnacle.errors import require


@dataclass(frozen=True)
class SurfaceConfig:
    backbone: Path | None = None
    """A run of launch.pretrain, a fine-tuned backbone, or a contact model."""
    families: tuple[Path, ...] = ()
    """Family lists. By default those that barnacle fetch brings."""
    evaluate: bool = True
    """Score the finished model on the lists' test families, if they have any."""
    validation_share: float = 0.2
    ridge: float = 1e-2
    """The regression's penalty on its squared weights, beside the mean squared error."""
    rounds: int = 500
    learning_rate: float = 0.03
    max_depth: int = 4
    seed: int = 0

    def __post_init__(self) -> None:
        require(0 < self.validation_share < 1, "validation-share must be above 0 and below 1")
        require(min(self.rounds, self.max_depth) >= 1, "rounds and max-depth must be at least 1")
        require(min(self.ridge, self.learning_rate) > 0, "ridge and learning-rate must be positive")


PRESETS = {"small": SurfaceConfig(), "debug": SurfaceConfig(rounds=5, learning_rate=0.3)}
