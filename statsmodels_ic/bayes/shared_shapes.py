"""Sub-models with correlated Gaussian errors, from one set of points for the covariance's shape.

Those that hold weight have nearly the full model's posterior of the shape. So points from that
serve them all, and the data are whitened only once at each.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import special
from scipy.stats import qmc

from ..numerics import Array
from ..numerics.linalg import block_diagonal
from ..numerics.tolerances import LEAST_UNEXPLAINED, NEGLIGIBLE_NODE
from . import laplace
from .correlated import ShapePosterior, stretched_rule
from .linear import Shrinkage
from .mixture import equal_runs, sum_exp
from .null import SlopePrior

RULE = stretched_rule(10, 0.35)
"""For one shape parameter: nodes in posterior widths from the mode, and their log widths."""
PAIRS, WIDENING = 32, 1.15
"""For several: the evidences share so many mirrored draws, made this much wider."""
MAX_NODE_SHARE = 0.5
"""A posterior with more of its mass on one node is not resolved by them."""
LEAST_EFFICIENCY = 0.3
"""Points give a sub-model's moments if it keeps this much of their effective number."""


class SharedShapes:
    """Serves the sub-models that hold some of the working directions `slopes` (columns).

    Attributes
    ----------
    is_accurate : bool
        Whether the full model leaves enough unexplained for cross products to keep their digits.
    """

    def __init__(self, prior: SlopePrior, slopes: Array) -> None:
        self.posterior, self.slopes = (posterior := ShapePosterior(prior)), prior.tested.T @ slopes
        self.log_evidence = laplace.integrate(posterior).terms.log_evidence
        self.mode = mode = posterior.find_mode(prior.likelihood.start)
        self.is_grid = (size := mode.point.size) <= 1
        moves, log_widths = RULE[0][:, None][:, :size], RULE[1]
        if not self.is_grid:
            half = special.ndtri(qmc.Sobol(size, seed=0).random(PAIRS))
            moves = np.vstack([half, -half])
            moves, log_widths = WIDENING * moves, np.sum(moves**2, axis=1) / 2
        shapes = mode.point + moves @ mode.root[0].T
        weights = sum_exp(posterior.log_density(shapes) + log_widths)[1]
        self.nodes = _SharedPoints(
            posterior, self.slopes, shapes[weights > 0], weights[weights > 0]
        )
        self.is_accurate = bool(self.nodes.unexplained.min() > LEAST_UNEXPLAINED)

    def log_evidences(self, held: Array) -> tuple[Array, Array]:
        """With a bound on the error of each, from how far its own posterior is from the points."""
        gain, shares = self.nodes.reweighed(held)
        largest, distance = shares.max(axis=1), np.linalg.norm(shares - self.nodes.weights, axis=1)
        error = largest >= MAX_NODE_SHARE if self.is_grid else distance / 4
        return self.log_evidence + gain, 0.002 + error + 3 * (largest > 0.9)

    def moments(self, held: Array) -> tuple[Array, Array, Array]:
        """Posterior means and covariances of the likelihood's `names`, and which can be trusted."""
        nodes, prior, found = self._with_tails, self.posterior.prior, []
        shares = nodes.reweighed(held)[1]
        for own, weights in zip(held, shares, strict=True):
            tested = prior.tested @ np.linalg.qr(self.slopes[:, own])[0]
            posterior = ShapePosterior(prior._replace(tested=tested))
            found.append(posterior.moments(nodes.shapes, weights, nodes.products))
        efficiency = np.sum(nodes.weights**2) / np.sum(shares**2, axis=1)
        mean, cov = map(np.array, zip(*found, strict=True))
        return mean, cov, efficiency >= LEAST_EFFICIENCY

    @cached_property
    def _with_tails(self) -> _SharedPoints:
        """A ratio of evidences can do without the posterior's tails, but its moments cannot."""
        if self.is_grid:
            return self.nodes
        *_, shapes, weights = laplace.sample_near(self.posterior, self.mode, np.inf)
        used = weights > NEGLIGIBLE_NODE
        return _SharedPoints(self.posterior, self.slopes, shapes[used], weights[used])


class _SharedPoints:
    """Some `shapes`, with their `weights` in the full model's `posterior`."""

    def __init__(
        self, posterior: ShapePosterior, slopes: Array, shapes: Array, weights: Array
    ) -> None:
        self.posterior, self.shapes, self.weights = posterior, shapes, weights
        self.products = posterior.likelihood.cross_products(shapes)
        fits = posterior.regressions(shapes, self.products)
        turn = block_diagonal(slopes, np.ones((1, 1)))
        turn[:-1, -1] = posterior.centre[posterior.flat :]  # from the residual to the response
        gram = turn.T @ fits.gram @ turn
        lengths = np.sqrt(gram.diagonal(axis1=1, axis2=2))
        self.correlations = gram / lengths[:, :, None] / lengths[:, None]
        self.unexplained = fits.rss / gram[:, -1, -1]

    def reweighed(self, held: Array) -> tuple[Array, Array]:
        """Each model's log Bayes factor against the full one, and its own weights."""
        counts, left = held.sum(axis=1), np.empty((len(held), len(self.weights)))
        for count, run in equal_runs(counts, len(self.weights) * (counts.max() + 1) ** 2 // 8):
            columns = np.nonzero(np.column_stack([held[run], np.ones(len(run))]))[1]
            index = columns.reshape(len(run), count + 1)
            stack = self.correlations[:, index[:, :, None], index[:, None]]
            left[run] = np.linalg.cholesky(stack)[..., -1, -1].T ** 2
        shrinkage, full = self._shrinkage
        factors = shrinkage.log_factor(counts.repeat(left.shape[1]), left.clip(max=1).ravel())
        return sum_exp(factors.reshape(left.shape) - full + np.log(self.weights))

    @cached_property
    def _shrinkage(self) -> tuple[Shrinkage, Array]:
        """With the full model's log Bayes factors against the null."""
        own, left = self.posterior, self.unexplained
        exact = Shrinkage(own.prior.on_g, own.prior.null.size, own.flat)
        full = exact.log_factor(np.full(len(left), own.count), left)
        return exact.tabulated(own.count, float(left.min()) / 2), full
