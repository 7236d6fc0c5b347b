"""The evidence and posterior moments of many sub-models of one likelihood, from their maxima."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..errors import DegenerateFitError
from ..likelihoods.base import Likelihood
from ..likelihoods.gaussian import CorrelatedLikelihood
from ..numerics import LOG_2PI, Array, blocks, finite_expansion, log_determinant, positive_definite
from ..numerics.tolerances import ALONG_AXIS, MODE_GAIN
from ..priors import G, GPrior
from . import laplace
from .corrections import Corrected, correct
from .g_posterior import PRIOR_STEP, GPosterior
from .mixture import Spectrum
from .next_term import has_next_term
from .null import SlopePrior
from .posterior import Mode, blocks_log_prior
from .shared_shapes import SharedShapes

MAX_STEPS = 30
ROUGH_GAIN = 0.02
"""The step that may be left untaken where the value has no correction of its own."""
FAR = 10.0
"""A block's working parameter beyond this may be on a boundary, where the prior has no mass."""
SETTLED_ERROR = 0.03
"""An evidence with no larger error is as good as that of one fit, which may be sampled."""


class _FullModel(NamedTuple):
    """The full model at its posterior mode under ``G()``, which exists even under separation."""

    point: Array
    llf: float
    log_rest: float  # the prior and volume of all that is not a slope
    log_dispersion: float
    log_ratios: Array  # for each slope, of its curvature to its J
    doubts: Array  # how much those depend on the other slopes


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

    def __init__(self, likelihood: Likelihood, prior: GPrior, basis: Array, flat: int) -> None:
        self._inward: Callable[[Array], Array] | None = None
        with np.errstate(all="ignore"):
            self._warped = likelihood.for_integration().under_g_prior()
        if self._warped.own_information or any(x.log_prior is None for x in likelihood.blocks):
            self._inward = getattr(self._warped, "inward", None)  # to the coordinates of the maxima
        self.likelihood = likelihood = self._warped if self._inward else likelihood.under_g_prior()
        self.prior, self.basis, size = prior, basis, likelihood.coefficients.size
        self.slopes = slice(flat, basis.shape[1] - int(basis[size:].any(axis=0).sum()))
        self.extras = slice(self.slopes.stop, None)
        axes, intercepts = np.linalg.qr(basis[:size, :flat])[0], likelihood.coefficients.intercepts
        usual = flat == intercepts and not (abs(axes[flat:]) > ALONG_AXIS).any()
        self._flat_axes = None if usual else axes
        with np.errstate(all="ignore"):
            self.slope_prior = slope_prior = SlopePrior(likelihood, prior, self._flat_axes)
        self._is_usable = slope_prior.tested.shape[1] == size - flat
        self._tolerance = MODE_GAIN if has_next_term(likelihood) else ROUGH_GAIN
        own = basis[:size, self.slopes]
        self._information = own.T @ slope_prior.information @ own
        # Among few events, a binary or count model is as far from Gaussian as among few rows.
        self._events = slope_prior.size
        if has_next_term(likelihood) and size:
            self._events = min(self._events, 4 * slope_prior.null.information.trace() / size)

    def rough(self, held: Array, points: Array, llf: Array) -> tuple[Array, Array]:
        """Log evidences and errors, as if each Hessian were a multiple of J. No row is read."""
        reference, prior, flat = self._reference, self.slope_prior, self.slopes.start
        if reference is None:
            return np.full(len(held), np.nan), np.full(len(held), np.inf)
        points = self._from_maxima(points, reference)
        own, slopes = held[:, self.slopes].astype(float), points[:, self.slopes]
        counts, volume = own.sum(axis=1), own @ reference.log_ratios
        distance = np.einsum("bp,bp->b", slopes @ self._information, slopes)
        error = 0.03 + own @ reference.doubts + (counts + flat) * (counts + 1) / self._events
        error += 3 * (counts + flat) * np.minimum(abs(reference.llf - llf) / self._events, 1)
        value = llf + reference.log_rest
        if held[:, self.extras].size:
            working = np.clip(points[:, self.extras], -30, 30) @ self.basis[:, self.extras].T
            log_dispersion = prior.log_dispersion(working)
            distance *= np.exp(-log_dispersion)
            value += flat / 2 * (log_dispersion - reference.log_dispersion)
            dropped = (~held[:, self.extras]).sum(axis=1)
            value += dropped / 2 * np.log(prior.size)
            error += 0.1 + dropped / 2 + (abs(points[:, self.extras]) > FAR).any(axis=1)
        if self.likelihood.separation:  # the estimates lie far beyond the posterior
            coefficients = reference.point[: len(prior.information)]
            distance = np.minimum(distance, 2 * coefficients @ prior.information @ coefficients)
            error += 2 + counts / 4
        for count in np.flatnonzero(np.bincount(counts.astype(int))[1:]) + 1:
            models = np.flatnonzero(counts == count)
            for run in (models[part] for part in blocks(len(models), 64)):
                position = np.sqrt(abs(distance[run, None]) / count)
                spectrum = Spectrum(position, 0 * position, np.exp(volume[run, None] / count))
                mixture = spectrum.integrate(self.prior, prior.size, int(count))
                value[run] += mixture.log_integral
                # Where the prior pulls hard, the mode is far from the estimate.
                pull = distance[run] * (mixture.weights @ np.exp(-mixture.log_g))
                error[run] += np.maximum(pull - 2 * count, 0) / 4
        return value, np.where(np.isfinite(value), error, np.inf)

    def laplace(self, held: Array, points: Array) -> tuple[Array, Array]:
        """Log evidences and errors, by Laplace's method at each posterior mode."""
        if self._shared is not None:
            with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
                return self._shared.log_evidences(held[:, self.slopes])
        value, error = np.full(len(held), np.nan), np.full(len(held), np.inf)
        for members, _, _, found in self._solve(held, points):
            value[members], error[members] = found.log_evidence, found.error
        return value, np.where(np.isfinite(value), error, np.inf)

    @property
    def exact_error(self) -> float:
        """With no larger error, a value of `laplace` is within about 0.01 of its own fit's.

        A correction that is borrowed from the full model also has a bias, which errors leave out.
        """
        return 0.003 if self._shared is None else 0.012

    def moments(self, held: Array, points: Array) -> tuple[Array, Array, Array]:
        """Posterior means and covariances in the directions, and which can be trusted."""
        mean, cov = np.zeros(held.shape), np.zeros((*held.shape, held.shape[1]))
        trusted, flat = np.zeros(len(held), dtype=bool), self.slopes.start
        prior, to_own = self.slope_prior, np.linalg.pinv(self.basis[:, :flat])
        for members, index, modes, found in self._solve(held, points):
            own_mean, own_cov = modes.unwhitened(*found.moments())
            moves, count = (
                np.zeros((len(members), held.shape[1], own_mean.shape[1])),
                prior.flat.shape[1],
            )
            moves[:, :flat, :count] = to_own[:, : len(prior.flat)] @ prior.flat
            moves[np.arange(len(members))[:, None], index, count + np.arange(index.shape[1])] = 1.0
            mean[members] = (moves @ own_mean[..., None])[..., 0]
            cov[members] = moves @ own_cov @ moves.swapaxes(1, 2)
            trusted[members] = found.error <= (0 if has_next_term(self.likelihood) else 0.1)
        mean[:, :flat] += to_own @ prior.origin
        to_own = to_own[:, : len(prior.flat)]
        cov[:, :flat, :flat] += to_own @ prior.unbounded_cov @ to_own.T
        if self._inward:
            mean[:, self.extras], jacobians = self._to_plain(mean[:, self.extras])
            cov[:, self.extras] = jacobians @ cov[:, self.extras]
            cov[:, :, self.extras] = cov[:, :, self.extras] @ jacobians.swapaxes(1, 2)
        return mean, cov, trusted

    def _to_plain(self, values: Array) -> tuple[Array, Array]:
        """The blocks' parameters in the full likelihood's own coordinates, and the Jacobians."""
        assert self._inward is not None
        (count, size), first = values.shape, len(self.slope_prior.flat)
        moved = (values[:, None] + PRIOR_STEP * np.eye(size + 1, size, -1)).reshape(-1, size)
        plain = self._inward(np.pad(moved, ((0, 0), (first, 0))))[:, first:].reshape(
            count, -1, size
        )
        return plain[:, 0], (plain[:, 1:] - plain[:, :1]).swapaxes(1, 2) / PRIOR_STEP

    def _from_maxima(self, points: Array, reference: _FullModel) -> Array:
        """Roughly the same points in the coordinates of the prior, and away from boundaries."""
        if not self._inward:
            return points
        own = np.tile(reference.point[len(self.slope_prior.flat) :], (len(points), 1))
        (plain,), (jacobian,) = self._to_plain(own[:1])
        moves = (points[:, self.extras] - plain) @ np.linalg.pinv(jacobian).T
        return np.hstack([points[:, : self.extras.start], own + np.clip(moves, -1, 1)])

    def _solve(self, held: Array, points: Array) -> Iterator[tuple[Array, Array, Mode, Corrected]]:
        """For runs of equally wide models: their places, their other directions, and results."""
        if (reference := self._reference) is None:
            return
        prior, flat, size = self.slope_prior, self.slopes.start, len(self.basis)
        starts = self._starts(self._from_maxima(points, reference), reference) * held
        order = np.r_[np.arange(held.shape[1])[self.extras], np.arange(flat, self.slopes.stop)]
        kinds = held[:, self.slopes].sum(axis=1) + (held.shape[1] + 1) * held[:, self.extras].sum(
            axis=1
        )
        flat_axes = np.zeros((size, prior.flat.shape[1]))
        flat_axes[: len(prior.flat)] = prior.flat
        for kind in np.unique(kinds):
            models, (extras, slopes) = (
                np.flatnonzero(kinds == kind),
                divmod(kind, held.shape[1] + 1),
            )
            for members in (models[run] for run in blocks(len(models), size * (size + 16) // 4)):
                index = order[np.nonzero(held[members][:, order])[1]].reshape(len(members), -1)
                shared = np.broadcast_to(flat_axes, (len(members), *flat_axes.shape))
                axes = np.concatenate([shared, self.basis.T[index].swapaxes(1, 2)], axis=2)
                level = starts[members, :flat] @ self.basis[:, :flat].T @ flat_axes
                start = np.hstack([level, starts[members[:, None], index]])
                with np.errstate(all="ignore"):
                    try:
                        modes = GPosterior(prior, axes, int(slopes)).find_modes(
                            start, MAX_STEPS, None, self._tolerance
                        )
                    except np.linalg.LinAlgError:
                        continue
                    found = self._correct(modes, axes, int(extras), int(slopes))
                yield members, index, modes, found

    def _starts(self, points: Array, reference: _FullModel) -> Array:
        """The ML points; but what lies at infinity starts where the prior has mass."""
        starts, prior, size = points.copy(), self.slope_prior, len(self.slope_prior.information)
        if self.likelihood.separation:
            flat = self.basis[:size, : self.slopes.start]
            starts[:, : self.slopes.start] = np.linalg.pinv(flat) @ prior.null.point[:size]
            starts[:, self.slopes] = 0.0
        extras = self.basis[size:, self.extras]
        far = (abs(points[:, self.extras] @ extras.T - reference.point[size:]) > FAR).any(axis=1)
        starts[far, self.extras] = np.linalg.pinv(extras) @ reference.point[size:]
        return starts

    def _correct(self, modes: Mode, axes: Array, extras: int, slopes: int) -> Corrected:
        likelihood, prior = self.likelihood, self.slope_prior
        if has_next_term(likelihood):
            points = prior.origin + (axes @ modes.point[..., None])[..., 0]
            return correct(likelihood, modes, points, axes @ modes.root)
        # The correction of the full model stands for each one's own.
        shift, doubt = self._full_correction
        lacking = prior.tested.shape[1] + len(axes[0]) - len(prior.flat) - slopes - extras
        error = doubt + lacking * (len(axes[0]) + 4) / (30 * self._events)
        if not extras and not likelihood.separation:  # it grows as the square of the width
            share = (axes.shape[2] / max(len(axes[0]), 1)) ** 2
            shift, error = shift * share, 0.002 + abs(shift) * (0.05 + (1 - share) / 10)
        value = modes.log_integral + shift + self._log_block_measure(axes, extras)
        errors = np.where(modes.converged, error, np.inf)
        return Corrected(value, errors, lambda: modes.given_g().moments())

    def _log_block_measure(self, axes: Array, extras: int) -> Array:
        """Renormalise the normal prior of a second regression that has lost some columns."""
        size, first = len(self.slope_prior.flat), self.slope_prior.flat.shape[1]
        own = axes[:, size:, first : first + extras]
        value = np.linalg.slogdet(own.swapaxes(1, 2) @ own)[1] / 2
        if extras < own.shape[1]:
            dropped = np.linalg.svd(own)[0][:, :, extras:]
            precision = dropped.swapaxes(1, 2) @ self._block_precision @ dropped
            value -= np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
        return value

    @cached_property
    def _shared(self) -> SharedShapes | None:
        """For correlated Gaussian errors, which need no mode."""
        likelihood, prior = self.likelihood, self.slope_prior
        if not (isinstance(likelihood, CorrelatedLikelihood) and likelihood.own_information):
            return None
        with np.errstate(all="ignore"), suppress(DegenerateFitError, np.linalg.LinAlgError):
            if likelihood.known_scale is None and self._is_usable:
                shared = SharedShapes(likelihood, prior, self.basis[: len(prior.flat), self.slopes])
                return shared if shared.is_accurate else None
        return None

    @cached_property
    def _block_precision(self) -> Array:
        assert self._reference is not None
        point, size = self._reference.point, len(self.slope_prior.flat)

        def log_prior(values: Array) -> Array:
            return blocks_log_prior(
                self.likelihood, np.hstack([np.zeros((len(values), size)), values])
            )

        return finite_expansion(
            log_prior, point[size:], np.full(len(point) - size, PRIOR_STEP)
        ).curvature

    @cached_property
    def _full_correction(self) -> tuple[float, float]:
        """What the route for one fit adds to Laplace's value, and the doubt about that."""
        likelihood, warped = self.likelihood, self._warped
        try:
            plain = GPosterior.of_one(self.slope_prior).find_mode(likelihood.start).log_integral
            posterior = GPosterior.of_one(SlopePrior(warped, self.prior, self._flat_axes))
            terms = laplace.integrate(posterior, None, "laplace", 0, 4096).terms
        except DegenerateFitError:
            return 0.0, 1.0
        shift = terms.log_evidence - plain
        return shift, 0.002 + abs(shift) / 10 + bool(likelihood.separation) / 2

    @cached_property
    def _reference(self) -> _FullModel | None:
        likelihood, prior = self.likelihood, self.slope_prior
        with np.errstate(all="ignore"):
            try:
                posterior = GPosterior.of_one(prior.with_prior(G()))
                mode = posterior.find_mode(likelihood.start)
            except DegenerateFitError:
                return None
            point, first = posterior.working(mode.point[None])[0], posterior.first
            rest = mode.root[:first, :first]
            curvature = positive_definite(likelihood.expand(point).curvature)
            own, moves = self.basis[:, self.slopes], posterior.axes[0, :, :first] @ rest
            cross = moves.T @ curvature @ own
            left = positive_definite(own.T @ curvature @ own - cross.T @ cross)
            log_dispersion = float(prior.log_dispersion(point[None])[0])
            matrices = prior.own_information(point[None])
            if matrices is not None:
                own = own[: len(prior.flat)]
                self._information = own.T @ matrices[0] @ own
            information = positive_definite(self._information) * np.exp(-log_dispersion)
            alone = np.log(left.diagonal() / information.diagonal())
            last = np.log(np.linalg.inv(information).diagonal() / np.linalg.inv(left).diagonal())
        log_rest = prior.log_height + blocks_log_prior(likelihood, point[None])[0]
        log_rest += first / 2 * LOG_2PI + log_determinant(rest)
        numbers = float(mode.log_likelihood), float(log_rest), log_dispersion
        reference = _FullModel(point, *numbers, (alone + last) / 2, abs(alone - last) / 2)
        return reference if self._is_usable else None
