"""The time and peak memory of a whole command."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryFile

from barnacle.errors import require

# A child's peak includes its parent's size at the fork, so a small process stands in between.
_WATCHER = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def run_python(*arguments: str | Path | int) -> tuple[float, int]:
    """Seconds, and the MB of its largest process."""
    command = [sys.executable, *map(str, arguments)]
    with TemporaryFile("w+") as log:
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-S", "-c", _WATCHER, *command], stdout=subprocess.PIPE, stderr=log, check=False
        )
        seconds = time.perf_counter() - start
        log.seek(0)
        require(not done.returncode, f"{' '.join(command)} failed: {log.read()[-500:]}")
    return seconds, round(int(done.stdout) * (1 if os.uname().sysname == "Darwin" else 1024) / 1e6)
