"""Curves with bands: the effect of a predictor, and a forecast."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..numerics import Array
from .canvas import BLUE, GREY, LITERAL, PALETTE, add_legend, finish, make_axes
from .escape import one_line

MOST_POINTS = 5000
"""Of more rows than this, a random sample is drawn."""
_LINES = ("-", "--", "-.", ":")  # they stay apart in a print without colour
_MARKERS = "os^Dv<>P"


class Captions(NamedTuple):
    """The words around a plot."""

    xlabel: str
    ylabel: str
    legend: str = ""
    notes: Sequence[str] = ()


def effect(
    places: Array,
    curves: Sequence[tuple[str, Array]],
    points: pd.DataFrame | None,
    levels: Sequence[str] | None,
    captions: Captions,
    ax: Any = None,
) -> Any:
    """Named curves, each with the columns mean, lower and upper, over the data.

    The `points` have an ``x``, a ``y`` and the place of their ``curve``, or -1. If `places` stand
    for `levels`, each gets a point and an interval.
    """
    ax, notes = make_axes(ax, 5.2 + 1.2 * (len(curves) > 1), 4.0), list(captions.notes)
    random, step = np.random.default_rng(0), 0.7 / len(curves) * (levels is not None)
    shifts = step * (np.arange(len(curves)) - (len(curves) - 1) / 2)
    if points is not None and len(points) > MOST_POINTS:
        notes.append(
            f"The points are {MOST_POINTS:,} of the {len(points):,} rows, drawn at random."
        )
        points = points.sample(MOST_POINTS, random_state=random)
    for curve, own in () if points is None else points.groupby("curve"):
        across = (
            own["x"]
            + shifts[curve] * (curve >= 0)
            + min(step, 0.4) * random.uniform(-0.3, 0.3, len(own))
        )
        colour, marker = (GREY, "o") if curve < 0 else _style(curve)[::2]
        opacity = float(np.clip(8 / np.sqrt(len(points)), 0.12, 0.6))  # type: ignore[arg-type]
        ax.scatter(across, own["y"], 12, color=colour, marker=marker, alpha=opacity, linewidths=0)
    handles = []
    for place, (_, values) in enumerate(curves):
        (mean, lower, upper), (colour, line, marker) = values.T, _style(place)
        if levels is None:
            ax.fill_between(places, lower, upper, color=colour, alpha=0.2, linewidth=0)
            handles += ax.plot(places, mean, line, color=colour, linewidth=1.8)
        else:
            ax.vlines(places + shifts[place], lower, upper, color=colour, linewidth=2)
            handles += ax.plot(
                places + shifts[place], mean, marker, color=colour, mec="white", ms=8
            )
    if levels is not None:
        texts = list(map(one_line, levels))
        slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        is_crowded = max(map(len, texts)) * len(texts) > 45
        ax.set_xticks(places, texts, **LITERAL, **(slanted if is_crowded else {}))
        ax.set_xlim(-0.6, len(levels) - 0.4)
    if len(curves) > 1:
        beside = {"loc": "upper left", "bbox_to_anchor": (1.0, 1.0), "alignment": "left"}
        add_legend(ax, handles, [name for name, _ in curves], captions.legend, **beside)
    return finish(ax, "", captions.xlabel, captions.ylabel, notes)


def fan(
    history: pd.Series,
    forecast: pd.Series,
    bands: Mapping[float, Array],
    captions: Captions,
    ax: Any,
    has_legend: bool = True,
) -> Any:
    """A series, its forecast, and the ends of the intervals of each level, widest first."""
    is_single = len(forecast) == 1
    handles = ax.plot(history.index, history.to_numpy(), color="#222222", linewidth=1.1)
    handles += ax.plot(
        forecast.index, forecast.to_numpy(), color=BLUE, linewidth=1.8, marker="o" * is_single
    )
    ends = [history.index[-1], forecast.index[0]], [history.iloc[-1], forecast.iloc[0]]
    ax.plot(*ends, ":", color=BLUE, linewidth=1.1)
    opacities = np.linspace(0.15, 0.4, len(bands))
    for opacity, (lower, upper) in zip(opacities, (ends.T for ends in bands.values()), strict=True):
        tint = tuple(1 - opacity * (1 - np.array([0.0, 0.447, 0.698])))  # BLUE on white
        draw, width = (ax.vlines, 8) if is_single else (ax.fill_between, 0)
        handles.insert(2, draw(forecast.index, lower, upper, color=tint, linewidth=width, zorder=1))
    if history.index.dtype.kind == "M":
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.margins(x=0.015)
    if has_legend:
        names = ["observed", "forecast", *(f"{100 * level:g}%" for level in reversed(list(bands)))]
        above: dict[str, Any] = {
            "loc": "lower left",
            "bbox_to_anchor": (0.0, 1.0),
            "columnspacing": 1.2,
        }
        add_legend(ax, handles, names, ncols=min(len(names), 6), borderaxespad=0.0, **above)
    return finish(ax, "", captions.xlabel, captions.ylabel, captions.notes)


def stacked_axes(ax: Any, count: int) -> list[Any]:
    """`ax`, or `count` new Axes above each other."""
    first = make_axes(ax, 6.4, 3.6 if count == 1 else 0.8 + 1.8 * count)
    if count == 1:
        return [first]
    figure = first.figure
    first.remove()
    return list(figure.subplots(count, sharex=True))


def _style(place: int) -> tuple[str, str, str]:
    return tuple(kind[place % len(kind)] for kind in (PALETTE, _LINES, _MARKERS))  # type: ignore[return-value]
