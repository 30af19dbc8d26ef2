"""The image that .ci/run builds."""

import re
import shlex

import pytest
from container import needs_image, wait_for_image
from support import ROOT, environment, run

INSIDE = """
import ctypes, os, barnacle
from triton.runtime.build import compile_module_from_src
ctypes.CDLL("libibverbs.so.1")
module = 'static PyModuleDef m = {PyModuleDef_HEAD_INIT, "m"}; PyMODINIT_FUNC PyInit_m() {return PyModule_Create(&m);}'
print(barnacle.__file__, compile_module_from_src("#include <Python.h>\\n" + module, "m").__file__)
"""


@needs_image
def test_the_hosts_modules_stay_out_and_a_jobs_cache_comes_in(tmp_path):
    (tmp_path / "stdio.h").write_text("#error a header of the host\n")
    host = {"CC": "/opt/vendor/cc", "CPATH": str(tmp_path), "PYTHONPATH": str(ROOT), "TRITON_CACHE_DIR": str(tmp_path)}
    command = ["apptainer", "exec", "--bind", f"{ROOT},{tmp_path}", wait_for_image(), "python", "-c", INSIDE]
    package, launcher = run(*command, env=environment(**host), cwd=ROOT).stdout.split()
    assert package.startswith("/opt/venv/")
    assert launcher.startswith(str(tmp_path))


@pytest.mark.parametrize(
    ("target", "expected_overrides"), [("image", {}), ("image-cuda12", {"torch": "2.14.1+cu126", "triton": "3.8.0"})]
)
def test_each_target_pins_every_package_once(tmp_path, target, expected_overrides):
    """Runs the line of Apptainer.def that merges the constraints, with the target's build arguments."""
    definition = (ROOT / "Apptainer.def").read_text()
    build_command = shlex.split(run("make", "--dry-run", "--no-print-directory", target, cwd=ROOT).stdout)
    *_, constraints_file = re.findall(r"CONSTRAINTS=(\S+)", " ".join([definition, *build_command]))
    (merge_command,) = re.findall(r"(.*) > pins.txt", definition)
    merged = run("sh", "-c", merge_command.replace("{{ CONSTRAINTS }}", constraints_file), cwd=ROOT).stdout

    def parse_pins(text):
        return sorted(re.findall(r"^([\w.-]+)==(.+)", text, re.MULTILINE))

    default_pins = dict(parse_pins((ROOT / "constraints.txt").read_text()))
    assert parse_pins(merged) == sorted((default_pins | expected_overrides).items())
