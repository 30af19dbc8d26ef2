"""Maps of how an alignment's columns vary together."""

import torch
from torch import Tensor

from barnacle.rna.base_pairs import CAN_PAIR, base_indices
from barnacle.rna.rows import STATES, Pool, one_hot

_PSEUDOCOUNT = 0.5  # share of a uniform distribution in mean-field DCA's frequencies
_BASES = STATES - 1  # in DCA, the gap is the reference state
_BLOCK = 256  # columns at a time


def mean_field_dca(pool: Pool) -> Tensor:
    """The norm of each pair's couplings, less the average product: [length, length]."""
    depth, length = pool.tokens.shape
    if depth == 1:
        return torch.zeros(length, length)
    factor = _coupling_factor(pool).view(-1, length, _BASES)
    factor = (factor - factor.mean(2, keepdim=True)).flatten(1)  # the zero-sum gauge
    norms = torch.empty(length, length)
    for start in range(0, length, _BLOCK):
        couplings = factor[:, _BASES * start : _BASES * (start + _BLOCK)].T @ factor[:, _BASES * start :]
        block = couplings.square_().view(-1, _BASES, length - start, _BASES).sum(1).sum(2).sqrt_()
        norms[start : start + _BLOCK, start:], norms[start:, start : start + _BLOCK] = block, block.T
    return average_product_correction(norms)


def _coupling_factor(pool: Pool) -> Tensor:
    """G, [rank, 4 * length], such that GᵀG is the inverse covariance between different columns, up to its sign.

    The covariance is B + VᵀV. V holds the centred rows and the pseudocount's uniform one, each times the root of its
    weight, and B is the pseudocount's own variance, which lies within columns. With fewer rows than variables,
    Woodbury's identity inverts a [depth, depth] instead: (B + VᵀV)⁻¹ = B⁻¹ - B⁻¹Vᵀ (I + V B⁻¹Vᵀ)⁻¹ V B⁻¹.
    """
    length = pool.tokens.shape[1]
    rows = torch.cat([one_hot(pool.tokens)[..., :_BASES], torch.full((1, length, _BASES), 1 / STATES)]).flatten(1)
    weights = torch.cat([(1 - _PSEUDOCOUNT) * pool.weights / pool.weights.sum(), torch.tensor([_PSEUDOCOUNT])])
    rows = (rows - weights @ rows).mul_(weights.sqrt()[:, None])
    within = _PSEUDOCOUNT * (torch.eye(_BASES) / STATES - 1 / STATES**2)
    if len(rows) < rows.shape[1]:
        solved = (rows.view(-1, _BASES) @ within.inverse()).view_as(rows)
        gram = torch.eye(len(rows)).addmm_(solved, rows.T)
    else:
        solved, gram = torch.eye(rows.shape[1]), torch.block_diag(*[within] * length).addmm_(rows.T, rows)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(gram), solved, upper=False).contiguous()


def information_and_pairing(pool: Pool) -> tuple[Tensor, Tensor]:
    """Mutual information less the average product, and the weighted share of rows that can form a base pair."""
    rows = one_hot(pool.tokens)
    length = rows.shape[1]
    weighted = rows * (pool.weights / pool.weights.sum())[:, None, None]
    entropy = torch.special.entr(weighted.sum(0)).sum(1)
    information, pairable = torch.empty(length, length), torch.empty(length, length)
    for start in range(0, length, _BLOCK):
        block = slice(start, start + _BLOCK)
        joint = (weighted[:, block].flatten(1).T @ rows.flatten(1)).view(-1, STATES, length, STATES)
        information[block] = entropy[block, None] + entropy - torch.special.entr(joint).sum((1, 3))
        pairable[block] = sum(joint[:, first, :, second] for first, second in base_indices(CAN_PAIR))
    return average_product_correction(information.clamp_min_(0)), pairable


def average_product_correction(scores: Tensor) -> Tensor:
    means = scores.fill_diagonal_(0).sum(1) / max(1, len(scores) - 1)
    return (scores - torch.outer(means, means) / means.mean().clamp_min(1e-6)).fill_diagonal_(0)
