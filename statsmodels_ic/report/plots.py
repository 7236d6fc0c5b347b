"""The plots. Each takes plain pandas objects and returns matplotlib Axes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .canvas import BLUE, GREY, LITERAL, ORANGE, add_legend, finish, make_axes, row_axes
from .escape import one_line
from .table import format_number

SKY = "#56B4E9"
_SIGNS = (
    (1, "+", SKY, "positive"),
    (-1, "_", ORANGE, "negative"),
    (0, "o", "#CCCCCC", "no single sign"),
)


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
    signs: pd.DataFrame,
    weights: pd.Series,
    title: str,
    label: str,
    ax: Any = None,
    notes: Sequence[str] = (),
) -> Any:
    """Terms (the columns of `signs`) by ranked models, under bars of the models' weights.

    A sign is 1 or -1, 0 for a term that has none, and NaN for one that the model lacks.
    """
    count, cells = len(signs), signs.to_numpy(dtype=float).T
    ax = row_axes(
        ax, signs.columns, float(np.clip(3.6 + 0.1 * count, 5.4, 8.0)), 2.3 + 0.2 * bool(notes)
    )
    _grid(ax, cells, [ORANGE, "#CCCCCC", SKY], -1.0, 1.0)
    handles, names, side = [], [], min(6.0, 250 / count)
    for sign, marker, colour, name in _SIGNS:
        rows, columns = np.nonzero(cells == sign)
        if len(rows):
            ax.plot(
                columns,
                rows,
                ls="",
                marker=marker,
                color="black",
                ms=side if sign else side / 3,
                mew=1,
            )
            (patch,) = ax.plot([], [], "s", color=colour, ms=11)
            handles.append((patch, ax.plot([], [], marker, color="black", ms=6 if sign else 2)[0]))
            names.append(name)
    step = -(-count // 15)
    ax.set_xticks(range(0, count, step), map(str, range(1, count + 1, step)))
    ax.set_xlim(-0.5, count - 0.5)
    ax.spines[:].set_visible(False)
    rise = np.clip(len(cells) / 4, 1.2, 2.5)  # in rows: the bars stand above the first
    ax.bar(range(count), -rise * weights.to_numpy() / weights.max(), 0.8, -0.6, color="#555555")
    ax.set_ylim(top=-0.7 - rise)
    text = f"{one_line(label)}\n(0 to {weights.max():.2g})"
    style = {"fontsize": 8, "ha": "right", "va": "center", "style": "italic", **LITERAL}
    ax.annotate(
        text,
        (-0.5, -0.6 - rise / 2),
        (-4, 0),
        textcoords="offset points",
        annotation_clip=False,
        **style,
    )
    add_legend(ax, handles, names, loc="upper left", bbox_to_anchor=(1.0, 1.0), handletextpad=0.3)
    return finish(ax, title, "rank of the model (blank: term left out)", notes=notes)


def weight_grid(
    weights: pd.DataFrame, title: str, ax: Any = None, notes: Sequence[str] = ()
) -> Any:
    """Each model's weight (rows) under each setting (columns), shaded and written out."""
    settings = [one_line(name) for name in weights.columns]
    margin = 1.2 + 0.3 * bool(notes) + 0.06 * max(map(len, settings))
    cells = weights.to_numpy(dtype=float)
    most = float(np.nanmax(cells, initial=1e-300))
    digits = _digits(most, 2)
    width = max(5.0, (0.39 + 0.08 * digits) * len(settings) + 0.6)
    ax = row_axes(ax, weights.index, width, margin)
    _grid(ax, cells, ["#C6DBEF", BLUE, "#06264D"], 0.0, most)  # even a zero differs from a blank
    for (row, column), value in np.ndenumerate(cells):
        text, colour = (
            format_number(value, "share", digits),
            "white" if value > most / 3 else "black",
        )
        ax.text(column, row, text, color=colour, ha="center", va="center", fontsize=8)
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(settings)), settings, fontsize=9, **slanted, **LITERAL)
    return finish(ax, title, notes=notes)


def intervals(
    estimates: pd.DataFrame,
    title: str,
    xlabel: str,
    ax: Any = None,
    notes: Sequence[str] = (),
    ratios: bool = False,
) -> Any:
    """A point and a line for each row of ``estimate``, ``lower`` and ``upper``.

    The numbers stand at the right, since one axis cannot suit every coefficient's units.
    `ratios` go on a log scale.
    """
    ax = row_axes(ax, estimates.index, width=5.8, margin=1.4 + 0.2 * len(notes))
    rows = np.arange(len(estimates))
    ax.axvline(float(ratios), color=GREY, linewidth=0.8)
    ax.hlines(rows, estimates["lower"], estimates["upper"], color=BLUE)
    ax.plot(estimates["estimate"].to_numpy(), rows, "o", color=BLUE, markersize=5)
    style = {"fontsize": 0.9 * ax.get_yticklabels()[0].get_fontsize(), "va": "center"}
    for row, (point, low, high) in enumerate(estimates[["estimate", "lower", "upper"]].to_numpy()):
        text = _interval_text(point, low, high, ratios)
        ax.text(1.02, row, text, transform=ax.get_yaxis_transform(), **style)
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
    llf, totals = terms["BIC"].iloc[0], terms.iloc[-1]
    ends = terms.index[[0, -1]]
    terms = terms.sub(llf * terms.index.isin(ends), axis=0)
    names = [f"{name} - llf" if name in ends else name for name in terms.index]
    ax = row_axes(ax, names, width=5.6, margin=2.8)
    for bars in _pairs(ax.barh, np.arange(len(terms)), terms):
        ax.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    ax.vlines(0, -0.5, len(terms) - 0.5, color=GREY, linewidth=0.8)
    ax.use_sticky_edges = False
    ax.margins(x=0.2)
    ax.locator_params(axis="x", nbins=6)
    ax.set_ylim(top=-1.1)  # the legend's room
    ax.legend(loc="upper right", ncols=2, frameon=False, borderaxespad=0.0)
    title = f"Log evidence {totals['Laplace']:.2f}, and {totals['BIC']:.2f} by BIC\nprior {prior}"
    return finish(ax, title, f"contribution beyond the maximum log likelihood, llf = {llf:.2f}")


def _interval_text(estimate: float, lower: float, upper: float, is_ratio: bool) -> str:
    """With the decimals that give the standard error about two figures."""
    with np.errstate(all="ignore"):
        decimals = 1 - np.floor(np.log10((upper - lower) / 4))
    decimals = max(decimals, 2) if is_ratio and estimate < 100 else decimals  # 1.03 is not 1
    is_plain = -4 <= decimals <= 6 and abs(estimate) < 1e6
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


def _grid(ax: Any, cells: Any, colours: Sequence[str], low: float, high: float) -> Any:
    """Shade `cells` through the `colours`, from `low` to `high`. A NaN stays blank."""
    from matplotlib.colors import LinearSegmentedColormap

    shades = LinearSegmentedColormap.from_list("shades", colours, 255)
    rows, columns = (np.arange(size + 1) - 0.5 for size in cells.shape)
    ax.tick_params(axis="x", length=0)
    return ax.pcolormesh(
        columns, rows, cells, cmap=shades, vmin=low, vmax=high, edgecolors="white", linewidth=0.8
    )
