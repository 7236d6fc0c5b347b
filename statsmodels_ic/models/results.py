"""A fitted generalised linear mixed model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from statsmodels.base import wrapper
from statsmodels.base.model import LikelihoodModelResults, LikelihoodResultsWrapper
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from .. import information
from .._compat import label_attributes
from ..data.model_data import require_data
from ..likelihoods.mixed.likelihood import MixedLikelihood
from ..numerics import Array
from ..numerics.linalg import block_diagonal
from ..registry import adapter_for

if TYPE_CHECKING:
    from .glmm import GLMM

LAZY = (
    "cov_params_default",
    "random_effects",
    "notes",
    "rsquared_marginal",
    "rsquared_conditional",
)
"""What is computed on first use, and so before the data are removed."""


class GLMMResults(LikelihoodModelResults):
    """What `GLMM.fit` returns.

    Attributes
    ----------
    params, fe_params : Series
        The fixed effects. ``bse``, ``conf_int()``, ``cov_params()`` and the tests are theirs, from
        the observed information of all parameters.
    llf, aic, bic : float
    cov_re : dict of DataFrame
        For each grouping factor, the covariance of its effects on the scale of the link.
    scale : float
        The residual variance, or the gamma family's dispersion. 1 for counts.
    alpha : float or None
        The negative binomial's, if it was estimated.
    converged : bool
    n_quad : int
    """

    __module__ = "statsmodels_ic"
    cov_type = "nonrobust"
    method = "ML"
    failure = (
        "The fit did not converge to a maximum. A variance may grow without bound, as it does if "
        "the groups predict the response perfectly; or the link may let a mean reach the edge of "
        "its range. Simplify the random effects, use the usual link, or raise maxiter=."
    )

    def __init__(self, model: GLMM, likelihood: MixedLikelihood, n_quad: int) -> None:
        self.model, self.likelihood, self.n_quad, self.use_t = model, likelihood, n_quad, False
        maximum, size = likelihood.maximum, len(likelihood.coefficients.names)
        values = likelihood.params(maximum.point[None])[0]
        self.params = self.fe_params = values[:size]
        self._llf, self.converged = float(maximum.value), bool(maximum.converged)
        self.scale = float(values[-1]) if model.glm_data.family.has_scale else 1.0
        self.alpha = float(values[-1]) if model.overdispersed else None
        self.nobs, self.k, self._point = model.glm_data.n, len(maximum.point), maximum.point
        self.df_model = likelihood.coefficients.size - likelihood.coefficients.intercepts
        self.df_resid = self.nobs - self.k
        self._cache: dict[str, Any] = {}
        unit, roots = self.scale if model.is_linear else 1.0, likelihood.roots(self._point)
        matrices = (unit * own.matrices(part) for own, part in likelihood.covariances.shares(roots))
        self._cov_terms = [
            block_diagonal(*(next(matrices) for _ in term.sets)) for term in model.random_terms
        ]

    @cached_property
    def likelihood(self) -> MixedLikelihood:
        """It is left out of a pickle, and built again."""
        require_data(self.model)
        likelihood = self.model.likelihood(self.n_quad)
        likelihood.known_roots = likelihood.roots(self._point)
        return likelihood

    @property
    def llf(self) -> float:
        return self._llf

    @property
    def aic(self) -> float:
        return float(information.aic(self.llf, self.k, self.nobs))

    @property
    def bic(self) -> float:
        return float(information.bic(self.llf, self.k, self.nobs))

    @cached_property
    def cov_params_default(self) -> Array:
        return self.likelihood.coefficient_cov

    @property
    def normalized_cov_params(self) -> Array:
        return self.cov_params_default / self.scale

    @property
    def cov_re(self) -> dict[str, pd.DataFrame]:
        frames = {}
        for group, parts in self._by_group(self._cov_terms).items():
            names = [
                n for term in self.model.random_terms if term.group == group for n in term.names
            ]
            frames[group] = pd.DataFrame(block_diagonal(*parts), names, names)
        return frames

    @property
    def variance_components(self) -> pd.DataFrame:
        """Each random effect's ``variance`` and ``sd``, by grouping factor."""
        covs = self.cov_re
        labels = [(group, name) for group, cov in covs.items() for name in cov.index]
        index = pd.MultiIndex.from_tuples(labels, names=["group", "effect"])
        values = np.array([variance for cov in covs.values() for variance in np.diag(cov)])
        return pd.DataFrame({"variance": values, "sd": np.sqrt(values)}, index)

    @cached_property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping factor, the most probable effects of each level, given the data."""
        grouped = self._by_group(self._effects_by_term)
        return {group: pd.concat(frames, axis=1) for group, frames in grouped.items()}

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What is special about the maximum, such as a variance of zero."""
        return tuple(self.likelihood.notes())

    @cached_property
    def _variance_shares(self) -> Array:
        return self.likelihood.variance_shares()

    @property
    def rsquared_marginal(self) -> float:
        """The share of the variance, on the scale of the link, due to the fixed effects."""
        return float(self._variance_shares[0])

    @property
    def rsquared_conditional(self) -> float:
        """The share due to the fixed and the random effects."""
        return float(self._variance_shares[1])

    @property
    def fittedvalues(self) -> Array:
        """The mean of each row, with the effects of its own groups."""
        return np.asarray(self.predict(group="known"))

    @property
    def resid(self) -> Array:
        """The response less `fittedvalues`."""
        return self.model.endog - self.fittedvalues

    @property
    def resid_pearson(self) -> Array:
        """`resid` over its standard deviation given the random effects, at scale 1."""
        model, mean = self.model, self.fittedvalues
        variance = model.family.variance(mean) + (self.alpha or 0.0) * mean**2
        return (model.endog - mean) * np.sqrt(model.var_weights * model.n_trials / variance)

    def predict(
        self,
        exog: Any = None,
        group: str = "typical",
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
    ) -> pd.Series:
        """Predict the fitted rows, or new ones. The name of the result says what it is.

        Parameters
        ----------
        exog : DataFrame, optional
            New rows; for a model from arrays, rows of its design.
        group : {"typical", "population", "known"}
            ``"typical"`` sets the random effects to zero. ``"population"`` averages the mean over
            their distribution. ``"known"`` uses the effects of each row's own groups, which must
            be among those fitted.
        which : {"mean", "linear"}
            The mean response, or the linear predictor.
        offset, exposure : array_like or str, optional
            For new rows, if the model has them and no column of `exog` gives them.

        Returns
        -------
        Series
        """
        adapter: Any = adapter_for(self)
        return adapter.predict_groups(exog, group, which, {"offset": offset, "exposure": exposure})

    def summary(self, alpha: float = 0.05) -> Summary:
        """Tables of the fit, the fixed effects and the random effects, with any notes."""
        model, summary = self.model, Summary()
        family = "NegativeBinomial" if self.alpha is not None else type(model.family).__name__
        method = "ML" if self.n_quad == 1 else f"ML, {self.n_quad} nodes"
        left = {
            "Dep. Variable:": str(model.endog_names),
            "Family:": family,
            "Link:": type(model.family.link).__name__,
            "Method:": method,
            "Converged:": str(self.converged),
        }
        right = {
            "No. Observations:": f"{self.nobs:.0f}",
            "No. Parameters:": str(self.k),
            "Log-Likelihood:": f"{self.llf:.3f}",
            "AICc:": f"{float(information.aicc(self.llf, self.k, self.nobs)):.3f}",
            "Scale:" if self.alpha is None else "Alpha:": f"{self.alpha or self.scale:.5g}",
        }
        sides = ([(name, [value]) for name, value in side.items()] for side in (left, right))
        title = "Generalized Linear Mixed Model Results"
        summary.add_table_2cols(self, title, *sides, yname="y", xname=model.exog_names)
        summary.add_table_params(self, xname=model.exog_names, alpha=alpha, use_t=False)
        if rows := list(self._variance_rows()):
            headers = ["Group", "Levels", "Effect", "Variance", "Std. Dev.", "Correlations"]
            summary.tables.append(SimpleTable(rows, headers, title="Random Effects"))
        if self.notes:
            summary.add_extra_txt([f"Note: {note}." for note in self.notes])
        return summary

    def remove_data(self) -> None:
        """Drop the arrays that have a value for each row, and keep the estimates."""
        for name in LAZY:
            getattr(self, name)
        self.__dict__.pop("likelihood", None)
        state, self.model = self.model.__getstate__(False), object.__new__(type(self.model))
        self.model.__setstate__(state)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "likelihood"}

    @cached_property
    def _effects_by_term(self) -> list[pd.DataFrame]:
        found, frames = iter(self.likelihood.user_effects()), []
        for term, own in zip(self.model.random_terms, self.model.entering_terms, strict=True):
            frame = pd.DataFrame(np.hstack([next(found) for _ in own.sets]), own.levels, own.names)
            frames.append(frame.reindex(term.levels, fill_value=0.0))
        return frames

    def _by_group(self, by_term: Sequence[Any]) -> dict[str, list[Any]]:
        grouped: dict[str, list[Any]] = {}
        for term, value in zip(self.model.random_terms, by_term, strict=True):
            grouped.setdefault(term.group, []).append(value)
        return grouped

    def _variance_rows(self) -> Iterator[list[str]]:
        for term, cov in zip(self.model.random_terms, self._cov_terms, strict=True):
            sds = np.sqrt(cov.diagonal())
            correlations = cov / np.where(products := np.outer(sds, sds), products, np.nan)
            for place, (name, sd) in enumerate(zip(term.names, sds, strict=True)):
                group = ["", ""] if place else [term.group, str(len(term.levels))]
                earlier = (f"{r:.3f}" for r in correlations[place, : place * term.bar.correlated])
                yield [*group, name, f"{sd**2:.5g}", f"{sd:.5g}", " ".join(earlier)]


class GLMMResultsWrapper(LikelihoodResultsWrapper):
    """Gives the results the labels of the user's data."""

    __module__ = "statsmodels_ic"


label_attributes(
    GLMMResultsWrapper,
    {"fe_params": "columns"} | dict.fromkeys(["fittedvalues", "resid", "resid_pearson"], "rows"),
)
wrapper.populate_wrapper(GLMMResultsWrapper, GLMMResults)
