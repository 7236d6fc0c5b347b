"""Subclasses of GenericLikelihoodModel: users' own, and statsmodels' Student t regression."""

from . import adapter, student

__all__ = ["adapter", "student"]
