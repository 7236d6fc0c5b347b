"""Random effects in a formula, written with bars: ``y ~ x + (1 | site)``."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ..errors import ICError
from .outline import outline, summands

_BAR = re.compile(r"\((?P<effects>[^|]*)(?P<bars>\|\|?)(?P<groups>[^|]*)\)")
_FACTOR = re.compile(r"[^\W\d][\w.]*( +_+)?")


class Bar(NamedTuple):
    """The random effects of one grouping factor.

    Attributes
    ----------
    effects : str
        The right side of a formula. It has an intercept unless it removes it.
    groups : tuple of str
        The code of the variables whose combinations are the groups.
    correlated : bool
        False for ``||``.
    """

    effects: str
    groups: tuple[str, ...]
    correlated: bool = True

    @property
    def text(self) -> str:
        """The bar as it is written in a formula."""
        return f"({self.effects} {'|' if self.correlated else '||'} {':'.join(self.groups)})"

    @property
    def key(self) -> tuple[frozenset[str], frozenset[str], bool]:
        """What ``(1 + x | a:b)`` and ``(x|b:a)`` have in common."""
        parts = {sign + "".join(text.split()) for sign, text in summands(self.effects)}
        parts = {"+0" if part == "-1" else part for part in parts} - {"+1"}
        return frozenset(parts), frozenset(self.groups), self.correlated


def has_bars(formula: str) -> bool:
    """Whether a formula has a bar outside its Python code, well formed or not."""
    return "|" in formula and "|" in outline(formula)


def split_bars(formula: str, inherited: Sequence[Bar] = ()) -> tuple[str, list[Bar]]:
    """The formula without its bars, and the bars, with ``(1 | a/b)`` written out as two.

    Those of the formula are added to the `inherited` ones, or removed from them by a minus sign.
    """
    if not has_bars(formula):
        return formula, list(inherited)
    start = outline(formula).find("~") + 1
    if "|" in outline(formula)[:start]:
        raise _malformed(formula, formula[: start - 1], "a bar belongs to the right of the ~")
    bars, fixed = {bar.key: bar for bar in inherited}, ""
    for sign, summand in summands(formula[start:]):
        if not has_bars(summand):
            fixed += f" {sign} {summand}"
            continue
        for bar in _read(summand, formula):
            if sign == "+":
                bars.setdefault(bar.key, bar)
            elif bars.pop(bar.key, None) is None:
                raise ICError(f"{formula!r} removes {bar.text}, which is not in the model.")
    right = fixed.removeprefix(" +") if fixed.startswith(" +") else f" 1{fixed}"
    return (formula[:start] + right).strip(), list(bars.values())


def join_bars(fixed: str, bars: Sequence[Bar]) -> str:
    """The inverse of `split_bars`."""
    return " + ".join([fixed, *(bar.text for bar in bars)])


def _read(summand: str, formula: str) -> list[Bar]:
    marks = outline(summand)
    match = _BAR.fullmatch(marks)
    depths = list(accumulate((mark == "(") - (mark == ")") for mark in marks))
    if not match or min(depths[:-1]) < 1 or depths[-1]:
        raise _malformed(formula, summand, "each bar needs brackets of its own, joined by + or -")
    effects = summand[slice(*match.span("effects"))].strip()
    if not effects:
        raise _malformed(formula, summand, "it has no effect before the bar")
    bars, groups = [], []
    for piece in re.finditer(r"([^:/]*)([:/]|$)", match["groups"]):
        if not _FACTOR.fullmatch(piece[1].strip()):
            reason = "after the bar comes a variable, or several joined by : or /"
            raise _malformed(formula, summand, reason)
        groups.append(summand[match.start("groups") :][slice(*piece.span(1))].strip())
        if piece[2] != ":":
            bars.append(Bar(effects, tuple(dict.fromkeys(groups)), match["bars"] == "|"))
        if not piece[2]:
            break
    return bars


def _malformed(formula: str, part: str, reason: str) -> ICError:
    return ICError(
        f"The random effect {part.strip()!r} in {formula!r} is malformed: {reason}. Write it as "
        "in 'y ~ x + (1 | site)', '(x | site)' or '(1 | site/plot)'."
    )
