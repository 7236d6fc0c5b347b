"""The peaks of the likelihood of a regression with ARIMA errors."""

from __future__ import annotations

from contextlib import suppress
from itertools import product

import numpy as np

from ...adapters.series.base import Maximum, climb
from ...errors import DegenerateFitError, exact_fit
from ...numerics import Array, finite_expansion
from ...numerics.tolerances import LLF_TOLERANCE
from .arma import ArmaRegression
from .polynomial import Factor

SHARED_ROOTS = (-0.97, -0.7, 0.7, 0.97)
"""Where to look for further peaks, along the ridge on which an AR and an MA root cancel."""


def arma_maximum(regression: ArmaRegression, scale: float | None) -> Maximum:
    """The maximum, whose params are the free terms of the mean and of ARMA, then the scale.

    A stored estimate at a peak is trusted, as in R. From any other, the nearest peak would be
    an accident of the optimiser and of the series' units, so its rivals are climbed too.
    """
    stored = regression.stored_llf(scale)
    tops = [_climb(regression, regression.estimate)]
    if not regression.profile(np.array(tops))[0][0] - stored <= LLF_TOLERANCE:
        starts = rivals(regression, tops[0])
        if any(not factor.is_ar for factor in regression.factors):
            starts.append(np.zeros_like(tops[0]))
        for start in starts:
            with suppress(DegenerateFitError):  # a rival may creep along a ridge without end
                tops.append(_climb(regression, start))
    llf, working, variance = regression.profile(np.array(tops))
    best = int(llf.argmax())
    if regression.n * variance[best] < 1e-10 * regression.null_rss:
        raise exact_fit()
    mean = regression.mean_params(working, regression.polynomials(np.array(tops))[0], True)
    params = np.r_[mean[best], tops[best], variance[best]]
    return Maximum(float(llf[best]), params, float(llf[best]) - stored)


def cancelling_pairs(regression: ArmaRegression) -> list[tuple[tuple[Factor, slice], ...]]:
    """Each AR factor and MA factor, with their places, whose roots are free to cancel."""
    whole = [(f, place) for f, place in regression.located if f.complete and f.size]
    return [
        (ar, ma)
        for ar, ma in product(whole, whole)
        if ar[0].is_ar and not ma[0].is_ar and ar[0].step == ma[0].step
    ]


def rivals(regression: ArmaRegression, estimate: Array) -> list[Array]:
    """ARMA coefficients that fit nearly as well, with the closest AR and MA roots put together."""
    guesses = [estimate]
    for (_, ar_place), (_, ma_place) in cancelling_pairs(regression):
        poles = np.roots(np.append(1.0, -estimate[ar_place]))
        zeros = np.roots(np.append(1.0, estimate[ma_place]))
        pole, zero = divmod(int(np.abs(poles[:, None] - zeros).argmin()), len(zeros))
        for root in SHARED_ROOTS:
            poles[pole] = zeros[zero] = root
            guess = estimate.copy()
            guess[ar_place], guess[ma_place] = -np.poly(poles).real[1:], np.poly(zeros).real[1:]
            guesses.append(guess)
    if len(guesses) == 1:
        return []
    values = regression.profile(np.array(guesses))[0]
    return list(np.array(guesses[1:])[values[1:] > values[0] - 10])


def _climb(regression: ArmaRegression, estimate: Array) -> Array:
    """The ARMA coefficients at the peak above `estimate`.

    Raw MA coefficients make a unit root an ordinary peak, and not one at infinity.
    """
    stationary = not regression.process.diffuse
    mapped = [(f, place) for f, place in regression.located if f.is_ar and stationary]

    def to_user(points: Array) -> Array:
        points = points.copy()
        for factor, place in mapped:
            points[:, place] = factor.to_user(points[:, place])
        return points

    def density(points: Array) -> Array:
        return regression.profile(to_user(points))[0]

    start, steps = estimate.copy(), np.full(len(estimate), 2e-3 / np.sqrt(regression.n))
    for factor, place in mapped:
        start[place] = factor.to_working(estimate[place], 1 - 0.01 / regression.n)
    top = to_user(climb(density, lambda x: finite_expansion(density, x, steps), start)[0][None])[0]
    for factor, place in regression.located:
        if not factor.is_ar and regression.known_scale is None:
            top[place] = factor.reflected(top[place])
    return top
