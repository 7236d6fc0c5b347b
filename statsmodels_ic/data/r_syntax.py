"""R's formula syntax, which Python refuses or reads as something else, and its Python spelling."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection

POWER = "in Python ^ is not a power. Write I(x**2) for a square, and (a + b)**2 for interactions."
BAR = (
    "in Python | is a bitwise or. Write a random effect as a term of its own, + (1 | group), and "
    "fit it with compare(..., data=) or GLMM.from_formula. Write fixed effects as C(group), and a "
    "logical or as I(a | b)."
)
FUNCTIONS = {
    "offset": "Pass offset= to the model, or exposure= for the log of a column.",
    "cbind": "Write the response as successes + failures, with a binomial family.",
    "poly": "Write x + I(x**2) + I(x**3), or use bs(x, df=3).",
    "Surv": "Write the time as the response, and pass status= to smf.phreg.",
    "strata": "Pass strata= to smf.phreg.",
    "relevel": "Write C(x, Treatment('reference')).",
    "ifelse": "Write np.where(condition, a, b).",
    "scale": "Write standardize(x), or center(x).",
    "ns": "Write cr(x, df=4, constraints='center').",
    "as.numeric": "Write x.astype(float).",
    **dict.fromkeys(("factor", "as.factor"), "Write C(x)."),
    **{name: f"Write np.{name}(x)." for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")},
}


def r_function(text: str, defined: Collection[str] = ()) -> str | None:
    """What to write for a function of R's that `text` calls, and that is not `defined`."""
    for name in re.findall(r"(?<![\w.])([A-Za-z][\w.]*)\s*\(", text):
        if name in FUNCTIONS and name not in defined:
            return f"{name}() is R's. {FUNCTIONS[name]}"
    return None


def python_spelling(text: str) -> str | None:
    """What to write for the R operators in a formula that cannot be parsed."""
    if "%in%" in text:
        return "%in% is R's. Write a / b for b within a, or I(x.isin([...])) for membership."
    if re.search(r"\bas\.\w+\(", text):
        return r_function(text[text.index("as.") :])
    return POWER if "^" in text else BAR if "|" in text else None


def misread(factor: ast.expr | None) -> str | None:
    """Why Python would give a factor another value than R does, if it would."""
    if isinstance(factor, ast.BinOp) and isinstance(factor.op, ast.BitOr):
        return BAR
    for node in ast.walk(factor or ast.Pass()):
        match node:
            case ast.BinOp(ast.Compare(), ast.BitXor(), ast.Compare()):
                continue  # one of two conditions
            case ast.BinOp(op=ast.BitXor()):
                return POWER
    return None
