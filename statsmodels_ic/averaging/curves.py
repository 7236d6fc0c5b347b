"""Averaged curves: the mean along one predictor, and a series with its forecast."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ..adapters.core.rows import FittedRows, NewData
from ..adapters.mixed.base import RandomEffectsAdapter
from ..data.frames import find_column, plain_column
from ..data.glm_data import read_link
from ..data.labels import Labels
from ..data.syntax import canonical, split, split_sides
from ..errors import ICError, UnsupportedModelError
from ..numerics import Array
from ..report import plots
from ..report.options import known_names, require_switches, require_top
from ..report.plots import finish, make_axes
from ..selection.candidates import UNCHANGED
from .mixture import normal_quantile
from .pool import Member, Pool
from .prediction import Prediction
from .presentation import listing

GRID = 100
"""The points along a curve."""
MOST_VALUES, QUANTILES = 4, (0.1, 0.5, 0.9)
"""A numeric `by` with more values than these is taken at these quantiles."""
MOST_CURVES, MOST_LEVELS = 8, 60
LEAST_HISTORY, HISTORY_PER_STEP = 100, 6
"""By default the past is cut to this many times, or to so many for each step if that is more."""
_CATEGORICAL = re.compile(r"C\(\s*(\w+|Q\(.*?\)|`.*?`)\s*[,)]")


class _Predictors:
    """The data on the fitted rows: from the user's frame, or without formulas from the designs.

    Attributes
    ----------
    frame : DataFrame
    used : list of str
        The variables that some model's mean depends on.
    factors : set of str
        Those that have levels.
    twins : dict
        The regressors of a second design that copy a column of a fit, with that fit and place.
    sides : list of str
        Its other regressors, which count as variables.
    """

    def __init__(self, pool: Pool) -> None:
        columns: dict[str, Any] = {}
        self.factors: set[str] = set()
        self.twins: dict[str, tuple[FittedRows, int]] = {}
        for fitted in pool.designs:
            columns |= {n: v for n, v in self._variables(fitted).items() if n not in columns}
        sides = {n: v for fitted in pool.designs for n, v in _side_columns(fitted).items()}
        if pool.widest.adapter.has_named_columns:  # a variable is found by its name
            sides = {name: values for name, values in sides.items() if name not in columns}
        for (name, values), fitted in product(sides.items(), pool.designs):
            if name not in self.twins and (place := find_column(values, fitted.matrix)) is not None:
                self.twins[name] = fitted, place
        self.sides = [name for name in sides if name not in self.twins]
        columns |= {name: sides[name] for name in self.sides}
        self.frame, self.used, widest = pd.DataFrame(columns), list(columns), pool.widest
        if not widest.adapter.has_named_columns:  # new rows are read by position
            self.frame = pd.DataFrame(widest.matrix, columns=widest.design.names)
            self.used, self.factors = list(self._variables(widest)), set()
        counts = widest.row_values("freq_weights", 1.0)
        self._counts = pd.Series(1.0 if counts is None else counts, self.frame.index)

    def typical(self, name: str) -> Any:
        """The commonest level, or the mean."""
        if name in self.factors:
            return self._counts.groupby(self.frame[name], observed=True).sum().idxmax()
        return np.average(self.frame[name], weights=self._counts)

    def has_levels(self, name: str, most_values: int) -> bool:
        return name in self.factors or self.frame[name].nunique() <= most_values

    def levels(self, name: str, most: float = np.inf) -> list[Any]:
        levels = pd.factorize(self.frame[name], sort=True)[1].tolist()  # numbers and text may mix
        if len(levels) > most:
            way_out = f"Choose some, with at={{{name!r}: [...]}}."
            raise ICError(f"{name!r} has {len(levels):,} levels. {way_out}")
        return levels

    def checked(self, name: str, values: Any, is_varied: bool) -> list[Any]:
        """The user's values of a variable."""
        values = list(values) if pd.api.types.is_list_like(values) else [values]
        levels = self.levels(name) if name in self.factors else None
        for value in values or [None]:
            is_number = isinstance(value, Real) and np.isfinite(float(value))
            if not (is_number if levels is None else value in levels):
                wanted = "a number" if levels is None else f"one of {levels[:20]}"
                raise ICError(f"at= gives {name!r} the value {value!r}, but it takes {wanted}.")
        if len(values) > 1 and not is_varied:
            raise ICError(f"at= gives {name!r} several values. Give one, or name it in by=.")
        return list(dict.fromkeys(values))

    def span(self, name: str, chosen: list[Any] | None) -> list[float]:
        """A grid over the range of a number, or over that of the `chosen` values."""
        values = np.array(chosen or self.frame[name], dtype=float)
        if not values.max() > values.min():
            raise ICError(f"{name!r} has one value. Give at={{{name!r}: (low, high)}} a range.")
        return np.linspace(values.min(), values.max(), GRID).tolist()

    def rows(self, values: Mapping[str, list[Any]]) -> pd.DataFrame:
        """Every combination of the `values`. The first variable changes slowest."""
        new = pd.DataFrame(product(*values.values()), columns=list(values))
        kinds = {name: self.frame[name].dtype if name in self.factors else float for name in values}
        first = self.frame.iloc[np.zeros(len(new), dtype=int)].reset_index(drop=True)
        return pd.DataFrame(dict(first.items()) | dict(new.astype(kinds).items()))

    def _variables(self, fitted: FittedRows) -> dict[str, Any]:
        terms = [term for term in fitted.design.terms if term.factors]
        if fitted.design.formula is None:
            return {term.name: fitted.matrix[:, term.columns[0]] for term in terms}
        frame, columns = fitted.verified_frame(), {}
        for code in (code for term in terms for code in term.factors):
            for name in fitted.adapter.data.columns([code]):
                columns[name] = plain_column(frame[name]).array
                if columns[name].dtype.kind not in "iuf" or _CATEGORICAL.match(code):
                    self.factors.add(name)
        return columns


class _Relative(NewData):
    """Rows as differences from the `reference`, since a Cox model has no level of its own."""

    reference = 0

    def matrix(self, model: FittedRows) -> Array:
        matrix = super().matrix(model)
        return matrix - matrix[self.reference]


def plot_effect(
    pool: Pool, x: Any, by: Any, at: Any, alpha: float, data: bool, labels: Labels, ax: Any
) -> Any:
    """See `Average.plot_effect`."""
    require_switches(data=data)
    if pool.widest.adapter.serial:
        raise UnsupportedModelError("These are models of a time series. Use plot_forecast(steps).")
    found, lead = _Predictors(pool), pool.lead.fitted
    if by == x or (by is not None and lead.adapter.outcomes is not None):
        raise ICError("by= takes a second predictor, and a response with a single mean.")
    values, is_factor = _values(found, x, by, at)
    new, along, groups = found.rows(values), values[x], values.get(by, [""])
    options, divisor, ylabel = _response_scale(pool, new, labels)
    options |= _follow_sides(found, new, pool, [x, by])

    def settings(names: list[str], row: int) -> str:
        return listing([f"{labels.term(n)} = {_text(new[n][row], labels)}" for n in names])

    held = settings([name for name in values if name not in (x, by)], 0)
    note = ", for a typical group" * isinstance(lead.adapter, RandomEffectsAdapter)
    note += f", at {held}." if held else "."
    rows = NewData(new, pool.widest, options)
    if lead.adapter.sample().kind == "partial":
        rows = _Relative(new, pool.widest, options)
        rows.reference = 0 if is_factor else int(abs(np.subtract(along, found.typical(x))).argmin())
        base = settings([name for name in (x, by) if name is not None], rows.reference)
        note += f" Risks are relative to {base}."
    ends, what = _mean_and_ends(pool, rows, alpha)
    if lead.adapter.outcomes is None:
        ends = ends.reshape(len(groups), len(along), 3)
    else:
        ends, groups = ends.swapaxes(0, 1), list(lead.adapter.outcomes)
    places, points = np.arange(len(along)) if is_factor else np.array(along), None
    if data and divisor is not None:
        frame, has_curves = found.frame, by is not None and found.has_levels(by, MOST_VALUES)
        response = (
            lead.model.endog if hasattr(lead.model, "endog") else lead.adapter.sample().response
        )
        points = pd.DataFrame({"y": lead.aligned(_undone(pool.lead, response)) / divisor})
        points["x"] = pd.Index(along).get_indexer(frame[x]) if is_factor else frame[x].astype(float)
        points["curve"] = pd.Index(groups).get_indexer(frame[by]) if has_curves else -1
        points = points[points["x"].between(places.min(), places.max())]
    names, levels = ([_text(value, labels) for value in own] for own in (groups, along))
    legend = "" if by is None else labels.term(by)
    ax, notes = plots.effect(places, ends, names, legend, points, levels if is_factor else None, ax)
    return finish(ax, "", labels.term(x), ylabel, [what + note, *notes])


def plot_forecast(
    forecast: Prediction, levels: Any, history: Any, series: Any, labels: Labels, ax: Any
) -> Any:
    """See `Average.plot_forecast`."""
    require_top(history, "history")
    shares = list(levels) if pd.api.types.is_list_like(levels) else [levels]
    if not all(isinstance(share, Real) and 0 < float(share) < 1 for share in shares):
        raise ICError(f"levels= takes shares between 0 and 1, such as (0.8, 0.95), not {levels!r}.")
    fits = forecast._pool.fits
    first = min(fits, key=lambda m: (m.transform != UNCHANGED, not m.fitted.adapter.serial))
    lead, steps, notes = first.fitted.adapter, len(forecast.row_labels), []
    names = list(map(str, lead.outcomes or [lead.model.endog_names]))
    past = _undone(first, getattr(lead, "series", lead.model.endog)).reshape(-1, len(names))
    mean = np.asarray(forecast.predicted_mean).reshape(steps, -1)
    try:
        bands = {
            share: np.asarray(forecast.conf_int(alpha=1 - share)).reshape(steps, -1, 2, order="F")
            for share in sorted(shares, reverse=True)
        }
    except UnsupportedModelError as error:
        bands, notes = {}, [str(error)]
    chosen = names if series is None else known_names(series, names, "series", "series")
    if ax is not None and len(chosen) > 1:
        raise ICError(f"One Axes holds one series. Choose it with series=, from {names}.")
    index = getattr(lead.model.data.orig_endog, "index", None)
    before, after = _times(index, forecast.row_labels, len(past))
    shown = slice(-(history or max(LEAST_HISTORY, HISTORY_PER_STEP * steps)), None)
    time = labels.term(getattr(index, "name", None) or "time" * (before.dtype.kind != "M"))
    axes = np.atleast_1d(make_axes(ax, 6.4, max(3.6, 0.8 + 1.8 * len(chosen)), len(chosen)))
    for own, name in zip(axes, chosen, strict=True):
        place, is_last = names.index(name), own is axes[-1]
        lines = pd.Series(past[shown, place], before[shown]), pd.Series(mean[:, place], after)
        plots.fan(*lines, {p: ends[:, place] for p, ends in bands.items()}, own, own is axes[0])
        label = labels.term(name) if lead.outcomes else _response_label(first, labels)
        finish(own, "", time * is_last, label, notes * is_last)
    return axes[0] if len(axes) == 1 else axes


def _values(found: _Predictors, x: Any, by: Any, at: Any) -> tuple[dict[str, list[Any]], bool]:
    """The values of `by`, of `x` and of the other predictors; and whether `x` has levels."""
    if not (at is None or isinstance(at, Mapping)):
        raise ICError(f"at= takes a dict of values by variable, not {at!r}.")
    varied, at = [x] if by is None else [by, x], at or {}
    known_names([*varied, *at], found.used, "x", "predictor")
    values = {name: found.checked(name, own, name in varied) for name, own in at.items()}
    if is_factor := x in found.factors or found.frame[x].nunique() == 2:
        values[x] = values.get(x) or found.levels(x, MOST_LEVELS)
    else:
        values[x] = found.span(x, values.get(x))
    if by is not None and by not in values:
        if found.has_levels(by, MOST_VALUES):
            values[by] = found.levels(by, MOST_CURVES)
        else:
            values[by] = found.frame[by].quantile(QUANTILES).unique().tolist()
    names = dict.fromkeys([*varied, *found.used])
    return {name: values.get(name) or [found.typical(name)] for name in names}, is_factor


def _mean_and_ends(pool: Pool, data: NewData, alpha: float) -> tuple[Array, str]:
    """The mean and the ends of its interval along a last axis, and the words for them."""
    normal_quantile(alpha)
    try:
        pool.require_variances()
    except UnsupportedModelError:
        mean = np.asarray(Prediction(pool, data, False, has_errors=False).predicted_mean)
        return mean[..., None] * [1, np.nan, np.nan], "Averaged mean (the models give no interval)"
    prediction = Prediction(pool, data, False)
    parts = [prediction.predicted_mean[..., None], prediction.conf_int(alpha=alpha)]
    return np.concatenate(parts, axis=-1), f"Averaged mean with {100 * (1 - alpha):g}% interval"


def _side_columns(fitted: FittedRows) -> dict[str, Array]:
    """The regressors of a zero-inflated model's zeros, or the variables of a GAM's smooths."""
    if (smoother := getattr(fitted.model, "smoother", None)) is not None:
        matrix, names = smoother.x, list(map(str, smoother.variable_names))
    elif hasattr(fitted.model, "exog_infl") and (second := fitted.adapter.second_part()):
        matrix, names = second.design.matrix, second.design.names
    else:
        return {}
    columns = zip(names, fitted.aligned(np.asarray(matrix, dtype=float)).T, strict=True)
    return {name: column for name, column in columns if np.ptp(column)}


def _follow_sides(
    found: _Predictors, new: pd.DataFrame, pool: Pool, varied: list[Any]
) -> dict[str, Array]:
    """Let a second design follow the `new` rows: as further columns of theirs, or as an option."""
    lead, rows = pool.lead.fitted, NewData(new, pool.widest, {})
    copies = {name: rows.matrix(own)[:, place] for name, (own, place) in found.twins.items()}
    if not lead.adapter.has_named_columns:
        if not (hasattr(lead.model, "exog_infl") and (second := lead.adapter.second_part())):
            return {}
        means = second.frame().mean()
        return {"exog_infl": pd.DataFrame(dict(means) | copies, new.index)[means.index].to_numpy()}
    new[list(copies)] = pd.DataFrame(copies, new.index)
    for name in found.sides:
        if len(pieces := [x for _, x in split(name, ":")]) > 1 and {*pieces} <= {*new}:
            new[name] = new[pieces].prod(axis=1)
        elif name not in varied and (moved := {*varied} & {*re.findall(r"\w+", name)}):
            raise UnsupportedModelError(
                f"The regressor {name!r} of the inflation cannot follow {moved.pop()!r}, since "
                "statsmodels keeps no formula for it. Build the rows, and use get_prediction(new)."
            )
    return {}


def _response_scale(
    pool: Pool, new: pd.DataFrame, labels: Labels
) -> tuple[dict[str, Any], Any, str]:
    """The options of the prediction, what divides the data (None hides them), and a label."""
    lead, fits = pool.lead.fitted, pool.designs
    adapter, sample, label = lead.adapter, lead.adapter.sample(), _response_label(pool.lead, labels)
    if sample.kind == "partial":
        label = labels.term("relative risk")
    elif adapter.outcomes is not None or sample.measure == "categories":
        label = f"probability of {label}"
    divisor: Any = 1.0 if adapter.outcomes is None and sample.kind != "partial" else None
    if all(fitted.offset is None for fitted in fits):
        return {}, divisor, label
    offsets = [own for fitted in fits if (own := fitted.row_values("offset")) is not None]
    logs = [own for fitted in fits if (own := fitted.row_values("exposure")) is not None]
    means = {"exposure": np.exp(logs[0]).mean()} if logs else {}
    is_log = adapter.mean_link is None or read_link(adapter.mean_link).power == 0
    if adapter.outcomes is not None or not is_log:
        return means | ({"offset": float(np.mean(offsets[0]))} if offsets else {}), divisor, label
    if not pool.gives_rates:
        with suppress(ICError):  # a model with no exposure may hold it as a predictor
            for fitted in fits:
                NewData(new, pool.widest, {}).shift(fitted)
            return {}, divisor, label
        implied = NewData(new, pool.widest, {}).predictor_offset(fits)
        if implied is not None and not (offsets and logs):
            return {"offset": implied} if offsets else {"exposure": np.exp(implied)}, divisor, label
        means |= {"offset": np.log(np.exp(offsets[0]).mean())} if offsets else {}
        return means, divisor, f"{label} at the mean exposure"
    has_both = offsets and logs
    if divisor is not None:
        divisor = None if lead.offset is None else np.exp(lead.offset)
        label = labels.given.get("rate", f"{label} per unit of exposure")
    return {"exposure": 1, "offset": 0 if has_both else None}, divisor, label


def _undone(member: Member, response: Any) -> Array:
    """A model's response as the one that the set shares, and that the averages predict."""
    values, (power, shift, factor, offset, sign) = np.asarray(response, float), member.transform
    if member.transform == UNCHANGED:
        return values
    boxed = (values - offset) / factor
    return sign * ((boxed + 1 if power == 1 else special.inv_boxcox(boxed, power)) - shift)


def _response_label(member: Member, labels: Labels) -> str:
    """What the models' predictions are of."""
    lead = member.fitted
    if not hasattr(lead.model, "data"):
        return labels.term("y")
    formula, name = lead.design.formula, getattr(lead.model.data, "ynames", "y")
    if member.transform != UNCHANGED and lead.adapter.outcomes is None:
        own = split_sides(formula)[0] if formula else str(name)
        inner = list(lead.adapter.data.columns([own])) if formula else []
        if len(inner) == 1 and inner != [canonical(own)]:
            return labels.term(inner[0])
        return f"{labels.term(own)}, transformed back"
    if np.shape(lead.model.data.orig_endog)[1:] == (2,) and lead.adapter.outcomes is None:
        successes = labels.term(name if isinstance(name, str) else name[0])
        if lead.adapter.sample().measure == "categories":  # one trial a row
            return successes
        return labels.given.get("proportion", f"proportion of {successes}")
    return (formula and labels.models([formula]).response) or labels.term(name)


def _text(value: Any, labels: Labels) -> str:
    text = str(value)
    if isinstance(value, float):
        text = f"{value:.0f}" if 9999 < abs(value) < 1e9 else f"{value:.4g}"
    return labels.given.get(text, text)


def _times(labels: Any, ahead: pd.Index, size: int) -> tuple[pd.Index, pd.Index]:
    """The times of a series with these `labels` and of its forecast, as dates or as numbers."""
    if isinstance(ahead, pd.PeriodIndex):
        return pd.period_range(end=ahead[0] - 1, periods=size).to_timestamp(), ahead.to_timestamp()
    if isinstance(ahead, pd.DatetimeIndex):
        return pd.date_range(end=ahead[0], periods=size + 1, freq=ahead.freq)[:-1], ahead
    if isinstance(labels, pd.Index) and labels.dtype.kind in "iuf":
        steps = np.diff(labels)
        if steps[0] > 0 and np.allclose(steps, steps[0]):
            return labels, pd.Index(labels[-1] + steps[0] * np.arange(1, len(ahead) + 1))
    return pd.RangeIndex(size), pd.RangeIndex(size, size + len(ahead))
