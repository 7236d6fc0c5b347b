"""The engine for Gaussian linear models, which one triangular factor describes completely."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..bayes.linear import Shrinkage, null_log_evidence
from ..flags import FitFlag
from ..likelihoods.gaussian import Whitened, gaussian_llf
from ..numerics import Array, blocks, stacks
from ..numerics.linalg import triangle
from ..numerics.tolerances import (
    CANCELLED_SQUARES,
    DEPENDENT_COLUMN,
    EXACT_RESIDUAL,
    LEAST_PIVOT,
    NEARLY_DEPENDENT,
    SOUND_PIVOTS,
    SOUND_PIVOTS_BY_ROW,
)
from ..priors import GPrior
from ..selection.scores import Scores
from ..selection.scoring import Criterion, Scoring
from .columns import Coding, Columns, held_by
from .engine import Engine, Estimates, LeastSquaresWeights, Limits, Tier
from .term_set import TermSet


class LinearEngine(Engine):
    """Least squares from the Gram matrix, or by orthogonalisation where that loses digits.

    Attributes
    ----------
    root : ndarray
        The working columns, then the response, then the constant if there is no intercept; all
        of length 1. The response's residual sum of squares is therefore ``1 - R^2``.
    shared : int
        The rank of the columns that are projected out: the intercept and the `projected` terms.
    hides_constant : bool
        Whether those do not span the constant, and yet some sub-model does.
    floor : float
        A fit is exact if it leaves no more than this unexplained.
    least_unexplained : float
        A lower bound on ``1 - R^2`` for the models that are not exact.
    """

    has_exact_moments = True
    limits = Limits(chosen=1 << 21, allowed=1 << 22, block=1 << 14, chains=256, steps=1500)

    def __init__(self, data: Whitened, coding: Coding, term_set: TermSet, projected: Array) -> None:
        self.n, self.log_jacobian = data.n, data.log_jacobian
        self.coding, self.names = coding, coding.names
        targets = np.column_stack([data.response, data.constant][: 1 + (not term_set.intercept)])
        design = coding.extended(data.design)
        self.columns = columns = Columns(design, coding.terms, term_set, projected, targets)
        self.shared, self.width, self.owner = columns.shared, len(columns.owner), columns.user_owner
        self.origin = np.append(columns.levels[:, 0], np.zeros(self.width))
        lengths = np.linalg.norm(columns.targets, axis=0) + 1e-150
        self.tss = float(lengths[0] ** 2)
        self.root = np.hstack([columns.root, columns.targets / lengths])
        self._find_floor(float(data.response @ data.response) / self.tss)
        self.hides_constant = False
        if len(lengths) > 1 and lengths[1] > DEPENDENT_COLUMN * np.linalg.norm(data.constant):
            self.hides_constant = self._spans_constant(np.ones((1, self.width), dtype=bool))[0]
        self._tables: dict[GPrior, tuple[int, Shrinkage]] = {}

    def llf(self, unexplained: Array | float) -> Array:
        log_rss = np.log(unexplained) + np.log(self.tss)
        return np.asarray(gaussian_llf(log_rss, self.n)) + self.log_jacobian

    def is_exact(self, unexplained: Any, slopes: Any) -> Any:
        return (unexplained <= self.floor) | (slopes + self.shared >= self.n)

    def residual_df(self, slopes: Any) -> Array:
        return np.maximum(self.n - self.shared - slopes, 1e-9)

    @property
    def null_evidence(self) -> float:
        """Of the columns that are projected out, which under a g-prior are those of its null."""
        return null_log_evidence(np.log(self.tss), self.n, self.shared) + self.log_jacobian

    def shrinkage(self, scoring: Scoring, most_slopes: int | None = None) -> Shrinkage:
        """The integrals over g: by quadrature, or from splines for up to `most_slopes`."""
        prior = scoring.parameter_prior
        assert isinstance(prior, GPrior)
        exact = Shrinkage(prior, self.n, self.shared)
        if most_slopes is None:
            return exact
        most = min(most_slopes, int(self.n - self.shared) - 1)
        if prior not in self._tables or self._tables[prior][0] < most:
            self._tables[prior] = most, exact.tabulated(most, self.least_unexplained)
        return self._tables[prior][1]

    # Scores

    def score(self, models: Array, scoring: Scoring, tier: Tier, tolerances: Array) -> Scores:
        held, scores = held_by(models, self.columns.owner), Scores.blank(len(models))
        unexplained, slopes = self._residuals(held, self.width)
        collinear = slopes < held.sum(axis=1) + self.columns.redundant
        scores.flag(collinear & (not self.coding.overlaps), FitFlag.COLLINEAR)
        scores.flag(exact := self.is_exact(unexplained, slopes), FitFlag.EXACT)
        rows = np.flatnonzero(~exact)
        unexplained, slopes = unexplained[rows], slopes[rows]
        scores.llf[rows], scores.k[rows] = self.llf(unexplained), slopes + self.shared + 1
        if not scoring.is_bayesian or not len(rows):
            return scores
        shrinkage = self.shrinkage(scoring)
        if tier == Tier.ROUGH:  # splines are near enough for all but the table
            shrinkage = self.shrinkage(scoring, 1 << int(slopes.max()).bit_length())
            scores.error[rows] = 1e-12
        scores.log_evidence[rows] = self.null_evidence + shrinkage.log_factor(slopes, unexplained)
        if self.hides_constant:  # a model that spans the constant has the intercept's null
            spans = self._spans_constant(held[rows])
            left, flat = 1 - self._gram[self.width, self.width + 1] ** 2, self.shared + 1
            shrinkage = Shrinkage(shrinkage.prior, self.n, flat)
            factor = shrinkage.log_factor(slopes[spans] - 1, unexplained[spans] / left)
            null = null_log_evidence(np.log(self.tss * left), self.n, flat) + self.log_jacobian
            scores.log_evidence[rows[spans]] = null + factor
        return scores

    def least_squares_weights(self, criterion: Criterion) -> LeastSquaresWeights | None:
        columns, rows = self.columns, self.n - self.shared
        is_bayesian = criterion.scoring.is_bayesian
        kept, is_collinear = int(np.sum(columns.owner < 0)), columns.tolerance and self.width < rows
        if is_collinear or kept >= rows or (self.hides_constant and is_bayesian):
            return None
        upper = triangle(self.root[:, : self.width + 1].copy())
        if (upper.diagonal()[:kept] <= columns.tolerance).any():
            return None
        slopes, upper = np.arange(kept, self.width + 1), upper[kept:, kept:]
        shrinkage = self.shrinkage(criterion.scoring, self.width) if is_bayesian else None
        by_columns = 0.0 if is_bayesian else criterion.log_fit(0.0, slopes + self.shared + 1)
        return LeastSquaresWeights(
            upper.T @ upper,
            columns.owner[kept:],
            rows - kept,
            np.where(slopes < rows, by_columns, -np.inf),
            partial(self._log_fit, shrinkage, kept, criterion.c_hat or 1.0),
            is_exact=True,
            may_be_singular=columns.least**2 * self.least_unexplained < LEAST_PIVOT * self.n,
        )

    def _log_fit(
        self, shrinkage: Shrinkage | None, kept: int, c_hat: float, columns: Array, left: Array
    ) -> Array:
        left = np.clip(left, self.least_unexplained, 1.0)
        if shrinkage is None:
            return np.log(left) * (-self.n / 2 / c_hat)
        return shrinkage.log_factor(columns.ravel() + kept, left.ravel()).reshape(left.shape)

    @cached_property
    def _gram(self) -> Array:
        return stacks.bordered(self.root.T @ self.root)

    def _residuals(self, held: Array, target: int) -> tuple[Array, Array]:
        """What each model leaves of a column of `root`, and the model's rank."""
        left, rank, tolerance = np.empty(len(held)), held.sum(axis=1), self.columns.tolerance
        for part in stacks.by_similar_width(rank):
            index = stacks.padded_index(held[part])
            index[index == self.width] = len(self._gram) - 1
            index = np.vstack([index, np.full(index.shape[1], target)])
            with np.errstate(all="ignore"):
                pivots = stacks.squared_pivots(stacks.submatrices(self._gram, index))
                left[part], least = pivots[-1], pivots[:-1].min(axis=0, initial=1.0) * pivots[-1]
            if (unsound := ~(least > SOUND_PIVOTS + SOUND_PIVOTS_BY_ROW * self.n)).any():
                lengths = stacks.orthogonal_lengths(self.root, index[:, unsound], tolerance)
                left[part[unsound]] = lengths[-1] ** 2
                rank[part[unsound]] = (lengths[:-1] > tolerance).sum(axis=0)
        return left, rank

    def _spans_constant(self, held: Array) -> Array:
        return self._residuals(held, self.width + 1)[0] < DEPENDENT_COLUMN**2

    def _find_floor(self, squares: float) -> None:
        """What rounding can leave unexplained, of a response with these raw `squares`."""
        response, columns = self.root[:, self.width], self.columns
        rounding, least = EXACT_RESIDUAL * np.sqrt(squares), np.sum(response[self.width :] ** 2)
        if self.width and least < CANCELLED_SQUARES * squares:  # large terms may cancel
            slopes = np.linalg.lstsq(columns.root, response, rcond=DEPENDENT_COLUMN)[0]
            rounding += columns.noise @ np.abs(slopes) / 50
        self.floor = max(rounding, EXACT_RESIDUAL) ** 2
        self.least_unexplained = max(float(least), self.floor)

    # Estimates

    @property
    def to_user(self) -> Array:  # type: ignore[override]
        return self.columns.to_user

    def has_estimates(self, scoring: Scoring) -> bool:
        return not (self.coding.extra.size or (scoring.is_bayesian and self.hides_constant))

    def estimates(
        self, models: Array, scoring: Scoring, tails: Array | None = None
    ) -> Iterator[Estimates]:
        first, held = self.shared, held_by(models, self.columns.owner)
        independent = self.columns.independent(held)[0] if self.columns.tolerance else held
        is_collinear = (independent != held).any(axis=1) | (self.columns.redundant > 0)
        flags = is_collinear * FitFlag.COLLINEAR.value
        order = np.argsort(widths := independent.sum(axis=1))
        for places in (order[run] for run in blocks(len(order), 2 * (first + widths.max()) ** 2)):
            inverse, projected, unexplained = self._solve(independent[places])
            slopes, loadings = inverse @ projected, None
            if scoring.is_bayesian:
                moments = self.shrinkage(scoring).moments(widths[places], unexplained)
            else:  # no shrinkage, and the unbiased variance
                moments = np.ones((4, len(places)))
                moments[2:] = unexplained / self.residual_df(widths[places])
            share, square, noise, scale = moments[..., None, None]
            # Where a model is filled up, any slope's column serves: it gets zeros.
            columns = np.tile(np.arange(first + slopes.shape[1]), (len(places), 1))
            columns[:, first:] = first + stacks.padded_index(independent[places]).T % self.width
            mean, cov = self.origin[columns], np.eye(columns.shape[1]) * (scale * self.tss)
            mean[:, first:] = (share * slopes)[..., 0]
            if self.columns.least < NEARLY_DEPENDENT:  # its square would keep too few digits
                loadings = np.tile(np.eye(columns.shape[1]), (len(places), 1, 1))
                loadings[:, first:, first:] = inverse.swapaxes(1, 2)
                inverse, slopes = np.eye(slopes.shape[1])[None], projected
            cov[:, first:, first:] = noise * inverse @ inverse.swapaxes(1, 2)
            cov[:, first:, first:] += (square - share**2) * slopes @ slopes.swapaxes(1, 2)
            others = moments[3] * self.tss, self.n - first - widths[places], flags[places]
            yield Estimates(places, columns, mean, cov, *others, loadings)

    def _solve(self, held: Array) -> tuple[Array, Array, Array]:
        """Inverse triangular factors and ``Q'y``, filled up with zeros; and what is unexplained."""
        count, most = len(held), held.sum(axis=1).max()
        inverse, projected = np.zeros((count, most, most)), np.zeros((count, most, 1))
        unexplained, used = np.empty(count), np.column_stack([held, np.ones(count, dtype=bool)])
        for rows, index in stacks.by_width(used, len(self.root)):
            upper: Any = np.linalg.qr(self.root.T[index].swapaxes(1, 2), "r")
            width = index.shape[1] - 1
            inverse[rows, :width, :width] = np.linalg.inv(upper[:, :width, :width])
            projected[rows, :width] = upper[:, :width, width:]
            unexplained[rows] = (upper[:, width:, width] ** 2).sum(axis=1)
        inverse *= np.sqrt(self.tss)
        return inverse, projected, np.maximum(unexplained, self.floor)
