"""Laplace's method for one model, corrected as cheaply as the posterior allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from ..errors import DegenerateFitError, WorkLimitError
from ..numerics import Array, cholesky, log_determinant
from ..numerics.tolerances import NEGLIGIBLE_NODE
from . import importance
from .corrections import correct
from .g_posterior import GPosterior
from .next_term import has_next_term
from .posterior import GivenG, Mode, Posterior
from .probe import mean_shift, probe
from .proposal import Component, Proposal, effective_size
from .record import Integral
from .sliced import integrate_slices

MOMENTS_PRECISION, MOMENTS_DRAWS = 0.009, 1000
"""Sampling for the moments stops at this error, unless the evidence's draws are worth so many."""
SHIFTED_SIZE = 12
"""With this many parameters, small skews add up to a mean that lies far from the mode."""


def integrate(
    posterior: Posterior, guide: Posterior | None, method: str, seed: int, max_draws: float
) -> Integral:
    """Fit the Gaussian, then take the first correction that can be trusted.

    In order: a closed form or quadrature, the next term of the expansion, a few probes, quadrature
    over a dispersion, and sampling. The modes of `guide` are further places to draw from. Past
    `max_draws` random points, this raises `WorkLimitError`.
    """
    integrator = _Integrator(posterior, guide, seed, max_draws)
    if method == "importance" and len(integrator.mode.point):
        return integrator.sampled(importance.PRECISION)
    precision = importance.PRECISION if posterior.likelihood.hidden_modes else posterior.precision
    tolerance = posterior.likelihood.evidence_tolerance
    return (
        integrator.exact()
        or integrator.expanded()
        or integrator.probed()
        or integrator.sliced()
        or integrator.sampled(max(precision, tolerance), rough=tolerance > 0)
    )


def _distinct_modes(posterior: Posterior) -> list[Mode]:
    """The modes that hold weight, highest first."""
    likelihood, found = posterior.likelihood, []
    for place, start in enumerate([likelihood.start, *likelihood.other_starts], -1):
        try:
            found.append(posterior.find_mode(start))
        except DegenerateFitError:  # a guess may lie where the likelihood cannot be evaluated
            if not found and place == len(likelihood.other_starts) - 1:
                raise
    found.sort(key=lambda mode: -(mode.log_likelihood + mode.log_prior))
    modes = found[:1]
    for mode in found[1:]:
        gaps = (np.linalg.solve(known.root, mode.point - known.point) for known in modes)
        if all(gap @ gap > 1 for gap in gaps) and mode.log_integral > modes[0].log_integral - 6:
            modes.append(mode)
    return modes


class _Integrator:
    """The routes from a posterior's modes to its integral. Each gives None if it cannot be used."""

    def __init__(
        self, posterior: Posterior, guide: Posterior | None, seed: int, max_draws: float
    ) -> None:
        self.posterior, self.likelihood, self.seed = posterior, posterior.likelihood, seed
        self.modes, self.draws_left = _distinct_modes(posterior), max_draws
        try:
            self.guides = [] if guide is None else _distinct_modes(guide)
        except DegenerateFitError:  # they would only have helped the sampler
            self.guides = []
        self.mode = self.modes[0]
        self.regular = self.mode.converged and len(self.modes) == 1 and not self.guides

    def exact(self) -> Integral | None:
        posterior, mode = self.posterior, self.mode
        if not len(mode.point):
            moments = mode.point[None], np.ones(1)
            return self._integral(mode.log_integral, lambda: posterior.moments(*moments))
        if len(self.modes) == 1 and (nodes := posterior.nodes(mode)):
            return self._integral(nodes[0], lambda: posterior.moments(*nodes[1:]))
        value = posterior.exact()
        return None if value is None else self._integral(value, self._sampled_moments)

    def expanded(self) -> Integral | None:
        posterior, likelihood, mode = self.posterior, self.likelihood, self.mode
        if not (self.regular and posterior.gaussian_prior and has_next_term(likelihood)):
            return None
        point, root = posterior.working(mode.point[None]), posterior.working_moves(mode.root)
        fields = [np.asarray(field)[None] for field in mode[:-1]]
        batch = Mode._make([*fields, lambda: GivenG(*(part[None] for part in mode.given_g()))])
        found = correct(likelihood, batch, point, root[None])
        if found.error[0]:
            return None

        def moments() -> tuple[Array, Array]:
            (mean,), (cov,) = found.moments()
            moves = likelihood.coefficients.to_user @ root
            return likelihood.params(point)[0] + moves @ mean, moves @ cov @ moves.T

        return self._integral(found.log_evidence[0], moments)

    def probed(self) -> Integral | None:
        if not self.regular or self.likelihood.separation:
            return None
        estimate = probe(
            self._whitened_density, len(self.mode.point), self.seed, self.posterior.precision
        )
        if estimate is None:
            return None
        return self._integral(estimate[0], self._sampled_moments, mc_error=estimate[1])

    def sliced(self) -> Integral | None:
        if not (self.regular and isinstance(self.posterior, GPosterior)):
            return None
        found = integrate_slices(self.posterior, self.mode)
        return found and self._integral(*found)

    def sampled(self, precision: float, rough: bool = False) -> Integral:
        draws = self._sample(precision, rough)
        enough = rough or effective_size(draws.weights) >= MOMENTS_DRAWS
        return self._integral(
            draws.log_integral,
            partial(self._sampled_moments, draws if enough else None),
            method="importance",
            mc_error=draws.mc_error,
            pareto_k=draws.pareto_k,
        )

    def _integral(
        self, value: float, moments: Callable[[], tuple[Array, Array]], **how: str | float
    ) -> Integral:
        if not math.isfinite(value):
            raise DegenerateFitError("The evidence is not finite. Use a wider, proper prior.")
        terms = self.posterior.terms(self.mode, float(value))
        posterior = self.posterior

        def with_unbounded() -> tuple[Array, Array]:
            mean, cov = moments()
            if isinstance(posterior, GPosterior) and posterior.slope_prior.null.free.size:
                to_user = self.likelihood.coefficients.to_user
                named = slice(len(to_user))
                cov[named, named] += to_user @ posterior.slope_prior.unbounded_cov @ to_user.T
            return mean, cov

        return Integral(terms._replace(**how), with_unbounded)  # type: ignore[arg-type]

    @cached_property
    def _whitening(self) -> tuple[Array, Array, float]:
        """Centre, root and log determinant of the map from standard normal points."""
        mode, frame = self.mode, self.posterior.frame(self.mode)
        mean, cov = mode.given_g().moments()
        root = mode.root @ frame @ cholesky(frame.T @ cov @ frame)
        return mode.point + mode.root @ mean, root, log_determinant(root)

    def _whitened_density(self, points: Array) -> Array:
        self.draws_left -= len(points)
        if self.draws_left < 0:
            raise WorkLimitError(
                "It has to be sampled, which is not done unasked for so large a model. Use "
                "criterion='bic_laplace', or read the fit's own .bic_laplace."
            )
        centre, root, log_det = self._whitening
        return self.posterior.log_density(centre + points @ root.T) + log_det

    def _components(self, modes: list[Mode]) -> Iterator[Component]:
        """A whitened component for each mode, with a share relative to the heaviest."""
        centre, root, _ = self._whitening
        inverse, top = np.linalg.inv(root), max((mode.log_integral for mode in modes), default=0)
        for mode in modes:
            mean, cov = mode.unwhitened(*mode.given_g().moments())
            share = max(np.exp(mode.log_integral - top), 0.1)
            shape = np.linalg.cholesky(inverse @ cov @ inverse.T)
            yield Component.like_normal(share, inverse @ (mean - centre), shape)

    def _sample(self, precision: float, rough: bool = False) -> importance.Sampled:
        components = [*self._components(self.modes), *self._components(self.guides)]
        if self.regular and len(self.mode.point) >= SHIFTED_SIZE:
            shift = mean_shift(self._whitened_density, len(self.mode.point))
            components = [components[0]._replace(centre=shift)]
        lenient = self.likelihood.has_ridges and precision > importance.PRECISION
        max_k = importance.RIDGE_PARETO_K if lenient else importance.MAX_PARETO_K
        try:
            return importance.sample(
                self._whitened_density, Proposal(components), precision, self.seed, max_k, rough
            )
        except DegenerateFitError as error:
            if not self.likelihood.separation or isinstance(error, WorkLimitError):
                raise
            cause = f"The data are separated by {self.likelihood.separation}. "
            raise DegenerateFitError(cause + str(error)) from None

    def _sampled_moments(self, draws: importance.Sampled | None = None) -> tuple[Array, Array]:
        draws, (centre, root, _) = draws or self._sample(MOMENTS_PRECISION, True), self._whitening
        used = draws.weights > NEGLIGIBLE_NODE
        return self.posterior.moments(centre + draws.points[used] @ root.T, draws.weights[used])
