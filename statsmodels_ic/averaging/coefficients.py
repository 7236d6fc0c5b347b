"""Averaged coefficients.

Each is first averaged over the models that hold it. The full average, in which it is zero in the
other models, follows from that and its weight.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..adapters.core.estimates import Group
from ..adapters.core.rows import FittedRows, leaves_span
from ..data.formula import Term
from ..data.syntax import variables_of
from ..flags import FitFlag
from ..numerics import Array
from ..numerics.tolerances import (
    EPSILON,
    SINGLE_PRECISION,
    SLIGHT_WEIGHT,
    SMALLER_SHARE,
    WHOLE_SHARE,
)
from ..priors import Independent
from .matching import Matching
from .mixture import CorrectedMixture, Mixture
from .pool import MOST_BATCHED, MOST_REFITS, Member, Pool, SearchPool
from .standardise import other_model, standardising_map

INTERACTION = "averaged over models with and without its interaction, where its meaning differs"
UNBOUNDED = "its estimates are arbitrarily large"
LONG_TAILS = "only the prior bounds some of its coefficients, so their means and errors are rough"
AT_EDGE = (
    "Some models, such as {}, have a parameter on its boundary. Where that is a coefficient, its "
    "average and error are arbitrary, however light those models are."
)
UNIDENTIFIED = "not estimable in a model whose columns are collinear"


class AveragedCoefficients(NamedTuple):
    """The averages. Each list and array has an entry for each of the `names`.

    Attributes
    ----------
    groups : list of Group
        The one to which each belongs.
    moments : Mixture or CorrectedMixture
        Over the models that hold each.
    weight : ndarray
        The weight of those models.
    positive : callable
        Gives the probability in them that it is positive.
    marks : list of str
        A remark on each, which may be empty.
    share : float
        The weight of the models that were averaged.
    """

    names: list[str]
    groups: list[Group]
    moments: Mixture | CorrectedMixture
    weight: Array
    positive: Callable[[], Array]
    marks: list[str]
    share: float
    notes: list[str]

    def mean(self, conditional: bool) -> Array:
        """The conditional or the full average."""
        mean, weight = self.moments.mean, self.weight
        return mean if conditional else np.where(weight > 0, weight * mean, 0.0)

    def variance(self, conditional: bool, alpha: float | None) -> Array:
        """Its variance: see `Mixture.variance`."""
        variance, weight = self.moments.variance(alpha), self.weight
        full = weight * (variance + (1 - weight) * self.moments.mean**2)
        return variance if conditional else np.where(weight > 0, full, 0.0)


class _Stack(NamedTuple):
    """The estimates of several models (rows) over common slots; zero where absent."""

    models: Array
    log_weights: Array
    flags: Array
    df: Array
    mean: Array
    variance: Array
    held: Array

    @classmethod
    def joined(cls, stacks: Iterable[_Stack]) -> _Stack:
        return cls(*map(np.concatenate, zip(*stacks, strict=True)))

    def weights(self) -> Array:
        """For each slot the weights of the models that hold it, with a largest of 1."""
        logs = np.where(self.held, self.log_weights[:, None], -np.inf)
        return np.exp(logs - logs.max(axis=0))

    def mixture(self) -> Mixture:
        return Mixture().add(self.weights(), self.mean, self.df, self.variance)

    def shares(self) -> Array:
        weights = np.exp(self.log_weights)
        return weights @ self.held / weights.sum()

    @np.errstate(all="ignore")
    def positive(self) -> Array:
        chances = np.where(self.held, special.ndtr(self.mean / np.sqrt(self.variance)), 0.0)
        return np.sum((weights := self.weights()) * chances, axis=0) / weights.sum(axis=0)


class _Layout:
    """How the parameters of one design become the coefficients that are averaged.

    Attributes
    ----------
    groups : list of Group
        The parameters to average. A level that never occurs has no estimate.
    transform : ndarray or None
        A linear map that comes first.
    unknown : ndarray
        Which parameters, after that, the data do not determine.
    """

    def __init__(self, fitted: FittedRows, name: str, standardize: bool) -> None:
        adapter = fitted.adapter
        groups, size = adapter.param_groups(), len(adapter.param_names)
        self.groups: list[Group] = []
        self.transform: Array | None = None
        level, unidentified = adapter.level_without_intercept(), fitted.unidentified
        null: Array = np.zeros((size, 0 if unidentified is None else unidentified.shape[1]))
        for group in groups:
            if group.matrix is None and group.term.columns:
                if unidentified is not None:
                    null[list(group.places)] = unidentified[list(group.term.columns)]
                if 0.0 in fitted.prints:
                    group = _part_of(group, [fitted.prints[i] != 0 for i in group.term.columns])
                if level is not None and not level.any() and _has_every_level(fitted, group):
                    group = self._as_contrasts(group, size)
            self.groups += [group] * bool(group.places)
        if (others := fitted.unidentified_params) is not None:
            null = np.hstack([null, others])
        if standardize:
            standard = standardising_map(fitted, self.groups, name)
            self.transform = standard if self.transform is None else standard @ self.transform
        transform = self.transform
        self.unknown = np.asarray(
            null.any(axis=1) if transform is None else leaves_span(transform, null)
        )

    def stack(self, member: Member, places: list[int], slots: list[int], size: int) -> _Stack:
        """Put the coefficients at `places` into the `slots`, of which there are `size`."""
        (mean, cov, _, df), held, transform = member.moments, member.held, self.transform
        chosen, variance = member.chosen, cov.diagonal(0, 1, 2)
        if transform is not None:
            if (lacking := held @ (transform != 0).T & ~held).any():
                model, place = np.argwhere(lacking)[0]
                column = np.argmax(held[model] & (transform[place] != 0))
                raise other_model("a sub-model", member.fitted.adapter.param_names[column])
            rounding = EPSILON * (np.sqrt(abs(variance)) @ abs(transform).T) ** 2
            mean, variance = mean @ transform.T, np.sum(transform @ cov * transform, axis=2)
            variance[variance < 100 * rounding] = np.nan  # as beside the cube of a year
        mean, parts = np.where(self.unknown, np.nan, mean), np.zeros((3, len(mean), size))
        parts[..., slots] = np.array([mean, variance, held])[..., places]
        mean, variance, held = parts
        return _Stack(chosen.models, chosen.log_weights, member.flags, df, mean, variance, held > 0)

    def _as_contrasts(self, group: Group, size: int) -> Group:
        """In a model that has no level, as Cox's, only the differences between levels are known."""
        if self.transform is None:
            self.transform = np.eye(size)
        self.transform[group.places[1:], group.places[0]] = -1.0
        start = f"{group.term.name}["
        levels = (label.removeprefix(start).removeprefix("T.") for label in group.labels)
        group = group._replace(labels=tuple(f"{start}T.{level}" for level in levels))
        return _part_of(group, [place != group.places[0] for place in group.places])


@np.errstate(all="ignore")  # no model may hold a coefficient
def average_coefficients(pool: Pool, standardize: bool, closely: bool) -> AveragedCoefficients:
    """Average the estimates of a search or of fits, or refuse if their meanings differ.

    Unless `closely`, the variances may be classical, and need not allow for t, which costs less.
    """
    notes: list[str] = []
    if standardize and pool.is_subset:  # the full model may have terms that cannot be centred
        pool = pool.predicting
    if isinstance(pool, SearchPool):
        layout = _Layout(pool.widest, "the full model", standardize)
        groups = layout.groups
        if pool.is_subset:
            used: Any = np.vstack([batch.held for batch in pool.members(closely=False)]).any(axis=0)
            groups = [group for group in groups if used[group.places[0]]]
        places = [place for group in groups for place in group.places]
        closely |= standardize and not pool.robust  # to find any sub-model that centring changes
        sample = _stacked(pool.members(closely=closely), layout, places)
    else:
        groups, sample, notes = _of_fits(pool, standardize)
    if isinstance(pool, SearchPool) and pool.needs_sums:
        moments, weight, positive, share = _of_large_search(pool, sample, layout, places)
    else:
        moments, weight, positive = sample.mixture(), sample.shares(), sample.positive
        share = pool.heaviest.share
        if isinstance(prior := pool.ranking.scoring.prior, Independent):
            positive = partial(_within_support, positive(), prior, groups, standardize)
    weight = np.where(weight > 1 - WHOLE_SHARE, 1.0, weight)

    separated = sample.models[sample.flags & int(FitFlag.SEPARATED) > 0][:3]
    if len(separated):
        effect = LONG_TAILS if pool.ranking.scoring.is_bayesian else UNBOUNDED
        notes[:0] = [f"{x} is separated: {effect}." for x in pool.ranking.space.names(separated)]
    at_edge = sample.models[sample.flags & int(FitFlag.BOUNDARY) > 0][:1]
    has_second = any(group.matrix is not None for group in groups)
    if len(at_edge) and has_second and not pool.ranking.scoring.is_bayesian:
        notes.append(AT_EDGE.format(*pool.ranking.space.names(at_edge)))
    names = [label for group in groups for label in group.labels]
    groups = [group for group in groups for _ in group.labels]
    marks = _interactions(groups, weight)
    for slot in np.flatnonzero(np.isnan(moments.mean) & (weight > 0)):
        marks[slot] = UNIDENTIFIED
    return AveragedCoefficients(names, groups, moments, weight, positive, marks, share, notes)


def has_levels(term: Term, first_label: str) -> bool:
    """Whether a term has levels or basis functions, which both engines put in square brackets."""
    return first_label.count("[") > term.name.count("[")


def _of_fits(pool: Pool, standardize: bool) -> tuple[list[Group], _Stack, list[str]]:
    """The groups of the slots, the fits' estimates in those, and a note on what is left out."""
    layouts = [_Layout(member.fitted, repr(member.name), standardize) for member in pool.fits]
    full = None
    if pool.searched is not None and not pool.is_subset:
        full = pool.searched, _Layout(pool.searched, "", False).groups
    matching = Matching(pool.fits, [layout.groups for layout in layouts], full)
    if standardize:
        _require_one_scale(layouts, matching)
    entries = layouts, pool.fits, matching.places, matching.slots, repeat(len(matching.labels))
    stack = _Stack.joined(map(_Layout.stack, *entries))
    left_out = ", ".join(matching.left_out)
    note = f"Not averaged, as some models define them otherwise or lack them: {left_out}."
    return [term.group for term in matching.terms], stack, [note] if left_out else []


def _require_one_scale(layouts: list[_Layout], matching: Matching) -> None:
    """A column may be a square in one model, and a predictor of its own in another."""
    scales: dict[int, float] = {}
    for layout, places, slots in zip(layouts, matching.places, matching.slots, strict=True):
        for scale, slot in zip(
            np.diagonal(np.asarray(layout.transform))[places], slots, strict=True
        ):
            if not np.isclose(scales.setdefault(slot, scale), scale, 100 * SINGLE_PRECISION, 0):
                raise other_model("a smaller model", matching.labels[slot])


def _stacked(batches: Iterable[Member], layout: _Layout, places: list[int]) -> _Stack:
    slots = list(range(len(places)))
    return _Stack.joined(layout.stack(batch, places, slots, len(slots)) for batch in batches)


def _within_support(
    chances: Array, prior: Independent, groups: list[Group], standardize: bool
) -> Array:
    """A prior of one sign settles it, unless centring mixes the coefficient with others."""
    counts = Counter(name for group in groups for name in variables_of(group.term.factors))
    slots, chances = [(label, g.term.factors) for g in groups for label in g.labels], chances.copy()
    for slot, (label, factors) in enumerate(slots):
        is_mixed = standardize and {counts[name] for name in variables_of(factors)} != {1}
        if label in prior.distributions and not is_mixed:
            low, high = prior.distributions[label].support()
            chances[slot] = np.clip(chances[slot], low >= 0, high > 0)
    return chances


def _of_large_search(
    pool: SearchPool, sample: _Stack, layout: _Layout, places: list[int]
) -> tuple[Mixture | CorrectedMixture, Array, Callable[[], Array], float]:
    """The `moments`, `weight`, `positive` and `share` of `AveragedCoefficients`."""
    rows = np.eye(len(layout.unknown)) if layout.transform is None else layout.transform
    if sums := pool.sums(rows[places], places):
        (weight, mean, variance), share = sums, 1.0
        mean[layout.unknown[places]] = np.nan
    else:
        # The light models hold most of a weak term's weight.
        chosen = pool.ranking.representatives(max(pool.share, 1 - SLIGHT_WEIGHT), MOST_BATCHED)
        stack, share = _stacked(pool.batches(chosen), layout, places), chosen.share
        weight, mean, variance = stack.shares(), (whole := stack.mixture()).mean, whole.variance()
    own = classical = sample.mixture()
    if pool.robust:
        classical = _stacked(pool.members(closely=False), layout, places).mixture()
    moments = CorrectedMixture(mean, variance, own, classical)

    @cache
    @np.errstate(all="ignore")
    def positive() -> Array:
        """That of a normal variable, moved by as much as the best models differ from one."""
        best = sample
        if not pool.robust:
            best = _stacked(pool.batches(pool.best(MOST_REFITS), is_rough=True), layout, places)
        normal = best.mixture()
        excess = special.ndtri(best.positive()) - normal.mean / np.sqrt(normal.variance())
        scores = mean / np.sqrt(moments.variance())
        return special.ndtr(np.where(np.isfinite(excess), scores + excess, scores))

    return moments, weight, positive, share


def _interactions(groups: Sequence[Group], weight: Array) -> list[str]:
    """Mark the margins of a product whose weight shows that some models hold only one of them."""
    products = {
        (group.part, group.term.factors): share
        for group, share in zip(groups, weight.tolist(), strict=True)
        if len(group.term.factors) > 1 and share > 0
    }

    def is_mixed(group: Group, share: float) -> bool:
        return any(
            part == group.part and abs(other - share) > SMALLER_SHARE * share > 0
            for (part, factors), other in products.items()
            if group.term.factors and group.term.factors < factors
        )

    return [INTERACTION * is_mixed(*pair) for pair in zip(groups, weight.tolist(), strict=True)]


def _has_every_level(fitted: FittedRows, group: Group) -> bool:
    if len(group.places) < 2 or len(group.term.factors) > 1:
        return False
    values = fitted.matrix[:, list(group.term.columns)]
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all())


def _part_of(group: Group, wanted: Sequence[bool]) -> Group:
    entries = compress(zip(group.term.columns, group.labels, group.places, strict=True), wanted)
    columns, labels, places = list(zip(*entries, strict=True)) or ((), (), ())
    return group._replace(term=replace(group.term, columns=columns), labels=labels, places=places)
