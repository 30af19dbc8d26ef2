"""The public data, corpora, splits and simulated families."""
