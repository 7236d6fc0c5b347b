"""A likelihood that is known only as a function of the user's own parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from ..errors import ICError
from ..numerics import Array, finite
from ..numerics.tolerances import SAME_SCORE
from .base import Coefficients, Likelihood


class FunctionLikelihood(Likelihood):
    """Wrap a log-likelihood function, so that a fit has an evidence under a stated prior.

    The roles of the parameters are unknown, so there is no default prior: use
    ``priors.Independent`` or ``priors.Normal``.

    Parameters
    ----------
    function : callable
        Maps one parameter vector to the full log-likelihood, or to its term for each independent
        row. Outside the parameter space it may return NaN or -inf, or raise `ValueError` or
        `ArithmeticError`.
    params : array_like
        The estimate.
    names : sequence of str
        One for each parameter. Priors refer to these.
    cov : array_like, optional
        The estimate's covariance. It improves the derivatives of correlated parameters.

    Attributes
    ----------
    by_row : callable or None
        The log density of each independent row, for cross-validation, if `function` gives only
        their sum.
    """

    by_row: Callable[[Array], Array] | None = None

    def __init__(
        self,
        function: Callable[[Array], float],
        params: Array,
        names: Sequence[str],
        cov: Array | None = None,
    ) -> None:
        self.function, self.estimate = function, np.asarray(params, dtype=float)
        if self.estimate.shape != (len(names),):
            raise ICError(f"Give one name for each of the {self.estimate.size} parameters.")
        root = _root(cov, len(names))
        self.coefficients = Coefficients(list(names), root, np.linalg.inv(root))
        self.start = self.coefficients.from_user @ self.estimate

    def loglike(self, points: Array) -> Array:
        return self.evaluate(points @ self.coefficients.to_user.T)

    def pointwise(self, points: Array) -> Array:
        by_row, found = self.by_row or self.function, {}
        with np.errstate(all="ignore"):
            for draw, params in enumerate(points @ self.coefficients.to_user.T):
                with suppress(ValueError, ArithmeticError):
                    found[draw] = np.ravel(by_row(params))
            size = np.size(next(iter(found.values())) if found else by_row(self.estimate.copy()))
        return finite(np.array([found.get(i, np.full(size, np.nan)) for i in range(len(points))]))

    def evaluate(self, params: Array) -> Array:
        """The function at each row of the user's `params`; -inf wherever it fails."""
        values = np.full(len(params), -np.inf)
        with np.errstate(all="ignore"):
            for draw, point in enumerate(params):
                try:
                    values[draw] = np.sum(self.function(point.copy()))
                except (ValueError, ArithmeticError):
                    continue
        return np.where(np.isnan(values), -np.inf, values)

    @cached_property
    def other_starts(self) -> Sequence[Array]:  # type: ignore[override]
        """The mirror images of the estimate, where only a parameter's absolute value matters."""
        size = len(self.estimate)
        values = self.evaluate(self.estimate * np.vstack([np.ones(size), 1 - 2 * np.eye(size)]))
        images = self.estimate[None]
        for place in np.flatnonzero(np.abs(values[1:] - values[0]) < SAME_SCORE)[:4]:
            images = np.vstack([images, images * (1 - 2 * np.eye(size)[place])])
        return list(images[1:] @ self.coefficients.from_user.T)


def _root(cov: Array | None, size: int) -> Array:
    """A Cholesky factor of `cov`, or the identity if it has none."""
    if cov is not None and np.isfinite(cov := np.asarray(cov, dtype=float)).all():
        try:
            return np.linalg.cholesky(cov)
        except np.linalg.LinAlgError:
            pass
    return np.eye(size)
