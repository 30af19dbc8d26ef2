"""What was predicted of one RNA and from what, and all that follows from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from barnacle.rna.distances import Distogram
from barnacle.structure.calibration import calibrated
from barnacle.structure.confidence import confidence_features, in_words
from barnacle.structure.interactions import Interaction, find_interactions
from barnacle.structure.secondary import SecondaryStructure


@dataclass(frozen=True)
class Source:
    """What a prediction was made from. An empty field was not used."""

    input: str = ""  # a file's absolute path, or how else the sequence came
    query: str = ""  # its row's name
    depth: int = 1  # rows given to the model
    set_aside: int = 0  # of those, as unrelated to the query
    family: str = ""  # what a search found
    secondary: str = ""  # where a known secondary structure came from
    probing: str = ""  # the file of reactivities
    reagent: str = ""
    model: str = ""  # other than the shipped one
    alternative: str = ""  # the family's fold, where a more stable helix replaced it
    alternative_structure: str = ""  # that fold in dot-bracket notation, along the whole query


@dataclass(frozen=True)
class Prediction:
    name: str
    query: str
    probabilities: NDArray[np.float32]  # of a contact: symmetric [length, length], 0-based; zero where j - i < 5
    helix: NDArray[np.bool_]  # the pairs that lie in predicted helices
    effective_depth: float
    base_pairs: NDArray[np.float32]  # symmetric [length, length]: the probability of an A-U, G-C or G-U pair
    distogram: Distogram | None
    cutoff: float  # Å
    source: Source = Source()
    first_number: int = 1  # of the query's first nucleotide, in all that is written

    @cached_property
    def secondary(self) -> SecondaryStructure:
        return SecondaryStructure.decode(self.query, self.base_pairs)

    @cached_property
    def interactions(self) -> list[Interaction]:
        return find_interactions(self.probabilities, self.secondary, self.first_number)

    @cached_property
    def confidence(self) -> float:
        """The average precision that the contacts are expected to reach, from 0 to 1."""
        return calibrated("confidence", confidence_features(self.probabilities, self.base_pairs, self.helix))

    def facts(self) -> dict[str, str]:
        """What a reader must know of it, by heading, each on one line."""
        source = self.source
        aside = f", {source.set_aside} set aside as unrelated" if source.set_aside else ""
        facts = {
            "input": source.input,
            "query": source.query,
            "length": f"{len(self.query)} nt, numbered from {self.first_number}",
            "rows": f"{source.depth}{aside}, effective depth {self.effective_depth:.1f}",
            "family": source.family,
            "alternative": source.alternative,
            "known structure": source.secondary,
            "probing": source.probing and f"{source.reagent}, from {source.probing}",
            "model": source.model,
            "confidence": f"{self.confidence:.2f} ({in_words(self.confidence)})",
        }
        return {heading: one_line(text) for heading, text in facts.items() if text}


def one_line(text: str) -> str:
    """A user's name or path, which must not start a record of its own in a file of lines."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
