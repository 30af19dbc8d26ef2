"""How well a 3D model from any program agrees with a prediction, and where it does not."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter
from scipy.spatial import KDTree

from barnacle.contacts.config import MIN_SEPARATION
from barnacle.contacts.labels import find_base_pairs, label_contacts
from barnacle.errors import InputError, require
from barnacle.rna.residue import Residue
from barnacle.structure.conformers import Conformer, read_conformers
from barnacle.structure.interactions import contact_groups, describe_group, stretch_label
from barnacle.structure.prediction import Prediction
from barnacle.structure.secondary import Helix, SecondaryStructure

_LIKELY, _UNLIKELY = 0.5, 0.1
_LEAST_ATOMS = 16  # of the 20 to 23 of a nucleotide, which may lack its phosphate
_LEAST_CONTACTS = 4  # of a model's own interaction, for it to be worth a line
_CLASH_DISTANCE = 2.6  # Å, between heavy atoms
_MAX_OVERLAP = 1.0  # Å; the summed overlap at which a nucleotide's clash penalty saturates


class Comparison(NamedTuple):
    model: str
    agreement: float  # the mean of the next two, reduced by the clash penalty
    helices: float
    rest: float
    resolved: int  # nucleotides of the query that the model has
    clashes: int
    chain: str
    disagreements: list[str]


def compare_models(prediction: Prediction, path: Path, chain: str | None = None) -> Iterator[Comparison | InputError]:
    """Yield the comparison of each model in `path` with `prediction`, or the error that makes it unusable.

    A model is scored by the chain named `chain`, or by default by the matching chain with the highest agreement.
    """
    try:
        for conformers in read_conformers(path, prediction.query, chain):
            yield conformers if isinstance(conformers, InputError) else _compare_best_chain(prediction, conformers)
    except InputError as error:
        yield error


def compare(prediction: Prediction, conformer: Conformer) -> Comparison:
    """Agreement is the F1 that the model's contacts would have if each pair touched with its predicted probability.

    Missing nucleotides count as missed contacts, so that a fragment cannot win. Clashes are penalized, because a
    compressed model has more contacts.
    """
    atoms = np.median([len(residue.atoms) for residue in conformer.residues if residue])
    require(atoms >= _LEAST_ATOMS, f"{conformer.label}: {atoms:g} atoms a nucleotide; contacts need an all-atom model")
    labels = label_contacts(conformer.residues, prediction.cutoff)
    ours = np.triu(prediction.probabilities, MIN_SEPARATION)
    helical = prediction.helix | labels.helix
    helices, rest = (_expected_f1(ours[part], labels.contacts[part]) for part in (helical, ~helical))
    paired = find_base_pairs(conformer.residues)
    clash_count, clash_penalty = measure_clashes([residue for residue in conformer.residues if residue])
    return Comparison(
        conformer.label,
        (helices + rest) / 2 * (1 - clash_penalty),
        helices,
        rest,
        conformer.resolved_count,
        clash_count,
        conformer.chain,
        [*_lacking(prediction, paired, labels.contacts), *_unexpected(prediction, paired, labels.contacts)],
    )


def measure_clashes(residues: Sequence[Residue]) -> tuple[int, float]:
    """Count the atom pairs of non-adjacent `residues` that are closer than _CLASH_DISTANCE.

    Returns:
        The count, and a penalty from 0 to 1: the mean over residues of their summed overlap, up to _MAX_OVERLAP.
        Weighting by overlap makes the short hydrogen bonds of crystal structures almost free.
    """
    residue_indices = np.repeat(np.arange(len(residues)), [len(residue.atoms) for residue in residues])
    points = np.array([point for residue in residues for point in residue.atoms.values()])
    atom_pairs = KDTree(points).query_pairs(_CLASH_DISTANCE, output_type="ndarray")
    atom_pairs = atom_pairs[np.ptp(residue_indices[atom_pairs], axis=1) > 1]
    overlaps = _CLASH_DISTANCE - np.linalg.norm(points[atom_pairs[:, 0]] - points[atom_pairs[:, 1]], axis=1)
    residue_overlaps = np.bincount(residue_indices[atom_pairs].ravel(), overlaps.repeat(2), len(residues))
    return len(atom_pairs), float(np.minimum(residue_overlaps / _MAX_OVERLAP, 1).mean())


def _compare_best_chain(prediction: Prediction, conformers: Sequence[Conformer]) -> Comparison | InputError:
    comparisons, errors = [], []
    for conformer in conformers:
        try:
            comparisons.append(compare(prediction, conformer))
        except InputError as error:
            errors.append(error)
    return max(comparisons, key=lambda comparison: comparison.agreement) if comparisons else errors[0]


def _expected_f1(probabilities: NDArray[np.float32], contacts: NDArray[np.bool_]) -> float:
    whole = float(probabilities.sum() + contacts.sum())
    return 2 * float(probabilities[contacts].sum()) / whole if whole else 1.0


def _lacking(prediction: Prediction, paired: NDArray[np.bool_], contacts: NDArray[np.bool_]) -> Iterator[str]:
    for helix in prediction.secondary.helices:
        formed, probability = sum(paired[pair] for pair in helix.pairs), _pairing(prediction, helix)
        if helix.length > 1 and 2 * formed < helix.length and probability >= _LIKELY:
            yield f"lacks {_named(prediction, helix)} ({probability:.2f}): {formed} of {helix.length} pairs formed"
    for group, probability, description in prediction.interactions:
        if probability >= _LIKELY and not group.pseudoknot and not contacts[group.block].any():
            yield f"lacks the interaction: {description} ({probability:.2f})"


def _unexpected(prediction: Prediction, paired: NDArray[np.bool_], contacts: NDArray[np.bool_]) -> Iterator[str]:
    secondary = SecondaryStructure.of_pairs(np.argwhere(np.triu(paired)).tolist(), len(paired))
    for helix in secondary.helices:
        if helix.length > 1 and (probability := _pairing(prediction, helix)) < _UNLIKELY:
            yield f"has the unlikely {_named(prediction, helix)} ({probability:.2f})"
    elements = secondary.elements()
    touching = contacts | contacts.T
    for group in contact_groups(touching * uniform_filter(touching.astype(np.float32), 5), secondary):
        probability = float(prediction.probabilities[group.block].max())
        if not group.pseudoknot and contacts[group.block].sum() >= _LEAST_CONTACTS and probability < _UNLIKELY:
            description = describe_group(group, elements, prediction.first_number)
            yield f"has the unlikely interaction: {description} ({probability:.2f})"


def _pairing(prediction: Prediction, helix: Helix) -> float:
    return float(np.mean([prediction.base_pairs[pair] for pair in helix.pairs]))


def _named(prediction: Prediction, helix: Helix) -> str:
    strands = range(helix.i, helix.i + helix.length), range(helix.j - helix.length + 1, helix.j + 1)
    return "helix " + " with ".join(stretch_label(strand, prediction.first_number) for strand in strands)
