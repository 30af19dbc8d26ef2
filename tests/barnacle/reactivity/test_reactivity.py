import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import RNA
import torch
from support import CPU, DEVICE, context

from barnacle import InputError, ReactivityModel, predict_reactivity
from barnacle.bench.reactivity import PaddedEncoder
from barnacle.io.profiles import Profile, read_probing
from barnacle.reactivity import windows
from barnacle.reactivity.config import PRESETS, DataConfig, EncoderConfig
from barnacle.reactivity.data import ReactivityData
from barnacle.reactivity.ensemble import Ensemble
from barnacle.reactivity.inputs import Molecule, Molecules
from barnacle.reactivity.metrics import score
from barnacle.reactivity.plain_encoder import PlainEncoder
from barnacle.reactivity.priors import base_pair_priors
from barnacle.reactivity.run import fit_reactivity
from barnacle.reactivity.scan import Scan
from barnacle.reactivity.splits import split
from barnacle.reactivity.store import Store, write_store
from barnacle.rna.alphabet import decode, encode
from barnacle.training.config import TrainingConfig
from barnacle_kernels import Capacity

HAIRPIN = "GGGAACGACUCGAGUAGAGUCGAAAAGGCAGCUUCGGCUGCCAAAAGAAACAACAACAACAAC"
TINY = EncoderConfig(members=1, layers=2, heads=2, head_dim=8, dropout=0)
NAN = np.nan


def sequence(length, seed=0):
    return "".join(np.random.default_rng(seed).choice(list("ACGU"), length))


def profile(letters, reagent, values=None, run="a", signal=5, passes=True, guessed=False):
    values = np.array(values or [0.5] * len(letters), np.float32)
    return Profile(encode(letters), ("2A3", "DMS")[reagent], values, run, signal, passes, "", guessed)


def stored(tmp_path, profiles):
    write_store(tmp_path / "store.h5", profiles)
    return Store(tmp_path / "store.h5")


def test_the_competitions_mae_needs_both_reagents_of_a_run(tmp_path):
    profiles = [
        profile("ACG", 0, [2, 0.2, 0.9]),
        profile("ACG", 1, [-1, 0.5, NAN]),
        profile("ACG", 0, [0.5, 0.5, 0.5], run="b"),
        profile("ACG", 1, [1, 1, 1], run="b", passes=False),
    ]
    scores = score(stored(tmp_path, profiles), [(0, np.full((2, 3), 0.5))])
    assert (scores["mae"], scores["positions"]) == pytest.approx(((0.5 + 0.3 + 0.5 + 0) / 4, 4))
    assert scores["2A3.mae"] == pytest.approx(1.2 / 6)


def test_files_that_name_no_experiment_pair_by_their_names_first(tmp_path):
    runs = [(0, "a", True), (1, "a", False), (0, "b", True), (1, "c", True)]
    profiles = [profile("ACG", reagent, run=run, passes=passes, guessed=True) for reagent, run, passes in runs]
    assert score(stored(tmp_path, profiles), [(0, np.full((2, 3), 0.5))])["positions"] == 6


def test_unmeasured_and_noisy_positions_carry_no_weight(tmp_path):
    store = stored(tmp_path, [profile("ACG", 0, [NAN, 0.4, 3]), profile("ACG", 1, [1, 1, 1], signal=0.1)])
    labels = ReactivityData(store, np.array([0]), PRESETS["small"]).load(np.array([0]), None, None).labels
    assert (labels["weights"] > 0).tolist() == [[False, False], [True, False], [True, False]]
    assert labels["targets"][1:, 0].tolist() == pytest.approx([0.4, 1])


def test_the_split_keeps_relatives_together_despite_shared_ends(tmp_path):
    designs = [sequence(90, seed) for seed in range(60)]
    variants = [
        (n, f"{HAIRPIN[:26]}{design[:-1]}{last}{HAIRPIN[-30:]}") for n, design in enumerate(designs) for last in "ACG"
    ]
    store = stored(tmp_path, [profile(letters, reagent) for _, letters in variants for reagent in (0, 1)])
    design_of = {letters: n for n, letters in variants}
    sets = split(store, PRESETS["small"])
    sides = [{design_of[decode(store.tokens(n))] for n in sets[name]} for name in ("train", "valid")]
    assert [len(side) for side in sides] == [54, 6]
    assert len(split(store, replace(PRESETS["small"], data=DataConfig(max_similar=1)))["train"]) == 54
    assert [len(each) for each in split(store, PRESETS["report"]).values()] == [115, 29, 36]


@pytest.mark.parametrize("change", [{}, {"pair_width": 4}, {"reagents": "rows"}, {"plain": True}])
@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_a_sequence_does_not_depend_on_its_batch(change, backend):
    config = replace(TINY, **change)
    encoder, tokens = Ensemble.of(config, 2, 1).members[0].eval(), [encode(sequence(n)) for n in (9, 21, 2)]
    priors = [None] * 3 if config.plain else next(base_pair_priors([tokens], None, 1))
    molecules = [
        Molecule(*each, (0, 1) if config.reagents == "rows" else (1,)) for each in zip(tokens, priors, strict=True)
    ]
    alone = encoder(Molecules.of(molecules[1:2]).to(CPU))
    encoder.to(DEVICE).backend = backend
    packed = Molecules.of(molecules, Capacity(80, 600, 4, len(molecules[0].reagents))).to(DEVICE)
    torch.testing.assert_close(
        packed.packing.split_tokens(encoder(packed))[1].flatten(0, 1).cpu(), alone, atol=1e-5, rtol=0
    )


def test_the_plain_encoder_is_pytorchs():
    config = replace(TINY, plain=True)
    ours, theirs = PlainEncoder(config, 2).eval(), PaddedEncoder(config, 2).train()
    names = {"qkv.": "self_attn.in_proj_", "project": "self_attn.out_proj", "expand": "linear1", "contract": "linear2"}
    weights = ours.state_dict()
    for old, new in (names | {"attention_norm": "norm1", "mlp_norm": "norm2", "blocks": "layers.layers"}).items():
        weights = {name.replace(old, new): value for name, value in weights.items()}
    theirs.load_state_dict(weights)
    inputs = Molecules.of([Molecule(encode(sequence(n)), None, (n % 2,)) for n in (30, 11)])
    torch.testing.assert_close(ours(inputs), theirs(inputs))


@pytest.mark.parametrize("change", [{"members": 2}, {"reagents": "rows"}, {"plain": True, "reagents": "embedding"}])
def test_training_learns_each_reagent(tmp_path, change):
    lines = ["sequence,experiment_type," + ",".join(f"reactivity_{n:04}" for n in range(1, 21))]
    for letters in (sequence(20, seed) for seed in range(40)):
        for reagent, base in (("2A3_MaP", "G"), ("DMS_MaP", "A")):
            lines.append(f"{letters},{reagent},," + ",".join(str(int(each == base)) for each in letters[1:]))
    (tmp_path / "train.csv").write_text("\n".join(lines))
    training = TrainingConfig(120, 1e-2, 5, packs_per_step=1)
    config = replace(
        PRESETS["debug"], train=(tmp_path / "train.csv",), training=training, encoder=replace(TINY, **change)
    )
    assert fit_reactivity(config, tmp_path, context())["valid.mae"] < 0.08
    predicted = predict_reactivity("CCGAUU", tmp_path)
    assert (predicted["2A3"].argmax(), predicted["DMS"].argmax()) == (2, 3)


def test_the_shipped_model_on_the_test_set(barnacle, data, tmp_path):
    barnacle("reactivity", "evaluate", data / "ribonanza/test.csv.gz", "--json", tmp_path / "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["mae"] == pytest.approx(0.1170, abs=1e-4)


def test_long_sequences_and_many_cores():
    model, tokens = ReactivityModel.load(), [encode(sequence(20, seed)) for seed in range(70)]
    np.testing.assert_allclose(list(model.predict(tokens, cores=2)), list(model.predict(tokens)), atol=1e-6)
    for length in (457, 900):
        repeated = predict_reactivity((HAIRPIN * 40)[:length], model)["DMS"]
        assert repeated[[44, 45]].mean() > repeated[[27, 28]].mean() + 0.2


def test_every_input_and_table_gives_the_same_values(barnacle, tmp_path):
    (tmp_path / "in.fa").write_text(
        f">=cmd() x\n{HAIRPIN[:30].lower()}\n{HAIRPIN[30:].replace('U', 'T')}\n>007\nACGN\n"
    )
    (tmp_path / "in.csv").write_text(f"Name;Sequence\n=cmd();{HAIRPIN}\n007;ACGN\n")
    barnacle("reactivity", "predict", tmp_path / "in.fa", "--out", tmp_path / "a.csv", "--plot", tmp_path / "a.png")
    barnacle("reactivity", "predict", tmp_path / "in.csv", "--out", tmp_path / "b.parquet")
    barnacle("reactivity", "predict", HAIRPIN, "--out", tmp_path / "c.csv.gz")
    tables = (
        pl.read_csv(tmp_path / "a.csv"),
        pl.read_parquet(tmp_path / "b.parquet"),
        pl.read_csv(tmp_path / "c.csv.gz"),
    )
    assert tables[0].columns[:4] == ["sequence_id", "sequence", "experiment_type", "reactivity_0001"]
    assert tables[0][:, [0, 2]].rows()[1:3] == [("'=cmd()", "DMS_MaP"), ("007", "2A3_MaP")]
    assert tables[0]["reactivity_0005"].is_null().to_list() == [False, False, True, True]
    for table in tables:
        np.testing.assert_allclose(table[:2, 3:].to_numpy(), list(predict_reactivity(HAIRPIN).values()), atol=1e-4)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_parts_of_a_submission_join_up(barnacle, tmp_path):
    (tmp_path / "in.csv").write_text(
        "id_min,id_max,sequence_id,sequence,future\n5,8,a,GGAC,0\n9,11,b,AAA,1\n12,13,c,CC,0\n"
    )
    for part in range(2):
        barnacle(
            "reactivity",
            "predict",
            tmp_path / "in.csv",
            "--submission",
            "--part",
            part,
            "--parts",
            2,
            "--out",
            tmp_path / f"p{part}.csv",
        )
    joined = pl.read_csv(tmp_path / "p*.csv")
    assert joined.columns == ["id", "reactivity_DMS_MaP", "reactivity_2A3_MaP"]
    assert joined["id"].to_list() == list(range(5, 14))
    np.testing.assert_allclose(joined["reactivity_DMS_MaP"][4:7], predict_reactivity("AAA")["DMS"], atol=1e-4)


def test_viennarna_reads_the_shape_file(barnacle, tmp_path):
    barnacle("reactivity", "predict", HAIRPIN, "--shape", tmp_path)
    values, _, status = RNA.file_SHAPE_read(str(tmp_path / "sequence.2A3.shape"), len(HAIRPIN), -999)
    assert status
    np.testing.assert_allclose(values[1:], predict_reactivity(HAIRPIN)["2A3"], atol=1e-4)
    compound = RNA.fold_compound(HAIRPIN)
    compound.sc_add_SHAPE_deigan(values, 1.8, -0.6)
    assert compound.mfe()[0][26:42] == "((((((....))))))"


def test_a_protein_is_named_and_nothing_is_written(barnacle, tmp_path):
    (tmp_path / "in.fa").write_text(">fine\nACGU\n>kinase\nMEFLIQ\n")
    error = barnacle("reactivity", "predict", tmp_path / "in.fa", "--out", tmp_path / "out.csv", fails=True).err
    assert "sequence 2 ('kinase')" in error
    assert "protein" in error
    assert not (tmp_path / "out.csv").exists()


def test_a_list_gives_a_list():
    model = ReactivityModel.load()
    first, second = predict_reactivity((each for each in [HAIRPIN, "GGGAAACCC"]), model)
    np.testing.assert_allclose(second["DMS"], predict_reactivity("GGGAAACCC", model)["DMS"], atol=1e-5)
    assert (len(first["2A3"]), predict_reactivity([], model)) == (len(HAIRPIN), [])
    with pytest.raises(InputError, match="sequence 2 is a float"):
        predict_reactivity([HAIRPIN, NAN], model)


@pytest.mark.parametrize("length", [601, 800, 1001, 30_000])
def test_windows_leave_no_seams(length):
    """A model that gives each window a level of its own, and the bases another on top."""
    tokens, sizes = encode(sequence(length)), []

    def predict(pieces):
        for number, piece in enumerate(pieces):
            sizes.append(len(piece))
            yield np.stack([np.full(len(piece), number % 2, np.float32), piece / 8])

    short, (levels, bases), after = windows.predict_in_windows(predict, [tokens[:600], tokens, tokens[:9]], 600)
    np.testing.assert_allclose(bases, tokens / 8, rtol=1e-5)
    assert np.abs(np.diff(levels[:-5])).max() < 0.03
    assert (short.shape[1], after.shape[1], max(sizes[1:])) == (600, 9, 400)
    assert sum(sizes[1:-1]) <= 2 * length


def test_positions_and_tracks_hold_the_same_values(barnacle, tmp_path):
    (tmp_path / "in.csv").write_text(f"name,sequence\nmy RNA,{HAIRPIN}\nmy RNA,GGGAAACCC\n")
    outputs = "--positions", tmp_path / "long.tsv", "--bedgraph", tmp_path, "--wig", tmp_path
    barnacle("reactivity", "predict", tmp_path / "in.csv", *outputs)
    expected = np.concatenate([each["DMS"] for each in predict_reactivity([HAIRPIN, "GGGAAACCC"])])
    table = pl.read_csv(tmp_path / "long.tsv", separator="\t")
    bed = pl.read_csv(tmp_path / "DMS.bedgraph", separator="\t", has_header=False)
    wig = (tmp_path / "DMS.wig").read_text().splitlines()
    assert table.row(-9)[:3] == ("my RNA", 1, "G")
    assert (bed.row(0)[:3], bed.row(-1)[:3]) == (("my_RNA", 0, 1), ("my_RNA_2", 8, 9))
    assert wig[-10] == "fixedStep chrom=my_RNA_2 start=1 step=1"
    for values in table["reactivity_DMS"], bed[:, 3], [float(line) for line in wig if line[0] != "f"]:
        np.testing.assert_allclose(values, expected, atol=1e-4)


def test_a_labs_files_get_a_row_each(barnacle, tmp_path):
    (tmp_path / "rnas.fa").write_text(f">hairpin\n{HAIRPIN}\n>random\n{sequence(50)}\n")
    barnacle("reactivity", "predict", tmp_path / "rnas.fa", "--shape", tmp_path, "--positions", tmp_path / "long.csv")
    files = [tmp_path / name for name in ("random.2A3.shape", "hairpin.DMS.shape")]
    printed = barnacle("reactivity", "evaluate", *files, "--out", tmp_path / "rows.csv", "--plot", tmp_path / "a.png")
    rows = pl.read_csv(tmp_path / "rows.csv")
    assert rows[:, :4].rows() == [("random", "2A3", 50, 50), ("hairpin", "DMS", 63, 63)]
    assert rows["mae"].max() < 1e-3 < 0.999 < rows["spearman"].min()
    assert "hairpin" in printed.out
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    from_table, from_shape = (read_probing(path, sequence(50)).values for path in (tmp_path / "long.csv", files[0]))
    np.testing.assert_array_equal(from_table, from_shape)


def test_training_sequences_are_told_from_new_ones(barnacle, data, tmp_path):
    assert "4 of 4 sequences resemble" in barnacle("reactivity", "evaluate", data / "faults/pairs.csv").err
    (tmp_path / "new.map").write_text("".join(f"{n} 0.5 0.1 {base}\n" for n, base in enumerate(sequence(80), 1)))
    assert "resemble" not in barnacle("reactivity", "evaluate", tmp_path / "new.map").err


def test_a_scan_ranks_the_stem_above_the_loop_and_tails(barnacle, tmp_path):
    rna = "AAACAGCGAGAAAUCGCAAACA"  # positions 6 to 9 pair with 14 to 17
    barnacle("reactivity", "scan", rna, "--out", tmp_path)
    ranking = pl.read_csv(tmp_path / "sequence.mutations.tsv", separator="\t")
    assert len(set(ranking["mutation"])) == 3 * len(rna)
    assert set(ranking["position"][:8]) <= {6, 7, 8, 9, 14, 15, 16, 17}
    wild, mutant = (np.stack(list(each.values())) for each in predict_reactivity([rna, f"{rna[:6]}A{rna[7:]}"]))
    expected = np.sqrt(np.square(np.delete(mutant - wild, 6, axis=1)).mean())
    assert ranking.filter(mutation="C7A")["change"].item() == pytest.approx(expected, abs=1e-4)
    assert (tmp_path / "sequence.mutate_and_map.png").read_bytes().startswith(b"\x89PNG")
    measured = "--measured", tmp_path / "sequence.mutants.csv"
    printed = barnacle("reactivity", "scan", rna, "--first", 6, "--last", 8, *measured, "--out", tmp_path / "part").out
    assert printed.splitlines()[-1].split()[:4] == ["DMS", "9", "0.000", "1.000"]


def test_a_scan_of_a_long_rna_keeps_its_numbering():
    tokens = encode(sequence(2000))
    for first in (1, 1000, 2000):
        scan = Scan.of(tokens, first, first)
        assert len(scan.context) == 600
        assert {scan.name(each)[:-1] for each in scan.mutations} == {f"{decode(tokens)[first - 1]}{first}"}
    with pytest.raises(InputError, match="give --first and --last"):
        Scan.of(tokens)


@pytest.mark.parametrize(
    "command",
    [
        "reactivity predict {0}/in.csv --out {0}/link.csv",
        "reactivity predict {0}/in.csv --positions {0}/./in.csv",
        "reactivity evaluate {0}/in.csv --json {0}/link.csv",
        "embed {0}/in.csv --out {0}/link.csv",
        "embed {0}/other.fa --query {0}/in.csv --out {0}/in.csv",
        "surface {0}/in.csv --model {0} --out {0}/in.csv",
    ],
)
def test_no_command_writes_over_its_input(barnacle, tmp_path, command):
    (tmp_path / "in.csv").write_text(">a\nGGGAAACCC\n")
    (tmp_path / "link.csv").symlink_to("in.csv")
    assert "would replace the input" in barnacle(*command.format(tmp_path).split(), fails=True).err
    assert (tmp_path / "link.csv").read_text() == ">a\nGGGAAACCC\n"


def test_a_mistyped_file_name_is_not_predicted(barnacle, tmp_path):
    assert (
        "mRNA: No such file" in barnacle("reactivity", "predict", "mRNA", "--out", tmp_path / "a.csv", fails=True).err
    )
