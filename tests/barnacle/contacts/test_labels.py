import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from barnacle import InputError
from barnacle.contacts.labels import label_contacts, read_labelled, read_residues
from barnacle.io.alignments import read_alignment
from barnacle.io.families import read_families
from barnacle.io.structures import read_chain
from barnacle.rna.mapping import place_on_query
from barnacle.rna.residue import Residue


def residue(base, position, number):
    return Residue(
        base, number, "", {"P": np.array([6.0 * position, 0, 0]), "O3'": np.array([6.0 * position + 4.5, 0, 0])}
    )


@given(st.integers(0, 2**32), st.integers(0, 8), st.integers(1, 9), st.integers(-20, 500))
def test_residues_find_their_positions_around_a_missing_loop(seed, start, missing, offset):
    query = "".join(np.random.default_rng(seed).choice(list("AAACGU"), 60))
    resolved = [n for n in range(start, 58) if not 25 <= n < 25 + missing]
    placed = place_on_query([residue(query[n], n, n + offset) for n in resolved], query)
    assert [each and each.number - offset for each in placed] == [n if n in resolved else None for n in range(60)]


def test_another_molecule_is_refused():
    first, second = ("".join(np.random.default_rng(seed).choice(list("ACGU"), 60)) for seed in (1, 2))
    with pytest.raises(InputError, match="is not the query's"):
        place_on_query([residue(base, n, n) for n, base in enumerate(first)], second)


def test_a_contact_is_closer_than_the_cutoff():
    residues = [residue("A", n, n) if n != 6 else None for n in range(8)]
    assert not label_contacts(residues, 25.5).contacts.any()
    labels = label_contacts(residues, 25.6)
    assert np.argwhere(labels.contacts).tolist() == [[0, 5], [2, 7]]
    assert not labels.scored[:, 6].any()


def test_the_benchmarks_counts(data):
    path = data / "coconet/families.tsv"
    rows = {row["name"]: row for row in csv.DictReader(path.open(), delimiter="\t")}
    # The list leaves out RF00017's modified residue, and places one residue of RF00174 against its own numbering.
    rows["RF00017"] |= {"resolved": 126, "contacts": 572}
    rows["RF00174"] |= {"contacts": 1061}
    for family in read_families([path]):
        alignment, labels = read_labelled(family, 10)
        resolved = (labels.scored.any(0) | labels.scored.any(1)).sum()
        found = [alignment.length, alignment.depth, resolved, labels.contacts.sum()]
        assert found == [int(rows[family.name][key]) for key in ("length", "depth", "resolved", "contacts")], (
            family.name
        )


def test_modified_nucleotides_in_mmcif(data):
    query = read_alignment(data / "coconet/alignments/RF00005_1.fasta.gz").query
    residues = read_residues(data / "formats/1ehz.cif", "A", query)
    assert all(residues)
    assert label_contacts(residues).contacts.sum() == 370


@pytest.mark.parametrize(
    ("name", "chain", "count"),
    [
        ("3tup.cif", "T", 74),
        ("3amu.cif", "B", 78),
        ("1osw.pdb", "A", 22),
        ("1xjr_clx_charmm.pdb", "A", 46),
        ("4qln.pdb", "A", 117),
        ("1gid.cif.gz", "B", 158),
    ],
)
def test_structures_as_users_have_them(data, name, chain, count):
    residues = read_chain(data / "formats" / name, chain)
    assert len({(each.number, each.insertion) for each in residues}) == len(residues) == count
    assert {each.base for each in residues} <= set("ACGU")


@pytest.mark.parametrize(("chain", "cause"), [("A", "no nucleotides"), ("Z", "no chain 'Z'; it has 'A'")])
def test_a_protein_or_absent_chain(data, chain, cause):
    with pytest.raises(InputError, match=f"3tup.cif: .*{cause}"):
        read_chain(data / "formats/3tup.cif", chain)
