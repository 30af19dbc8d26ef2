"""Base-pair priors for the encoder: for each position its few best partners."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from barnacle.hardware.pools import map_in_processes, map_in_threads
from barnacle.hardware.threads import on_idle_cores
from barnacle.rna.alphabet import Tokens, decode
from barnacle.rna.folding import pair_probabilities

if TYPE_CHECKING:  # ViennaRNA's processes import this module, and must not wait for torch
    from torch import Tensor

    from barnacle.folding.network import FoldingNetwork
    from barnacle.model.backbone import Backbone

    Guide = FoldingNetwork | Backbone | None

PARTNERS = 4
_CHUNK_SEQUENCES, _CHUNK_PAIRS = 32, 2**20
PRIOR = np.dtype([("partner", np.int16, PARTNERS), ("probability", np.float16, PARTNERS), ("paired", np.float16)])


def best_partners(probabilities: NDArray) -> NDArray:
    """[length] of PRIOR."""
    best = np.argsort(-probabilities, axis=1, kind="stable")[:, :PARTNERS]
    result = np.zeros(len(probabilities), PRIOR)
    result["partner"][:, : best.shape[1]] = best
    result["probability"][:, : best.shape[1]] = np.take_along_axis(probabilities, best, axis=1)
    result["paired"] = probabilities.sum(1).clip(max=1.5)
    return result


def folding_chunks(sequences: Iterable[Tokens]) -> Iterator[list[Tokens]]:
    """What one core takes at a time: little enough that even one long RNA's windows use every core."""
    chunk, pairs = [], 0
    for tokens in sequences:
        chunk.append(tokens)
        pairs += len(tokens) ** 2
        if len(chunk) == _CHUNK_SEQUENCES or pairs >= _CHUNK_PAIRS:
            yield chunk
            chunk, pairs = [], 0
    if chunk:
        yield chunk


def _fold(sequences: list[Tokens]) -> list[NDArray]:
    return [best_partners(pair_probabilities([decode(tokens)])) for tokens in sequences]


def base_pair_priors(chunks: Iterable[list[Tokens]], guide: "Guide", cores: int) -> Iterator[list[NDArray]]:
    """For each sequence of each chunk, [length, priors]: the folding network's, or else ViennaRNA's and then the
    backbone's if there is one.
    """
    from barnacle.folding.network import FoldingNetwork

    if isinstance(guide, FoldingNetwork):
        on_cpu = guide.sizes.is_cpu
        yield from (
            priors for _, priors in map_in_threads(partial(network_priors, guide), chunks, cores if on_cpu else 1)
        )
        return
    for chunk, folds in map_in_processes(_fold, chunks, cores):
        sources = [folds, _backbone_pairs(guide, chunk)] if guide else [folds]
        yield [np.stack(each, axis=1) for each in zip(*sources, strict=True)]


def network_priors(network: "FoldingNetwork", sequences: Sequence[Tokens]) -> list[NDArray]:
    from barnacle.folding.inference import fold

    return [top_partners(each) for each in fold(network, sequences)]


def top_partners(probabilities: "Tensor") -> NDArray:
    """[length, 1] of PRIOR. It is much quicker than `best_partners`, whose order of ties ViennaRNA's models learned."""
    best, partners = probabilities.topk(min(PARTNERS, len(probabilities)))
    result = np.zeros(len(probabilities), PRIOR)
    result["partner"][:, : best.shape[1]], result["probability"][:, : best.shape[1]] = partners.cpu(), best.cpu()
    result["paired"] = probabilities.sum(1).cpu()
    return result[:, None]


def _backbone_pairs(backbone: "Backbone", sequences: list[Tokens]) -> list[NDArray]:
    """One sequence at a time: on a CPU its maps then stay in the cache, which is faster than a batch."""
    import torch

    from barnacle.model.backbone import PRIOR_LOGIT
    from barnacle.model.inference import embed
    from barnacle.model.precision import exact_fp32

    with torch.inference_mode(), exact_fp32(), on_idle_cores():
        logits = (embed(backbone, [tokens[None]], softmax=False).pairing for tokens in sequences)
        return [best_partners((each + PRIOR_LOGIT).sigmoid().cpu().numpy()) for each in logits]
