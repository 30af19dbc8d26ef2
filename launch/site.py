"""A cluster, as its site file describes it."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec

from barnacle.errors import InputError, naming
from barnacle.io.files import read_lines

Count = Annotated[int, msgspec.Meta(ge=1)]
Line = Annotated[str, msgspec.Meta(pattern=r"\A[^\n]+\Z")]  # a line break would end an #SBATCH line
Memory = Annotated[str, msgspec.Meta(pattern=r"(?i)\A\d+([KMGT]B?)?\Z")]  # as sbatch --mem takes it


class StageLimits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Instead of what a stage would ask for."""

    memory: Memory | None = None
    minutes: Count | None = None


class Site(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """docs/cluster.md explains each key."""

    partition: Line | None = None
    cpu_partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    gpus_per_node: Annotated[int, msgspec.Meta(ge=0)] = 1
    gpu_type: Line | None = None
    always_gpu: bool = False
    cpus_per_rank: Count = 4
    memory: Memory | None = None
    minutes: Count = 720
    warning_seconds: Count = 180
    scratch: Line = "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}"
    apptainer: Line = "apptainer exec"
    binds: tuple[Line, ...] = ()
    setup: tuple[str, ...] = ()
    sbatch: dict[Line, Line | bool] = {}
    stages: dict[str, StageLimits] = {}


def read_site(name: str | None) -> Site:
    name = name or os.environ.get("BARNACLE_SITE")
    if not name:
        return Site()
    shipped = Path(__file__).with_name("sites") / f"{name}.toml"
    path = shipped if shipped.exists() and not Path(name).is_file() else Path(name)
    keys = read_toml(path, dict[str, Any])
    with naming(path):
        try:
            options, implied = _node_from_sbatch(msgspec.convert(keys, Site).sbatch)
            if "gpus_per_node" in implied and not keys.get("gpus_per_node"):  # 0 must not cancel a request
                keys.pop("gpus_per_node", None)
            return msgspec.convert(implied | keys | {"sbatch": options}, Site)
        except msgspec.ValidationError as error:
            raise InputError(str(error)) from error


def _node_from_sbatch(sbatch: dict[str, str | bool]) -> tuple[dict[str, str | bool], dict[str, Any]]:
    """Take out the options that describe a whole node, as the site's own keys: each stage asks for its share."""
    options: dict[str, Any] = {name.replace("_", "-"): value for name, value in sbatch.items() if value is not False}
    keys: dict[str, Any] = {"memory": options.pop("mem")} if "mem" in options else {}
    resources = str(options.pop("gres", "")).split(",")
    if "gpus-per-node" in options:
        resources.append(f"gpu:{options.pop('gpus-per-node')}")
    others = []
    for resource in filter(None, resources):
        if gpus := re.fullmatch(r"gpu(?::(?!\d+\Z)([^:]+))?(?::(\d+))?", resource):  # gpu[:type][:count]
            keys |= {"gpu_type": gpus[1], "gpus_per_node": int(gpus[2] or 1)}
        else:
            others.append(resource)
    if others:
        options["gres"] = ",".join(others)
    return options, keys


def read_toml[Settings](path: Path, kind: type[Settings]) -> Settings:
    with naming(path):
        try:
            return msgspec.convert(tomllib.loads("".join(read_lines(path))), kind)
        except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
            raise InputError(str(error)) from error
