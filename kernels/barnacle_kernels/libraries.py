"""PyTorch's own kernels as candidates on a GPU, so that no shape is slower with ours."""

from collections.abc import Callable, Sequence

from torch import Tensor

from barnacle_kernels import sdpa_path, torch_path
from barnacle_kernels.call import Call

Attend = Callable[[Sequence[Tensor], Tensor | None, Call], tuple[Tensor, Tensor]]

BACKENDS: dict[str, Attend] = {"cublas": torch_path.attend, "sdpa": sdpa_path.attend}
_FEW_FAMILIES = 16  # the PyTorch backend launches kernels for each


def usable(bias: Tensor | None, call: Call) -> list[str]:
    """Their launches depend on the batch's shapes, so neither serves a fixed capacity, which a graph may replay."""
    shapes = call.packing.shapes
    batched = len(shapes) <= _FEW_FAMILIES or (call.rows and len(set(shapes)) == 1)
    return ["cublas"] * (batched and not call.packing.padded) + ["sdpa"] * sdpa_path.applies(bias, call)
