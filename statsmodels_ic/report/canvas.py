"""Axes and labels that leave room for long names and never read them as mathematics."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import ICError
from .table import one_line

LITERAL = {"parse_math": False, "usetex": False}
LABEL_WIDTH, LABEL_LINES, LONG_PLOT = 48, 3, 20


def make_axes(ax: Any, width: float = 6.4, height: float = 4.0, rows: int = 1) -> Any:
    """`ax`, or new Axes in a figure of the given inches: an array of them for several `rows`."""
    try:
        from matplotlib.axes import Axes
    except ImportError as error:
        raise ImportError("Plots need the plot extra: pip install matplotlib.") from error
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(rows, sharex=True, figsize=(width, height), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise ICError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
    return ax


def row_axes(ax: Any, names: Iterable[object], width: float = 5.0, margin: float = 1.4) -> Any:
    """Axes with a labelled row at 0, 1, ... from the top. `width` leaves out the labels."""
    labels = [one_line(name) for name in names]
    is_long = len(labels) > LONG_PLOT  # one line a row keeps it within a page
    if not (is_long and max(map(len, labels)) <= 1.6 * LABEL_WIDTH):
        labels = [_fold(name, place) for place, name in enumerate(labels, 1)]
    if not labels:
        raise ICError("There is nothing to plot: the models have no terms but the intercept.")
    lines = max(label.count("\n") + 1 for label in labels)
    longest = max(len(line) for label in labels for line in label.split("\n"))
    height = margin + max(len(labels) * (0.1 - 0.06 * is_long + 0.15 * lines), 1.2)
    given, ax = ax is not None, make_axes(ax, width + 0.08 * longest, height)
    points = 72 * ax.bbox.height / ax.figure.dpi / len(labels)  # the user's Axes may be small
    size = min(9, max(4, points / lines / 1.15)) if given else 9
    ax.set_yticks(range(len(labels)), labels, fontsize=size, **LITERAL)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    return ax


def finish(
    ax: Any, title: str, xlabel: str = "", ylabel: str = "", notes: Sequence[str] = ()
) -> Any:
    """Name the plot and its axes, and put any `notes` below them."""
    ax.set_title(_wrapped(title, 56, 2), loc="center", fontsize=10, **LITERAL)
    ax.set_xlabel(_wrapped(xlabel, 60), **LITERAL)
    ax.set_ylabel(_wrapped(ylabel, 42), **LITERAL)
    if notes:
        text = _wrapped(one_line(" ".join(notes)), 72, 6)
        style = {"fontsize": 8, "color": "#444444", "ha": "center", "va": "top", **LITERAL}
        ax.annotate(text, (0.5, 0), (0, -6), ax.xaxis.label, "offset points", **style)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def add_legend(
    ax: Any, handles: Sequence[Any], names: Iterable[str], title: str = "", **place: Any
) -> None:
    """A legend without a frame, whose words stay text."""
    blanks = [" "] * len(handles)  # matplotlib drops an entry whose name starts with "_"
    legend = ax.legend(handles, blanks, title=title and " ", frameon=False, fontsize=9, **place)
    for text, name in zip([legend.get_title(), *legend.get_texts()], [title, *names], strict=True):
        text.set(text=_wrapped(one_line(name), 24), **LITERAL)


def _wrapped(text: str, width: int, most: int = 3) -> str:
    """At most `most` lines for each of those of `text`: its start, and its end."""
    lines = []
    for line in map(one_line, text.split("\n")):
        own = textwrap.wrap(line, width, break_on_hyphens=False)
        lines += own if len(own) <= most else [*own[: most - 1], "... " + line[4 - width :]]
    return "\n".join(lines)


def _fold(name: str, place: int) -> str:
    """Wrap a name. One that must be shortened is numbered, so that no two read alike."""
    if len(textwrap.wrap(name, LABEL_WIDTH, break_on_hyphens=False)) > LABEL_LINES:
        name = f"{place}. {name}"
    return _wrapped(name, LABEL_WIDTH, LABEL_LINES)
