"""A titled set of tables with notes, as text, HTML, LaTeX or Markdown."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence

import pandas as pd

from ..errors import ICError
from . import latex
from .latex import to_latex
from .options import is_whole
from .table import HEADERS, Cells, Table, one_line, panels

_LABEL = re.compile(r"[\w:.-]+", re.ASCII)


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
    shared : mapping
        Facts for an export only, such as what the names of its rows leave out.
    advice : collection of str
        The notes that speak to the analyst, and which an export leaves out.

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
        shared: Mapping[str, str] | None = None,
        advice: Collection[str] = (),
    ) -> None:
        if not is_whole(digits) or not 0 <= digits <= 15:
            raise ICError(f"digits must be a whole number from 0 to 15, not {digits!r}.")
        row_notes = dict.fromkeys(note for table in tables for note in table.notes if note)
        marks = {note: f"({number})" for number, note in enumerate(row_notes, 1)}
        self.tables: list[pd.DataFrame] = [table.frame for table in tables]
        self._title = one_line(title)
        shared = {label: text for label, text in (shared or {}).items() if text}
        leading = {label: text for label, text in shared.items() if label not in facts}
        self._facts = _statements(facts)
        self._exported_title = _for_journal(self._title)
        self._exported_facts = list(map(_for_journal, _statements({**leading, **facts, **shared})))
        self._tables, self._digits, self._marks = tables, digits, marks
        self._notes = [f"{mark} {note}" for note, mark in marks.items()]
        self._notes += map(one_line, notes)
        self._exported_notes = [note for note in self._notes if note not in advice]

    def as_text(self, width: int = 100) -> str:
        """Plain text. A name too long to fit beside its numbers in `width` stands above them."""
        parts = [[line for text in [self._title, *self._facts] for line in _wrap(text, width)]]
        for cells in self._cells(exported=False):
            parts += _text_panels(cells, width)
        parts.append([line for note in self._notes for line in _wrap(note, width)])
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def as_html(self) -> str:
        """An HTML fragment."""

        def paragraph(lines: Sequence[str]) -> str:
            return f"<p>{'<br>'.join(map(html.escape, lines))}</p>" if lines else ""

        parts = [
            '<div class="tex2jax_ignore mathjax_ignore">',  # or Jupyter would typeset $...$
            f"<p><strong>{html.escape(self._exported_title)}</strong></p>",
            paragraph(self._exported_facts),
            *map(_html_table, self._cells(exported=True)),
            paragraph(self._exported_notes),
            "</div>",
        ]
        return "\n".join(filter(None, parts))

    def as_latex(self, caption: str | None = None, label: str | None = None) -> str:
        r"""A LaTeX fragment that needs only the booktabs package.

        Parameters
        ----------
        caption : str, optional
            Plain text, in place of the title. The table is then numbered, and floats if it fits
            on one page.
        label : str, optional
            The key by which ``\ref`` finds a table with a caption.
        """
        if label is not None and not (caption is not None and _LABEL.fullmatch(str(label))):
            raise ICError(
                f"label= needs a caption=, and a key such as 'tab:models', not {label!r}."
            )
        tables, lines = latex.tables(self._cells(exported=True))
        facts = " ".join(
            rf"\mbox{{{fact}.}}" if len(fact) < 40 else f"{fact}."  # a short one stays on a line
            for fact in map(to_latex, self._exported_facts)
        )
        lines += sum(1 + len(text) // 70 for text in (facts, *self._exported_notes))
        title = rf"{{\footnotesize\textbf{{{to_latex(self._exported_title)}}}\par}}"
        floats = caption is not None and lines <= latex.PAGE_LINES
        if caption is not None:
            title = "" if floats else r"\expandafter\def\csname @captype\endcsname{table}"
            title += rf"\caption{{{to_latex(one_line(caption))}}}"
            title += "" if label is None else rf"\label{{{label}}}"
        parts = [
            r"\begin{flushleft}\begin{minipage}{\linewidth}\raggedright",
            title,
            rf"\smallskip\footnotesize {facts}\strut",
            r"\end{minipage}\par\nopagebreak",
            *tables,
            r"\medskip\footnotesize",
            *(rf"{to_latex(note)}\par" for note in self._exported_notes),
            r"\end{flushleft}",
        ]
        return "\n".join([r"\begin{table}[htbp]", *parts, r"\end{table}"] if floats else parts)

    def as_markdown(self) -> str:
        """Markdown, with pipe tables."""

        def bullets(lines: Sequence[str]) -> str:
            return "\n".join(f"- {to_markdown(line)}" for line in lines)

        title = f"**{to_markdown(self._exported_title)}**"
        tables = map(_markdown, self._cells(exported=True))
        parts = [title, bullets(self._exported_facts), *tables, bullets(self._exported_notes)]
        return "\n\n".join(filter(None, parts))

    _repr_html_, __repr__ = as_html, as_text

    def _cells(self, exported: bool) -> list[Cells]:
        return [table.cells(self._digits, self._marks, exported) for table in self._tables]


def to_markdown(text: str) -> str:
    """Escape `text` for CommonMark, with the tables and mathematics of GitHub and Jupyter."""
    return re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", html.escape(text, quote=False))


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, subsequent_indent="    ", break_on_hyphens=False)


def _for_journal(text: str) -> str:
    return text.replace("bic_laplace", HEADERS["bic_laplace"].text)


def _statements(facts: Mapping[str, str]) -> list[str]:
    return [one_line(f"{label}: {value}") for label, value in facts.items()]


def _widths(cells: list[list[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*cells, strict=True)]


def _text_panels(table: Cells, width: int) -> Iterator[list[str]]:
    """Columns that do not fit the `width` follow below, under the same names."""
    cells = table.lines
    widths = [size + 2 for size in _widths(cells)[1:]]
    for panel in panels(widths, width - len(cells[0][0]), table.terms):
        yield list(_text_table([[row[0], *(row[1 + i] for i in panel)] for row in cells], width))


def _text_table(cells: list[list[str]], width: int) -> Iterator[str]:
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
        first = f'<{tag} style="text-align:left">{html.escape(name)}</{tag}>'
        style = "text-align:right;white-space:nowrap"
        rest = "".join(f'<{tag} style="{style}">{html.escape(value)}</{tag}>' for value in values)
        return f"<tr>{first}{rest}</tr>"

    body = "\n".join(row("td", *values) for values in cells.rows)
    head = row("th", *cells.lines[0])
    return f"<table>\n<thead>{head}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"


def _markdown(cells: Cells) -> str:
    header, *rows = [[to_markdown(cell) for cell in row] for row in cells.lines]
    rule = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
