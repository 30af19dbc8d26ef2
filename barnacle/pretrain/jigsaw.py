"""Jigsaw: name the order into which a row's parts were shuffled."""

from functools import cache
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from barnacle.pretrain.config import JigsawConfig
from barnacle.pretrain.sample import IGNORED, Sample
from barnacle.rna.alignment import renumbered_partners
from barnacle.rna.alphabet import DELIMITER


@cache
def orders(parts: int, count: int) -> NDArray[np.int64]:
    """[count, parts]: the identity, then greedily the orders that differ most from all before them."""
    every = np.array(list(permutations(range(parts))))
    chosen, nearest = [0], np.full(len(every), parts)
    while len(chosen) < count:
        nearest = np.minimum(nearest, np.count_nonzero(every != every[chosen[-1]], axis=1))
        chosen.append(int(nearest.argmax()))
    return every[chosen]


def corrupt(sample: Sample, config: JigsawConfig, rng: np.random.Generator) -> None:
    """Equal parts, each with a delimiter before and after it. Columns that are left over stay at the end."""
    (depth, length), parts = sample.tokens.shape, config.parts
    size = length // parts
    if not size:
        sample.label_rows("jigsaw", IGNORED)
        return
    labels = rng.integers(config.permutations, size=depth if config.scope == "row" else 1)
    # The column that each new position takes; `length` is a spare one for the delimiters.
    moved = orders(parts, config.permutations)[labels][..., None] * size + np.arange(size)
    moved = np.pad(moved, ((0, 0), (0, 0), (1, 0)), constant_values=length).reshape(len(labels), -1)
    rest = np.append(length, np.arange(parts * size, length))
    sources = np.concatenate([moved, np.broadcast_to(rest, (len(labels), len(rest)))], axis=1)

    def shuffled(values: NDArray, delimiter: int) -> NDArray:
        return np.take_along_axis(np.pad(values, ((0, 0), (0, 1)), constant_values=delimiter), sources, axis=1)

    sample.tokens = shuffled(sample.tokens, DELIMITER)
    for task, earlier in sample.labels.items():
        sample.labels[task] = np.concatenate([earlier[:, :1], shuffled(earlier[:, 1:], IGNORED)], axis=1)
    if sample.partners is not None:  # they follow the first row
        sample.partners = renumbered_partners(sample.partners, sources[0])
    sample.label_rows("jigsaw", labels)
