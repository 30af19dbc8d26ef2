"""Which position of the query each residue of a chain is."""

from collections.abc import Sequence

import numpy as np

from barnacle.errors import require
from barnacle.rna.residue import Residue, bonded_fragments

_MATCH, _UNKNOWN, _MISMATCH = 2.0, 1.0, -2.0
_OPEN, _EXTEND = 8.0, 0.5  # for a gap where the backbone is whole
_BREAK = 1.0  # for a gap of any size where it is broken; none if the numbering predicts it
_ACCEPTED = 0.6  # of the best possible score: about 90% identity without gaps


def place_on_query(residues: Sequence[Residue], query: str) -> list[Residue | None]:
    """For each position of the query its residue, or None where it has no coordinates."""
    # Bonds do not order the fragments between breaks. The file does, or else the numbering.
    fragments = bonded_fragments(residues)
    by_number = sorted(fragments, key=lambda fragment: residues[fragment[len(fragment) // 2]].number)
    orders = [residues]
    if by_number != fragments:
        orders.append([residues[index] for fragment in by_number for index in fragment])
    score, placed = max((_align(order, query) for order in orders), key=lambda aligned: aligned[0])
    sequence = "".join(residue.base for residue in residues)
    require(
        score >= _ACCEPTED * _MATCH * max(min(len(residues), len(query)), min(len(query), 20)),
        f"its sequence ({sequence[:20]}…, {len(sequence)} nt) is not the query's ({query[:20]}…, {len(query)} nt)",
    )
    return placed


def _align(residues: Sequence[Residue], query: str) -> tuple[float, list[Residue | None]]:
    """A local alignment and its score. Gaps are cheap only at breaks in the backbone.

    Sequence alone cannot tell which A of a run is the missing one.
    """
    letters = np.array(list(query))
    ambiguous = ~np.isin(letters, list("ACGU"))
    columns = np.arange(len(query))
    nowhere = np.full(len(query), -np.inf)
    # Cells are named residue * len(query) + column. Each one's score assumes that the two are aligned.
    origins = np.full((len(residues), len(query)), -1)
    scores, skipped, skipped_from = nowhere, nowhere, columns
    best, last = 0.0, -1
    for index, residue in enumerate(residues):
        cells = (index - 1) * len(query) + columns
        step = residue.number - residues[index - 1].number
        broken = index > 0 and not residue.follows(residues[index - 1])
        opening, extension = (_BREAK, 0.0) if broken else (_OPEN, _EXTEND)
        reach = np.maximum.accumulate(scores + extension * columns)
        reach_from = np.maximum.accumulate(np.where(scores + extension * columns == reach, columns, 0))
        moves = [  # each is a gain, its origin, and how many columns it advances
            (scores, cells, step if broken and 0 < step < len(query) else 1),
            (scores - _BREAK / 2, cells, 1),
            (reach - extension * columns - opening, cells[reach_from], 1),
            (skipped - _OPEN, skipped_from, 1),
        ]
        gains = np.zeros(len(query))
        for gain, origin, advance in moves:
            better = advance + np.flatnonzero(gain[:-advance] > gains[advance:])
            gains[better], origins[index, better] = gain[better - advance], origin[better - advance]
        skipped_from = np.where(scores > skipped - _EXTEND, cells, skipped_from)
        skipped = np.maximum(scores, skipped - _EXTEND)
        unknown = ambiguous | (residue.base == "N")
        scores = gains + np.where(unknown, _UNKNOWN, np.where(letters == residue.base, _MATCH, _MISMATCH))
        if scores.max() > best:
            best, last = scores.max(), index * len(query) + int(scores.argmax())

    placed: list[Residue | None] = [None] * len(query)
    while last >= 0:
        index, column = divmod(last, len(query))
        placed[column], last = residues[index], origins[index, column]
    return best, placed
