"""What a model hands to an average: its estimates, and the information behind their errors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...data.formula import Term
from ...likelihoods.base import Likelihood
from ...likelihoods.single_index import SingleIndexLikelihood
from ...numerics import TINY, Array, blocks, central_slopes

InformationRule = Callable[[Likelihood, Array, Array], tuple[Array, Array]]
"""From a likelihood, working points and each one's residual degrees of freedom, the information
behind a fit's own kind of classical covariance, and the dispersion that goes with it."""
STEP = 1e-5
"""For differences in the working parameters."""


class Moments(NamedTuple):
    """The estimates of one or more models with the same parameters; the first axis is theirs.

    Attributes
    ----------
    mean, cov : ndarray
        The covariance is NaN if the fit has none.
    scale : ndarray
        The error variance or dispersion; 1 if the model has none.
    df : ndarray
        The degrees of freedom of an interval; inf for a normal one.
    """

    mean: Array
    cov: Array
    scale: Array
    df: Array


class Group(NamedTuple):
    """Parameters that belong together, as those of one term do.

    Attributes
    ----------
    term : Term
        Its columns are those that the parameters multiply. It has none if they multiply nothing.
    labels : tuple of str
        The parameters' names.
    places : tuple of int
        Their positions in `Moments`.
    part : str
        The side of the model that they describe, such as ``"inflation"``; empty for the mean.
        An absent parameter counts as zero only in a model that has its part.
    matrix : ndarray or None
        Where the term's columns are, with one row for each of the model's. None is the design.
    lag : str
        By how many periods the columns are lagged.
    """

    term: Term
    labels: tuple[str, ...]
    places: tuple[int, ...]
    part: str = ""
    matrix: Array | None = None
    lag: str = "0"

    @classmethod
    def single(cls, label: str, place: int, part: str = "") -> Group:
        """One parameter that is known by its name alone."""
        return cls(Term(label, frozenset([label]), ()), (label,), (place,), part)


class ModelPrediction(NamedTuple):
    """What models predict. Arrays have shape (models, rows), or (models, rows, outcomes).

    Attributes
    ----------
    mean : ndarray
    variance : callable
        Gives the variance of the estimated mean.
    noise : ndarray or str
        The variance of a Gaussian observation about the mean, or why there is none.
    cdf : callable or None
        The distribution function of a new observation that is not Gaussian.
    times : Index or None
        The times of a forecast.
    between : ndarray or float
        The part of the `noise` that is due to random effects.
    """

    mean: Array
    variance: Callable[[], Array]
    noise: Array | str
    cdf: Callable[[Array], Array] | None = None
    times: pd.Index | None = None
    between: Array | float = 0.0


def is_nearer(covariance: Array, first: Array, second: Array) -> bool:
    """Whether a stored covariance is nearer to the inverse of the first information matrix."""
    unit = np.sqrt(np.abs(first.diagonal())) + TINY
    products = (unit[:, None] * (np.asarray(covariance) @ m) / unit for m in (first, second))
    near, far = (np.abs(product - np.eye(len(unit))).sum() for product in products)
    return bool(near < far)


def inverse_information(likelihood: Likelihood, meat: Array | None = None) -> Array:
    """The covariance of a likelihood's `params` at its maximum; vast in a flat direction.

    With a `meat` in the working parameters, it is a sandwich.
    """
    point, curvature = likelihood.optimum.point, likelihood.optimum.curvature
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature))
    slopes = central_slopes(likelihood.params, point, vectors.T, STEP)
    half = slopes.T / np.maximum(values, 1e-14 * values.max(initial=1.0))
    return half @ (slopes if meat is None else vectors.T @ meat @ vectors @ half.T)


def observed_information(likelihood: Likelihood, points: Array, df: Array) -> tuple[Array, Array]:
    """Minus the Hessian."""
    scale = likelihood.params(points)[:, -1] if likelihood.has_scale else np.ones(len(points))
    return likelihood.expand(points).curvature, scale


def outer_product_information(likelihood: Any, points: Array, df: Array) -> tuple[Array, Array]:
    """The sum of the outer products of the scores of a series' one-step densities."""
    size = points.shape[1]
    information = np.empty((len(points), size, size))
    for part in blocks(len(points), size * likelihood.predictive(points[:1]).size):
        scores = np.nan_to_num(
            central_slopes(likelihood.predictive, points[part], np.eye(size), STEP)
        )
        information[part] = scores @ scores.swapaxes(1, 2)
    return information, np.ones(len(points))


def glm_information(
    likelihood: Likelihood, points: Array, df: Array, *, expected: bool, by_deviance: bool
) -> tuple[Array, Array]:
    """The expected or observed information, at the scale from Pearson's statistic or deviance."""
    assert isinstance(likelihood, SingleIndexLikelihood)
    family, size = likelihood.family, likelihood.coefficients.size
    if expected and not family.canonical:
        information = likelihood.information(points[:, :size])
    else:
        information = likelihood.kernel.expand(points[:, :size]).curvature
        information /= likelihood.known_scale or 1.0
    if likelihood.known_scale:
        return information, np.full(len(points), likelihood.known_scale)
    scale = np.empty(len(points))
    for part in blocks(len(points), 4 * len(likelihood.offset)):
        eta = likelihood.predictor(points[part])
        scale[part] = -2 * family.kernel(eta) if by_deviance else family.pearson_chi2(eta)
    scale /= df
    whole = np.pad(information / scale[:, None, None], ((0, 0), (0, 1), (0, 1)))
    whole[:, -1, -1] = df / 2
    return whole, scale
