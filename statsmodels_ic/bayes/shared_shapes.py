"""The evidence of many sub-models with correlated Gaussian errors, from one set of covariances.

Given the covariance, each sub-model is least squares. The sub-models that hold weight have nearly
the posterior of the covariance that the full model has, so draws from that one serve them all.
"""

from __future__ import annotations

import numpy as np
from scipy import special
from scipy.stats import qmc

from ..likelihoods.gaussian import CorrelatedLikelihood
from ..numerics import Array, blocks, cholesky, solve
from ..numerics.tolerances import LEAST_UNEXPLAINED
from . import laplace
from .correlated import ShapePosterior
from .mixture import sum_exp
from .null import SlopePrior
from .shrinkage import Shrinkage

PAIRS, WIDENING = 32, 1.15
"""For several parameters: mirrored draws from the Gaussian at the mode, made this much wider."""
STRETCH = np.arange(-10, 11) * 0.35
"""For one parameter the nodes are the sinh of these, in posterior widths from the mode."""
MAX_NODE_SHARE = 0.5
"""A posterior with more of its mass on one node is not resolved by them."""


class SharedShapes:
    """For sub-models that hold some of the working directions `slopes` (columns).

    Attributes
    ----------
    is_accurate : bool
        Whether the full model leaves enough unexplained for cross products to keep their digits.
    """

    def __init__(self, likelihood: CorrelatedLikelihood, prior: SlopePrior, slopes: Array) -> None:
        posterior = ShapePosterior(likelihood, prior)
        self.log_evidence = laplace.integrate(
            posterior, None, "laplace", 0, np.inf
        ).terms.log_evidence
        mode = posterior.find_mode(likelihood.start)
        self.is_grid = len(mode.point) <= 1
        if self.is_grid:
            moves = np.sinh(STRETCH)[:, None][:, : len(mode.point)]
            log_widths = np.log(np.cosh(STRETCH))
        else:
            half = special.ndtri(qmc.Sobol(len(mode.point), seed=0).random(PAIRS))
            moves, log_widths = (
                WIDENING * np.vstack([half, -half]),
                np.tile(np.sum(half**2, 1) / 2, 2),
            )
        shapes = mode.point + moves @ mode.root.T
        weights = sum_exp(posterior.log_density(shapes) + log_widths)[1]
        self.weights, gram = weights[weights > 0], likelihood.cross_products(shapes[weights > 0])[1]

        count, self.gram = prior.tested.shape[1], _correlations(likelihood, prior, gram, slopes)
        full = 1 / np.linalg.inv(_correlations(likelihood, prior, gram, prior.tested))[:, -1, -1]
        self.is_accurate = bool(full.min() > LEAST_UNEXPLAINED)
        if self.is_accurate:
            shrinkage = Shrinkage(prior.prior, prior.size, prior.flat.shape[1])
            self.shrinkage = shrinkage.tabulated(count, float(full.min()) / 2)
            self.full = shrinkage.log_factor(np.full(len(full), count), full)

    def log_evidences(self, held: Array) -> tuple[Array, Array]:
        """With a bound on the error of each, from how far its own posterior is from the draws."""
        value, error = np.empty((2, len(held)))
        counts, shapes = held.sum(axis=1), len(self.weights)
        for count in np.unique(counts).tolist():
            models = np.flatnonzero(counts == count)
            for run in (models[part] for part in blocks(len(models), shapes * count**2 // 4)):
                columns = np.nonzero(np.column_stack([held[run], np.ones(len(run))]))[1]
                index = columns.reshape(len(run), count + 1)
                stack = self.gram[:, index[:, :, None], index[:, None]]
                left = cholesky(stack.reshape(-1, count + 1, count + 1))[:, -1, -1] ** 2
                factors = self.shrinkage.log_factor(np.full(len(left), count), np.minimum(left, 1))
                gaps = factors.reshape(shapes, -1).T - self.full
                gain, shares = sum_exp(gaps + np.log(self.weights))
                value[run] = self.log_evidence + gain
                if self.is_grid:
                    error[run] = np.where(shares.max(axis=1) < MAX_NODE_SHARE, 0.002, 1.0)
                else:
                    error[run] = 0.002 + np.linalg.norm(shares - self.weights, axis=1) / 4
                error[run] += 3 * (shares.max(axis=1) > 0.9)
        return value, error


def _correlations(
    likelihood: CorrelatedLikelihood, prior: SlopePrior, gram: Array, slopes: Array
) -> Array:
    """Of the whitened `slopes` and then the response, with the flat directions taken out."""
    (size, count), flat = slopes.shape, prior.flat.shape[1]
    axes = np.zeros((size + 1, flat + count + 1))
    axes[:size, :-1] = np.hstack([prior.flat, slopes])
    axes[:size, -1], axes[size, -1] = prior.tested @ (likelihood.centre @ prior.tested), 1.0
    gram = axes.T @ gram @ axes
    cross = gram[:, :flat, flat:]
    gram = gram[:, flat:, flat:] - cross.swapaxes(1, 2) @ solve(gram[:, :flat, :flat], cross)
    lengths = np.sqrt(gram.diagonal(axis1=1, axis2=2))
    return gram / lengths[:, :, None] / lengths[:, None]
