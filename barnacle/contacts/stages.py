"""The stages that make a contact model from trained networks: extraction, boosting and evaluation."""

from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Any

import xgboost

from barnacle.contacts.boosting.shards import Shard, write_shard
from barnacle.contacts.boosting.trees import BoostingProgress, boost
from barnacle.contacts.cached import Job, family_recipe, planner, write_missing
from barnacle.contacts.config import ContactsConfig, EvaluationConfig
from barnacle.contacts.distogram.distillation import distilled_families
from barnacle.contacts.distogram.training import NETWORK_FILE, network_folder, read_network
from barnacle.contacts.evaluation.scoring import PAPER_SET, model_method, print_summary, score_families, summary
from barnacle.contacts.extractor import Extractor
from barnacle.contacts.model import ContactCard, ContactModel
from barnacle.contacts.splits import distillation_size, hidden_from_networks, run_families, split_families
from barnacle.datasets.splits import identifiers, sketches_of
from barnacle.io.alignments import read_alignment
from barnacle.io.families import Family
from barnacle.io.files import digest
from barnacle.model.storage import TrainedBackbone
from barnacle.training.context import Context
from barnacle.weights import CONTACTS_FILE

SHARD_FOLDER = "shards"


class Networks:
    """A run's backbone and distogram networks. A family's features come from the networks that never saw it."""

    def __init__(self, config: ContactsConfig, folder: Path, context: Context) -> None:
        assert config.backbone is not None
        self.config, self.folder = config, folder
        backbone = TrainedBackbone.load(config.backbone).on(context.world.device, context.runtime.backend)
        stored = [read_network(folder, number) for number in range(len(hidden_from_networks(config)))]
        self.hidden = [hidden for hidden, _ in stored]  # from each network
        features = config.features.for_readout(backbone.network.readout)
        self.all = Extractor.assemble(backbone, features, config.refiner, [weights for _, weights in stored])

    def blind_to(self, family: Family) -> Extractor:
        return replace(self.all, networks=tuple(compress(self.all.networks, self._are_blind_to(family))))

    def recipe(self, family: Family) -> object:
        """What tells the networks that read the family from any others."""
        return " ".join(compress(self._digests, self._are_blind_to(family))) or []

    def _are_blind_to(self, family: Family) -> list[bool]:
        return [family.group in hidden for hidden in self.hidden]

    @cached_property
    def _digests(self) -> list[str]:
        return [digest(network_folder(self.folder, number) / NETWORK_FILE) for number in range(len(self.hidden))]

    def shard_jobs(self, families: list[Family]) -> list[Job]:
        """A network that reads alignments itself is also calibrated on queries alone, as many users bring them."""
        plan, jobs = planner(self.config, self.folder / SHARD_FOLDER), list[Job]()
        for family in families:
            recipe = family_recipe(family) | {"network": self.recipe(family)}
            for depth in (None, 1) if self.all.end_to_end and read_alignment(family.alignment).depth > 1 else (None,):
                fill = partial(write_shard, self.blind_to(family), family, depth, self.config.cutoff)
                jobs.append((plan(recipe | {"depth": depth}), fill))
        return jobs


def extract(config: ContactsConfig, folder: Path, context: Context) -> None:
    """Write this part's missing shards."""
    training, validation = split_families(config)
    share = (training + validation)[context.part :: context.parts]
    write_missing(Networks(config, folder, context).shard_jobs(share), context)


def fit_trees(
    networks: Networks, config: ContactsConfig, folder: Path, context: Context
) -> tuple[xgboost.Booster, BoostingProgress]:
    world, jobs = context.world, [networks.shard_jobs(side) for side in split_families(config)]
    write_missing((jobs[0] + jobs[1])[world.rank :: world.size], context)
    training, validation = ([Shard(file.path, file.recipe) for file, _ in side] for side in jobs)
    fit = partial(boost, seed=config.seed, context=context, residual=networks.all.end_to_end)
    booster, progress = fit(training, validation, config.boosting, checkpoint=folder / "boosting.safetensors")
    if config.boosting.refit:
        settled = replace(config.boosting, rounds=progress.best_rounds)
        booster, _ = fit(training + validation, [], settled, checkpoint=folder / "refit.safetensors")
    return booster, progress


def fit_booster(
    config: ContactsConfig, folder: Path, context: Context, networks: Networks | None = None
) -> dict[str, float]:
    """Returns the metrics of the held-out families."""
    families, networks = split_families(config), networks or Networks(config, folder, context)
    extractor, (booster, progress) = networks.all, fit_trees(networks, config, folder, context)
    if context.world.leads:
        met = run_families(config) if extractor.networks else families[0] + families[1]
        card = ContactCard(
            extractor.backbone.card,
            extractor.config,
            config.cutoff,
            identifiers(met),
            replace(config.refiner, folds=len(extractor.networks), members=1),
            distilled_families(networks.folder) if extractor.networks and distillation_size(config) else (),
            sketches_of(met),
            residual=extractor.end_to_end,
        )
        ContactModel(card, extractor, booster).save(folder / CONTACTS_FILE)
    return progress.validation | {"trees": progress.best_rounds}


def evaluate_model(config: EvaluationConfig, folder: Path, context: Context) -> dict[str, Any]:
    """Metrics are named test.*, apart from those that a sweep may choose by."""
    from barnacle.contacts.evaluation.report import write_report

    model = ContactModel.load(config.model, context.world.device, context.runtime.backend)
    families, method = config.scored_families(), model_method(config.model.name, model)
    scored = {method.name: list(score_families(families, method, model.card.cutoff))}
    results = summary(scored[method.name])
    print_summary(method, families, results)
    write_report(folder / "report.html", [method], scored)
    headline = results["sets"].get(PAPER_SET, results["sets"]["all"])
    return {f"test.{name}": value for name, value in headline.items() if name != "intervals"} | {"test": results}
