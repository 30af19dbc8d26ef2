"""A trained backbone and its file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from barnacle import weights
from barnacle.errors import InputError, require
from barnacle.io.tensors import kind_of, read_tensors, under_prefix, write_model
from barnacle.model.backbone import Backbone
from barnacle.model.config import BackboneConfig
from barnacle_kernels import Backend

BACKBONE_FILE = "backbone.safetensors"


@dataclass(frozen=True)
class BackboneCard:
    """What must be known of a backbone beside its weights."""

    config: BackboneConfig
    depth: int  # the most rows that it was trained on
    seen: tuple[str, ...]  # families whose sequences it was trained or validated on
    taught: tuple[str, ...]  # those whose structure it was shown too


@dataclass(frozen=True)
class _Holder:
    """The card of any model that was built on a backbone."""

    backbone: BackboneCard | None = None


@dataclass(frozen=True)
class TrainedBackbone:
    card: BackboneCard
    network: Backbone

    @classmethod
    def assemble(cls, card: BackboneCard, tensors: dict[str, Tensor]) -> Self:
        with torch.random.fork_rng(devices=[]):  # loading a model leaves the caller's random numbers alone
            network = Backbone(card.config)
        network.load_state_dict(tensors)
        return cls(card, network.eval())

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        """From a backbone, a model that holds one, or the run folder of either; by default the shipped backbone."""
        path = backbone_file(path)
        if not _is_model(path):
            return cls.assemble(*read_tensors(path, "backbone", BackboneCard))
        holder, tensors = read_tensors(path, str(kind_of(path)), _Holder)
        if holder.backbone is None:
            raise InputError(f"{path}: this {kind_of(path)} holds no backbone to build on")
        return cls.assemble(holder.backbone, under_prefix("backbone", tensors))

    def on(self, device: torch.device | str, backend: Backend) -> Self:
        self.network.to(device).backend = backend
        return self

    def save(self, path: Path) -> None:
        write_model(path, "backbone", self.card, self.network.state_dict())


def model_file(path: Path | str | None, name: str) -> Path:
    """A model's file, from itself or from the run folder that holds it as `name`; by default the shipped one."""
    path = weights.resolve_model_name(Path(path or weights.FOLDER))
    return path / name if path.is_dir() else path


def backbone_file(path: Path | None) -> Path:
    """The file that `TrainedBackbone.load` reads. In a run folder a backbone of its own comes before its model's."""
    path = weights.resolve_model_name(path or weights.DEFAULT_BACKBONE)
    if path.is_dir():
        own = path / BACKBONE_FILE
        path = own if own.exists() else next(filter(_is_model, sorted(path.glob("*.safetensors"))), own)
    require(path.is_file(), f"{path}: no backbone there")
    return path


def _is_model(path: Path) -> bool:
    return (kind_of(path) or "").endswith(" model")
