"""The backbone's architecture."""

from dataclasses import dataclass
from typing import Literal

from barnacle.errors import require


@dataclass(frozen=True)
class BackboneConfig:
    """The MSA transformer."""

    blocks: int = 8
    heads: int = 4
    head_dim: int = 8
    mlp_ratio: int = 2
    """The MLP's width, as a multiple of heads * head_dim."""
    dropout: float = 0.0
    norm: Literal["pre", "post"] = "pre"
    """Normalise before each sub-layer, or after it as the paper does."""
    window: int = 7
    """Odd number of neighbouring tokens of a row that make up a token's embedding."""
    max_positions: int | None = None
    """Size of a learned table of positions. Without one, distances bias the row attention: any length works."""
    pair_width: int = 16
    """Width of the layer that turns one block's row logits into the next block's bias; 0 for none."""

    def __post_init__(self) -> None:
        sizes = (self.blocks, self.heads, self.head_dim, self.mlp_ratio)
        require(min(sizes) >= 1, "blocks, heads, head-dim and mlp-ratio must be at least 1")
        require(0 <= self.dropout < 1, f"dropout must be at least 0 and below 1, not {self.dropout}")
        require(self.window > 0 and self.window % 2, f"window must be odd and positive, not {self.window}")
        require(self.pair_width >= 0, "pair-width cannot be negative")

    @property
    def width(self) -> int:
        return self.heads * self.head_dim

    @property
    def maps(self) -> int:
        return self.blocks * self.heads
