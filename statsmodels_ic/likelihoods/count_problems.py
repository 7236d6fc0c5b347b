"""The likelihoods of count models: plain, zero-inflated, truncated and hurdle."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special
from statsmodels.discrete import discrete_model as discrete

from ..adapters.core.glm_data import total_offset
from ..errors import DegenerateFitError
from ..numerics import Array, jets, weighted_gram
from ..numerics.jets import Value
from . import count_distributions
from .base import NullModel
from .basis import standardise
from .count_distributions import CountDistribution, Counts
from .coupling import Coupling, HurdleCoupling, InflationCoupling
from .extras import BOUNDARY, Regression, binary_information
from .links import LOGISTIC, MINIMUM, NORMAL
from .problem import Problem
from .surface import Index, Rows, RowSum, climb

NATIVE_FLOOR = -14.0
"""The least log overdispersion at which statsmodels' own formulas keep their digits."""


def read_law(model: Any, typical: float) -> CountDistribution:
    """The distribution of a plain count model."""
    if isinstance(model, discrete.NegativeBinomial):
        return count_distributions.NegativeBinomial(
            1 if model.loglike_method == "nb1" else 2, typical
        )
    if isinstance(model, discrete.NegativeBinomialP):
        return count_distributions.NegativeBinomial(model.parameterization, typical)
    if isinstance(model, discrete.GeneralizedPoisson):
        return count_distributions.GeneralizedPoisson(model.parameterization + 1, typical)
    return CountDistribution()


class CountProblem(Problem):
    """Counts with a log-linear mean, for which only those above `limit` are seen.

    Parameters
    ----------
    model : statsmodels model
    base : statsmodels model, optional
        The plain count model whose distribution `model` builds on.
    first : int
        Where the mean's coefficients begin in ``params``.
    limit : int
    """

    surface: RowSum
    order: Array

    def __init__(self, model: Any, base: Any = None, first: int = 0, limit: int = -1) -> None:
        self.response = response = np.asarray(model.endog, dtype=float)
        self.seen = seen = np.flatnonzero(response > limit)
        if not len(seen) or response.min() < 0 or response.max() <= max(limit, 0):
            raise DegenerateFitError(
                "Counts must not be negative, and some must be positive and above any truncation "
                "point. Check the response."
            )
        self.size, self.limit, self.offset = len(response), limit, total_offset(model)
        # Under the Poisson, y (y - 1) estimates the squared mean whatever the regressors.
        typical = math.sqrt(max(np.mean(response * (response - 1)), response.mean() ** 2))
        self.distribution = read_law(model if base is None else base, typical)

        design = np.asarray(model.exog, dtype=float)
        self.param_names = self._read_names(model)
        self.basis = basis = standardise(design if len(seen) == len(design) else design[seen])
        self.coefficients = basis.coefficients(self.param_names[first : first + design.shape[1]])
        offset = self.offset[seen] if self.offset.any() else 0.0
        self.indices = [Index(basis.columns, np.arange(basis.rank), offset)]
        self.coefficient_guess, alpha = self._moment_estimates()
        self.extras = self.distribution.extras(self.param_names[-1], alpha)
        self.indices += [Index.scalar(basis.rank) for _ in self.extras]
        self.dispersed, self.width = bool(self.extras), basis.rank + len(self.extras)
        self.order = np.roll(np.arange(first + design.shape[1] + len(self.extras)), -first)
        self.counted = Rows(len(seen), partial(self._log_pmf, Counts(response[seen])), self.indices)
        self.surface = RowSum(self.counted)

    def null_model(self) -> NullModel:
        """The Poisson null, so that the evidence lines up with that of a Poisson fit."""
        basis, means = self.basis, np.exp(self.offset)
        if basis.has_constant:
            if self.response.max() == self.limit + 1:
                raise DegenerateFitError(
                    "Every count is the least that the model allows, so a flat intercept gives no "
                    "evidence. Give a proper prior, such as prior=Normal(0, sd=2.5)."
                )
            means = self.response.sum() * special.softmax(self.offset)
        information = weighted_gram(basis.columns, means[self.seen])
        return NullModel.from_information(information, int(basis.has_constant), len(self.seen))

    def plateau(self) -> float:
        """With p = 1, truncated counts keep a distribution of their own as the mean vanishes."""
        levels_off = self.limit >= 0 and self.dispersed and self.distribution.power == 1
        if not (levels_off and self.basis.has_constant):
            return -np.inf
        vanished = partial(self.counted.function, np.array([BOUNDARY]))
        surface = RowSum(Rows(self.counted.size, vanished, [Index.scalar(0)]))
        return climb(surface, np.ones(1)).expansion.value

    def remarks(self, point: Array) -> tuple[str, ...]:
        if not isinstance(self.distribution, count_distributions.GeneralizedPoisson):
            return ()
        excess = self.distribution.excess_mass(*(index.at(point) for index in self.indices))
        if np.abs(excess).mean() > 0.01:
            raise DegenerateFitError(
                "These counts are so underdispersed that the generalised Poisson's probabilities "
                "no longer sum to 1, so it has no likelihood. Use Poisson, a binomial GLM or "
                "OrderedModel."
            )
        total = excess.sum()
        remark = f"the probabilities do not quite sum to 1, which moves llf by {total:.2g}"
        return (remark,) if abs(total) > 0.1 else ()

    def to_params(self, point: Array) -> Array:
        inside = point.copy()
        for extra, where in self.located:
            if extra.vanishes and not isinstance(extra, Regression):
                inside[where] = np.maximum(point[where], NATIVE_FLOOR)
        return super().to_params(inside)

    def moments(self, point: Array) -> tuple[Array, Array]:
        """Each row's expected count and expected squared count."""
        return self._seen_moments([index.at(point) for index in self.indices])

    def _read_names(self, model: Any) -> list[str]:
        return [str(name) for name in model.exog_names]

    def _seen_moments(self, predictors: Sequence[Array]) -> tuple[Array, Array]:
        mean = np.exp(predictors[0])
        square = self.distribution.variance(*predictors) + mean**2
        for count in range(1, self.limit + 1):
            mass = self.distribution.pmf(count, *predictors)
            mean, square = mean - count * mass, square - count**2 * mass
        share = np.exp(self.distribution.log_above(self.limit, *predictors))
        return mean / share, square / share

    def _log_pmf(self, counts: Counts, *predictors: Value) -> Value:
        values = self.distribution.log_pmf(counts, *predictors)
        return (
            values
            if self.limit < 0
            else values - self.distribution.log_above(self.limit, *predictors)
        )

    def _moment_estimates(self) -> tuple[Array, float]:
        """Rough coefficients from least squares on the log counts, and the alpha they leave."""
        counts, columns = self.response[self.seen], self.basis.columns
        offset = self.offset[self.seen]
        estimate = (np.log(counts + 0.5) - offset) @ columns / len(counts)
        means = np.exp(columns @ estimate + offset)
        if self.basis.has_constant:
            factor = counts.sum() / means.sum()
            estimate[0], means = estimate[0] + np.log(factor), means * factor
        return estimate, float(
            np.mean(((counts - means) ** 2 - counts) / means**self.distribution.power)
        )


class TruncatedProblem(CountProblem):
    """Counts that are seen only above a truncation point."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, model.model_main, limit=math.floor(model.trunc))


class InflatedProblem(CountProblem):
    """Counts, mixed with zeros whose probability has a regression of its own."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, model.model_main, first=model.k_inflate)
        self.latent = latent = LOGISTIC if model.inflation == "logit" else NORMAL
        basis = standardise(np.asarray(model.exog_infl, dtype=float))
        names = self.param_names[: model.k_inflate]
        inflation = Regression(names, basis, -1.0, latent.log_pdf, binary_information(latent))
        inflation.vanishes = basis.has_constant
        inflation.remark = "the inflation is on its boundary"
        self.extras = [*self.extras, inflation]
        self.inflation = inflation.index(self.width)
        indices = [self.inflation, *self.indices]
        zero, positive = np.flatnonzero(self.response == 0), np.flatnonzero(self.response)
        counted = partial(self._positive, Counts(self.response[positive]))
        self.surface = RowSum(
            Rows(len(zero), self._zero, [index.on(zero) for index in indices]),
            Rows(len(positive), counted, [index.on(positive) for index in indices]),
        )

    def moments(self, point: Array) -> tuple[Array, Array]:
        share = np.exp(self.latent.log_sf(self.inflation.at(point)))
        mean, square = super().moments(point)
        return share * mean, share * square

    def coupling(self) -> Coupling | None:
        inflation = self.extras[-1]
        if not (inflation.vanishes and len(inflation.guess) > 1):
            return None
        return InflationCoupling(inflation, 2.0 if self.latent is LOGISTIC else 1.0)

    def _zero(self, inflation: Value, *predictors: Value) -> Value:
        certain = jets.log_cdf(self.latent, inflation)
        by_chance = jets.log_sf(self.latent, inflation) + self.distribution.log_zero(*predictors)
        return certain + jets.softplus(by_chance - certain)

    def _positive(self, counts: Counts, inflation: Value, *predictors: Value) -> Value:
        return jets.log_sf(self.latent, inflation) + self.distribution.log_pmf(counts, *predictors)


class HurdleProblem(CountProblem):
    """Positive counts, and a second count model of which only zero or not is seen."""

    def __init__(self, model: Any) -> None:
        self.design = np.asarray(model.exog, dtype=float)
        self.zero_law = law = read_law(model.model1.model_main, 1.0)
        columns = self.design.shape[1]
        first = columns + model.model1.model_main.k_extra
        super().__init__(model, model.model2.model_main, first, limit=0)

        level = math.log(-math.log1p(-len(self.seen) / (self.size + 1)))
        information = binary_information(MINIMUM, math.log(math.log(2)))
        basis = standardise(self.design)
        hurdle = Regression(self.param_names[:columns], basis, level, LOGISTIC.log_pdf, information)
        hurdle.remark = "the zero model has no finite estimate"
        dispersion = law.extras(self.param_names[first - 1], 0.1, scale=1.0)
        self.extras = [*self.extras, *dispersion, hurdle]
        self.order[-first:] = np.roll(self.order[-first:], len(dispersion))
        self.hurdle = [hurdle.index(self.width + len(dispersion))]
        self.hurdle += [Index.scalar(self.width) for _ in dispersion]
        self._couples = basis.has_constant and bool(dispersion) and law.power == 2
        zero = np.flatnonzero(self.response == 0)
        self.surface = RowSum(
            self.counted,
            Rows(len(zero), law.log_zero, [index.on(zero) for index in self.hurdle]),
            Rows(len(self.seen), partial(law.log_above, 0), [x.on(self.seen) for x in self.hurdle]),
        )

    def moments(self, point: Array) -> tuple[Array, Array]:
        share = np.exp(self.zero_law.log_above(0, *(index.at(point) for index in self.hurdle)))
        everywhere = self.indices[0]._replace(columns=self.design @ self.basis.to_user)
        mean, square = self._seen_moments([x.at(point) for x in (everywhere, *self.indices[1:])])
        return share * mean, share * square

    def coupling(self) -> Coupling | None:
        return HurdleCoupling(self.extras[-2:]) if self._couples else None

    def plateau(self) -> float:
        count_part = super().plateau()
        if count_part == -np.inf:
            return count_part
        return count_part + climb(RowSum(*self.surface.groups[1:]), self.guess).expansion.value

    def _read_names(self, model: Any) -> list[str]:
        return [*(f"zm_{name}" for name in model.model1.exog_names), *model.model2.exog_names]
