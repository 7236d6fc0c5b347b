"""A table of numbers, and its rounding for display."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any, Literal, NamedTuple

import pandas as pd

Style = Literal["count", "fixed", "share", "estimate", "term"]


class Header(NamedTuple):
    """A header as plain text, and as LaTeX if it holds mathematics."""

    text: str
    latex: str | None = None


_R2 = "R\N{SUPERSCRIPT TWO}"
HEADERS = {
    **{name: Header(name.upper()) for name in ("aic", "bic", "hqic", "qaic", "qbic", "cv")},
    **{name: Header(f"{name[:-1].upper()}c") for name in ("aicc", "qaicc")},
    "bic_laplace": Header("Laplace BIC"),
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
LABELLED_WORDS = """
    model term delta weight note summed stacking inclusion prior posterior probability
    Monte Carlo error Intercept only No other terms share of the models number c_hat ZellnerSiow
    time proportion relative risk rate odds hazard ratio means exp True False
"""
"""The words of the other headers and axes that ``labels=`` can rename."""


def delta_header(criterion: str) -> Header:
    """That of the differences in a criterion."""
    name = HEADERS[criterion].text
    name = " " * (" " in name) + name
    return Header(f"\N{GREEK CAPITAL LETTER DELTA}{name}", rf"$\Delta${name}")


class Cells(NamedTuple):
    """A table as text. The first column holds the rows' names, and then come any `terms`."""

    headers: list[Header]
    rows: list[list[str]]
    terms: int = 0

    @property
    def lines(self) -> list[list[str]]:
        """The headers, then the rows."""
        return [[header.text for header in self.headers], *self.rows]


@dataclass(frozen=True, eq=False)
class Table:
    """Named rows of numbers at full precision.

    Attributes
    ----------
    frame : DataFrame
        The index and its name make the first column. A ``note`` column holds text.
    styles : mapping
        How each column is rounded: see `format_number`. The default is ``"fixed"``.
    unweighed : collection
        The rows whose shares are truly zero. Elsewhere a zero is an underflow.
    names, exported_names : sequence, optional
        What the rows are called, in place of the index. An export leaves out a row called None.
    headers : mapping
        For an export, where `HEADERS` does not serve.
    labels : mapping
        The user's headers, for every format. A key is a column's name or its exported header.
    """

    frame: pd.DataFrame
    styles: Mapping[str, Style] = field(default_factory=dict)
    unweighed: Collection[Hashable] = ()
    names: Sequence[str] | None = None
    exported_names: Sequence[str | None] | None = None
    headers: Mapping[str, Header] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def notes(self) -> list[str]:
        """The note of each row, empty where there is none."""
        notes = self.frame.get("note", [""] * len(self.frame))
        return [one_line(note) if isinstance(note, str) else "" for note in notes]

    def cells(self, digits: int, marks: Mapping[str, str], exported: bool) -> Cells:
        """The table as it is printed, or as it is `exported`. `marks` has each note's mark."""
        frame, columns = self.frame, {}
        unweighed = [row in self.unweighed for row in frame.index]
        for name, values in zip(frame.columns, frame.to_numpy(dtype=object).T, strict=True):
            if name != "note":
                style = self.styles.get(name, "fixed")
                styles = ["fixed" if style == "share" and zero else style for zero in unweighed]
                columns[name] = list(map(format_number, values, styles, repeat(digits)))
        if any(self.notes):
            columns["note"] = [marks.get(note, "") for note in self.notes]
        headers = [self._header(name, exported) for name in (frame.index.name or "", *columns)]
        names = (exported and self.exported_names) or self.names or list(map(str, frame.index))
        rows = zip(names, *columns.values(), strict=True)
        shown = [[one_line(name), *rest] for name, *rest in rows if name is not None]
        return Cells(headers, shown, list(self.styles.values()).count("term"))

    def _header(self, name: Any, exported: bool) -> Header:
        plain = Header(one_line(name))
        journal = self.headers.get(name) or HEADERS.get(name, plain)
        label = self.labels.get(name, self.labels.get(journal.text))
        return Header(one_line(label)) if label is not None else journal if exported else plain


def one_line(text: object) -> str:
    """`text` with a space for each line break, tab or other control character."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", str(text))


def format_number(value: float | str, style: Style, digits: int) -> str:
    """Round `value` to `digits` decimals.

    A ``"count"`` drops trailing zeros. A ``"share"`` never reads as zero. An
    ``"estimate"`` has one decimal more, and keeps `digits` significant figures however small.
    A ``"term"`` keeps two figures, is blank where absent, and may be a mark.
    """
    if isinstance(value, str):
        return value
    if math.isnan(value):
        return "" if style == "term" else "-"
    if style == "count":
        return f"{value:.2f}".rstrip("0").rstrip(".")
    if style == "share" and value < 0.5 * 10**-digits:
        return f"<{10**-digits:.{digits}f}"
    if style == "term" and 0 < abs(value) < 10 ** (1 - digits):
        return f"{value:.1e}" if abs(value) < 1e-4 else f"{value:#.2g}".rstrip(".")
    if abs(value) >= 1e10 or (style == "estimate" and 0 < abs(value) < 1e-4):
        return f"{value:.{digits}e}"
    if style == "estimate":
        small = 0 < abs(value) < 0.01
        return f"{value:#.{max(digits, 1)}g}" if small else f"{value:.{digits + 1}f}"
    text = f"{value:.{digits}f}"
    return text if float(text) else text.lstrip("-")


def percent(share: float) -> str:
    """A part of the weight, which never reads as none or as all of it."""
    return "under 0.1%" if share < 0.0005 else "over 99.9%" if share >= 0.9995 else f"{share:.1%}"


def panels(widths: Sequence[float], room: float, split: int = 0) -> list[list[int]]:
    """Deal columns of these widths, in order, to the fewest even panels that fit the `room`.

    If that takes no more panels, one starts at the column `split`.
    """

    def deal(limit: float) -> list[list[int]]:
        dealt: list[list[int]] = [[]]
        for column, width in enumerate(widths):
            if dealt[-1] and width + sum(widths[place] for place in dealt[-1]) > limit:
                dealt.append([])
            dealt[-1].append(column)
        return dealt

    fewest = deal(room)
    if split:
        others = [[split + i for i in panel] for panel in panels(widths[split:], room)]
        if len(parted := panels(widths[:split], room) + others) == len(fewest):
            return parted
    tighter = (deal(room * share / 10) for share in range(5, 10))
    return next((dealt for dealt in tighter if len(dealt) == len(fewest)), fewest)
