import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import CORPUS, context

from barnacle.cli import main
from barnacle.contacts.config import PRESETS as CONTACT_PRESETS
from barnacle.datasets.simulation import write_labelled
from barnacle.pretrain.config import PRESETS
from barnacle.pretrain.run import pretrain
from launch import contacts


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("BARNACLE_DATA"):
        pytest.skip("BARNACLE_DATA is not set")
    return Path(os.environ["BARNACLE_DATA"]).absolute()


@pytest.fixture(scope="session")
def families(tmp_path_factory):
    return write_labelled(
        tmp_path_factory.mktemp("families"), 12, np.random.default_rng(0), range(30, 50), range(5, 30)
    )


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    pretrain(replace(PRESETS["debug"], corpus=(CORPUS,)), folder, context())
    return folder


@pytest.fixture(scope="session")
def contact_config(backbone, families):
    return replace(CONTACT_PRESETS["debug"], backbone=backbone, families=(families,))


@pytest.fixture(scope="session")
def fit():
    """Run the stages of launch.contacts in this process."""

    def run_stages(config, folder, **options):
        return [stage.run_whole(context(**options)) for stage in contacts.stages(config, folder)][-1]

    return run_stages


@pytest.fixture
def barnacle(capsys):
    """The command line, in this process."""

    def call(*arguments, fails=False):
        capsys.readouterr()
        status = 0
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert bool(status) == fails, out + err
        return SimpleNamespace(out=out, err=err)

    return call
