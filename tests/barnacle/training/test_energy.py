import pytest

from barnacle.training.energy import describe_energy, metering, nvml_counters, rapl_counters, watt_hours
from barnacle.training.run_folder import write_json


def test_rapl_counts_packages_once_and_survives_a_wrap(tmp_path):
    zones = {"intel-rapl:0": "package-0", "intel-rapl:0:0": "core", "intel-rapl:0:1": "dram", "intel-rapl:1": "psys"}
    for zone, name in zones.items():
        (tmp_path / zone).mkdir()
        for file, value in {"name": name, "energy_uj": 9 * 10**9, "max_energy_range_uj": 10**10}.items():
            (tmp_path / zone / file).write_text(f"{value}\n")
    with metering(tmp_path / "run", rapl_counters(tmp_path)):
        for zone in zones:
            (tmp_path / zone / "energy_uj").write_text(str(26 * 10**8))
    assert describe_energy(tmp_path / "run") == "2.00 Wh (GPU not measured, CPU 2.00 Wh)"


def test_nodes_and_requeues_add_up_but_shared_time_counts_once(tmp_path):
    spans = [
        ("a", "CPU", 0, 10),
        ("a", "CPU", 5, 15),
        ("a", "CPU", 50, 60),
        ("b", "CPU", 0, 10),
        ("card", "GPU", 0, 10),
    ]
    for number, (counter, kind, start, end) in enumerate(spans):
        record = {"counter": counter, "kind": kind, "joules": 3600, "start": start, "end": end}
        write_json(tmp_path / f"stage/energy/{number}.json", [record])
    assert watt_hours(tmp_path) == pytest.approx({"CPU": 3.5, "GPU": 1})


def test_a_run_says_when_nothing_can_be_read(tmp_path):
    with metering(tmp_path, rapl_counters(tmp_path) + nvml_counters("no-such-card")):
        pass
    assert "not measured" in describe_energy(tmp_path)
