"""How statsmodels fitted a GLM, read from the results, and how to fit another in the same way."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.tools.sm_exceptions import PerfectSeparationError

from ...data.glm_data import GLMData, total_offset
from ...errors import DegenerateFitError
from ...flags import FitFlag
from ...likelihoods.families import Family
from ...likelihoods.gaussian import LinearLikelihood
from ...numerics import Array, weighted_gram
from ...numerics.tolerances import SAME_DEVIANCE, SAME_RECORDED_LLF, SAME_RECORDED_SCALE
from ...registry import adapter_for, unwrap
from .convergence import claims_convergence, gives_recorded_llf, may_be_finished
from .estimates import is_nearer
from .refit import covariance_options

SECOND_ORDER = ("irls", "newton")
"""The optimisers that record enough to tell whether the data have changed."""
IRLS_MAXITER = 100
"""statsmodels' default."""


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
