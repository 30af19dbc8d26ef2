import gzip
import json

import gemmi

from barnacle.io.structures import read_chain


def test_the_crystal_beats_its_damaged_copies(barnacle, data, tmp_path):
    crystal = data / "coconet/structures/1ehz_A.pdb.gz"
    structure = gemmi.read_structure(str(crystal))
    structure.setup_entities()
    for number, stretch in ((2, slice(50, 63)), (3, slice(0, 27))):  # the T arm's tip; all up to the anticodon arm
        model = structure[0].clone()
        model.num = number
        for residue in model[0][stretch]:
            for atom in residue:
                atom.pos += gemmi.Position(0, 0, 100)
        structure.add_model(model)
    del structure[0]
    structure.make_mmcif_document().write_file(str(tmp_path / "two.cif"))
    other = data / "formats/1osw.pdb"
    alignment = data / "coconet/alignments/RF00005_1.fasta.gz"
    options = "--json", tmp_path / "r.json", "--first-number", 101
    done = barnacle("compare", alignment, tmp_path / "two.cif", other, crystal, *options, fails=True)
    assert done.err.startswith(f"error: {other}")
    best, loose_tip, torn = json.loads((tmp_path / "r.json").read_text())["models"]
    assert [each["model"] for each in (best, loose_tip)] == [str(crystal), f"{tmp_path / 'two.cif'}, model 2"]
    assert not [line for line in best["disagreements"] if "helix 1" in line and " with " in line]
    assert loose_tip["rest"] < best["rest"]
    assert torn["helices"] < loose_tip["helices"] - 0.1
    assert any(line.startswith("lacks the interaction: loop 11") for line in loose_tip["disagreements"])
    assert "lacks helix 101-107 with 166-172" in done.out


def test_the_table_reports_clashes_and_an_invalid_model_does_not_end_the_ranking(barnacle, data):
    paths = [data / f"faults/predict/{name}.pdb.gz" for name in ("nan_coordinates", "shrunk", "native")]
    query = "".join(residue.base for residue in read_chain(paths[-1], "A"))
    result = barnacle("compare", query, *paths, "--no-search", fails=True)
    assert result.err == f"error: {paths[0]}, chain 'A': residue A 31 has NaN or out-of-range coordinates\n"
    header, *rows = (line.split() for line in result.out.split("\n\n")[1].splitlines())
    assert [(row[0], row[header.index("clashes")]) for row in rows] == [(str(paths[2]), "3"), (str(paths[1]), "78")]


def test_a_trace_is_refused_rather_than_ranked_last(barnacle, data, tmp_path):
    with gzip.open(data / "faults/plain.pdb.gz", "rt") as lines:
        (tmp_path / "trace.pdb").write_text("".join(line for line in lines if "C1'" in line))
    done = barnacle("compare", data / "faults/query.fasta", tmp_path / "trace.pdb", "--no-search", fails=True)
    assert "need an all-atom model" in done.err
