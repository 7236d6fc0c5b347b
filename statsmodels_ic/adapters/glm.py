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

from ..data.glm_data import GLMData, offset_options, total_offset
from ..data.model_data import require_data
from ..data.sample import Sample
from ..errors import DegenerateFitError, not_at_maximum
from ..flags import FitFlag
from ..likelihoods.families import Family
from ..likelihoods.gaussian import LinearLikelihood, Whitened
from ..likelihoods.single_index import SingleIndexLikelihood
from ..numerics import Array, weighted_gram
from ..numerics.tolerances import (
    LLF_TOLERANCE,
    SAME_DEVIANCE,
    SAME_RECORDED_LLF,
    SAME_RECORDED_SCALE,
    SAME_VARIANCE,
)
from ..registry import adapter_for, adapts, unwrap
from .core.base import Adapter
from .core.dependence import RowDerivatives
from .core.estimates import InformationRule, Moments, glm_information, is_nearer
from .core.prediction import ResponseCdf, glm_interval_link
from .core.refit import Recipe, covariance_options
from .core.regression import claims_convergence, gives_recorded_llf, llf_gap_notes, may_be_finished
from .core.rows import NewRows

SECOND_ORDER = ("irls", "newton")
"""The optimisers that record enough to tell whether the data have changed."""
IRLS_MAXITER = 100
"""statsmodels' default."""


_FAMILIES = {
    discrete.Logit: native.Binomial(),
    discrete.Probit: native.Binomial(native.links.Probit()),
    discrete.Poisson: native.Poisson(),
}


class GLMFitting:
    """The options of a fit of a GLM, or of a discrete model that is one.

    The model only knows how it was last fitted, so they are read from the results.
    """

    def __init__(self, results: Any, data: GLMData, known_scale: float | None) -> None:
        self.results, self.data, self.known_scale = results, data, known_scale
        self.model, self.params = results.model, np.asarray(results.params, dtype=float)
        self.is_glm = isinstance(self.model, GLM)
        optimiser = getattr(results, "mle_settings", {}).get("optimizer")
        self.method: str = optimiser or getattr(results, "method", "newton")

    @property
    def scale(self) -> float:
        """The scale by which the fit's covariance is multiplied."""
        return float(self.results.scale) if self.is_glm else 1.0

    @cached_property
    def expected_information(self) -> bool:
        """Whether the covariance is from the expected information, not the observed.

        ``cov_type="eim"`` leaves no record, so the stored matrix is compared with both.
        """
        stored, data = self.results.normalized_cov_params, self.data
        if not self.is_glm or self.method == "IRLS" or stored is None:
            return self.method == "IRLS"
        with np.errstate(all="ignore"):
            predictor = data.design @ self.params + data.offset
            weights = (_row_information(data.family, predictor, kind) for kind in (True, False))
            return is_nearer(stored, *(weighted_gram(data.design, w) for w in weights))

    @cached_property
    def scale_by_deviance(self) -> bool:
        """Whether the fit has ``scale="dev"``."""
        pearson, deviance = self._pearson(), self._deviance()
        total = self.scale * self.results.df_resid
        return bool(abs(deviance - total) < 0.01 * abs(pearson - total))

    def may_be_finished(self) -> bool:
        """As the function of that name, from the records that a GLM keeps."""
        if not self.is_glm:
            return may_be_finished(self.results)
        spent = converged(self.results) or self.results.fit_history["iteration"] >= IRLS_MAXITER
        return spent and self.gives_recorded_objective()

    def gives_recorded_objective(self) -> bool:
        """A GLM records its scale or its deviance, and the discrete models their llf."""
        results = self.results
        if not self.is_glm:
            return gives_recorded_llf(results)
        if self.method.lower() not in SECOND_ORDER:
            return True
        if self.known_scale is None:
            total = self.scale * results.df_resid
            return any(
                math.isclose(own(), total, rel_tol=SAME_RECORDED_SCALE)
                for own in (self._pearson, self._deviance)
            )
        stored = results.fit_history.get("deviance", [np.nan])[-1]
        return math.isclose(
            self._deviance() / self.scale, stored, rel_tol=SAME_RECORDED_LLF, abs_tol=SAME_DEVIANCE
        )

    def fit(self, model: Any, rows: Array) -> Any:
        """Fit as the user did; where that falls short, let statsmodels take our maximum."""
        options, result = {**self._options(), **covariance_options(self.results, rows)}, None
        # On an edge of the range the expected information is infinite, and of no use.
        if self.expected_information and self.data.family.unbounded:
            options.setdefault("cov_type", "eim")
        with suppress(ValueError, PerfectSeparationError):  # LinAlgError and ours among them
            result = model.fit(method=self.method, **options)
            if converged(result) and FitFlag.BELOW_MAXIMUM not in adapter_for(result).facts.flags:
                return result
        try:
            return self._fit_at_maximum(model, options)
        except DegenerateFitError:
            if result is None:
                raise
            return result  # whoever scores it reports why

    def _fit_at_maximum(self, model: Any, options: dict[str, Any]) -> Any:
        data, width = GLMData(model, self.data.source), model.exog.shape[1]
        likelihood = data.likelihood(np.zeros(width), None, self.known_scale)
        basis, inverse = likelihood.basis, None
        if isinstance(likelihood, LinearLikelihood):
            params, inverse = likelihood.solution.params[:, 0], likelihood.solution.inverse_gram
        else:
            params = basis.to_user @ likelihood.estimate
            if data.family.unbounded and not likelihood.separation:
                predictor = likelihood.predictor(likelihood.estimate)
                weights = _row_information(data.family, predictor, self.expected_information)
                root = np.linalg.inv(np.linalg.cholesky(weighted_gram(basis.columns, weights)))
                inverse = (basis.to_user @ root.T) @ (root @ basis.to_user.T)
        if (lost := basis.rank - 1 - model.df_model) > 0:  # badly scaled columns
            model.df_model, model.df_resid = model.df_model + lost, model.df_resid - lost
        result = model.fit(params, method="bfgs", gtol=np.inf, **options)  # it takes no step
        if inverse is not None:
            unwrap(result).normalized_cov_params = inverse
        return result

    def _options(self) -> dict[str, Any]:
        if not self.is_glm:
            return {"maxiter": 200, "disp": 0}
        options: dict[str, Any] = {"maxiter": IRLS_MAXITER if self.method == "IRLS" else 1000}
        if isinstance(self.results.scale, np.ndarray):
            options["scale"] = self.scale
        elif self.scale != 1:
            options["scale"] = "dev" if self.scale_by_deviance else "X2"
        return options

    def _pearson(self) -> float:
        """As statsmodels has it at the fit's params."""
        model, mean = self.model, self._mean()
        with np.errstate(all="ignore"):
            return np.sum(model.iweights * (model.endog - mean) ** 2 / model.family.variance(mean))

    def _deviance(self) -> float:
        model = self.model
        with np.errstate(all="ignore"):
            return model.family.deviance(
                model.endog, self._mean(), model.var_weights, model.freq_weights
            )

    def _mean(self) -> Array:
        with np.errstate(all="ignore"):
            return self.model.family.fitted(
                self.model.exog @ self.params + total_offset(self.model)
            )


def converged(results: Any) -> bool:
    """Whether the optimiser reported success. IRLS has its own place to say so."""
    return claims_convergence(results) or bool(getattr(results, "converged", False))


def _row_information(family: Family, predictor: Array, expected: bool) -> Array:
    return family.information(predictor) if expected else family.derivatives(predictor)[1]


@adapts(GLMResults)
class GLMAdapter(Adapter):
    """Generalised linear models. The likelihood is recomputed from the data and the estimate."""

    models: ClassVar[tuple[type, ...]] = (GLM,)
    by_row: Any = ("freq_weights", "var_weights", "offset", "exposure")
    known_options: Any = ("family", "n_trials", *by_row)
    mixed_families: ClassVar[Mapping[type, Any]] = {GLM: "gaussian"}

    @property
    def llf(self) -> float:
        return self.likelihood().llf

    @property
    def k(self) -> float:
        return self.likelihood().coefficients.size + (self.known_scale is None)

    @property
    def n(self) -> float:
        return self.glm_data.n

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if separation := self.likelihood().separation:
            notes.append(f"separation by {separation}: llf is its supremum")
        if self.family.has_scale and self.known_scale is not None:
            notes.append(f"scale fixed at {self.known_scale:g}, not counted in k")
        return (*notes, *llf_gap_notes(self.llf_gap))

    @property
    def llf_gap(self) -> float:
        return self._llf_gap(self.likelihood(), self.fitting.params)

    @property
    def flags(self) -> FitFlag:
        return super().flags | (FitFlag.SEPARATED if self.likelihood().separation else 0)

    @property
    def gave_up(self) -> bool:
        if converged(self.results) or FitFlag.BELOW_MAXIMUM not in self.facts.flags:
            return False
        return not self.likelihood().separation and self.llf_gap > LLF_TOLERANCE

    @property
    def quasi(self) -> str | None:
        if self.family.has_scale:
            return None
        if self.fitting.scale != 1 or isinstance(self._native_family, native.Tweedie):
            return "its scale is not fixed at 1"
        if not self.glm_data.whole_counts:
            return "its response does not amount to whole counts; give trials as var_weights"
        return None

    def pearson_chi2(self) -> float:
        likelihood = self.likelihood()
        if self.family.has_scale or isinstance(likelihood, LinearLikelihood):
            return super().pearson_chi2()
        with np.errstate(all="ignore"):
            return self.family.pearson_chi2(likelihood.predictor(likelihood.estimate))

    def check(self) -> None:
        require_data(self.model)
        if isinstance(self.model, GLM):
            self._require_own_variance()
        self.glm_data.check()

    def sample(self) -> Sample:
        return self.glm_data.sample()

    def likelihood(self) -> SingleIndexLikelihood | LinearLikelihood:
        return self._likelihood

    def unverified_likelihood(self) -> SingleIndexLikelihood | LinearLikelihood:
        with suppress(DegenerateFitError):
            return self._likelihood
        return self.glm_data.likelihood(None, None, self.known_scale)

    @property
    def information_rule(self) -> InformationRule:
        expected = not self.family.canonical and self.fitting.expected_information
        by_deviance = self.has_scale and self.fitting.scale_by_deviance
        return partial(glm_information, expected=expected, by_deviance=by_deviance)

    def whitened(self) -> Whitened | None:
        """The data as an ordinary regression, if this is a Gaussian linear model."""
        return self.glm_data.whitened() if self.known_scale is None else None

    def recipe(self) -> Recipe:
        model, cls = self.model, type(self.model)
        row_options = offset_options(model)
        if not isinstance(model, GLM):
            return Recipe(cls, cls.from_formula, self.fitting.fit, {}, row_options)
        for name in ("freq_weights", "var_weights"):
            if np.count_nonzero(getattr(model, name) != 1):
                row_options[name] = getattr(model, name)
        if np.any(model.n_trials != 1) and np.size(model.data.orig_endog) == len(model.endog):
            row_options["n_trials"] = model.n_trials
        # A binomial family object stores the trials of whichever model last used it.
        options = {"family": copy.copy(model.family)}
        return Recipe(cls, cls.from_formula, self.fitting.fit, options, row_options)

    @property
    def mean_link(self) -> Any:
        return self._native_family.link

    @property
    def interval_link(self) -> Any:
        return glm_interval_link(self.glm_data)

    @property
    def has_scale(self) -> bool:
        return self.known_scale is None

    def dispersion(self) -> float:
        return self.fitting.scale

    def row_derivatives(self, params: Array) -> RowDerivatives:
        design = self.glm_data.design
        return RowDerivatives(
            design, *self.family.derivatives(params @ design.T + self.glm_data.offset)
        )

    def noise(self, moments: Moments, rows: NewRows) -> Array | str:
        if self.glm_data.power == 0:
            return rows.over_weights(moments.scale, self.model.var_weights)
        if self.glm_data.is_binomial:
            return "a new binary observation is 0 or 1, with the predicted probability"
        return super().noise(moments, rows)

    def response_cdf(self, moments: Moments) -> ResponseCdf | None:
        if self.quasi or np.any(getattr(self.model, "var_weights", 1) != 1):
            return None
        return self.family.cdf and partial(self.family.cdf, scale=moments.scale[:, None])

    @cached_property
    def glm_data(self) -> GLMData:
        """The model apart from its estimate."""
        return GLMData(self.model, self._native_family)

    @property
    def family(self) -> Family:
        """The response, link and weights of the entering rows."""
        return self.glm_data.family

    @property
    def known_scale(self) -> float | None:
        """The scale if it is not estimated. statsmodels stores a fixed one as a 0-d array."""
        if self.glm_data.power in (None, 1):
            return 1.0
        scale = self.results.scale
        return float(scale) if isinstance(scale, np.ndarray) else None

    @cached_property
    def fitting(self) -> GLMFitting:
        """How the model was fitted."""
        return GLMFitting(self.results, self.glm_data, self.known_scale)

    def gives_recorded_objective(self) -> bool:
        return self.fitting.gives_recorded_objective()

    def _require_own_variance(self) -> None:
        family, power, mean = self._native_family, self.glm_data.power, np.array([0.2, 0.7])
        if power is not None:
            own = mean**power
        else:  # the binomial is the negative binomial with alpha = -1
            own = mean + getattr(family, "alpha", -1.0) * mean**2
        known = power is not None or type(family) in (native.Binomial, native.NegativeBinomial)
        if known and not abs(family.variance(mean) / own - 1).max() < SAME_VARIANCE:
            raise self.unsupported(
                "likelihood of a family whose variance was replaced",
                "Build a family that has that variance, such as Tweedie(var_power=...) or "
                "NegativeBinomial(alpha=...).",
            )
        if not self.glm_data.is_binomial and "n_trials" in self.glm_data.weights:
            raise self.unsupported("likelihood with n_trials= in this family", "Use var_weights=.")

    @property
    def _native_family(self) -> Any:
        return self.model.family

    @cached_property
    def _likelihood(self) -> SingleIndexLikelihood | LinearLikelihood:
        if not np.isfinite(self.fitting.params).all():
            raise DegenerateFitError(
                "The fit did not converge: its estimate is not finite, as happens on separated "
                "data. Refit it with another method, such as a GLM's default or 'bfgs'."
            )
        covariance = self.results.normalized_cov_params
        likelihood = self.glm_data.likelihood(self.fitting.params, covariance, self.known_scale)
        llf_gap = self._llf_gap(likelihood, self.fitting.params)
        if isinstance(likelihood, LinearLikelihood):
            if self.model.df_model + 1 >= likelihood.solution.rank:  # else it lost a column
                self._require_maximum(llf_gap)
        elif not likelihood.separation:
            if llf_gap == np.inf and not self.family.unbounded:
                raise DegenerateFitError(
                    "The fit did not converge to a valid estimate: some of its means are outside "
                    "the family's range. Use a link that keeps them inside, or other start_params."
                )
            if llf_gap > LLF_TOLERANCE and not likelihood.optimum.converged:
                raise not_at_maximum(llf_gap)
            self._require_maximum(llf_gap)
        return likelihood

    @staticmethod
    def _llf_gap(likelihood: SingleIndexLikelihood | LinearLikelihood, params: Array) -> float:
        if isinstance(likelihood, LinearLikelihood):
            return likelihood.llf_gap(params)
        return likelihood.llf_gap

    def _require_maximum(self, llf_gap: float) -> None:
        """Refuse a fit that the user cut short, or whose data no longer give its estimate."""
        # A small gap behind a claim of convergence may come from a small edit of the data.
        allowed = LLF_TOLERANCE / 100 if converged(self.results) else LLF_TOLERANCE
        if llf_gap > allowed and not self.fitting.may_be_finished():
            raise not_at_maximum(llf_gap)


@adapts(discrete.LogitResults, discrete.ProbitResults, discrete.PoissonResults)
class DiscreteAdapter(GLMAdapter):
    """The discrete models that are GLMs under another name."""

    models = (discrete.Logit, discrete.Probit, discrete.Poisson)
    by_row, mixed_families = ("offset", "exposure"), _FAMILIES

    @property
    def known_options(self) -> tuple[str, ...]:
        return (
            ("offset",) if self.glm_data.is_binomial else ("offset", "exposure", "loglike_method")
        )

    @property
    def _native_family(self) -> Any:
        return _FAMILIES[type(self.model)]
