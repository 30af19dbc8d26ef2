"""The environment that Slurm's commands receive, recorded by mocks of them."""

import os
import subprocess

from barnacle.training.run_folder import SUBMISSION_FOLDER
from launch.pretrain import COMMAND
from launch.scripts import SUBMISSION_SCRIPT
from launch.slurm import require_no_jobs

INHERITED = {"SLURM_CONF": "/etc/my slurm.conf", "SBATCH_ACCOUNT": "project", "MY_SLURM_OPTION": "1"}
CLEARED = {"SLURM_MEM_PER_CPU": "1024", "SLURM_ARRAY_JOB_ID": "5", "SLURM_CLUSTERS": "other", "SLURM_JOB_NAME": ""}


def test_slurm_conf_is_the_only_slurm_variable_passed_on(tmp_path, monkeypatch):
    for program, output in {"sbatch": "7", "squeue": ""}.items():
        (tmp_path / program).write_text(f'#!/bin/sh\nenv > "$0.env"\necho {output}\n')
        (tmp_path / program).chmod(0o755)
    for name, value in (INHERITED | CLEARED | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}).items():
        monkeypatch.setenv(name, value)

    def assert_environment(program):
        lines = (tmp_path / f"{program}.env").read_text().splitlines()
        (tmp_path / f"{program}.env").unlink()
        assert {f"{name}={value}" for name, value in INHERITED.items()} <= set(lines)
        assert [line for line in lines if line.startswith("SLURM_")] == ["SLURM_CONF=/etc/my slurm.conf"]

    COMMAND.main(["--preset", "debug", "--site", "cpu", "--out", str(tmp_path / "run")])
    assert_environment("sbatch")
    require_no_jobs(tmp_path / "run")
    assert_environment("squeue")
    subprocess.run(["bash", tmp_path / "run" / SUBMISSION_FOLDER / SUBMISSION_SCRIPT], check=True)
    assert_environment("sbatch")
    assert_environment("squeue")
