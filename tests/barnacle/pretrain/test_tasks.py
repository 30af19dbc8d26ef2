from dataclasses import replace

import numpy as np
import pytest
from support import context

from barnacle.datasets.simulation import CLOVERLEAF, as_fasta, simulate, stockholm_corpus
from barnacle.model.config import BackboneConfig
from barnacle.pretrain import base_pairs, bootstrapping, contrastive, inpainting, jigsaw
from barnacle.pretrain.config import (
    PRESETS,
    BasePairConfig,
    BootstrappingConfig,
    ContrastiveConfig,
    InpaintingConfig,
    JigsawConfig,
    SamplingConfig,
)
from barnacle.pretrain.run import pretrain
from barnacle.pretrain.sample import IGNORED, Sample
from barnacle.rna.alignment import Alignment
from barnacle.rna.alphabet import DELIMITER, MASK, encode
from barnacle.training.config import TrainingConfig

FAMILY = simulate("x", CLOVERLEAF[:-1], 40, np.random.default_rng(0), rate=0.5)


def corrupted(*tasks):
    sample, rng = Sample(FAMILY.tokens, FAMILY.partners), np.random.default_rng(1)
    for task, config in tasks:
        task.corrupt(sample, config, rng)
    return sample


def from_own_column(tokens):
    return (tokens[:, None] == FAMILY.tokens).any(1).all()


@pytest.mark.parametrize("unit", ["token", "column", "block"])
@pytest.mark.parametrize("replacement", ["random", "mask", "profile"])
def test_inpainting_labels_restore_the_alignment(unit, replacement):
    sample = corrupted((inpainting, InpaintingConfig(unit=unit, replacement=replacement)))
    labels = sample.labels["inpainting"][:, 1:]
    chosen = labels != IGNORED
    np.testing.assert_array_equal(np.where(chosen, labels, sample.tokens), FAMILY.tokens)
    assert chosen.mean() == pytest.approx(0.15, abs=0.02)
    assert (sample.tokens != FAMILY.tokens)[chosen].mean() > 0.4
    assert (chosen == chosen[0]).all() == (unit != "token")
    assert (np.diff(np.flatnonzero(chosen[0])) == 1).all() == (unit == "block")
    assert (sample.tokens[chosen] == MASK).all() == (replacement == "mask")
    assert from_own_column(sample.tokens) == (replacement == "profile")


def test_inpainting_corrupts_whole_columns_beside_single_tokens():
    sample = corrupted((inpainting, InpaintingConfig(fraction=0.1, replacement="mask", column_fraction=0.3)))
    masked = sample.tokens == MASK
    np.testing.assert_array_equal(masked, sample.labels["inpainting"][:, 1:] != IGNORED)
    whole_columns = masked.all(0)
    assert whole_columns.mean() == pytest.approx(0.3, abs=0.1)
    assert masked[:, ~whole_columns].mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("scope", ["row", "alignment"])
def test_jigsaw_labels_undo_the_shuffle(scope):
    sample = corrupted((jigsaw, JigsawConfig(parts=4, permutations=10, scope=scope)))
    labels = sample.labels["jigsaw"][:, 0]
    assert (len(set(labels)) == 1) == (scope == "alignment")
    assert len({tuple(order) for order in jigsaw.orders(4, 10)}) == 10
    for row, label, original in zip(sample.tokens, labels, FAMILY.tokens, strict=True):
        _, *parts, rest = bytes(row).split(bytes([DELIMITER]))
        assert b"".join(parts[n] for n in np.argsort(jigsaw.orders(4, 10)[label])) + rest == bytes(original)
    i, j = np.nonzero(base_pairs.pair_labels(sample)[1:, 1:] == 1)
    pairs = {bytes(pair) for pair in encode("GCCGAUUAGUUG").reshape(-1, 2)}
    assert len(i) == 42
    assert {bytes(sample.tokens[0, [a, b]]) for a, b in zip(i, j, strict=True)} <= pairs


@pytest.mark.parametrize("unit", ["row", "token"])
def test_bootstrapping_labels_mark_what_was_drawn(unit):
    sample = corrupted((bootstrapping, BootstrappingConfig(unit=unit)))
    labels = sample.labels["bootstrapping"]
    drawn = (labels[:, :1] if unit == "row" else labels[:, 1:]) == np.ones_like(sample.tokens)
    changed = sample.tokens != FAMILY.tokens
    assert not changed[~drawn].any()
    assert changed[drawn].mean() > 0.4
    assert from_own_column(sample.tokens)


def test_earlier_labels_follow_the_jigsaw():
    drawing = (bootstrapping, BootstrappingConfig(unit="token"))
    before, after = corrupted(drawing), corrupted(drawing, (jigsaw, JigsawConfig()))

    def labelled(sample):
        labels = sample.labels["bootstrapping"][:, 1:]
        return np.sort((2 * sample.tokens + labels)[labels != IGNORED].reshape(40, -1))

    np.testing.assert_array_equal(labelled(before), labelled(after))


def test_contrastive_labels_point_at_each_rows_start():
    samples = [Sample(FAMILY.tokens[:2, :4], family=7), Sample(FAMILY.tokens[:1, :2], family=3)]
    labels = contrastive.row_labels(samples, 4)
    assert labels["row_starts"].tolist() == [0, 5, 10, 0]
    assert labels["row_families"].tolist() == [7, 7, 3, IGNORED]
    assert contrastive.anchors(samples) == 2


def clades(number, rng):
    """A clade of purines and one of pyrimidines, which a drawn row would mix. Their bases drift along the row."""
    late = rng.random((2, 16)) < np.linspace(0.1, 0.9, 16)
    ancestors = np.where(late, encode("GU")[:, None], encode("AC")[:, None])
    return as_fasta(Alignment(f"f{number}", ancestors.repeat(4, axis=0)))


@pytest.mark.parametrize(
    ("task", "settings", "chance"),
    [
        ("inpainting", InpaintingConfig(replacement="mask"), 0.25),
        ("jigsaw", JigsawConfig(1, parts=2, permutations=2), 0.5),
        ("bootstrapping", BootstrappingConfig(1), 0.5),
        ("contrastive", ContrastiveConfig(1), 0.2),
    ],
)
def test_each_task_beats_chance_on_unseen_families(tmp_path, task, settings, chance):
    rng = np.random.default_rng(0)
    corpus = [tmp_path / f"f{number}.fa" for number in range(150)]
    for number, path in enumerate(corpus):
        path.write_text(clades(number, rng))
    config = replace(
        PRESETS["debug"],
        backbone=BackboneConfig(blocks=2, heads=2, window=3, max_positions=20, pair_width=0),
        sampling=SamplingConfig(8, 16, 800, 2000, 5, thinning=0),
        training=TrainingConfig(250, 1e-2, 10, packs_per_step=1, validate_every=125),
        corpus=tuple(corpus),
        validation_families=30,
        **({"inpainting": InpaintingConfig(0), "base_pairs": BasePairConfig(0)} | {task: settings}),
    )
    assert pretrain(config, tmp_path / "run", context())[f"{task}/accuracy"] > chance + 0.15


def test_base_pairs_are_found_in_unseen_families(tmp_path):
    (tmp_path / "corpus.sto").write_text(stockholm_corpus(200, np.random.default_rng(0), range(16, 24), range(6, 7)))
    config = replace(
        PRESETS["debug"], corpus=(tmp_path / "corpus.sto",), training=TrainingConfig(200, 1e-2, 10, packs_per_step=1)
    )
    scores = pretrain(config, tmp_path / "run", context())
    assert scores["base_pairs/found"] > scores["base_pairs/missed"] + scores["base_pairs/wrong"]
