"""What a launcher gives to the work that it starts."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from barnacle.training.config import Runtime
from barnacle.training.world import World


@dataclass(frozen=True)
class Context:
    world: World
    runtime: Runtime
    should_stop: Callable[[], bool] = lambda: False
    part: int = 0  # of a job array
    parts: int = 1
    observe: Callable[[int, float], None] = lambda step, cost: None
    """Hears each validation's cost on every rank. A sweep raises from it to prune a trial."""
    should_save: Callable[[], bool] = lambda: False  # before the next checkpoint is due

    def vote(self, last_saved: float) -> tuple[bool, bool]:
        """Whether to stop, and whether a checkpoint is due. All ranks get the same answers."""
        due = self.should_save() or time.monotonic() - last_saved > self.runtime.checkpoint_seconds
        stop, save = self.world.sum([self.should_stop(), due])
        return bool(stop), bool(save)
