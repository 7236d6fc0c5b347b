"""From the ``cv=``, ``initial=`` and ``horizon=`` of a user to the folds that a set shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ..adapters.core.base import Adapter
from ..adapters.core.dependence import read_dependence
from ..data.frames import row_values
from ..data.quiet import quietly
from ..errors import ICError, NotComparableError, UnknownNameError
from ..numerics import Array
from ..validation.densities import held_out, joint_groups, read_likelihood
from ..validation.folds import Folds
from .records import UNCHANGED, ResponseTransform
from .scoring import Scoring


class Groups(NamedTuple):
    """For each row a code from 0, and for each code a label."""

    codes: Array
    labels: pd.Index

    @classmethod
    def of(cls, values: Any, name: Any = "group") -> Groups:
        """In the order of the labels, if they have one."""
        try:
            codes, labels = pd.factorize(values, sort=True)
        except TypeError:
            codes, labels = pd.factorize(values)
        labels = labels if isinstance(labels, pd.MultiIndex) else pd.Index(labels, name=name)
        return cls(codes, labels)

    def holds(self, other: Groups) -> bool:
        """Whether each of the `other` groups lies within one of these."""
        owner = np.empty(len(other.labels), dtype=int)
        owner[other.codes] = self.codes
        return bool((owner[other.codes] == self.codes).all())

    def describe(self, code: int) -> str:
        return f"the group {self.labels[code : code + 1].tolist()[0]!r}"


class ModelRows:
    """One model of a set. Its `order` lines its entering rows up with those of the others."""

    def __init__(self, adapter: Adapter, order: Array | None = None) -> None:
        self.adapter, self.order, self.likelihood = adapter, order, read_likelihood(adapter)
        self.sample, self.data = adapter.sample(), adapter.data
        rows = self.sample.rows
        self.rows = self.aligned(np.arange(len(self.sample.response)) if rows is None else rows)

    def aligned(self, values: Any) -> Any:
        """From the order of this model's entering rows to that of the set."""
        return values if self.order is None else values[self.order]

    @cached_property
    def labels(self) -> pd.Index:
        labels = self.data.labels
        if labels is None:
            is_whole = self.order is None and len(self.rows) == self.data.size
            return pd.Index(range(self.data.size) if is_whole else self.data.positions[self.rows])
        return labels if self.order is None and self.sample.rows is None else labels[self.rows]

    def joint(self) -> Groups | None:
        """The groups whose rows have only a joint density."""
        if (codes := joint_groups(self.likelihood, self.sample.partitions)) is None:
            return None
        found, model = Groups.of(self.aligned(codes)), self.adapter.model
        if not hasattr(model, "random_terms"):
            named = self._named(found, getattr(model, "groups", None))
            return named or found
        terms = (self._named(found, term.levels[term.codes]) for term in model.random_terms)
        return next(filter(None, terms), found if model.random_terms else None)

    def clusters(self) -> tuple[list[Groups], Array | None]:
        """Each way in which the errors are clustered; and the rows' times if they are serial."""
        adapter = self.adapter
        if adapter.serial:
            return [], self.rows
        if not adapter.declares_dependence:
            return [], None
        if (dependence := read_dependence(adapter)) is None:
            raise ICError("The fit does not record its clusters. Give their labels as cv=.")
        if dependence.cov_type == "hac":
            return [], self.rows
        options = getattr(adapter.results, "cov_kwds", None) or {}
        if dependence.cov_type == "hac-groupsum":
            return [], Groups.of(np.asarray(options["time"])[self.rows]).codes
        ways = [Groups.of(way[self.rows]) for way in dependence.clusters.T]
        given = options.get("groups", getattr(adapter.model, "groups", None))
        return [self._named(way, given) or way for way in ways], None

    def _named(self, groups: Groups, labels: Any) -> Groups | None:
        """The same groups under the model's own `labels`, if they are theirs."""
        if labels is None or np.shape(labels) != self.data.positions.shape:
            return None
        labels = labels if isinstance(labels, pd.Index) else pd.Index(np.asarray(labels))
        named = Groups.of(labels[self.rows], labels.name or "group")
        return named if named.holds(groups) and groups.holds(named) else None


class Split(NamedTuple):
    """The folds of a set, with what its results are listed by.

    Attributes
    ----------
    joint : Groups or None
        The groups that are scored as wholes.
    units : ndarray or None
        For each row, the code of a set of rows that is independent of the others.
    fold_labels : Index or None
        Those of the folds, if they have any.
    words : str
        How the rows were held out.
    is_sound : bool
        Whether the folds allow for any dependence that the fits declare.
    """

    folds: Folds
    lead: ModelRows
    joint: Groups | None
    units: Array | None
    fold_labels: pd.Index | None
    words: str
    is_sound: bool = True


def split_rows(models: Sequence[ModelRows], scoring: Scoring) -> Split:
    """The folds that the options ask for, or else those that suit the models."""
    lead = max(models, key=lambda m: (len(m.data.positions), m.data.labels is not None))
    cv, size, horizon = scoring.cv, len(lead.rows), scoring.horizon or 1
    joint = _outermost(list(filter(None, (model.joint() for model in models))), "random effects")
    ways, times = [], None
    for model in models:
        try:
            own_ways, own_times = model.clusters()
        except ICError:
            if cv is None:
                raise
            continue
        ways += own_ways
        if own_times is not None and (times is None or own_times.max() > times.max()):
            times = own_times

    def row(place: int) -> str:
        return f"row {lead.labels[place : place + 1].tolist()[0]!r}"

    if cv is None and (times is not None or scoring.initial or scoring.horizon):
        times = lead.rows if times is None else times
        initial = scoring.initial or (int(times.max()) + 1) // 2
        folds = Folds.of_window(times, initial, horizon, row)
        words = f"{horizon} step{'s' * (horizon > 1)} ahead, from an expanding window of {initial}"
        return Split(folds, lead, joint, times, None, words)

    is_loo, is_count = isinstance(cv, str) and cv == "loo", isinstance(cv, Integral)
    ways += [joint] if joint else []
    groups = _outermost(ways, "clusters") if cv is None or is_count else joint
    units = groups or (ways[0] if len(ways) == 1 else None)
    labels = None
    if is_count:
        folds, words = _random_folds(int(cv), groups, size, scoring.seed), f"{cv} random folds"
        words += f" of the {len(groups.labels):,} groups" if groups else ""
    elif (cv is None or is_loo) and groups is None:
        folds, words = Folds.of_rows(size, row), "one row at a time"
        labels = lead.labels
    elif (
        cv is None
        or is_loo
        or not ((hasattr(cv, "split") and not isinstance(cv, str)) or _are_pairs(cv))
    ):
        units = groups if cv is None or is_loo else _given_groups(cv, models)
        assert units is not None
        if len(units.labels) < 2:
            raise ICError("There is only one fold, and so no row to train on. Give two or more.")
        folds, labels = Folds.of_codes(units.codes, units.describe), units.labels
        words = f"one of {len(folds):,} groups at a time"
    else:
        folds = Folds.of_pairs(size, _pairs(cv, lead, units))
        words = f"{len(folds):,} given splits"
    if joint is not None:
        folds.by_group(joint.codes)
    is_sound = folds.training is not None or (
        times is None and all(_keeps_whole(folds, way) for way in ways)
    )
    return Split(folds, lead, joint, units and units.codes, labels, words, is_sound)


def _outermost(ways: Sequence[Groups], what: str) -> Groups | None:
    outer = min(ways, key=lambda way: len(way.labels), default=None)
    if outer is not None and not all(map(outer.holds, ways)):
        raise ICError(
            f"The groups of the {what} are crossed, so none is independent of the others. "
            + ("Give the labels of one kind as cv=, or name" if what == "clusters" else "Name")
            + " another criterion, such as 'aicc'."
        )
    return outer


def _keeps_whole(folds: Folds, groups: Groups) -> bool:
    keys = folds.owner * len(groups.labels) + groups.codes[folds.rows]
    keys, counts = np.unique(keys, return_counts=True)
    return bool((counts == np.bincount(groups.codes)[keys % len(groups.labels)]).all())


def _random_folds(count: int, groups: Groups | None, size: int, seed: int) -> Folds:
    most = size if groups is None else len(groups.labels)
    if not 2 <= count <= most:
        raise ICError(
            f"cv={count} is no number of folds for {most} {'groups' if groups else 'rows'}: one "
            f"fold would leave no row to train on, and each needs some. Give 2 to {most}."
        )
    codes = (np.random.default_rng(seed).permutation(most) % count).astype(
        np.min_scalar_type(count)
    )
    return Folds.of_codes(codes[groups.codes] if groups else codes, lambda fold: f"fold {fold + 1}")


def _given_groups(cv: Any, models: Iterable[ModelRows]) -> Groups:
    """Labels follow the first model that can place them."""
    if isinstance(cv, str):
        for model in models:
            if cv in model.data.table.columns and len(model.data.table) == model.data.size:
                values = np.asarray(model.data.table[cv])[model.data.positions[model.rows]]
                return _complete(values, cv)
        raise UnknownNameError(
            f"cv={cv!r} is neither 'loo' nor a column of the data behind a formula. Check its "
            "name, or pass the labels themselves."
        )
    model = next(iter(models))
    data, values = model.data, cv
    if data.labels is not None and isinstance(cv, pd.Series):
        values = row_values({"cv": cv}, pd.DataFrame(index=data.labels), ()).get("cv", cv)
    values = np.asarray(values)
    places = {len(model.rows): model.aligned(np.arange(len(model.rows)))}
    places |= {data.size: data.positions[model.rows], len(data.positions): model.rows}
    if values.ndim != 1:
        raise ICError(
            "cv= takes 'loo', a whole number of folds, a label for each row or the name of their "
            f"column, a splitter, or pairs of training and held-out rows; not {cv!r:.60}."
        )
    if len(values) not in places:
        raise ICError(
            f"cv= has {len(values)} labels, but the model has {len(data.positions)} rows. Give one "
            "for each row, or the name of a column."
        )
    return _complete(values[places[len(values)]], getattr(cv, "name", None) or "group")


def _complete(values: Array, name: Any) -> Groups:
    if values.ndim > 1:
        raise ICError(f"The frame has several columns named {name!r}. Rename them.")
    if missing := int(pd.isna(values).sum()):
        raise ICError(f"cv= has a missing label in {missing} of the rows. Give each row a label.")
    return Groups.of(values, name)


def _are_pairs(cv: Any) -> bool:
    is_list = isinstance(cv, list | tuple) and len(cv) > 0
    return is_list and all(isinstance(x, list | tuple) and len(x) == 2 for x in cv)


def _pairs(cv: Any, lead: ModelRows, groups: Groups | None) -> Iterator[tuple[Array, Array]]:
    """A splitter divides the model's rows, of which only those that enter are kept."""
    size = len(lead.data.positions)
    numbers = np.full(size, -1)
    numbers[lead.rows] = np.arange(len(lead.rows))

    def entering(given: Any) -> Array:
        rows = np.asarray(given)
        rows = np.flatnonzero(rows) if rows.dtype == bool and rows.shape == (size,) else rows
        if rows.size and not (
            rows.ndim == 1 and rows.dtype.kind in "iu" and 0 <= rows.min() <= rows.max() < size
        ):
            raise ICError(f"The splits of cv= must be positions among the model's {size} rows.")
        return (kept := numbers[rows.astype(int)])[kept >= 0]

    pairs = cv if _are_pairs(cv) else _split(cv.split, lead, groups and groups.codes[numbers])
    return ((entering(train), entering(test)) for train, test in pairs)


def _split(split: Callable[..., Any], lead: ModelRows, groups: Array | None) -> Iterator[Any]:
    design, response = lead.adapter.design().matrix, np.asarray(lead.sample.response)
    padded = np.repeat(response[:1], len(design), axis=0)
    padded[lead.rows] = lead.aligned(response)
    try:
        with quietly():  # a splitter may say that it ignores the groups
            yield from split(design, padded, *([] if groups is None else [groups]))
    except (TypeError, ValueError) as error:
        raise ICError(
            f"The splitter of cv= failed: {error} One that needs more than the design and the "
            "response can be run beforehand: cv=list(splitter.split(X, y, groups))."
        ) from error


class Entries(NamedTuple):
    """What the held-out densities are listed by: rows, groups or folds.

    Attributes
    ----------
    codes : ndarray or None
        The entry to which each of the folds' rows adds. None if each is one, in order.
    repeats : ndarray or float
        How often each entry is held out.
    rows : ndarray
        One row of each entry.
    """

    split: Split
    index: pd.Index
    codes: Array | None
    repeats: Any
    rows: Array

    @classmethod
    def of(cls, split: Split) -> Entries:
        folds, joint, labels = split.folds, split.joint, split.lead.labels
        if split.lead.sample.kind == "partial":
            rows, index = folds.rows[folds.starts[:-1]], split.fold_labels
            if index is None:
                index = labels[rows] if folds.is_window else pd.RangeIndex(len(folds), name="fold")
            return cls(split, index, folds.owner, len(folds.rows) / len(set(folds.rows)), rows)
        if joint is None and split.fold_labels is labels:
            return cls(split, labels, None, 1.0, folds.rows)
        if joint is None and (np.bincount(folds.rows, minlength=folds.size) == 1).all():
            return cls(split, labels, folds.rows, 1.0, np.arange(folds.size))
        codes, labels = joint or (np.arange(folds.size), labels)
        counts = np.bincount(codes[folds.rows], minlength=len(labels))
        held, rows = np.flatnonzero(counts), np.empty(len(labels), dtype=int)
        rows[codes] = np.arange(folds.size)
        numbers, repeats = np.cumsum(counts > 0) - 1, (counts / np.bincount(codes))[held]
        index = labels if len(held) == len(labels) else labels[held]
        return cls(split, index, numbers[codes[folds.rows]], repeats, rows[held])

    def densities(self, model: ModelRows, transform: ResponseTransform = UNCHANGED) -> Array:
        """Those of one model, as densities of the response on which its set is compared."""
        folds = self.split.folds.renumbered(model.order)
        values = held_out(model.adapter, model.likelihood, folds)
        if transform != UNCHANGED and model.sample.measure.startswith("density"):
            values = values + _log_jacobians(model, transform)[folds.rows]
        return values if self.codes is None else np.bincount(self.codes, values) / self.repeats

    def counts(self) -> Array | None:
        """How many observations each entry stands for, if the rows have frequency weights."""
        lead = self.split.lead
        if lead.sample.weights is None or self.split.joint is not None:
            return None
        return lead.aligned(lead.sample.weights)[self.rows]

    def units(self) -> Array | None:
        """For each entry, the code of a set of entries that is independent of the others."""
        if self.split.units is None or self.split.lead.sample.kind == "partial":
            return None
        return np.unique(self.split.units[self.rows], return_inverse=True)[1]


def _log_jacobians(model: ModelRows, transform: ResponseTransform) -> Array:
    """For each entering row, the log slope of the model's response in that of the set."""
    power, _, factor, offset = transform
    if np.isnan(factor):
        raise NotComparableError(
            "Models of several series are cross-validated on one scale only. Transform the series "
            "alike in all of them."
        )
    sample, slopes = model.sample, np.full(len(model.rows), np.log(abs(factor)))
    response = np.ravel(sample.response)
    if power != 1:
        scaled = (response - offset) / factor
        slopes += (power - 1) * (special.log1p(power * scaled) / power if power else scaled)
    if sample.measure != "density":  # the zeros have a probability, which no transform changes
        slopes *= response != 0
    return slopes if sample.weights is None else slopes * sample.weights
