"""The exact Gaussian ARIMA density for many polynomials at once, in time linear in n.

Applying the AR polynomial to all but the first p values leaves a banded covariance (Ansley,
1979). The draws' matrices are stacked along one diagonal, so that a batch is one LAPACK call.
A polynomial is an array of shape (draws, order + 1) that starts with 1.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from ...errors import DegenerateFitError
from ...numerics import Array

MAX_VARIANCE = 1e11
"""Beyond this multiple of the innovations' variance, rounding hides a process's past."""


class Process:
    """Which rows of an ARIMA series are observed, differenced away or conditioned on.

    Parameters
    ----------
    observed : ndarray of bool
    difference : ndarray
        The differencing polynomial. The levels that it needs have a flat prior.
    diffuse : int
        How many further rows settle an ARMA state of flat prior; 0 for a stationary start.
        These rows and those before them must be observed.
    burn : int
        How many leading rows are conditioned on, if more than those.

    Attributes
    ----------
    rows : ndarray
        The rows whose density is given, conditional on the other observed ones.
    conditional : bool
        Whether more is conditioned on than differencing needs.
    """

    def __init__(self, observed: Array, difference: Array, diffuse: int, burn: int) -> None:
        self.difference, self.diffuse = difference, diffuse
        self.order = len(difference) - 1
        self.lost = self.order + diffuse
        self.held_back = max(burn, self.lost)
        anchors = _anchors(observed, difference)
        given = observed & (np.arange(len(observed)) < self.held_back)
        given[anchors] = True
        self.rows = np.flatnonzero(observed & ~given)
        self.conditional = bool(given.sum() > len(anchors))
        self.size = len(observed) - self.lost
        self.missing = np.flatnonzero(~observed)
        self.given = np.trim_zeros(given, "b")

    def differences(self, levels: Array) -> Array:
        """Difference the last axis."""
        return apply_lags(self.difference[None], levels[None], self.order)[0]

    def filter(self, ar: Array, differences: Array) -> Array:
        """The values with a banded covariance, for `differences` of shape (draws, columns, T)."""
        if self.diffuse:
            return apply_lags(ar, differences, self.diffuse)
        order = min(ar.shape[1] - 1, self.size)
        filtered = apply_lags(ar, differences, order)
        start = np.broadcast_to(differences[..., :order], (*filtered.shape[:2], order))
        return np.concatenate([start, filtered], axis=2)

    def products(self, ar: Array, ma: Array, filtered: Array) -> tuple[Array, Array]:
        """The log determinant at variance 1, and the whitened columns' sums of products.

        The log determinant is +inf for a draw that cannot be evaluated.
        """
        head, tail, usable = _covariances(ar[:, :1] if self.diffuse else ar, ma)
        log_det, gram = self._marginal(ar, head, tail, filtered, self.missing)
        if len(self.given) > self.lost:
            first = filtered[..., : len(self.given) - self.lost]
            part = self._marginal(ar, head, tail, first, np.flatnonzero(~self.given))
            log_det, gram = log_det - part[0], gram - part[1]
        return np.where(usable & np.isfinite(log_det), log_det, np.inf), gram

    def _marginal(
        self, ar: Array, head: Array, tail: Array, filtered: Array, missing: Array
    ) -> tuple[Array, Array]:
        size, width = filtered.shape[2], tail.shape[1]
        band = np.empty((len(tail), size, width))  # band[draw, j, lag] is entry (j + lag, j)
        band[:] = tail[:, None]
        band[:, : head.shape[1]] = head[:, :size]
        for lag in range(1, width):
            band[:, max(size - lag, 0) :, lag] = 0.0
        if not len(missing):
            return _by_cholesky(band, filtered)
        # How each filtered value depends on each missing level.
        full = multiply(ar, self.difference[None])
        rows = missing[:, None] - self.lost + np.arange(full.shape[1])
        gap, lags = np.nonzero((rows >= 0) & (rows < size))
        rows = rows[gap, lags]
        unfiltered = np.pad(self.difference, (0, ar.shape[1]))
        weights = np.where(rows < head.shape[1], unfiltered[lags], full[:, lags])
        return _with_gaps(band, filtered, missing - self.lost, gap, rows, weights)


def multiply(first: Array, second: Array) -> Array:
    """The products of two stacks of polynomials."""
    draws, width = max(len(first), len(second)), first.shape[1]
    product = np.zeros((draws, width + second.shape[1] - 1))
    for lag in np.flatnonzero(second.any(axis=0)):
        product[:, lag : lag + width] += first * second[:, lag, None]
    return product


def apply_lags(polynomial: Array, values: Array, start: int) -> Array:
    """`polynomial` applied along the last of three axes, from position `start` on."""
    stop = values.shape[2]
    total = np.empty((len(polynomial), values.shape[1], stop - start))
    total[:] = values[..., start:]
    for lag in np.flatnonzero(polynomial.any(axis=0))[1:] if stop > start else ():
        total += polynomial[:, lag, None, None] * values[..., start - lag : stop - lag]
    return total


def _anchors(observed: Array, difference: Array) -> Array:
    """The first observed rows that fix the levels which differencing leaves free."""
    order = len(difference) - 1
    if observed[:order].all():
        return np.arange(order)
    recent, found, span = np.eye(order), [], np.empty((0, order))
    for row in range(len(observed)):
        if observed[row] and np.linalg.matrix_rank(np.vstack([span, recent[0]])) > len(span):
            found.append(row)
            span = np.vstack([span, recent[0]])
            if len(span) == order:
                return np.array(found)
        recent = np.vstack([recent[1:], -difference[:0:-1] @ recent])
    raise DegenerateFitError(
        "Too many values are missing to difference this series: a season is never observed. "
        "Drop the seasonal differencing."
    )


def _covariances(ar: Array, ma: Array) -> tuple[Array, Array, Array]:
    """The band's first p columns, each of its later ones, and which draws are usable."""
    p, q = ar.shape[1] - 1, ma.shape[1] - 1
    tail = _lagged_products(ma, ma, max(p, q + 1))
    usable = np.isfinite(tail[:, 0]) & (tail[:, 0] < MAX_VARIANCE)
    head = np.empty((len(ar), 0, tail.shape[1]))
    if p:
        impulse = ma.copy()
        for lag in range(1, q + 1):
            reach = min(lag, p)
            impulse[:, lag] -= np.sum(ar[:, reach:0:-1] * impulse[:, lag - reach : lag], axis=1)
        cross = _lagged_products(ma, impulse, max(p, q) + 1)
        system, lags = np.zeros((len(ar), p + 1, p + 1)), np.arange(p + 1)
        for term in np.flatnonzero(ar.any(axis=0)):
            system[:, lags, np.abs(lags - term)] += ar[:, term, None]
        usable &= np.linalg.det(system) > 0
        system[~usable] = np.eye(p + 1)
        auto = np.zeros_like(cross)
        auto[:, : p + 1] = np.linalg.solve(system, cross[:, : p + 1, None])[..., 0]
        usable &= (auto[:, 0] > 0) & (auto[:, 0] < MAX_VARIANCE)
        width = tail.shape[1]
        early = lags[:p, None] + np.arange(width) < p
        head = np.where(early, auto[:, None, :width], cross[:, None, :width])
    head[~usable] = tail[~usable] = np.arange(tail.shape[1]) == 0
    return head, tail, usable


def _lagged_products(late: Array, early: Array, count: int) -> Array:
    """``sum(late[k + lag] * early[k])`` for each lag below `count`."""
    width = late.shape[1]
    products = np.zeros((len(late), count))
    for position in np.flatnonzero(early.any(axis=0)):
        products[:, : width - position] += late[:, position:] * early[:, position, None]
    return products


def _by_cholesky(band: Array, filtered: Array) -> tuple[Array, Array]:
    draws, size, width = band.shape
    failed = np.zeros(draws, dtype=bool)
    while True:
        factor, stopped = lapack.dpbtrf(band.reshape(-1, width).T, lower=1)
        if not stopped:
            break
        failed[(stopped - 1) // size] = True
        band[failed] = np.arange(width) == 0
    whitened = _unstack(lapack.dtbtrs(factor, _stack(filtered), uplo="L")[0], draws)
    log_det = 2 * np.log(factor[0]).reshape(draws, size).sum(axis=1)
    return np.where(failed, np.inf, log_det), whitened @ whitened.transpose(0, 2, 1)


def _with_gaps(
    band: Array, filtered: Array, missing: Array, gap: Array, rows: Array, weights: Array
) -> tuple[Array, Array]:
    """Integrate the missing levels out, by bordering the covariance with their `weights`.

    Each one takes its place in time order, so that the bordered matrix is still banded.
    """
    draws, size, width = band.shape
    place = np.arange(size) + np.searchsorted(missing, np.arange(size), side="right")
    gap_place = np.maximum(missing, 0) + np.arange(len(missing))
    column, lag = np.nonzero(np.arange(size)[:, None] + np.arange(width) < size)
    lower = np.concatenate([place[column + lag], place[rows]])
    upper = np.concatenate([place[column], gap_place[gap]])
    reach, total = int(np.abs(lower - upper).max()), size + len(missing)
    matrix = np.zeros((draws, total, 3 * reach + 1))
    entries = np.hstack([band[:, column, lag], weights])
    matrix[:, upper, 2 * reach + lower - upper] = entries
    matrix[:, lower, 2 * reach + upper - lower] = entries
    factor, pivots, _ = lapack.dgbtrf(
        matrix.reshape(draws * total, -1).T, reach, reach, overwrite_ab=True
    )
    diagonal = factor[2 * reach]
    log_det = np.log(np.abs(diagonal)).reshape(draws, total).sum(axis=1)
    diagonal[diagonal == 0] = 1.0  # keeps one draw's failure from its neighbours
    target = np.zeros((*filtered.shape[:2], total))
    target[..., place] = filtered
    solved = _unstack(lapack.dgbtrs(factor, reach, reach, _stack(target), pivots)[0], draws)
    return log_det, target @ solved.transpose(0, 2, 1)


def _stack(columns: Array) -> Array:
    """(draws, columns, rows) as LAPACK's (draws * rows, columns)."""
    return columns.transpose(1, 0, 2).reshape(columns.shape[1], -1).T


def _unstack(columns: Array, draws: int) -> Array:
    return columns.T.reshape(columns.shape[1], draws, -1).transpose(1, 0, 2)
