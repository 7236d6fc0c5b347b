"""Priors on models, by their number of terms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln

from ..errors import ICError
from ..numerics import Array
from .explicit import require_positive


class ModelPrior:
    """Base of the priors on models. They are normalised over the models that are weighed."""

    def log_weight(self, size: Array, terms: int) -> Array:
        """The log prior, up to a constant, of one model with `size` of the `terms` free terms."""
        raise NotImplementedError


@dataclass(frozen=True)
class Uniform(ModelPrior):
    """Every model is as likely as any other."""

    def log_weight(self, size: Array, terms: int) -> Array:
        return np.zeros(np.shape(size))


@dataclass(frozen=True)
class Bernoulli(ModelPrior):
    """Each term enters independently.

    Parameters
    ----------
    p : float
        The probability that a term enters, strictly between 0 and 1.
    """

    p: float = 0.5

    def __post_init__(self) -> None:
        require_positive("Bernoulli", p=self.p)
        if self.p >= 1:
            raise ICError(f"Bernoulli needs a probability p below 1, not {self.p!r}.")

    def log_weight(self, size: Array, terms: int) -> Array:
        return size * np.log(self.p) + (terms - size) * np.log1p(-self.p)


@dataclass(frozen=True)
class BetaBinomial(ModelPrior):
    """Terms enter with a shared probability that has a Beta(a, b) prior.

    Parameters
    ----------
    a, b : float
        With both 1, every model size is equally likely.
    """

    a: float = 1.0
    b: float = 1.0

    def __post_init__(self) -> None:
        require_positive("BetaBinomial", a=self.a, b=self.b)

    def log_weight(self, size: Array, terms: int) -> Array:
        return betaln(self.a + size, self.b + terms - size) - betaln(self.a, self.b)
