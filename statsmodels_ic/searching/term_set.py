"""A fit's terms: which are kept and which are free, and the names of models."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from ..adapters.core.base import Adapter
from ..data.formula import Design, SecondPart, Term, formula_engine
from ..data.margins import needs_matrix
from ..data.syntax import Bar, canonical, join_bars, parse, split_sides, term_key
from ..errors import ICError, UnknownNameError
from ..likelihoods.base import Likelihood
from ..numerics import Array
from .space import Space


class TermSet:
    """The terms of a design under the user's constraints.

    Attributes
    ----------
    intercept : Term or None
    terms : list of Term
        All the others, in the design's order. After the first `main_count` come those of any
        `second` part, whose columns are numbered on from the design's `width`.
    needs : ndarray
        Which of `terms` needs which.
    kept : ndarray
        Which of `terms` are in every model. The others are `free`.
    bars : tuple of Bar
        The random effects, which every model keeps.
    no_terms : str
        The right side of the name of a model with no term.
    """

    no_terms = "1"

    def __init__(
        self, design: Design, adapter: Adapter, keep: Any, second: SecondPart | None = None
    ) -> None:
        model = adapter.model
        self.has_formula, self.engine = design.formula is not None, formula_engine(model)
        response = getattr(model, "endog_names", None)
        self.response = _quoted(response) if isinstance(response, str) else "y"
        self.intercept = next((term for term in design.terms if not term.factors), None)
        self.terms = _distinct([term for term in design.terms if term is not self.intercept])
        self.names = [term.name for term in self.terms]
        written = self.names if self.has_formula else map(_quoted, self.names)
        self._written = {name: place for place, name in enumerate(written)}
        self.needs = np.zeros((len(self.terms),) * 2, dtype=bool)
        self.writes_zero = False
        self.bars: tuple[Bar, ...] = ()
        if design.formula is not None:
            self.response = split_sides(design.formula)[0]
            self.needs = needs_matrix(self.terms, design, constants=adapter.data.constants())
            # Cox and ordered models drop the intercept of their formula, which still codes factors.
            self.writes_zero = not self.intercept and () not in self._read(design.formula)
            self.bars = parse(design.formula, self.engine).bars
        self.second, self.main_count, self.width = second, len(self.terms), len(design.names)
        if second is not None:
            self._add_terms(second)
        self.kept = np.zeros(len(self.terms), dtype=bool)
        for name in _as_list("keep", keep):
            self.kept[self.find(str(name))] = True
        self.kept |= self.needs[self.kept].any(axis=0)
        self.free = np.flatnonzero(~self.kept)

    def refit(
        self, adapter: Adapter, held: Array, by_columns: bool = False, start: Array | None = None
    ) -> Any:
        """Fit the model that holds these of the `terms`, with the full fit's rows and options.

        It is fitted by its formula if it has one, and from `start` as well if that is given.
        """
        adapter, held = self._prepared(adapter, held, start)
        if self.has_formula and not by_columns:
            return adapter.refit(formula=self.formula(held))
        return adapter.refit(columns=self.columns(held))

    def likelihood(self, adapter: Adapter, held: Array, start: Array | None) -> Likelihood:
        """That of the `refit` by columns, whose coefficients are in the order of the design."""
        adapter, held = self._prepared(adapter, held, start)
        return adapter.sub_likelihood(self.columns(held))

    def space(self, exclude: Any, max_terms: int | None) -> Space:
        """The admissible models."""
        closure = self.needs | np.eye(len(self.terms), dtype=bool)
        clashes = np.zeros_like(closure)
        for pair in _pairs(exclude):
            first, second = (closure[:, self.find(str(name))].any(axis=1) for name in pair)
            if not (first.any() and second.any()):
                raise UnknownNameError("exclude= cannot name the intercept: all models hold it.")
            if (first & self.kept).any() and (second & self.kept).any():
                raise ICError(
                    f"No model is admissible (0 of them): keep= holds both {pair[0]!r} and "
                    f"{pair[1]!r}, perhaps as margins, and exclude= parts them. Relax one of these."
                )
            clashes |= np.outer(first, second) | np.outer(second, first)
        clashes.flat[:: len(clashes) + 1] |= clashes[self.kept].any(axis=0)

        kept = int(self.kept.sum())
        room = len(self.free) if max_terms is None else int(max_terms) - kept
        if room < 0:
            raise ICError(
                f"No model is admissible (0 of them): keep= holds {kept} terms with their margins "
                f"({', '.join(compress(self.names, self.kept))}), but max_terms is {max_terms}. "
                "Raise max_terms, or keep fewer terms."
            )
        free = self.free[:, None], self.free
        return Space(self.needs[free], clashes[free], min(room, len(self.free)))

    def find(self, text: str) -> list[int]:
        """The places among `terms` of one term, or of those of a formula's right side."""
        if text in self._places:
            return [self._places[text]]
        terms = []
        with suppress(ICError):
            terms = [term for term in self._read(text) if term]
        return self._locate(terms or [(text,)])

    def held(self, models: Array) -> Array:
        """Which of all the `terms` each model holds."""
        held = np.ones((len(models), len(self.terms)), dtype=models.dtype)
        held[:, self.free] = models
        return held

    def columns(self, held: Array) -> list[int]:
        """The design's columns of the model that holds these of the `terms`."""
        terms = compress(self.terms[: self.main_count], held)
        own = [column for term in terms for column in term.columns]
        return sorted([*(self.intercept.columns if self.intercept else ()), *own])

    def formula(self, held: Iterable[bool]) -> str:
        """The name of the model that holds these of the `terms`."""
        parts = ["0"] * self.writes_zero + list(compress(self._written, held))
        return join_bars(f"{self.response} ~ {' + '.join(parts) or self.no_terms}", self.bars)

    def parse(self, names: Sequence[Any], space: Space) -> Array:
        """The models with these names, whose terms may come in any order."""
        held = np.zeros((len(names), len(self.terms)), dtype=bool)
        for row, name in enumerate(names):
            try:
                held[row, self._named_terms(str(name))] = True
            except ICError as error:
                raise UnknownNameError(f"No model is named {name!r}. {error}") from None
        models = held[:, self.free]
        admitted = space.admits(models) & held[:, self.kept].all(axis=1)
        if not admitted.all():
            name = names[int(admitted.argmin())]
            raise UnknownNameError(
                f"{name!r} is not among the models searched: it lacks a margin, a lower "
                "power or a kept term, or breaks exclude= or max_terms=. See .table.index."
            )
        return models

    def _prepared(
        self, adapter: Adapter, held: Array, start: Array | None
    ) -> tuple[Adapter, Array]:
        """The adapter that refits a model, and the terms that the model's design needs."""
        adapter = adapter if start is None else adapter.starting_at(start)
        if self.second is None:
            return adapter, held
        lacking = compress(self.terms[self.main_count :], ~held[self.main_count :])
        dropped = {column - self.width for term in lacking for column in term.columns}
        columns = sorted(set(range(len(self.second.design.names))) - dropped)
        adapter = adapter.with_parts(self.columns(held), columns)
        held, others = np.split(held, [self.main_count])
        return adapter, held | others if self.second.is_shared else held

    def _locate(self, terms: Iterable[tuple[str, ...]]) -> list[int]:
        """The places of terms, however they are spaced or their factors ordered."""
        places = []
        for name, factors in ((":".join(term), term) for term in terms if term):
            is_level = name in ("1", self.no_terms, self.intercept and self.intercept.name)
            if is_level and name not in self._written:
                continue
            if (place := self._places.get(name, self._places.get(term_key(factors)))) is None:
                close = difflib.get_close_matches(name, self.names, n=1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                raise UnknownNameError(f"Unknown term {name!r}.{hint} The terms are {self.names}.")
            places.append(place)
        return places

    def _add_terms(self, second: SecondPart) -> None:
        terms = self.terms if second.is_shared else [t for t in second.design.terms if t.factors]
        needs = self.needs if second.is_shared else needs_matrix(terms)
        self.needs = block_diag(self.needs, needs).astype(bool)
        for term in list(terms):
            name = f"{second.label}({term.name})"
            columns = tuple(column + self.width for column in term.columns)
            self._written[name] = len(self.terms)
            self.terms.append(Term(name, frozenset([name]), columns))
            self.names.append(name)

    def _named_terms(self, name: str) -> list[int]:
        start = f"{self.response} ~ " + "0 + " * self.writes_zero
        if name.startswith(start):  # probably as `formula` writes it
            places = [self._written.get(piece, -1) for piece in name[len(start) :].split(" + ")]
            if -1 not in places:
                return places
        left, right = split_sides(name)
        if canonical(left) != canonical(self.response):
            raise UnknownNameError(f"Names are formulas, such as {self.formula([True])!r}.")
        terms, bars = self._read(right), parse(right, self.engine).bars if self.has_formula else ()
        if bars and {bar.key for bar in bars} != {bar.key for bar in self.bars}:
            raise UnknownNameError("Every model keeps the full formula's random effects.")
        if self.has_formula and (() in terms) == self.writes_zero:
            raise UnknownNameError("Every model keeps the full formula's intercept, or none.")
        return self._locate(terms)

    def _read(self, text: str) -> Sequence[tuple[str, ...]]:
        """The terms of a right-hand side, each as its factors."""
        if self.has_formula:
            return parse(text, self.engine).right
        return [(piece.strip(),) for piece in re.findall(r"(?:`[^`]*`|[^+])+", text)]

    @cached_property
    def _places(self) -> dict[Any, int]:
        by_factors = {term_key(term.factors): place for place, term in enumerate(self.terms)}
        return by_factors | self._written | {name: place for place, name in enumerate(self.names)}


def _quoted(name: str) -> str:
    """A column's name, in backticks if it could be taken for a part of a formula."""
    plain = name not in ("", "0", "1") and not re.search(r"[+~]|^\s|\s$", name)
    return name if plain else f"`{name}`"


def _distinct(terms: list[Term]) -> list[Term]:
    """Number the columns that share a name."""
    taken: dict[str, Term] = {}
    for term in terms:
        name, number = term.name, 1
        while name in taken:
            number += 1
            name = f"{term.name} #{number}"
        taken[name] = term if number == 1 else replace(term, name=name)
    return list(taken.values())


def _as_list(option: str, given: Any) -> list[Any]:
    if not isinstance(given, Iterable | None):
        raise ICError(f"{option}= takes a list of terms by name, not {given!r}.")
    return [] if given is None else [given] if isinstance(given, str) else list(given)


def _pairs(exclude: Any) -> list[list[Any]]:
    entries = _as_list("exclude", exclude)
    if isinstance(exclude, tuple) and all(isinstance(entry, str) for entry in entries):
        entries = [entries] if entries else []
    pairs = [_as_list("exclude", entry) for entry in entries]
    for pair in pairs:
        if len(pair) != 2 or pair[0] == pair[1]:
            raise ICError(
                "exclude= takes pairs of terms that must not meet, such as [('a', 'b')], not "
                f"{exclude!r}. To leave a term out of every model, drop it from the fit."
            )
    return pairs
