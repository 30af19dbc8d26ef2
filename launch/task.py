"""What each of a Slurm job's tasks runs."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from pathlib import Path

from barnacle.display import say
from barnacle.errors import InputError, Interrupted, exit_on_error
from barnacle.training.config import Runtime
from launch.stage import Stage, rank_context, recording_errors, usable_cores

_SMALL_LIBRARY = 2**24  # bytes: the interpreter, libc and most extensions are smaller, and CUDA's libraries far larger


@dataclass(frozen=True)
class Task:
    stage: Stage
    runtime: Runtime
    threads: int
    expects_gpus: bool

    def __call__(self) -> None:
        # Gloo's threads may still be freeing tensors as the interpreter shuts down, which aborts the process and
        # would fail a finished job. So leave before that. Registered first, this runs after torch's own handlers.
        done = threading.Event()
        atexit.register(lambda: done.is_set() and os._exit(0))
        self._run()
        done.set()

    def _run(self) -> None:
        terminated = watch_for_termination()
        time_is_up, saved = Path(os.environ["BARNACLE_TIME_IS_UP"]), Path(os.environ["BARNACLE_SAVED"])
        part = int(os.environ["SLURM_ARRAY_TASK_ID"]) if self.stage.parts else 0
        threads = min(self.threads, usable_cores())

        def should_stop() -> bool:
            return terminated() or (context.world.leads and time_is_up.exists())

        with exit_on_error(), ExitStack() as stack:
            with recording_errors(self.stage.folder, terminated):
                self._prepare()
                context = stack.enter_context(
                    rank_context(self.runtime, should_stop, threads, part, self.stage.parts or 1)
                )
            if "APPTAINER_CONTAINER" in os.environ:
                context = replace(context, should_save=partial(next, _early_save()))
            world = context.world
            say(f"{self.stage.name}: rank {world.rank} of {world.size} on {world.device}, with {sys.executable}")
            try:
                self.stage.run(context)
            except Interrupted:
                saved.touch()
                say("stopped and saved")

    def _prepare(self) -> None:
        if not self.stage.needs.gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # where no cgroup hides them, they are other jobs'

        from submitit.helpers import TorchDistributedEnvironment

        from barnacle.hardware.gpus import why_unusable
        from barnacle.training.rendezvous import names_a_node
        from barnacle.training.world import local_device

        # NCCL needs to see a node's other GPUs to use NVLink.
        TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
        if not names_a_node(os.environ["MASTER_ADDR"]):
            # The batch script runs on the first node, and this is the address that its srun called from.
            os.environ["MASTER_ADDR"] = os.environ["SLURM_LAUNCH_NODE_IPADDR"]
        if self.expects_gpus and (why := why_unusable(f"cuda:{local_device().index or 0}")):
            raise InputError(f"the job holds GPUs that it cannot use: {why}. To ask for none, give --site cpu")


def watch_for_termination() -> Callable[[], bool]:
    """Whether SIGTERM has come. Under Slurm it can come twice, and the second may interrupt the first one's
    handler. So that takes no lock, as setting an Event would.
    """
    received: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    return lambda: bool(received)


def _early_save() -> Iterator[bool]:
    """Yes once, at the first step.

    Preemption also ends the process that mounts the image, and after that only pages that were read before are there.
    So read the small libraries whole, and one checkpoint then reads what saving needs of the large ones.
    """
    import psutil

    for mapped in psutil.Process().memory_maps():
        with suppress(OSError):  # the heap, or a file that is gone
            if (path := Path(mapped.path)).is_file() and path.stat().st_size < _SMALL_LIBRARY:
                path.read_bytes()
    yield True
    yield from repeat(False)
