"""No GPU is needed: the models are stand-ins that fail as a GPU's would."""

import subprocess

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import EXAMPLE, ROOT

from barnacle.errors import InputError
from barnacle.hardware import runner
from barnacle.hardware.runner import Runner, Target, targets

TRITON, TORCH, CPU = LADDER = [Target("cuda", "auto"), Target("cuda", "torch"), Target("cpu", "auto")]


def failing(errors, tried=None):
    def work(target):
        (tried if tried is not None else []).append(target)
        if target in errors:
            raise errors[target]
        return target

    return work


@pytest.mark.parametrize(
    "error",
    [RuntimeError("Failed to find C compiler.\nMore."), subprocess.CalledProcessError(1, "gcc"), FileNotFoundError()],
)
def test_kernels_that_cannot_be_built_are_given_up_once_and_in_one_line(error, capsys):
    tried, model = [], Runner(Target, LADDER)
    assert [model.run(failing({TRITON: error}, tried)) for _ in range(2)] == [TORCH, TORCH]
    assert tried == [TRITON, TORCH, TORCH]
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("using the GPU without the Triton kernels")


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")])
def test_only_the_input_that_does_not_fit_goes_to_the_cpu(error):
    model = Runner(Target, LADDER)
    assert [model.run(failing({TRITON: error})), model.run(failing({}))] == [CPU, TRITON]
    with pytest.raises(InputError, match="too little free memory; try --device cpu"):
        Runner(Target, [TRITON, TORCH]).run(failing({TRITON: error}))


def test_bad_input_and_our_own_faults_are_raised():
    with pytest.raises(InputError):
        Runner(Target, LADDER).run(failing({TRITON: InputError()}))
    with pytest.raises(ZeroDivisionError):
        Runner(Target, LADDER).run(failing(dict.fromkeys(LADDER, ZeroDivisionError())))
    with pytest.raises(ZeroDivisionError):
        list(Runner(Target, LADDER).stream(lambda _, items: items, (1 / n for n in (1, 0, 2))))


@given(st.integers(0, 12), st.integers(0, 12), st.integers(1, 5))
def test_a_stream_answers_every_item_once_wherever_it_fails(first, second, ahead):
    def work(target, items):
        while batch := [item for _, item in zip(range(ahead), items, strict=False)]:
            for item in batch:
                if item == {TRITON: first, TORCH: second}.get(target):
                    raise RuntimeError
                yield item

    assert list(Runner(Target, LADDER).stream(work, range(10))) == list(range(10))


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    return lambda reason: monkeypatch.setattr(runner, "why_unusable", lambda: reason)


def test_only_auto_gives_way(gpu):
    gpu(None)
    assert targets("auto", "auto") == LADDER
    assert targets("cuda", "auto") == [TRITON, TORCH]
    assert targets("auto", "triton") == [Target("cuda", "triton")]
    assert targets("cpu", "auto") == [CPU]


def test_a_card_that_torch_does_not_support(gpu, capsys):
    gpu("it does not fit")
    assert targets("auto", "auto") == [CPU]
    assert capsys.readouterr().err == "using the CPU: it does not fit\n"
    with pytest.raises(InputError, match="--device cuda, but it does not fit"):
        targets("cuda", "auto")


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU must be one that does not work")
@pytest.mark.parametrize(
    "command",
    [
        ["predict", EXAMPLE, "--no-picture", "--out", "out"],
        ["embed", EXAMPLE, "--out", "out.h5"],
        ["surface", EXAMPLE, "--model", ROOT / "tests/stored/1", "--out", "out.tsv"],
        ["reactivity", "predict", "GGGAAACCC", "--out", "out.csv"],
    ],
    ids=lambda command: command[0],
)
def test_every_command_answers_when_nothing_works_on_the_gpu(barnacle, command, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "targets", lambda *_: LADDER)
    monkeypatch.chdir(tmp_path)
    assert "using the CPU: it failed on the GPU" in barnacle(*command).err
    assert (tmp_path / command[-1]).exists()


def test_the_triton_backend_on_a_cpu_is_an_input_error(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(InputError, match="--backend triton needs an NVIDIA GPU"):
        targets("cpu", "triton")
