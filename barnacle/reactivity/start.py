"""What a reactivity run builds on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch

from barnacle.display import say
from barnacle.folding.network import FoldingNetwork
from barnacle.folding.storage import load_folding
from barnacle.model.backbone import Backbone
from barnacle.model.storage import TrainedBackbone, backbone_file, model_file
from barnacle.reactivity.config import MODEL_FILE, ReactivityConfig
from barnacle.reactivity.model import ReactivityModel
from barnacle.weights import FOLDING_FILE, GUIDE_BACKBONE
from barnacle_kernels import Backend


@dataclass(frozen=True)
class Start:
    """A folding network or a backbone for base-pair priors, and in fine-tuning the model that holds it."""

    folding: FoldingNetwork | None = None
    backbone: TrainedBackbone | None = None
    model: ReactivityModel | None = None
    file: Path | None = None

    @classmethod
    def of(cls, config: ReactivityConfig, device: torch.device, backend: Backend) -> Self:
        if config.start_from:
            path = model_file(config.start_from, MODEL_FILE)
            model = ReactivityModel.load(path, device, backend)
            return cls(model.folding, model.backbone, model, path)
        if config.reads_folding_network:
            path = model_file(config.folding.network, FOLDING_FILE)
            return cls(folding=load_folding(path, device), file=path)
        if config.encoder.plain or config.guide == "folding":
            return cls()
        path = backbone_file(config.backbone or GUIDE_BACKBONE)
        backbone = TrainedBackbone.load(path)
        if not (backbone.card.taught or config.data.first_version):  # its readout is as it was initialised
            say(f"{path} was never taught base pairs, so the priors come from folding alone")
            return cls()
        return cls(backbone=backbone.on(device, backend), file=path)

    @property
    def guide(self) -> FoldingNetwork | Backbone | None:
        return self.backbone.network if self.backbone else self.folding

    def applied_to(self, config: ReactivityConfig) -> ReactivityConfig:
        return replace(config, encoder=self.model.card.encoder) if self.model else config
