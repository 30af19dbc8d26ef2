"""Benchmarks of whole training steps, predictions and memory: `python -m barnacle.bench`."""
