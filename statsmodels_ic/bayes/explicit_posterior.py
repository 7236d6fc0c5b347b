"""Posteriors under priors that the user states in the parameters' own units."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag, qr

from ..errors import DegenerateFitError, ICError, UnsupportedModelError
from ..likelihoods.base import Likelihood
from ..likelihoods.gaussian import LinearLikelihood
from ..numerics import LOG_2PI, Array, Expansion, difference_steps, finite_expansion, solve
from ..numerics.newton import maximise
from ..priors import Normal, NormalGamma
from .g_posterior import PRIOR_STEP
from .mixture import sum_exp
from .posterior import Mode, Posterior, blocks_log_prior, default_prior


class ExplicitPosterior(Posterior):
    """A prior with no g in it. Subclasses give the coefficients' part."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        self.size = likelihood.coefficients.size
        from_user = likelihood.coefficients.from_user
        self.full_rank = from_user.shape[0] == from_user.shape[1]
        if self.full_rank:
            self.log_units = float(np.linalg.slogdet(from_user)[1])

    def log_prior(self, points: Array) -> Array:
        return self._coefficient_prior(points) + blocks_log_prior(self.likelihood, points)

    def find_mode(self, start: Array) -> Mode:
        expand_prior = self._prior_expander(start)

        def expand(point: Array) -> Expansion:
            data, prior = self.likelihood.expand(point), expand_prior(point)
            if not prior.is_finite():  # at the edge of the prior's support
                return data._replace(value=data.value + prior.value)
            return data.plus(prior)

        optimum = maximise(self.log_density, expand, start)
        if not optimum.expansion.is_finite():
            raise DegenerateFitError(
                "The posterior has no finite curvature near the estimate: the prior has no mass "
                "there, or the estimate is on the edge of its range. Use a wider prior."
            )
        return Mode.at(optimum, float(self.log_prior(optimum.point[None])[0]))

    def _prior_expander(self, start: Array) -> Callable[[Array], Expansion]:
        """What expands the log prior at a point, on the way from `start`. Numerical by default."""
        steps = difference_steps(self.log_density, start)
        return lambda point: finite_expansion(self.log_prior, point, steps)

    def _coefficient_prior(self, points: Array) -> Array:
        raise NotImplementedError

    def _require_full_rank(self, prior: str) -> None:
        if not self.full_rank:
            raise DegenerateFitError(
                f"The design is rank-deficient, so {prior} does not say what prior its distinct "
                "columns have. Drop the redundant column, or use Normal or the default prior."
            )


class FlatPosterior(ExplicitPosterior):
    """Density 1 for each of the user's coefficients."""

    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__(likelihood)
        self._require_full_rank("Flat()")
        if likelihood.separation:
            raise DegenerateFitError(
                f"The data are separated by {likelihood.separation}, so a flat prior has an "
                "infinite evidence. Use a proper prior, such as priors.G()."
            )

    def exact(self) -> float | None:
        likelihood = self.likelihood
        if not isinstance(likelihood, LinearLikelihood):
            return None
        df, rss = likelihood.n - self.size, likelihood.solution.rss[0, 0]
        height = float(self.log_prior(likelihood.start[None])[0])
        volume = -0.5 * np.linalg.slogdet(likelihood.gram)[1]
        scale = math.lgamma(df / 2) - df / 2 * math.log(math.pi * rss)
        return float(height + volume + scale + likelihood.log_jacobian)

    def _coefficient_prior(self, points: Array) -> Array:
        return np.full(len(points), -self.log_units)


class NormalPosterior(ExplicitPosterior):
    """A normal prior on the user's coefficients, and so on the combinations that matter."""

    def __init__(self, likelihood: Likelihood, prior: Normal | NormalGamma) -> None:
        super().__init__(likelihood)
        coefficients = likelihood.coefficients
        others = likelihood.names[len(coefficients.names) :]
        if misplaced := [name for name in prior.named if name in others]:
            raise ICError(
                f"{type(prior).__name__} covers only the coefficients, not {misplaced}. Leave "
                "them out, or use Independent."
            )
        mean, cov = prior.moments(list(coefficients.names))
        self.mean = coefficients.from_user @ mean
        self.root = qr((coefficients.from_user @ np.linalg.cholesky(cov)).T, mode="economic")[1].T
        self.inverse_root = solve(self.root, np.eye(self.size))
        self.log_norm = -float(np.log(np.abs(self.root.diagonal())).sum()) - self.size / 2 * LOG_2PI

    def exact(self) -> float | None:
        """Given the variance the integral is Gaussian, which leaves one quadrature."""
        likelihood = self.likelihood
        if not isinstance(likelihood, LinearLikelihood):
            return None
        spread, gap = self._conflict(likelihood)
        n, rss = likelihood.n, likelihood.solution.rss[0, 0]
        df = n - self.size
        step = 0.4 * math.sqrt(2 / n)
        low = math.log(rss / n) - 10 * math.sqrt(2 / n)
        high = math.log((rss + gap.sum()) / df) + 10 * math.sqrt(2 / df) + 50 / df
        log_variance = np.arange(low, high, step)
        total = np.exp(log_variance)[:, None] + spread
        deviance = n * LOG_2PI + df * log_variance + rss * np.exp(-log_variance)
        deviance += np.sum(np.log(total) + gap / total, axis=1)
        height = default_prior(likelihood.blocks[0])(np.zeros((1, 1)))[0]
        return float(sum_exp(-deviance / 2)[0] + math.log(step) + height + likelihood.log_jacobian)

    def _conflict(self, likelihood: LinearLikelihood) -> tuple[Array, Array]:
        """Along axes of unit sampling variance: the prior's variance and squared miss."""
        design_root = np.linalg.cholesky(likelihood.gram).T
        axes, singular, _ = np.linalg.svd(design_root @ self.root)
        return singular**2, (axes.T @ design_root @ (likelihood.start[:-1] - self.mean)) ** 2

    def _prior_expander(self, start: Array) -> Callable[[Array], Expansion]:
        def expand(point: Array) -> Expansion:
            gradient, curvature = self._pull(point)
            for block, where in self.likelihood.block_slices:
                steps = np.full(len(block.names), PRIOR_STEP)
                part = finite_expansion(default_prior(block), point[where], steps)
                gradient = np.append(gradient, part.gradient)
                curvature = block_diag(curvature, part.curvature)
            return Expansion(float(self.log_prior(point[None])[0]), gradient, curvature)

        return expand

    def _pull(self, point: Array) -> tuple[Array, Array]:
        """The gradient and curvature of ``-distance / 2`` in the coefficients."""
        precision = self.inverse_root.T @ self.inverse_root
        return precision @ (self.mean - point[: self.size]), precision

    def _distance(self, points: Array) -> Array:
        return np.square((points[:, : self.size] - self.mean) @ self.inverse_root.T).sum(axis=1)

    def _coefficient_prior(self, points: Array) -> Array:
        return self.log_norm - self._distance(points) / 2


class NormalGammaPosterior(NormalPosterior):
    """The conjugate prior of a Gaussian linear model."""

    likelihood: LinearLikelihood

    def __init__(self, likelihood: Likelihood, prior: NormalGamma) -> None:
        if not isinstance(likelihood, LinearLikelihood):
            raise UnsupportedModelError(
                "NormalGamma is a prior for Gaussian linear models only. Use Normal instead."
            )
        super().__init__(likelihood, prior)
        self.shape, self.rate = prior.shape, prior.rate
        self.gamma_norm = self.shape * math.log(self.rate) - math.lgamma(self.shape)

    def log_prior(self, points: Array) -> Array:
        log_variance = points[:, -1]
        rate, shape = self.rate + self._distance(points) / 2, self.shape + self.size / 2
        return self.log_norm + self.gamma_norm - shape * log_variance - rate * np.exp(-log_variance)

    def _prior_expander(self, start: Array) -> Callable[[Array], Expansion]:
        def expand(point: Array) -> Expansion:
            unit = np.exp(-point[-1])
            pull, precision = (unit * part for part in self._pull(point))
            rate = unit * (self.rate + self._distance(point[None])[0] / 2)
            gradient = np.append(pull, rate - self.shape - self.size / 2)
            curvature = np.block([[precision, pull[:, None]], [pull, rate]])
            return Expansion(float(self.log_prior(point[None])[0]), gradient, curvature)

        return expand

    def exact(self) -> float:
        likelihood = self.likelihood
        spread, gap = self._conflict(likelihood)
        shape = self.shape + likelihood.n / 2
        rate = self.rate + (likelihood.solution.rss[0, 0] + np.sum(gap / (1 + spread))) / 2
        gaussian = likelihood.log_jacobian - (likelihood.n * LOG_2PI + np.log1p(spread).sum()) / 2
        return float(gaussian + self.gamma_norm + math.lgamma(shape) - shape * math.log(rate))
