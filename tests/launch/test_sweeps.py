import pkgutil

import polars as pl
import pytest
from support import ROOT

from barnacle import InputError
from barnacle.training.run_folder import read_json
from launch import sweep
from launch.ranking import trials_figure
from launch.sweep_file import Range, Sweep, read_sweep

DEBUG = 'command = "pretrain"\nparallel = 1\n{}\n[options]\npreset = "debug"\n'


def test_a_search_prunes_ranks_and_takes_more_trials(launch, barnacle, tmp_path):
    def search(trials, **options):
        axes = "[search]\ntraining.learning-rate = { low = 1e-5, high = 1e-1, log = true }\nbackbone.blocks = [1, 2]\n"
        (tmp_path / "search.toml").write_text(DEBUG.format(f"trials = {trials}") + axes)
        return launch("sweep", tmp_path / "search.toml", "--out", tmp_path / "run", **options)

    search(6)
    first = (tmp_path / "run/trial-000/metrics.jsonl").read_text()
    assert "trials was 6, now 5" in search(5, fails=True).err
    search(8)
    assert (tmp_path / "run/trial-000/metrics.jsonl").read_text() == first
    ranking = pl.read_csv(tmp_path / "run/ranking.tsv", separator="\t")
    assert set(ranking["state"]) == {"finished", "pruned"}
    assert ranking["cost"].drop_nulls().is_sorted()
    assert ranking["training.learning-rate"].n_unique() == 8
    best = ranking.row(0, named=True)
    assert read_json(tmp_path / "run/result.json")["best"]["trial"] == best["trial"]
    shown = f"{best['trial']}, cost {best['cost']:.4g}, with training.learning-rate = {best['training.learning-rate']}"
    assert shown in barnacle("status", tmp_path / "run").out


def test_a_grid_takes_more_values_and_its_trials_keep_their_numbers(launch, tmp_path):
    def grid(seeds, **options):
        axes = f"training.steps = 2\n[grid]\nbackbone.blocks = [1, 2]\ntraining.seed = {seeds}\n"
        (tmp_path / "grid.toml").write_text(DEBUG.format("") + axes)
        return launch("sweep", tmp_path / "grid.toml", "--out", tmp_path / "run", **options)

    grid([5])
    assert "other settings" in grid([4], fails=True).err
    grid([4, 5])
    settings = [read_json(path) for path in sorted(tmp_path.glob("run/trial-*/config.json"))]
    trained = [(each["backbone"]["blocks"], each["training"]["seed"]) for each in settings]
    assert trained == [(1, 5), (2, 5), (1, 4), (2, 4)]
    ranking = pl.read_csv(tmp_path / "run/ranking.tsv", separator="\t").sort("trial")
    assert ranking.select("backbone.blocks", "training.seed").rows() == trained


def test_an_axis_is_drawn_as_it_was_sampled():
    search = {"narrow": Range(1e-3, 2e-3, log=True), "wide": Range(0.001, 1.0)}
    rows = [{"narrow": 1e-3, "wide": 0.001, "cost": 1}, {"narrow": 2e-3, "wide": 1.0, "cost": 2}]
    figure = trials_figure(rows, Sweep("pretrain", search=search, trials=2))
    assert [panel.get_xscale() for panel in figure.axes] == ["log", "linear"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('command = "pretrain"', "either"),
        ('command = "pretrain"\nmetric = "test.mcc"\n[grid]\nseed = [1]', "for reporting"),
        ('command = "train"\n[grid]\nseed = [1]', "command"),
    ],
)
def test_a_faulty_sweep_file_is_named(tmp_path, text, cause):
    (tmp_path / "sweep.toml").write_text(text)
    with pytest.raises(InputError, match=f"sweep.toml: .*{cause}"):
        read_sweep(tmp_path / "sweep.toml")


@pytest.mark.parametrize("path", sorted((ROOT / "sweeps").glob("*.toml")), ids=lambda path: path.name)
def test_the_shipped_sweeps_are_sound_before_any_data_is_fetched(launch, tmp_path, monkeypatch, families, path):
    if "$BARNACLE_DATA/coconet" in path.read_text():  # a file that the sweep names has no simulated default
        (tmp_path / ".data").mkdir()
        (tmp_path / ".data/coconet").symlink_to(families.parent)
        monkeypatch.setenv("BARNACLE_DATA", str(tmp_path / ".data"))
    stages = []
    monkeypatch.setattr(sweep, "launch", lambda planned, *_, **__: stages.extend(planned))
    launch("sweep", path, "--dry-run", "--out", tmp_path)
    assert [stage.name for stage in stages][-2:] == ["trial", "rank"]
    assert all(callable(pkgutil.resolve_name(stage.function)) for stage in stages)
