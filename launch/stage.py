"""A piece of work that a launcher can start, and what each of its processes does around it."""

import os
import pkgutil
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from barnacle.errors import InputError, Interrupted, describe
from barnacle.training import energy, run_folder
from barnacle.training.config import Runtime

if TYPE_CHECKING:
    from barnacle.training.context import Context


class Pruned(Exception):
    """A sweep has given up on this trial."""


@dataclass(frozen=True)
class Needs:
    """The most that a stage asks of a cluster. It never gets more than the site allows; None is that limit."""

    gpu: bool = True  # one for each rank
    minutes: int | None = None  # a stage that saves when asked to is requeued at this limit; any other fails there
    gigabytes: int | None = None  # for each rank
    cpus: int | None = None  # for each rank

    @classmethod
    def of_training(cls, steps: int) -> Self:
        """A short run should not queue as a long one: an hour to start, and a generous six seconds a step."""
        return cls(minutes=60 + steps // 10)


SUMMARY = Needs(gpu=False, minutes=20, gigabytes=4, cpus=1)  # of a stage that only gathers results


@dataclass(frozen=True)
class Stage:
    """It holds only settings, and imports its function late, so that submitting it needs no torch."""

    name: str
    function: str  # module:name of function(config, folder, context), which returns the results
    config: Any
    folder: Path
    distributed: bool = True  # on all nodes and GPUs, or in one process
    cpu_ranks: int = 1  # the most ranks that pay on a machine without GPUs
    parts: int | None = None  # the size of a job array, whose parts share the folder
    parallel: int | None = None  # parts at a time
    parts_per_gpu: int = 1  # on one machine
    after_failure: bool = False  # whether it runs even when the stage before it failed
    needs: Needs = Needs()
    done_parts: frozenset[int] = frozenset()  # need not be started again

    @property
    def waiting_parts(self) -> list[int]:
        return [part for part in range(self.parts or 0) if part not in self.done_parts]

    def run(self, context: "Context") -> Any:
        """A stage without parts writes its folder's result, so it must be the last to work in that folder."""
        function = pkgutil.resolve_name(self.function)
        owns_folder = context.world.leads and self.parts is None
        part = context.part if self.parts else None
        with run_folder.sole_writer(self.folder, part) if context.world.leads else nullcontext():
            if owns_folder:
                run_folder.begin(self.folder)
            context.world.wait()  # no rank works in a folder that is someone else's
            with recording_errors(self.folder, context.should_stop), energy.metering(self.folder, _counters(context)):
                result = function(self.config, self.folder, context)
            if owns_folder:
                used = energy.watt_hours(self.folder)
                spent = {"energy_wh": sum(used.values()) if used else None, "energy_from": list(used)}
                run_folder.finish(self.folder, (result or {}) | spent)
        return result

    def run_whole(self, context: "Context") -> Any:
        """All its parts, on ranks that are there already."""
        if self.distributed:
            return self.run(context)
        world, result, stopped = context.world, None, False
        alone = replace(context, world=replace(world, rank=0, size=1), parts=self.parts or 1)
        try:
            for part in range(world.rank, alone.parts, world.size):
                result = self.run(replace(alone, part=part))
        except Interrupted:
            stopped = True
        if any(world.gather(stopped)):
            raise Interrupted
        return world.gather(result)[0]


def _counters(context: "Context") -> list[energy.Counter]:
    import torch

    device = context.world.device
    gpu = energy.nvml_counters(str(torch.cuda.get_device_properties(device).uuid)) if device.type == "cuda" else []
    return gpu + energy.rapl_counters()


@contextmanager
def recording_errors(folder: Path, stopping: Callable[[], bool]) -> Iterator[None]:
    """What breaks while a job is being stopped is no fault of the run, which will go on."""
    try:
        yield
    except (Interrupted, Pruned):
        raise
    except Exception as error:
        expected = isinstance(error, InputError | OSError)
        if not stopping():
            run_folder.record_error(folder, describe(error) if expected else traceback.format_exc())
        raise


@contextmanager
def rank_context(
    runtime: Runtime, should_stop: Callable[[], bool], threads: int, part: int, parts: int
) -> Iterator["Context"]:
    import torch

    from barnacle.training.context import Context
    from barnacle.training.world import join_world

    torch.set_num_threads(threads)
    with join_world() as world:
        yield Context(world, runtime, should_stop, part, parts)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or cores))
