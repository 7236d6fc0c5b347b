"""The averaged mean along one predictor, with the others held at typical values."""

from __future__ import annotations

import re
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ..adapters.core.rows import FittedRows, NewData
from ..adapters.mixed.base import RandomEffectsAdapter
from ..data.frames import plain_column
from ..data.glm_data import read_link
from ..data.labels import Labels
from ..errors import ICError, UnsupportedModelError
from ..numerics import Array
from ..report import curves
from ..report.options import known_names, require_switches
from ..selection.records import UNCHANGED
from .mixture import normal_quantile
from .pool import Pool
from .predicting import Predictions
from .prediction import Prediction
from .presentation import listing

if TYPE_CHECKING:
    from .average import Average

GRID = 100
"""The points along a curve."""
MOST_VALUES, QUANTILES = 4, (0.1, 0.5, 0.9)
"""A numeric `by` with more values than these is taken at these quantiles."""
MOST_CURVES, MOST_LEVELS = 8, 60


class _Predictors(NamedTuple):
    """The data on the fitted rows.

    Attributes
    ----------
    used : list of str
        The variables that some model's mean depends on.
    factors : set of str
        Those that have levels.
    """

    frame: pd.DataFrame
    used: list[str]
    factors: set[str]

    def typical(self, name: str) -> Any:
        column = self.frame[name]
        return column.mode().iloc[0] if name in self.factors else column.mean()

    def levels(self, name: str) -> list[Any]:
        return self.frame[name].drop_duplicates().dropna().sort_values().tolist()

    def checked(self, name: str, values: Any) -> list[Any]:
        """The user's values of a variable."""
        values = list(values) if pd.api.types.is_list_like(values) else [values]
        levels = self.levels(name) if name in self.factors else None
        for value in values or [None]:
            is_number = isinstance(value, Real) and np.isfinite(float(value))
            if not (is_number if levels is None else value in levels):
                wanted = "a number" if levels is None else f"one of {levels[:20]}"
                raise ICError(f"at= gives {name!r} the value {value!r}, but it takes {wanted}.")
        return values


class _Relative(NewData):
    """Rows as differences from the `reference`, since a Cox model has no level of its own."""

    reference = 0

    def matrix(self, model: FittedRows) -> Array:
        matrix = super().matrix(model)
        return matrix - matrix[self.reference]


def plot_effect(
    average: Average, x: Any, by: Any, at: Any, alpha: float, data: bool, labels: Labels, ax: Any
) -> Any:
    """See `Average.plot_effect`."""
    require_switches(data=data)
    pool = average._pool.predicting
    if pool.widest.adapter.serial:
        raise UnsupportedModelError("These are models of a time series. Use plot_forecast(steps).")
    found, lead = _predictors(pool), pool.full or pool.lead.fitted
    if not (at is None or isinstance(at, Mapping)):
        raise ICError(f"at= takes a dict of values by variable, not {at!r}.")
    varied, at = [x] if by is None else [x, by], dict(at or {})
    known_names([*varied, *at], found.used, "x", "predictor")
    outcomes = lead.adapter.outcomes
    if by == x or (by is not None and outcomes is not None):
        raise ICError("by= takes a second predictor, and a response with a single mean.")
    chosen = {name: found.checked(name, values) for name, values in at.items()}
    if several := [name for name in chosen if name not in varied and len(chosen[name]) > 1]:
        raise ICError(f"at= gives {several[0]!r} several values. Give one, or name it in by=.")

    is_factor = x in found.factors or found.frame[x].nunique() == 2
    along = _along(found, x, chosen.get(x), is_factor)
    groups = [None] if by is None else chosen.get(by) or _groups(found, by)
    others = [name for name in found.used if name not in varied]
    fixed = {name: chosen[name][0] if name in chosen else found.typical(name) for name in others}
    new = found.frame.iloc[np.zeros(len(along) * len(groups), dtype=int)].reset_index(drop=True)
    values = {x: along * len(groups)} | {name: [value] * len(new) for name, value in fixed.items()}
    if by is not None:
        values[by] = [group for group in groups for _ in along]
    for name, column in values.items():
        new[name] = pd.Series(column, dtype=new[name].dtype if name in found.factors else float)

    options, divisor, ylabel = _response_scale(pool, lead, labels)
    if not lead.adapter.has_named_columns and hasattr(lead.model, "exog_infl"):
        options["exog_infl"] = np.tile(np.mean(lead.model.exog_infl, axis=0), (len(new), 1))
    data_at = NewData(new, pool.widest, options)
    if is_relative := lead.adapter.sample().kind == "partial":
        data_at = _Relative(new, pool.widest, options)
        if not is_factor:
            data_at.reference = int(np.abs(np.array(along) - found.frame[x].mean()).argmin())
    ends, note = _mean_and_ends(pool, data_at, alpha)
    if outcomes is None:
        ends = ends.reshape(len(groups), len(along), 3)
    else:
        ends, groups = ends.swapaxes(0, 1), list(outcomes)
    names = ["" if group is None else _text(group, labels) for group in groups]
    places = np.arange(len(along)) if is_factor else np.array(along)
    points = None
    if data and divisor is not None:
        observed = found.frame[x]
        group = np.full(len(observed), -1)
        if by is not None and (by in found.factors or found.frame[by].nunique() <= MOST_VALUES):
            group = pd.Index(groups).get_indexer(found.frame[by])
        place = pd.Index(along).get_indexer(observed) if is_factor else observed.to_numpy(float)
        response = lead.aligned(np.asarray(lead.model.endog, dtype=float)) / divisor
        points = pd.DataFrame({"x": place, "y": response, "curve": group})
        points = points[points["x"].between(places.min(), places.max())]
    held = [f"{labels.term(name)} = {_text(value, labels)}" for name, value in fixed.items()]
    if isinstance(lead.adapter, RandomEffectsAdapter):
        note += ", for a typical group"
    note += f", at {listing(held)}." if held else "."
    if is_relative:
        row = new.iloc[data_at.reference]  # type: ignore[attr-defined]
        base = ", ".join(f"{labels.term(name)} = {_text(row[name], labels)}" for name in varied)
        note += f" Risks are relative to {base}."
    return curves.effect(
        places,
        list(zip(names, ends, strict=True)),
        points,
        [_text(level, labels) for level in along] if is_factor else None,
        curves.Captions(labels.term(x), ylabel, labels.term(by) if by else "", [note]),
        ax,
    )


def _mean_and_ends(pool: Pool, data: NewData, alpha: float) -> tuple[Array, str]:
    """The mean and the ends of its interval along a last axis, and the words for them."""
    normal_quantile(alpha)
    try:
        pool.require_variances()
    except UnsupportedModelError:
        mean = np.asarray(Predictions(pool, data).labelled_mean())[..., None]
        return mean * [1, np.nan, np.nan], "Averaged mean (the models give no interval)"
    prediction = Prediction(Predictions(pool, data))
    parts = [prediction.predicted_mean[..., None], prediction.conf_int(alpha=alpha)]
    return np.concatenate(parts, axis=-1), f"Averaged mean with {100 * (1 - alpha):g}% interval"


def _predictors(pool: Pool) -> _Predictors:
    """From the user's frame where there are formulas, and from the designs otherwise."""
    columns: dict[str, pd.Series] = {}
    factors: set[str] = set()
    for fitted in [pool.full] if pool.full else [member.fitted for member in pool.fits]:
        design, frame = fitted.design, fitted.frame() if fitted.design.formula else None
        for term in design.terms:
            if frame is None:
                if term.factors and term.name not in columns:
                    columns[term.name] = pd.Series(fitted.matrix[:, term.columns[0]])
                continue
            for code in term.factors:
                for name in fitted.adapter.data.columns([code]):
                    if name not in frame.columns:
                        raise ICError(
                            "The frame behind the fits has changed. Fit the models again."
                        )
                    if name not in columns:
                        columns[name] = plain_column(frame[name]).reset_index(drop=True)
                    if columns[name].dtype.kind not in "iuf" or re.match(
                        r"C\(\s*(\w+|Q\(.*?\)|`.*?`)\s*[,)]", code
                    ):
                        factors.add(name)
        columns |= {name: v for name, v in _side_columns(fitted).items() if name not in columns}
    used = list(columns)
    if not pool.widest.adapter.has_named_columns:  # new rows are read by position
        widest = pool.widest
        return _Predictors(
            pd.DataFrame(widest.matrix, columns=widest.design.names), _slopes(widest), set()
        )
    return _Predictors(pd.DataFrame(columns), used, factors)


def _slopes(fitted: FittedRows) -> list[str]:
    return [term.name for term in fitted.design.terms if term.factors]


def _side_columns(fitted: FittedRows) -> dict[str, pd.Series]:
    """The regressors of a zero-inflated model's zeros, or the variables of a GAM's smooths."""
    if (smoother := getattr(fitted.model, "smoother", None)) is not None:
        values = fitted.aligned(np.asarray(smoother.x, dtype=float))
        return dict(pd.DataFrame(values, columns=list(map(str, smoother.variable_names))).items())
    second = fitted.adapter.second_part() if hasattr(fitted.model, "exog_infl") else None
    if second is None:
        return {}
    matrix, names = fitted.aligned(second.design.matrix), second.design.names
    varying = np.flatnonzero(np.ptp(matrix, axis=0))
    return {names[column]: pd.Series(matrix[:, column]) for column in varying}


def _along(found: _Predictors, x: str, chosen: list[Any] | None, is_factor: bool) -> list[Any]:
    if not is_factor:
        values = np.array(chosen or found.frame[x], dtype=float)
        if not values.max() > values.min():
            raise ICError(f"{x!r} has a single value. Give at={{{x!r}: (low, high)}} a range.")
        return np.linspace(values.min(), values.max(), GRID).tolist()
    if len(levels := chosen or found.levels(x)) > MOST_LEVELS:
        raise ICError(f"{x!r} has {len(levels):,} levels. Choose some, with at={{{x!r}: [...]}}.")
    return list(dict.fromkeys(levels))


def _groups(found: _Predictors, by: str) -> list[Any]:
    if by not in found.factors and found.frame[by].nunique() > MOST_VALUES:
        return found.frame[by].quantile(QUANTILES).unique().tolist()
    if len(levels := found.levels(by)) > MOST_CURVES:
        raise ICError(f"{by!r} has {len(levels):,} levels. Choose some, with at={{{by!r}: [...]}}.")
    return levels


def _response_scale(
    pool: Pool, lead: FittedRows, labels: Labels
) -> tuple[dict[str, Any], Array | float | None, str]:
    """The options of the prediction, what divides the data (None hides them), and a label."""
    adapter, label = lead.adapter, _response_label(lead, labels)
    fits = [lead] if pool.full else [member.fitted for member in pool.fits]
    options: dict[str, Any] = {}
    divisor: Any = 1.0
    if adapter.outcomes is not None:
        divisor, label = None, f"probability of {label}"
    elif adapter.sample().kind == "partial":
        divisor, label = None, labels.term("relative risk")
    elif adapter.sample().measure == "categories":
        label = f"probability of {label}"
    if pool.full is None and pool.lead.transform != UNCHANGED:
        divisor = None
    if any(fitted.offset is not None for fitted in fits):
        is_rate = adapter.mean_link is None or read_link(adapter.mean_link).power == 0
        is_rate &= adapter.outcomes is None
        offsets = [own for f in fits if (own := f.row_values("offset")) is not None]
        options = {"exposure": 1} if is_rate else {"offset": float(np.mean(offsets[0]))}
        if is_rate and offsets and any(f.row_values("exposure") is not None for f in fits):
            options["offset"] = 0
        if is_rate and divisor is not None:
            divisor = None if lead.offset is None else np.exp(lead.offset)
            label = labels.given.get("rate", f"{label} per unit of exposure")
    return options, divisor, label


def _response_label(lead: FittedRows, labels: Labels) -> str:
    """What the models' predictions are of."""
    formula, name = lead.design.formula, getattr(lead.model, "endog_names", "y")
    if np.shape(lead.model.data.orig_endog)[1:] == (2,) and lead.adapter.outcomes is None:
        successes = name if isinstance(name, str) else name[0]
        if lead.adapter.sample().measure == "categories":  # one trial a row
            return labels.term(successes)
        return labels.given.get("proportion", f"proportion of {labels.term(successes)}")
    stated = labels.models([formula]).response if formula else None
    return stated or labels.term(name)


def _text(value: Any, labels: Labels) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    text = (
        f"{value:.0f}" if "e+" in text and isinstance(value, float) and abs(value) < 1e9 else text
    )
    return labels.given.get(text, text)
