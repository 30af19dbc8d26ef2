from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import CPU, context, on_two_ranks, stop_after

from barnacle.contacts.boosting.matrix import PageIterator, pages
from barnacle.contacts.boosting.trees import _training_share, boost
from barnacle.contacts.config import BoostingConfig
from barnacle.errors import Interrupted
from barnacle.io.tensors import read_tensors, write_tensors
from barnacle.training.world import World

CONFIG = BoostingConfig(rounds=12, patience=3, learning_rate=0.3, min_child_weight=1, column_sample=1)


@dataclass
class Pairs:
    """A shard in memory. The log-odds of a contact is the sum of the first two features."""

    seed: int
    path = Path(__file__)

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.features = (rng.normal(size=(900, 4)) * [3, 1, 1, 1]).astype(np.float16)
        self.contacts = rng.logistic(size=900) < self.features[:, :2].sum(1)

    def labels(self):
        return self.contacts, np.zeros(900, bool), 45

    def blocks(self):
        return ((slice(start, start + 300), self.features[start : start + 300]) for start in range(0, 900, 300))


def fit(folder, config=CONFIG, residual=False, world=None, **options):
    given = replace(context(**options), world=world or World(CPU))
    return boost([Pairs(0)], [Pairs(1)], config, 0, folder / "boosting.safetensors", given, residual)


def test_residual_trees_correct_the_first_feature(tmp_path):
    booster, progress = fit(tmp_path, residual=True)
    held_out = Pairs(1)
    odds = booster.inplace_predict(held_out.features, base_margin=held_out.features[:, 0].astype(np.float32))
    assert -np.log(np.where(held_out.contacts, odds, 1 - odds)).mean() == pytest.approx(progress.cost, abs=0.01)
    gain = booster.get_score(importance_type="total_gain")
    assert gain["f1"] > 2 * gain["f0"]


def test_a_checkpoint_of_the_first_release_stops_where_it_would_have(tmp_path):
    config = replace(CONFIG, rounds=200, learning_rate=1, row_sample=1)
    _, whole = fit(tmp_path, config)
    assert whole.rounds == whole.best_rounds + 3 < 200
    checkpoint = tmp_path / "boosting.safetensors"
    checkpoint.unlink()
    with pytest.raises(Interrupted):
        fit(tmp_path, config, should_stop=stop_after(whole.rounds - 1))
    header, tensors = read_tensors(checkpoint, "boosting checkpoint", dict)
    del header["stale_validations"]
    write_tensors(checkpoint, "boosting checkpoint", header, tensors)
    assert fit(tmp_path, config)[1] == whole


def test_a_pruned_fit_leaves_no_pages(tmp_path, capfd, recwarn):
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path, observe=lambda *_: 1 / 0)
    assert (list(tmp_path.glob(".*")), capfd.readouterr().err, recwarn.list) == ([], "", [])


def test_a_gpus_pages_stay_in_host_memory(tmp_path):
    assert PageIterator(lambda: iter(()), tmp_path, torch.device("cuda", 0)).on_host


@given(st.integers(1, 5), st.integers(1, 14))
def test_any_number_of_ranks_has_each_pair_once(families, ranks):
    shards = [Pairs(seed) for seed in range(families)]
    shares = [_training_share(shards, World(CPU, rank, ranks)) for rank in range(ranks)]
    parts = [np.concatenate([page[0] for page in pages(own, 5, pairs)]) for own, pairs in shares]
    whole = np.concatenate([page[0] for page in pages(shards, 5)])
    np.testing.assert_array_equal(np.sort(np.concatenate(parts), axis=0), np.sort(whole, axis=0))


def trees_and_loss(folder, world):
    booster, progress = fit(folder, world=world)
    return booster.get_dump(), progress.validation["loss"]


def test_more_ranks_than_families(tmp_path):
    first, second = on_two_ranks(partial(trees_and_loss, tmp_path), tmp_path)
    assert first == second
    (tmp_path / "boosting.safetensors").unlink()
    assert first[1] == pytest.approx(fit(tmp_path)[1].cost, abs=0.04)
