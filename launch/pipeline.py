"""From alignments to a scored contact model: pre-training, fine-tuning, extraction, boosting and evaluation."""

from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from barnacle.contacts import config as contact_settings
from barnacle.contacts.config import ContactsConfig, EvaluationConfig
from barnacle.display import say
from barnacle.errors import require
from barnacle.pretrain import config as pretrain_settings
from barnacle.pretrain.config import PretrainConfig
from barnacle.training import run_folder
from launch import contacts, defaults, pretrain
from launch.command import Command
from launch.plan import TrainingPlan
from launch.settings import Difference
from launch.stage import Needs, Stage

_BACKBONE, _MODEL, _EVALUATION = "pretrain", "contacts", "evaluation"  # the run's sub-folders


@dataclass(frozen=True)
class PipelineConfig:
    pretrain: PretrainConfig
    contacts: ContactsConfig
    evaluate: bool = True
    """Score the finished model on the lists' test families."""


def resolve(config: PipelineConfig, rehearsal: bool) -> PipelineConfig:
    given = config.contacts.backbone or config.contacts.start
    require(not given, "a pipeline trains its own backbone; to give one, use launch.contacts")
    require(not config.contacts.folds, "cross-validation leaves no model to evaluate; use launch.contacts")
    training = pretrain.resolve(config.pretrain, rehearsal)
    fitting = contacts.with_default_data(config.contacts, rehearsal)
    # Neither the backbone nor the distillation set may hold what the contact model is tested on.
    exclude = defaults.excluded(*training.exclude, *fitting.families)
    fitting = replace(fitting, exclude=defaults.excluded(*exclude, *fitting.exclude))
    return replace(config, pretrain=replace(training, exclude=exclude), contacts=fitting)


def stages(config: PipelineConfig, folder: Path) -> list[Stage]:
    backbone = folder / _BACKBONE
    return pretrain.stages(config.pretrain, backbone) + downstream_stages(config, backbone, folder)


def downstream_stages(config: PipelineConfig, backbone: Path, folder: Path) -> list[Stage]:
    model = folder / _MODEL
    chain = contacts.stages(replace(config.contacts, backbone=backbone), model)
    if config.evaluate:
        evaluation = EvaluationConfig(model, config.contacts.families)
        evaluation.scored_families()  # a list without test families fails now, not after the training
        function, needs = "barnacle.contacts.stages:evaluate_model", Needs(minutes=120, gigabytes=32)
        chain.append(Stage("evaluate", function, evaluation, folder / _EVALUATION, distributed=False, needs=needs))
    return chain


def plan_training(config: PipelineConfig) -> dict[str, TrainingPlan]:
    from barnacle.model.backbone import Backbone
    from barnacle.model.storage import BackboneCard, TrainedBackbone

    card = BackboneCard(config.pretrain.backbone, config.pretrain.sampling.depth, (), ())
    backbone = TrainedBackbone(card, Backbone(card.config))
    return pretrain.plan_training(config.pretrain) | contacts.plan_on_backbone(config.contacts, backbone)


def on_growth(growth: list[Difference], folder: Path) -> list[Path]:
    """A backbone that trains on needs a new contact model. The one that was fitted on it before is kept aside."""
    if all(change.key[0] != "pretrain" for change in growth):
        return [folder / _BACKBONE]
    if run_folder.holds_work(folder / _MODEL):
        aside = next(path for number in count(1) if not (path := folder / f"earlier-{number}").exists())
        aside.mkdir()
        for name in (_EVALUATION, _MODEL):
            if (folder / name).exists():
                (folder / name).rename(aside / name)
        say(f"the contact model of the shorter pre-training is now in {aside}")
    return []


PRESETS = {
    name: PipelineConfig(training, contact_settings.PRESETS[name])
    for name, training in pretrain_settings.PRESETS.items()
}
COMMAND = Command(
    "pipeline",
    __doc__,
    PRESETS,
    resolve,
    stages,
    common=("pretrain.corpus", "pretrain.training.steps", "contacts.families", "contacts.model", "contacts.fine_tune"),
    family_lists=lambda config: (*config.pretrain.exclude, *contacts.family_lists(config.contacts)),
    on_growth=on_growth,
    plan_training=plan_training,
)

if __name__ == "__main__":
    COMMAND.main()
