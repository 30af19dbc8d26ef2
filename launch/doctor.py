"""Rehearse a long job on the nodes that it will use, and print one report."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import tyro

from barnacle.doctor.config import DoctorConfig
from barnacle.errors import exit_on_error, require
from barnacle.training.config import Runtime
from launch.command import launch, new_folder
from launch.placement import Placement
from launch.stage import Needs, Stage

_CONFIG, _PLACEMENT = DoctorConfig(), Placement()


def main(
    config: Annotated[DoctorConfig, tyro.conf.arg(name="")] = _CONFIG,
    placement: Annotated[Placement, tyro.conf.arg(name="")] = _PLACEMENT,
    out: Path | None = None,
) -> None:
    """Rehearse a long job on the nodes that it will use, and print one report.

    Args:
        out: A new folder for report.txt, on the file system that your runs will use. By default under runs/.
    """
    folder = (out or new_folder("doctor")).resolve()
    require(not any(folder.glob("*")), f"{folder}: it is not empty, and each rehearsal needs a folder of its own")
    stage = Stage("doctor", "barnacle.doctor.run:examine", config, folder, needs=Needs(minutes=15, gigabytes=8))
    waited_for = replace(placement, wait=placement.wait or bool(shutil.which("sbatch")))
    launch([stage], config, folder, waited_for, Runtime(), [])


if __name__ == "__main__":
    with exit_on_error():
        tyro.cli(main, prog="python -m launch.doctor")
