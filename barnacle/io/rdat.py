"""RDAT, the format of the RNA Mapping Database, as RDATKit reads its versions 0.2 to 0.4."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from barnacle.display import say
from barnacle.errors import InputError, require
from barnacle.io import limits
from barnacle.io.measurement import UNNAMED, Measurement
from barnacle.io.sequences import checked_sequence
from barnacle.rna.alphabet import UNKNOWN
from barnacle.rna.probing import (
    PADDING,
    Values,
    is_raw,
    percentile_scale,
    reagent_name,
    without_padding,
    without_placeholders,
)

_VALUES = ("REACTIVITY", "DATA", "AREA_PEAK")
_ERRORS = ("REACTIVITY_ERROR", "DATA_ERROR", "AREA_PEAK_ERROR")
_ROW_NOTES = ("ANNOTATION_DATA", "DATA_ANNOTATION")
_USED_NOTES = {"sequence", "mutation", "modifier", "datatype", "signal_to_noise", "warning", "name"}
_CONTROLS = ("NOMOD", "NONE")
_MUTATION = re.compile(r"([ACGUT]+)\(?(-?\d+)(?::-?\d+)?\)?([ACGUTXN]+)(?![A-Z])")  # A12G, or GGU(12:14)CCA

Notes = list[tuple[str, str]]


class _Row(NamedTuple):
    where: str
    values: Values
    zeros: int  # at its end, spelled alike as a program's padding is


@dataclass
class _Construct:
    """One NAME section. Its rows are numbered, and their lines may come in any order."""

    name: str = ""
    offset: int = 0
    positions: list[int] = field(default_factory=list)
    mutated_positions: list[str] = field(default_factory=list)
    sequence: str = ""
    notes: dict[int, Notes] = field(default_factory=lambda: defaultdict(list))  # 0 for all rows
    rows: dict[int, _Row] = field(default_factory=dict)
    errors: dict[int, Values] = field(default_factory=dict)


def parse_rdat(lines: Iterable[str]) -> Iterator[Measurement]:
    """Each row of reactivities but the untreated controls. Raw rows are scaled together, by reagent."""
    for construct in _constructs(lines):
        rows = [row for number in construct.rows if (row := _measurement(construct, number))]
        scales = {}
        for reagent in {row.reagent for row in rows}:
            own = [row for row in rows if row.reagent == reagent]
            values = np.concatenate([row.values for row in [row for row in own if row.passes] or own])
            scales[reagent] = percentile_scale(values) if is_raw(values) else 1.0
        yield from (row.divide_by(scales[row.reagent]) for row in rows)


def _constructs(lines: Iterable[str]) -> Iterator[_Construct]:
    construct = _Construct()
    for number, line in enumerate(lines, start=1):
        label, rest = [*line.split(maxsplit=1), "", ""][:2]
        key, _, row = label.upper().partition(":")
        if key == "NAME" and construct.rows:
            yield construct
            construct = _Construct(notes=defaultdict(list, {0: construct.notes[0]}))
        try:
            _read_line(construct, key, row, rest, f"line {number} ({label[:40]})")
        except (ValueError, IndexError) as error:
            raise InputError(f"line {number} ({label[:40]}): {error}") from error
        if max(len(construct.rows), len(construct.notes), len(construct.notes[0])) > limits.MAX_DEPTH:
            raise InputError(f"RDAT may have up to {limits.MAX_DEPTH:,} rows")
    yield construct


def _read_line(construct: _Construct, key: str, row: str, rest: str, where: str) -> None:
    if not row and key in (*_VALUES, *_ERRORS, *_ROW_NOTES):  # older versions have no colon before the row's number
        row, rest = [*rest.split(maxsplit=1), ""][:2]
    if key == "NAME":
        construct.name = rest.strip()
    elif key == "OFFSET":
        construct.offset = int(rest)
    elif key == "SEQPOS":
        construct.positions = [int(re.sub("^[A-Za-z]", "", cell)) for cell in rest.replace(",", " ").split()]
    elif key == "MUTPOS":
        construct.mutated_positions = rest.split()
    elif key == "SEQUENCE":
        row, *words = rest.split() if not row and rest[:1].isdigit() else (row, *rest.split())
        if row:
            construct.notes[int(row)].append(("sequence", "".join(words)))
        else:
            construct.sequence = "".join(words)
    elif key in ("ANNOTATION", *_ROW_NOTES):
        pairs = (cell.partition(":") for cell in (rest.split("\t") if "\t" in rest.strip() else rest.split()))
        notes = ((name.strip().lower(), value.strip()) for name, _, value in pairs)
        construct.notes[int(row or 0)] += [note for note in notes if note[0] in _USED_NOTES]
    elif key in _VALUES:
        require(int(row) not in construct.rows, f"row {row} is given twice")
        cells = rest.split()
        alike = sum(1 for _ in takewhile(cells[-1].__eq__, reversed(cells)))
        construct.rows[int(row)] = _Row(where, np.array(cells, np.float32), alike if float(cells[-1]) == 0 else 0)
    elif key in _ERRORS:
        errors = np.array(rest.split(), np.float32)
        if errors.any():  # else the errors are not known
            construct.errors[int(row)] = errors


def _measurement(construct: _Construct, number: int) -> Measurement | None:
    where, measured, zeros = construct.rows[number]
    notes = construct.notes[0] + construct.notes[number]
    latest = dict(notes)
    datatype, _, of_reagent = latest.get("datatype", "REACTIVITY").upper().partition(":")
    reagent = reagent_name(latest.get("modifier", of_reagent)) or UNNAMED
    if datatype != "REACTIVITY" or reagent in _CONTROLS or not np.nan_to_num(measured).any():
        return None
    letters = latest.get("sequence") or _mutant(construct, number, notes, where)
    if letters is None:
        return None
    tokens = checked_sequence(letters.rstrip("."), where, limits.MAX_COLUMNS)  # some published ones end in a full stop
    places = np.array(construct.positions, int) - construct.offset - 1
    places = places if len(places) else np.arange(len(tokens))
    require(len(measured) == len(places), f"{where}: {len(measured)} values for {len(places)} positions in SEQPOS")
    require(not np.isinf(measured).any(), f"{where}: a reactivity is infinite")
    measured, inside = without_placeholders(measured), (places >= 0) & (places < len(tokens))
    require(not np.nan_to_num(measured[~inside]).any(), f"{where}: values lie outside its {len(tokens)} nt")
    # Designs shorter than their library's longest are padded with zeros, by as much as they are shorter or more.
    if zeros and (zeros >= PADDING or not inside[-1] or zeros == len(construct.sequence) - len(tokens)):
        measured[-zeros:] = np.nan
    measured = without_padding(measured)
    stated_errors, errors = construct.errors.get(number), None
    if stated_errors is not None and len(stated_errors) == len(measured):
        measured[(stated_errors == 0) & (measured == 0)] = np.nan  # a measured zero has an error
        errors = np.full(len(tokens), np.nan, np.float32)
        errors[places[inside]] = stated_errors[inside]
    values = np.full(len(tokens), np.nan, np.float32)
    values[places[inside]] = measured[inside]
    if "sequence" not in latest:  # where a row is of any mutation at one position, the rate there is the mutation's
        values[tokens == UNKNOWN] = np.nan
    try:
        quality = float(latest.get("signal_to_noise", "nan").rpartition(":")[2])
    except ValueError as error:
        raise InputError(f"{where}: its signal_to_noise is not a number") from error
    warned = any(key == "warning" and value.lower().startswith("badquality") for key, value in notes)
    mutations = [value for key, value in notes if key == "mutation"]
    name = latest.get("name") or " ".join([construct.name, *(mutations or [str(number)] * ("sequence" in latest))])
    passes = not (warned or quality < 1)
    return Measurement(where, name.strip(), tokens, values, reagent, "", quality, passes, errors=errors)


def _mutant(construct: _Construct, number: int, notes: Notes, where: str) -> str | None:
    """The construct's sequence with the row's mutations. None where they do not say what the sequence is."""
    letters = list(construct.sequence.upper().replace("T", "U"))
    changes = [value.upper() for key, value in notes if key == "mutation" and value.upper() not in ("WT", "")]
    for change in changes:
        substitutions = _MUTATION.findall(change)
        if not substitutions or any(len(old) != len(new) for old, _, new in substitutions):
            say(f"{where} is left out: its mutation {change!r} is no substitution, and it has no sequence of its own")
            return None
        for old, position, new in substitutions:
            place = int(position) - construct.offset - 1
            found = "".join(letters[place : place + len(old)]) if place >= 0 else ""
            require(
                found == old.replace("T", "U"), f"{where}: the mutation is {change}, but {found or 'nothing'} is there"
            )
            letters[place : place + len(old)] = new
    for position in [] if changes else construct.mutated_positions[number - 1 : number]:  # it does not say to what
        if position.lstrip("-").isdecimal() and 0 < int(position) - construct.offset <= len(letters):
            letters[int(position) - construct.offset - 1] = "N"
    return "".join(letters)
