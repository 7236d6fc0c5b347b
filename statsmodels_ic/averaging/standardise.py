"""The coefficients that a model would have with its numeric predictors centred and scaled.

Where that leaves the model as it is, they are a linear image of its own, so nothing is refitted.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

import numpy as np

from ..adapters.core.estimates import Group
from ..adapters.core.rows import FittedRows
from ..data.evaluation import is_number
from ..data.syntax import numeric_factors, split, variables_of
from ..errors import ICError
from ..numerics import TINY, Array
from ..numerics.tolerances import EXACT_COMBINATION, SINGLE_PRECISION

DIVISION = re.compile(r"/\s*[^\d\s.]|\*\*\s*\(?-")
"""A ratio is a predictor of its own, and no product of others."""
POWERS = (3, 4)
"""Those that are recognised even without the power below."""


class _TermColumns(NamedTuple):
    """A term's columns as they are and standardised, with the data that they are built from.

    `numeric` are those of its `factors` that are numbers, and `precision` that of its arithmetic.
    """

    raw: Array
    standard: Array
    variables: frozenset[str]
    factors: frozenset[str]
    numeric: frozenset[str]
    precision: float = EXACT_COMBINATION
    is_number: bool = False

    def becomes(self, standard: Array) -> _TermColumns:
        return self._replace(standard=standard, is_number=standard.shape[1] == 1)


def standardising_map(fitted: FittedRows, all_groups: list[Group], name: str) -> Array:
    """The matrix that takes the parameters of the model `name` to the standardised ones."""
    if not (fitted.design.names or hasattr(fitted.model, "endog")):
        raise fitted.adapter.unsupported("standardised average", "Define design() on its adapter.")
    transform = np.eye(len(fitted.adapter.param_names))
    for part in dict.fromkeys(group.part for group in all_groups):
        groups = [group for group in all_groups if group.part == part]
        terms = [group for group in groups if group.term.columns and group.term.factors]
        columns = _standardise(fitted, terms, name)
        level = _level(fitted, groups, columns)
        if level is None and terms and fitted.adapter.serial:
            what = "standardised average without a constant mean"
            raise fitted.adapter.unsupported(what, "Standardise the regressors, and fit again.")
        for group in terms:
            if (own := columns[group.places]).standard is own.raw:
                continue
            for is_margin in (own.variables.issuperset, own.variables.intersection):
                margins = {at: c.standard for at, c in columns.items() if is_margin(c.variables)}
                matrix = np.column_stack([np.ones(len(own.raw)), *margins.values()])
                if (solution := _solve(matrix, own.raw, own.precision)) is not None:
                    break
            if solution is None or (level is None and solution[0].any()):
                raise other_model(name, group.term.name)
            transform[:, group.places] = 0.0 if level is None else np.outer(level, solution[0])
            transform[np.concatenate(list(margins))[:, None], group.places] += solution[1:]
    return transform


def other_model(name: str, term: str) -> ICError:
    """The error for a model that centring would change."""
    return ICError(
        f"standardize=True would make {name} another model, since it holds {term!r} without an "
        "intercept or a lower-order term. Add that term, or standardise the data and fit again."
    )


def _standardise(
    fitted: FittedRows, terms: list[Group], model: str
) -> dict[tuple[int, ...], _TermColumns]:
    """By their places. Products and powers of predictors become those of standardised ones."""
    number = partial(_number, counts=fitted.row_values("freq_weights", 1.0))
    read = {group.places: _read(fitted, group) for group in terms}
    if fitted.design.formula is None:
        return {places: number(own) for places, own in read.items()}
    pending: dict[Any, _TermColumns] = read | _nested(list(read.values()))
    order = sorted(
        pending, key=lambda key: (len(pending[key].factors), len(min(pending[key].factors)))
    )
    single = [key for key in order if len(pending[key].factors) == 1]
    # A power may be written before the one below it, so each expression is read twice.
    again = [key for key in single if pending[key].factors != pending[key].variables]
    hidden = list(map(number, _hidden(fitted, list(pending.values()))))
    done: dict[Any, _TermColumns] = {}
    for key in [*single, *again, *order[len(single) :]]:
        done.pop(key, None)
        own, known = pending[key], [*done.values(), *hidden]
        if not own.numeric:
            done[key] = own
        elif len(own.factors) == 1:
            done[key] = _as_polynomial(own, known) or number(own)
        elif found := _as_product(own, known):
            done[key] = found
        else:
            raise other_model(model, next(g.term.name for g in terms if g.places == key))
    return {places: done[places] for places in read}


def _read(fitted: FittedRows, group: Group) -> _TermColumns:
    """A term as it is."""
    raw, factors, label = np.asarray(fitted.values(group)), group.term.factors, group.labels[0]
    if fitted.design.formula is None:
        return _TermColumns(raw, raw, frozenset(group.labels), factors, factors)
    if group.matrix is not None:  # a second design keeps only the names of its columns
        label = label.removeprefix("inflate_")
        factors = frozenset(re.sub(r"\[.*\]$", "", piece) for _, piece in split(label, ":"))
    data = fitted.adapter.data
    numeric = numeric_factors(factors, label)
    if np.isin(raw, (0, 1)).all():  # formulaic names a boolean like a number
        numeric = frozenset(code for code in numeric if is_number(data.with_names(), code))
    names = data.columns(factors)
    is_single = any(data.table[name].dtype == np.float32 for name in names)
    precision = SINGLE_PRECISION if is_single else EXACT_COMBINATION
    return _TermColumns(raw, raw, frozenset(names or factors), factors, numeric, precision)


def _nested(terms: list[_TermColumns]) -> dict[frozenset[str], _TermColumns]:
    """The numeric factors that have only slopes by level, which add up to them."""
    found, present = {}, {own.factors for own in terms}
    for own in sorted(terms, key=lambda own: np.count_nonzero(own.raw)):  # the fullest last
        is_by_level = own.raw.shape[1] > 1 and np.count_nonzero(own.raw, axis=1).max() == 1
        if len(own.numeric) == 1 and own.numeric not in present and is_by_level:
            total = own.raw.sum(axis=1, keepdims=True)
            names = own.variables & {*variables_of(own.numeric)} or own.numeric
            found[own.numeric] = _TermColumns(
                total, total, names, own.numeric, own.numeric, own.precision
            )
    return found


def _hidden(fitted: FittedRows, terms: list[_TermColumns]) -> Iterator[_TermColumns]:
    """The variables that the terms are built from, but that are not terms themselves."""
    data, present = fitted.adapter.data, {own.factors for own in terms}
    frame = cache(fitted.verified_frame)
    for name in sorted({name for own in terms for name in data.columns(own.numeric)}):
        if (own_name := frozenset([name])) not in present and data.table[name].dtype.kind in "iuf":
            values = frame()[[name]].to_numpy(dtype=float)
            if np.isfinite(values).all():  # else a term has filled its gaps
                yield _TermColumns(values, values, own_name, own_name, own_name)


def _number(own: _TermColumns, counts: Array | None) -> _TermColumns:
    """A row stands for as many as its frequency weight in `counts` says."""
    raw = own.raw
    centred, n = raw - np.average(raw, 0, counts), len(raw) if counts is None else counts.sum()
    # Weights that sum to 1 or less count no rows, so no degree of freedom is taken off.
    spread = np.sqrt(np.average(centred**2, 0, counts) * (n / (n - 1) if n > 1 else 1))
    return own.becomes(centred / spread if spread.all() else raw)


def _as_product(own: _TermColumns, known: list[_TermColumns]) -> _TermColumns | None:
    """An interaction, as one of its numeric factors times terms of the others."""
    related = [columns for columns in known if columns.factors < own.factors]
    for number in (c for c in related if c.is_number and len(c.factors) == 1):
        others = [c for c in related if not number.factors <= c.factors]
        whole = [[c] for c in others if c.factors | number.factors == own.factors]
        for some in [*whole, others] if whole else ():
            if (rest := _multiplier(own, number, some)) is not None:
                return own.becomes(number.standard * rest)
    return None


def _multiplier(own: _TermColumns, number: _TermColumns, others: list[_TermColumns]) -> Any:
    """What `own` is `number` times, made of the standardised `others`; None if it is not."""
    ones = np.ones((len(own.raw), 1))
    weights = _solve(
        number.raw * np.hstack([ones, *(c.raw for c in others)]), own.raw, own.precision
    )
    return None if weights is None else np.hstack([ones, *(c.standard for c in others)]) @ weights


def _as_polynomial(own: _TermColumns, known: list[_TermColumns]) -> _TermColumns | None:
    """One factor that is a power or product of known ones, whatever their origins and units."""
    related = [c for c in known if c.variables <= own.variables]
    numbers, centred = [c for c in related if c.is_number], own.raw - own.raw.mean(axis=0)
    ones, solve = np.ones((len(centred), 1)), partial(_solve, precision=own.precision)
    lower = np.hstack([ones, *(c.standard for c in related)])
    if (
        own.raw.shape[1] > 1
        or DIVISION.search(min(own.factors))
        or any(solve(np.hstack([ones, c.standard]), centred) is not None for c in numbers)
    ):
        return None
    for number, levels in product(numbers, (c for c in related if c.standard is c.raw)):
        if (rest := _multiplier(own, number, [levels])) is not None:  # a slope for some levels
            return own.becomes(number.standard * rest / np.abs(rest).max())
    groups = [
        *combinations_with_replacement(numbers, 2),
        *([c] * p for c in numbers for p in POWERS),
    ]
    # Of two collinear variables, one would pass for the other.
    groups = [g for g in groups if own.variables == frozenset().union(*(c.variables for c in g))]
    # With few distinct values, any function would pass for a polynomial.
    may_shift = len(np.unique(centred)) > lower.shape[1] + 1 and solve(lower, centred) is None
    for is_shifted, group in product([False, True][: 1 + may_shift], groups):
        standard = np.prod([c.standard for c in group], axis=0)
        if is_shifted:
            weights = solve(np.hstack([standard, lower]), centred)
        else:
            weights = solve(np.prod([c.raw for c in group], axis=0), own.raw)
        if weights is not None:
            return own.becomes(standard * np.sign(weights[0]))
    return None


def _level(
    fitted: FittedRows, groups: list[Group], columns: dict[tuple[int, ...], _TermColumns]
) -> Array | None:
    """The change in the parameters that adds 1 to the linear predictor, if there is one."""
    level = np.zeros(len(fitted.adapter.param_names))
    for group in groups:
        own = columns.get(group.places)
        if not group.term.factors:
            values = fitted.values(group)
            level[group.places[0]] = 1.0 if values is None else 1 / values[0, 0]
            return level
        if own and own.raw is own.standard and np.allclose(own.raw.sum(axis=1), 1):
            level[list(group.places)] = 1.0
            return level
    return fitted.adapter.level_without_intercept()


def _solve(matrix: Array, target: Array, precision: float) -> Array | None:
    """The weights that make `target` of the columns, with rounding set to zero; or None."""
    sizes, wanted = (np.linalg.norm(m, axis=0) + TINY for m in (matrix, target))
    weights = np.linalg.lstsq(matrix / sizes, target / wanted, rcond=None)[0]
    if np.linalg.norm(matrix / sizes @ weights - target / wanted, axis=0).max() > precision:
        return None
    weights[np.abs(weights) <= precision / 100] = 0.0
    return weights * wanted / sizes[:, None]
