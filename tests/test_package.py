"""The product as users install it, and the README's examples."""

import re
import shutil
import sys
import sysconfig
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from support import EXAMPLE, ROOT, environment, python, run

PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
EXAMPLES = re.findall(r"<!-- tested -->\n```(sh|python)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def test_the_wheel_works_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "out", "scratch", "build", "*.sif", "*.egg-info")
    )
    python("-m", "pip", "wheel", "--no-deps", "--quiet", "--wheel-dir", tmp_path, source)
    shutil.rmtree(source)
    python("-m", "pip", "install", "--no-deps", "--quiet", "--target", tmp_path / "site", *tmp_path.glob("*.whl"))
    # Without site, the editable install is out of reach; its dependencies are named by hand.
    isolated = {"env": environment(PYTHONPATH=f"{tmp_path / 'site'}:{sysconfig.get_path('purelib')}"), "cwd": tmp_path}
    python("-S", tmp_path / "site/bin/barnacle", "predict", EXAMPLE, **isolated)
    python("-S", tmp_path / "site/bin/barnacle", "reactivity", "predict", "GGGAAACCC", "--out", "out/a.csv", **isolated)
    python("-S", "-m", "launch.pretrain", "--local", "--preset", "debug", "--out", "run", **isolated)
    (wheel,) = tmp_path.glob("*.whl")
    version = python("-S", tmp_path / "site/bin/barnacle", "--version", **isolated).stdout
    assert version == f"barnacle {wheel.name.split('-')[1]}\n"
    written = ("out/simulated_cloverleaf.contacts.png", "out/a.csv", "run/backbone.safetensors")
    assert [name for name in written if not (tmp_path / name).exists()] == []
    packaged = (path.relative_to(ROOT) for name in ("barnacle", "launch") for path in (ROOT / name).rglob("*.*"))
    assert [path for path in packaged if path.suffix != ".pyc" and not (tmp_path / "site" / path).exists()] == []


def test_every_imported_library_is_declared_and_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *chain(*project["optional-dependencies"].values())]
    declared = {canonicalize_name(Requirement(line).name) for line in requirements}
    pinned = {canonicalize_name(line.split("==")[0]) for line in (ROOT / "constraints.txt").read_text().splitlines()}
    assert declared <= pinned
    sources = (path.read_text() for name in ("barnacle", "launch", "kernels") for path in (ROOT / name).rglob("*.py"))
    imported = {name for text in sources for name in re.findall(r"^ *(?:from|import) (\w+)", text, re.MULTILINE)}
    owners = packages_distributions()
    needed = {canonicalize_name(owner) for name in imported - sys.stdlib_module_names for owner in owners.get(name, ())}
    assert needed - declared <= {project["name"]}


def test_the_readme_has_examples():
    assert {language for language, _ in EXAMPLES} == {"sh", "python"}


@pytest.mark.parametrize(("language", "code"), EXAMPLES, ids=[language for language, _ in EXAMPLES])
def test_the_readmes_examples_run(tmp_path, language, code):
    (tmp_path / "data").symlink_to(ROOT / "data")
    env = environment()
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    assert run(*(("bash", "-ec") if language == "sh" else ("python", "-c")), code, cwd=tmp_path, env=env).stdout


def test_pip_accepts_only_the_python_version_that_is_tested():
    specifier = SpecifierSet(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"])
    assert list(specifier.filter(f"3.{minor}" for minor in range(30))) == [PYTHON_VERSION]


def run_make_with_mock_pythons(directory, programs, *arguments):
    """Run make in `directory`. `programs` maps names on PATH to the bodies of their shell scripts."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(ROOT / name, directory)
    (directory / "cat").symlink_to(shutil.which("cat"))
    for name, body in programs.items():
        (directory / name).write_text(f"#!/bin/sh\n{body}\n")
        (directory / name).chmod(0o755)
    return run(shutil.which("make"), *arguments, cwd=directory, env={"PATH": str(directory)}, check=False)


@pytest.mark.parametrize(
    ("programs", "arguments"),
    [
        ({"python3": "echo 3.99.0"}, ["test"]),
        ({"python3": "echo 3.99.0"}, ["demo", "PYTHON=python3"]),
        ({f"python{PYTHON_VERSION}": "echo 'pyenv: command not found' >&2; exit 127"}, ["test"]),
    ],
    ids=["not_installed", "other_version", "inactive_pyenv_shim"],
)
def test_make_names_the_missing_python_in_one_line(tmp_path, programs, arguments):
    result = run_make_with_mock_pythons(tmp_path, programs, *arguments)
    (error_line,) = (result.stdout + result.stderr).splitlines()
    assert result.returncode != 0
    assert f"Python {PYTHON_VERSION} with venv is required" in error_line


@pytest.mark.parametrize(("venv_version", "expected_options"), [(PYTHON_VERSION, []), ("3.99", ["--clear"])])
def test_make_uses_the_pinned_python_and_clears_a_venv_of_another_version(tmp_path, venv_version, expected_options):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / f".venv/bin/python{venv_version}").touch()
    programs = {"python3": "echo 3.99.0", f"python{PYTHON_VERSION}": f"echo {PYTHON_VERSION}.1"}
    first_command = run_make_with_mock_pythons(tmp_path, programs, "--dry-run", "test").stdout.splitlines()[0]
    assert first_command.split() == [f"python{PYTHON_VERSION}", "-m", "venv", *expected_options, ".venv"]
