import errno
import os

import pytest
import torch
from support import ROOT

from barnacle import ContactModel, InputError, ReactivityModel
from barnacle.io import tensors
from barnacle.io.files import file_name, replacing
from barnacle.io.tensors import read_tensors, write_tensors
from barnacle.model.storage import TrainedBackbone
from barnacle.surface.model import SurfaceModel


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-5], lambda b: b[:-1] + b"\7", lambda b: b"", lambda b: b.replace(b"77", b"78")]
)
def test_damage_is_noticed(tmp_path, damage):
    path = tmp_path / "model"
    write_tensors(path, "thing", 77, {"w": torch.ones(9)})
    assert read_tensors(path, "thing", int)[0] == 77
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"model: .*damaged"):
        read_tensors(path, "thing", int)


def test_another_kind_or_a_later_format_is_refused(tmp_path, monkeypatch):
    write_tensors(tmp_path / "file", "thing", 1, {})
    with pytest.raises(InputError, match="holds a thing, not a model"):
        read_tensors(tmp_path / "file", "model", int)
    monkeypatch.setattr(tensors, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="upgrade"):
        read_tensors(tmp_path / "file", "thing", int)


def test_a_full_disk_keeps_the_old_file(tmp_path):
    path = tmp_path / "checkpoint"
    path.write_text("old")
    with pytest.raises(OSError, match=r"No space.*checkpoint"), replacing(path) as scratch:
        scratch.write_text("ne")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["../up", "/etc/x", "a\nb", "..", "é" * 300])
def test_names_stay_inside_their_folder(tmp_path, name):
    (tmp_path / file_name(name)).touch()
    assert [path.name for path in tmp_path.glob("[!.]*")] == [file_name(name)]


@pytest.mark.parametrize("model_class", [ContactModel, ReactivityModel, SurfaceModel, TrainedBackbone])
def test_saving_a_model_replaces_only_an_unmodified_model(tmp_path, model_class):
    model, path = model_class.load(ROOT / "tests/stored/1"), tmp_path / "model.safetensors"
    model.save(path)
    model.save(path)
    for content in (path.read_bytes()[:-4] + b"edit", b"notes"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not an unmodified output"):
            model.save(path)
        assert path.read_bytes() == content
