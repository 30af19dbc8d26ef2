import os
import signal
import subprocess
import sys
from unittest.mock import Mock

import psutil
import pytest
import torch
from support import CORPUS, environment, python, wait_for

from barnacle import InputError
from barnacle.hardware import gpus
from barnacle.io.tensors import read_tensors
from barnacle.training import run_folder
from barnacle.training.state import Progress
from launch import local

DEBUG = ["--preset", "debug", "--corpus", str(CORPUS)]
# The third checkpoint is half written when the process is killed.
KILLED_WHILE_SAVING = """
import os, pathlib, signal, sys
from launch.pretrain import COMMAND
whole, sizes = pathlib.Path.write_bytes, []
def write(path, content):
    sizes.append(b"checkpoint" in content[:400])
    if sum(sizes) == 3:
        whole(path, content[: len(content) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    return whole(path, content)
pathlib.Path.write_bytes = write
COMMAND.main(sys.argv[1:])
"""


def test_a_kill_in_mid_checkpoint_is_survived(barnacle, backbone, tmp_path):
    options = [*DEBUG, "--local", "--ranks-per-node", "1", "--checkpoint-seconds", "0", "--out", str(tmp_path)]
    assert python("-c", KILLED_WHILE_SAVING, *options, check=False).returncode == -signal.SIGKILL
    assert list(tmp_path.glob(".*.partial"))
    assert "stopped" in barnacle("status", tmp_path).out
    assert (
        "resuming after step 2"
        in python("-m", "launch.pretrain", "--local", "--ranks-per-node", 1, "--out", tmp_path).stderr
    )
    assert (tmp_path / "backbone.safetensors").read_bytes() == (backbone / "backbone.safetensors").read_bytes()
    assert not list(tmp_path.glob(".*.partial"))
    assert "finished  20/20" in barnacle("status", tmp_path).out


def test_a_run_refuses_a_second_writer_stops_on_a_signal_and_resumes_on_other_ranks(barnacle, tmp_path):
    options = [*DEBUG, "--local", "--training.steps", "200", "--training.packs-per-step", "1", "--out", str(tmp_path)]
    command = [sys.executable, "-m", "launch.pretrain", *options, "--ranks-per-node", "2"]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as first:
        wait_for(lambda: run_folder.read_metrics(tmp_path))
        first.send_signal(signal.SIGTERM)
        assert "stopped and saved" in first.communicate()[1]
    with run_folder.sole_writer(tmp_path):
        assert "running" in barnacle("status", tmp_path).out
        assert "another process" in python("-m", "launch.pretrain", *options, check=False).stderr
    changed = python("-m", "launch.pretrain", *options, "--training.seed", 1, check=False)
    assert "training.seed was 0, now 1" in changed.stderr
    assert "resuming after step" in python("-m", "launch.pretrain", *options, "--ranks-per-node", 1).stderr
    assert run_folder.read_metrics(tmp_path)[-1]["step"] == 100  # its first two ranks doubled each step


def test_a_bad_corpus_gives_one_line_and_no_folder(tmp_path):
    (tmp_path / "bad.fa").write_text(">a\nMEFL\n")
    options = ["--local", "--ranks-per-node", 2, "--corpus", tmp_path / "bad.fa", "--out", tmp_path / "run"]
    done = python("-m", "launch.pretrain", *options, check=False)
    assert done.returncode == 1
    assert "protein" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("ranks", "number"), [(1, signal.SIGINT), (2, signal.SIGTERM)])
def test_a_signal_to_every_process_is_saved_through_loader_workers(tmp_path, ranks, number):
    options = [*DEBUG, "--local", "--training.steps", 10**6, "--ranks-per-node", ranks, "--loader-workers", 1]
    command = list(map(str, [sys.executable, "-m", "launch.pretrain", *options, "--out", tmp_path]))
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True, process_group=0) as job:
        wait_for(lambda: run_folder.read_metrics(tmp_path))
        os.killpg(job.pid, number)
        assert "stopped and saved" in job.communicate(timeout=100)[1]
    progress, _ = read_tensors(tmp_path / "checkpoint.safetensors", "checkpoint", Progress)
    assert progress.step == run_folder.read_metrics(tmp_path)[-1]["step"]


def test_a_killed_rank_leaves_the_new_runs_folder(tmp_path):
    options = [*DEBUG, "--local", "--training.steps", 10**6, "--ranks-per-node", 2, "--out", tmp_path / "run"]
    command = list(map(str, [sys.executable, "-m", "launch.pretrain", *options]))
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as job:
        wait_for(lambda: run_folder.read_metrics(tmp_path / "run"))
        psutil.Process(job.pid).children()[-1].kill()
        assert "a rank was killed" in job.communicate(timeout=100)[1]
    assert run_folder.read_metrics(tmp_path / "run")
    assert run_folder.last_error(tmp_path / "run")


def test_a_cuda_build_that_cannot_use_this_machines_gpus_does_not_train_on_its_cpus(monkeypatch):
    monkeypatch.setattr(gpus, "find_driver", lambda: gpus.Driver("535.104", (12, 2), "A100", (8, 0)))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError("the driver is too old")))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(InputError, match=r"driver 535\.104.*image-cuda12"):
        local.require_usable_gpus()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    local.require_usable_gpus()
