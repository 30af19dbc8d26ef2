"""A small, lossy record of the sequences that a model was trained on, from which their relatives can be told."""

import base64
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from barnacle.rna.stretches import Stretches


@dataclass(frozen=True)
class Sketch:
    """The slots of a table into which some hashes of stretches fell."""

    slots: int
    steps: str  # from each filled slot to the next: uint32 by byte planes, deflated, in base64

    @classmethod
    def of(cls, hashes: Iterable[NDArray[np.uint64]], false_rate: float) -> Self:
        """A stretch that was not given is found at the `false_rate`."""
        unique = np.unique(np.concatenate([np.zeros(0, np.uint64), *hashes]))
        slots = 1 + round(len(unique) / false_rate)
        steps = np.diff(np.unique(unique % slots).astype(np.int64), prepend=0).astype("<u4")
        planes = steps.view(np.uint8).reshape(-1, 4).T.tobytes()
        return cls(slots, base64.b64encode(zlib.compress(planes)).decode())

    @cached_property
    def _filled(self) -> Stretches:
        planes = np.frombuffer(zlib.decompress(base64.b64decode(self.steps)), np.uint8).reshape(4, -1)
        return Stretches([planes.T.copy().view("<u4").cumsum(dtype=np.uint64)])

    def holds(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        return self._filled.holds(hashes % self.slots)
