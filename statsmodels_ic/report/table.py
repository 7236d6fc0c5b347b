"""A table of numbers, and its rounding for display."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from .escape import one_line

Style = Literal["count", "fixed", "share", "estimate"]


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
    """

    frame: pd.DataFrame
    styles: Mapping[str, Style] = field(default_factory=dict)
    unweighed: Collection[Hashable] = ()

    @property
    def notes(self) -> list[str]:
        """The note of each row, empty where there is none."""
        notes = self.frame.get("note", [""] * len(self.frame))
        return [one_line(note) if isinstance(note, str) else "" for note in notes]

    def cells(self, digits: int, marks: Mapping[str, str]) -> list[list[str]]:
        """The header and the rows as text. `marks` gives the footnote mark of each note."""
        columns = [[one_line(name) for name in [self.frame.index.name or "", *self.frame.index]]]
        for name, values in self.frame.items():
            if name != "note":
                cells = (
                    format_number(v, self._style(row, name), digits) for row, v in values.items()
                )
                columns.append([str(name), *cells])
        if any(self.notes):
            columns.append(["note", *(marks.get(note, "") for note in self.notes)])
        return [list(row) for row in zip(*columns, strict=True)]

    def _style(self, row: Hashable, column: Any) -> Style:
        style = self.styles.get(column, "fixed")
        return "fixed" if style == "share" and row in self.unweighed else style


def format_number(value: float, style: Style, digits: int) -> str:
    """Round `value` to `digits` decimals.

    A ``"count"`` drops trailing zeros. A ``"share"`` never reads as zero. An
    ``"estimate"`` has one decimal more, and keeps `digits` significant figures however small.
    """
    if math.isnan(value):
        return "-"
    if style == "count":
        return f"{value:.2f}".rstrip("0").rstrip(".")
    if style == "share" and value < 0.5 * 10**-digits:
        return f"<{10**-digits:.{digits}f}"
    if abs(value) >= 1e10 or (style == "estimate" and 0 < abs(value) < 1e-4):
        return f"{value:.{digits}e}"
    if style == "estimate":
        small = 0 < abs(value) < 0.01
        return f"{value:#.{max(digits, 1)}g}" if small else f"{value:.{digits + 1}f}"
    return f"{value:.{digits}f}"
