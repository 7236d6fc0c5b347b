"""A series with its averaged forecast."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..data.labels import Labels
from ..errors import ICError, UnsupportedModelError
from ..report import curves
from ..report.options import known_names, require_top
from ..selection.records import UNCHANGED

if TYPE_CHECKING:
    from .average import Average

LEAST_HISTORY, HISTORY_PER_STEP = 100, 6
"""By default the past is cut to this many times, or to so many for each step if that is more."""


def plot_forecast(
    average: Average,
    steps: int,
    exog: Any,
    levels: Any,
    history: int | None,
    series: Any,
    labels: Labels,
    ax: Any,
) -> Any:
    """See `Average.plot_forecast`."""
    require_top(history, "history")
    shares = list(levels) if pd.api.types.is_list_like(levels) else [levels]
    if not all(isinstance(share, Real) and 0 < float(share) < 1 for share in shares):
        raise ICError(f"levels= takes shares between 0 and 1, such as (0.8, 0.95), not {levels!r}.")
    forecast, notes = average.get_forecast(steps, exog), []
    fits = sorted(average._pool.predicting.fits, key=lambda member: not member.adapter.serial)
    lead = next((member for member in fits if member.transform == UNCHANGED), fits[0]).adapter
    past = np.asarray(getattr(lead, "series", lead.model.endog), dtype=float)
    past = past.reshape(len(past), -1)
    mean = np.reshape(np.asarray(forecast.predicted_mean), (steps, -1))
    try:
        bands = {
            share: np.asarray(forecast.conf_int(alpha=1 - share)).reshape(steps, -1, 2, order="F")
            for share in sorted(shares, reverse=True)
        }
    except UnsupportedModelError as error:
        bands, notes = {}, [str(error)]
    names = list(map(str, lead.outcomes or [lead.model.endog_names]))
    chosen = names if series is None else known_names(series, names, "series", "series")
    if ax is not None and len(chosen) > 1:
        raise ICError(f"One Axes holds one series. Choose it with series=, from {names}.")
    before, after = _times(lead.model, forecast.row_labels, len(past))
    shown = slice(-(history or max(LEAST_HISTORY, HISTORY_PER_STEP * steps)), None)
    time = getattr(getattr(lead.model.data.orig_endog, "index", None), "name", None)
    xlabel = labels.term(time or ("time" if before.dtype.kind != "M" else ""))
    axes = curves.stacked_axes(ax, len(chosen))
    for own, name in zip(axes, chosen, strict=True):
        place, is_last = names.index(name), own is axes[-1]
        curves.fan(
            pd.Series(past[shown, place], before[shown]),
            pd.Series(mean[:, place], after),
            {share: ends[:, place] for share, ends in bands.items()},
            curves.Captions(xlabel * is_last, labels.term(name), "", notes * is_last),
            own,
            has_legend=own is axes[0],
        )
    return axes[0] if len(axes) == 1 else np.array(axes)


def _times(model: Any, ahead: pd.Index, size: int) -> tuple[pd.Index, pd.Index]:
    """The times of the series and of its forecast, as dates or as numbers."""
    if isinstance(ahead, pd.PeriodIndex):
        past = pd.period_range(end=ahead[0] - 1, periods=size)
        return past.to_timestamp(), ahead.to_timestamp()
    if isinstance(ahead, pd.DatetimeIndex):
        return pd.date_range(end=ahead[0], periods=size + 1, freq=ahead.freq)[:-1], ahead
    labels = getattr(model.data.orig_endog, "index", None)
    if isinstance(labels, pd.Index) and labels.dtype.kind in "iuf":
        steps = np.diff(labels)
        if steps[0] > 0 and np.allclose(steps, steps[0]):
            return labels, pd.Index(labels[-1] + steps[0] * np.arange(1, len(ahead) + 1))
    return pd.RangeIndex(size), pd.RangeIndex(size, size + len(ahead))
