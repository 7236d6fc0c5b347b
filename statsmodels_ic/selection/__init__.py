"""Weighing a set of models: comparability, criteria, weights and cross-validation."""
