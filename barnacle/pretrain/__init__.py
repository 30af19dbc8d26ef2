"""Pre-training on alignments: the corpus, and one module for each task."""
