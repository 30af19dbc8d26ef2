"""One reagent's reactivities along one RNA, as any of the profile formats gives them."""

from typing import NamedTuple, Self

import numpy as np

from barnacle.rna.alphabet import Tokens
from barnacle.rna.probing import Values

UNNAMED = "an unnamed reagent"  # in a format that should have named it


class Measurement(NamedTuple):
    where: str  # its place in the file, for messages
    name: str
    tokens: Tokens | None  # a .shape file has no sequence
    values: Values  # normalised; NaN where there is no measurement
    reagent: str  # empty where the format does not say
    run: str = ""  # what the reagents of one experiment share, where the file says
    signal_to_noise: float = np.nan
    passes: bool = True  # the experimenters' quality filter
    first: int = 1  # the number of its first position
    column: str = ""  # the name of its table column, which may mention the reagent
    errors: Values | None = None  # the standard errors of `values`, if the file states them

    def divide_by(self, scale: float) -> Self:
        return self._replace(values=self.values / scale, errors=None if self.errors is None else self.errors / scale)
