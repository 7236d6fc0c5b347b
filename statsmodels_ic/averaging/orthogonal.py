"""The errors of predictions from nearly collinear columns, such as the powers of a year.

The covariance of their coefficients is then rounded too coarsely to give them. So each such model
predicts from orthogonal columns, for which a search or else a refit gives its estimates.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..adapters.core.orthogonal import is_nearly_collinear, orthogonal_refit
from ..bayes.null import null_columns
from ..priors import GPrior
from ..selection.scores import Weighed
from .pool import Member, Pool, SearchPool


def for_errors(pool: Pool) -> Pool:
    """The pool that gives the standard errors of predictions."""
    if pool.for_errors is None:
        found: Pool | None = pool
        if any(is_nearly_collinear(fitted.adapter) for fitted in pool.designs):
            found = pool.on_orthogonal_columns() if isinstance(pool, SearchPool) else None
        arguments = pool.ranking, pool.share, pool.given, pool.searched
        pool.for_errors = found or OrthogonalPool(*arguments)
    return pool.for_errors


class OrthogonalPool(Pool):
    """Its nearly collinear members have the estimates of their `FittedRows.basis`."""

    def _fit(self, name: Any, chosen: Weighed) -> Member:
        member, scoring = super()._fit(name, chosen), self.ranking.scoring
        adapter, design = member.fitted.adapter, member.fitted.design
        prior = scoring.parameter_prior
        is_invariant = isinstance(prior, GPrior) or not scoring.is_bayesian
        if not (is_invariant and is_nearly_collinear(adapter)):
            return member
        flat = null_columns(prior, design.terms, design.names).places
        refit, member.fitted.basis = orthogonal_refit(adapter, flat)
        if isinstance(prior, GPrior) and flat:
            prior = replace(prior, null=[refit.design().names[place] for place in flat])
        return member._replace(moments=self._moments(refit, prior))
