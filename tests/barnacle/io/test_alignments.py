import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from barnacle import InputError
from barnacle.io import alignments, limits
from barnacle.io.alignments import read_alignment, read_alignments, read_queries
from barnacle.io.files import read_lines
from barnacle.rna.alphabet import decode


def rows_of(alignment):
    return list(map(decode, alignment.tokens))


def interleaved(rows, width):
    return "\n".join("".join(f"same  {row[n : n + width]}\n" for row in rows) for n in range(0, len(rows[0]), width))


def a3m(row, query):
    return "".join(x if q != "-" else x.lower().strip("-") for x, q in zip(row, query, strict=True))


FORMATS = {
    "fasta": lambda rows: "".join(f">r\n{row}\n" for row in rows),
    "wrapped, lower case": lambda rows: "".join(f">r x\n{row[:3].lower()}\n{row[3:].lower()}\n\n" for row in rows),
    "a2m": lambda rows: "".join(f">r\n{row.replace('-', '.').replace('U', 'T')}\n" for row in rows),
    "a3m": lambda rows: "".join(f">r\n{a3m(row, rows[0])}\n" for row in rows),
    "stockholm": lambda rows: f"# STOCKHOLM 1.0\n\n{interleaved([row.lower() for row in rows], 4)}//\n",
    "clustal": lambda rows: f"CLUSTAL W (1.83)\n\n{interleaved(rows, 5)}",
}
ROWS = st.integers(1, 12).flatmap(
    lambda n: st.lists(st.text("ACGU-NRY", min_size=n, max_size=n), min_size=1, max_size=5)
)


@given(ROWS.filter(lambda rows: rows[0].strip("-")), st.sampled_from(list(FORMATS)), st.booleans(), st.booleans())
def test_every_format_gives_the_same_alignment(tmp_path_factory, rows, form, windows, zipped):
    text = FORMATS[form](rows)
    content = ("\ufeff" + text.replace("\n", "\r\n") if windows else text).encode()
    path = tmp_path_factory.getbasetemp() / "alignment.txt"
    path.write_bytes(gzip.compress(content) if zipped else content)
    expected = ["".join(x for x, q in zip(row, rows[0], strict=True) if q != "-") for row in rows]
    assert rows_of(read_alignment(path)) == expected


@given(
    st.sampled_from([b"", b">", b"# STOCKHOLM 1.0\n", b"CLUSTAL\n", b"\x1f\x8b"]),
    st.text("ACGa-/#=>SF_ \n().\0", max_size=40),
)
def test_any_text_is_read_or_refused_by_name(tmp_path_factory, start, text):
    path = tmp_path_factory.getbasetemp() / "noise.txt"
    path.write_bytes(start + text.encode())
    results = list(read_queries(path))
    assert results
    assert all("noise.txt" in str(each) if isinstance(each, InputError) else each.length for each in results)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b">a\n>b\n", "no sequences"),
        (b">a\nACGU\n>b\nACG\n", r"row 2 \('b'\) has 3 columns.*cmalign"),
        (b">a\nMKVLEFIQ\n", "protein"),
        (b">a\nACGU\n>b\nACG\n", "--each.*--align"),
        (b">a\nGGGA&UCCC\n(((.&.)))\n", "two strands"),
        (b">a\nGGGAAACCC\n(((...)).\n", "column 1 has no mate"),
        (b">a\nGGGAAACCC\n(((..)))\n", "its structure has 8 columns"),
        (b">a\nGGGA\0ACCC\n", "NUL"),
        (b">a\nAC1U\n", "'1' in column 3"),
        (b">a\n---\n>b\nACG\n", "only gaps"),
        (b"# STOCKHOLM 1.0\na ACGU\n", "cut short"),
        (gzip.compress(b">a\nACGU\n" * 99)[:-9], "damaged"),
        (">a\nACGU\n".encode("utf-16"), "UTF-8"),
        (b">a\n" + b"A" * 6001, "limit is 6,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_named(tmp_path, content, cause):
    (tmp_path / "bad.fa").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.fa: .*{cause}"):
        read_alignment(tmp_path / "bad.fa")


@pytest.mark.parametrize("limit", ["MAX_DEPTH", "MAX_ALIGNMENT_BYTES"])
def test_limits_hold_for_compressed_files_too(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 500)
    (tmp_path / "deep.gz").write_bytes(gzip.compress(b">a\nACGU\n" * 501))
    with pytest.raises(InputError, match="may have up to"):
        read_alignment(tmp_path / "deep.gz")


def test_a_query_by_name_or_by_sequence(tmp_path):
    path = tmp_path / "rows.a3m"
    path.write_text(">one\nACGU\n>two words\nA-ccGU\n>same\nAAAA\n>same\nCCCC\n")
    assert rows_of(read_alignment(path, "two"))[:2] == ["ACCGU", "A--GU"]
    (tmp_path / "query.fa").write_text(">q\ncgt\n")
    assert rows_of(read_alignment(path, tmp_path / "query.fa"))[0] == "CGU"
    (tmp_path / "query.fa").write_text(">q\nGGGG\n")
    for query, cause in (("three", "neither"), ("same", "2 different rows"), (tmp_path / "query.fa", "no row holds")):
        with pytest.raises(InputError, match=cause):
            read_alignment(path, query)


def test_one_bad_alignment_does_not_cost_the_others(tmp_path):
    parts = ["#=GF ID x\na ACGU\n//", "a AC\nb A\n//", "a GG\n//", "a cut"]
    (tmp_path / "many.sto").write_text("".join(f"# STOCKHOLM 1.0\n{part}\n" for part in parts))
    results = list(read_queries(tmp_path / "many.sto"))
    assert [getattr(each, "name", None) for each in results] == ["many.x", None, "many.3", None]


def test_consensus_pairs_follow_dropped_columns(tmp_path):
    (tmp_path / "a.sto").write_text("# STOCKHOLM 1.0\na G-AAGC\n#=GC SS_cons <<..>>\n//\n")
    assert read_alignment(tmp_path / "a.sto").partners.tolist() == [4, -1, -1, -1, 0]


def test_rfam(data):
    depths = [alignment.depth for alignment in read_alignments(data / "rfam/Rfam.seed.gz")]
    assert (len(depths), np.median(depths), sum(depth >= 50 for depth in depths)) == (4091, 5, 311)


def test_a_query_in_a_file_of_its_own(data):
    query = read_alignment(data / "formats/ref_RF00167.fa").query
    assert read_alignment(data / "formats/MSA_RF00167.fa", data / "formats/ref_RF00167.fa").query == query


KNOT = "GGAGGAACCAACC"
KNOT_PARTNERS = [8, 7, -1, 12, 11, -1, -1, 1, 0, -1, -1, 4, 3]
CLUSTAL = f"CLUSTAL W --- LocARNA\n\nq  {KNOT[:7]}\nr  {KNOT[:7]}\n{{}}\n\nq  {KNOT[7:]} 13\nr  {KNOT[7:]} 13\n{{}}\n"


@pytest.mark.parametrize(
    "text",
    [
        f">q\n{KNOT}\n((.[[..))..]] ( -3.10)\n",
        f">q\n{KNOT}\n((.AA..))..aa (-13.10)\n(,.......)... [ -3.5]\n frequency of mfe structure in ensemble 0.2\n",
        f"{KNOT}\n((.{{{{..))..}}}}\n",
        f">q\n{KNOT[:5]}\n{KNOT[5:]}\n((.<<\n..)).\n.>>\n",
        f">q\n-{KNOT}\n((.[[..))..]]\n>r\nA{KNOT}\n",
        f">q\n-{KNOT}\n>r\nA{KNOT}\n.((.[[..))..]]\n",
        f">q\n{KNOT}\n>SS_cons\n<<.AA..>>..aa\n",
        f"# STOCKHOLM 1.0\nq {KNOT}\n#=GC SS_cons <<_AA__>>::aa\n//\n\0",
        CLUSTAL.format("#S ((.[[..\n#A1 AAA....", "#S ))..]]\n#A1 ......"),
        CLUSTAL.format("   *** *:.\nalifold ((.[[..", "   ** +**\nalifold ))..]] (-3.1 = -3.0 + -0.1)"),
        CLUSTAL.format("#=GC SS_cons ((.[[..\nscore 99*8765", "#=GC SS_cons ))..]]\nscore ****99"),
        CLUSTAL.format("   ((.[[..", "   ))..]]"),
    ],
)
def test_a_structure_in_the_input_lies_along_the_query(tmp_path, text):
    (tmp_path / "in").write_text(text)
    alignment = read_alignment(tmp_path / "in")
    assert set(rows_of(alignment)) == {KNOT}
    assert alignment.partners.tolist() == KNOT_PARTNERS


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (">q 1\nACGU\n>r\nAC-U\n\0", ["ACGU", "AC-U"]),
        (">q 1\nACGU\n>r\nAC-U\0\0\n", ["ACGU", "AC-U"]),
        (">q 1\nacgu\n>r\nAaaC-U\n>copy\nacgu\n", ["ACGU", "AC-U", "ACGU"]),
        (">q 1\nACgu\n>r\nAaaC-U\n", ["ACGU", "AC-U"]),
        (">q 1\nACGU\n.... (  0.00)\n", ["ACGU"]),
        (">q 1\nACGU\n....\n>r\nAC-U\n", ["ACGU", "AC-U"]),
        (">q 1\nAC\nGU\n>r\nAC\n..\n", ["ACGU", "AC--"]),
    ],
)
def test_files_as_search_and_folding_programs_write_them(tmp_path, text, rows):
    (tmp_path / "in").write_text(text)
    alignment = read_alignment(tmp_path / "in")
    assert (rows_of(alignment), alignment.query_name) == (rows, "q 1")


def test_a_nul_separates_alignments(tmp_path):
    (tmp_path / "db.a3m").write_text(">101\nACGU\n>r\nACGA\n\0>102\nGGGGG\n\0")
    assert [(each.query, each.depth) for each in read_queries(tmp_path / "db.a3m")] == [("ACGU", 2), ("GGGGG", 1)]


@pytest.mark.parametrize(
    ("start", "repeated", "cause"),
    [
        (">a\n", "ACGU" * 25 + "\n", "limit of 5,000 columns"),
        (">a\nACGU\n>b\n", "-" * 100 + "\n", "limit of 5,000 columns"),
        ("", ">a\n" + "A" * 99 + "\n", "20,000 rows"),
        ("# STOCKHOLM 1.0\n", "a " + "A" * 99 + "\n", "20,000 rows"),
        ("# STOCKHOLM 1.0\n", "a " + "A" * 99 + "\n\n", "limit of 5,000 columns"),
        ("CLUSTAL\n\n", "a " + "A" * 99 + "\n", "20,000 rows"),
    ],
    ids=["sequence", "second row", "FASTA rows", "Stockholm rows", "Stockholm blocks", "Clustal rows"],
)
def test_a_file_past_a_limit_is_refused_before_it_is_kept(tmp_path, monkeypatch, start, repeated, cause):
    for module, name, value in (
        (limits, "MAX_COLUMNS", 5000),
        (limits, "MAX_DEPTH", 20_000),
        (alignments, "_SURVEY_LINES", 500),
    ):
        monkeypatch.setattr(module, name, value)
    kept = []
    monkeypatch.setattr(alignments, "read_lines", lambda path: (kept.append(1) or line for line in read_lines(path)))
    (tmp_path / "endless.gz").write_bytes(gzip.compress((start + repeated * 30_000).encode(), 1))
    with pytest.raises(InputError, match=cause):
        read_alignment(tmp_path / "endless.gz")
    assert len(kept) < 600
