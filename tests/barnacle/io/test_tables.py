import csv
import zipfile
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from barnacle import InputError
from barnacle.io import tables
from barnacle.io.profiles import read_profiles
from barnacle.io.sequences import read_entries, read_sequences, typed_sequence
from barnacle.rna.alphabet import decode

RNA = "GGGAAACCC"


def entries(path):
    return [(entry.name, decode(entry.tokens)) for entry in read_sequences(path)]


def write_workbook(path, *sheets):
    """The least that is an .xlsx file."""
    schemas = "http://schemas.openxmlformats.org"

    def cell(row, column, value):
        content = f' t="inlineStr"><is><t>{escape(value)}</t></is>' if isinstance(value, str) else f"><v>{value}</v>"
        return f'<c r="{chr(65 + column)}{row}"{content}</c>'

    with zipfile.ZipFile(path, "w") as archive:
        listed = related = ""
        for n, rows in enumerate(sheets, start=1):
            body = "".join(
                f'<row r="{r}">{"".join(cell(r, *each) for each in enumerate(row))}</row>'
                for r, row in enumerate(rows, 1)
            )
            archive.writestr(f"xl/worksheets/sheet{n}.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>")
            listed += f'<sheet name="S{n}" sheetId="{n}" r:id="rId{n}"/>'
            kind = f"{schemas}/officeDocument/2006/relationships/worksheet"
            related += f'<Relationship Id="rId{n}" Type="{kind}" Target="worksheets/sheet{n}.xml"/>'
        space = f'xmlns:r="{schemas}/officeDocument/2006/relationships"'
        archive.writestr("xl/workbook.xml", f"<workbook {space}><sheets>{listed}</sheets></workbook>")
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{related}</Relationships>")
        kind = f"{schemas}/officeDocument/2006/relationships/officeDocument"
        root = f'<Relationship Id="rId1" Type="{kind}" Target="xl/workbook.xml"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")


CELL = st.text('ab#,;\t" é', min_size=1, max_size=6).filter(
    lambda text: text == text.strip() and ' "' not in text and '" ' not in text
)


@given(
    CELL,
    st.lists(CELL, min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_cell_that_a_spreadsheet_quotes_stays_one_cell(tmp_path_factory, title, names, delimiter, quoting):
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    with path.open("w", newline="") as file:
        rows = [["name", f"{title}\nx", "sequence", "barcode"], *([name, "1\n2", RNA, "ACGU"] for name in names)]
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert entries(path) == [(name, RNA) for name in names]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (f'name,"Tm (C, predicted)",sequence,barcode\na,55,{RNA},ACGUACGU\n', ["a"]),
        (f"name,sequence\n# 1,{RNA}\n#2,{RNA}\n# a comment\n", ["# 1", "#2"]),
        (f"#name\tsequence\na\t{RNA}\n", ["a"]),
        (f'name, sequence\n3" end, {RNA}\n "b, c" , {RNA}\n', ['3" end', "b, c"]),
        (f"Sequence\n{RNA}\n\n{RNA}", ["row2", "row4"]),
        (f"{RNA}\n\n{RNA.lower()}\n", ["sequence1", "sequence2"]),
        (f"a\t{RNA}\nb {RNA}\nGATA,{RNA}\n", ["a", "b", "GATA"]),
        (f"{RNA}\n(((...))) ( -1.20)\n{RNA}\n.........\n", ["sequence1", "sequence2"]),
        (f">a\n{RNA}\n(((...))) ( -1.20)\n>b\n{RNA}\n.........\n\0", ["a", "b"]),
    ],
)
def test_sequences_as_people_list_them(tmp_path, text, names):
    (tmp_path / "in.txt").write_text(text)
    assert entries(tmp_path / "in.txt") == [(name, RNA) for name in names]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'name,sequence,note\na,{RNA},"5 prime\nb,{RNA},x\n', "line 2: a quote is never closed"),
        (f'name,sequence,note\na,{RNA},"5\nb,{RNA},x\nc,{RNA},3"\n', "line 2: a quote is not closed"),
        (f'name,sequence\na,{RNA},"\nb,{RNA}"\n', "line 2"),
        (f'sequence,note\n{RNA},"5\n{RNA},3"\n', "line 2: a quote is not closed"),
        (f'name,sequence\na,{RNA}\n"b"c,{RNA}\n', "line 3: its quotes"),
        (f"name,sequence\na,{RNA}\nb,1,{RNA}\n", "line 3: it has more cells"),
        (f"sequence,Sequence\n{RNA},{RNA}\n", "two columns"),
        *((f"name,sequence\na,{RNA}\nb,{cell}\n", r"row 3 \('b'\)") for cell in ("NA", "nan", "TBD", "-", "N/A", "")),
        (f"{'A' * 60}\n{'C' * 60}\nGGGG\n", "one wrapped sequence, or a list"),
        (f"RNA\n{RNA}\n", "no header"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, cause):
    (tmp_path / "in.csv").write_text(text)
    with pytest.raises(InputError, match=f"in.csv: .*{cause}"):
        entries(tmp_path / "in.csv")


def test_one_bad_sequence_does_not_cost_the_others(tmp_path):
    (tmp_path / "in.fa").write_text(f">protein\nMEFLIQ\n>b\n{RNA}\n")
    error, entry = read_entries(tmp_path / "in.fa")
    assert ("in.fa: sequence 1 ('protein')" in str(error), entry.name) == (True, "b")


def test_blocks_join_up(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK_CHARACTERS", 100)
    (tmp_path / "in.csv").write_text("sequence,note\n" + f'{RNA},"a\nb"\n' * 9)
    assert entries(tmp_path / "in.csv") == [(f"row{line}", RNA) for line in range(2, 20, 2)]


def test_names_in_another_encoding_stay_apart(tmp_path):
    (tmp_path / "in.csv").write_bytes(f"name,sequence\né,{RNA}\nè,{RNA}\n".encode("latin-1"))
    assert [name for name, _ in entries(tmp_path / "in.csv")] == ["\\xe9", "\\xe8"]


def test_a_workbook(tmp_path):
    header = ["Name", "Sequence", "experiment_type", "reactivity_0001", "reactivity_0002"]
    write_workbook(
        tmp_path / "a.xlsx",
        [["notes"]],
        [],
        [[], ["A title"], header, [7, RNA, "DMS", 0.25, "NA"], ["", RNA, "DMS", 1]],
    )
    assert entries(tmp_path / "a.xlsx") == [("7", RNA), ("row5", RNA)]
    assert [each.values[0] for each in read_profiles(tmp_path / "a.xlsx")] == [0.25, 1]
    (tmp_path / "b.xlsx").write_text("name,sequence\n")
    with pytest.raises(InputError, match="not a readable workbook"):
        entries(tmp_path / "b.xlsx")


def test_a_word_among_numbers_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("sequence,experiment_type,reactivity_1,reactivity_2\nAC,DMS,1,2\nAC,DMS,1,high\n")
    with pytest.raises(InputError, match="line 3: reactivity_2 is 'high'"):
        list(read_profiles(tmp_path / "a.csv"))


@pytest.mark.parametrize("word", ["data", "cat", "mRNA", "tRNAs", "human", "mutant", "batch", "standard", "in.fa", "-"])
def test_a_mistyped_file_name_is_no_sequence(word):
    assert typed_sequence(word) is None


def test_a_typed_sequence():
    assert decode(typed_sequence("ggg aaa tccn")) == "GGGAAAUCCN"
    with pytest.raises(InputError, match="two strands"):
        typed_sequence(f"{RNA}&{RNA}")
