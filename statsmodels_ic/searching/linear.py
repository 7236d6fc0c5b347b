"""The engine for Gaussian linear models, which one triangular factor describes completely."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from ..bayes.linear import Shrinkage, null_log_evidence
from ..flags import FitFlag
from ..likelihoods.gaussian import Whitened, gaussian_llf
from ..numerics import Array, stacks
from ..numerics.tolerances import (
    CANCELLED_SQUARES,
    DEPENDENT_COLUMN,
    EXACT_RESIDUAL,
    LEAST_PIVOT,
    SOUND_PIVOTS,
    SOUND_PIVOTS_BY_ROW,
)
from ..priors import GPrior
from ..selection.scoring import Scoring
from .columns import Coding, Columns, triangle
from .engine import Engine, Estimates, LeastSquaresWeights, Limits, Rule, Scores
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
    """

    limits = Limits(chosen=1 << 21, allowed=1 << 22, block=1 << 14, chains=256, steps=1500)

    def __init__(self, data: Whitened, coding: Coding, term_set: TermSet, projected: Array) -> None:
        self.n, self.log_jacobian, self.coding = data.n, data.log_jacobian, coding
        self.names = coding.names
        targets = np.column_stack([data.response, data.constant][: 1 + (not term_set.intercept)])
        design = coding.extended(data.design)
        self.columns = columns = Columns(design, coding.terms, term_set, projected, targets)
        self.shared, self.width = columns.shared, len(columns.owner)
        lengths = np.linalg.norm(columns.targets, axis=0) + 1e-150
        self.tss = float(lengths[0] ** 2)
        self.root = np.hstack([columns.root, columns.targets / lengths])
        self.gram = stacks.bordered(self.root.T @ self.root)
        self.floor = self._rounding(float(np.linalg.norm(data.response))) ** 2
        self.hides_constant = False
        if len(lengths) > 1 and lengths[1] > DEPENDENT_COLUMN * np.linalg.norm(data.constant):
            every = np.ones((1, self.width), dtype=bool)
            self.hides_constant = bool(self._residuals(every, self.width + 1)[0][0] < 1e-18)
        self._tables: dict[GPrior, tuple[int, Shrinkage]] = {}

    def llf(self, unexplained: Array | float) -> Array:
        log_rss = np.log(unexplained) + np.log(self.tss)
        return np.asarray(gaussian_llf(log_rss, self.n)) + self.log_jacobian

    def is_exact(self, unexplained: Array, slopes: Array) -> Array:
        return (unexplained <= self.floor) | (slopes + self.shared >= self.n)

    @property
    def null_evidence(self) -> float:
        """Of the columns that are projected out, which under a g-prior are those of its null."""
        return null_log_evidence(np.log(self.tss), self.n, self.shared) + self.log_jacobian

    def shrinkage(self, scoring: Scoring) -> Shrinkage:
        assert isinstance(scoring.parameter_prior, GPrior)
        return Shrinkage(scoring.parameter_prior, self.n, self.shared)

    def score(self, models: Array, scoring: Scoring, tier: int) -> Scores:
        held, scores = self.columns.held(models), Scores.blank(len(models))
        unexplained, slopes = self._residuals(held, self.width)
        exact = self.is_exact(unexplained, slopes)
        collinear = slopes < held.sum(axis=1) + self.columns.redundant
        scores.flag(collinear & (not self.coding.overlaps), FitFlag.COLLINEAR)
        scores.flag(exact, FitFlag.EXACT)
        rows = np.flatnonzero(~exact)
        unexplained, slopes = unexplained[rows], slopes[rows]
        scores.llf[rows], scores.k[rows] = self.llf(unexplained), slopes + self.shared + 1
        if not scoring.is_bayesian or not len(rows):
            return scores
        shrinkage = self.shrinkage(scoring)
        if tier == 0:  # splines are near enough for all but the table
            shrinkage = self._tabulated(shrinkage, 1 << int(slopes.max()).bit_length())
            scores.error[rows] = 1e-12
        scores.log_evidence[rows] = self.null_evidence + shrinkage.log_factor(slopes, unexplained)
        if self.hides_constant:  # a model that spans the constant has the intercept's null
            spans = self._residuals(held[rows], self.width + 1)[0] < 1e-18
            left, flat = 1 - self.gram[self.width, self.width + 1] ** 2, self.shared + 1
            shrinkage = Shrinkage(shrinkage.prior, self.n, flat)
            factor = shrinkage.log_factor(slopes[spans] - 1, unexplained[spans] / left)
            null = null_log_evidence(np.log(self.tss * left), self.n, flat) + self.log_jacobian
            scores.log_evidence[rows[spans]] = null + factor
        return scores

    @property
    def to_user(self) -> Array:  # type: ignore[override]
        return self.columns.to_user

    def held_names(self, models: Array) -> Array:
        return self.columns.user_columns(self.columns.held(models))

    def estimates(
        self, models: Array, scoring: Scoring, tails: Array | None = None
    ) -> Iterator[Estimates]:
        first, spread, held = self.shared, np.sqrt(self.tss), self.columns.held(models)
        independent = self.columns.independent(held)[0] if self.columns.tolerance else held
        collinear = (independent != held).any(axis=1) | (self.columns.redundant > 0)
        for places, index in stacks.by_width(independent, len(self.root) + first**2):
            count, width = index.shape
            wanted = np.column_stack([index, np.full(count, self.width)])
            upper = np.asarray(np.linalg.qr(self.root.T[wanted].swapaxes(1, 2), mode="r"))
            lengths = np.abs(upper.diagonal(axis1=1, axis2=2))
            unexplained = lengths[:, width] ** 2 if width < len(self.root) else np.zeros(count)
            inverse = np.linalg.inv(upper[:, :width, :width])
            slopes = (inverse @ upper[:, :width, width:])[..., 0] * spread
            share, square, noise, scale = self.multipliers(
                None if not scoring.is_bayesian else self.shrinkage(scoring),
                np.full(count, width),
                np.maximum(unexplained, self.floor),
            )
            mean = np.empty((count, first + width))
            mean[:, :first], mean[:, first:] = self.columns.levels[:, 0], slopes * share[:, None]
            cov = np.zeros((count, first + width, first + width))
            cov[:, range(first), range(first)] = (scale * self.tss)[:, None]
            cov[:, first:, first:] = inverse @ inverse.swapaxes(1, 2) * noise[:, None, None]
            cov[:, first:, first:] *= self.tss
            doubt = slopes * (square - share**2)[:, None]
            cov[:, first:, first:] += doubt[:, :, None] * slopes[:, None, :]
            index = np.hstack([np.tile(np.arange(first), (count, 1)), index + first])
            df, flags = (
                np.full(count, self.n - first - width),
                collinear[places] * FitFlag.COLLINEAR,
            )
            yield Estimates(places, index, mean, cov, scale * self.tss, df, flags)

    def least_squares_weights(self, rule: Rule) -> LeastSquaresWeights | None:
        owner, rows = self.columns.owner, self.n - self.shared
        kept = int(np.sum(owner < 0))
        is_collinear = self.columns.tolerance and self.width < rows
        if is_collinear or kept >= rows or (self.hides_constant and rule.scoring.is_bayesian):
            return None
        upper = triangle(self.root[:, : self.width + 1].copy())
        if (upper.diagonal()[:kept] <= self.columns.tolerance).any():
            return None
        slopes, shrinkage = np.arange(kept, self.width + 1), None
        if rule.scoring.is_bayesian:
            by_columns = np.zeros(len(slopes))
            shrinkage = self._tabulated(self.shrinkage(rule.scoring), self.width)
        else:
            by_columns = rule.log_fit(0.0, slopes + self.shared + 1)
        return LeastSquaresWeights(
            upper[kept:, kept:].T @ upper[kept:, kept:],
            owner[kept:],
            rows - kept,
            rule.by_size,
            np.where(slopes < rows, by_columns, -np.inf),
            partial(self._log_fit, shrinkage, kept, rule.c_hat or 1.0),
            may_be_singular=self.columns.least**2 * self.least_unexplained < LEAST_PIVOT * self.n,
        )

    def _log_fit(
        self, shrinkage: Shrinkage | None, kept: int, c_hat: float, columns: Array, left: Array
    ) -> Array:
        left = np.clip(left, self.least_unexplained, 1.0)
        if shrinkage is None:
            return np.log(left) * (-self.n / 2 / c_hat)
        return shrinkage.log_factor(columns.ravel() + kept, left.ravel()).reshape(left.shape)

    def has_estimates(self, scoring: Scoring) -> bool:
        return not (self.coding.extra.size or (scoring.is_bayesian and self.hides_constant))

    def multipliers(self, shrinkage: Shrinkage | None, slopes: Array, unexplained: Array) -> Array:
        """As `Shrinkage.moments`; without a prior, s is 1 and v the unbiased variance."""
        if shrinkage is not None:
            return shrinkage.moments(slopes, unexplained)
        moments = np.ones((4, len(slopes)))
        moments[2:] = unexplained / np.maximum(self.n - self.shared - slopes, 1e-9)
        return moments

    @cached_property
    def least_unexplained(self) -> float:
        """A lower bound on ``1 - R^2`` for the models that are not exact."""
        rest = self.root[self.width :, self.width]
        return max(float(rest @ rest), self.floor)

    def _tabulated(self, exact: Shrinkage, most_slopes: int) -> Shrinkage:
        most, table = self._tables.get(exact.prior, (-1, exact))
        if most < most_slopes:
            table = exact.tabulated(min(most_slopes, int(self.n) - 1), self.least_unexplained)
            self._tables[exact.prior] = most_slopes, table
        return table

    def _residuals(self, held: Array, target: int) -> tuple[Array, Array]:
        """What each model leaves of a column of `root`, and the model's rank."""
        left, rank = np.empty(len(held)), held.sum(axis=1)
        for part in stacks.by_similar_width(rank):
            index = stacks.padded_index(held[part])
            index[index == self.width] = len(self.gram) - 1
            index = np.vstack([index, np.full(index.shape[1], target)])
            with np.errstate(all="ignore"):
                pivots = stacks.squared_pivots(stacks.submatrices(self.gram, index))
                left[part] = pivots[-1]
                sound = (
                    pivots[:-1].min(axis=0, initial=1.0) * pivots[-1]
                    > SOUND_PIVOTS + SOUND_PIVOTS_BY_ROW * self.n
                )
            if not sound.all():
                tolerance = self.columns.tolerance
                lengths = stacks.orthogonal_lengths(self.root, index[:, ~sound], tolerance)
                left[part[~sound]] = lengths[-1] ** 2
                rank[part[~sound]] = (lengths[:-1] > tolerance).sum(axis=0)
        return left, rank

    def _rounding(self, size: float) -> float:
        """The residual length that rounding can leave, as a share of the response's spread."""
        rounding, rest = (
            EXACT_RESIDUAL * size / np.sqrt(self.tss),
            self.root[self.width :, self.width],
        )
        if (
            self.width and rest @ rest < CANCELLED_SQUARES * size**2 / self.tss
        ):  # large terms may cancel
            slopes = np.linalg.lstsq(
                self.columns.root, self.root[:, self.width], rcond=DEPENDENT_COLUMN
            )[0]
            rounding += self.columns.noise @ np.abs(slopes) / 50
        return max(rounding, EXACT_RESIDUAL)
