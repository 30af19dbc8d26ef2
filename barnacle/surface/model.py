"""A backbone with a regression and a booster that read surface area from its latent vectors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
import xgboost
from numpy.typing import NDArray

from barnacle.contacts.model import booster_from_tensor, booster_to_tensor
from barnacle.hardware.threads import on_idle_cores
from barnacle.io.tensors import read_tensors, under_prefix, with_prefix, write_model
from barnacle.model.inference import embed
from barnacle.model.precision import exact_fp32
from barnacle.model.storage import BackboneCard, TrainedBackbone, model_file
from barnacle.rna.alignment import Alignment
from barnacle.rna.rows import Pool, row_samples
from barnacle_kernels import Backend

SURFACE_FILE = "surface.safetensors"


@on_idle_cores()
@exact_fp32()
def query_latents(backbone: TrainedBackbone, alignment: Alignment) -> NDArray[np.float32]:
    """[length, width]."""
    samples = row_samples(alignment.tokens, Pool.of(alignment.tokens), "weighted", backbone.card.depth, 1)
    return embed(backbone.network, samples, softmax=False).latent[0].cpu().numpy()


@dataclass(frozen=True)
class SurfaceModel:
    backbone: TrainedBackbone
    per_base: NDArray  # the mean area of each token
    regression: NDArray  # a weight for each channel, then the intercept
    booster: xgboost.Booster

    def areas(self, alignment: Alignment) -> dict[str, NDArray]:
        return self.from_latents(query_latents(self.backbone, alignment), alignment.tokens[0])

    def from_latents(self, latents: NDArray, tokens: NDArray) -> dict[str, NDArray]:
        return {
            "per_base": self.per_base[tokens],
            "regression": latents @ self.regression[:-1] + self.regression[-1],
            "xgboost": self.booster.inplace_predict(latents),
        }

    def save(self, path: Path) -> None:
        tensors = with_prefix("backbone", self.backbone.network.state_dict())
        tensors |= {"per_base": torch.from_numpy(self.per_base), "regression": torch.from_numpy(self.regression)}
        write_model(path, "surface model", self.backbone.card, tensors | {"booster": booster_to_tensor(self.booster)})

    @classmethod
    def load(cls, path: Path, device: torch.device | str = "cpu", backend: Backend = "auto") -> Self:
        card, tensors = read_tensors(model_file(path, SURFACE_FILE), "surface model", BackboneCard)
        backbone = TrainedBackbone.assemble(card, under_prefix("backbone", tensors)).on(device, backend)
        booster = booster_from_tensor(tensors["booster"])
        return cls(backbone, tensors["per_base"].numpy(), tensors["regression"].numpy(), booster)
