"""What each stage of a run asks of a cluster."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from launch.site import Site, StageLimits
from launch.stage import Stage

_MEGABYTES = {"K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}


@dataclass(frozen=True)
class Allocation:
    folder: Path  # for scripts and logs
    site: Site
    nodes: int
    ranks_per_node: int
    time_limit: int | None  # in minutes, for every stage
    image: Path | None
    binds: Sequence[Path]
    rootless: bool = False  # start the image in a user namespace

    def ranks(self, stage: Stage) -> int:
        """On each of its nodes."""
        return self.ranks_per_node if stage.distributed else 1

    def gpus(self, stage: Stage) -> int:
        return min(self.site.gpus_per_node, self.ranks(stage)) if stage.needs.gpu or self.site.always_gpu else 0

    def cpus(self, stage: Stage) -> int:
        return min(self.site.cpus_per_rank, stage.needs.cpus or self.site.cpus_per_rank)

    def minutes(self, stage: Stage) -> int:
        own = self.site.stages.get(stage.name, StageLimits()).minutes
        return self.time_limit or own or min(self.site.minutes, stage.needs.minutes or self.site.minutes)

    def memory(self, stage: Stage) -> str | None:
        """The ranks' share of the site's, or what the stage needs if that is less. None leaves it to Slurm."""
        own, node = self.site.stages.get(stage.name, StageLimits()).memory, self.site.memory
        if own or not node:
            return own
        share = self.ranks(stage) / max(self.site.gpus_per_node, self.ranks_per_node)
        needed = self.ranks(stage) * (stage.needs.gigabytes or math.inf) * _MEGABYTES["G"]
        megabytes = min(share * _in_megabytes(node) or math.inf, needed)  # 0 is all that the node has
        if megabytes == math.inf:
            return node if share == 1 else None
        return f"{megabytes // 1024:.0f}G" if megabytes % 1024 == 0 else f"{math.ceil(megabytes)}M"

    def sbatch_options(self, stage: Stage) -> dict[str, Any]:
        site, gpus, options = self.site, self.gpus(stage), dict(self.site.sbatch)
        elsewhere = bool(site.cpu_partition) and not gpus
        gres = [":".join(filter(None, ["gpu", site.gpu_type, str(gpus)]))] if gpus else []
        if "gres" in options:
            gres.append(str(options.pop("gres")))
        if not stage.distributed:
            options.pop("exclusive", None)  # one rank must not hold a node
        own = {
            "partition": site.cpu_partition if elsewhere else site.partition,
            "account": site.account,
            "qos": site.qos,
            "constraint": None if elsewhere else site.constraint,
            "mem": self.memory(stage),
            "time": self.minutes(stage),
            "nodes": self.nodes if stage.distributed else 1,
            "ntasks-per-node": self.ranks(stage),
            "cpus-per-task": self.cpus(stage),
            "gres": ",".join(gres) or None,
        }
        return {name: value for name, value in own.items() if value is not None} | options


def _in_megabytes(memory: str) -> float:
    text = memory.upper().removesuffix("B")
    return float(text) if text.isdigit() else int(text[:-1]) * _MEGABYTES[text[-1]]
