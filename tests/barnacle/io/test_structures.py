import gzip
from itertools import groupby

import numpy as np
import pytest

from barnacle import InputError
from barnacle.contacts.labels import find_base_pairs, label_contacts, read_labelled, read_residues
from barnacle.io.families import read_families
from barnacle.io.structures import read_chain, read_structure


@pytest.fixture(scope="module")
def plain(data):
    """PDB 1XJR, as the lines of each residue, and its sequence."""
    lines = gzip.decompress((data / "faults/plain.pdb.gz").read_bytes()).decode().splitlines()
    residues = [list(group) for _, group in groupby((x for x in lines if x.startswith("ATOM")), lambda x: x[22:26])]
    return residues, "".join(residue[0][19] for residue in residues)


def columns(residue, start, text):
    return [line[:start] + text + line[start + len(text) :] for line in residue]


def numbered(residues, numbers):
    return [columns(residue, 22, f"{number:4}") for residue, number in zip(residues, numbers, strict=True)]


def written(path, residues):
    lines = [line for residue in residues for line in residue]
    path.write_text("".join(f"{line[:6]}{serial:5}{line[11:]}\n" for serial, line in enumerate(lines, 1)))
    if path.suffix == ".cif":
        read_structure(path).make_mmcif_document().write_file(str(path))
    return path


def counts(path, chain, query):
    residues = read_residues(path, chain, query)
    labels = label_contacts(residues)
    return labels.scored.sum(), labels.contacts.sum(), find_base_pairs(residues).sum() // 2


def second_conformation(residue):
    moved = [f"{line[:30]}{float(line[30:38]) + 4:8.3f}{line[38:]}" for line in residue]
    return columns(residue, 16, "A") + columns(moved, 16, "B")


CHANGES = {
    "restarts": lambda rs: numbered(rs, [n % 10 for n in range(47)]),
    "counts down": lambda rs: numbered(rs, range(47, 0, -1)),
    "unknown names": lambda rs: [columns(columns(r, 17, "XYZ"), 0, "HETATM") for r in rs],
    "wrong names": lambda rs: [columns(r, 17, "  A") for r in rs],
    "shuffled": lambda rs: [rs[n] for n in np.random.default_rng(0).permutation(47)],
    "modified listed last": lambda rs: [*rs[:20], *rs[21:], columns(columns(rs[20], 17, "OMG"), 0, "HETATM")],
    "no chain name or elements": lambda rs: [[line[:66] for line in columns(r, 21, " ")] for r in rs],
    "conformations": lambda rs: [second_conformation(r) for r in rs],
    "two kinds in one place": lambda rs: [*rs[:5], columns(rs[5], 16, "A"), columns(rs[5], 16, "B5BU"), *rs[6:]],
}


@pytest.mark.parametrize("ending", ["pdb", "cif"])
@pytest.mark.parametrize("change", CHANGES)
def test_labels_do_not_depend_on_how_a_chain_is_written(plain, tmp_path, change, ending):
    residues, query = plain
    path = written(tmp_path / f"changed.{ending}", CHANGES[change](residues))
    assert "".join(each.base for each in read_chain(path, "A")) == query
    assert counts(path, "A", query) == (903, 221, 17)


@pytest.mark.parametrize("name", ["restart_numbering", "fluoro_pyrimidines", "gtp_listed_last", "blank_chain"])
def test_chains_as_programs_write_them(data, plain, name):
    assert counts(data / f"faults/{name}.pdb.gz", "", plain[1]) == (903, 221, 17)


@pytest.mark.parametrize("case", ["fragments swapped", "numbering restarts at the break"])
def test_fragments_find_their_order(plain, tmp_path, case):
    residues, query = plain
    kept = [*residues[:22], *residues[26:]]
    expected = counts(written(tmp_path / "broken.pdb", kept), "A", query)
    changed = kept[22:] + kept[:22] if "swapped" in case else numbered(kept, [*range(50, 72), *range(21)])
    assert counts(written(tmp_path / "changed.pdb", changed), "A", query) == expected


def test_a_residue_keeps_its_phosphate_when_its_namesake_has_none(plain, tmp_path):
    residues = numbered(plain[0], [*range(1, 13), *range(1, 36)])  # both numbers 1 are G
    read = read_chain(written(tmp_path / "restart.pdb", residues), "A")
    assert [len(each.atoms) for each in read] == list(map(len, residues))


def test_a_nucleotide_ligand_is_not_part_of_the_chain(plain, tmp_path):
    residues, _ = plain
    ligand = columns(columns(residues[44], 17, "AMP A 101"), 0, "HETATM")
    assert len(read_chain(written(tmp_path / "bound.pdb", [*residues[:40], ligand]), "A")) == 40


def test_every_modified_base_of_a_trna_pairs(data):
    residues = read_chain(data / "formats/1ehz.cif", "A")
    assert "N" not in {each.base for each in residues}
    assert find_base_pairs(residues).sum() // 2 == 25


def test_a_blank_chain_in_a_list(plain, tmp_path):
    written(tmp_path / "a.pdb", [columns(residue, 21, " ") for residue in plain[0]])
    (tmp_path / "a.fa").write_text(f">a\n{plain[1]}\n")
    (tmp_path / "list.tsv").write_text("name\tsplit\talignment\tstructure\tchain\na\ttest\ta.fa\ta.pdb\t\n")
    assert read_labelled(read_families([tmp_path / "list.tsv"])[0], 10)[1].contacts.sum() == 221


def test_a_blank_name_does_not_choose_among_chains(data):
    with pytest.raises(InputError, match="name one of its RNA chains, 'A', 'B'"):
        read_chain(data / "formats/1gid.cif.gz", "")
