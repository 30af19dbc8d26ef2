"""Scores of the secondary structure and the 3D model that follow from a prediction."""

from collections.abc import Sequence

import numpy as np

from barnacle.contacts.labels import find_base_pairs
from barnacle.rna.distances import ATOMS, atom_coordinates
from barnacle.rna.residue import Residue
from barnacle.structure.prediction import Prediction
from barnacle.structure.secondary import pair_f1
from barnacle.structure.superposition import rmsd, tm_score

STRUCTURE_METRICS = {"pair_f1": "base-pair F1", "tm_score": "TM-score", "rmsd": "RMSD"}
_FEWEST_ATOMS = 3  # that fix a superposition


def score_structure(prediction: Prediction, residues: Sequence[Residue | None], in_3d: bool) -> dict[str, float]:
    """Over the resolved nucleotides. TM-score and RMSD are of C1' atoms, where the model predicts distances."""
    predicted = {(i, j) for i, j in prediction.secondary.pairs if residues[i] and residues[j]}
    scores = {
        "pair_f1": pair_f1(predicted, {(i, j) for i, j in np.argwhere(find_base_pairs(residues)).tolist() if i < j})
    }
    true = atom_coordinates(residues)[:, ATOMS.index("C1'")].astype(float)
    resolved = np.isfinite(true).all(axis=1)
    if in_3d and prediction.distogram and resolved.sum() >= _FEWEST_ATOMS:
        from barnacle.structure.modelling.model import AtomicModel

        model = AtomicModel.of(prediction).atoms.named("C1'")[resolved]
        scores |= {"tm_score": tm_score(model, true[resolved]), "rmsd": rmsd(model, true[resolved])}
    return scores
