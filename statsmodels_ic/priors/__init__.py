"""Priors on parameters (``prior=``) and on models (``model_prior=``)."""

from .explicit import Flat, Independent, Normal, NormalGamma, Prior
from .models import Bernoulli, BetaBinomial, ModelPrior, Uniform
from .zellner import G, GPrior, HyperG, ZellnerSiow

__all__ = [
    "Bernoulli",
    "BetaBinomial",
    "Flat",
    "G",
    "GPrior",
    "HyperG",
    "Independent",
    "ModelPrior",
    "Normal",
    "NormalGamma",
    "Prior",
    "Uniform",
    "ZellnerSiow",
]
