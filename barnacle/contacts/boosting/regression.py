"""Logistic regression on the row maps, with one weight a head and no bias. Through it the backbone is fine-tuned."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from barnacle.contacts.boosting.regression_data import UNSCORED, LabelledData
from barnacle.contacts.config import ContactsConfig
from barnacle.contacts.evaluation.metrics import Counts, count_family, pool, stopping_cost, summarise
from barnacle.contacts.extractor import Extractor
from barnacle.contacts.model import ContactCard, ContactModel
from barnacle.contacts.splits import split_families
from barnacle.datasets.splits import identifiers, sketches_of
from barnacle.model.backbone import Backbone
from barnacle.model.packed import Packed
from barnacle.model.pairs import Pairs
from barnacle.model.storage import BACKBONE_FILE, TrainedBackbone, backbone_file
from barnacle.training.context import Context
from barnacle.training.journal import FolderJournal
from barnacle.training.loop import train
from barnacle.training.run_folder import pin_inputs
from barnacle.training.trainer import Objective
from barnacle.weights import CONTACTS_FILE

_MIN_COMPILED_STEPS = 5000  # compiling takes as long as a few thousand eager steps


class RegressionObjective(Objective):
    def __init__(self, backbone: Backbone, config: ContactsConfig) -> None:
        super().__init__()
        self.weights = {"contacts": 1.0}
        self.config, self.softmax = config, config.features.maps == "probabilities"
        self.worth_compiling = self.worth_tuning = config.regression.training.steps >= _MIN_COMPILED_STEPS
        self.backbone = backbone.requires_grad_(config.fine_tune)
        backbone.readout.requires_grad_(False)
        self.head = nn.Parameter(
            torch.zeros(backbone.config.maps) if self.softmax else backbone.readout.flatten().clone()
        )

    def train(self, mode: bool = True) -> "RegressionObjective":
        super().train(mode)
        self.backbone.train(mode and self.config.fine_tune)  # a frozen backbone has no dropout
        return self

    def count_flops(self, inputs: Packed) -> int:
        return (3 if self.config.fine_tune else 1) * self.backbone.count_flops(inputs.packing)

    def forward(self, inputs: Packed, labels: dict[str, Tensor]) -> dict[str, Tensor]:
        latent, logits = self.backbone(inputs, keep_logits=True)
        pairs, maps = Pairs.of(inputs.packing), torch.cat(logits)
        with torch.autocast(maps.device.type, enabled=False):
            scores = self.head @ (pairs.softmax(maps) if self.softmax else maps)
        scores = (scores + scores.gather(0, pairs.transposed())) / 2
        # DistributedDataParallel wants a gradient for the last block's parameters too.
        loss = self._loss(scores, labels["contacts"], pairs, inputs.packing.capacity.families) + 0 * latent.sum()
        sums = {"loss": loss} if self.training else {"loss": loss, **_counts(scores, labels["contacts"], inputs)}
        return {f"contacts/{name}": value for name, value in sums.items()}

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        counts = Counts(*(means[f"contacts/{name}"] for name in Counts._fields))
        cost = stopping_cost(self.config.regression.stop_on, means["loss"], counts)
        scores = {name: value for name, value in summarise(counts).items() if name != "non_helix"}
        return {"loss": means["loss"], **scores, "cost": cost}

    def _loss(self, scores: Tensor, labels: Tensor, pairs: Pairs, families: int) -> Tensor:
        """Summed over families, each of which counts alike."""
        settings, scored, contact = self.config.regression, labels != UNSCORED, labels == 1

        def by_family(values: Tensor) -> Tensor:
            return scores.new_zeros(families + 1).index_add(0, pairs.family, (values * scored).to(scores.dtype))

        if settings.loss == "dice":
            predicted = scores.sigmoid()
            return (1 - (2 * by_family(predicted * contact) + 1) / (by_family(predicted + contact) + 1)).sum()
        log_right = logsigmoid(torch.where(contact, scores, -scores))
        losses = -log_right * torch.where(contact, settings.contact_weight, 1 - settings.contact_weight)
        if settings.loss == "focal":
            losses = losses * (1 - log_right.exp()) ** settings.focal_gamma
        return (by_family(losses) / by_family(scored).clamp_min(1)).sum()


def _counts(scores: Tensor, labels: Tensor, inputs: Packed) -> dict[str, Tensor]:
    families = []
    for probabilities, truth in zip(
        *(inputs.packing.split_maps(x.cpu()) for x in (scores.sigmoid(), labels)), strict=True
    ):
        scored = truth != UNSCORED
        families.append(count_family(probabilities[scored].numpy(), (truth[scored] == 1).numpy(), len(truth) - 1))
    return {name: torch.tensor(value) for name, value in pool(families)._asdict().items()}


def fit_regression(config: ContactsConfig, folder: Path, context: Context) -> dict[str, float]:
    """Leaves a contact model, and the backbone as it ended up. Returns the metrics of the held-out families."""
    assert config.backbone is not None
    training, validation = split_families(config)
    if context.world.leads:
        files = (path for family in training + validation for path in (family.alignment, family.structure))
        pin_inputs(folder, (backbone_file(config.backbone), *config.families, *files))
    context.world.wait()
    backbone = TrainedBackbone.load(config.backbone)
    objective = RegressionObjective(backbone.network, config).train()
    data = (LabelledData.read(families, config, backbone.card) for families in (training, validation))
    with FolderJournal(folder, writes=context.world.leads) as journal:
        progress = train(objective, next(data), next(data), config.regression.training, context, journal)
    if context.world.leads:
        families, sketches = identifiers(training + validation), sketches_of(training + validation)
        if config.fine_tune:
            met = {name: tuple(sorted({*getattr(backbone.card, name), *families})) for name in ("seen", "taught")}
            backbone = replace(backbone, card=replace(backbone.card, seen=met["seen"], taught=met["taught"]))
            if not objective.softmax:  # the weighted sum of logits that means most is now this one
                backbone.network.readout.data.copy_(objective.head.data.view_as(backbone.network.readout))
        backbone.save(folder / BACKBONE_FILE)
        card = ContactCard(backbone.card, config.features.heads_only, config.cutoff, families, sketches=sketches)
        model = ContactModel(card, Extractor(backbone, card.features), objective.head.detach().cpu())
        model.save(folder / CONTACTS_FILE)
    return progress.validation
