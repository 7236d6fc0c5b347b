"""A titled set of tables with notes, as text, HTML, LaTeX or Markdown."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from ..errors import ICError
from .escape import one_line, to_html, to_latex, to_markdown
from .table import Table

Cells = list[list[str]]

LATEX_LINE = 86
"""About how many characters of a table fit across a page."""
LATEX_PAGE = 40
"""After how many lines a LaTeX table starts anew, so that a page can break."""


class Summary:
    """Tables for a reader. Numbers are rounded for display only.

    Parameters
    ----------
    title : str
    facts : mapping
        Labelled statements, shown above the tables.
    tables : sequence of Table
    notes : sequence of str
        Shown below the tables, after the rows' own notes.
    digits : int
        Decimals to show.

    Attributes
    ----------
    tables : list of DataFrame
        The numbers at full precision.
    """

    def __init__(
        self,
        title: str,
        facts: Mapping[str, str],
        tables: Sequence[Table],
        notes: Sequence[str] = (),
        digits: int = 3,
    ) -> None:
        if not isinstance(digits, int | np.integer) or not 0 <= digits <= 15:
            raise ICError(f"digits must be a whole number from 0 to 15, not {digits!r}.")
        row_notes = dict.fromkeys(note for table in tables for note in table.notes if note)
        marks = {note: f"({number})" for number, note in enumerate(row_notes, 1)}
        self.tables: list[pd.DataFrame] = [table.frame for table in tables]
        self._title = one_line(title)
        self._facts = [one_line(f"{label}: {value}") for label, value in facts.items()]
        self._cells = [table.cells(digits, marks) for table in tables]
        self._notes = [f"{mark} {note}" for note, mark in marks.items()]
        self._notes += map(one_line, notes)

    def as_text(self, width: int = 100) -> str:
        """Plain text. A name too long to fit beside its numbers in `width` stands above them."""
        parts = [[line for text in [self._title, *self._facts] for line in _wrap(text, width)]]
        parts += [list(_text_table(cells, width)) for cells in self._cells]
        parts.append([line for note in self._notes for line in _wrap(note, width)])
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def as_html(self) -> str:
        """An HTML fragment."""

        def paragraph(lines: Sequence[str]) -> str:
            return f"<p>{'<br>'.join(map(to_html, lines))}</p>" if lines else ""

        parts = [
            '<div class="tex2jax_ignore mathjax_ignore">',  # or Jupyter would typeset $...$
            f"<p><strong>{to_html(self._title)}</strong></p>",
            paragraph(self._facts),
            *map(_html_table, self._cells),
            paragraph(self._notes),
            "</div>",
        ]
        return "\n".join(filter(None, parts))

    def as_latex(self) -> str:
        """A LaTeX fragment that needs only the booktabs package. It does not float."""
        parts = [
            r"\begin{flushleft}\footnotesize\setlength{\tabcolsep}{0.4em}",
            rf"\textbf{{{to_latex(self._title)}}}\par",
            *(rf"{to_latex(fact)}\par" for fact in self._facts),
            *(line for cells in self._cells for line in _latex_table(cells)),
            r"\smallskip",
            *(rf"{to_latex(note)}\par" for note in self._notes),
            r"\end{flushleft}",
        ]
        return "\n".join(parts)

    def as_markdown(self) -> str:
        """Markdown, with pipe tables."""

        def bullets(lines: Sequence[str]) -> str:
            return "\n".join(f"- {to_markdown(line)}" for line in lines)

        parts = [
            f"**{to_markdown(self._title)}**",
            bullets(self._facts),
            *map(_markdown_table, self._cells),
            bullets(self._notes),
        ]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        return self.as_html()

    def __repr__(self) -> str:
        return self.as_text()


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, subsequent_indent="    ", break_on_hyphens=False)


def _widths(cells: Cells) -> list[int]:
    return [max(map(len, column)) for column in zip(*cells, strict=True)]


def _text_table(cells: Cells, width: int) -> Iterator[str]:
    longest, *widths = _widths(cells)
    numbers = sum(widths) + 2 * len(widths)
    room = min(longest, max(width - numbers, len(cells[0][0])))
    for place, (name, *values) in enumerate(cells):
        if len(name) > room:
            yield from _wrap(name, width)
            name = ""
        padded = (value.rjust(size) for value, size in zip(values, widths, strict=True))
        yield "  ".join([name.ljust(room), *padded]).rstrip()
        if place == 0:
            yield "-" * (room + numbers)


def _html_table(cells: Cells) -> str:
    def row(tag: str, name: str, *values: str) -> str:
        first = f'<{tag} style="text-align:left">{to_html(name)}</{tag}>'
        style = "text-align:right;white-space:nowrap"
        rest = "".join(f'<{tag} style="{style}">{to_html(value)}</{tag}>' for value in values)
        return f"<tr>{first}{rest}</tr>"

    body = "\n".join(row("td", *values) for values in cells[1:])
    return f"<table>\n<thead>{row('th', *cells[0])}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"


def _markdown_table(cells: Cells) -> str:
    header, *rows = [[to_markdown(cell) for cell in row] for row in cells]
    rule = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def _latex_table(cells: Cells) -> Iterator[str]:
    longest, *widths = _widths(cells)
    room = max(LATEX_LINE - sum(widths) - 2 * len(widths), 12)
    fitting = int(0.65 * room)  # capitals are wider than digits
    first = rf"p{{{room / LATEX_LINE - 0.03:.2f}\linewidth}}" if longest > fitting else "l"

    def row(name: str, *values: str) -> tuple[str, int]:
        """The row, and about how many lines it takes. A long name stands above its numbers."""
        numbers = " & ".join(map(_latex_number, values)) + r" \\"
        if len(name) <= fitting:
            return f"{to_latex(name)} & {numbers}", 1
        label = rf"\raggedright\hangindent=1em {to_latex(name)}"
        if len(name) <= 2 * fitting and max(map(len, name.split(" "))) <= fitting:
            return f"{label} & {numbers}", 3
        span = rf"\multicolumn{{{len(values) + 1}}}{{@{{}}p{{0.95\linewidth}}@{{}}}}{{{label}}}"
        return rf"{span} \\ & {numbers}", 1 + math.ceil(len(name) / (0.6 * LATEX_LINE))

    pages: list[list[str]] = [[]]
    used = 0
    for text, lines in (row(*values) for values in cells[1:]):
        if used and used + lines > LATEX_PAGE:
            pages.append([])
            used = 0
        pages[-1].append(text)
        used += lines
    for page in pages:
        yield rf"\smallskip\begin{{tabular}}{{@{{}}{first}{'r' * len(widths)}@{{}}}}"
        yield from (r"\toprule", row(*cells[0])[0], r"\midrule", *page)
        yield from (r"\bottomrule", r"\end{tabular}\par")


def _latex_number(text: str) -> str:
    return re.sub(r"^-[\d.]+", r"$\g<0>$", to_latex(text))  # a minus, not a hyphen
