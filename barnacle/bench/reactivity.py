"""Training the report's encoder, beside the same model on torch.nn.TransformerEncoder padded to 206."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from barnacle.bench.steps import Trial, throughput
from barnacle.datasets.public import PROFILES, found
from barnacle.errors import require
from barnacle.reactivity.config import PRESETS, REPORT_WIDTH, EncoderConfig
from barnacle.reactivity.ensemble import Ensemble
from barnacle.reactivity.inputs import Molecules
from barnacle.reactivity.plain_encoder import PlainEncoder
from barnacle.reactivity.preparation import prepare
from barnacle.reactivity.run import ReactivityObjective
from barnacle.reactivity.start import Start
from barnacle.training.config import Runtime
from barnacle.training.world import World


class PaddedEncoder(PlainEncoder):
    def __init__(self, config: EncoderConfig, reagents: int) -> None:
        super().__init__(replace(config, layers=1), reagents)
        del self.blocks
        hidden = config.mlp_ratio * config.width
        layer = nn.TransformerEncoderLayer(
            config.width, config.head_count, hidden, config.dropout, "gelu", batch_first=True
        )
        self.layers = nn.TransformerEncoder(layer, config.layers, enable_nested_tensor=False)

    def forward(self, inputs: Molecules) -> Tensor:
        x = self.bases(inputs.tokens) + self.reagents(inputs.reagent) + self.context(inputs)
        place = ((inputs.position == 0).cumsum(0) - 1, inputs.position)
        padded = x.new_zeros(len(inputs.packing.shapes), REPORT_WIDTH, x.shape[1]).index_put(place, x)
        absent = torch.ones_like(padded[..., 0], dtype=torch.bool)
        absent[place] = False
        return self.head(self.layers(padded, src_key_padding_mask=absent))[place].float()


def _objective(kind: type[PlainEncoder], _: World) -> ReactivityObjective:
    config = PRESETS["report"].encoder
    return ReactivityObjective(Ensemble(config, partial(kind, config, 2)), "mse")


def measure(scratch: Path, quick: bool) -> Iterator[dict[str, Any]]:
    require(found(PROFILES), f"set BARNACLE_DATA to a folder with {PROFILES}")
    gpu, config = torch.cuda.is_available(), replace(PRESETS["report"], train=found(PROFILES))
    if gpu:
        config = replace(config, pack_sequences=128, training=replace(config.training, packs_per_step=1))
    data = prepare(config, scratch, Start())["train"]
    cores, steps = 1 if gpu else min(torch.get_num_threads(), 8), 100 if gpu else 1 if quick else 2
    trial = Trial(partial(_objective, PlainEncoder), data, config.training, Runtime(), cores, steps, 5 if gpu else 1)
    padded = replace(trial, objective=partial(_objective, PaddedEncoder), runtime=Runtime("torch", "off"))
    trials = {"barnacle": trial, "nn.TransformerEncoder": replace(padded, ranks=1)}
    if cores > 1:
        trials["nn.TransformerEncoder, a rank a core"] = padded
    rows = {name: throughput(each, scratch) for name, each in trials.items()}
    for name, row in rows.items():
        epoch = 2 * int(data.store.lengths[data.sequences].sum()) / row["tokens_per_second"]
        lead = rows["barnacle"]["tokens_per_second"] / row["tokens_per_second"]
        yield {"implementation": name, "our_lead": lead, "epoch_seconds": round(epoch), **row}
