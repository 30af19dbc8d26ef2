"""Settings of a contact model, and its presets."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

import tyro

from barnacle.contacts.distogram.config import DistogramConfig, TuningConfig
from barnacle.errors import require
from barnacle.io.families import Family, families_of_split
from barnacle.training.config import IN_OLD_RUNS, TrainingConfig

if TYPE_CHECKING:
    from torch import Tensor

MIN_SEPARATION = 5  # j - i of the closest pair that counts
DEFAULT_CUTOFF = 10.0  # Å
HELIX_MARGIN = 2  # a pair this close to a base pair, in both indices, lies in a helix
REGRESSION_FOLDER = "regression"  # of a run that fine-tunes before it boosts

DISTILLATION_FOLDER = "lessons"  # holds the corpus that the distillation set is drawn from

StopMetric = Literal["loss", "top-l", "f1", "mcc"]


@dataclass(frozen=True)
class FeatureConfig:
    """What is computed for each pair."""

    subsampling: Literal["weighted", "uniform", "diverse"] = "weighted"
    """How rows are chosen: by sequence weight, at random, or greedily for the largest mean Hamming distance."""
    depth: int | None = None
    """Rows in a sample. By default as many as the backbone was trained on."""
    samples: int = 8
    """Row samples whose maps are averaged."""
    maps: Literal["logits", "probabilities"] = "probabilities"
    """Take the row maps before or after the softmax."""
    attention: bool = True
    """The backbone's row maps. Turn them off to see what it adds."""
    covariation: bool = True
    """Mean-field DCA, mutual information, and the share of rows that can form a base pair."""
    folding: bool = True
    """ViennaRNA's base-pair probabilities, for the query and for the alignment."""
    context: bool = True
    """Add each pair's neighbourhood and its columns' profiles. The paper has single pixels only."""
    readout: tyro.conf.Suppress[bool] = True  # whether the backbone's base-pair readout gives the pairing odds

    def __post_init__(self) -> None:
        require(
            self.samples >= 1 and (self.depth is None or self.depth >= 1),
            "samples and depth must be at least 1",
        )

    def for_readout(self, weights: "Tensor") -> Self:
        """A backbone that never learned base pairs still has the constant readout that it began with."""
        return replace(self, readout=self.readout and bool(weights.max() > weights.min()))

    @property
    def heads_only(self) -> Self:
        return replace(self, attention=True, covariation=False, folding=False, context=False)


@dataclass(frozen=True)
class BoostingConfig:
    """XGBoost."""

    booster: Literal["gbtree", "dart"] = "gbtree"
    rounds: int = 1000
    learning_rate: float = 0.1
    max_depth: int = 5
    min_child_weight: float = 20
    gamma: float = 0
    column_sample: float = 0.6
    """For each tree, and again for each level."""
    row_sample: float = 0.8
    row_sampling: Literal["uniform", "gradient_based"] = "uniform"
    tree_dropout: float = 0.1
    """For dart."""
    max_bin: int = 128
    non_contacts_per_residue: int | None = 25
    """Fit on at most this many times L of a family's non-contacts, weighted to stand for all."""
    patience: int = 20
    """Stop after this many rounds without a gain on the held-out families."""
    stop_on: StopMetric = "loss"
    refit: bool = True
    """Then fit that many rounds on all families, the held-out ones too."""

    def __post_init__(self) -> None:
        counts = (
            self.rounds,
            self.max_depth,
            self.patience,
            self.max_bin - 1,
            self.non_contacts_per_residue or 1,
        )
        require(min(counts) >= 1, "rounds, max-depth and patience must be at least 1, and max-bin at least 2")
        shares = (self.column_sample, self.row_sample, self.learning_rate)
        require(min(shares) > 0 and max(shares) <= 1, "samples and learning-rate must be above 0 and at most 1")


@dataclass(frozen=True)
class RegressionConfig:
    """Logistic regression on the row maps, which is also how the backbone is fine-tuned."""

    training: TrainingConfig = field(
        default_factory=lambda: TrainingConfig(
            steps=400, learning_rate=1e-3, warmup_steps=10, optimizer="adam", validate_every=25, patience=5
        )
    )
    loss: Literal["focal", "dice", "cross-entropy"] = "cross-entropy"
    contact_weight: float = 0.5
    """Of a contact in the focal and cross-entropy losses; other pairs get one minus this."""
    focal_gamma: float = 2.0
    stop_on: StopMetric = "loss"
    length: int = 200
    """Longer queries are cropped to this many columns."""

    def __post_init__(self) -> None:
        require(0 < self.contact_weight < 1, "contact-weight must be above 0 and below 1")
        require(
            self.length > MIN_SEPARATION and self.focal_gamma >= 1,
            "length must exceed 5, and focal-gamma be at least 1",
        )


@dataclass(frozen=True)
class ContactsConfig:
    backbone: Path | None = None
    """A run of launch.pretrain, its backbone.safetensors, or inpainting for the shipped one."""
    start: Annotated[str | None, tyro.conf.arg(name="from", metavar="MODEL")] = None
    """Continue this whole contact model instead: shipped, a run of launch.contacts, or its file."""
    families: tuple[Path, ...] = ()
    """Family lists, of which the train split is used, or with --from folders of PDB and mmCIF files. By default the
    lists that barnacle fetch brings."""
    corpus: tuple[Path, ...] = ()
    """Alignments with SS_cons, for the distillation set. By default Rfam, if barnacle fetch has brought it."""
    exclude: tuple[Path, ...] = ()
    """Further family lists. No family of these, of --families or of the benchmark's test set is distilled."""
    model: Literal["xgboost", "regression"] = "xgboost"
    """What turns the maps into contacts."""
    fine_tune: bool = False
    """Train the backbone through the regression. XGBoost then reads the tuned backbone's maps. A network with an
    alignment track trains the backbone anyway, so beside one this changes nothing."""
    folds: int | None = None
    """Cross-validate over this many folds of the train families, instead of making one model."""
    leave_out: tyro.conf.Suppress[tuple[str, ...]] = ()  # the groups that a fold hides
    # Whether groups and folds go by the lists' names alone, and not by sequence.
    as_listed: tyro.conf.Suppress[bool] = field(default=False, metadata={IN_OLD_RUNS: True})
    cutoff: float = DEFAULT_CUTOFF
    """Residues are in contact when heavy atoms are closer than this, in Å."""
    validation_share: float = 0.2
    """Share of the groups of families that is held out for early stopping."""
    seed: int = 0
    features: FeatureConfig = field(default_factory=FeatureConfig)
    refiner: DistogramConfig = field(default_factory=DistogramConfig)
    tuning: TuningConfig = field(default_factory=TuningConfig)
    boosting: BoostingConfig = field(default_factory=BoostingConfig)
    regression: RegressionConfig = field(default_factory=RegressionConfig)

    def __post_init__(self) -> None:
        require(self.cutoff > 0, f"cutoff must be positive, not {self.cutoff}")
        require(0 < self.validation_share < 1, "validation-share must be above 0 and below 1")
        require(self.features.attention or self.features.folding, "features need attention or folding")
        require(self.refiner.folds != 1, "refiner.folds must be 0, or at least 2")
        require(self.seed >= 0, "seed cannot be negative")
        require(self.folds is None or self.folds >= 2, "folds must be at least 2")

    def for_boosting(self, folder: Path) -> Self:
        """With the backbone that the run in `folder` boosts on."""
        return replace(self, backbone=folder / REGRESSION_FOLDER) if self.fine_tune else self


@dataclass(frozen=True)
class EvaluationConfig:
    model: Path
    families: tuple[Path, ...]
    split: str = "test"

    def scored_families(self) -> list[Family]:
        return families_of_split(self.families, self.split)


_NETWORK = DistogramConfig(
    folds=6,
    enough_held_out=50,
    blocks=5,
    routes=0,
    trunk_blocks=6,
    alignment_track=True,
    distances=True,
    hints=True,
    stems=True,
    dropout=0.1,
    epochs=64,
    lessons=10_000,
    lesson_epochs=2,
    batch=4,
    crop=128,
)
# The trees only correct the network, from few families, so they are small.
_CORRECTION = BoostingConfig(max_depth=4, min_child_weight=50, learning_rate=0.05)

PRESETS = {
    "small": ContactsConfig(refiner=_NETWORK, boosting=_CORRECTION),
    # One example at a time would leave a GPU idle.
    "base": ContactsConfig(
        refiner=replace(_NETWORK, pack=16, batch=1), tuning=TuningConfig(pack=4, batch=1), boosting=_CORRECTION
    ),
    "debug": ContactsConfig(
        features=FeatureConfig(samples=1),
        refiner=replace(
            _NETWORK,
            folds=2,
            width=8,
            blocks=3,
            trunk_blocks=2,
            trunk_width=8,
            trunk_heads=1,
            distance_weight=1,
            epochs=8,
            lessons=0,
            batch=2,
            learning_rate=2e-2,
            crop=32,
        ),
        boosting=BoostingConfig(rounds=8, learning_rate=0.4, max_depth=4, min_child_weight=2),
        regression=RegressionConfig(
            TrainingConfig(steps=6, learning_rate=1e-2, warmup_steps=1, optimizer="adam", validate_every=3, patience=2),
            length=64,
        ),
    ),
    "paper": ContactsConfig(
        fine_tune=True,
        regression=RegressionConfig(
            TrainingConfig(
                steps=20_000,
                learning_rate=1e-4,
                warmup_steps=0,
                schedule="constant",
                optimizer="adam",
                gradient_clip=None,
                packs_per_step=1,
                validate_every=50,
                patience=20,
            ),
            loss="focal",
            contact_weight=0.95,
            stop_on="top-l",
            length=399,
        ),
        features=FeatureConfig(subsampling="diverse", depth=50, samples=1, maps="logits").heads_only,
        refiner=DistogramConfig(folds=0),
        boosting=BoostingConfig(
            booster="dart",
            rounds=300,
            learning_rate=1.0,
            max_depth=16,
            min_child_weight=1,
            gamma=0.7,
            column_sample=0.7,
            row_sample=0.9,
            row_sampling="gradient_based",
            max_bin=256,
            non_contacts_per_residue=None,
            patience=20,
            stop_on="top-l",
            refit=False,
        ),
    ),
}
