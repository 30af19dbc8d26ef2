"""The reactivity report's encoder: torch.nn.TransformerEncoder with sinusoidal positions, on packed sequences."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from barnacle.reactivity.config import EncoderConfig
from barnacle.reactivity.encoder import Encoder, Layer
from barnacle.reactivity.inputs import Molecules
from barnacle_kernels import Backend, tied_row_attention
from barnacle_kernels.dropout import dropout


class PlainLayer(Layer):
    """A post-norm transformer layer, on x of [tokens, width]:

    x = norm(x + project · softmax(q kᵀ / √head_dim) v), where q, k, v = qkv · x
    x = norm(x + contract · gelu(expand · x))
    """

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        nn.init.xavier_uniform_(self.qkv.weight)

    def forward(
        self, x: Tensor, inputs: Molecules, bias: Tensor | None, keep_logits: bool, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        rate = self.config.dropout if self.training else 0.0
        qkv = self.qkv(x).unflatten(1, (3, self.config.head_count, -1))
        mixed, logits = tied_row_attention(
            qkv, inputs.packing, bias, dropout=rate, keep_logits=keep_logits, backend=backend
        )
        x = self.attention_norm(x + dropout(self.project(mixed.flatten(1)), rate))
        return self.mlp_norm(x + dropout(self.contract(dropout(gelu(self.expand(x)), rate)), rate)), logits


class PlainEncoder(Encoder):
    def __init__(self, config: EncoderConfig, reagents: int) -> None:
        super().__init__(config, reagents, lambda: PlainLayer(config))
        width = config.width
        self.head = nn.Sequential(nn.Linear(width, width), nn.Dropout(config.dropout), nn.Linear(width, reagents))

    def context(self, inputs: Molecules) -> Tensor:
        """Channel 2k of position p is sin(p / 10000^(2k / width)), and channel 2k + 1 its cosine."""
        width = self.config.width
        channel = torch.arange(width, device=inputs.position.device)
        odd = channel % 2
        return torch.sin(inputs.position[:, None] * 1e4 ** (-(channel - odd) / width) + odd * torch.pi / 2)
