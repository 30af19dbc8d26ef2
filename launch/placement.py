"""Where a command's work runs."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import tyro

from barnacle.errors import require
from launch.site import read_site
from launch.stage import Stage, usable_cores


@dataclass(frozen=True)
class Placement:
    nodes: int = 1
    """Nodes of each training job."""
    ranks_per_node: int | None = None
    """By default one for each GPU. Without GPUs, one on a Slurm node, and as many as pay here."""
    site: str | None = None
    """A TOML file that describes the cluster, a100 for nodes of four A100s, or cpu. By default BARNACLE_SITE."""
    minutes: int | None = None
    """Time limit of each job, instead of its stage's own. A training job that reaches it saves and requeues."""
    image: Path | None = None
    """The Apptainer image for the jobs. By default the one that this command runs in, if any."""
    local: tyro.conf.FlagCreatePairsOff[bool] = False
    """Run here, even where there is Slurm."""
    dry_run: tyro.conf.FlagCreatePairsOff[bool] = False
    """Show the preset, the parameter count, the schedule and the batch scripts, and do nothing."""
    wait: tyro.conf.FlagCreatePairsOff[bool] = False
    """Follow the jobs to their end, and fail if they do."""

    def __post_init__(self) -> None:
        counts = (self.nodes, self.ranks_per_node, self.minutes)
        require(all(n is None or n >= 1 for n in counts), "nodes, ranks-per-node and minutes must be at least 1")

    @property
    def runs_here(self) -> bool:
        return not (self.dry_run or self.targets_cluster)

    @property
    def targets_cluster(self) -> bool:
        """Whether the work is meant for Slurm. A dry run may describe a cluster that is out of reach."""
        # An image cannot tell a login node from a laptop, so it never starts work unasked.
        reachable = shutil.which("sbatch") or os.environ.get("APPTAINER_CONTAINER") or self.image
        return not self.local and bool(reachable or (self.dry_run and (self.site_name or self.nodes > 1)))

    @property
    def site_name(self) -> str | None:
        return self.site or os.environ.get("BARNACLE_SITE")

    def count_gpus(self) -> int:
        """Return the GPUs of each node that the work would run on."""
        if self.targets_cluster:
            return read_site(self.site).gpus_per_node
        import torch

        return torch.cuda.device_count()

    def count_ranks(self, stage: Stage) -> int:
        """Return the ranks of `stage` on all nodes."""
        if not stage.distributed:
            return 1
        cpu_ranks = 1 if self.targets_cluster else min(usable_cores(), stage.cpu_ranks)
        return self.nodes * (self.ranks_per_node or self.count_gpus() or cpu_ranks)
