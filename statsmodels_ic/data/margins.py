"""Which terms need which: an interaction needs its margins, and a power its lower powers."""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from ..numerics import Array
from .formula import Design, Term
from .syntax import expression, numeric_factors, variables_of

SAME_VARIABLE = {"I", "C", "center", "standardize", "scale"}
POWERS = {"power", "pow", "float_power"}


def needs_matrix(
    terms: Sequence[Term], *designs: Design, constants: Mapping[str, float] | None = None
) -> Array:
    """Entry (i, j) says whether term i needs term j: whether j divides i, as a monomial.

    ``h`` and ``C(h)`` are one variable, unless both are terms and the `designs` show that ``h`` is
    a number. A name among the `constants` counts as its value.
    """
    labelled = (
        (t.factors, own.names[t.columns[0]]) for own in designs for t in own.terms if t.columns
    )
    numbers = {name for pair in labelled for name in variables_of(numeric_factors(*pair))}
    alone = {code for term in terms if len(term.factors) == 1 for code in term.factors}
    for is_levels in (True, False):
        written = (_monomial(code, ()) for code in alone if code.startswith("C(") == is_levels)
        numbers &= {name for powers in written if powers.total() == 1 for name in powers}

    def monomial(code: str) -> Counter[str]:
        powers = _monomial(code, tuple((constants or {}).items()))
        is_levels = code.startswith("C(") and numbers & powers.keys()
        return Counter(f"C({name})" for name in powers) if is_levels else powers

    monomials = [sum(map(monomial, term.factors), Counter()) for term in terms]
    needs = np.zeros((len(terms),) * 2, dtype=bool)
    for i, upper in enumerate(monomials):
        if upper.total() > 1:
            needs[i] = [lower.keys() <= upper.keys() and lower < upper for lower in monomials]
    return needs


@lru_cache(maxsize=4096)
def _monomial(code: str, constants: tuple[tuple[str, float], ...]) -> Counter[str]:
    """The variables that a factor multiplies, with their powers."""
    tree = expression(code)
    if tree and constants:
        tree = _WithValues(dict(constants)).visit(copy.deepcopy(tree))
    return (tree and _powers(tree)) or Counter([code])


class _WithValues(ast.NodeTransformer):
    def __init__(self, constants: Mapping[str, float]) -> None:
        self.constants = constants

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(self.constants[node.id]) if node.id in self.constants else node


def _powers(node: ast.expr) -> Counter[str]:
    match node:
        case ast.Constant(value=int() | float()):
            return Counter()
        case ast.BinOp(left, ast.Pow(), ast.Constant(value=power)) if _is_whole(power):
            return _raised(left, power)
        case ast.Set([inner]):  # formulaic's braces
            return _powers(inner)
        case ast.BinOp(left, ast.Mult(), right):
            return _powers(left) + _powers(right)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Div(), right) if _is_number(right):
            return _powers(left)
        case ast.BinOp(left, ast.Add() | ast.Sub(), right) if _is_number(left):
            return _powers(right)
        case ast.UnaryOp(ast.USub(), inner):
            return _powers(inner)
        case ast.Call(function, [first, *rest]):
            match _last_name(function), first, rest:
                case "Q", ast.Constant(value=str(name)), []:
                    return Counter([name])
                case "square", _, []:
                    return _raised(first, 2)
                case name, _, [ast.Constant(value=power)] if name in POWERS and _is_whole(power):
                    return _raised(first, power)
                case name, _, _ if name in SAME_VARIABLE:
                    return _powers(first)
    return Counter([ast.unparse(node)])


def _raised(node: ast.expr, power: object) -> Counter[str]:
    assert isinstance(power, int | float)
    return Counter({name: own * int(power) for name, own in _powers(node).items()})


def _last_name(node: ast.expr) -> str:
    return ast.unparse(node).rpartition(".")[2]


def _is_whole(power: object) -> bool:
    return isinstance(power, int | float) and power >= 1 and power % 1 == 0


def _is_number(node: ast.expr) -> bool:
    """Whether `node` is a constant, or a summary such as ``x.mean()``."""
    if isinstance(node, ast.Call):
        return _last_name(node.func) in ("mean", "median", "std", "min", "max")
    return not any(isinstance(part, ast.Name) for part in ast.walk(node))
