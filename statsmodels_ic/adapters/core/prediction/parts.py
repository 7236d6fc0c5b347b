"""Models with more to them than one linear predictor."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from ....errors import ICError
from ....numerics import Array
from ..formula import Design, column_terms, read_design
from .base import Group, Moments, Outlook, Predictor
from .fingerprint import fingerprints
from .regression import LOG, LOGIT, GLMPredictor, IndexPredictor, quadratic_forms
from .rows import NewData


def column_groups(labels: Sequence[str], start: int, part: str, matrix: Array) -> list[Group]:
    """One group for each column of a second design, whose parameters begin at `start`."""
    prints = fingerprints(matrix)
    return [
        Group(term, (term.name,), (start + place,), part, matrix, prints)
        for place, term in enumerate(column_terms(matrix, list(labels)))
    ]


class DeltaPredictor(Predictor):
    """A mean that is any smooth function of the parameters, differentiated numerically."""

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in self.model.exog_names]

    def mean(self, params: Array, data: NewData) -> Array:
        """The mean response, shape (rows,) or (rows, outcomes)."""
        raise NotImplementedError

    def predict(self, moments: Moments, data: NewData) -> Outlook:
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
        return Outlook(mean[None], variance, reason)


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
            *column_groups(self.names[:first], 0, part, self.aligned(self.model.exog_infl)),
            *self.term_groups(first),
            *(Group.single(n, last, f"dispersion ({power})") for n in self.names[last:]),
        ]

    def covariance(self) -> Array | None:
        if self.kind != "ZeroInflatedPoisson" or self.robust:
            return super().covariance()
        summit = getattr(self.adapter, "summit", None)
        if summit is None or summit.flat.size:
            return super().covariance()
        # statsmodels leaves the cross terms of the two parts out of this model's Hessian.
        params = self.adapter.problem.params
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


class BetaPredictor(IndexPredictor):
    """Shares. Only the coefficients of the mean are averaged."""

    models = ("BetaModel",)
    link = LOGIT

    @property
    def mean_link(self) -> Any:
        return self.model.link


class StudentPredictor(IndexPredictor):
    """Regression with t errors. Only the coefficients of the mean are averaged."""

    models = ("TLinearModel",)

    def predict(self, moments: Moments, data: NewData) -> Outlook:
        if (self.model.fix_df or self.results.params[-2]) <= 1:
            raise self.refuse("mean", "Its errors have at most one degree of freedom, and so none.")
        return super().predict(moments, data)


@dataclass(eq=False)
class _LinearPart:
    """What `read_design` needs of a model."""

    data: Any
    endog: Array
    exog: Array | None
    exog_names: list[str]
    formula: str | None


class SmoothPredictor(GLMPredictor):
    """A GLM with penalised smooths. Its `design` is the linear part, which alone is averaged."""

    models = ("GLMGam",)

    def covariance(self) -> Array:
        return self.results.cov_params()

    @cached_property
    def formula_model(self) -> Any:
        """The linear part as a model of its own. GLMGam keeps its formula under other names."""
        model, size = self.model, self.model.k_exog_linear
        spec = getattr(model, "model_spec_linear", getattr(model, "design_info_linear", None))
        formula = getattr(model, "formula_linear", None)
        return _LinearPart(
            data=SimpleNamespace(model_spec=formula and spec, orig_exog=None),
            endog=model.endog,
            exog=model.exog[:, :size] if size else None,
            exog_names=model.exog_names,
            formula=formula,
        )

    @cached_property
    def design(self) -> Design:
        return read_design(self.formula_model)

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in self.model.exog_names]

    @property
    def meaning(self) -> str:
        return f"{super().meaning}, beside smooths of {', '.join(self._smoothed)}"

    def regressors(self, data: NewData) -> Array:
        smoother = self.model.smoother
        fitted = self.aligned(np.asarray(smoother.x, dtype=float))
        values = data.side_matrix("exog_smooth", self._smoothed, fitted)
        complete = ~np.isnan(values).any(axis=1, keepdims=True)
        try:
            basis = smoother.transform(np.where(complete, values, fitted[0]))
        except NotImplementedError:
            raise ICError("A smooth cannot be extended beyond the range that was fitted.") from None
        return np.column_stack([data.matrix(self), np.where(complete, basis, np.nan)])

    @property
    def _smoothed(self) -> list[str]:
        return [str(name) for name in self.model.smoother.variable_names]


class MixedPredictor(IndexPredictor):
    """Fixed effects, and the mean over the population of groups."""

    models = ("MixedLM",)

    def estimate(self, c_hat: float | None = None) -> Moments:
        likelihood: Any = self.adapter.likelihood()
        mean, cov, scale = likelihood.ml_estimate()  # also of a REML fit
        cov = cov * (c_hat or 1.0)
        return Moments(mean[None], cov[None], np.array([scale]), np.array([np.inf]))

    def noise(self, moments: Moments, data: NewData) -> Array | str:
        model, results = self.model, self.results
        noise = np.full(data.size, float(results.scale))
        if model.k_re:
            fitted, labels = self.aligned(model.exog_re), model.data.exog_re_names
            try:
                slopes = data.side_matrix("exog_re", labels, fitted)
            except ICError as error:
                return str(error)
            noise += quadratic_forms(np.asarray(results.cov_re)[None], slopes)[0]
        for variance, matrices in zip(results.vcomp, model.exog_vc.mats, strict=True):
            loads = np.concatenate([np.ravel((_dense(m) ** 2).sum(axis=1)) for m in matrices])
            if np.ptp(loads) > 1e-9 * loads.max():
                return "a variance component differs from row to row"
            noise += variance * loads[0]
        return noise[None]


class OwnPredictor(DeltaPredictor):
    """Any other model: parameters by name, and the mean from the model's own ``predict``."""

    @cached_property
    def names(self) -> list[str]:
        params: Any = getattr(self.adapter.fit, "params", None)
        if np.ndim(params) != 1:
            raise self.refuse("average", "Its results need a vector of params.")
        labels = getattr(params, "index", None)
        labels = getattr(self.model, "exog_names", None) or [] if labels is None else labels
        size = np.size(params)
        return [*map(str, labels), *(f"par{i}" for i in range(len(labels), size))][:size]

    @cached_property
    def design(self) -> Design:
        if hasattr(self.model, "endog"):
            return self.adapter.design()
        return Design(np.empty((int(self.adapter.facts.n), 0)), [], [], None)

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


def _count_power(model: Any) -> str:
    """The family and the variance power of the counts inside a model."""
    main = model.model_main
    return f"{type(main).__name__} {getattr(main, 'parameterization', '')}".strip()


def _dense(matrix: Any) -> Array:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)
