"""A long chain, such as a ribosomal RNA, as domains that fold by themselves."""

import numpy as np
from numpy.typing import NDArray

_SMALLEST = 40  # nt
_STUB = 5  # nt left of each strand of a branch that was cut off: enough for a hairpin in its place
_OPEN_SHARE = 0.1  # of a domain's paired positions may have their partners outside it


def domains(base_pairs: NDArray[np.bool_], size: int, rng: np.random.Generator) -> list[NDArray[np.intp]]:
    """The positions of each, about `size` of them. A base pair closes a domain, and inner ones are cut out of it."""
    partners = np.where(base_pairs.any(1), base_pairs.argmax(1), -1)
    i, j = np.nonzero(np.triu(base_pairs))
    free, found = np.ones(len(base_pairs), bool), []
    wanted = size * rng.uniform(0.5, 1)
    for pair in np.argsort(j - i, kind="stable"):
        inside = i[pair] + np.flatnonzero(free[i[pair] : j[pair] + 1])
        if not (free[i[pair]] and free[j[pair]] and max(wanted, _SMALLEST) <= len(inside) <= 2.5 * size):
            continue
        others = partners[inside][partners[inside] >= 0]
        if np.mean((others < i[pair]) | (others > j[pair])) <= _OPEN_SHARE:
            found.append(inside)
            free[inside[_STUB:-_STUB]] = False
            wanted = size * rng.uniform(0.5, 1)
    rest = np.flatnonzero(free)
    return [*found, *(part for part in np.array_split(rest, -(-len(rest) // (2 * size))) if len(part) >= _SMALLEST)]
