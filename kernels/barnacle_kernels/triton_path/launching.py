"""Compiling kernels in parallel, and launching them without Triton's dispatch, which outlasts a small kernel."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from triton import AsyncCompileMode
from triton.compiler import CompiledKernel

COMPILER_OPTIONS = {"enable_fp_fusion": True}  # from 3.10, Triton fuses multiplications with additions only if asked

_REMEMBERED = 2**12
_ALIGNMENT = 16  # bytes: with its type, all that Triton knows of a pointer
_NOT_TENSORS = frozenset({int, float, type(None)})

_compiled: dict[tuple[Any, ...], tuple[CompiledKernel, list[Any]]] = {}  # each with the values of its constants
_compile_only = ContextVar("compile_only", default=False)


@contextmanager
def compile_in_parallel() -> Iterator[None]:
    """Make the operators compile their kernels on a thread pool instead of launching them, and wait for all on exit.

    The operators' results are uninitialized in the block. A compilation error is raised at the kernel's next launch.
    """
    token = _compile_only.set(True)
    try:
        with (
            ThreadPoolExecutor() as executor,
            AsyncCompileMode(executor, ignore_errors=True),
            torch.autograd.set_multithreading_enabled(False),  # autograd's thread would not see the context variables
        ):
            yield
    finally:
        _compile_only.reset(token)


def launch(kernel: Any, programs: int, arguments: tuple[Any, ...], constants: dict[str, int]) -> None:
    """On the current device, which must be that of the first argument."""
    if _compile_only.get():
        kernel.run(*arguments, grid=(programs,), warmup=True, **constants, **COMPILER_OPTIONS)
        return
    kinds = [x if type(x) in _NOT_TENSORS else (x.dtype, x.data_ptr() % _ALIGNMENT) for x in arguments]
    key = (kernel.__name__, arguments[0].device, *kinds, *constants.items())
    if known := _compiled.get(key):
        known[0][programs, 1, 1](*arguments, *known[1])
        return
    compiled = kernel[(programs,)](*arguments, **constants, **COMPILER_OPTIONS)
    if isinstance(compiled, CompiledKernel):  # the interpreter has none
        if len(_compiled) == _REMEMBERED:
            _compiled.clear()
        _compiled[key] = compiled, [constants[name] for name in kernel.arg_names[len(arguments) :]]
