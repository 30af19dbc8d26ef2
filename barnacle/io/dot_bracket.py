"""Secondary structures in dot-bracket and WUSS notation."""

import re
import string
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from barnacle.errors import InputError, require
from barnacle.rna.alignment import UNPAIRED, renumbered_partners
from barnacle.rna.alphabet import TWO_STRANDS

# Letters mark pseudoknots: A pairs with a.
_OPENER_OF = dict(zip(")]}>" + string.ascii_lowercase, "([{<" + string.ascii_uppercase, strict=True))
_OPENERS = set(_OPENER_OF.values())
# In an RNAfold constraint, x marks an unpaired position and | a paired one.
_DROP_LETTERS = str.maketrans("", "", string.ascii_letters.replace("x", ""))
_BRACKETLESS = re.compile(r"[.x|]+|(?=.*\.)[.X|]+")
_LETTER_LAYER = re.compile(r"(?=.*\.\.)[.A-Za-z]+")
_ENERGY = re.compile(r"\s[(\[{]?\s*[-+]?\d+\.\d")


def is_dot_bracket(line: str) -> bool:
    """Whether a line begins with a structure. Dots alone could be gaps, unless an energy follows them."""
    if not ("(" in line or ")" in line or "[" in line or "<" in line or "{" in line):  # quicker than a pattern
        return line.startswith(".") and " " in line and is_bracketless(line.split()[0]) and _has_energy(line)
    word = line.split()[0]
    return 2 * len(word.translate(_DROP_LETTERS)) > len(word) and word.strip("x") != ""


def is_bracketless(word: str) -> bool:
    """Whether `word` could be a structure or an RNAfold constraint without base pairs."""
    return _BRACKETLESS.fullmatch(word) is not None


def base_pair_partners(structure: str) -> NDArray[np.int32]:
    """Each column's 0-based partner. A bracket that lost its mate to a trimmed column is unpaired.

    >>> base_pair_partners("<A.>a").tolist()
    [3, 4, -1, 0, 1]
    """
    partners = np.full(len(structure), UNPAIRED, np.int32)
    unclosed: dict[str, list[int]] = defaultdict(list)
    for column, symbol in enumerate(structure):
        if symbol in _OPENERS:
            unclosed[symbol].append(column)
        elif symbol in _OPENER_OF and unclosed[_OPENER_OF[symbol]]:
            opening = unclosed[_OPENER_OF[symbol]].pop()
            partners[column], partners[opening] = opening, column
    return partners


def balanced_partners(structure: str) -> NDArray[np.int32]:
    """For the structure of one sequence, where a bracket without a mate is a slip that shifts other pairs."""
    require("&" not in structure, f"the structure has '&': {TWO_STRANDS}")
    partners = base_pair_partners(structure)
    for column in np.flatnonzero(partners == UNPAIRED):
        if structure[column] in "()[]{}<>":
            raise InputError(f"the structure's {structure[column]!r} in column {column + 1} has no mate")
    return partners


def format_dot_bracket(partners: NDArray[np.int32]) -> str:
    """Write each pair of `partners` with the first kind of bracket that it does not cross.

    >>> format_dot_bracket(base_pair_partners("<A.>a"))
    '([.)]'
    """
    symbols = ["."] * len(partners)
    open_pair_ends: dict[str, list[int]] = {closer: [] for closer in _OPENER_OF}
    for index, partner in enumerate(partners.tolist()):
        if partner > index:
            closer = next((closer for closer, ends in open_pair_ends.items() if not ends or ends[-1] > partner), "")
            require(closer, f"the structure needs more than {len(_OPENER_OF)} kinds of bracket")
            open_pair_ends[closer].append(partner)
            symbols[index], symbols[partner] = _OPENER_OF[closer], closer
        elif partner != UNPAIRED:
            open_pair_ends[symbols[index]].pop()
    return "".join(symbols)


def merge_layers(layers: Sequence[str]) -> str:
    """Add to the first of `layers` each pair of the others whose two columns are still unpaired.

    >>> merge_layers(["((...))..", ".(.(..).)"])
    '((...))..'
    >>> merge_layers(["((...))..", "...(....)"])
    '((.[.)).]'
    """
    merged = base_pair_partners(layers[0])
    for partners in map(base_pair_partners, layers[1:]):
        added = (partners != UNPAIRED) & (merged == UNPAIRED) & (merged[partners] == UNPAIRED)
        merged[added] = partners[added]
    return format_dot_bracket(merged)


def combine_structure_lines(lines: Sequence[str], length: int) -> str:
    """Return the structure that `lines`, which may be wrapped, give for a sequence of `length` columns.

    Several structures are SimRNA's pseudoknot layers and are merged, unless they have energies or two of them pair
    the same position. Then they are alternatives, and the first is returned. A structure with the wrong length or an
    unmatched bracket is returned unchanged, so that only a caller that uses the structure rejects it.
    """
    structures = [""]
    for line in lines:
        word = line.split()[0]
        if len(structures[-1]) < length:
            structures[-1] += word
        elif is_dot_bracket(line) or is_bracketless(word) or _LETTER_LAYER.fullmatch(word):
            structures.append(word)
        if _has_energy(line):
            return structures[0]
    if len(structures) == 1:
        return structures[0]
    for structure in structures:
        if len(structure) != length or not _is_balanced(structure):
            return structure
    pair_counts = sum(base_pair_partners(structure) != UNPAIRED for structure in structures)
    return structures[0] if np.max(pair_counts) > 1 else merge_layers(structures)


def select_columns(structure: str, columns: NDArray[np.integer]) -> str:
    """Keep these `columns` of `structure`. With an unmatched bracket it is returned unchanged, for rejection."""
    if not _is_balanced(structure):
        return structure
    return format_dot_bracket(renumbered_partners(base_pair_partners(structure), columns))


def _has_energy(line: str) -> bool:
    return _ENERGY.search(line) is not None


def _is_balanced(structure: str) -> bool:
    try:
        balanced_partners(structure)
    except InputError:
        return False
    return True
