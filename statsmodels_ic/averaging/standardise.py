"""The coefficients that a model would have with its numeric predictors centred and scaled.

Where that leaves the model as it is, they are a linear image of its own, so nothing is refitted.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..adapters.core.estimates import Group
from ..adapters.core.rows import FittedRows
from ..errors import ICError
from ..numerics import TINY, Array
from ..numerics.tolerances import EXACT_COMBINATION


class _TermColumns(NamedTuple):
    """A term's columns as they are and standardised, with the data that they are built from."""

    raw: Array
    standard: Array
    variables: frozenset[str]
    is_number: bool = False


def standardising_map(fitted: FittedRows, all_groups: list[Group], name: object) -> Array:
    """The matrix that takes the parameters of the model `name` to the standardised ones."""
    transform = np.eye(len(fitted.adapter.param_names))
    for part in dict.fromkeys(group.part for group in all_groups):
        groups = [group for group in all_groups if group.part == part]
        terms = [group for group in groups if group.term.columns and group.term.factors]
        columns = _standardise(fitted, terms, name)
        level = _level(fitted, groups, columns)
        for group in terms:
            if (own := columns[group.places]).standard is own.raw:
                continue
            margins = {at: c.standard for at, c in columns.items() if c.variables <= own.variables}
            solution = _solve(np.column_stack([np.ones(len(own.raw)), *margins.values()]), own.raw)
            if solution is None or (level is None and solution[0].any()):
                raise other_model(name, group.term.name)
            transform[:, group.places] = 0.0 if level is None else np.outer(level, solution[0])
            transform[np.concatenate(list(margins))[:, None], group.places] += solution[1:]
    return transform


def other_model(name: object, term: str) -> ICError:
    """The error for a model that centring would change."""
    return ICError(
        f"standardize=True would make {name!r} another model, since it holds {term!r} without an "
        "intercept or a lower-order term. Add that term, or standardise the data and fit again."
    )


def _standardise(
    fitted: FittedRows, terms: list[Group], model: object
) -> dict[tuple[int, ...], _TermColumns]:
    """By their places. Products and powers of predictors become those of standardised ones."""
    done, known, counts = {}, [], fitted.row_values("freq_weights", 1.0)
    if has_formula := fitted.design.formula is not None and all(g.matrix is None for g in terms):
        frame = fitted.frame()
        for name in sorted({name for group in terms for name in fitted.variables(group)}):
            if name in frame.columns and frame[name].dtype.kind in "iuf":
                values = frame[name].to_numpy(dtype=float)[:, None]
                known.append(_number(values, frozenset([name]), counts))
    numbers = {name for columns in known for name in columns.variables}
    for group in sorted(terms, key=lambda g: (len(g.term.factors), len(g.term.name), g.term.name)):
        term, raw = group.term, np.asarray(fitted.values(group))
        variables = fitted.variables(group) if has_formula else frozenset(group.labels)
        # Both engines put a level, or the number of a basis function, in square brackets.
        numeric = len(term.factors) - (group.labels[0].count("[") - term.name.count("["))
        same = (c for c in known if c.variables == variables and np.array_equal(c.raw, raw))
        # formulaic names a boolean's column like a number's.
        is_boolean = not term.factors & numbers and np.isin(raw, (0, 1)).all()
        if has_formula and (numeric <= 0 or is_boolean):
            columns = _TermColumns(raw, raw, variables)
        elif built := next(same, None) or _as_product(raw, variables, known):
            columns = built
        elif len(term.factors) == 1:
            columns = _number(raw, variables, counts)
        else:
            raise other_model(model, term.name)
        done[group.places] = columns
        known.append(columns)
    return done


def _number(raw: Array, variables: frozenset[str], counts: Array | None) -> _TermColumns:
    """A row stands for as many as its frequency weight in `counts` says."""
    centred, n = raw - np.average(raw, 0, counts), len(raw) if counts is None else counts.sum()
    # Weights that sum to 1 or less count no rows, so no degree of freedom is taken off.
    spread = np.sqrt(np.average(centred**2, 0, counts) * (n / (n - 1) if n > 1 else 1))
    standard = centred / spread if spread.all() else raw
    return _TermColumns(raw, standard, variables, raw.shape[1] == 1)


def _as_product(
    raw: Array, variables: frozenset[str], known: list[_TermColumns]
) -> _TermColumns | None:
    """Write the columns as a known number times known columns, if they are such."""
    related, ones = [c for c in known if c.variables <= variables], np.ones((len(raw), 1))
    numbers = [columns for columns in related if columns.is_number]
    is_alone = len(variables) == 1 and bool(numbers)
    if is_alone and _solve(np.hstack([ones, numbers[0].raw]), raw) is not None:
        return None  # the number itself, perhaps in other units
    for others in [[], *([columns] for columns in related), related]:
        for number in numbers:
            if number.variables.union(*(c.variables for c in others)) != variables:
                continue  # of two collinear variables, one would pass for the other
            weights = _solve(number.raw * np.hstack([ones, *(c.raw for c in others)]), raw)
            if weights is not None:
                rest = np.hstack([ones, *(c.standard for c in others)]) @ weights
                return _TermColumns(raw, number.standard * rest, variables, raw.shape[1] == 1)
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


def _solve(matrix: Array, target: Array) -> Array | None:
    """The weights that make `target` of the columns, with rounding set to zero; or None."""
    sizes, wanted = (np.linalg.norm(m, axis=0) + TINY for m in (matrix, target))
    weights = np.linalg.lstsq(matrix / sizes, target / wanted, rcond=None)[0]
    if np.linalg.norm(matrix / sizes @ weights - target / wanted, axis=0).max() > EXACT_COMBINATION:
        return None
    weights[np.abs(weights) <= EXACT_COMBINATION / 100] = 0.0
    return weights * wanted / sizes[:, None]
