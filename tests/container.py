"""The Apptainer image that .ci/run builds concurrently with the tests."""

import os
from pathlib import Path

import pytest
from support import run

IMAGE = os.environ.get("BARNACLE_TEST_IMAGE")
needs_image = pytest.mark.skipif(not IMAGE, reason="needs the image that .ci/run builds")


def wait_for_image():
    """Return the path of the image once its build, which holds IMAGE.lock, has ended."""
    run("flock", "--shared", f"{IMAGE}.lock", "true", timeout=1800)
    assert Path(IMAGE).exists(), f"{IMAGE} does not exist: its build failed"
    return IMAGE
