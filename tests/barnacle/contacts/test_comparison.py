import gzip
from dataclasses import replace

import numpy as np
import pytest

from barnacle.contacts.comparison import compare, compare_models, measure_clashes
from barnacle.contacts.prediction import predict_contacts
from barnacle.errors import InputError
from barnacle.io.structures import read_chain, read_structure
from barnacle.structure.conformers import read_first_conformer


@pytest.fixture(scope="module")
def inputs(data):
    return data / "faults/predict"


@pytest.fixture(scope="module")
def prediction(inputs):
    query = "".join(residue.base for residue in read_chain(inputs / "native.pdb.gz", "A"))
    return predict_contacts(query, search=False)


@pytest.fixture(scope="module")
def frames(inputs):
    """The atom records of three NMR models of a 22-nt hairpin."""
    text = gzip.decompress((inputs / "frames_end.pdb.gz").read_bytes()).decode()
    return [part[part.index("ATOM") :] for part in text.split("END\n")[:3]]


@pytest.fixture(scope="module")
def native_records(inputs):
    lines = gzip.decompress((inputs / "native.pdb.gz").read_bytes()).decode().splitlines(keepends=True)
    return [line for line in lines if line.startswith(("ATOM", "HETATM"))]


def get_coordinates(model):
    return [site.atom.pos.tolist() for site in model.all()]


@pytest.mark.parametrize(
    ("template", "numbers"),
    [
        ("{atoms}END\n", [1, 2, 3]),
        ("{atoms}TER\n", [1, 2, 3]),
        ("{atoms}", [1, 2, 3]),
        ("{atoms}ENDMDL\n", [1, 2, 3]),
        ("REMARK frame\nMODEL        1\n{atoms}TER\nENDMDL\nEND\n", [1, 2, 3]),
        ("MODEL\n{atoms}", [1, 2, 3]),
        ("MODEL {number}\n{atoms}ENDMDL\nEND\n", [0, 10, 20]),
    ],
)
def test_frames_do_not_depend_on_their_separator(frames, tmp_path, template, numbers):
    path = tmp_path / "frames.pdb"
    path.write_text("".join(template.format(atoms=atoms, number=10 * index) for index, atoms in enumerate(frames)))
    structure = read_structure(path)
    assert [model.num for model in structure] == numbers
    for model, atoms in zip(structure, frames, strict=True):
        assert get_coordinates(model) == [list(map(float, line[30:54].split())) for line in atoms.splitlines()]
    assert len(read_chain(path, "A")) == 22


def test_atoms_listed_after_the_chain_do_not_start_a_frame(frames, tmp_path):
    lines = sorted(frames[0].splitlines(keepends=True), key=lambda line: line[13] == "N")
    (tmp_path / "sorted.pdb").write_text("".join(lines))
    assert len(read_structure(tmp_path / "sorted.pdb")) == 1


@pytest.mark.parametrize("value", ["     NaN", "    -nan", "     inf", "********"])
def test_invalid_coordinates_fail_only_their_model(prediction, native_records, tmp_path, value):
    invalid = [*native_records[:99], native_records[99][:38] + value + native_records[99][46:], *native_records[100:]]
    (tmp_path / "two.pdb").write_text("".join([*invalid, "END\n", *native_records]))
    error, comparison = compare_models(prediction, tmp_path / "two.pdb")
    assert isinstance(error, InputError)
    assert "two.pdb, model 1, chain 'A': residue A 5 has NaN" in str(error)
    assert (comparison.model, comparison.resolved) == (f"{tmp_path / 'two.pdb'}, model 2", 76)


def test_the_complete_chain_is_preferred_to_a_fragment(prediction, inputs):
    (comparison,) = compare_models(prediction, inputs / "fragment_first.pdb.gz")
    assert comparison.resolved == 76
    assert read_first_conformer(inputs / "fragment_first.pdb.gz", prediction.query).resolved_count == 76


def test_the_chain_with_the_highest_agreement_is_scored(prediction, native_records, tmp_path):
    displaced = [
        f"{line[:21]}B{line[22:30]}{float(line[30:38]) + 100 * (int(line[22:26]) > 40):8.3f}{line[38:]}"
        for line in native_records
    ]
    (tmp_path / "two.pdb").write_text("".join([*displaced, "TER\n", *native_records]))
    (best,), (named,) = (compare_models(prediction, tmp_path / "two.pdb", chain) for chain in (None, "B"))
    assert (best.chain, named.chain, named.resolved) == ("A", "B", 76)
    assert best.agreement > named.agreement


def test_a_clashing_model_ranks_below_the_crystal_structure(prediction, inputs):
    (native,), (shrunk,) = (compare_models(prediction, inputs / f"{name}.pdb.gz") for name in ("native", "shrunk"))
    assert (native.clashes, shrunk.clashes) == (3, 78)
    assert shrunk.agreement < native.agreement
    assert native.agreement == pytest.approx((native.helices + native.rest) / 2, rel=0.02)


@pytest.mark.parametrize("rigid_residues", [False, True])
def test_agreement_falls_with_compression(prediction, inputs, rigid_residues):
    native = read_first_conformer(inputs / "native.pdb.gz", prediction.query)

    def scale_residue(residue, factor):
        centre = np.mean(list(residue.atoms.values()), axis=0)
        atoms = {name: xyz + (factor - 1) * (centre if rigid_residues else xyz) for name, xyz in residue.atoms.items()}
        return replace(residue, atoms=atoms)

    agreements = [
        compare(prediction, native._replace(residues=[scale_residue(r, factor) for r in native.residues])).agreement
        for factor in (1, 0.96, 0.9, 0.8)
    ]
    assert agreements == sorted(agreements, reverse=True)


def test_a_single_residue_has_no_clashes(inputs):
    assert measure_clashes(read_chain(inputs / "native.pdb.gz", "A")[:1]) == (0, 0)
