"""Multinomial and ordered responses."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import stats
from statsmodels.genmod.families import links

from ..adapters.core.glm_data import total_offset
from ..data.formula import column_names
from ..errors import DegenerateFitError
from ..numerics import Array, jets, weighted_gram
from ..numerics.jets import Value
from . import families
from .base import Coefficients, Likelihood, NullModel
from .basis import standardise
from .extras import BOUNDARY, Gaps
from .links import LOGISTIC, NORMAL, Latent
from .problem import Problem
from .single_index import SingleIndexLikelihood
from .surface import Index, Rows, RowSum, climb


class CategoryProblem(Problem):
    """A response that takes one of several `levels`, of which only the `observed` ones count.

    Attributes
    ----------
    design, offset : ndarray
        What gives the linear predictor of the second category, if there are only two.
    latent : Latent
    """

    design: Array
    offset: Array
    latent: Latent

    def __init__(self, codes: Array, levels: int, drop_unobserved: bool = True) -> None:
        counts = np.bincount(codes, minlength=levels)
        if np.count_nonzero(counts) < 2:
            raise DegenerateFitError(
                "The response takes only one value, so there is nothing to model. Check the data."
            )
        self.levels, self.size = levels, len(codes)
        self.observed = np.flatnonzero(counts) if drop_unobserved else np.arange(levels)
        self.codes, self.counts = np.searchsorted(self.observed, codes), counts[self.observed]

    def remarks(self, point: Array) -> tuple[str, ...]:
        absent = self.levels - len(self.observed)
        return (f"categories with no rows ({absent}) are not counted in k",) if absent else ()

    def as_binary(self, point: Array) -> Likelihood | None:
        """With two categories, the very likelihood of Logit or Probit, so that they tie."""
        latent = self.latent
        if len(self.observed) > 2 or latent not in (LOGISTIC, NORMAL):
            return None
        link, ones = links.Logit() if latent is LOGISTIC else links.Probit(), np.ones(self.size)
        family = families.LatentBinomial(self.codes.astype(float), link, ones, ones, latent)
        names, params = self.coefficients.names, self.coefficients.to_user @ point
        return SingleIndexLikelihood(family, self.design, self.offset, names, params)


class MultinomialProblem(CategoryProblem):
    """The multinomial logit, always against its commonest category, whatever the user's base."""

    latent = LOGISTIC

    def __init__(self, model: Any) -> None:
        dummies = np.asarray(model.wendog, dtype=float)
        if not (np.isin(dummies, (0, 1)).all() and (dummies.sum(axis=1) == 1).all()):
            raise DegenerateFitError(
                "Each row of the response must name exactly one category. Drop the rows where it "
                "is missing, and expand shares or counts to one row for each observation."
            )
        self.design, self.offset = np.asarray(model.exog, dtype=float), np.zeros(len(dummies))
        self.basis = basis = standardise(self.design)
        super().__init__(dummies.argmax(axis=1), dummies.shape[1], basis.has_constant)
        dummies = dummies[:, self.observed]
        base, *others = np.lexsort((dummies.argmax(axis=0), -self.counts))
        self.others, width = others, len(others)

        # Coordinates run over categories within columns, so that the intercepts come first.
        contrasts = np.eye(width + 1)[1:, others] - np.eye(width + 1)[0, others]
        labels = [model._ynames_map[level] for level in self.observed[1:]]
        swap = np.arange(basis.rank * width).reshape(width, -1).T.ravel()
        self.coefficients = Coefficients(
            [f"{name}[{label}]" for label in labels for name in column_names(model)],
            np.kron(contrasts, basis.to_user)[:, swap],
            np.kron(np.linalg.inv(contrasts), basis.from_user)[swap],
            width * basis.has_constant,
        )
        self.coefficient_guess = np.zeros(basis.rank * width)
        if basis.has_constant:
            self.coefficient_guess[:width] = np.log(self.counts[others] / self.counts[base])
        indices = [Index(basis.columns, np.arange(basis.rank) * width + j) for j in range(width)]
        chosen = np.ascontiguousarray(dummies[:, others].T)
        self.surface = RowSum(Rows(self.size, partial(_log_softmax, chosen), indices))

    def null_model(self) -> NullModel:
        intercepts = self.coefficients.intercepts
        shares = self.counts / self.size if intercepts else np.full(self.levels, 1 / self.levels)
        shares = shares[self.others]
        unit = np.kron(np.eye(self.basis.rank), np.diag(shares) - np.outer(shares, shares))
        return NullModel.from_information(self.size * unit, intercepts, self.size)

    def to_point(self, params: Array) -> Array:
        table = params.reshape(self.design.shape[1], -1, order="F")
        table = np.insert(table, 0, 0.0, axis=1)[:, self.observed]
        return super().to_point((table[:, 1:] - table[:, :1]).ravel(order="F"))

    def to_params(self, point: Array) -> Array:
        table = np.outer(self.basis.to_user[:, :1].sum(axis=1), np.full(self.levels, BOUNDARY))
        free = super().to_params(point).reshape(len(table), -1, order="F")
        table[:, self.observed] = np.insert(free, 0, 0.0, axis=1)
        return (table[:, 1:] - table[:, :1]).ravel(order="F")


def _log_softmax(chosen: Array, *predictors: Value) -> Value:
    top = reduce(np.maximum, map(jets.plain, predictors), 0.0)
    total = sum((jets.exp(eta - top) for eta in predictors), np.exp(-top))
    linear = sum((eta * rows for eta, rows in zip(predictors, chosen, strict=True)), -top)
    return linear - jets.log(total)


class OrderedProblem(CategoryProblem):
    """The cumulative link model. Minus the first threshold is its intercept."""

    def __init__(self, model: Any) -> None:
        super().__init__(np.asarray(model.endog, dtype=int), model.k_levels)
        self.latent, self.offset = _latent(model.distr), total_offset(model)
        self.slopes = slopes = model.k_vars
        exog = np.asarray(model.exog, dtype=float) if slopes else np.empty((self.size, 0))
        self.design = np.column_stack([exog, -np.ones(self.size)])
        self.basis = basis = standardise(self.design)
        names = [str(name) for name in model.exog_names]
        cuts = [names[slopes + level] for level in self.observed[:-1]]
        self.coefficients = basis.coefficients([*names[:slopes], cuts[0]])

        guess = model.distr.ppf(np.cumsum(self.counts)[:-1] / self.size)
        self.coefficient_guess = np.zeros(basis.rank)
        self.coefficient_guess[0] = -guess[0] - self.offset.mean()
        self.extras = [Gaps(cuts[1:], np.diff(guess))] if cuts[1:] else []
        self.surface = self._surface(basis.columns)

    def null_model(self) -> NullModel:
        rank, columns = self.basis.rank, self.basis.columns[:, 1:]
        null = np.delete(self.guess, np.arange(1, rank))
        if np.ptp(self.offset) > 0:
            null = climb(self._surface(self.basis.columns[:, :1]), null).point
        offsets, which = np.unique(self.offset, return_inverse=True)
        cuts = np.cumsum(np.append(-null[0], null[1:])) - offsets[:, None]

        # Each category's probability moves with the threshold above it and the one below it.
        density = np.exp(self.latent.log_pdf(cuts))
        shares = np.diff(np.exp(self.latent.log_cdf(cuts)), axis=1, prepend=0.0)
        shares = np.column_stack([shares, np.exp(self.latent.log_sf(cuts[:, -1]))])
        inverse = 1 / np.maximum(shares, 1e-15)
        change = np.diff(density, axis=1, prepend=0.0, append=0.0)
        rows = np.bincount(which)
        beside = np.diag(rows @ (density[:, 1:] * density[:, :-1] * inverse[:, 1:-1]), 1)
        flat = np.diag(rows @ (density**2 * (inverse[:, 1:] + inverse[:, :-1]))) - beside - beside.T
        cross = (density * np.diff(change * inverse, axis=1))[which].T @ columns
        slopes = weighted_gram(columns, np.sum(change**2 * inverse, axis=1)[which])
        information = np.block([[flat, cross], [cross.T, slopes]])
        return NullModel.from_information(information, len(flat), self.size)

    def to_point(self, params: Array) -> Array:
        slopes, (first, *steps) = params[: self.slopes], params[self.slopes :]
        cuts = np.cumsum([first, *np.exp(steps)])[self.observed[:-1]]
        return super().to_point(np.concatenate([slopes, cuts[:1], np.log(np.diff(cuts))]))

    def to_params(self, point: Array) -> Array:
        slopes, (first, *steps) = np.split(super().to_params(point), [self.slopes])
        cuts = np.cumsum([first, *np.exp(steps)])
        cuts = np.concatenate([[cuts[0] + BOUNDARY], cuts, [cuts[-1] - BOUNDARY]])
        cuts = cuts[np.searchsorted(self.observed, np.arange(self.levels - 1), side="right")]
        return np.concatenate([slopes, cuts[:1], np.log(np.maximum(np.diff(cuts), 1e-12))])

    def _surface(self, columns: Array) -> RowSum:
        codes, latent, top = self.codes, self.latent, len(self.observed) - 1

        def distance(rows: Array, below: int) -> Index:
            """From the linear predictor to the threshold above a row's category, or below it."""
            gaps = np.arange(top - 1) < (codes[rows] - below)[:, None]
            both = np.hstack([-columns[rows], gaps])
            offset = -self.offset[rows] if self.offset.any() else 0.0
            return Index(both, np.arange(both.shape[1]), offset)

        def between(upper: Value, lower: Value) -> Value:
            log_upper = jets.log_cdf(latent, upper)
            return log_upper + jets.log_complement(jets.log_cdf(latent, lower) - log_upper)

        lowest, highest = np.flatnonzero(codes == 0), np.flatnonzero(codes == top)
        middle = np.flatnonzero((codes > 0) & (codes < top))
        return RowSum(
            Rows(len(lowest), partial(jets.log_cdf, latent), [distance(lowest, 0)]),
            Rows(len(middle), between, [distance(middle, 0), distance(middle, 1)]),
            Rows(len(highest), partial(jets.log_sf, latent), [distance(highest, 1)]),
        )


def _latent(distribution: Any) -> Latent:
    """The logs of a scipy distribution's functions, exact in the tails for the usual two."""
    known = {type(stats.logistic): LOGISTIC, type(stats.norm): NORMAL}
    if type(distribution) in known:
        return known[type(distribution)]

    def slope(x: Array) -> Array:
        return np.nan_to_num((distribution.logpdf(x + 1e-3) - distribution.logpdf(x - 1e-3)) / 2e-3)

    return Latent(distribution.logcdf, distribution.logsf, distribution.logpdf, slope)
