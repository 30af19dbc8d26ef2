"""RNA chains from PDB and mmCIF files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gemmi
import numpy as np

from barnacle.errors import InputError, naming, require
from barnacle.io.files import read_text
from barnacle.io.pdb_frames import add_model_records
from barnacle.rna.residue import Residue, base_of, bonded_fragments

# As the PDB and the force fields name them: Amber marks ends with 5, 3 or N, and CHARMM spells bases out.
_STANDARD = {f"{sugar}{base}{end}": base for base in "ACGU" for sugar in ("", "R") for end in ("", "3", "5", "N")}
_STANDARD |= {"ADE": "A", "CYT": "C", "GUA": "G", "URA": "U", "URI": "U"}
_HYDROGEN = re.compile(r"\d*H")  # by name, since the element's column is often blank
_MMCIF_START = re.compile(r"(?:\s|#.*+)*+(?:data_|\{)", re.IGNORECASE)  # mmJSON starts with a brace
_MAX_COORDINATE = 1e8  # Å; a larger value does not fit a PDB coordinate field
_SAME_ATOM = 2.5  # Å; a namesake that is closer is another conformation that lost its label


class _Listed(NamedTuple):
    residue: Residue
    serial: int  # of its first atom
    standard: bool


def read_structure(path: Path) -> gemmi.Structure:
    """Read `path` with one model for each frame, whether or not the file has MODEL records."""
    with naming(path):
        text = read_text(path)
        require(text.strip(), "the file is empty")
        text = text if _MMCIF_START.match(text) else add_model_records(text)
        try:
            structure = gemmi.read_structure_string(text, format=gemmi.CoorFormat.Detect)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"not a readable PDB or mmCIF file ({error})") from error
        require(len(structure) and len(structure[0]), "no atoms in it")
    return structure


def read_chain(path: Path, chain: str) -> list[Residue]:
    """The nucleotides of a chain, from 5' to 3', in the first model and the first conformation.

    `chain` is the author's name. A blank one means the only RNA chain, and a file with no names answers to any.
    """
    model = read_structure(path)[0]
    names = [candidate.name for candidate in model]
    chain = "" if names == [""] else chain.strip()
    with naming(path):
        if not chain and chain not in names:
            chains = {candidate.name: residues for candidate in model if (residues := nucleotides(candidate))}
            require(chains, "no chain has nucleotides")
            require(len(chains) == 1, f"name one of its RNA chains, {', '.join(map(repr, chains))}")
            return chains.popitem()[1]
        require(chain in names, f"no chain {chain!r}; it has {', '.join(map(repr, names))}")
        residues = nucleotides(model[names.index(chain)])
        require(residues, f"chain {chain!r} has no nucleotides")
    return residues


def nucleotides(chain: gemmi.Chain) -> list[Residue]:
    """In the order of their bonds, without ligands. Empty for a protein."""
    listed = list(_candidates(chain))
    if len({each.serial for each in listed}) == len(listed):
        listed.sort(key=lambda each: each.serial)
    residues = [each.residue for each in listed]

    def is_ligand(index: int) -> bool:
        """Of a residue without bonds. A modified one between two breaks is numbered among its neighbours."""
        inner = 0 < index < len(listed) - 1 and listed[index - 1].standard and listed[index + 1].standard
        in_line = inner and residues[index - 1].number < residues[index].number < residues[index + 1].number
        return not (listed[index].standard or in_line)

    fragments = [fragment for fragment in bonded_fragments(residues) if fragment[1:] or not is_ligand(fragment[0])]
    return [residues[index] for fragment in fragments for index in fragment]


def _candidates(chain: gemmi.Chain) -> Iterator[_Listed]:
    """Every residue that has a standard name or a sugar."""
    alternative = None
    for residue in chain:
        if residue.is_water():
            continue
        place = residue.seqid.num, residue.seqid.icode
        labelled = any(atom.has_altloc() for atom in residue)
        if labelled and place == alternative:  # two kinds of residue modelled in one place
            continue
        alternative = place if labelled else None
        standard = residue.name.upper() in _STANDARD and residue.het_flag != "H"
        for copy in _namesakes_apart(residue):
            points = np.array([atom.pos.tolist() for atom in copy.values()])
            atoms = dict(zip(copy, points, strict=True))
            if standard or {"C3'", "C4'"} <= atoms.keys():
                if not (np.abs(points) < _MAX_COORDINATE).all():
                    raise InputError(f"residue {residue.name} {residue.seqid} has NaN or out-of-range coordinates")
                base = base_of(atoms) or _base_by_name(residue.name.upper())
                found = Residue(base, residue.seqid.num or 0, residue.seqid.icode.strip(), atoms)
                yield _Listed(found, next(iter(copy.values())).serial, standard)


def _namesakes_apart(residue: gemmi.Residue) -> Iterator[dict[str, gemmi.Atom]]:
    """Heavy atoms by name. Where numbering restarts, gemmi joins the residues that share a name and a number."""
    atoms: dict[str, gemmi.Atom] = {}
    for atom in residue:
        name = atom.name.replace("*", "'")
        if atom.is_hydrogen() or _HYDROGEN.match(name):
            continue
        if name in atoms:
            if atom.altloc != atoms[name].altloc or atom.pos.dist(atoms[name].pos) < _SAME_ATOM:
                continue
            # The second may begin with atoms that the first lacks, such as a phosphate: cut at the longest jump.
            named = list(atoms.items())
            points = [each.pos for each in (*atoms.values(), atom)]
            cuts = range(len(named), list(atoms).index(name), -1)
            cut = max(cuts, key=lambda cut: points[cut].dist(points[cut - 1]))
            yield dict(named[:cut])
            atoms = dict(named[cut:])
        atoms[name] = atom
    if atoms:
        yield atoms


def _base_by_name(name: str) -> str:
    if name in _STANDARD:
        return _STANDARD[name]
    known = gemmi.find_tabulated_residue(name)
    letter = known.one_letter_code.upper().replace("T", "U") if known and known.is_nucleic_acid() else "N"
    return letter if letter in "ACGU" else "N"
