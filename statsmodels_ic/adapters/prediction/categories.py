"""Multinomial and ordered responses."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
from scipy import special

from ...data.new_data import NewData
from ...numerics import Array
from .delta import DeltaPredictor
from .records import Group
from .regression import LOGIT


class MultinomialPredictor(DeltaPredictor):
    """The probability of each unordered category."""

    models = ("MNLogit",)
    link = LOGIT

    @property
    def outcomes(self) -> Sequence[Hashable]:
        return [label for _, label in sorted(self.model._ynames_map.items())]

    @cached_property
    def names(self) -> list[str]:
        return [f"{outcome}: {name}" for outcome in self.outcomes[1:] for name in self.design.names]

    @property
    def posterior_names(self) -> list[str]:
        return [f"{name}[{outcome}]" for outcome in self.outcomes[1:] for name in self.design.names]

    @property
    def meaning(self) -> str:
        return "log odds against the first category"

    def groups(self) -> list[Group]:
        size, equations = len(self.design.names), range(len(self.outcomes) - 1)
        return [group for i in equations for group in self.term_groups(i * size, f"equation {i}")]

    def mean(self, params: Array, data: NewData) -> Array:
        scores = data.matrix(self) @ params.reshape(len(self.outcomes) - 1, -1).T
        scores = np.column_stack([np.zeros(data.size), scores])
        return special.softmax(scores + np.reshape(data.shift(self), (-1, 1)), axis=1)


class OrderedPredictor(DeltaPredictor):
    """The probability of each ordered category."""

    models = ("OrderedModel",)
    link = LOGIT

    @property
    def outcomes(self) -> Sequence[Hashable]:
        return list(self.model.labels)

    @property
    def meaning(self) -> str:
        return f"effects on a latent {getattr(self.model.distr, 'name', 'custom')} variable"

    def groups(self) -> list[Group]:
        cuts = range(len(self.design.names), len(self.names))
        return self.term_groups(0) + [Group.single(self.names[i], i, "thresholds") for i in cuts]

    def mean(self, params: Array, data: NewData) -> Array:
        eta = data.matrix(self) @ params[: len(self.design.names)] + data.shift(self)
        cuts = self.model.transform_threshold_params(params)
        return np.diff(self.model.distr.cdf(cuts - eta[:, None]), axis=1)
