"""Tables in LaTeX that fit the page with no package but booktabs. Widths are in em."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .escape import to_latex
from .table import Cells, Header, panels

PAGE_LINES = 40
"""After how many lines a table starts anew, so that a page can break."""
TIGHTER = 0.9
"""The spacing of the rows of a table that nearly fills a page."""
NAME_ROOM = 9.0
"""The least width of a column of long names."""
LONGEST_WORD = 20
"""A header's word of more letters than this may be broken."""


class _Size(NamedTuple):
    """A type size, the line of a standard article in its em, and the gap between columns."""

    command: str
    line: float
    gap: float


_SIZES = (_Size(r"\footnotesize", 38.8, 0.8), _Size(r"\scriptsize", 42.0, 0.6))
_LETTERS = {
    0.29: ".,:;!|'[]il",
    0.34: " -jf",
    0.40: "()rstI",
    0.45: "cez",
    0.50: "0123456789agoJ/*$_{}\\^",
    0.56: "bdhknpquvxyS",
    0.69: "EFLPZ",
    0.76: "wABCHNRTUVXY",
    0.92: "mM%@#",
    1.03: "W",
}
_WIDTHS = {letter: width for width, letters in _LETTERS.items() for letter in letters}
"""Those of Computer Modern, rounded up. Other characters up to Greek count as 0.84."""


def tables(all_cells: Sequence[Cells]) -> tuple[list[str], int]:
    """The source of the tables, and about how many lines they take."""
    source, total = [], 0
    for cells in all_cells:
        columns = [_Column(cells, place) for place in range(1, len(cells.headers))]
        names = min(max(_width(line[0]) for line in cells.lines), NAME_ROOM)
        size = next(
            (s for s in _SIZES if names + sum(c.least + s.gap for c in columns) <= s.line),
            _SIZES[0],
        )
        source.append(rf"{{\centering{size.command}\setlength{{\tabcolsep}}{{{size.gap / 2:g}em}}%")
        widths = [column.least + size.gap for column in columns]
        for panel in panels(widths, size.line - names, cells.terms):
            for lines, count in _pages(cells, [columns[place] for place in panel], size):
                source, total = source + lines, total + count
        source.append("}")
    return source, total


class _Column:
    """A column of numbers, with its width under a header of one line, and under a folded one."""

    def __init__(self, cells: Cells, place: int) -> None:
        self.header, self.values = cells.headers[place], [row[place] for row in cells.rows]
        numbers, text = max(map(_number_width, self.values), default=0.0), self.header.text
        words = _words(text)
        self.whole = max(numbers, _width(text) + 0.15 * bool(self.header.latex))
        self.least = max([numbers, *map(_width, words), min(self.whole / 3, 12.0)])
        self.least = self.whole if self.header.latex else self.least

    def heading(self, width: float) -> str:
        if width >= self.whole:
            return _header(self.header)
        text = r"\allowbreak{}".join(
            to_latex(part, LONGEST_WORD) for part in _parts(self.header.text)
        )
        return rf"\parbox[b]{{{width + 0.005:.2f}em}}{{\raggedleft\strut {text}\strut}}"


def _pages(cells: Cells, columns: list[_Column], size: _Size) -> Iterator[tuple[list[str], int]]:
    longest, gaps = max(_width(line[0]) for line in cells.lines), size.gap * len(columns)
    widths = [column.whole for column in columns]
    for place in sorted(range(len(widths)), key=lambda i: columns[i].least - widths[i]):
        if longest + gaps + sum(widths) > size.line:  # headers fold before names do
            widths[place] = columns[place].least
    numbers = gaps + sum(widths)
    room = size.line - numbers
    first = "l" if longest <= room else rf"p{{\dimexpr\linewidth-{numbers + 0.1:.1f}em\relax}}"

    def row(name: str, values: Sequence[str]) -> tuple[str, int]:
        """The row and its number of lines. A very long name stands above its numbers."""
        rest, width = "".join(f" & {value}" for value in values) + r" \\", _width(name)
        if first == "l":
            return to_latex(name) + rest, 1
        label = rf"\raggedright\hangindent=1em {to_latex(name)}"
        if width <= 3 * room and max(map(_width, name.split(" "))) <= room - 1:
            return label + rest, 1 if width <= room else math.ceil(width / (0.75 * room))
        span = rf"\multicolumn{{{len(values) + 1}}}{{@{{}}p{{0.95\linewidth}}@{{}}}}{{{label}}}"
        return rf"{span} \\{rest}", 1 + math.ceil(width / (0.6 * size.line))

    headings = [column.heading(width) for column, width in zip(columns, widths, strict=True)]
    head = [
        rf"\medskip\begin{{tabular}}{{@{{}}{first}{'r' * len(columns)}@{{}}}}",
        *(r"\toprule", row(cells.headers[0].text, headings)[0], r"\midrule"),
    ]
    pages: list[list[tuple[str, int]]] = [[]]
    for place, (name, *_) in enumerate(cells.rows):
        entry = row(name, [_number(column.values[place]) for column in columns])
        if pages[-1] and entry[1] + sum(count for _, count in pages[-1]) > PAGE_LINES:
            pages.append([])
        pages[-1].append(entry)
    for page in pages:
        stretch = TIGHTER if sum(count for _, count in page) > 0.8 * PAGE_LINES else 1
        lines = [
            rf"\renewcommand{{\arraystretch}}{{{stretch}}}%",
            *head,
            *(text for text, _ in page),
            r"\bottomrule",
            r"\end{tabular}\par",
        ]
        yield lines, 3 + sum(count for _, count in page)


def _header(header: Header) -> str:
    return header.latex or to_latex(header.text)


def _parts(text: str) -> list[str]:
    """A header may also break before a bracket, and after the colon of a product."""
    return re.split(r"(?<=\w)(?=\()|(?<=:)(?=\w)", text)


def _words(text: str) -> list[str]:
    """The pieces between which a header may break."""
    return [
        word[start : start + step]
        for word in " ".join(_parts(text)).split(" ")
        for step in [10 if len(word) > LONGEST_WORD else LONGEST_WORD]
        for start in range(0, len(word), step)
    ]


def _width(text: str) -> float:
    # pdfLaTeX writes the code point of a character that it does not know.
    return sum(_WIDTHS.get(letter, 0.84 if letter < "\u0400" else 4.8) for letter in text)


def _number_width(text: str) -> float:
    return _width(text) + 0.45 * text.startswith("-") + 1.8 * ("e" in text)


def _number(text: str) -> str:
    if text == "-":
        return "--"
    if power := re.fullmatch(r"(.*\d)e([-+]\d+)", text):
        return rf"${power[1]}\times 10^{{{int(power[2])}}}$"
    if text.endswith("inf"):
        return rf"${text[:-3]}\infty$"
    if text.startswith("<"):
        return f"${{<}}{text[1:]}$"
    return f"${text}$" if text.startswith(("-", "+")) else to_latex(text)
