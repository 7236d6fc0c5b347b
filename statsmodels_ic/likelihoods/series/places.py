"""Where each parameter of exponential smoothing is in a vector of them."""

ALPHA, BETA, GAMMA, PHI, LEVEL, TREND, SEASONS = range(7)
"""The initial seasons run from the last place backwards."""
