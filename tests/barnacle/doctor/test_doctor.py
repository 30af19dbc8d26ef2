import os
import sys

import pytest
from support import DEVICE, ROOT, run

from barnacle import InputError
from barnacle.doctor import checks
from barnacle.hardware.gpus import Driver
from barnacle.training import run_folder
from barnacle_kernels import norm

SMALL = ["--heads", 1, "--head-dim", 8]
CHECKS = ["software", "GPU", "attention", "InfiniBand", "all-reduce", "XGBoost", "file"]


def verdicts(report):
    return {line.split()[1]: line.split()[0] for line in report.splitlines()[1:]}


def test_a_sound_machine_passes_and_nothing_is_left(barnacle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert verdicts(barnacle("doctor", *SMALL).out) == dict.fromkeys(CHECKS + ["norm"] * (DEVICE.type == "cuda"), "ok")
    assert not list(tmp_path.iterdir())


def test_each_fault_is_named_and_the_other_checks_still_run(barnacle, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "find_driver", lambda: Driver("535.104.05", (12, 2), "A100", (8, 0)))
    monkeypatch.setattr(checks, "why_unusable", lambda _: "the driver is too old")
    monkeypatch.setattr(checks, "mismatches", lambda *_: ["output is off by 1"])
    monkeypatch.setattr(run_folder, "is_running", lambda _: False)
    done = barnacle("doctor", "--out", tmp_path, fails=True)
    assert "these checks failed: GPU, attention, file locks" in done.err
    assert "the driver is too old" in done.out
    assert verdicts(done.out)["XGBoost"] == "ok"
    assert (tmp_path / "report.txt").read_text() == done.out


def test_a_wrong_layer_norm_is_named(monkeypatch):
    assert "agrees" in checks.layer_norm(DEVICE)
    monkeypatch.setattr(norm, "norm_mismatches", lambda width, _: [f"d_x is off at {width}"])
    with pytest.raises(InputError, match="d_x is off at 32; d_x is off at 64"):
        checks.layer_norm(DEVICE)


@pytest.mark.skipif(not os.environ.get("SLURM_TEST_DIR"), reason="needs the test cluster of .ci/run")
def test_two_nodes_of_a_cluster(tmp_path):
    command = [sys.executable, "-m", "barnacle", "doctor", *SMALL, "--nodes", 2, "--site", "cpu", "--out", tmp_path]
    done = run(ROOT / ".ci/slurm.sh", "run", *command)
    report = (tmp_path / "report.txt").read_text()
    assert report.startswith("2 ranks on 127.0.0.11, 127.0.0.12\n")
    assert verdicts(report) == dict.fromkeys(CHECKS, "ok")
    assert "over 2 ranks by gloo, at " in report
    assert report.splitlines()[-1] in done.stderr
