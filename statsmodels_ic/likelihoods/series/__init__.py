"""The likelihoods of time series."""
