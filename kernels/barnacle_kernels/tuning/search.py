"""The search for one size class: each kernel's candidates and grids, then the kernels against the libraries."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product, zip_longest
from time import monotonic
from typing import Any

import torch
from torch import Tensor
from triton.errors import TritonError
from triton.testing import do_bench

from barnacle_kernels import libraries, triton_path
from barnacle_kernels.call import Call
from barnacle_kernels.triton_path.candidates import GRIDS, Setting, candidates, default_setting
from barnacle_kernels.triton_path.common import clear_unused
from barnacle_kernels.triton_path.launching import compile_in_parallel
from barnacle_kernels.triton_path.schedules import Options, Schedule
from barnacle_kernels.tuning.choices import Choice, Timer

Launches = dict[str, list[Callable[[], None]]]

_MARGIN = 0.98  # a candidate must be this much quicker to win, so that noise leaves the default in place
_LIBRARY_MARGIN = 0.9  # whole calls include the host's time, which varies more


def gpu_time(work: Callable[[], object]) -> float:
    """The median in milliseconds, by CUDA events, with the L2 cache cleared before each run."""
    return do_bench(work, warmup=2, rep=10, return_mode="median")


class _RecordingSchedule(Schedule):
    """It keeps its launches, and so their buffers, to repeat those of one kernel alone."""

    launches: Launches

    def launch(self, kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
        launch = partial(super().launch, kernel, programs, *arguments, **constants)
        launch()
        if kernel is not clear_unused:  # it has no candidates
            self.launches[kernel.__name__].append(launch)


class _Problem:
    """A call's shapes with random numbers, which show a wrong result where real ones may be zero or not finite."""

    def __init__(self, projections: Sequence[Tensor], bias: Tensor | None, call: Call) -> None:
        first = projections[0]
        generator = torch.Generator(first.device).manual_seed(0)  # the caller's random numbers stay as they were

        def draw(shape: Sequence[int], dtype: torch.dtype = first.dtype) -> Tensor:
            return torch.randn(shape, generator=generator, dtype=dtype, device=first.device)

        # Copies, since autograd cannot save what was made in inference mode.
        packing = replace(call.packing, table=call.packing.table.clone())
        self.call = call._replace(packing=packing, seed=None if call.seed is None else call.seed.clone())
        self.projections = [draw(x.shape).requires_grad_() for x in projections]
        self.bias = None if bias is None else draw(bias.shape, bias.dtype).requires_grad_(call.rows)
        self.d_output = draw((len(first), *first.shape[-2:]))
        self.d_logits = (
            draw((first.shape[-2], call.packing.capacity.pairs), torch.float32) if call.keep_logits else None
        )
        self.bias_dtype = bias.dtype if bias is not None and call.rows else None

    def schedule(self, choice: Choice) -> _RecordingSchedule:
        call = self.call
        schedule = _RecordingSchedule(
            self.projections, call.packing.table, call.seed, self.bias is not None, Options.of(call)
        )
        schedule.choice, schedule.launches = choice, defaultdict(list)
        return schedule

    @torch.no_grad()
    def run_kernels(self, choice: Choice) -> tuple[list[Tensor], Launches]:
        schedule = self.schedule(choice)
        output, logits, saved = schedule.forward(self.bias)
        gradients = schedule.backward(self.d_output, self.d_logits, self.bias_dtype, saved, self.bias, output)
        return [output, logits, *gradients], schedule.launches

    def compile_candidates(self) -> None:
        """Compile every candidate of every kernel that this call launches."""
        size = self.schedule({}).size_class
        with compile_in_parallel():
            candidate_counts = {name: len(candidates(name, size)) for name in self.run_kernels({})[1]}
            for index in range(1, max(candidate_counts.values())):
                names = (name for name, count in candidate_counts.items() if index < count)
                with suppress(TritonError, RuntimeError):  # the search skips a candidate that fails
                    self.run_kernels({name: default_setting(name, size)._replace(candidate=index) for name in names})

    @torch.no_grad()
    def infer(self, attend: libraries.Attend) -> tuple[Tensor, Tensor]:
        return attend(self.projections, self.bias, self.call)

    def train(self, attend: libraries.Attend) -> list[Tensor]:
        upstream = [x for x in (self.d_output, self.d_logits) if x is not None]
        results = attend(self.projections, self.bias, self.call)[: len(upstream)]
        leaves = [x for x in (*self.projections, self.bias) if x is not None and x.requires_grad]
        return [*results, *torch.autograd.grad(results, leaves, upstream)]


@dataclass
class Search:
    choice: Choice  # filled as winners are found
    timer: Timer
    deadline: float

    def run(self, projections: Sequence[Tensor], bias: Tensor | None, call: Call) -> bool:
        """Whether it had the time and the memory to finish."""
        with (
            torch.cuda.device_of(projections[0]),
            torch.inference_mode(False),
            torch.enable_grad(),
            # Waking autograd's own thread can take longer than a call, and a model pays for it once a step.
            torch.autograd.set_multithreading_enabled(False),
            # Activation checkpointing would take the tensors that are saved here for the caller's.
            torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda tensor: tensor),
        ):
            try:
                problem = _Problem(projections, bias, call)
                problem.compile_candidates()
                finished = self._time_kernels(problem)
                self._time_libraries(problem)
            except torch.OutOfMemoryError:
                return False
        return finished

    def _time_kernels(self, problem: _Problem) -> bool:
        size = problem.schedule({}).size_class
        expected, launches = problem.run_kernels({})
        kernels = list(launches)
        best = {name: (self._time(launches[name]), default_setting(name, size)) for name in kernels}
        del launches

        def attempt(name: str, setting: Setting) -> None:
            try:
                results, launches = problem.run_kernels({name: setting})
            except (TritonError, RuntimeError) as error:  # it does not fit the card, or does not compile for it
                if isinstance(error, torch.OutOfMemoryError | torch.AcceleratorError):
                    raise
                return
            if _agrees(results, expected, f"{name} with {candidates(name, size)[setting.candidate].compiled}"):
                time = self._time(launches[name])
                if time < _MARGIN * best[name][0]:
                    best[name], self.choice[name] = (time, setting), list(setting)

        # In rounds, so that every kernel has had some turns if time runs out.
        others = [[(name, index) for index in range(1, len(candidates(name, size)))] for name in kernels]
        for name, index in (turn for turns in zip_longest(*others) for turn in turns if turn):
            if monotonic() > self.deadline:
                return False
            attempt(name, best[name][1]._replace(candidate=index))
        for name in kernels:
            winner = best[name][1]
            for programs, by_head in product(GRIDS, (0, 1)):
                if monotonic() > self.deadline:
                    return False
                if (setting := Setting(winner.candidate, programs, by_head)) != winner:
                    attempt(name, setting)
        return True

    def _time_libraries(self, problem: _Problem) -> None:
        """Whole calls, so the host's time counts too."""
        usable = {name: libraries.BACKENDS[name] for name in libraries.usable(problem.bias, problem.call)}
        if not usable:
            return
        expected = problem.train(triton_path.attend)
        times = {"triton": self._time_passes(problem, triton_path.attend)}
        for name, attend in usable.items():
            try:
                if _agrees(problem.train(attend), expected, None):
                    times[name] = self._time_passes(problem, attend)
            except torch.OutOfMemoryError:
                continue
        for purpose in ("inference", "training"):
            times["triton"][purpose] *= _LIBRARY_MARGIN
            self.choice[purpose] = min(times, key=lambda name: times[name][purpose])

    def _time_passes(self, problem: _Problem, attend: libraries.Attend) -> dict[str, float]:
        return {
            "inference": self.timer(partial(problem.infer, attend)),
            "training": self.timer(partial(problem.train, attend)),
        }

    def _time(self, launches: Sequence[Callable[[], None]]) -> float:
        return self.timer(lambda: [launch() for launch in launches])


def _agrees(results: Sequence[Tensor], expected: Sequence[Tensor], kernel: str | None) -> bool:
    """Up to rounding, as a share of each tensor's norm. A kernel that does not is worth a warning."""
    dtype = expected[0].dtype
    allowed = 1e-4 if dtype == torch.float32 else 4 * torch.finfo(dtype).eps
    norm = partial(torch.linalg.vector_norm, dtype=torch.float32)
    pairs = [(x.detach(), y.detach()) for x, y in zip(results, expected, strict=True)]
    agrees = all(bool(norm(x - y) <= allowed * norm(y)) for x, y in pairs)
    if kernel and not agrees:
        warnings.warn(f"{kernel} disagrees with the default on this card, and is left out", stacklevel=2)
    return agrees
