"""On the two-node Slurm of .ci/slurm.sh, and in the image. .ci/run provides both."""

import os
import shlex
import signal
import sys
from pathlib import Path

import polars as pl
import pytest
import torch
from container import IMAGE, needs_image, wait_for_image
from support import CORPUS, ROOT, environment, run, wait_for

from barnacle import ContactModel
from barnacle.io.tensors import read_tensors
from barnacle.training import run_folder
from barnacle.training.state import Progress

pytestmark = pytest.mark.skipif(not os.environ.get("SLURM_TEST_DIR"), reason="needs the test cluster of .ci/run")
DEBUG = ["--preset", "debug", "--corpus", CORPUS]
SALLOC = ["salloc", "--mem-per-cpu=1G"]  # exports SLURM_MEM_PER_CPU, which conflicts with the `memory` of a site


def on_cluster(*command, **options):
    """Its GPUs are stand-ins, which a job would refuse."""
    return run(ROOT / ".ci/slurm.sh", "run", *command, env=environment(BARNACLE_SITE="cpu"), **options)


def launch(name, *arguments, **options):
    return on_cluster(sys.executable, "-m", f"launch.{name}", *arguments, **options)


def jobs(folder):
    return (folder / "slurm/jobs.txt").read_text().split()


def wait_until_gone(folder):
    wait_for(lambda: not on_cluster("squeue", "--noheader", "--jobs", ",".join(jobs(folder))).stdout, 500)


def logs(folder):
    return "".join(path.read_text() for path in folder.glob("slurm/*log.out"))


def in_image(*binds):
    return ["apptainer", "exec", "--bind", ",".join(map(str, [CORPUS.parent, *binds])), wait_for_image()]


def slurm_binds():
    """What docs/cluster.md says to bind, for the image to reach Slurm."""
    programs = [f"/usr/bin/{name}" for name in ("sbatch", "squeue", "scancel")]
    libraries = [*Path("/usr/lib").glob("*/slurm-wlm"), *Path("/usr/lib").glob("*/libmunge.so.2")]
    return [*programs, *libraries, os.environ["SLURM_TEST_DIR"], "/etc/passwd"]


@needs_image
def test_the_users_command_runs_two_nodes_from_the_image(tmp_path):
    command = ["python", "-m", "launch.pretrain", *DEBUG, "--nodes", 2, "--wait"]
    done = on_cluster(*in_image(*slurm_binds(), tmp_path), *command, cwd=tmp_path)
    (folder,) = tmp_path.glob("runs/pretrain-*")
    assert "finished" in done.stderr
    assert (folder / "backbone.safetensors").exists()
    for rank in range(2):
        assert f"rank {rank} of 2 on cpu, with /opt/venv/bin/python" in logs(folder)


@needs_image
def test_a_job_past_its_time_limit_requeues_to_the_same_weights(tmp_path):
    """The image cannot reach sbatch here, so it prints the command, which the host runs inside an allocation."""
    # Slurm may send its warning up to a minute early, so a one-minute job gets it at once or within its limit.
    site = f"gpus_per_node = 0\ncpus_per_rank = 1\nmemory = '8G'\nminutes = 1\nsetup = ['. {tmp_path}/hold.sh']\n"
    (tmp_path / "site.toml").write_text(site)
    (tmp_path / "hold.sh").write_text(
        'until [ "${SLURM_RESTART_COUNT:-0}" -gt 0 ] || [ -e "$BARNACLE_TIME_IS_UP" ]; do sleep 0.1; done\n'
    )
    command = [*in_image(tmp_path), "python", "-m", "launch.pretrain", *DEBUG]
    ready = on_cluster(*command, "--site", tmp_path / "site.toml", "--out", tmp_path / "requeued")
    assert not run_folder.read_metrics(tmp_path / "requeued")
    on_cluster(*SALLOC, *shlex.split(ready.stdout))
    assert "already has jobs" in on_cluster(*shlex.split(ready.stdout), check=False).stderr
    on_cluster(*command, "--local", "--ranks-per-node", 1, "--out", tmp_path / "unbroken")
    wait_until_gone(tmp_path / "requeued")
    assert "resuming after step" in logs(tmp_path / "requeued")
    weights = [path.read_bytes() for path in tmp_path.glob("*/backbone.safetensors")]
    assert weights == [weights[0]] * 2


def test_a_preempted_job_with_loader_workers_loses_no_step(tmp_path):
    """First signalled and killed, then given a grace time. Only this job holds the first node's GPUs."""
    node, run = "127.0.0.11", tmp_path / "run"
    site = f'partition = "preemptible"\ngpus_per_node = 0\n[sbatch]\ngpus = "4"\nnodelist = "{node}"\n'
    (tmp_path / "site.toml").write_text(site)
    where = ["--site", tmp_path / "site.toml", *(["--image", wait_for_image()] if IMAGE else []), "--out", run]
    launch("pretrain", *DEBUG, "--training.steps", 10**6, "--loader-workers", 1, *where)

    def last_step():
        return max((row["step"] for row in run_folder.read_metrics(run)), default=0)

    try:
        reached = 0
        for grace in (0, 300):
            on_cluster("scontrol", "update", "PartitionName=preemptible", f"GraceTime={grace}")
            wait_for(lambda after=reached: last_step() > after + 20)
            on_cluster("srun", "--nodelist", node, "--gpus", 4, "true", timeout=200)  # it waits for the job to leave
            reached = last_step()
            assert read_tensors(run / run_folder.CHECKPOINT_FILE, "checkpoint", Progress)[0].step == reached
            assert on_cluster("squeue", "--noheader", "--jobs", *jobs(run), "--format", "%T").stdout == "PENDING\n"
        assert not run_folder.last_error(run)
    finally:
        on_cluster("scancel", *jobs(run))


def test_a_job_stops_at_once_on_gpus_that_it_cannot_use(tmp_path):
    (tmp_path / "site.toml").write_text("setup = ['export CUDA_VISIBLE_DEVICES=']\n")  # where there are real ones
    done = launch("pretrain", *DEBUG, "--site", tmp_path / "site.toml", "--wait", "--out", tmp_path, check=False)
    assert "pretrain failed: the job holds GPUs that it cannot use" in done.stderr
    assert f"torch {torch.__version__} is built for" in done.stderr
    assert not run_folder.read_metrics(tmp_path)


def test_a_dead_rank_fails_the_job(barnacle, tmp_path):
    launch("pretrain", *DEBUG, "--training.steps", 10**6, "--nodes", 2, "--out", tmp_path)
    wait_for(lambda: run_folder.read_metrics(tmp_path))
    tasks = run("pgrep", "-f", f"^{sys.executable} .*submitit.*{tmp_path}/").stdout.split()
    os.kill(int(tasks[-1]), signal.SIGKILL)
    wait_until_gone(tmp_path)
    assert " failed " in barnacle("status", tmp_path).out


def test_a_chain_of_jobs_submitted_inside_an_allocation_boosts_on_two_ranks(families, tmp_path):
    (tmp_path / "site.toml").write_text("gpus_per_node = 0\nmemory = '8G'\n")
    inputs = ["--pretrain.corpus", CORPUS, "--contacts.families", families, "--contacts.refiner.folds", 0]
    placement = ["--site", tmp_path / "site.toml", "--nodes", 2, "--wait", "--out", tmp_path / "a b"]
    on_cluster(*SALLOC, sys.executable, "-m", "launch.pipeline", "--preset", "debug", *inputs, *placement)
    assert "boost: rank 1 of 2" in logs(tmp_path / "a b")
    assert ContactModel.load(tmp_path / "a b/contacts").head.num_boosted_rounds() > 1
    assert run_folder.read_json(tmp_path / "a b/evaluation/result.json")["test"]["sets"]["all"]["top_l_micro"] > 0.6


def test_a_sweep_outlives_a_failing_trial(barnacle, tmp_path):
    (tmp_path / "grid.toml").write_text(
        f'command = "pretrain"\nparallel = 2\n[options]\npreset = "debug"\ncorpus = ["{CORPUS}"]\n'
        "[grid]\ntraining.learning-rate = [1e-5, 1e30, 1e-2]\n"
    )
    launch("sweep", "grid.toml", "--wait", cwd=tmp_path)
    folder = tmp_path / "runs/grid"
    ranking = pl.read_csv(folder / "ranking.tsv", separator="\t")
    assert ranking.select("trial", "state").rows() == [
        ("trial-002", "finished"),
        ("trial-000", "finished"),
        ("trial-001", "failed"),
    ]
    assert (folder / "ranking.png").exists()
    assert "--array=0-2%2" in (folder / "slurm/trial.sh").read_text()
    assert "trial-001: training diverged" in barnacle("status", folder).out
