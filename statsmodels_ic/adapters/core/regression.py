"""The adapter of every `RegressionLikelihood`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..._compat import altered
from ...data.evaluation import with_a_column
from ...data.glm_data import offset_options, total_offset
from ...errors import DegenerateFitError, not_at_maximum
from ...flags import FitFlag
from ...likelihoods.base import supremum_note
from ...likelihoods.regression import RegressionLikelihood
from ...numerics import Array
from ...numerics.arrays import require_finite
from ...numerics.newton import Optimum
from ...numerics.tolerances import LLF_TOLERANCE, RIDGE, UNCONVERGED_GRADIENT
from ...registry import adapter_for, unwrap
from .base import Adapter
from .convergence import (
    claims_convergence,
    gives_recorded_llf,
    llf_gap_notes,
    may_be_finished,
    was_cut_short,
)
from .dependence import SANDWICHES, Meat
from .estimates import Moments, inverse_information, observed_information
from .refit import Recipe, covariance_options, refusing_singular, unfitted
from .rows import FittedRows, redundant_places

AT_INFINITY = FitFlag.SEPARATED | FitFlag.BOUNDARY


class RegressionAdapter(Adapter):
    """Recomputes the likelihood from the data, and verifies or finishes the optimiser's work.

    Attributes
    ----------
    describe : callable
        Makes the likelihood of a model, fitted or not.
    second_option : str or None
        The row option that holds the columns of `second_part`.
    needs_column : bool
        As in `Recipe`.
    """

    describe: ClassVar[Callable[..., Any]]
    second_option: ClassVar[str | None] = None
    needs_column: ClassVar[bool] = True
    _start: Array | None = None
    _second_columns: list[int] | None = None

    @property
    def llf(self) -> float:
        return self.optimum.value

    @property
    def k(self) -> float:
        return len(self.optimum.point)

    @property
    def notes(self) -> tuple[str, ...]:
        likelihood, optimum = self.regression, self.optimum
        causes = [block.remark for block, at in likelihood.block_slices if optimum.is_flat(at)]
        notes = [*likelihood.separation_notes()]
        notes += [supremum_note(cause) for cause in causes if cause]
        return (*notes, *llf_gap_notes(self.llf_gap), *likelihood.remarks(optimum.point))

    @property
    def llf_gap(self) -> float:
        return self.likelihood().llf_gap

    @property
    def flags(self) -> FitFlag:
        return super().flags | self.optimum.flags & AT_INFINITY

    @property
    def gave_up(self) -> bool:
        stopped = not claims_convergence(self.results, unknown=True)
        return stopped and self.llf_gap > LLF_TOLERANCE and not self.optimum.flat.size

    def check(self) -> None:
        super().check()
        require_finite(total_offset(self.model), "offset or exposure")
        if self.second_option:
            require_finite(getattr(self.model, self.second_option), self.second_option)

    # The maximum

    def gives_recorded_objective(self) -> bool:
        return gives_recorded_llf(self.results)

    def likelihood(self) -> RegressionLikelihood:
        return self._verified

    def unverified_likelihood(self) -> RegressionLikelihood:
        return self.regression

    @cached_property
    def regression(self) -> Any:
        """The model's likelihood, whatever the estimate."""
        self.check_once()
        with np.errstate(all="ignore"):
            likelihood = type(self).describe(self.model)
            if np.isfinite(self.params).all():
                likelihood.stored_point = likelihood.to_point(self.params)
        return likelihood

    @property
    def optimum(self) -> Optimum:
        """The maximum at which the fit is scored."""
        return self._verified.optimum

    @cached_property
    def _verified(self) -> RegressionLikelihood:
        likelihood = self.regression
        if not np.isfinite(self.params).all():
            raise DegenerateFitError(
                "The fit did not converge: its estimate is not finite, as happens on separated "
                "data. Refit it with another method, such as a GLM's default or 'bfgs'."
            )
        with np.errstate(all="ignore"):
            self.require_maximum(likelihood)
        return likelihood

    def require_optimum(self, likelihood: Any) -> None:
        """Refuse a likelihood whose maximum is not found, or cannot be scored."""
        likelihood.remarks(likelihood.optimum.point)
        if not likelihood.optimum.converged:
            raise not_at_maximum()

    def require_maximum(self, likelihood: Any) -> None:
        """Refuse a fit that the user cut short, or whose data no longer give its estimate."""
        self.require_optimum(likelihood)
        if likelihood.llf_gap > LLF_TOLERANCE:
            # Near a maximum at infinity, statsmodels' llf is too rough to show an edit of the data.
            unreachable = likelihood.optimum.flat.size and not was_cut_short(self.results)
            if not (unreachable or may_be_finished(self.results)):
                raise not_at_maximum(likelihood.llf_gap)

    # Refits

    def recipe(self) -> Recipe:
        from_formula = None if self.second_option else type(self.model).from_formula
        options = self.options(), self.row_options()
        return Recipe(self.build, from_formula, self.fit_new, *options, self.needs_column)

    def build(self, endog: Any, exog: Any, **options: Any) -> Any:
        """A new model of the same class."""
        if self._second_columns is not None and (name := self.second_option) in options:
            options[name] = with_a_column(options[name].iloc[:, self._second_columns])
        return type(self.model)(endog, exog, **options)

    def with_parts(self, first: list[int], second: list[int]) -> Adapter:
        return altered(self, _second_columns=second)

    def row_options(self) -> dict[str, Any]:
        offsets = offset_options(self.model)
        return {name: offsets.get(name, getattr(self.model, name, None)) for name in self.by_row}

    def starting_at(self, params: Array) -> Adapter:
        return altered(self, _start=params if np.isfinite(params).all() else None)

    def sub_likelihood(self, columns: Sequence[int]) -> Any:
        with refusing_singular(self), np.errstate(all="ignore"):
            self.require_optimum(likelihood := self.read_new(unfitted(self, columns)))
        return likelihood

    def read_new(self, model: Any) -> Any:
        """The likelihood of a model like this one, which is not fitted."""
        likelihood, starts = type(self).describe(model), []
        # Where there may be several maxima, the stored estimate is a second start.
        same = likelihood.blocks and _names(likelihood) == _names(self.regression)
        if same and np.isfinite(self.params).all():
            starts.append(self.params)
        if self._start is not None and len(self._start) == len(_names(likelihood)):
            starts.append(np.empty(len(self._start)))
            starts[-1][likelihood.order] = self._start
        likelihood.further_starts = list(map(likelihood.to_point, starts))
        return likelihood

    def fit_new(self, model: Any, rows: Array) -> Any:
        """Find the maximum here, since statsmodels' optimisers often stop short of it."""
        with np.errstate(all="ignore"):
            optimum = (likelihood := self.read_new(model)).optimum
            tolerance = np.inf if optimum.converged else UNCONVERGED_GRADIENT
            options = {"method": "bfgs", "maxiter": 200, "gtol": tolerance, "disp": 0}
            return self.fit_from(model, likelihood.to_params(optimum.point), rows, **options)

    def fit_from(self, model: Any, start: Array, rows: Array, **options: Any) -> Any:
        """Let statsmodels fit a new `model` on these `rows` of the old one, from `start`."""
        robust = covariance_options(self.results, rows)
        try:
            return model.fit(start_params=start, **options, **robust)
        except (np.linalg.LinAlgError, ArithmeticError):
            if not self.has_own_sandwich:
                raise
        results = unwrap(fit := model.fit(start_params=start, **options))
        results.cov_type, results.cov_kwds = (
            robust["cov_type"],
            self.results.cov_kwds | robust["cov_kwds"],
        )
        results.cov_params_default = np.full((len(start), len(start)), np.nan)  # and not classical
        results.df_resid_inference = getattr(self.results, "df_resid_inference", None)
        return fit

    # Averages

    @property
    def has_singular_hessian(self) -> bool:
        """Whether statsmodels inverted one, so that rounding spoils all its errors."""
        return self.has_redundant_params

    def estimate(self, c_hat: float | None = None) -> Moments:
        """Redundant columns get coefficients of 0, and the others those of a refit without them."""
        null = FittedRows(self).unidentified if self.has_singular_hessian else None
        if null is not None and null.shape[1] < len(null):
            redundant = redundant_places(null)
            groups = (group for group in self.param_groups() if group.matrix is None)
            pairs = (pair for g in groups for pair in zip(g.term.columns, g.places, strict=False))
            zeros = [place for column, place in pairs if column in redundant]
            embed = np.delete(np.eye(len(self.param_names)), zeros, axis=1)
            with suppress(ValueError):  # it cannot be refitted
                refit = self.refit(columns=np.delete(range(len(null)), redundant).tolist())
                own = adapter_for(refit).estimate(c_hat)
                return own._replace(mean=own.mean @ embed.T, cov=embed @ own.cov @ embed.T)
        return super().estimate(c_hat)

    @property
    def has_own_sandwich(self) -> bool:
        """Whether robust errors come from the likelihood's own derivatives.

        Most of statsmodels' are differences with fixed steps, which large units spoil.
        """
        return str(self.robust).lower() in SANDWICHES

    def covariance(self) -> Array | None:
        """None where the likelihood's own curvature stands in, as that is right in any units."""
        if self.has_own_sandwich:
            places = self.places_among((likelihood := self.likelihood()).names)
            meat, rows = self.meat(), len(self.model.endog)
            middle = score_products(likelihood, likelihood.optimum.point, meat, rows)
            middle *= meat.correction(rows, self.params.size)
            return inverse_information(likelihood, middle)[np.ix_(places, places)]
        is_observed = self.information_rule is observed_information and not self.robust
        is_spoilt = self.second_option and self.has_singular_hessian
        is_doubted = is_spoilt or (is_observed and not self.has_scale)
        return None if is_doubted else super().covariance()


def score_products(likelihood: Any, point: Array, meat: Meat, rows: int) -> Array:
    """The `meat` in working parameters. A ridge keeps the variance of one on its boundary vast."""
    return meat.of(likelihood.row_scores(point, rows)) + RIDGE * np.eye(len(point))


def model_arrays(model: Any) -> tuple[Array, Array, Array]:
    """A model's response, design and total offset."""
    return as_floats(model.endog), as_floats(model.exog), total_offset(model)


def exog_names(model: Any) -> list[str]:
    """What statsmodels calls a model's parameters."""
    return [str(name) for name in model.exog_names]


def as_floats(values: Any) -> Array:
    """An array of floats, without a copy if it is one."""
    return np.asarray(values, dtype=float)


def _names(likelihood: RegressionLikelihood) -> list[str]:
    others = (name for block in likelihood.blocks for name in block.param_names)
    return [*likelihood.coefficients.names, *others]
