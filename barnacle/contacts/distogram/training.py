"""Training a distogram network. It is blind to one fold of the families, so the booster never sees a memorised map."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from barnacle.contacts.config import ContactsConfig
from barnacle.contacts.distogram.data import DistogramData, distillation_examples, family_examples, validation_examples
from barnacle.contacts.distogram.examples import distillation_files, family_files
from barnacle.contacts.distogram.network import DistogramNetwork
from barnacle.contacts.distogram.objective import DistogramObjective
from barnacle.contacts.extractor import new_network
from barnacle.contacts.splits import hidden_from_networks
from barnacle.io.tensors import read_tensors, under_prefix, write_tensors
from barnacle.model.storage import TrainedBackbone, backbone_file
from barnacle.training.config import TrainingConfig
from barnacle.training.context import Context
from barnacle.training.journal import CHECKPOINT_FILE, FolderJournal
from barnacle.training.loop import train
from barnacle.training.run_folder import RESULT_FILE, is_finished, pin_inputs, sole_writer, write_json

NETWORK_FILE = "refiner.safetensors"
_VALIDATIONS = 6


def fit_network(config: ContactsConfig, folder: Path, context: Context) -> None:
    """Train this part's network. Its fold is only watched, never used to stop or to choose."""
    assert config.backbone is not None
    torch.manual_seed(config.seed + context.part)
    network = new_network(TrainedBackbone.load(config.backbone), config.features, config.refiner)
    config = _after_earlier_phases(network, network_folder(folder, context.part), config)
    train_network(network, hidden_from_networks(config)[context.part], config, folder, context)


def _after_earlier_phases(network: DistogramNetwork, own: Path, config: ContactsConfig) -> ContactsConfig:
    """Version 0.1 trained a teacher, a student, and then the student at half the rate on the families alone.

    Load the latest of the first two, and return the settings for the training that is left.
    """
    for phase in ("teacher", "student"):
        if (checkpoint := own / phase / CHECKPOINT_FILE).exists():
            stored = under_prefix("model", read_tensors(checkpoint, "checkpoint", dict)[1])
            DistogramObjective(network).load_state_dict(stored)
    if not is_finished(own / "student"):
        return config
    return replace(config, refiner=replace(config.refiner, lessons=0, learning_rate=config.refiner.learning_rate / 2))


def train_network(
    network: DistogramNetwork,
    hidden: list[str],
    config: ContactsConfig,
    folder: Path,
    context: Context,
    teachers: Sequence[DistogramNetwork] = (),
) -> None:
    """On the run's examples, less those of the `hidden` groups. `teachers` label the distillation set."""
    assert config.backbone is not None
    files, settings, own = family_files(config, folder), config.refiner, network_folder(folder, context.part)
    examples = family_examples({family: file for family, file in files.items() if family.group not in hidden})
    if config.as_listed:  # a run of version 0.1, whose checkpoints count their steps with every family weighing one
        examples = [example._replace(weight=1.0) for example in examples]
    watched = validation_examples({family: file for family, file in files.items() if family.group in hidden})
    distilled = distillation_files(config, folder)
    examples += distillation_examples(distilled, settings.lesson_epochs / settings.epochs)
    data = DistogramData(examples, settings, network.longest), DistogramData(watched, None, network.longest)
    steps = max(1, round(settings.epochs * data[0].packs_per_epoch / settings.batch))
    schedule = TrainingConfig(
        steps,
        settings.learning_rate,
        steps // 30,
        weight_decay=settings.weight_decay,
        packs_per_step=settings.batch,
        validate_every=max(1000, -(-steps // _VALIDATIONS)),
        precision=_precision(context.world.device),
        seed=config.seed + context.part,
    )
    eager = replace(context, runtime=replace(context.runtime, compile="off"))  # every pack has its own shape
    if context.world.device.type == "cuda" and context.runtime.backend != "torch":
        for each in (network, *teachers):
            each.fuse_norms(context.world.device)
    labelled = (path for family in files for path in (family.alignment, family.structure))
    sources = (*config.corpus, *config.exclude) if distilled else ()
    with sole_writer(own):
        pin_inputs(own, (backbone_file(config.backbone), *config.families, *labelled, *sources))
        if is_finished(own):
            network.load_state_dict(read_network(folder, context.part)[1])
            return
        with FolderJournal(own, writes=True) as journal:
            progress = train(DistogramObjective(network, teachers), *data, schedule, eager, journal)
        write_tensors(own / NETWORK_FILE, "refiner", hidden, network.state_dict())
        write_json(own / RESULT_FILE, progress.validation)


def _precision(device: torch.device) -> Literal["auto", "bf16"]:
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "auto"


def network_folder(folder: Path, number: int) -> Path:
    return folder / f"refiner-{number}"


def read_network(folder: Path, number: int) -> tuple[list[str], dict[str, Tensor]]:
    """The groups that it never saw, and its weights."""
    return read_tensors(network_folder(folder, number) / NETWORK_FILE, "refiner", list[str])
