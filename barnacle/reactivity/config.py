"""Settings of a reactivity model, and its presets."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import tyro

from barnacle.errors import require
from barnacle.training.config import IN_OLD_RUNS, TrainingConfig

MODEL_FILE = "reactivity.safetensors"
REPORT_WIDTH = 206


@dataclass(frozen=True)
class EncoderConfig:
    """The transformer."""

    members: int = 3
    """Encoders that train side by side, each on its own loss. Their predictions are averaged."""
    layers: int = 8
    heads: int | None = 4
    """None is the report's rule: as many as fit a width of 206."""
    head_dim: int = 16
    mlp_ratio: int = 2
    dropout: float = 0.05
    plain: bool = False
    """The report's encoder: sinusoidal positions and post-norm layers, with no folding and no convolutions."""
    reagents: Literal["outputs", "embedding", "rows"] = "outputs"
    """Outputs of one pass; a pass for each, with an embedding; or rows with one tied attention map."""
    pair_width: int = 0
    """Width of the layer that carries one layer's logits into the next one's bias; 0 for none."""

    def __post_init__(self) -> None:
        require(
            min(self.members, self.layers, self.head_dim, self.mlp_ratio) >= 1,
            "members, layers, head-dim and mlp-ratio must be positive",
        )
        require(self.head_count >= 1, "there must be at least one head")
        require(0 <= self.dropout < 1, f"dropout must be at least 0 and below 1, not {self.dropout}")
        require(self.pair_width >= 0, "pair-width cannot be negative")

    @property
    def head_count(self) -> int:
        return REPORT_WIDTH // self.head_dim if self.heads is None else self.heads

    @property
    def width(self) -> int:
        return self.head_count * self.head_dim


@dataclass(frozen=True)
class DataConfig:
    """Which profiles are learned from."""

    quality: Literal["weight", "filter"] = "weight"
    """Weight each profile by its signal-to-noise, or keep those that pass SN_filter and weight them alike."""
    min_signal_to_noise: float = 0.5
    max_length: int | None = None
    """Leave longer sequences out of training."""
    max_similar: int | None = None
    """Use at most this many sequences of each cluster of similar ones."""
    damp_similar: int | None = field(default=200, metadata={IN_OLD_RUNS: None})
    """An epoch draws from a larger cluster only the geometric mean of this and its size."""
    cut_ends: float = field(default=0.5, metadata={IN_OLD_RUNS: 0})
    """How often a sequence loses its unmeasured ends, so that the model does not lean on a library's primer sites."""
    rescale: tuple[str, ...] = ()
    """Reagents whose scale differs between files. Each file's 90th percentile becomes 1."""
    split: Literal["similarity", "report"] = "similarity"
    """Without --valid: hold out a tenth by clusters of similar sequences, or split 64/16/20 at random."""
    as_2a3: tuple[str, ...] = ()
    """Other SHAPE reagents, such as 1M7, to read as 2A3."""
    reagents: tuple[str, ...] = field(default=(), metadata={IN_OLD_RUNS: ("2A3", "DMS")})
    """Learn only from these reagents. By default the model gets an output for each that --train names."""
    sequences: tuple[Path, ...] = ()
    """FASTA files that hold the .shape files' sequences under their names. By default those beside them."""
    drop_relatives: bool = field(default=True, metadata={IN_OLD_RUNS: False})
    """Leave out of training the relatives of --valid's sequences, and not only those sequences."""
    # Whether version 0.1 began the run. Its split and its priors then follow that version's rules to the end.
    first_version: tyro.conf.Suppress[bool] = field(default=False, metadata={IN_OLD_RUNS: True})


@dataclass(frozen=True)
class NaturalConfig:
    """Natural sequences, with the profiles that a teacher predicts once it is told their consensus structures."""

    samples: int = 0
    """Their number; 0 for none."""
    visits: float = 0.25
    """Share of them that an epoch draws."""
    teacher: Path | None = None
    """A reactivity model with a folding network. By default the shipped one."""


@dataclass(frozen=True)
class FoldingConfig:
    """The folding network."""

    network: Path | None = None
    """Its folding.safetensors. By default the shipped one."""
    steps: int = 0
    """Train a new one for this many steps instead, on --corpus and the training profiles."""
    learning_rate: float = 0.01


@dataclass(frozen=True)
class ReactivityConfig:
    training: TrainingConfig
    train: tuple[Path, ...] = ()
    """Profiles in any format that reactivity evaluate reads. By default ribonanza/train.csv.gz in BARNACLE_DATA."""
    valid: tuple[Path, ...] = ()
    """Validation files. By default a split of --train; without that option too, ribonanza/valid.csv.gz."""
    start_from: Path | None = None
    """Fine-tune this model: a run, its file, or `shipped`. Its encoder's settings and backbone stay. Also --from."""
    cache: Path | None = None
    """An existing folder in which runs share their prepared data. By default the run's own."""
    guide: Literal["network", "backbone", "folding"] = "network"
    """The base-pair priors: the folding network's, a backbone's beside ViennaRNA's, or ViennaRNA's alone."""
    backbone: Path | None = None
    """That backbone, by default a shipped one. Giving one implies --guide backbone."""
    corpus: tuple[Path, ...] = ()
    """Alignments with SS_cons, for --folding.steps and --natural.samples. By default Rfam, if it was fetched."""
    exclude: tuple[Path, ...] = ()
    """Family lists whose structures the corpus must not teach. The fetched ones always count."""
    loss: Literal["mae", "mse"] = "mae"
    on_request: tuple[str, ...] = ()
    """Reagents that the model predicts only when --reagents names them."""
    on_request_visits: float = 0.25
    """Share that an epoch draws of the sequences that have only such reagents."""
    pack_sequences: int = 8
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    data: DataConfig = field(default_factory=DataConfig)
    folding: FoldingConfig = field(default_factory=FoldingConfig)
    natural: NaturalConfig = field(default_factory=NaturalConfig)

    def __post_init__(self) -> None:
        counts = (self.pack_sequences, self.data.max_similar or 1, self.data.damp_similar or 1)
        require(min(counts) >= 1, "pack-sequences, max-similar and damp-similar must be positive")
        require(
            min(self.folding.steps, self.natural.samples) >= 0, "folding.steps and natural.samples cannot be negative"
        )
        require(0 <= self.data.cut_ends <= 1, "data.cut-ends must be from 0 to 1")
        shares = (self.natural.visits, self.on_request_visits)
        require(0 < min(shares) <= max(shares) <= 1, "visits must be above 0 and at most 1")
        require(
            not self.folding.steps or (self.reads_folding_network and not self.folding.network),
            "--folding.steps goes with --guide network, and without --from, --backbone or --folding.network",
        )

    @property
    def reads_folding_network(self) -> bool:
        return self.guide == "network" and not (self.backbone or self.start_from or self.encoder.plain)

    @property
    def reads_corpus(self) -> bool:
        return bool(self.folding.steps or self.natural.samples)


_REPORT = ReactivityConfig(
    # 25 epochs of the competition's quick-start file, at the best settings of sweeps/reactivity-report.toml.
    TrainingConfig(
        steps=42_000,
        learning_rate=5.5e-4,
        warmup_steps=0,
        schedule="two-drops",
        optimizer="adam",
        gradient_clip=None,
        packs_per_step=8,
        validate_every=1680,
        patience=5,
    ),
    loss="mse",
    pack_sequences=16,
    encoder=EncoderConfig(
        members=1, dropout=0.075, layers=10, heads=None, head_dim=18, mlp_ratio=4, plain=True, reagents="embedding"
    ),
    data=DataConfig(quality="filter", min_signal_to_noise=0, damp_similar=None, cut_ends=0, split="report"),
)

_SMALL = ReactivityConfig(
    TrainingConfig(steps=2400, learning_rate=4e-3, warmup_steps=200, weight_decay=0.1, validate_every=400),
    encoder=EncoderConfig(members=1, head_dim=24, dropout=0.1),
)

PRESETS = {
    "small": _SMALL,
    "base": replace(
        _SMALL,
        training=replace(_SMALL.training, steps=4000, packs_per_step=1, validate_every=500),
        pack_sequences=64,
    ),
    "shipped": replace(
        _SMALL,
        training=replace(_SMALL.training, steps=9100, validate_every=1000),
        on_request=("1M7",),
        encoder=replace(_SMALL.encoder, members=2),
        data=DataConfig(rescale=("1M7",)),
        natural=NaturalConfig(samples=8000),
    ),
    "finetune": ReactivityConfig(
        TrainingConfig(steps=200, learning_rate=1e-3, warmup_steps=20, weight_decay=0.1, validate_every=20, patience=3)
    ),
    "debug": ReactivityConfig(
        TrainingConfig(steps=20, learning_rate=5e-3, warmup_steps=2, validate_every=10),
        pack_sequences=4,
        encoder=EncoderConfig(members=2, layers=2, heads=2, head_dim=8),
        data=DataConfig(max_similar=2),
    ),
    "report": _REPORT,
    "baseline": replace(_REPORT, loss="mae", training=replace(_REPORT.training, schedule="linear", warmup_steps=800)),
}
