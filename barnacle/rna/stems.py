"""The stems that a sequence could form, nested or not."""

from torch import Tensor
from torch.nn.functional import pad

from barnacle.rna.base_pairs import CANONICAL, base_indices

_STRENGTHS = (2.0, 3.0, 1.0)  # of A-U, C-G and G-U: roughly twice the kcal/mol that each adds to a stem


def stem_strengths(bases: Tensor, reach: int) -> Tensor:
    """For each pair, the summed strength of the unbroken stem through it, out to `reach` pairs on either side.

    `bases` is one-hot, [length, 4 or more], in the order ACGU. The result is symmetric, [length, length]. Both
    may have a batch dimension in front.
    """
    length, first, second = bases.shape[-2], bases.unsqueeze(-2), bases.unsqueeze(-3)
    pairs = zip(base_indices(CANONICAL), _STRENGTHS, strict=True)
    single = sum((strength * first[..., a] * second[..., b] for (a, b), strength in pairs), bases.new_zeros(()))
    single = (single + single.mT).triu(4)
    total, edged = single.clone(), pad(single, (reach,) * 4)
    for direction in (1, -1):
        unbroken = single > 0
        for step in range(direction, direction * (reach + 1), direction):
            neighbour = edged[..., reach + step : reach + step + length, reach - step : reach - step + length]
            unbroken &= neighbour > 0
            total += neighbour * unbroken
    return total + total.mT
