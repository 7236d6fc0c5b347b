"""The robust errors of a search's models: in batches where there is a formula, else by refits."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..adapters.core.dependence import SANDWICHES, Meat, RowDerivatives, Sandwich
from ..adapters.core.orthogonal import accurate_estimate, collinearity
from ..adapters.core.prediction import quadratic_forms
from ..adapters.core.regression import RegressionAdapter, score_products
from ..adapters.core.rows import FittedRows
from ..numerics import Array, blocks
from ..numerics.tolerances import SAME_SANDWICH
from ..report.progress import with_progress
from ..selection.scores import Weighed
from ..selection.scoring import PLAIN

if TYPE_CHECKING:
    from .pool import Member, SearchPool

SANDWICH_CELLS, LEAST_ROWS = 1 << 20, 8192
"""A batch holds so many scores, of models that count as having at least so many rows."""


class RobustErrors:
    """Those of the kind that the searched fit of a `pool` has."""

    def __init__(self, pool: SearchPool) -> None:
        self.pool = pool
        self._refits: dict[bytes, tuple[Array, float]] = {}

    @property
    def is_batched(self) -> bool:
        """Whether they need no refits."""
        return bool(self._sandwich or self._meat)

    def __call__(self, batch: Member) -> Member:
        """The `batch` with robust errors in place of its own."""
        adapter, df, places = self.pool.widest.adapter, batch.moments.df, self.pool.places
        if sandwich := self._sandwich:
            mean, classical = batch.moments[:2]
            if self.pool.ranking.scoring.is_bayesian:  # a sandwich is made at the ML estimate
                fitted = self.pool.ranking.space.moments(batch.chosen.models, PLAIN)
                assert fitted is not None
                mean, classical = fitted.mean[:, places], fitted.cov[:, places][..., places]
            held = batch.held & (classical.diagonal(0, 1, 2) != 0)  # unless a column is redundant
            cov = np.empty_like(batch.moments.cov)
            for part in blocks(len(df), max(len(sandwich.design), LEAST_ROWS), SANDWICH_CELLS):
                cov[part] = sandwich(adapter.row_derivatives(mean[part]), held[part])
        elif self._meat:
            cov = self._sandwiches(batch.chosen, self.pool.tails(batch.chosen), self._meat)
        else:
            refits = map(self._refit, batch.chosen.models, batch.held)
            found = with_progress(refits, len(df), "average", self.pool.ranking.space.progress)
            cov, df = map(np.array, zip(*found, strict=True))
        if getattr(adapter.results, "df_resid_inference", None):  # it counts the clusters
            df = np.full(len(df), self.pool.interval_df)
        return batch._replace(moments=batch.moments._replace(cov=cov, df=df))

    @cached_property
    def _sandwich(self) -> Any:
        """What gives batches their robust errors, if its formulas give the fit's own."""
        adapter = self.pool.widest.adapter
        if str(self.pool.robust).lower() not in SANDWICHES:
            return None
        params = np.asarray(adapter.results.params, dtype=float).reshape(1, -1)
        with suppress(np.linalg.LinAlgError, ValueError), np.errstate(all="ignore"):
            if adapter.row_derivatives(params):
                own = accurate_estimate(adapter)
                rows: Any = adapter.row_derivatives(own.mean)
                sandwich = _CentredSandwich(self.pool.widest, design := rows.design)
                cov = sandwich(rows, held := own.cov.diagonal(0, 1, 2) != 0)
                # Rounding spoils the variances of the fitted values long before the coefficients'.
                found, stated = (quadratic_forms(matrix, design) for matrix in (cov, own.cov))
                rounding = np.finfo(float).eps * collinearity(design[:, held[0]])
                error = SAME_SANDWICH + min(rounding, 0.01)
                return sandwich if abs(found - stated).max() <= error * stated.max() else None
        return None

    @cached_property
    def _meat(self) -> Meat | None:
        """That of a model with several predictors, if the search can give its sandwiches."""
        adapter, ranking = self.pool.widest.adapter, self.pool.ranking
        is_known = isinstance(adapter, RegressionAdapter) and adapter.has_own_sandwich
        is_batched = (
            is_known and ranking.space.moments(ranking.listed.models[:0], PLAIN) is not None
        )
        return adapter.meat() if is_batched else None

    def _sandwiches(self, chosen: Weighed, tails: Array, meat: Meat) -> Array:
        rows = len(self.pool.widest.model.endog)

        def products(likelihood: Any, points: Array, df: Array) -> tuple[Array, Array]:
            found = [score_products(likelihood, point, meat, rows) for point in points]
            return np.array(found), np.ones(len(points))

        own = self.pool.fetch(chosen, tails, products)
        sizes = self.pool.widest.adapter.params.size - np.sum(~own.held, axis=1)
        return own.moments.cov * meat.correction(rows, sizes[:, None, None])

    def _refit(self, model: Array, held: Array) -> tuple[Array, float]:
        """A model's covariance and df from its own fit. A formula may order that otherwise."""
        if (key := model.tobytes()) not in self._refits:
            full, refit = self.pool.widest.adapter, self.pool.ranking.space.adapter(model)
            places = [p for group in full.param_groups() for p in group.places if held[p]]
            own = [place for group in refit.param_groups() for place in group.places]
            if refit.main_design.formula is not None:
                own = [refit.param_names.index(full.param_names[place]) for place in places]
            moments, cov = accurate_estimate(refit), np.zeros((len(held), len(held)))
            cov[np.ix_(places, places)] = moments.cov[0][np.ix_(own, own)]
            self._refits[key] = cov, moments.df[0]
        return self._refits[key]


class _CentredSandwich(Sandwich):
    """It centres the columns that have no zeros, whose means may dwarf their spread."""

    def __init__(self, fitted: FittedRows, design: Array) -> None:
        self._to_user = np.eye(design.shape[1])
        for term in fitted.design.terms:
            if not term.factors:  # the intercept, which every sub-model holds
                constant = design[:, place := term.columns[0]]
                means = constant @ design / (constant @ constant) * design.all(axis=0)
                means[place] = 0.0
                self._to_user[place] -= means
                design = design - np.outer(constant, means)
        super().__init__(fitted.adapter, design)

    def __call__(self, rows: RowDerivatives, held: Array) -> Array:
        cov = super().__call__(rows, held)
        return self._to_user @ (cov + cov.swapaxes(1, 2)) @ (self._to_user.T / 2)
