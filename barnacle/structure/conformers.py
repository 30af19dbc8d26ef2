"""The chains of a PDB or mmCIF file that match a query, model by model."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gemmi

from barnacle.errors import InputError, naming, require
from barnacle.io.structures import nucleotides, read_structure
from barnacle.rna.mapping import place_on_query
from barnacle.rna.residue import Residue


class Conformer(NamedTuple):
    """One chain that matches the query, in one model of a file."""

    path: Path
    model: int | None  # its number, in a file of several
    chain: str
    residues: list[Residue | None]  # along the query

    @property
    def label(self) -> str:
        return _format_label(self.path, self.model)

    @property
    def resolved_count(self) -> int:
        return sum(residue is not None for residue in self.residues)


def read_conformers(path: Path, query: str, chain: str | None = None) -> Iterator[list[Conformer] | InputError]:
    """Yield, for each model in `path`, the chains that match `query`, or the error that makes that model unusable.

    If `chain` is given, only the chain with that name is tried. An unreadable file raises InputError.
    """
    structure = read_structure(path)
    for model in structure:
        try:
            yield _match_chains(path, model, model.num if len(structure) > 1 else None, query, chain)
        except InputError as error:
            yield error


def read_first_conformer(path: Path, query: str, chain: str | None = None) -> Conformer:
    """The chain of the first model in `path` that resolves the most of `query`, or the one named `chain`."""
    conformers = next(read_conformers(path, query, chain))
    if isinstance(conformers, InputError):
        raise conformers
    return max(conformers, key=lambda conformer: conformer.resolved_count)


def _match_chains(path: Path, model: gemmi.Model, number: int | None, query: str, chain: str | None) -> list[Conformer]:
    label, names = _format_label(path, number), [candidate.name for candidate in model]
    require(chain is None or chain in names, f"{label}: no chain {chain!r}; it has {', '.join(map(repr, names))}")
    conformers, errors = [], []
    for candidate in model:
        source = f"{label}, chain {candidate.name!r}"
        with naming(source):
            residues = nucleotides(candidate) if chain in (None, candidate.name) else []
        try:
            if residues:
                conformers.append(Conformer(path, number, candidate.name, place_on_query(residues, query)))
        except InputError as error:
            errors.append(f"{source}: {error}")
    if conformers:
        return conformers
    mismatch = f"{label}: none of its chains ({', '.join(names)}) matches the query"
    raise InputError(errors[0] if len(errors) == 1 else mismatch)


def _format_label(path: Path, number: int | None) -> str:
    return str(path) if number is None else f"{path}, model {number}"
