"""Running trained distogram networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import ceil

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from barnacle.contacts.distogram.crop import Crop
from barnacle.contacts.distogram.network import OUTPUTS, DistogramNetwork
from barnacle.contacts.inputs import PairInputs
from barnacle.rna.distances import ATOMS, BINS

_WHOLE = 640  # a longer query is tiled, two blocks of positions at a time
_BLOCK, _HALO = 288, 16
_FEW_TILES = 3
_PAIRS_AT_ONCE = 2**13


@dataclass(frozen=True)
class Prediction:
    """The mean over networks and passes."""

    logits: Tensor  # symmetric log-odds, [OUTPUTS, length, length]
    attention: Tensor | None = None  # the alignment track's symmetrised row maps, [maps, length, length]
    states: Sequence[tuple[DistogramNetwork, Tensor]] = ()  # of the networks that predict distances

    @torch.inference_mode()
    def distances(self, i: NDArray, j: NDArray) -> NDArray[np.float16]:
        """The probabilities of the distance bins of these pairs, [pairs, ATOMS, BINS]."""
        probabilities = np.empty((len(i), len(ATOMS), BINS), np.float16)
        for start in range(0, len(i), _PAIRS_AT_ONCE):
            chunk = slice(start, start + _PAIRS_AT_ONCE)
            pairs = [torch.from_numpy(x[chunk]).to(self.logits.device) for x in (i, j)]
            logits = torch.stack([network.distance_logits(state, *pairs) for network, state in self.states])
            probabilities[chunk] = logits.mean(0).softmax(2).half().cpu().numpy()
        return probabilities


@torch.inference_mode()
def predict(networks: Sequence[DistogramNetwork], passes: Sequence[Crop], softmax: bool = True) -> Prediction:
    """`passes` are the same positions with other rows. They and the networks take turns until each has had one.

    Attention maps are taken after the `softmax`, or before it.
    """
    logits, maps, states = [], [], []
    for number in range(max(len(networks), len(passes))):
        network = networks[number % len(networks)]
        output = network(passes[number % len(passes)], shift=number % 2)
        logits.append(output.logits)
        if network.config.distances:
            states.append((network, output.state))
        if output.attention is not None:
            maps.append(output.attention.softmax(2) if softmax else output.attention)
    attention = torch.stack(maps).mean(0) if maps else None
    return Prediction(
        torch.stack(logits).mean(0), None if attention is None else (attention + attention.mT) / 2, states
    )


@torch.inference_mode()
def predict_in_tiles(networks: Sequence[DistogramNetwork], inputs: PairInputs, hint: Tensor | None) -> Prediction:
    """For networks that read a frozen backbone's maps of the whole query."""
    positions = torch.arange(inputs.length, device=inputs.pairing.device)

    def at(chosen: Tensor, some: Sequence[DistogramNetwork]) -> Prediction:
        return predict(some, [replace(inputs.crop(chosen), hint=None if hint is None else hint[chosen][:, chosen])])

    if inputs.length <= _WHOLE:
        return at(positions, networks)
    total = inputs.pairing.new_zeros(len(OUTPUTS), inputs.length, inputs.length)
    visits = torch.zeros_like(inputs.pairing)
    tiles = list(combinations(positions.tensor_split(ceil(inputs.length / _BLOCK)), 2))
    for number, blocks in enumerate(tiles):
        # With many tiles the networks take turns. Nearby pairs lie in many tiles, so they still hear from all.
        some = networks if len(tiles) <= _FEW_TILES else [networks[number % len(networks)]]
        kept = torch.cat(blocks)
        chosen = torch.cat([positions[max(0, block[0] - _HALO) : block[-1] + 1 + _HALO] for block in blocks]).unique()
        inner = torch.searchsorted(chosen, kept)
        total[:, kept[:, None], kept] += at(chosen, some).logits[:, inner[:, None], inner]
        visits[kept[:, None], kept] += 1
    return Prediction(total.div_(visits))
