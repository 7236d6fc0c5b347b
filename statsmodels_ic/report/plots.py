"""The plots. Each takes plain arrays or pandas objects and returns matplotlib Axes."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ICError
from ..numerics import TINY, Array
from .table import format_number, one_line

# Okabe and Ito's colours, which stay apart under every common colour blindness.
BLUE, ORANGE, SKY, GREY = "#0072B2", "#E69F00", "#56B4E9", "#999999"
PALETTE = (BLUE, "#D55E00", "#009E73", "#CC79A7", ORANGE, SKY, "#000000", "#666666")
MOST_POINTS = 5000
"""Of more rows than this, a random sample is drawn."""
LITERAL = {"parse_math": False, "usetex": False}
"""Keeps a label from being read as mathematics."""
LABEL_WIDTH, LABEL_LINES, LONG_PLOT = 48, 3, 20
_LINES, _MARKERS = ("-", "--", "-.", ":"), "os^Dv<>P"  # they stay apart in a print without colour
_SIGNS = {1: ("+", SKY, "positive"), -1: ("_", ORANGE, "negative")}
_SIGNS[0] = ("o", "#CCCCCC", "no single sign")
_SLANTED = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
_BESIDE: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
_ABOVE: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}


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


def shares(
    values: pd.Series,
    title: str,
    xlabel: str,
    ax: Any = None,
    errors: pd.Series | None = None,
    most: float = 1.0,
    notes: Sequence[str] = (),
) -> Any:
    """A labelled bar from 0 to `most` for each name, with error bars if there are `errors`."""
    ax = row_axes(ax, values.index, margin=1.4 + 0.3 * bool(notes))
    bars = ax.barh(range(len(values)), values.fillna(0.0).to_numpy(), 0.7, color=BLUE, xerr=errors)
    labels = [format_number(value, "share", _digits(most, 3)) for value in values]
    ax.bar_label(bars, labels, padding=3, fontsize=8)
    ax.set_xlim(0, 1.18 * most)
    ax.locator_params(axis="x", nbins=6)
    ax.set_xticks([tick for tick in ax.get_xticks() if tick <= min(1.001, 1.18 * most)])
    return finish(ax, title, xlabel, notes=notes)


def model_map(
    signs: pd.DataFrame, weights: pd.Series, title: str, label: str, ax: Any, notes: Sequence[str]
) -> Any:
    """Terms (the columns of `signs`) by ranked models, under bars of the models' weights.

    A sign is 1 or -1, 0 for a term that has none, and NaN for one that the model lacks.
    """
    count, cells = len(signs), signs.to_numpy(dtype=float).T
    ax = row_axes(ax, signs.columns, np.clip(3.6 + 0.1 * count, 5.4, 8.0), 2.3 + 0.2 * bool(notes))
    _grid(ax, cells, [ORANGE, "#CCCCCC", SKY], -1.0, 1.0)
    handles = {}
    for sign, (marker, colour, name) in _SIGNS.items():
        rows, columns = np.nonzero(cells == sign)
        if len(rows):
            size = 6 if sign else 2
            ax.plot(columns, rows, f"k{marker}", ms=size * min(1.0, 42 / count), mew=1)
            patch = ax.plot([], [], "s", color=colour, ms=11)
            handles[name] = (*patch, *ax.plot([], [], f"k{marker}", ms=size))
    step = -(-count // 15)
    ax.set_xticks(range(0, count, step), map(str, range(1, count + 1, step)))
    ax.spines[:].set_visible(False)
    rise = np.clip(len(cells) / 4, 1.2, 2.5)  # in rows: the bars stand above the first
    ax.bar(range(count), -rise * weights.to_numpy() / weights.max(), 0.8, -0.6, color="#555555")
    ax.set(xlim=(-0.5, count - 0.5), ylim=(len(cells) - 0.5, -0.7 - rise))
    text = f"{one_line(label)} \n(0 to {weights.max():.2g}) "
    style = {"fontsize": 8, "ha": "right", "va": "center", "style": "italic", **LITERAL}
    ax.text(-0.5, -0.6 - rise / 2, text, **style)
    add_legend(ax, list(handles.values()), handles, handletextpad=0.3, **_BESIDE)
    return finish(ax, title, "rank of the model (blank: term left out)", notes=notes)


def weight_grid(weights: pd.DataFrame, title: str, ax: Any, notes: Sequence[str]) -> Any:
    """Each model's weight (rows) under each setting (columns), shaded and written out."""
    settings, cells = list(map(one_line, weights.columns)), weights.to_numpy(dtype=float)
    digits = _digits(most := float(np.nanmax(cells, initial=TINY)), 2)
    width = max(5.0, (0.39 + 0.08 * digits) * len(settings) + 0.6)
    margin = 1.2 + 0.3 * bool(notes) + 0.06 * max(map(len, settings))
    ax = row_axes(ax, weights.index, width, margin)
    _grid(ax, cells, ["#C6DBEF", BLUE, "#06264D"], 0.0, most)  # even a zero differs from a blank
    for (row, column), value in np.ndenumerate(cells):
        style = {"color": "white" if value > most / 3 else "black", "ha": "center", "va": "center"}
        ax.text(column, row, format_number(value, "share", digits), fontsize=8, **style)
    ax.set_xticks(range(len(settings)), settings, fontsize=9, **_SLANTED, **LITERAL)
    return finish(ax, title, notes=notes)


def intervals(
    frame: pd.DataFrame,
    title: str,
    xlabel: str,
    ax: Any,
    notes: Sequence[str],
    ratios: bool = False,
) -> Any:
    """A point and a line for each row of ``estimate``, ``lower`` and ``upper``.

    The numbers stand at the right, since one axis cannot suit every coefficient's units.
    `ratios` go on a log scale.
    """
    ax = row_axes(ax, frame.index, width=5.8, margin=1.4 + 0.2 * len(notes))
    rows, values = np.arange(len(frame)), frame[["estimate", "lower", "upper"]].to_numpy()
    ax.axvline(float(ratios), color=GREY, linewidth=0.8)
    ax.hlines(rows, values[:, 1], values[:, 2], color=BLUE)
    ax.plot(values[:, 0], rows, "o", color=BLUE, markersize=5)
    style = {"fontsize": 0.9 * ax.get_yticklabels()[0].get_fontsize(), "va": "center"}
    for row, own in enumerate(values):
        ax.text(1.02, row, _interval_text(own, ratios), transform=ax.get_yaxis_transform(), **style)
    if ratios:
        _ratio_scale(ax)
    else:
        ax.locator_params(axis="x", nbins=6)
        ax.ticklabel_format(axis="x", scilimits=(-3, 4))
    return finish(ax, title, xlabel, notes=notes)


def sizes(weights: pd.DataFrame, title: str, xlabel: str, ylabel: str, ax: Any = None) -> Any:
    """Two columns of weights, before and after the data, by the number of terms."""
    ax = make_axes(ax)
    bars = _pairs(ax.bar, weights.index.to_numpy(dtype=float), weights)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.margins(y=0.18)  # the legend's room
    add_legend(ax, bars, weights.columns, loc="upper center", ncols=2)
    return finish(ax, title, xlabel, ylabel)


def evidence_terms(terms: pd.DataFrame, prior: str, ax: Any = None) -> Any:
    """The terms of an evidence (rows) by Laplace's method and by BIC (columns).

    The first, the log likelihood, would dwarf the rest. So it and the total, which is the last,
    are measured from BIC's value of it: the maximum.
    """
    llf, totals, ends = terms["BIC"].iloc[0], terms.iloc[-1], terms.index[[0, -1]]
    terms = terms.sub(llf * terms.index.isin(ends), axis=0)
    ax = row_axes(ax, [f"{name} - llf" if name in ends else name for name in terms.index], 5.6, 2.8)
    for bars in (pairs := _pairs(ax.barh, np.arange(len(terms)), terms)):
        ax.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    ax.vlines(0, -0.5, len(terms) - 0.5, color=GREY, linewidth=0.8)
    ax.use_sticky_edges = False
    ax.margins(x=0.2)
    ax.locator_params(axis="x", nbins=6)
    ax.set_ylim(top=-1.1)  # the legend's room
    add_legend(ax, pairs, terms.columns, loc="upper right", ncols=2, borderaxespad=0.0)
    title = f"Log evidence {totals['Laplace']:.2f}, and {totals['BIC']:.2f} by BIC\nprior {prior}"
    return finish(ax, title, f"contribution beyond the maximum log likelihood, llf = {llf:.2f}")


def effect(
    places: Array, curves: Array, names: list[str], legend: str, points: Any, levels: Any, ax: Any
) -> tuple[Any, list[str]]:
    """Named curves, each with the columns mean, lower and upper, over the data; and any notes.

    The `points`, if any, have an ``x``, a ``y`` and the place of their ``curve``, or -1. If
    `places` stand for `levels`, each gets a point and an interval.
    """
    ax, notes, handles = make_axes(ax, 5.2 + 1.2 * (len(curves) > 1), 4.0), [], []
    random, step = np.random.default_rng(0), 0.7 / len(curves) * (levels is not None)
    shifts = step * (np.arange(len(curves)) - (len(curves) - 1) / 2)
    styles = list(zip(shifts, cycle(PALETTE), cycle(_LINES), cycle(_MARKERS), strict=False))
    if points is not None and len(points) > MOST_POINTS:
        notes = [f"The points are {MOST_POINTS:,} of the {len(points):,} rows, drawn at random."]
        points = points.sample(MOST_POINTS, random_state=random)
    for curve, own in () if points is None else points.groupby("curve"):
        shift, colour, _, marker = styles[curve] if curve >= 0 else (0.0, GREY, "", "o")
        across = own["x"] + shift + min(step, 0.4) * random.uniform(-0.3, 0.3, len(own))
        opacity = float(np.clip(8 / np.sqrt(len(points)), 0.12, 0.6))
        ax.scatter(across, own["y"], 12, color=colour, marker=marker, alpha=opacity, linewidths=0)
    for values, (shift, colour, line, marker) in zip(curves, styles, strict=True):
        mean, lower, upper = values.T
        if levels is None:
            ax.fill_between(places, lower, upper, color=colour, alpha=0.2, linewidth=0)
            handles += ax.plot(places, mean, line, color=colour, linewidth=1.8)
        else:
            ax.vlines(places + shift, lower, upper, color=colour, linewidth=2)
            handles += ax.plot(places + shift, mean, marker, color=colour, mec="white", ms=8)
    if levels is not None:
        is_crowded = max(map(len, levels)) * len(levels) > 45
        ax.set_xticks(places, map(one_line, levels), **LITERAL, **(_SLANTED if is_crowded else {}))
        ax.set_xlim(-0.6, len(levels) - 0.4)
    if len(curves) > 1:
        add_legend(ax, handles, names, legend, **_BESIDE)
    return ax, notes


def fan(
    past: pd.Series, mean: pd.Series, bands: Mapping[float, Array], ax: Any, legend: bool
) -> None:
    """A series, its forecast, and the ends of the intervals of each level, widest first."""
    is_single = len(mean) == 1
    handles = ax.plot(past.index, past.to_numpy(), color="#222222", linewidth=1.1)
    handles += ax.plot(mean.index, mean.to_numpy(), color=BLUE, lw=1.8, marker="o" * is_single)
    ax.plot([past.index[-1], mean.index[0]], [past.iloc[-1], mean.iloc[0]], ":", color=BLUE, lw=1.1)
    for opacity, ends in zip(np.linspace(0.15, 0.4, len(bands)), bands.values(), strict=True):
        tint = tuple(1 - opacity * (1 - np.array([0.0, 0.447, 0.698])))  # BLUE on white
        draw, width = (ax.vlines, 8) if is_single else (ax.fill_between, 0)
        handles.insert(2, draw(mean.index, *ends.T, color=tint, linewidth=width, zorder=1))
    if past.index.dtype.kind == "M":
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.margins(x=0.015)
    if legend:
        names = ["observed", "forecast", *(f"{100 * level:g}%" for level in reversed(list(bands)))]
        add_legend(ax, handles, names, ncols=min(len(names), 6), columnspacing=1.2, **_ABOVE)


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


def _interval_text(values: Array, is_ratio: bool) -> str:
    """An estimate and its ends, with enough decimals for two figures of its standard error."""
    estimate, lower, upper = values
    with np.errstate(all="ignore"):
        decimals = 1 - np.floor(np.log10((upper - lower) / 4))
    decimals = max(decimals, 2) if is_ratio and estimate < 100 else decimals  # 1.03 is not 1
    is_plain = -4 <= decimals <= 6 and abs(estimate) < 1e6 and not (is_ratio and lower < 0.01)
    form = f"{{:.{max(int(decimals), 0)}f}}" if is_plain else "{:.3g}"
    text = f"{form} [{form}, {form}]".format(estimate, lower, upper)
    text = re.sub(r"-(0\.?0*)(?![\d.])", r"\1", text)
    return re.sub(r"(?<!e)-", "\N{MINUS SIGN}", text)


def _digits(most: float, least: int) -> int:
    """Enough decimals, up to 6, for two figures of the largest share."""
    return int(np.clip(1 - np.floor(np.log10(most)), least, 6))


def _pairs(draw: Any, places: Any, frame: pd.DataFrame) -> list[Any]:
    """Bars side by side for the two columns of `frame`."""
    styles = zip(frame.items(), (-0.2, 0.2), (ORANGE, BLUE), strict=True)
    return [
        draw(places + shift, values.to_numpy(), 0.4, color=colour, label=name)
        for (name, values), shift, colour in styles
    ]


def _ratio_scale(ax: Any) -> None:
    """A log scale with plain numbers."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    ax.set_xscale("log")
    decades = float(np.ptp(np.log10(ax.get_xlim())))
    ticks = LogLocator(subs=(1, 2, 5) if decades < 3 else (1,), numticks=8)
    ax.xaxis.set_major_locator(ticks if decades > 0.8 else MaxNLocator(5, steps=[1, 2, 5, 10]))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter("{x:g}")


def _grid(ax: Any, cells: Any, colours: Sequence[str], low: float, high: float) -> None:
    """Shade `cells` through the `colours`, from `low` to `high`. A NaN stays blank."""
    from matplotlib.colors import LinearSegmentedColormap

    shades = LinearSegmentedColormap.from_list("shades", colours, 255)
    rows, columns = (np.arange(size + 1) - 0.5 for size in cells.shape)
    ax.tick_params(axis="x", length=0)
    ax.pcolormesh(columns, rows, cells, cmap=shades, vmin=low, vmax=high, ec="white", lw=0.8)
