"""Compiling for cards that are absent. That needs a process without Triton's interpreter."""

import json

import pytest
import torch
from support import python

from barnacle.pretrain.config import PRESETS
from barnacle.reactivity.config import PRESETS as REACTIVITY_PRESETS
from barnacle_kernels import Packing
from barnacle_kernels.bench.cases import RFAM_PACK
from barnacle_kernels.call import Call
from barnacle_kernels.compile_report import resident_blocks, useful_share
from barnacle_kernels.triton_path.candidates import candidates
from barnacle_kernels.triton_path.schedules import Options
from barnacle_kernels.tuning.choices import SizeClass

REPORTS = """
import json, sys, torch
from barnacle_kernels.compile_report import reports, SHARED_MEMORY
card, dtype, heads, size, every_candidate = json.loads(sys.argv[1])
found = reports(card, getattr(torch, dtype), size, True, heads, every_candidate)
print(json.dumps([SHARED_MEMORY[card], [vars(report) for report in found]]))
"""
THOUSAND_SHAPES = """
import random, torch
from barnacle_kernels import Packing
from barnacle_kernels.compile_report import call_operators, compiling_for
random.seed(0)
with compiling_for(80) as compiled:
    for _ in range(1000):
        shapes = [(random.choice([1, 2, 16, 50, 65]), random.randint(1, 70)) for _ in range(random.randint(1, 17))]
        call_operators(Packing.of(shapes), 2, 16, torch.bfloat16, extras=False)
print(len(compiled))
"""
PARALLEL_COMPILATION = """
import torch, triton
from barnacle_kernels import Packing, column_attention, pinned
from barnacle_kernels.compile_report import _AbsentCard
from barnacle_kernels.triton_path.launching import compile_in_parallel
from barnacle_kernels.triton_path.shallow_columns import shallow_backward, shallow_forward
triton.runtime.driver.set_active(_AbsentCard(80))
qkv = torch.empty(6, 3, 1, 16, dtype=torch.bfloat16, requires_grad=True)
with pinned({}), compile_in_parallel():  # a launch would fail without a GPU
    column_attention(qkv, Packing.of([(2, 3)]), backend="triton").sum().backward()
for kernel in (shallow_forward, shallow_backward):
    print(*(type(binary).__name__ for binary in kernel.device_caches["sm_80"][0].values()))
"""
SHIPPED = {(preset.backbone.heads, preset.backbone.head_dim) for preset in PRESETS.values()}
SHIPPED |= {(preset.encoder.head_count, preset.encoder.head_dim) for preset in REACTIVITY_PRESETS.values()}
CONFIGURATIONS = [("bfloat16", *heads) for heads in sorted(SHIPPED)] + [("float16", 4, 128), ("float32", 4, 8)]


@pytest.mark.parametrize("card", [80, 90])
@pytest.mark.parametrize(("dtype", "heads", "size"), CONFIGURATIONS)
def test_shipped_configurations_compile_well(card, dtype, heads, size):
    paper = (heads, size) == (12, 64)
    room, reports = json.loads(python("-c", REPORTS, json.dumps([card, dtype, heads, size, paper])).stdout)
    assert len({report["kernel"] for report in reports}) == 10
    assert any(not report["default"] for report in reports) == paper
    for report in reports:
        assert report["shared"] <= room, report
        if dtype != "float32":
            multiplies = not report["kernel"].startswith(("map_softmax", "clear"))
            assert report["tensor_cores"] == multiplies, report
            if report["default"]:
                assert report["async_loads"] == multiplies, report
                # In Triton 3.9 this one cannot have both asynchronous loads and no spill.
                cramped = (report["kernel"], card, size) == ("shallow_backward", 80, 64)
                assert report["spilled"] <= (40 if cramped else 0), report
                assert report["blocks"] >= 2 or size > 64 or size % 8, report


def test_the_default_tiles_are_mostly_useful_on_an_rfam_pack():
    packing = Packing.of(RFAM_PACK)
    q = torch.empty(packing.capacity.tokens, 12, 64, dtype=torch.bfloat16, device="meta")
    size = SizeClass.of(q.shape, q.dtype, len(RFAM_PACK), False, Options.of(Call(packing, True, 1.0)))
    for kernel in ("map_product", "map_mix"):
        default = candidates(kernel, size)[0]
        assert 0.7 <= useful_share(default, RFAM_PACK, 64) < 0.8
        assert useful_share(default, [(40, 64)], 64) == 1


@pytest.mark.parametrize(
    ("warps", "registers", "shared", "blocks"),
    [(8, 255, 0, 1), (8, 128, 0, 2), (8, 129, 0, 1), (4, 168, 0, 3), (4, 32, 0, 16), (4, 64, 82 * 1024, 1)],
)
def test_blocks_on_an_a100s_multiprocessor(warps, registers, shared, blocks):
    assert resident_blocks(80, warps, registers, shared) == blocks


def test_parallel_compilation_leaves_the_forward_and_backward_kernels_compiled():
    assert python("-c", PARALLEL_COMPILATION).stdout.split() == ["CompiledKernel"] * 2


def test_shapes_cause_no_compilations():
    # The variants that the schedules name: four mixes, two products, and so on.
    assert int(python("-c", THOUSAND_SHAPES).stdout) <= 16
