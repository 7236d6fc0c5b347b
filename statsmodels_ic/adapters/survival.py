"""Cox's proportional hazards model."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from statsmodels.duration.hazard_regression import PHReg, PHRegResults

from ..data.formula import column_names
from ..data.sample import Sample
from ..errors import DegenerateFitError
from ..likelihoods.risk_sets import RiskSets, WithinProblem, interval_sums, marks
from ..numerics import Array
from ..numerics.checks import require_finite
from ..registry import adapts
from .core.glm_data import total_offset
from .core.problem_adapter import ProblemAdapter
from .core.refit import Recipe


def cox_problem(model: Any) -> WithinProblem:
    """The partial likelihood. A row is at risk from its entry time to its time, both included."""
    status, strata, entry = _status(model), _strata(model), _entry(model)
    if not (np.isin(status, (0, 1)).all() and status.any()):
        raise DegenerateFitError(
            "status must be 1 for an event and 0 for a censored time, with at least one event. "
            "Recode it."
        )
    # One integer clock runs through the strata in turn.
    moments, ranks = np.unique(np.concatenate([entry, model.endog]), return_inverse=True)
    entered, left = ranks.reshape(2, -1) + strata * len(moments)
    times, ties = np.unique(left[status == 1], return_counts=True)
    first, stop = np.searchsorted(times, entered), np.searchsorted(times, left, side="right")
    rows = np.flatnonzero(first < stop)
    rows = rows[np.argsort(stop[rows], kind="stable")]
    first, stop, status = first[rows], stop[rows], status[rows]

    outer, inner = interval_sums(first, stop, len(times))
    repeats = ties.astype(float)
    if model.ties == "efron" and ties.max() > 1:
        # The j-th of d tied events competes with the risk set less j/d of those events' risks.
        events = np.flatnonzero(status)
        time = stop[events] - 1
        shares = (np.arange(len(events)) - (np.cumsum(ties) - ties)[time]) / ties[time]
        discounts = marks(np.arange(len(events)), time, len(events), len(times), -shares)
        outer = sparse.hstack([outer[time], discounts], format="csr")
        inner = sparse.vstack([inner, marks(time, events, len(times), len(rows))], format="csr")
        repeats = np.ones(len(events))
    groups = np.unique(strata[rows], return_inverse=True)[1]
    surface = partial(RiskSets, status, total_offset(model)[rows], groups, outer, inner, repeats, 0)
    design = np.asarray(model.exog, dtype=float)[rows]
    return WithinProblem(surface, design, column_names(model), groups, int(status.sum()))


def _status(model: Any) -> Array:
    return np.asarray(model.status, dtype=float)


def _entry(model: Any) -> Array:
    return np.zeros(len(model.endog)) if model.entry is None else np.asarray(model.entry, float)


def _strata(model: Any) -> Array:
    if model.strata is None:
        return np.zeros(len(model.endog), dtype=int)
    return np.unique(model.strata, return_inverse=True)[1]


def _build(endog: Any, exog: Any, **options: Any) -> PHReg:
    """Build a Cox model, even one with no regressors, which statsmodels cannot do by itself."""
    if np.size(exog):
        return PHReg(endog, exog, **options)
    model = PHReg(endog, np.zeros((len(endog), 1)), hasconst=False, **options)
    model.exog = model.data.exog = model.exog[:, :0]
    model.data.orig_exog, model.data.xnames = exog, []
    model.surv.exog_s = [columns[:, :0] for columns in model.surv.exog_s]
    return model


@adapts(PHRegResults)
class CoxAdapter(ProblemAdapter):
    """Cox models with either tie rule, strata, entry times and offsets. n counts the events."""

    models = (PHReg,)
    describe = cox_problem

    @property
    def n(self) -> float:
        return self.problem.size

    @property
    def notes(self) -> tuple[str, ...]:
        clustered = self._clusters is not None
        return super().notes + ("the criteria ignore the clustering by groups",) * clustered

    def check(self) -> None:
        super().check()
        require_finite(_entry(self.model), "entry")

    def sample(self) -> Sample:
        model = self.model
        times, status, strata = np.asarray(model.endog), _status(model), _strata(model)
        events = np.column_stack([strata, times])[status == 1]
        tied = len(np.unique(events, axis=0)) < len(events)
        conditions = {
            "event status": status,
            "entry times": _entry(model),
            "tie rule": model.ties if tied else "no ties",
        }
        partitions = {"strata": strata}
        return Sample(times, "probability", None, None, "partial", conditions, partitions)

    def recipe(self) -> Recipe:
        return dataclasses.replace(super().recipe(), from_arrays=_build)

    def options(self) -> Mapping[str, Any]:
        return {"ties": self.model.ties}

    def row_options(self) -> Mapping[str, Any]:
        return {name: getattr(self.model, name) for name in ("status", "entry", "strata", "offset")}

    def fit_from(self, model: Any, start: Array, rows: Array, **options: Any) -> Any:
        """Assemble the result, since ``fit`` raises where the Hessian is singular or empty."""
        model.groups = None if self._clusters is None else self._clusters[rows]
        if not len(start):
            return PHRegResults(model, start, np.empty((0, 0)))
        if model.groups is not None:
            return PHRegResults(model, start, model.robust_covariance(start))
        information = -model.hessian(start)
        units = np.sqrt(np.abs(np.outer(information.diagonal(), information.diagonal()))) + 1e-300
        return PHRegResults(model, start, np.linalg.pinv(information / units) / units)

    @property
    def _clusters(self) -> Array | None:
        return getattr(self.results, "groups", self.model.groups)  # 0.14 has only the model's
