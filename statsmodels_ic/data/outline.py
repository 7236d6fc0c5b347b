"""Tell the operators of a formula from the Python code inside it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`""")


def unquoted(text: str) -> str:
    """`text` with underscores over its strings and backticks."""
    return QUOTED.sub(lambda match: "_" * len(match[0]), text)


@functools.lru_cache(maxsize=1024)
def outline(text: str) -> str:
    """`text` with underscores over all that is Python, so that only formula operators show."""
    marks, depth, last = [], 0, " "
    for letter in unquoted(text):
        opens = letter in "[{" or (letter == "(" and (depth > 0 or last.isalnum() or last == "_"))
        depth += opens
        marks.append("_" if depth else letter)
        depth -= depth > 0 and letter in ")]}"
        last = last if letter.isspace() else marks[-1]
    return "".join(marks)


def summands(side: str) -> Iterator[tuple[str, str]]:
    """The sign and the text of each summand that stands outside all brackets."""
    depth, start, sign = 0, 0, "+"
    for place, mark in enumerate(outline(side)):
        depth += (mark == "(") - (mark == ")")
        if mark in "+-" and not depth:
            if text := side[start:place].strip():
                yield sign, text
            start, sign = place + 1, mark
    yield sign, side[start:].strip()
