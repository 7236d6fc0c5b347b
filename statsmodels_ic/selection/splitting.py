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
from .candidates import ALL, UNCHANGED, Observed, ResponseTransform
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

    def matches(self, other: Groups) -> bool:
        """Whether both split the rows alike, whatever their labels."""
        return self.holds(other) and other.holds(self)

    def describe(self, code: int) -> str:
        return f"the group {self.labels[code : code + 1].tolist()[0]!r}"


class ModelRows(Observed):
    """One model of a set, whose `order` lines its rows up with those of the others."""

    def __init__(self, adapter: Adapter, order: Array | None = None) -> None:
        self.likelihood = read_likelihood(adapter)
        super().__init__(None, adapter, ALL if order is None else order)

    @cached_property
    def index(self) -> pd.Index:
        """The rows' labels, or else their positions."""
        if self.labels is not None:
            return self.labels
        is_whole = self.rows is ALL and self.size == self.data.size
        return pd.RangeIndex(self.size) if is_whole else pd.Index(self.positions)

    def describe(self, row: int) -> str:
        return f"row {self.index[row : row + 1].tolist()[0]!r}"

    def joint(self) -> Groups | None:
        """The groups whose rows have only a joint density."""
        if (codes := joint_groups(self.likelihood, self.sample.partitions)) is None:
            return None
        found, model = Groups.of(self.take(codes)), self.adapter.model
        if not hasattr(model, "random_terms"):
            return self._named(found, [getattr(model, "groups", None)])
        terms = model.random_terms
        return self._named(found, [term.levels[term.codes] for term in terms]) if terms else None

    def clusters(self) -> tuple[list[Groups], list[Array]]:
        """Each way in which the errors are clustered, or else the rows' times."""
        adapter = self.adapter
        dependence = None if adapter.serial else read_dependence(adapter)
        if adapter.serial or (dependence and dependence.cov_type == "hac"):
            return [], [self.row_numbers]
        if dependence is None:
            return [], []
        options = getattr(adapter.results, "cov_kwds", None) or {}
        if dependence.cov_type == "hac-groupsum":
            return [], [Groups.of(_by_row(np.asarray(options["time"]), self)).codes]
        given = options.get("groups", getattr(adapter.model, "groups", None))
        return [
            self._named(Groups.of(way[self.rows]), [given]) for way in dependence.clusters.T
        ], []

    def _named(self, groups: Groups, choices: Iterable[Any]) -> Groups:
        """The same groups, under the first of the model's own labellings that is theirs."""
        for labels in choices:
            if np.shape(labels) == self.data.positions.shape:
                index = labels if isinstance(labels, pd.Index) else pd.Index(np.asarray(labels))
                named = Groups.of(index[self.rows], index.name or "group")
                if named.matches(groups):
                    return named
        return groups


class Split:
    """The folds that the options ask for, or else those that suit a set of models.

    The held-out densities are listed by entries: rows, groups with a joint density, or the folds
    of a partial likelihood.

    Attributes
    ----------
    lead : ModelRows
        The model whose rows the folds number.
    joint : Groups or None
        The groups that are scored as wholes.
    ways, times
        How the fits declare their rows dependent: lists of `Groups`, and of the rows' times.
    words : str
        How the rows were held out.
    index : Index
        The labels of the entries.
    """

    def __init__(self, models: Sequence[ModelRows], scoring: Scoring) -> None:
        cv = scoring.cv
        self.lead = max(models, key=lambda m: (len(m.data.positions), m.data.labels is not None))
        self.joint = _outermost(list(filter(None, map(ModelRows.joint, models))), "random effects")
        self.ways: list[Groups] = []
        self.times: list[Array] = []
        for model in models:
            ways, times = model.clusters()
            for way in ways:  # the fits of a set mostly declare the same clusters
                if not any(map(way.matches, self.ways)):
                    self.ways.append(way)
            self.times += times
            if cv is None and model.adapter.declares_dependence and not (ways or times):
                raise ICError("The fit does not record its clusters. Give their labels as cv=.")
        self.ways += [self.joint] if self.joint else []
        self._units: Array | None = None  # for each row, a set that is independent of the others
        self._labels: pd.Index | None = None  # those of the folds
        if cv is None and (self.times or scoring.initial or scoring.horizon):
            self.folds, self.words = self._window(scoring.initial, scoring.horizon or 1)
        else:
            self.folds, self.words = self._partition(cv, scoring.seed, models)
        self.index, self._codes, self._repeats, self._rows = self._entries()

    def densities(self, model: ModelRows, transform: ResponseTransform = UNCHANGED) -> Array:
        """Those of one model, as densities of the response on which its set is compared."""
        folds = self.folds if model.order is ALL else self.folds.renumbered(model.order)
        values = held_out(model.adapter, model.likelihood, folds)
        if transform != UNCHANGED and model.sample.measure.startswith("density"):
            values = values + _log_jacobians(model, transform)[self.folds.rows]
        return values if self._codes is None else np.bincount(self._codes, values) / self._repeats

    def counts(self) -> Array | None:
        """How many observations each entry stands for, if the rows have frequency weights."""
        weights = self.lead.sample.weights
        return None if weights is None or self.joint else self.lead.take(weights)[self._rows]

    def units(self) -> Array | None:
        """For each entry, the code of a set of entries that is independent of the others."""
        if self._units is None or self.lead.sample.kind == "partial":
            return None
        return np.unique(self._units[self._rows], return_inverse=True)[1]

    def is_sound(self) -> bool:
        """Whether the folds allow for any dependence that the fits declare."""
        keeps_groups = all(_keeps_whole(self.folds, way) for way in self.ways)
        return self.folds.training is not None or (keeps_groups and not self.times)

    def _window(self, initial: int | None, horizon: int) -> tuple[Folds, str]:
        self._units = times = max(self.times, key=np.max, default=self.lead.row_numbers)
        initial = initial or (int(times.max()) + 1) // 2
        words = f"{horizon} step{'s' * (horizon > 1)} ahead, from an expanding window of {initial}"
        return Folds.of_window(times, initial, horizon, self.lead.describe), words

    def _partition(self, cv: Any, seed: int, models: Sequence[ModelRows]) -> tuple[Folds, str]:
        is_count, lead, ways = isinstance(cv, Integral), self.lead, self.ways
        are_pairs = _are_pairs(cv) or (hasattr(cv, "split") and not isinstance(cv, str))
        if cv is None or is_count:
            groups = _outermost(ways, "clusters")
        elif are_pairs or (isinstance(cv, str) and cv == "loo"):
            groups = self.joint
        else:
            groups = _given_groups(cv, models)
        if units := groups or (len(ways) == 1 and ways[0]):
            self._units = units.codes
        if is_count:
            folds, words = _random_folds(int(cv), groups, lead.size, seed), f"{cv} random folds"
            words += f" of the {len(groups.labels):,} groups" if groups else ""
        elif are_pairs:
            folds = Folds.of_pairs(lead.size, _pairs(cv, lead, self._units))
            words = f"{len(folds):,} given splits"
        elif groups is None:
            folds, words = Folds.of_rows(lead.size, lead.describe), "one row at a time"
            self._labels = lead.index
        elif len(groups.labels) < 2:
            raise ICError("There is only one fold, and so no row to train on. Give two or more.")
        else:
            folds, self._labels = Folds.of_codes(groups.codes, groups.describe), groups.labels
            words = f"one of {len(folds):,} groups at a time"
        if self.joint:
            folds.by_group(self.joint.codes)  # refuses a fold that cuts through a group
        return folds, words

    def _entries(self) -> tuple[pd.Index, Array | None, Any, Array]:
        """Their labels, that of each held-out row, how often each is held out, a row of each."""
        folds, labels = self.folds, self.lead.index
        if self._labels is labels:
            return labels, None, 1.0, folds.rows
        if self.lead.sample.kind == "partial":
            rows, index = folds.rows[folds.starts[:-1]], self._labels
            if index is None:
                index = labels[rows] if folds.is_window else pd.RangeIndex(len(folds), name="fold")
            return index, folds.owner, len(folds.rows) / len(set(folds.rows)), rows
        codes, labels = self.joint or (np.arange(folds.size), labels)
        counts = np.bincount(held := codes[folds.rows], minlength=len(labels))
        kept, rows = np.flatnonzero(counts), np.empty(len(labels), dtype=int)
        rows[codes] = np.arange(folds.size)
        numbers, repeats = np.cumsum(counts > 0) - 1, (counts / np.bincount(codes))[kept]
        return labels if counts.all() else labels[kept], numbers[held], repeats, rows[kept]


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
    sizes = np.bincount(groups.codes)
    touched = np.unique(folds.owner * len(sizes) + groups.codes[folds.rows]) % len(sizes)
    return bool(sizes[touched].sum() == len(folds.rows))


def _random_folds(count: int, groups: Groups | None, size: int, seed: int) -> Folds:
    most = size if groups is None else len(groups.labels)
    if not 2 <= count <= most:
        raise ICError(
            f"cv={count} is no number of folds for {most} {'groups' if groups else 'rows'}: one "
            f"fold would leave no row to train on, and each needs some. Give 2 to {most}."
        )
    codes = np.random.default_rng(seed).permutation(most) % count
    codes = codes.astype(np.min_scalar_type(count))  # which sorts faster
    return Folds.of_codes(codes[groups.codes] if groups else codes, lambda fold: f"fold {fold + 1}")


def _given_groups(cv: Any, models: Sequence[ModelRows]) -> Groups:
    """From a label for each row, or from the column of the first model whose frame has it."""
    if isinstance(cv, str):
        model = next((m for m in models if m.frame is not None and cv in m.frame), None)
        if model is None:
            raise UnknownNameError(
                f"cv={cv!r} is neither 'loo' nor a column of the data behind a formula. Check its "
                "name, or pass the labels themselves."
            )
        if model.data.formula:  # its rows must still be where they were
            model.data.verified()
        values, name = np.asarray(model.data.table[cv])[model.positions], cv
        if values.ndim > 1:
            raise ICError(f"The frame has several columns named {name!r}. Rename them.")
    else:
        values, name = _by_row(cv, models[0]), getattr(cv, "name", None) or "group"
    if missing := int(pd.isna(values).sum()):
        raise ICError(f"cv= has a missing label in {missing} of the rows. Give each row a label.")
    return Groups.of(values, name)


def _by_row(cv: Any, model: ModelRows) -> Array:
    """The labels may be for the rows of the frame, of the model, or of its likelihood."""
    data = model.data
    if data.labels is not None and isinstance(cv, pd.Series):
        cv = row_values({"cv": cv}, pd.DataFrame(index=data.labels), ()).get("cv", cv)
    if (values := np.asarray(cv)).ndim != 1:
        raise ICError(
            "cv= takes 'loo', a whole number of folds, a label for each row or the name of their "
            f"column, a splitter, or pairs of training and held-out rows; not {cv!r:.60}."
        )
    places = {model.size: model.order, data.size: model.positions, len(data.positions): model.rows}
    if len(values) not in places:
        raise ICError(
            f"cv= has {len(values)} labels, but the model has {len(data.positions)} rows. Give one "
            "for each row, or the name of a column."
        )
    return values[places[len(values)]]


def _are_pairs(cv: Any) -> bool:
    is_list = isinstance(cv, list | tuple) and len(cv) > 0
    return is_list and all(isinstance(x, list | tuple) and len(x) == 2 for x in cv)


def _pairs(cv: Any, lead: ModelRows, units: Array | None) -> Iterator[tuple[Array, Array]]:
    """A splitter divides the model's rows, of which only those that enter are kept."""
    size = len(lead.data.positions)
    numbers = np.full(size, -1)
    numbers[lead.rows] = np.arange(lead.size)

    def entering(given: Any) -> Array:
        rows = np.asarray(given)
        rows = np.flatnonzero(rows) if rows.dtype == bool and rows.shape == (size,) else rows
        are_whole = rows.ndim == 1 and rows.dtype.kind in "iu"
        if rows.size and not (are_whole and 0 <= rows.min() <= rows.max() < size):
            raise ICError(f"The splits of cv= must be positions among the model's {size} rows.")
        return (kept := numbers[rows.astype(int)])[kept >= 0]

    groups = [] if units is None else [units[numbers]]
    pairs = cv if _are_pairs(cv) else _split(cv.split, lead, groups)
    return ((entering(train), entering(test)) for train, test in pairs)


def _split(split: Callable[..., Any], lead: ModelRows, groups: list[Array]) -> Iterator[Any]:
    design, response = lead.adapter.design().matrix, np.asarray(lead.sample.response)
    padded = np.repeat(response[:1], len(design), axis=0)
    padded[lead.rows] = lead.take(response)
    try:
        with quietly():  # a splitter may say that it ignores the groups
            yield from split(design, padded, *groups)
    except (TypeError, ValueError) as error:
        raise ICError(
            f"The splitter of cv= failed: {error} One that needs more than the design and the "
            "response can be run beforehand: cv=list(splitter.split(X, y, groups))."
        ) from error


def _log_jacobians(model: ModelRows, transform: ResponseTransform) -> Array:
    """For each row, the log slope of the model's response in that of the set."""
    power, _, factor, offset, _ = transform
    if np.isnan(factor):
        raise NotComparableError(
            "Models of several series are cross-validated on one scale only. Transform the series "
            "alike in all of them."
        )
    sample, slopes = model.sample, np.full(model.size, np.log(abs(factor)))
    response = model.response
    if power != 1:
        scaled = (response - offset) / factor
        slopes += (power - 1) * (special.log1p(power * scaled) / power if power else scaled)
    if sample.measure != "density":  # the zeros have a probability, which no transform changes
        slopes *= response != 0
    return slopes if sample.weights is None else slopes * model.take(sample.weights)
