"""The headers of an exported table, as a journal prints them."""

from __future__ import annotations

from typing import NamedTuple


class Header(NamedTuple):
    """A header as plain text, and as LaTeX if it holds mathematics."""

    text: str
    latex: str | None = None


CRITERION_HEADERS = {"aicc": "AICc", "qaicc": "QAICc", "bic_laplace": "Laplace BIC"}
"""Any other criterion is written in capitals."""

_R2 = "R\N{SUPERSCRIPT TWO}"
HEADERS = {
    **{name: Header(name.upper()) for name in ("aic", "bic", "hqic", "qaic", "qbic", "cv")},
    **{name: Header(text) for name, text in CRITERION_HEADERS.items()},
    **{name: Header(name, f"${name}$") for name in ("k", "n", "z")},
    "llf": Header("log L", r"$\log L$"),
    "cum_weight": Header("cumulative weight"),
    "cv_se": Header("SE of \N{GREEK CAPITAL LETTER DELTA}", r"SE of $\Delta$"),
    "log_bf": Header("log BF"),
    "r2": Header(_R2, "$R^2$"),
    "r2_nagelkerke": Header(f"{_R2} (N)", r"$R^2_{\mathrm{N}}$"),
    "r2_marginal": Header(f"{_R2} (m)", r"$R^2_{\mathrm{m}}$"),
    "r2_conditional": Header(f"{_R2} (c)", r"$R^2_{\mathrm{c}}$"),
    "coef": Header("estimate"),
    "std err": Header("SE"),
    "P>|z|": Header("p", "$p$"),
    "P(> 0)": Header("P(> 0)", "$P({>}\\,0)$"),
}


def delta_header(criterion: str) -> Header:
    """That of the differences in a criterion."""
    name = HEADERS[criterion].text
    name = " " * (" " in name) + name
    return Header(f"\N{GREEK CAPITAL LETTER DELTA}{name}", rf"$\Delta${name}")
