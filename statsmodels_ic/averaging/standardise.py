"""The coefficients that a model would have with its numeric predictors centred and scaled.

Where that leaves the model as it is, they are a linear image of its own, so nothing is refitted.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ..adapters.core.estimates import Group
from ..errors import ICError
from ..numerics import Array
from ..numerics.tolerances import EXACT_COMBINATION
from .member import Member


class _TermColumns(NamedTuple):
    """A term's columns as they are and standardised, with the data that they are built from."""

    raw: Array
    standard: Array
    variables: frozenset[str]
    is_number: bool = False


def standardising_map(member: Member) -> Array:
    """The matrix that takes a model's parameters to the standardised ones."""
    transform, parts = np.eye(len(member.adapter.param_names)), defaultdict(list)
    for group in member.groups():
        parts[group.part].append(group)
    for groups in parts.values():
        terms = [group for group in groups if group.term.columns and group.term.factors]
        columns = dict(zip((g.places for g in terms), _standardise(member, terms), strict=True))
        level = _level(member, groups, columns)
        for group in terms:
            own = columns[group.places]
            if own.standard is own.raw:
                continue
            margins = {at: c.standard for at, c in columns.items() if c.variables <= own.variables}
            solution = _solve(np.column_stack([np.ones(len(own.raw)), *margins.values()]), own.raw)
            if solution is None or (level is None and solution[0].any()):
                raise other_model(member.name, group.term.name)
            image = np.zeros((len(transform), len(group.places)))
            image[np.concatenate(list(margins))] = solution[1:]
            transform[:, group.places] = image + (
                0 if level is None else np.outer(level, solution[0])
            )
    return transform


def other_model(name: object, term: str) -> ICError:
    """The error for a model that centring would change."""
    return ICError(
        f"standardize=True would make {name!r} another model, since it holds {term!r} without an "
        "intercept or a lower-order term. Add that term, or standardise the data and fit again."
    )


def _standardise(member: Member, terms: list[Group]) -> list[_TermColumns]:
    """Products and powers of predictors become the same products of standardised ones."""
    fitted, done, known = member.fitted, {}, []
    has_formula = fitted.design.formula is not None and all(g.matrix is None for g in terms)
    if has_formula:
        frame = fitted.frame()
        for name in sorted({name for group in terms for name in fitted.variables(group)}):
            if name in frame.columns and frame[name].dtype.kind in "iuf":
                known.append(_number(frame[name].to_numpy(dtype=float)[:, None], frozenset([name])))
    numbers = {name for columns in known for name in columns.variables}
    for group in sorted(terms, key=lambda g: (len(g.term.factors), len(g.term.name), g.term.name)):
        term, raw = group.term, fitted.values(group)
        assert raw is not None
        variables = fitted.variables(group) if has_formula else frozenset(group.labels)
        # Both engines put a level, or the number of a basis function, in square brackets.
        numeric = len(term.factors) - (group.labels[0].count("[") - term.name.count("["))
        # formulaic names a boolean's column like a number's.
        is_boolean = not term.factors & numbers and np.isin(raw, (0, 1)).all()
        if has_formula and (numeric <= 0 or is_boolean):
            columns = _TermColumns(raw, raw, variables)
        elif product := _as_product(raw, variables, known):
            columns = product
        elif len(term.factors) == 1:
            columns = _number(raw, variables)
        else:
            raise other_model(member.name, term.name)
        done[group.places] = columns
        known.append(columns)
    return [done[group.places] for group in terms]


def _number(raw: Array, variables: frozenset[str]) -> _TermColumns:
    spread = raw.std(axis=0, ddof=1)
    standard = (raw - raw.mean(axis=0)) / spread if spread.all() else raw
    return _TermColumns(raw, standard, variables, raw.shape[1] == 1)


def _as_product(
    raw: Array, variables: frozenset[str], known: list[_TermColumns]
) -> _TermColumns | None:
    """Write the columns as a known number times known columns, if they are such."""
    related, ones = [c for c in known if c.variables <= variables], np.ones((len(raw), 1))
    numbers = [columns for columns in related if columns.is_number]
    if (
        len(variables) == 1
        and numbers
        and _solve(np.hstack([ones, numbers[0].raw]), raw) is not None
    ):
        return None  # the number itself, perhaps in other units
    for others in [[], *([columns] for columns in related), related]:
        for number in numbers:
            weights = _solve(number.raw * np.hstack([ones, *(c.raw for c in others)]), raw)
            if weights is not None:
                rest = np.hstack([ones, *(c.standard for c in others)]) @ weights
                return _TermColumns(raw, number.standard * rest, variables, raw.shape[1] == 1)
    return None


def _level(
    member: Member, groups: list[Group], columns: dict[tuple[int, ...], _TermColumns]
) -> Array | None:
    """The change in the parameters that adds 1 to the linear predictor, if there is one."""
    level = np.zeros(len(member.adapter.param_names))
    for group in groups:
        own = columns.get(group.places)
        if not group.term.factors:
            values = member.fitted.values(group)
            level[group.places[0]] = 1.0 if values is None else 1 / values[0, 0]
            return level
        if own and own.raw is own.standard and np.allclose(own.raw.sum(axis=1), 1):
            level[list(group.places)] = 1.0
            return level
    return member.adapter.level_without_intercept()


def _solve(matrix: Array, target: Array) -> Array | None:
    """The weights that make `target` of the columns, with rounding set to zero; or None."""
    sizes, wanted = (np.linalg.norm(m, axis=0) + 1e-300 for m in (matrix, target))
    weights = np.linalg.lstsq(matrix / sizes, target / wanted, rcond=None)[0]
    if np.linalg.norm(matrix / sizes @ weights - target / wanted, axis=0).max() > EXACT_COMBINATION:
        return None
    return (
        np.where(np.abs(weights) > EXACT_COMBINATION / 100, weights, 0.0) * wanted / sizes[:, None]
    )
