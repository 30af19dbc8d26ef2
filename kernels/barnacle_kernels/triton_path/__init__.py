"""The Triton backend."""

from barnacle_kernels.triton_path.operators import attend

__all__ = ["attend"]
