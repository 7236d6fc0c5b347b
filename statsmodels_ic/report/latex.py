"""Tables in LaTeX that fit the page with no package but booktabs. Widths are in em."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from .table import Cells, panels

PAGE_LINES = 40
"""After how many lines a table starts anew, so that a page can break."""
TIGHTER = 0.9
"""The spacing of the rows of a table that nearly fills a page."""
NAME_ROOM, WORD_ROOM = 9.0, 14.0
"""The least width of a column of long names; and how far it grows to keep a word whole."""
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
    1.03: "W—√∞→",
    1.3: "‰©®№…℃",
}
_WIDTHS = {letter: width for width, letters in _LETTERS.items() for letter in letters}
"""Those of Computer Modern, rounded up. Any other that it has counts as 0.84."""


_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "\N{MULTIPLICATION SIGN}": r"\ensuremath{\times}",
    "\N{MINUS SIGN}": r"\ensuremath{-}",
    "\N{PRIME}": r"\ensuremath{'}",
    "\N{EN DASH}": r"\textendash{}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    # After the end of a row, these would be read as its options.
    **{character: f"{{{character}}}" for character in "[]*"},
}
_SMALL_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho "
    "varsigma sigma tau upsilon varphi chi psi omega"
)
_CAPITAL_GREEK = "- - Gamma Delta - - - Theta - - Lambda - - Xi - Pi - - Sigma - - Phi - Psi Omega"
_LATEX |= {
    chr(first + place): rf"\ensuremath{{\{name}}}"
    for first, names in ((0x3B1, _SMALL_GREEK), (0x391, _CAPITAL_GREEK))
    for place, name in enumerate(names.split())
    if name != "-"
}
_SIGNS = "leq geq neq approx div cdot cdot surd infty to Delta"
_LATEX |= {
    sign: rf"\ensuremath{{\{name}}}"
    for sign, name in zip("≤≥≠≈÷·⋅√∞→∆", _SIGNS.split(), strict=True)
}
_PDFLATEX_LETTERS = "ßæÆøØœŒłŁșȘțȚ°±µ£€¥¢§‰†‡©®¼½¾—“”\N{LEFT SINGLE QUOTATION MARK}"
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}
_OGONEK = "\u0328"


def to_latex(text: str, longest: int = 56) -> str:
    """Escape `text` for LaTeX. A line may break within a word of more than `longest` letters."""
    words = (_latex_word(word, longest) for word in unicodedata.normalize("NFC", text).split(" "))
    return re.sub(r"([-',])(?=\1)", r"\1{}", " ".join(words))  # no dashes or quotes by ligature


def tables(all_cells: Sequence[Cells]) -> tuple[list[str], int]:
    """The source of the tables, and about how many lines they take."""
    source, total = [], 0
    for cells in all_cells:
        columns = [_Column(cells, place) for place in range(1, len(cells.headers))]
        word = max(_width(word) for line in cells.lines for word in line[0].split(" "))
        names = max(NAME_ROOM, word + 1 if word < WORD_ROOM else 0)
        names = min(names, max(_width(line[0]) for line in cells.lines))
        fitting = (s for s in _SIZES if names + sum(c.least + s.gap for c in columns) <= s.line)
        size = next(fitting, _SIZES[0])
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
        words = " ".join(_parts(text)).split(" ")
        words = [piece for word in words for piece in _pieces(word, LONGEST_WORD)]
        self.whole = max(numbers, _width(text) + 0.15 * bool(self.header.latex))
        self.least = max([numbers, *map(_width, words), min(self.whole / 3, 12.0)])
        self.least = self.whole if self.header.latex else self.least

    def heading(self, width: float) -> str:
        if width >= self.whole:
            return self.header.latex or to_latex(self.header.text)
        parts = (to_latex(part, LONGEST_WORD) for part in _parts(self.header.text))
        text = r"\allowbreak{}".join(parts)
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

    def folds(name: str) -> bool:
        width, word = _width(name), max(map(_width, name.split(" ")))
        return width <= room or (width <= 3 * room and word <= room - 1)

    # If one name must stand above its numbers, all long ones do: a mixture would be misread.
    all_fold = first == "l" or all(folds(line[0]) for line in cells.lines)

    def row(name: str, values: Sequence[str]) -> tuple[str, int]:
        """The row and its number of lines."""
        rest, width = "".join(f" & {value}" for value in values) + r" \\", _width(name)
        if first == "l":
            return to_latex(name) + rest, 1
        label = rf"\raggedright\hangindent=1em {to_latex(name)}"
        if all_fold or width <= room:
            return label + rest, 1 if width <= room else math.ceil(width / (0.75 * room))
        span = rf"\multicolumn{{{len(values) + 1}}}{{@{{}}p{{0.95\linewidth}}@{{}}}}{{{label}}}"
        return rf"{span} \\{rest}", 1 + math.ceil(width / (0.6 * size.line))

    headings = [column.heading(width) for column, width in zip(columns, widths, strict=True)]
    head = row(cells.headers[0].text, headings)[0]
    start = rf"\medskip\begin{{tabular}}{{@{{}}{first}{'r' * len(columns)}@{{}}}}"
    pages: list[list[tuple[str, int]]] = [[]]
    for place, (name, *_) in enumerate(cells.rows):
        entry = row(name, [_number(column.values[place]) for column in columns])
        if pages[-1] and entry[1] + sum(count for _, count in pages[-1]) > PAGE_LINES:
            pages.append([])
        pages[-1].append(entry)
    for page in pages:
        height = sum(count for _, count in page)
        spacing = TIGHTER if height > 0.8 * PAGE_LINES else 1
        stretch = rf"\renewcommand{{\arraystretch}}{{{spacing}}}%"
        body = [r"\toprule", head, r"\midrule", *(text for text, _ in page), r"\bottomrule"]
        yield [stretch, start, *body, r"\end{tabular}\par"], 3 + height


def _latex_word(word: str, longest: int) -> str:
    if word == "~":  # a formula's, which LaTeX's own would set as high as an accent
        return r"\ensuremath{\sim}"
    pieces = ("".join(map(_latex_character, piece)) for piece in _pieces(word, longest))
    return r"\allowbreak{}".join(pieces)


def _pieces(word: str, longest: int) -> list[str]:
    return re.findall(".{1,10}", word) if len(word) > longest else [word]


def _latex_character(character: str) -> str:
    # pdfLaTeX stops at a character that it does not know; the Unicode engines take any.
    code_point = rf"\ifdefined\Umathcode {character}\else(U+{ord(character):04X})\fi{{}}"
    return _spelling(character) or code_point


@cache
def _spelling(character: str) -> str | None:
    """How pdfLaTeX sets a character, if it can."""
    if character in _LATEX:
        return _LATEX[character]
    parts = unicodedata.normalize("NFD", character)
    accented = parts[0].isascii() and character <= "\u017f" and _OGONEK not in parts
    if accented or character in _PDFLATEX_LETTERS:
        return character
    # Indices, spaces and the like are forms of plainer characters.
    plain = unicodedata.normalize("NFKC", character)
    if plain == character or not all(map(_spelling, plain)):
        return None
    text = "".join(map(_latex_character, plain))
    script = _SCRIPTS.get(unicodedata.decomposition(character).split(" ")[0])
    return f"{script}{{{text}}}" if script else text


def _parts(text: str) -> list[str]:
    """A header may also break before a bracket, and after the colon of a product."""
    return re.split(r"(?<=\w)(?=\()|(?<=:)(?=\w)", text)


def _width(text: str) -> float:
    # pdfLaTeX writes the code point of a character that it does not know.
    return sum(_WIDTHS.get(letter) or (0.84 if _spelling(letter) else 4.8) for letter in text)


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
