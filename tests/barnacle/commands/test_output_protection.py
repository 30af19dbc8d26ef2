import shutil

import pytest
from support import EXAMPLE, ROOT

from barnacle.commands.options import Hardware

RNA = "GGGAAACCC"
COMMANDS = {  # each with a file that it writes
    f"reactivity predict {RNA} --out a.csv": "a.csv",
    f"reactivity predict {RNA} --positions a.parquet": "a.parquet",
    f"reactivity predict {RNA} --plot a.svg": "a.svg",
    f"reactivity predict {RNA} --shape .": "sequence.DMS.shape",
    f"reactivity predict {RNA} --bedgraph .": "DMS.bedgraph",
    f"reactivity predict {RNA} --wig .": "2A3.wig",
    "reactivity evaluate input.map --json a.json": "a.json",
    "reactivity evaluate input.map --out a.tsv": "a.tsv",
    "reactivity evaluate input.map --plot a.svg": "a.svg",
    "embed input.fasta --depth 2 --out a.h5": "a.h5",
    f"surface input.fasta --model {ROOT}/tests/stored/1 --out a.tsv": "a.tsv",
}
SLOW_COMMANDS = {
    f"compare {RNA} --json a.pdb b.pdb": "a.pdb",
    "evaluate {families} --json a.json": "a.json",
    "evaluate {families} --report a.html": "a.html",
    "doctor --out .": "report.txt",
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "input.fasta")
    (tmp_path / "input.map").write_text("".join(f"{n} 0.{n} 0.1 {base}\n" for n, base in enumerate(RNA, 1)))


@pytest.mark.parametrize(("command", "name"), (COMMANDS | SLOW_COMMANDS).items())
def test_a_users_file_is_rejected_before_any_prediction(barnacle, tmp_path, monkeypatch, families, command, name):
    monkeypatch.setattr("barnacle.reactivity.model.ReactivityModel.predict", None)
    if not any(option in command for option in ("--shape", "--bedgraph", "--wig")):  # the model names these files
        monkeypatch.setattr(Hardware, "runner", None)
    (tmp_path / name).write_text("measured")
    paths = set(tmp_path.iterdir())
    error = barnacle(*command.format(families=families).split(), fails=True).err
    assert f"{name} exists and is not an unmodified output" in error
    assert ((tmp_path / name).read_text(), set(tmp_path.iterdir())) == ("measured", paths)


@pytest.mark.parametrize(("command", "name"), COMMANDS.items())
def test_a_command_can_be_repeated(barnacle, tmp_path, command, name):
    barnacle(*command.split())
    inode = (tmp_path / name).stat().st_ino
    barnacle(*command.split())
    assert (tmp_path / name).stat().st_ino != inode


def test_a_second_scan_archives_the_first_and_keeps_an_edited_file(barnacle, tmp_path):
    barnacle("reactivity", "scan", RNA, "--last", 1, "--out", ".")
    ranking = (tmp_path / "sequence.mutations.tsv").read_text()
    (tmp_path / "sequence.mutants.csv").write_text("edited")
    barnacle("reactivity", "scan", "CCCAAAGGG", "--last", 1, "--out", ".")
    assert (tmp_path / "earlier/sequence.1/sequence.mutations.tsv").read_text() == ranking
    assert (tmp_path / "sequence.mutants.csv").read_text() == "edited"
    assert "CCCAAAGGG" in (tmp_path / "sequence.predicted.mutants.csv").read_text()
