import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from barnacle.doctor.config import DoctorConfig


def main(
    heads: int = DoctorConfig.heads,
    head_dim: int = DoctorConfig.head_dim,
    nodes: int | None = None,
    site: str | None = None,
    image: Path | None = None,
    out: Path | None = None,
) -> None:
    """Rehearse a long job: check the driver, the attention kernels, an all-reduce, XGBoost and the file locks.

    Without --nodes, --site or --image it checks this machine, in one process. python -m launch.doctor has more options.

    Args:
        heads: Check this many heads.
        head_dim: Check heads of this size.
        nodes: Check this many nodes, in a job with a rank for each GPU.
        site: The cluster's TOML file, a100 or cpu. By default BARNACLE_SITE.
        image: The Apptainer image for the job. By default the one that this command runs in, if any.
        out: A directory for report.txt, on the file system that your runs will use. A job's is under runs/ by default.
    """
    config = DoctorConfig(heads, head_dim)
    if nodes is not None or site or image:
        # Where things run is launch's business, and it imports this package: so it is a command here, not an import.
        options = {"heads": heads, "head-dim": head_dim, "nodes": nodes, "site": site, "image": image, "out": out}
        words = [f"--{name}={value}" for name, value in options.items() if value is not None]
        sys.exit(subprocess.run([sys.executable, "-m", "launch.doctor", *words], check=False).returncode)

    from barnacle.doctor.run import REPORT_FILE, examine
    from barnacle.io.outputs import check_outputs, write_output
    from barnacle.training.config import Runtime
    from barnacle.training.context import Context
    from barnacle.training.world import World, local_device

    if out:
        check_outputs([out / REPORT_FILE])
        out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".doctor-", dir=out or ("." if os.access(".", os.W_OK) else None)) as directory:
        try:
            examine(config, Path(directory), Context(World(local_device()), Runtime()))
        finally:  # a failed check is reported too
            if out and (report_path := Path(directory, REPORT_FILE)).exists():
                write_output(out / REPORT_FILE, report_path.read_bytes())
