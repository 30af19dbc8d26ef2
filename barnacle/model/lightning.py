"""Backbones from the Lightning checkpoints of the BARNACLE paper's authors."""

import pickle
import re
from pathlib import Path
from typing import Any

import torch

from barnacle.errors import InputError, naming, require
from barnacle.model.config import BackboneConfig
from barnacle.model.storage import BackboneCard, TrainedBackbone

_BLOCK_LAYERS = {
    "attn.in_row_projection": "row",
    "attn.in_col_projection": "column",
    "attn.norm1": "row_norm",
    "attn.norm2": "column_norm",
    "norm1": "mlp_norm",
    "lin1": "expand",
    "lin2": "contract",
    "norm2": "output_norm",
}
_OTHER_WEIGHTS = {
    "embedding.weight": "embedding",
    "positional_embedding.weight": "positions.weight",
    "backbone.norm.weight": "norm.weight",
    "backbone.norm.bias": "norm.bias",
}


def _inert(name: str) -> tuple[type, str]:
    """A stand-in for a class or function that the file names. It takes any arguments and does nothing."""

    def nothing(*_: Any, **__: Any) -> None:
        return None

    return type("Inert", (), {"__init__": nothing, "__setstate__": nothing}), name


def import_backbone(path: Path) -> TrainedBackbone:
    require(path.is_file(), f"{path}: no such file")
    with naming(path):
        try:
            unknown = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            with torch.serialization.safe_globals([_inert(name) for name in unknown]):
                checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, ValueError, EOFError) as error:
            raise InputError("damaged, or not a checkpoint that can be read without running its code") from error
        try:
            return _convert(checkpoint["state_dict"], checkpoint["hyper_parameters"])
        except (KeyError, TypeError, IndexError, RuntimeError) as error:
            raise InputError(f"not a checkpoint of the BARNACLE authors' model ({error!r})") from error


def _convert(state: dict[str, torch.Tensor], settings: dict[str, Any]) -> TrainedBackbone:
    weights = {ours: state[theirs] for theirs, ours in _OTHER_WEIGHTS.items()}
    for name, value in state.items():
        if match := re.fullmatch(r"backbone\.\w+\.(\d+)\.(.+)\.(weight|bias)", name):
            weights[f"blocks.{match[1]}.{_BLOCK_LAYERS[match[2]]}.{match[3]}"] = value
    hidden, width = weights["blocks.0.expand.weight"].shape
    config = BackboneConfig(
        blocks=settings["num_blocks"],
        heads=settings["num_heads"],
        head_dim=settings["feature_dim_head"],
        mlp_ratio=hidden // width,
        dropout=settings["dropout"],
        norm="post",
        window=1,
        max_positions=len(weights["positions.weight"]),
        pair_width=0,
    )
    weights["readout"] = torch.full((config.blocks, config.heads), 1 / config.maps)
    return TrainedBackbone.assemble(BackboneCard(config, settings["subsampling_depth"], (), ()), weights)
