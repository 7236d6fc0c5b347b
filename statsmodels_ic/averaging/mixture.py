"""Means and variances over weighed models, the variance between them included."""

from __future__ import annotations

from collections import defaultdict
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..errors import ICError
from ..numerics import Array


class Mixture:
    """Running moments of the quantities that each model estimates.

    Attributes
    ----------
    mean : ndarray
    weight : ndarray
        The total that was added.
    """

    def __init__(self) -> None:
        self.weight: Any = 0.0
        self.mean: Any = 0.0
        self._between: Any = 0.0
        # Kept by degrees of freedom, on which the width of an interval depends.
        self._within: dict[float, Any] = defaultdict(float)
        self._noise: dict[float, Any] = defaultdict(float)

    def add(
        self, weights: Array, means: Array, df: Array, variances: Any = None, noise: Any = None
    ) -> Mixture:
        """Add models, along the first axis. `weights` may differ from quantity to quantity."""
        weight = weights.sum(axis=0)
        mean = means[0] if len(means) == 1 else _total(weights, means) / weight
        gap, part = mean - self.mean, weight / (self.weight + weight)
        self._between = self._between + gap * gap * (self.weight * part)
        if len(means) > 1 and variances is not None:
            self._between += _total(weights, (means - mean) ** 2)
        self.mean, self.weight = self.mean + gap * part, self.weight + weight
        for sums, values in ((self._within, variances), (self._noise, noise)):
            for degrees in (distinct := () if values is None else set(df.tolist())):
                chosen = df == degrees if len(distinct) > 1 else slice(None)
                sums[degrees] = sums[degrees] + _total(weights[chosen], values[chosen])
        return self

    def variance(self, alpha: float | None = None) -> Array:
        """The unconditional variance; with `alpha`, each model's is widened from z to its t."""
        return (self._between + _widened(self._within, alpha)) / self.weight

    def within(self) -> Array:
        """The part of `variance` that does not come from disagreement between the models."""
        return sum(self._within.values()) / self.weight

    def noise(self, alpha: float | None = None) -> Array:
        """The mean variance of an observation about its own model's mean, widened likewise."""
        return _widened(self._noise, alpha) / self.weight


class CorrectedMixture(NamedTuple):
    """The moments of very many models, corrected by what a sample of them shows.

    A search knows the classical variance over all its models. Robust variances and t quantiles
    need the models one by one, so the sample gives the ratio by which those change it.

    Attributes
    ----------
    mean, classical : ndarray
        The mean and the classical variance over all the models.
    sample, classical_sample : Mixture
        With the fits' own kind of variance, and with the classical one.
    """

    mean: Array
    classical: Array
    sample: Mixture
    classical_sample: Mixture

    def variance(self, alpha: float | None = None) -> Array:
        """See `Mixture.variance`."""
        base = self.classical_sample.variance()
        is_known = base > 0  # no model of the sample may hold a coefficient
        ratios = self.sample.variance(alpha) / np.where(is_known, base, 1.0)
        if not is_known.all():
            ratios[~is_known] = np.median(ratios[is_known]) if is_known.any() else 1.0
        return self.classical * ratios


def normal_quantile(alpha: float) -> float:
    """The z of a two-sided interval that leaves out `alpha`."""
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ICError(f"alpha must lie between 0 and 1 (0.05 for 95%), not {alpha!r}.")
    return -float(special.ndtri(alpha / 2))


def _widened(sums: dict[float, Any], alpha: float | None) -> Any:
    if alpha is None:
        return sum(sums.values())
    z = normal_quantile(alpha)
    return sum(
        total * (1.0 if df == np.inf else (special.stdtrit(df, alpha / 2) / z) ** 2)
        for df, total in sums.items()
    )


def _total(weights: Array, values: Array) -> Array:
    if weights.ndim > 1:
        return (weights * values).sum(axis=0)
    return weights[0] * values[0] if len(weights) == 1 else np.tensordot(weights, values, 1)
