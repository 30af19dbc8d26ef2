"""The mutation scan's predicted changes, and ViennaRNA's, against measured mutants that training did not see."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from barnacle.datasets.public import VALIDATION_PROFILES, found
from barnacle.errors import require
from barnacle.io.profiles import Profile, read_profiles
from barnacle.reactivity.model import ReactivityModel
from barnacle.reactivity.scan_agreement import (
    MutantChange,
    compute_agreement,
    compute_mutant_change,
    compute_paired_probabilities,
    group_profiles,
)
from barnacle.reactivity.similarity import resembles_the_library

_DATASETS = {
    "validation": (VALIDATION_PROFILES,),
    "test": ("ribonanza/test.csv.gz",),
    "SL5": ("probing/SL5_mutants_2A3.rdat.gz", "probing/SL5_mutants_DMS.rdat.gz"),
}
_BARCODE_LENGTH = 39  # nt at the 3' end: a hairpin that differs between library members, and the constant tail
_MAX_SUBSTITUTIONS = 3

ProfilePair = tuple[list[Profile], list[Profile]]  # of a wild type and a mutant, for one reagent


def measure(_scratch: Path, quick: bool) -> Iterator[dict[str, Any]]:
    """Yield a row for each data set, number of substitutions and reagent. `quick` takes single mutants only."""
    require(found(VALIDATION_PROFILES), f"set BARNACLE_DATA to a directory with {VALIDATION_PROFILES}")
    model = ReactivityModel.load().with_reagents()
    assert model.card.sketch
    for dataset, names in _DATASETS.items():
        profiles = (profile for path in found(*names) for profile in read_profiles(path, with_errors=True))
        groups = list(group_profiles(profiles).values())
        # The mutants of SL5 differ from each other at two positions, and would be counted many times.
        for limit in (1,) if quick or dataset == "SL5" else (1, _MAX_SUBSTITUTIONS):
            pairs = list(find_mutant_pairs(groups, limit))
            seen = {group[0].tokens.tobytes() for pair in pairs for group in pair}
            seen_count = sum(resembles_the_library(np.frombuffer(key, np.uint8), model.card.sketch) for key in seen)
            for agreement in compute_agreement(list(_compute_changes(model, pairs))):
                labels = {"data": dataset, "substitutions": "1" if limit == 1 else f"1 to {limit}"}
                yield labels | agreement._asdict() | {"sequences_like_training": seen_count}


def find_mutant_pairs(groups: Sequence[list[Profile]], max_substitutions: int) -> Iterator[ProfilePair]:
    """Yield the pairs of `groups` with one reagent and 1 to `max_substitutions` differences before the barcode.

    The mutant is given the wild type's barcode, as in a scan, and no values there.
    """
    for wild_type, mutant in combinations(groups, 2):
        wild_tokens, tokens = wild_type[0].tokens, mutant[0].tokens
        if wild_type[0].reagent != mutant[0].reagent or len(wild_tokens) != len(tokens):
            continue
        is_design = np.arange(len(tokens)) < len(tokens) - _BARCODE_LENGTH
        if 1 <= np.count_nonzero((tokens != wild_tokens) & is_design) <= max_substitutions:
            tokens = np.where(is_design, tokens, wild_tokens)
            yield (
                wild_type,
                [row._replace(tokens=tokens, values=np.where(is_design, row.values, np.nan)) for row in mutant],
            )


def _compute_changes(model: ReactivityModel, pairs: Sequence[ProfilePair]) -> Iterator[MutantChange]:
    sequences = {group[0].tokens.tobytes(): group[0].tokens for pair in pairs for group in pair}
    predicted = dict(zip(sequences, model.predict(sequences.values()), strict=True))
    paired = {key: compute_paired_probabilities(tokens) for key, tokens in sequences.items()}
    for wild_type, mutant in pairs:
        wild_key, key = wild_type[0].tokens.tobytes(), mutant[0].tokens.tobytes()
        difference = (predicted[key] - predicted[wild_key])[model.reagents.index(mutant[0].reagent)]
        if change := compute_mutant_change(wild_type, mutant, difference, paired[key] - paired[wild_key]):
            yield change
