"""Cox's proportional hazards model."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.duration.hazard_regression import PHReg, PHRegResults

from ..data.formula import column_names
from ..data.sample import Sample
from ..likelihoods.risk_sets import WithinLikelihood, cox_likelihood
from ..numerics import Array
from ..numerics.arrays import require_finite
from ..numerics.linalg import scaled_pinv
from ..numerics.tolerances import INFORMED_COX
from ..registry import adapts
from .core.dependence import Meat, cluster_codes
from .core.estimates import inverse_information
from .core.prediction import LOG
from .core.refit import Recipe
from .core.regression import RegressionAdapter, as_floats, model_arrays, score_products


def read_cox(model: Any) -> WithinLikelihood:
    """Of PHReg."""
    (time, design, offset), is_efron = model_arrays(model), model.ties == "efron"
    return cox_likelihood(time, *_risk_rows(model), design, offset, column_names(model), is_efron)


def _risk_rows(model: Any) -> tuple[Array, Array, Array]:
    """Whether each row is an event, when it comes to be at risk, and its stratum from 0."""
    zeros = np.zeros(len(model.endog), dtype=int)
    strata = zeros if model.strata is None else np.unique(model.strata, return_inverse=True)[1]
    return as_floats(model.status), as_floats(zeros if model.entry is None else model.entry), strata


def _covariance(model: Any, params: Array, clusters: Array | None) -> Array:
    """That of ``fit``, whose own sandwich is spoilt by rows that are in no risk set."""
    if clusters is None:
        return scaled_pinv(-model.hessian(params))
    likelihood = read_cox(model)
    likelihood.stored_point = likelihood.to_point(params)
    middle = score_products(likelihood, likelihood.optimum.point, _meat(clusters), len(clusters))
    return inverse_information(likelihood, middle)


def _meat(clusters: Any) -> Meat:
    return Meat("cluster", {"groups": cluster_codes(clusters), "use_correction": False})


@adapts(PHRegResults)
class CoxAdapter(RegressionAdapter):
    """Cox models with either tie rule, strata, entry times and offsets. n counts the events.

    It predicts risks, whose level its likelihood leaves open.
    """

    models = (PHReg,)
    describe, needs_column = read_cox, False
    known_options = by_row = ("status", "entry", "strata", "offset")
    mean_link = interval_link = LOG
    meaning, ratio_name = "log hazard ratios", "hazard ratio"

    @property
    def robust(self) -> str | None:
        return None if self._is_classical else "cluster"

    @property
    def n(self) -> float:
        return self.regression.size

    def stored_covariance(self, scale: float) -> Array | None:
        return None if self.robust else super().stored_covariance(scale)

    @property
    def has_own_sandwich(self) -> bool:
        return self._clusters is not None and bool(len(self.params))

    def meat(self) -> Meat:
        return _meat(self._clusters)

    def check(self) -> None:
        super().check()
        require_finite(self.model.entry, "entry")

    def sample(self) -> Sample:
        times, (status, entry, strata) = np.asarray(self.model.endog), _risk_rows(self.model)
        events = np.column_stack([strata, times])[status == 1]
        rule = self.model.ties if len(np.unique(events, axis=0)) < len(events) else "no ties"
        conditions = {"event status": status, "entry times": entry, "tie rule": rule}
        return Sample(times, "probability", None, None, "partial", conditions, {"strata": strata})

    def recipe(self) -> Recipe:
        if self._clusters is None and not self._is_classical:
            raise self.unsupported(
                "refit with this fit's groups=",
                "Its model was fitted again without them. Fit a new model.",
            )
        return super().recipe()

    def build(self, endog: Any, exog: Any, **options: Any) -> PHReg:
        """Build a Cox model, even one with no regressors, which statsmodels cannot do by itself."""
        if np.size(exog):
            return PHReg(endog, exog, **options)
        model = PHReg(endog, np.zeros((len(endog), 1)), hasconst=False, **options)
        model.exog = model.data.exog = model.exog[:, :0]
        model.data.orig_exog, model.data.xnames = exog, []
        model.surv.exog_s = [columns[:, :0] for columns in model.surv.exog_s]
        return model

    def options(self) -> Mapping[str, Any]:
        return {"ties": self.model.ties}

    def level_without_intercept(self) -> Array:
        return np.zeros(len(self.param_names))

    def fit_from(self, model: Any, start: Array, rows: Array, **options: Any) -> Any:
        """Assemble the result, since ``fit`` raises where the Hessian is singular or empty."""
        model.groups = None if self._clusters is None else self._clusters[rows]
        if not len(start):
            return PHRegResults(model, start, np.empty((0, 0)))
        return PHRegResults(model, start, _covariance(model, start, model.groups))

    @property
    def _clusters(self) -> Array | None:
        groups = getattr(self.results, "groups", self.model.groups)  # 0.14 has only the model's
        return None if groups is None or self._is_classical else groups

    @cached_property
    def _is_classical(self) -> bool:
        """Whether it was fitted without ``groups``. Version 0.14 records only the last ones."""
        if hasattr(self.results, "groups"):
            return self.results.groups is None
        stored, params = self.results.normalized_cov_params, self.params
        if stored is not None and len(params) and np.isfinite(stored).all():
            errors = np.sqrt(np.abs(stored.diagonal())) + 1e-150
            if np.linalg.cond(stored / np.outer(errors, errors)) < 1e9 and errors.max() < 1e100:
                likelihood, from_user = self.regression, self.regression.coefficients.from_user
                information = likelihood.expand(likelihood.to_point(params)).curvature
                is_whole = len(information) == len(params)
                if is_whole and np.linalg.eigvalsh(information)[0] > INFORMED_COX:
                    product = from_user @ stored @ from_user.T @ information
                    return bool(np.abs(product - np.eye(len(params))).max() < 1e-3)
        return self.model.groups is None
