"""The plots. Each takes plain pandas objects and returns matplotlib Axes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from .canvas import BLUE, GREY, LITERAL, ORANGE, finish, make_axes, row_axes
from .escape import one_line
from .table import format_number


def shares(
    values: pd.Series,
    title: str,
    xlabel: str,
    ax: Any = None,
    errors: pd.Series | None = None,
    most: float = 1.0,
) -> Any:
    """A labelled bar from 0 to `most` for each name, with error bars if there are `errors`."""
    ax = row_axes(ax, values.index)
    bars = ax.barh(range(len(values)), values.fillna(0.0).to_numpy(), 0.7, color=BLUE, xerr=errors)
    labels = [format_number(value, "share", _digits(most, 3)) for value in values]
    ax.bar_label(bars, labels, padding=3, fontsize=8)
    ax.set_xlim(0, 1.18 * most)
    ax.locator_params(axis="x", nbins=6)
    ax.set_xticks([tick for tick in ax.get_xticks() if tick <= min(1.001, 1.18 * most)])
    return finish(ax, title, xlabel)


def model_map(
    held: pd.DataFrame, weights: pd.Series, title: str, label: str, ax: Any = None
) -> Any:
    """Terms (the columns of `held`) by ranked models, each shaded by its weight."""
    ax = row_axes(ax, held.columns, width=6.2)
    cells = np.where(held.to_numpy(dtype=bool).T, weights.to_numpy(), np.nan)
    mesh = _grid(ax, cells, float(weights.max()))
    ax.figure.colorbar(mesh, ax=ax, label=label, aspect=max(15, len(held.columns)))
    step = -(-len(held) // 15)
    ax.set_xticks(range(0, len(held), step), map(str, range(1, len(held) + 1, step)))
    return finish(ax, title, "rank of the model (blank: term left out)")


def weight_grid(weights: pd.DataFrame, title: str, ax: Any = None) -> Any:
    """Each model's weight (rows) under each setting (columns), shaded and written out."""
    settings = [one_line(name) for name in weights.columns]
    margin = 1.2 + 0.06 * max(map(len, settings))
    cells = weights.to_numpy(dtype=float)
    most = float(np.nanmax(cells, initial=1e-300))
    digits = _digits(most, 2)
    width = max(5.0, (0.39 + 0.08 * digits) * len(settings) + 0.6)
    ax = row_axes(ax, weights.index, width, margin)
    _grid(ax, cells, most)
    for (row, column), value in np.ndenumerate(cells):
        text, colour = (
            format_number(value, "share", digits),
            "white" if value > most / 3 else "black",
        )
        ax.text(column, row, text, color=colour, ha="center", va="center", fontsize=8)
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(settings)), settings, fontsize=9, **slanted, **LITERAL)
    return finish(ax, title)


def intervals(estimates: pd.DataFrame, title: str, xlabel: str, ax: Any = None) -> Any:
    """A point and a line for each row of ``estimate``, ``lower`` and ``upper``.

    The numbers stand at the right, since one axis cannot suit every coefficient's units.
    """
    ax = row_axes(ax, estimates.index, width=6.6)
    rows = np.arange(len(estimates))
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(rows, estimates["lower"], estimates["upper"], color=BLUE)
    ax.plot(estimates["estimate"].to_numpy(), rows, "o", color=BLUE, markersize=5)
    style = {"fontsize": 0.9 * ax.get_yticklabels()[0].get_fontsize(), "va": "center"}
    for row, numbers in enumerate(estimates[["estimate", "lower", "upper"]].to_numpy()):
        text = "{:.3g} [{:.3g}, {:.3g}]".format(*numbers)
        ax.text(1.02, row, text, transform=ax.get_yaxis_transform(), **style)
    ax.locator_params(axis="x", nbins=6)
    ax.ticklabel_format(axis="x", scilimits=(-3, 4))
    return finish(ax, title, xlabel)


def sizes(weights: pd.DataFrame, title: str, ylabel: str, ax: Any = None) -> Any:
    """Two columns of weights, before and after the data, by the number of terms."""
    ax = make_axes(ax)
    _pairs(ax.bar, weights.index.to_numpy(dtype=float), weights)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.margins(y=0.18)  # the legend's room
    ax.legend(loc="upper center", ncols=2, frameon=False)
    return finish(ax, title, "number of terms", ylabel)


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


def _grid(ax: Any, cells: Any, top: float) -> Any:
    """Shade `cells` from pale to dark blue, so that even a zero differs from a blank NaN."""
    from matplotlib.colors import LinearSegmentedColormap

    shades = LinearSegmentedColormap.from_list("weight", ["#C6DBEF", BLUE, "#06264D"])
    rows, columns = (np.arange(size + 1) - 0.5 for size in cells.shape)
    ax.tick_params(axis="x", length=0)
    return ax.pcolormesh(
        columns, rows, cells, cmap=shades, vmin=0, vmax=top, edgecolors="white", linewidth=0.8
    )
