"""The rules for what may be compared, and the rows that a set of models shares."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..data.evaluation import lacking_rows
from ..data.frames import describe_gaps
from ..data.syntax import factors_of
from ..errors import ICError, NotComparableError
from ..numerics import Array
from .candidates import Candidate
from .matching import match_rows
from .observed import ALL, Observed
from .responses import Response, on_one_scale, same_groups
from .transforms import same_numbers

REPAIR = 'Pass rows="common" to refit them all on the rows that they share.'
MEASURES = {"categories": "probability"}


class Alignment:
    """Every model's rows, matched to those of one of them.

    Making one refuses models whose likelihoods differ in kind or in their response.
    """

    def __init__(self, models: Sequence[Observed]) -> None:
        self.models = models
        # The model that knows most about its rows, whatever the order in which they were given.
        self.reference = reference = max(models, key=_knowledge)
        for model in models:
            _require_same_kind(reference, model)
        _require_one_approximation(models)
        self.places = [ALL if m is reference else match_rows(reference, m) for m in models]
        self.shared = np.ones(reference.size, dtype=bool)
        for model, places in zip(models, self.places, strict=True):
            if places is not ALL:
                self.shared &= places >= 0
                if model.sample.serial and (np.diff(places[places >= 0]) < 0).any():
                    raise NotComparableError(
                        f"{reference.name!r} and {model.name!r} take the series in a different "
                        "order, and each conditions a value on those before it. Sort both by time."
                    )

    def exclude(self, index: int, lacking: Array) -> None:
        """Stop sharing the entering rows of one model that the mask `lacking` marks."""
        self.shared &= ~lacking[self.places[index]]

    def shared_rows(self, index: int) -> Array:
        """The shared rows, as one model numbers them for a refit."""
        if not self.shared.any():
            raise NotComparableError("The models have no shared rows. Fit them to the same data.")
        places = self.places[index]
        chosen = np.flatnonzero(self.shared) if places is ALL else places[self.shared]
        return self.models[index].model_rows(chosen)

    def oversized(self) -> list[int]:
        """Which models have rows that another lacks."""
        count = np.count_nonzero(self.shared)
        return [index for index, model in enumerate(self.models) if model.size > count]

    def different_rows(self) -> NotComparableError:
        """The refusal of models on different rows, with the counts and their causes."""
        accounts: dict[str, Any] = {}
        for model in self.models:
            accounts.setdefault(_account(model), model.name)
        listed = "; ".join(f"{name!r} {account}" for account, name in list(accounts.items())[:6])
        if len(accounts) == 1:
            listed = f"each {next(iter(accounts))}"
        count = np.count_nonzero(self.shared)
        return NotComparableError(
            f"The models were fitted to different rows, so their likelihoods cannot be compared: "
            f"{listed}. "
            + (f"They share {count} rows. {REPAIR}" if count else "They have no shared rows.")
        )

    def settle(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Check what else the rows carry, and bring the candidates to one response."""
        responses = [Response(*pair) for pair in zip(self.models, self.places, strict=True)]
        with_trials = next((r for r in responses if "trials" in r.model.sample.conditions), None)
        for response in responses:
            _require_same_conditions(Response(self.reference, ALL), response)
            if with_trials:
                _require_same_conditions(with_trials, response)
        settled = on_one_scale(responses, candidates)
        if all(places is ALL for places in self.places):
            return settled
        orders = [np.arange(self.reference.size)[places] for places in self.places]
        first = np.empty_like(orders[0])
        first[orders[0]] = np.arange(len(first))
        return [
            c if np.array_equal(order, orders[0]) else c.changed(row_order=order[first])
            for c, order in zip(settled, orders, strict=True)
        ]


def _knowledge(model: Observed) -> tuple[Any, ...]:
    columns = np.shape(getattr(model.adapter.model, "exog", ()))[1:]
    labelled = model.data.frame is not None, model.data.labels is not None
    return model.sample.serial, *labelled, model.size, columns, str(model.name)


def _require_same_kind(first: Observed, second: Observed) -> None:
    a, b = first.sample, second.sample
    measures = [MEASURES.get(sample.measure, sample.measure) for sample in (a, b)]
    grouped = ["trials" in sample.conditions for sample in (a, b)]
    if a.kind != b.kind:
        reason = f"one has a {a.kind} likelihood and the other a {b.kind} one"
    elif measures[0] != measures[1]:
        reason = f"the likelihood of one is a {measures[0]} and that of the other a {measures[1]}"
    elif grouped[0] != grouped[1] and "categories" in (a.measure, b.measure):
        reason = "one has grouped binomial rows and the other binary ones, which changes llf and n"
    elif given := sorted((a.conditions.keys() ^ b.conditions.keys()) - {"trials"}):
        reason = f"only one of them conditions on {' and '.join(given)}"
    elif first.response.shape[1:] != second.response.shape[1:]:
        reason = "they model different numbers of series"
    else:
        return
    raise NotComparableError(
        f"{first.name!r} and {second.name!r} cannot be compared: {reason}. Compare models of one "
        "kind, fitted to the data in one form."
    )


def _require_one_approximation(models: Sequence[Observed]) -> None:
    ways = {m.sample.approximation: m.name for m in models if m.sample.approximation}
    if len(ways) > 1:
        listed = " and ".join(f"{name!r} by {way}" for way, name in ways.items())
        raise NotComparableError(
            f"The random effects are integrated out in two ways, {listed}, and the difference "
            "would count as fit. Fit all the models with the same n_quad=."
        )


def _require_same_conditions(first: Response, second: Response) -> None:
    a, b = first.model.sample, second.model.sample

    def both(one: Any, other: Any) -> Sequence[Array]:
        return np.broadcast_arrays(np.atleast_1d(first.take(one)), second.take(other))

    differing = [
        name
        for name in a.conditions
        if name in b.conditions and not same_numbers(*both(a.conditions[name], b.conditions[name]))
    ]
    differing += [
        name
        for name in sorted({*a.partitions, *b.partitions})
        if not same_groups(*both(a.partitions.get(name, 0), b.partitions.get(name, 0)))
    ]
    weights = [1.0 if sample.weights is None else sample.weights for sample in (a, b)]
    if not (a.weights is b.weights or same_numbers(*both(*weights))):
        differing.append("frequency weights")
    if differing:
        raise NotComparableError(
            f"{first.model.name!r} and {second.model.name!r} differ in their "
            f"{' and '.join(differing)}, so they are not likelihoods of the same observations. "
            "Fit both with the same."
        )


def _account(model: Observed) -> str:
    """How many rows a model uses, and where the others went."""
    data, held_back = model.data, model.sample.held_back
    dropped = data.size - len(data.positions)
    unused = len(data.positions) - model.size - held_back
    causes = []
    if dropped:
        gaps = {}
        if data.formula is not None and model.frame is not None:
            factors = factors_of([data.formula], data.engine)
            with suppress(ICError):  # the frame may no longer tell
                gaps = lacking_rows(data.with_names().prepared(factors), factors)
        causes.append(f"missing {describe_gaps(gaps)}" if gaps else f"{dropped} incomplete")
    if held_back:
        causes.append(f"the first {held_back} held back for lags, differencing or burn-in")
    if unused > 0:
        causes.append(f"{unused} with no weight or no part in its likelihood")
    return f"uses {model.size} rows" + (f" ({'; '.join(causes)})" if causes else "")
