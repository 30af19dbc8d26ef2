"""The reactivity transformer, on the tied row attention operator. Its inputs are packed: x is [tokens, width]."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, embedding_bag, gelu

from barnacle.model.backbone import AttentionNetwork
from barnacle.model.pairs import Pairs, PairUpdate
from barnacle.reactivity.config import EncoderConfig
from barnacle.reactivity.inputs import CONVOLUTION_RADIUS, Molecules, pair_channels
from barnacle.rna.alphabet import VOCABULARY
from barnacle_kernels import Backend, tied_row_attention
from barnacle_kernels.dropout import dropout


def _fp32_on_cpu() -> torch.autocast:
    """For small products whose shapes keep changing. In bf16 a CPU compiles and keeps code for each shape."""
    return torch.autocast("cpu", enabled=False)


class Layer(nn.Module):
    """The weights of a transformer layer: self-attention and an MLP, each with its norm."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.expand = nn.Linear(width, config.mlp_ratio * width)
        self.contract = nn.Linear(config.mlp_ratio * width, width)
        self.attention_norm = nn.LayerNorm(width)
        self.mlp_norm = nn.LayerNorm(width)


class Encoder(AttentionNetwork):
    """Embeddings, layers and a head with an output for each reagent. A subclass says what else the layers see."""

    head: nn.Sequential

    def __init__(self, config: EncoderConfig, reagents: int, new_layer: Callable[[], Layer]) -> None:
        super().__init__()
        self.config, self.heads = config, (config.head_count, config.head_dim)
        self.bases = nn.Embedding(VOCABULARY, config.width)
        self.reagents = nn.Embedding(reagents, config.width)
        self.blocks = nn.ModuleList(new_layer() for _ in range(config.layers))
        updates = config.layers - 1 if config.pair_width else 0
        self.pair_updates = nn.ModuleList(PairUpdate(config.head_count, config.pair_width) for _ in range(updates))

    def context(self, inputs: Molecules) -> Tensor:
        """What is added to the embeddings, [tokens, width]."""
        raise NotImplementedError

    def attention_bias(self, inputs: Molecules, layer: int) -> Tensor | None:
        """[heads, pairs]."""
        return None

    def forward(self, inputs: Molecules) -> Tensor:
        """[tokens, reagents]. Where a row has a reagent of its own, only that one is meant."""
        x = self.bases(inputs.tokens) + self.reagents(inputs.reagent) + self.context(inputs)
        if self.pair_updates:
            neighbours = Pairs.of(inputs.packing).neighbours()
        logits = None
        for index, block in enumerate(self.blocks):
            bias = self.attention_bias(inputs, index)
            if self.pair_updates and index:
                carried = self.pair_updates[index - 1](logits, neighbours)
                bias = carried if bias is None else bias + carried
            x, logits = self.through(block, x, inputs, bias, index < len(self.pair_updates), self.backend)
        return self.head(x).float()


class PairBiasedLayer(Layer):
    """A pre-norm transformer layer, after a step that mixes in each position's neighbours and likely partners:

    c[i] = gelu(Σ_d filters[d] ⊙ norm(x)[i + d]), for |d| <= CONVOLUTION_RADIUS
    x[i] += local · (c[i], and for each prior Σ_j P[i, j] c[j])
    x += project · softmax(q kᵀ / √head_dim + bias) v, where q, k, v = qkv · norm(x)
    x += contract · relu(expand · norm(x))
    """

    def __init__(self, config: EncoderConfig, priors: int) -> None:
        super().__init__(config)
        taps = 2 * CONVOLUTION_RADIUS + 1
        self.local_norm = nn.LayerNorm(config.width)
        self.filters = nn.Parameter(torch.randn(config.width, 1, 1, taps) * taps**-0.5)
        self.local = nn.Linear((1 + priors) * config.width, config.width)

    def forward(
        self, x: Tensor, inputs: Molecules, bias: Tensor | None, keep_logits: bool, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        rate = self.config.dropout if self.training else 0.0
        x = x + dropout(self._neighbours_and_partners(self.local_norm(x), inputs), rate)
        qkv = self.qkv(self.attention_norm(x)).unflatten(1, (3, self.config.head_count, -1))
        qkv = qkv.float() if qkv.is_cpu else qkv  # see _fp32_on_cpu
        mixed, logits = tied_row_attention(qkv, inputs.packing, bias, keep_logits=keep_logits, backend=backend)
        x = x + self.project(mixed.flatten(1))
        return x + dropout(self.contract(self.expand(self.mlp_norm(x)).relu()), rate), logits

    def _neighbours_and_partners(self, x: Tensor, inputs: Molecules) -> Tensor:
        assert inputs.slot is not None and inputs.partners is not None and inputs.probabilities is not None
        room, width = inputs.packing.capacity, x.shape[1]
        # With zeros between the sequences, one convolution serves them all.
        slots = len(x) + CONVOLUTION_RADIUS * room.families * room.depth
        spaced = x.new_zeros(slots, width).index_copy(0, inputs.slot, x)[None, None].permute(0, 3, 1, 2)
        with _fp32_on_cpu():
            convolved = conv2d(spaced, self.filters, padding=(0, CONVOLUTION_RADIUS), groups=width)
        along = gelu(convolved[0, :, 0].T.index_select(0, inputs.slot)).float()
        weights = inputs.probabilities.flatten(0, 1)
        across = embedding_bag(inputs.partners.flatten(0, 1), along, mode="sum", per_sample_weights=weights)
        return self.local(torch.cat([along, across.view(len(x), -1)], dim=1))


class PairBiasedEncoder(Encoder):
    """It knows no absolute positions. Each head's bias is a weighted sum of the pair channels."""

    def __init__(self, config: EncoderConfig, reagents: int, priors: int) -> None:
        super().__init__(config, reagents, lambda: PairBiasedLayer(config, priors))
        nn.init.zeros_(self.reagents.weight)
        self.pairing = nn.Linear(2 * priors, config.width)
        # Half the heads start out looking nearby, and half at possible partners.
        biases = torch.zeros(config.layers, config.head_count, pair_channels(priors))
        biases[:, ::2, 0], biases[:, 1::2, 2:] = 3.0, 2.0
        self.biases = nn.Parameter(biases)
        self.head = nn.Sequential(nn.LayerNorm(config.width), output := nn.Linear(config.width, reagents))
        nn.init.normal_(output.weight, std=0.01)

    def context(self, inputs: Molecules) -> Tensor:
        """From each prior's probability that a position pairs at all, and with its best partner."""
        assert inputs.paired is not None and inputs.probabilities is not None
        return 2 * self.pairing(torch.cat([inputs.paired, inputs.probabilities[..., 0]], dim=1) - 0.5)

    def attention_bias(self, inputs: Molecules, layer: int) -> Tensor:
        assert inputs.pairs is not None
        with _fp32_on_cpu():
            return self.biases[layer] @ inputs.pairs
