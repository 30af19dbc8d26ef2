"""Running a trained backbone on alignments of any length."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from barnacle.model.backbone import Backbone
from barnacle.model.packed import Packed
from barnacle.model.precision import exact_fp32
from barnacle.rna.alignment import window_starts
from barnacle.rna.alphabet import Tokens

_PASS_PAIRS = 2**16  # samples of a short alignment share a pass


class Embedding(NamedTuple):
    """float32, without the start token."""

    latent: Tensor  # [depth, length, width], of the first sample
    maps: Tensor  # [blocks * heads, length, length]
    pairing: Tensor  # [length, length]


@torch.inference_mode()
@exact_fp32()
def embed(network: Backbone, samples: Sequence[Tokens], softmax: bool) -> Embedding:
    """Average the row maps of equally long row samples, before or after the softmax.

    A query that outruns a table of positions goes through half-overlapping windows. Pairs that share no
    window get their map's lowest value.
    """
    length = samples[0].shape[1]
    size = min(length, (network.config.max_positions or length + 1) - 1)
    if size == length:
        return _average(network, samples, softmax)
    device = network.readout.device
    latent = torch.zeros(len(samples[0]), length, network.config.width, device=device)
    maps = torch.zeros(network.config.maps + 1, length, length, device=device)
    visits = torch.zeros(length, length, device=device)
    for start in window_starts(length, size):
        window = slice(start, start + size)
        part = _average(network, [sample[:, window] for sample in samples], softmax)
        latent[:, window] += part.latent
        maps[:, window, window] += torch.cat([part.maps, part.pairing[None]])
        visits[window, window] += 1
    for each in maps.div_(visits):
        each[visits == 0] = each[visits > 0].min()
    return Embedding(latent / visits.diagonal()[:, None], maps[:-1], maps[-1])


def _average(network: Backbone, samples: Sequence[Tokens], softmax: bool) -> Embedding:
    embeddings = _each(network, samples, softmax)
    latent, maps, pairing = next(embeddings)
    for embedding in embeddings:
        maps += embedding.maps
        pairing += embedding.pairing
    return Embedding(latent, maps.div_(len(samples)), pairing.div_(len(samples)))


def _each(network: Backbone, samples: Sequence[Tokens], softmax: bool) -> Iterator[Embedding]:
    together = max(1, _PASS_PAIRS // samples[0].shape[1] ** 2)
    for first in range(0, len(samples), together):
        packed = Packed.of(samples[first : first + together]).to(network.readout.device)
        latent, logits = network(packed, keep_logits=True)
        packing = packed.packing
        pairings = packing.split_maps(network.pairing(logits, packing))
        stacked = torch.cat(logits)
        del logits
        for tokens, maps, pairing in zip(
            packing.split_tokens(latent), packing.split_maps(stacked), pairings, strict=True
        ):
            for head in maps if softmax else ():  # one at a time, since a long query's maps take gigabytes
                head.copy_(head.softmax(-1))
            yield Embedding(tokens[:, 1:], maps[:, 1:, 1:], pairing[1:, 1:])
