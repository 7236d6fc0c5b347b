"""The evidence of a GLM's sub-models, with the levels of a kept factor integrated out."""

from __future__ import annotations

from functools import partial

import numpy as np

from .._compat import altered
from ..bayes.null import UNBOUNDED_SD, NullTerms
from ..bayes.paired import DrawLimits
from ..bayes.submodels import SubModelEvidence
from ..likelihoods.levels import LevelsLikelihood
from ..numerics import Array
from ..priors import GPrior
from .maxima import Maximiser
from .subspaces import Subspaces


class LevelsEvidence:
    """Serves as a `SubModelEvidence` of the whole likelihood, whose `subspaces` are given.

    The integral has maxima of its own, so those of the whole are not used.
    """

    shares_work = False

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
        subspaces = altered(subspaces, basis=basis, owner=owner, always=always, coefficients=count)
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

    def user_moments(self, held: Array, closely: bool, guessed: bool) -> tuple[Array, Array, Array]:
        """As `SubModelEvidence.moments` or `guessed_moments`, of all the user's coefficients."""
        points = self.maximise(own := self._held(held), rough=True).points
        moments = (
            self.inner.guessed_moments if guessed else partial(self.inner.moments, closely=closely)
        )
        means, covs, trusted = moments(own, points)
        found = zip(means @ self.to_user.T, self.to_user @ covs @ self.to_user.T, strict=True)
        whole = [self.likelihood.whole_moments(*pair, UNBOUNDED_SD) for pair in found]
        mean, cov = map(np.array, zip(*whole, strict=True))
        return mean, cov, trusted

    def _held(self, held: Array) -> Array:
        return np.hstack([np.ones((len(held), self.flat), dtype=bool), held[:, self.shared :]])
