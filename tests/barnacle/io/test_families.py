import pytest

from barnacle import InputError
from barnacle.io.families import read_families
from barnacle.io.scores import read_scores

CLEAN = "name\tsplit\talignment\tstructure\tchain\none\ttrain\tin/a.fa\ta.pdb\tA\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\t", ",").replace("\n", "\r\n"),
        'My families;;;;\n\nName;Split;Alignment;Structure;Chain;\n"one"; Train ;in\\a.fa;a.pdb;A;\n;;;;\n',
        'chain,note,name,split,alignment,structure\nA,"x,\ny",one,train,in/a.fa,a.pdb\n',
    ],
)
def test_lists_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "clean.tsv").write_text(CLEAN)
    (tmp_path / "saved.csv").write_bytes(text.encode())
    assert read_families([tmp_path / "saved.csv"]) == read_families([tmp_path / "clean.tsv"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,split\n", "no header"),
        (CLEAN.replace("train", "tset"), "line 2: the split is 'tset'"),
        (CLEAN.replace("a.pdb", ""), "line 2: no structure"),
        (CLEAN + CLEAN.splitlines()[1], "listed 2 times"),
    ],
)
def test_faults_in_lists_are_named(tmp_path, text, cause):
    (tmp_path / "list.tsv").write_text(text)
    with pytest.raises(InputError, match=f"list.tsv.*{cause}"):
        read_families([tmp_path / "list.tsv"])


def test_scores_are_one_based_and_symmetric(tmp_path):
    path = tmp_path / "a.tsv"
    path.write_text("i\tj\tscore\n7\t1\t0.25\n")
    assert read_scores(path, 7)[0, 6] == 0.25
    with pytest.raises(InputError, match="positions run from 1 to 7"):
        read_scores(path, 6)
