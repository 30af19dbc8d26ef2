"""How much of a device a training run uses: its peak memory, and the peak FLOP/s that MFU is relative to."""

import resource
import sys
import timeit
from functools import cache

import torch

# Dense bf16 TFLOP/s from NVIDIA's data sheets. The first entry that is part of the GPU's name applies.
_BF16_TERAFLOPS = {"H100 NVL": 835, "H200 NVL": 835, "H100 PCIe": 756, "H100": 989, "H200": 989, "A100": 312}


@cache
def get_peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """Return the data sheet's FLOP/s for a listed GPU in bf16, and otherwise the measured rate of a matrix product."""
    is_gpu = device.type == "cuda"
    if is_gpu and dtype == torch.bfloat16 and "MIG" not in (gpu_name := torch.cuda.get_device_name(device)):
        for name, teraflops in _BF16_TERAFLOPS.items():
            if name in gpu_name:
                return teraflops * 1e12
    size = 4096 if is_gpu else 512
    matrix = torch.randn(size, size, generator=torch.Generator()).to(device, dtype)
    seconds = min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=5))
    return 2 * size**3 / seconds


def get_peak_memory(device: torch.device) -> int:
    """Return this process's peak in bytes: of PyTorch's allocator on a GPU, and of resident memory on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)  # allocated bytes omit the pools of CUDA graphs
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
