"""From an alignment to its pair features: the networks and settings that a booster depends on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from barnacle.contacts.boosting.features import PairBlock, feature_names, pair_features
from barnacle.contacts.config import FeatureConfig
from barnacle.contacts.distogram.config import DistogramConfig
from barnacle.contacts.distogram.inference import Prediction, predict, predict_in_tiles
from barnacle.contacts.distogram.network import BASE_PAIR, DistogramNetwork
from barnacle.contacts.distogram.windows import LONGEST_WHOLE, Window, plan_windows
from barnacle.contacts.inputs import PairInputs, Probing, map_names, network_features, pair_inputs, sampled_rows
from barnacle.model.storage import TrainedBackbone
from barnacle.rna.alignment import UNPAIRED, Alignment
from barnacle.rna.rows import Pool

_TWO_PASSES = 260  # nt; a shorter query is read twice, with other rows and another grid of patches


class Reading(NamedTuple):
    """What the networks make of a window of the query. All indices are within the window."""

    window: Window
    inputs: PairInputs
    prediction: Prediction | None
    features: Iterator[PairBlock]


def new_network(backbone: TrainedBackbone, features: FeatureConfig, config: DistogramConfig) -> DistogramNetwork:
    """Untrained, but for an alignment track, which begins as the backbone."""
    maps = map_names(backbone.card.config, network_features(features, config))
    has_track = config.alignment_track and features.attention
    network = DistogramNetwork(config, maps, backbone.card.config if has_track else None)
    if network.track:
        network.track.backbone.load_state_dict(backbone.network.state_dict())
    return network


@dataclass(frozen=True)
class Extractor:
    backbone: TrainedBackbone
    config: FeatureConfig
    networks: tuple[DistogramNetwork, ...] = ()

    @classmethod
    def assemble(
        cls,
        backbone: TrainedBackbone,
        config: FeatureConfig,
        architecture: DistogramConfig,
        weights: Sequence[dict[str, Tensor]],
    ) -> Self:
        with torch.random.fork_rng(devices=[]):
            networks = tuple(new_network(backbone, config, architecture) for _ in weights)
        for network, own in zip(networks, weights, strict=True):
            network.load_state_dict(own)
            network.to(backbone.network.readout.device).eval()
            network.backend = backbone.network.backend
            if network.track:
                network.track.backbone.backend = network.backend
        return cls(backbone, config, networks)

    @property
    def names(self) -> list[str]:
        return feature_names(map_names(self.backbone.card.config, self.config), self.config, bool(self.networks))

    @property
    def end_to_end(self) -> bool:
        """Whether the networks read the alignment themselves, and so can take a long one a window at a time."""
        return bool(self.networks) and self.networks[0].config.alignment_track

    def read(self, alignment: Alignment, pool: Pool, probing: Probing | None = None) -> Iterator[Reading]:
        """`pool` is the alignment's. Its `partners` are a hint to networks that take one."""
        if not self.end_to_end:
            inputs = pair_inputs(self.backbone, pool, alignment.tokens, self.config, probing)
            window = Window(np.arange(alignment.length), alignment.length)
            prediction = predict_in_tiles(self.networks, inputs, self._hint(alignment)) if self.networks else None
            yield self._reading(window, inputs, prediction)
            return
        for number, window in enumerate(plan_windows(alignment, pool, min(LONGEST_WHOLE, self.networks[0].longest))):
            own = replace(pool, tokens=pool.tokens[:, window.positions])
            probed = (probing[0][window.positions], probing[1]) if probing else None
            # Networks take turns on a long RNA. Its windows overlap, so nearby pairs still hear from two.
            readers = self if window.is_whole else replace(self, networks=(self.networks[number % len(self.networks)],))
            yield readers._read_window(window, alignment.with_columns(window.positions), own, probed)

    def _read_window(self, window: Window, alignment: Alignment, pool: Pool, probing: Probing | None) -> Reading:
        features, device = network_features(self.config, self.networks[0].config), self.backbone.network.readout.device
        inputs = pair_inputs(self.backbone, pool, alignment.tokens, features, probing)
        crop = inputs.crop(torch.arange(inputs.length, device=device))
        crop = replace(crop, positions=torch.from_numpy(window.positions).to(device), hint=self._hint(alignment))
        passes = 2 if window.length <= _TWO_PASSES else 1
        samples = sampled_rows(self.backbone, pool, alignment.tokens, self.config, passes)
        crops = [replace(crop, rows=torch.tensor(samples[n % len(samples)], device=device)) for n in range(passes)]
        prediction = predict(self.networks, crops, softmax=self.config.maps == "probabilities")
        maps = inputs.maps if prediction.attention is None else torch.cat([prediction.attention, inputs.maps])
        return self._reading(window, replace(inputs, maps=maps, pairing=prediction.logits[BASE_PAIR]), prediction)

    def _reading(self, window: Window, inputs: PairInputs, prediction: Prediction | None) -> Reading:
        logits = prediction.logits if prediction else None
        return Reading(window, inputs, prediction, pair_features(inputs, logits, self.config, window))

    def _hint(self, alignment: Alignment) -> Tensor | None:
        partners: NDArray | None = alignment.partners
        if partners is None or not (partners != UNPAIRED).any():
            return None
        return torch.from_numpy(partners[:, None] == np.arange(len(partners))).to(self.backbone.network.readout.device)
