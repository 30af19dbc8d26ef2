"""Encoders that train side by side. On so few sequences, several short trainings beat one that is as long as all."""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from barnacle.reactivity.config import EncoderConfig
from barnacle.reactivity.encoder import Encoder, PairBiasedEncoder
from barnacle.reactivity.inputs import Molecules
from barnacle.reactivity.plain_encoder import PlainEncoder


class Ensemble(nn.Module):
    def __init__(self, config: EncoderConfig, new_member: Callable[[], Encoder]) -> None:
        super().__init__()
        self.config, self.members = config, nn.ModuleList(new_member() for _ in range(config.members))

    @classmethod
    def of(cls, config: EncoderConfig, reagents: int, priors: int) -> Self:
        if config.plain:
            return cls(config, lambda: PlainEncoder(config, reagents))
        return cls(config, lambda: PairBiasedEncoder(config, reagents, priors))

    def forward(self, inputs: Molecules) -> Tensor:
        """[members, tokens, reagents]."""
        return torch.stack([member(inputs) for member in self.members])

    def start_from(self, other: "Ensemble", sources: Sequence[int]) -> None:
        """Take the other's weights. Each of this one's reagents starts as the other's reagent that `sources` names."""
        weights = other.state_dict()
        for number, member in enumerate(other.members):
            assert isinstance(member, Encoder)
            output = f"head.{len(member.head) - 1}"
            for name in ("reagents.weight", f"{output}.weight", f"{output}.bias"):
                weights[f"members.{number}.{name}"] = weights[f"members.{number}.{name}"][list(sources)]
        self.load_state_dict(weights)
