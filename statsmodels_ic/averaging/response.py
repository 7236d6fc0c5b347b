"""From the scale on which a model was fitted to that of the response."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from ..adapters.core.estimates import ModelPrediction
from ..errors import UnsupportedModelError
from ..numerics import Array
from ..numerics.tolerances import WHOLE_ROOT
from ..selection.records import UNCHANGED, ResponseTransform
from .member import Member


class _Expectation(NamedTuple):
    """A function's mean and variance under a normal, and the mean's slopes in its mean and sd."""

    mean: Array
    variance: Array
    by_centre: Array
    by_spread: Array


def on_response_scale(predicted: ModelPrediction, member: Member) -> ModelPrediction:
    """What a model predicts for the response itself, rather than for its transform."""
    power, shift, factor, offset = transform = member.transform
    categories = member.adapter.outcomes is not None and not member.adapter.serial
    if transform == UNCHANGED or categories:  # those are matched row by row
        return predicted
    if np.isnan(factor):
        raise UnsupportedModelError(
            f"{member.name!r} recodes or transforms the response in a way that its predictions "
            "cannot undo. Fit every model to the response in one form."
        )
    noise, centre = predicted.noise, (predicted.mean - offset) / factor
    cdf = _through(transform, observation_cdf(predicted, member))
    if power == 1:
        return predicted._replace(
            mean=centre + 1 - shift,
            variance=lambda: predicted.variance() / factor**2,
            noise=noise if isinstance(noise, str) else noise / factor**2,
            cdf=predicted.cdf and cdf,
        )
    if power < 0 or isinstance(noise, str):
        cause = f"it needs the variance of a Gaussian error, and {str(noise).rstrip('.')}"
        if power < 0:
            cause = f"none exists when the power {power:g} of the response has Gaussian errors"
        raise UnsupportedModelError(
            f"{member.name!r} gives no mean on the scale of the response: {cause}. Leave that "
            "model out of the comparison to average the others."
        )
    spread = np.sqrt(noise) / abs(factor)
    expected = _expectation(centre, spread, power)

    def variance() -> Array:
        facts = member.adapter.facts
        of_spread = spread**2 / (2 * max(facts.n - facts.k + 1, 1))
        of_centre = predicted.variance() / factor**2
        return expected.by_centre**2 * of_centre + expected.by_spread**2 * of_spread

    uncertain = predicted.variance if member.adapter.serial else variance
    return ModelPrediction(
        expected.mean - shift, uncertain, expected.variance, cdf, predicted.times
    )


def observation_cdf(predicted: ModelPrediction, member: Member) -> Callable[[Array], Array] | None:
    """The distribution function of a new observation, the estimates' uncertainty included."""
    noise = predicted.noise
    if predicted.cdf is not None or isinstance(noise, str):
        return predicted.cdf
    spread = cache(lambda: np.sqrt(predicted.variance() + noise))
    df = member.moments.df.reshape(-1, *[1] * (predicted.mean.ndim - 1))
    if np.isinf(df).all():
        return lambda values: special.ndtr((values - predicted.mean) / spread())
    return lambda values: special.stdtr(df, (values - predicted.mean) / spread())


def _through(
    transform: ResponseTransform, cdf: Callable[[Array], Array] | None
) -> Callable[[Array], Array] | None:
    if cdf is None:
        return None
    power, shift, factor, offset = transform

    def of_response(values: Array) -> Array:
        moved = values + shift
        boxed = moved - 1 if power == 1 else special.boxcox(np.maximum(moved, 0), power)
        below = cdf(offset + factor * boxed)
        return np.where((moved < 0) & (power != 1), 0.0, below if factor > 0 else 1 - below)

    return of_response


def _expectation(centre: Array, spread: Array, power: float) -> _Expectation:
    """For the inverse Box-Cox transform of a normal variable."""
    if power == 0:
        mean = np.exp(centre + spread**2 / 2)
        return _Expectation(mean, mean**2 * np.expm1(spread**2), mean, mean * spread)
    root, whole = 1 / power, abs(1 / power - round(1 / power)) < WHOLE_ROOT
    nodes, masses = np.polynomial.hermite_e.hermegauss(61)
    mean, square, by_centre, by_spread = np.zeros((4, *centre.shape))
    for node, mass in zip(nodes, masses / masses.sum(), strict=True):
        base = 1 + power * (centre + node * spread)
        # A negative base has no fractional power: it counts as the lowest response.
        value = base ** round(root) if whole else np.maximum(base, 0) ** root
        mean += mass * value
        square += mass * value**2
        by_centre += mass * node * value
        by_spread += mass * (node**2 - 1) * value
    return _Expectation(mean, square - mean**2, by_centre / spread, by_spread / spread)
