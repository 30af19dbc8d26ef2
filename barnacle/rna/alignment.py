"""An RNA alignment in memory."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from barnacle.rna.alphabet import GAP, Tokens, decode

UNPAIRED = -1


@dataclass(frozen=True)
class Alignment:
    name: str
    tokens: Tokens  # [depth, length]; the first row is the query
    partners: NDArray[np.int32] | None = None  # [length]: the column that each pairs with, or UNPAIRED
    accession: str = ""
    query_name: str = ""  # the first row's name in its file

    @property
    def depth(self) -> int:
        return self.tokens.shape[0]

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    @property
    def query(self) -> str:
        return decode(self.tokens[0])

    def with_columns(self, columns: NDArray[np.integer]) -> Self:
        """Keep these columns."""
        partners = None if self.partners is None else renumbered_partners(self.partners, columns)
        return replace(self, tokens=self.tokens.take(columns, axis=1), partners=partners)

    def cropped(self, length: int, rng: np.random.Generator) -> Self:
        """A random stretch of at most this many columns."""
        if self.length <= length:
            return self
        return self.with_columns(np.arange(length) + rng.integers(self.length - length + 1))

    def without_query_gaps(self) -> Self:
        return self.with_columns(np.flatnonzero(self.tokens[0] != GAP))


def renumbered_partners(partners: NDArray[np.int32], columns: NDArray[np.integer]) -> NDArray[np.int32]:
    """After taking these columns, of which `len(partners)` is a new one. One whose partner goes becomes unpaired."""
    renumbered = np.full(len(partners) + 1, UNPAIRED, np.int32)
    renumbered[columns] = np.arange(len(columns))
    renumbered[-1] = UNPAIRED  # which is also the entry that UNPAIRED indexes
    return renumbered[np.pad(partners, (0, 1), constant_values=UNPAIRED)[columns]]


def window_starts(length: int, size: int) -> list[int]:
    """Of half-overlapping windows that cover a query."""
    return [*range(0, length - size, max(1, size // 2)), max(0, length - size)]
