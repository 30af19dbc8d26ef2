"""Running stages on this machine: a rank for each GPU, or ranks that share the cores.

torch's elastic launcher does not fit here: it answers SIGINT and SIGTERM by ending its workers, where ours must save
first, and it starts new interpreters for each call, where an array has dozens of parts that take seconds each.
"""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from barnacle.display import say
from barnacle.errors import InputError, Interrupted
from barnacle.training.config import Runtime
from barnacle.training.run_folder import record_error
from barnacle.training.signals import STOP_SIGNALS, stop_signals_blocked
from launch.placement import Placement
from launch.stage import Stage, rank_context, usable_cores


class RankKilled(InputError):
    """A run that was under way has lost a process."""


class _Processes(ExitStack):
    """A process for each rank. The signals that stop a run do not end them, but leave its stop file."""

    def __init__(self, ranks: int, stop_file: Path) -> None:
        super().__init__()
        spawn = multiprocessing.get_context("spawn")
        pools = (ProcessPoolExecutor(1, spawn, _touch_on_signals, (stop_file,)) for _ in range(ranks))
        self.pools = list(map(self.enter_context, pools))
        with stop_signals_blocked():
            self.pids = [pool.submit(os.getpid) for pool in self.pools]

    def run(self, function: Callable[[int], None]) -> None:
        futures = [pool.submit(function, rank) for rank, pool in enumerate(self.pools)]
        done, waiting = wait(futures, return_when=FIRST_EXCEPTION)
        for future, pid in zip(futures, self.pids, strict=True):
            if future in waiting:  # it would wait for the failed rank for ever
                with suppress(BrokenProcessPool, ProcessLookupError):
                    os.kill(pid.result(), signal.SIGKILL)
        # A rank that loses a peer raises too, which says less than the peer's own end.
        causes = [future for future in done if isinstance(future.exception(), InputError | BrokenProcessPool)]
        for future in (*causes, *done):
            future.result()


@dataclass(frozen=True)
class _Group:
    """The ranks that work together on a stage, or on one of its parts."""

    stage: Stage
    runtime: Runtime
    stop_file: Path
    ranks: int
    threads: int
    part: int = 0
    first_gpu: int = 0

    def run_here(self) -> None:
        if self.ranks == 1 and self._should_stop():
            raise Interrupted
        with rank_context(self.runtime, self._should_stop, self.threads, self.part, self.stage.parts or 1) as context:
            self.stage.run(context)

    def run_in(self, processes: "_Processes") -> None:
        rendezvous = self.stop_file.with_name(uuid4().hex)
        try:
            processes.run(partial(self._run_rank, rendezvous=rendezvous))
        except BrokenProcessPool:
            cause = "a rank was killed, perhaps for lack of memory"
            record_error(self.stage.folder, cause)
            raise RankKilled(f"{self.stage.folder}: {cause}") from None

    def _run_rank(self, rank: int, rendezvous: Path) -> None:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(self.first_gpu + rank), WORLD_SIZE=str(self.ranks))
        # Ranks meet through a file and talk on loopback, so nothing listens on the network.
        os.environ.update(BARNACLE_RENDEZVOUS=rendezvous.as_uri(), MASTER_ADDR="127.0.0.1")
        if not self.stage.needs.gpu:  # or each of many processes would hold some of a card's memory
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        try:
            self.run_here()
        finally:
            if _orphaned():
                os._exit(1)

    def _should_stop(self) -> bool:
        return self.stop_file.exists() or _orphaned()


def require_usable_gpus() -> None:
    """With a CUDA build that cannot use this machine's GPUs, a run would take days on its CPUs instead."""
    import torch

    from barnacle.hardware.gpus import find_driver, why_unusable

    wanted = torch.version.cuda and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    if wanted and find_driver() and not torch.cuda.is_available():
        raise InputError(f"{why_unusable()}. To train on the CPUs, set CUDA_VISIBLE_DEVICES to nothing")


def run_locally(stages: Sequence[Stage], runtime: Runtime, placement: Placement) -> None:
    gpus, cores, ranks = placement.count_gpus(), usable_cores(), placement.ranks_per_node
    with TemporaryDirectory() as scratch, _stopping_on_signals(Path(scratch, "stop")) as stop_file:
        for index, stage in enumerate(stages):
            if stop_file.exists():
                raise Interrupted
            if stage.parts:
                tolerant = index + 1 < len(stages) and stages[index + 1].after_failure
                _run_parts(stage, runtime, stop_file, (ranks or 1) if stage.distributed else 1, gpus, tolerant)
                continue
            count = placement.count_ranks(stage)
            group = _Group(stage, runtime, stop_file, count, max(1, cores // count))
            if count == 1:
                group.run_here()
                continue
            with _Processes(count, stop_file) as processes:
                group.run_in(processes)


def _run_parts(stage: Stage, runtime: Runtime, stop_file: Path, ranks: int, gpus: int, tolerant: bool) -> None:
    assert stage.parts
    room = gpus * stage.parts_per_gpu if gpus and stage.needs.gpu else usable_cores()
    slots = max(1, min(stage.parallel or stage.parts, len(stage.waiting_parts), room // ranks))
    threads = max(1, usable_cores() // (slots * ranks))
    if not tolerant and slots == ranks == 1:
        for part in stage.waiting_parts:
            _Group(stage, runtime, stop_file, 1, threads, part).run_here()
        return
    waiting = iter(stage.waiting_parts)

    def serve(slot: int) -> None:
        """A slot keeps its processes from part to part, unless one fails."""
        processes = _Processes(ranks, stop_file)
        try:
            for part in waiting:
                try:
                    _Group(stage, runtime, stop_file, ranks, threads, part, slot * ranks).run_in(processes)
                except Exception as error:
                    if isinstance(error, Interrupted) or not tolerant:
                        list(waiting)  # the other slots take no more
                        raise
                    say(f"{stage.name} {part} failed: {error}")
                    processes.close()
                    processes = _Processes(ranks, stop_file)
        finally:
            processes.close()

    with ThreadPoolExecutor(slots) as pool:
        list(pool.map(serve, range(slots)))


@contextmanager
def _stopping_on_signals(stop_file: Path) -> Iterator[Path]:
    """The first Ctrl-C asks the work to save and stop; the second ends it at once."""
    asked = False

    def on_signal(*_: object) -> None:
        nonlocal asked
        if asked:
            for child in multiprocessing.active_children():
                child.kill()
            raise KeyboardInterrupt
        asked = True
        stop_file.touch()

    previous = {number: signal.signal(number, on_signal) for number in STOP_SIGNALS}
    try:
        yield stop_file
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _touch_on_signals(stop_file: Path) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop_file.touch())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _orphaned() -> bool:
    parent = multiprocessing.parent_process()
    return parent is not None and not parent.is_alive()
