"""Ordinary input, and the files that say where a prediction came from."""

import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from PIL import Image
from support import EXAMPLE, ROOT

import barnacle as package
from barnacle.contacts.labels import find_base_pairs
from barnacle.io.alignments import read_alignment
from barnacle.io.secondary import read_secondary
from barnacle.io.structures import read_chain
from barnacle.rna.distances import atom_coordinates
from barnacle.structure.superposition import tm_score

TRNA = "GCGGAUUUAGCUCAGUUGGGAGAGCGCCAGACUGAAGAUCUGGAGGUCCUGUGUUCGAUCCACAGAAUUCGCACCA"
HAIRPIN, HAIRPIN_FOLD = "GGGCGCUUCGGCGCCC", "((((((....))))))"


@pytest.fixture(autouse=True)
def in_a_folder_without_rfam(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BARNACLE_DATA", str(tmp_path))


def record(path):
    return json.loads(path.with_name(f"{path.name}.prediction.json").read_text())


def test_a_typed_sequence(barnacle, tmp_path):
    printed = barnacle("predict", HAIRPIN.lower().replace("u", "t"), "--export", "ct").out
    assert (tmp_path / "out/sequence.dbn").read_text() == f">sequence\n{HAIRPIN}\n{HAIRPIN_FOLD}\n"
    assert np.array_equal(*(read_secondary(tmp_path / f"out/sequence.{kind}", HAIRPIN) for kind in ("dbn", "ct")))
    assert HAIRPIN_FOLD in printed
    assert printed.count("barnacle fetch") == 1
    assert "barnacle fetch" not in barnacle("predict", HAIRPIN, "--no-search").out


@pytest.mark.parametrize(("word", "cause"), [("data", "No such file"), ("GGGAAACCC&GGGUUUCCC", "two strands")])
def test_what_is_not_one_sequence(barnacle, tmp_path, word, cause):
    assert cause in barnacle("predict", word, fails=True).err
    assert not (tmp_path / "out").exists()


def test_two_inputs_of_one_name(barnacle, tmp_path):
    for species, sequence in (("human", HAIRPIN), ("mouse", "GGCAGAAAUGCC")):
        (tmp_path / species).mkdir()
        (tmp_path / species / "aln.fa").write_text(f">{species}_1\n{sequence}\n")
    barnacle("predict", "human/aln.fa", "--export", "casp")
    barnacle("predict", "mouse/aln.fa", "--no-picture")
    for folder, species in ((tmp_path / "out", "mouse"), (tmp_path / "out/earlier/aln.1", "human")):
        said = record(folder / "aln")
        assert (said["input"], said["query"]) == (str(tmp_path / species / "aln.fa"), f"{species}_1")
        assert {path.name for path in folder.glob("aln.*")} == {*said["files"], "aln.prediction.json"}
    assert Image.open(tmp_path / "out/earlier/aln.1/aln.contacts.png").info["query"] == "human_1"


def test_an_input_named_like_an_output_is_kept(barnacle, tmp_path):
    (tmp_path / "x.dbn").write_text(text := f">mine\n{HAIRPIN}\n((((........))))\n")
    barnacle("predict", "x.dbn", "--out", ".")
    assert (tmp_path / "x.dbn").read_text() == text
    assert (tmp_path / "x.predicted.dbn").read_text().startswith(">x\n")


def test_each(barnacle, tmp_path):
    (tmp_path / "many.fa").write_text(f">=1+1\n{HAIRPIN}\n>b\nAAAAAAAAAA\n>b\nGGCAGAAAUGCC\n")
    assert all(option in barnacle("predict", "many.fa", fails=True).err for option in ("--each", "--align"))
    barnacle("predict", "many.fa", "--each", "--no-picture")
    summary = pl.read_csv(tmp_path / "out/many.summary.tsv", separator="\t")
    assert summary["files"].to_list() == ["many.=1+1", "many.b", "many.b_2"]
    assert summary["name"][0] == "'=1+1"
    assert summary["structure"].to_list()[:2] == [HAIRPIN_FOLD, "." * 10]
    for files, sequence, structure in summary.select("files", "sequence", "structure").rows():
        assert (tmp_path / f"out/{files}.dbn").read_text().split()[1:] == [sequence, structure]


def test_align_sets_strangers_aside(barnacle, tmp_path):
    rows = [TRNA, TRNA[:17] + TRNA[18:], TRNA[3:45] + "AU" + TRNA[45:], "ACUU" * 15]
    (tmp_path / "loose.fa").write_text("".join(f">{number}\n{row}\n" for number, row in enumerate(rows)))
    assert "76 nt, depth 4 (1 set aside" in barnacle("predict", "loose.fa", "--align", "--no-picture").out


def test_the_search_names_the_family(barnacle, tmp_path, data, monkeypatch):
    monkeypatch.setenv("BARNACLE_DATA", str(data))
    assert "RF00005" in barnacle("predict", TRNA, "--export", "html").out
    assert "RF00005" in (tmp_path / "out/sequence.html").read_text()
    assert record(tmp_path / "out/sequence")["depth"] > 100
    barnacle("predict", TRNA, "--no-search", "--no-picture")
    assert [record(tmp_path / "out/sequence")[key] for key in ("family", "depth")] == ["", 1]
    (tmp_path / "t.fa").write_text(f">t\n{TRNA}\n")
    depths = [package.predict_contacts(given).source.depth for given in ("t.fa", TRNA)]
    assert depths[0] == 1 < depths[1]


def test_the_first_number_is_in_every_output(barnacle, tmp_path):
    formats = "rosetta", "ct"
    for first in (1, 1001):
        barnacle("predict", TRNA, "--out", first, "--first-number", first, "--no-picture", "--export", *formats)
    for ending in ("contacts.tsv", "interactions.tsv", "contacts.cst", "ct"):
        plain, shifted = ((tmp_path / f"{first}/sequence.{ending}").read_text() for first in (1, 1001))
        assert shifted != plain
        assert re.sub(r"(?<![.\d])(10\d\d)A?\b", lambda n: str(int(n[1]) - 1000), shifted).split() == plain.split()


def test_the_page_stands_alone_and_a_name_stays_text(barnacle, tmp_path):
    name = "<script>$x_{</script>"
    (tmp_path / "a.fa").write_text(f">{name}\n{TRNA}\n")
    barnacle("predict", "a.fa", "--export", "html", "svg", "pdf", "--first-number", 101)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "out/a.html").read_text())
    assert [tag for tag, _ in tags if tag in ("svg", "script", "link")] == ["svg", "svg"]
    links = [value for _, attributes in tags for key, value in attributes.items() if key.endswith(("src", "href"))]
    assert all(link.startswith(("#", "data:")) for link in links)
    best = pl.read_csv(tmp_path / "out/a.interactions.tsv", separator="\t")["description"][0]
    assert all(text in "".join(texts) for text in (name, TRNA, best, "Confidence 0."))
    for figure in ("contacts", "secondary"):
        assert "160" in list(ElementTree.parse(tmp_path / f"out/a.{figure}.svg").getroot().itertext())
        assert (tmp_path / f"out/a.{figure}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("sequence", ["G", "GA", "AAAAAAAAAAAA", "GGGNNNNCCC"])
def test_every_export_of_next_to_nothing(tmp_path, sequence):
    (tmp_path / "a.fa").write_text(f">a\n{sequence}\n")
    package.predict_contacts("a.fa").save("out", export=["html", "ct", "casp", "simrna", "rosetta"])
    assert len(record(tmp_path / "out/a")["files"]) == 9


def test_python_takes_sequences():
    model, alignment = package.ContactModel.load(), read_alignment(EXAMPLE)
    rows = EXAMPLE.read_text().split()[1::2]
    assert package.predict_contacts(HAIRPIN, model).secondary.dot_bracket() == HAIRPIN_FOLD
    assert np.array_equal(*(package.predict_contacts(given, model).probabilities for given in (rows, EXAMPLE)))
    latent, maps, read = package.embed(rows, model, depth=7)
    assert (latent.shape[:2], maps.shape[1:], len(read)) == ((7, alignment.length), (alignment.length,) * 2, 7)
    assert np.array_equal(package.embed(EXAMPLE, depth=7).latent, latent)
    with pytest.raises(package.InputError, match="not aligned"):
        package.predict_contacts([HAIRPIN, TRNA], model)


def test_a_model_that_cannot_use_an_option_refuses_it(barnacle, tmp_path):
    old = "predict", HAIRPIN, "--model", ROOT / "tests/stored/1/contacts.safetensors"
    assert "takes no structure" in barnacle(*old, "--secondary", HAIRPIN_FOLD, fails=True).err
    assert "predicts no distances" in barnacle(*old, "--export", "pdb", fails=True).err
    assert not (tmp_path / "out").exists()


def test_probing_chooses_between_two_folds_and_is_named(barnacle, tmp_path):
    sequence = "GGACGUAAAAACGUCCAAAAGGACGU"  # its middle pairs with either end
    for fold in ("((((((....))))))..........", "..........((((((....))))))"):
        profile = tmp_path / "switch_1M7.shape"
        profile.write_text("".join(f"{n}\t{1.2 if state == '.' else 0.05}\n" for n, state in enumerate(fold, start=1)))
        printed = barnacle("predict", sequence, "--probing", profile, "--no-picture").out
        assert fold in printed
        assert f"probing: SHAPE, from {profile}" in printed


def test_a_known_structure_makes_its_pairs_likelier_and_is_named(barnacle):
    sequence = "GCCGAGGUAGCUCAGUUGGUAGAGCAUGCGACUGAAAAUCGCAGUGUCGGCGGUUCGAUUCUGCUCCUCGGCACCA"
    fold = "(((((((..((((........)))).(((((.......))))).....(((((.......))))))))))))...."
    alone, hinted = (package.predict_contacts(sequence, secondary=known) for known in (None, fold))
    assert hinted.secondary.nested.dot_bracket() == fold
    assert hinted.base_pairs[50, 62] > alone.base_pairs[50, 62]  # in the T arm
    assert f"known structure: {fold}" in barnacle("predict", sequence, "--secondary", fold, "--no-picture").out


def test_a_3d_model_has_its_helix_and_compare_agrees(barnacle, tmp_path):
    barnacle("predict", HAIRPIN, "--export", "pdb", "cif", "--first-number", 7)
    for kind in ("pdb", "cif"):
        residues = read_chain(tmp_path / f"out/sequence.{kind}", "A")
        assert residues[0].number == 7
        assert find_base_pairs(residues)[range(6), range(15, 9, -1)].all()
    assert "no disagreements" in barnacle("compare", HAIRPIN, "out/sequence.pdb").out


def test_a_trna_that_was_not_trained_on_comes_out_l_shaped(barnacle, tmp_path, data, monkeypatch):
    monkeypatch.setenv("BARNACLE_DATA", str(data))
    crystal = read_chain(data / "formats/3tup.cif", "T")
    barnacle("predict", "".join(residue.base for residue in crystal), "--export", "pdb", "--no-picture")
    model = read_chain(tmp_path / "out/sequence.pdb", "A")
    assert tm_score(*(atom_coordinates(residues)[:, 0] for residues in (model, crystal))) >= 0.5
