"""Whether this installation can use the machine's GPUs and, if not, which one would."""

import os
import warnings
from typing import NamedTuple

import pynvml
import torch

_CUDA_12 = "the CUDA 12 build (make image-cuda12, or torch 2.14 from https://download.pytorch.org/whl/cu126)"
_CUDA_13 = "the CUDA 13 build (make image, or torch from PyPI)"
# The compute capabilities that torch's builds for CUDA 12.6 and CUDA 13 have code for.
_NEWEST_FOR_CUDA_12 = (9, 0)
_OLDEST_FOR_CUDA_13 = (7, 5)


class Driver(NamedTuple):
    """What NVIDIA's driver reports, whatever torch makes of it."""

    version: str
    cuda: tuple[int, int]  # the newest CUDA that it supports
    card: str
    capability: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.card} with driver {self.version} (up to CUDA {self.cuda[0]}.{self.cuda[1]})"

    @property
    def builds(self) -> dict[int, str]:
        """The builds that fit, by CUDA's major version. A driver runs every minor version of its own major one."""
        fits_13 = self.cuda >= (13, 0) and self.capability >= _OLDEST_FOR_CUDA_13
        fits_12 = self.cuda >= (12, 0) and self.capability <= _NEWEST_FOR_CUDA_12
        return {major: build for major, build, fits in ((13, _CUDA_13, fits_13), (12, _CUDA_12, fits_12)) if fits}


def find_driver() -> Driver | None:
    try:
        pynvml.nvmlInit()
        cuda, card = pynvml.nvmlSystemGetCudaDriverVersion(), pynvml.nvmlDeviceGetHandleByIndex(0)
        return Driver(
            pynvml.nvmlSystemGetDriverVersion(),
            (cuda // 1000, cuda % 1000 // 10),
            pynvml.nvmlDeviceGetName(card),
            tuple(pynvml.nvmlDeviceGetCudaComputeCapability(card)),
        )
    except pynvml.NVMLError:
        return None


def why_unusable(device: torch.device | str = "cuda") -> str | None:
    """One line with the cause and the cure, or None if torch can compute on this GPU."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own run to a page, and name no build of ours
            torch.ones(1, device=device).add(1).item()
    except (AssertionError, RuntimeError) as error:  # a CPU build asserts
        return explain(find_driver(), torch.__version__, torch.version.cuda, first_line(error))
    return None


def explain(driver: Driver | None, version: str, built_for: str | None, error: str) -> str:
    """Why torch `version`, built for this CUDA or for none, gave this error."""
    build = f"torch {version} is built for CUDA {built_for}" if built_for else f"torch {version} is built for CPUs only"
    if driver is None:
        hint = "; apptainer needs --nv to bring the host's" if os.environ.get("APPTAINER_CONTAINER") else ""
        return f"no NVIDIA driver with a GPU is in reach{hint}, and {build}"
    if built_for and int(built_for.split(".")[0]) in driver.builds:
        hidden = " (CUDA_VISIBLE_DEVICES is empty)" if os.environ.get("CUDA_VISIBLE_DEVICES") == "" else ""
        return f"{build}, which fits this {driver}, yet it fails{hidden}: {error}"
    cure = next((f"use {build}" for build in driver.builds.values()), "no build fits until the driver is updated")
    return f"{build}, which does not fit this {driver}; {cure}"


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
