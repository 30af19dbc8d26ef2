"""What a dry run prints before the batch scripts: the size and the schedule of each model that it would train."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from barnacle.training.config import TrainingConfig
from launch.placement import Placement
from launch.stage import Stage

if TYPE_CHECKING:
    from torch import nn


class TrainingPlan(NamedTuple):
    model: "nn.Module"
    schedule: TrainingConfig | str  # text where the step count is not known before the data is read


def format_plans(preset: str, plans: Mapping[str, TrainingPlan], stages: Sequence[Stage], placement: Placement) -> str:
    """Return shell comments: the `preset`, then a line for each of the `stages` that has a plan under its name."""
    lines = [f"preset: {preset}"]
    for stage in stages:
        if stage.name not in plans:
            continue
        model, schedule = plans[stage.name]
        if isinstance(schedule, TrainingConfig):
            rank_count = placement.count_ranks(stage)
            scaled = schedule.with_packs(schedule.round_packs(rank_count))
            schedule = (
                f"{scaled.steps:,} steps of {scaled.packs_per_step} packs on {rank_count} ranks, "
                f"learning rate {scaled.learning_rate:.3g} after {scaled.warmup_steps:,} warm-up steps"
            )
        parameter_count = sum(parameter.numel() for parameter in model.parameters())
        lines.append(f"{stage.name}: {parameter_count:,} parameters, {schedule}")
    return "\n".join(f"# {line}" for line in lines)
