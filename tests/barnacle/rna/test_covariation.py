import numpy as np
import pytest
import torch

from barnacle.datasets.simulation import CLOVERLEAF, simulate
from barnacle.rna import covariation
from barnacle.rna.rows import Pool, one_hot


@pytest.mark.parametrize("depth", [2, 40, 400])
def test_dca_is_the_inverse_of_the_covariance_with_few_rows_or_many(depth, monkeypatch):
    monkeypatch.setattr(covariation, "_BLOCK", 30)
    pool = Pool.of(simulate("x", CLOVERLEAF, depth, np.random.default_rng(0)).tokens)
    rows, weights = one_hot(pool.tokens)[..., :4].double(), (pool.weights / pool.weights.sum()).double()
    single = torch.einsum("e,eia->ia", weights, rows) / 2 + 0.5 / 5
    joint = torch.einsum("e,eia,ejb->iajb", weights, rows, rows) / 2 + 0.5 / 25
    for column in range(76):
        joint[column, :, column] = single[column].diag()
    couplings = (joint.reshape(304, 304) - torch.outer(single.ravel(), single.ravel())).inverse().reshape(76, 4, 76, 4)
    couplings = couplings - couplings.mean(1, keepdim=True)
    couplings = couplings - couplings.mean(3, keepdim=True)
    expected = covariation.average_product_correction(couplings.square().sum((1, 3)).sqrt())
    torch.testing.assert_close(covariation.mean_field_dca(pool), expected.float(), atol=1e-3, rtol=1e-3)
