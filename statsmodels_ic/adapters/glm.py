"""GLM with every family and link, and the discrete models that are GLMs."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from statsmodels.discrete import discrete_model as discrete
from statsmodels.genmod import families as native
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults
from statsmodels.tools.sm_exceptions import PerfectSeparationError

from .._compat import altered
from ..data.glm_data import GLMData
from ..data.model_data import require_data
from ..data.sample import Sample
from ..errors import DegenerateFitError, not_at_maximum
from ..flags import FitFlag
from ..likelihoods.families import Family
from ..likelihoods.gaussian import LinearLikelihood, Whitened
from ..numerics import Array, invert_root, weighted_gram
from ..numerics.tolerances import (
    LLF_TOLERANCE,
    SAME_DEVIANCE,
    SAME_RECORDED_LLF,
    SAME_RECORDED_SCALE,
)
from ..registry import adapter_for, adapts, unwrap
from .core.convergence import claims_convergence, may_be_finished
from .core.dependence import RowDerivatives
from .core.estimates import InformationRule, Moments, glm_information, is_nearer
from .core.prediction import ResponseCdf, glm_interval_link
from .core.refit import covariance_options
from .core.regression import RegressionAdapter
from .core.rows import NewRows

DISCRETE_RESULTS = (discrete.LogitResults, discrete.ProbitResults, discrete.PoissonResults)
IRLS_MAXITER = 100
"""statsmodels' default."""


class SingleIndexAdapter(RegressionAdapter):
    """What GLMs and the discrete models that equal them share.

    Attributes
    ----------
    native_family : statsmodels family
    known_scale : float or None
        None if the scale is estimated.
    recorded_scale : float
        That by which statsmodels has multiplied the fit's covariance.
    expected_information, scale_by_deviance : bool
        Whether the fit's covariance is from the expected information, and has ``scale="dev"``.
    """

    has_own_sandwich = False
    native_family: Any
    known_scale: Any = 1.0
    recorded_scale: Any = 1.0
    expected_information: Any = False
    scale_by_deviance: Any = False

    @cached_property
    def glm_data(self) -> GLMData:
        """The model apart from its estimate."""
        return GLMData(self.model, self.native_family)

    @property
    def family(self) -> Family:
        """The response, link and weights of the entering rows."""
        return self.glm_data.family

    @property
    def n(self) -> float:
        return self.glm_data.n

    @property
    def llf_gap(self) -> float:
        return self._gap(self.likelihood())

    @property
    def quasi(self) -> str | None:
        if self.family.has_scale:
            return None
        if self.recorded_scale != 1 or isinstance(self.native_family, native.Tweedie):
            return "its scale is not fixed at 1"
        if not self.glm_data.whole_counts:
            return "its response does not amount to whole counts; give trials as var_weights"
        return None

    def pearson_chi2(self) -> float:
        if self.family.has_scale:
            return super().pearson_chi2()
        with np.errstate(all="ignore"):
            return self.family.pearson_chi2(self.regression.predictor(self.optimum.point))

    def check(self) -> None:
        require_data(self.model)
        self.glm_data.check()

    def sample(self) -> Sample:
        return self.glm_data.sample()

    # The maximum

    @cached_property
    def regression(self) -> Any:
        params = self.params if np.isfinite(self.params).all() else None
        covariance = self.results.normalized_cov_params
        return self.glm_data.likelihood(params, covariance, self.known_scale)

    def unverified_likelihood(self) -> Any:
        with suppress(DegenerateFitError):
            return self.likelihood()
        return self.glm_data.likelihood(None, None, self.known_scale)

    def require_optimum(self, likelihood: Any) -> None:
        if not likelihood.separation:
            super().require_optimum(likelihood)

    def require_maximum(self, likelihood: Any) -> None:
        gap = self._gap(likelihood)
        if isinstance(likelihood, LinearLikelihood):
            if _lost_columns(self.model, likelihood):
                return
        elif likelihood.separation:
            return
        elif gap == np.inf and not self.family.unbounded:
            raise DegenerateFitError(
                "The fit did not converge to a valid estimate: some of its means are outside the "
                "family's range. Use a link that keeps them inside, or other start_params."
            )
        # A small gap behind a claim of convergence may come from a small edit of the data.
        allowed = LLF_TOLERANCE / 100 if claims_convergence(self.results) else LLF_TOLERANCE
        is_unknown = gap > LLF_TOLERANCE and not likelihood.optimum.converged
        if is_unknown or (gap > allowed and not self._may_be_finished()):
            raise not_at_maximum(gap)

    def _may_be_finished(self) -> bool:
        return may_be_finished(self.results)

    def _gap(self, likelihood: Any) -> float:
        is_linear = isinstance(likelihood, LinearLikelihood)
        return likelihood.llf_gap(self.params) if is_linear else likelihood.llf_gap

    # Refits

    @property
    def method(self) -> str:
        """The optimiser of this fit."""
        optimiser = getattr(self.results, "mle_settings", {}).get("optimizer")
        return optimiser or getattr(self.results, "method", "newton")

    def fit_options(self) -> dict[str, Any]:
        """The arguments of ``fit``, but for its method and covariance."""
        return {"maxiter": 200, "disp": 0}

    def fit_new(self, model: Any, rows: Array) -> Any:
        """Fit as the user did; where that falls short, let statsmodels take our maximum."""
        options, result = {**self.fit_options(), **covariance_options(self.results, rows)}, None
        with suppress(ValueError, PerfectSeparationError):  # LinAlgError and ours among them
            result = model.fit(method=self.method, **options)
            stopped = not claims_convergence(result)
            if not (stopped or FitFlag.BELOW_MAXIMUM in adapter_for(result).facts.flags):
                return result
        try:
            return self._fit_at_maximum(model, options)
        except DegenerateFitError:
            if result is None:
                raise
            return result  # whoever scores it reports why

    def read_new(self, model: Any) -> Any:
        return GLMData(model, self.native_family).likelihood(None, None, self.known_scale)

    def _fit_at_maximum(self, model: Any, options: dict[str, Any]) -> Any:
        likelihood = self.read_new(model)
        basis, inverse = likelihood.basis, None
        point = likelihood.optimum.point[: basis.rank]
        if isinstance(likelihood, LinearLikelihood):
            inverse = likelihood.solution.inverse_gram
        elif self.family.unbounded and not likelihood.separation:  # safe from badly scaled columns
            predictor = likelihood.predictor(point)
            weights = _row_information(likelihood.family, predictor, self.expected_information)
            root = invert_root(np.linalg.cholesky(weighted_gram(basis.columns, weights)))
            inverse = (basis.to_user @ root.T) @ (root @ basis.to_user.T)
        if lost := _lost_columns(model, likelihood):
            model.df_model, model.df_resid = model.df_model + lost, model.df_resid - lost
        result = model.fit(basis.to_user @ point, method="bfgs", gtol=np.inf, **options)  # no step
        if inverse is not None:
            unwrap(result).normalized_cov_params = inverse
        return result

    # Averages and predictions

    @property
    def information_rule(self) -> InformationRule:
        if self.has_scale and self.glm_data.is_linear:  # it is read as least squares
            return super().information_rule
        expected = not self.family.canonical and self.expected_information
        by_deviance = self.has_scale and self.scale_by_deviance
        return partial(glm_information, expected=expected, by_deviance=by_deviance)

    @property
    def mean_link(self) -> Any:
        return self.native_family.link

    @property
    def interval_link(self) -> Any:
        return glm_interval_link(self.glm_data)

    @property
    def has_scale(self) -> bool:
        return self.known_scale is None

    def row_derivatives(self, params: Array) -> RowDerivatives:
        design, offset = self.glm_data.design, self.glm_data.offset
        return RowDerivatives(design, *self.family.derivatives(params @ design.T + offset))

    def noise(self, moments: Moments, rows: NewRows) -> Array | str:
        if self.glm_data.power == 0:
            return rows.over_weights(moments.scale, self.model.var_weights)
        if self.glm_data.is_binomial:
            return "a new binary observation is 0 or 1, with the predicted probability"
        return super().noise(moments, rows)

    def response_cdf(self, moments: Moments) -> ResponseCdf | None:
        if self.quasi or "var_weights" in self.glm_data.weights:
            return None
        return self.family.cdf and partial(self.family.cdf, scale=moments.scale[:, None])


@adapts(*DISCRETE_RESULTS)
class DiscreteAdapter(SingleIndexAdapter):
    """The discrete models that are GLMs under another name."""

    mixed_families: ClassVar[Mapping[type, Any]] = {
        discrete.Logit: native.Binomial(),
        discrete.Probit: native.Binomial(native.links.Probit()),
        discrete.Poisson: native.Poisson(),
    }
    models: ClassVar[tuple[type, ...]] = tuple(mixed_families)
    by_row = ("offset", "exposure")

    @property
    def known_options(self) -> tuple[str, ...]:
        return ("offset",) if self.glm_data.is_binomial else ("loglike_method", *self.by_row)

    @property
    def native_family(self) -> Any:
        return self.mixed_families[type(self.model)]


@adapts(GLMResults)
class GLMAdapter(SingleIndexAdapter):
    """Generalised linear models. The likelihood is recomputed from the data and the estimate.

    The model only knows how it was last fitted, so the results tell the options of ``fit``.
    """

    models = (GLM,)
    by_row = ("freq_weights", "var_weights", "offset", "exposure")
    known_options = ("family", "n_trials", *by_row)
    mixed_families: ClassVar[Mapping[type, Any]] = {GLM: "gaussian"}

    @property
    def native_family(self) -> Any:
        return self.model.family

    @property
    def known_scale(self) -> float | None:
        """Statsmodels stores a fixed scale as a 0-d array."""
        if self.glm_data.power in (None, 1):
            return 1.0
        return self.recorded_scale if isinstance(self.results.scale, np.ndarray) else None

    @property
    def recorded_scale(self) -> float:
        return float(self.results.scale)

    @property
    def idle_rows(self) -> float:
        is_fixed = self.recorded_scale == 1 or isinstance(self.results.scale, np.ndarray)
        return 0 if self.glm_data.rows is None or is_fixed else self.model.wnobs - self.n

    def dispersion(self) -> float:
        return self.recorded_scale * self.df_ratio

    @property
    def notes(self) -> tuple[str, ...]:
        if self.has_scale or not self.family.has_scale:
            return super().notes
        return (f"scale fixed at {self.known_scale:g}, not counted in k", *super().notes)

    def check(self) -> None:
        require_data(self.model)
        if self.glm_data.has_other_variance:
            raise self.unsupported(
                "likelihood of a family whose variance was replaced",
                "Build a family that has that variance, such as Tweedie(var_power=...) or "
                "NegativeBinomial(alpha=...).",
            )
        if not self.glm_data.is_binomial and "n_trials" in self.glm_data.weights:
            raise self.unsupported("likelihood with n_trials= in this family", "Use var_weights=.")
        super().check()

    def whitened(self) -> Whitened | None:
        """The data as an ordinary regression, if this is a Gaussian linear model."""
        return self.glm_data.whitened() if self.has_scale else None

    def gives_recorded_objective(self) -> bool:
        """IRLS and Newton's method record the scale or the deviance, precisely enough to tell.

        But the params that IRLS gives in the end may lack a column that its record had.
        """
        if self.method.lower() not in ("irls", "newton") or _lost_columns(
            self.model, self.regression
        ):
            return True
        if self.has_scale:
            recorded = self.recorded_scale * self.results.df_resid
            is_same = partial(math.isclose, recorded, rel_tol=SAME_RECORDED_SCALE)
            return any(is_same(self._discrepancy(kind)) for kind in ("X2", "dev"))
        now = self._discrepancy("dev") / self.recorded_scale
        recorded = self.results.fit_history.get("deviance", [np.nan])[-1]
        return math.isclose(now, recorded, rel_tol=SAME_RECORDED_LLF, abs_tol=SAME_DEVIANCE)

    def _may_be_finished(self) -> bool:
        results = self.results
        spent = claims_convergence(results) or results.fit_history["iteration"] >= IRLS_MAXITER
        return spent and self.gives_recorded_objective()

    def options(self) -> Mapping[str, Any]:
        # A binomial family object stores the trials of whichever model last used it.
        return {"family": copy.copy(self.model.family)}

    def row_options(self) -> dict[str, Any]:
        weights = dict(self.glm_data.weights)
        if "n_trials" in weights and np.size(self.model.data.orig_endog) > len(self.model.endog):
            del weights["n_trials"]  # they are in the response's two columns
        return super().row_options() | {"freq_weights": None, "var_weights": None} | weights

    def fit_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"maxiter": IRLS_MAXITER if self.method == "IRLS" else 1000}
        if isinstance(self.results.scale, np.ndarray):
            options["scale"] = self.recorded_scale
        elif self.recorded_scale != 1:
            options["scale"] = "dev" if self.scale_by_deviance else "X2"
        # On an edge of the range the expected information is infinite, and of no use.
        if self.expected_information and self.family.unbounded:
            options["cov_type"] = "eim"
        return options

    @cached_property
    def expected_information(self) -> bool:
        """``cov_type="eim"`` leaves no record, so the stored matrix is compared with both."""
        stored, data = self.results.normalized_cov_params, self.glm_data
        if self.method == "IRLS" or stored is None:
            return self.method == "IRLS"
        with np.errstate(all="ignore"):
            predictor = data.predictor(self.params)
            weights = (_row_information(data.family, predictor, kind) for kind in (True, False))
            return is_nearer(stored, *map(partial(weighted_gram, data.design), weights))

    @cached_property
    def scale_by_deviance(self) -> bool:
        total = self.recorded_scale * self.results.df_resid
        deviance, pearson = (abs(self._discrepancy(kind) - total) for kind in ("dev", "X2"))
        return bool(deviance < 0.01 * pearson)

    @property
    def has_singular_hessian(self) -> bool:
        """IRLS takes a generalised inverse, which is sound unless its steps went on diverging."""
        is_sound = self.method == "IRLS" and self.results.converged and not self.robust
        return not is_sound and super().has_singular_hessian

    def _discrepancy(self, kind: str) -> float:
        """Pearson's statistic ("X2") or the deviance ("dev") at the fit's params."""
        model = altered(self.model, scaletype=kind, df_resid=1.0)
        with np.errstate(all="ignore"):
            return model.estimate_scale(np.asarray(model.predict(self.params)))


def _lost_columns(model: Any, likelihood: Any) -> float:
    """How many independent columns statsmodels takes for redundant, as it does a timestamp."""
    return max(likelihood.basis.rank - 1 - model.df_model, 0)


def _row_information(family: Family, predictor: Array, expected: bool) -> Array:
    return family.information(predictor) if expected else family.derivatives(predictor)[1]
