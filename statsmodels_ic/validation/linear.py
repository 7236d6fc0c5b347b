"""Held-out densities of least squares in closed form, and the test that each fold is informed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..errors import DegenerateFitError, ICError
from ..likelihoods.basis import Basis, standardise
from ..likelihoods.gaussian import LinearLikelihood
from ..likelihoods.maximum import separating_terms
from ..numerics import LOG_2PI, Array, eigen, invert_root
from ..numerics.linalg import log_diagonals
from ..numerics.tolerances import (
    CANCELLED_FOLD,
    DEPENDENT_COLUMN,
    EXACT_RESIDUAL,
    GRAM_CONDITION,
    IN_SPAN,
)
from .folds import Folds, exceeds


def held_out_linear(likelihood: LinearLikelihood, frequency: Array | None, folds: Folds) -> Array:
    """The log density of each of ``folds.rows``, at the estimate and ML variance of its fold."""
    (columns, residuals), rank = _orthonormal(likelihood), likelihood.solution.rank
    # With residuals that are white too, the products of all the data are the identity.
    root = np.linalg.cholesky(residuals.T @ residuals)
    unmix = invert_root(root).T
    residuals, width = np.dot(residuals, unmix), likelihood.responses

    if folds.is_by_row and width == 1:
        kept = 1 - np.einsum("nk,nk->n", columns, columns)[folds.rows]
        errors = residuals[folds.rows, 0] / kept
        rss = 1 - errors**2 * kept
        squares, log_det = errors**2 / rss, np.log(rss)
        hard = np.flatnonzero(~(kept * rss > CANCELLED_FOLD)).tolist()
    else:
        squares, log_det = np.empty((2, len(folds.rows)))
        data, hard, identity = np.hstack([columns, residuals]), [], np.eye(rank + width)
        for members, places, held, products in _training_products(data, folds):
            is_hard = ~exceeds(products, CANCELLED_FOLD)
            hard, products[is_hard] = [*hard, *members[is_hard]], identity
            roots = np.linalg.cholesky(products)
            log_det[places] = 2 * log_diagonals(roots[:, rank:, rank:])[:, None]
            errors = held @ np.linalg.solve(roots.swapaxes(1, 2), identity[None, :, rank:])
            squares[places] = np.einsum("fnr,fnr->fn", errors, errors)
    if hard:  # the usual folds need no basis
        columns, response = _unit_columns(likelihood.basis), likelihood.response @ unmix
    for fold in sorted(hard):
        _require_fold(likelihood.basis, columns, likelihood.coefficient_names, folds, fold)
        own = _refit(columns, response, folds, fold)
        squares[folds.span(fold)], log_det[folds.span(fold)] = own

    counts = np.ones(folds.size) if frequency is None else frequency
    held = counts[folds.rows]
    if folds.training is None:
        size = likelihood.n - folds.by_row(folds.totals(held))
    else:
        size = folds.by_row(
            [len(x) if frequency is None else counts[x].sum() for x in folds.training]
        )
    log_det += 2 * np.log(root.diagonal()).sum() + width * (LOG_2PI - np.log(size))
    log_precision = np.log(likelihood.constant[folds.rows] ** 2 / held)
    return (held * (log_precision - log_det) - size * squares) / 2


def require_informed(design: Array, names: Sequence[str], folds: Folds) -> None:
    """Refuse folds whose held-out rows need a coefficient of which no training row tells."""
    basis = standardise(design)
    columns = _unit_columns(basis)
    for batch, _, _, products in _training_products(columns, folds) if basis.rank else ():
        for fold in batch[~exceeds(products, CANCELLED_FOLD)]:
            _require_fold(basis, columns, names, folds, fold)


def _orthonormal(likelihood: LinearLikelihood) -> tuple[Array, Array]:
    """Such columns that span the design, and the residuals. A stored inverse spares the basis."""
    params, inverse_gram, *_ = likelihood.solution
    if len(params) == likelihood.solution.rank > 0:
        unit = np.sqrt(inverse_gram.diagonal())
        values, vectors = eigen(inverse_gram / unit / unit[:, None])
        if values[0] > GRAM_CONDITION:
            columns = likelihood.design @ (unit[:, None] * vectors * np.sqrt(values))
            return columns, likelihood.response - likelihood.design @ params
    columns = _unit_columns(likelihood.basis)
    target = likelihood.centred if likelihood.basis.has_constant else likelihood.response
    return columns, target - columns @ (columns.T @ target)


def _unit_columns(basis: Basis) -> Array:
    return basis.columns / np.sqrt(np.einsum("nk,nk->k", basis.columns, basis.columns))


def _training_products(data: Array, folds: Folds) -> Iterator[tuple[Array, ...]]:
    """Batches of folds, with their places and their rows of the orthonormal `data`.

    Last come the products of the data over each fold's training rows.
    """
    width, total, seen = data.shape[1], 0.0, 0
    for batch, places in folds.of_equal_size(width):
        held = data.take(folds.rows[places], axis=0)
        products = np.eye(width) - held.swapaxes(1, 2) @ held
        for product, fold in zip(products, batch, strict=True) if folds.training else ():
            new = data[folds.train(fold)[seen:]]
            product[:] = total + new.T @ new
            if folds.is_window:  # the next one adds to these rows
                total, seen = product.copy(), seen + len(new)
        yield batch, places, held, products


def _require_fold(
    basis: Basis, columns: Array, names: Sequence[str], folds: Folds, fold: int
) -> None:
    if not basis.rank:
        return
    _, lengths, axes = np.linalg.svd(np.linalg.qr(columns[folds.train(fold)], mode="r"))
    loads = columns[folds.held(fold)] @ (null := axes[np.sum(lengths > DEPENDENT_COLUMN) :]).T
    if np.abs(loads).max(initial=0.0) > IN_SPAN:
        directions = (loads @ null / np.linalg.norm(basis.columns, axis=0))[:100].T
        terms = separating_terms(basis.coefficients(names), directions).split(", ")
        listed = ", ".join(terms[:4]) + f" and {len(terms) - 4} more" * (len(terms) > 4)
        raise ICError(
            f"There is no prediction of {folds.describe(fold)}: no training row informs a "
            f"coefficient that it needs ({listed}). It has a leverage of 1, as with a level that "
            "occurs nowhere else, or a fixed effect that is nested in the folds. Merge rare "
            "levels, drop the term, or choose other folds or another criterion."
        )


def _refit(columns: Array, response: Array, folds: Folds, fold: int) -> tuple[Array, float]:
    """The held-out errors' squares over the training ones' products, and the log determinant."""
    train, held = folds.train(fold), folds.held(fold)
    estimate = np.linalg.lstsq(columns[train], response[train], rcond=DEPENDENT_COLUMN)[0]
    errors = response - columns @ estimate
    _, lengths, axes = np.linalg.svd(errors[train], full_matrices=False)
    floor = 100 * EXACT_RESIDUAL * np.linalg.norm(response[train])
    if len(lengths) < response.shape[1] or not lengths.min() > floor:
        raise DegenerateFitError(
            f"The fit to the {len(train)} rows that predict {folds.describe(fold)} is exact, and "
            "leaves no variance. Train on more rows, or use fewer terms."
        )
    return np.sum((errors[held] @ axes.T / lengths) ** 2, axis=1), 2 * np.log(lengths).sum()
