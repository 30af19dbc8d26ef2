from dataclasses import replace

import numpy as np
import pytest
from support import CORPUS, CPU, context

from barnacle import InputError, ReactivityModel, predict_reactivity
from barnacle.datasets.simulation import profile_table, random_structure, simulate
from barnacle.folding.inference import fold
from barnacle.folding.storage import load_folding
from barnacle.reactivity.config import PRESETS, DataConfig
from barnacle.reactivity.ends import priors_within, without_ends
from barnacle.reactivity.preparation import measured_sets, prepare
from barnacle.reactivity.priors import network_priors
from barnacle.reactivity.splits import damped_visits
from barnacle.reactivity.start import Start
from barnacle.rna.alphabet import decode, encode
from barnacle.weights import SHIPPED_FOLDING
from launch.reactivity import COMMAND

LEADER, DESIGN, TAIL = "GGGAACGACUCGAGUAGAGUCGAAAA", "GGCAGCGCUUCGGCGCUGCC", "AAAAGAAACAACAACAACAAC"


@pytest.fixture
def profiles(tmp_path):
    (tmp_path / "profiles.csv").write_text(profile_table(30, 40, np.random.default_rng(0)))
    return tmp_path / "profiles.csv"


def test_cuts_keep_the_measured_part_and_break_no_stem():
    tokens = encode(LEADER + DESIGN + TAIL)
    (priors,) = network_priors(load_folding(SHIPPED_FOLDING), [tokens])
    measured = np.isin(range(len(tokens)), range(26, 46))
    cuts = [without_ends(measured, priors, np.random.default_rng(seed)) for seed in range(200)]
    assert slice(26, 46) in cuts
    assert {cut.start for cut in cuts} <= {*range(7), *range(22, 28)}  # the leader's hairpin lies between
    assert min(cut.stop for cut in cuts) >= 45  # a stem may lose its last pair
    inside = priors_within(priors, slice(26, 46))
    assert inside["partner"][:8, 0, 0].tolist() == list(range(19, 11, -1))
    assert 0 <= inside["partner"].min() <= inside["partner"].max() < 20
    assert priors_within(priors, slice(26, 36))["paired"].max() < 0.1


def test_only_training_sequences_lose_their_ends(tmp_path):
    header = "sequence,experiment_type," + ",".join(f"reactivity_{n + 1:04}" for n in range(67))
    for name, design in ("a", DESIGN), ("b", DESIGN[::-1]):
        (tmp_path / name).write_text(f"{header}\n{LEADER}{design}{TAIL},DMS" + "," * 26 + ",0.5" * 20 + "," * 21)
    data = DataConfig(drop_relatives=False)
    config = replace(PRESETS["debug"], train=(tmp_path / "a",), valid=(tmp_path / "b",), data=data)
    sets, rng = prepare(config, tmp_path, Start.of(config, CPU, "auto")), np.random.default_rng(0)
    seen = {name: [each.load(np.array([0]), rng, None) for _ in range(40)] for name, each in sets.items()}
    assert {len(batch.inputs.tokens) for batch in seen["valid"]} == {67}
    lengths = sorted(len(batch.inputs.tokens) for batch in seen["train"])
    assert (lengths[5] <= 24, lengths[-10]) == (True, 67)
    for batch in seen["train"]:
        measured = decode(batch.inputs.tokens[batch.labels["weights"][:, 1] > 0].byte().numpy())
        assert DESIGN[1:-1] in measured in DESIGN


def test_a_large_cluster_gives_an_epoch_fewer_of_its_sequences():
    visits = damped_visits(np.repeat([3, 0], [10, 1000]), 40)
    assert (visits[:10].sum(), visits[10:].sum()) == pytest.approx((10, 200))


def test_each_file_of_a_rescaled_reagent_gets_the_same_scale(tmp_path):
    rng, values = np.random.default_rng(0), np.linspace(0, 1, 41)
    header = "sequence,experiment_type," + ",".join(f"reactivity_{n + 1:04}" for n in range(41))
    for scale in (1, 3):
        letters = "".join(rng.choice(list("ACGU"), 41))
        rows = [f"{letters},{reagent}," + ",".join(map(str, scale * values)) for reagent in ("1M7", "DMS")]
        (tmp_path / f"{scale}.csv").write_text("\n".join([header, *rows]))
    config = replace(PRESETS["debug"], train=tuple(tmp_path.glob("*.csv")), data=DataConfig(rescale=("1m7",)))
    store = measured_sets(config, tmp_path, ("2A3", "DMS"))["train"].store
    highest = sorted(np.concatenate([store.values(sequence)[:, -1] for sequence in range(2)]))
    assert highest == pytest.approx([1, 1 / 0.9, 1 / 0.9, 3])


def run(arguments, folder):
    config = COMMAND.parse(["--preset", "debug", *map(str, arguments), "--out", str(folder)]).config
    return [stage.run_whole(context()) for stage in COMMAND.stages(config, folder)][-1]


def test_a_new_folding_network_learns_stems_and_goes_into_the_model(profiles, tmp_path, monkeypatch):
    monkeypatch.setenv("BARNACLE_DATA", str(tmp_path))
    run(["--train", profiles, "--corpus", CORPUS, "--folding.steps", 40, "--training.steps", 2], tmp_path / "run")
    network = ReactivityModel.load(tmp_path / "run").folding
    assert network.sizes.equal(load_folding(tmp_path / "run/folding/folding.safetensors").sizes)
    rng = np.random.default_rng(1)
    families = [simulate("new", random_structure(50, rng), 1, rng) for _ in range(10)]
    found = [
        probabilities[family.partners >= 0, family.partners[family.partners >= 0]].mean()
        for family, probabilities in zip(families, fold(network, [each.tokens[0] for each in families]), strict=True)
    ]
    assert np.mean(found) > 0.5


def test_natural_rnas_are_labelled_by_their_consensus_and_join_only_training(profiles, tmp_path):
    """Folding would not find these stems, which are short and weak."""
    rows = "".join(f"row{n} CCUAUACCCCCCUAUACCCC\n" for n in range(3))
    family = f"# STOCKHOLM 1.0\n{rows}#=GC SS_cons ..((((......))))....\n//\n"
    (tmp_path / "corpus.sto").write_text(family + family.replace("..((((......))))....", "." * 20))
    config = replace(PRESETS["debug"], train=(profiles,), corpus=(tmp_path / "corpus.sto",))
    config = replace(config, natural=replace(config.natural, samples=4, visits=1))
    sets = prepare(config, tmp_path, Start.of(config, CPU, "auto"))
    training, rng = sets["train"], np.random.default_rng(0)
    assert (set(sets), sets["valid"].natural) == ({"train", "valid"}, None)
    batches = [training.load(pack, rng, None) for pack in training.plan(rng)]
    taught = np.concatenate([batch.labels["targets"][batch.labels["soft"][:, 1], 1] for batch in batches])
    unaided = predict_reactivity("CCUAUACCCCCCUAUACCCC")["DMS"]
    assert len(taught) == 20
    assert taught[[3, 5, 13, 15]].mean() < 0.6 * unaided[[3, 5, 13, 15]].mean()


def test_1m7_comes_on_request(barnacle, tmp_path):
    assert list(predict_reactivity(DESIGN, ReactivityModel.load())) == ["2A3", "DMS"]
    asked = predict_reactivity(DESIGN, reagents=["DMS", "1m7"])
    assert list(asked) == ["DMS", "1M7"]
    np.testing.assert_array_equal(asked["DMS"], predict_reactivity(DESIGN)["DMS"])
    barnacle("reactivity", "predict", DESIGN, "--reagents", "1M7", "--shape", tmp_path)
    (written,) = tmp_path.glob("[!.]*")
    assert written.name == "sequence.1M7.shape"
    np.testing.assert_allclose(np.loadtxt(written)[:, 1], asked["1M7"], atol=1e-4)
    with pytest.raises(InputError, match="no output for CMCT, only for 2A3, DMS, 1M7"):
        predict_reactivity(DESIGN, reagents="CMCT")
