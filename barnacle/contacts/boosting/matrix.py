"""Shards as XGBoost's external-memory matrix."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xgboost
from numpy.typing import NDArray

from barnacle.contacts.boosting.shards import Shard

_PAGE_VALUES = 2**23  # XGBoost pays for each page in every level of every tree, so small shards are joined
ALL_PAIRS = slice(None)

Page = tuple[NDArray[np.float16], NDArray[np.bool_], NDArray[np.float32]]  # features, contacts, weights


def pages(shards: Sequence[Shard], non_contacts_per_residue: int | None, pairs: slice = ALL_PAIRS) -> Iterator[Page]:
    """These `pairs` of each shard, after negative sampling. The same pages at every call, as XGBoost requires."""
    waiting: list[Page] = []
    for shard in shards:
        contacts, _, length = shard.labels()
        rate = min(1.0, (non_contacts_per_residue or np.inf) * length / max(1, int(np.sum(~contacts))))
        sampled = np.flatnonzero(contacts | (np.random.default_rng(length).random(len(contacts)) < rate))
        kept = np.zeros(len(contacts), bool)
        kept[sampled[pairs]] = True
        weights = np.where(contacts, 1, 1 / rate).astype(np.float32)
        for rows, features in shard.blocks():
            if kept[rows].any():
                waiting.append((features[kept[rows]], contacts[rows][kept[rows]], weights[rows][kept[rows]]))
            if sum(page[0].size for page in waiting) >= _PAGE_VALUES:
                yield _join(waiting)
    if waiting:
        yield _join(waiting)


def _join(waiting: list[Page]) -> Page:
    features, contacts, weights = map(np.concatenate, zip(*waiting, strict=True))
    waiting.clear()
    return features, contacts, weights


class PageIterator(xgboost.DataIter):
    """With `residual`, the first feature is a log-odds that the trees start from."""

    def __init__(
        self, source: Callable[[], Iterator[Page]], cache: Path, device: torch.device, residual: bool = False
    ) -> None:
        self.source, self.device, self.residual = source, device, residual
        self.pages = source()
        # A GPU that reads its pages from disk is slower than a CPU. In host memory they take about a byte a value.
        super().__init__(cache_prefix=str(cache), on_host=device.type == "cuda")

    def next(self, input_data: Callable[..., None]) -> bool:
        page = next(self.pages, None)
        if page is None:
            return False
        features, contacts, weights = page
        arrays: dict[str, Any] = {"data": features, "label": contacts, "weight": weights}
        if self.residual:
            arrays["base_margin"] = features[:, 0].astype(np.float32)
        if self.device.type == "cuda":
            import cupy  # XGBoost's external memory on a GPU takes CuPy arrays only

            with cupy.cuda.Device(self.device.index):
                arrays = {name: cupy.asarray(array, dtype=cupy.float32) for name, array in arrays.items()}
        input_data(**arrays)
        return True

    def reset(self) -> None:
        self.pages = self.source()
