"""Chemical probing: the reagents, what counts as a measurement, and the scale of reactivities."""

import re
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from barnacle.rna.alphabet import BASES, Tokens

DEFAULT_REAGENTS = ("2A3", "DMS")
SHAPE = "SHAPE"  # any reagent that acylates the 2' hydroxyl
SHAPE_REAGENTS = ("2A3", "1M7", "1M6", "NMIA", "NAI", "NAI-N3", "FAI", "5NIA", "BZCN", SHAPE)

PADDING = 10  # exact zeros in a row at one end
_ENOUGH = 30  # values, to judge their scale by

Values = NDArray[np.float32]


@lru_cache(256)
def reagent_name(spelling: str) -> str:
    """One spelling for each reagent.

    >>> reagent_name("2a3_MaP"), reagent_name("DMS-MaPseq")
    ('2A3', 'DMS')
    """
    return re.sub("[-_ ]?MAP(SEQ)?$", "", spelling.strip().upper())


def reagents_in(text: str) -> tuple[set[str], str]:
    """The reagents that a file's or a dataset's name mentions, and the name without them.

    >>> reagents_in("tRNA_1m7_rep2")
    ({'1M7'}, 'tRNA_rep2')
    """
    names = "|".join(sorted((*SHAPE_REAGENTS, "DMS"), key=len, reverse=True))
    pattern = re.compile(f"(?:^|[-_. ]+)({names})(?:[-_ ]?map(?:seq)?)?(?![a-z])", re.IGNORECASE)
    found = {name.upper() for name in pattern.findall(text)}
    return found - {SHAPE} or found, pattern.sub("", text).strip("-_. ")


def looks_like_dms(tokens: Tokens, values: Values) -> bool:
    """DMS marks A and C. SHAPE marks every base, and C the least."""
    a, c, g, u = (values[(tokens == base) & ~np.isnan(values)].clip(0) for base in BASES)
    others = np.concatenate([g, u])
    if not len(a) or not len(c):
        return False
    return not len(others) or bool(min(len(a), len(c)) >= 5 and min(a.mean(), c.mean()) > 2 * others.mean())


def without_placeholders(values: Values) -> Values:
    """With NaN for the numbers that stand for no data, along the last axis: -999 and its like, and -1."""
    negative = values < 0
    whole_negatives = ~(negative & (values != values.round())).any(axis=-1, keepdims=True)
    return np.where((values <= -99) | (values == 999) | (negative & whole_negatives), np.nan, values)


def without_padding(values: Values, padded: bool = False) -> Values:
    """With NaN for a long run of zeros at either end; for any run at the 3' end, if the row is known to be padded."""
    if values[0] != 0 and values[-1] != 0:
        return values
    nonzero = np.flatnonzero(values != 0)
    start, end = (nonzero[0], nonzero[-1] + 1) if len(nonzero) else (len(values), 0)
    values = values.copy()
    if start >= PADDING:
        values[:start] = np.nan
    if padded or len(values) - end >= PADDING:
        values[end:] = np.nan
    return values


def is_raw(values: Values) -> bool | None:
    """Whether these are mutation rates or counts. Normalised values have their 90th percentile near 1.

    None where they are too few to tell.
    """
    measured = values[~np.isnan(values)]
    if len(measured) < _ENOUGH:
        return None
    high, higher = np.percentile(measured, [90, 98])
    return bool((0 < high < 0.2 and higher < 0.5) or high > 8)


def percentile_scale(values: Values) -> float:
    """What the Ribonanza data, and so our models, call 1: the 90th percentile of an experiment."""
    return float(np.nanpercentile(values, 90))


def box_plot_scale(values: Values) -> float:
    """What ShapeMapper calls 1: the mean of the highest tenth, less the outliers (Low and Weeks 2010).

    Outliers lie above 1.5 interquartile ranges, and are at most a tenth of the values; a twentieth of under 100.
    """
    ordered = np.sort(values[~np.isnan(values)])
    tenth = max(1, len(ordered) // 10)
    low, high = np.percentile(ordered, [25, 75])
    limit = max(1.5 * (high - low), ordered[-1 - (tenth if len(ordered) >= 100 else tenth // 2)])
    highest = ordered[ordered < limit][-tenth:]
    return float(highest.mean() if highest.sum() > 0 else ordered[-1])
