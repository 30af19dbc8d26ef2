"""Settings of a rehearsal."""

from dataclasses import dataclass

from barnacle.errors import require


@dataclass(frozen=True)
class DoctorConfig:
    heads: int = 12
    """Check this many heads."""
    head_dim: int = 64
    """Check heads of this size."""

    def __post_init__(self) -> None:
        require(min(self.heads, self.head_dim) >= 1, "heads and head-dim must be at least 1")
