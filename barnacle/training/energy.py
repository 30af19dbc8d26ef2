"""Energy, from the counters of NVML and RAPL. Each process keeps a record, and a run's records are summed."""

import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from barnacle.training.run_folder import read_json, write_json

ENERGY_FOLDER = "energy"
POWERCAP = Path("/sys/class/powercap")
_POLL_SECONDS = 20  # a RAPL counter takes minutes to wrap; a kill loses at most this much


class Counter(NamedTuple):
    name: str  # the same for every process that reads this counter
    kind: str  # GPU or CPU
    joules: Callable[[], float]
    period: float = 0  # the joules at which it wraps, if it does


def rapl_counters(root: Path = POWERCAP) -> list[Counter]:
    """Packages and their memory. The zones core and uncore lie inside a package, and psys around it."""
    counters = []
    for zone in sorted(root.glob("intel-rapl:*")):
        with suppress(OSError):  # since Linux 5.10, only root may read them unless an administrator allows it
            if (zone / "name").read_text().startswith(("package", "dram")):

                def joules(file: Path = zone / "energy_uj") -> float:
                    return int(file.read_text()) / 1e6

                joules()
                period = int((zone / "max_energy_range_uj").read_text()) / 1e6
                counters.append(Counter(f"{socket.gethostname()}/{zone.name}", "CPU", joules, period))
    return counters


def nvml_counters(uuid: str) -> list[Counter]:
    """Cards before Volta have none."""
    import pynvml

    try:
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        pynvml.nvmlDeviceGetTotalEnergyConsumption(card)
    except pynvml.NVMLError:
        return []
    return [Counter(uuid, "GPU", lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(card) / 1e3)]


@contextmanager
def metering(folder: Path, counters: list[Counter]) -> Iterator[None]:
    if not counters:
        yield
        return
    path, start = folder / ENERGY_FOLDER / f"{uuid4().hex}.json", time.time()
    last, used = [counter.joules() for counter in counters], [0.0] * len(counters)
    done = threading.Event()

    def poll() -> None:
        for index, counter in enumerate(counters):
            now = counter.joules()
            used[index] += (now - last[index]) % counter.period if counter.period else now - last[index]
            last[index] = now
        span = {"start": start, "end": time.time()}
        with suppress(OSError):  # a full disk is the work's to report
            rows = zip(counters, used, strict=True)
            write_json(path, [{"counter": c.name, "kind": c.kind, "joules": joules, **span} for c, joules in rows])

    def keep_polling() -> None:
        while not done.wait(_POLL_SECONDS):
            poll()

    poller = threading.Thread(target=keep_polling, daemon=True)
    poller.start()
    try:
        yield
    finally:
        done.set()
        poller.join()
        poll()


def watt_hours(folder: Path) -> dict[str, float]:
    """For each kind that could be read, over all nodes and attempts. Time that two processes metered counts once."""
    records = defaultdict(list)
    for path in folder.rglob(f"{ENERGY_FOLDER}/*.json"):
        for record in read_json(path):
            records[record["counter"]].append(record)
    totals: dict[str, float] = defaultdict(float)
    for spans in records.values():
        covered = 0.0
        for span in sorted(spans, key=lambda span: span["start"]):
            if span["end"] > max(covered, span["start"]):
                share = (span["end"] - max(covered, span["start"])) / (span["end"] - span["start"])
                totals[span["kind"]] += share * span["joules"] / 3600
                covered = span["end"]
    return dict(totals)


def describe_energy(folder: Path) -> str:
    used = watt_hours(folder)
    if not used:
        return "not measured (neither NVML nor RAPL could be read)"
    parts = (f"{kind} {used[kind]:.2f} Wh" if kind in used else f"{kind} not measured" for kind in ("GPU", "CPU"))
    return f"{sum(used.values()):.2f} Wh ({', '.join(parts)})"
