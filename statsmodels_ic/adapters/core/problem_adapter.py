"""The adapter for models whose likelihood is described by a `Problem`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ...errors import not_at_maximum
from ...flags import FitFlag
from ...likelihoods.base import Likelihood
from ...likelihoods.problem import Problem, Summit
from ...likelihoods.problem_likelihood import ProblemLikelihood
from ...numerics import Array, finite
from ...numerics.checks import require_finite
from ...numerics.tolerances import LLF_TOLERANCE
from .base import Adapter
from .convergence import gives_recorded_llf, llf_gap_notes, optimiser_is_to_blame, was_cut_short
from .glm_data import total_offset
from .refit import Recipe, covariance_options


class ProblemAdapter(Adapter):
    """Recomputes the likelihood from the data, and verifies or finishes the optimiser's work.

    Attributes
    ----------
    describe : callable
        Makes the `Problem` of a model, fitted or not.
    """

    describe: ClassVar[Callable[..., Any]]

    @property
    def llf(self) -> float:
        return self.optimum.expansion.value

    @property
    def k(self) -> float:
        return len(self.optimum.point)

    @property
    def notes(self) -> tuple[str, ...]:
        problem, summit = self.regression, self.optimum
        causes = [extra.remark for extra, where in problem.located if summit.is_flat(where)]
        if separation := problem.separation(summit):
            causes.insert(0, f"separation by {separation}")
        notes = [f"{cause}: llf is its supremum" for cause in causes if cause]
        return (*notes, *llf_gap_notes(self.llf_gap), *problem.remarks(summit.point))

    @property
    def llf_gap(self) -> float:
        return self.llf - self._stored_value

    @property
    def flags(self) -> FitFlag:
        separated = self.regression.separation(self.optimum)
        return super().flags | (FitFlag.SEPARATED if separated else 0)

    @property
    def gave_up(self) -> bool:
        return super().gave_up and not self.optimum.flat.size

    def check(self) -> None:
        super().check()
        require_finite(total_offset(self.model), "offset or exposure")

    def gives_recorded_objective(self) -> bool:
        return gives_recorded_llf(self.results)

    def likelihood(self) -> Likelihood:
        return self.regression.as_binary(self.optimum.point) or ProblemLikelihood(
            self.regression, self.optimum
        )

    def recipe(self) -> Recipe:
        cls = type(self.model)
        return Recipe(cls, cls.from_formula, self._fit, self.options(), self.row_options())

    def options(self) -> Mapping[str, Any]:
        """The model's options that do not depend on the rows."""
        return {}

    def row_options(self) -> Mapping[str, Any]:
        """The model's options that hold a value for each row."""
        return {"offset": getattr(self.model, "offset", None)}

    def fit_from(self, model: Any, start: Array, rows: Array, **options: Any) -> Any:
        """Let statsmodels fit a new `model` on these `rows` of the old one, from `start`."""
        return model.fit(start_params=start, **options, **covariance_options(self.results, rows))

    @cached_property
    def regression(self) -> Any:
        """The model's likelihood, whatever the estimate."""
        self.check_once()
        with np.errstate(all="ignore"):
            return type(self).describe(self.model)

    @cached_property
    def optimum(self) -> Summit:
        """The verified maximum."""
        problem, stored_value = self.regression, self._stored_value
        if not np.isfinite(np.asarray(self.results.params)).all():
            raise not_at_maximum()
        with np.errstate(all="ignore"):
            # statsmodels' optimisers can end outside the parameter space.
            summit = problem.summit(self._stored if np.isfinite(stored_value) else problem.guess)
            llf_gap = summit.expansion.value - stored_value
            if np.isfinite(stored_value) and not (problem.is_settled(summit) and llf_gap < 1):
                summit = _highest(summit, problem.summit(problem.guess))
            problem.remarks(summit.point)
            llf_gap = summit.expansion.value - stored_value
        if not summit.converged:
            raise not_at_maximum()
        if llf_gap <= LLF_TOLERANCE:
            return summit
        # Near a maximum at infinity, statsmodels' own llf is too rough to show an edit of the data.
        unreachable = summit.flat.size and not was_cut_short(self.results)
        if not (unreachable or optimiser_is_to_blame(self.results)):
            raise not_at_maximum(llf_gap)
        return summit

    @cached_property
    def _stored(self) -> Array:
        with np.errstate(all="ignore"):
            return self.regression.to_point(np.asarray(self.results.params, dtype=float))

    @cached_property
    def _stored_value(self) -> float:
        with np.errstate(all="ignore"):
            return float(self.regression.surface.values(self._stored[None])[0])

    def _fit(self, model: Any, rows: Array) -> Any:
        """Find the maximum here, since statsmodels' optimisers often stop short of it."""
        with np.errstate(all="ignore"):
            problem = type(self).describe(model)
            summit = _highest(*map(problem.summit, [problem.guess, *self._inherited(problem)]))
            tolerance = np.inf if summit.converged else 1e-5
            options = {"method": "bfgs", "maxiter": 200, "gtol": tolerance, "disp": 0}
            return self.fit_from(model, problem.to_params(summit.point), rows, **options)

    def _inherited(self, problem: Problem) -> list[Array]:
        """The stored estimate, as a second start where there may be several maxima."""
        params = np.asarray(self.results.params, dtype=float)
        if not (problem.extras and np.isfinite(params).all()):
            return []
        return [problem.to_point(params)] if _names(problem) == _names(self.regression) else []


def _names(problem: Problem) -> list[str]:
    return [*problem.coefficients.names, *(name for x in problem.extras for name in x.names)]


def _highest(*summits: Summit) -> Summit:
    """The highest summit, preferring one that has converged if they are about level."""
    heights = [summit.expansion.value + 1e-3 * summit.converged for summit in summits]
    return summits[np.argmax(finite(np.array(heights)))]
