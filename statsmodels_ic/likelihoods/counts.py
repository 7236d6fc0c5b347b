"""The likelihoods of count models: plain, zero-inflated, truncated and hurdle."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from ..errors import DegenerateFitError
from ..numerics import Array, LogDensity, jets
from ..numerics.jets import Value
from . import families
from .base import Likelihood, NullFit
from .basis import standardise
from .count_distributions import CountDistribution, Counts, GeneralizedPoisson, NegativeBinomial
from .extras import Regression, binary_information
from .families import LogPoisson
from .links import LOG, LOGISTIC, MINIMUM, Latent
from .maximum import BOUNDARY
from .objective import Index, Rows, RowSum
from .regression import DispersedLikelihood, plain_regression
from .single_index import SingleIndexLikelihood
from .warped import Change, hurdle_coupling, inflation_coupling, near_boundaries

TRUNCATED_CAP = 3.0
"""J of truncated counts is at most this multiple of their mean excess over the least value."""

Distribution = Callable[[float], CountDistribution]
"""Makes a distribution, given the typical mean."""


def typical_count(response: Array) -> float:
    """The root mean square of the means, at which a dispersion is measured.

    Under the Poisson, ``y (y - 1)`` estimates the squared mean whatever the regressors.
    """
    mean = response.sum() / len(response)
    return math.sqrt(max(response @ response / len(response) - mean, mean**2))


class CountLikelihood(DispersedLikelihood):
    """Counts with a log-linear mean, for which only those above `limit` are seen.

    Parameters
    ----------
    response, design, offset : ndarray
    names : sequence of str
        Of all the parameters, in the order of ``params``.
    distribution : callable
    limit : int
    first : int
        Where the mean's coefficients begin in ``params``.
    """

    objective: RowSum
    order: Array

    def __init__(
        self,
        response: Array,
        design: Array,
        offset: Array,
        names: Sequence[str],
        distribution: Distribution,
        limit: int = -1,
        first: int = 0,
    ) -> None:
        self.seen = seen = np.flatnonzero(response > limit)
        if not len(seen) or response.min() < 0 or response.max() <= max(limit, 0):
            raise DegenerateFitError(
                "Counts must not be negative, and some must be positive and above any truncation "
                "point. Check the response."
            )
        self.response, self.offset, self.size, self.limit = response, offset, len(response), limit
        self.distribution = distribution(typical_count(response))

        self.basis = basis = standardise(design if len(seen) == len(design) else design[seen])
        self.columns = basis.columns if len(seen) == len(design) else design @ basis.to_user
        self.coefficients = basis.coefficients(names[first : first + design.shape[1]])
        self.coefficient_guess, alpha = self._moment_estimates()
        self.blocks = self.distribution.extras(names[-1], alpha)
        self.indices = [Index.of(basis.columns, offset=offset[seen])]
        self.indices += [Index.scalar(basis.rank) for _ in self.blocks]
        self.dispersed, self.width = bool(self.blocks), basis.rank + len(self.blocks)
        count = first + design.shape[1] + len(self.blocks)
        self.order = np.arange(first, first + count) % count
        self.counted = Rows(self._log_pmf, Counts(response[seen]), self.indices, seen)
        self.objective = RowSum(self.counted)

    def row_information(self, eta: Array, *shape: Array) -> Array:
        """The Poisson's information over variance / mean.

        Truncation and structural zeros do not enter.
        """
        return np.exp(2 * eta) / self.distribution.variance(eta, *shape)

    def null_fit(self, flat: Array | None = None) -> NullFit:
        """The Poisson null, so that the evidence lines up with that of a Poisson fit."""
        if self.basis.has_constant and self.response.max() == self.limit + 1:
            raise DegenerateFitError(
                "Every count is the least that the model allows, so a flat intercept gives no "
                "evidence. Give a proper prior, such as prior=Normal(0, sd=2.5)."
            )
        ones, basis = np.ones(len(self.response)), self.basis._replace(columns=self.columns)
        family = LogPoisson(self.response, LOG, ones, ones)
        poisson = SingleIndexLikelihood(family, basis, self.offset, self.coefficients.names)
        null = poisson.null_fit(flat, None if self.limit < 0 else self.response > self.limit)
        return null._replace(point=np.append(null.point, self.guess[basis.rank :]))

    def slope_variance(self, null: NullFit) -> tuple[Array, LogDensity]:
        information, log_divisor = super().slope_variance(null)
        if self.limit >= 0:  # counts that crowd at the least value vary far less than a Poisson's
            excess = self.response[self.seen].mean() - self.limit - 1
            mean = np.exp(self.indices[0].at(null.point)).mean()
            information *= min(1.0, TRUNCATED_CAP * excess / mean)
        return information, log_divisor

    def for_integration(self) -> Likelihood:
        return near_boundaries(self, self.coupling())

    def coupling(self) -> Change | None:
        """Better coordinates for the last blocks, for use where the first of them is vague."""
        return None

    def given_dispersion(self, point: Array) -> SingleIndexLikelihood | None:
        distribution, ones = self.distribution, np.ones(len(self.response))
        is_nb2 = isinstance(distribution, NegativeBinomial) and distribution.power == 2
        if not is_nb2 or self.limit >= 0:
            return None
        alpha = math.exp(point[-1]) / distribution.unit
        family = families.FixedNegativeBinomial(self.response, LOG, ones, ones, alpha)
        return SingleIndexLikelihood(family, self.basis, self.offset, self.coefficients.names)

    @cached_property
    def plateau(self) -> float:
        """With p = 1, truncated counts keep a distribution of their own as the mean vanishes."""
        levels_off = self.limit >= 0 and self.dispersed and self.distribution.power == 1
        if not (levels_off and self.basis.has_constant):
            return -np.inf
        indices = [Index.fixed(np.full(len(self.seen), BOUNDARY)), *self.indices[1:]]
        vanished = Rows(self._log_pmf, self.counted.data, indices, self.seen)
        start = np.where(np.arange(len(self.guess)) == self.basis.rank, 1.0, self.guess)
        others = np.eye(len(start))[:, self.basis.rank :]
        objective = RowSum(vanished, *self.objective.groups[1:]).along(others)
        return plain_regression(objective, start @ others, self.size).optimum.value

    def remarks(self, point: Array) -> tuple[str, ...]:
        if not isinstance(self.distribution, GeneralizedPoisson):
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

    def moments(self, point: Array) -> tuple[Array, Array]:
        """Each row's expected count and expected squared count."""
        return self.distribution.moments_above(self.limit, *(x.at(point) for x in self.indices))

    def _log_pmf(self, counts: Counts, *predictors: Value) -> Value:
        values = self.distribution.log_pmf(counts, *predictors)
        if self.limit < 0:
            return values
        return values - self.distribution.log_above(self.limit, *predictors)

    def _moment_estimates(self) -> tuple[Array, float]:
        """Rough coefficients from least squares on the log counts, and the alpha they leave."""
        counts, columns = self.response[self.seen], self.basis.columns
        offset = self.offset[self.seen]
        estimate = (np.log(counts + 0.5) - offset) @ columns / len(counts)
        means = np.exp(columns @ estimate + offset)
        if self.basis.has_constant:
            factor = counts.sum() / means.sum()
            estimate[0], means = estimate[0] + np.log(factor), means * factor
        excess = ((counts - means) ** 2 - counts) / means**self.distribution.power
        return estimate, float(excess.sum() / len(counts))


class InflatedLikelihood(CountLikelihood):
    """Counts, mixed with zeros whose probability has a regression of its own, on `zero_design`."""

    def __init__(
        self,
        response: Array,
        design: Array,
        offset: Array,
        names: Sequence[str],
        distribution: Distribution,
        zero_design: Array,
        latent: Latent,
    ) -> None:
        first = zero_design.shape[1]
        super().__init__(response, design, offset, names, distribution, first=first)
        self.latent, basis = latent, standardise(zero_design)
        inflation = Regression(names[:first], basis, -1.0, latent, binary_information(latent))
        inflation.vanishes = basis.has_constant
        inflation.remark = "the inflation is on its boundary"
        self.blocks = [*self.blocks, inflation]
        self.inflation = inflation.index(self.width)
        indices = [self.inflation, *self.indices]
        self.objective = RowSum(
            Rows(self._zero, None, indices, self.seen).take(response == 0),
            Rows(self._positive, self.counted.data, indices, self.seen).take(response > 0),
        )

    def moments(self, point: Array) -> tuple[Array, Array]:
        share = np.exp(self.latent.log_sf(self.inflation.at(point)))
        mean, square = super().moments(point)
        return share * mean, share * square

    def coupling(self) -> Change | None:
        if len(self.blocks[-1].names) < 2:
            return None
        return inflation_coupling(self.inflation.where, 2.0 if self.latent is LOGISTIC else 1.0)

    def _zero(self, _: None, inflation: Value, *predictors: Value) -> Value:
        certain = self.latent.log_below(inflation)
        by_chance = self.latent.log_above(inflation) + self.distribution.log_zero(*predictors)
        return certain + jets.softplus(by_chance - certain)

    def _positive(self, counts: Counts, inflation: Value, *predictors: Value) -> Value:
        return self.latent.log_above(inflation) + self.distribution.log_pmf(counts, *predictors)


class HurdleLikelihood(CountLikelihood):
    """Positive counts, and a second count model of which only zero or not is seen."""

    def __init__(
        self,
        response: Array,
        design: Array,
        offset: Array,
        names: Sequence[str],
        distribution: Distribution,
        zero_distribution: Distribution,
        zero_design: Array,
    ) -> None:
        self.zero_distribution = zero = zero_distribution(1.0)
        columns = design.shape[1]
        dispersion = zero.extras(names[columns], 0.1, scale=1.0)
        first = columns + len(dispersion)
        super().__init__(response, design, offset, names, distribution, 0, first)

        level = math.log(-math.log1p(-len(self.seen) / (self.size + 1)))
        information = binary_information(MINIMUM, math.log(math.log(2)))
        basis = standardise(zero_design)
        hurdle = Regression(names[:columns], basis, level, LOGISTIC, information)
        hurdle.remark = "the zero model has no finite estimate"
        self.blocks = [*self.blocks, *dispersion, hurdle]
        self.order[-first:] = np.roll(self.order[-first:], len(dispersion))
        self.hurdle = [hurdle.index(self.width + len(dispersion))]
        self.hurdle += [Index.scalar(self.width) for _ in dispersion]
        places = np.arange(len(response))
        self.objective = RowSum(
            self.counted,
            Rows(self._zero, None, self.hurdle, places).take(response == 0),
            Rows(self._crossed, None, self.hurdle, places).take(self.seen),
        )

    def moments(self, point: Array) -> tuple[Array, Array]:
        share = np.exp(self._crossed(None, *(index.at(point) for index in self.hurdle)))
        everywhere = Index.of(self.columns, offset=self.offset)
        predictors = (index.at(point) for index in (everywhere, *self.indices[1:]))
        mean, square = self.distribution.moments_above(0, *predictors)
        return share * mean, share * square

    def coupling(self) -> Change | None:
        if self.zero_distribution.power != 2 or not self.blocks[-1].basis.has_constant:
            return None
        return hurdle_coupling(slice(self.width, len(self.guess)))

    def _zero(self, _: None, *predictors: Value) -> Value:
        return self.zero_distribution.log_zero(*predictors)

    def _crossed(self, _: None, *predictors: Value) -> Value:
        return self.zero_distribution.log_above(0, *predictors)
