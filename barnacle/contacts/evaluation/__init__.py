"""Metrics, cross-validation, baselines and the report."""
