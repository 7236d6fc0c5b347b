"""The engine for any likelihood, in batches.

Tier 0 stops each model once little is left to gain, and guesses its evidence. Tier 1 finds the
maximum, and the evidence by Laplace's method. Tier 2 refits one model at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from ..adapters.core.estimates import InformationRule
from ..bayes.evidence import integrate_likelihood
from ..bayes.null import NullTerms
from ..bayes.submodels import SETTLED_ERROR, SubModelEvidence
from ..errors import DegenerateFitError, ICError
from ..flags import FitFlag
from ..likelihoods.base import Likelihood
from ..likelihoods.extras import BOUNDARY
from ..likelihoods.regression import RegressionLikelihood
from ..likelihoods.single_index import SingleIndexLikelihood
from ..numerics import Array, stacks
from ..numerics.tolerances import RIDGE, STALLED_GAIN
from ..priors import GPrior, Prior
from ..selection.scores import Scores
from ..selection.scoring import Scoring
from .engine import Engine, Estimates, LeastSquaresWeights, Limits
from .maxima import Maximiser
from .quadratic import Maxima
from .refits import RefitEngine, Start
from .rule import Rule
from .shared_information import LIGHT_TAIL, Information, shared_information
from .subspaces import Subspaces

SHORT_TABLE = 32
"""Up to this many rows, each has the very evidence of its own fit, and not another as accurate."""
SHORT_SERIES = 300
"""With more rows, a likelihood's own search for a maximum is used only if a trial gains from it."""


class LikelihoodEngine(Engine):
    """Scores sub-models as restrictions of the full model's likelihood.

    Parameters
    ----------
    likelihood : Likelihood
    subspaces : Subspaces
    refits : RefitEngine
        For the models that a batch cannot settle.
    rows : int
        The length of a pass over the data.
    """

    settled_error = 5 * SETTLED_ERROR  # most of such an error is common to all the models

    def __init__(
        self, likelihood: Likelihood, subspaces: Subspaces, refits: RefitEngine, rows: int
    ) -> None:
        self.likelihood, self.subspaces, self.refits = likelihood, subspaces, refits
        self.n, self.names = refits.n, likelihood.names
        self._own_maxima: dict[bytes, Array | None] = {}
        self._evidences: dict[Prior, SubModelEvidence | None] = {}
        self.maximise = Maximiser(likelihood, subspaces, getattr(likelihood, "size", rows))
        # A GLM's pass is the cheapest, and one with correlated rows or by differences the slowest.
        power = 15 if not isinstance(likelihood, RegressionLikelihood) else 18
        power = 20 if isinstance(likelihood, SingleIndexLikelihood) else power
        self.limits = Limits(
            chosen=(1 << power) * 4096 // max(rows, 4096),
            allowed=1 << 22,
            block=int(np.clip((1 << 25) // rows, 64, 4096)),
            chains=64,
            steps=1500,
        )

    def listed_error(self, rows: int) -> float:
        return SETTLED_ERROR if rows > SHORT_TABLE else 0.0

    def exact_error(self, scoring: Scoring) -> float:
        evidence = self._evidence(scoring) if scoring.is_bayesian else None
        return 0.0 if evidence is None else SETTLED_ERROR

    def score(self, models: Array, scoring: Scoring, tier: int) -> Scores:
        if tier > 1:
            scores = self.refits.score(models, scoring, tier, self.start)
            scores.flag(self._is_collinear(models, scores.k), FitFlag.COLLINEAR)
            return scores
        scores, owner = Scores.blank(len(models)), self.subspaces.owner
        widths = models @ np.bincount(owner + 1, minlength=models.shape[1] + 1)[1:]
        with np.errstate(all="ignore"):
            for part in stacks.by_similar_width(widths):
                scores.put(part, self._score(models[part], scoring, tier == 0))
        return scores

    def _score(self, models: Array, scoring: Scoring, rough: bool) -> Scores:
        subspaces, scores = self.subspaces, Scores.blank(len(models))
        held, doubtful = subspaces.independent(models)
        found = self.maximise(held, rough)
        if rough:
            found.errors[:] += 2 * self._own_search_gain
        elif self._has_own_maxima and (self.n <= SHORT_SERIES or self._own_search_gain):
            self._take_own_maxima(models, held, found)
        scores.llf[:], scores.k[:] = found.values, held.sum(axis=1)
        scores.flags[:] = found.flags & ~FitFlag.FAILED.value
        scores.flag(self._is_collinear(models, scores.k), FitFlag.COLLINEAR)
        scores.error[:] = (
            found.errors + 1e-9 if rough else found.errors * (found.errors > STALLED_GAIN)
        )
        scores.error[doubtful | np.isnan(found.values)] = np.inf
        if not rough:
            self._add_notes(scores, found.points)
        if not scoring.is_bayesian:
            return scores
        if (evidence := self._evidence(scoring)) is None:
            scores.error[:] = np.inf
        elif len(rows := np.flatnonzero(scores.error < np.inf)):
            maxima = held[rows], found.points[rows]
            value, error = (
                evidence.rough(*maxima, found.values[rows]) if rough else evidence.laplace(*maxima)
            )
            scores.log_evidence[rows] = value
            scores.error[rows] += error
        return scores

    def _is_collinear(self, models: Array, k: Array) -> Array:
        unreduced = self.subspaces.held(models).sum(axis=1) + self.subspaces.redundant
        return (k < unreduced) & self.subspaces.may_be_collinear

    def _add_notes(self, scores: Scores, points: Array) -> None:
        """What each model's own fit would remark. A model that it would refuse is refitted."""
        for block, place in self.maximise.vanishing:
            for row in np.flatnonzero(points[:, place] < BOUNDARY / 2).tolist():
                scores.add_note(row, f"{block.remark}: llf is its supremum")
        if remarks := getattr(self.likelihood, "remarks", None):
            for row, point in enumerate(points @ self.subspaces.basis.T):
                try:
                    for remark in remarks(point):
                        scores.add_note(row, remark)
                except DegenerateFitError:
                    scores.error[row] = np.inf

    def _take_own_maxima(
        self, models: Array, held: Array, found: Maxima, wanted: Array | bool = True
    ) -> None:
        """Where the likelihood's own search for a model's maximum ends higher, take that."""
        likelihood, count = self.likelihood, len(self.likelihood.coefficients.names)
        if not self._has_own_maxima:
            return
        for row in np.flatnonzero(np.broadcast_to(wanted, len(models))):
            if (key := models[row].tobytes()) not in self._own_maxima:
                self._own_maxima[key] = None
                with suppress(DegenerateFitError):
                    names = self.held_names(models[[row]])[0, :count]
                    self._own_maxima[key] = likelihood.maximum_with(names)
            if (point := self._own_maxima[key]) is not None:
                value = likelihood.loglike(point[None])[0]
                if not value < found.values[row] + STALLED_GAIN:
                    found.points[row] = self.subspaces.nearest(point, held[row])
                    found.values[row], found.errors[row], found.flags[row] = value, 0.0, 0

    @property
    def _has_own_maxima(self) -> bool:
        overrides = type(self.likelihood).maximum_with is not Likelihood.maximum_with
        return overrides and self.subspaces.is_sliced

    @cached_property
    def _own_search_gain(self) -> float:
        """The most that this adds for a few models of all sizes."""
        if not self._has_own_maxima:
            return 0.0
        chances = np.random.default_rng(0).random((8, self.subspaces.owner.max(initial=-1) + 1))
        return self._gain(chances < np.linspace(0, 0.9, len(chances))[:, None])

    def finds_higher_maxima(self, models: Array) -> bool:
        if not self._has_own_maxima or self.n <= SHORT_SERIES or not len(models):
            return False
        with np.errstate(all="ignore"):
            if self._own_search_gain:
                return False
            self._own_search_gain = self._gain(models)
        return self._own_search_gain > 0

    def _gain(self, models: Array) -> float:
        found = self.maximise(held := self.subspaces.independent(models)[0])
        before = found.values.copy()
        self._take_own_maxima(models, held, found)
        return float(np.nan_to_num(found.values - before, nan=1.0).max())

    def _evidence(self, scoring: Scoring) -> SubModelEvidence | None:
        """None if only each model's own fit can give its evidence, or say why it has none."""
        prior, subspaces = scoring.parameter_prior, self.subspaces
        if prior not in self._evidences:
            self._evidences[prior] = None
            assert isinstance(prior, GPrior)
            with suppress(DegenerateFitError):
                if not subspaces.hides_constant:
                    directions = subspaces.basis, subspaces.shared
                    self._evidences[prior] = SubModelEvidence(self.likelihood, prior, *directions)
        return self._evidences[prior]

    @cached_property
    def to_user(self) -> Array:  # type: ignore[override]
        return np.eye(len(self.names))

    def held_names(self, models: Array) -> Array:
        return self.subspaces.held_names(models)

    def has_estimates(self, scoring: Scoring) -> bool:
        if not self.subspaces.is_sliced:
            return False
        return bool(self._evidence(scoring)) if scoring.is_bayesian else self._gives_fits_errors

    def estimates(
        self, models: Array, scoring: Scoring, tails: Array | None = None
    ) -> Iterator[Estimates]:
        size = len(self.names)
        for part in stacks.chunks(len(models), size**2 // 2):
            own = None if tails is None else tails[part]
            with np.errstate(all="ignore"):
                found = self._estimate(models[part], scoring, own)
            columns = np.broadcast_to(np.arange(size), found[0].shape)
            yield Estimates(np.arange(len(models))[part], columns, *found)

    def _estimate(self, models: Array, scoring: Scoring, tails: Array | None) -> tuple[Array, ...]:
        """The fields of `Estimates` from the mean on."""
        subspaces, likelihood = self.subspaces, self.likelihood
        held = subspaces.independent(models)[0]
        points, values, _, flags = found = self.maximise(held, tails=tails)
        if self._own_search_gain:
            self._take_own_maxima(models, held, found, tails is None or tails >= LIGHT_TAIL)
        for row in np.flatnonzero(np.isnan(values)):  # as at the edge of a mean's range
            with suppress(DegenerateFitError):
                own, names = self.refits.likelihood(models[row]), self.held_names(models[[row]])[0]
                points[row] = subspaces.coordinates(likelihood, own, names, held[row])
        flags |= self._is_collinear(models, held.sum(axis=1)) * FitFlag.COLLINEAR.value
        df = self.n - held[:, : subspaces.coefficients].sum(axis=1)
        if scoring.is_bayesian:
            return *self._posteriors(models, held, points, scoring, tails), df, flags

        def exact(rows: Array) -> Information:
            assert self._information is not None
            return self._information(likelihood, working[rows], df[rows])

        working = points @ subspaces.basis.T
        if tails is None:
            information, scale = exact(np.arange(len(models)))
        else:
            information, scale = shared_information(exact, working, tails, flags == 0)
        index = stacks.padded_index(held).T
        axes = np.pad(subspaces.basis.T, ((0, 1), (0, 0)))[index]
        curvature = axes @ np.nan_to_num(information) @ axes.swapaxes(1, 2)
        np.einsum("bii->bi", curvature)[...] += np.where(index < held.shape[1], RIDGE / 1000, 1.0)
        mean, slopes = subspaces.params(likelihood, points, index)
        return mean, slopes.swapaxes(1, 2) @ np.linalg.solve(curvature, slopes), scale, df, flags

    def _posteriors(
        self, models: Array, held: Array, points: Array, scoring: Scoring, tails: Array | None
    ) -> tuple[Array, Array, Array]:
        """Posterior means, covariances and scales."""
        evidence, subspaces = self._evidence(scoring), self.subspaces
        assert evidence is not None
        centre, spread, trusted = evidence.moments(held, points)
        index = np.broadcast_to(np.arange(held.shape[1]), held.shape)
        errors = np.sqrt(spread.diagonal(axis1=1, axis2=2))
        mean, slopes = subspaces.params(self.likelihood, centre, index, errors)
        cov = slopes.swapaxes(1, 2) @ spread @ slopes
        if tails is not None:
            trusted |= (tails < LIGHT_TAIL) & np.isfinite(cov).all(axis=(1, 2))
        for row in np.flatnonzero(~trusted):
            names = self.held_names(models[[row]])[0]
            null = NullTerms(True, tuple(np.flatnonzero(subspaces.is_flat[names]).tolist()))
            with suppress(DegenerateFitError):  # a model with no evidence has no weight
                own = self.refits.likelihood(models[row])
                integral = integrate_likelihood(
                    own, scoring.parameter_prior, "laplace", scoring.seed, null
                )
                own_mean, own_cov = integral.moments()
                used = own_cov.diagonal() != 0 if len(own_mean) > names.sum() else slice(None)
                mean[row, names] = own_mean[used]
                cov[row][np.ix_(names, names)] = own_cov[used][:, used]
        has_scale = any(block.is_scale for block in self.likelihood.blocks)
        return mean, cov, mean[:, -1] if has_scale else np.ones(len(mean))

    @cached_property
    def _information(self) -> InformationRule | None:
        return self.refits.adapter.information_rule

    @cached_property
    def _gives_fits_errors(self) -> bool:
        """Whether the adapter's rule gives its fits' own covariance.

        That of a regression is known to. Any other is tried on the full model.
        """
        adapter = self.refits.adapter
        if self._information is None or isinstance(self.likelihood, RegressionLikelihood):
            return self._information is not None
        try:
            places, theirs = adapter.places_among(self.names), adapter.estimate(1.0)
        except ICError:
            return False
        every = np.ones((1, self.subspaces.owner.max(initial=-1) + 1), dtype=bool)
        with np.errstate(all="ignore"):
            mean, cov = self._estimate(every, Scoring("aic"), None)[:2]
        ours = theirs._replace(mean=mean[:, places], cov=cov[:, places][..., places])
        averaged = [place for group in adapter.param_groups() for place in group.places]
        found, stated = (x.cov[0].diagonal()[averaged] for x in (adapter.from_params(ours), theirs))
        return bool(np.allclose(found, stated, rtol=0.01, atol=0))

    @property
    def start(self) -> Start | None:  # type: ignore[override]
        may_have_several = self.maximise.vanishing or self.maximise.further_starts
        return self._params if may_have_several or self._has_own_maxima else None

    def restart(self, models: Array, nested: Array) -> None:
        held, smaller = (self.subspaces.independent(rows)[0] for rows in (models, nested))
        with np.errstate(all="ignore"):
            points = self.maximise(smaller).points * held
        self.maximise.further_starts.update(zip(map(np.ndarray.tobytes, held), points, strict=True))

    def _params(self, model: Array) -> Array:
        """One model's estimate of those of the `names` that it holds."""
        held = self.subspaces.independent(model[None])[0]
        with np.errstate(all="ignore"):
            points = (found := self.maximise(held)).points
            self._take_own_maxima(model[None], held, found)
        params = self.subspaces.params(self.likelihood, points, stacks.padded_index(held).T)[0]
        return params[self.held_names(model[None])]

    def least_squares_weights(self, rule: Rule) -> LeastSquaresWeights | None:
        """Those of the quadratic approximation, with BIC standing in for the evidence."""
        subspaces, quadratic = self.subspaces, self.maximise.quadratic
        if quadratic is None or not subspaces.is_regular:
            return None
        owner = subspaces.owner[quadratic.free]
        order = np.argsort(owner, kind="stable")
        lengths = np.sqrt(quadratic.gram.diagonal()[order])
        gram = stacks.bordered(quadratic.gram[np.ix_(order, order)] / lengths / lengths[:, None])
        gram[-1, :-1] = gram[:-1, -1] = quadratic.pull[order] / lengths
        k = quadratic.count + np.arange(len(owner) + 1)
        by_columns = -k * np.log(self.n) / 2 if rule.scoring.is_bayesian else rule.log_fit(0.0, k)
        log_fit = partial(_wald_fit, rule.c_hat or 1.0)
        by_term = np.zeros(owner.max(initial=-1) + 1)
        return LeastSquaresWeights(
            gram, owner[order], self.n, rule.by_size, by_columns, log_fit, by_term
        )


def _wald_fit(c_hat: float, columns: Array, unexplained: Array) -> Array:
    return unexplained * (-0.5 / c_hat)
