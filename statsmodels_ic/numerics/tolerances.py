"""The tolerances of the package, by name."""

LLF_TOLERANCE = 0.01
"""How far below its maximum a log-likelihood may be while the fit still counts as converged."""
