"""Continuing a whole contact model on more structures, and keeping the result only if it is better."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from barnacle.contacts.config import DISTILLATION_FOLDER, ContactsConfig
from barnacle.contacts.distogram.distillation import distilled_families, write_distillation_corpus
from barnacle.contacts.distogram.examples import write_examples
from barnacle.contacts.distogram.training import train_network
from barnacle.contacts.evaluation.metrics import pool, summarise
from barnacle.contacts.evaluation.scoring import HEADLINE, model_method, score_families
from barnacle.contacts.extractor import Extractor
from barnacle.contacts.model import ContactModel
from barnacle.contacts.splits import distillation_size, last_folds, network_folds, run_families
from barnacle.contacts.stages import Networks, fit_trees
from barnacle.datasets.splits import identifiers, sketches_of
from barnacle.datasets.structure_folder import list_structures
from barnacle.display import print_table, say
from barnacle.errors import require
from barnacle.io.families import Family
from barnacle.training.context import Context
from barnacle.weights import CONTACTS_FILE


class _AllBlind(Networks):
    """Networks that were all kept from one fold, so that its families are read as a user's will be."""

    def __init__(self, extractor: Extractor, config: ContactsConfig, folder: Path, context: Context) -> None:
        super().__init__(config, folder, context)
        self.all = extractor

    def blind_to(self, family: Family) -> Extractor:
        return self.all

    def recipe(self, family: Family) -> object:
        return [super().recipe(family), len(self.all.networks)]


def continue_model(config: ContactsConfig, folder: Path, context: Context) -> dict[str, Any]:
    """`config.backbone` is the model's file. By default its trees stay, since they only calibrate the networks."""
    before = ContactModel.load(config.backbone, context.world.device, context.runtime.backend)
    require(before.extractor.networks, f"{config.backbone}: it has no distogram network to continue; use --fine-tune")
    enough, config = config.refiner.enough_held_out, _with_settings_of(before, config, folder)
    families = run_families(config)
    wanted = min(enough or len(families), round(config.validation_share * len(families)))
    hidden = [group for fold in last_folds(config, max(1, wanted)) for group in fold]
    held_out = [family for family in families if family.group in hidden]
    learned = [family for family in families if family.group not in hidden]
    require(learned, "no chain is left to train on; lower --validation-share")
    require(
        not config.tuning.refit_trees or network_folds(config) == [hidden],
        f"--tuning.refit-trees needs one fold that holds out {enough or 'enough'} chains",
    )
    if distillation_size(config):
        write_distillation_corpus(config, folder / DISTILLATION_FOLDER, context)
    write_examples(config, folder, context)
    networks = deepcopy(before.extractor.networks)
    torch.manual_seed(config.seed)
    for number, network in enumerate(networks):
        network.grow_to(config.refiner)
        train_network(network.train(), hidden, config, folder, replace(context, part=number), before.extractor.networks)
        network.eval()
    if config.tuning.average:
        networks += deepcopy(before.extractor.networks)
        for network in networks:
            network.grow_to(config.refiner)
            network.eval()
    extractor = replace(before.extractor, networks=networks)
    distilled = distilled_families(folder) if distillation_size(config) else ()
    card = replace(
        before.card,
        refiner=replace(config.refiner, folds=len(networks)),
        families=tuple(sorted({*before.card.families, *identifiers(families)})),
        sketches=tuple(dict.fromkeys((*before.card.sketches, *sketches_of(families)))),
        lessons=tuple(sorted({*before.card.lessons, *distilled})),
    )
    head = before.head
    if config.tuning.refit_trees:
        head, _ = fit_trees(_AllBlind(extractor, config, folder, context), config, folder, context)
    models = {"before": before, "after": ContactModel(card, extractor, head)}
    scores = {
        name: summarise(
            pool([each.counts for each in score_families(held_out, model_method(name, model), card.cutoff)])
        )
        for name, model in models.items()
    }
    kept = "after" if scores["after"]["ap"] > scores["before"]["ap"] else "before"
    rows = [[name, *(values[metric] for metric in HEADLINE)] for name, values in scores.items()]
    print_table([f"{len(held_out)} held-out chains", *HEADLINE.values()], rows)
    say("keeping the continued model" if kept == "after" else "it got no better, so the model is kept as it was")
    models[kept].save(folder / CONTACTS_FILE)
    return scores[kept] | scores | {"cost": -scores[kept]["ap"], "kept": kept, "held_out": [f.name for f in held_out]}


def _with_settings_of(model: ContactModel, config: ContactsConfig, folder: Path) -> ContactsConfig:
    """The model's architecture and features, the run's own schedule, and a list in place of each folder."""
    require(
        model.card.refiner.trunk_blocks or not config.tuning.more_trunk_blocks,
        f"{config.backbone}: its network has no trunk for --tuning.more-trunk-blocks to deepen",
    )
    lists = tuple(
        list_structures(path, folder / f"families-{number}") if path.is_dir() else path
        for number, path in enumerate(config.families)
    )
    network = replace(config.tuning.applied_to(model.card.refiner), folds=max(2, config.refiner.folds))
    return replace(config, families=lists, features=model.card.features, cutoff=model.card.cutoff, refiner=network)
