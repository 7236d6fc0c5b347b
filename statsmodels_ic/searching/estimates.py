"""The estimates and covariances of a batch of sub-models of any likelihood."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from ..bayes.evidence import integrate_likelihood
from ..bayes.null import NullTerms
from ..errors import DegenerateFitError, ICError
from ..flags import FitFlag
from ..likelihoods.regression import RegressionLikelihood
from ..numerics import Array, stacks
from ..numerics.tolerances import RIDGE, ROUGH_GAIN
from ..selection.scoring import Scoring

if TYPE_CHECKING:
    from .batched import LikelihoodEngine

LIGHT_TAIL = 2e-3
"""In an average, the lightest models up to this share get only approximate covariances."""
TAIL_ERROR = 2e-3
"""The most that a tail times its models' relative error may be. Those errors mostly cancel."""
SAMPLE = 4
"""How many models are computed for each coefficient of the regression."""

Information = tuple[Array, Array]
"""Matrices and scales, as an `InformationRule` gives them."""


def estimate(
    engine: LikelihoodEngine, models: Array, scoring: Scoring, tails: Array | None
) -> tuple[Array, ...]:
    """The fields of `Estimates` from the mean on."""
    subspaces, likelihood = engine.subspaces, engine.likelihood
    held = subspaces.independent(models)[0]
    with np.errstate(all="ignore"):
        is_rough = tails is not None and len(models) > stacks.SMALL_STACK
        points, values, errors, flags = found = engine.maximise(held, is_rough)
        if is_rough and len(rows := np.flatnonzero(errors * tails**2 > ROUGH_GAIN)):
            found.put(rows, engine.maximise(held[rows]))
        if engine.own_search_gain:
            engine.take_own_maxima(models, held, found, tails is None or tails >= LIGHT_TAIL)
        for row in np.flatnonzero(np.isnan(values)):  # as at the edge of a mean's range
            with suppress(DegenerateFitError):
                own, names = engine.refits.likelihood(models[row]), engine.held_names(models[[row]])
                points[row] = subspaces.coordinates(likelihood, own, names[0], held[row])
        flags |= subspaces.is_collinear(models, held.sum(axis=1)) * FitFlag.COLLINEAR.value
        df = engine.n - held[:, : subspaces.coefficients].sum(axis=1)
        if scoring.is_bayesian:
            return *_posteriors(engine, models, held, points, scoring, tails), df, flags
        working, rule = points @ subspaces.basis.T, engine.refits.adapter.information_rule

        def exact(rows: Array) -> Information:
            assert rule is not None
            return rule(likelihood, working[rows], df[rows])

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


def gives_fits_errors(engine: LikelihoodEngine) -> bool:
    """Whether the adapter's rule for the information gives its fits' own covariance.

    That of a regression is known to. Any other is tried on the full model.
    """
    adapter = engine.refits.adapter
    if adapter.information_rule is None or isinstance(engine.likelihood, RegressionLikelihood):
        return adapter.information_rule is not None
    try:
        places, theirs = adapter.places_among(engine.names), adapter.estimate(1.0)
    except ICError:
        return False
    every = np.ones((1, len(engine.refits.term_set.free)), dtype=bool)
    mean, cov = estimate(engine, every, Scoring("aic"), None)[:2]
    ours = theirs._replace(mean=mean[:, places], cov=cov[:, places][..., places])
    averaged = [place for group in adapter.param_groups() for place in group.places]
    found, stated = (x.cov[0].diagonal()[averaged] for x in (adapter.from_params(ours), theirs))
    return bool(np.allclose(found, stated, rtol=0.01, atol=0))


def _posteriors(
    engine: LikelihoodEngine,
    models: Array,
    held: Array,
    points: Array,
    scoring: Scoring,
    tails: Array | None,
) -> tuple[Array, Array, Array]:
    """Posterior means, covariances and scales."""
    evidence, subspaces = engine.evidence(scoring), engine.subspaces
    assert evidence is not None
    centre, spread, trusted = evidence.moments(held, points)
    index = np.broadcast_to(np.arange(held.shape[1]), held.shape)
    errors = np.sqrt(spread.diagonal(axis1=1, axis2=2))
    mean, slopes = subspaces.params(engine.likelihood, centre, index, errors)
    cov = slopes.swapaxes(1, 2) @ spread @ slopes
    if tails is not None:
        trusted |= (tails < LIGHT_TAIL) & np.isfinite(cov).all(axis=(1, 2))
    for row in np.flatnonzero(~trusted):
        names = engine.held_names(models[[row]])[0]
        null = NullTerms(True, tuple(np.flatnonzero(subspaces.is_flat[names]).tolist()))
        with suppress(DegenerateFitError):  # a model with no evidence has no weight
            own, prior = engine.refits.likelihood(models[row]), scoring.parameter_prior
            integral = integrate_likelihood(own, prior, "laplace", scoring.seed, null)
            own_mean, own_cov = integral.moments()
            used = own_cov.diagonal() != 0 if len(own_mean) > names.sum() else slice(None)
            mean[row, names] = own_mean[used]
            cov[row][np.ix_(names, names)] = own_cov[used][:, used]
    has_scale = any(block.is_scale for block in engine.likelihood.blocks)
    return mean, cov, mean[:, -1] if has_scale else np.ones(len(mean))


def shared_information(
    exact: Callable[[Array], Information], points: Array, tails: Array, is_regular: Array
) -> Information:
    """For models at these working `points`. `exact` computes some, given their rows.

    The models that hold weight have maxima within a few standard errors of each other. Over so
    short a range the information is nearly linear in the point, so a regression on a sample
    predicts it. `tails` are as in `Engine.estimates`. A model that is not regular
    is always computed.
    """
    count, size = points.shape
    information, scale, source = np.empty((count, size, size)), np.empty(count), np.arange(count)
    if len(light := np.flatnonzero((tails < LIGHT_TAIL) & is_regular)):
        source[light] = light[tails[light].argmax()]
    is_open, rows = source == np.arange(count), np.flatnonzero((tails >= LIGHT_TAIL) & is_regular)
    if len(rows) > 2 * (wanted := SAMPLE * (size + 2)):
        rows = rows[np.argsort(tails[rows], kind="stable")]
        sample = rows[np.linspace(0, len(rows) - 1, wanted).astype(int)]
        information[sample], scale[sample] = known = exact(sample)
        is_open[sample] = False
        rows = rows[is_open[rows]]
        information[rows], scale[rows], errors = _predict(points[sample], known, points[rows])
        is_open[rows] = ~(tails[rows] * errors < TAIL_ERROR)
    if len(rows := np.flatnonzero(is_open)):
        information[rows], scale[rows] = exact(rows)
    return information[source], scale[source]


def _predict(sample: Array, known: Information, points: Array) -> tuple[Array, Array, Array]:
    """The information and scale at `points`, and their relative error; inf if it is unknown."""
    (matrices, scales), centre = known, sample.mean(axis=0)
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices.mean(axis=0)))
    if not (values[0] > 0 and np.isfinite(matrices).all() and np.isfinite(scales).all()):
        return matrices[0], scales[0], np.full(len(points), np.inf)

    def columns(at: Array) -> Array:
        moves = (at - centre) @ vectors * np.sqrt(values)  # in standard errors
        return np.column_stack([np.ones(len(at)), moves, np.sum(moves**2, axis=1)])

    own, others = columns(sample), columns(points)
    gram = own.T @ own
    inverse = np.linalg.inv(gram + np.diag(1e-10 * (gram.diagonal() + 1)))
    targets = np.column_stack([matrices.reshape(len(sample), -1), scales])
    slopes = inverse @ (own.T @ targets)
    # Each sampled model's miss, had it been left out.
    misses = (targets - own @ slopes) / (1 - np.sum(own @ inverse * own, axis=1))[:, None]
    whiten = vectors / np.sqrt(values)
    relative = whiten.T @ misses[:, :-1].reshape(matrices.shape) @ whiten
    error = np.abs(relative).max(axis=(1, 2)).mean() + np.abs(misses[:, -1] / scales).mean()
    is_among_sample = (np.sum(others @ inverse * others, axis=1) < 1) & (error < 0.05)
    found = others @ slopes
    errors = np.where(is_among_sample, error, np.inf)
    return found[:, :-1].reshape(-1, *matrices.shape[1:]), found[:, -1], errors
