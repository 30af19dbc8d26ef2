import errno
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from barnacle.errors import InputError
from barnacle.io.outputs import check_outputs, create_output, write_output
from barnacle.io.table_writing import open_for_polars
from barnacle.reactivity.outputs import table_writer


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["write", "edit", "delete", "fail"]), max_size=8))
def test_only_unmodified_outputs_are_replaced(tmp_path_factory, actions):
    path = tmp_path_factory.mktemp("outputs") / "table.csv"
    expected, is_users_file = None, False
    for index, action in enumerate(actions):
        content = f"{action} {index}".encode()
        if action == "edit":
            path.write_bytes(content)
            expected, is_users_file = content, True
        elif action == "delete":
            path.unlink(missing_ok=True)
            expected, is_users_file = None, False
        elif action == "fail":
            with pytest.raises(ZeroDivisionError), create_output(path) as temporary_path:
                temporary_path.write_bytes(content * (1 // 0))
        elif is_users_file:
            with pytest.raises(InputError, match="not an unmodified output"):
                check_outputs([path])
            with pytest.raises(InputError, match="not an unmodified output"):
                write_output(path, content)
        else:
            check_outputs([path])
            write_output(path, content)
            expected = content
        assert (path.read_bytes() if path.exists() else None) == expected
        assert not list(path.parent.glob("*.partial"))


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    def write_during_edit():
        with create_output(tmp_path / "a.csv") as temporary_path:
            temporary_path.write_text("output")
            (tmp_path / "a.csv").write_text("notes")

    with pytest.raises(InputError, match="not an unmodified output"):
        write_during_edit()
    assert (tmp_path / "a.csv").read_text() == "notes"


def test_an_empty_file_is_replaced(tmp_path):
    (tmp_path / "tmp.X1").touch()
    write_output(tmp_path / "tmp.X1", b"output")
    assert (tmp_path / "tmp.X1").read_bytes() == b"output"


def test_a_symbolic_link_is_followed_and_kept(tmp_path):
    link, target = tmp_path / "link.csv", tmp_path / "elsewhere/a.csv"
    link.symlink_to(target)
    for path in (link, target, link):
        write_output(path, path.name.encode())
    assert (link.is_symlink(), target.read_text()) == (True, "link.csv")
    target.write_text("notes")
    with pytest.raises(InputError, match="not an unmodified output"):
        write_output(link, b"output")


def test_conflicting_paths_are_rejected(tmp_path):
    write_output(path := tmp_path / "a.csv", b"output")
    with pytest.raises(InputError, match="would replace the input"):
        check_outputs([path], ["ACGU", None, path])
    with pytest.raises(InputError, match="given for two outputs"):
        check_outputs([path, None, tmp_path / "." / "a.csv"])
    with pytest.raises(InputError, match="is a directory"):
        check_outputs([tmp_path])


def test_concurrent_writers_leave_every_file_replaceable(tmp_path):
    paths = [tmp_path / f"{index % 5}.csv" for index in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write_output, paths, (str(index).encode() for index in range(40))))
    check_outputs(set(paths))
    assert [int(path.read_text()) % 5 for path in paths[:5]] == [0, 1, 2, 3, 4]


def test_a_named_pipe_receives_the_content(tmp_path):
    os.mkfifo(pipe := tmp_path / "a.csv")
    descriptor = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    check_outputs([pipe])
    write_output(pipe, b"output")
    assert os.read(descriptor, 100) == b"output"
    os.close(descriptor)
    assert (pipe.is_fifo(), list(tmp_path.iterdir())) == (True, [pipe])


def test_standard_output_keeps_its_order_when_appended_to_a_file(tmp_path):
    (link := tmp_path / "stdout").symlink_to("/dev/stdout")
    (log := tmp_path / "log").write_text("0\n")
    script = "import sys, pathlib, barnacle.io.outputs as outputs; print(1)\n"
    script += "outputs.write_output(pathlib.Path(sys.argv[1]), b'2\\n'); print(3)"
    with log.open("a") as stream:
        subprocess.run([sys.executable, "-c", script, link], stdout=stream, check=True)
    assert log.read_text() == "0\n1\n2\n3\n"


@pytest.mark.parametrize(
    ("name", "chunk_count", "column_count"),
    [("a.parquet", 1, 1), ("a.parquet", 10, 1), ("a.parquet", 1, 1000), ("a.tsv.gz", 1, 1), ("direct.csv", 1, 1)],
)
def test_a_failed_table_write_names_the_file_and_leaves_nothing(tmp_path, name, chunk_count, column_count):
    """The limit is reached in a chunk, in the concatenation of 10 chunks, or in the metadata of 1,000 columns."""
    values = np.random.default_rng(0).random((chunk_count, 60_000 // chunk_count // column_count**2 + 1, column_count))

    def write_table():
        if name == "direct.csv":
            with create_output(tmp_path / name) as temporary_path, open_for_polars(temporary_path) as file:
                pl.DataFrame(values[0]).write_csv(file)
            return
        with table_writer(tmp_path / name) as write_chunk:
            for chunk in values:
                write_chunk(pl.DataFrame(chunk))

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (80_000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large") as error:
            write_table()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (error.value.errno, error.value.filename) == (errno.EFBIG, str(tmp_path / name))
    assert not list(tmp_path.iterdir())
