"""Which of the scored families a model has met in training, under any name."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from barnacle.datasets.domains import families_like
from barnacle.datasets.public import FAMILY_LISTS, found
from barnacle.datasets.search import RfamSearch
from barnacle.datasets.splits import sketches_of
from barnacle.io.alignments import read_alignment
from barnacle.io.families import TRAIN, Family, read_families
from barnacle.rna.similarity import resembles_a_chain
from barnacle.rna.sketch import Sketch

if TYPE_CHECKING:
    from barnacle.contacts.model import ContactCard

_ACCESSION = re.compile(r"RF\d{5}")


def overlaps(card: "ContactCard", families: Sequence[Family]) -> dict[str, list[str]]:
    """The families' names, by what the model saw of them or of their relatives.

    A family is known by its names, or by its query's resemblance to a chain that was trained on. Where the data folder
    has Rfam, its relatives are the Rfam families that its query fits.
    """
    seen = {
        "contacts": set(card.families),
        "consensus structure": {*card.backbone.taught, *card.lessons},
        "sequences": set(card.backbone.seen),
    }
    sketches = card.sketches or _public_sketches(card.families)
    search = RfamSearch.default() if any(map(_ACCESSION.fullmatch, set().union(*seen.values()))) else None
    met: dict[str, list[str]] = {what: [] for what in (*seen, *(f"{what} of relatives" for what in seen))}
    for family in families:
        query = read_alignment(family.alignment).tokens[0]
        relatives = families_like(search.index, query) if search else set()
        for what, names in seen.items():
            if family.identifiers & names or (what == "contacts" and resembles_a_chain(query, sketches)):
                met[what].append(family.name)
            elif relatives & names:
                met[f"{what} of relatives"].append(family.name)
    return {what: names for what, names in met.items() if names}


def _public_sketches(names: Sequence[str]) -> tuple[Sketch, ...]:
    """For a model that records only names: the sketches of the data folder's train chains that have them."""
    public = (family for path in found(*FAMILY_LISTS) for family in read_families([path]))
    return sketches_of([f for f in public if f.split == TRAIN and f.name in names and f.alignment.is_file()])
