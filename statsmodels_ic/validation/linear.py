"""Held-out densities of least squares in closed form, and the test that each fold is informed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..errors import DegenerateFitError, ICError
from ..likelihoods.basis import Basis, standardise
from ..likelihoods.gaussian import LinearLikelihood
from ..likelihoods.maximum import separating_terms
from ..numerics import LOG_2PI, Array, eigen
from ..numerics.tolerances import (
    CANCELLED_FOLD,
    ESTIMABLE,
    EXACT_RESIDUAL,
    GRAM_CONDITION,
    UNINFORMED,
)
from .folds import Folds, batches, exceeds, products_by_fold, times_by_fold


def held_out_linear(likelihood: LinearLikelihood, frequency: Array | None, folds: Folds) -> Array:
    """The log density of each of ``folds.rows``, at the estimate and ML variance of its fold."""
    (columns, residuals), rank = _orthonormal(likelihood), likelihood.solution.rank
    # With residuals that are white too, the products of all the data are the identity.
    root = np.linalg.cholesky(residuals.T @ residuals)
    unmix = np.linalg.inv(root).T
    residuals, width = np.dot(residuals, unmix), likelihood.responses

    if folds.is_by_row and width == 1:
        kept = 1 - np.einsum("nk,nk->n", columns, columns)[folds.rows]
        errors = residuals[folds.rows, 0] / kept
        rss = 1 - errors**2 * kept
        squares, log_det = errors**2 / rss, np.log(rss)
        hard = np.flatnonzero(~(kept * rss > CANCELLED_FOLD))
    else:
        data, (squares, log_det) = (
            np.empty((folds.size, rank + width)),
            np.empty((2, len(folds.rows))),
        )
        data[:, :rank], data[:, rank:] = columns, residuals
        is_easy = np.empty(len(folds), dtype=bool)
        for members, products in _training_products(data, folds):
            is_easy[members] = exceeds(products, CANCELLED_FOLD)
            products[~is_easy[members]] = np.eye(rank + width)
            roots, (places, owner) = np.linalg.cholesky(products), folds.places(members)
            log_det[places] = 2 * np.log(roots.diagonal(0, 1, 2)[:, rank:]).sum(axis=1)[owner]
            last = np.linalg.solve(roots.swapaxes(1, 2), np.eye(rank + width)[None, :, rank:])
            errors = times_by_fold(data.take(folds.rows[places], axis=0), last, owner)
            squares[places] = np.einsum("nr,nr->n", errors, errors)
        hard = np.flatnonzero(~is_easy)
    for fold in hard.tolist():
        columns = _unit_columns(likelihood.basis)
        _require_fold(likelihood.basis, columns, likelihood.coefficient_names, folds, fold)
        own = _refit(columns, likelihood.response @ unmix, folds, fold)
        squares[folds.span(fold)], log_det[folds.span(fold)] = own

    held = 1.0 if frequency is None else frequency[folds.rows]
    if folds.is_by_row:
        size = likelihood.n - held
    elif folds.training is None:
        totals = folds.sizes if frequency is None else np.add.reduceat(held, folds.starts[:-1])
        size = (likelihood.n - totals).repeat(folds.sizes)
    else:
        sizes = [len(own) if frequency is None else frequency[own].sum() for own in folds.training]
        size = np.array(sizes)[folds.owner]
    log_det += 2 * np.log(root.diagonal()).sum() + width * (LOG_2PI - np.log(size))
    log_precision = np.log(likelihood.constant[folds.rows] ** 2 / held)
    return (held * (log_precision - log_det) - size * squares) / 2


def require_informed(
    design: Array, names: Sequence[str], folds: Folds, members: Array | None = None
) -> None:
    """Refuse folds whose held-out rows need a coefficient of which no training row tells."""
    basis = standardise(design)
    columns = _unit_columns(basis)
    for batch, products in _training_products(columns, folds, members) if basis.rank else ():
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


def _training_products(
    data: Array, folds: Folds, members: Array | None = None
) -> Iterator[tuple[Array, Array]]:
    """Batches of folds, with the products of the orthonormal `data` over their training rows."""
    width, total, seen = data.shape[1], np.zeros((data.shape[1],) * 2), 0
    members = np.arange(len(folds)) if members is None else members
    for batch in batches(members, width * (width + folds.sizes[members])):
        if folds.training is None:
            places, owner = folds.places(batch)
            held = data.take(folds.rows[places], axis=0)
            yield batch, np.eye(width) - products_by_fold(held, held, owner, len(batch))
        elif folds.is_window:
            ends = [len(folds.training[fold]) for fold in batch]
            new = data[folds.training[-1][seen : ends[-1]]]
            owner = np.repeat(np.arange(len(batch)), np.diff(ends, prepend=seen))
            products = total + products_by_fold(new, new, owner, len(batch)).cumsum(axis=0)
            total, seen = products[-1].copy(), ends[-1]
            yield batch, products
        else:
            yield batch, np.array([own.T @ own for own in (data[folds.train(f)] for f in batch)])


def _require_fold(
    basis: Basis, columns: Array, names: Sequence[str], folds: Folds, fold: int
) -> None:
    if not basis.rank:
        return
    _, lengths, axes = np.linalg.svd(np.linalg.qr(columns[folds.train(fold)], mode="r"))
    loads = columns[folds.rows[folds.span(fold)]] @ (null := axes[np.sum(lengths > UNINFORMED) :]).T
    if np.abs(loads).max(initial=0.0) > ESTIMABLE:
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
    train, held = folds.train(fold), folds.rows[folds.span(fold)]
    estimate = np.linalg.lstsq(columns[train], response[train], rcond=UNINFORMED)[0]
    errors = response - columns @ estimate
    _, lengths, axes = np.linalg.svd(errors[train], full_matrices=False)
    floor = 100 * EXACT_RESIDUAL * np.linalg.norm(response[train])
    if len(lengths) < response.shape[1] or not lengths.min() > floor:
        raise DegenerateFitError(
            f"The fit to the {len(train)} rows that predict {folds.describe(fold)} is exact, and "
            "leaves no variance. Train on more rows, or use fewer terms."
        )
    return np.sum((errors[held] @ axes.T / lengths) ** 2, axis=1), 2 * np.log(lengths).sum()
