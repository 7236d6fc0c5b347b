"""The estimates and covariances of a batch of sub-models of any likelihood."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from ..errors import DegenerateFitError, ICError
from ..flags import FitFlag
from ..likelihoods.regression import RegressionLikelihood
from ..numerics import Array, cholesky, invert_root, positive_definite, stacks
from ..numerics.tolerances import RIDGE, ROUGH_GAIN
from ..selection.scoring import Scoring
from .engine import Estimates

if TYPE_CHECKING:
    from .batched import LikelihoodEngine

LIGHT_TAIL = 2e-3
"""In an average, the lightest models up to this share get only approximate covariances."""
TAIL_ERROR = 5e-4
"""The most that a tail times the relative error in the mean of its models' information may be."""
SAMPLE = 2
"""How many models' information is computed for each coefficient of the regression."""
LARGEST_MISS = 0.05
"""A regression that misses a model's information by more than this, on average, is not used."""


def estimate(
    engine: LikelihoodEngine, models: Array, scoring: Scoring, tails: Array
) -> Iterator[Estimates]:
    """See `Engine.estimates`. The models are few enough to hold a matrix for each."""
    subspaces, size = engine.subspaces, len(engine.names)
    held = subspaces.independent(models)[0]
    points, flags = _maxima(engine, models, held, tails)
    df = engine.n - held[:, : subspaces.coefficients].sum(axis=1)
    if not scoring.is_bayesian:
        care = np.where(flags & ~FitFlag.COLLINEAR.value, np.inf, tails)
        information, source = _information(engine, points, df, care, models.shape[1])
    for rows, index in stacks.by_width(held, 6 * size):
        if scoring.is_bayesian:
            found = _posteriors(
                engine, scoring, models[rows], held[rows], points[rows], tails[rows]
            )
        else:
            found = _classical(engine, index, points[rows], information, source[rows])
        yield Estimates(rows, np.arange(size)[None], *found, df[rows], flags[rows])


def gives_fits_errors(engine: LikelihoodEngine) -> bool:
    """Whether the adapter's rule for the information gives its fits' own covariance.

    That of a regression is known to. Any other is tried on the full model, unless separation
    leaves its errors arbitrary.
    """
    adapter, likelihood = engine.refits.adapter, engine.likelihood
    is_known = isinstance(likelihood, RegressionLikelihood) or likelihood.separation
    if adapter.information_rule is None or is_known:
        return adapter.information_rule is not None
    try:
        places, theirs = adapter.places_among(engine.names), adapter.estimate(1.0)
    except ICError:
        return False
    every = np.ones((1, len(engine.refits.term_set.free)), dtype=bool)
    _, _, mean, cov, *_ = next(estimate(engine, every, Scoring("aic"), np.full(1, np.inf)))
    ours = theirs._replace(mean=mean[:, places], cov=cov[:, places][..., places])
    averaged = [place for group in adapter.param_groups() for place in group.places]
    found, stated = (x.cov[0].diagonal()[averaged] for x in (adapter.from_params(ours), theirs))
    return bool(np.allclose(found, stated, rtol=0.01, atol=0))


@np.errstate(all="ignore")
def _maxima(
    engine: LikelihoodEngine, models: Array, held: Array, tails: Array
) -> tuple[Array, Array]:
    """The points and flags. The search's rough ones serve where their error cannot matter."""
    subspaces, is_long = engine.subspaces, len(models) > stacks.SMALL_STACK
    is_rough = bool(np.isfinite(tails).all() and (is_long or not tails.any()))
    points, values, errors, flags = found = engine.maximise(held, is_rough)
    if is_rough and len(rows := np.flatnonzero(errors * tails**2 > ROUGH_GAIN)):
        found.put(rows, engine.maximise(held[rows]))
    if engine.own_search_gain:
        engine.take_own_maxima(models, held, found, tails >= LIGHT_TAIL)
    for row in np.flatnonzero(np.isnan(values)):  # as at the edge of a mean's range
        with suppress(DegenerateFitError):
            own, names = engine.refits.likelihood(models[row]), engine.held_names(models[[row]])
            points[row] = subspaces.coordinates(engine.likelihood, own, names[0], held[row])
    return points, flags | subspaces.is_collinear(
        models, held.sum(axis=1)
    ) * FitFlag.COLLINEAR.value


@np.errstate(all="ignore")
def _classical(
    engine: LikelihoodEngine, index: Array, points: Array, information: Array, source: Array
) -> tuple[Array, Array, Array]:
    """ML estimates, covariances and scales of models that hold the coordinates in `index`."""
    rows = (source[:, None] * information.shape[1] + index) * information.shape[1]
    curvature = information.take(rows[:, :, None] + index[:, None])
    stacks.diagonals(curvature.T)[...] += RIDGE / 1000
    mean, slopes = engine.subspaces.params(engine.likelihood, points, index)
    cov = slopes.swapaxes(1, 2) @ np.linalg.inv(curvature) @ slopes
    return mean, cov, information[source, -1, -1]


@np.errstate(all="ignore")
def _posteriors(
    engine: LikelihoodEngine,
    scoring: Scoring,
    models: Array,
    held: Array,
    points: Array,
    tails: Array,
) -> tuple[Array, Array, Array]:
    """Posterior means, covariances and scales."""
    evidence, subspaces = engine.evidence(scoring), engine.subspaces
    assert evidence is not None
    centre, spread, trusted = evidence.moments(held, points)
    if evidence.likelihood.own_information:
        if scoring.parameter_prior not in engine.widenings:
            engine.widenings[scoring.parameter_prior] = _widening(engine, scoring)
        spread *= engine.widenings[scoring.parameter_prior]
    index = np.broadcast_to(np.arange(held.shape[1]), held.shape)
    errors = np.sqrt(spread.diagonal(axis1=1, axis2=2))
    mean, slopes = subspaces.params(engine.likelihood, centre, index, errors)
    cov = slopes.swapaxes(1, 2) @ spread @ slopes
    trusted |= (tails < LIGHT_TAIL) & np.isfinite(cov).all(axis=(1, 2))
    for row in np.flatnonzero(~trusted):
        names = engine.held_names(models[[row]])[0]
        with suppress(DegenerateFitError):  # a model with no evidence has no weight
            own = engine.own_likelihood(models[row])
            own_mean, own_cov = engine.integrate(own, models[row], scoring, tails[row]).moments()
            used = own_cov.diagonal() != 0 if len(own_mean) > names.sum() else slice(None)
            mean[row, names] = own_mean[used]
            cov[row][np.ix_(names, names)] = np.nan_to_num(own_cov[used][:, used])
    has_scale = any(block.is_scale for block in engine.likelihood.blocks)
    return mean, cov, mean[:, -1] if has_scale else np.ones(len(mean))


def _widening(engine: LikelihoodEngine, scoring: Scoring) -> Array:
    """The factors from a covariance at the mode to that of the posterior, in the full model.

    Where rows are correlated, a coefficient's variance grows with parameters that few groups leave
    vague, and so its mean exceeds its value at their mode.
    """
    subspaces, evidence = engine.subspaces, engine.evidence(scoring)
    every = np.ones(len(engine.refits.term_set.free), dtype=bool)
    held = subspaces.independent(every[None])[0]
    ratios, size = np.ones(held.shape[1]), subspaces.coefficients
    with suppress(DegenerateFitError):
        assert evidence is not None
        at_mode = evidence.moments(held, engine.maximise(held).points)[1][0].diagonal()
        cov = np.nan_to_num(engine.integrate(engine.likelihood, every, scoring, 1.0).moments()[1])
        own = engine.likelihood.coefficients  # collinear columns share only their working values
        axes, count = subspaces.basis[: own.size, :size] * held[:, :size], len(own.names)
        back = np.linalg.pinv(axes) @ own.from_user
        ratios[:size] = np.sqrt(np.sum(back @ cov[:count, :count] * back, axis=1) / at_mode[:size])
    ratios[~np.isfinite(ratios) | (ratios == 0)] = 1.0
    return np.outer(ratios, ratios)


@np.errstate(all="ignore")
def _information(
    engine: LikelihoodEngine, points: Array, df: Array, tails: Array, terms: int
) -> tuple[Array, Array]:
    """The models' information matrices, `bordered` with the scale last; and the place of each.

    The models that hold weight have maxima within a few standard errors of each other. Over so
    short a range the information is nearly linear in the point, so a regression on a sample
    predicts it. A model whose tail is infinite is always computed.
    """
    rule, basis = engine.refits.adapter.information_rule, engine.subspaces.basis
    axes, source = np.pad(basis, ((0, 0), (0, 1))), np.arange(len(points))
    found = np.empty((len(points), axes.shape[1], axes.shape[1]))

    def compute(rows: Array) -> None:
        assert rule is not None
        matrices, scales = rule(engine.likelihood, points[rows] @ basis.T, df[rows])
        found[rows], is_open[rows] = axes.T @ np.nan_to_num(matrices) @ axes, False
        found[rows, -1, -1] = scales

    if len(light := np.flatnonzero(tails < LIGHT_TAIL)):
        source[light] = light[tails[light].argmax()]
    is_open, wanted = source == np.arange(len(points)), SAMPLE * (terms + 2)
    if len(rows := np.flatnonzero(is_open & (tails < np.inf))) > 3 * wanted:
        rows = rows[np.argsort(-tails[rows], kind="stable")]
        # The heaviest models, and then ever fewer of the others.
        steps = np.linspace(0, 1, wanted) ** 3 * (len(rows) - wanted)
        compute(sample := rows[np.arange(wanted) + steps.astype(int)])
        rows = rows[is_open[rows]]
        found[rows], errors = _predict(points[sample], found[sample], points[rows], terms)
        is_open[rows] = ~(tails[rows] * errors < TAIL_ERROR)
    if is_open.any():
        compute(np.flatnonzero(is_open))
    return found, source


def _predict(sample: Array, known: Array, points: Array, terms: int) -> tuple[Array, Array]:
    """The matrices at `points`, and the relative error of their mean; inf if it is unknown."""
    if not np.isfinite(known).all():
        return known[0], np.full(len(points), np.inf)
    # A direction in which the columns are collinear has no information in any model.
    sizes = (usual := known.mean(axis=0)).diagonal()
    root = cholesky(positive_definite(usual + np.diag(np.where(sizes == 0, 1.0, RIDGE * sizes))))
    moves = (np.vstack([sample, points]) - sample.mean(axis=0)) @ root[:-1]  # in standard errors
    # Each term moves a maximum along about one direction, however many parameters it has.
    main = np.linalg.eigh(moves.T @ moves)[1][:, -terms:]
    columns = np.column_stack([np.ones(len(moves)), moves @ main, np.sum(moves**2, axis=1)])
    own, others = np.split(columns, [len(sample)])
    gram, targets = own.T @ own, known.reshape(len(sample), -1)
    inverse = np.linalg.inv(gram + np.diag(RIDGE * (gram.diagonal() + 1)))
    slopes = inverse @ (own.T @ targets)
    # Each sampled model's miss, had it been left out.
    misses = (targets - own @ slopes) / (1 - np.sum(own @ inverse * own, axis=1))[:, None]
    relative = (whiten := invert_root(root)) @ misses.reshape(known.shape) @ whiten.T
    miss = np.median(np.abs(relative).max(axis=(1, 2)))
    leverage = np.sum(others @ inverse * others, axis=1)
    errors = miss * np.maximum(leverage, 1) / np.sqrt(len(sample))
    return (others @ slopes).reshape(-1, *known.shape[1:]), np.where(
        miss < LARGEST_MISS, errors, np.inf
    )
