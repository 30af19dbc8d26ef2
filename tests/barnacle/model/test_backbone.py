import os
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from support import DEVICE

from barnacle import InputError
from barnacle.model.backbone import Backbone
from barnacle.model.config import BackboneConfig
from barnacle.model.inference import embed
from barnacle.model.lightning import import_backbone
from barnacle.model.packed import Packed
from barnacle.pretrain.config import PRESETS
from barnacle_kernels import Capacity

SMALL = BackboneConfig(blocks=2, heads=2)
POST_NORM = replace(SMALL, norm="post", window=1, max_positions=21, pair_width=0)


def tokens(depth, length):
    return np.random.default_rng(length).integers(0, 6, (depth, length), np.uint8)


@pytest.mark.parametrize("config", [SMALL, POST_NORM])
def test_an_alignment_is_the_same_alone_and_packed(config):
    network = Backbone(config).eval()
    for parameter in network.parameters():
        parameter.data.normal_(std=0.3)
    alone = network(Packed.of([tokens(3, 9)]), keep_logits=True)
    packed = Packed.of([tokens(5, 12), tokens(3, 9), tokens(1, 4)], Capacity(200, 400, 5, 9))
    together = network(packed, keep_logits=True)
    torch.testing.assert_close(packed.packing.split_tokens(together.latent)[1].flatten(0, 1), alone.latent)
    torch.testing.assert_close(packed.packing.split_maps(together.logits[1])[1].flatten(1), alone.logits[1])


def test_the_paper_preset_has_59_million_parameters():
    with torch.device("meta"):
        assert round(sum(p.numel() for p in Backbone(PRESETS["paper"].backbone).parameters()) / 1e6) in (59, 60)


def test_a_long_query_runs_in_overlapping_windows():
    network, long = Backbone(POST_NORM).eval(), tokens(3, 45)
    whole, first = embed(network, [long], True), embed(network, [long[:, :20]], True)
    assert whole.maps.shape == (4, 45, 45)
    assert whole.maps.isfinite().all()
    torch.testing.assert_close(whole.maps[:, :10, :20], first.maps[:, :10])


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_the_authors_checkpoint_gives_their_outputs(barnacle, data, tmp_path, backend):
    expected = np.load(data / "upstream/tiny_expected.npz")
    (tmp_path / "rows.fa").write_text("".join(f">r\n{row}\n" for row in expected["sequences"]))
    barnacle("import-checkpoint", data / "upstream/tiny.ckpt", "--out", tmp_path / "run")
    options = ("--model", tmp_path / "run", "--backend", backend, "--device", DEVICE.type)
    barnacle("embed", tmp_path / "rows.fa", "--out", tmp_path / "out.h5", *options)
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["latent"].dtype == file["row_attention"].dtype == np.float32
        np.testing.assert_allclose(file["latent"], expected["latent"][:, 1:], atol=1e-4)
        np.testing.assert_allclose(file["row_attention"], expected["row_attention"][:, 1:, 1:], atol=1e-4)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.makedirs, (self.path,)


def test_code_in_a_checkpoint_is_not_run(data, tmp_path):
    checkpoint = torch.load(data / "upstream/tiny.ckpt", weights_only=True)
    checkpoint["hyper_parameters"] |= {"task_heads": torch.nn.ModuleDict({"a": torch.nn.Linear(2, 2)})}
    torch.save(checkpoint, tmp_path / "heads.ckpt")
    assert import_backbone(tmp_path / "heads.ckpt").card.config.blocks == 2
    torch.save({"state_dict": MakesFolder(tmp_path / "ran")}, tmp_path / "code.ckpt")
    with pytest.raises(InputError, match=r"code\.ckpt"):
        import_backbone(tmp_path / "code.ckpt")
    assert not (tmp_path / "ran").exists()
