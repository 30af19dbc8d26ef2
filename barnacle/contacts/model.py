"""A trained contact model: the networks and what reads their maps, in one file."""

import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
import xgboost
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter

from barnacle.contacts.boosting.features import PairBlock
from barnacle.contacts.config import HELIX_MARGIN, FeatureConfig
from barnacle.contacts.distogram.config import DistogramConfig
from barnacle.contacts.distogram.network import BASE_PAIR, HELIX
from barnacle.contacts.extractor import Extractor, Reading
from barnacle.contacts.inputs import Probing, folding_maps
from barnacle.contacts.stitching import Contacts, stitch, window_distogram
from barnacle.errors import require
from barnacle.hardware.threads import on_idle_cores
from barnacle.io.tensors import read_tensors, under_prefix, with_prefix, write_model
from barnacle.model.precision import exact_fp32
from barnacle.model.storage import BackboneCard, TrainedBackbone, model_file
from barnacle.rna.alignment import Alignment
from barnacle.rna.rows import Pool
from barnacle.rna.sketch import Sketch
from barnacle.weights import CONTACTS_FILE
from barnacle_kernels import Backend

_MIN_HAIRPIN = 4  # the least j - i of a base pair


@dataclass(frozen=True)
class ContactCard:
    backbone: BackboneCard
    features: FeatureConfig
    cutoff: float
    families: tuple[str, ...]  # names, accessions and groups of those whose contacts it was fitted or stopped on
    refiner: DistogramConfig = field(default_factory=lambda: DistogramConfig(folds=0))  # `folds` counts its networks
    lessons: tuple[str, ...] = ()  # families whose consensus structure may have been in the distillation set
    sketches: tuple[Sketch, ...] = ()  # of those families' queries, by which a renamed one is still known
    feature_names: tuple[str, ...] | None = None  # what the head reads, in order
    residual: bool = False  # whether the trees correct the network's log-odds of a contact, or start from nothing


@dataclass(frozen=True)
class ContactModel:
    card: ContactCard
    extractor: Extractor
    head: xgboost.Booster | torch.Tensor  # trees, or a regression's weight for each map

    @classmethod
    def load(
        cls, path: Path | str | None = None, device: torch.device | str = "cpu", backend: Backend = "auto"
    ) -> Self:
        """From a model's file or the run folder that holds it; by default the shipped model."""
        file = model_file(path, CONTACTS_FILE)
        card, tensors = read_tensors(file, "contact model", ContactCard)
        backbone = TrainedBackbone.assemble(card.backbone, under_prefix("backbone", tensors)).on(device, backend)
        networks = [under_prefix(f"refiner{fold}", tensors) for fold in range(card.refiner.folds)]
        extractor = Extractor.assemble(backbone, card.features, card.refiner, networks)
        require(
            card.feature_names in (None, tuple(extractor.names)),
            f"{file}: it was fitted on other features than this version of BARNACLE computes",
        )
        head = booster_from_tensor(tensors["booster"]) if "booster" in tensors else tensors["regression"]
        return cls(card, extractor, head)

    def save(self, path: Path) -> None:
        tensors = with_prefix("backbone", self.extractor.backbone.network.state_dict())
        for number, network in enumerate(self.extractor.networks):
            tensors |= with_prefix(f"refiner{number}", network.state_dict())
        if isinstance(self.head, torch.Tensor):
            tensors["regression"] = self.head
        else:
            tensors["booster"] = booster_to_tensor(self.head)
        card = replace(self.card, feature_names=tuple(self.extractor.names))
        write_model(path, "contact model", card, tensors)

    @property
    def takes_hints(self) -> bool:
        """Whether a known secondary structure or probing data change its prediction."""
        return bool(self.extractor.networks) and self.card.refiner.hints

    @property
    def predicts_distances(self) -> bool:
        """Whether a 3D model can be built from its prediction."""
        return bool(self.extractor.networks) and self.card.refiner.distances

    def probabilities(self, alignment: Alignment) -> NDArray[np.float32]:
        return self.predict(alignment, contacts_only=True).probabilities

    @on_idle_cores()
    @exact_fp32()
    def predict(self, alignment: Alignment, probing: Probing | None = None, contacts_only: bool = False) -> Contacts:
        """`alignment.partners` and `probing` are what the user knows of the secondary structure."""
        pool, probing = Pool.of(alignment.tokens), probing if self.takes_hints else None
        readings = self.extractor.read(alignment, pool, probing)
        return stitch((each.window, self._window(each, pool, contacts_only)) for each in readings)

    def _window(self, reading: Reading, pool: Pool, contacts_only: bool) -> Contacts:
        window, inputs, prediction, blocks = reading
        upper = np.zeros((inputs.length, inputs.length), np.float32)
        for block in blocks:
            upper[block.i, block.j] = self._scores(block)
        helix, base_pairs, distogram = np.zeros(upper.shape, bool), np.zeros_like(upper), None
        if prediction:
            helix = (prediction.logits[HELIX] > 0).cpu().numpy()
            base_pairs = prediction.logits[BASE_PAIR].sigmoid().triu(_MIN_HAIRPIN).cpu().numpy()
            base_pairs = base_pairs + base_pairs.T
            distogram = window_distogram(window, prediction) if prediction.states and not contacts_only else None
        elif not contacts_only:
            base_pairs = (inputs.maps[-1] if self.card.features.folding else folding_maps(pool)[1]).cpu().numpy()
            helix = maximum_filter(base_pairs > 0.5, 2 * HELIX_MARGIN + 1)
        return Contacts(upper + upper.T, helix, inputs.effective_depth, base_pairs, distogram, pool.set_aside)

    def _scores(self, block: PairBlock) -> NDArray[np.float32]:
        if isinstance(self.head, torch.Tensor):
            return (torch.from_numpy(block.features).float() @ self.head).sigmoid().numpy()
        margin = block.features[:, 0].astype(np.float32) if self.card.residual else None
        return self.head.inplace_predict(block.features, base_margin=margin)


def booster_to_tensor(booster: xgboost.Booster) -> torch.Tensor:
    return torch.frombuffer(bytearray(zlib.compress(booster.save_raw("ubj"), 1)), dtype=torch.uint8)


def booster_from_tensor(tensor: torch.Tensor) -> xgboost.Booster:
    return xgboost.Booster(model_file=bytearray(zlib.decompress(tensor.numpy().data)))
