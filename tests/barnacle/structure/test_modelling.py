from dataclasses import replace
from itertools import pairwise

import gemmi
import numpy as np
import pytest
from openmm import NonbondedForce, Platform, app, unit
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from barnacle.contacts.evaluation.structures import score_structure
from barnacle.contacts.labels import find_base_pairs, read_residues
from barnacle.errors import InputError
from barnacle.io.alignments import read_alignment
from barnacle.io.families import families_of_split
from barnacle.io.structures import read_chain
from barnacle.rna.distances import BINS, Distogram, atom_coordinates
from barnacle.structure.exports import export_files
from barnacle.structure.modelling.geometry import Geometry, a_form
from barnacle.structure.modelling.potential import Likelihood
from barnacle.structure.modelling.rigid import Repulsion, RigidEnergy, Sites, Springs
from barnacle.structure.prediction import Prediction, Source
from barnacle.structure.secondary import SecondaryStructure
from barnacle.structure.superposition import tm_score


def vague(query, **options):
    """A prediction that knows nothing."""
    length = len(query)
    i, j = np.triu_indices(length, 1)
    distogram = Distogram(i, j, np.full((len(i), 3, BINS), 1 / BINS, np.float16))
    none = np.zeros((length, length), np.float32)
    return Prediction("x", query, none, none > 0, 1.0, none, distogram, 10.0, **options)


def written(prediction, folder, kind="pdb"):
    path = folder / f"model.{kind}"
    path.write_bytes(export_files(prediction, [kind])[f".{kind}"])
    return path


def torsion(*points):
    return np.degrees(gemmi.calculate_dihedral(*(gemmi.Position(*point) for point in points)))


def angle(*points):
    return np.degrees(gemmi.calculate_angle(*(gemmi.Position(*point) for point in points)))


def assert_sound(residues):
    for before, after in pairwise(residues):
        assert np.linalg.norm(before.atoms["O3'"] - after.atoms["P"]) == pytest.approx(1.6, abs=0.06)
        assert angle(before.atoms["C3'"], before.atoms["O3'"], after.atoms["P"]) == pytest.approx(120, abs=12)
    for index, residue in enumerate(residues):
        atoms = residue.atoms
        assert len(atoms) == {"A": 22, "C": 20, "G": 23, "U": 20}[residue.base] - (3 if index == 0 else 0)
        assert np.linalg.norm(atoms["C5'"] - atoms["O5'"]) == pytest.approx(1.42, abs=0.06)
        assert np.linalg.norm(atoms["C1'"] - atoms.get("N9", atoms["N1"])) == pytest.approx(1.47, abs=0.06)
        assert torsion(*(atoms[name] for name in ("C5'", "C4'", "C3'", "O3'"))) == pytest.approx(80, abs=5)  # D-ribose
    owners = np.array([number for number, residue in enumerate(residues) for _ in residue.atoms])
    close = KDTree([point for each in residues for point in each.atoms.values()]).query_pairs(
        2.3, output_type="ndarray"
    )
    assert (owners[close[:, 0]] != owners[close[:, 1]]).sum() == len(residues) - 1  # the bonds


def test_gradients_match_finite_differences():
    rng, sites = np.random.default_rng(0), Sites()
    every = sites.add(np.arange(6).repeat(4), rng.normal(0, 2, (24, 3)))
    first, second = np.triu_indices(24, 4)
    terms = [
        Springs((first, second, 3.0, 0.1)),
        Springs((first, second, 0.0, 0.1), softening=2),
        Repulsion(every, lambda i, _: np.full(len(i), 4.0), 4.0, 1.0),
        Likelihood(first, second, rng.dirichlet(np.ones(BINS), len(first)).astype(np.float32), np.ones(len(first))),
    ]
    variables, direction = rng.normal(0, 3, (2, 6, 7))
    for term in terms:
        energy = RigidEnergy(sites, [term], 6)
        rise = energy(variables + 1e-6 * direction)[0] - energy(variables - 1e-6 * direction)[0]
        assert np.vdot(energy(variables)[1], direction) == pytest.approx(rise / 2e-6, rel=1e-4)


def test_the_stored_geometry_is_a_right_handed_a_form_helix():
    turn = Rotation.from_matrix(a_form().step[:3].T).as_rotvec(degrees=True)
    assert np.linalg.norm(turn) == pytest.approx(32.7, abs=1)
    assert a_form().step[3] @ turn / np.linalg.norm(turn) == pytest.approx(2.6, abs=0.25)


def test_the_stored_geometry_is_what_training_structures_measure(data):
    def chain(family):
        residues = read_residues(family.structure, family.chain, read_alignment(family.alignment).query)
        return residues, SecondaryStructure.of_pairs(np.argwhere(find_base_pairs(residues)).tolist(), len(residues))

    measured = Geometry.measure(map(chain, families_of_split([data / "extra/families.tsv"], "train")[:30]))
    for atom in ("P", "O2'", "N"):
        ours, theirs = (each.points("ACGU", atom) - each.points("ACGU", "C1'") for each in (a_form(), measured))
        assert np.linalg.norm(ours, axis=1) == pytest.approx(np.linalg.norm(theirs, axis=1), abs=0.1)


def test_right_distances_give_the_crystal_structure(trna, tmp_path):
    crystal, prediction = trna
    path = written(prediction, tmp_path)
    model = read_chain(path, "A")
    assert "".join(residue.base for residue in model) == prediction.query
    assert tm_score(atom_coordinates(model)[:, 0], atom_coordinates(crystal)[:, 0]) > 0.75
    assert_sound(model)
    paired = find_base_pairs(model)
    assert all(paired[pair] for helix in prediction.secondary.helices if helix.length > 1 for pair in helix.pairs)
    assert all(0 < torsion(*(each.atoms["C1'"] for each in model[i : i + 4])) < 45 for i in range(4))  # right-handed
    assert all(30 < site.atom.b_iso < 100 for site in gemmi.read_structure(str(path))[0].all())


@pytest.mark.parametrize("query", ["G", "GA", "GAC", "GACU" * 8])
def test_any_length_gives_a_sound_molecule_even_from_no_information(query, tmp_path):
    assert_sound(read_chain(written(vague(query), tmp_path), "A"))


@pytest.mark.parametrize("kind", ["pdb", "cif"])
def test_files_keep_the_numbering_and_a_name_stays_text(kind, tmp_path):
    prediction = vague("GANCU", first_number=101, source=Source("in", "é'\"\nATOM      1  P     G A   1\n;x"))
    path = written(prediction, tmp_path, kind)
    (chain,) = gemmi.read_structure(str(path))[0]
    assert [(residue.name, residue.seqid.num, len(residue)) for residue in chain] == [
        ("G", 101, 20),
        ("A", 102, 22),
        ("N", 103, 12),
        ("C", 104, 20),
        ("U", 105, 20),
    ]
    assert path.read_text().isascii()
    assert "query: " in path.read_text()


@pytest.mark.parametrize(("kind", "query"), [("pdb", "GACU"), ("pdb", "UCAG"), ("cif", "ACGC"), ("cif", "CGUA")])
def test_openmm_builds_a_system_from_the_model(kind, query, tmp_path):
    model = {"pdb": app.PDBFile, "cif": app.PDBxFile}[kind](str(written(vague(query, first_number=7), tmp_path, kind)))
    modeller, force_field = app.Modeller(model.topology, model.positions), app.ForceField("amber14/RNA.OL3.xml")
    modeller.addHydrogens(force_field, platform=Platform.getPlatformByName("Reference"))
    system = force_field.createSystem(modeller.topology)
    nonbonded = next(force for force in system.getForces() if isinstance(force, NonbondedForce))
    charges = [nonbonded.getParticleParameters(index)[0] for index in range(system.getNumParticles())]
    assert sum(charge / unit.elementary_charge for charge in charges) == pytest.approx(1 - len(query), abs=1e-3)


def test_mmcif_components_are_typed_as_rna(tmp_path):
    block = gemmi.cif.read(str(written(vague("GANCU"), tmp_path, "cif"))).sole_block()
    components = block.get_mmcif_category("_chem_comp.")
    assert dict(zip(components["id"], components["type"], strict=True)) == dict.fromkeys("GANCU", "RNA linking")


def test_refusals(tmp_path):
    with pytest.raises(InputError, match="predicts no distances"):
        written(replace(vague("GACU"), distogram=None), tmp_path)
    with pytest.raises(InputError, match="use --export cif"):
        written(vague("GACU", first_number=13462), tmp_path)
    assert read_chain(written(vague("GACU", first_number=13462), tmp_path, "cif"), "A")[-1].number == 13465


def test_evaluation_scores_what_is_resolved(trna):
    crystal, prediction = trna
    scores = score_structure(prediction, [None] * 8 + crystal[8:], in_3d=True)
    assert scores["pair_f1"] > 0.9  # though the acceptor stem is predicted, and missing
    assert scores["tm_score"] > 0.7
    assert 0.3 < scores["rmsd"] < 3
