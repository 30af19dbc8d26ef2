"""Nothing that a folder holds is lost by launching into it, and every run in one can go on."""

import shutil
from dataclasses import replace

import pytest
from support import CORPUS

from barnacle.training.run_folder import read_json, read_metrics, write_json
from launch import pretrain

DEBUG = ["--preset", "debug", "--training.steps", 4]
PIPELINE = ["--preset", "debug", "--pretrain.training.steps", 4, "--contacts.refiner.folds", 0]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_diverged_run_keeps_its_folder_and_takes_other_settings(launch, barnacle, tmp_path):
    options = [*DEBUG, "--out", tmp_path / "run"]
    launch("pretrain", *options, "--training.learning-rate", 1e30, fails=True)
    assert "diverged" in barnacle("status", tmp_path / "run").out
    launch("pretrain", *options)
    assert "finished  " in barnacle("status", tmp_path / "run").out


@pytest.mark.parametrize("command", ["pretrain", "contacts"])
@pytest.mark.parametrize(
    "names",
    ["result.json", "versions.json", "config.json", "config.json error.txt", "corpus.h5", "data/result.json"],
)
def test_a_folder_of_the_users_own_is_left_alone(launch, tmp_path, command, names):
    for name in names.split():
        write_json(tmp_path / name, {"seed": 7})
    before = contents(tmp_path)
    assert "choose another --out" in launch(command, "--preset", "debug", "--out", tmp_path, fails=True).err
    assert contents(tmp_path) == before


def test_a_refused_rerun_changes_nothing(launch, tmp_path):
    corpus, run = shutil.copy(CORPUS, tmp_path / "corpus.sto"), tmp_path / "run"
    write_json(run / "notes.json", "files that no run writes are no obstacle")
    launch("pretrain", *DEBUG, "--corpus", corpus, "--out", run)
    before = contents(run)
    assert "finished already" in launch("pretrain", "--out", run).err
    assert "steps was 4, now 3" in launch("pretrain", "--training.steps", 3, "--out", run, fails=True).err
    assert "other settings" in launch("pretrain", "--preset", "paper", "--corpus", corpus, "--out", run, fails=True).err
    corpus.write_text(CORPUS.read_text().replace("GG", "GA"))
    assert "corpus.sto: it has changed" in launch("pretrain", "--training.steps", 9, "--out", run, fails=True).err
    assert contents(run) == before


@pytest.mark.parametrize("changed", ["families.tsv", "labelled2.fasta"])
def test_changed_families_do_not_replace_a_finished_model(launch, backbone, families, tmp_path, changed):
    own = shutil.copytree(families.parent, tmp_path / "families")
    options = ["--preset", "debug", "--backbone", backbone, "--families", own / families.name, "--refiner.folds", 0]
    launch("contacts", *options, "--out", tmp_path / "run")
    before = contents(tmp_path / "run")
    (own / changed).write_text("".join((own / changed).read_text().splitlines(keepends=True)[:-2]))
    assert f"{changed}: it has changed" in launch("contacts", *options, "--out", tmp_path / "run", fails=True).err
    assert contents(tmp_path / "run") == before


def test_more_steps_end_where_a_longer_run_would(launch, tmp_path):
    options = ["--preset", "debug", "--training.schedule", "constant"]
    launch("pretrain", *options, "--training.steps", 3, "--out", tmp_path / "extended")
    assert "resuming after step 3" in launch("pretrain", "--training.steps", 6, "--out", tmp_path / "extended").err
    launch("pretrain", *options, "--training.steps", 6, "--out", tmp_path / "whole")
    for name in ("backbone.safetensors", "config.json"):
        assert (tmp_path / "extended" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert "finished already" in launch("pretrain", "--out", tmp_path / "extended").err


def test_a_pipeline_goes_on_after_it_has_moved_with_its_inputs(launch, families, tmp_path):
    def pipeline(home, *more):
        inputs = ["--contacts.families", home / "families" / families.name, "--contacts.fine-tune"]
        return launch("pipeline", *PIPELINE, *inputs, *more, "--out", home / "run")

    shutil.copytree(families.parent, tmp_path / "a/families")
    pipeline(tmp_path / "a")
    home = (tmp_path / "a").rename(tmp_path / "b")
    trained = read_metrics(home / "run/pretrain")
    (home / "run/contacts/regression/result.json").unlink()
    assert "resuming after step" in pipeline(home, "--contacts.boosting.rounds", 12).err
    assert read_metrics(home / "run/contacts")[-1]["step"] == 12
    assert read_metrics(home / "run/pretrain") == trained

    model = (home / "run/contacts/contacts.safetensors").read_bytes()
    launch("pipeline", "--pretrain.training.steps", 8, "--out", home / "run")
    assert (home / "run/earlier-1/contacts/contacts.safetensors").read_bytes() == model
    assert (home / "run/contacts/contacts.safetensors").read_bytes() != model
    assert (home / "run/evaluation/result.json").exists()


def test_the_same_command_resumes_after_settings_presets_and_default_lists_have_changed(
    launch, families, tmp_path, monkeypatch
):
    run, options = tmp_path / "run", ["--preset", "debug", "--corpus", CORPUS, "--exclude", families]
    launch("pretrain", *options, "--training.steps", 2, "--out", run)
    stored = read_json(run / "config.json")
    del stored["training"]["shorten"], stored["hold_out_benchmark"]
    write_json(run / "config.json", stored)
    (run / "sources.json").unlink()

    presets = pretrain.COMMAND.presets
    monkeypatch.setitem(presets, "debug", replace(presets["debug"], validation_families=3))
    shutil.copytree(families.parent, tmp_path / "data/pdb")
    monkeypatch.setenv("BARNACLE_DATA", str(tmp_path / "data"))
    assert "resuming after step 2" in launch("pretrain", *options, "--training.steps", 4, "--out", run).err
    stored = read_json(run / "config.json")
    assert (stored["training"]["shorten"], stored["hold_out_benchmark"]) == (False, True)
    assert (stored["validation_families"], stored["exclude"]) == (8, [str(families)])


def test_an_option_that_was_resolved_to_another_value_resumes(tmp_path):
    command = replace(pretrain.COMMAND, resolve=lambda config, _: replace(config, validation_families=1))
    arguments = ["--validation-families", "5", "--out", str(tmp_path)]
    first = command.parse(arguments).config
    write_json(tmp_path / "config.json", first)
    assert command.parse(arguments).config == first
