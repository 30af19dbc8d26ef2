"""Which sequences are trained on, and which are held out."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from barnacle.reactivity.config import DataConfig, ReactivityConfig
from barnacle.reactivity.data import profile_weights
from barnacle.reactivity.similarity import clusters
from barnacle.reactivity.store import Store

_VALIDATION_SHARE = 0.1


def clusters_of(store: Store, config: DataConfig) -> NDArray:
    return clusters(store.tokens, store.lengths, across_lengths=not config.first_version)


def usable_sequences(store: Store, config: DataConfig) -> NDArray:
    return np.flatnonzero(np.add.reduceat(profile_weights(store.index, config), store.firsts))


def split(
    store: Store, config: ReactivityConfig, find_clusters: Callable[[Store, DataConfig], NDArray] = clusters_of
) -> dict[str, NDArray]:
    """All profiles of a sequence are on one side."""
    settings, usable = config.data, usable_sequences(store, config.data)
    cluster: NDArray = np.arange(len(store))
    if settings.max_similar or (settings.split == "similarity" and not config.valid):
        cluster = find_clusters(store, settings)
    sets = {"train": usable}
    if not config.valid and settings.split == "report":
        parts = np.split(usable, [round(0.64 * len(usable)), round(0.8 * len(usable))])
        sets = dict(zip(("train", "valid", "test"), parts, strict=True))
    elif not config.valid:
        sizes = np.bincount(cluster[usable], minlength=len(store))
        small = np.flatnonzero(sizes <= max(1, _VALIDATION_SHARE * len(usable) / 2))  # one must not be the whole set
        wanted = sizes[small].cumsum() - sizes[small] < _VALIDATION_SHARE * len(usable)
        held = np.isin(cluster[usable], small[wanted])
        sets = {"train": usable[~held], "valid": usable[held]}
    training = sets["train"][store.lengths[sets["train"]] <= (settings.max_length or np.inf)]
    if settings.max_similar:
        order = np.argsort(cluster[training], kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(cluster[training][order], cluster[training][order])
        training = np.sort(training[order[rank < settings.max_similar]])
    return sets | {"train": training}


def damped_visits(cluster: NDArray, size: int) -> NDArray[np.float64]:
    """Each sequence's odds of being drawn in an epoch, from its cluster's number."""
    return np.sqrt(size / np.bincount(cluster)[cluster]).clip(max=1)
