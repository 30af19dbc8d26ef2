"""From a data set's plan of packs to each rank's batches, in an order that the number of ranks cannot change."""

import os
import signal
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from barnacle.training.signals import stop_signals_blocked
from barnacle.training.world import World
from barnacle_kernels import Capacity


class Inputs(Protocol):
    @property
    def used_tokens(self) -> int: ...

    def to(self, device: torch.device) -> Self: ...

    def pin_memory(self) -> Self: ...


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    labels: dict[str, Tensor]
    counts: dict[str, float]  # for each task, what its summed loss is to be divided by

    def to(self, device: torch.device) -> Self:
        labels = {name: label.to(device, non_blocking=True) for name, label in self.labels.items()}
        return replace(self, inputs=self.inputs.to(device), labels=labels)

    def pin_memory(self) -> Self:
        """DataLoader calls this, so that copies to a GPU do not hold up the host."""
        labels = {name: label.pin_memory() for name, label in self.labels.items()}
        return replace(self, inputs=self.inputs.pin_memory(), labels=labels)


class PackedData(Protocol):
    @property
    def capacity(self) -> Capacity: ...

    def plan(self, rng: np.random.Generator) -> Sequence[Any]:
        """One epoch, as a description of each pack."""

    def load(self, pack: Any, rng: np.random.Generator, capacity: Capacity | None) -> Batch:
        """Read one pack into buffers of this capacity, or of its own size."""


class Cursor(NamedTuple):
    epoch: int = 0
    pack: int = 0


class Microbatch(NamedTuple):
    """One of a rank's batches in a step."""

    batch: Batch
    seed: int  # for dropout
    counted: bool  # a rank with no pack left repeats one at no weight, since all must take every turn


class Step(NamedTuple):
    microbatches: list[Microbatch]
    following: Cursor


def fill_packs(shapes: Sequence[tuple[int, int]], capacity: Capacity, open_packs: int = 16) -> list[list[int]]:
    """Group the indices of `shapes` into packs by first fit. Keeping few packs open keeps it linear."""
    packs: list[list[int]] = []
    room: dict[int, tuple[int, int]] = {}  # tokens and pairs left in each open pack
    for index, (depth, length) in enumerate(shapes):
        tokens, pairs = depth * length, length * length
        pack = next((pack for pack, left in room.items() if tokens <= left[0] and pairs <= left[1]), len(packs))
        if pack == len(packs):
            packs.append([])
            if len(room) == open_packs:
                del room[min(room, key=room.__getitem__)]
            room[pack] = (capacity.tokens, capacity.pairs)
        packs[pack].append(index)
        room[pack] = (room[pack][0] - tokens, room[pack][1] - pairs)
        if len(packs[pack]) == capacity.families:
            del room[pack]
    return packs


@dataclass(frozen=True)
class Sampler(Dataset):
    """Every random choice follows from the seed and a pack's place, so a cursor is all that a resume needs."""

    data: PackedData
    seed: int
    rank: int
    ranks: int
    static: bool  # whether all batches take the full capacity, as compiled code wants

    def packs(self, epoch: int) -> list[tuple[Cursor, Any]]:
        plan = self.data.plan(np.random.default_rng([self.seed, epoch]))
        return [(Cursor(epoch, index), pack) for index, pack in enumerate(plan)]

    def steps(self, start: Cursor, packs_per_step: int) -> Iterator[list[tuple[Cursor, Any]]]:
        packs = islice((pack for epoch in count(start.epoch) for pack in self.packs(epoch)), start.pack, None)
        while True:
            yield list(islice(packs, packs_per_step))

    def __getitem__(self, packs: list[tuple[Cursor, Any]]) -> Step:
        microbatches = []
        for index in range(self.rank, len(packs) + -len(packs) % self.ranks, self.ranks):
            cursor, pack = packs[index % len(packs)]
            rng = np.random.default_rng([self.seed, *cursor, 1])
            batch = self.data.load(pack, rng, self.data.capacity if self.static else None)
            microbatches.append(Microbatch(batch, int(rng.integers(2**63)), index < len(packs)))
        last, _ = packs[-1]
        return Step(microbatches, Cursor(last.epoch, last.pack + 1))


def _as_it_is(step: Any) -> Step:
    return step


def training_steps(
    sampler: Sampler, start: Cursor, packs_per_step: int, workers: int, world: World
) -> Generator[Step, None, None]:
    """Endless. Closing it ends the workers.

    Slurm and a terminal signal every process of a job, and a DataLoader raises as soon as a worker dies, which would
    be before the rank has saved. So workers are born with those signals blocked, and heed only their own rank.
    """
    shielded = workers > 0 and sys.platform == "linux"  # others have no sigwaitinfo
    loader = DataLoader(
        sampler,
        batch_size=None,
        sampler=sampler.steps(start, packs_per_step),
        collate_fn=_as_it_is,
        num_workers=workers,
        multiprocessing_context="spawn" if workers else None,  # HDF5 and CUDA do not survive a fork
        pin_memory=world.device.type == "cuda",
        worker_init_fn=_heed_only_the_rank if shielded else None,
    )
    with stop_signals_blocked() if shielded else nullcontext():
        steps = iter(loader)
    yield from steps


def _heed_only_the_rank(worker: int) -> None:
    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


def validation_microbatches(sampler: Sampler) -> Iterator[Microbatch]:
    """The same batches every time."""
    packs = sampler.packs(0)
    for first in range(0, len(packs), sampler.ranks):
        yield from sampler[packs[first : first + sampler.ranks]].microbatches
