import json
from dataclasses import replace

import numpy as np
import pytest
from support import CPU, context

from barnacle import ReactivityModel, predict_reactivity
from barnacle.model.storage import TrainedBackbone
from barnacle.reactivity.config import PRESETS
from barnacle.reactivity.preparation import prepare
from barnacle.reactivity.similarity import resembles_the_library, sketch_of_library
from barnacle.reactivity.start import Start
from barnacle.rna.alphabet import decode, encode
from launch.reactivity import COMMAND

FOLDING = replace(PRESETS["debug"], guide="folding")


def sequence(length, seed):
    return "".join(np.random.default_rng(seed).choice(list("ACGU"), length))


def table(path, sequences, reagent="DMS", reactive="A"):
    width = max(map(len, sequences))
    rows = [f"{each},{reagent}," + ",".join("0.9" if x == reactive else "0.1" for x in each) for each in sequences]
    header = "sequence,experiment_type," + ",".join(f"reactivity_{n + 1:04}" for n in range(width))
    path.write_text("\n".join([header, *rows]))
    return (path,)


def sequences_of(data):
    return {decode(data.store.tokens(each)) for each in data.sequences}


def test_the_validation_sets_relatives_are_not_trained_on(tmp_path):
    held, others = sequence(60, 0), [sequence(60, seed) for seed in (1, 2)]
    relatives = [held, "GG" + held[:40] + "N" + held[41:]]
    config = replace(
        FOLDING, train=table(tmp_path / "a.csv", others + relatives), valid=table(tmp_path / "b.csv", [held])
    )
    assert sequences_of(prepare(config, tmp_path, Start())["train"]) == set(others)


def test_damaged_prepared_files_are_made_again(tmp_path):
    config = replace(FOLDING, train=table(tmp_path / "a.csv", [sequence(40, seed) for seed in range(5)]))

    def loaded():
        batch = prepare(config, tmp_path, Start())["train"].load(np.arange(4), np.random.default_rng(0), None)
        return batch.labels["targets"].tolist(), batch.inputs.paired.tolist()

    expected = loaded()
    for path in tmp_path.glob("*.h5"):
        content = path.read_bytes()
        path.write_bytes(content.replace(np.float32(0.9).tobytes(), bytes(4)) if b"tokens" in content else content[:-9])
    assert loaded() == expected


def test_a_long_transcript_is_cut_so_that_part_can_be_held_out(tmp_path):
    rna = sequence(900, 0)
    (tmp_path / "rna_1m7.map").write_text("".join(f"{n} {n % 7 / 6} 0.1 {base}\n" for n, base in enumerate(rna, 1)))
    sets = prepare(
        replace(PRESETS["baseline"], data=FOLDING.data, train=(tmp_path / "rna_1m7.map",)), tmp_path, Start()
    )
    assert sequences_of(sets["train"]) | sequences_of(sets["valid"]) == {rna[:300], rna[300:600], rna[600:]}
    assert sets["train"].store.reagents == ("2A3", "DMS", "1M7")


def test_only_a_backbone_that_was_taught_base_pairs_is_a_prior(tmp_path):
    start = Start.of(replace(PRESETS["small"], guide="backbone"), CPU, "auto")
    assert start.guide is start.backbone.network
    TrainedBackbone(replace(start.backbone.card, taught=()), start.backbone.network).save(tmp_path / "untaught")
    assert Start.of(replace(PRESETS["small"], backbone=tmp_path / "untaught"), CPU, "auto").backbone is None


def run(arguments, folder):
    config = COMMAND.parse([*map(str, arguments), "--out", str(folder)]).config
    return [stage.run_whole(context()) for stage in COMMAND.stages(config, folder)][-1]


def test_fine_tuning_learns_a_new_reagent_and_keeps_the_others(tmp_path):
    (train,) = table(tmp_path / "lab.csv", [sequence(24, seed) for seed in range(40)], "CMCT", "U")
    options = ["--training.steps", 25, "--training.warmup-steps", 3, "--training.learning-rate", 5e-3]
    options += ["--training.packs-per-step", 1]
    result = run(["--from", "shipped", "--train", train, *options], tmp_path / "run")
    assert result["valid.mae"] < 0.5 * result["before.valid.mae"]
    assert (result["kept"], result["valid.mae"]) == ("after", result["after.valid.mae"])
    rna = sequence(24, 99)
    before, after = predict_reactivity(rna), predict_reactivity(rna, tmp_path / "run")
    assert list(after) == ["2A3", "DMS", "CMCT"]  # 1M7 is still on request
    assert rna[after["CMCT"].argmax()] == "U"
    assert np.abs(after["DMS"] - before["DMS"]).mean() < 0.12
    assert ReactivityModel.load(tmp_path / "run").card.earlier_sketches == (ReactivityModel.load().card.sketch,)


def test_fine_tuning_keeps_the_starting_model_if_validation_gets_worse(tmp_path, capsys):
    (train,) = table(tmp_path / "train.csv", [sequence(16, seed) for seed in range(4)], "DMS", "G")
    (valid,) = table(tmp_path / "valid.csv", [rna := "AAGGAAGAAGGAGAAA"], "DMS", "A")
    options = ["--training.steps", 3, "--training.warmup-steps", 1, "--training.learning-rate", 2e-2]
    result = run(["--from", "shipped", "--train", train, "--valid", valid, *options], tmp_path / "run")
    assert result["after.valid.mae"] > result["before.valid.mae"] == result["valid.mae"] == result["cost"]
    assert result["kept"] == "before"
    assert "the starting model is kept" in capsys.readouterr().err
    saved, shipped = ReactivityModel.load(tmp_path / "run"), ReactivityModel.load()
    np.testing.assert_array_equal(predict_reactivity(rna, saved)["DMS"], predict_reactivity(rna, shipped)["DMS"])
    assert saved.card == shipped.card


@pytest.mark.parametrize("layout", ["outputs", "rows", "embedding"])
def test_a_third_reagent_gets_an_output_and_an_absent_one_none(barnacle, tmp_path, layout):
    sequences = [sequence(20, seed) for seed in range(12)]
    files = *table(tmp_path / "a.csv", sequences), *table(tmp_path / "b.csv", sequences, "1M7", "G")
    options = ["--preset", "debug", "--guide", "folding", "--training.steps", 3, "--encoder.reagents", layout]
    result = run([*options, "--train", *files], tmp_path / "run")
    predicted = predict_reactivity("GGGAAACCC", tmp_path / "run")
    assert {name: bool(np.isnan(values).all()) for name, values in predicted.items()} == {
        "2A3": True,
        "DMS": False,
        "1M7": False,
    }
    barnacle("reactivity", "evaluate", files[1], "--model", tmp_path / "run", "--json", tmp_path / "scores.json")
    assert "valid.1M7.mae" in result
    assert "1M7.spearman" in json.loads((tmp_path / "scores.json").read_text())


def test_constant_ends_make_no_relatives_in_a_library_of_many_lengths(tmp_path):
    library = [sequence(26, 100) + sequence(40 + seed, seed) + sequence(26, 101) for seed in range(30)]
    files = {"train": table(tmp_path / "a.csv", library[:28]), "valid": table(tmp_path / "b.csv", library[27:])}
    config = replace(PRESETS["baseline"], data=replace(FOLDING.data, max_similar=None), **files)
    training = prepare(config, tmp_path, Start())["train"]
    assert sequences_of(training) == set(library[:27])
    sketch = sketch_of_library(training.store.tokens, training.store.lengths)
    assert [resembles_the_library(encode(each), sketch) for each in library[27:]] == [True, False, False]
    assert len(prepare(replace(config, valid=()), tmp_path, Start())["valid"].sequences) == 3


def test_a_constant_end_that_lies_inside_a_few_sequences_is_not_sketched():
    leader = sequence(26, 100)
    library = [encode(leader + sequence(40, seed)) for seed in range(45)] + [encode("A" + leader)]
    sketch = sketch_of_library(library.__getitem__, np.array(list(map(len, library))))
    assert resembles_the_library(library[0], sketch)
    assert not resembles_the_library(encode(leader + sequence(40, 99)), sketch)
