"""How the models' responses relate: equal, relabelled, or transforms of one raw response."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from ..errors import NotComparableError
from ..numerics import Array
from ..numerics.tolerances import CENTRED, NO_SHIFT
from .candidates import Candidate
from .observed import Observed
from .records import UNCHANGED, ResponseTransform
from .transforms import PROBES, Form, recognise, same_numbers

SWAPPED = ResponseTransform(factor=-1.0, offset=0.0)
OPAQUE = ResponseTransform(factor=np.nan)


@dataclass(frozen=True)
class Response:
    """A model's response on some of its rows, in a given order."""

    model: Observed
    rows: Any

    def take(self, values: Any) -> Any:
        """A per-row array of the model on these rows. A scalar stays as it is."""
        return np.asarray(values)[self.rows] if np.ndim(values) else values

    @property
    def values(self) -> Array:
        return self.model.response[self.rows]


def related(first: Response, second: Response) -> bool:
    """Whether two responses hold the same observations, row by row."""
    a, b = first.values, second.values
    if a.shape != b.shape or np.array_equal(a, b):
        return a.shape == b.shape
    if not first.model.sample.measure.startswith("density"):
        return _recoding(first, second) is not None
    pairs = zip(*(columns.T for columns in _matched_columns([a, b])), strict=True)
    return all(next(_explanations(pair, [first, second]), None) for pair in pairs)


def on_one_scale(responses: Sequence[Response], candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates as likelihoods of one and the same response."""
    values = [response.values for response in responses]
    if all(np.array_equal(other, values[0]) for other in values[1:]):
        return list(candidates)
    if not responses[0].model.sample.measure.startswith("density"):
        plainest = min(responses, key=_plainness)
        return [_relabelled(plainest, *pair) for pair in zip(responses, candidates, strict=True)]
    result = list(candidates)
    for columns in zip(*(matrix.T for matrix in _matched_columns(values)), strict=True):
        explanations = list(_explanations(columns, responses))
        if not explanations:
            raise different_responses([response.model for response in responses])
        _, raw, forms = min(explanations, key=lambda explanation: explanation[0])
        for i, form in enumerate(forms):
            if form != Form() and not result[i].problem:
                result[i] = _with_jacobian(result[i], responses[i], raw, form)
    return result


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


def _recoding(base: Response, other: Response) -> ResponseTransform | None:
    """How a discrete response restates `base`, if it does."""
    a, b = base.values, other.values
    if same_numbers(a, b):
        return UNCHANGED
    trials = other.model.sample.conditions.get("trials")
    if trials is not None:
        return SWAPPED if same_numbers(a + b, other.take(trials)) else None
    measures = (base.model.sample.measure, other.model.sample.measure)
    if "categories" not in measures or a.ndim > 1 or not same_groups(a, b):
        return None
    return SWAPPED if np.isin(a, (0, 1)).all() and np.array_equal(b, 1 - a) else OPAQUE


def _relabelled(base: Response, response: Response, candidate: Candidate) -> Candidate:
    transform = _recoding(base, response)
    if transform is None:
        raise different_responses([base.model, response.model])
    if transform is UNCHANGED:
        return candidate
    how = "swapped" if transform is SWAPPED else "recoded"
    note = f"the response's labels are {how}, against those of {base.model.name}"
    return candidate.changed(note, transform=transform)


def _plainness(response: Response) -> tuple[Any, ...]:
    model = response.model
    return model.sample.measure == "categories", len(model.response_name), str(model.name)


def _matched_columns(values: Sequence[Array]) -> list[Array]:
    """The responses as matrices. Several series go in the order of the first model's."""
    first, *others = (np.reshape(matrix, (len(matrix), -1)) for matrix in values)
    matched = [first]
    for other in others:
        order = list(range(other.shape[1]))
        for i in range(len(order)) if len(order) > 1 else ():
            twin = next((j for j in order if same_numbers(first[:, i], other[:, j])), order[i])
            order[order.index(twin)], order[i] = order[i], twin
        matched.append(other if order == sorted(order) else other[:, order])
    return matched


def _explanations(
    columns: Sequence[Array], responses: Sequence[Response]
) -> Iterator[tuple[tuple[Any, ...], Array, list[Form]]]:
    """Each raw response of which all `columns` are transforms, with its rank and their forms."""
    distinct: list[Array] = []
    kinds = []
    for column in columns:
        equal = (i for i, known in enumerate(distinct) if same_numbers(known, column))
        kinds.append(next(equal, len(distinct)))
        if kinds[-1] == len(distinct):
            distinct.append(column)
    if len(distinct) == 1:
        yield (), columns[0], [Form()] * len(columns)
        return
    owners = [responses[kinds.index(kind)] for kind in range(len(distinct))]
    for origin, name, raw in _raw_candidates(distinct, owners):
        forms: list[Any] = list(takewhile(bool, (recognise(raw, column) for column in distinct)))
        if len(forms) == len(distinct):
            cost = sum(form.cost for form in forms) + 0.4 * (origin == "undone")
            digits, centred, scale = _looks(raw)
            rank = (origin != "named", digits, round(cost, 3), centred, len(name), scale)
            yield rank, raw, [forms[kind] for kind in kinds]
            if origin == "named":
                return


def _raw_candidates(
    distinct: Sequence[Array], owners: Sequence[Response]
) -> Iterator[tuple[str, str, Array]]:
    """Where each possible raw response comes from, its name and its values."""
    for owner in sorted(owners, key=_plainness):
        if owner.model.raw_response is not None:
            yield "named", "", owner.take(owner.model.raw_response)
    for column, owner in zip(distinct, owners, strict=True):
        yield "given", owner.model.response_name, column
    for column in distinct:  # no model need have the raw response, as in log y against sqrt y
        for undo in (np.exp, lambda values: 10.0**values, np.square):
            with np.errstate(all="ignore"):
                raw = undo(column.astype(float))
            yield "undone", "", raw


def _looks(values: Array) -> tuple[int, bool, tuple[float, float]]:
    """What makes values unlikely to be raw data: many digits, a mean of 0, an odd scale."""
    probes = [abs(value) for value in values[:PROBES].tolist() if np.isfinite(value)]
    digits = max((len(f"{value:.11e}"[:13].rstrip("0")) - 1 for value in probes), default=0)
    mean, spread = float(np.nanmean(values)), float(np.nanmax(values) - np.nanmin(values))
    return min(digits, 11), abs(mean) < CENTRED * spread, (abs(np.log(spread / 10)), -mean)


def _with_jacobian(candidate: Candidate, response: Response, raw: Array, form: Form) -> Candidate:
    sample = response.model.sample
    counted = np.isfinite(raw)
    if sample.measure != "density":  # the zeros have a probability, which no transform changes
        if form.power != 1 or abs(form.level) > NO_SHIFT * abs(form.slope) * raw.max():
            raise different_responses([response.model])
        counted = raw > 0
    weights = counted * (1.0 if sample.weights is None else response.take(sample.weights))
    log_jacobian = float(weights[counted] @ form.log_slopes(raw[counted]))
    if not np.isfinite(log_jacobian):
        raise NotComparableError(
            f"{candidate.name!r} has the {form.label} of a response that holds zeros, where its "
            "Jacobian is not finite. Use log1p, add a constant first, or use a model for counts."
        )
    note = f"{form.label} response: llf and the evidence include its Jacobian, {log_jacobian:.3f}"
    transform = form.transform if response.values.ndim == 1 else OPAQUE
    candidate = candidate.transformed(transform, log_jacobian, note)
    if form.estimated:
        return candidate.with_k(candidate.k + 1, "the power counts as a parameter")
    return candidate
