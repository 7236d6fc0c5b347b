"""The text of formulas: its operators, its bars, its terms in either engine, and its dots."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import patsy

from .._compat import formulaic_terms
from ..errors import ICError
from .r_syntax import python_spelling

QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`""")
_BAR = re.compile(r"\((?P<effects>[^|]*)(?P<bars>\|\|?)(?P<groups>[^|]*)\)")
_FACTOR = re.compile(r"[^\W\d][\w.]*( +_+)?")
Factors = tuple[str, ...]
"""One term, as the code of the factors that it multiplies. The intercept has none."""

DOT = re.compile(r"(?<![\w.)\]])\.(?![\w.])")
LONGEST_SUM = 100
"""patsy recurses once for each term of a sum, so a longer one is written in bracketed parts."""


def unquoted(text: str) -> str:
    """`text` with underscores over its strings and backticks."""
    return QUOTED.sub(lambda match: "_" * len(match[0]), text)


@lru_cache(maxsize=1024)
def outline(text: str) -> str:
    """`text` with underscores over all that is Python, so that only formula operators show."""
    marks, depth, last = [], 0, " "
    for letter in unquoted(text):
        opens = letter in "[{" or (letter == "(" and (depth > 0 or last.isalnum() or last == "_"))
        depth += opens
        marks.append("_" if depth else letter)
        depth -= depth > 0 and letter in ")]}"
        last = last if letter.isspace() else marks[-1]
    return "".join(marks)


def split(text: str, *operators: str) -> list[tuple[str, str]]:
    """The pieces between the `operators` outside all brackets, each with the one before it."""
    pieces, depth, start, before = [], 0, 0, operators[0]
    for found in re.finditer("|".join(map(re.escape, ("(", ")", *operators))), outline(text)):
        depth += (found[0] == "(") - (found[0] == ")")
        if found[0] in operators and not depth:
            pieces.append((before, text[start : found.start()].strip()))
            start, before = found.end(), found[0]
    return [*pieces, (before, text[start:].strip())]


def summands(side: str) -> list[tuple[str, str]]:
    """The sign and the text of each summand. Only the last can be empty."""
    *pieces, last = split(side, "+", "-")
    return [*(piece for piece in pieces if piece[1]), last]


# Random effects, written with bars: y ~ x + (1 | site)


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
    pieces = split(summand[slice(*match.span("groups"))], ":", "/")
    if not all(_FACTOR.fullmatch(outline(code)) for _, code in pieces):
        reason = "after the bar comes a variable, or several joined by : or /"
        raise _malformed(formula, summand, reason)
    codes = [code for _, code in pieces]
    ends = [place for place, (operator, _) in enumerate(pieces) if operator == "/"] + [len(codes)]
    return [Bar(effects, (*dict.fromkeys(codes[:end]),), match["bars"] == "|") for end in ends]


def _malformed(formula: str, part: str, reason: str) -> ICError:
    return ICError(
        f"The random effect {part.strip()!r} in {formula!r} is malformed: {reason}. Write it as "
        "in 'y ~ x + (1 | site)', '(x | site)' or '(1 | site/plot)'."
    )


# Terms


class Parsed(NamedTuple):
    """The terms on each side of a formula, and its random effects, such as ``"(1 | site)"``."""

    left: tuple[Factors, ...]
    right: tuple[Factors, ...]
    bars: tuple[Bar, ...] = ()
    bar_terms: tuple[Factors, ...] = ()

    @property
    def factors(self) -> list[str]:
        """The code of every factor, once."""
        terms = self.left + self.right + self.bar_terms
        return list(dict.fromkeys(code for term in terms for code in term))


@lru_cache(maxsize=1024)
def parse(formula: str, engine: str) -> Parsed:
    """Expand a formula into terms. One without ``~`` is a right-hand side."""
    fixed, bars = split_bars(formula)
    left, right = split_sides(fixed)
    try:
        response = tuple(filter(None, _terms(left, engine))) if left else ()
        inner = [term for bar in bars for term in (*_sum(bar.effects, engine), bar.groups)]
        return Parsed(response, _sum(right, engine), tuple(bars), tuple(inner))
    except Exception as error:  # each engine has errors of its own
        hint = python_spelling(unquoted(formula))
        raise ICError(f"The formula {formula!r} cannot be read: {hint or error}") from error


def factors_of(formulas: Iterable[str], engine: str) -> list[str]:
    """The code of every factor of these formulas, once."""
    return list(dict.fromkeys(code for f in formulas for code in parse(f, engine).factors))


def write(left: str, right: Sequence[Factors], bars: Sequence[Bar] = ()) -> str:
    """The formula of these terms, in a form that both engines can read however long it is."""
    fixed = ["0"] * (() not in right) + [_join([":".join(term) for term in right if term])]
    return join_bars(f"{left} ~ {' + '.join(filter(None, fixed)) or '1'}", bars)


def readable(formula: str, engine: str) -> str:
    """The formula itself, unless it is too long for the engines as it is written."""
    if formula.count("+") < 2 * LONGEST_SUM:
        return formula
    parsed = parse(formula, engine)
    return write(split_sides(formula)[0], parsed.right, parsed.bars)


def split_sides(formula: str) -> tuple[str, str]:
    """The text before and after the ``~``."""
    tilde = outline(formula).find("~")
    return formula[: max(tilde, 0)].strip(), formula[tilde + 1 :].strip()


def _join(terms: Sequence[str]) -> str:
    if len(terms) <= 2 * LONGEST_SUM:
        return " + ".join(terms)
    starts = range(0, len(terms), LONGEST_SUM)
    return _join([f"({' + '.join(terms[start : start + LONGEST_SUM])})" for start in starts])


def _sum(side: str, engine: str) -> tuple[Factors, ...]:
    """Summands are parsed apart if they can be: once for many formulas, and with no recursion."""
    terms: dict[frozenset[str], Factors] = {}
    intercept = True
    with suppress(Exception):  # then the engine reads the whole, or says what is wrong with it
        for sign, text in summands(side):
            if text in ("0", "1"):
                intercept = (sign == "+") == (text == "1")
                continue
            if not text or re.search(r"(?<![\w.])[01](?![\w.])", outline(text)):
                break
            for term in filter(None, _terms(text, engine)):
                if sign == "+":
                    terms.setdefault(term_key(term), term)
                else:
                    terms.pop(term_key(term), None)
        else:
            return ((),) * intercept + tuple(terms.values())
    return _terms(side, engine)


@lru_cache(maxsize=4096)
def _terms(side: str, engine: str) -> tuple[Factors, ...]:
    if engine == "patsy":
        terms = patsy.ModelDesc.from_formula(side).rhs_termlist
    else:
        terms = formulaic_terms(side)
    return tuple(map(term_factors, terms))


# Dots


def has_dot(text: str) -> bool:
    """Whether a formula, or one side of it, holds a dot that stands for terms."""
    return DOT.search(unquoted(text)) is not None


def is_update(formula: str, with_data: bool = False) -> bool:
    """Whether a formula needs another one. With data, ``y ~ .`` does not: see `expand_columns`."""
    left, right = split_sides(formula)
    return not left or has_dot(left) or (has_dot(right) and not with_data)


def expand_update(update: str, base: str, engine: str) -> str:
    """Write out an update such as ``". ~ . - x"``, where each dot is that side of `base`."""
    left, right = split_sides(update)
    left = _fill(left or ".", split_sides(base)[0])
    return _expand(left, right, parse(base, engine), engine, repr(base))


def expand_columns(formula: str, columns: Sequence[str], used: Collection[str], engine: str) -> str:
    """Write out ``"y ~ ."``: every column but the response, grouping factors and those `used`."""
    (left, right), bars = split_sides(formula), split_bars(formula)[1]
    codes = [*factors_of([left], engine), *(code for bar in bars for code in bar.groups)]
    taken = {*used, *variables_of(codes)}
    terms = [(quote(name),) for name in columns if name not in taken]
    return _expand(left, right, Parsed((), ((), *terms)), engine, "the data", columns)


def quote(name: str) -> str:
    """A column's name as a factor."""
    plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
    return name if plain else f"Q({name!r})"


def _expand(
    left: str, right: str, dot: Parsed, engine: str, source: str, others: Iterable[str] = ()
) -> str:
    """Put the terms of `dot` for each dot. Only its factors and the `others` can be removed."""
    if not has_dot(right):
        return f"{left} ~ {right}"
    fixed, bars = split_bars(f"~ {right}", dot.bars)
    terms = _join([":".join(term) for term in dot.right if term])
    start = "1" if () in dot.right else "0"
    # The engines forget a 0 that stands in brackets, so the intercept goes in front.
    filled = f"{start} + {_fill(fixed[1:], f'({terms})' if terms else start)}"
    new = parse(filled, engine)
    signs = zip(filled, outline(filled), strict=True)
    mentioned = parse("".join("+" if mark == "-" else letter for letter, mark in signs), engine)
    known = term_key(dot.factors + new.factors) | {*others}
    if absent := [code for code in mentioned.factors if canonical(code) not in known]:
        raise ICError(f"{right!r} removes {absent[0]!r}, which is not in {source}. Check its name.")
    return write(left, new.right, bars)


def _fill(text: str, value: str) -> str:
    for match in reversed(list(DOT.finditer(unquoted(text)))):
        text = text[: match.start()] + value + text[match.end() :]
    return text


# The Python code of a factor


@lru_cache(maxsize=4096)
def expression(code: str) -> ast.expr | None:
    """A factor as Python, with ``Q("...")`` for backticks. None if it is not Python."""
    plain = QUOTED.sub(lambda q: f"Q({q[0][1:-1]!r})" if q[0][0] == "`" else q[0], code)
    try:
        return ast.parse(plain.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None


@lru_cache(maxsize=4096)
def variables(code: str) -> tuple[str, ...]:
    """The names whose values a factor reads, quoted ones included, but not those that it calls."""
    if (tree := expression(code)) is None:
        return (code,)
    names, called = [], set()
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                names.append(name)
            case ast.Name(id=name) if node not in called:
                names.append(name)
        called.add(getattr(node, "func", None))
    return tuple(dict.fromkeys(names))


def variables_of(factors: Iterable[str]) -> list[str]:
    """The `variables` of all these factors, once."""
    return list(dict.fromkeys(name for code in factors for name in variables(code)))


def numeric_factors(factors: Iterable[str], label: str) -> frozenset[str]:
    """Those of a term that are plain numbers, by the `label` of one of its columns.

    A level, or the number of a basis function, follows in brackets; a contrast after a dot.
    """
    return frozenset(x for x in factors if not re.search(rf"(^|:){re.escape(x)}[\[.]", label))


@lru_cache(maxsize=4096)
def functions(code: str) -> tuple[str, ...]:
    """The bare names that a factor calls."""
    calls = (getattr(node, "func", None) for node in ast.walk(expression(code) or ast.Pass()))
    return tuple(dict.fromkeys(call.id for call in calls if isinstance(call, ast.Name)))


def term_key(factors: Iterable[str]) -> frozenset[str]:
    """What identifies a term, however its factors are ordered, spaced or quoted."""
    return frozenset(map(canonical, factors))


@lru_cache(maxsize=4096)
def canonical(code: str) -> str:
    """A factor's code without the spacing and quotes in which the engines differ."""
    match expression(code):
        case None:  # a column's name need not be Python
            return code
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
            return name
        case tree:
            return ast.unparse(tree)


def term_factors(term: Any) -> Factors:
    """The code of the factors of a patsy or formulaic term."""
    return tuple([code for code in map(factor_code, term.factors) if code != "1"])


def factor_code(factor: Any) -> str:
    """A patsy or formulaic factor, as it is written in a formula of that engine."""
    if isinstance(factor, patsy.EvalFactor):
        return str(factor.code)
    code, kind = str(factor.expr), factor.eval_method.value
    if kind == "lookup":
        return code if code.isidentifier() and not keyword.iskeyword(code) else f"`{code}`"
    is_call = re.fullmatch(r"[A-Za-z_][\w.]*", outline(code))
    return code if kind == "literal" or is_call else f"{{{code}}}"
