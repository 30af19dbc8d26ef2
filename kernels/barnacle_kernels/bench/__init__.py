"""The operators against their peers: `python -m barnacle_kernels.bench`."""
