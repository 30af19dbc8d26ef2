"""A mutation scan: how much each single substitution changes the profiles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barnacle.errors import require
from barnacle.reactivity.windows import LONGEST_WHOLE
from barnacle.rna.alphabet import BASES, LETTERS, Tokens


class Mutation(NamedTuple):
    position: int  # 0-based, in the context
    token: int


@dataclass(frozen=True)
class Scan:
    context: Tokens  # the sequence, or of a long one the stretch around the scanned positions
    first: int  # the number of the context's first position
    mutations: list[Mutation]

    @staticmethod
    def of(tokens: Tokens, first: int = 1, last: int | None = None) -> "Scan":
        """Of the 1-based positions from `first` to `last`."""
        last = len(tokens) if last is None else last
        require(1 <= first <= last <= len(tokens), f"--first and --last must lie in order from 1 to {len(tokens):,}")
        require(len(tokens) > 1, "a scan needs more than one nucleotide")
        require(last - first < LONGEST_WHOLE, f"a scan takes up to {LONGEST_WHOLE} positions; give --first and --last")
        start = max(0, min((first - 1 + last - LONGEST_WHOLE) // 2, len(tokens) - LONGEST_WHOLE))
        context, positions = tokens[start : start + LONGEST_WHOLE], range(first - 1 - start, last - start)
        return Scan(context, start + 1, [Mutation(n, base) for n in positions for base in BASES if base != context[n]])

    def sequences(self) -> Iterator[Tokens]:
        """The wild type, then each mutant."""
        yield self.context
        for position, token in self.mutations:
            mutant = self.context.copy()
            mutant[position] = token
            yield mutant

    def name(self, mutation: Mutation) -> str:
        return f"{LETTERS[self.context[mutation.position]]}{mutation.position + self.first}{LETTERS[mutation.token]}"


def changes(differences: NDArray, mutations: Sequence[Mutation]) -> NDArray[np.float64]:
    """[mutations, reagents], from [mutations, reagents, length]: the root mean square difference from the wild type.

    The mutated position is left out, since another base reacts differently whatever the structure.
    """
    squares = np.ma.masked_invalid(differences**2)
    squares[np.arange(len(mutations)), :, [each.position for each in mutations]] = np.ma.masked
    return np.sqrt(squares.mean(axis=2).filled(np.nan))
