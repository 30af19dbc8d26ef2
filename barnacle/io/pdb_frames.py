"""Frame boundaries in PDB text.

Trajectories and concatenated files separate frames with END, TER or nothing. gemmi stops at the first END and merges
frames that have no MODEL records.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

_ATOM_RECORDS = ("ATOM", "HETATM")
_COORDINATE_RECORDS = (*_ATOM_RECORDS, "ANISOU", "TER")
_REPEATED_RESIDUE_COUNT = 8  # fewer can match by chance in a chain whose numbering restarts


@dataclass
class _Frame:
    number: int | None = None  # from its MODEL record
    lines: list[str] = field(default_factory=list)


def add_model_records(text: str) -> str:
    """Rewrite PDB `text` with each frame in a MODEL record.

    The file's model numbers are kept if every frame has a distinct one. Otherwise frames are numbered from 1.
    """
    header, blocks = list[str](), [_Frame()]
    for line in text.split("\n"):
        record = line[:6].upper()
        if record.startswith("MODEL"):
            number = "".join(line[5:].split()[:1])
            blocks.append(_Frame(int(number) if number.isdecimal() and len(number) <= 8 else None))
        elif record.strip() in ("END", "ENDMDL"):
            blocks.append(_Frame())
        elif record.startswith(_COORDINATE_RECORDS):
            # Fortran prints an overflowing coordinate as asterisks, which gemmi would read as 0.
            blocks[-1].lines.append(f"{line[:30]}{'     NaN' * 3}{line[54:]}" if "*" in line[30:54] else line)
        elif len(blocks) == 1 and not blocks[0].lines:
            header.append(line)
    frames = [_Frame(block.number, lines) for block in blocks for lines in _split_repeated_frames(block.lines)]
    keep_numbers = len({frame.number for frame in frames} - {None}) == len(frames)
    output = header
    for index, frame in enumerate(frames, start=1):
        output += [f"MODEL {frame.number if keep_numbers else index:8}", *frame.lines, "ENDMDL"]
    return "\n".join([*output, "END\n"])


def _split_repeated_frames(lines: list[str]) -> Iterator[list[str]]:
    """Split `lines` wherever their first residues recur with the same names, numbers, chain and segment.

    An atom must recur too: some programs list hydrogens or alternative conformations after the chain.
    """
    residue_keys, residue_starts, atom_names = list[str](), list[int](), list[set[str]]()
    for index, line in enumerate(lines):
        if line[:6].upper().startswith(_ATOM_RECORDS):
            key = line[17:27] + line[72:76].strip()
            if residue_keys[-1:] != [key]:
                residue_keys.append(key)
                residue_starts.append(index)
                atom_names.append(set())
            atom_names[-1].add(line[12:17])  # with the alternative location indicator
    if not residue_keys:
        return
    boundaries, prefix_length = [0], _REPEATED_RESIDUE_COUNT
    for index in range(2, len(residue_keys)):
        length = min(index, prefix_length)
        if residue_keys[index : index + length] == residue_keys[:length] and atom_names[index] & atom_names[0]:
            boundaries.append(residue_starts[index])
            prefix_length = length
    for start, end in pairwise([*boundaries, len(lines)]):
        yield lines[start:end]
