"""A prediction's 3D model, its confidence for each nucleotide, and its PDB and mmCIF text."""

import re
import textwrap
from dataclasses import dataclass
from typing import Self

import gemmi
import numpy as np
from numpy.typing import NDArray

from barnacle.rna.distances import ATOMS, Distogram
from barnacle.structure.modelling.folding import fold
from barnacle.structure.modelling.geometry import BASES
from barnacle.structure.modelling.potential import BOUNDS
from barnacle.structure.modelling.refinement import Atoms, refine
from barnacle.structure.prediction import Prediction
from barnacle.structure.superposition import Points

# Amber's 5'-terminal residue templates, which OpenMM and GROMACS use, begin at O5'.
_OMITTED_5_PRIME_ATOMS = ("P", "OP1", "OP2")
LDDT_RADIUS = 30.0  # Å
LDDT_TOLERANCES = (0.5, 1.0, 2.0, 4.0)


@dataclass(frozen=True)
class AtomicModel:
    prediction: Prediction
    atoms: Atoms
    confidence: NDArray[np.floating]  # [length], from 0 to 100

    @classmethod
    def of(cls, prediction: Prediction) -> Self:
        distogram = prediction.distogram
        assert distogram
        bases = re.sub("[^ACGU]", "U", prediction.query)  # an unknown base holds its place, and is not written
        atoms = refine(bases, prediction.secondary, fold(bases, prediction.secondary, distogram))
        atoms = atoms._replace(coordinates=atoms.coordinates - atoms.coordinates.mean(axis=0))
        return cls(prediction, atoms, 100 * expected_lddt(atoms.named("C1'"), distogram))

    def pdb(self) -> str:
        structure = self._structure()
        remarks = [line for note in self._notes() for line in textwrap.wrap(note, 69)]
        structure.raw_remarks = [f"REMARK  99 {line}" for line in remarks]
        return structure.make_pdb_string(gemmi.PdbWriteOptions(cryst1_record=False))

    def cif(self) -> str:
        structure = self._structure()
        structure.assign_label_seq_id()
        groups = gemmi.MmcifOutputGroups(True, cell=False, symmetry=False, auth_all=True)
        document = structure.make_mmcif_document(groups)
        document[0].set_pair("_struct.entry_id", document[0].name)
        document[0].set_pair("_struct.title", gemmi.cif.quote(". ".join(self._notes())))
        for row in document[0].find("_chem_comp.", ["type"]):  # gemmi leaves it empty; FR3D selects residues by it
            row[0] = gemmi.cif.quote("RNA linking")
        return document.as_string()

    def _notes(self) -> list[str]:
        notes = [f"Predicted by BARNACLE for {self.prediction.name}", "The B-factor is the expected lDDT, 0 to 100"]
        notes += [f"{heading}: {text}" for heading, text in self.prediction.facts().items()]
        return [note.encode("unicode_escape").decode() for note in notes]  # both formats are ASCII

    def _structure(self) -> gemmi.Structure:
        residues = []
        for number, base in enumerate(self.prediction.query, start=self.prediction.first_number):
            residue = gemmi.Residue()
            residue.name, residue.seqid, residue.het_flag = (
                base if base in BASES else "N",
                gemmi.SeqId(number, " "),
                "A",
            )
            residues.append(residue)
        positions, names, coordinates = self.atoms
        for position, name, point in zip(
            positions.tolist(), names.tolist(), coordinates.round(3).tolist(), strict=True
        ):
            if position == 0 and name in _OMITTED_5_PRIME_ATOMS:
                continue
            if residues[position].name in BASES or name not in BASES["U"]:
                atom = gemmi.Atom()
                atom.name, atom.element, atom.pos = name, gemmi.Element(name[0]), gemmi.Position(*point)
                atom.occ, atom.b_iso = 1.0, round(float(self.confidence[position]), 2)
                residues[position].add_atom(atom)
        chain, model, structure = gemmi.Chain("A"), gemmi.Model(1), gemmi.Structure()
        for residue in residues:
            residue.entity_type, residue.subchain = gemmi.EntityType.Polymer, "A"
            chain.add_residue(residue)
        model.add_chain(chain)
        structure.add_model(model)
        structure.name = "model"
        entity = gemmi.Entity("1")
        entity.entity_type, entity.polymer_type = gemmi.EntityType.Polymer, gemmi.PolymerType.Rna
        entity.subchains, entity.full_sequence = ["A"], [residue.name for residue in residues]
        structure.entities.append(entity)
        return structure


def expected_lddt(sugars: Points, distogram: Distogram) -> NDArray[np.floating]:
    """[length]: the lDDT of each C1' atom of a model, if the true distances follow their predicted distributions."""
    distances = np.linalg.norm(sugars[distogram.i] - sugars[distogram.j], axis=1)
    near = np.flatnonzero(distances < LDDT_RADIUS)
    bins = distogram.probabilities[near, ATOMS.index("C1'")].astype(np.float32)
    below, rows = bins.cumsum(axis=1) - bins, np.arange(len(near))

    def share_below(limits: NDArray) -> NDArray:
        part, whole = np.modf(np.interp(limits, BOUNDS, np.arange(len(BOUNDS))))
        return below[rows, whole.astype(int)] + part * bins[rows, whole.astype(int)]

    kept = [share_below(distances[near] + slack) - share_below(distances[near] - slack) for slack in LDDT_TOLERANCES]
    ends = np.append(distogram.i[near], distogram.j[near])
    totals = np.bincount(ends, np.tile(np.mean(kept, axis=0), 2), len(sugars))
    return totals / np.bincount(ends, minlength=len(sugars)).clip(min=1)
