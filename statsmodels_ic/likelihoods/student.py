"""Regression with Student t errors."""

from __future__ import annotations

import numpy as np
from scipy.special import poch

from ..numerics import Array, blocks, finite
from .base import Block, Likelihood, NullFit, log_scale
from .gaussian import LinearLikelihood
from .links import LOGISTIC


class StudentLikelihood(Likelihood):
    """Working parameters: coefficients, ``log(df - 1)`` if df is free, and the log squared scale.

    Under the prior ``1 / df`` is uniform, from the Gaussian to the Cauchy.
    """

    def __init__(self, gaussian: LinearLikelihood, params: Array, fixed_df: float | None) -> None:
        self.gaussian, self.fixed_df = gaussian, fixed_df
        self.coefficients = gaussian.coefficients
        df = Block(["df"], lambda u: 1 + np.exp(u), lambda u: LOGISTIC.log_pdf(u[:, 0]))
        scale = Block(["scale"], lambda v: np.exp(v / 2), log_scale().log_prior, is_scale=True)
        self.blocks = [scale] if fixed_df else [df, scale]
        coefficients = self.coefficients.from_user @ params[: len(self.coefficients.names)]
        shape = [] if fixed_df else [np.log(np.clip(params[-2] - 1, 0.1, 20))]
        self.start = np.concatenate([coefficients, shape, [np.log(params[-1] ** 2)]])

    def loglike(self, points: Array) -> Array:
        df = np.full(len(points), self.fixed_df) if self.fixed_df else 1 + np.exp(points[:, -2])
        return self.at_df(points, df)

    def at_df(self, points: Array, df: Array) -> Array:
        """`loglike` with the given degrees of freedom in place of those in `points`."""
        response, columns = self.gaussian.response[:, 0], self.gaussian.basis.columns
        spread, kernel = df * np.exp(points[:, -1]), np.empty(len(points))
        for part in blocks(len(points), len(response)):
            work = points[part, : columns.shape[1]] @ columns.T
            np.square(np.subtract(work, response, out=work), out=work)
            work *= 1 / spread[part, None]
            kernel[part] = np.log1p(work, out=work).sum(axis=1)
        constant = np.log(poch(df / 2, 0.5)) - np.log(np.pi * spread) / 2
        return finite(len(response) * constant - (df + 1) / 2 * kernel)

    def null_fit(self, flat: Array | None = None) -> NullFit:
        null, size = self.gaussian.null_fit(flat), self.coefficients.size
        return null._replace(point=np.insert(null.point, size, self.start[size:-1]))


class InverseRoot(Likelihood):
    """The same likelihood in ``df ** -0.5``, where the Gaussian limit is an ordinary point."""

    def __init__(self, inner: StudentLikelihood) -> None:
        self.inner = inner

    def loglike(self, points: Array) -> Array:
        return self.inner.at_df(points, 1 / (points[:, -2] ** 2 + 1e-14))
