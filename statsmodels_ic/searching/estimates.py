"""The estimates and covariances of a batch of sub-models of any likelihood."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from ..adapters.core.estimates import InformationRule, observed_information
from ..errors import DegenerateFitError, ICError
from ..flags import FitFlag
from ..likelihoods.base import Likelihood
from ..likelihoods.regression import RegressionLikelihood
from ..numerics import Array, cholesky, invert_root, positive_definite, stacks
from ..numerics.tolerances import IN_SPAN, RIDGE, ROUGH_GAIN
from ..selection.scoring import PLAIN, Scoring
from .engine import LIGHT_TAIL, SHORT_TABLE, Estimates
from .posteriors import Posteriors

if TYPE_CHECKING:
    from .batched import LikelihoodEngine

TAIL_ERROR = 5e-4
"""The most that a tail times the relative error in the mean of its models' information may be."""
SAMPLE = 2
"""How many models' information is computed for each coefficient of the regression."""
LARGEST_MISS = 0.05
"""A regression that misses a model's information by more than this, on average, is not used."""


def estimate(
    engine: LikelihoodEngine,
    models: Array,
    scoring: Scoring,
    tails: Array,
    meat: InformationRule | None = None,
) -> Iterator[Estimates]:
    """See `Engine.estimates`. The models are few enough to hold a matrix for each."""
    subspaces, size = engine.subspaces, len(engine.names)
    held = subspaces.independent(models)
    points, flags = _maxima(engine, models, held, tails)
    df = engine.n - held[:, : subspaces.coefficients].sum(axis=1)
    if scoring.is_bayesian:
        own, every = Posteriors(engine, scoring, models, held, points, tails), np.arange(len(held))
        yield Estimates(every, np.arange(size)[None], own.mean, own.cov, own.scale, df, flags)
        return
    care = np.where(flags & ~FitFlag.COLLINEAR.value, np.inf, tails)
    # Nearly dependent coordinates would lose the digits of an information matrix.
    basis = subspaces.basis if subspaces.is_regular else np.eye(len(subspaces.basis))
    own_points = points if subspaces.is_regular else points @ subspaces.basis.T
    rules = [engine.refits.adapter.information_rule or observed_information]
    rules = [observed_information, meat] if meat else rules
    given = engine.likelihood, basis, own_points, df, care, models.shape[1]
    matrices, (source, *_) = zip(*(_information(rule, *given) for rule in rules), strict=True)
    for rows, index in stacks.by_width(held, 6 * size):
        mean, cov, slopes = _at_maxima(engine, index, points[rows], matrices, source[rows])
        others = matrices[0][source[rows], -1, -1], df[rows], flags[rows]
        yield Estimates(rows, np.arange(size)[None], mean, cov, *others, slopes)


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
    mean, cov = next(estimate(engine, every, PLAIN, np.full(1, np.inf))).moments()
    ours = theirs._replace(mean=mean[:, places], cov=cov[:, places][..., places])
    # Collinear columns may share their effect in any way.
    shared = abs(engine.subspaces.from_own_fit(every[0]) - np.eye(len(engine.names)))
    is_identified = (shared + shared.T).sum(axis=0)[places] < IN_SPAN
    averaged = [p for group in adapter.param_groups() for p in group.places if is_identified[p]]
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
    if engine.uses_own_maxima:
        engine.take_own_maxima(models, held, found, tails >= LIGHT_TAIL)
    for row in np.flatnonzero(np.isnan(values)):  # as at the edge of a mean's range
        with suppress(DegenerateFitError):
            own, names = engine.refits.likelihood(models[row]), engine.held_names(models[[row]])
            points[row] = subspaces.coordinates(engine.likelihood, own, names[0], held[row])
    return points, flags | subspaces.is_collinear(
        models, held.sum(axis=1)
    ) * FitFlag.COLLINEAR.value


@np.errstate(all="ignore")
def _at_maxima(
    engine: LikelihoodEngine, index: Array, points: Array, matrices: Sequence[Array], source: Array
) -> tuple[Array, Array, Array]:
    """The `Estimates` mean, cov and loadings of models that hold the coordinates in `index`.

    The `matrices` are those of `_information`, then any of a sandwich's middle.
    """
    mean, slopes = engine.subspaces.params(engine.likelihood, points, index)
    if engine.subspaces.is_regular:
        rows = (source[:, None] * matrices[0].shape[1] + index) * matrices[0].shape[1]
        curvature, *meat = (x.take(rows[:, :, None] + index[:, None]) for x in matrices)
    else:
        axes, upper = engine.subspaces.orthonormal(index)
        curvature, *meat = (axes.swapaxes(1, 2) @ x[source, :-1, :-1] @ axes for x in matrices)
        slopes = np.linalg.solve(upper.swapaxes(1, 2), slopes)
    stacks.diagonals(curvature.T)[...] += RIDGE / 1000
    cov = np.linalg.inv(curvature)
    return mean, cov @ meat[0] @ cov if meat else cov, slopes


@np.errstate(all="ignore")
def _information(
    rule: InformationRule,
    likelihood: Likelihood,
    basis: Array,
    points: Array,
    df: Array,
    tails: Array,
    terms: int,
) -> tuple[Array, Array]:
    """The models' information matrices, `bordered` with the scale last; and the place of each.

    They and the `points` are along the working directions of the `basis`.

    The models that hold weight have maxima within a few standard errors of each other. Over so
    short a range the information is nearly linear in the point, so a regression on a sample
    predicts it. A model whose tail is infinite is always computed.
    """
    axes, source = np.pad(basis, ((0, 0), (0, 1))), np.arange(len(points))
    found = np.empty((len(points), axes.shape[1], axes.shape[1]))

    def compute(rows: Array) -> None:
        matrices, scales = rule(likelihood, points[rows] @ basis.T, df[rows])
        found[rows], is_open[rows] = axes.T @ np.nan_to_num(matrices) @ axes, False
        found[rows, -1, -1] = scales

    if len(points) > SHORT_TABLE and len(light := np.flatnonzero(tails < LIGHT_TAIL)):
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
