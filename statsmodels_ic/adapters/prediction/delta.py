"""Means that are any function of the parameters, and models that say nothing more."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any

import numpy as np

from ...data.new_data import NewData
from ...numerics import Array
from .base import Predictor
from .records import Group, ModelPrediction, Moments
from .regression import quadratic_forms


class DeltaPredictor(Predictor):
    """A mean that is any smooth function of the parameters, differentiated numerically."""

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in self.model.exog_names]

    def mean(self, params: Array, data: NewData) -> Array:
        """The mean response, shape (rows,) or (rows, outcomes)."""
        raise NotImplementedError

    def predict(self, moments: Moments, data: NewData) -> ModelPrediction:
        (params,), (cov,) = moments.mean, moments.cov
        mean = self.mean(params, data)

        def variance() -> Array:
            steps = 1e-5 * np.minimum(np.sqrt(np.abs(cov.diagonal())), np.abs(params) + 1)
            slopes = np.zeros((mean.size, len(params)))
            for place in np.flatnonzero(steps > 0):
                move = np.where(np.arange(len(params)) == place, steps, 0.0)
                change = self.mean(params + move, data) - self.mean(params - move, data)
                slopes[:, place] = change.ravel() / (2 * steps[place])
            return np.maximum(quadratic_forms(cov[None], slopes), 0).reshape(1, *mean.shape)

        reason = f"the distribution of a new observation is not worked out for {self.kind}"
        return ModelPrediction(mean[None], variance, reason)


class OwnPredictor(DeltaPredictor):
    """Any other model: parameters by name, and the mean from the model's own ``predict``."""

    @cached_property
    def names(self) -> list[str]:
        params: Any = getattr(self.adapter.fit, "params", None)
        if np.ndim(params) != 1 or not hasattr(self.model, "endog"):
            way_out = "What its parameters mean is not known; combine the fits with .weights."
            raise self.refuse("average", way_out)
        labels = getattr(params, "index", None)
        labels = getattr(self.model, "exog_names", None) or [] if labels is None else labels
        size = np.size(params)
        return [*map(str, labels), *(f"par{i}" for i in range(len(labels), size))][:size]

    def groups(self) -> list[Group]:
        size = (
            len(self.design.names)
            if self.names[: len(self.design.names)] == self.design.names
            else 0
        )
        others = [Group.single(n, i, n) for i, n in enumerate(self.names) if i >= size]
        return (self.term_groups(0) if size else []) + others

    def mean(self, params: Array, data: NewData) -> Array:
        matrix = data.matrix(self)
        try:
            mean = np.asarray(copy.deepcopy(self.model).predict(params, matrix), dtype=float)
        except (AttributeError, NotImplementedError):
            mean = None
        if mean is None or mean.shape != (data.size,) or self.offset is not None:
            way_out = "Give the model a method predict(params, exog) that returns the means."
            raise self.refuse("averaged prediction", way_out)
        return mean + 0 * data.shift(self)
