import json
import sys
import time
from contextlib import suppress

import psutil
import pytest
from support import environment, python, wait_for

from launch.gpu_check import Step, list_steps, run_steps


def make_step(name, code, expected_output=""):
    return Step(name, [["timeit", "--number=1", "--repeat=1", code]], expected_output)


def read_statuses(directory):
    steps = json.loads((directory / "summary.json").read_text())["steps"]
    return {name: result["status"] for name, result in steps.items()}


@pytest.mark.parametrize(
    "failing", [make_step("first", "1 / 0"), make_step("first", "print('on the CPU')", "on the GPU")]
)
def test_a_failed_step_fails_the_check_after_the_later_steps_have_run(tmp_path, failing):
    reads_summary = make_step("second", f"print(open({str(tmp_path / 'summary.json')!r}).read())", '"failed"')
    assert run_steps([failing, reads_summary], tmp_path, 60, {}) == 1
    assert read_statuses(tmp_path) == {"first": "failed", "second": "passed"}


def test_the_time_budget_kills_a_step_with_its_children_and_skips_the_rest(tmp_path, monkeypatch):
    pid_file = tmp_path / "pid"
    child = f"import os, time; open({str(pid_file)!r}, 'w').write(str(os.getpid())); time.sleep(600)"
    step = make_step("slow", f"import subprocess; subprocess.run([{sys.executable!r}, '-c', {child!r}])")
    monotonic = time.monotonic

    def expire_once_started():  # the budget ends when the child is running, however busy the machine is
        return monotonic() + 1000 * bool(pid_file.exists() and pid_file.read_text())

    monkeypatch.setattr("subprocess._time", expire_once_started)
    monkeypatch.setattr(time, "monotonic", expire_once_started)
    assert run_steps([step, make_step("later", "pass")], tmp_path, 500, {}) == 2
    monkeypatch.undo()
    assert read_statuses(tmp_path) == {"slow": "timed out", "later": "not run"}
    wait_for(lambda: not is_running(int(pid_file.read_text())))


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def test_the_steps_are_ordered_by_value(tmp_path):
    names = [step.name for step in list_steps(tmp_path, tmp_path, on_cpu=False, kernels_only=False)]
    assert names[:7] == ["compilation", "operators", "pretraining", "paper-profile", "boosting", "prediction", "tests"]


def test_the_smoke_test_on_a_cpu_saves_every_result(tmp_path):
    steps = ["compilation", "operators", "pretraining", "boosting", "prediction", "tests"]
    python("-m", "launch.gpu_check", "--cpu", "--out", tmp_path, "--steps", *steps, env=environment(), timeout=900)
    assert read_statuses(tmp_path) == dict.fromkeys(steps, "passed")
    for pattern in ("kernels.json", "tests.xml", "*/pretraining/profile/kernels.txt", "*/prediction/*.contacts.tsv"):
        assert list(tmp_path.glob(pattern)), pattern
