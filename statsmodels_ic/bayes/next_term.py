"""Corrections to Laplace's value and moments that need no random points, for a batch of GLMs.

The first is the next term of the expansion. Where that is large, the cause is often a few skewed
directions: a level with few events or none makes one, and only its own rows move along it. Those
rows' log-likelihood is integrated along it at each g, by quadrature, and the next term covers the
rest.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from ..likelihoods.families import Family
from ..likelihoods.single_index import LARGE, SingleIndexLikelihood
from ..numerics import LOG_2PI, Array, blocks
from ..numerics.tolerances import LIGHT_NODE, NO_SKEW
from .mixture import sum_exp
from .posterior import GivenG, Mode, Moments, Posterior

TRUSTED = 0.6
"""The largest `NextTerm.size` at which the expansion is used as it is."""
TRUSTED_EACH = 0.015
"""For the moments, in which small skews do not add up, it may be so much for each parameter."""
SEPARATED_GROWTH = 1.2
"""With a larger `Posterior.widest`, a model may hold the direction that separates the data."""
SMALL_G = 3.0
"""Below this g, the mode is too near the null for skewed directions to be told from it."""
WIDE_VARIANCE, WIDE_SHARE = 2.0, 0.25
"""Rows whose predictors have a larger posterior variance may hold this share of one dimension."""
REACH, STEEP_LOSS = 2.3, 1.0
"""Nor may one lose so much more than its parabola does, within so many standard deviations."""
STEP = 1e-3
"""For differences in the predictor, which has no units under a link that admits any value."""
NEGLIGIBLE, PARTIAL_SIZE = 0.05, 0.07
"""Below this bound the term is left out; and up to this size, most of its third-order tensor."""
PARTIAL_ROWS = 100
"""With fewer rows the whole tensor is cheap, and one row's square is a poor stand-in for it."""
TENSOR_WORK, SIGN_PAIRS = 2e8, 256
"""Past so many products, the tensor's norm is estimated from its action on pairs of fixed signs."""
LEAST_VARIANCE = 0.04
"""A row whose predictor has a smaller posterior variance is left to the expansion."""
WIDEST = 1e4
"""The largest multiple of its variance at the mode that a direction's prior is given."""
_STRETCH = np.arange(-27, 28) * 0.25
NODES, LOG_WIDTHS = np.sinh(_STRETCH), np.log(0.25 * np.cosh(_STRETCH))
"""Along a direction, in posterior widths at the mode."""
RESOLVED_VARIANCE = 0.02
"""A narrower Gaussian falls between those nodes, and has no skew."""
SKEW_ERROR, SKEW_ERROR_EACH = 0.01, 0.006
"""Skewed directions count as independent up to this rough size of what that leaves out, plus so
much for each parameter. The true error grows more slowly, and so does the error of sampling."""
LARGEST_TILT = 0.35
"""That error is the mode's. It grows with the spread, over g, of what the skew adds."""
LARGEST_PAIRS = 0.25
"""The most that the correlations of those directions may add, beyond that error."""
SHARED_SKEW = 0.13
"""Their skews together move the other coefficients. The square of that move, times their own
typical one, may be so much: the error is about 1.5 times it."""


class NextTerm(NamedTuple):
    """What third and fourth derivatives add. The first axis runs over the models.

    Attributes
    ----------
    value : ndarray
        To the log evidence.
    size : ndarray
        The sum of the magnitudes of its parts, which may cancel in `value`. It is raised for
        small models, where the same sum means more skew in each direction.
    is_wide : ndarray
        Whether some direction rests on rows whose predictors the data hardly fix.
    shift : ndarray
        To the posterior mean, in whitened coordinates.
    """

    value: Array
    size: Array
    is_wide: Array
    shift: Array


class Expanded(NamedTuple):
    """Log evidences, which of them can be trusted, and a way to the whitened moments."""

    log_evidence: Array
    trusted: Array
    moments: Callable[[], Moments]


def has_next_term(likelihood: Any) -> bool:
    """Whether it is a GLM with a known scale, whose link admits any predictor."""
    if not isinstance(likelihood, SingleIndexLikelihood):
        return False
    return likelihood.known_scale is not None and likelihood.family.unbounded


def expand_further(
    posterior: Posterior, modes: Mode, for_moments: bool = False, apart: bool = True
) -> Expanded:
    """Add the next term if the model has one, and if need be treat the skewed directions `apart`.

    The moments need only its rough size, so `for_moments` the evidence is rough too.
    """
    likelihood: Any = posterior.likelihood
    if not (modes.point.size and posterior.gaussian_prior and has_next_term(likelihood)):
        exact = np.full(len(modes.g), not modes.point.size)
        return Expanded(
            modes.log_integral.copy(), exact, lambda: posterior.given_g(modes).moments()
        )
    points, roots = posterior.working(modes.point), posterior.working_moves(modes.root)
    term, separate = _next_term(likelihood, points, roots, for_moments), {}
    # The curvature changes, to first order, over the Newton step that was left untaken.
    value = modes.log_integral + term.value + (modes.step * term.shift).sum(axis=1)
    # Nearly all outcomes are predicted perfectly if the likelihood is this close to 1.
    is_wide = term.is_wide | (modes.log_likelihood > -2 * roots.shape[2])
    growth = posterior.widest(modes)
    if likelihood.separation:  # no expansion sees the level likelihood that a larger g reaches
        is_wide |= growth > SEPARATED_GROWTH
    largest = max(TRUSTED, TRUSTED_EACH * roots.shape[2] * for_moments)
    trusted = modes.converged & ~is_wide & (term.size * growth**2 <= largest)
    is_far = (modes.g < SMALL_G) & (growth > SEPARATED_GROWTH)
    for member in np.flatnonzero(modes.converged & ~trusted & ~is_far & apart):
        given = GivenG(*(part[0] for part in posterior.given_g(modes.take([member]))))
        found = _integrate_separately(likelihood, points[member], roots[member], given)
        if found is not None and np.isfinite(found[0]):
            trusted[member], separate[member] = True, found[1]
            value[member] += found[0]

    def moments() -> Moments:
        mean, cov = posterior.given_g(modes).moments()
        for member, own in separate.items():
            mean[member], cov[member] = own
        return mean + term.shift, cov

    return Expanded(value, trusted, moments)


def _next_term(
    likelihood: SingleIndexLikelihood, points: Array, roots: Array, rough: bool
) -> NextTerm:
    """At working `points`, where `roots` map whitened coordinates to working moves."""
    count, rows, width = len(points), len(likelihood.offset), roots.shape[2]
    value, size = np.zeros((2, count))
    term = NextTerm(value, size, np.zeros(count, dtype=bool), np.zeros((count, width)))
    members = np.arange(count)
    if rows > LARGE:  # K times the largest variance of a predictor bounds the term
        largest = np.linalg.eigvalsh(roots.swapaxes(1, 2) @ roots)[:, -1]
        members = members[width * likelihood.reach**2 * largest >= NEGLIGIBLE]
    for complete in (rows < max(5 * width**2 * (not rough), PARTIAL_ROWS), True):
        for run in blocks(len(members), width * len(likelihood.kernel.parts[0].columns)):
            found = _contract(likelihood, points[members[run]], roots[members[run]], complete)
            for field, values in zip(term, found, strict=True):
                field[members[run]] = values
        if complete or rough:
            break
        members = members[term.size[members] > PARTIAL_SIZE]
    return term


def _contract(
    likelihood: SingleIndexLikelihood, points: Array, roots: Array, complete: bool
) -> NextTerm:
    """Contract the derivatives with the posterior covariance.

    Unless `complete`, the third-order tensor keeps only its entries with a repeated index, and
    each row's own square stands in for the rest.
    """
    count, _, width = roots.shape
    kind = np.float64 if complete or count == 1 else np.float32  # a small term needs few digits
    moves = roots.swapaxes(1, 2).reshape(count * width, -1).astype(kind)
    signs, scale = None, likelihood.scale
    if complete and len(likelihood.offset) * width**3 > TENSOR_WORK:
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (2, SIGN_PAIRS, width))
    kurtosis = shift = tensor = own = wide = np.float64(0)
    for part in likelihood.kernel.parts:
        third, fourth = part.family.higher_derivatives(predictor := part.predictor(points), STEP)
        third = (third / scale).astype(kind, copy=False)
        rows = (moves @ part.columns.T.astype(kind, copy=False)).reshape(count, width, -1)
        variance = np.einsum("bkn,bkn->bn", rows, rows)
        skewed = (rows * third[:, None]).swapaxes(1, 2)
        kurtosis = kurtosis + (fourth * variance * variance).sum(axis=1) / (8 * scale)
        shift = shift + (variance[:, None] @ skewed)[:, 0] / 2
        if variance.max() > WIDE_VARIANCE:
            wide = wide + np.sum(abs(third) * variance, axis=1, where=variance > WIDE_VARIANCE)
            wide = wide + _falls_steeply(part.family, predictor, variance).any(axis=1)
        if signs is not None:
            tensor = tensor + (signs[0] @ rows * (signs[1] @ rows)) @ skewed
        elif complete:
            products = (rows[:, k:] * rows[:, k, None] for k in range(width))
            tensor = tensor + np.concatenate([pairs @ skewed for pairs in products], axis=1)
        else:
            tensor = tensor + np.square(rows, out=rows) @ skewed
            own = own + ((third * variance) ** 2 * variance).sum(axis=1)
    repeats = _repeats(width, complete) if signs is None else 1 / SIGN_PAIRS
    skew = ((repeats * tensor**2).sum(axis=(1, 2)) + own) / 12 + (shift**2).sum(axis=1) / 2
    size = (np.abs(kurtosis) + skew) * (1 + 3 / width)
    return NextTerm(kurtosis + skew, size, np.asarray(wide > WIDE_SHARE), np.asarray(shift))


def _falls_steeply(family: Family, predictor: Array, variance: Array) -> Array:
    """Which rows fall where no derivative shows it, as an outlier that is predicted perfectly."""
    falls, is_wide = np.zeros(variance.shape, dtype=bool), variance > WIDE_VARIANCE
    if not is_wide.any():
        return falls
    own, eta = family.part(is_wide.nonzero()[-1]), predictor[is_wide]
    moves = np.array([[-REACH], [REACH]]) * np.sqrt(variance[is_wide])
    score, observed = own.derivatives(eta)
    parabola = own.row_kernel(eta) + moves * (score - observed * moves / 2)
    falls[is_wide] = ~(own.row_kernel(eta + moves) > parabola - STEEP_LOSS).all(axis=0)
    return falls


@cache
def _repeats(width: int, complete: bool) -> Array:
    """How often each entry that is kept stands in the whole tensor."""
    return 2.0 - np.equal(*np.triu_indices(width))[:, None] if complete else 3 - 2 * np.eye(width)


def _integrate_separately(
    likelihood: SingleIndexLikelihood, point: Array, root: Array, given: GivenG
) -> tuple[float, Moments] | None:
    """What one model's skewed directions add to the next term, and whitened moments.

    None if they are too far from independent.
    """
    family, predictor = likelihood.family, likelihood.predictor(point)
    parts = likelihood.kernel.parts
    variance = np.concatenate([np.square(part.columns @ root).sum(axis=1) for part in parts])
    third, fourth = np.divide(family.higher_derivatives(predictor, STEP), likelihood.scale)
    wide = np.flatnonzero((variance > LEAST_VARIANCE) & (abs(third) + abs(fourth) > NO_SKEW))
    score, observed = (part[wide] / likelihood.scale for part in family.derivatives(predictor))
    rows = likelihood.basis.columns[wide] @ root
    shift = third[wide] * variance[wide] / 2 @ rows
    directions, sums, loading = _directions(rows, abs(observed))
    along = directions @ shift
    if (shift @ shift - along @ along) * np.linalg.norm(along) > SHARED_SKEW * len(along) ** 0.5:
        return None
    own = np.zeros(len(variance))
    own[wide] = loading**2
    error = (abs(third) + abs(fourth)) / 16 * (variance**2 - own**2) @ np.minimum(variance, 1)
    if not error <= (allowed := SKEW_ERROR + SKEW_ERROR_EACH * root.shape[1]):
        return None
    if (_falls_steeply(family, predictor, variance) & (variance - own > WIDE_VARIANCE)).any():
        return None

    # The rows' own directions are not quite orthogonal.
    directions = _mean_directions(rows, sums, abs(observed) * loading)
    loading = np.einsum("nk,nk->n", rows, sums.T @ directions)
    slope, curvature, skew, kurtosis = (
        sums @ (derivative * loading**order)
        for order, derivative in enumerate([score, observed, third[wide], fourth[wide]], 1)
    )
    change = np.zeros((len(directions), len(NODES)))
    for run in blocks(len(wide), len(NODES)):
        part, eta = family.part(wide[run]), predictor[wide[run]]
        moved = part.log_density(eta + NODES[:, None] * loading[run]) - part.log_density(eta)
        change += sums[:, run] @ np.fmax(moved, -1e100).T / likelihood.scale

    # At each g: the Gaussian along each direction, less the part that its own rows make.
    nodes = given.weights * given.ratios > LIGHT_NODE
    weights, ratios, means, variances = (part[nodes] for part in given)
    mean, spread = means @ directions.T, variances @ (directions**2).T
    floor = np.maximum(1 - curvature, 0) / np.clip(ratios, 1, WIDEST)[:, None]
    precision, pull = np.maximum(1 / spread - curvature, floor), mean / spread - slope
    log_mass, first, second = np.empty((3, *mean.shape))
    for node in range(len(weights)):
        tilt = (pull[node, :, None] - precision[node, :, None] / 2 * NODES) * NODES
        log_mass[node], shares = sum_exp(change + tilt + LOG_WIDTHS)
        first[node], second[node] = shares @ NODES, shares @ NODES**2
    total = precision + curvature
    gaussian = 0.5 * (LOG_2PI - np.log(total) + (pull + slope) ** 2 / total)
    resolved = spread > RESOLVED_VARIANCE
    # To first order, two directions add their correlation times their standardised shifts.
    shifts = np.where(resolved, first - mean, 0.0)
    together = np.sum(variances * (shifts / spread @ directions) ** 2, axis=1)
    pairs = (together - np.sum(shifts**2 / spread, axis=1)) / 2
    gains = np.where(resolved, log_mass - gaussian, 0.0).sum(axis=1) + pairs
    value, weights = sum_exp(np.log(weights) + gains)
    tilt = error * np.sqrt(weights @ (gains - weights @ gains) ** 2)
    if tilt > LARGEST_TILT * allowed or weights @ abs(pairs) > LARGEST_PAIRS + allowed:
        return None

    mean, cov = GivenG(weights, ratios, means + shifts @ directions, variances).moments()
    widening = weights @ np.where(resolved, second - first**2 - spread, 0.0)
    cov += directions.T * widening @ directions
    counted = np.sum(kurtosis / 8 + skew**2 / 12) + np.sum((skew / 2 @ directions) ** 2) / 2
    return value - counted, (mean - skew / 2 @ directions, cov)


def _directions(rows: Array, weights: Array) -> tuple[Array, Any, Array]:
    """Orthonormal directions that whitened `rows` lie along, who lies along which, and how far.

    Each direction starts at the widest row that is left, and moves to the weighted mean of the
    rows that are nearest to it.
    """
    directions, places = rows[:0], np.arange(len(rows))
    if not len(rows):
        return directions, sparse.csc_array((0, 0)), weights
    axes, triangle, _ = linalg.qr(rows.T, mode="economic", pivoting=True, check_finite=False)
    directions = axes.T[triangle.diagonal() ** 2 > LEAST_VARIANCE * 0.999]
    del triangle  # as large as the design
    owner, loading = np.zeros(len(rows), dtype=int), np.zeros(len(rows))
    for refine in (True, False):
        for run in blocks(len(rows), len(directions)):
            loadings = rows[run] @ directions.T
            owner[run] = np.abs(loadings).argmax(axis=1)
            loading[run] = np.take_along_axis(loadings, owner[run, None], axis=1)[:, 0]
        used, owner = np.unique(owner, return_inverse=True)
        sums = sparse.csc_array((np.ones(len(rows)), (owner, places)), (len(used), len(rows)))
        if refine:
            left, _, right = np.linalg.svd(_mean_directions(rows, sums, weights * loading), False)
            directions = left @ right
    return directions[used], sums, loading


def _mean_directions(rows: Array, sums: Any, weights: Array) -> Array:
    """The weighted mean of each direction's rows, with length 1."""
    means = (sums * weights).tocsr() @ rows
    return means / np.linalg.norm(means, axis=1, keepdims=True)
