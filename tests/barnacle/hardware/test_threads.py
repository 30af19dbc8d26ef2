import psutil
import pytest
import torch
from support import environment, python
from threadpoolctl import threadpool_limits

from barnacle.hardware import threads

WAIT_SETTINGS = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")


@pytest.mark.parametrize(("given", "expected"), [({}, "passive 1000"), ({"OMP_WAIT_POLICY": "active"}, "active None")])
def test_importing_the_package_shortens_waits_before_numpy_loads(given, expected):
    users = {name: value for name, value in environment().items() if name not in WAIT_SETTINGS} | given
    code = f"import barnacle, os, sys; print(*map(os.getenv, {WAIT_SETTINGS})); assert 'numpy' not in sys.modules"
    assert python("-c", code, env=users).stdout.strip() == expected


@pytest.mark.parametrize(
    ("too_late", "busy", "expected"), [(True, 100, 1), (True, 50, 2), (True, 0, 3), (False, 100, 3)]
)
def test_spinning_threads_keep_to_idle_cores(monkeypatch, too_late, busy, expected):
    monkeypatch.setattr(threads, "_too_late", too_late)
    monkeypatch.setattr(psutil, "cpu_percent", lambda **_: [busy] * 4)
    torch.get_num_threads()  # its first call sets the count
    with threadpool_limits(3):
        with threads.on_idle_cores():
            assert torch.get_num_threads() == expected
        assert torch.get_num_threads() == 3
