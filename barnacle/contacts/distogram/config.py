"""Settings of the distogram network and its training."""

from dataclasses import asdict, dataclass, replace

from barnacle.errors import require


@dataclass(frozen=True)
class DistogramConfig:
    """The distogram network, whose output the booster reads. A run that fine-tunes or fits a regression has none."""

    # A stored model or run that lacks a setting gets its default here, so the presets, not these, are what is shipped.
    folds: int = 4
    """Folds of the families. A network is blind to one, on which the booster is fitted. 0 for no network."""
    enough_held_out: int | None = None
    """Once the folds that have a network hold this many families, no more get one. None for all."""
    members: int = 1
    """Networks for each fold. They start from other weights, and are averaged."""
    width: int = 32
    blocks: int = 6
    routes: int = 8
    """Channels of the triangle updates; 0 for none."""
    trunk_blocks: int = 0
    """Blocks at half the resolution."""
    trunk_width: int = 64
    trunk_heads: int = 4
    """Heads of the trunk's tied attention; 0 for none."""
    alignment_track: bool = False
    """Train the backbone as part of the network, instead of reading its frozen maps."""
    distances: bool = False
    """Predict distance bins, which a 3D model needs."""
    distance_weight: float = 12
    """Of their mean cross-entropy, beside the losses of contacts and base pairs."""
    hints: bool = False
    """Read a known secondary structure and probing data."""
    stems: bool = False
    """Read the strength of every possible stem. Unlike the folding maps, it shows pseudoknots."""
    dropout: float = 0.15
    epochs: int = 14
    """Over the labelled families."""
    lessons: int = 4000
    """Size of the distillation set, which is samples of the corpus with their consensus structures; 0 for none."""
    lesson_epochs: int = 1
    """Over the distillation set, spread among the epochs over the families."""
    batch: int = 2
    """Packs in a step."""
    pack: int = 1
    """Examples of like length that are computed together. A GPU needs about 16; a CPU gains nothing."""
    learning_rate: float = 4e-3
    weight_decay: float = 0.1
    crop: int = 112
    """A longer query is trained on this many of its positions at a time."""
    stand_ins: int = 0
    """Homologues and mutants of each chain that take its place in training, so that a long run cannot memorise it."""
    generation: int = 0
    """How often the network has been continued. Each generation draws other samples and stand-ins."""

    def __post_init__(self) -> None:
        require(self.folds >= 0, "refiner.folds cannot be negative")
        require((self.enough_held_out or 2) >= 2, "refiner.enough-held-out must be at least 2")
        sizes = (self.width, self.trunk_width, self.blocks, self.epochs, self.lesson_epochs, self.batch, self.pack)
        require(min(sizes) >= 1, "the refiner's widths, blocks, epochs, batch and pack must be positive")
        require(self.members >= 1, "refiner.members must be at least 1")
        counts = (self.routes, self.trunk_blocks, self.trunk_heads, self.lessons, self.stand_ins, self.generation)
        require(self.distance_weight >= 0, "refiner.distance-weight cannot be negative")
        require(
            min(counts) >= 0, "the refiner's routes, trunk sizes, lessons, stand-ins and generation cannot be negative"
        )
        require(0 <= self.dropout < 1, "refiner.dropout must be at least 0 and below 1")
        require(self.crop > 10, "refiner.crop must exceed 10")


@dataclass(frozen=True)
class TuningConfig:
    """How --from continues a model. A setting that the refiner has too takes its place."""

    epochs: int = 30
    lessons: int = 200
    """A little of the distillation set keeps a few new structures from displacing what the model knew."""
    lesson_epochs: int = 1
    learning_rate: float = 4e-4
    stand_ins: int = 4
    batch: int = 4
    pack: int = 1
    more_trunk_blocks: int = 0
    """Deepen the trunk by this many blocks, which at first change nothing. They repay a run of hours."""
    average: bool = False
    """Keep the networks as they were too, and average all. After a long run their errors differ."""
    refit_trees: bool = False
    """Fit new trees on the held-out chains, after a long run. The model must never have learned from those."""

    def __post_init__(self) -> None:
        require(self.more_trunk_blocks >= 0, "tuning.more-trunk-blocks cannot be negative")
        self.applied_to(DistogramConfig())  # which checks the others

    def applied_to(self, network: DistogramConfig) -> DistogramConfig:
        settings = asdict(self)
        blocks = network.trunk_blocks + settings.pop("more_trunk_blocks")
        del settings["average"], settings["refit_trees"]
        return replace(network, trunk_blocks=blocks, generation=network.generation + 1, **settings)
