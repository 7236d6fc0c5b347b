"""OLS, WLS and GLS."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

import numpy as np
from statsmodels.regression.linear_model import (
    GLS,
    OLS,
    WLS,
    OLSResults,
    RegressionResults,
    RegressionResultsWrapper,
)

from ..data.formula import column_names, model_formula
from ..data.model_data import edited_since
from ..data.sample import Sample
from ..errors import DegenerateFitError, not_at_maximum
from ..flags import FitFlag
from ..likelihoods.basis import standardise
from ..likelihoods.gaussian import LinearLikelihood, Whitened
from ..numerics import Array
from ..numerics.arrays import require_weights
from ..numerics.tolerances import EQUAL_MAXIMA, RECORD_CONDITIONED, SAME_WHITENING, WELL_CONDITIONED
from ..registry import adapts
from .core.base import Adapter
from .core.dependence import RowDerivatives
from .core.estimates import Moments
from .core.prediction import IDENTITY
from .core.refit import Recipe, covariance_options
from .core.rows import NewRows


@adapts(OLSResults, RegressionResults)
class LinearAdapter(Adapter):
    """Least squares with known weights or a known error correlation."""

    models = (OLS, WLS, GLS)
    by_row, mixed_families = ("weights", "sigma"), {OLS: "gaussian", WLS: "gaussian"}
    mean_link, has_scale = IDENTITY, True

    @property
    def known_options(self) -> tuple[str, ...]:
        return {WLS: ("weights",), GLS: ("sigma", "cholsigmainv")}.get(type(self.model), ())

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
        return ("scored at the true maximum: statsmodels lost a badly scaled column",) * self._lost

    @property
    def llf_gap(self) -> float:
        return self.likelihood().llf_gap(np.asarray(self.results.params)) if self._lost else 0.0

    @property
    def flags(self) -> FitFlag:
        return FitFlag.BELOW_MAXIMUM if self._lost else FitFlag(0)

    def check(self) -> None:
        super().check()
        if np.ndim(self.model.endog) > 1:
            raise self.unsupported(
                "likelihood of several response columns",
                "Fit one numeric response; a text or boolean one becomes several columns.",
            )
        if self._weights is not None:
            require_weights(self._weights)
        has_dropped = type(self.model) is GLS and self.data.size > len(self.model.endog)
        if has_dropped and not self._whitens_sigma():
            raise DegenerateFitError(
                "statsmodels factors sigma before it drops incomplete rows, so this is no fit "
                "under sigma. Drop those rows from the data and from sigma, and fit again."
            )

    def traces(self) -> list[tuple[Array, Array]]:
        model = self.model
        if model_formula(model):  # it has arrays of its own
            return []
        signs, traces = (-1.0) ** np.arange(model.exog.shape[1]), []
        if type(model) is not OLS:  # the whitened data are copies
            traces.append((model.whiten(model.endog), model.wendog))
            traces.append((model.whiten(model.exog @ signs), model.wexog @ signs))
        if hasattr(model, "pinv_wexog") and _is_well_conditioned(model, RECORD_CONDITIONED):
            # The stored pseudo-inverse gives the params, and undoes any combination of the columns.
            solve, unit = model.pinv_wexog, np.sqrt(model.normalized_cov_params.diagonal())
            traces.append((solve @ model.wendog / unit, self.results.params / unit))
            traces.append((solve @ (model.wexog @ (signs * unit)) / unit, signs))
        return traces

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
        cls, sigma = type(self.model), self._sigma()
        return Recipe(cls, cls.from_formula, self._fit, {}, {**self.row_options(), "sigma": sigma})

    def row_options(self) -> dict[str, Any]:
        """Without ``sigma``: a checksum of rows by rows would cost more than a search."""
        return {"weights": self._weights}

    def row_derivatives(self, params: Array) -> RowDerivatives:
        design = np.asarray(self.model.wexog, dtype=float)
        return RowDerivatives(design, self.model.wendog - params @ design.T, None)

    def dispersion(self) -> float:
        return float(self.results.scale) * self.df_ratio

    def noise(self, moments: Moments, rows: NewRows) -> Array | str:
        sigma, weights = self._sigma(), self._weights
        if sigma is not None:
            weights = 1 / (sigma if sigma.ndim == 1 else sigma.diagonal())
        return rows.over_weights(moments.scale, weights)

    def _sigma(self) -> Array | None:
        """That of GLS. It may be the user's own array, so that each use checks it for edits."""
        if not self._whitens_sigma():
            raise edited_since()
        return getattr(self.model, "sigma", None)

    def _whitens_sigma(self) -> bool:
        """Whether the whitening with which the fit was made is that of its ``sigma``, if any."""
        if (sigma := getattr(self.model, "sigma", None)) is None:
            return True
        whitener = self.model.cholsigmainv
        if sigma.ndim == 1:
            return np.allclose(whitener**2 * sigma, 1)
        return np.allclose(whitener @ (sigma @ whitener.sum(axis=0)), 1, atol=SAME_WHITENING)

    def _fit(self, model: Any, rows: Array) -> Any:
        """Where statsmodels' pseudo-inverse loses a column, put one that keeps it in its place."""
        options = covariance_options(self.results, rows)
        result = model.fit(**options)
        if _is_well_conditioned(model):
            return result
        basis = standardise(model.wexog, model.whiten(np.ones(len(rows))))
        if basis.rank <= model.rank and basis.rank < model.exog.shape[1]:
            return result
        model.pinv_wexog = basis.to_user @ (basis.columns / np.sum(basis.columns**2, axis=0)).T
        model.normalized_cov_params = model.pinv_wexog @ model.pinv_wexog.T
        model.rank, model.df_resid = basis.rank, model.nobs - basis.rank
        model.df_model = float(basis.rank - model.k_constant)
        params = basis.to_user @ np.linalg.lstsq(basis.columns, model.wendog, rcond=None)[0]
        cls = OLSResults if isinstance(model, OLS) else RegressionResults
        return RegressionResultsWrapper(cls(model, params, model.normalized_cov_params, **options))

    @cached_property
    def _lost(self) -> bool:
        """Whether statsmodels took a badly scaled column for a redundant one, or for rounding."""
        likelihood = self.likelihood()
        if (rank := likelihood.solution.rank) > (self.model.rank or rank):
            return True
        params = np.asarray(self.results.params)
        return not _is_well_conditioned(self.model) and likelihood.llf_gap(params) > EQUAL_MAXIMA

    @property
    def idle_rows(self) -> int:
        return 0 if self._rows is None else len(self.model.endog) - len(self._rows)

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
        inverse_gram = self.results.normalized_cov_params
        trusted = _is_well_conditioned(model) and getattr(inverse_gram, "dtype", None) == "float64"
        stored = (params, np.asarray(inverse_gram)) if trusted else None
        likelihood = self.whitened().likelihood(partial(column_names, model), stored)
        if trusted and (llf_gap := likelihood.llf_gap(params)) > EQUAL_MAXIMA:
            raise not_at_maximum(llf_gap)
        return likelihood

    def _log_jacobian(self) -> float:
        if self._weights is not None:
            return 0.5 * float(np.log(self._entering(self._weights)).sum())
        whitener = getattr(self.model, "cholsigmainv", None)
        if whitener is None:
            return 0.0
        return float(np.log(whitener if whitener.ndim == 1 else whitener.diagonal()).sum())


def _is_well_conditioned(model: Any, ratio: float = WELL_CONDITIONED) -> bool:
    singular = getattr(model, "wexog_singular_values", ())
    complete = len(singular) == model.exog.shape[1]
    return complete and bool(min(singular) > ratio * max(singular))
