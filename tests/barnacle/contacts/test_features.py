import numpy as np
import pytest
import torch
from scipy import ndimage

from barnacle.contacts.boosting import features
from barnacle.contacts.config import FeatureConfig
from barnacle.contacts.extractor import Extractor
from barnacle.contacts.inputs import pair_inputs
from barnacle.datasets.simulation import CLOVERLEAF, simulate
from barnacle.model.storage import TrainedBackbone
from barnacle.rna import folding
from barnacle.rna.alphabet import encode
from barnacle.rna.covariation import information_and_pairing, mean_field_dca
from barnacle.rna.rows import Pool, diverse_rows, row_samples, sequence_weights

FAMILY = simulate("x", CLOVERLEAF, 300, np.random.default_rng(0))
PAIRED = np.flatnonzero(FAMILY.partners >= 0)


def test_near_copies_share_their_weight():
    rows = np.stack(list(map(encode, ["AAAAAAAAAA", "AAAAAAAACC", "GGGGGGGGGG"])))
    assert sequence_weights(rows).tolist() == [0.5, 0.5, 1]
    assert diverse_rows(rows, 2).tolist() == [0, 2]


@pytest.mark.parametrize("subsampling", ["weighted", "uniform", "diverse"])
def test_samples_begin_with_the_query_and_repeat(subsampling):
    first, again = (row_samples(FAMILY.tokens, Pool.of(FAMILY.tokens), subsampling, 7, 3) for _ in range(2))
    assert all(sample.shape == (7, 76) and (sample[0] == FAMILY.tokens[0]).all() for sample in first)
    np.testing.assert_array_equal(first, again)


def test_covariation_finds_the_pairs_that_covary():
    pool = Pool.of(FAMILY.tokens)
    information, pairable = information_and_pairing(pool)
    for scores in (mean_field_dca(pool), information):
        np.testing.assert_array_equal(scores.argmax(1)[PAIRED], FAMILY.partners[PAIRED])
    np.testing.assert_allclose(pairable[PAIRED, FAMILY.partners[PAIRED]], 1, atol=1e-5)


def test_a_long_sequence_folds_in_windows(monkeypatch):
    monkeypatch.setattr(folding, "WINDOW", 40)
    probabilities = folding.pair_probabilities(["A" * 50 + "GGGCGCUUCGGCGCCC" + "A" * 31])
    assert probabilities[52, 63] == probabilities[63, 52] > 0.45
    assert probabilities.max() <= 1


def test_features_are_what_their_names_say_in_any_stripes(backbone, monkeypatch):
    extractor = Extractor(TrainedBackbone.load(backbone), FeatureConfig())
    monkeypatch.setattr(features, "_STRIPE_PAIRS", 500)
    [(_, inputs, _, blocks)] = extractor.read(FAMILY, Pool.of(FAMILY.tokens))
    i, j, values = map(np.concatenate, zip(*blocks, strict=True))
    np.testing.assert_array_equal((i, j), np.triu_indices(76, 5))
    pairing, head = inputs.pairing.numpy(), inputs.maps[1].numpy()
    expected = {
        "block1.head2": head[i, j],
        "block1.head2.mean5x5": ndimage.uniform_filter(head, 5, mode="nearest")[i, j],
        "pairing.max9": ndimage.maximum_filter(pairing, 9, mode="nearest")[i, j],
        "pairing.shift+2-2": pairing[i + 2, j - 2],
        "j.gap": inputs.columns[j, 4],
        "separation": j - i,
    }
    named = dict(zip(extractor.names, values.T, strict=True))
    for name, value in expected.items():
        np.testing.assert_allclose(named[name], value, rtol=1e-3, atol=1e-6, err_msg=name)


def test_a_readout_that_never_learned_is_not_taken_for_pairing_odds(backbone):
    loaded, pool = TrainedBackbone.load(backbone), Pool.of(FAMILY.tokens)

    def pairing(**options):
        config = FeatureConfig(**options).for_readout(loaded.network.readout)
        return pair_inputs(loaded, pool, FAMILY.tokens, config).pairing

    folded = pairing(attention=False)
    assert not torch.equal(pairing(), folded)
    loaded.network.readout.data.fill_(1 / 4)
    assert torch.equal(pairing(), folded)


@pytest.mark.parametrize("reagent", ["SHAPE", "DMS"])
def test_probing_decides_between_two_hairpins(backbone, reagent):
    tokens = encode("GCAGCAUUCGUGCUGCUUCGGCAGCA")[None]
    loaded, config = TrainedBackbone.load(backbone), FeatureConfig(attention=False)
    for reactive, paired, unpaired in ((slice(0, 6), (11, 24), (1, 14)), (slice(20, 26), (1, 14), (11, 24))):
        values = np.zeros(tokens.shape[1])
        values[reactive] = 2
        folded = pair_inputs(loaded, Pool.of(tokens), tokens, config, (values, reagent)).maps[-1]
        assert folded[paired] > 0.8 > 0.2 > folded[unpaired]
