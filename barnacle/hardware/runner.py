"""Predicting on the fastest hardware that works: the Triton kernels, PyTorch on the GPU, or the CPU."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import torch

from barnacle.display import say
from barnacle.errors import InputError, require
from barnacle.hardware.gpus import find_driver, first_line, why_unusable
from barnacle_kernels import Backend


class Target(NamedTuple):
    device: str
    backend: Backend

    def __str__(self) -> str:
        if self.device == "cpu":
            return "the CPU"
        return "the GPU without the Triton kernels" if self.backend == "torch" else "the GPU"


def targets(device: Literal["auto", "cpu", "cuda"], backend: Backend) -> list[Target]:
    """What these options allow on this machine, fastest first. Only what is `auto` may give way."""
    if backend == "triton" and os.environ.get("TRITON_INTERPRET") != "1":
        reason = why_unusable() if device != "cpu" else "--device is cpu"
        require(not reason, f"--backend triton needs an NVIDIA GPU, but {reason}")
    cpu = [Target("cpu", backend)]
    if device == "cpu" or (device == "auto" and not _gpu_is_offered()):
        return cpu
    if reason := why_unusable():
        require(device == "auto", f"--device cuda, but {reason}")
        say(f"using the CPU: {reason}")
        return cpu
    backends: list[Backend] = ["auto", "torch"] if backend == "auto" else [backend]
    return [Target("cuda", each) for each in backends] + (cpu if device == "auto" and backend != "triton" else [])


def _gpu_is_offered() -> bool:
    """Who installs torch's CPU build, or hides the GPUs, needs no word about them."""
    with warnings.catch_warnings(action="ignore"):  # of an old driver, which why_unusable puts in one line
        if torch.cuda.is_available():
            return True
    return bool(torch.version.cuda and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and find_driver())


class Runner[Model]:
    """A model that moves down a list of targets when work fails on one, and says so in a line.

    The work may thus be started again, so it should compute and leave the writing to the caller. A target that is
    short of memory is tried again for the next input. One that fails otherwise, as Triton does without a C compiler,
    is dropped. A fault of our own fails on the last target too, and is raised there.
    """

    def __init__(self, load: Callable[[str, Backend], Model], targets: Sequence[Target]) -> None:
        self._load, self._targets = load, list(targets)
        self._loaded: dict[Target, Model] = {}
        self.model = self.run(lambda model: model)  # for its settings; a bad file is named before any work

    def run[Result](self, work: Callable[[Model], Result]) -> Result:
        [result] = self.stream(lambda model, once: (work(model) for _ in once), [None])
        return result

    def stream[Item, Result](
        self, work: Callable[[Model, Iterator[Item]], Iterable[Result]], items: Iterable[Item]
    ) -> Iterator[Result]:
        """`work` gives one result for each item, in order, and may read ahead. It goes on where it failed."""
        queue, remaining = _Unanswered(items), list(self._targets)
        while True:
            target = remaining.pop(0)
            try:
                if target not in self._loaded:
                    self._loaded[target] = self._load(*target)
                for result in work(self._loaded[target], iter(queue)):
                    queue.taken.popleft()
                    yield result
                return
            except Exception as error:
                if isinstance(error, InputError) or queue.broken or target.device == "cpu":
                    raise
                if _is_out_of_memory(error):
                    cause = "the GPU has too little free memory"
                    remaining = [each for each in remaining if each.device == "cpu"]
                    require(remaining, f"{cause}; try --device cpu")
                elif remaining:
                    cause = f"it failed on {target} ({first_line(error)})"
                    self._targets.remove(target)
                    self._loaded.pop(target, None)
                else:
                    raise
                say(f"using {remaining[0]}: {cause}")


class _Unanswered[Item]:
    """Items that can be read again from the first one whose result has not come."""

    def __init__(self, items: Iterable[Item]) -> None:
        self.items, self.taken, self.broken = iter(items), deque[Item](), False

    def __iter__(self) -> Iterator[Item]:
        yield from list(self.taken)
        try:
            for item in self.items:
                self.taken.append(item)
                yield item
        except Exception:
            self.broken = True  # going on elsewhere would drop the rest of the input in silence
            raise


def _is_out_of_memory(error: Exception) -> bool:
    """CUDA itself, cuBLAS and cuDNN allocate behind torch's back, and fail with a plain RuntimeError."""
    marks = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(mark in str(error) for mark in marks)
