from dataclasses import replace

import numpy as np
import pytest
import torch
from support import CORPUS, DEVICE, context, stop_after

from barnacle import ContactModel, InputError
from barnacle.contacts.distogram.distillation import write_distillation_corpus
from barnacle.contacts.distogram.training import fit_network, read_network
from barnacle.datasets.consensus import draw_sample, family_odds
from barnacle.datasets.corpus import Corpus, write_corpus
from barnacle.datasets.simulation import simulate
from barnacle.datasets.splits import training_families
from barnacle.errors import Interrupted
from barnacle.rna.alphabet import decode
from launch import contacts

STRUCTURES = {
    "unpaired": "..............",
    "hairpin": "((((......))))",
    "branched": "((....))((....))",
    "knotted": "(((..AAA.)))..aaa",
}


@pytest.fixture
def corpus(tmp_path):
    rng = np.random.default_rng(0)
    write_corpus(tmp_path / "c.h5", [simulate(name, structure, 8, rng) for name, structure in STRUCTURES.items()])
    return Corpus(tmp_path / "c.h5")


@pytest.fixture
def distilling(contact_config):
    return replace(contact_config, corpus=(CORPUS,), refiner=replace(contact_config.refiner, lessons=12))


def test_knots_and_branches_are_drawn_more_often_than_hairpins(corpus):
    odds = family_odds(corpus)
    np.testing.assert_allclose(odds / odds[2], [0, 0.2, 1, 5])


def test_a_samples_base_pairs_are_those_that_its_query_can_form(corpus):
    odds, found = family_odds(corpus), 0
    for seed in range(50):
        alignment, base_pairs = draw_sample(corpus, odds, 14, np.random.default_rng(seed))
        i, j = base_pairs.nonzero()
        assert "-" not in alignment.query
        assert (base_pairs == base_pairs.T).all()
        assert (alignment.partners[i] == j).all()
        assert {decode(alignment.tokens[0, pair]) for pair in np.c_[i, j]} <= {"AU", "UA", "CG", "GC", "GU", "UG"}
        found += len(i)
    assert found > 200


def test_no_listed_or_benchmark_family_is_distilled(distilling, tmp_path):
    listed = training_families(distilling.families)[0].name
    renamed = {"simulated1\n": listed, "simulated2\n": "labelled5", "simulated3\n": "RF00001"}
    text = CORPUS.read_text()
    for old, new in renamed.items():
        text = text.replace(old, f"{new}\n")
    (tmp_path / "renamed.sto").write_text(text)
    more = tmp_path / "more.tsv"
    more.write_text(f"name,split,alignment,structure,chain\nsimulated4,test,a,b,A\n{listed},train,a,b,A\n")
    write_distillation_corpus(
        replace(distilling, corpus=(tmp_path / "renamed.sto",), exclude=(more,)), tmp_path, context()
    )
    corpus = Corpus(tmp_path / "corpus.h5")
    drawn = {corpus.names[n] for n in family_odds(corpus).nonzero()[0]}
    assert drawn == {f"simulated{n}" for n in range(5, 61)}


def test_a_corpus_without_structures_is_refused(distilling, tmp_path):
    alignments = tuple(family.alignment for family in training_families(distilling.families))
    with pytest.raises(InputError, match="base pairs in SS_cons"):
        write_distillation_corpus(replace(distilling, corpus=alignments), tmp_path, context())


def test_the_chain_learns_with_distillation(distilling, fit, tmp_path):
    assert fit(replace(distilling, folds=2), tmp_path, device=DEVICE)["mcc"] > 0.3
    assert "simulated7" in ContactModel.load(tmp_path / "fold-0").card.lessons


def test_a_network_resumes_exactly(distilling, tmp_path):
    config = replace(distilling, refiner=replace(distilling.refiner, epochs=2))
    for folder in (tmp_path / "through", tmp_path / "stopped"):
        for stage in contacts.stages(config, folder)[:2]:
            stage.run_whole(context())
        if folder.name == "stopped":
            with pytest.raises(Interrupted):
                fit_network(config, folder, context(should_stop=stop_after(4)))
        fit_network(config, folder, context())
    through, stopped = (read_network(tmp_path / name, 0)[1] for name in ("through", "stopped"))
    torch.testing.assert_close(stopped, through, atol=0, rtol=0)
