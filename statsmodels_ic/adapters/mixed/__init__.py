"""Models with random effects."""

from . import glmm, linear, variational

__all__ = ["glmm", "linear", "variational"]
