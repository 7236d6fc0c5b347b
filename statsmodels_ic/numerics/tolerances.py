"""The tolerances of the package, by name."""

LLF_TOLERANCE = 0.01
"""How far below its maximum a log-likelihood may be while the fit still counts as converged."""

NEWTON_GAIN = 1e-9
"""Newton's method has converged when its next step promises less than this."""
STALLED_GAIN = 1e-4
"""A step that cannot be taken counts as rounding if it promises less than this."""
EQUAL_MAXIMA = 1e-6
"""Two maxima whose log-likelihoods differ by less are equally high."""
NEAR_MAXIMA = 1e-3
"""How much lower a maximum that has converged may be than one that has not, and be preferred."""
FLAT_CURVATURE = 1e-6
"""The curvature for each observation, in standardised coordinates, below which it is flat."""
