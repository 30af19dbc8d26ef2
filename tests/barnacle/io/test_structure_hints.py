import numpy as np
import pytest

from barnacle import InputError
from barnacle.io.alignments import read_alignment
from barnacle.io.dot_bracket import balanced_partners, format_dot_bracket
from barnacle.io.secondary import read_secondary
from barnacle.io.sequences import read_sequences
from barnacle.rna.alphabet import decode
from barnacle.structure.secondary import SecondaryStructure

QUERY, STRUCTURE = "GGAGGAACCAACC", "((.[[..))..]]"
FIRST_LAYER, SECOND_LAYER = "((.....))....", "...((......))"
PARTNERS = balanced_partners(STRUCTURE).tolist()
BPSEQ_ROWS = [f"{index + 1} {QUERY[index]} {partner + 1}" for index, partner in enumerate(PARTNERS)]
CT = SecondaryStructure(np.array(PARTNERS)).connectivity_table("knot", QUERY, -5)


def replace_row(index, row):
    return "\n".join([*BPSEQ_ROWS[:index], row, *BPSEQ_ROWS[index + 1 :]])


@pytest.fixture
def write_file(tmp_path):
    def write_text(text):
        (tmp_path / "input").write_text(text)
        return tmp_path / "input"

    return write_text


@pytest.mark.parametrize(
    ("text", "structure"),
    [
        (f">q\n{QUERY}\n{FIRST_LAYER}\n{SECOND_LAYER}\n", STRUCTURE),
        (f">q\n{QUERY}\n{'.' * 13}\n{FIRST_LAYER}\n...AA......aa\n", STRUCTURE),
        (f">q\n{QUERY}\n{FIRST_LAYER[:8]}\n{FIRST_LAYER[8:]}\n{SECOND_LAYER[:8]}\n{SECOND_LAYER[8:]}\n", STRUCTURE),
        (f">q\n--{QUERY[:5]}.{QUERY[5:]}\n<.{STRUCTURE[:5]}>{STRUCTURE[5:]}\n", STRUCTURE),
        (f">q\n{QUERY}\n{FIRST_LAYER}\n{SECOND_LAYER}\n.(.....).....\n", FIRST_LAYER),
        (f">q [100]\n{QUERY}  -1.20   1.00\n{FIRST_LAYER}  -1.20\n{SECOND_LAYER}  -0.90\n", FIRST_LAYER),
        (f"{QUERY}   -120    100\n{FIRST_LAYER}  -1.20\n{'.' * 13}   0.00\n", FIRST_LAYER),
        (f"{QUERY}   0.00   1.00\n{'.' * 13}   0.00\n{FIRST_LAYER}   0.20\n", "." * 13),
        (f">q\n{QUERY}\n((xxxxx))xxxx\n", FIRST_LAYER),
        (f">q\n{QUERY}\n...xxx..||...\n", "." * 13),
        (f">q\n{QUERY}\n{'x' * 13}\n", "." * 13),
        (f"{QUERY}\nxx...xxx.....\n", "." * 13),
        (CT, STRUCTURE),
        *((replace_row(5, f"6 A {partner}"), STRUCTURE) for partner in ("-1", "x", ".", "?")),
    ],
)
def test_every_reader_gives_the_same_hint(write_file, text, structure):
    path, expected = write_file(text), balanced_partners(structure).tolist()
    alignment, (entry,) = read_alignment(path), read_sequences(path, drop_gaps=True)
    assert alignment.query == decode(entry.tokens) == QUERY
    assert alignment.partners.tolist() == expected
    assert balanced_partners(entry.structure).tolist() == expected
    assert read_secondary(path, QUERY).tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        f"{FIRST_LAYER}\n{SECOND_LAYER}\n",
        f">q\n{QUERY}\n>SS_cons\n{FIRST_LAYER}\n{SECOND_LAYER}\n",
        f"{STRUCTURE[:7]}\n{STRUCTURE[7:]}\n",
        *(replace_row(5, f"6 {base} 0") for base in "?.xP"),
        ">knot\n" + "\n".join(BPSEQ_ROWS),
        "\n".join(["1 U 0", "2 U 0", "# next", *BPSEQ_ROWS]),
        "12 other\n" + "".join(f"{n} U {n - 1} {n + 1} 0 {n}\n" for n in range(1, 13)) + CT,
        f"# STOCKHOLM 1.0\nq {QUERY}\n#=GC SS_cons {FIRST_LAYER}\n#=GC SS_cons_1 {SECOND_LAYER}\n"
        "#=GC SS_cons_2 .<...>.......\n#=GC SS_cons_nc1 ..<......>...\n//\n",
    ],
)
def test_a_secondary_structure_file_keeps_all_its_pairs(write_file, text):
    assert read_secondary(write_file(text), QUERY).tolist() == PARTNERS


@pytest.mark.parametrize("index", [0, 5, 12])
@pytest.mark.parametrize("row", ["{n} A", "{n} A one", "{n} PSU 0", "{n} A 0 0"])
def test_a_malformed_row_is_an_error(write_file, index, row):
    with pytest.raises(InputError, match=f"line {index + 1}: .* is not a valid CT or BPSEQ row"):
        read_secondary(write_file(replace_row(index, row.format(n=index + 1))), QUERY)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (replace_row(5, "six A 0"), "line 6: 'six A 0'"),
        (CT[: CT.index("   13 C")], "declares 13 positions, but 12 rows follow"),
        (f">q\n{QUERY}\n{FIRST_LAYER}\n{SECOND_LAYER[1:]}\n", "12 columns"),
        (f">q\n{QUERY}\n{FIRST_LAYER}\n...((......).\n", "column 4 has no mate"),
        (f">q\n{QUERY}\n...xxx\n", "6 columns"),
        (f"# STOCKHOLM 1.0\nq {QUERY}\n#=GC SS_cons {FIRST_LAYER}\n#=GC SS_cons_1 <..>\n//\n", "4 columns"),
    ],
)
def test_an_incomplete_structure_is_an_error(write_file, text, message):
    for read_file in (read_alignment, lambda path: read_secondary(path, QUERY)):
        with pytest.raises(InputError, match=message):
            read_file(write_file(text))


def test_random_structures_survive_every_notation(write_file):
    rng = np.random.default_rng(0)
    for _ in range(30):
        length = int(rng.integers(8, 60))
        query = "".join(rng.choice(list("ACGU"), length))
        pairs = np.sort(rng.permutation(length)[: 2 * rng.integers(1, length // 2)].reshape(-1, 2))
        structure = SecondaryStructure.of_pairs(pairs.tolist(), length)
        layers = [SecondaryStructure.of_pairs([pair], length).dot_bracket() for pair in pairs.tolist()]
        table = structure.connectivity_table("t", query, int(rng.integers(-99, 99)))
        for text in (format_dot_bracket(structure.partners), "\n".join(layers), table):
            assert read_secondary(write_file(text), query).tolist() == structure.partners.tolist()


def test_a_tables_structure_column_is_the_hint(write_file):
    path = write_file(
        f"name,sequence,Structure\na,{QUERY},{STRUCTURE} (-1.20)\nb,{QUERY},NA\nc,-{QUERY},.{STRUCTURE}\n"
    )
    assert [entry.structure for entry in read_sequences(path, drop_gaps=True)] == [STRUCTURE, "", STRUCTURE]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (f";\nknot 1\n{QUERY}1\n", "knot"),
        (f"; a comment\n;\nGAGA\n{QUERY[:6]} {QUERY[6:9].lower()}\n{QUERY[9:]}\n1\n\n", "GAGA"),
        (f";\n\n{QUERY}1", "sequence1"),
    ],
)
def test_rnastructure_seq_files(write_file, text, name):
    assert read_alignment(write_file(text)).query == QUERY
    assert [(entry.name, decode(entry.tokens)) for entry in read_sequences(write_file(text))] == [(name, QUERY)]


def test_a_commented_list_is_not_a_seq_file(write_file):
    assert len(list(read_sequences(write_file(f"; designs\n{QUERY}\n{QUERY}\n")))) == 2


def test_masked_bases_stay_in_the_sequence(write_file):
    assert read_alignment(write_file(f">q\n{QUERY}\nxxxx\n")).query == f"{QUERY}NNNN"
