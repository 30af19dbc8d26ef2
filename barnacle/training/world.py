"""The ranks of a job, and what they tell one another."""

import ctypes
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from barnacle.training.rendezvous import meet

# A rank that dies breaks its connections at once; this is for one that freezes.
_COLLECTIVE_TIMEOUT = timedelta(minutes=10)
_HOST_TIMEOUT = timedelta(hours=1)  # long enough for the leader to tokenise a corpus


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    hosts: "dist.ProcessGroup | None" = None  # gloo, so that agreeing on a number never waits for a GPU

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def leader_host(self) -> str:
        """An address of rank 0 that every rank can reach."""
        return os.environ["MASTER_ADDR"]

    def sum(self, values: Sequence[float]) -> list[float]:
        if self.size == 1:
            return list(values)
        total = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(total, group=self.hosts)
        return total.tolist()

    def gather[Value](self, value: Value) -> list[Value]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.hosts)
        return values

    def wait(self) -> None:
        self.sum([0])


def local_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


def _keep_freed_memory() -> None:
    """glibc would hand freed tensors back to the system. Faulting them in again costs a tenth of a CPU's step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # the names of malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


@contextmanager
def join_world() -> Iterator[World]:
    """Join the ranks that torch.distributed's environment variables describe, or stand alone."""
    device = local_device()
    _keep_freed_memory()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(device)
        return
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = meet(rank, size, _COLLECTIVE_TIMEOUT)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, timeout=_COLLECTIVE_TIMEOUT, world_size=size, rank=rank)
    hosts = dist.new_group(backend="gloo", timeout=_HOST_TIMEOUT)
    assert isinstance(hosts, dist.ProcessGroup)  # all ranks are in it
    yield World(device, dist.get_rank(), dist.get_world_size(), hosts)
    dist.destroy_process_group()  # not after an error: it could wait for ranks that wait for this one
