"""A trained folding network and its file."""

from pathlib import Path

import torch
from torch import Tensor

from barnacle.folding.network import FoldingNetwork
from barnacle.io.tensors import read_tensors, write_tensors


def assemble_folding(tensors: dict[str, Tensor], device: torch.device | str) -> FoldingNetwork:
    with torch.random.fork_rng(devices=[]):  # loading a model leaves the caller's random numbers alone
        network = FoldingNetwork()
    network.load_state_dict(tensors)
    return network.to(device).eval()


def load_folding(path: Path, device: torch.device | str = "cpu") -> FoldingNetwork:
    return assemble_folding(read_tensors(path, "folding network", dict)[1], device)


def save_folding(path: Path, network: FoldingNetwork) -> None:
    write_tensors(path, "folding network", {}, network.state_dict())
