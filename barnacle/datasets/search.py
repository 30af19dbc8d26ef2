"""Relatives for a query that comes with few: the rows and consensus structure of the Rfam families that it fits."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from barnacle.datasets.public import RFAM, found
from barnacle.errors import require
from barnacle.rna.alignment import UNPAIRED, Alignment
from barnacle.rna.alphabet import GAP, Tokens
from barnacle.rna.kinship import related_rows

if TYPE_CHECKING:  # HMMER and HDF5 are imported only once a search runs
    from barnacle.datasets.rfam_index import RfamIndex

SHALLOW = 16  # related rows, the query among them


class AlternativeFold(NamedTuple):
    """A family's consensus structure, where a more stable helix of the query replaces some of it. 0-based."""

    pairs: tuple[tuple[int, int], ...]  # of the consensus
    helix_outer_pair: tuple[int, int]
    helix_inner_pair: tuple[int, int]
    energy_gain: float  # of the helix over the consensus, in kcal/mol


@dataclass(frozen=True)
class Placement:
    """An Rfam family that fits a stretch of the query."""

    name: str
    accession: str
    e_value: float  # by sequence alone, among all families
    bits: float  # by sequence and base pairs
    start: int  # 0-based
    stop: int
    rows: int
    alternative: AlternativeFold | None = None

    def described(self, first_number: int = 1) -> str:
        family = f"{self.name} ({self.accession})" if self.accession not in ("", self.name) else self.name
        stretch = f"{self.start + first_number}-{self.stop - 1 + first_number}"
        scores = f"{self.bits:.0f} bits, E-value {self.e_value:.1g}"
        return f"Rfam family {family} at {stretch}: {self.rows} rows, {scores}"

    def describe_alternative(self, first_number: int = 1) -> str:
        """Name the family and the helix that replaces its fold, with positions counted from `first_number`."""
        assert self.alternative
        _, outer_pair, inner_pair, energy_gain = self.alternative
        i, j, k, m = (position + first_number for position in (*outer_pair, *inner_pair))
        return f"the {self.name} fold, {energy_gain:.0f} kcal/mol less stable than the helix of {i}-{k} with {m}-{j}"


def is_shallow(alignment: Alignment) -> bool:
    return alignment.depth < SHALLOW or int(related_rows(alignment.tokens).sum()) < SHALLOW


class RfamSearch:
    def __init__(self, rfam: Path) -> None:
        """`rfam` is a Stockholm file of seed alignments. Nothing is read until the first search."""
        self.rfam = Path(rfam)

    @classmethod
    def default(cls) -> Self | None:
        """On the data folder's Rfam, if it is there."""
        return next(map(cls, found(RFAM)), None)

    @cached_property
    def index(self) -> "RfamIndex":
        from barnacle.datasets.rfam_index import RfamIndex

        return RfamIndex.of(self.rfam)

    def with_relatives(self, alignment: Alignment) -> tuple[Alignment, tuple[Placement, ...]]:
        """The alignment with the families' rows below its own and, unless it has a structure, with theirs.

        Each family has the query's residues that fit it, and its rows have gaps elsewhere. They also have gaps
        where a more stable helix of the query replaces the family's structure; see `Placement.alternative`.
        """
        from barnacle.datasets.domains import find_domains

        query, rng = alignment.tokens[0], np.random.default_rng(0)
        fits = sorted(find_domains(self.index, query), key=lambda each: each[1].placed.argmax())
        if not fits:
            return alignment, ()
        # Domains share rows, since a row that is mostly gaps counts for little. Shuffling keeps them from covarying.
        rows = np.full((max(fit.seed.depth for _, fit in fits), len(query)), GAP, np.uint8)
        partners, placements = np.full(len(query), UNPAIRED, np.int32), list[Placement]()
        for hit, (seed, placed, bits, _) in fits:
            assert seed.partners is not None
            order = rng.permutation(seed.depth) if placements else np.arange(seed.depth)
            if seed.depth:
                rows[:, placed] = seed.tokens[np.resize(order, len(rows))][:, placed]
            partners[placed] = seed.partners[placed]
            first, last = np.flatnonzero(placed)[[0, -1]].tolist()
            placements.append(Placement(seed.name, seed.accession, hit.e_value, bits, first, last + 1, seed.depth))
        consensus, is_aligned = Alignment("", query[None], partners), [fit.placed for _, fit in fits]
        alternatives, is_replaced = _resolve_competing_helices(consensus, is_aligned, alignment.partners)
        if is_replaced.any():
            rows[:, is_replaced] = GAP
            rows = rows[related_rows(np.vstack([query, rows]))[1:]]
            partners[is_replaced | np.isin(partners, np.flatnonzero(is_replaced))] = UNPAIRED
        if alignment.partners is None and (partners != UNPAIRED).any():
            alignment = replace(alignment, partners=partners)
        return replace(alignment, tokens=np.vstack([alignment.tokens, rows])), tuple(
            replace(placement, alternative=alternative)
            for placement, alternative in zip(placements, alternatives, strict=True)
        )

    def in_family(self, query: Tokens, accession: str) -> Alignment:
        """The query above the seed of a family that it is known to belong to, however badly it fits."""
        from barnacle.datasets.domains import fit_to_seed

        require(accession in self.index.accessions, f"{self.rfam}: it has no family {accession}")
        family = self.index.seed(self.index.accessions.index(accession))
        seed = fit_to_seed(family, query, np.arange(len(query))).seed
        return replace(seed, tokens=np.vstack([query, seed.tokens]))


def _resolve_competing_helices(
    consensus: Alignment, is_aligned: list[NDArray[np.bool_]], known_partners: NDArray[np.int32] | None
) -> tuple[list[AlternativeFold | None], NDArray[np.bool_]]:
    """Return each domain's alternative fold, if any, and the positions, [length], where the families give way.

    Args:
        consensus: The query, with the structures of all its domains.
        is_aligned: For each domain, its positions, [length].
        known_partners: The user's structure. A helix that contradicts it replaces nothing.
    """
    from barnacle.rna.competing_helices import find_competing_helices, find_conflicts, list_pairs

    assert consensus.partners is not None
    alternatives: list[AlternativeFold | None] = [None] * len(is_aligned)
    pairs, is_replaced = list_pairs(consensus.partners), np.zeros(consensus.length, bool)
    helices = find_competing_helices(consensus, np.any(is_aligned, axis=0))
    for helix in sorted(helices, key=lambda helix: helix.energy_gain):  # a domain names the last, most stable one
        if known_partners is not None and find_conflicts(list_pairs(known_partners), helix.pairs).any():
            continue
        is_replaced[helix.pairs] = is_replaced[helix.displaced_pairs] = True
        outer_pair, inner_pair = map(tuple, helix.pairs[[0, -1]].tolist())
        for index, in_domain in enumerate(is_aligned):
            if in_domain[helix.displaced_pairs].any():
                domain_pairs = tuple(map(tuple, pairs[in_domain[pairs[:, 0]]].tolist()))
                alternatives[index] = AlternativeFold(domain_pairs, outer_pair, inner_pair, helix.energy_gain)
    return alternatives, is_replaced
