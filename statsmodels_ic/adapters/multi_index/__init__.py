"""Shared machinery for likelihoods with several linear predictors or extra parameters."""
