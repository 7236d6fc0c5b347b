"""Sub-models as subspaces of the working parameters of the full model's likelihood."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..adapters.core.base import Adapter
from ..data.formula import Design
from ..errors import UnsupportedModelError, not_at_maximum
from ..likelihoods.base import Coefficients, Likelihood
from ..numerics import Array
from ..numerics.linalg import block_diagonal
from ..numerics.tolerances import ALONG_AXIS, HELD_CONSTANT, NEARLY_DEPENDENT
from .columns import INTERCEPT, UNSEARCHED, Coding, Columns
from .term_set import TermSet


class Predictor(NamedTuple):
    """The coefficients of one or several linear predictors, and the design's columns in them.

    Attributes
    ----------
    where : slice
        Their working parameters.
    equations : ndarray
        Shape (equations, columns of the design): the place of each column's coefficient among
        the names, or -1. A multinomial model has one equation for each category but the first.
    """

    coefficients: Coefficients
    where: slice
    equations: Array


def find_predictors(
    adapter: Adapter, likelihood: Likelihood, design: Design
) -> list[Predictor] | None:
    """Where the design's columns enter a likelihood; None if that cannot be told."""
    main, width = likelihood.coefficients, len(design.names)
    parts = [(main, slice(main.size))]
    parts += [(x.coefficients, at) for x, at in likelihood.block_slices if x.coefficients]
    if len(parts) == 1 and list(main.names) == design.names:
        return [Predictor(main, parts[0][1], np.arange(width)[None])]
    places = {
        name: (part, place)
        for part, (coefficients, _) in enumerate(parts)
        for place, name in enumerate(coefficients.names)
    }
    if len(places) < sum(len(coefficients.names) for coefficients, _ in parts):
        return None
    try:
        names, groups = adapter.posterior_names, adapter.param_groups()
    except UnsupportedModelError:
        return None
    equations: list[dict[tuple[str, str], Array]] = [{} for _ in parts]
    for group in groups:
        columns = group.term.columns if group.matrix is None else ()
        for column, own in zip(columns, group.places, strict=False):
            if names[own] not in places:
                return None
            part, place = places[names[own]]
            equations[part].setdefault((group.part, group.lag), np.full(width, -1))[column] = place
    tables = [
        np.array(list(rows.values()), dtype=int).reshape(len(rows), width) for rows in equations
    ]
    if not (np.vstack(tables) >= 0).any(axis=0).all():
        return None
    found = [Predictor(*part, table) for part, table in zip(parts, tables, strict=True)]
    return [found[0], *(predictor for predictor in found[1:] if predictor.equations.size)]


class Subspaces:
    """Coordinates of which each sub-model holds some, and sets the others to zero.

    They are the shared coefficients, the other coefficients, and the rest of the parameters.

    Parameters
    ----------
    projected : ndarray
        The kept terms that count as shared.

    Attributes
    ----------
    basis : ndarray
        Maps these coordinates to the likelihood's working parameters.
    owner : ndarray
        The free term of each coordinate, or -1 if every model holds it.
    shared, coefficients : int
        How many coordinates are shared coefficients, and how many are coefficients at all.
    blocks : list
        Each block of the likelihood, with the coordinate of its first parameter.
    to_user : ndarray
        Maps coordinates to the likelihood's `names`, where those are linear in them.
    user_owner : ndarray
        The free term of each of those names, or -1.
    is_linear, is_flat : ndarray
        Which of them `to_user` gives, and which are shared coefficients.
    is_sliced : bool
        Whether they mean the same in every sub-model.
    hides_constant : bool
        Whether the shared columns lack an intercept that some sub-model spans.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        predictors: list[Predictor],
        design: Design,
        coding: Coding,
        term_set: TermSet,
        projected: Array,
    ) -> None:
        searched = {predictor.where.start or 0: predictor for predictor in predictors[1:]}
        sizes = np.sqrt(np.einsum("nk,nk->k", design.matrix, design.matrix, dtype=float))
        parts = [_part(predictors[0], sizes, coding, term_set, projected)]
        self.blocks = []
        for block, where in likelihood.block_slices:
            self.blocks.append((block, sum(len(part.owner) for part in parts)))
            if term_set.second and block.coefficients:
                parts.append(_second_part(block.coefficients, where, term_set))
            elif where.start in searched:
                parts.append(_part(searched[where.start], sizes, coding, term_set, term_set.kept))
            else:
                size = where.stop - where.start
                always, none = np.full(size, -1), np.zeros((len(block.names), size))
                parts.append(_Part(np.eye(size), always, none, always[: len(none)], None))
        self.basis = block_diagonal(*(part.basis for part in parts))
        self.to_user = block_diagonal(*(part.to_user for part in parts))
        self.owner = np.concatenate([part.owner for part in parts])
        self.user_owner = np.concatenate([part.user_owner for part in parts])
        self.is_linear = np.concatenate(
            [np.full(len(part.user_owner), part.columns is not None) for part in parts]
        )
        starts = np.cumsum([0, *(len(part.owner) for part in parts)])
        self._columns = [
            (slice(stop - len(part.columns.owner), stop), part.columns)
            for part, stop in zip(parts, starts[1:], strict=True)
            if part.columns is not None
        ]
        self.shared, self.coefficients = self._columns[0][1].shared, int(starts[1])
        self.is_flat = np.zeros(len(self.user_owner), dtype=bool)
        self.is_flat[self._columns[0][1].common] = True
        self.redundant = sum(columns.redundant for _, columns in self._columns)
        self.may_be_collinear = not coding.overlaps
        self.is_sliced = not coding.extra.size and len(self.user_owner) == len(likelihood.names)
        self.is_regular = all(own.least >= NEARLY_DEPENDENT for _, own in self._columns)
        intercepts = self.basis[: likelihood.coefficients.intercepts, : self.shared]
        self.hides_constant = bool((np.sum(intercepts**2, axis=1) < 1 - HELD_CONSTANT).any())
        self.always = self.independent(np.zeros((1, len(term_set.free)), dtype=bool))[0][0]

    def held(self, models: Array) -> Array:
        """Which coordinates each model holds."""
        return _with_always(models)[:, self.owner]

    def held_names(self, models: Array) -> Array:
        """Which of the likelihood's names each model holds, or with what share several do."""
        return _with_always(models)[:, self.user_owner]

    def is_collinear(self, models: Array, k: Array) -> Array:
        """Which models have more columns than their `k` parameters account for."""
        return (k < self.held(models).sum(axis=1) + self.redundant) & self.may_be_collinear

    def params(
        self, likelihood: Likelihood, points: Array, index: Array, errors: Array | None = None
    ) -> tuple[Array, Array]:
        """The likelihood's `names` at `points`, and their slopes in each model's coordinates.

        `index` is a `stacks.padded_index` with the models first. Given the coordinates' posterior
        standard `errors`, both are means over the posterior, to second order.
        """
        params = points @ self.to_user.T
        slopes = np.pad(self.to_user.T, ((0, 1), (0, 0)))[index]
        if self.is_linear.all():
            return params, slopes
        working = points @ self.basis.T
        here = likelihood.params(working)
        mean = here.copy()
        for place in np.flatnonzero(~self.to_user.any(axis=0) & self.always):
            step = 1e-5 if errors is None else np.maximum(errors[:, place, None], 1e-5)
            moves = (sign * step * self.basis[:, place] for sign in (1, -1))
            up, down = (likelihood.params(working + move) for move in moves)
            slopes[index == place] = np.where(self.is_linear, 0.0, (up - down) / (2 * step))
            mean += (up + down) / 2 - here
        return np.where(self.is_linear, params, mean), slopes

    def coordinates(self, full: Likelihood, own: Likelihood, names: Array, held: Array) -> Array:
        """The maximum of a sub-model's `own` likelihood, which has these `names` of the `full`."""
        main = full.coefficients
        params, others = np.split(own.optimum.point, [own.coefficients.size])
        if main.size + len(others) != len(self.basis):
            raise not_at_maximum()
        params = (own.coefficients.to_user @ params)[: np.sum(names[: len(main.names)])]
        working = np.append(main.from_user[:, names[: len(main.names)]] @ params, others)
        return self.nearest(working, held)

    def nearest(self, working: Array, held: Array) -> Array:
        """The point of one model that is nearest to a `working` point of the likelihood."""
        point = np.zeros(len(held))
        point[held] = np.linalg.lstsq(self.basis[:, held], working, rcond=None)[0]
        return point

    def independent(self, models: Array) -> tuple[Array, Array]:
        """The coordinates less those that depend on others; and which models nearly have such."""
        held, doubtful = self.held(models), np.zeros(len(models), dtype=bool)
        for where, columns in () if self.is_regular else self._columns:
            held[:, where], least = columns.independent(held[:, where])
            doubtful |= least < NEARLY_DEPENDENT
        return held, doubtful


class _Part(NamedTuple):
    basis: Array
    owner: Array
    to_user: Array
    user_owner: Array
    columns: Columns | None


def _part(
    predictor: Predictor, sizes: Array, coding: Coding, term_set: TermSet, projected: Array
) -> _Part:
    """The coordinates of one predictor. The design's columns have these `sizes`."""
    coefficients, _, equations = predictor
    matrix, (count, width) = coefficients.from_user, equations.shape
    lengths = np.linalg.norm(matrix, axis=0)
    is_level = np.linalg.norm(matrix[coefficients.intercepts :], axis=0) < ALONG_AXIS * lengths
    terms, rounding = np.where(is_level, INTERCEPT, UNSEARCHED), np.zeros(len(lengths))
    for places in equations:
        columns = np.flatnonzero(places >= 0)
        terms[places[columns]] = coding.terms[columns]
        # A column that the likelihood ignores, as it may within groups, leaves only rounding.
        unit = np.max(lengths[places[columns]] / (sizes[columns] + 1e-300), initial=0.0)
        rounding[places[columns]] = unit * sizes[columns]
    if coding.extra.size:
        padded = np.pad(matrix, ((0, 0), (0, 1)))
        matrix = np.hstack([matrix, *(padded[:, places] @ coding.extra for places in equations)])
        terms = np.append(terms, np.tile(coding.terms[width:], count))
        rounding = np.pad(rounding, (0, len(terms) - len(rounding)))
    own = Columns(matrix, terms, term_set, projected, sizes=rounding)
    user_owner = np.full(len(terms), -1)
    user_owner[own.source] = own.owner
    named, owner = slice(len(lengths)), np.append(np.full(own.shared, -1), own.owner)
    return _Part(matrix @ own.to_user, owner, own.to_user[named], user_owner[named], own)


def _second_part(coefficients: Coefficients, where: slice, term_set: TermSet) -> _Part:
    """The coordinates of a second regression whose terms are searched."""
    assert term_set.second is not None
    design = term_set.second.design
    terms = np.full(len(design.names), INTERCEPT)
    for place in range(term_set.main_count, len(term_set.terms)):
        terms[np.subtract(term_set.terms[place].columns, term_set.width)] = place
    coding = Coding(design.names, terms, np.empty((len(terms), 0)), False)
    predictor = Predictor(coefficients, where, np.arange(len(terms))[None])
    return _part(predictor, np.linalg.norm(design.matrix, axis=0), coding, term_set, term_set.kept)


def _with_always(models: Array) -> Array:
    return np.concatenate([models, np.ones((len(models), 1), dtype=models.dtype)], axis=1)
