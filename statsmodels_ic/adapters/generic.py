"""Models that users write themselves, as subclasses of GenericLikelihoodModel."""

from __future__ import annotations

import copy
import inspect
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, get_args

import numpy as np
from statsmodels.base.model import GenericLikelihoodModel, GenericLikelihoodModelResults

from .._compat import altered, is_penalised, keyword_names
from ..data.quiet import quietly
from ..data.sample import Measure, Sample
from ..errors import UnsupportedModelError, not_at_maximum
from ..flags import FitFlag
from ..likelihoods.base import Likelihood
from ..likelihoods.basis import standardise
from ..likelihoods.function import FunctionLikelihood
from ..numerics import Array
from ..numerics.tolerances import EQUAL_MAXIMA, LLF_TOLERANCE, SAME_RECORDED_LLF
from ..registry import adapts
from .core.base import Adapter
from .core.convergence import claims_convergence, llf_gap_notes, may_be_finished
from .core.measure import likely_measure, verified_measure
from .core.refit import Recipe, covariance_options

NOT_OPTIONS = {
    *("endog", "exog", "missing", "missing_idx", "formula", "design_info", "model_spec"),
    *("loglike", "score", "hessian"),  # functions given to the constructor hold the old data
}


@adapts(GenericLikelihoodModelResults)
class GenericAdapter(Adapter):
    """Any model whose ``loglike`` is its full log-likelihood.

    The model's class may state ``measure = "density"``, ``"probability"`` or ``"categories"``.
    """

    evidence_support = "your own prior"

    @property
    def llf(self) -> float:
        return self._stored_llf + self.llf_gap

    @property
    def k(self) -> float:
        return len(self.params) - self._redundant

    @property
    def notes(self) -> tuple[str, ...]:
        notes = llf_gap_notes(self.llf_gap)
        if self._declared or self._by_row:
            return notes
        kind = "density" if likely_measure(self.model.endog) == "density" else "probability"
        return (*notes, f"loglike is taken, unchecked, for a {kind} with all its constants")

    @cached_property
    def llf_gap(self) -> float:
        """Nelder-Mead, the default, often stops short, whether or not it claims to converge."""
        if not np.isfinite(self._stored_llf):
            return 0.0
        optimum = self.likelihood().optimum
        gap = max(optimum.value - self._stored_llf, 0.0)
        if gap > LLF_TOLERANCE and not (optimum.converged and may_be_finished(self.results)):
            raise not_at_maximum(gap)
        if not (optimum.converged or claims_convergence(self.results)):
            raise not_at_maximum()
        return gap

    def check(self) -> None:
        super().check()
        require_unconstrained(self)
        if not np.isfinite(self.params).all():
            raise not_at_maximum()

    def sample(self) -> Sample:
        response = np.asarray(self.model.endog)
        measure = self._declared or (None if self._by_row else likely_measure(response))
        with quietly(), np.errstate(all="ignore"):
            verify = partial(verified_measure, self.model, self.params)
            if measure := measure or self.remember("measure", verify):
                return Sample(response, measure)
        # Fits of one class still compare: they leave out the same constants.
        name = type(self.model).__name__
        doubt = (
            f"constants ({name}.loglikeobs does not sum or integrate to 1; if it is complete, "
            f"set {name}.measure = 'density' or 'probability')"
        )
        return Sample(response, likely_measure(response), conditions={doubt: name})

    def likelihood(self) -> Likelihood:
        return self._function

    @cached_property
    def _function(self) -> FunctionLikelihood:
        model, size = copy.copy(self.model), len(self.params)
        low, high = _limits(self._settings.get("bounds"))

        def bounded(params: Array) -> float:
            return -np.inf if ((params < low) | (params > high)).any() else model.loglike(params)

        names = [str(name) for name in model.exog_names or ()]
        if len(names) != size or len(set(names)) != size:
            names = [f"par{place}" for place in range(size)]
        cov = getattr(self.results, "normalized_cov_params", None)
        function = bounded if self._is_bounded else model.loglike
        likelihood = FunctionLikelihood(function, self.params, names, cov)
        if self._has_loglikeobs and not self._is_bounded:
            likelihood.by_row = model.loglikeobs
        return likelihood

    @property
    def refittable(self) -> bool:
        return self._options is not None

    def recipe(self) -> Recipe:
        if self._options is None:
            raise self.unsupported(
                "refit",
                "It cannot be rebuilt from its attributes, with one leading parameter for each "
                "column of exog. Fit each model yourself, on the same rows.",
            )
        rows = (len(self.model.endog),)
        by_row = {name: v for name, v in self._options.items() if np.shape(v)[:1] == rows}
        options = {name: v for name, v in self._options.items() if name not in by_row}
        cls = type(self.model)
        return Recipe(cls, cls.from_formula, self._fit, options, by_row)

    def at_maximum(self) -> Adapter:
        """If the model cannot be built again, a copy of the results holds the maximum."""
        if self.refittable or FitFlag.BELOW_MAXIMUM not in self.facts.flags:
            return super().at_maximum()
        params, cov = self._maximum, None
        if not self.robust:
            with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
                cov = np.linalg.inv(-copy.copy(self.model).hessian(params))
        twin = altered(self.results, params=params, normalized_cov_params=cov)
        vars(twin).pop("cov_params_default", None)
        return type(self)(twin)

    def _fit(self, model: Any, rows: Array) -> Any:
        if self._declared:
            model.measure = self._declared
        width = self.model.exog.shape[1]
        predictor = self.model.exog[rows] @ self.params[:width]
        slopes = np.linalg.lstsq(model.exog, predictor, rcond=None)[0]
        start = np.append(slopes, self.params[width:])
        # Find the maximum first, and fit only once: users' own fit methods often add to the names.
        unfitted = altered(self.results, model=model, params=start, normalized_cov_params=None)
        with np.errstate(all="ignore"):
            twin = type(self)(unfitted)
            best, converged = twin._maximum, twin.likelihood().optimum.converged
        options = {"disp": 0, "maxiter": 5000, **covariance_options(self.results, rows)}
        if converged:
            return _fit_with(model, best, method="bfgs", gtol=np.inf, **options)
        return _fit_with(model, start, method=self._settings["optimizer"], **options)

    @property
    def _settings(self) -> dict[str, Any]:
        return getattr(self.results, "mle_settings", {})

    @property
    def _is_bounded(self) -> bool:
        return bool(np.isfinite(_limits(self._settings.get("bounds"))).any())

    @property
    def _declared(self) -> Measure | None:
        measure = getattr(self.model, "measure", None)
        if isinstance(measure, str) and measure not in get_args(Measure):
            raise UnsupportedModelError(
                f"The model's measure is {measure!r}. Use one of {get_args(Measure)}."
            )
        return measure if isinstance(measure, str) else None  # type: ignore[return-value]

    @property
    def _has_loglikeobs(self) -> bool:
        own = type(self.model).loglikeobs is not GenericLikelihoodModel.loglikeobs
        return own or hasattr(self.model, "nloglikeobs")

    @cached_property
    def _by_row(self) -> bool:
        """Whether the model gives one log-likelihood for each single response."""
        if np.ndim(self.model.endog) > 1 or not self._has_loglikeobs:
            return False
        values = copy.copy(self.model).loglikeobs(self.params.copy())
        complete = bool(np.isclose(np.sum(values), self._stored_llf, rtol=SAME_RECORDED_LLF))
        return complete and np.size(values) == len(self.model.endog)

    @cached_property
    def _stored_llf(self) -> float:
        return float(self._function.evaluate(self.params[None])[0])

    @cached_property
    def _maximum(self) -> Array:
        """The user's parameters at the maximum nearest to the estimate."""
        return self.likelihood().params(self.likelihood().optimum.point[None])[0]

    @cached_property
    def _redundant(self) -> int:
        """How many collinear columns of exog the likelihood confirms to be without effect."""
        exog = self.model.exog
        if exog is None or exog.ndim != 2 or exog.shape[1] > len(self.params):
            return 0
        basis, width = standardise(np.asarray(exog, dtype=float)), exog.shape[1]
        if basis.rank == width:
            return 0
        unused = np.eye(width) - basis.to_user @ basis.from_user
        moved = self.params.copy()
        moved[:width] += unused @ (np.sqrt(np.arange(2, width + 2)) / (np.abs(exog).max(0) + 1e-8))
        return width - basis.rank if self._reproduces(self.model, moved) else 0

    @cached_property
    def _options(self) -> dict[str, Any] | None:
        """The constructor's arguments, if they rebuild the model with its columns reversed."""
        model = self.model
        if model.exog is None or self._is_bounded:
            return None
        names = {*inspect.signature(type(model)).parameters, *keyword_names(model)} - NOT_OPTIONS
        options = {name: vars(model)[name] for name in names if vars(model).get(name) is not None}
        width = model.exog.shape[1]
        params = np.append(self.params[:width][::-1], self.params[width:])
        for attempt in (options, {name: v for name, v in options.items() if np.any(v != 0)}):
            with suppress(TypeError, ValueError, LookupError, AttributeError):
                twin = type(model)(model.endog, model.exog[:, ::-1], **attempt)
                if self._reproduces(twin, params):
                    return attempt
        return None

    def _reproduces(self, model: Any, params: Array) -> bool:
        with np.errstate(all="ignore"):
            return abs(np.sum(copy.copy(model).loglike(params)) - self._stored_llf) < EQUAL_MAXIMA


def require_unconstrained(adapter: Adapter) -> None:
    """Refuse a fit that has a penalty, or that its optimiser held to constraints."""
    settings = getattr(adapter.results, "mle_settings", {})
    if is_penalised(adapter.model) or settings.get("constraints"):
        raise adapter.unsupported(
            "count of parameters for a penalised or constrained fit",
            "Fit without the penalty, or write the constraint into the likelihood.",
        )


def _fit_with(model: Any, start: Array, **options: Any) -> Any:
    """Fit with those of the `options` that the model's own ``fit`` takes."""
    accepted = inspect.signature(model.fit).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        options = {name: value for name, value in options.items() if name in accepted}
    return model.fit(start_params=start, **options)


def _limits(bounds: Any) -> tuple[Array, Array]:
    """The lower and upper limits in either of scipy's forms; NaN where there is none."""
    if hasattr(bounds, "lb"):
        return bounds.lb, bounds.ub
    low, high = np.array([(None, None)] if bounds is None else bounds, dtype=float).T
    return low, high
