"""The text of formulas: parse it in either engine, write it, and expand updates."""

from __future__ import annotations

import ast
import functools
import keyword
import re
from typing import Any, NamedTuple

import patsy

from ..errors import ICError

Factors = tuple[str, ...]
"""One term, as the code of the factors that it multiplies. The intercept has none."""

QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`""")
DOT = re.compile(r"(?<![\w.)\]])\.(?![\w.])")
PLAIN_SUM = re.compile(r"\s*[A-Za-z_][\w.:*\s]*(\+\s*[A-Za-z_][\w.:*\s]*)*")


class Parsed(NamedTuple):
    """The terms on each side of a formula."""

    left: tuple[Factors, ...]
    right: tuple[Factors, ...]

    @property
    def factors(self) -> list[str]:
        """The code of every factor, once."""
        return list(dict.fromkeys(code for term in self.left + self.right for code in term))


def parse(formula: str, engine: str) -> Parsed:
    """Expand a formula into terms. One without ``~`` is a right-hand side."""
    left, right = split_sides(formula)
    try:
        response = tuple(filter(None, _terms(left, engine))) if left else ()
        if not PLAIN_SUM.fullmatch(outline := _outline(right)):
            return Parsed(response, _terms(right, engine))
        # The summands of a plain sum can be parsed apart, and so only once for many formulas.
        cuts = [-1, *(match.start() for match in re.finditer(r"\+", outline)), len(right)]
        parts = [right[cuts[i] + 1 : cuts[i + 1]].strip() for i in range(len(cuts) - 1)]
        terms: dict[frozenset[str], Factors] = {}
        for term in (term for part in parts for term in _terms(part, engine)):
            terms.setdefault(frozenset(term), term)
        return Parsed(response, tuple(terms.values()))
    except Exception as error:  # each engine has errors of its own
        raise ICError(f"The formula {formula!r} cannot be read: {error}") from error


def split_sides(formula: str) -> tuple[str, str]:
    """The text before and after the ``~``."""
    tilde = _outline(formula).find("~")
    return formula[: max(tilde, 0)].strip(), formula[tilde + 1 :].strip()


def is_update(formula: str) -> bool:
    """Whether a formula needs another one, to stand for its dots or its absent response."""
    return not split_sides(formula)[0] or DOT.search(_unquoted(formula)) is not None


def expand_update(update: str, base: str, engine: str) -> str:
    """Write out an update such as ``". ~ . - x"``, where each dot is that side of `base`."""
    (left, right), old = split_sides(update), parse(base, engine)
    left = _fill(left or ".", split_sides(base)[0])
    if not DOT.search(_unquoted(right)):
        return f"{left} ~ {right}"
    terms = " + ".join(":".join(term) for term in old.right if term)
    start = "1" if () in old.right else "0"
    # The engines forget a 0 that stands in brackets, so the intercept goes in front.
    right = f"{start} + {_fill(right, f'({terms})')}" if terms else _fill(right, start)
    new = parse(right, engine)
    signs = zip(right, _outline(right), strict=True)
    mentioned = parse("".join("+" if mark == "-" else letter for letter, mark in signs), engine)
    known = {*map(canonical, old.factors + new.factors)}
    if absent := [code for code in mentioned.factors if canonical(code) not in known]:
        raise ICError(
            f"{update!r} removes {absent[0]!r}, which is not in {base!r}. Check its name."
        )
    written = [":".join(term) for term in new.right if term]
    if () not in new.right:
        written.insert(0, "0")
    return f"{left} ~ {' + '.join(written) or '1'}"


@functools.lru_cache(maxsize=1024)
def variables(code: str) -> tuple[str, ...]:
    """The names that a factor looks up, those in ``Q("...")`` and backticks included."""
    names = re.findall(r"`([^`]*)`", code)
    try:
        tree = ast.parse(re.sub(r"`[^`]*`", "0", code), mode="eval")
    except SyntaxError:
        return (code,)
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                names.append(name)
            case ast.Name(id=name):
                names.append(name)
    return tuple(dict.fromkeys(names))


def canonical(code: str) -> str:
    """A factor's code without the spacing and quotes in which the engines differ."""
    if quoted := re.fullmatch(r"""`([^`]*)`|Q\(["']([^"']*)["']\)""", code):
        return quoted[1] or quoted[2]
    try:
        return ast.unparse(ast.parse(code, mode="eval"))
    except (SyntaxError, ValueError):  # a column's name need not be Python
        return code


def factor_code(factor: Any) -> str:
    """A patsy or formulaic factor, as it is written in a formula of that engine."""
    if isinstance(factor, patsy.EvalFactor):
        return str(factor.code)
    code, kind = str(factor.expr), factor.eval_method.value
    if kind == "lookup":
        return code if code.isidentifier() and not keyword.iskeyword(code) else f"`{code}`"
    is_call = re.fullmatch(r"[A-Za-z_][\w.]*", _outline(code))
    return code if kind == "literal" or is_call else f"{{{code}}}"


@functools.lru_cache(maxsize=1024)
def _terms(side: str, engine: str) -> tuple[Factors, ...]:
    if engine == "patsy":
        terms = patsy.ModelDesc.from_formula(side).rhs_termlist
    else:
        import formulaic

        terms = formulaic.Formula(side, _ordering="none")
    codes = [map(factor_code, term.factors) for term in terms]
    return tuple(tuple(code for code in term if code != "1") for term in codes)


def _fill(text: str, value: str) -> str:
    for match in reversed(list(DOT.finditer(_unquoted(text)))):
        text = text[: match.start()] + value + text[match.end() :]
    return text


def _unquoted(text: str) -> str:
    return QUOTED.sub(lambda match: "_" * len(match[0]), text)


@functools.lru_cache(maxsize=1024)
def _outline(text: str) -> str:
    """`text` with underscores over all that is Python, so that only formula operators show."""
    marks, depth, last = [], 0, " "
    for letter in _unquoted(text):
        opens = letter in "[{" or (letter == "(" and (depth > 0 or last.isalnum() or last == "_"))
        depth += opens
        marks.append("_" if depth else letter)
        depth -= depth > 0 and letter in ")]}"
        last = last if letter.isspace() else marks[-1]
    return "".join(marks)
