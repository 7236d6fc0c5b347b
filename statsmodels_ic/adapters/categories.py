"""Multinomial and ordered responses."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.discrete import discrete_model as discrete
from statsmodels.miscmodels import ordinal_model

from ..registry import adapts
from .core.problem_adapter import ProblemAdapter
from .core.readers import read_multinomial, read_ordered
from .core.refit import Recipe


class CategoryAdapter(ProblemAdapter):
    """What multinomial and ordered models share."""

    measure = "categories"


@adapts(discrete.MultinomialResults)
class MultinomialAdapter(CategoryAdapter):
    """The multinomial logit."""

    models = (discrete.MNLogit,)
    describe = read_multinomial

    def row_options(self) -> Mapping[str, Any]:
        return {}


@adapts(ordinal_model.OrderedResults)
class OrderedAdapter(CategoryAdapter):
    """Ordered logit and probit, and cumulative models with any other latent distribution."""

    models = (ordinal_model.OrderedModel,)
    describe = read_ordered

    def options(self) -> Mapping[str, Any]:
        return {"distr": self.model.distr, "hasconst": False}

    def recipe(self) -> Recipe:
        return dataclasses.replace(super().recipe(), from_arrays=self._build)

    def _build(self, endog: Any, exog: Any, **options: Any) -> Any:
        """Build a model even from the indicator columns that a formula makes of a Categorical."""
        if np.ndim(endog) == 1 or endog.shape[1] == 1:
            return _ordered_model(endog, exog, **options)
        codes = np.asarray(endog).argmax(axis=1)
        grades = pd.Categorical.from_codes(codes, self.model.labels, ordered=True)
        response = pd.Series(grades, endog.index, name=self.model.endog_names)
        model = _ordered_model(response, exog, **options)
        model.data.orig_endog, model.data.ynames = endog, response.name
        return model


def _ordered_model(endog: Any, exog: Any, **options: Any) -> Any:
    """Build a model, even one with no columns, whose rank older NumPy cannot take."""
    if np.size(exog):
        return ordinal_model.OrderedModel(endog, exog, **options)
    model = ordinal_model.OrderedModel(endog, None, **options)
    model.exog = model.data.exog = np.empty((len(endog), 0))
    model.data.orig_exog = exog
    return model
