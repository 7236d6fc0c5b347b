"""Multinomial and ordered responses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import combinations_with_replacement

import numpy as np
from scipy import special

from ..errors import DegenerateFitError
from ..numerics import Array, jets, solve, weighted_gram
from ..numerics.jets import Value
from ..numerics.tolerances import EPSILON, ON_BOUND
from .base import Coefficients, Likelihood, NullFit, flat_height
from .basis import standardise
from .extras import Gaps
from .families import binomial
from .links import LOGISTIC, NORMAL, Latent, Link
from .maximum import BOUNDARY
from .objective import Index, Rows, RowSum
from .regression import RegressionLikelihood, null_height
from .single_index import SingleIndexLikelihood
from .warped import WarpedLikelihood, gamma_warp


class CategoryLikelihood(RegressionLikelihood):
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

    def for_integration(self) -> Likelihood:
        """With two categories, the very likelihood of Logit or Probit, so that they tie."""
        if len(self.observed) > 2 or self.latent not in (LOGISTIC, NORMAL):
            return self
        quantile = special.logit if self.latent is LOGISTIC else special.ndtri
        ones, params = np.ones(len(self.codes)), self.coefficients.to_user @ self.optimum.point
        family = binomial(self.codes.astype(float), Link(quantile, None, self.latent), ones, ones)
        binary = SingleIndexLikelihood(family, self.design, self.offset, self.coefficients.names)
        binary.stored_point = binary.to_point(params)
        return binary


class MultinomialLikelihood(CategoryLikelihood):
    """The multinomial logit, always against its commonest category, whatever the user's base.

    `dummies` has a column for each of the `labels`, and `design` one for each of the `names`.
    """

    latent = LOGISTIC
    guess_is_null = True

    def __init__(
        self, dummies: Array, design: Array, names: Sequence[str], labels: Sequence[str]
    ) -> None:
        if not (np.isin(dummies, (0, 1)).all() and (dummies.sum(axis=1) == 1).all()):
            raise DegenerateFitError(
                "Each row of the response must name exactly one category. Drop the rows where it "
                "is missing, and expand shares or counts to one row for each observation."
            )
        self.design, self.offset = design, np.zeros(len(dummies))
        self.basis = basis = standardise(self.design)
        super().__init__(dummies.argmax(axis=1), dummies.shape[1], basis.has_constant)
        dummies = dummies[:, self.observed]
        base, *others = np.lexsort((dummies.argmax(axis=0), -self.counts))
        width = len(others)

        # Coordinates run over categories within columns, so that the intercepts come first.
        contrasts = np.eye(width + 1)[1:, others] - np.eye(width + 1)[0, others]
        swap = np.arange(basis.rank * width).reshape(width, -1).T.ravel()
        self.coefficients = Coefficients(
            [f"{name}[{labels[level]}]" for level in self.observed[1:] for name in names],
            np.kron(contrasts, basis.to_user)[:, swap],
            np.kron(np.linalg.inv(contrasts), basis.from_user)[swap],
            width * basis.has_constant,
        )
        self.coefficient_guess = np.zeros(basis.rank * width)
        if basis.has_constant:
            self.coefficient_guess[:width] = np.log(self.counts[others] / self.counts[base])
        self.indices = [
            Index(basis.columns, slice(j, basis.rank * width, width)) for j in range(width)
        ]
        chosen = np.asfortranarray(dummies[:, others])
        self.objective = RowSum(Rows(_log_softmax, chosen, self.indices, np.arange(len(chosen))))

    def information(self, point: Array) -> Array:
        if point.ndim > 1 or point[self.coefficients.intercepts :].any():
            return super().information(point)
        predictors = [index.on(slice(1)).at(point)[0] for index in self.indices]  # as in every row
        shares = special.softmax([0.0, *predictors])[1:]
        return self.size * np.kron(
            np.eye(self.basis.rank), np.diag(shares) - np.outer(shares, shares)
        )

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
    etas = [jets.plain(eta) for eta in predictors]
    is_large = not all(np.max(eta) < jets.LARGEST_EXPONENT for eta in etas)
    top = reduce(np.maximum, etas, 0.0) if is_large else 0.0
    odds = [np.exp(eta - top if is_large else eta) for eta in etas]
    total = sum(odds, np.exp(-top))
    values = sum(map(np.multiply, etas, chosen.T), -top - np.log(total))
    if not (order := jets.order_of(*predictors)):
        return values
    shares = [own / total for own in odds]
    pairs = combinations_with_replacement(range(len(shares)), 2) if order > 1 else ()
    seconds = {(i, j): shares[i] * (shares[j] - 1 if i == j else shares[j]) for i, j in pairs}
    return jets.compose(values, predictors, list(map(np.subtract, chosen.T, shares)), seconds)


class OrderedLikelihood(CategoryLikelihood):
    """The cumulative link model. Minus the first threshold is its intercept.

    `names` are those of the columns of `exog`, then of the thresholds. `quantile` is the inverse
    of the `latent` distribution function.
    """

    def __init__(
        self,
        codes: Array,
        exog: Array,
        offset: Array,
        names: Sequence[str],
        latent: Latent,
        quantile: Callable[[Array], Array],
    ) -> None:
        self.slopes = slopes = exog.shape[1]
        super().__init__(codes, len(names) - slopes + 1)
        self.latent, self.offset, self.guess_is_null = latent, offset, not np.ptp(offset)
        self.design = np.column_stack([exog, -np.ones(len(codes))])
        self.basis = basis = standardise(self.design)
        cuts = [names[slopes + level] for level in self.observed[:-1]]
        self.coefficients = basis.coefficients([*names[:slopes], cuts[0]])

        guess = quantile(np.cumsum(self.counts)[:-1] / self.size)
        self.coefficient_guess = np.zeros(basis.rank)
        self.coefficient_guess[0] = -guess[0] - offset.mean()
        self.blocks = [Gaps(cuts[1:], np.diff(guess))] if cuts[1:] else []
        # The predictors run to the threshold below a row's category, or to the first one.
        lower = np.arange(len(cuts) - 1) < self.codes[:, None] - 1
        index = Index.of(np.hstack([-basis.columns, lower]), offset=-offset)
        gap = Index.of(np.eye(len(cuts) + 1)[self.codes, 1:-1], basis.rank)
        places, is_highest = np.arange(len(codes)), self.codes == len(cuts)
        self.objective = RowSum(
            Rows(self._lowest, None, [index], places).take(self.codes == 0),
            Rows(self._between, None, [index, gap], places).take((self.codes > 0) & ~is_highest),
            Rows(self._highest, None, [index], places).take(is_highest),
        )

    def information(self, point: Array) -> Array:
        """With the other thresholds projected out."""
        if point.ndim > 1:
            return np.array([self.information(one) for one in point])
        return self._informations(point)[0]

    def null_fit(self, flat: Array | None = None) -> NullFit:
        """The other thresholds are flat too."""
        flat, point, free = self.null_optimum(flat)
        size = self.informative_rows(point).sum() if free.size else self.size
        information, thresholds = self._informations(point)
        height = null_height(flat, free, information, size) + flat_height(thresholds / size)
        return NullFit(point, information, size, height, free)

    @property
    def completely_separated(self) -> bool:  # type: ignore[override]
        """Also at one threshold, if that and every slope can then move freely."""
        return super().completely_separated or self.optimum.flat.shape[1] >= self.basis.rank

    def for_integration(self) -> Likelihood:
        # A warp would bend the plateau on which a gap grows with the slopes.
        if not self.blocks or self.optimum.is_flat(self.block_slices[0][1]):
            return super().for_integration()
        gaps = self.block_slices[0][1]
        return WarpedLikelihood(self, self.start, [gamma_warp(gaps, self.start[gaps])])

    def to_point(self, params: Array) -> Array:
        slopes, (first, *steps) = params[: self.slopes], params[self.slopes :]
        cuts = np.cumsum([first, *np.exp(steps)])[self.observed[:-1]]
        return super().to_point(np.concatenate([slopes, cuts[:1], np.log(np.diff(cuts))]))

    def to_params(self, point: Array) -> Array:
        slopes, (first, *steps) = np.split(super().to_params(point), [self.slopes])
        cuts = np.cumsum([first, *np.exp(steps)])
        cuts = np.concatenate([[cuts[0] + BOUNDARY], cuts, [cuts[-1] - BOUNDARY]])
        cuts = cuts[np.searchsorted(self.observed, np.arange(self.levels - 1), side="right")]
        return np.concatenate([slopes, cuts[:1], np.log(np.maximum(np.diff(cuts), ON_BOUND))])

    def _informations(self, point: Array) -> tuple[Array, Array]:
        """`information`, and that of the thresholds after the first."""
        rank, columns = self.basis.rank, self.basis.columns
        predictors, which = np.unique(columns @ point[:rank] + self.offset, return_inverse=True)
        cuts = np.cumsum(np.append(0.0, point[rank:])) - predictors[:, None]

        # Each category's probability moves with the threshold above it and the one below it.
        density = np.exp(self.latent.log_pdf(cuts))
        shares = np.diff(np.exp(self.latent.log_cdf(cuts)), axis=1, prepend=0.0)
        shares = np.column_stack([shares, np.exp(self.latent.log_sf(cuts[:, -1]))])
        inverse = 1 / np.maximum(shares, EPSILON)
        change = np.diff(density, axis=1, prepend=0.0, append=0.0)
        rows = np.bincount(which)
        beside = np.diag(rows @ (density[:, 1:] * density[:, :-1] * inverse[:, 1:-1]), 1)
        own = np.diag(rows @ (density**2 * (inverse[:, 1:] + inverse[:, :-1])))
        thresholds = (own - beside - beside.T)[1:, 1:]
        cross = (density * np.diff(change * inverse, axis=1))[which, 1:].T @ columns
        joint = weighted_gram(columns, np.sum(change**2 * inverse, axis=1)[which])
        return joint - cross.T @ solve(thresholds, cross), thresholds

    def _lowest(self, _: None, upper: Value) -> Value:
        return self.latent.log_below(upper)

    def _between(self, _: None, lower: Value, gap: Value) -> Value:
        log_upper = self.latent.log_below(lower + gap)
        return log_upper + jets.log_complement(self.latent.log_below(lower) - log_upper)

    def _highest(self, _: None, lower: Value) -> Value:
        return self.latent.log_above(lower)
