"""Simulated RNA families and reactivities, for examples, tests and benchmarks."""

from pathlib import Path

import numpy as np

from barnacle.io.dot_bracket import base_pair_partners
from barnacle.io.files import write_whole
from barnacle.rna.alignment import UNPAIRED, Alignment
from barnacle.rna.alphabet import GAP, decode, encode

CLOVERLEAF = "(((((((..((((........)))).(((((.......))))).....(((((.......))))))))))))...."

_BASE_PAIRS = encode("GCCGAUUAGUUG").reshape(-1, 2)
_PAIR_ODDS = (0.32, 0.32, 0.14, 0.14, 0.04, 0.04)
_LOOP_BASES = encode("AAAUUGC")


def random_structure(length: int, rng: np.random.Generator) -> str:
    """Nested helices of four to eight pairs, in dot-bracket notation."""
    if length < 14:
        return "." * length
    if length > 40 and rng.random() < 0.7:
        cut = int(rng.integers(length // 3, 2 * length // 3))
        return random_structure(cut, rng) + random_structure(length - cut, rng)
    before, after = rng.integers(2, size=2).tolist()
    stem = int(rng.integers(4, min(8, (length - 6) // 2) + 1))
    inside = random_structure(length - 2 * stem - before - after, rng)
    return "." * before + "(" * stem + inside + ")" * stem + "." * after


def simulate(name: str, structure: str, depth: int, rng: np.random.Generator, rate: float = 0.12) -> Alignment:
    """Each row descends from an earlier one. A base pair mutates as a whole, and loops also lose bases."""
    partners = base_pair_partners(structure)
    opening = np.flatnonzero(partners > np.arange(len(partners)))
    loops = np.flatnonzero(partners == UNPAIRED)
    tokens = np.empty((depth, len(partners)), np.uint8)
    for row in range(depth):
        chance = rate if row else 1
        tokens[row] = tokens[rng.integers(row)] if row else GAP
        changed = opening[rng.random(len(opening)) < chance]
        tokens[row, changed], tokens[row, partners[changed]] = rng.choice(_BASE_PAIRS, len(changed), p=_PAIR_ODDS).T
        changed = loops[rng.random(len(loops)) < chance]
        tokens[row, changed] = rng.choice(np.append(_LOOP_BASES, np.uint8(GAP)) if row else _LOOP_BASES, len(changed))
    return Alignment(name, tokens, partners)


def as_fasta(alignment: Alignment) -> str:
    return "".join(f">{alignment.name}_{n}\n{decode(row)}\n" for n, row in enumerate(alignment.tokens, start=1))


def stockholm_corpus(families: int, rng: np.random.Generator, lengths: range, depths: range) -> str:
    lines = []
    for number in range(1, families + 1):
        structure = random_structure(rng.choice(lengths), rng)
        rows = simulate("", structure, rng.choice(depths), rng).tokens
        lines += ["# STOCKHOLM 1.0", f"#=GF ID simulated{number}", "#=GF DE Simulated; not a real RNA family"]
        lines += [f"{f'row{n}':12} {decode(row)}" for n, row in enumerate(rows, start=1)]
        lines += [f"#=GC SS_cons {structure}", "//"]
    return "\n".join(lines) + "\n"


def as_pdb(alignment: Alignment, atoms: int = 2) -> str:
    """A flat diagram of the query, not a molecule: paired bases face each other, and other residues follow a ring.

    A residue's `atoms` lie in a short row, from C1' to its base's pairing nitrogen.
    """
    assert alignment.partners is not None
    angles = 2 * np.pi * np.arange(alignment.length) / (alignment.length + 8)
    ring = np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1) * (alignment.length + 8)
    lines: list[str] = []
    for position, (base, partner) in enumerate(zip(alignment.query, alignment.partners, strict=True)):
        first = min(position, partner)
        centre = ring[position] if partner == UNPAIRED else ring[first] + (0, 0, 3 * (position > first))
        names = ["C1'", *(f"C{10 + n}" for n in range(atoms - 2)), "N1" if base in "AG" else "N3"]
        for atom, shift in zip(names, np.linspace(0.4, 0, atoms), strict=True):
            place = "".join(f"{x:8.3f}" for x in centre + shift)
            lines.append(
                f"ATOM  {len(lines) + 1:5}  {atom:3} {base:>3} A{position + 1:4}    {place}  1.00  0.00{atom[0]:>12}"
            )
    return "\n".join([*lines, "END\n"])


def write_labelled(
    folder: Path, families: int, rng: np.random.Generator, lengths: range, depths: range, atoms: int = 2
) -> Path:
    """A family list with its files. Every fifth family is for testing."""
    lines = ["name\tsplit\talignment\tstructure\tchain"]
    for number in range(1, families + 1):
        name = f"labelled{number}"
        alignment = simulate(name, random_structure(rng.choice(lengths), rng), rng.choice(depths), rng)
        write_whole(folder / f"{name}.fasta", as_fasta(alignment).encode())
        write_whole(folder / f"{name}.pdb", as_pdb(alignment, atoms).encode())
        lines.append(f"{name}\t{'train' if number % 5 else 'test'}\t{name}.fasta\t{name}.pdb\tA")
    write_whole(folder / "families.tsv", "\n".join([*lines, ""]).encode())
    return folder / "families.tsv"


def profile_table(sequences: int, length: int, rng: np.random.Generator) -> str:
    """Reactivities in the Ribonanza competition's layout. Loops react with 2A3, and their A and C with DMS."""
    positions = (f"reactivity_{position:04}" for position in range(1, length + 1))
    lines = [",".join(["sequence_id", "sequence", "experiment_type", "signal_to_noise", "SN_filter", *positions])]
    for number in range(1, sequences + 1):
        rna = simulate("", random_structure(length, rng), 1, rng)
        loops = rna.partners == UNPAIRED
        for reagent, reacts in (("2A3_MaP", loops), ("DMS_MaP", loops & np.isin(list(rna.query), ["A", "C"]))):
            values = (f"{value:.3f}" for value in rng.normal(0.05 + 0.6 * reacts, 0.05 + 0.15 * reacts))
            lines.append(",".join([f"simulated{number}", rna.query, reagent, "5", "1", *values]))
    return "\n".join(lines) + "\n"
