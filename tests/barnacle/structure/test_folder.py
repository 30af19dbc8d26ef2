import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from barnacle.errors import InputError
from barnacle.structure.folder import place_files

TABLE = ".contacts.tsv"


def place(folder, who, *endings, inputs=()):
    return place_files(folder, "aln", dict.fromkeys((TABLE, *endings), who.encode()), {"input": who}, inputs)


def contents(folder):
    return {path.name: path.read_text() for path in folder.glob("aln*") if path.suffix != ".json"}


def test_another_prediction_of_a_name_moves_the_earlier_one_aside_whole(tmp_path, capsys):
    place(tmp_path, "human", ".dbn", ".pdb", ".contacts.png")
    human = contents(tmp_path)
    place(tmp_path, "mouse", ".dbn")
    assert contents(tmp_path) == {"aln.contacts.tsv": "mouse", "aln.dbn": "mouse"}
    assert contents(tmp_path / "earlier/aln.1") == human
    assert str(tmp_path / "earlier/aln.1") in capsys.readouterr().err
    records = [json.loads(path.read_text()) for path in sorted(tmp_path.rglob("aln.prediction.json"))]
    assert [(record["input"], len(record["files"])) for record in records] == [("mouse", 2), ("human", 4)]


def test_the_same_prediction_adds_to_its_files(tmp_path):
    place(tmp_path, "human", ".pdb")
    place(tmp_path, "human", ".html")
    assert not (tmp_path / "earlier").exists()
    assert set(contents(tmp_path)) == {"aln.contacts.tsv", "aln.pdb", "aln.html"}
    place(tmp_path, "mouse")
    assert set(contents(tmp_path)) == {"aln.contacts.tsv"}


@pytest.mark.parametrize("kind", ["own", "edited", "input"])
def test_a_users_file_stays_where_and_as_it_is(tmp_path, capsys, kind):
    theirs = tmp_path / "aln.dbn"
    if kind != "own":
        place(tmp_path, "human", ".dbn")
    if kind != "input":
        theirs.write_text("theirs")
    before = theirs.read_text()
    for who in ("mouse", "rat"):
        place(tmp_path, who, ".dbn", inputs=[theirs] * (kind == "input" and who == "mouse"))
        assert contents(tmp_path) == {"aln.contacts.tsv": who, "aln.predicted.dbn": who, "aln.dbn": before}
        assert "your own file" in capsys.readouterr().err


def test_two_users_files_in_the_way_are_refused_and_nothing_moves(tmp_path):
    place(tmp_path, "human")
    for name in ("aln.pdb", "aln.predicted.pdb"):
        (tmp_path / name).write_text("theirs")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="both your own files"):
        place(tmp_path, "mouse", ".pdb")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("suffix", [TABLE, ".contacts.rr", ".contacts.png", ".interactions.tsv", ".prediction.json"])
@pytest.mark.parametrize("second_input", ["human", "mouse"])
def test_an_edited_file_is_neither_replaced_nor_moved(tmp_path, suffix, second_input):
    place(tmp_path, "human", ".contacts.rr", ".contacts.png", ".interactions.tsv")
    path = tmp_path / f"aln{suffix}"
    path.write_text(edited := path.read_text().replace("human", "edited"))
    for _ in range(2):
        assert place(tmp_path, second_input, ".contacts.rr")[TABLE].read_text() == second_input
        assert path.read_text() == edited


@pytest.mark.parametrize("record", [None, "{cut sho", "[1]", '{"files": 3}', '{"files": {}}'])
def test_files_that_no_record_lists_stay_in_their_directory(tmp_path, record):
    texts = {"aln.contacts.tsv": "old", "aln.contacts.rr": "old"} | ({"aln.prediction.json": record} if record else {})
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    assert place(tmp_path, "mouse") == {TABLE: tmp_path / "aln.predicted.contacts.tsv"}
    assert {name: (tmp_path / name).read_text() for name in texts} == texts


def test_a_record_without_its_own_checksum_is_read(tmp_path):
    (tmp_path / "aln.contacts.tsv").write_text("human")
    record = {"input": "human", "files": {"aln.contacts.tsv": hashlib.sha256(b"human").hexdigest()}}
    (tmp_path / "aln.prediction.json").write_text(json.dumps(record, indent=2))
    place(tmp_path, "mouse")
    assert contents(tmp_path / "earlier/aln.1") == {"aln.contacts.tsv": "human"}


def test_a_failed_write_changes_nothing(tmp_path):
    place(tmp_path, "human", ".dbn")
    before = sorted(tmp_path.iterdir()), contents(tmp_path)
    with pytest.raises(ZeroDivisionError):
        place_files(tmp_path, "aln", {TABLE: b"mouse", ".dbn": lambda _: 1 / 0}, {"input": "mouse"})
    assert (sorted(tmp_path.iterdir()), contents(tmp_path)) == before


def test_jobs_that_write_one_name_at_once_neither_mix_nor_lose(tmp_path):
    with ThreadPoolExecutor(6) as jobs:
        list(jobs.map(lambda who: place(tmp_path, who, ".dbn", ".pdb"), "abcdef"))
    found = ["".join(contents(folder).values()) for folder in (tmp_path, *(tmp_path / "earlier").iterdir())]
    assert sorted(found) == [who * 3 for who in "abcdef"]
