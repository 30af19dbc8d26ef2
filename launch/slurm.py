"""Submitting a run to Slurm, from inside or outside the image, and following it."""

import os
import pickle
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from submitit.core.utils import DelayedSubmission

from barnacle.errors import InputError, require
from barnacle.io.files import write_whole
from barnacle.training import run_folder
from barnacle.training.config import Runtime
from barnacle.training.energy import describe_energy
from launch.placement import Placement
from launch.resources import Allocation
from launch.scripts import JOBS_FILE, SUBMISSION_SCRIPT, run_scripts
from launch.site import read_site
from launch.stage import Stage
from launch.task import Task

_LONGEST_POLL = 15  # seconds


def show(stages: Sequence[Stage], allocation: Allocation) -> None:
    scripts = run_scripts(stages, allocation)
    print("\n".join(f"# ---- {allocation.folder / name}\n{text}" for name, text in scripts.items()))


def require_no_jobs(folder: Path) -> None:
    """Where squeue is out of reach, the submission script checks."""
    listing = folder / run_folder.SUBMISSION_FOLDER / JOBS_FILE
    if listing.exists() and shutil.which("squeue"):
        jobs = sorted((_queued_jobs() or set()).intersection(listing.read_text().split()))
        require(not jobs, f"{folder}: this run already has jobs in the queue: {' '.join(jobs)}")


def submit(stages: Sequence[Stage], allocation: Allocation, runtime: Runtime, wait: bool) -> None:
    folder = allocation.folder.parent
    for stage in stages:
        stage.folder.mkdir(parents=True, exist_ok=True)  # for the batch script to leave an error in
        task = Task(stage, runtime, allocation.cpus(stage), stage.needs.gpu and allocation.gpus(stage) > 0)
        write_whole(allocation.folder / f"{stage.name}.pkl", pickle.dumps(DelayedSubmission(task)))
    for name, text in run_scripts(stages, allocation).items():
        write_whole(allocation.folder / name, text.encode())

    command = ["bash", str(allocation.folder / SUBMISSION_SCRIPT)]
    if not shutil.which("sbatch"):
        print(
            "sbatch cannot be reached from here (--local trains on this machine). The job is ready; on the host, run:",
            file=sys.stderr,
        )
        print(shlex.join(command))
        require(not wait, "--wait cannot follow a job that is not yet submitted")
        return
    submission = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    if submission.returncode:
        cause = submission.stderr.strip().removeprefix("error: ")
        hint = "; describe your cluster with --site, or ask for no GPUs with --site cpu" if "sbatch" in cause else ""
        raise InputError(f"{folder}: {cause}{hint}")
    if wait:
        _follow(allocation.folder, stages)
    else:
        print(f"follow it with: {shlex.join(['barnacle', 'status', str(folder)])}")


def allocate(folder: Path, placement: Placement, inputs: Sequence[Path]) -> Allocation:
    site = read_site(placement.site)
    image = placement.image or os.environ.get("APPTAINER_CONTAINER")
    require(placement.image is None or placement.image.exists(), f"{image}: no such image")
    require(
        not set(str(folder)) & set("%\\\n'\""),
        f"{folder}: Slurm cannot log to a path with %, \\, quotes or line breaks",
    )
    binds = _binds(folder, inputs) if image else []
    for bind in binds:
        require(not set(str(bind)) & set(",:"), f"{bind}: Apptainer cannot bind a path with a comma or a colon")
    ranks = placement.ranks_per_node or max(1, site.gpus_per_node)
    require(
        not 0 < site.gpus_per_node < ranks,
        f"{ranks} ranks a node need as many GPUs, but the site has {site.gpus_per_node}",
    )
    # Jobs start the image the way that it was started here, which Apptainer does not pass on.
    inside = "APPTAINER_CONTAINER" in os.environ
    rootless = inside and Path("/proc/self/uid_map").read_text().split() != ["0", "0", str(2**32 - 1)]
    absolute = Path(image).absolute() if image else None
    logs = folder / run_folder.SUBMISSION_FOLDER
    return Allocation(logs, site, placement.nodes, ranks, placement.minutes, absolute, binds, rootless)


def _binds(run: Path, inputs: Sequence[Path]) -> list[Path]:
    """The folders of the run, of its inputs and of their links' targets, less those that lie inside another."""
    spellings = {spelling for path in inputs for spelling in (Path(os.path.normpath(path)), path.resolve())}
    if "APPTAINER_CONTAINER" in os.environ:  # the shipped models are the image's own
        spellings = {path for path in spellings if not path.is_relative_to(sys.prefix)}
    every = {run, *(path if path.is_dir() else path.parent for path in spellings if path.exists())}
    return sorted(folder for folder in every if every.isdisjoint(folder.parents))


def _queued_jobs() -> set[str] | None:
    """The user's. None while the controller does not answer, as when it restarts."""
    command = ["squeue", "--noheader", "--user", str(os.getuid()), "--format", "%F"]
    # As in the submission script: SLURM_CLUSTERS would point squeue at a cluster that the jobs were not submitted to.
    env = {name: value for name, value in os.environ.items() if name == "SLURM_CONF" or not name.startswith("SLURM_")}
    queue = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    return None if queue.returncode else set(queue.stdout.split())


def _follow(folder: Path, stages: Sequence[Stage]) -> None:
    """Copy the first rank's logs until the jobs have left the queue. Without accounting, only squeue knows."""
    jobs = (folder / JOBS_FILE).read_text().split()
    copied: dict[Path, int] = {}
    pause, queued = 0.5, True
    while queued:
        time.sleep(pause)
        pause = min(pause * 1.05, _LONGEST_POLL)
        queue = _queued_jobs()
        queued = queue is None or not queue.isdisjoint(jobs)
        for log in (log for job in jobs for log in sorted(folder.glob(f"{job}_*log.out"))):
            if log.name.endswith("_0_log.out"):
                with log.open("rb") as file:
                    file.seek(copied.get(log, 0))
                    sys.stderr.write(file.read().decode(errors="replace"))
                    copied[log] = file.tell()
    for stage, following in zip(stages, [*stages[1:], None], strict=True):
        error = run_folder.last_error(stage.folder)
        if error and not (following and following.after_failure):
            raise InputError(f"{stage.folder}: {stage.name} failed: {error}")
    finished = run_folder.is_finished(stages[-1].folder)
    require(finished, f"{folder.parent}: the jobs left the queue unfinished; see {folder}")
    print(f"finished: {folder.parent}; energy: {describe_energy(folder.parent)}", file=sys.stderr)
