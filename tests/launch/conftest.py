import pkgutil
from types import SimpleNamespace

import pytest


@pytest.fixture(autouse=True)
def no_default_data(monkeypatch):
    monkeypatch.setenv("BARNACLE_DATA", "")  # not deleted, so that it is restored after a sweep has set it
    monkeypatch.delenv("BARNACLE_SITE", raising=False)


@pytest.fixture
def launch(capsys):
    """A launch command in this process: on one local rank, unless it is a dry run."""

    def call(name, *arguments, fails=False):
        where = [] if "--dry-run" in arguments else ["--local", "--ranks-per-node", 1]
        main = pkgutil.resolve_name(f"launch.{name}:{'main' if name == 'sweep' else 'COMMAND.main'}")
        capsys.readouterr()
        status = 0
        try:
            main(list(map(str, [*arguments, *where])))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert bool(status) == fails, out + err
        return SimpleNamespace(out=out, err=err)

    return call
