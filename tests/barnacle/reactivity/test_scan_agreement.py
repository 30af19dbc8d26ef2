import numpy as np
import pytest

from barnacle.bench.scan import find_mutant_pairs
from barnacle.io.profiles import Profile
from barnacle.reactivity.scan import Scan
from barnacle.reactivity.scan_agreement import (
    compute_agreement,
    compute_clipped_variance,
    compute_mutant_change,
    compute_scan_changes,
)
from barnacle.rna.alphabet import encode


def make_profile(sequence, values, errors=None, run="a"):
    tokens = encode(sequence) if isinstance(sequence, str) else sequence
    return Profile(tokens, "DMS", np.array(values, np.float32), run, 5, True, errors=errors)


def test_the_clipped_variance_matches_sampling():
    values, errors = np.array([0.5, 0.5, 0, -0.2, 1.1, 5, 0.3]), np.array([0.01, 2, 0.1, 0.3, 0.4, 0.1, 0])
    samples = np.random.default_rng(0).normal(values, errors, (200_000, len(values))).clip(0, 1)
    np.testing.assert_allclose(compute_clipped_variance(values, errors), samples.var(axis=0), rtol=0.02, atol=1e-12)


@pytest.mark.parametrize("stated_fraction", [1, 0.5], ids=["exact_errors", "understated_errors"])
def test_the_correction_recovers_a_ranking_that_noise_hides(stated_fraction):
    rng = np.random.default_rng(0)
    scan = Scan.of(rng.integers(4, size=20).astype(np.uint8).choose(encode("ACGU")))
    wild_type = rng.uniform(0.3, 0.7, 20)
    differences = rng.uniform(0, 0.1, (60, 1, 1)) * rng.choice([-1, 1], (60, 1, 20))
    profiles = []
    for tokens, difference in zip(scan.sequences(), [0, *differences[:, 0]], strict=True):
        errors = np.full(20, rng.uniform(0.02, 0.15) if profiles else 0.01)
        runs = rng.normal(wild_type + difference, errors, (9, 20))
        profiles += [make_profile(tokens, values, stated_fraction * errors, run) for run, values in enumerate(runs)]
    without_errors = [profile._replace(errors=None) for profile in profiles]
    (corrected,), (uncorrected,) = (
        compute_agreement(list(compute_scan_changes(scan, differences, ["DMS"], rows)))
        for rows in (profiles, without_errors)
    )
    assert (corrected.mutants, uncorrected.noise) == (60, 0)
    assert uncorrected.model_spearman < 0.6 < 0.8 < corrected.model_spearman
    assert (corrected.noise_spearman > 0.25) == (stated_fraction < 1)


def test_runs_are_compared_separately_and_the_mutated_position_is_ignored():
    wild_type = [make_profile("AAA", [0.1, 0.1, np.nan]), make_profile("AAA", [0.5, 0.5, 0.5], run="b")]
    mutant = [make_profile("CAA", [1, 0.3, 1]), make_profile("CAA", [1, 1, 1], run="c")]
    differences = np.array([9, 0.5, 9]), np.array([9, 0.1, 9])
    assert compute_mutant_change(wild_type, mutant, *differences)[1:] == pytest.approx((0.04, 0, 0.25, 0.01))
    assert compute_mutant_change(wild_type, mutant[1:], *differences).measured == pytest.approx((0.7**2 + 0.5**2) / 2)


def test_library_members_pair_despite_their_barcodes():
    sequences = ["AAA" + "G" * 39, "AAC" + "U" * 39, "CCA" + "G" * 39]
    ((wild_type, mutant),) = find_mutant_pairs([[make_profile(row, np.ones(42))] for row in sequences], 1)
    np.testing.assert_array_equal(wild_type[0].tokens, encode(sequences[0]))
    np.testing.assert_array_equal(mutant[0].tokens, encode("AAC" + "G" * 39))
    assert np.flatnonzero(~np.isnan(mutant[0].values)).tolist() == [0, 1, 2]
