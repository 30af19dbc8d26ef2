"""Reactivity tables with one row for each profile, as in the Ribonanza competition."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from barnacle.errors import InputError, require
from barnacle.io import limits
from barnacle.io.measurement import UNNAMED, Measurement
from barnacle.io.sequences import checked_sequence, row_name
from barnacle.io.tables import LINE, numbers
from barnacle.rna.probing import (
    Values,
    is_raw,
    percentile_scale,
    reagent_name,
    without_padding,
    without_placeholders,
)

PROFILE_COLUMNS = ("sequence", "experiment_type")
_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}


def parse_profile_table(blocks: Iterable[pl.DataFrame], with_errors: bool = False) -> Iterator[Measurement]:
    """The table streams, so the first block with enough of a reagent's values settles whether they are raw."""
    scales: dict[str, float] = {}
    for block in blocks:
        measurements = list(_measurements(block, with_errors))
        for reagent in {each.reagent for each in measurements} - scales.keys():
            good = [each.values for each in measurements if each.reagent == reagent and each.passes]
            if good and (raw := is_raw(values := np.concatenate(good))) is not None:
                scales[reagent] = percentile_scale(values) if raw else 1.0
        for each in measurements:
            scale = scales.get(each.reagent, 1.0)
            yield each if scale == 1 else each.divide_by(scale)


def _measurements(block: pl.DataFrame, with_errors: bool) -> Iterator[Measurement]:
    matches = (re.fullmatch(r"reactivity_(\d+)", name) for name in block.columns)
    numbered = sorted((int(match[1]), match[0]) for match in matches if match)
    require(numbered, "no columns reactivity_0001 and so on")
    require([n for n, _ in numbered] == [*range(1, len(numbered) + 1)], "the reactivity columns skip a position")
    reactivities = without_placeholders(numbers(block, [name for _, name in numbered]).astype(np.float32, order="C"))
    for infinite in np.flatnonzero(np.isinf(reactivities).any(axis=1))[:1].tolist():
        raise InputError(f"line {block[LINE][infinite]}: a reactivity is infinite")
    signals = np.full(len(block), np.nan)
    if "signal_to_noise" in block.columns:
        signals = numbers(block, ["signal_to_noise"])[:, 0]
    rows = block.select(name for name in block.columns if not name.startswith("reactivity_")).iter_rows(named=True)
    error_columns = [name.replace("_", "_error_") for _, name in numbered]
    errors = numbers(block, error_columns) if with_errors and set(error_columns) <= set(block.columns) else None
    for index, (row, values, signal) in enumerate(zip(rows, reactivities, signals.tolist(), strict=True)):
        where = f"row {row[LINE]} ({row_name(row)[:40]!r})"
        tokens = checked_sequence(row["sequence"], where, limits.MAX_COLUMNS)
        flag = row.get("sn_filter", "1").lower().replace(",", ".")
        require(flag in _FLAGS, f"{where}: SN_filter is {flag!r}, not 0 or 1")
        run = re.sub("[-_]?(2A3|DMS)", "", row.get("dataset_name", ""), flags=re.IGNORECASE)
        reagent = reagent_name(row["experiment_type"]) or UNNAMED
        values, row_errors = _fitted(values, len(tokens), where), None
        if errors is not None:
            row_errors = np.full_like(values, np.nan)
            row_errors[: errors.shape[1]] = errors[index, : len(tokens)]
        yield Measurement(where, row_name(row), tokens, values, reagent, run, signal, _FLAGS[flag], errors=row_errors)


def _fitted(values: Values, length: int, where: str) -> Values:
    """One for each nucleotide. Past the sequence's end a row may have blanks or zeros."""
    if length >= len(values):
        return np.concatenate([without_padding(values), np.full(length - len(values), np.nan, np.float32)])
    beyond = np.fmax.reduce(np.abs(values[length:]))  # NaN if they are all blank
    if beyond > 0:
        last = np.flatnonzero(np.abs(values) > 0)[-1] + 1
        raise InputError(f"{where}: values run to position {last}, past its {length} nt")
    return without_padding(values[:length], padded=bool(beyond == 0))
