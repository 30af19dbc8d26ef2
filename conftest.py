"""Settings that must be made before torch and Triton are imported."""

import os
import tempfile

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run side by side
_home = tempfile.TemporaryDirectory(prefix="barnacle-tests-")  # in place of the user's own data and cache
os.environ.update(XDG_DATA_HOME=f"{_home.name}/data", BARNACLE_CACHE=f"{_home.name}/cache")

import torch  # noqa: E402
from hypothesis import settings  # noqa: E402

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
