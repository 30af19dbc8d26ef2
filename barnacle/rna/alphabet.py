"""Tokens, in the order of the BARNACLE paper's vocabulary."""

import numpy as np
from numpy.typing import NDArray

LETTERS = "-.GAUCRYWSMKHBVDN"
GAP = 0
BASES = tuple(LETTERS.index(base) for base in "ACGU")
UNKNOWN = LETTERS.index("N")
START, DELIMITER, MASK, PADDING = range(len(LETTERS), len(LETTERS) + 4)
VOCABULARY = PADDING + 1
INVALID = 255
TWO_STRANDS = "that joins two strands, and only one strand can be predicted at a time"

Tokens = NDArray[np.uint8]

_SPELLINGS = {letter: letter for letter in LETTERS} | {"T": "U", "X": "N", ".": "-", "~": "-", "_": "-"}
_TOKEN_OF_BYTE = bytes(
    LETTERS.index(_SPELLINGS[chr(byte).upper()]) if chr(byte).upper() in _SPELLINGS else INVALID for byte in range(256)
)


def encode(text: str) -> Tokens:
    """One token a character; INVALID for what is neither a nucleotide nor a gap.

    >>> decode(encode("acgT.n"))
    'ACGU-N'
    """
    return np.frombuffer(text.encode("ascii", "replace").translate(_TOKEN_OF_BYTE), np.uint8)


def decode(tokens: Tokens) -> str:
    return tokens.tobytes().translate(LETTERS.encode().ljust(256, b"?")).decode()


def spells_rna(text: str, strictly: bool = True) -> bool:
    """Whether a text that could also be a name is a sequence. Most letters are some nucleotide's code.

    >>> [spells_rna(word) for word in ("data", "cat", "mutant", "GAUC", "gggaaaccc")]
    [False, False, False, True, True]
    """
    letters = "".join(text.split()).replace("-", "")
    bases, unknown = sum(map(letters.upper().count, "ACGUT")), letters.upper().count("N")
    if not strictly:
        return bases + unknown >= 0.8 * len(letters)
    plain = bases + unknown >= 0.9 * len(letters) and 2 * bases > min(len(letters), 20)
    return plain and INVALID not in encode(letters) and (len(letters) > 5 or letters.isupper())


def is_word(letters: str) -> bool:
    """Whether a text in a sequence's place only happens to be made of nucleotide codes, as NA, nan and TBD are."""
    if len(letters) >= 12 or not letters.isalpha() or INVALID in encode(letters):
        return False
    bases, unknown = sum(map(letters.upper().count, "ACGUT")), letters.upper().count("N")
    return 2 * bases <= len(letters) or (len(letters) <= 5 and bases + unknown < len(letters))


def overlap(query: Tokens, other: Tokens, offset: int = 0) -> tuple[slice, slice] | None:
    """Where in each the two coincide, if one holds the other. At the expected `offset`, N matches any base."""
    start, end = max(0, offset), min(len(query), offset + len(other))
    own, theirs = slice(start, end), slice(start - offset, end - offset)
    if end - start == min(len(query), len(other)):
        known = (query[own] != UNKNOWN) & (other[theirs] != UNKNOWN)
        if (query[own] == other[theirs])[known].all():
            return own, theirs
    if (start := other.tobytes().find(query.tobytes())) >= 0:
        return slice(0, len(query)), slice(start, start + len(query))
    if (start := query.tobytes().find(other.tobytes())) >= 0:
        return slice(start, start + len(other)), slice(0, len(other))
    return None


def not_rna(text: str) -> str:
    """Why a text with an INVALID token cannot be read, to follow its name."""
    column = int(encode(text).argmax())
    protein = len(set("EFILPQ") & set(text.upper())) > 1
    cause = "this looks like protein, not RNA" if protein else "that is not a nucleotide or a gap"
    cause = TWO_STRANDS if text[column] in "&+" else cause
    return f"has {text[column]!r} in column {column + 1}: {cause}"
