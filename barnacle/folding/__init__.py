"""A learned model of nested secondary structure, which folds whole batches at once."""
