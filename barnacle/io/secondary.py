"""A query's secondary structure, from dot-bracket, CT, BPSEQ or an alignment that has one."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from barnacle.errors import InputError, naming, require
from barnacle.io.alignments import read_alignment
from barnacle.io.dot_bracket import balanced_partners, combine_structure_lines, is_bracketless, is_dot_bracket
from barnacle.io.fasta import FastaEntry, begins_plain_list, fasta_entries, without_unpaired_structure
from barnacle.io.files import first_line, is_file
from barnacle.io.pair_tables import MAX_TITLE_LINES, is_pair_row, parse_pair_tables
from barnacle.rna.alignment import renumbered_partners
from barnacle.rna.alphabet import GAP, Tokens, decode, encode, overlap

Partners = NDArray[np.int32]


def read_secondary(path: Path | str, query: str, first_number: int = 1) -> Partners:
    """[length]: each position's 0-based partner, or UNPAIRED. `path` may also be a dot-bracket string itself.

    A file that has a sequence is placed by it, and may hold more or less than the query, or other RNAs too.
    `first_number` is the query's first position in a CT or BPSEQ file that is not placed by its sequence.
    """
    typed = not is_file(path) and (is_dot_bracket(str(path)) or is_bracketless(str(path)))
    with naming("the structure" if typed else path):
        seen = ""
        structures = (
            _parse_dot_bracket(
                FastaEntry("", "", [line for line in str(path).splitlines() if line.strip()]), len(query)
            )
            if typed
            else _read_structures(Path(path), len(query))
        )
        for tokens, partners, first in structures:
            if tokens is None:
                require(len(partners) == len(query), f"it has {len(partners)} positions, but the query {len(query)}")
                return partners
            if placed := overlap(encode(query), tokens, first - first_number):
                own, theirs = placed
                columns = np.full(len(query), len(tokens))
                columns[own] = np.arange(len(tokens))[theirs]
                return renumbered_partners(partners, columns)
            seen = seen or f"{decode(tokens[:20])}…, {len(tokens)} nt"
        require(seen, "no secondary structure in it, as dot-bracket, CT or BPSEQ")
        raise InputError(f"its sequence ({seen}) is not the query's ({query[:20]}…, {len(query)} nt)")


def _read_structures(path: Path, query_length: int) -> Iterator[tuple[Tokens | None, Partners, int]]:
    """Each structure's sequence, if it has one, its partners and its first position's number."""
    first, lines = first_line(path)
    require(lines, "a secondary structure must be text")
    assert lines
    head = list(islice(lines, MAX_TITLE_LINES))
    lines = chain(head, lines)
    if any(line.upper().startswith(("# STOCKHOLM", "CLUSTAL")) for line in head):
        alignment = read_alignment(path)
        if alignment.partners is not None:
            yield alignment.tokens[0], alignment.partners, 1
    elif any(map(is_pair_row, head)):
        yield from ((table.tokens, table.partners, table.first_number) for table in parse_pair_tables(lines))
    elif first[0] in ">.([{<x|" or begins_plain_list(first) or is_dot_bracket(first):
        content = (line for line in lines if line.strip() and not line.startswith(("#", ";")))
        for entry in fasta_entries(content if first.startswith(">") else chain([">"], content)):
            yield from _parse_dot_bracket(entry, query_length)


def _parse_dot_bracket(entry: FastaEntry, query_length: int) -> Iterator[tuple[Tokens | None, Partners, int]]:
    if entry.structure_lines:
        letters = entry.letters
        structure = entry.structure if letters else combine_structure_lines(entry.structure_lines, query_length)
    else:
        letters = "" if is_bracketless(entry.letters) else without_unpaired_structure(entry.letters)
        structure = entry.letters[len(letters) :]
    if not structure:
        return
    partners = balanced_partners(structure)
    if not letters:
        yield None, partners, 1
        return
    require(len(letters) == len(structure), f"the structure has {len(structure)} columns, its sequence {len(letters)}")
    tokens = encode(letters)
    yield tokens[tokens != GAP], renumbered_partners(partners, np.flatnonzero(tokens != GAP)), 1
