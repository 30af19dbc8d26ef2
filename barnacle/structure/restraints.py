"""The pairs that carry a fold, with their predicted distances, in the formats that modelling programs read."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barnacle.io.files import file_name
from barnacle.rna.distances import ATOMS, EDGES
from barnacle.structure.prediction import Prediction, one_line

_CONTACTS_AN_INTERACTION = 4
_LIKELY = 0.5
# A contact bounds the nearest atoms. In the training structures, 95% of contacts have these atoms within
# the cut-off plus this much, in Å.
_BASE_SLACK = 8.6
_SUGAR_SLACK = 8.2
_CLOSEST = 3.0  # Å
# SimRNA restrains the middles of bases, and we predict their pairing edges. In the training structures, about 85% of
# contacts have the middles this much further apart than the edges, in Å.
_MIDDLE_OFFSETS = (-1.8, 3.6)
_QUANTILES = (0.05, 0.95)
_FADE = 2.0  # Å over which Rosetta's well rises to zero


class Contact(NamedTuple):
    i: int  # 0-based
    j: int
    probability: float


def choose_contacts(prediction: Prediction, top: int | None = None) -> list[Contact]:
    """Best first: the `top` of the map, or by default those that carry the fold.

    They are the base pairs, each interaction's best contacts, and up to L other likely ones outside helices.
    """
    probabilities = prediction.probabilities
    if top:
        pairs = _best(np.triu(probabilities), top)
    else:
        pairs = list(prediction.secondary.pairs)
        for group, _, _ in prediction.interactions:
            pairs += group.best_contacts(probabilities, _CONTACTS_AN_INTERACTION)
        pairs += _best(np.triu(probabilities * ((probabilities >= _LIKELY) & ~prediction.helix)), len(probabilities))
    # The closing pair of a three-nucleotide loop is too close along the chain to be on the map.
    contacts = {Contact(i, j, float(probabilities[i, j] or prediction.base_pairs[i, j])) for i, j in pairs}
    return sorted(contacts, key=lambda contact: (-contact.probability, contact.i, contact.j))


def distance_bounds(prediction: Prediction, contacts: Sequence[Contact], atom: str, limit: float) -> NDArray:
    """[contacts, 2], in Å: where the distance lies nine times in ten, given that it is within a contact's `limit`.

    A pair with no predicted distance gets the whole range.
    """
    bounds = np.tile([_CLOSEST, limit], (len(contacts), 1))
    distogram, length = prediction.distogram, len(prediction.query)
    if distogram is None or not contacts:
        return bounds
    wanted = [i * length + j for i, j, _ in contacts]
    _, rows, found = np.intersect1d(wanted, distogram.i.astype(np.int64) * length + distogram.j, return_indices=True)
    edges = np.concatenate([[_CLOSEST - 0.5], EDGES[: np.searchsorted(EDGES, limit) + 1]])
    for row, bins in zip(rows, distogram.probabilities[found, ATOMS.index(atom)], strict=True):
        below = np.append(0, np.cumsum(bins[: len(edges) - 1].astype(float) + 1e-9))
        bounds[row] = np.interp(_QUANTILES, below / below[-1], edges)
    return bounds


def casp_lines(prediction: Prediction, contacts: Sequence[Contact]) -> list[str]:
    """Indices refer to the sequence in the file, so they count from 1 whatever `prediction.first_number` is."""
    target = one_line(file_name(prediction.name)).replace(" ", "_")
    return [
        *("PFRMAT RR", f"TARGET {target}", "AUTHOR BARNACLE", "METHOD BARNACLE", "MODEL 1"),
        *textwrap.wrap(prediction.query, 50),
        *(f"{i + 1} {j + 1} 0 {prediction.cutoff:g} {p:.4f}" for i, j, p in contacts),
        "END",
    ]


def simrna_lines(prediction: Prediction, contacts: Sequence[Contact]) -> list[str]:
    """Wells reward a contact and never punish its absence, so a false one cannot tear a model apart.

    SimRNA numbers each chain from 1, whatever `prediction.first_number` is.
    """
    limit = prediction.cutoff + _BASE_SLACK
    bounds = (distance_bounds(prediction, contacts, "N", limit) + _MIDDLE_OFFSETS).clip(_CLOSEST, limit)
    return [
        f"WELL A/{i + 1}/MB A/{j + 1}/MB {low:.1f} {high:.1f} {p:.3f}"
        for (i, j, p), (low, high) in zip(contacts, bounds, strict=True)
    ]


def rosetta_lines(prediction: Prediction, contacts: Sequence[Contact]) -> list[str]:
    first = prediction.first_number
    chain = "" if first == 1 else "A"  # without a chain's letter, Rosetta counts residues from 1
    bounds = distance_bounds(prediction, contacts, "C1'", prediction.cutoff + _SUGAR_SLACK) + np.array([-_FADE, _FADE])
    return [
        f"AtomPair C1' {i + first}{chain} C1' {j + first}{chain} FADE {low:.1f} {high:.1f} {_FADE} {-2 * p:.3f}"
        for (i, j, p), (low, high) in zip(contacts, bounds, strict=True)
    ]


def _best(scores: NDArray[np.float32], count: int) -> list[tuple[int, int]]:
    i, j = np.nonzero(scores)
    order = np.argsort(-scores[i, j], kind="stable")[:count]
    return list(zip(i[order].tolist(), j[order].tolist(), strict=True))
