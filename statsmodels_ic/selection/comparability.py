"""From given fits and formulas to candidates that are likelihoods of the same observations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np

from ..adapters.core.base import Adapter
from ..adapters.core.fitting import refit_formulas, refit_rows
from ..adapters.core.refit import needs_formula_fit
from ..adapters.glm_sets import read_together
from ..data.evaluation import lacking_rows, reads_other_rows
from ..data.frames import describe_gaps
from ..data.model_data import require_data
from ..data.syntax import factors_of
from ..errors import DegenerateFitError, ICError, NotComparableError
from ..likelihoods.basis import standardise
from ..numerics import Array
from ..numerics.tolerances import DUPLICATE_LLF, EQUAL_MAXIMA
from .candidates import ALL, Candidate, Observed
from .matching import is_reordered, match_rows
from .responses import same_groups, same_numbers, to_one_scale

REPAIR = 'Pass rows="common" to refit them all on the rows that they share.'
MEASURES = {"categories": "probability"}


def assemble(candidates: Sequence[Candidate], base: Candidate | None, common: bool) -> str | None:
    """Check the candidates, bring them to the same rows and response, and score them.

    Formulas that are not yet fitted take the rows and options of `base`. Given fits are refitted
    only if `common` rows were asked for. Returns a remark if rows were dropped.
    """
    if base and (waiting := [c for c in candidates if c.adapter is None and not c.problem]):
        _fit_like(base, waiting, common)
    checked, models, shared = _align(candidates)
    remark, is_refitted = None, False
    oversized = [own.size > part.size for own, part in zip(models, shared, strict=True)]
    if any(oversized):
        has_given_fit = any(not c.formula for c in compress(checked, oversized))
        if has_given_fit and not common:
            raise _different_rows(models, shared[0].size)
        if not shared[0].size:
            raise NotComparableError("The models have no shared rows. Fit them to the same data.")
        remark = f"Models were refitted on the {shared[0].size} rows that all share."
    for candidate, part, has_more in zip(checked, shared, oversized, strict=True):
        if has_more or (common and _learned_from_dropped_rows(part.adapter)):
            candidate.hold(refit_rows(part.adapter, np.sort(part.row_numbers)))
            is_refitted = True
    if is_refitted:
        checked, models, shared = _align(candidates)
        if any(model.size > shared[0].size for model in models):
            raise _different_rows(models, shared[0].size)
    if checked:
        _settle(checked, shared)
    return remark


def _fit_like(base: Candidate, waiting: Sequence[Candidate], common: bool) -> None:
    """Fit formulas with the options of `base`, on those of its rows that they all have."""
    if (model := _observe(base)) is None:
        raise DegenerateFitError(f"{base.name!r} cannot be refitted. {base.problem}")
    formulas = [candidate.formula for candidate in waiting]
    if model.data.formula is None:
        raise needs_formula_fit(formulas[0], model.adapter)
    factors = factors_of(formulas, model.data.engine)
    lacking = model.data.verified()[0].prepared(factors).gaps(factors)
    gaps = np.any([np.zeros(len(model.data.positions)), *lacking.values()], axis=0)[model.rows]
    if gaps.all() or (gaps.any() and not common):
        raise NotComparableError(
            f"The models would be fitted to different rows: {base.name!r} uses {model.size} rows, "
            f"of which the formulas share {np.sum(~gaps)} (missing {describe_gaps(lacking)}). "
            + ("They have no shared rows." if gaps.all() else REPAIR)
        )
    outcomes = refit_formulas(model.adapter, formulas, model.row_numbers[~gaps] if common else None)
    for candidate, outcome in zip(waiting, outcomes, strict=True):
        candidate.hold(outcome)


def _observe(candidate: Candidate) -> Observed | None:
    """A model's rows. A fit with broken data has none to check, and gets no weight."""
    if (adapter := candidate.adapter) is not None and not candidate.problem:
        require_data(adapter.model, candidate.name)
        try:
            adapter.check_once()
            adapter.data.record_names()
            return Observed(candidate.name, adapter)
        except DegenerateFitError as error:
            candidate.problem = str(error)
    return None


def _align(
    candidates: Sequence[Candidate],
) -> tuple[list[Candidate], list[Observed], list[Observed]]:
    """The candidates that have rows; those rows; and the rows that all share, in one order."""
    if not (found := {c: model for c in candidates if (model := _observe(c))}):
        return [], [], []
    models = list(found.values())
    reference = max(models, key=_knowledge)  # whatever the order in which they were given
    for model in models:
        _require_same_kind(reference, model)
    _require_one_approximation(models)
    matches = [ALL if model is reference else match_rows(reference, model) for model in models]
    is_shared = np.ones(reference.size, dtype=bool)
    for model, places in zip(models, matches, strict=True):
        if places is not ALL:
            is_shared &= places >= 0
            if model.sample.serial and is_reordered(places):
                raise NotComparableError(
                    f"{reference.name!r} and {model.name!r} take the series in a different "
                    "order, and each conditions a value on those before it. Sort both by time."
                )
    kept = ALL if is_shared.all() else np.flatnonzero(is_shared)
    orders = (kept if places is ALL else places[kept] for places in matches)
    return list(found), models, list(map(Observed.on, models, orders))


def _settle(candidates: Sequence[Candidate], models: Sequence[Observed]) -> None:
    """Check what else the rows carry, and score the candidates on one response."""
    first = max(models, key=lambda model: "trials" in model.sample.conditions)
    read_together(dict(enumerate(model.adapter for model in models)))
    for candidate, model in zip(candidates, models, strict=True):
        if model is not first:
            _require_same_conditions(first, model)
        candidate.read()
    to_one_scale(models, candidates)
    if any(model.order is not ALL for model in models):
        orders = [np.arange(model.size)[model.order] for model in models]
        as_the_first = np.empty_like(orders[0])
        as_the_first[orders[0]] = np.arange(models[0].size)
        for candidate, order in zip(candidates, orders, strict=True):
            if not np.array_equal(order, orders[0]):
                candidate.row_order = order[as_the_first]
    scored = [candidate for candidate in candidates if not candidate.problem]
    _note_duplicates(scored)
    for candidate in scored:
        candidate.take_stated()


def _knowledge(model: Observed) -> tuple[Any, ...]:
    """How much a model knows about its rows."""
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


def _require_same_conditions(first: Observed, second: Observed) -> None:
    a, b = first.sample, second.sample

    def differ(same: Callable[[Array, Array], bool], one: Any, other: Any) -> bool:
        return not same(*np.broadcast_arrays(np.atleast_1d(first.take(one)), second.take(other)))

    unequal = [x for x, own in b.conditions.items() if differ(same_numbers, a.conditions[x], own)]
    for name in sorted({*a.partitions, *b.partitions}):
        if differ(same_groups, a.partitions.get(name, 0), b.partitions.get(name, 0)):
            unequal.append(name)
    weights = [1.0 if sample.weights is None else sample.weights for sample in (a, b)]
    if a.weights is not b.weights and differ(same_numbers, *weights):
        unequal.append("frequency weights")
    if unequal:
        raise NotComparableError(
            f"{first.name!r} and {second.name!r} differ in their {' and '.join(unequal)}, so "
            "they are not likelihoods of the same observations. Fit both with the same."
        )


def _learned_from_dropped_rows(adapter: Adapter) -> bool:
    """Whether incomplete rows helped to place the fit's knots, centres or the like."""
    data = adapter.data
    if data.formula is None or not len(data.positions) < data.size == len(data.table):
        return False
    factors = factors_of([data.formula], data.engine)
    ready = data.with_names().prepared(factors)
    return any(
        reads_other_rows(ready, code, by_order=False) and not reads_other_rows(ready, code, True)
        for code in factors
    )


def _different_rows(models: Sequence[Observed], count: int) -> NotComparableError:
    """The refusal of models that share only `count` rows, with the causes."""
    accounts = {_account(model): model.name for model in models}  # one model stands for its like
    listed = "; ".join(f"{name!r} {account}" for account, name in list(accounts.items())[:6])
    return NotComparableError(
        "The models were fitted to different rows, so their likelihoods cannot be compared: "
        + (f"each {next(iter(accounts))}. " if len(accounts) == 1 else f"{listed}. ")
        + (f"They share {count} rows. {REPAIR}" if count else "They have no shared rows.")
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


def _note_duplicates(candidates: Sequence[Candidate]) -> None:
    """Note on each model the others that are the same model, given twice or in another coding."""
    groups: list[list[Candidate]] = []
    tied: list[list[Candidate]] = []  # the groups with the present k and llf
    for c in sorted(candidates, key=lambda c: (c.k, c.llf)):
        lowest = c.llf - EQUAL_MAXIMA - DUPLICATE_LLF * abs(c.llf)
        tied = [group for group in tied if group[0].k == c.k and group[0].llf >= lowest]
        if (group := next((g for g in tied if _same_span(g[0], c)), None)) is None:
            tied.append(group := [])
            groups.append(group)
        group.append(c)
    for group in groups:
        for c in group if len(group) > 1 else ():
            twins = ", ".join(sorted(str(twin.name) for twin in group if twin is not c))
            c.notes += (f"the same model as {twins} (a duplicate or recoded), so it counts again",)


def _same_span(*pair: Candidate) -> bool:
    """False if equal likelihoods are an accident, as they can be with discrete data."""
    designs = [np.insert(c.adapter.design().matrix[c.rows], 0, 1.0, axis=1) for c in pair]
    if len(designs[0]) != len(designs[1]) or not all(np.isfinite(d).all() for d in designs):
        return True
    a, b = sorted((standardise(design).columns for design in designs), key=np.shape)
    return bool(np.allclose(np.sum((b.T @ a / len(a)) ** 2, axis=0), 1))
