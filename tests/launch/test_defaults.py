"""Where a run's settings come from: the preset for its hardware, a configuration file, or a backbone to start from."""

import pkgutil
import shutil
from dataclasses import replace

import pytest
import torch
from support import CORPUS

from barnacle import InputError
from barnacle.model.storage import TrainedBackbone
from barnacle.pretrain.config import PRESETS
from barnacle.training.run_folder import read_json, write_json
from barnacle.weights import NAMED_MODELS
from launch import contacts, pretrain, reactivity, sweep


@pytest.fixture
def without_slurm(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    monkeypatch.delenv("APPTAINER_CONTAINER", raising=False)


def parse_pretrain(*arguments):
    return pretrain.COMMAND.parse(list(map(str, arguments)), rehearsal=True)


@pytest.mark.parametrize("name", ["pretrain", "contacts", "pipeline", "reactivity"])
@pytest.mark.parametrize(
    ("arguments", "local_gpu_count", "expected"),
    [
        ([], 0, "small"),
        ([], 1, "base"),
        (["--site", "a100", "--dry-run"], 0, "base"),
        (["--site=cpu", "--dry-run"], 1, "small"),
        (["--site", "a100", "--local"], 0, "small"),
        (["--preset", "small"], 1, "small"),
    ],
)
def test_the_default_preset_follows_the_gpus_of_the_run(
    without_slurm, monkeypatch, name, arguments, local_gpu_count, expected
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: local_gpu_count)
    command = pkgutil.resolve_name(f"launch.{name}:COMMAND")
    options = command.parse(arguments, rehearsal=True)
    assert options.preset == expected
    assert options.config == command.parse(["--preset", expected], rehearsal=True).config


def test_fine_tuning_reactivity_keeps_its_preset_on_a_gpu():
    assert reactivity.COMMAND.parse(["--from=shipped", "--site", "a100", "--dry-run"]).preset == "finetune"


def test_a_run_and_a_sweep_resume_with_their_own_settings_on_a_gpu(launch, monkeypatch, tmp_path):
    launch("pretrain", "--preset", "debug", "--training.steps", 1, "--out", tmp_path / "run")
    resumed = parse_pretrain("--site", "a100", "--dry-run", "--out", tmp_path / "run")
    assert resumed.config.backbone == PRESETS["debug"].backbone

    def get_trial_backbone(site, name):
        stages = []

        def store_settings(planned, settings, directory, *_, **__):
            stages.extend(planned)
            write_json(directory / "config.json", settings)

        monkeypatch.setattr(sweep, "launch", store_settings)
        launch("sweep", tmp_path / "grid.toml", "--site", site, "--dry-run", "--out", tmp_path / name)
        return stages[0].config.configure({}).backbone

    (tmp_path / "grid.toml").write_text('command = "pretrain"\n[grid]\ntraining.seed = [1]\n')
    assert get_trial_backbone("cpu", "first") == get_trial_backbone("a100", "first") == PRESETS["small"].backbone
    assert get_trial_backbone("a100", "second") == get_trial_backbone("cpu", "second") == PRESETS["base"].backbone


def test_a_dry_run_starts_with_the_preset_the_parameters_and_the_scaled_schedule(launch):
    lines = launch("pretrain", "--preset", "paper", "--site", "a100", "--nodes", 4, "--dry-run").out.splitlines()
    assert lines[:2] == [
        "# preset: paper",
        "# pretrain: 59,437,944 parameters, 41,500 steps of 16 packs on 16 ranks, "
        "learning rate 6e-05 after 8,250 warm-up steps",
    ]


def test_the_command_line_overrides_a_configuration_file(tmp_path):
    path = tmp_path / "run.toml"
    path.write_text(
        f'preset = "debug"\ncorpus = ["{CORPUS}"]\nnodes = 2\nhold-out-benchmark = false\n'
        "[training]\nsteps = 7\nlearning_rate = 0.5\n"
    )
    options = parse_pretrain("--training.steps", 9, "--config", path)
    expected = replace(PRESETS["debug"].training, steps=9, learning_rate=0.5)
    assert (options.config.training, options.config.corpus) == (expected, (CORPUS,))
    assert (options.placement.nodes, options.config.hold_out_benchmark) == (2, False)
    assert parse_pretrain(f"--config={path}", "--preset", "paper").config.backbone == PRESETS["paper"].backbone


def test_the_config_json_of_a_run_repeats_it(launch, tmp_path):
    launch("pretrain", "--preset", "debug", "--training.steps", 2, "--out", tmp_path / "first")
    launch("pretrain", "--config", tmp_path / "first/config.json", "--out", tmp_path / "second")
    first, second = ((tmp_path / name / "backbone.safetensors").read_bytes() for name in ("first", "second"))
    assert first == second
    error = launch("reactivity", "--config", tmp_path / "first/config.json", fails=True).err
    assert "not the config.json of a run of launch.reactivity" in error


@pytest.mark.parametrize(("text", "cause"), [("steps = ", r"run\.toml: "), (None, r"run\.toml")])
def test_an_unreadable_configuration_file_is_named(tmp_path, text, cause):
    if text:
        (tmp_path / "run.toml").write_text(text)
    with pytest.raises((InputError, OSError), match=cause):
        parse_pretrain("--config", tmp_path / "run.toml")


def test_a_warm_start_takes_the_architecture_weights_and_families_of_its_backbone(launch, backbone, tmp_path):
    two_families = "".join(f"{text}//\n" for text in CORPUS.read_text().split("//\n")[:2])
    (tmp_path / "two.sto").write_text(two_families)
    options = ["--preset", "small", "--from", backbone, "--corpus", tmp_path / "two.sto", "--training.steps", 1]
    launch("pretrain", *options, "--training.learning-rate", 1e-6, "--out", tmp_path / "run")
    start, trained = TrainedBackbone.load(backbone), TrainedBackbone.load(tmp_path / "run")
    assert trained.card.config == replace(start.card.config, dropout=0)
    assert trained.card.seen == start.card.seen
    torch.testing.assert_close(trained.network.state_dict(), start.network.state_dict(), atol=1e-6, rtol=0)
    assert read_json(tmp_path / "run/config.json")["start_from"] == str(backbone)
    assert (
        "finished already"
        in launch("pretrain", *options, "--training.learning-rate", 1e-6, "--out", tmp_path / "run").err
    )
    with pytest.raises(InputError, match=r"--backbone\.blocks is 3, but it has 2"):
        parse_pretrain(*options, "--backbone.blocks", 3)


def test_a_shipped_name_gives_way_to_a_path_of_that_name(monkeypatch, tmp_path):
    def parse_backbone():
        return contacts.COMMAND.parse(["--backbone", "inpainting"], rehearsal=True).config.backbone

    monkeypatch.chdir(tmp_path)
    assert parse_backbone() == NAMED_MODELS["inpainting"]
    (tmp_path / "inpainting").mkdir()
    assert parse_backbone() == tmp_path / "inpainting"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--site", "a100"], "the site a100 needs Slurm, but sbatch is not on PATH"),
        (["--backend", "triton"], "--backend triton needs an NVIDIA GPU"),
        (["--backend", "triton", "--site", "cpu", "--dry-run"], "--backend triton needs an NVIDIA GPU"),
    ],
)
def test_missing_hardware_is_a_one_line_error(without_slurm, monkeypatch, capsys, tmp_path, arguments, cause):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(SystemExit, match="1"):
        pretrain.COMMAND.main(["--preset", "debug", *arguments, "--out", str(tmp_path / "run")])
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()
