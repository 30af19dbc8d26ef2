"""Reactivity tables with one row for each position: which column holds what, and the profiles in them."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice, repeat

import numpy as np
import polars as pl
from numpy.typing import NDArray

from barnacle.errors import InputError, require
from barnacle.io import limits
from barnacle.io.measurement import Measurement
from barnacle.io.shape import POSITION_NAMES, UNNAMED_COLUMN, by_position
from barnacle.io.tables import LINE, numbers
from barnacle.rna.probing import reagent_name, reagents_in

N7_ERROR = "it holds ShapeMapper's N7-G protection, which is not a SHAPE or DMS reactivity; use its _profile.txt"
# In order of preference, each with its column of standard errors.
_SHAPEMAPPER_PROFILES = {"norm_profile": "norm_stderr", "hq_profile": "hq_stderr", "reactivity_profile": "std_err"}
_ERROR_WORDS = re.compile(r"(?<![a-z])(std?_?err\w*|err(or)?s?|sem?)(?![a-z])")
_TRANSCRIPT_NAMES = ("sequence_id", "transcript", "transcript_id", "chrom")
_BASE_NAMES = ("base", "sequence", "seq", "nucleotide", "nt")
_REACTIVITY_WORDS = re.compile(r"reactivit|profile|(?<![a-z])(react|norm)")
_OTHER_WORDS = re.compile(
    r"(?<![a-z])(std?_?err\w*|err(or)?s?|std(ev)?|sd|sem?|sigma|dev(iation)?|var(iance)?|uncertainty|snr|noise"
    r"|cov(erage)?|depth|reads?|counts?|mutations|untreated|denatured|control|background(?!_sub|_corr)|p_?val(ue)?"
    r"|prob(ability)?|entropy|(un)?paired|partner)(?![a-z])"
)
_MIN_N7_VALUES = 5
_SCALE_TOLERANCE = 1.02  # the ratio of two normalization factors that rounding in the file can explain


def parse_position_table(blocks: Iterator[pl.DataFrame], with_errors: bool = False) -> Iterator[Measurement]:
    """Yield a profile for each transcript and reactivity column in `blocks`. A transcript's rows are consecutive."""
    first_block = next(blocks)
    transcript_column = next((name for name in _TRANSCRIPT_NAMES if name in first_block.columns), None)
    columns = [name for name in first_block.columns if name not in (LINE, transcript_column)]
    by_preference = sorted(columns, key=lambda name: name not in _BASE_NAMES)
    base_column = next((name for name in by_preference if _holds_bases(first_block[name])), None)
    position_column = next((name for name in POSITION_NAMES if name in columns and name != base_column), None)
    require(position_column, f"no column of positions among {', '.join(columns)}")
    candidates = [name for name in columns if name not in (*POSITION_NAMES, *_BASE_NAMES, base_column)]
    if all(name.startswith(UNNAMED_COLUMN) for name in candidates):
        reagents = _select_unnamed_columns(first_block, candidates, base_column)
    else:
        reagents = _select_named_columns(candidates)
    error_columns = _select_error_columns(candidates, list(reagents)) if with_errors else []
    numeric_columns = [str(position_column), *reagents, *error_columns]

    def iterate_rows() -> Iterator[tuple[str, str, list[float]]]:
        for block in chain([first_block], blocks):
            for line in block.filter(pl.col(str(position_column)) == "")[LINE][:1]:
                raise InputError(f"line {line}: it has no position")
            names, bases = (block[name] if name else repeat("") for name in (transcript_column, base_column))
            yield from zip(names, bases, numbers(block, numeric_columns).tolist(), strict=False)

    for name, rows in groupby(iterate_rows(), lambda row: row[0]):
        _, bases, cells = zip(*islice(rows, limits.MAX_COLUMNS + 1), strict=True)
        positions, *profiles = np.array(cells).T
        errors = profiles.pop() if error_columns else None
        for (column, reagent), values in zip(reagents.items(), profiles, strict=True):
            measurement = by_position(positions, values, bases, errors=errors)._replace(name=name, column=column)
            yield measurement._replace(where=repr(name[:40]), reagent=reagent) if name else measurement


def parse_shapemapper(blocks: Iterator[pl.DataFrame], with_errors: bool = False) -> Measurement:
    """ShapeMapper's own normalised profile where it made one. Lower case marks primer sites, which have no data."""
    parts, bases = [], list[str]()
    for block in blocks:
        profiles = [name for name in _SHAPEMAPPER_PROFILES if name in block.columns]
        error_columns = {_SHAPEMAPPER_PROFILES[profiles[0]]} & set(block.columns) if with_errors else ()
        # Two calls, because `profiles[0]` may be reactivity_profile itself.
        selections = ["nucleotide", profiles[0]], ["reactivity_profile", *error_columns]
        parts.append(np.hstack([numbers(block, columns) for columns in selections]))
        bases += block["sequence"].to_list()
        require(len(bases) <= limits.MAX_COLUMNS, f"it runs past the limit of {limits.MAX_COLUMNS:,} nt")
    positions, values, rates, *errors = np.concatenate(parts).T
    primers, letters = np.char.islower(bases), np.char.upper(bases)
    values = values if primers.all() else np.where(primers, np.nan, values)
    measured = np.flatnonzero(~np.isnan(values))
    if len(measured) >= _MIN_N7_VALUES and (letters[measured] == "G").all():
        require((letters[measured[0] : measured[-1]] == "G").all(), N7_ERROR)
    measurement = by_position(
        positions, values, bases, raw=profiles[0] != "norm_profile", errors=errors[0] if errors else None
    )
    return measurement._replace(reagent="DMS") if _is_scaled_per_base(letters, rates, values) else measurement


def _is_scaled_per_base(letters: NDArray[np.str_], rates: NDArray, values: NDArray) -> bool:
    """Whether `values` are `rates` divided by a separate factor for each base, as only ShapeMapper's --dms does."""
    usable = (rates > 1e-4) & (values > 0.01)  # smaller ones have too few significant digits
    ratios = [rates[mask] / values[mask] for base in set(letters) if (mask := usable & (letters == base)).any()]
    if any(base_ratios.max() > _SCALE_TOLERANCE * base_ratios.min() for base_ratios in ratios):
        return False
    factors = [np.median(base_ratios) for base_ratios in ratios]
    return bool(factors) and max(factors) > _SCALE_TOLERANCE * min(factors)


def _holds_bases(cells: pl.Series) -> bool:
    filled = cells.filter(cells != "")
    return 2 * filled.str.contains("^[ACGTUNXacgtunx]$").sum() > len(filled)


def _select_named_columns(candidates: Sequence[str]) -> dict[str, str]:
    """Map each of `candidates` that holds reactivities to the reagent in a name of the form reactivity_REAGENT."""
    eligible = [name for name in candidates if not _OTHER_WORDS.search(name)]
    selected = [name for name in eligible if _REACTIVITY_WORDS.search(name) or reagents_in(name)[0]] or eligible
    selected = [name for name in selected if "norm" in name] or selected
    require(selected, f"no column of reactivities among {', '.join(candidates)}; name it reactivity")
    reagents = {name: _get_stated_reagent(name) for name in selected}
    labels = [frozenset(reagents_in(name)[0] or {reagents[name]} - {""}) for name in selected]
    is_unambiguous = len(selected) == 1 or (all(labels) and len(set(labels)) == len(labels))
    require(is_unambiguous, f"any of the columns {', '.join(selected)} could be the reactivity; keep only one")
    return reagents


def _select_error_columns(candidates: Sequence[str], value_columns: Sequence[str]) -> list[str]:
    """The column of standard errors among `candidates`, if there is exactly one, and only one of `value_columns`."""
    if value_columns == [f"{UNNAMED_COLUMN}2"]:  # the layout of .map
        return [name for name in candidates if name == f"{UNNAMED_COLUMN}3"]
    selected = [name for name in candidates if _ERROR_WORDS.search(name)]
    return selected if len(selected) == len(value_columns) == 1 else []


def _get_stated_reagent(column: str) -> str:
    prefix, _, suffix = column.partition("_")
    return reagent_name(suffix) if prefix == "reactivity" and not re.match(r"rep|\d+$|norm|raw", suffix) else ""


def _select_unnamed_columns(block: pl.DataFrame, candidates: Sequence[str], base_column: str | None) -> dict[str, str]:
    """Select the reactivity columns of a file without a header, by the layouts of .shape, .map and BPP2SEQ."""
    if base_column == f"{UNNAMED_COLUMN}4" and len(candidates) == 2:  # .map, even if every value is blank
        return {candidates[0]: ""}
    filled = [name for name in candidates if (block[name] != "").any()]
    require(filled, "no profile in it has a measured position")
    if marker := re.fullmatch(r"[et](\d+)", block[filled[0]][0]):  # BPP2SEQ's number of data sources
        return dict.fromkeys(filled[1 : 1 + int(marker[1])], "")
    has_errors = len(filled) == 2 and (base_column is None or base_column > filled[-1])
    require(
        len(filled) == 1 or has_errors,
        f"it has {len(filled)} columns of values and no header; add a header that names position and reactivity",
    )
    return {filled[0]: ""}
