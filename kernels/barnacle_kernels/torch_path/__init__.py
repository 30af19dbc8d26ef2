"""The PyTorch backend: both operators as batched matrix products, cut into pieces that stay in a CPU's cache."""

from barnacle_kernels.torch_path.attention import attend

__all__ = ["attend"]
