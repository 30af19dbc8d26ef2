"""Measured reactivity profiles in any supported format, which is told from the content."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from barnacle.display import say
from barnacle.errors import InputError, naming, require
from barnacle.io import limits
from barnacle.io.files import first_line, is_file, stem
from barnacle.io.measurement import UNNAMED, Measurement
from barnacle.io.rdat import parse_rdat
from barnacle.io.rna_framework import parse_rna_framework
from barnacle.io.sequences import read_sequences
from barnacle.io.shape import POSITION_NAMES, convert_to_table, is_shape_row
from barnacle.rna.alphabet import Tokens, decode, encode, overlap
from barnacle.rna.probing import (
    DEFAULT_REAGENTS,
    SHAPE,
    SHAPE_REAGENTS,
    Values,
    looks_like_dms,
    reagent_name,
    reagents_in,
)

_HEAD = 60  # lines, by which the format is told
_SEQUENCE_ENDINGS = (".fa", ".fasta", ".fna", ".seq", ".dbn", ".db")
_COMMON_POSITION_NAMES: Sequence[str] = ("position", "pos", "nucleotide")


class Profile(NamedTuple):
    tokens: Tokens
    reagent: str
    values: Values  # NaN where there is no measurement
    run: str  # what the reagents of one experiment share
    signal_to_noise: float  # NaN where it is not given
    passes: bool  # the experimenters' quality filter
    name: str = ""
    run_is_guessed: bool = False  # from the file's name
    errors: Values | None = None  # the standard errors of `values`, if requested and stated


class Probing(NamedTuple):
    values: Values  # [length], normalised; NaN where there is no measurement
    reagent: str  # SHAPE or DMS


def read_profiles(
    path: Path,
    as_2a3: Sequence[str] = (),
    reagents: Sequence[str] | None = DEFAULT_REAGENTS,
    sequences: Sequence[Path] = (),
    known: Sequence[str] = (),
    with_errors: bool = False,
) -> Iterator[Profile]:
    """The profiles of these reagents, or with None of all. It says which others it leaves out.

    `as_2a3` names other SHAPE reagents, such as 1M7, to be read as if they were 2A3. `sequences` are the files in
    which a .shape file's sequence is found by its name. Where the format does not state the reagent and it is SHAPE,
    a SHAPE reagent of `reagents` or `known` stands in for one that is not wanted by its own name: 1M7, with which
    most such files were measured, or else the first. `with_errors` also reads the standard errors, which doubles
    the time that a table takes.
    """
    renamed = dict.fromkeys(map(reagent_name, as_2a3), "2A3")
    shape = [name for name in reagents or known if name in SHAPE_REAGENTS and name not in renamed]
    stand_in = "1M7" if "1M7" in shape else next((name for name in (*shape, *known) if name in SHAPE_REAGENTS), SHAPE)
    left_out, first_left_out, measured = Counter[str](), dict[str, str](), False
    experiment = f"{path.parent}/{reagents_in(stem(path))[1]}"
    transcript = get_transcript_name(path)
    with naming(path):
        for read in read_measurements(path, with_errors):
            each = read if read.tokens is not None else _with_sequence(read, path, sequences)
            assert each.tokens is not None
            reagent = each.reagent or _unstated_reagent(each, path)
            reagent = renamed.get(reagent, reagent)
            wanted = reagent != UNNAMED if reagents is None else reagent in reagents
            if not each.reagent and reagent in SHAPE_REAGENTS and (reagent == SHAPE or not wanted):
                reagent, wanted = stand_in, reagents is None or stand_in in reagents
            if wanted:
                measured = measured or not np.isnan(each.values).all()
                quality = each.signal_to_noise, each.passes
                name, run = each.name or transcript, each.run or experiment
                errors = each.errors if with_errors else None
                yield Profile(each.tokens, reagent, each.values, run, *quality, name, not each.run, errors)
            else:
                left_out[reagent] += 1
                first_left_out.setdefault(reagent, each.where)
        for reagent, where in first_left_out.items():
            cause = f"reagent is {reagent}" + f", not {' or '.join(reagents or ())}" * bool(reagents)
            cause += " (see --as-2a3)" * (reagent in SHAPE_REAGENTS)
            require(measured, f"{where}: the {cause}")
            more = f" and {left_out[reagent] - 1:,} more" * (left_out[reagent] > 1)
            say(f"{path}: left out {where}{more}, whose {cause}")
        require(measured, "no profile in it has a measured position")


def sequence_files(path: Path, given: Sequence[Path]) -> Sequence[Path]:
    """Where to look for a .shape file's sequence: the given files, else those named like it, else all beside it."""
    if given or not is_file(path) or not _may_lack_sequence(path):
        return given
    beside = sorted(each for each in path.parent.iterdir() if each.suffix.lower() in _SEQUENCE_ENDINGS)
    return [candidate for candidate in beside if stem(candidate) in (stem(path), get_transcript_name(path))] or beside


def read_probing(path: Path, query: str, first_number: int = 1) -> Probing:
    """The query's profile. Of several it takes one that passes its quality filter, SHAPE before DMS, then the first.

    A file that has a sequence is placed by it, and may hold more or less than the query, or other RNAs too. In one
    that has none, the query's first position has the number `first_number`.
    """
    tokens, best, seen, matched = encode(query), None, "", False
    with naming(path):
        for each in read_measurements(path):
            offset = each.first - first_number
            if each.tokens is None:
                require(
                    offset >= 0 and offset + len(each.values) <= len(query),
                    f"its positions run from {each.first} to {each.first + len(each.values) - 1}, but the query's "
                    f"from {first_number} to {first_number + len(query) - 1}",
                )
                placed: tuple[slice, slice] | None = slice(offset, offset + len(each.values)), slice(None)
            else:
                placed = overlap(tokens, each.tokens, offset)
                seen = seen or f"{decode(each.tokens[:20])}…, {len(each.tokens)} nt"
            if placed is None:
                continue
            values = np.full(len(query), np.nan, np.float32)
            values[placed[0]] = each.values[placed[1]]
            matched = True
            reagent = each.reagent or _unstated_reagent(each._replace(tokens=tokens, values=values), path)
            exact = each.tokens is not None and np.array_equal(each.tokens, tokens)
            rank = exact, each.passes, reagent != "DMS"
            if reagent in (*SHAPE_REAGENTS, "DMS") and not np.isnan(values).all() and (not best or rank > best[0]):
                best = rank, Probing(values, "DMS" if reagent == "DMS" else SHAPE)
        if best is None:
            require(not matched, "the query's profile has no measured SHAPE or DMS value")
            other = f"; it begins with {seen}" if seen else ""
            raise InputError(f"no SHAPE or DMS profile in it is the query's ({query[:20]}…, {len(query)} nt){other}")
    return best[1]


def read_measurements(path: Path, with_errors: bool = False) -> Iterator[Measurement]:
    first, lines = first_line(path)
    first_line_number, position_names = 1, _COMMON_POSITION_NAMES
    if lines is not None:
        head = list(islice(lines, _HEAD))
        lines = chain(head, lines)
        if first.startswith(("RDAT_VERSION", "VERSION")) or _has_suffix(path, ".rdat"):
            yield from parse_rdat(lines)
            return
        if first.startswith("<"):
            yield from parse_rna_framework(lines)
            return
        if _is_shape(head):
            lines, first_line_number = convert_to_table(lines)
            position_names = POSITION_NAMES
    # polars takes a while to import.
    from barnacle.io.position_tables import N7_ERROR, parse_position_table, parse_shapemapper
    from barnacle.io.profile_tables import PROFILE_COLUMNS, parse_profile_table
    from barnacle.io.tables import read_table

    require(not _has_suffix(path, ".txtga"), N7_ERROR)
    layouts = PROFILE_COLUMNS, *([name] for name in position_names)
    blocks = read_table(path, *layouts, lines=lines, first_line_number=first_line_number)
    for block in blocks:
        if set(PROFILE_COLUMNS) <= set(block.columns):
            yield from parse_profile_table(chain([block], blocks), with_errors)
        elif {"nucleotide", "sequence", "reactivity_profile"} <= set(block.columns):
            yield parse_shapemapper(chain([block], blocks), with_errors)
        else:
            yield from parse_position_table(chain([block], blocks), with_errors)


def _has_suffix(path: Path, suffix: str) -> bool:
    return suffix in map(str.lower, path.suffixes)


def _has_other_format(head: list[str]) -> bool:
    """Whether the first lines, `head`, are those of RDAT, XML or a table that `read_table` reads as it is."""
    text = "".join(head)
    return text.startswith(("RDAT", "<")) or bool(re.search("(?i)experiment.type|reactivity.profile|sequence.id", text))


def _is_shape(head: list[str]) -> bool:
    return any(map(is_shape_row, head)) and not _has_other_format(head)


def _may_lack_sequence(path: Path) -> bool:
    head = list(islice(first_line(path)[1] or (), _HEAD))
    if _is_shape(head) or _has_other_format(head):
        return _is_shape(head)
    try:
        return any(measurement.tokens is None for measurement in islice(read_measurements(path), 1))
    except InputError:  # reported when the profiles are read
        return False


def _unstated_reagent(measurement: Measurement, path: Path) -> str:
    """From the column's name, else the file's name, else from which bases react."""
    assert measurement.tokens is not None
    in_column = reagents_in(measurement.column)[0]
    in_name = {"DMS"} if _is_shapemapper_dms(path) else reagents_in(stem(path))[0]
    for named in (in_column - {SHAPE}, in_name, in_column):
        if len(named) == 1:
            return named.pop()
    return "DMS" if looks_like_dms(measurement.tokens, measurement.values) else SHAPE


def _is_shapemapper_dms(path: Path) -> bool:
    """ShapeMapper's --dms writes NAME.dms in place of NAME.shape, and the same values to NAME.map."""
    if path.name.lower().startswith(f"{stem(path).lower()}.dms"):
        return True
    if path.suffix != ".map" or not is_file(path.with_suffix(".dms")):
        return False
    try:
        (own,), (other,) = read_measurements(path), read_measurements(path.with_suffix(".dms"))
    except ValueError:  # InputError, or not one profile each
        return False
    return np.array_equal(own.values, other.values, equal_nan=True)


def get_transcript_name(path: Path) -> str:
    return reagents_in(stem(path))[1].removesuffix("_profile") or stem(path)


def _with_sequence(measurement: Measurement, path: Path, sources: Sequence[Path]) -> Measurement:
    """The sequence that is named like the file, or else the only one in a file that is given or named like it."""
    names = stem(path), get_transcript_name(path)
    found: dict[bytes, Tokens] = {}
    for source in sequence_files(path, sources):
        try:
            entries = read_sequences(source, limits.MAX_COLUMNS)
            head = list(islice(entries, 2))
            only = len(head) == 1 and (len(sources) == 1 or stem(source) in names)
            found |= {each.tokens.tobytes(): each.tokens for each in chain(head, entries) if only or each.name in names}
        except InputError:
            if sources or stem(source) in names:
                raise
    require(found, f"it has no sequence; put {names[1]}.fasta beside it, or name a FASTA file with --sequences")
    require(len(found) == 1, f"{len(found)} different sequences are named {names[1]!r}; choose with --sequences")
    tokens, last = found.popitem()[1], measurement.first + len(measurement.values) - 1
    require(last <= len(tokens), f"its positions run to {last}, but its sequence has {len(tokens)} nt")
    pad = partial(np.pad, pad_width=(measurement.first - 1, len(tokens) - last), constant_values=np.nan)
    errors = None if measurement.errors is None else pad(measurement.errors)
    return measurement._replace(tokens=tokens, values=pad(measurement.values), errors=errors, first=1)
