"""Zero-inflated, truncated and hurdle models."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from ...data.fingerprint import fingerprints
from ...data.formula import column_terms
from ...data.new_data import NewData
from ...numerics import Array
from .delta import DeltaPredictor
from .records import Group
from .regression import LOG


class InflatedPredictor(DeltaPredictor):
    """Zero-inflated counts. The inflation's parameters come first."""

    models = (
        "ZeroInflatedPoisson",
        "ZeroInflatedNegativeBinomialP",
        "ZeroInflatedGeneralizedPoisson",
    )
    link = LOG
    adapter: Any

    @property
    def meaning(self) -> str:
        return "effects on the log mean of the counts that are not structural zeros"

    def groups(self) -> list[Group]:
        first = self.model.k_inflate
        last, power = first + len(self.design.names), _count_power(self.model)
        part = f"inflation ({self.model.inflation})"
        return [
            *_column_groups(self.names[:first], 0, part, self.aligned(self.model.exog_infl)),
            *self.term_groups(first),
            *(Group.single(n, last, f"dispersion ({power})") for n in self.names[last:]),
        ]

    def covariance(self) -> Array | None:
        if self.kind != "ZeroInflatedPoisson" or self.robust:
            return super().covariance()
        summit = getattr(self.adapter, "optimum", None)
        if summit is None or summit.flat.size:
            return super().covariance()
        # statsmodels leaves the cross terms of the two parts out of this model's Hessian.
        params = self.adapter.regression.to_params
        linear = np.array([params(summit.point + step) for step in np.eye(len(summit.point))])
        linear -= params(summit.point)
        return linear.T @ np.linalg.solve(summit.expansion.curvature, linear)

    def mean(self, params: Array, data: NewData) -> Array:
        first, matrix = self.model.k_inflate, data.matrix(self)
        labels = [name.removeprefix("inflate_") for name in self.names[:first]]
        inflation = data.side_matrix("exog_infl", labels, self.aligned(self.model.exog_infl))
        cdf = special.expit if self.model.inflation == "logit" else special.ndtr
        eta = matrix @ params[first : first + matrix.shape[1]] + data.shift(self)
        return cdf(-inflation @ params[:first]) * np.exp(eta)


class TruncatedPredictor(DeltaPredictor):
    """Counts above a truncation point."""

    models: ClassVar[tuple[str, ...]] = (
        "TruncatedLFPoisson",
        "TruncatedLFNegativeBinomialP",
        "TruncatedLFGeneralizedPoisson",
    )
    link = LOG

    def aligned(self, values: Array) -> Array:
        """The design has every row, but statsmodels' model only those above the truncation."""
        if self.order is None or len(values) == len(self.design.matrix):
            return super().aligned(values)
        return values[np.searchsorted(np.sort(self.order), self.order)]

    @property
    def meaning(self) -> str:
        return "effects on the log mean of the counts before truncation"

    def groups(self) -> list[Group]:
        size, part = len(self.design.names), f"dispersion ({_count_power(self.model)})"
        return self.term_groups(0) + [Group.single(n, size, part) for n in self.names[size:]]

    def mean(self, params: Array, data: NewData) -> Array:
        shift = np.broadcast_to(data.shift(self), data.size)
        return self.model.predict(params, data.matrix(self), offset=shift, which="mean")


class HurdlePredictor(TruncatedPredictor):
    """A model of whether a count is zero, then one of the positive counts."""

    models = ("HurdleCountModel",)

    @cached_property
    def names(self) -> list[str]:
        zero = [*self.design.names, "alpha"][: len(self.design.names) + self.model.k_extra1]
        positive = [*self.design.names, "alpha"][: len(self.design.names) + self.model.k_extra2]
        return [*(f"zm_{name}" for name in zero), *positive]

    @property
    def posterior_names(self) -> list[str]:
        return list(self.model.exog_names)

    @property
    def meaning(self) -> str:
        return "effects in the two parts of a hurdle model"

    def groups(self) -> list[Group]:
        size, zero, positive = len(self.design.names), self.model.model1, self.model.model2
        start, hurdle = size + self.model.k_extra1, f"hurdle ({_count_power(zero)})"
        groups = self.term_groups(0, hurdle) + self.term_groups(start)
        if self.model.k_extra1:
            groups.append(Group.single("zm_alpha", size, hurdle))
        if self.model.k_extra2:
            part = f"dispersion ({_count_power(positive)})"
            groups.append(Group.single("alpha", start + size, part))
        return groups


def _column_groups(labels: Sequence[str], start: int, part: str, matrix: Array) -> list[Group]:
    """One group for each column of a second design, whose parameters begin at `start`."""
    prints = fingerprints(matrix)
    return [
        Group(term, (term.name,), (start + place,), part, matrix, prints)
        for place, term in enumerate(column_terms(matrix, list(labels)))
    ]


def _count_power(model: Any) -> str:
    """The family and the variance power of the counts inside a model."""
    main = model.model_main
    return f"{type(main).__name__} {getattr(main, 'parameterization', '')}".strip()
