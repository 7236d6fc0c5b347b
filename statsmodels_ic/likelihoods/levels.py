"""A GLM with the levels of one factor integrated out, by default under a flat prior.

Given the other coefficients each level is one integral, which quadrature gives. With few events a
level, no expansion around the joint mode does: their skews add up, and move the slopes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ..numerics import LOG_2PI, Array, Expansion, blocks, finite, normal_log_density, weighted_gram
from ..numerics.newton import maximise
from ..numerics.tolerances import (
    EXACT_COMBINATION,
    EXACT_LEVEL_GAIN,
    LEVEL_MODE_GAIN,
    NEWTON_GAIN,
    WHOLE_NUMBER,
)
from .base import Likelihood, NullFit, flat_height
from .basis import standardise
from .dummies import Dummies, largest_factor
from .families import LogPoisson
from .single_index import SingleIndexLikelihood

LEAST_SKEW = 12.0
"""Levels with a flat prior are integrated out if their variances add up to so much."""
POISSON_LEVELS = 100
"""A Poisson model's levels are cheap, so from this many on their variances do not matter."""
NODES, TAIL = 19, 18.0
"""A level's quadrature has so many nodes, and goes so many standard deviations past its top."""
FLAT_REACH, FLAT_INFORMATION = 3.0, 0.1
"""A level's top is flat if half its length is more, and its curvature less."""
WIDEST = 1.5
"""The most that is taken for one: a wider level has a flat top, and edges of about this width."""
PRIOR_REACH = 3.0
"""Under a normal prior, a top ends within so many of its standard deviations."""
LONGEST_STEP, MAX_STEPS = 2.0, 40
"""Of Newton's method for the levels' modes."""
FAR_LEVEL = 60.0
"""Stands for the infinite value of a level whose outcomes are all the least, or all the most."""


class Levels(NamedTuple):
    """The levels' posteriors, given each of a batch of points. The nodes are on the second axis."""

    value: Array  # the log of their integral
    nodes: Array  # their values
    shares: Array  # and the posterior mass at each
    rows: Sequence[Array]  # there, the rows' scores and observed information


class LevelPrior(NamedTuple):
    """For a batch: a level is normal, with this mean and the variance of g over its weight."""

    mean: Array
    g: Array


def without_levels(
    likelihood: Likelihood, constant: bool, flat: Sequence[int]
) -> LevelsLikelihood | None:
    """Integrate out the largest factor among the `flat` columns, if that can be done and pays."""
    if not (factor := largest_factor(likelihood, constant, flat)):
        return None
    assert isinstance(likelihood, SingleIndexLikelihood)
    family = likelihood.family
    totals: Any = partial(np.bincount, factor.codes)
    means = totals(family.weights * family.response) / totals(family.weights)
    is_finite = totals(~family.on_boundary() | (family.response != means[factor.codes])) > 0
    if likelihood.optimum.flat.shape[1] != np.sum(~is_finite):  # other columns separate too
        return None
    values = np.where(means > 0, FAR_LEVEL, -FAR_LEVEL)
    values[is_finite] = family.link(means[is_finite])
    with np.errstate(all="ignore"):
        variances = 1 / totals(family.information(values[factor.codes]))[is_finite]
    is_cheap = isinstance(family, LogPoisson) and len(variances) >= POISSON_LEVELS
    if not (is_cheap or variances.sum() >= LEAST_SKEW):
        return None
    return LevelsLikelihood(likelihood, factor, values, is_finite, family.weights)


class LevelsLikelihood(Likelihood):
    """The integral of the `whole` likelihood over a factor's levels, in its other coefficients.

    Parameters
    ----------
    values : ndarray
        Each level's mean response, on the scale of the link. Under a prior they are not read.
    is_finite : ndarray
        The others are predicted perfectly, so their rows are left out.
    weights : ndarray
        Of the rows, in the means about which a level's columns are taken.
    held : ndarray, optional
        Which coefficients of the whole are not zero.

    Attributes
    ----------
    others : ndarray
        The places of its own among them.
    """

    is_concave = True

    def __init__(
        self,
        whole: Any,
        factor: Dummies,
        values: Array,
        is_finite: Array,
        weights: Array,
        held: Array | bool = True,
    ) -> None:
        self.whole, self.factor, self.values, self.is_finite = whole, factor, values, is_finite
        self.others = np.setdiff1d(np.flatnonzero(np.full(len(whole.names), held)), factor.places)
        rows = np.argsort(factor.codes, kind="stable")
        rows = rows[is_finite[factor.codes[rows]]]
        self.counts, self.weights = np.bincount(factor.codes)[is_finite], weights[rows]
        self.firsts, self.family = np.cumsum(self.counts) - self.counts, whole.family.part(rows)
        self.size, self.constant = self.family.size, whole.objective.constant
        given = np.vstack([whole.design[np.ix_(rows, self.others)].T, whole.offset[rows]])
        self.means = self._sums(given * self.weights) / self._sums(self.weights)
        within = given - self._spread(self.means)
        within[np.abs(within).max(axis=1) <= EXACT_COMBINATION * np.abs(given).max(axis=1)] = 0.0
        basis, names = standardise(within[:-1].T), whole.coefficients.names
        self.coefficients = basis.coefficients([names[place] for place in self.others])
        self.columns, self.offset = basis.columns.T, within[-1]
        self.start = basis.from_user @ whole.to_params(whole.estimate)[self.others]
        # A Poisson level has one shape at every point, so its mode stands for its integral.
        self.has_one_shape = isinstance(self.family, LogPoisson)
        self.row_cost = 2.0 if self.has_one_shape else 4.0 + NODES

    @classmethod
    def of_all(cls, whole: Any, factor: Dummies, null: NullFit) -> LevelsLikelihood:
        """For a `LevelPrior`, which keeps every level finite. The weights are the `null` fit's."""
        count, weights = len(factor.places), whole.family.information(whole.predictor(null.point))
        own = cls(whole, factor, np.zeros(count), np.ones(count, dtype=bool), weights)
        own.has_one_shape, own.row_cost = False, 4.0 + 2 * NODES
        return own

    def loglike(self, points: Array) -> Array:
        return self._evaluate(points, 0).value

    def gradient(self, points: Array) -> tuple[Array, Array]:
        return self._evaluate(points, 1)[:2]

    def expand(self, point: Array) -> Expansion:
        found = self._evaluate(np.atleast_2d(point), 2)
        return found if point.ndim > 1 else found.take(0)

    def null_fit(self, flat: Array | None = None) -> NullFit:
        """The levels are fitted too, and have their share of the flat prior's height."""
        flat = np.zeros((len(self.start), 0)) if flat is None else flat

        def expand(own: Array) -> Expansion:
            value, gradient, curvature = self._evaluate((flat @ own)[None], 2, True).take(0)
            return Expansion(value, gradient @ flat, flat.T @ curvature @ flat)

        point = flat @ maximise(None, expand, np.zeros(flat.shape[1]), tolerance=NEWTON_GAIN).point
        modes = self._spread(self.given(point[None], at_modes=True).nodes[0, 0])
        weights = self.family.information(self._predictor(point) + modes)
        information = weighted_gram(self._centred(weights[None])[0].T, weights)
        height = np.sum(np.log(self._sums(weights) / self.size) - LOG_2PI) / 2
        height += flat_height(flat.T @ information @ flat / self.size)
        return NullFit(point, information, self.size, height, flat[:, :0])

    def separation_notes(self) -> tuple[str, ...]:
        return self.whole.separation_notes()

    def sub_model(self, held: Array) -> LevelsLikelihood:
        """That of the `held` coefficients of the whole."""
        levels = self.factor, self.values, self.is_finite
        return LevelsLikelihood(self.whole, *levels, self.whole.family.weights, held)

    def places_of(self, flat: Sequence[int]) -> tuple[int, ...]:
        """Where those of the whole's `flat` coefficients that are left stand among its own."""
        return tuple(np.flatnonzero(np.isin(self.others, flat)).tolist())

    def whole_mode(self, params: Array) -> tuple[Array, float]:
        """All the coefficients, with the levels at their modes; and the log-likelihood there."""
        found = self.given((self.coefficients.from_user @ params)[None], at_modes=True)
        return self._whole(params, found.nodes[0, 0]), float(found.value[0] + self.constant)

    def whole_moments(self, mean: Array, cov: Array, far_sd: float) -> tuple[Array, Array]:
        """Those of all the coefficients. A level's mean is nearly linear in the others."""
        from_user, is_finite, factor = self.coefficients.from_user, self.is_finite, self.factor
        _, (nodes,), (shares,), (score,) = self.given((from_user @ mean)[None], order=1)
        centres = np.sum(shares * nodes, axis=0)
        pull = np.sum(self._spread(shares * (nodes - centres)) * score[0], axis=0)
        slopes, variances = (
            np.zeros((len(is_finite), len(mean))),
            np.full(len(is_finite), far_sd**2),
        )
        slopes[is_finite] = self._sums(pull * self.columns).T @ from_user - self.means[:-1].T
        variances[is_finite] = np.sum(shares * (nodes - centres) ** 2, axis=0)
        moves = np.zeros((len(self.whole.names), len(mean)))
        moves[self.others], moves[factor.places] = np.eye(len(mean)), factor.coefficients(slopes)
        return self._whole(mean, centres), self._plus_levels(moves @ cov @ moves.T, variances)

    def mixed_moments(self, points: Array, prior: LevelPrior) -> tuple[Array, Array]:
        """The same over equally likely `points`, each with its `prior`."""
        _, nodes, shares, _ = self.given(points, prior)
        centres = np.sum(shares * nodes, axis=1)
        variances = np.sum(shares * (nodes - centres[:, None]) ** 2, axis=1).mean(axis=0)
        means = np.array(list(map(self._whole, points @ self.coefficients.to_user.T, centres)))
        return means.mean(axis=0), self._plus_levels(np.cov(means.T, ddof=0), variances)

    def _plus_levels(self, cov: Array, variances: Array) -> Array:
        places, coefficients = self.factor.places, self.factor.coefficients
        cov[np.ix_(places, places)] += coefficients(coefficients(np.diag(variances)).T)
        return cov

    def _whole(self, params: Array, levels: Array) -> Array:
        values, whole = self.values.copy(), np.zeros(len(self.whole.names))
        values[self.is_finite] = levels - np.append(params, 1.0) @ self.means
        whole[self.others], whole[self.factor.places] = params, self.factor.coefficients(values)
        return whole

    def _evaluate(self, points: Array, order: int, at_modes: bool = False) -> Expansion:
        """If `at_modes`, of the profile likelihood."""
        size, constant = points.shape[1], self.constant
        if self.has_one_shape and not at_modes:
            at_modes, constant = True, constant + self._log_volume
        found = Expansion(*(np.zeros((len(points), *[size] * x * (x <= order))) for x in range(3)))
        cells = len(self.offset) * (1 if at_modes else NODES) * (1 + size * (order > 1))
        for run in blocks(len(points), cells):
            value, _, shares, rows = self.given(points[run], None, order, at_modes)
            found.value[run] = finite(value + constant)
            means = list(map(partial(np.einsum, "bqn,bqn->bn", self._spread(shares)), rows))
            if order:
                found.gradient[run] = means[0] @ self.columns.T
            if order > 1:  # the mean information, less the variance of each level's score
                columns = self._centred(means[1])
                found.curvature[run] = columns * means[1][:, None] @ columns.swapaxes(1, 2)
                gaps = (rows[0] - means[0][:, None]) * self._spread(np.sqrt(shares))
                for part in blocks(NODES * (not at_modes), columns.size):
                    scores = self._sums(gaps[:, None, part] * columns[:, :, None])
                    scores = scores.reshape(len(scores), size, np.prod(scores.shape[2:]))
                    found.curvature[run] -= scores @ scores.swapaxes(1, 2)
        return found

    @np.errstate(all="ignore")
    def given(
        self, points: Array, prior: LevelPrior | None = None, order: int = 0, at_modes: bool = False
    ) -> Levels:
        """The levels' posteriors, with the rows' derivatives to this `order`."""
        eta, centres, precisions = self._predictor(points), self.means[-1], np.zeros((1, 1))
        if prior:
            centres = centres + prior.mean[:, None]
            precisions = self._sums(self.weights) / prior.g[:, None]
        modes, spreads, reaches = self._modes(eta, centres, precisions, at_modes)
        moves, widths = (0.0, 1.0) if at_modes else _rule(spreads, reaches, precisions)
        nodes = modes[:, None] + moves
        kernel, *rows = self.family.row_terms(eta[:, None] + self._spread(nodes), order)
        logs = np.fmax(self._sums(kernel), -np.inf)
        if prior:
            logs += normal_log_density(nodes - centres[:, None], 1 / precisions[:, None])
        top = logs.max(axis=1, keepdims=True)
        shares = np.exp(logs - top) * widths
        total = shares.sum(axis=1, keepdims=True)
        rows = [np.nan_to_num(own, copy=False, posinf=0.0, neginf=0.0) for own in rows]
        return Levels(np.sum(top + np.log(total), axis=(1, 2)), nodes, shares / total, rows)

    def _modes(
        self, eta: Array, centres: Array, precisions: Array, exactly: bool
    ) -> tuple[Array, Array, Array]:
        """The levels' modes, their standard deviations, and half the lengths of any flat tops."""
        family, reaches = self.family, np.zeros((len(eta), 1))
        if self.has_one_shape:
            return self._tops(eta)[1], self._events[None] ** -0.5, reaches
        modes = np.tile(self.values[self.is_finite], (len(eta), 1))
        is_flat = np.zeros(modes.shape, dtype=bool)
        if precisions.any() or np.abs(eta).max(initial=0.0) > 2 * FLAT_REACH:
            lower, upper = self._tops(eta)
            best, span = centres.clip(lower, upper), PRIOR_REACH * precisions**-0.5
            lower, upper = np.maximum(lower, best - span), np.minimum(upper, best + span)
            modes, reaches = (upper + lower) / 2, (upper - lower) / 2
            information = self._sums(family.derivatives(eta + self._spread(modes))[1]) + precisions
            is_flat = (reaches > FLAT_REACH) & (information < FLAT_INFORMATION) & (not exactly)
        for _ in range(MAX_STEPS):
            score, information = map(self._sums, family.derivatives(eta + self._spread(modes)))
            score, information = score - precisions * (modes - centres), information + precisions
            step = np.nan_to_num(score / information).clip(-LONGEST_STEP, LONGEST_STEP) * ~is_flat
            modes += step
            if not (step * score > (EXACT_LEVEL_GAIN if exactly else LEVEL_MODE_GAIN)).any():
                break
        return modes, np.fmin(information**-0.5, WIDEST), reaches * is_flat

    def _tops(self, eta: Array) -> tuple[Array, Array]:
        """For each level, the least and the largest value that nearly fit it best.

        Between them, as many binomial trials have a positive predictor as there are successes.
        """
        weights, events = self.family.weights, self._events
        if isinstance(self.family, LogPoisson):
            upper = np.log(np.where(events > 0, events, 1.0) / self._sums(weights * np.exp(eta)))
            return np.where(events > 0, upper, -np.inf), upper
        order = np.argsort(np.arctan(eta) + 4 * self._spread(np.arange(len(events))), axis=1)
        below, ordered = weights[order].cumsum(axis=1), -np.take_along_axis(eta, order, axis=1)
        failures = (trials := self._sums(weights)).cumsum() - events
        passed = (below < self._spread(failures + x) for x in (WHOLE_NUMBER, -WHOLE_NUMBER))
        places = (self.firsts + self._sums(1 * own).clip(max=self.counts - 1) for own in passed)
        lower, upper = (np.take_along_axis(ordered, own, axis=1) for own in places)
        return np.where(events > 0, lower, -np.inf), np.where(events < trials, upper, np.inf)

    @cached_property
    def _events(self) -> Array:
        return self._sums(self.family.weights * self.family.response)

    @cached_property
    def _log_volume(self) -> float:
        """What the levels' integrals add to their maxima."""
        integral, top = (self.given(self.start[None], at_modes=x).value[0] for x in (False, True))
        return float(integral - top)

    def _predictor(self, points: Array) -> Array:
        return points @ self.columns + self.offset

    def _centred(self, weights: Array) -> Array:
        """The columns less their means in each level, under each row of `weights`."""
        sums = self._sums(weights[:, None] * self.columns)
        return self.columns - self._spread(np.nan_to_num(sums / self._sums(weights)[:, None]))

    def _sums(self, rows: Array) -> Array:
        return np.add.reduceat(rows, self.firsts, axis=-1)

    def _spread(self, levels: Array) -> Array:
        return levels.repeat(self.counts, axis=-1)


def _rule(spreads: Array, reaches: Array, precisions: Array) -> tuple[Array, Array]:
    """Nodes and weights of the trapezoid rule after a map that is densest at ``+-reaches``.

    Under a prior it has twice the nodes, since a level's tail may be the prior's.
    """
    priors = np.where(precisions > 0, precisions**-0.5, 0.0)
    tails = np.maximum(TAIL, 2 * PRIOR_REACH * priors / spreads)[:, None]
    count = 2 * NODES - 1 if precisions.any() else NODES
    if not (reaches.any() or precisions.any()):  # then one map serves every level
        tails, reaches = tails[:1, :, :1], reaches[:1, :1]
    ratios = (reaches / spreads if reaches.any() else reaches)[:, None]
    spreads = spreads[:, None]
    last = np.arcsinh(np.sqrt(tails * (tails + 2 * ratios)))
    stretch = last * np.linspace(-1, 1, count)[:, None]
    cosh, tanh = np.cosh(stretch), np.tanh(stretch)
    root = np.hypot(cosh, ratios)
    slopes = root / cosh**2 + (tanh * cosh) ** 2 / root
    return spreads * tanh * root, spreads * slopes * (2 * last / (count - 1))
