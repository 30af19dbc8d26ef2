import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
from support import python, run

from barnacle import InputError
from barnacle.io.cache import cached_file
from barnacle.io.hdf5 import Datasets, append, creating, growing, reading

VALUES = np.random.default_rng(0).random((40, 7))


def write(file):
    file["values"] = VALUES
    file["names"] = ["é", "longer"]
    file["scalar"] = 3.5
    file["nothing"] = np.zeros((0, 3))
    file.create_group("inner")["flags"] = VALUES > 0.5
    file.create_dataset("filled", (40,), np.float32)[:] = VALUES[:, 0]
    append(growing(file, "grown", np.float64, (7,), chunk=16), VALUES)


def contents(path):
    with reading(path) as file:
        names = ("values", "names", "scalar", "nothing", "inner/flags", "filled", "grown")
        return [np.asarray(file[name][()]).tobytes() for name in names]


def test_no_damaged_byte_goes_unnoticed(tmp_path):
    cached = cached_file(tmp_path, {"made of": 1})
    whole, expected = cached.ensure(1, write).read_bytes(), contents(cached.path)
    noticed = 0
    for place in range(0, len(whole), 41):
        cached.path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        if cached.is_whole():
            assert contents(cached.path) == expected, place  # the byte was padding
        else:
            noticed += 1
    assert noticed > 2 * VALUES.nbytes // 41


def test_a_cached_file_is_made_once_and_again_when_damaged(tmp_path):
    cached, calls = cached_file(tmp_path, ["recipe"]), []
    for _ in range(2):
        cached.ensure(1, lambda file: (calls.append(1), write(file)))
    assert len(calls) == 1
    assert cached_file(tmp_path, ["other"]).path != cached.path
    expected = contents(cached.path)
    cached.path.write_bytes(cached.path.read_bytes()[:-100])
    assert contents(cached.ensure(1, write)) == expected


def test_damage_is_named_when_it_is_read(tmp_path):
    path = tmp_path / "a.h5"
    with creating(path, 1) as file:
        file["values"], file["names"] = VALUES, ["é", "longer"]
    path.write_bytes(path.read_bytes().replace(VALUES[3].tobytes(), bytes(56)))
    datasets = Datasets(path, 1)
    assert datasets["names"].asstr()[:].tolist() == ["é", "longer"]
    with pytest.raises(InputError, match=r"a\.h5: the file is damaged"):
        datasets["values"][3]


def test_files_without_checksums_open(tmp_path):
    cached = cached_file(tmp_path, "released")
    with h5py.File(cached.path, "w") as file:
        file.attrs.update(format=1, recipe=cached.recipe)
        file["values"] = VALUES
    assert cached.is_whole()
    assert np.array_equal(Datasets(cached.path, 1)["values"][:], VALUES)


_FILL = """
import os, sys
from pathlib import Path
import numpy as np
from barnacle.io.hdf5 import append, creating, growing

def appended(file):
    dataset = growing(file, "a", np.float64)
    while True:
        append(dataset, np.ones(1000))

def many(file):
    for number in range(10**9):
        file.create_group(str(number))["a"] = np.ones(10)

def at_closing(file):
    append(growing(file, "a", np.float64), np.ones(50_000))

for write in (appended, many, at_closing):
    try:
        with creating(Path(sys.argv[1], "full.h5"), 1) as file:
            write(file)
    except OSError as error:
        print(error.strerror, Path(error.filename).name, os.listdir(sys.argv[1]))
"""


def test_a_full_disk_is_an_error_and_leaves_nothing(tmp_path):
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=200k none "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], check=False).returncode:
        pytest.skip("it needs a user namespace, to mount a small disk")
    done = run(*mounted, sys.executable, "-c", _FILL, tmp_path)
    assert (done.stdout, done.stderr) == ("No space left on device full.h5 []\n" * 3, "")


def test_a_limit_on_file_size_is_an_error_too(tmp_path):
    limited = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))"
    assert python("-c", limited + _FILL, tmp_path).stdout == "File too large full.h5 []\n" * 3
