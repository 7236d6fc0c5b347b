"""The names under which a reader sees terms, coefficients and models."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from ..errors import ICError
from .syntax import canonical, has_bars, outline, split

TIMES = " \N{MULTIPLICATION SIGN} "
_VARIABLE = r"""(?P<name>[^\W\d][\w.]*|`[^`]*`|Q\((?:'[^']*'|"[^"]*")\))"""
_FORMS = {
    _VARIABLE: "{}",
    rf"(?:C|I)\(\s*{_VARIABLE}\s*(,.*)?\)": "{}",
    rf"I\(\s*{_VARIABLE}\s*\*\*\s*2\s*\)": "{}\N{SUPERSCRIPT TWO}",
    rf"I\(\s*{_VARIABLE}\s*\*\*\s*3\s*\)": "{}\N{SUPERSCRIPT THREE}",
    rf"(?:np\.|numpy\.)?(?P<function>\w+)\(\s*{_VARIABLE}\s*\)": "{function}({})",
}
"""The expressions that take their label from that of their variable."""
_LEVEL = re.compile(r"(.+?)\[(?:T\.)?(.*)\]", re.DOTALL)
_EQUATION = re.compile(r"([^:\[(]+): (.+)")
_AFFIXES = {
    r"inflate_(?P<term>.+)": "inflate({term})",
    r"zm_(?P<term>.+)": "zero({term})",
    r"(?P<term>.+)\.L(?P<lag>\d+)": "{term}, lag {lag}",
    r"L(?P<lag>\d+)\.(?P<term>.+)": "{term}, lag {lag}",
}
"""How statsmodels names the coefficients of a second part, and of lags."""
_SUFFIX = re.compile(r"( \[.*\])?( #\d+)?$")  # what tells equal formulas apart


class ShortNames(NamedTuple):
    """Models' names without what all of them share, which is the `response` and the `common`."""

    names: list[str]
    response: str | None = None
    common: Sequence[str] = ()


class Labels:
    """The user's ``labels=``. One dict serves every table and plot, so a key may go unused."""

    def __init__(self, given: Any = None) -> None:
        if not (given is None or isinstance(given, Mapping | pd.Series)):
            raise ICError(f"labels= takes a dict such as {{'wt': 'Weight'}}, not {given!r}.")
        self.given = {} if given is None else {str(key): text for key, text in given.items()}
        for key, text in self.given.items():
            if not isinstance(text, str):
                raise ICError(f"labels= gives {key!r} the label {text!r}. Each must be a string.")

    def headers(self, terms: Iterable[object]) -> dict[str, str]:
        """The labels that may rename a header: a variable called "weight" keeps its own."""
        words = {word for term in terms for word in (str(term), *re.findall(r"\w+", str(term)))}
        return {key: text for key, text in self.given.items() if key not in words}

    def term(self, name: object) -> str:
        """A term or coefficient. A variable's label also serves its levels, powers and products."""
        name = str(name)
        if name in self.given or not self.given:
            return self.given.get(name, name)
        if equation := _EQUATION.fullmatch(name):
            return ": ".join(self.terms(equation.groups()))
        for pattern, form in _AFFIXES.items():
            found = re.fullmatch(pattern, name)
            if found and (label := self.term(found["term"])) != found["term"]:
                return form.format_map(found.groupdict() | {"term": label})
        factors = _split(name, ":")
        labelled = list(map(self._factor, factors))
        return name if labelled == factors else TIMES.join(labelled)

    def terms(self, names: Iterable[Any]) -> list[str]:
        """`term` for each."""
        return list(map(self.term, names))

    def model(self, name: object) -> str:
        """A model by its own label, or else its formula with those of its terms."""
        name = str(name)
        if name in self.given or not self.given or (formula := _Formula.of(name)) is None:
            return self.given.get(name, name)
        return f"{self.term(formula.response)} ~ {self._sum(formula.terms)}{formula.suffix}"

    def models(self, names: Iterable[Any], kept: Sequence[str] = ()) -> ShortNames:
        """Formulas lose the response and the random effects that all have, and any `kept` terms."""
        names = list(map(str, names))
        formulas = [formula for formula in map(_Formula.of, names) if formula]
        if len(formulas) < len(names) or len({formula.response for formula in formulas}) != 1:
            return ShortNames(list(map(self.model, names)))
        shared = set.intersection(*(set(formula.terms) for formula in formulas))
        common = [t for t in formulas[0].terms if t in shared and (t in kept or has_bars(t))]
        empty = "No other terms" if common else "Intercept only"
        short = []
        for name, (_, terms, suffix) in zip(names, formulas, strict=True):
            own = [term for term in terms if term not in common]
            text = self.given.get(empty, empty) if own in ([], ["1"]) else self._sum(own)
            short.append(self.given.get(name, text + suffix))
        return ShortNames(short, self.term(formulas[0].response), list(map(self._summand, common)))

    def say_only_terms(self, names: Iterable[Any]) -> bool:
        """Whether these are unlabelled formulas that differ in nothing but their fixed terms."""
        rests = set()
        for name in map(str, names):
            if name in self.given or (formula := _Formula.of(name)) is None:
                return False
            rests.add((formula.response, formula.suffix, *sorted(filter(has_bars, formula.terms))))
        return len(rests) == 1

    def _sum(self, terms: Iterable[str]) -> str:
        return " + ".join(map(self._summand, terms))

    def _summand(self, text: str) -> str:
        if text in self.given or not self.given:
            return self.given.get(text, text)
        if text.startswith("(") and outline(text).endswith(")") and len(_split(text, " ")) == 1:
            return f"({self._summand(text[1:-1])})"
        for operator in ("||", "|", "+", "-", "*", "/"):
            if len(parts := _split(text, operator)) > 1:
                labelled = list(map(self._summand, parts))
                return text if labelled == parts else f" {operator} ".join(labelled).strip()
        return self.term(text)

    def _factor(self, code: str) -> str:
        if code in self.given:
            return self.given[code]
        for pattern, form in _FORMS.items():
            found = re.fullmatch(pattern, code)
            if found and (name := canonical(found["name"])) in self.given:
                return form.format(self.given[name], **found.groupdict())
        if (level := _LEVEL.fullmatch(code)) and (factor := self._factor(level[1])) != level[1]:
            label = self.given.get(level[2], level[2])
            return factor if level[2] == "True" else f"{factor}: {label}"
        return code


class _Formula(NamedTuple):
    response: str
    terms: list[str]
    suffix: str

    @classmethod
    def of(cls, name: str) -> _Formula | None:
        suffix = _SUFFIX.search(name)[0]  # type: ignore[index]
        sides = _split(name.removesuffix(suffix), "~")
        return cls(sides[0], _split(sides[1], "+"), suffix) if len(sides) == 2 else None


def _split(text: str, operator: str) -> list[str]:
    return [piece for _, piece in split(text, operator)]
