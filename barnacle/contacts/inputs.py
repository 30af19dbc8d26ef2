"""All that is known of an alignment's pairs before any model of contacts reads it."""

from dataclasses import dataclass, replace
from math import log

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from barnacle.contacts.config import FeatureConfig
from barnacle.contacts.distogram.config import DistogramConfig
from barnacle.contacts.distogram.crop import PROBING_INPUTS, Crop
from barnacle.contacts.distogram.network import FOLDING_MAPS
from barnacle.model.backbone import PRIOR_LOGIT
from barnacle.model.config import BackboneConfig
from barnacle.model.inference import embed
from barnacle.model.storage import TrainedBackbone
from barnacle.rna.alphabet import Tokens, decode
from barnacle.rna.covariation import information_and_pairing, mean_field_dca
from barnacle.rna.folding import pair_probabilities
from barnacle.rna.rows import STATES, Pool, one_hot, row_samples

Probing = tuple[NDArray, str]  # normalised reactivities, [length] with NaN for no data, and SHAPE or DMS

_SAMPLED_PAIRS = 2**20  # over all row samples, so that a long query gets fewer
_FOLDED_ROWS = 16


@dataclass(frozen=True)
class PairInputs:
    maps: Tensor  # [map_names, length, length], symmetric
    pairing: Tensor  # [length, length]: log-odds of a base pair
    columns: Tensor  # [length, 2 * STATES]: the weighted profile, then the query's base
    effective_depth: float  # the summed weight of the rows that were read
    probing: Tensor | None = None  # [length, PROBING_INPUTS]

    @property
    def length(self) -> int:
        return len(self.pairing)

    def crop(self, positions: Tensor) -> Crop:
        paired = self.pairing[positions].float().sigmoid().sum(1).clamp(max=2)
        columns = self.columns[positions]
        entropy = torch.special.entr(columns[:, :STATES]).sum(1)
        depth = torch.full_like(paired, log(self.effective_depth) / 4)
        return Crop(
            self.maps[:, positions[:, None], positions].permute(1, 2, 0).contiguous(),
            self.pairing[positions[:, None], positions],
            torch.cat([columns, torch.stack([paired, entropy, depth], 1)], 1),
            positions,
            probing=None if self.probing is None else self.probing[positions],
        )


def map_names(backbone: BackboneConfig, config: FeatureConfig) -> list[str]:
    heads = [f"block{block + 1}.head{head + 1}" for block in range(backbone.blocks) for head in range(backbone.heads)]
    return [
        *(heads if config.attention else ()),
        *(("dca", "information", "pairable") if config.covariation else ()),
        *(FOLDING_MAPS if config.folding else ()),
    ]


def network_features(config: FeatureConfig, network: DistogramConfig) -> FeatureConfig:
    """What a network is given. One with an alignment track makes its own attention maps."""
    return replace(config, attention=False) if network.alignment_track else config


def pair_inputs(
    backbone: TrainedBackbone, pool: Pool, tokens: Tokens, config: FeatureConfig, probing: Probing | None = None
) -> PairInputs:
    """`pool` is drawn from `tokens`, the whole alignment."""
    device, length = backbone.network.readout.device, tokens.shape[1]
    planes, pairing = [], torch.full((length, length), PRIOR_LOGIT, device=device)
    reactivities, encoded = _probing_inputs(probing, tokens[0]) if probing else (None, None)
    if config.covariation:
        planes += [mean_field_dca(pool), *information_and_pairing(pool)]
    if config.folding:
        alone, together = folding_maps(pool, reactivities)
        planes += [alone, together]
        pairing = ((alone + together) / 2).logit(1e-4).to(device)
    maps = torch.stack(planes).to(device) if planes else torch.empty(0, length, length, device=device)
    if config.attention:
        samples = sampled_rows(backbone, pool, tokens, config, min(config.samples, max(1, _SAMPLED_PAIRS // length**2)))
        _, heads, readout = embed(backbone.network, samples, softmax=config.maps == "probabilities")
        maps = torch.cat([heads, maps])
        for head in maps[: len(heads)]:
            head.copy_((head + head.T) / 2)
        if config.readout:
            pairing = readout + PRIOR_LOGIT
    columns = torch.cat([pool.profile(), one_hot(tokens[:1])[0]], dim=1).to(device)
    return PairInputs(
        maps, pairing, columns, float(pool.weights.sum()), None if encoded is None else encoded.to(device)
    )


def sampled_rows(
    backbone: TrainedBackbone, pool: Pool, tokens: Tokens, config: FeatureConfig, samples: int
) -> list[Tokens]:
    return row_samples(tokens, pool, config.subsampling, config.depth or backbone.card.depth, samples)


def folding_maps(pool: Pool, reactivities: NDArray | None = None) -> tuple[Tensor, Tensor]:
    """Base-pair probabilities of the query alone, and of a sample of the alignment."""
    rows = list(map(decode, pool.draw(min(_FOLDED_ROWS, len(pool.tokens)), np.random.default_rng(1))))
    alone = torch.from_numpy(pair_probabilities(rows[:1], reactivities))
    return alone, torch.from_numpy(pair_probabilities(rows)) if len(rows) > 1 else alone


def _probing_inputs(probing: Probing, query: Tokens) -> tuple[NDArray, Tensor]:
    """The values that tell of pairing, and the network's input, [length, PROBING_INPUTS]."""
    values, reagent = probing
    dms = reagent == "DMS"
    if dms:  # under the usual conditions it reports on A and C only
        values = np.where(np.isin(list(decode(query)), ["A", "C"]), values, np.nan)
    encoded = np.zeros((len(values), PROBING_INPUTS), np.float32)
    encoded[:, 2 * dms] = ~np.isnan(values)
    encoded[:, 2 * dms + 1] = np.nan_to_num(2 * np.sqrt(values.clip(0, 2)) - 1)
    return values, torch.from_numpy(encoded)
