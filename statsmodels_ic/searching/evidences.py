"""The evidences and posterior moments of a search's models, in one of two ways.

They are those of the whole likelihood, or of a GLM's with a kept factor's levels integrated out.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from .._compat import altered
from ..bayes.null import UNBOUNDED_SD, NullTerms
from ..bayes.paired import DrawLimits
from ..bayes.submodels import Care, SubModelEvidence
from ..likelihoods.base import Likelihood
from ..likelihoods.gaussian import CorrelatedLikelihood
from ..likelihoods.levels import LevelsLikelihood
from ..numerics import Array
from ..priors import GPrior
from .maxima import Maximiser
from .subspaces import Subspaces


class WholeEvidence(SubModelEvidence):
    """In the coordinates of the `subspaces`."""

    def __init__(self, likelihood: Likelihood, prior: GPrior, subspaces: Subspaces) -> None:
        super().__init__(likelihood, prior, subspaces.basis, subspaces.shared)
        self._params = partial(subspaces.params, likelihood)
        self._is_regular = subspaces.is_regular
        # Where rows are correlated, the coefficients' variances grow with parameters that few
        # groups leave vague, and exceed those at the mode. Gaussian models integrate over those.
        is_correlated = self.likelihood.own_information
        self._is_gaussian = is_correlated and isinstance(self.likelihood, CorrelatedLikelihood)
        self.is_narrow = is_correlated and not self._is_gaussian

    def user_moments(self, held: Array, points: Array, care: Care) -> tuple[Array, Array, Array]:
        """As `moments`, of the likelihood's `names`. If `is_narrow`, they are to be widened."""
        if self._is_gaussian:
            if care == Care.CLOSE and self._is_regular and self.shared:
                return self.shared.moments(held[:, self.slopes])
            care = Care.GUESS
        centre, spread, trusted = self.moments(held, points, care)
        index = np.broadcast_to(np.arange(held.shape[1]), held.shape)
        mean, slopes = self._params(centre, index, np.sqrt(spread.diagonal(0, 1, 2)))
        trusted &= not self._is_gaussian
        return mean, slopes.swapaxes(1, 2) @ spread @ slopes, trusted


class LevelsEvidence:
    """Serves as a `WholeEvidence`, whose `subspaces` are given.

    The integral has maxima of its own, so those of the whole are not used.
    """

    shares_work = is_narrow = False

    def __init__(self, likelihood: LevelsLikelihood, prior: GPrior, subspaces: Subspaces) -> None:
        own, self.shared = likelihood.coefficients, subspaces.shared
        places = likelihood.places_of(np.flatnonzero(subspaces.is_flat).tolist())
        flat = NullTerms(False, places).directions(own)
        assert flat is not None
        to_others = likelihood.whole.coefficients.to_user[likelihood.others]
        slopes = own.from_user @ to_others @ subspaces.basis[:, self.shared :]
        self.likelihood, self.flat, basis = likelihood, flat.shape[1], np.hstack([flat, slopes])
        self.to_user = own.to_user @ basis
        owner = np.append(np.full(self.flat, -1), subspaces.owner[self.shared :])
        always, count = self._held(subspaces.always[None])[0], len(owner)
        changes = {"basis": basis, "owner": owner, "always": always, "coefficients": count}
        subspaces = altered(subspaces, is_regular=True, **changes)
        self.maximise = Maximiser(likelihood, subspaces)
        self.inner = SubModelEvidence(likelihood, prior, basis, self.flat)

    def rough(self, held: Array, *_: Array) -> tuple[Array, Array]:
        points, values, errors, _flags = self.maximise(own := self._held(held), rough=True)
        value, error = self.inner.rough(own, points, values)
        return value, error + errors

    def laplace(
        self, held: Array, _: Array, tolerances: Array, separated: Array, limits: DrawLimits
    ) -> tuple[Array, Array]:
        points = self.maximise(own := self._held(held), rough=True).points
        return self.inner.laplace(own, points, tolerances, False, limits)

    def user_moments(self, held: Array, _: Array, care: Care) -> tuple[Array, Array, Array]:
        points = self.maximise(own := self._held(held), rough=True).points
        means, covs, trusted = self.inner.moments(own, points, care)
        found = zip(means @ self.to_user.T, self.to_user @ covs @ self.to_user.T, strict=True)
        whole = [self.likelihood.whole_moments(*pair, UNBOUNDED_SD) for pair in found]
        mean, cov = map(np.array, zip(*whole, strict=True))
        return mean, cov, trusted

    def _held(self, held: Array) -> Array:
        return np.hstack([np.ones((len(held), self.flat), dtype=bool), held[:, self.shared :]])
