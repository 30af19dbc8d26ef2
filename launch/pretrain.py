"""Pre-train the MSA transformer on alignments."""

from dataclasses import replace
from pathlib import Path

from barnacle.errors import require
from barnacle.model.config import BackboneConfig
from barnacle.pretrain.config import PRESETS, PretrainConfig
from launch import defaults
from launch.command import Command
from launch.plan import TrainingPlan
from launch.stage import Needs, Stage


def resolve(config: PretrainConfig, rehearsal: bool) -> PretrainConfig:
    corpus = config.corpus or defaults.corpus(rehearsal)
    backbone = _read_start_architecture(config) if config.start_from else config.backbone
    return replace(config, backbone=backbone, corpus=corpus, exclude=defaults.excluded(*config.exclude))


def _read_start_architecture(config: PretrainConfig) -> BackboneConfig:
    """Return the architecture of `config.start_from` with the run's dropout. Options cannot change the rest."""
    from barnacle.model.storage import TrainedBackbone

    architecture = replace(TrainedBackbone.load(config.start_from).card.config, dropout=config.backbone.dropout)
    # Options are applied to a preset, so the fields that differ from the nearest one were given.
    conflicts = min(
        (
            [
                f"--backbone.{name.replace('_', '-')} is {value}, but it has {getattr(architecture, name)}"
                for name, value in vars(config.backbone).items()
                if value not in (getattr(preset.backbone, name), getattr(architecture, name))
            ]
            for preset in PRESETS.values()
        ),
        key=len,
    )
    require(not conflicts, f"{config.start_from}: a warm start keeps its architecture ({'; '.join(conflicts)})")
    return architecture


def plan_training(config: PretrainConfig) -> dict[str, TrainingPlan]:
    import torch

    from barnacle.model.backbone import Backbone

    with torch.device("meta"):
        return {"pretrain": TrainingPlan(Backbone(config.backbone), config.training)}


def stages(config: PretrainConfig, folder: Path) -> list[Stage]:
    ranks, needs = config.training.packs_per_step, Needs.of_training(config.training.steps)
    return [Stage("pretrain", "barnacle.pretrain.run:pretrain", config, folder, cpu_ranks=ranks, needs=needs)]


COMMAND = Command(
    "pretrain",
    __doc__,
    PRESETS,
    resolve,
    stages,
    common=("corpus", "exclude", "start_from", "training.steps", "training.learning_rate", "training.seed"),
    family_lists=lambda config: config.exclude,
    plan_training=plan_training,
    aliases={"--from": "--start-from"},
)

if __name__ == "__main__":
    COMMAND.main()
