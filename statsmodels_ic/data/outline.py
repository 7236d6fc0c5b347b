"""Tell the operators of a formula from the Python code inside it."""

from __future__ import annotations

import functools
import re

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
