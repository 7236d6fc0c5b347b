"""Laplace's method, corrected as cheaply as the posterior allows."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from ..errors import DegenerateFitError, WorkLimitError
from ..numerics import LOG_2PI, Array, blocks, eigen, log_determinant
from ..numerics.tolerances import LEVEL_CURVATURE, NEGLIGIBLE_NODE
from . import importance
from .g_posterior import GPosterior
from .importance import Sampled
from .levels import tested_levels
from .mixture import sum_exp
from .next_term import expand_further, has_next_term
from .posterior import Mode, Moments, Posterior, blocks_log_prior, weighted_moments
from .proposal import Component, Plateau, Proposal
from .record import Integral

STAGES = (8, 0.004, 0.3), (32, 0.011, 1.0), (64, 0.015, 1.5), (256, 0.025, 2.5)
"""After so many pairs of probes, the Monte Carlo error and the largest log ratio to accept."""
TELLING_PAIRS = 64
"""So many pairs tell whether more of them could be accepted."""
LIGHT_MODE = 6.0
"""A mode whose log integral is so far below the highest one's is left out."""
MOMENTS_PRECISION, LEAST_SHARE = 0.009, 0.015
"""Sampling for the moments stops at this error over the root of the model's share of an average."""
SHIFTED_SIZE = 12
"""With this many parameters, small skews add up to a mean that lies far from the mode."""
SLICED_SIZE = 24
"""With fewer parameters, sampling is as fast as quadrature over a dispersion."""
SLICE_STEP, SLICE_DROP, MAX_SLICES = 1.3, 6.0, 40
"""Its nodes lie so many posterior widths apart, until the log integrand has dropped by so much."""


class Probed(NamedTuple):
    """For a batch: log evidences, their Monte Carlo errors, and which met a stage's limits."""

    log_evidence: Array
    mc_error: Array
    accepted: Array


def integrate(
    posterior: Posterior,
    guide: Posterior | None = None,
    method: str = "laplace",
    seed: int = 0,
    max_draws: float = math.inf,
    share: float | None = None,
    tolerance: float = 0.0,
) -> Integral:
    """Fit the Gaussian to one model, then take the first correction that can be trusted.

    In order: a closed form or quadrature, the next term of the expansion, quadrature over a
    factor's levels, a few probes, quadrature over a dispersion, and sampling.

    The modes of `guide` are further places to draw from. Past `max_draws` random points, this
    raises `WorkLimitError`. Given the model's `share` of an average, only the moments are wanted,
    and the evidence may be left uncorrected. A `tolerance` acts as `Likelihood.evidence_tolerance`.
    """
    likelihood, modes = posterior.likelihood, _distinct_modes(posterior)
    mode, sampler = modes[0], _Sampler(posterior, modes, guide, seed, max_draws)

    def result(value: float, moments: Callable[[], Moments] | None, **how: Any) -> Integral:
        if not math.isfinite(value):
            raise DegenerateFitError("The evidence is not finite. Use a wider, proper prior.")
        terms = posterior.terms(mode, float(value))._replace(**how)
        moments = moments or partial(sampler.moments, 1.0 if share is None else share)
        return Integral(terms, partial(_with_unbounded, posterior, moments))

    precision = importance.PRECISION
    if method == "laplace" or not mode.point.size:
        if len(modes) == 1 and (found := posterior.exact(mode)):
            return result(*found)
        if sampler.is_regular:
            if found := _expanded(posterior, mode):
                return result(*found)
            if marginal := tested_levels(posterior, mode, max_draws):
                own = integrate(marginal, None, method, seed, max_draws, share, tolerance)
                return result(own.terms.log_evidence, own.moments, mc_error=own.terms.mc_error)
            if share is None and not (likelihood.separation or posterior.has_long_tails):
                value, mc_error, accepted = probe(posterior, mode, seed, max_draws)
                if accepted[0]:
                    return result(value[0], None, mc_error=float(mc_error[0]))
            if found := _sliced(posterior, mode):
                return result(*found)
        tolerance = tolerance or likelihood.evidence_tolerance
        if not (share is None or tolerance or likelihood.hidden_modes):
            return result(mode.log_integral[0], None)
        precision = max(precision if likelihood.hidden_modes else posterior.precision, tolerance)
    draws = sampler.sample(precision, rough=tolerance > 0)
    diagnostics = {"mc_error": draws.mc_error, "pareto_k": draws.pareto_k}
    enough = tolerance > 0 or precision <= MOMENTS_PRECISION
    moments = partial(sampler.moments_of, draws) if enough else None
    return result(draws.log_integral, moments, method="importance", **diagnostics)


def probe(posterior: Posterior, modes: Mode, seed: int = 0, max_draws: float = np.inf) -> Probed:
    """Compare a batch of posteriors with their Gaussians, at ever more mirrored points.

    These cancel the skew to first order, so their mean ratio estimates the next term of the
    expansion.
    """
    (count, size), (centre, root) = modes.point.shape, posterior.gaussian(modes)
    normal = (seeded_points if isinstance(seed, int) else _normal_points)(size, seed)
    log_gaussian = -0.5 * (size * LOG_2PI + (normal * normal).sum(axis=1))
    value, error, accepted = np.zeros(count), np.full(count, np.inf), np.zeros(count, dtype=bool)
    ratios, active, done = np.empty((count, 2, len(normal))), np.arange(count), 0
    for pairs, most_error, most_excess in STAGES:
        if not len(active) or 2 * pairs > max_draws:
            break
        own = posterior.take(active), centre[active], root[active], normal[done:pairs]
        ratios[active, :, done:pairs] = mirrored(*own)
        seen = (ratios[active, :, :pairs] - log_gaussian[:pairs]).reshape(len(active), -1)
        total, shares = sum_exp(seen)
        gaps = shares[:, :pairs] + shares[:, pairs:] - 1 / pairs
        value[active] = total - math.log(2 * pairs)
        error[active] = np.sqrt((gaps * gaps).sum(axis=1) * pairs / (pairs - 1))
        is_even = seen.max(axis=1) - value[active] <= most_excess
        accepted[active] = is_even & (error[active] <= min(most_error, posterior.precision))
        is_hopeless = (pairs >= TELLING_PAIRS) & ~(error <= 2.5 * posterior.precision)
        active, done = active[~(is_hopeless | accepted)[active]], pairs
    return Probed(value + np.linalg.slogdet(root)[1], error, accepted)


def sample_near(posterior: Posterior, mode: Mode, max_draws: float) -> Sampled:
    """Sample one model with only this mode, as `integrate` does where probes fail."""
    return _Sampler(posterior, [mode], None, 0, max_draws).sample(posterior.precision, False)


def sample_roughly(posterior: Posterior, mode: Mode, maximum: Array, tolerance: float) -> Sampled:
    """As `integrate` does at this `tolerance`, for a model whose `maximum` may be at infinity."""
    sampler = _Sampler(posterior, [mode], None, 0, math.inf)
    sampler.far = maximum
    return sampler.sample(tolerance, rough=True)


def mean_shifts(posterior: Posterior, centre: Array, root: Array) -> tuple[Array, Array]:
    """How far the means lie from the Gaussians', whitened; and the skew that is left.

    To first order the shift is the slope of the log density's odd part, and what the slope leaves
    of that has the variance given. It is infinite, and the shift zero, if the probes cannot tell.
    """
    normal = seeded_points(centre.shape[1], 0)[: TELLING_PAIRS + 4 * centre.shape[1]]
    if 2 * centre.shape[1] > len(normal):
        return np.zeros(centre.shape), np.full(len(centre), np.inf)
    odd = np.subtract(*mirrored(posterior, centre, root, normal).swapaxes(0, 1)) / 2
    shifts = odd @ np.linalg.pinv(normal).T
    left = np.nan_to_num(np.mean((odd - shifts @ normal.T) ** 2, axis=1), nan=np.inf)
    signal = 1 - 4 * left[:, None] / len(normal) / shifts**2  # within two errors, it may be noise
    return np.where(signal > 0, signal * shifts, 0.0), left


def mirrored(posterior: Posterior, centre: Array, root: Array, normal: Array) -> Array:
    """The log densities at whitened points and at their negatives, shape (models, 2, points)."""
    both, values = np.concatenate([normal, -normal]), np.empty((len(centre), 2, len(normal)))
    for run in blocks(len(centre), both.size):
        points = np.concatenate(centre[run, None] + both @ root[run].swapaxes(1, 2))
        own = posterior.take(np.arange(len(centre))[run])
        values[run] = own.log_density(points).reshape(-1, 2, len(normal))
    return values


def _normal_points(size: int, seed: int) -> Array:
    """Sobol' points, with those of each stage moved to equally likely shells of the normal.

    The error of a few probes lies mostly in their radii. Each radius is exact for the mean of its
    sixth power, which is the degree of the next term.
    """
    points = special.ndtri(qmc.Sobol(size, seed=seed).random(STAGES[-1][0]) + 2.0**-31)
    for own in np.split(points, [stage[0] for stage in STAGES[:-1]]):
        edges = special.gammaincinv(size / 2, np.linspace(0, 1, len(own) + 1))
        sixth = special.poch(size / 2, 3) * np.diff(special.gammainc(size / 2 + 3, edges))
        shells, squares = 2 * np.cbrt(len(own) * sixth), (own * own).sum(axis=1)
        own *= np.sqrt(shells[squares.argsort().argsort()] / squares)[:, None]
    return points


seeded_points = lru_cache(maxsize=64)(_normal_points)


def _expanded(posterior: Posterior, mode: Mode) -> tuple[float, Callable[[], Moments]] | None:
    """The log evidence of a GLM and a way to its moments; None if it cannot be trusted."""
    found = expand_further(posterior, mode)

    def moments() -> Moments:
        ((mean,), (cov,)), likelihood = found.moments(), posterior.likelihood
        moves = likelihood.coefficients.to_user @ posterior.working_moves(mode.root)[0]
        at_mode = likelihood.params(posterior.working(mode.point))[0]
        return at_mode + moves @ mean, moves @ cov @ moves.T

    return (found.log_evidence[0], moments) if found.trusted[0] else None


def _sliced(posterior: Posterior, mode: Mode) -> tuple[float, Callable[[], Moments]] | None:
    """As `_expanded`, at each node of a quadrature over the one dispersion of a wide model."""
    if not isinstance(posterior, GPosterior) or mode.point.size < SLICED_SIZE:
        return None
    likelihood, prior, place = posterior.likelihood, posterior.prior, posterior.extras.start
    if posterior.first != place + 1:
        return None
    step = SLICE_STEP * np.linalg.norm(mode.root[0, place])
    axes, values, slices = np.delete(posterior.axes[:, :-1], place, axis=2), [], []
    for side in (1, -1):
        start = np.delete(mode.point, place, axis=1)
        for number in range(side < 0, MAX_SLICES):
            point = posterior.working(mode.point)
            point[0, -1] += side * number * step
            if (glm := likelihood.given_dispersion(point[0])) is None or not has_next_term(glm):
                return None
            information = prior.information * np.exp(-prior.log_dispersion(point))
            fixed = prior._replace(origin=prior.origin[:-1], information=information)
            own = GPosterior(fixed._replace(likelihood=glm), axes, posterior.count)
            own_mode = own.find_modes(start)
            if not (found := _expanded(own, own_mode)):
                return None
            start = own_mode.point
            values.append(found[0] + blocks_log_prior(likelihood, point)[0])
            slices.append((*found[1](), likelihood.params(point)[0, -1]))
            if values[-1] < max(values) - SLICE_DROP:
                break
        else:
            return None
    value, weights = sum_exp(np.array(values))
    means, covs, dispersions = zip(*slices, strict=True)
    mean, cov = weighted_moments(np.column_stack([means, dispersions]), weights)
    cov[:-1, :-1] += np.tensordot(weights, covs, 1)
    return float(value) + math.log(step), lambda: (mean, cov)


def _with_unbounded(posterior: Posterior, moments: Callable[[], Moments]) -> Moments:
    """Add the variance along any directions in which the null fit is at infinity."""
    mean, cov = moments()
    if isinstance(posterior, GPosterior) and posterior.prior.null.free.size:
        to_user, cov = posterior.likelihood.coefficients.to_user, cov.copy()
        cov[: len(to_user), : len(to_user)] += to_user @ posterior.prior.unbounded_cov @ to_user.T
    return mean, cov


def _distinct_modes(posterior: Posterior) -> list[Mode]:
    """The modes that hold weight, highest first."""
    found, errors = [], []
    for start in [posterior.likelihood.start, *posterior.likelihood.other_starts]:
        try:
            found.append(posterior.find_mode(start))
        except DegenerateFitError as error:  # a guess may lie where there is no likelihood
            errors.append(error)
    if not found:
        raise errors[-1]
    found.sort(key=lambda mode: -(mode.log_likelihood + mode.log_prior)[0])
    modes = found[:1]
    for mode in found[1:]:
        gaps = (np.linalg.solve(known.root[0], (mode.point - known.point)[0]) for known in modes)
        is_heavy = mode.log_integral[0] > modes[0].log_integral[0] - LIGHT_MODE
        if is_heavy and all(gap @ gap > 1 for gap in gaps):
            modes.append(mode)
    return modes


def _plateau(posterior: Posterior, centre: Array, root: Array, point: Array) -> Plateau | None:
    """Where the likelihood is level at a `point`, if anywhere. Both are whitened."""
    if not posterior.holds_coefficients:
        return None
    moves = posterior.working_moves(root[None])[0]
    found = posterior.likelihood.expand(posterior.working((centre + root @ point)[None])[0])
    if not found.is_finite():
        return None
    values, vectors = eigen(moves.T @ found.curvature @ moves)
    directions = vectors[:, abs(values) < LEVEL_CURVATURE]
    return Plateau(point, directions) if directions.size else None


class _Sampler:
    """Draws around a posterior's modes and those of its guide, and towards any `far` point."""

    def __init__(
        self,
        posterior: Posterior,
        modes: list[Mode],
        guide: Posterior | None,
        seed: int,
        max_draws: float,
    ) -> None:
        self.posterior, self.seed, self.draws_left = posterior, seed, max_draws
        self.modes, self.sources = modes, [(posterior, modes)]
        with suppress(DegenerateFitError):  # a guide would only have helped
            self.sources += [(guide, _distinct_modes(guide))] if guide else []
        self.is_regular = self.modes[0].converged[0] and len(self.modes) == len(self.sources) == 1

    @cached_property
    def far(self) -> Array | None:
        far = self.posterior.likelihood.far_point
        return None if far is None else self.posterior.coordinates(far[None])[0]

    def sample(self, precision: float, rough: bool) -> Sampled:
        """See `importance.sample`. The points are in the posterior's coordinates."""
        posterior, likelihood = self.posterior, self.posterior.likelihood
        (centre,), (root,) = posterior.gaussian(self.modes[0])
        inverse, log_det, components = np.linalg.inv(root), log_determinant(root), []

        def density(points: Array) -> Array:
            self.draws_left -= len(points)
            if self.draws_left < 0:
                raise WorkLimitError(
                    "It has to be sampled, which is not done unasked for so large a model. Use "
                    "criterion='bic_laplace', or read the fit's own .bic_laplace."
                )
            return posterior.log_density(centre + points @ root.T) + log_det

        for source, modes in self.sources:
            top = max(mode.log_integral[0] for mode in modes)
            for mode in modes:
                (mean,), (shape,) = source.gaussian(mode)
                share = max(math.exp(mode.log_integral[0] - top), 0.1)
                shape = np.linalg.qr(shape.T @ inverse.T)[1].T  # it may be near singular
                shape *= np.sign(shape.diagonal())
                components.append(Component.like_normal(share, inverse @ (mean - centre), shape))
        if self.is_regular and len(centre) >= SHIFTED_SIZE and self.draws_left > 2 * STAGES[-1][0]:
            (shift,), (left,) = mean_shifts(posterior, centre[None], root[None])
            if 1.5 * left < shift @ shift < len(centre) / 2:  # else the shift is not clear
                components = [components[0]._replace(centre=shift)]
        lenient = likelihood.has_ridges and precision > importance.PRECISION
        max_k = importance.RIDGE_PARETO_K if lenient else importance.MAX_PARETO_K
        plateau, plateau_at = None, partial(_plateau, posterior, centre, root)
        if self.far is not None:
            plateau = plateau_at(inverse @ (self.far - centre))
        try:
            proposal = Proposal(components, plateau)
            draws = importance.sample(
                density, proposal, precision, self.seed, max_k, rough, plateau_at
            )
        except DegenerateFitError as error:
            if not likelihood.separation or isinstance(error, WorkLimitError):
                raise
            cause = f"The data are separated by {likelihood.separation}. "
            raise DegenerateFitError(cause + str(error)) from None
        return draws._replace(points=centre + draws.points @ root.T)

    def moments(self, share: float) -> Moments:
        """Of the user's parameters, for a model with this `share` of an average."""
        # Few draws would miss the prior's tail on a plateau that no separation points to.
        least = 1.0 if self.posterior.likelihood.levels_off() else LEAST_SHARE
        precision = MOMENTS_PRECISION / math.sqrt(np.clip(share, least, 1))
        return self.moments_of(self.sample(precision, rough=True))

    def moments_of(self, draws: Sampled) -> Moments:
        used = draws.weights > NEGLIGIBLE_NODE
        return self.posterior.moments(draws.points[used], draws.weights[used])
