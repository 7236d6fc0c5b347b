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

from ...numerics import Array
from ...registry import adapts
from ..core.base import not_at_maximum
from ..core.basis import standardise
from .base import PenalisedAdapter, effective_df, not_converged

SLACK = 1e-3
"""How far a score may miss, relative to its own size and to its standard deviation."""


class Penalty(NamedTuple):
    """A note that names the penalty, and its curvature at each non-zero coefficient."""

    note: str
    ridge: Array | None = None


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
        active, point, ridge = self.params != 0, self.point, self._penalty.ridge
        if ridge is None:
            df: float = standardise(np.asarray(self.model.exog[:, active], dtype=float)).rank
        else:
            df = effective_df(point.information[np.ix_(active, active)], np.diag(ridge))
        return df + (point.scale is not None)

    @property
    def notes(self) -> tuple[str, ...]:
        return (self._penalty.note,)

    def check(self) -> None:
        super().check()
        if type(self.model) is OLS and np.any(getattr(self.model, "offset", 0)):
            raise self.unsupported(
                "likelihood of a regularized fit with an offset",
                "statsmodels uses it under some penalties only. Use a Gaussian GLM.",
            )

    @cached_property
    def _penalty(self) -> Penalty:
        active, point = self.params != 0, self.point
        size, pull = np.abs(self.params[active]), (point.score * np.sign(self.params))[active]
        noise = SLACK * np.sqrt(point.information.diagonal()[active] * (point.scale or 1.0))
        pulled, slack = np.abs(pull) > noise, noise + SLACK * np.abs(pull)
        if not pulled.any():
            return Penalty("k counts the non-zero coefficients")
        if not isinstance(self.results, RegularizedResults):  # refit=True leaves no pull
            raise not_at_maximum()

        def line(*columns: Array) -> Array | None:
            """The non-negative weights with which `columns` give the pull, if there are any."""
            design = np.column_stack(columns)[pulled] / slack[pulled, None]
            target = (pull / slack)[pulled]
            weights = np.linalg.lstsq(design, target, rcond=None)[0]
            fits = (weights > 0).all() and (np.abs(design @ weights - target) <= 1).all()
            return weights if fits else None

        def shrunk(name: str, lasso: float, ridge: float) -> Penalty:
            penalised = np.abs(pull - lasso - ridge * size) <= np.abs(pull)
            return Penalty(f"{name}: k is the effective degrees of freedom", ridge * penalised)

        # Only coordinate descent, which pure ridge does not use, reports its convergence.
        converged, ones = getattr(self.results, "converged", None), np.ones_like(size)
        sparse, points = converged is not None or not active.all(), pulled.sum()
        assumed = Penalty("taken for a lasso: k counts the non-zero coefficients")
        if line(ones) is not None and points > 1:
            return Penalty("lasso: k counts the non-zero coefficients")
        if line(ones) is not None and sparse and converged is not False:
            return assumed
        ridge = line(size)
        if ridge is not None and not sparse and (points > 1 or type(self.model) in (OLS, GLM)):
            return shrunk("ridge", 0.0, ridge[0])
        both = line(ones, size)
        if both is not None and points > 2:
            return shrunk("elastic net", *both)
        if both is None and converged and (pull[pulled] > 0).all():  # one alpha for each column
            return assumed
        raise self._unknown(converged)

    def _unknown(self, converged: bool | None) -> Exception:
        if converged is False:
            return not_converged()
        return self.unsupported(
            "count of degrees of freedom for this regularized fit",
            "The result does not record its penalty, and its estimate does not reveal one: it may "
            "not have converged, or alpha differs between columns, or too few coefficients are "
            "non-zero to tell a lasso from an elastic net. Raise maxiter, use one alpha with "
            "L1_wt=1, or pass refit=True.",
        )
