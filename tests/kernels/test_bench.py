import json

import pytest
import torch
from support import DEVICE, python

from barnacle_kernels.bench.baselines import implementations
from barnacle_kernels.bench.cases import Case


@pytest.mark.parametrize("operator", ["row", "column"])
@pytest.mark.parametrize("shapes", [[(3, 7), (5, 4)], [(2, 6)] * 2])
def test_every_peer_computes_the_operator(operator, shapes):
    case = Case("case", shapes, 2, 8, bias=operator == "row" and shapes[0] == shapes[1])
    expected, *others = (
        each.packed(each.run()) for each in implementations(case, operator, torch.float32, DEVICE, False)
    )
    assert len(others) >= 4
    for output in others:
        torch.testing.assert_close(output, expected)


def test_the_arithmetic_of_the_papers_shape():
    case = Case("paper", [(50, 400)])
    assert case.operations("row", backward=False) == pytest.approx(24.6e9, rel=0.01)
    assert case.least_bytes(backward=False, itemsize=2) == pytest.approx(123e6, rel=0.01)


def test_the_command_writes_rows_and_a_plot(tmp_path):
    python("-m", "barnacle_kernels.bench", "--quick", "--only", "typical", "--json", tmp_path / "rows.json")
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert {"barnacle", "einsum", "matmul", "sdpa"} <= {row["implementation"] for row in rows}
    assert all(row["ms"] > 0 and row["peak_mb"] > 0 and row["device"] and row["pass"] for row in rows)
    assert (tmp_path / "rows.png").read_bytes().startswith(b"\x89PNG")


def test_kernels_and_the_loop_need_no_other_dependency():
    modules = "barnacle_kernels.bench.__main__, barnacle_kernels.triton_path, barnacle.training.loop"
    code = f"import sys, {modules}; print(*sys.modules)"
    assert not {"h5py", "xgboost", "polars", "rich", "msgspec", "tyro", "safetensors"} & set(
        python("-c", code).stdout.split()
    )
