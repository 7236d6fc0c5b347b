"""Laplace's method, corrected as cheaply as the posterior allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from ..errors import DegenerateFitError, ICError
from ..likelihoods.base import Likelihood
from ..likelihoods.single_index import SingleIndexLikelihood
from ..numerics import Array
from ..priors import Flat, GPrior, Independent, Normal, NormalGamma, Prior
from . import importance
from .explicit_posterior import FlatPosterior, NormalGammaPosterior, NormalPosterior
from .g_posterior import GPosterior
from .independent_posterior import independent_posterior
from .next_term import TRUSTED, next_term_at
from .posterior import Mode, Posterior, log_volume
from .probe import mean_shift, probe
from .proposal import Component, Proposal
from .record import Integral, Terms

FALLBACK_PRECISION = 0.03
"""The Monte Carlo error at which sampling stops when it stands in for a failed expansion."""
MANY = 12
"""With this many parameters, small skews add up to a mean that lies far from the mode."""


def integrate(likelihood: Likelihood, prior: Prior, method: str, seed: int) -> Integral:
    """Fit the Gaussian, then take the first correction that can be trusted.

    In order: a closed form, the next term of the expansion, a few probes, and sampling.
    """
    integrator = _Integrator(_posterior(likelihood, prior), _guiding_modes(likelihood, prior), seed)
    if method == "importance" and len(likelihood.start):
        return integrator.sampled(importance.PRECISION)
    return (
        integrator.exact()
        or integrator.expanded()
        or integrator.probed()
        or integrator.sampled(
            importance.PRECISION if likelihood.hidden_modes else FALLBACK_PRECISION
        )
    )


def _posterior(likelihood: Likelihood, prior: Prior) -> Posterior:
    if isinstance(prior, GPrior):
        return GPosterior(likelihood, prior)
    if isinstance(prior, Normal):
        return NormalPosterior(likelihood, prior)
    if isinstance(prior, NormalGamma):
        return NormalGammaPosterior(likelihood, prior)
    if isinstance(prior, Independent):
        return independent_posterior(likelihood, prior)
    if isinstance(prior, Flat):
        return FlatPosterior(likelihood)
    raise ICError(f"Unknown prior {prior!r}. Use one from statsmodels_ic.priors.")


def _distinct_modes(posterior: Posterior) -> list[Mode]:
    """The modes that hold weight, highest first."""
    likelihood = posterior.likelihood
    found = [posterior.find_mode(likelihood.start)]
    for start in likelihood.other_starts:
        try:
            found.append(posterior.find_mode(start))
        except DegenerateFitError:  # a guess may lie where the likelihood cannot be evaluated
            continue
    found.sort(key=lambda mode: -(mode.log_likelihood + mode.log_prior))
    modes = found[:1]
    for mode in found[1:]:
        gaps = ((mode.point - known.point, known.curvature) for known in modes)
        apart = all(gap @ curvature @ gap > 1 for gap, curvature in gaps)
        if apart and mode.log_integral > modes[0].log_integral - 6:
            modes.append(mode)
    return modes


def _guiding_modes(likelihood: Likelihood, prior: Prior) -> list[Mode]:
    """Further places to draw from. They only help the sampler, so a failure leaves none."""
    guide = likelihood.guide()
    try:
        return [] if guide is None else _distinct_modes(_posterior(guide, prior))
    except DegenerateFitError:
        return []


class _Integrator:
    """The routes from a posterior's modes to its integral. Each gives None if it cannot be used."""

    def __init__(self, posterior: Posterior, guides: list[Mode], seed: int) -> None:
        self.posterior, self.likelihood, self.seed = posterior, posterior.likelihood, seed
        self.modes, self.guides = _distinct_modes(posterior), guides
        self.mode = self.modes[0]
        self.regular = self.mode.converged and len(self.modes) == 1 and not guides

    def exact(self) -> Integral | None:
        value = self.posterior.exact() if len(self.mode.point) else self.mode.log_integral
        return None if value is None else self._integral(value, self._sampled_moments)

    def expanded(self) -> Integral | None:
        likelihood, mode = self.likelihood, self.mode
        if not (self.regular and self.posterior.gaussian_prior) or likelihood.separation:
            return None
        if not isinstance(likelihood, SingleIndexLikelihood) or likelihood.known_scale is None:
            return None
        if not likelihood.family.unbounded:  # derivatives at the mode cannot see a wall
            return None
        term, root = next_term_at(likelihood, mode.point, mode.curvature)
        if not term.size <= TRUSTED:
            return None

        def moments() -> tuple[Array, Array]:
            mean, cov = mode.moments()
            to_user = likelihood.coefficients.to_user
            return to_user @ (mean + root @ term.shift), to_user @ cov @ to_user.T

        # The curvature changes, to first order, over the Newton step that was left untaken.
        finish = mode.gradient @ root @ term.shift
        return self._integral(mode.log_integral + float(term.value + finish), moments)

    def probed(self) -> Integral | None:
        if not self.regular or self.likelihood.separation:
            return None
        estimate = probe(self._whitened_density, len(self.mode.point), self.seed)
        if estimate is None:
            return None
        return self._integral(estimate[0], self._sampled_moments, mc_error=estimate[1])

    def sampled(self, precision: float) -> Integral:
        draws = self._sample(precision)
        return self._integral(
            draws.log_integral,
            self._sampled_moments,
            method="importance",
            mc_error=draws.mc_error,
            pareto_k=draws.pareto_k,
        )

    def _integral(
        self, value: float, moments: Callable[[], tuple[Array, Array]], **how: str | float
    ) -> Integral:
        mode, units = self.mode, self.posterior.log_units
        if not math.isfinite(value):
            raise DegenerateFitError("The evidence is not finite. Use a wider, proper prior.")
        terms = Terms(
            float(value),
            float(mode.log_likelihood),
            mode.log_prior + units,
            log_volume(mode.curvature) - units,
            self.likelihood.params(mode.point[None])[0],
            self.likelihood.names,
        )
        return Integral(terms._replace(**how), moments)  # type: ignore[arg-type]

    @cached_property
    def _whitening(self) -> tuple[Array, Array, float]:
        """Centre, root and log determinant of the map from standard normal to working points."""
        frame = self.posterior.frame(self.mode)
        centre, cov = self.mode.moments()
        inverse = np.linalg.inv(frame)
        root = frame @ np.linalg.cholesky(inverse @ cov @ inverse.T)
        return centre, root, float(np.linalg.slogdet(root)[1])

    def _whitened_density(self, points: Array) -> Array:
        centre, root, log_det = self._whitening
        return self.posterior.log_density(centre + points @ root.T) + log_det

    def _components(self, modes: list[Mode]) -> Iterator[Component]:
        """A whitened component for each mode, with a share relative to the heaviest."""
        centre, root, _ = self._whitening
        inverse, top = np.linalg.inv(root), max((mode.log_integral for mode in modes), default=0)
        for mode in modes:
            mean, cov = mode.moments()
            share = max(np.exp(mode.log_integral - top), 0.1)
            shape = np.linalg.cholesky(inverse @ cov @ inverse.T)
            yield Component.like_normal(share, inverse @ (mean - centre), shape)

    def _sample(self, precision: float) -> importance.Sampled:
        components = [*self._components(self.modes), *self._components(self.guides)]
        if self.regular and len(self.mode.point) >= MANY:
            shift = mean_shift(self._whitened_density, len(self.mode.point))
            components = [components[0]._replace(centre=shift)]
        lenient = self.likelihood.has_ridges and precision > importance.PRECISION
        max_k = importance.RIDGE_PARETO_K if lenient else importance.MAX_PARETO_K
        try:
            return importance.sample(
                self._whitened_density, Proposal(components), precision, self.seed, max_k
            )
        except DegenerateFitError as error:
            if not self.likelihood.separation:
                raise
            cause = f"The data are separated by {self.likelihood.separation}. "
            raise DegenerateFitError(cause + str(error)) from None

    def _sampled_moments(self) -> tuple[Array, Array]:
        if not len(self.mode.point):
            return np.zeros(len(self.likelihood.names)), np.zeros((len(self.likelihood.names),) * 2)
        draws = self._sample(0.009)
        centre, root, _ = self._whitening
        used = draws.weights > 1e-14
        values, weights = (
            self.likelihood.params(centre + draws.points[used] @ root.T),
            draws.weights[used],
        )
        mean = weights @ values
        return mean, (values - mean).T * weights @ (values - mean)
