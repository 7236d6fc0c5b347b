"""Means and variances over weighed models, the variance between them included."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from ..errors import ICError
from ..numerics import Array
from ..numerics.tolerances import LOST_VARIANCE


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
        self,
        weights: Array,
        means: Array,
        df: Array,
        variances: Array | None = None,
        noise: Array | None = None,
    ) -> Mixture:
        """Add models, along the first axis. `weights` may differ from quantity to quantity."""
        weight = weights.sum(axis=0)
        mean = means[0] if len(means) == 1 else _total(weights, means) / weight
        gap, part = mean - self.mean, weight / (self.weight + weight)
        self._between = self._between + gap * gap * (self.weight * part)
        if len(means) > 1:
            self._between += _total(weights, (means - mean) ** 2)
        self.mean, self.weight = self.mean + gap * part, self.weight + weight
        for sums, values in ((self._within, variances), (self._noise, noise)):
            if values is not None:
                for degrees in (distinct := set(df.tolist())):
                    chosen = df == degrees if len(distinct) > 1 else slice(None)
                    sums[degrees] = sums[degrees] + _total(weights[chosen], values[chosen])
        return self

    def variance(self, alpha: float | None = None) -> Array:
        """The unconditional variance; with `alpha`, each model's is widened from z to its t."""
        return (self._between + _widened(self._within, alpha)) / self.weight

    def noise(self, alpha: float | None = None) -> Array:
        """The mean variance of an observation about its own model's mean, widened likewise."""
        return _widened(self._noise, alpha) / self.weight


class CorrectedMixture:
    """The moments of very many models, corrected by what the heaviest few show.

    A search knows the classical variance over all its models. Robust variances and t quantiles
    need the models one by one, so the heaviest give the ratio by which those change it.

    Parameters
    ----------
    mean, variance : ndarray
        Over all the models.
    heaviest : callable
        Gives two mixtures of the same few models: as wanted, and as in `variance`. Its argument
        says whether much depends on them.
    robust : bool
        Whether the two differ.
    uses_t : bool
        Whether any model has finite degrees of freedom.
    """

    def __init__(
        self,
        mean: Array,
        variance: Array,
        heaviest: Callable[[bool], tuple[Mixture, Mixture]],
        robust: bool,
        uses_t: bool,
    ) -> None:
        self.mean, self._variance, self._heaviest = mean, variance, heaviest
        self._robust, self._uses_t = robust, uses_t
        # It came as a difference of squares, which a large mean turns into rounding error.
        self._lost = variance < LOST_VARIANCE * mean**2

    def variance(self, alpha: float | None = None) -> Array:
        """See `Mixture.variance`."""
        lost = self._lost
        if not (self._robust or (self._uses_t and alpha is not None) or lost.any()):
            return self._variance
        wanted, classical = self._mixtures
        base, own = classical.variance(), wanted.variance(alpha)
        with np.errstate(all="ignore"):  # none of the few may hold a coefficient
            ratio = np.where(base > 0, own / base, np.nan)
            typical = np.median(ratio[base > 0]) if self._robust and (base > 0).any() else 1.0
        ratio = np.where(base > 0, ratio, typical)
        return np.where(lost, own, self._variance * np.where(self._variance > 0, ratio, 1))

    def noise(self, alpha: float | None = None) -> Array:
        """See `Mixture.noise`."""
        return self._mixtures[0].noise(alpha)

    @cached_property
    def _mixtures(self) -> tuple[Mixture, Mixture]:
        return self._heaviest(self._robust or bool(self._lost.any()))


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
