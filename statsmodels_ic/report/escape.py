"""Users' text, made safe for each output format."""

from __future__ import annotations

import html
import re
import unicodedata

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
    "\N{LESS-THAN OR EQUAL TO}": r"\ensuremath{\leq}",
    "\N{GREATER-THAN OR EQUAL TO}": r"\ensuremath{\geq}",
    "\N{EN DASH}": r"\textendash{}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{SUPERSCRIPT TWO}": r"\textsuperscript{2}",
    "\N{SUPERSCRIPT THREE}": r"\textsuperscript{3}",
    # After the end of a row, these would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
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
_PDFLATEX_LETTERS = "ßæÆøØœŒłŁ°±µ£§"
_OGONEK = "\u0328"


def one_line(text: object) -> str:
    """`text` with a space for each line break, tab or other control character."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", str(text))


def to_html(text: str) -> str:
    """Escape `text` for the content of an HTML element."""
    return html.escape(text)


def to_markdown(text: str) -> str:
    """Escape `text` for CommonMark, with the tables and mathematics of GitHub and Jupyter."""
    return re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", html.escape(text, quote=False))


def to_latex(text: str, longest: int = 56) -> str:
    """Escape `text` for LaTeX. A line may break within a word of more than `longest` letters."""
    words = (_latex_word(word, longest) for word in unicodedata.normalize("NFC", text).split(" "))
    return re.sub(r"([-',])(?=\1)", r"\1{}", " ".join(words))  # no dashes or quotes by ligature


def _latex_word(word: str, longest: int) -> str:
    if word == "~":  # a formula's, which LaTeX's own would set as high as an accent
        return r"\ensuremath{\sim}"
    pieces = re.findall(".{1,10}", word) if len(word) > longest else [word]
    return r"\allowbreak{}".join("".join(map(_latex_character, piece)) for piece in pieces)


def _latex_character(character: str) -> str:
    if character in _LATEX:
        return _LATEX[character]
    parts = unicodedata.normalize("NFD", character)
    accented = parts[0].isascii() and character <= "\u017f" and _OGONEK not in parts
    if accented or character in _PDFLATEX_LETTERS:
        return character
    # pdfLaTeX stops at a character that it does not know; the Unicode engines take any.
    return rf"\ifdefined\Umathcode {character}\else(U+{ord(character):04X})\fi{{}}"
