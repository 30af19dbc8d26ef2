from dataclasses import replace

import numpy as np
import pytest
import torch
from support import CORPUS, CPU

from barnacle.bench.plain import PlainData, PlainObjective
from barnacle.datasets import corpus as storage
from barnacle.datasets.corpus import Corpus, permitted_alignments
from barnacle.io.alignments import read_alignments
from barnacle.pretrain.config import PRESETS
from barnacle.pretrain.objective import PretrainObjective
from barnacle.pretrain.run import split_corpus
from barnacle.training.world import World


@pytest.mark.parametrize("whole", [0, 2**18])
def test_rows_come_back_from_disk(backbone, monkeypatch, whole):
    monkeypatch.setattr(storage, "_READ_WHOLE", whole)
    corpus = Corpus(backbone / "corpus.h5")
    for number, alignment in enumerate(read_alignments(CORPUS)):
        read = corpus.read(number, np.array([3, 0]))
        np.testing.assert_array_equal(read.tokens, alignment.tokens[[3, 0]])
        np.testing.assert_array_equal(read.partners, alignment.partners)


def test_test_families_are_left_out_and_training_ones_lose_their_structure(tmp_path):
    accessions = ("RF01857", "RF00169", "RF90001", "RF90002", "RF90003")
    entries = (f"# STOCKHOLM 1.0\n#=GF AC {name}\nr GAC\n#=GC SS_cons <.>\n//\n" for name in accessions)
    (tmp_path / "corpus.sto").write_text("".join(entries))
    (tmp_path / "list.csv").write_text(
        "name,split,family,alignment,structure,chain\na,test,RF90001,a,a,A\nb,train,RF90002,a,a,A"
    )
    permitted = permitted_alignments([tmp_path / "corpus.sto"], [tmp_path / "list.csv"], hold_out_benchmark=True)
    assert {each.name: each.partners is not None for each in permitted} == {
        "RF90002": False,
        "RF90003": True,
    }


@pytest.mark.parametrize("change", [{}, {"norm": "post", "window": 1, "max_positions": 50, "pair_width": 0}])
@pytest.mark.parametrize("buckets", [False, True])
def test_the_benchmarks_plain_model_is_the_same_model(backbone, change, buckets):
    config = replace(PRESETS["debug"], backbone=replace(PRESETS["debug"].backbone, **change))
    data = split_corpus(Corpus(backbone / "corpus.h5"), config)[0]
    ours, plain = (kind(config, World(CPU)).eval() for kind in (PretrainObjective, PlainObjective))
    for parameter in ours.parameters():
        parameter.data.normal_(std=0.3)
    plain.load_state_dict(ours.state_dict())
    for pack in PlainData(data, buckets).plan(np.random.default_rng(0))[:8]:
        padded = PlainData(data, buckets).load(pack, np.random.default_rng(0), None)
        packed = data.load(pack[1], np.random.default_rng(0), None)
        torch.testing.assert_close(
            plain(padded.inputs, padded.labels), ours(packed.inputs, packed.labels), rtol=1e-4, atol=1e-4
        )
        assert padded.inputs.used_tokens == packed.inputs.used_tokens
