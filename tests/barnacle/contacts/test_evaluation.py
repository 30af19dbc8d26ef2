import gzip
import json
import re
import shutil

import numpy as np
import pytest

from barnacle import ContactModel
from barnacle.contacts.evaluation.metrics import count_family, summarise
from barnacle.contacts.evaluation.scoring import HEADLINE, Inputs, Method, model_method, score_families
from barnacle.datasets.public import HELD_OUT, RFAM
from barnacle.io.alignments import read_alignment
from barnacle.io.families import families_of_split, read_families
from barnacle.io.files import write_whole
from barnacle.rna.alphabet import decode

PEERS = {
    "mfdca": (0.515, 0.477, 0.038, 0.300, 0.100),
    "coconet-3x3": (0.858, 0.808, 0.255, 0.503, 0.136),
    "coconet-2x3x3": (0.894, 0.855, 0.265, 0.515, 0.120),
    "barnacle-conmaptop": (0.688, 0.632, 0.322, 0.401, 0.168),
}


def paper_sets(barnacle, data, tmp_path, *options):
    barnacle("evaluate", data / "coconet/families.tsv", "--split", "test", *options, "--json", tmp_path / "out.json")
    return {name: each["sets"]["paper set"] for name, each in json.loads((tmp_path / "out.json").read_text()).items()}


def test_metrics_of_a_worked_example():
    truth, helix = np.array([1, 0, 1, 1, 0], bool), np.array([1, 0, 0, 1, 0], bool)
    scores = summarise(count_family(np.array([0.9, 0.8, 0.4, 0.3, 0.1]), truth, 3, helix))
    expected = {"top_l_micro": 2 / 3, "top_l_confident": 0.5, "recall": 1 / 3, "f1": 0.4, "mcc": -1 / 6}
    expected |= {"ap": (1 + 2 / 3 + 3 / 4) / 3, "non_helix": 1 / 3}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_the_peers_published_figures(barnacle, data, tmp_path):
    sets = paper_sets(barnacle, data, tmp_path, "--scores", *(data / "coconet/peers" / name for name in PEERS))
    for name, expected in PEERS.items():
        assert [sets[name][metric] for metric in HEADLINE] == pytest.approx(expected, abs=0.005), name


def test_the_baselines_come_near_the_peers(barnacle, data, tmp_path):
    sets = paper_sets(barnacle, data, tmp_path, "--baseline", "dca", "coconet")
    assert sets["dca"]["top_l_micro"] == pytest.approx(PEERS["mfdca"][0], abs=0.05)
    assert sets["coconet"]["top_l_micro"] == pytest.approx(PEERS["coconet-2x3x3"][0], abs=0.05)


def test_the_shipped_model_is_accurate(barnacle, data, tmp_path):
    scores = paper_sets(barnacle, data, tmp_path, "--no-3d")["shipped"]
    assert scores["families"] == 17
    assert [scores[metric] for metric in HEADLINE] == pytest.approx([0.965, 0.944, 0.704, 0.809, 0.483], abs=0.005)
    assert scores["intervals"]["pair_f1"][1] > scores["pair_f1"] >= 0.75


def test_the_shipped_model_met_no_held_out_family(data):
    families = read_families([data / "coconet/families.tsv", data / "extra/families.tsv"])
    reserved = [family for family in families if family.split != "train"]
    assert {family.accession for family in reserved} == HELD_OUT
    method = model_method("shipped", ContactModel.load())
    assert all(what.endswith("of relatives") for what in method.overlaps(reserved))
    met = method.overlaps([family for family in families if family.name in ("RF00005_1", "RF00162", "1et4_A")])
    assert (len(met["contacts"]), "consensus structure" in met) == (3, False)


def test_a_renamed_chain_and_a_relative_are_named(barnacle, data, tmp_path):
    public = {f.name: f for f in read_families([data / "extra/families.tsv", data / "pdb/families.tsv"])}
    renamed = {"copy": public["1y26_X"], "cousin": public["5x6b_P"]}
    rows = (f"{name},test,{f.alignment},{f.structure},{f.chain}\n" for name, f in renamed.items())
    (tmp_path / "list.csv").write_text("name,split,alignment,structure,chain\n" + "".join(rows))
    out = barnacle("evaluate", tmp_path / "list.csv", "--depth", 1, "--no-3d").out
    assert "trained on the contacts of copy" in out
    assert re.search("trained on the contacts of .*cousin", out)


def test_only_what_is_asked_for_is_given_and_recorded(barnacle, families, tmp_path, monkeypatch):
    path = shutil.copytree(families.parent, tmp_path / "copy") / "families.tsv"
    family = families_of_split([path], "test")[0]
    alignment = read_alignment(family.alignment)
    rows = "".join(f"r{n} {decode(row)}\n" for n, row in enumerate(alignment.tokens))
    stockholm = f"# STOCKHOLM 1.0\n{rows}#=GC SS_cons <{'.' * (alignment.length - 2)}>\n//\n"
    family.alignment.write_text(stockholm)
    given = []
    method = Method("spy", lambda _, each: given.append(each) or np.zeros((each.length,) * 2))
    for inputs in (Inputs(), Inputs(hints=True)):
        list(score_families([family], method, 10, inputs))
    assert [each.partners is not None for each in given] == [False, True]

    def evaluate(*options):
        out = barnacle("evaluate", path, "--baseline", "dca", "--json", tmp_path / "out.json", *options).out
        return json.loads((tmp_path / "out.json").read_text())["dca"]["families"][family.name]["depth"], out

    monkeypatch.setenv("BARNACLE_DATA", str(tmp_path))
    monkeypatch.setenv("BARNACLE_CACHE", str(tmp_path))
    assert "barnacle fetch" in barnacle("evaluate", path, "--search", fails=True).err
    write_whole(tmp_path / RFAM, gzip.compress(stockholm.encode()))
    depth, out = evaluate("--depth", 1)
    assert (depth, "each query alone; no search; no hints" in out) == (1, True)
    depth, out = evaluate("--depth", 1, "--search")
    assert (depth, "Rfam's rows" in out) == (1 + alignment.depth, True)
    listed = path.read_text()
    barnacle("evaluate", path, "--baseline", "dca", "--json", path, fails=True)
    assert path.read_text() == listed


def test_a_report_holds_its_pictures_and_escapes_names(barnacle, contact_config, families, fit, tmp_path):
    fit(contact_config, tmp_path / "run")
    path = shutil.copytree(families.parent, tmp_path / "copy") / "families.tsv"
    path.write_text(path.read_text().replace("labelled5\t", "<script>$_$\t"))
    barnacle("evaluate", path, "--model", tmp_path / "run", "--baseline", "dca", "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count("src=") == page.count('src="data:image/png') == 6
    assert (
        "trained on the contacts of"
        in barnacle("evaluate", families, "--split", "train", "--model", tmp_path / "run", "--no-3d").out
    )
