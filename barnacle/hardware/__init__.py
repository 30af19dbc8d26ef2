"""The machine that the work runs on: its GPUs and its threads."""
