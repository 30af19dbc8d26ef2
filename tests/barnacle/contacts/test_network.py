from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DEVICE, python

from barnacle.contacts.config import PRESETS, FeatureConfig
from barnacle.contacts.distogram.augmentation import noisy_hint, simulated_probing, stacked_pairs, with_bad_rows
from barnacle.contacts.distogram.config import DistogramConfig
from barnacle.contacts.distogram.crop import PROBING_INPUTS, Crop
from barnacle.contacts.distogram.data import DistogramData, Example
from barnacle.contacts.distogram.domains import domains
from barnacle.contacts.distogram.layers import PairNorm, resistance_distances
from barnacle.contacts.distogram.network import OUTPUTS
from barnacle.contacts.distogram.objective import DistogramObjective
from barnacle.contacts.distogram.trunk import HEAD_DIM, TiedPairAttention
from barnacle.contacts.extractor import new_network
from barnacle.contacts.inputs import network_features, pair_inputs
from barnacle.datasets.simulation import CLOVERLEAF, random_structure, simulate
from barnacle.model.precision import exact_fp32
from barnacle.model.storage import TrainedBackbone
from barnacle.rna.alphabet import encode
from barnacle.rna.rows import Pool, one_hot
from barnacle.rna.stems import stem_strengths
from barnacle_kernels import Packing

FAMILY = simulate("x", CLOVERLEAF, 9, np.random.default_rng(0))
BASE_PAIRS = FAMILY.partners[:, None] == np.arange(76)


def network_and_crop(backbone, config, length, features=FeatureConfig()):  # noqa: B008 (frozen)
    loaded, tokens = TrainedBackbone.load(backbone), FAMILY.tokens[:, :length]
    crop = pair_inputs(loaded, Pool.of(tokens), tokens, network_features(features, config)).crop(torch.arange(length))
    torch.manual_seed(0)
    network = new_network(loaded, features, config).eval()
    torch.nn.init.normal_(network.head.weight, std=0.2)
    return network, replace(crop, rows=torch.tensor(tokens))


@pytest.mark.parametrize("length", [1, 2, 7, 40])
@pytest.mark.parametrize("config", [DistogramConfig(), PRESETS["small"].refiner], ids=["frozen maps", "small"])
@pytest.mark.parametrize("folding", [True, False])
def test_a_network_is_symmetric_and_close_in_mixed_precision_at_any_length(backbone, config, length, folding):
    network, crop = network_and_crop(backbone, config, length, FeatureConfig(folding=folding))
    exact = network(crop, shift=int(folding)).logits
    with torch.autocast("cpu", torch.bfloat16):
        mixed = network(crop, shift=int(folding)).logits
    assert exact.shape == (len(OUTPUTS), length, length)
    torch.testing.assert_close(exact, exact.mT)
    torch.testing.assert_close(mixed, exact, atol=0.2, rtol=0)


@pytest.mark.parametrize("shift", [0, 1])
def test_stacked_crops_give_what_each_gives_alone(backbone, shift):
    network, whole = network_and_crop(backbone, PRESETS["small"].refiner, 60)
    torch.nn.init.normal_(network.track.bias, std=0.2)
    hinted = replace(whole, hint=torch.from_numpy(BASE_PAIRS[:60, :60]), rows=whole.rows[:1])
    probed = replace(whole, probing=torch.rand(60, PROBING_INPUTS), rows=whole.rows[:4])
    crops = [whole.at(torch.arange(21)), hinted.at(torch.arange(25, 46)), probed.at(torch.arange(0, 42, 2))]
    pairs = torch.randint(21, (2, 3, 9))
    stacked, alone = network(Crop.stack(crops), shift), [network(crop, shift) for crop in crops]
    torch.testing.assert_close(stacked.logits, torch.stack([each.logits for each in alone]), atol=1e-4, rtol=0)
    distances = [network.distance_logits(each.state, *pairs[:, n]) for n, each in enumerate(alone)]
    torch.testing.assert_close(network.distance_logits(stacked.state, *pairs), torch.cat(distances), atol=1e-4, rtol=0)


@given(st.lists(st.tuples(st.integers(20, 300), st.booleans()), min_size=1, max_size=40), st.integers(1, 8))
def test_an_epoch_packs_every_example_once_with_its_own_kind(kinds, pack):
    examples = [Example(Path(), str(number), *kind) for number, kind in enumerate(kinds)]
    packs = DistogramData(examples, DistogramConfig(pack=pack), 1000).plan(np.random.default_rng(0))
    assert sorted(example for each in packs for example in each) == sorted(examples)
    assert all(len({example.solved for example in each}) == 1 and len(each) <= pack for each in packs)
    full = [pack if each[0].length <= 128 else max(1, round(128 / each[0].length * pack)) for each in packs]
    assert all(len(each) <= size for each, size in zip(packs, full, strict=True))
    assert sum(len(each) < size for each, size in zip(packs, full, strict=True)) <= 2


def test_a_student_learns_what_each_of_its_teachers_makes_of_the_hint(backbone):
    config = replace(PRESETS["small"].refiner, dropout=0, trunk_blocks=0, distances=False)
    student, crop = network_and_crop(backbone, config, 40, FeatureConfig(attention=False))
    teachers = [deepcopy(student), deepcopy(student)]
    for teacher, bias in zip(teachers, (-4, 2), strict=True):
        torch.nn.init.constant_(teacher.head.bias, bias)
    pairs = torch.from_numpy(BASE_PAIRS[None, :40, :40])
    labels = {"base_pairs": pairs, "helix": pairs, "scored": torch.ones_like(pairs)}
    objective, inputs = DistogramObjective(student, teachers), Crop.stack([crop])
    assert objective.state_dict().keys() == DistogramObjective(student).state_dict().keys()

    def learned():
        """The mean target of a contact, from the gradient of its loss."""
        [gradient] = torch.autograd.grad(objective(inputs, labels)["bins/loss"], student.head.bias)
        return round((student(inputs).logits[0, 0].sigmoid().mean() - gradient[0] / (0.5 * 40)).item(), 3)

    taught = [teacher(replace(inputs, hint=pairs)).logits[0, 0].sigmoid().mean().item() for teacher in teachers]
    assert sorted({learned() for _ in range(8)}) == pytest.approx(taught, abs=1e-3)


def test_fused_norms_change_neither_outputs_nor_gradients(backbone):
    network, crop = network_and_crop(backbone, PRESETS["small"].refiner, 12)
    network, crop = network.to(DEVICE), crop.to(DEVICE)

    @exact_fp32()
    def results():
        logits = network(crop).logits
        return logits, torch.autograd.grad(logits.mean(), [network.pairs.weight, network.norm.weight])

    plain = results()
    network.fuse_norms(DEVICE)
    assert all(module.fused for module in network.modules() if isinstance(module, PairNorm))
    torch.testing.assert_close(results(), plain, atol=1e-4, rtol=1e-3)


def test_the_two_tracks_feed_each_other(backbone):
    network, crop = network_and_crop(backbone, PRESETS["small"].refiner, 30)
    torch.nn.init.normal_(network.track.bias, std=0.2)
    first = network(crop)
    assert not torch.allclose(network(replace(crop, maps=crop.maps.flip(0))).attention, first.attention, atol=1e-3)
    assert not torch.allclose(network(replace(crop, rows=crop.rows[:1])).logits, first.logits, atol=1e-3)


def test_tied_pair_attention_is_its_equation():
    torch.manual_seed(0)
    layer, z = TiedPairAttention(6, heads=2), torch.randn(11, 11, 6)
    normed = layer.norm(z)
    q, k, v = layer.qkv(normed).unflatten(2, (3, 2, HEAD_DIM)).unbind(2)
    logits = torch.einsum("kihd,kjhd->hij", q, k) / (11 * HEAD_DIM) ** 0.5
    weights = (logits + 2 * torch.einsum("hw,ijw->hij", layer.bias, normed)).softmax(2)
    mixed = torch.einsum("hij,kjhd->kihd", weights, v).flatten(2)
    expected = layer.project(torch.cat([mixed, mixed.transpose(0, 1)], 2))
    torch.testing.assert_close(layer(z, Packing.of([(11, 11)]), "auto"), expected)


def test_resistance_follows_the_backbone_across_a_crops_gap_and_a_base_pair_shortens_it():
    positions, base_pairs = torch.tensor([0, 1, 2, 10, 11]), torch.zeros(5, 5)

    def resistance():
        return (resistance_distances(base_pairs, positions)[..., 0] + 1.5).expm1()

    torch.testing.assert_close(resistance(), (positions - positions[:, None]).abs().float(), atol=1e-3, rtol=0)
    base_pairs[0, 4] = base_pairs[4, 0] = 1
    assert resistance()[0, 4] == pytest.approx(1 / (1 / 11 + 2), abs=1e-3)


def test_resistances_of_a_long_crop_on_two_threads():
    code = """
import torch
from barnacle.contacts.distogram.layers import resistance_distances
torch.set_num_threads(2)
print(float((resistance_distances(torch.zeros(400, 400), torch.arange(400))[0, 9, 0] + 1.5).expm1()))
"""
    assert float(python("-c", code, timeout=100).stdout) == pytest.approx(9, abs=0.01)


def test_a_stem_is_as_strong_as_its_pairs_within_reach():
    bases = one_hot(encode("AGAUGCCCCCUAUCA")[None])[0]  # G-C, A-U, U-A and G-U from (1, 13) inwards
    assert stem_strengths(bases, 5)[[1, 4, 13, 0], [13, 10, 1, 14]].tolist() == [8, 8, 8, 0]
    assert stem_strengths(bases, 1)[[1, 2], [13, 12]].tolist() == [5, 7]


@given(st.integers(0, 2**32))
def test_domains_cover_a_long_chain_and_keep_its_base_pairs(seed):
    rng = np.random.default_rng(seed)
    partners = simulate("", random_structure(900, rng), 1, rng).partners
    found = domains(partners[:, None] == np.arange(900), 100, rng)
    assert len(np.unique(np.concatenate(found))) > 860
    assert max(map(len, found)) <= 250
    together = {position for domain in found for position in domain if partners[position] in domain}
    assert len(together) > 0.75 * np.sum(partners >= 0)


def test_hints_are_mostly_right_sometimes_wrong_and_give_each_base_one_partner():
    decoys = np.full((76, 76), -9.0)
    decoys[[2, 3, 4], [40, 39, 38]] = 0
    hints = np.stack([noisy_hint(BASE_PAIRS, decoys, np.random.default_rng(seed)) for seed in range(100)])
    assert hints.sum(1).max() == 1
    assert 0.2 < hints[:, 3, 39].mean() < 0.6
    assert 0.5 < hints[:, stacked_pairs(BASE_PAIRS)].mean() < 0.9


def test_simulated_probing_is_higher_in_loops_and_bad_rows_spare_the_query():
    values = np.nanmean([simulated_probing(BASE_PAIRS, np.random.default_rng(seed))[0] for seed in range(50)], axis=0)
    assert values[~BASE_PAIRS.any(1)].mean() > 2 * values[BASE_PAIRS.any(1)].mean()
    damaged = np.stack([with_bad_rows(FAMILY.tokens, np.random.default_rng(seed)) for seed in range(20)])
    assert (damaged[:, 0] == FAMILY.tokens[0]).all()
    assert 0.02 < (damaged != FAMILY.tokens).mean() < 0.3
