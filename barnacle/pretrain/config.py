"""Settings of pre-training, and its presets."""

from dataclasses import dataclass, field
from math import factorial
from pathlib import Path
from typing import Literal

from barnacle.errors import require
from barnacle.model.config import BackboneConfig
from barnacle.training.config import TrainingConfig


@dataclass(frozen=True)
class SamplingConfig:
    """What the model sees of a family, and how families are packed."""

    depth: int
    """The most rows."""
    length: int
    """The most columns."""
    pack_tokens: int
    pack_pairs: int
    """Cap on a pack's sum of length²."""
    pack_families: int
    drop_query_gaps: bool = True
    """Drop the columns where the first sampled row has a gap, as prediction does."""
    thinning: float = 0.2
    """Row subsampling: the share of samples whose depth is drawn at random, from one row up to `depth`."""
    max_visits: int = 4
    """A family with many times `depth` rows comes up to this many times in an epoch."""

    def __post_init__(self) -> None:
        sizes = (self.depth, self.length, self.pack_families, self.max_visits)
        require(min(sizes) >= 1, "depth, length, pack-families and max-visits must be at least 1")
        require(0 <= self.thinning <= 1, f"thinning must be from 0 to 1, not {self.thinning}")


@dataclass(frozen=True)
class InpaintingConfig:
    """Recover corrupted tokens."""

    weight: float = 1.0
    fraction: float = 0.15
    unit: Literal["token", "column", "block"] = "token"
    """Corrupt single tokens, whole columns, or one block of adjacent columns."""
    replacement: Literal["random", "mask", "profile"] = "random"
    """With a random one of ACGU-, with the mask token, or with a draw from the column."""
    column_fraction: float = 0.0
    """Also corrupt this fraction of whole columns, which only their base-pairing partners can recover."""

    def __post_init__(self) -> None:
        require(0 < self.fraction <= 1, f"inpainting.fraction must be above 0 and at most 1, not {self.fraction}")
        message = f"inpainting.column-fraction must be from 0 to 1, got {self.column_fraction}"
        require(0 <= self.column_fraction <= 1, message)


@dataclass(frozen=True)
class JigsawConfig:
    """Name the order into which the parts of a row were shuffled."""

    weight: float = 0.0
    parts: int = 4
    permutations: int = 24
    scope: Literal["row", "alignment"] = "row"
    """Shuffle each row on its own, or all rows alike."""

    def __post_init__(self) -> None:
        require(2 <= self.parts <= 8, f"jigsaw.parts must be from 2 to 8, not {self.parts}")
        most = min(factorial(self.parts), 1000)
        require(2 <= self.permutations <= most, f"jigsaw.permutations must be from 2 to {most} for {self.parts} parts")


@dataclass(frozen=True)
class BootstrappingConfig:
    """Tell real rows or tokens from those drawn from the columns' frequencies."""

    weight: float = 0.0
    fraction: float = 0.5
    unit: Literal["row", "token"] = "row"

    def __post_init__(self) -> None:
        require(0 < self.fraction < 1, f"bootstrapping.fraction must be above 0 and below 1, not {self.fraction}")


@dataclass(frozen=True)
class ContrastiveConfig:
    """Bring a family's rows together, and away from the other families of the pack and of the other ranks."""

    weight: float = 0.0
    temperature: float = 0.1
    """Cosines are divided by it."""

    def __post_init__(self) -> None:
        require(self.temperature >= 1e-3, "contrastive.temperature must be at least 0.001")


@dataclass(frozen=True)
class BasePairConfig:
    """Read the base pairs of SS_cons from the row logits."""

    weight: float = 0.0


@dataclass(frozen=True)
class PretrainConfig:
    backbone: BackboneConfig
    sampling: SamplingConfig
    training: TrainingConfig
    corpus: tuple[Path, ...] = ()
    """Alignment files. By default Rfam, from barnacle fetch."""
    exclude: tuple[Path, ...] = ()
    """Family lists, beside the fetched ones. Their test and overlap families are left out, and the structures
    of all others are hidden."""
    start_from: Path | None = None
    """Start from this backbone's architecture and weights: inpainting, a run, or a model's file. Also --from."""
    hold_out_benchmark: bool = True
    """Leave out the CoCoNet benchmark's test and overlap families, whatever the lists say."""
    validation_families: int = 100
    """At most this many, and at most a fifth of the corpus."""
    inpainting: InpaintingConfig = field(default_factory=InpaintingConfig)
    jigsaw: JigsawConfig = field(default_factory=JigsawConfig)
    bootstrapping: BootstrappingConfig = field(default_factory=BootstrappingConfig)
    contrastive: ContrastiveConfig = field(default_factory=ContrastiveConfig)
    base_pairs: BasePairConfig = field(default_factory=BasePairConfig)

    def __post_init__(self) -> None:
        require(self.weights and min(self.weights.values()) > 0, "at least one task needs a weight, all positive")
        require(self.validation_families >= 1, "validation-families must be at least 1")
        positions, sampling = self.sampling.length + self.added_positions, self.sampling
        require(
            sampling.depth * positions <= sampling.pack_tokens and positions**2 <= sampling.pack_pairs,
            f"a sample of {sampling.depth} rows and {positions} positions needs pack-tokens of "
            f"{sampling.depth * positions} and pack-pairs of {positions**2}",
        )
        require(
            positions <= (self.backbone.max_positions or positions),
            f"samples have up to {positions} positions, but max-positions is {self.backbone.max_positions}",
        )

    @property
    def weights(self) -> dict[str, float]:
        tasks = ("inpainting", "jigsaw", "bootstrapping", "contrastive", "base_pairs")
        return {task: weight for task in tasks if (weight := getattr(self, task).weight)}

    @property
    def added_positions(self) -> int:
        """The start token, and the jigsaw's delimiters."""
        return 1 + (self.jigsaw.parts + 1) * bool(self.jigsaw.weight)


PRESETS = {
    "small": PretrainConfig(
        BackboneConfig(),
        SamplingConfig(depth=12, length=200, pack_tokens=2560, pack_pairs=65536, pack_families=16),
        TrainingConfig(steps=9000, learning_rate=7e-3, warmup_steps=100, weight_decay=0.02, validate_every=1000),
        inpainting=InpaintingConfig(weight=0.5, fraction=0.07),
        base_pairs=BasePairConfig(weight=1.0),
    ),
    "base": PretrainConfig(
        BackboneConfig(blocks=10, heads=6, head_dim=32, dropout=0.1),
        SamplingConfig(depth=50, length=255, pack_tokens=40960, pack_pairs=458752, pack_families=64, max_visits=8),
        # That is 126 epochs of Rfam's seeds, so the weights with the best validation loss are kept.
        TrainingConfig(
            steps=24_000,
            learning_rate=2e-3,
            warmup_steps=200,
            weight_decay=0.2,
            packs_per_step=1,
            validate_every=2000,
            patience=12,
        ),
        inpainting=InpaintingConfig(replacement="mask", column_fraction=0.08),
    ),
    "debug": PretrainConfig(
        BackboneConfig(blocks=2, heads=2, head_dim=8, dropout=0.1, pair_width=4),
        SamplingConfig(depth=6, length=48, pack_tokens=640, pack_pairs=8192, pack_families=8),
        TrainingConfig(steps=20, learning_rate=6e-3, warmup_steps=4, validate_every=10),
        validation_families=8,
        base_pairs=BasePairConfig(weight=1.0),
    ),
    "paper": PretrainConfig(
        BackboneConfig(
            blocks=10,
            heads=12,
            head_dim=64,
            dropout=0.3,
            norm="post",
            window=1,
            max_positions=400,
            pair_width=0,
        ),
        SamplingConfig(
            depth=50,
            length=394,
            pack_tokens=20480,
            pack_pairs=655360,
            pack_families=64,
            drop_query_gaps=False,
            thinning=0,
            max_visits=1,
        ),
        # An epoch of Rfam is 83 steps of four packs, so the paper's warm-up of 400 epochs is 33,000 steps.
        TrainingConfig(
            steps=166_000,
            learning_rate=3e-5,
            warmup_steps=33_000,
            schedule="inverse-sqrt",
            optimizer="adam",
            gradient_clip=None,
            packs_per_step=4,
            validate_every=1000,
        ),
        contrastive=ContrastiveConfig(temperature=100),
    ),
}
