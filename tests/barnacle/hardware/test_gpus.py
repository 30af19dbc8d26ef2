import pytest
import torch

from barnacle.hardware.gpus import Driver, explain, why_unusable

OLD_A100 = Driver("535.104.05", (12, 2), "A100", (8, 0))
NEW_A100 = Driver("580.65.06", (13, 0), "A100", (8, 0))


@pytest.mark.parametrize(
    ("driver", "built_for", "expected"),
    [
        (OLD_A100, "13.0", ["driver 535.104.05", "CUDA 13.0", "make image-cuda12"]),
        (OLD_A100, None, ["CPUs only", "make image-cuda12"]),
        (NEW_A100, None, ["driver 580.65.06", "the CUDA 13 build"]),
        (Driver("580.65.06", (13, 0), "V100", (7, 0)), "13.0", ["V100", "make image-cuda12"]),
        (Driver("580.65.06", (13, 0), "B200", (10, 0)), "12.6", ["B200", "the CUDA 13 build"]),
        (Driver("470.82.01", (11, 4), "A100", (8, 0)), "12.6", ["until the driver is updated"]),
        (OLD_A100, "12.6", ["which fits", "busy"]),
        (None, "13.0", ["no NVIDIA driver", "--nv"]),
    ],
)
def test_the_driver_and_the_build_that_fits_are_named(driver, built_for, expected, monkeypatch):
    monkeypatch.setenv("APPTAINER_CONTAINER", "barnacle.sif")
    line = explain(driver, "2.13.0", built_for, "the device is busy")
    assert [words for words in expected if words not in line] == []


def test_this_machine_has_a_reason_unless_it_has_a_gpu():
    assert (why_unusable() is None) == torch.cuda.is_available()
