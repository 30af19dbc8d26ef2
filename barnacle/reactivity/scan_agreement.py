"""How well predicted effects of mutations agree with measured ones, corrected for the measurement errors."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr
from scipy.stats import rankdata

from barnacle.io.profiles import Profile
from barnacle.reactivity.scan import Scan
from barnacle.reactivity.transcripts import pearson, spearman
from barnacle.rna.alphabet import Tokens, decode
from barnacle.rna.folding import pair_probabilities

MIN_MUTANT_COUNT = 3
_MIN_WEIGHTING_VARIANCE = 0.05**2  # keeps the weight of a run without stated errors finite


class MutantChange(NamedTuple):
    """Mean squared differences between a mutant and the wild type, over the same positions."""

    reagent: str
    measured: float  # less `noise`, so it can be negative
    noise: float  # the expected value of the uncorrected difference for a mutation without effect
    predicted: float
    pairing: float  # of ViennaRNA's probability that a position is paired


class Agreement(NamedTuple):
    """The correlations of the model and of ViennaRNA are partial: they control for each mutant's noise."""

    reagent: str
    mutants: int
    noise: float  # the median root mean square difference that the stated errors alone would give
    model_spearman: float
    viennarna_spearman: float
    noise_spearman: float  # between the measured changes and their noise; well above 0 if the errors are understated


def compute_clipped_variance(values: NDArray, errors: NDArray) -> NDArray[np.float64]:
    """The variance of a normal variable with mean `values` and standard deviation `errors`, clipped to [0, 1].

    Clipping removes part of the noise, so subtracting `errors` squared would overcorrect.
    """
    errors = np.maximum(errors, 1e-9, dtype=np.float64)
    bounds = (np.array([[0.0], [1.0]]) - values) / errors  # [2, length], in standard deviations
    below, above = ndtr(bounds[0]), ndtr(-bounds[1])
    densities = np.exp(-(bounds**2) / 2) / np.sqrt(2 * np.pi)
    mean = bounds[0] * below + bounds[1] * above + densities[0] - densities[1]
    inner_second_moment = 1 - below - above + bounds[0] * densities[0] - bounds[1] * densities[1]
    return errors**2 * (bounds[0] ** 2 * below + bounds[1] ** 2 * above + inner_second_moment - mean**2).clip(0)


def compute_paired_probabilities(tokens: Tokens) -> NDArray[np.float32]:
    """ViennaRNA's probability that each position of `tokens` is paired, [length]."""
    return pair_probabilities([decode(tokens)]).sum(axis=1)


def compute_mutant_change(
    wild_type: Sequence[Profile], mutant: Sequence[Profile], predicted_difference: NDArray, pairing_difference: NDArray
) -> MutantChange | None:
    """Compare the profiles of one reagent, at the measured positions where the two sequences have the same base.

    Args:
        wild_type: Profiles of the wild type.
        mutant: Profiles of the mutant. Each run that both have is compared separately, so that differences between
            runs cancel, and is weighted by its inverse noise. Without such a run, all profiles are pooled.
        predicted_difference: The mutant's predicted reactivities less the wild type's, [length].
        pairing_difference: The same for `compute_paired_probabilities`.

    Returns:
        None if no position can be compared.
    """
    shared_runs = sorted({profile.run for profile in wild_type} & {profile.run for profile in mutant})
    groups = [[[row for row in rows if row.run == run] for rows in (wild_type, mutant)] for run in shared_runs]
    run_changes = []
    for group in groups or [[list(wild_type), list(mutant)]]:
        (wild_values, wild_variance), (mutant_values, mutant_variance) = map(_average_profiles, group)
        difference, variance = mutant_values - wild_values, mutant_variance + wild_variance
        if (mask := ~np.isnan(difference) & (wild_type[0].tokens == mutant[0].tokens)).any():
            squares = np.stack([difference**2 - variance, variance, predicted_difference**2, pairing_difference**2])
            run_changes.append(squares[:, mask].mean(axis=1))
    if not run_changes:
        return None
    weights = [1 / max(noise, _MIN_WEIGHTING_VARIANCE) for _, noise, *_ in run_changes]
    return MutantChange(mutant[0].reagent, *np.average(run_changes, axis=0, weights=weights).tolist())


def compute_scan_changes(
    scan: Scan, differences: NDArray, reagents: Sequence[str], profiles: Iterable[Profile]
) -> Iterator[MutantChange]:
    """Yield the change of each mutant of `scan` that has a profile in `profiles` which passes its quality filter.

    `differences` is [mutations, reagents, length]: the predictions for the mutants less that for the wild type.
    """
    context = slice(scan.first - 1, scan.first - 1 + len(scan.context))
    grouped = group_profiles(
        profile._replace(
            tokens=profile.tokens[context],
            values=profile.values[context],
            errors=None if profile.errors is None else profile.errors[context],
        )
        for profile in profiles
    )
    sequences = list(scan.sequences())
    get_paired_probabilities = cache(lambda index: compute_paired_probabilities(sequences[index]))
    for reagent_index, reagent in enumerate(reagents):
        wild_type = grouped.get((scan.context.tobytes(), reagent), [])
        for index, tokens in enumerate(sequences[1:] if wild_type else (), start=1):
            if mutant := grouped.get((tokens.tobytes(), reagent)):
                predicted = differences[index - 1, reagent_index]
                pairing = get_paired_probabilities(index) - get_paired_probabilities(0)
                if change := compute_mutant_change(wild_type, mutant, predicted, pairing):
                    yield change


def group_profiles(profiles: Iterable[Profile]) -> dict[tuple[bytes, str], list[Profile]]:
    """The `profiles` that pass their quality filter, keyed by their tokens and reagent."""
    grouped = defaultdict(list)
    for profile in profiles:
        if profile.passes:
            grouped[profile.tokens.tobytes(), profile.reagent].append(profile)
    return dict(grouped)


def compute_agreement(changes: Sequence[MutantChange]) -> Iterator[Agreement]:
    """Yield a summary for each reagent that has at least MIN_MUTANT_COUNT of `changes`."""
    for reagent in sorted({change.reagent for change in changes}):
        rows = np.array([change[1:] for change in changes if change.reagent == reagent])
        if len(rows) >= MIN_MUTANT_COUNT:
            measured, noise, predicted, pairing = rows.T
            yield Agreement(
                reagent,
                len(rows),
                noise=float(np.sqrt(np.median(noise))),
                model_spearman=_compute_partial_spearman(measured, predicted, noise),
                viennarna_spearman=_compute_partial_spearman(measured, pairing, noise),
                noise_spearman=spearman(measured, noise),
            )


def _compute_partial_spearman(x: NDArray, y: NDArray, covariate: NDArray) -> float:
    """The correlation of the ranks of `x` and `y`, after their linear regression on the ranks of `covariate`.

    Errors that are estimated from few reads are too small, so subtracting them can leave a dependence on the noise.
    """
    ranks = rankdata([x, y, covariate], axis=1).T
    ranks -= ranks.mean(axis=0)
    residuals = ranks[:, :2] - ranks[:, 2:] @ np.linalg.lstsq(ranks[:, 2:], ranks[:, :2])[0]
    return pearson(*residuals.T)


def _average_profiles(profiles: Sequence[Profile]) -> tuple[NDArray, NDArray]:
    """The mean of the replicates `profiles`, clipped to [0, 1], and its variance. An unstated error counts as 0."""
    values = np.stack([profile.values.clip(0, 1) for profile in profiles])
    variances = np.zeros(values.shape)
    for index, profile in enumerate(profiles):
        if profile.errors is not None:
            variances[index] = compute_clipped_variance(profile.values, np.nan_to_num(profile.errors))
    counts = (~np.isnan(values)).sum(axis=0)
    counts = np.where(counts, counts, np.nan)
    return np.nansum(values, axis=0) / counts, np.nansum(variances, axis=0) / counts**2
