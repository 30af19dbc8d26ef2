import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from barnacle.structure.superposition import rmsd, tm_score

CHAIN = np.random.default_rng(0).normal(0, 3.5, (80, 3)).cumsum(axis=0)


def test_a_moved_copy_is_perfect_and_a_mirror_image_is_not():
    copy = Rotation.random(rng=1).apply(CHAIN) + 30
    assert (tm_score(copy, CHAIN), rmsd(copy, CHAIN)) == pytest.approx((1, 0), abs=1e-6)
    assert tm_score(-CHAIN, CHAIN) < 0.5
    assert rmsd(-CHAIN, CHAIN) > 3


@pytest.mark.parametrize("kept", [slice(0, 48), slice(20, 68)])
def test_the_score_finds_the_part_that_is_right(kept):
    model = CHAIN + np.random.default_rng(1).normal(0, 300, CHAIN.shape)
    model[kept] = CHAIN[kept]
    assert tm_score(model, CHAIN) == pytest.approx(0.6, abs=0.005)


@pytest.mark.parametrize(("length", "scale"), [(10, 0.3), (14, 0.4), (22, 0.6), (28, 0.7), (80, 2.85)])
def test_the_scale_is_that_of_us_align(length, scale):
    # Each point has a twin that errs the other way, so no superposition does better than none.
    reference = CHAIN[: length // 2].repeat(2, axis=0)
    errors = np.tile([[0.3 * scale, 0, 0], [-0.3 * scale, 0, 0]], (length // 2, 1))
    assert tm_score(reference + errors, reference) == pytest.approx(1 / 1.09, abs=0.001)
