import pytest

from barnacle import InputError
from barnacle.io.secondary import read_secondary

RNA, KNOT = "GGAGGAACCAACC", "((.[[..))..]]"
PARTNERS = [8, 7, -1, 12, 11, -1, -1, 1, 0, -1, -1, 4, 3]


def rows(template, first=1):
    return "".join(
        template.format(n=n + first, base=RNA[n], partner=partner + first if partner >= 0 else 0) + "\n"
        for n, partner in enumerate(PARTNERS)
    )


CT = "  13  ENERGY = -1.2  knot\n" + rows("{n:5} {base} 0 0 {partner:4} {n}")


@pytest.mark.parametrize(
    "text",
    [
        f"{KNOT}\n",
        f">a name\n{KNOT}\n",
        f"{RNA.lower()}\n{KNOT} ( -1.20)\n",
        f">other\nGGGAAACCC\n(((...)))\n>knot\n{RNA}\n{KNOT}\n",
        f">flanked\nGU{RNA}C\n(.{KNOT})\n",
        f"# STOCKHOLM 1.0\nq -{RNA}\n#=GC SS_cons :<<_AA__>>::aa\n//\n",
        CT,
        "13 knot\n" + rows("{n} {base} 0 0 {partner} {n}") + CT.replace("   9 1", "   0 1"),
        "Filename: knot.bpseq\nOrganism: none\n" + rows("{n} {base} {partner}"),
        rows("{n}\t{base}\t{partner}", 101),
    ],
)
def test_every_format_gives_the_same_pairs(tmp_path, text):
    (tmp_path / "in").write_text(text)
    assert read_secondary(tmp_path / "in", RNA).tolist() == PARTNERS


def test_a_typed_structure_and_one_of_part_of_the_query(tmp_path):
    assert read_secondary(KNOT, RNA).tolist() == PARTNERS
    (tmp_path / "in.ct").write_text(CT)
    assert read_secondary(tmp_path / "in.ct", f"U{RNA}").tolist() == [-1] + [n + (n >= 0) for n in PARTNERS]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (KNOT + ".", "14 positions, but the query 13"),
        (KNOT.replace("]]", ".]"), "column 4 has no mate"),
        ("((.[[.&))..]]", "two strands"),
        (f"{RNA[::-1]}\n{KNOT}", "is not the query's"),
        (f">a\n{RNA}\n", "no secondary structure"),
        (CT.replace("   9 1", "   0 1"), "9 pairs with 1, but 1 does not"),
    ],
)
def test_faults_are_named(tmp_path, text, cause):
    (tmp_path / "bad").write_text(text)
    with pytest.raises(InputError, match=f"bad: .*{cause}"):
        read_secondary(tmp_path / "bad", RNA)
