"""The distogram network's losses."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from barnacle.contacts.distogram.crop import Crop
from barnacle.contacts.distogram.network import BASE_PAIR, HELIX, THRESHOLDS, DistogramNetwork
from barnacle.contacts.evaluation.metrics import Counts, count_family, summarise
from barnacle.training.trainer import Objective

UNRESOLVED = -100  # the class that cross_entropy ignores
_LOSS_WEIGHTS = (0.5, 0.1, 0.1, 0.1, 0.1, 0.1, 1.0, 2.0)  # of the OUTPUTS; base pairs are few, so they weigh more
# Of the distances' weight. A network's own only keep it from forgetting, and those of others teach it.
_OWN_DISTANCES, _TEACHERS_DISTANCES = 1 / 6, 1 / 2


class DistogramObjective(Objective):
    """An example without a 3D structure is labelled by a teacher that is given the consensus base pairs as a hint.
    The student has to find them.

    Each pack draws one of the `teachers`. Losses are linear in the labels, so the student learns their mean at the
    cost of one. Without any, the teacher is the network itself, without dropout.
    """

    loss_weights: Tensor
    worth_tuning = False  # nearly every pack has a size class of its own

    def __init__(self, network: DistogramNetwork, teachers: Sequence[DistogramNetwork] = ()) -> None:
        super().__init__()
        self.weights, self.refiner = {"bins": 1.0}, network  # named as in stored checkpoints
        self.teachers = tuple(teachers)  # not submodules: they are neither trained nor stored
        self.register_buffer("loss_weights", torch.tensor(_LOSS_WEIGHTS), persistent=False)

    def forward(self, inputs: Crop, labels: dict[str, Tensor]) -> dict[str, Tensor]:
        """`inputs` and `labels` are stacked, and all have a 3D structure or none. In validation there is one."""
        network, scored = self.refiner, labels["scored"]
        shift = int(torch.randint(2, ())) if self.training else 0
        # The student goes first, since autocast would otherwise cache the weights without their gradients.
        logits, state, _ = network(inputs, shift)
        pairs = torch.stack([labels["helix"], labels["base_pairs"], labels["base_pairs"]], 1).float()
        bins: Tensor | None
        if "within" in labels:
            targets, bins = torch.cat([labels["within"], pairs], 1), labels["bins"].flatten()
        else:
            targets, bins = self._teacher(inputs, labels, logits, pairs, 1 - shift)
        losses = (binary_cross_entropy_with_logits(logits, targets, reduction="none") * scored[:, None]).sum((0, 2, 3))
        loss = (losses * self.loss_weights).sum() / inputs.size  # contacts grow with the length, not its square
        sums = {"distances": torch.zeros_like(loss)}
        if network.config.distances:
            predicted = network.distance_logits(state, *labels["pairs"].unbind(1)).flatten(0, 1).float()
            if bins is None:  # every parameter needs a gradient
                bins = predicted.detach().softmax(1)
            sums["distances"] = cross_entropy(predicted, bins, reduction="none").mean() * len(scored)
        share = 1 if "within" in labels else _TEACHERS_DISTANCES if self.teachers else _OWN_DISTANCES
        sums["loss"] = loss + share * network.config.distance_weight * sums["distances"]
        if not self.training:
            shown = (logits[:, 0].sigmoid(), labels["within"][:, 0], labels["helix"])
            scores, truth, helix = (x[scored].cpu().numpy() for x in shown)
            counts = count_family(scores, truth, inputs.size, helix)
            sums |= {name: torch.tensor(value) for name, value in counts._asdict().items()}
        return {f"bins/{name}": value for name, value in sums.items()}

    @torch.no_grad()
    def _teacher(
        self, inputs: Crop, labels: dict[str, Tensor], student: Tensor, pairs: Tensor, shift: int
    ) -> tuple[Tensor, Tensor | None]:
        """Targets for the OUTPUTS, and for the distance bins."""
        network = self.teachers[int(torch.randint(len(self.teachers), ()))] if self.teachers else self.refiner
        if not network.config.hints:  # then there is no teacher, and only the base pairs are learned
            return torch.cat([student[:, : len(THRESHOLDS)].sigmoid(), pairs], 1), None
        logits, state, _ = network.eval()(replace(inputs, hint=labels["base_pairs"]), shift)
        self.refiner.train()
        targets = logits.sigmoid()
        # A consensus lacks the pairs that only some members form, so the teacher may add to it.
        taught = torch.stack([targets[:, output] for output in (HELIX, BASE_PAIR, BASE_PAIR)], 1)
        targets[:, HELIX:] = torch.maximum(taught, pairs)
        if not network.config.distances:
            return targets, None
        return targets, network.distance_logits(state, *labels["pairs"].unbind(1)).flatten(0, 1).float().softmax(1)

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        scores = summarise(Counts(*(means[f"bins/{name}"] for name in Counts._fields)))
        shown = {name: scores[name] for name in ("top_l_micro", "mcc", "ap", "non_helix")}
        return {"loss": means["loss"], "distances": means["bins/distances"], **shown, "cost": means["loss"]}
