"""Generalised linear mixed models, fitted by maximum likelihood."""

from __future__ import annotations

import copy
import importlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import Model
from statsmodels.genmod import families

from .._compat import two_column_response
from ..data.evaluation import from_matrices
from ..data.formula import caller
from ..data.frames import as_numbers, per_row, to_pandas
from ..data.glm_data import GLMData, offset_options, total_offset
from ..data.model_data import ModelData
from ..data.syntax import Bar
from ..errors import DegenerateFitError, ICError, ICWarning, UnsupportedModelError
from ..likelihoods.links import CAUCHY
from ..likelihoods.mixed.laplace import MAX_NODES, LaplaceLikelihood
from ..likelihoods.mixed.likelihood import MixedLikelihood
from ..likelihoods.mixed.linear import LinearMixedLikelihood
from ..report.options import is_whole
from .random_terms import INTERCEPT, RandomTerm, build_columns, complete_rows, evaluate
from .results import GLMMResults, GLMMResultsWrapper

FAMILIES = {
    "gaussian": families.Gaussian,
    "binomial": families.Binomial,
    "poisson": families.Poisson,
    "negativebinomial": families.Poisson,  # with an alpha of its own
    "gamma": partial(families.Gamma, families.links.Log()),
}
FAMILY_CLASSES = (
    *(families.Gaussian, families.Binomial, families.Poisson, families.NegativeBinomial),
    *(families.Gamma, families.InverseGaussian),
)
ROW_OPTIONS = ("offset", "exposure", "var_weights")


@two_column_response
class GLMM(Model):
    """A generalised linear model with normal random effects.

    Build one with `from_formula`. From arrays it has random intercepts alone.

    Parameters
    ----------
    endog : array_like
        The response. Binomial data may have two columns: successes and failures.
    exog : array_like
        The fixed effects' columns, with any constant.
    groups : array_like
        Each row's group. With several columns, each has a random intercept.
    family : str or statsmodels family
        ``"gaussian"``, ``"binomial"``, ``"poisson"``, ``"negativebinomial"`` (whose alpha is
        estimated), ``"gamma"`` (with the log link), or a family with its link.
    offset, exposure, var_weights : array_like, optional
        As in ``GLM``.

    Examples
    --------
    >>> fit = GLMM.from_formula("ticks ~ year + (1 | brood)", data, family="poisson").fit()
    """

    __module__ = "statsmodels_ic"
    reads_bars = True
    formula_names: Mapping[str, Any] = {}
    endog: Any
    exog: Any

    def __init__(
        self,
        endog: Any,
        exog: Any,
        groups: Any,
        family: Any = "gaussian",
        offset: Any = None,
        exposure: Any = None,
        var_weights: Any = None,
    ) -> None:
        super().__init__(to_pandas(endog), to_pandas(exog), hasconst=False)
        self.given_family, self.family = family, _read_family(family)
        self.overdispersed = isinstance(family, str) and family.lower() == "negativebinomial"
        self.endog, size = as_numbers(self.endog, "endog"), len(self.endog)
        self.exog = as_numbers(self.exog, "exog")
        self.freq_weights = self.n_trials = np.ones(size)
        if self.endog.shape[1:] == (2,) and isinstance(self.family, families.Binomial):
            self.n_trials = self.endog.sum(axis=1)
            self.endog = self.endog[:, 0] / np.where(self.n_trials == 0, 1, self.n_trials)
        if self.endog.ndim != 1:
            raise ICError(
                f"The response has {self.endog.shape[1]} columns. Make it one numeric column; only "
                "family='binomial' takes two, for successes and failures."
            )
        self.offset = _per_row(offset, "offset", size)
        self.var_weights = _per_row(var_weights, "var_weights", size, np.ones(size))
        self.exposure = _per_row(exposure, "exposure", size)
        if self.exposure is not None:
            if not isinstance(self.family.link, families.links.Log) or (self.exposure <= 0).any():
                raise ICError("exposure= needs the log link and positive values. Or use offset=.")
            self.exposure = np.log(self.exposure)  # as in GLM
        self.random_terms = _read_groups(groups, size)
        self._check()

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        *,
        family: Any = "gaussian",
        missing: str = "drop",
        eval_env: Any = None,
        **options: Any,
    ) -> GLMM:
        """Build the model from a formula with bars, such as ``"y ~ x + (1 | site)"``.

        Parameters
        ----------
        formula : str
            The bars are ``(1 | g)``, ``(x | g)``, ``(0 + x | g)``, ``(x || g)``, ``(1 | a/b)``
            and ``(1 | a:b)``. There may be several, crossed or nested.
        data : DataFrame
        subset : array_like, optional
            The labels of the rows to use, or a mask.
        family : str or statsmodels family
        missing : {"drop", "raise"}
            What to do with incomplete rows.
        eval_env : mapping, optional
            The names that the formula may use. By default the caller's.
        **options
            ``offset``, ``exposure`` and ``var_weights``: values, or the name of a column.
        """
        if unknown := [name for name in options if name not in ROW_OPTIONS]:
            raise ICError(
                f"GLMM takes no {unknown[0]}=. Its options are family, {', '.join(ROW_OPTIONS)}, "
                "subset and missing; bars in the formula give the groups and random effects."
            )
        source = complete_rows(formula, data, subset, eval_env, missing, options)
        return cls.on_rows(formula, source, family=family, **{**options, **source.values})

    @classmethod
    def on_rows(
        cls, formula: str, source: ModelData, known: Sequence[RandomTerm] = (), **options: Any
    ) -> GLMM:
        """The model of a formula on complete rows, for which some random terms may be `known`."""
        fixed, terms = evaluate(formula, source, known)
        model = from_matrices(fixed, cls, partial(cls, groups=terms, **options))
        model.formula_names = dict(source.names)
        return model

    def fit(self, n_quad: int = 1, maxiter: int = 100, **options: Any) -> GLMMResultsWrapper:
        """Find the maximum of the likelihood.

        Parameters
        ----------
        n_quad : int
            The nodes of adaptive Gauss-Hermite quadrature, for a model with one scalar random
            effect. 1 is Laplace's approximation. A Gaussian model is exact with any number.
        maxiter : int
            The most Newton steps from each start.

        Returns
        -------
        GLMMResults
        """
        for name, value in options.items():
            if name != "disp" and (name, value) not in (("reml", False), ("cov_type", "nonrobust")):
                raise UnsupportedModelError(
                    f"GLMM.fit takes no {name}={value!r}. It maximises the full likelihood by "
                    "Newton's method, and its options are n_quad= and maxiter=."
                )
        likelihood = self.likelihood(n_quad)
        likelihood.max_steps = int(maxiter)
        results = GLMMResults(self, likelihood, 1 if self.is_linear else int(n_quad))
        if not results.converged:
            warnings.warn(results.failure, ICWarning, stacklevel=caller()[1])
        return GLMMResultsWrapper(results)

    def predict(self, params: Any, exog: Any = None) -> Any:
        """The mean of a typical group, in the fitted rows or in rows of a design with no offset."""
        eta = self.exog @ params + total_offset(self) if exog is None else np.asarray(exog) @ params
        return self.family.link.inverse(eta)

    def likelihood(self, n_quad: int = 1) -> MixedLikelihood:
        """The likelihood, with the random effects integrated out."""
        if not (is_whole(n_quad) and 1 <= n_quad <= MAX_NODES):
            raise ICError(f"n_quad= takes a whole number from 1 to {MAX_NODES}, not {n_quad!r}.")
        data, terms = self.glm_data, [own for term in self.entering_terms for own in term.effects()]
        independent: Any = data.likelihood(None, None, None if data.family.has_scale else 1.0)
        if self.is_linear:
            likelihood: Any = LinearMixedLikelihood(independent, terms)
        else:
            likelihood = LaplaceLikelihood(independent, terms, self.overdispersed)
            likelihood.nodes = int(n_quad) if terms else 1
            if likelihood.nodes > 1 and not likelihood.is_scalar:
                raise UnsupportedModelError(
                    "n_quad= needs a model with one scalar random effect, such as (1 | site). "
                    "Leave it out, for Laplace's approximation."
                )
        if likelihood.identified(self._has_own_variance) < likelihood.design.root_count:
            raise DegenerateFitError(
                "The data cannot identify all of these variances and covariances: "
                f"{[name for term in terms for name in term.names]}. Two bars may give the same "
                "groups, or a random slope may never vary within a group. Drop one of them."
            )
        return likelihood

    @cached_property
    def glm_data(self) -> GLMData:
        """The response, weights and offset."""
        return GLMData(self, self.family)

    @property
    def entering_terms(self) -> list[RandomTerm]:
        """The random terms, on the rows that have a weight."""
        return [term.take(self.glm_data.rows) for term in self.random_terms]

    @property
    def is_linear(self) -> bool:
        """Whether this is a linear mixed model, whose likelihood has a closed form."""
        return self.glm_data.is_linear

    @property
    def row_options(self) -> dict[str, Any]:
        """The options that have a value for each row, as they are given."""
        weights = self.var_weights if (self.var_weights != 1).any() else None
        return offset_options(self) | {"var_weights": weights}

    @property
    def _has_own_variance(self) -> bool:
        """Whether an effect for each row would be one with the variance of the response."""
        data = self.glm_data
        return data.family.has_scale or (data.is_binomial and not data.family.is_weighted)

    def _check(self) -> None:
        data = self.glm_data
        data.check()
        if not (data.family.has_scale or data.whole_counts):
            raise DegenerateFitError(
                f"The {type(self.family).__name__} family needs whole counts. For proportions give "
                "the trials, as two columns or as var_weights=; for rates give exposure=."
            )
        if self.overdispersed and data.family.is_weighted:
            raise UnsupportedModelError("family='negativebinomial' takes no var_weights=.")
        if data.family.link.latent is CAUCHY:
            raise UnsupportedModelError(
                "Under the Cauchy link Laplace's approximation has no maximum. Use another link."
            )
        for term in self.entering_terms:
            levels, rows = len(term.levels), len(term.codes)
            effects = levels * len(term.names)
            if levels < 2:
                problem = f"has {levels} level, so it has no variance"
            elif levels == rows and self._has_own_variance:
                problem = "has one row in each group, so it cannot be told from the residuals"
            elif effects > rows - data.family.has_scale:
                problem = f"has {effects} random effects, more than {rows} rows can identify"
            elif data.is_binomial and _separates(term, data.family.response):
                problem = (
                    "separates the data: each group has only successes or only failures, so the "
                    "variance is infinite"
                )
            else:
                continue
            raise DegenerateFitError(f"{term.bar.text} {problem}. Drop it, or simplify it.")

    # A pickle holds arrays, frames and text alone. Loading it evaluates the formula again.

    def __getstate__(self, with_data: bool = True) -> dict[str, Any]:
        rows, formula = slice(None if with_data else 0), getattr(self, "formula", None)
        terms = [
            (tuple(term.bar), term.codes[rows], term.levels, term.columns[rows], term.names)
            for term in self.random_terms
        ]
        state = {"family": self.given_family, "terms": terms, "formula": formula}
        if self.endog is None or not with_data:
            return state | {"columns": self.exog_names, "response": self.endog_names}
        if formula:
            source, names = ModelData.of(self, len(self.endog)), self.formula_names
            modules = {n: own.__name__ for n, own in names.items() if isinstance(own, ModuleType)}
            others = {name: value for name, value in names.items() if name not in modules}
            state["source"] = source.positions, source.frame, source.engine, modules, others
        arrays = self.data.orig_endog, self.data.orig_exog
        return state | {"arrays": arrays, "options": self.row_options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        terms = [RandomTerm(Bar(*bar), *parts) for bar, *parts in state["terms"]]
        if "arrays" not in state:  # one row carries the names
            endog = pd.Series([0.0], name=str(state["response"]))
            Model.__init__(self, endog, pd.DataFrame(1.0, [0], state["columns"]), hasconst=False)
            self.given_family, self.family = state["family"], _read_family(state["family"])
            self.endog, self.random_terms, self.formula = None, terms, state["formula"]
            return
        if "source" in state:
            positions, frame, engine, modules, names = state["source"]
            self.formula_names = names | {n: importlib.import_module(m) for n, m in modules.items()}
            source = ModelData(positions, len(frame), None, frame, {}, self.formula_names, engine)
            fixed, slopes = build_columns(state["formula"], source, [term.bar for term in terms])
            terms = [replace(term, spec=getattr(slopes[term.bar], "spec", None)) for term in terms]
        GLMM.__init__(self, *state["arrays"], terms, state["family"], **state["options"])  # type: ignore[call-arg]
        if "source" in state:
            from_matrices(fixed, GLMM, lambda *_: self)


def _separates(term: RandomTerm, shares: Any) -> bool:
    means = np.bincount(term.codes, shares) / np.bincount(term.codes)
    return bool(set(np.unique(means)) == {0, 1} and INTERCEPT in term.names)


def _read_family(family: Any) -> Any:
    if isinstance(family, str) and family.lower() in FAMILIES:
        return FAMILIES[family.lower()]()
    if type(family) in FAMILY_CLASSES and not GLMData(None, family).has_other_variance:
        return copy.copy(family)
    raise UnsupportedModelError(
        f"GLMM has no family {family!r}. Use one of {list(FAMILIES)}, or an instance of one of "
        f"statsmodels' {', '.join(cls.__name__ for cls in FAMILY_CLASSES)} with its own variance."
    )


def _per_row(values: Any, name: str, size: int, default: Any = None) -> Any:
    return default if values is None else per_row(values, name, size)


def _read_groups(groups: Any, size: int) -> list[RandomTerm]:
    if isinstance(groups, list) and all(isinstance(term, RandomTerm) for term in groups):
        return groups
    table = pd.DataFrame(to_pandas(groups))
    if len(table) != size:
        raise ICError(f"groups= has {len(table)} labels, but there are {size} rows.")
    unnamed = "Group" if table.shape[1] == 1 else "Group {}"
    names = [name if isinstance(name, str) else unnamed.format(name) for name in table.columns]
    return [
        RandomTerm.of(Bar("1", (name,)), [np.asarray(table.iloc[:, place])])
        for place, name in enumerate(names)
    ]
