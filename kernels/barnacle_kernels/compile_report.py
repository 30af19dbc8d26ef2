"""Compile the kernels for a card that need not be there, and show what the compiler made of them.

python -m barnacle_kernels.compile_report [--architectures 80 90] [--dtypes bfloat16] [--head-dims 64] [--candidates]

`blocks` is how many fit a multiprocessor of an A100 or an H100. `useful` is the share of a product's arithmetic that
is not padding: on a pack of Rfam's shapes, and at the paper's 50 x 400. `*` marks a default at some length.
"""

import argparse
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from barnacle_kernels import Capacity, Packing, column_attention, pinned, tied_row_attention
from barnacle_kernels.bench.cases import RFAM_PACK
from barnacle_kernels.table import ITEM_FIELDS, ceil_div, split_rows
from barnacle_kernels.triton_path.candidates import Candidate, candidates
from barnacle_kernels.triton_path.launching import COMPILER_OPTIONS
from barnacle_kernels.triton_path.schedules import Schedule

# Bytes that one block may ask for. Consumer cards (sm_86, sm_89) run sm_80's code but have 99 KB.
SHARED_MEMORY = {80: 99 * 1024, 90: 227 * 1024}
_SHARED_MEMORY_OF_MULTIPROCESSOR = {80: 164 * 1024, 90: 228 * 1024}


@dataclass(frozen=True)
class Report:
    kernel: str
    options: str
    default: bool
    registers: int
    spilled: int  # bytes
    shared: int  # bytes
    blocks: int  # that fit one multiprocessor
    useful: tuple[float, ...]  # on the Rfam pack and at the paper's shape; empty but for the row products
    tensor_cores: bool
    async_loads: bool


@dataclass(frozen=True)
class _Compiled:
    binary: Any
    candidate: Candidate | None
    default: bool


@dataclass(frozen=True)
class _AbsentCard:
    """As much of a Triton driver as compiling needs."""

    architecture: int

    def get_current_device(self) -> str:
        return f"sm_{self.architecture}"

    def get_current_stream(self, device: str) -> None:
        return None

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.architecture, 32)


@contextmanager
def compiling_for(architecture: int, every_candidate: bool = False) -> Iterator[dict[str, _Compiled]]:
    """Make the operators compile their kernels instead of running them, and collect those by hash.

    They go through Triton's own JIT, so they are specialised just as they would be on the card. With
    `every_candidate`, a kernel's other candidates are compiled too, each for the first call that could use it.
    """
    compiled: dict[str, _Compiled] = {}

    def warm_up(schedule: Schedule, kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
        def compile_one(candidate: Candidate | None, default: bool, constants: dict[str, Any]) -> None:
            binary = kernel.run(*arguments, grid=(programs,), warmup=True, **constants, **COMPILER_OPTIONS)
            if default or binary.hash not in compiled:
                compiled[binary.hash] = _Compiled(binary, candidate, default)

        if kernel.__name__ == "clear_unused":
            return compile_one(None, True, constants)
        first, *others = candidates(kernel.__name__, schedule.size_class)
        compile_one(first, True, constants)
        shared = {name: value for name, value in constants.items() if name not in first.compiled}
        seen = [each.candidate for each in compiled.values() if each.binary.name == kernel.__name__]
        for other in others if every_candidate else ():
            if all(each and each.compiled != other.compiled for each in seen):
                compile_one(other, False, shared | other.compiled | {"ITEM": ITEM_FIELDS[other.tiling]})

    with (
        patch.object(Schedule, "launch", warm_up),
        patch.object(triton.runtime.driver, "_active", _AbsentCard(architecture)),
        pinned({}),
    ):
        yield compiled


def call_operators(packing: Packing, heads: int, head_dim: int, dtype: torch.dtype, extras: bool) -> None:
    """Both operators, forward and backward. `extras` are a bias, dropout and, past depth 1, the logits."""
    room = packing.capacity
    qkv = torch.empty(room.tokens, 3, heads, head_dim, dtype=dtype, requires_grad=True)
    bias = torch.empty(heads, room.pairs, dtype=dtype, requires_grad=True) if extras else None
    options: dict[str, Any] = {"dropout": 0.1 * extras, "backend": "triton"}
    outputs = [*tied_row_attention(qkv, packing, bias, keep_logits=extras and room.depth > 1, **options)]
    outputs.append(column_attention(qkv, packing, **options))
    outputs = [output for output in outputs if output.requires_grad]
    torch.autograd.backward(outputs, [torch.empty_like(output) for output in outputs])


def reports(
    architecture: int, dtype: torch.dtype, head_dim: int, extras: bool, heads: int = 12, every_candidate: bool = False
) -> list[Report]:
    """The defaults for short alignments or, with `every_candidate`, all candidates for all lengths."""
    shapes = [(100, 3), (1, 3), *[(2, 150), (2, 600)] * every_candidate]
    with compiling_for(architecture, every_candidate) as compiled:
        for depth, length in shapes:
            packing = Packing.of([(depth, length)], Capacity(1280, 2 * length**2, 2, depth))
            call_operators(packing, heads, head_dim, dtype, extras)
    found = [_inspect(each, architecture, head_dim) for each in compiled.values()]
    return sorted(found, key=lambda report: report.kernel)


def resident_blocks(architecture: int, warps: int, registers: int, shared: int) -> int:
    """Each quarter of a multiprocessor has 16,384 registers, given out by the 256. A block also takes 1 KB."""
    warps_that_fit = min(64, 4 * (16_384 // (256 * ceil_div(32 * registers, 256))))
    return min(32, warps_that_fit // warps, _SHARED_MEMORY_OF_MULTIPROCESSOR[architecture] // (shared + 1024))


def useful_share(candidate: Candidate, shapes: Sequence[tuple[int, int]], head_dim: int) -> float:
    """Of the multiplications of `map_product` or `map_mix`."""
    tile, wide, step = (candidate.compiled[name] for name in ("TILE", "WIDE", "STEP"))
    done = 0.0
    for depth, length in shapes:
        steps: float = ceil_div(length, step)
        if candidate.tiling.kind == "product":
            splits = [min(split_rows(length), depth - row) for row in range(0, depth, split_rows(length))]
            steps = sum(ceil_div(rows * head_dim, step) for rows in splits) / len(splits)
        done += candidate.tiling.items(depth, length) * tile * wide * steps * step
    return sum(depth * length**2 for depth, length in shapes) * head_dim / done


def _inspect(compiled: _Compiled, architecture: int, head_dim: int) -> Report:
    binary, candidate = compiled.binary, compiled.candidate
    ptx = binary.asm["ptx"]
    with TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(binary.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    number: Callable[[str], int] = lambda name: int(re.findall(rf"\b{name}:(\d+)", usage)[0])  # noqa: E731
    useful: tuple[float, ...] = ()
    if candidate and candidate.tiling.kind in ("product", "mix"):
        useful = tuple(useful_share(candidate, shapes, head_dim) for shapes in (RFAM_PACK, [(50, 400)]))
    options = candidate.compiled if candidate else {}
    return Report(
        binary.name,
        options=" ".join(f"{name.removeprefix('num_').lower()}={value}" for name, value in options.items()),
        default=compiled.default,
        registers=number("REG"),
        spilled=number("STACK") + number("LOCAL"),
        shared=binary.metadata.shared,
        blocks=resident_blocks(architecture, binary.metadata.num_warps, number("REG"), binary.metadata.shared),
        useful=useful,
        tensor_cores="mma.sync" in ptx or "wgmma" in ptx,
        async_loads="cp.async" in ptx,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--architectures", type=int, nargs="+", choices=list(SHARED_MEMORY), default=[80, 90])
    parser.add_argument("--dtypes", nargs="+", choices=["bfloat16", "float16", "float32"], default=["bfloat16"])
    parser.add_argument("--head-dims", type=int, nargs="+", default=[64])
    parser.add_argument("--plain", action="store_true", help="without a bias, logits or dropout")
    parser.add_argument(
        "--candidates", action="store_true", help="all that the tuner times, not only the defaults for short alignments"
    )
    options = parser.parse_args()
    line = "{:28}{:>9}{:>8}{:>8}{:>7}{:>9}{:>13}{:>12}  {}".format
    for architecture, dtype, head_dim in product(options.architectures, options.dtypes, options.head_dims):
        print(f"sm_{architecture}, {dtype}, heads of {head_dim}")
        print(line("kernel", "registers", "spilled", "shared", "blocks", "useful", "tensor cores", "async loads", ""))
        for r in reports(architecture, getattr(torch, dtype), head_dim, not options.plain, 12, options.candidates):
            useful = " ".join(f"{share:.0%}" for share in r.useful)
            costs = r.registers, r.spilled, r.shared, r.blocks
            print(line(r.kernel + "*" * r.default, *costs, useful, str(r.tensor_cores), str(r.async_loads), r.options))


if __name__ == "__main__":
    main()
