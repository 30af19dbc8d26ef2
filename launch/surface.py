"""Fit a regression and XGBoost for accessible surface area on a backbone's latent vectors, and score them."""

from dataclasses import replace
from pathlib import Path

from barnacle.surface.config import PRESETS, SurfaceConfig
from launch import defaults
from launch.command import Command
from launch.stage import Needs, Stage


def resolve(config: SurfaceConfig, rehearsal: bool) -> SurfaceConfig:
    backbone = config.backbone or defaults.backbone(rehearsal)
    return replace(config, backbone=backbone, families=config.families or defaults.families(rehearsal))


def stages(config: SurfaceConfig, folder: Path) -> list[Stage]:
    needs = Needs(minutes=240, gigabytes=32)
    return [Stage("surface", "barnacle.surface.run:fit_surface", config, folder, distributed=False, needs=needs)]


COMMAND = Command(
    "surface",
    __doc__,
    PRESETS,
    resolve,
    stages,
    common=("backbone", "families", "rounds", "seed"),
    family_lists=lambda config: config.families,
)

if __name__ == "__main__":
    COMMAND.main()
