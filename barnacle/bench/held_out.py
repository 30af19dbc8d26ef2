"""The shipped contact model on the training chains that its network never saw: contacts, confidence and 3D models."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist, squareform
from scipy.special import expit
from scipy.stats import spearmanr

from barnacle.contacts.config import PRESETS
from barnacle.contacts.evaluation.calibration import calibration_examples
from barnacle.contacts.evaluation.metrics import count_family, pool, summarise
from barnacle.contacts.evaluation.scoring import HEADLINE
from barnacle.contacts.evaluation.structures import score_structure
from barnacle.contacts.labels import Labels, read_labelled, read_residues
from barnacle.contacts.model import ContactModel
from barnacle.contacts.prediction import ContactMap
from barnacle.contacts.requests import Request
from barnacle.contacts.splits import boosting_families
from barnacle.datasets.public import FAMILY_LISTS, found
from barnacle.errors import require
from barnacle.io.families import Family
from barnacle.rna.distances import ATOMS, atom_coordinates
from barnacle.rna.residue import Residue
from barnacle.structure.calibration import fit_logistic
from barnacle.structure.confidence import in_words
from barnacle.structure.modelling.model import LDDT_RADIUS, LDDT_TOLERANCES, AtomicModel
from barnacle.structure.prediction import Source
from barnacle.structure.restraints import choose_contacts
from barnacle.structure.superposition import rmsd, tm_score

_MODELLED = range(45, 201)  # nt
_CLASH = 2.6  # Å

Figures = Iterator[tuple[str, float]]


class Case(NamedTuple):
    family: Family
    prediction: ContactMap
    labels: Labels
    residues: Sequence[Residue | None]
    as_given: bool  # with all the rows that the chain has
    alone: bool


def held_out_cases(model: ContactModel, every: int = 1) -> Iterator[Case]:
    """Each chain from its query alone, and from its alignment where it has one.

    The trees were fitted on these chains, and would add 0.02 to their AP, so the networks' own log-odds are used.
    """
    model = replace(model, head=torch.eye(len(model.extractor.names))[0])
    require(len(found(*FAMILY_LISTS)) == len(FAMILY_LISTS), "it needs the family lists that barnacle fetch brings")
    for family in boosting_families(replace(PRESETS["small"], families=found(*FAMILY_LISTS)))[::every]:
        alignment, labels = read_labelled(family, model.card.cutoff)
        residues = read_residues(family.structure, family.chain, alignment.query)
        for depth in sorted({1, alignment.depth}):
            request = Request(replace(alignment, tokens=alignment.tokens[:depth], partners=None), Source())
            yield Case(family, ContactMap.of(request, model), labels, residues, depth == alignment.depth, depth == 1)


def measure(scratch: Path, quick: bool) -> Iterator[dict[str, Any]]:
    return figures(list(held_out_cases(ContactModel.load(), 10 if quick else 1)))


def figures(cases: list[Case]) -> Iterator[dict[str, Any]]:
    for part in (_contacts, _calibration, _restraints, _models):
        yield from ({"figure": name, "value": float(value)} for name, value in part(cases))


def _contacts(cases: list[Case]) -> Figures:
    for name, chosen in ("as given", [c for c in cases if c.as_given]), ("alone", [c for c in cases if c.alone]):
        counts = []
        for _, prediction, labels, *_ in chosen:
            truth, helix = labels.contacts[labels.scored], labels.helix[labels.scored]
            scores = prediction.probabilities[labels.scored]
            counts.append(count_family(scores, truth, len(prediction.query), helix))
        summary = summarise(pool(counts))
        yield from ((f"{name}: {heading}", summary[metric]) for metric, heading in HEADLINE.items())
        f1 = [score_structure(each.prediction, each.residues, in_3d=False)["pair_f1"] for each in chosen]
        yield f"{name}: base-pair F1", float(np.mean(f1))


def _calibration(cases: list[Case]) -> Figures:
    examples = [(each.family.group, calibration_examples(each.prediction, each.labels)) for each in cases]

    def blind(quantity: str) -> tuple[NDArray, NDArray]:
        """What is predicted, by a fit without the example's group, and what came true."""
        rows = [(group, *example) for group, own in examples for example in own[quantity]]
        groups, features, truth = (np.array(column) for column in zip(*rows, strict=True))
        predicted = np.empty(len(rows))
        for group in set(groups):
            intercept, *slopes = fit_logistic(features[groups != group], truth[groups != group])
            predicted[groups == group] = expit(intercept + features[groups == group] @ slopes)
        return predicted, truth

    confidence, ap = blind("confidence")
    yield "confidence against AP: Spearman", spearmanr(confidence, ap).statistic
    yield "confidence against AP: mean error", np.abs(confidence - ap).mean()
    words = np.array(list(map(in_words, confidence)))
    yield from ((f"AP at {word} confidence", ap[words == word].mean()) for word in sorted(set(words)))
    probability, true = blind("interaction")
    for low in (0.2, 0.4, 0.6, 0.8):
        if (within := (low <= probability) & (probability < low + 0.2)).any():
            yield (
                f"true among {within.sum()} interactions of mean {probability[within].mean():.2f}",
                true[within].mean(),
            )


def _restraints(cases: list[Case]) -> Figures:
    rows = [
        (labels.contacts[i, j], not prediction.helix[i, j])
        for _, prediction, labels, *_ in cases
        for i, j, _ in choose_contacts(prediction)
        if labels.scored[i, j]
    ]
    true, outside = np.array(rows).T
    yield "restraints outside helices", outside.mean()
    yield "restraints that are contacts", true.mean()
    yield "the same, outside helices", true[outside].mean()


def _models(cases: list[Case]) -> Figures:
    fits, expected, observed, atoms, clashes = [], [], [], 0, 0
    for case in (each for each in cases if each.as_given and len(each.prediction.query) in _MODELLED):
        model, true = AtomicModel.of(case.prediction), atom_coordinates(case.residues)[:, ATOMS.index("C1'")]
        resolved = np.isfinite(true).all(axis=1)
        ours, true = model.atoms.named("C1'")[resolved], true[resolved].astype(float)
        fits.append((tm_score(ours, true), rmsd(ours, true)))
        errors, near = squareform(np.abs(pdist(ours) - pdist(true))), squareform(pdist(true) < LDDT_RADIUS)
        kept = np.mean([errors < tolerance for tolerance in LDDT_TOLERANCES], axis=0)
        observed += list((kept * near).sum(1) / near.sum(1))
        expected += list(model.confidence[resolved])
        owners = model.atoms.positions[KDTree(model.atoms.coordinates).query_pairs(_CLASH, output_type="ndarray")]
        atoms, clashes = atoms + len(model.atoms.names), clashes + int((np.ptp(owners, axis=1) > 1).sum())
    yield from zip((f"TM-score of {len(fits)} models", "their RMSD"), np.mean(fits, axis=0), strict=True)
    yield f"clashes of nucleotides that are not neighbours, among {atoms:,} atoms", clashes
    yield "B-factors against the true lDDT: Spearman", spearmanr(expected, observed).statistic
