"""The methods that the BARNACLE paper compares with: mean-field DCA, and a CoCoNet-style filter over it."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import unfold

from barnacle.contacts.evaluation.scoring import Method
from barnacle.contacts.labels import read_labelled
from barnacle.datasets.splits import training_families
from barnacle.display import progress_bar
from barnacle.io.families import Family
from barnacle.rna.alignment import Alignment
from barnacle.rna.base_pairs import WATSON_CRICK
from barnacle.rna.covariation import mean_field_dca
from barnacle.rna.rows import Pool

_ROWS = 8192
_FILTER = 3


def baseline_methods(names: Sequence[str], lists: Sequence[Path], cutoff: float) -> list[Method]:
    maps: dict[str, NDArray] = {}

    def dca(family: Family, alignment: Alignment) -> NDArray:
        if family.name not in maps:
            maps[family.name] = mean_field_dca(Pool.of(alignment.tokens, _ROWS)).numpy()
        return maps[family.name]

    @cache
    def weights() -> NDArray:
        """The least-squares filters, from the train split."""
        families = training_families(lists)
        gram, moments = np.zeros((2 * _FILTER**2,) * 2), np.zeros(2 * _FILTER**2)
        with progress_bar("fitting the filter", len(families)) as show:
            for done, family in enumerate(families):
                show(done, family.name)
                alignment, labels = read_labelled(family, cutoff)
                scores = mean_field_dca(Pool.of(alignment.tokens, _ROWS)).numpy()
                patches = _patches(scores, alignment.query)[labels.scored].astype(np.float64)
                gram += patches.T @ patches
                moments += patches.T @ labels.contacts[labels.scored]
        return np.linalg.lstsq(gram, moments)[0]

    def coconet(family: Family, alignment: Alignment) -> NDArray:
        upper = np.triu(_patches(dca(family, alignment), alignment.query) @ weights())
        return upper + upper.T

    return [Method(name, {"dca": dca, "coconet": coconet}[name]) for name in names]


def _patches(scores: NDArray, query: str) -> NDArray:
    """[length, length, 2 * 9]: the scores around each pair, in one half for Watson-Crick pairs and one for the rest."""
    scaled = torch.from_numpy(scores / max(scores.max(), 1e-9))
    around = unfold(scaled[None, None], _FILTER, padding=_FILTER // 2)[0].T.reshape(*scores.shape, -1).numpy()
    bases = np.array(list(query))
    one_way = np.isin(np.char.add(bases[:, None], bases), WATSON_CRICK)
    canonical = (one_way | one_way.T)[..., None]
    return np.concatenate([around * canonical, around * ~canonical], axis=2)
