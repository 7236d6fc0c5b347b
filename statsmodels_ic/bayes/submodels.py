"""The evidence and posterior moments of many sub-models of one likelihood, from their maxima."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..adapters.core.base import Adapter
from ..adapters.glm_sets import glm_sets
from ..errors import DegenerateFitError
from ..likelihoods.base import Likelihood
from ..likelihoods.gaussian import CorrelatedLikelihood
from ..numerics import TINY, Array, blocks, positive_definite, solve, stacks
from ..numerics.tolerances import ALONG_AXIS, NEARLY_DEPENDENT
from ..priors import G, GPrior, Prior
from .g_posterior import GPosterior, find_together
from .importance import Sampled
from .laplace import mean_shifts, sample_near, sample_roughly
from .mixture import Spectrum, equal_runs
from .next_term import expand_further, has_next_term
from .null import SlopePrior
from .paired import LIGHT_ERROR, DrawLimits, RandomPoints, SameWidth
from .posterior import (
    PRIOR_STEP,
    Mode,
    blocks_log_prior,
    expand_blocks_prior,
    log_volume,
    weighted_moments,
)
from .shared_shapes import SharedShapes
from .wide_null import WIDE_NULL, WideNull

FAR = 10.0
"""A block's working parameter beyond this may be on a boundary, where the prior has no mass."""
SAMPLED_SIZE = 48
"""Among more parameters, a model that must be sampled is left to its own fit."""
LIGHT_DRAWS = 2048
"""About how many draws a separated model of little weight takes."""
PROBES_ONLY = DrawLimits()
SLIGHT_SKEW, LARGE_SKEW = 0.025, 0.3
"""Without a next term, probes find the means. If they leave more than a slight skew, the mode
understates the widths, so the model is sampled; past a large one, by its own fit."""


class Care(IntEnum):
    """How posterior moments are found: guessed from the maxima, at the modes, or corrected."""

    GUESS = 0
    MODE = 1
    CLOSE = 2


class _FullModel(NamedTuple):
    """The full model at its posterior mode under ``G()``, which exists even under separation."""

    point: Array
    llf: float
    curvature: Array  # of the likelihood
    log_rest: float  # the prior and volume of all that is not a slope
    information: Array  # J, for the slopes' directions
    ratios: Array  # see `_log_ratios`: of the slopes' curvature to J
    moves: Array  # the slopes' directions, as the other parameters follow them to their mode
    blocks_curvature: Array  # of the posterior in the blocks' parameters, given the slopes


class SubModelEvidence:
    """Sub-models are subsets of some directions in the working parameters of the full model.

    Every method takes `held`, which marks each model's directions, and its ML `points` in them;
    both have the shape (models, directions). An error is a generous bound. It is 0 if the value is
    that of the model's own fit, and inf if only that fit can tell.

    Parameters
    ----------
    likelihood : Likelihood
        Of the full model, as its adapter gives it.
    prior : GPrior
    basis : ndarray
        The directions, as columns: coefficients, then the blocks' parameters. Those of one model
        are independent.
    flat : int
        How many of the leading directions get the flat prior. Every model holds them.
    """

    @np.errstate(all="ignore")
    def __init__(self, likelihood: Likelihood, prior: GPrior, basis: Array, flat: int) -> None:
        self.size, intercepts = likelihood.coefficients.size, likelihood.coefficients.intercepts
        self.slopes = slice(flat, basis.shape[1] - int(basis[self.size :].any(axis=0).sum()))
        self.extras, self._inward = slice(self.slopes.stop, None), None
        # One fit's coordinates serve, unless they could mix columns that some sub-models lack.
        widest = max((len(x.names) for x in likelihood.blocks if x.coefficients), default=1)
        is_plain = np.array_equal(basis[self.size :, self.extras], np.eye(len(basis) - self.size))
        warped = likelihood.for_integration() if is_plain and widest == 1 else likelihood
        if warped is not likelihood:
            likelihood, self._inward = warped, warped.inward if likelihood.blocks else None
        self.likelihood, self.basis = likelihood.under_g_prior(), basis
        axes = np.linalg.qr(basis[: self.size, :flat])[0]
        is_usual = flat == intercepts and not (abs(axes[flat:]) > ALONG_AXIS).any()
        self.prior = SlopePrior.of(self.likelihood, prior, None if is_usual else axes)
        has_one_mode = not (likelihood.hidden_modes or len(likelihood.other_starts))
        self._is_sampled = has_one_mode and not likelihood.separation and len(basis) <= SAMPLED_SIZE
        self._is_usable = self.prior.tested.shape[1] == self.size - flat

    @np.errstate(all="ignore")
    def rough(self, held: Array, points: Array, llf: Array) -> tuple[Array, Array]:
        """Log evidences and errors, as if each Hessian were a multiple of J. No row is read."""
        full, prior, flat, size = self._full, self.prior, self.slopes.start, self.prior.null.size
        if full is None:
            return np.full(len(held), np.nan), np.full(len(held), np.inf)
        events = size  # with few of them, counts are as far from Gaussian as in few rows
        if has_next_term(self.likelihood) and self.size:
            events = min(size, 4 * prior.null.information.trace() / self.size)
        own, slopes = held[:, self.slopes].astype(float), points[:, self.slopes]
        counts, (volume, doubt) = own.sum(axis=1), full.ratios @ own.T
        distance = np.einsum("bp,bp->b", slopes @ full.information, slopes)
        error = 0.03 + doubt + (counts + flat) * (counts + 1) / events
        error += 3 * (counts + flat) * np.minimum(abs(full.llf - llf) / events, 1)
        value = llf + full.log_rest
        if held[:, self.extras].size:
            error += 0.03 + (abs(points[:, self.extras]) > FAR).any(axis=1)
        if (dropped := ~held[:, self.extras]).any():  # each gives back its prior's penalty
            own = self.basis[self.size :, self.extras]
            ratios = _log_ratios(own.T @ full.blocks_curvature @ own, own.T @ self._precision @ own)
            gain, doubt = ratios @ dropped.T
            value, error = value + gain / 2, error + doubt + dropped.sum(axis=1) / 20
        if self.likelihood.separation:  # the estimates lie far beyond the posterior
            coefficients = full.point[: self.size]
            distance = np.minimum(distance, 2 * coefficients @ prior.information @ coefficients)
            error += 2 + counts / 4
        for count, run in equal_runs(counts.astype(int), 64):
            if not count:
                continue
            position = np.sqrt(abs(distance[run, None]) / count)
            spectrum = Spectrum(position, 0 * position, np.exp(volume[run, None] / count))
            mixture = spectrum.integrate(prior.on_g, size, count)
            value[run] += mixture.log_integral
            # Where the prior pulls hard, the mode is far from the estimate.
            pull = distance[run] * (mixture.weights @ np.exp(-mixture.log_g))
            error[run] += np.maximum(pull - 2 * count, 0) / 4
        return value, np.where(np.isfinite(value), error, np.inf)

    @np.errstate(all="ignore")
    def laplace(
        self,
        held: Array,
        points: Array,
        tolerances: Array,
        separated: Array | bool = True,
        limits: DrawLimits = PROBES_ONLY,
    ) -> tuple[Array, Array]:
        """Log evidences and errors, by the route that each model's own fit takes.

        No random points are spent on a model whose tolerance is 0, and see `RandomPoints` for the
        others. If the full model is separated, probes are doubted for those that may be
        `separated` too.
        """
        if not (tolerances.any() or has_next_term(self.likelihood)):
            return np.full(len(held), np.nan), np.full(len(held), np.inf)
        if self.shared is not None:
            with suppress(np.linalg.LinAlgError):
                return self.shared.log_evidences(held[:, self.slopes])
        if self._wide and (found := self._wide.log_evidences(held, points, tolerances[1:].all())):
            return found
        own = limits if self._is_sampled else DrawLimits(limits.probes)
        value, error = self._at_modes(held, points, tolerances, own)
        error += 0.5 * (bool(self.likelihood.separation) & separated & (error > 0))
        if self.likelihood.separation and has_next_term(self.likelihood):
            rows = np.flatnonzero((error > tolerances) & (tolerances >= LIGHT_ERROR))
            rows = rows[: int(limits.others / LIGHT_DRAWS)]
            for member, draws in self._light_draws(held[rows], points[rows]):
                value[rows[member]] = draws.log_integral
                error[rows[member]] = min(2 * draws.mc_error, LIGHT_ERROR)
        return value, error

    def _light_draws(self, held: Array, points: Array) -> Iterator[tuple[int, Sampled]]:
        """Those of models that may be separated, each with its place."""
        maxima = points @ self.basis.T - self.prior.origin
        for members, _, posterior, modes in self._solve(held, points):
            for place in np.argwhere(modes.converged):
                own, member = posterior.take(place), members[place[0]]
                maximum = np.linalg.lstsq(own.axes[0], maxima[member], rcond=None)[0]
                with suppress(DegenerateFitError):
                    yield member, sample_roughly(own, modes.take(place), maximum, LIGHT_ERROR)

    @np.errstate(all="ignore")
    def moments(self, held: Array, points: Array, care: Care) -> tuple[Array, Array, Array]:
        """Posterior means and covariances in the directions, and which can be trusted.

        With no mode, a mean is NaN.
        """
        full, closely = self._full, care == Care.CLOSE
        can_guess = not self.likelihood.separation and held[:, self.extras].all()
        if care == Care.GUESS and full and can_guess:
            return *self._guessed(held, points, full), np.zeros(len(held), dtype=bool)
        mean, cov = np.full(held.shape, np.nan), np.zeros((*held.shape, held.shape[1]))
        trusted, flat, prior = np.zeros(len(held), dtype=bool), self.slopes.start, self.prior
        to_flat, count = np.linalg.pinv(self.basis[: self.size, :flat]), prior.flat.shape[1]
        is_probed = not (has_next_term(self.likelihood) or self.likelihood.separation)
        is_sampled = self._is_sampled and not self.likelihood.own_information
        # Where some rows can reach a plateau, skew is the sign of a long tail.
        most_skew = SLIGHT_SKEW if self.likelihood.levels_off() else LARGE_SKEW
        for members, index, posterior, modes in self._solve(held, points):
            if not len(own := np.flatnonzero(modes.converged)):
                continue
            members, index = members[own], index[own]
            posterior, modes = posterior.take(own), modes.take(own)
            found = expand_further(posterior, modes, for_moments=True, apart=closely)
            own_mean, own_cov = modes.unwhitened(*found.moments())
            trusted[members] = found.trusted
            if closely and is_probed and modes.point.size:
                centre, root = posterior.gaussian(modes)
                shifts, skew = mean_shifts(posterior, centre, root)
                own_mean += (root @ shifts[..., None])[..., 0]
                trusted[members] = skew <= most_skew
                for i in np.argwhere(trusted[members] & (skew > SLIGHT_SKEW) & is_sampled):
                    with suppress(DegenerateFitError):
                        draws = sample_near(posterior.take(i), modes.take(i), np.inf)
                        own_mean[i], own_cov[i] = weighted_moments(draws.points, draws.weights)
            moves = np.zeros((len(members), held.shape[1], own_mean.shape[1]))
            moves[:, :flat, :count] = to_flat @ prior.flat
            moves[np.arange(len(members))[:, None], index, count + np.arange(index.shape[1])] = 1.0
            mean[members] = (moves @ own_mean[..., None])[..., 0]
            cov[members] = moves @ own_cov @ moves.swapaxes(1, 2)
        mean[:, :flat] += to_flat @ prior.origin[: self.size]
        cov[:, :flat, :flat] += to_flat @ prior.unbounded_cov @ to_flat.T
        return *self._unwarped(mean, cov), trusted

    def _guessed(self, held: Array, points: Array, full: _FullModel) -> tuple[Array, Array]:
        """Means and covariances from the maxima and the full model's curvature."""
        main, slopes = slice(self.slopes.stop), points[:, self.slopes]
        pull, g = slopes @ full.information, np.ones(len(held))
        for count, run in equal_runs(held[:, self.slopes].sum(axis=1), 1):
            distance = np.sum(pull[run] * slopes[run], axis=1)
            g[run] = self.prior.on_g.likely_g(self.prior.null.size, count, distance)
        pairs = held[:, main, None] & held[:, None, main]
        cov = np.zeros((*held.shape, held.shape[1]))
        precision = (self.basis.T @ full.curvature @ self.basis)[None, main, main].repeat(len(g), 0)
        precision[:, self.slopes, self.slopes] += full.information / g[:, None, None]
        cov[:, main, main] = pairs * np.linalg.inv(np.where(pairs, precision, np.eye(main.stop)))
        mean = points - (cov[:, :, self.slopes] @ (pull / g[:, None])[..., None])[..., 0]
        back = np.linalg.pinv(self.basis[self.size :, self.extras])
        mean[:, self.extras] = back @ full.point[self.size :]
        cov[:, self.extras, self.extras] = back @ np.linalg.inv(full.blocks_curvature) @ back.T
        return self._unwarped(mean, cov)

    def _at_modes(
        self, held: Array, points: Array, tolerances: Array, limits: DrawLimits = PROBES_ONLY
    ) -> tuple[Array, Array]:
        """Log evidences and errors: by the next term, or else by random points."""
        value, error = np.full(len(held), np.nan), np.full(len(held), np.inf)
        measures, groups, flat = np.zeros(len(held)), [], self.prior.flat.shape[1]
        # Shared random points go first to the blocks, then to the flat coefficients and the slopes.
        shift = held.shape[1] - self.slopes.stop
        for members, index, posterior, modes in self._solve(held, points):
            value[members], trusted, _ = expand_further(posterior, modes)
            error[members[trusted]] = 0.0
            measures[members] = self._log_block_measure(posterior)
            if (rest := modes.converged & ~trusted & (tolerances[members] > 0)).any():
                directions = np.hstack([np.tile(np.arange(flat), (len(index), 1)), index])
                directions = (directions + shift) % held.shape[1]
                groups.append(SameWidth(members, directions, posterior, modes).take(rest))
        RandomPoints(groups, value, error, limits).settle(tolerances)
        return value + measures, np.where(np.isfinite(value), error, np.inf)

    @property
    def shares_work(self) -> bool:
        """Whether a batch of any length costs only a few modes."""
        return bool(self.shared or (self._wide and self._wide.ends))

    @cached_property
    def _wide(self) -> WideNull | None:
        is_plain = self.slopes.stop == self.size and has_next_term(self.likelihood)
        if not (self.slopes.start >= WIDE_NULL and is_plain and (full := self._full)):
            return None
        return WideNull(self.prior, self.basis, full.information, full.moves, self._at_modes)

    def _solve(self, held: Array, points: Array) -> Iterator[tuple[Array, Array, GPosterior, Mode]]:
        """For runs of equally wide models: their places, their other directions, and the modes."""
        if self._full is None:
            return
        starts, size = self._starts(points, self._full) * held, len(self.basis)
        for run in blocks(len(held), size * (size + 16) // 16):
            if not (groups := list(self._posteriors(held[run], starts[run]))):
                continue
            places, indices, posteriors, own = zip(*groups, strict=True)
            is_at_maxima = np.array_equal(starts[run], points[run])
            modes = find_together(posteriors, own, self._full.curvature, is_at_maxima)
            for members, index, posterior, found in zip(
                places, indices, posteriors, modes, strict=True
            ):
                if found is not None:
                    yield members + run.start, index, posterior, found

    def _posteriors(
        self, held: Array, starts: Array
    ) -> Iterator[tuple[Array, Array, GPosterior, Array]]:
        """As `_solve`, with the `starts` in each posterior's coordinates in place of the modes."""
        prior, flat, size = self.prior, self.slopes.start, len(self.basis)
        order = np.r_[self.slopes.stop : held.shape[1], self.slopes]
        slopes, flat_axes = held[:, self.slopes].sum(axis=1), np.eye(size, self.size) @ prior.flat
        kinds = slopes + (slopes.max(initial=0) + 1) * held[:, self.extras].sum(axis=1)
        for _, members in equal_runs(kinds, size * (size + 16) // 4):
            index = order[np.nonzero(held[members][:, order])[1]].reshape(len(members), -1)
            shared = np.broadcast_to(flat_axes, (len(members), *flat_axes.shape))
            axes = np.concatenate([shared, self.basis.T[index].swapaxes(1, 2)], axis=2)
            level = starts[members, :flat] @ self.basis[:, :flat].T @ flat_axes
            start = np.hstack([level, starts[members[:, None], index]])
            with suppress(np.linalg.LinAlgError):
                yield members, index, GPosterior(prior, axes, int(slopes[members[0]])), start

    def _starts(self, points: Array, full: _FullModel) -> Array:
        """The ML points; but what is warped, or lies at infinity, starts where there is mass."""
        starts, flat = points.copy(), slice(self.slopes.start)
        if self.likelihood.separation:
            level = np.linalg.pinv(self.basis[:, flat]) @ self.prior.null.point
            starts[:, flat], starts[:, self.slopes] = level, 0.0
        if (extras := self.basis[self.size :, self.extras]).size:
            usual = full.point[self.size :]
            is_far = (abs(points[:, self.extras] @ extras.T - usual) > FAR).any(axis=1)
            starts[is_far | bool(self._inward), self.extras] = np.linalg.pinv(extras) @ usual
        return starts

    def _unwarped(self, mean: Array, cov: Array) -> tuple[Array, Array]:
        """Carry moments over to the coordinates of the maxima, to second order and in place."""
        if self._inward is None:
            return mean, cov
        own, size = self.extras, mean[:, self.extras].shape[1]
        steps = np.sqrt(cov.diagonal(0, 1, 2)[:, own, None]).clip(PRIOR_STEP)
        moves = steps * np.eye(size)
        moved = mean[:, None, own] + np.hstack([0 * moves[:, :1], moves, -moves])
        plain = self._inward(np.pad(moved.reshape(-1, size), ((0, 0), (self.size, 0))))
        here, up, down = np.split(plain[:, self.size :].reshape(moved.shape), [1, 1 + size], 1)
        mean[:, own] = here[:, 0] + np.sum((up + down) / 2 - here, axis=1)
        slopes = (up - down) / (2 * steps)
        cov[:, own] = slopes.swapaxes(1, 2) @ cov[:, own]
        cov[:, :, own] = cov[:, :, own] @ slopes
        return mean, cov

    def _log_block_measure(self, posterior: GPosterior) -> Array:
        """Renormalise the normal prior of a second regression that has lost some columns."""
        own = posterior.axes[:, self.size :, posterior.extras]
        value = np.linalg.slogdet(own.swapaxes(1, 2) @ own)[1] / 2
        if own.shape[2] < own.shape[1]:
            dropped = np.linalg.qr(own, mode="complete")[0][:, :, own.shape[2] :]
            precision = dropped.swapaxes(1, 2) @ self._precision @ dropped
            value -= np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
        return value

    @cached_property
    def _precision(self) -> Array:
        """Of the prior of the blocks' parameters."""
        assert self._full is not None
        return expand_blocks_prior(self.likelihood, self._full.point).curvature

    @cached_property
    def shared(self) -> SharedShapes | None:
        """For correlated Gaussian errors, which need no mode."""
        likelihood = self.likelihood
        if isinstance(likelihood, CorrelatedLikelihood) and likelihood.own_information:
            with suppress(DegenerateFitError, np.linalg.LinAlgError):
                if likelihood.known_scale is None and self._is_usable:
                    shared = SharedShapes(self.prior, self.basis[: self.size, self.slopes])
                    return shared if shared.is_accurate else None
        return None

    @cached_property
    def _full(self) -> _FullModel | None:
        """None if only their own fits can give the sub-models' evidence."""
        if not self._is_usable:
            return None
        try:
            posterior = GPosterior.of_one(self.prior._replace(on_g=G()))
            mode = posterior.find_mode(self.likelihood.start)
        except DegenerateFitError:
            return None
        point, first = posterior.working(mode.point), posterior.first
        root, curvature = mode.root[0], mode.spectrum[0, 2]
        # The slopes' directions, whitened; then along the spectrum's axes, where J is the identity.
        own = posterior.coordinates(self.basis[:, self.slopes].T)[:, first:]
        own = solve(root[first:, first:], own.T)
        moves = posterior.axes[0] @ root[:, first:] @ own
        own /= np.sqrt(curvature + 1 / mode.g)[:, None]
        slopes = own.T @ own, _log_ratios(own.T * curvature @ own, own.T @ own), moves
        log_rest = self.prior.null.log_height + blocks_log_prior(self.likelihood, point)[0]
        log_rest += log_volume(root[:first, :first])
        rest = np.linalg.inv(root[posterior.extras, posterior.extras])
        llf, _, whole = self.likelihood.expand(point[0])
        return _FullModel(point[0], llf, whole, log_rest, *slopes, rest.T @ rest)


def _log_ratios(curvature: Array, prior: Array) -> Array:
    """Two rows: what each direction adds to the log of the determinants' ratio, and the doubt.

    It lies between what the direction adds alone and what it adds last.
    """
    curvature, prior = positive_definite(curvature), positive_definite(prior)
    alone = np.log(curvature.diagonal() / prior.diagonal())
    last = np.log(np.linalg.inv(prior).diagonal() / np.linalg.inv(curvature).diagonal())
    return np.array([alone + last, abs(alone - last)]) / 2


def evidence_together(adapters: Mapping[int, Adapter], prior: Prior) -> dict[int, float]:
    """The log evidences, by the same keys, of those fits that a batch gives as they do alone.

    They are small GLMs, taken as sub-models of the union of their columns.
    """
    found: dict[int, float] = {}
    if not (isinstance(prior, GPrior) and prior.null in (None, "1")):
        return found
    regular = {key: adapter for key, adapter in adapters.items() if not adapter.facts.flags}
    for fits, union, held, params in glm_sets(regular):
        axes, index = union.coefficients.from_user, stacks.padded_index(held)
        units = axes / (np.linalg.norm(axes, axis=0) + TINY)
        # Cross products of a fit's columns keep their digits only if none nearly depends on others.
        ranks = np.sum(stacks.orthogonal_lengths(units, index, 0.0) >= NEARLY_DEPENDENT, axis=0)
        usable = (ranks == held.sum(axis=1)) & (ranks > 1)
        with np.errstate(all="ignore"), suppress(DegenerateFitError):  # each fit gives its reason
            if usable.any() and not union.separation:
                batch = SubModelEvidence(union, prior, axes, flat=1)
                values, errors = batch.laplace(held[usable], params[usable], np.zeros(usable.sum()))
                keys = np.array(list(fits))[usable][errors == 0]
                found.update(zip(keys.tolist(), values[errors == 0].tolist(), strict=True))
    return found
