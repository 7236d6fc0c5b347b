"""How the models' responses relate: equal, relabelled, or transforms of one raw response.

A transform is recognised from the values alone, as a power or a logarithm of another response.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from ..errors import NotComparableError
from ..numerics import Array
from ..numerics.tolerances import (
    CENTRED,
    EXACT_TRANSFORM,
    LEVEL_ROUNDING,
    LOOSEST_TRANSFORM,
    NAMED_POWER,
    NO_SHIFT,
    POWER_ROOT,
    SINGLE_PRECISION,
    USUAL_BASE,
)
from .candidates import UNCHANGED, Candidate, Observed, ResponseTransform

SWAPPED = ResponseTransform(factor=-1.0, offset=0.0)
OPAQUE = ResponseTransform(factor=np.nan)
NAMED_POWERS = {
    1.0: "rescaled",
    0.0: "log",
    0.5: "square root",
    -1.0: "reciprocal",
    2.0: "square",
    -0.5: "reciprocal square root",
}
PROBES = 64


class Form(NamedTuple):
    """``level + slope * (sign * y + shift) ** power``, with the logarithm for power 0."""

    power: float = 1.0
    shift: float = 0.0
    slope: float = 1.0
    level: float = 0.0
    sign: float = 1.0

    def __call__(self, y: Array) -> Array:
        moved = self.sign * y + self.shift
        return self.level + self.slope * (moved**self.power if self.power else np.log(moved))

    @property
    def estimated(self) -> bool:
        """Whether the power is one that must have been chosen from the data."""
        return self.power not in NAMED_POWERS

    @property
    def label(self) -> str:
        name = NAMED_POWERS.get(self.power, f"Box-Cox (power {self.power:.4g})")
        if self.sign < 0:
            return f"{name} (subtracted from {self.shift:.4g})"
        return f"{name} (shifted by {self.shift:.4g})" if self.shift else name

    @property
    def transform(self) -> ResponseTransform:
        if not self.power:
            return ResponseTransform(0.0, self.shift, self.slope, self.level, self.sign)
        factor, offset = self.slope * self.power, self.level + self.slope
        return ResponseTransform(self.power, self.shift, factor, offset, self.sign)

    @property
    def cost(self) -> float:
        """How unusual the form is. The raw response is the one that makes the others plainest."""
        if self == Form():
            return 0.0
        if self.power:
            usual = [(1, 0), (1 / self.power, -1 / self.power)]
        else:
            usual = [(1 / math.log(base), 0) for base in (math.e, 2, 10)]
        plain = any(np.allclose((self.slope, self.level), pair, atol=USUAL_BASE) for pair in usual)
        oddities = 1.5 * (not plain) + bool(self.shift) + 0.5 * self.estimated + (self.sign < 0)
        return 1 + oddities + 0.2 * (abs(self.power) > 1)

    def log_slopes(self, y: Array) -> Array:
        """The log of the absolute derivative at each value."""
        moved = self.sign * y + self.shift
        return math.log(abs(self.transform.factor)) + special.xlogy(self.power - 1, moved)


def related(first: Observed, second: Observed) -> bool:
    """Whether two responses hold the same observations, row by row."""
    a, b = first.response, second.response
    if a.shape != b.shape or np.array_equal(a, b):
        return a.shape == b.shape
    if not first.sample.measure.startswith("density"):
        return _recoding(first, second) is not None
    models = [first, second]
    return all(next(_explanations(pair, models), None) for pair in _series(models))


def to_one_scale(models: Sequence[Observed], candidates: Sequence[Candidate]) -> None:
    """Make the candidates likelihoods of one and the same response."""
    if all(np.array_equal(model.response, models[0].response) for model in models[1:]):
        return
    if not models[0].sample.measure.startswith("density"):
        base = min(models, key=_plainness)
        for model, candidate in zip(models, candidates, strict=True):
            if (transform := _recoding(base, model)) is None:
                raise different_responses([base, model])
            if transform is not UNCHANGED:
                how = "swapped" if transform is SWAPPED else "recoded"
                note = f"the response's labels are {how}, against those of {base.name}"
                candidate.transform, candidate.notes = transform, (*candidate.notes, note)
        return
    for columns in _series(models):
        if not (explanations := list(_explanations(columns, models))):
            raise different_responses(models)
        _, raw, forms = min(explanations, key=lambda explanation: explanation[0])
        for candidate, model, form in zip(candidates, models, forms, strict=True):
            if form != Form() and not candidate.problem:
                _add_jacobian(candidate, model, raw, form)


def different_responses(models: Sequence[Observed]) -> NotComparableError:
    """The error for responses that are not the same observations."""
    distinct = {(model.response_name, model.size): model for model in models}
    shown = list(distinct.values()) if len(distinct) > 1 else models
    described = " and ".join(f"{m.name!r} ({m.response_name}, {m.size} rows)" for m in shown[:4])
    rule = "Counts and categories must be equal, up to their labels."
    if models[0].sample.measure.startswith("density"):
        rule = "Only logs, powers, rescalings and Box-Cox transforms of one response can be undone."
    elif models[0].sample.kind == "partial":
        rule = "Survival times must be equal, and in the same units."
    return NotComparableError(
        f"{described} have different responses or different rows: no match of their rows gives "
        f"the same values. {rule} Fit the models to one response from one frame; if only the order "
        "of the rows differs, keep the frame's index."
    )


def same_groups(first: Array, second: Array) -> bool:
    """Whether two sets of labels group the rows alike."""
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


def same_numbers(first: Array, second: Array) -> bool:
    """Whether two vectors agree, if only to single precision."""
    if np.array_equal(first, second):
        return True
    if first.shape != second.shape or not {first.dtype.kind, second.dtype.kind} <= set("biuf"):
        return False
    first, second = first.astype(float, copy=False), second.astype(float, copy=False)
    if not np.allclose(first[:PROBES], second[:PROBES], rtol=1e-3, atol=1e-3, equal_nan=True):
        return False  # spares a pass over long vectors
    present = ~np.isnan(first)
    same_gaps = np.array_equal(present, ~np.isnan(second))
    return same_gaps and _close(first[present], second[present], SINGLE_PRECISION)


def _recoding(base: Observed, other: Observed) -> ResponseTransform | None:
    """How a discrete response restates `base`, if it does."""
    a, b = base.response, other.response
    if same_numbers(a, b):
        return UNCHANGED
    if (trials := other.sample.conditions.get("trials")) is not None:
        return SWAPPED if same_numbers(a + b, other.take(trials)) else None
    measures = base.sample.measure, other.sample.measure
    if "categories" not in measures or a.ndim > 1 or not same_groups(a, b):
        return None
    return SWAPPED if np.isin(a, (0, 1)).all() and np.array_equal(b, 1 - a) else OPAQUE


def _plainness(model: Observed) -> tuple[Any, ...]:
    return model.sample.measure == "categories", len(model.response_name), str(model.name)


def _series(models: Sequence[Observed]) -> Iterator[tuple[Array, ...]]:
    """For each of the first model's series, that series as every model has it."""
    first, *others = (list(model.response.reshape(model.size, -1).T) for model in models)
    for own in others if len(first) > 1 else ():
        for i, column in enumerate(first):
            twin = next((j for j in range(len(own)) if same_numbers(column, own[j])), i)
            own[i], own[twin] = own[twin], own[i]
    return zip(first, *others, strict=True)


def _explanations(
    columns: Sequence[Array], models: Sequence[Observed]
) -> Iterator[tuple[tuple[Any, ...], Array, list[Form]]]:
    """Each raw response of which all `columns` are transforms, with its rank and their forms."""
    distinct: list[int] = []  # the first of each set of equal columns
    firsts = []
    for place, column in enumerate(columns):
        firsts.append(next((i for i in distinct if same_numbers(columns[i], column)), place))
        distinct += [place] * (firsts[-1] == place)
    if len(distinct) == 1:
        yield (), columns[0], [Form()] * len(columns)
        return
    for origin, name, raw in _raw_responses([(models[i], columns[i]) for i in distinct]):
        forms: list[Any] = list(takewhile(bool, (_recognise(raw, columns[i]) for i in distinct)))
        if len(forms) == len(distinct):
            cost = sum(form.cost for form in forms) + 0.4 * (origin == "undone")
            digits, centred, scale = _looks(raw)
            rank = (origin != "named", digits, round(cost, 3), centred, len(name), scale)
            yield rank, raw, [forms[distinct.index(first)] for first in firsts]
            if origin == "named":
                return


def _raw_responses(given: Sequence[tuple[Observed, Array]]) -> Iterator[tuple[str, str, Array]]:
    """Where each possible raw response comes from, its name and its values."""
    for model in sorted((model for model, _ in given), key=_plainness):
        if (raw := model.raw_response()) is not None:
            yield "named", "", raw
    yield from (("given", model.response_name, column) for model, column in given)
    for _, column in given:  # no model need have the raw response, as in log y against sqrt y
        for undo in (np.exp, special.exp10, np.square):
            with np.errstate(all="ignore"):
                raw = undo(column.astype(float))
            yield "undone", "", raw


def _looks(values: Array) -> tuple[int, bool, tuple[float, float]]:
    """What makes values unlikely to be raw data: many digits, a mean of 0, an odd scale."""
    probes = [abs(value) for value in values[:PROBES].tolist() if np.isfinite(value)]
    digits = max((len(f"{value:.11e}"[:13].rstrip("0")) - 1 for value in probes), default=0)
    mean, spread = float(np.nanmean(values)), float(np.nanmax(values) - np.nanmin(values))
    return min(digits, 11), abs(mean) < CENTRED * spread, (abs(np.log(spread / 10)), -mean)


def _add_jacobian(candidate: Candidate, model: Observed, raw: Array, form: Form) -> None:
    counted = np.isfinite(raw)
    if model.sample.measure != "density":  # the zeros have a probability, which stays as it is
        if form.power != 1 or abs(form.level) > NO_SHIFT * abs(form.slope) * raw.max():
            raise different_responses([model])
        counted = raw > 0
    weights = counted * (1.0 if model.sample.weights is None else model.take(model.sample.weights))
    log_jacobian = float(weights[counted] @ form.log_slopes(raw[counted]))
    if not np.isfinite(log_jacobian):
        raise NotComparableError(
            f"{candidate.name!r} has the {form.label} of a response that holds zeros, where its "
            "Jacobian is not finite. Use log1p, add a constant first, or use a model for counts."
        )
    note = f"{form.label} response: llf and the evidence include its Jacobian, {log_jacobian:.3f}"
    candidate.llf += log_jacobian
    candidate.evidence_shift += log_jacobian
    candidate.notes += (note,)
    candidate.transform = form.transform if model.response.ndim == 1 else OPAQUE
    if form.estimated:
        candidate.set_k(candidate.k + 1, "the power counts as a parameter")


def _recognise(y: Array, response: Array) -> Form | None:
    """The form that turns `y` into `response`, if there is a recognised one."""
    if same_numbers(y, response):
        return Form()
    if (form := _power_of(y, response)) is None and (form := _power_of(-1.0 * y, response)):
        return form._replace(sign=-1.0)
    return form


def _power_of(y: Array, response: Array) -> Form | None:
    present = np.isfinite(response)
    if len(y) < 3 or not np.array_equal(present, np.isfinite(y)):
        return None
    if not present.all():
        y, response = y[present], response[present]
    probes = _probes(y)
    x, t = y[probes].astype(float), response[probes].astype(float)
    steps = np.diff(t)
    if len(x) < 2 or not ((steps >= 0).all() or (steps <= 0).all()) or t[0] == t[-1]:
        return None
    with np.errstate(all="ignore"):
        for precision in (EXACT_TRANSFORM, SINGLE_PRECISION):
            for power, shift in _shapes(x, t):
                form = _line_through(Form(power, shift), x, t)
                if _close(form(x), t, precision) and _close(form(y), response, precision):
                    return form
    return None


def _probes(y: Array) -> Array:
    """The places of a few distinct values, the extremes included, in ascending order."""
    places = np.r_[y.argmin(), y.argmax(), 0 : len(y) : max(len(y) // PROBES, 1)]
    chosen = places[np.unique(y[places], return_index=True)[1]]
    return chosen if len(chosen) >= 8 else np.unique(y, return_index=True)[1]


def _shapes(x: Array, t: Array) -> Iterator[tuple[float, float]]:
    """Powers and shifts to try, the plainest first. Each leaves the points a way to disagree."""
    yield 1.0, 0.0
    shifts = [shift for shift in (0.0, 1.0) if x[0] + shift >= 0] if len(x) >= 3 else []
    yield from ((power, shift) for shift in shifts for power in NAMED_POWERS if power != 1)
    if len(x) < 5:
        return
    middle = int(np.argmin(np.abs(t - (t[0] + t[-1]) / 2)[1:-1])) + 1
    share, rise = (t[middle] - t[0]) / (t[-1] - t[0]), x[[middle, -1]] - x[0]

    def misfit(power: float, lowest: float) -> float:
        """How far the middle point is off the curve whose shifted minimum is `lowest`."""
        part, whole = special.boxcox1p(rise / lowest, power)
        return float(part / whole - share)

    for shift in shifts:
        lowest = max(x[0] + shift, 1e-30 * rise[1])
        for power in _roots(partial(misfit, lowest=lowest), -10, 10):
            if min(abs(power - named) for named in NAMED_POWERS) > NAMED_POWER:
                yield power, shift
    for power in (0.0, 0.5, -1.0):
        for size in _roots(lambda s, p=power: misfit(p, rise[1] * math.exp(s)), -40, 8):
            yield power, float(rise[1] * math.exp(size) - x[0])


def _roots(function: Callable[..., float], low: float, high: float) -> list[float]:
    """The root of a monotone function, if it has one between the bounds."""
    if not function(low) * function(high) < 0:
        return []
    return [optimize.brentq(function, low, high, xtol=POWER_ROOT, disp=False)]


def _line_through(shape: Form, x: Array, t: Array) -> Form:
    """Least squares for the slope and level, in relative errors."""
    curve, weights = shape(x), (np.abs(t) / np.abs(t).max() + 1e-8) ** -1.0
    centre, mean = (values @ weights / weights.sum() for values in (curve, t))
    weighted = (curve - centre) * weights
    slope = weighted @ (t - mean) / (weighted @ (curve - centre))
    return shape._replace(slope=float(slope), level=float(mean - slope * centre))


def _close(found: Array, target: Array, precision: float) -> bool:
    size = np.abs(target)
    typical = size[:: max(len(size) // PROBES, 1)].mean()
    ceiling = LOOSEST_TRANSFORM * np.ptp(target) + LEVEL_ROUNDING * size.max()
    return bool((np.abs(found - target) <= np.minimum(precision * (size + typical), ceiling)).all())
