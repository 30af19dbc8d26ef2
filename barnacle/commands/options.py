"""Options and habits that several commands share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import tyro

if TYPE_CHECKING:
    from barnacle.hardware.runner import Runner
    from barnacle_kernels import Backend


@dataclass(frozen=True)
class Hardware:
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto is a GPU where one works, and the CPU for what does not fit on it."""
    backend: Literal["auto", "triton", "torch"] = "auto"
    """The attention operators: auto is the Triton kernels on a GPU where they work, and else PyTorch."""

    def runner[Model](self, load: "Callable[[str, Backend], Model]") -> "Runner[Model]":
        """`load(device, backend)` gives the model. All work with it goes through the runner."""
        from barnacle.hardware.runner import Runner, targets

        return Runner(load, targets(self.device, self.backend))


HardwareOptions = Annotated[Hardware, tyro.conf.arg(name="")]
ANY_HARDWARE = Hardware()


def unused_name(name: str, taken: set[str], fallbacks: Iterable[str] = ()) -> str:
    """Add to `taken` a name that it lacks, even on a file system that ignores case."""
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
    chosen = next(each for each in (name, *fallbacks, *numbered) if each.casefold() not in taken)
    taken.add(chosen.casefold())
    return chosen
