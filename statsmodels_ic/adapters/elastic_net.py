"""Lasso, ridge and elastic net fits, whose results do not record their penalty."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from statsmodels.base.elastic_net import RegularizedResults
from statsmodels.discrete.conditional_models import ConditionalLogit, ConditionalPoisson
from statsmodels.duration.hazard_regression import PHReg, PHRegResults
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults
from statsmodels.regression.linear_model import GLS, OLS, WLS, OLSResults

from ..errors import not_at_maximum
from ..likelihoods.basis import standardise
from ..numerics import Array
from ..numerics.tolerances import EXACT_SCORE_SLACK, SCORE_SLACK
from ..registry import adapts
from .penalised import LASSO, PenalisedAdapter, effective_df, not_converged

RIDGE = "ridge: k is the effective degrees of freedom"


class Penalty(NamedTuple):
    """A note that names the penalty, and its curvature at each non-zero coefficient."""

    note: str
    ridge: Array | None = None


class Pulls(NamedTuple):
    """How hard the penalty pulls each non-zero coefficient towards zero.

    Attributes
    ----------
    size, pull : ndarray
        The coefficients' absolute values, and their scores away from zero.
    slack : ndarray
        How far each pull may miss.
    felt : ndarray
        Which pulls are more than rounding.
    """

    size: Array
    pull: Array
    slack: Array
    felt: Array

    def weights(self, *columns: Array) -> Array | None:
        """The positive weights with which `columns` give the felt pulls, if there are any."""
        design = (np.column_stack(columns) / self.slack[:, None])[self.felt]
        target = (self.pull / self.slack)[self.felt]
        weights = np.linalg.lstsq(design, target, rcond=None)[0]
        fits = (weights > 0).all() and (np.abs(design @ weights - target) <= 1).all()
        return weights if fits else None

    def ridge(self, with_lasso: bool) -> Array | None:
        """The curvature of the one penalty that gives these pulls, if there is such a penalty."""
        columns = [self.size, np.ones_like(self.size)][: 1 + with_lasso]
        weights = self.weights(*columns)
        if weights is None:
            return None
        penalised = np.abs(self.pull - weights @ columns) <= np.abs(self.pull)
        return weights[0] * penalised


@adapts(RegularizedResults, OLSResults, GLMResults, PHRegResults)
class ElasticNetAdapter(PenalisedAdapter):
    """``fit_regularized`` of linear models, GLMs, Cox and conditional models.

    At the estimate, the score of a non-zero coefficient b balances the penalty's pull,
    ``lasso + ridge * |b|``. So the scores tell which penalty was used.
    """

    models = (OLS, WLS, GLS, GLM, PHReg, ConditionalLogit, ConditionalPoisson)

    @classmethod
    def accepts(cls, results: Any) -> bool:
        regularized = isinstance(results, RegularizedResults) or vars(results).get("regularized")
        return bool(regularized) and cls.knows_model(results)

    @property
    def k(self) -> float:
        ridge = self._penalty.ridge
        return (self._rank if ridge is None else self._df(ridge)) + (self.point.scale is not None)

    @property
    def notes(self) -> tuple[str, ...]:
        return (self._penalty.note,)

    @cached_property
    def _penalty(self) -> Penalty:
        pulls = self._pulls
        if not pulls.felt.any():
            return Penalty("k counts the non-zero coefficients")
        if not isinstance(self.results, RegularizedResults):  # refit=True leaves no pull
            raise not_at_maximum()

        count = pulls.felt.sum()
        if count > 1 and pulls.weights(np.ones_like(pulls.size)) is not None:
            return Penalty(LASSO)
        if self._may_be_direct and type(self.model) in (OLS, GLM):  # nothing else lacks the flag
            if type(self.model) is GLM and (pulls.pull[pulls.felt] < 0).any():
                raise not_converged()
            ridge = pulls.ridge(with_lasso=False)
            return Penalty(RIDGE, pulls.pull.clip(0) / pulls.size if ridge is None else ridge)
        dense = self.params.all()
        if count > 1 and dense and self._is_credible(ridge := pulls.ridge(with_lasso=False)):
            return Penalty(RIDGE, ridge)
        if count > 2 and self._is_credible(ridge := pulls.ridge(with_lasso=True)):
            return Penalty("elastic net: k is the effective degrees of freedom", ridge)
        unsettled = "; its optimiser did not converge" if self._converged is False else ""
        return Penalty(f"taken for a lasso: k counts the non-zero coefficients{unsettled}")

    @cached_property
    def _pulls(self) -> Pulls:
        active, point = self.params != 0, self.point
        is_solved = self._may_be_direct and isinstance(self.model, WLS | GLS)
        share = EXACT_SCORE_SLACK if is_solved else SCORE_SLACK
        pull = (point.score * np.sign(self.params))[active]
        noise = share * np.sqrt(point.information.diagonal()[active] * (point.scale or 1.0))
        slack = noise + share * np.abs(pull)
        return Pulls(np.abs(self.params[active]), pull, slack, np.abs(pull) > noise)

    @property
    def _converged(self) -> bool | None:
        """Coordinate descent reports this, except through WLS and GLS."""
        return getattr(self.results, "converged", None)

    @property
    def _may_be_direct(self) -> bool:
        """Whether this may be a pure ridge, which statsmodels solves without coordinate descent."""
        return self._converged is None and bool(self.params.all())

    def _is_credible(self, ridge: Array | None) -> bool:
        """A lasso that has not quite converged can seem to have a slight ridge."""
        settled = self._converged or self._may_be_direct
        return ridge is not None and (bool(settled) or self._df(ridge) < self._rank - 0.05)

    @cached_property
    def _rank(self) -> int:
        return standardise(np.asarray(self.model.exog[:, self.params != 0], dtype=float)).rank

    def _df(self, ridge: Array) -> float:
        active = self.params != 0
        return effective_df(self.point.information[np.ix_(active, active)], np.diag(ridge))
