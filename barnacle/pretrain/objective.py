"""The backbone with a head for each task."""

import torch
from torch import Tensor, nn

from barnacle.model.backbone import PRIOR_LOGIT, Backbone
from barnacle.model.packed import Packed
from barnacle.pretrain import base_pairs, contrastive
from barnacle.pretrain.config import PretrainConfig
from barnacle.pretrain.sample import classification_sums
from barnacle.rna.alphabet import LETTERS
from barnacle.training.trainer import Objective
from barnacle.training.world import World


class PretrainObjective(Objective):
    def __init__(self, config: PretrainConfig, world: World) -> None:
        super().__init__()
        self.weights, self.temperature, self.world = config.weights, config.contrastive.temperature, world
        self.backbone = Backbone(config.backbone)
        classes = {"inpainting": len(LETTERS), "jigsaw": config.jigsaw.permutations, "bootstrapping": 2}
        self.classifiers = nn.ModuleDict(
            {task: nn.Linear(config.backbone.width, count) for task, count in classes.items() if task in self.weights}
        )
        if "contrastive" in self.weights:
            self.projection = nn.Linear(config.backbone.width, config.backbone.width)
        pairs = "base_pairs" in self.weights
        self.pair_prior = nn.Parameter(torch.tensor(PRIOR_LOGIT), requires_grad=pairs)
        self.backbone.readout.requires_grad_(pairs)

    def count_flops(self, inputs: Packed) -> int:
        return 3 * self.backbone.count_flops(inputs.packing)  # the backward pass has two products for each

    def forward(self, inputs: Packed, labels: dict[str, Tensor]) -> dict[str, Tensor]:
        latent, logits = self.backbone(inputs, keep_logits="base_pairs" in self.weights)
        tasks = {task: classification_sums(head(latent), labels[task]) for task, head in self.classifiers.items()}
        if "contrastive" in self.weights:
            vectors = self.projection(latent[labels["row_starts"]])
            tasks["contrastive"] = contrastive.sums(vectors, labels["row_families"], self.temperature, self.world)
        if "base_pairs" in self.weights:
            scores = self.backbone.pairing(logits, inputs.packing) + self.pair_prior
            if not tasks:  # DistributedDataParallel wants a gradient for the last block's parameters too
                scores = scores + 0 * latent.sum()
            tasks["base_pairs"] = base_pairs.sums(scores, labels["base_pairs"])
        return {f"{task}/{name}": value for task, sums in tasks.items() for name, value in sums.items()}
