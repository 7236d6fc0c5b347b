"""Comparing a set of models: comparability, ranking and averaging."""
