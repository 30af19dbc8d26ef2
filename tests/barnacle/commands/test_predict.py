import gzip
import shutil
import sys

import numpy as np
import polars as pl
import pytest
from support import EXAMPLE, python, run

from barnacle import predict_contacts
from barnacle.datasets.simulation import CLOVERLEAF
from barnacle.io.alignments import read_alignment
from barnacle.io.dot_bracket import base_pair_partners
from barnacle.weights import SHIPPED_CONTACTS


def table(path):
    return pl.read_csv(path, separator="\t")


def test_the_table_from_a_file_from_standard_input_and_from_python(barnacle, tmp_path):
    assert "effective depth" in barnacle("predict", EXAMPLE, "--out", tmp_path).out
    python("-m", "barnacle", "predict", "-", "--out", tmp_path, input=EXAMPLE.read_text())
    contacts = predict_contacts(EXAMPLE)
    written = contacts.save(tmp_path, "python")
    assert len({path.read_bytes() for path in tmp_path.glob("*.contacts.tsv")}) == 1
    assert [path.read_bytes()[:4] for path in tmp_path.glob("*.png")] == [b"\x89PNG"] * 3
    rows = table(written)
    assert rows.columns == ["i", "j", "base_i", "base_j", "probability", "outside_helix"]
    assert sorted(rows.select("i", "j").rows()) == [(i, j) for i in range(1, 77) for j in range(i + 5, 77)]
    assert rows["probability"].is_sorted(descending=True)
    assert rows["base_j"].to_list() == [contacts.query[j - 1] for j in rows["j"]]
    partners = base_pair_partners(CLOVERLEAF)
    paired = rows.filter(pl.col("j") - 1 == pl.Series(partners)[rows["i"] - 1])
    assert paired["probability"].min() > 0.5
    assert paired["outside_helix"].sum() == 0


def test_a_batch_goes_on_after_bad_files_and_keeps_equal_names_apart(barnacle, tmp_path):
    (tmp_path / "other").mkdir()
    files = {"same.fa": ">q\nGGGAAACCCA\n", "other/SAME.a3m": ">q\nACG\n", "empty.fa": "", "protein.fa": ">p\nMEFL\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    paths = [tmp_path / name for name in ("missing.fa", *files)]
    errors = barnacle("predict", *paths, "--out", tmp_path / "out", "--no-search", fails=True).err.splitlines()
    assert [line.split(": ")[1] for line in errors] == [str(paths[n]) for n in (0, 3, 4)]
    assert {path.name: len(table(path)) for path in (tmp_path / "out").glob("*.contacts.tsv")} == {
        "same.contacts.tsv": 15,
        "SAME_2.contacts.tsv": 0,
    }


def test_a_damaged_model_leaves_one_line_and_no_output(barnacle, tmp_path):
    (tmp_path / "model").write_bytes(SHIPPED_CONTACTS.read_bytes()[:-9] + b"123456789")
    error = barnacle("predict", EXAMPLE, "--model", tmp_path / "model", "--out", tmp_path / "out", fails=True).err
    assert error.count("\n") == 1
    assert "model: the contact model is damaged" in error
    assert not (tmp_path / "out").exists()


def test_every_real_format(barnacle, data, tmp_path):
    names = ["RF00167.aln", "4.sto", "5nwqA.a3m", "2DRB_1.a2m_msa2", "RF00162.fasta", "MSA_RF00167.fa"]
    names.append("15_Group_I_intron_Azoarcus_sp.stk")
    barnacle("predict", *(data / "formats" / name for name in names), "--out", tmp_path, "--no-picture")
    assert [table(path)["probability"][0] > 0.5 for path in tmp_path.glob("*.contacts.tsv")] == [True] * 10


def test_restraints(barnacle, tmp_path):
    barnacle("predict", EXAMPLE, "--out", tmp_path, "--no-picture", "--top", 3, "--export", "casp", "simrna", "rosetta")
    best = table(next(tmp_path.glob("*.contacts.tsv"))).head(3).select("i", "j").rows()
    casp, simrna, rosetta = (
        next(tmp_path.glob(f"*.{end}")).read_text().splitlines() for end in ("rr", "simrna", "cst")
    )
    assert [line.split()[0] for line in casp[:5]] == ["PFRMAT", "TARGET", "AUTHOR", "METHOD", "MODEL"]
    assert ("".join(casp[5:7]), casp[-1]) == (read_alignment(EXAMPLE).query, "END")
    assert [line.split()[:4] for line in casp[7:-1]] == [[str(i), str(j), "0", "10"] for i, j in best]
    assert [line.split()[:3] for line in simrna] == [["WELL", f"A/{i}/MB", f"A/{j}/MB"] for i, j in best]
    assert [line.split()[:6] for line in rosetta] == [
        ["AtomPair", "C1'", str(i), "C1'", str(j), "FADE"] for i, j in best
    ]


@pytest.fixture
def drawn(barnacle, families, tmp_path):
    """Contacts on a structure that is numbered from -9, in a folder whose name a script could mistake for code."""
    structure = tmp_path / 'a"; import os $x' / "s.pdb"
    structure.parent.mkdir()
    lines = (families.parent / "labelled1.pdb").read_text().splitlines()[:-1]
    structure.write_text("".join(f"{line[:22]}{int(line[22:26]) - 10:4}{line[26:]}\n" for line in lines))
    options = ("--no-picture", "--export", "pymol", "chimerax", "--structure", structure, "--top", 30)
    barnacle("predict", families.parent / "labelled1.fasta", "--out", tmp_path, *options)
    return tmp_path / "labelled1.contacts"


def test_chimerax_gets_the_structures_numbering(drawn):
    rows = table(f"{drawn}.tsv")
    expected = [[f"#1/A:{n - 10}@C1'" for n in pair] for pair in rows.head(30).select("i", "j").rows()]
    assert [line.split()[:2] for line in drawn.with_suffix(".contacts.pb").read_text().splitlines()] == expected


@pytest.mark.skipif(not shutil.which("pymol"), reason="needs PyMOL")
def test_pymol_draws_every_contact(drawn):
    count = (
        "print('DRAWN', sum(o[5][2][0][0] // 2 for o in cmd.get_session()['names'] if o and o[0].endswith('contacts')))"
    )
    # Debian's launcher takes the first python3 on the path, which must be Debian's own.
    done = run("pymol", "-cq", f"{drawn}.pml", "-d", count, env={"PATH": "/usr/bin:/bin", "HOME": str(drawn.parent)})
    assert "Error" not in done.stdout
    assert "DRAWN 30" in done.stdout


def test_a_structure_of_another_molecule_is_refused(barnacle, families, tmp_path):
    options = ("--export", "pymol", "--structure", families.parent / "labelled1.pdb", "--no-picture")
    assert "is not the query's" in barnacle("predict", EXAMPLE, "--out", tmp_path, *options, fails=True).err
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not shutil.which("cmalign"), reason="needs Infernal")
def test_the_recipe_for_unaligned_sequences(barnacle, tmp_path):
    entries = EXAMPLE.read_text().splitlines()[:40]
    (tmp_path / "sequences.fasta").write_text("\n".join(entries).replace("-", ""))
    assert "cmalign FAMILY.cm sequences.fasta" in barnacle("predict", tmp_path / "sequences.fasta", fails=True).err
    (tmp_path / "seed.sto").write_text(f"# STOCKHOLM 1.0\nq {entries[1]}\n#=GC SS_cons {CLOVERLEAF}\n//\n")
    run("cmbuild", "FAMILY.cm", "seed.sto", cwd=tmp_path)
    (tmp_path / "aligned.sto.gz").write_bytes(
        gzip.compress(run("cmalign", "FAMILY.cm", "sequences.fasta", cwd=tmp_path).stdout.encode())
    )
    contacts = predict_contacts(tmp_path / "aligned.sto.gz")
    assert contacts.query == entries[1]
    assert np.all(contacts.probabilities[range(7), range(71, 64, -1)] > 0.5)


@pytest.mark.parametrize(
    "command",
    ["barnacle predict", "barnacle reactivity predict", "launch.pipeline", "launch.reactivity", "launch.sweep"],
)
def test_help_does_not_load_the_heavy_libraries(command):
    done = run(sys.executable, "-X", "importtime", "-m", *command.split(), "--help")
    assert "usage" in done.stdout
    assert not {"torch", "xgboost", "polars", "matplotlib", "numpy"} & {
        line.split()[-1] for line in done.stderr.splitlines()
    }


def test_doctor(barnacle):
    assert "agrees with the reference" in barnacle("doctor", "--heads", 1, "--head-dim", 8).out
