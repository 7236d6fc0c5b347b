"""Conditional logit and Poisson models, which condition on each group's total."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from statsmodels.discrete import conditional_models as conditional

from .._compat import describe_groups
from ..data.formula import column_names
from ..data.sample import Measure, Sample
from ..likelihoods.count_distributions import why_not_counts
from ..likelihoods.risk_sets import WithinLikelihood, conditional_likelihood
from ..numerics import Array
from ..registry import REFUSALS, adapts, dotted_name
from .core.estimates import ModelPrediction, Moments, inverse_information
from .core.regression import RegressionAdapter, model_arrays
from .core.rows import NewRows

REFUSALS[dotted_name(conditional.ConditionalMNLogit)] = (
    "its conditional likelihood sums over every permutation of each group, which is too costly to "
    "verify or integrate. Use ConditionalLogit for two categories, or MNLogit."
)


def read_conditional(model: Any) -> WithinLikelihood:
    """Of ConditionalLogit or ConditionalPoisson."""
    (response, design, offset), groups = model_arrays(model), group_codes(model)
    binary = isinstance(model, conditional.ConditionalLogit)
    return conditional_likelihood(response, groups, design, offset, column_names(model), binary)


def group_codes(model: Any) -> Array:
    """Each row's group, from 0; -1 if it is missing."""
    return pd.factorize(np.asarray(model.groups))[0]


@adapts(conditional.ConditionalResults)
class ConditionalLogitAdapter(RegressionAdapter):
    """The conditional logit. n counts the cases, as for the stratified Cox model that it is."""

    models: ClassVar[tuple[type, ...]] = (conditional.ConditionalLogit,)
    measure: ClassVar[Measure] = "categories"
    describe = read_conditional
    known_options = by_row = ("groups", "offset")
    ratio_name = "odds ratio"

    @property
    def n(self) -> float:
        return float(np.sum(self.model.endog))

    def sample(self) -> Sample:
        response, partitions = np.asarray(self.model.endog), {"groups": group_codes(self.model)}
        return Sample(response, self.measure, kind="conditional", partitions=partitions)

    def options(self) -> Mapping[str, Any]:
        return {"hasconst": False}  # the search for a constant fails if there are no regressors

    @property
    def meaning(self) -> str:
        return f"effects in a {self.kind}"

    def predict(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        way_out = "Its likelihood estimates no level; summary(exp=True) gives the averaged ratios."
        raise self.unsupported("predicted mean", way_out)

    def level_without_intercept(self) -> Array:
        return np.zeros(len(self.param_names))

    def fit_from(self, model: Any, start: Array, rows: Array, **options: Any) -> Any:
        """Assemble the result: the numerical Hessian of ``fit`` may take minutes, or fail."""
        likelihood = read_conditional(model)
        likelihood.stored_point = likelihood.to_point(start)
        inverse = inverse_information(likelihood) if start.any() else np.diag(start)
        results = conditional.ConditionalResults(model, start, inverse, 1)
        results.method = getattr(self.results, "method", "BFGS")
        describe_groups(results)
        return conditional.ConditionalResultsWrapper(results)


@adapts(conditional.ConditionalResults)
class ConditionalPoissonAdapter(ConditionalLogitAdapter):
    """The conditional Poisson model, with the multinomial coefficients that statsmodels omits."""

    models = (conditional.ConditionalPoisson,)
    measure, ratio_name = "probability", "rate ratio"

    @property
    def n(self) -> float:
        return self.regression.size

    @property
    def quasi(self) -> str | None:
        return why_not_counts(self.model.endog)
