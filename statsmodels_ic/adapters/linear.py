"""OLS, WLS and GLS."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.regression.linear_model import GLS, OLS, WLS, OLSResults, RegressionResults

from ..data.formula import column_names
from ..data.sample import Sample
from ..errors import not_at_maximum
from ..likelihoods.gaussian import LinearLikelihood, Whitened
from ..numerics import Array
from ..numerics.checks import require_weights
from ..registry import adapts
from .core.base import Adapter
from .core.refit import Recipe, covariance_options


@adapts(OLSResults, RegressionResults)
class LinearAdapter(Adapter):
    """Least squares with known weights or a known error correlation."""

    models = (OLS, WLS, GLS)

    @property
    def llf(self) -> float:
        return self.likelihood().llf

    @property
    def k(self) -> float:
        return self.likelihood().k

    @property
    def n(self) -> float:
        return self.likelihood().n

    @property
    def notes(self) -> tuple[str, ...]:
        rank = self.likelihood().solution.rank
        if rank > (self.model.rank or rank):
            return ("scored at the true maximum: statsmodels lost a badly scaled column",)
        return ()

    def check(self) -> None:
        super().check()
        if np.ndim(self.model.endog) > 1:
            raise self.unsupported(
                "likelihood of several response columns",
                "Fit one numeric response; a text or boolean one becomes several columns.",
            )
        if self._weights is not None:
            require_weights(self._weights)

    def sample(self) -> Sample:
        return Sample(self._entering(self.model.endog), "density", self._rows)

    def likelihood(self) -> LinearLikelihood:
        return self._likelihood

    def whitened(self) -> Whitened:
        """The data as an ordinary regression, whether or not the full model can be solved."""
        model = self.model
        parts = (model.wendog, model.wexog, model.whiten(np.ones(len(model.endog))))
        response, design, constant = (self._entering(np.asarray(p, dtype=float)) for p in parts)
        return Whitened(response, design, constant, len(response), self._log_jacobian())

    def recipe(self) -> Recipe:
        cls = type(self.model)
        options: dict[str, Any] = {}
        row_options = {"weights": self._weights, "offset": getattr(self.model, "offset", None)}
        if cls is GLS and self.model.sigma is not None:
            row_options["sigma"] = np.arange(len(self.model.endog))

        def build(make: Any) -> Any:
            def with_sigma(*args: Any, **kwargs: Any) -> Any:
                if "sigma" in kwargs:  # the rows' numbers stand in for a matrix of rows by rows
                    kept = np.asarray(kwargs["sigma"], dtype=int)
                    kwargs["sigma"] = self.model.sigma[np.ix_(*[kept] * self.model.sigma.ndim)]
                return make(*args, **kwargs)

            return with_sigma

        def fit(model: Any, rows: Array) -> Any:
            return model.fit(**covariance_options(self.results, rows))

        return Recipe(build(cls), build(cls.from_formula), fit, options, row_options)

    @cached_property
    def _weights(self) -> Array | None:
        return np.asarray(self.model.weights, dtype=float) if type(self.model) is WLS else None

    @cached_property
    def _rows(self) -> Array | None:
        if self._weights is None or self._weights.all():
            return None
        return np.flatnonzero(self._weights)

    def _entering(self, values: Array) -> Array:
        return values if self._rows is None else values[self._rows]

    @cached_property
    def _likelihood(self) -> LinearLikelihood:
        model, params = self.model, np.asarray(self.results.params)
        singular = getattr(model, "wexog_singular_values", None)
        inverse_gram = self.results.normalized_cov_params
        trusted = (
            singular is not None
            and inverse_gram is not None
            and inverse_gram.dtype == np.float64
            and len(singular) == len(params)
            and singular.min() > 1e-6 * singular.max()
        )
        stored = (params, np.asarray(inverse_gram)) if trusted else None
        likelihood = self.whitened().likelihood(column_names(model), stored)
        if trusted and (llf_gap := likelihood.llf_gap(params)) > 1e-6:
            raise not_at_maximum(llf_gap)
        return likelihood

    def _log_jacobian(self) -> float:
        if self._weights is not None:
            return 0.5 * float(np.log(self._entering(self._weights)).sum())
        whitener = getattr(self.model, "cholsigmainv", None)
        if whitener is None:
            return 0.0
        return float(np.log(whitener if whitener.ndim == 1 else whitener.diagonal()).sum())
