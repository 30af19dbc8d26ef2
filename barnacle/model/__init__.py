"""The backbone, its packed batches, and its file."""
