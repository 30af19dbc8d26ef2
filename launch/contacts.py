"""Fit a contact model on a backbone: train the distogram network, extract features into shards, and boost."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from barnacle.contacts.config import DISTILLATION_FOLDER, PRESETS, REGRESSION_FOLDER, ContactsConfig
from barnacle.contacts.distogram.config import DistogramConfig, TuningConfig
from barnacle.contacts.splits import boosting_families, distillation_size, hidden_from_networks, run_families
from barnacle.datasets.public import RFAM, found
from barnacle.errors import require
from barnacle.weights import CONTACTS_FILE, SHIPPED_CONTACTS, resolve_model_name
from launch import defaults
from launch.command import Command
from launch.plan import TrainingPlan
from launch.stage import SUMMARY, Needs, Stage

if TYPE_CHECKING:
    from barnacle.contacts.distogram.network import DistogramNetwork
    from barnacle.model.storage import TrainedBackbone

_FAMILIES_PER_PART = 25  # fewer would not repay a job's start
_SAMPLES_PER_PART = 1000
_MAX_PARTS = 64
_NETWORKS_PER_GPU = 4  # one process cannot launch such small kernels fast enough to fill a card

_READING = Needs(gpu=False, minutes=120, gigabytes=16)
_EXTRACTING = Needs(minutes=120, gigabytes=32)
_FITTING = Needs(minutes=240, gigabytes=32)
_BOOSTING = Needs(minutes=240)  # its pages are held in the host's memory


def resolve(config: ContactsConfig, rehearsal: bool) -> ContactsConfig:
    if not config.start:
        return with_default_data(replace(config, backbone=config.backbone or defaults.backbone(rehearsal)), rehearsal)
    model = SHIPPED_CONTACTS if config.start == "shipped" else resolve_model_name(Path(config.start))
    model = model / CONTACTS_FILE if model.is_dir() else model
    other_backbone = config.backbone and config.backbone.resolve() != model.resolve()  # a stored run has the model's
    require(
        not (other_backbone or config.folds or config.fine_tune or config.model != "xgboost"),
        "--from continues a whole model, so it goes without --backbone, --folds, --fine-tune or --model",
    )
    return with_default_data(replace(config, backbone=model), rehearsal)


def with_default_data(config: ContactsConfig, rehearsal: bool) -> ContactsConfig:
    end_to_end = config.model == "xgboost" and config.refiner.folds and config.refiner.alignment_track
    return replace(
        config,
        fine_tune=config.fine_tune and not end_to_end,
        families=config.families or defaults.families(rehearsal),
        corpus=config.corpus or found(RFAM),
        exclude=defaults.excluded(*config.exclude),
    )


def family_lists(config: ContactsConfig) -> tuple[Path, ...]:
    return tuple(path for path in (*config.families, *config.exclude) if not (config.start and path.is_dir()))


def stages(config: ContactsConfig, folder: Path) -> list[Stage]:
    def alone(name: str, function: str, parts: int | None, needs: Needs) -> Stage:
        return Stage(name, f"barnacle.contacts.{function}", config, folder, distributed=False, parts=parts, needs=needs)

    if config.start:
        return [alone("continue", "continuation:continue_model", None, _FITTING)]
    chain = []
    if networks := len(hidden_from_networks(config)):
        if samples := distillation_size(config):
            reading = alone("corpus", "distogram.distillation:write_distillation_corpus", None, _READING)
            chain.append(replace(reading, folder=folder / DISTILLATION_FOLDER))
        parts = _parts(len(run_families(config)), samples)
        # Only a frozen backbone's maps need a GPU. Folding and covariation need many cores.
        writing = replace(_EXTRACTING, gpu=not config.refiner.alignment_track)
        chain.append(alone("examples", "distogram.examples:write_examples", parts, writing))
        training_networks = alone("network", "distogram.training:fit_network", networks, _FITTING)
        chain.append(replace(training_networks, parts_per_gpu=_NETWORKS_PER_GPU))
    extracting = alone("extract", "stages:extract", _parts(len(boosting_families(config))), _EXTRACTING)
    if config.folds:
        if config.model == "xgboost" and not config.fine_tune:  # then the folds share their shards
            chain.append(extracting)
        chain.append(alone("fold", "evaluation.cross_validation:run_fold", config.folds, _BOOSTING))
        return [*chain, alone("summarise", "evaluation.cross_validation:summarise_folds", None, SUMMARY)]
    training = config.regression.training
    tuning = Stage(
        "regression",
        "barnacle.contacts.boosting.regression:fit_regression",
        config,
        folder,
        cpu_ranks=training.packs_per_step,
        needs=Needs.of_training(training.steps),
    )
    if config.model == "regression":
        return [tuning]
    if config.fine_tune:
        chain.append(replace(tuning, folder=folder / REGRESSION_FOLDER))
    tuned = config.for_boosting(folder)
    boosting = Stage("boost", "barnacle.contacts.stages:fit_booster", tuned, folder, needs=_BOOSTING)
    return [*chain, replace(extracting, config=tuned), boosting]


def plan_training(config: ContactsConfig) -> dict[str, TrainingPlan]:
    from barnacle.model.storage import TrainedBackbone

    if config.start:
        from barnacle.contacts.model import ContactModel

        networks = ContactModel.load(config.backbone).extractor.networks
        return {"continue": _plan_network(networks[0], config.tuning)} if networks else {}
    return plan_on_backbone(config, TrainedBackbone.load(config.backbone))


def plan_on_backbone(config: ContactsConfig, backbone: "TrainedBackbone") -> dict[str, TrainingPlan]:
    from barnacle.contacts.extractor import new_network

    return {
        "network": _plan_network(new_network(backbone, config.features, config.refiner), config.refiner),
        "regression": TrainingPlan(backbone.network, config.regression.training),
    }


def _plan_network(network: "DistogramNetwork", config: DistogramConfig | TuningConfig) -> TrainingPlan:
    epochs = f"{config.epochs} epochs in steps of {config.batch * config.pack} examples"
    return TrainingPlan(network, f"{epochs} on 1 rank, learning rate {config.learning_rate:.3g}")


def _parts(families: int, samples: int = 0) -> int:
    return min(_MAX_PARTS, max(1, families // _FAMILIES_PER_PART + samples // _SAMPLES_PER_PART))


COMMAND = Command(
    "contacts",
    __doc__,
    PRESETS,
    resolve,
    stages,
    common=("backbone", "start", "families", "model", "fine_tune", "folds"),
    family_lists=family_lists,
    plan_training=plan_training,
)

if __name__ == "__main__":
    COMMAND.main()
