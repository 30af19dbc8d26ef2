"""The batch script of a stage, and the script that submits a run's stages as a chain."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from submitit import SlurmExecutor

from barnacle.training.run_folder import ERROR_FILE
from launch.resources import Allocation
from launch.stage import Stage

JOBS_FILE = "jobs.txt"
SUBMISSION_SCRIPT = "submit.sh"
_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "MPLCONFIGDIR")

# Submitit's own requeue signals every task, which also kills the process that mounts the image. So only the
# batch shell is signalled: it leaves a file, the tasks see it and save, and the shell requeues the job.
_SETUP = """\
export PATH="${{USER_PATH:-$PATH}}"  # the host's, if sbatch was called inside the image
unset APPTAINER_BIND SINGULARITY_BIND BARNACLE_RENDEZVOUS
folder={folder}
job=${{SLURM_ARRAY_JOB_ID:+${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID}}
job=${{job:-$SLURM_JOB_ID}}
export BARNACLE_TIME_IS_UP="$folder/$job.time-is-up" BARNACLE_SAVED="$folder/$job.saved"
rm -f "$BARNACLE_TIME_IS_UP" "$BARNACLE_SAVED"
trap 'touch "$BARNACLE_TIME_IS_UP"' USR2
ln -sf {name}.pkl "$folder/${{job}}_submitted.pkl"
export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK  # Slurm 22.05's srun does not inherit it"""

_TEARDOWN = """\
tasks=$!
while kill -0 "$tasks" 2>/dev/null; do wait "$tasks"; done  # a signal ends wait early
wait "$tasks"
status=$?
# Slurm does not requeue a job that ends within a preemption's grace time, whether it could save or not.
preempted() {{ scontrol show job "$job" | grep -q 'PreemptTime=[0-9]'; }}
if [ -e "$BARNACLE_SAVED" ] || {{ [ "$status" -ne 0 ] && preempted; }}; then
  scontrol requeue "$job" && sleep 60
  exit 1  # reached only if Slurm did not take the job back: nothing that depends on it may start
fi
if [ "$status" -ne 0 ]; then
  [ -e {error} ] || echo "job $job ended with status $status; see $folder/${{job}}_*_log.out" > {error}
  exit "$status"
fi"""

_SUBMIT = """\
#!/bin/bash
set -euo pipefail
# sbatch exports this environment to the job, where the SLURM_* variables of an enclosing allocation conflict with the
# job's own: srun rejects SLURM_MEM_PER_CPU beside SLURM_MEM_PER_NODE.
for name in "${{!SLURM_@}}"; do [ "$name" = SLURM_CONF ] || unset "$name"; done
cd {folder}
if [ -s {jobs} ] && squeue --noheader --user "$(id -u)" --format %F | grep -Fx -f {jobs} >/dev/null; then
  echo "error: this run already has jobs in the queue: $(xargs < {jobs})" >&2
  exit 1
fi
: > {jobs}
submit() {{
  job=$(sbatch --parsable "${{@:2}}" "$1.sh") || {{ xargs -r scancel < {jobs}; exit 1; }}
  job=${{job%%;*}}
  echo "$job" >> {jobs}
  echo "submitted $1 as job $job"
}}
"""


class _ScriptWriter(SlurmExecutor):
    """Submitit's executor, for its script alone.

    Its public interface writes a script only in the act of calling sbatch, which an image usually cannot reach and a
    dry run must not call. So this subclass uses two protected members, and pyproject.toml pins the minor version.
    """

    @classmethod
    def affinity(cls) -> int:
        return 1

    def script(self, **parameters: Any) -> str:
        self.parameters.update(parameters)
        return self._make_submission_file_text(f"{self._submitit_command_str} &", uid="") + "\n"


def run_scripts(stages: Sequence[Stage], allocation: Allocation) -> dict[str, str]:
    """By their names in the allocation's folder."""
    batch = {f"{stage.name}.sh": _batch_script(stage, allocation) for stage in stages}
    return batch | {SUBMISSION_SCRIPT: _submission_script(stages, allocation.folder)}


def _batch_script(stage: Stage, allocation: Allocation) -> str:
    site = allocation.site
    warning = min(site.warning_seconds, allocation.minutes(stage) * 10)
    options = {"signal": f"B:USR2@{warning}", "requeue": True} | allocation.sbatch_options(stage)
    if stage.done_parts:
        options["array"] = f"{','.join(map(str, stage.waiting_parts))}%{stage.parallel or stage.parts}"
    caches = (f'export {name}="$scratch/barnacle-$(id -u)/{name.lower()}"' for name in _CACHES)
    return _ScriptWriter(allocation.folder, python=_python(stage, allocation)).script(
        job_name=f"barnacle-{stage.name}",
        map_count=stage.parts,
        array_parallelism=stage.parallel or stage.parts,
        wckey=None,
        stderr_to_stdout=True,
        srun_args=["--kill-on-bad-exit=1", "--open-mode=append"],
        # Under Submitit's own spelling, or its defaults would stand beside them.
        additional_parameters={name.replace("-", "_"): value for name, value in options.items()},
        setup=[
            _SETUP.format(folder=shlex.quote(str(allocation.folder)), name=stage.name),
            *site.setup,
            f'scratch="{site.scratch}"',
            *caches,
        ],
        teardown=[_TEARDOWN.format(error=shlex.quote(str(stage.folder / ERROR_FILE)))],
    )


def _submission_script(stages: Sequence[Stage], folder: Path) -> str:
    lines = [f"submit {stages[0].name}"]
    for stage in stages[1:]:
        condition = "afterany" if stage.after_failure else "afterok"
        lines.append(f'submit {stage.name} --dependency="{condition}:$job" --kill-on-invalid-dep=yes')
    return _SUBMIT.format(folder=shlex.quote(str(folder)), jobs=JOBS_FILE) + "\n".join(lines) + "\n"


def _python(stage: Stage, allocation: Allocation) -> str:
    if allocation.image is None:
        return shlex.quote(sys.executable)
    binds = dict.fromkeys([*allocation.site.binds, *map(os.fspath, allocation.binds)])
    options = ["--nv"] * bool(allocation.gpus(stage)) + ["--userns"] * allocation.rootless
    options += [word for bind in binds for word in ("--bind", bind)]
    return f'{allocation.site.apptainer} --bind "$scratch" {shlex.join([*options, str(allocation.image), "python"])}'
