"""Pair features, their shards, XGBoost and the paper's regression."""
