"""The exact Kalman filter of an ARIMA process, compiled.

The columns are differenced, with any values in their gaps, and passed through the AR polynomial.
What is left has a state of short memory, which the filter subtracts from the rows ahead. Without
gaps its covariance changes by rank one a row (Chandrasekhar's recursion), so that a row costs time
linear in the order. A polynomial is an array that starts with 1, and the coefficients of MA factors
have the sign of AR ones: ``1 - sum(a B^lag)``.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...numerics import TINY, Array
from ...numerics.least_squares import compiled, dot, inner, least_squares
from ...numerics.tolerances import STEADY_COVARIANCE, STEADY_TRACE
from .base import ANCHOR, ENTERS, MISSING

MAX_VARIANCE = 1e11
"""Beyond this multiple of the innovations' variance, rounding hides a process's past."""
MAX_RANK_ONE_VARIANCE = 1e5
"""The recursion of rank one keeps the rounding error of its first variance."""
MAX_SCORE = 12.0
"""The bound on the inverse tanh of a partial autocorrelation."""
MAX_COEFFICIENT = 1e3
"""The bound on a coefficient that moves as it is."""


@compiled
def innovations(process: Any, recursion: Any, draws: Array, columns: Array, white: bool) -> Any:
    """For each of the `draws`: the columns' one-step errors, their variances, the log determinant.

    The shapes are (draws, columns, rows) and (draws, rows), with NaN outside the support. The
    errors have spare columns and rows at the end. If `white`, they are scaled to a variance of 1,
    and are zero in the rows that do not enter.
    """
    order, rows, count = len(process.difference) - 1, len(process.roles), columns.shape[1]
    factors, terms, gaps = recursion.polynomials.copy(), len(recursion.drive), process.early_gaps
    errors = np.zeros((len(draws), count + len(gaps), rows + 2 * factors.shape[1] + order))
    variances, log_det = np.empty((len(draws), rows)), np.zeros(len(draws))
    for draw in range(len(draws)):
        for i in range(draws.shape[1]):
            factors[recursion.places[i, 0], recursion.places[i, 1]] = -draws[draw, i]
        ar, ma = _product(factors[0], factors[2]), _product(factors[1], factors[3])
        given, out = columns[draw % len(columns)], errors[draw]
        for lag in range(len(ar)):
            first = max(lag - process.diffuse, 0)
            for i in range(count if ar[lag] and first < rows else 0):
                _add(out[i, first:rows], ar[lag], given[i, terms + process.diffuse + first - lag :])
            for i in range(len(gaps)):  # the effect of each unknown level
                effect = process.difference[order - gaps[i] :]
                _add(out[count + i, lag : lag + len(effect)], ar[lag], effect)
        for term in range(terms):
            effect = _driven(process, ar, recursion.drive[term], recursion.by_mean[term])
            for i in range(count):
                _add(out[i, :rows], given[i, term], effect)
        _filter(process, ar, ma, out, variances[draw])
        if white:
            log_det[draw] = _whiten(process.roles, out, variances[draw])
    return errors, variances, log_det


@compiled
def maximise(problem: Any, starts: Array, moving: Array) -> Array:
    """Move each row of ARMA coefficients to a maximum, and give the log-likelihood there.

    `problem` is the process, the recursion, the columns, n, the known scale or else 0, and the
    power of a prior that `_from_scores` describes. Terms that are `mapped` move as partial
    autocorrelations. Others move as they are, so that an MA unit root is an ordinary maximum and
    not one at infinity.
    """
    process, recursion, _, n, scale, _ = problem
    bounds, llf = np.empty((2, starts.shape[1])), np.empty(len(starts))
    for draw in range(len(starts)):
        point = starts[draw]
        for i in range(len(point)):
            bounds[0, i], bounds[1, i] = -MAX_COEFFICIENT, MAX_COEFFICIENT
        for span in range(len(recursion.mapped)):
            first, stop = recursion.mapped[span, 0], recursion.mapped[span, 1]
            _to_partials(point[first:stop], np.tanh(MAX_SCORE))
            for i in range(first, stop):
                point[i], bounds[0, i], bounds[1, i] = np.arctanh(point[i]), -MAX_SCORE, MAX_SCORE
        shape, damping = (len(process.roles), n), 1 + n / 10
        squares, _ = least_squares(_residuals, problem, point, moving, bounds, shape, damping)
        _from_scores(recursion.mapped, point)
        variance, misfit = (scale, squares) if scale else (squares / n, 1.0 * n)
        llf[draw] = -(n * np.log(2 * np.pi * variance) + misfit) / 2
    return llf


@compiled
def convert(values: Array, to_partials: bool) -> Array:
    """Turn each row of AR coefficients into partial autocorrelations, or back, in place."""
    for draw in range(len(values)):
        if to_partials:
            _to_partials(values[draw], np.inf)
        else:
            _from_partials(values[draw])
    return values


@inner
def _from_partials(values: Array) -> None:
    """Durbin and Levinson's recursion."""
    for order in range(1, len(values)):
        _mirror(values[:order], -values[order], 1.0)


@inner
def _to_partials(values: Array, limit: float) -> None:
    for order in range(len(values) - 1, -1, -1):
        values[order] = last = min(max(values[order], -limit), limit)
        _mirror(values[:order], last, 1 / (1 - last * last))


@inner
def _mirror(values: Array, weight: float, scale: float) -> None:
    """Set `values` to ``scale * (values + weight * values[::-1])``."""
    for i in range((len(values) + 1) // 2 if weight else 0):
        early, late = values[i], values[len(values) - 1 - i]
        values[i] = scale * (early + weight * late)
        values[len(values) - 1 - i] = scale * (late + weight * early)


@inner
def _from_scores(spans: Array, point: Array) -> float:
    """Undo the map of each span, and give ``log prod(1 - r^2)`` over its partials r."""
    log_prior = 0.0
    for span in range(len(spans)):
        part = point[spans[span, 0] : spans[span, 1]]
        for i in range(len(part)):
            part[i] = np.tanh(part[i])
            log_prior += np.log(1 - part[i] ** 2)
        _from_partials(part)
    return log_prior


@inner
def _whiten(roles: Array, errors: Array, weights: Array) -> float:
    """Turn variances into `weights`, apply them, and give the sum of their logs."""
    log_det, product, variance, weight = 0.0, 1.0, 1.0, 1.0
    for row in range(len(roles)):  # roots and logarithms are slow, so few are taken
        if weights[row] != variance:
            variance, weight = weights[row], 1 / np.sqrt(weights[row])
        weights[row] = weight if roles[row] == ENTERS else 0.0
        product *= variance if roles[row] == ENTERS else 1.0
        if product > 1e200:
            log_det, product = log_det + np.log(product), 1.0
    for column in range(len(errors)):
        for row in range(len(roles)):
            errors[column, row] *= weights[row]
    return log_det + np.log(product)


@inner
def _residuals(problem: Any, points: Array, out: Array) -> None:
    """Whitened residuals at the best mean, scaled so that their squares order the likelihood."""
    process, recursion, columns, n, scale, power = problem
    for draw in range(len(points)):
        coefficients = points[draw : draw + 1].copy()
        log_prior = power * _from_scores(recursion.mapped, coefficients[0])
        found = innovations(process, recursion, coefficients, columns, np.bool_(True))
        errors, log_det, count = found[0][0], found[2][0] - 2 * log_prior, columns.shape[1]
        for column in range(count - 1, -1, -1):  # Gram and Schmidt, towards the response
            axis = errors[column, : out.shape[1]]
            squares = dot(axis, axis) + TINY
            for other in range(column):
                _add(errors[other, : len(axis)], -dot(axis, errors[other]) / squares, axis)
        unit = np.sqrt(1 / scale + log_det / squares) if scale else np.exp(log_det / (2 * n))
        for row in range(out.shape[1]):
            out[draw, row] = unit * errors[0, row]


@inner
def _add(target: Array, weight: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] += weight * source[i]


@inner
def _product(first: Array, second: Array) -> Array:
    """That of two polynomials, with no zeros at its end."""
    product, size = np.zeros(len(first) + len(second)), len(first) + len(second)
    for lag in range(len(first)):
        if first[lag]:
            _add(product[lag : lag + len(second)], first[lag], second)
    while product[size - 1] == 0:
        size -= 1
    return product[:size]


@inner
def _driven(process: Any, ar: Array, drive: Array, by_mean: bool) -> Array:
    """What a term inside the recursion adds to the filtered values, from a steady start."""
    p, order, decay = len(ar) - 1, len(process.difference) - 1, 0.0
    for lag in range(p + 1):
        decay += ar[lag]
    gain, effect = decay if by_mean else 1.0, np.zeros(len(process.roles))
    _add(effect, gain, drive[order + process.diffuse :])
    means = np.empty(p + order)
    for time in range(0 if process.diffuse else p + order + min(p, len(effect))):
        past = 0.0
        for lag in range(max(time - p - order, 0) + 1, p + 1 if time >= p else 0):
            past -= ar[lag] * means[time - lag]
        if time >= p + order:
            effect[time - p - order] += past
        else:
            means[time] = gain * drive[0] / decay if time < p else gain * drive[time - p] + past
    return effect


@inner
def _first_covariances(ar: Array, ma: Array, out: Array) -> None:
    """The stationary covariances of the state with the present value; NaN if there are none."""
    p, q = len(ar) - 1, len(ma) - 1
    values, pure, auto, impulse = np.zeros(p), np.zeros(p + q + 1), np.zeros(p + 1), np.zeros(q + 1)
    _add(values, -1.0, ar[1:])
    _to_partials(values, 1.0)
    pure[0] = 1.0
    for lag in range(p):
        pure[0] /= 1 - values[lag] ** 2
    for lag in range(1, p + q + 1 if p else 0):  # the autocovariances of the AR part alone
        if lag <= p:
            _mirror(values[: lag - 1], -values[lag - 1], 1.0)
        for i in range(min(lag, p)):
            pure[lag] += values[i] * pure[lag - 1 - i]
    for shift in range(q + 1):
        weight = dot(ma[shift:], ma) / (1 if shift else 2)
        for lag in range(p + 1 if weight else 0):
            auto[lag] += weight * (pure[lag + shift] + pure[abs(lag - shift)])
        impulse[shift] += ma[shift]
        _add(impulse[shift + 1 : shift + 1 + p], -impulse[shift], ar[1:])
        for lag in range(shift + 1 if ma[shift] else 0):
            out[lag] += ma[shift] * impulse[shift - lag]
    for shift in range(1, p + 1):
        for lag in range(shift if ar[shift] else 0):
            out[lag] -= ar[shift] * auto[shift - lag]
    if not (0.5 < out[0] < MAX_VARIANCE and pure[0] < MAX_VARIANCE):
        out[0] = np.nan


@inner
def _filter(process: Any, ar: Array, ma: Array, errors: Array, variances: Array) -> None:
    """Turn the filtered values in `errors` into one-step errors.

    `first` is the first column of the state's covariance, from which the `gain` follows. That
    covariance moves by ``weight * outer(change, change)``, or is kept whole in `cov`. At a missing
    row the filled value is taken out again through the `whole` AR and differencing polynomial.
    """
    roles, gaps = process.roles, False
    for row in range(len(roles)):
        gaps |= roles[row] >= MISSING
    own = ar[:1] if process.diffuse else ar
    size = max(len(ar) - 1 + (len(process.difference) - 1 if gaps else 0), len(ma))
    work = np.zeros((6, size + 1))
    first, gain, change, past, shock, whole = work[0], work[1], work[2], work[3], work[4], work[5]
    _first_covariances(own, ma, first)
    _add(past[: len(own) - 1], -1.0, own[1:])
    _add(shock[: len(ma)], 1.0, ma)
    if gaps:
        _add(whole[: len(ar) + len(process.difference) - 1], 1.0, _product(ar, process.difference))
    dense = gaps or first[0] > MAX_RANK_ONE_VARIANCE
    cov = np.zeros((size + 1, size + 1) if dense else (0, 0))  # cov[i, j] is entry (i, i + j)
    for i in range(size - 1, -1, -1):
        change[i] = first[i + 1] + past[i] * first[0]
        for j in range(size - i if dense else 0):
            cov[i, j] = cov[i + 1, j] + shock[i] * shock[i + j]
            cov[i, j] += past[i + j] * change[i] + past[i] * first[i + j + 1]
    weight, reach, steady = -1 / first[0], size + 1, False
    for row in range(len(roles)):
        variance = variances[row] = first[0]
        if roles[row] >= MISSING:
            source, reach, steady = whole, size + 1, False
            if roles[row] == ANCHOR:
                pivot = len(errors) - len(process.early_gaps)
                for column in range(pivot, len(errors)):
                    pivot = column if abs(errors[column, row]) > abs(errors[pivot, row]) else pivot
                source = errors[pivot, row:]
            for j in range(size + 1):
                gain[j] = source[j] / source[0]
        elif not steady:
            precision = 1 / variance
            for j in range(size):
                gain[j] = first[j] * precision
            gain[size] = 0.0
        for column in range(len(errors)):
            error = errors[column, row]
            for j in range(1, reach):
                errors[column, np.uintp(row + j)] -= gain[j] * error
        if steady:
            continue
        moved = 0.0
        if dense:
            for i in range(size):
                now, later, pull = cov[i], cov[i + 1], gain[i + 1] * variance - first[i + 1]
                for j in range(size - i):
                    entry = later[j] + shock[i] * shock[i + j]
                    entry += pull * gain[i + j + 1] - gain[i + 1] * first[i + j + 1]
                    moved += (entry - now[j]) ** 2
                    now[j] = entry
            for j in range(size):
                first[j] = cov[0, j]
            steady = moved < STEADY_COVARIANCE and roles[row] < MISSING
        else:
            lead = change[0]
            for j in range(size):
                first[j] += weight * lead * change[j]
                change[j] = change[j + 1] - lead * gain[j + 1]
                moved += change[j] ** 2
            weight *= variance / first[0]
            steady = -weight * moved < STEADY_TRACE
        if steady:
            reach = len(ma)
