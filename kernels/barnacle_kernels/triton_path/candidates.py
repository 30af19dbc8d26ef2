"""The tiles, warps and pipeline stages that the tuner times for each kernel. The first of each is the default.

`python -m barnacle_kernels.compile_report` shows what each costs in registers and shared memory, how many blocks
then fit a multiprocessor, and how full its tiles are. None depends on a shape, so no shape causes a compilation.
"""

from functools import cache
from typing import NamedTuple

import torch
import triton

from barnacle_kernels.table import SHALLOW_TILE, SOFTMAX_ROWS, Tiling
from barnacle_kernels.tuning.choices import SizeClass

# Programs for each multiprocessor: just those that are resident, or enough for the card to balance ragged tasks.
GRIDS = (8, 2, 3, 4, 6, 32)
_SHORT = 128  # up to this length, large tiles would be mostly empty
_LONG = 1024  # from this class of length, all heads together outgrow an L2 cache


class Candidate(NamedTuple):
    tiling: Tiling
    compiled: dict[str, int]  # the kernel's constants and the compiler's options


class Setting(NamedTuple):
    """How a kernel is launched. Only the candidate needs compiling."""

    candidate: int
    programs: int  # for each multiprocessor, at most
    by_head: int  # 1 or 0: the order of tasks


@cache
def default_setting(kernel: str, size: SizeClass) -> Setting:
    return Setting(0, GRIDS[0], int(kernel in ("map_product", "map_mix") and size.length >= _LONG))


@cache
def candidates(kernel: str, size: SizeClass) -> list[Candidate]:
    # Tiles of fp32, or of heads that are no multiple of 16 bytes, load in many pieces, each with an address.
    fp32 = size.dtype == torch.float32
    narrow = fp32 or size.head_dim % 8 > 0
    wide = max(16, triton.next_power_of_2(size.head_dim))  # the least that a tensor core multiplies
    if kernel == "map_product":
        found = _products(narrow, size.length)
    elif kernel == "map_mix":
        found = _mixes(narrow, size.length, size.head_dim)
    elif kernel.startswith("map_softmax"):
        tiling = Tiling("softmax", SOFTMAX_ROWS)
        registers = 64 if kernel == "map_softmax_backward" else 80  # left alone, both spill on sm_90
        found = [_candidate(tiling, 8, 1, registers, STEP=128), _candidate(tiling, 4, 1, STEP=128)]
    elif kernel.startswith("shallow"):
        found = _shallow(kernel == "shallow_forward", fp32, narrow, wide, size.heads)
    else:
        found = _streaming(kernel == "streaming_forward", fp32, wide, size.rows)
    return [candidate for number, candidate in enumerate(found) if candidate not in found[:number]]


def _candidate(tiling: Tiling, warps: int, stages: int, registers: int | None = None, **constants: int) -> Candidate:
    limit = {"maxnreg": registers} if registers else {}
    return Candidate(tiling, {**constants, "num_warps": warps, "num_stages": stages, **limit})


def _products(narrow: bool, length: int) -> list[Candidate]:
    def product(tile: int, wide: int, step: int, warps: int, stages: int, registers: int | None = None) -> Candidate:
        tiling = Tiling("product", tile, wide)
        return _candidate(tiling, warps, stages, registers, TILE=tile, WIDE=wide, STEP=16 if narrow else step)

    small, medium, tall = product(64, 32, 64, 4, 3), product(64, 64, 64, 4, 3), product(128, 64, 64, 4, 3)
    large, largest = product(128, 128, 32, 8, 4, 128), product(128, 128, 64, 8, 3)
    if length <= _SHORT:
        return [small, medium, large]
    return [medium, tall, large, largest] if narrow else [tall, medium, large, largest]


def _mixes(narrow: bool, length: int, head_dim: int) -> list[Candidate]:
    def mix(tile: int, most: int, step: int, warps: int, stages: int, registers: int | None = None) -> Candidate:
        rows = next((rows for rows in (8, 4, 2) if rows * head_dim <= (64 if narrow else most)), 1)
        wide = max(16, triton.next_power_of_2(rows * head_dim))
        constants = {"TILE": tile, "ROWS": rows, "WIDE": wide, "STEP": 16 if narrow else step}
        return _candidate(Tiling("mix", tile, rows), warps, stages, registers, **constants)

    medium, large, largest = mix(64, 128, 32, 4, 3), mix(128, 128, 32, 8, 3, 128), mix(128, 256, 64, 8, 3)
    if length <= _SHORT:
        return [mix(64, 128, 16, 4, 4), medium, mix(64, 64, 32, 4, 4)]
    return [medium, large, largest]


def _shallow(forward: bool, fp32: bool, narrow: bool, wide: int, heads: int) -> list[Candidate]:
    def shallow(*groups: int) -> Candidate:
        group = next((size for size in groups if heads % size == 0), heads)
        warps = 8 if fp32 or wide > 64 or (narrow and not forward) else 4
        stages = 1 if fp32 or group == 1 else 2
        return _candidate(Tiling("shallow", SHALLOW_TILE), warps, stages, WIDE=wide, GROUP=group)

    several, two, one = shallow(4, 3, 2, 5, 7), shallow(2, 3, 5, 7), shallow(1)
    return [several, two, one] if forward else [two, several, one]  # the backward spills in a longer loop


def _streaming(forward: bool, fp32: bool, wide: int, rows: bool) -> list[Candidate]:
    def streaming(tile: int, step: int, warps: int, stages: int, registers: int | None = None) -> Candidate:
        tiling = Tiling("sequence" if rows else "deep", tile)
        return _candidate(tiling, warps, stages, registers, TILE=tile, WIDE=wide, STEP=step)

    if fp32 or wide > 64:
        return [streaming(tile, 16 if fp32 else 32, 8, 2) for tile in (64, 128)]
    found = [streaming(64, 32, 4, 2), streaming(64, 64, 4, 3), streaming(128, 64, 8, 3)]
    return [*found, streaming(128, 32, 8, 3, 128)] if forward else found
