"""Averaged coefficients."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ..adapters.core.estimates import Group
from ..data.formula import Term
from ..flags import FitFlag
from ..numerics import Array
from ..numerics.tolerances import SMALLER_SHARE
from .matching import Matching
from .member import Member
from .mixture import CorrectedMixture, Mixture
from .pool import MOST_REFITS, Pool
from .standardise import other_model, standardising_map

INTERACTION = "averaged over models with and without its interaction, where its meaning differs"
UNIDENTIFIED = "not estimable in a model whose columns are collinear"


class AveragedCoefficients(NamedTuple):
    """The averages, in the order of `weight`.

    Attributes
    ----------
    weight : Series
        The weight of the models that hold each coefficient.
    share : float
        The weight of the models that were averaged.
    positive : callable
        Gives the probability that each is positive, in the models that hold it.
    is_effect : ndarray
        Which are not dispersions or thresholds.
    terms : list of Term
        The one to which each belongs.
    marks : dict
        Remarks on single coefficients, by name.
    notes : list of str
    """

    moments: Mixture | CorrectedMixture
    weight: pd.Series
    share: float
    positive: Callable[[], Array]
    is_effect: Array
    terms: list[Term]
    marks: dict[str, str]
    notes: list[str]


class _Stack(NamedTuple):
    """The estimates of several models (rows) over common slots; zero where absent."""

    log_weights: Array
    mean: Array
    variance: Array
    held: Array
    df: Array

    @classmethod
    def of(
        cls, member: Member, transform: Array | None, places: list[int], slots: list[int], size: int
    ) -> _Stack:
        """Put the parameters at `places`, after any linear `transform`, into the `slots`."""
        mean, cov, _, df = member.moments
        held = np.ones(mean.shape, dtype=bool) if member.held is None else member.held
        variance, unknown = cov.diagonal(0, 1, 2), member.undetermined()
        if transform is not None:
            if (lacking := held @ (transform != 0).T & ~held).any():
                model, place = np.argwhere(lacking)[0]
                term = member.adapter.param_names[np.argmax(held[model] & (transform[place] != 0))]
                raise other_model(member.name if member.held is None else "a sub-model", term)
            mean, variance = mean @ transform.T, np.sum(transform @ cov * transform, axis=2)
            unknown = (transform != 0) @ unknown
        parts = np.zeros((3, len(mean), size))
        parts[..., slots] = np.array([np.where(unknown, np.nan, mean), variance, held])[..., places]
        return cls(member.log_weights, parts[0], parts[1], parts[2] > 0, df)

    @classmethod
    def joined(cls, stacks: Iterable[_Stack]) -> _Stack:
        return cls(*map(np.concatenate, zip(*stacks, strict=True)))

    def weights(self, conditional: bool) -> Array:
        """For each slot the weights of the models that count, with a largest of 1."""
        logs = np.where(self.held | (not conditional), self.log_weights[:, None], -np.inf)
        with np.errstate(invalid="ignore"):  # no model may hold a coefficient
            return np.exp(logs - logs.max(axis=0))

    def mixture(self, conditional: bool) -> Mixture:
        return Mixture().add(self.weights(conditional), self.mean, self.df, self.variance)

    def shares(self) -> Array:
        weights = np.exp(self.log_weights)
        return np.minimum(weights @ self.held / weights.sum(), 1)

    def positive(self) -> Array:
        weights = self.weights(conditional=True)
        with np.errstate(all="ignore"):
            chances = np.where(self.held, special.ndtr(self.mean / np.sqrt(self.variance)), 0.0)
        return np.sum(weights * chances, axis=0) / weights.sum(axis=0)


def average_coefficients(pool: Pool, conditional: bool, standardize: bool) -> AveragedCoefficients:
    """Average a search's own estimates if it has them, and else those of the fits."""
    average = _of_fits if pool.full is None else _of_search
    found = average(pool, conditional, standardize)
    unknown = np.flatnonzero(np.isnan(found.moments.mean) & (found.weight.to_numpy() > 0))
    marks = {found.weight.index[slot]: UNIDENTIFIED for slot in unknown}
    return found._replace(marks=found.marks | marks)


def _of_fits(pool: Pool, conditional: bool, standardize: bool) -> AveragedCoefficients:
    members = pool.fits
    matching = Matching(members, None if pool.searched is None or pool.is_subset else pool.widest)
    size = len(matching.labels)
    stack = _Stack.joined(
        _Stack.of(member, standardising_map(member) if standardize else None, places, slots, size)
        for member, places, slots in zip(members, matching.places, matching.slots, strict=True)
    )
    marks = {
        matching.labels[slot]: INTERACTION
        for term in matching.terms
        for other in matching.terms
        if term.factors and term.factors < other.factors and term.part == other.part
        if term.holders & other.holders and term.holders - other.holders
        for slot in term.slots
    }
    separated = (m.name for m in members if FitFlag.SEPARATED in m.adapter.facts.flags)
    notes = _separation_notes(pool, separated)
    if matching.left_out:
        notes.append(f"Not averaged, as some models lack them: {', '.join(matching.left_out)}.")
    is_effect = np.zeros(size, dtype=bool)
    for term in matching.terms:
        is_effect[term.slots] = term.values is not None or not term.part
    weight, share = pd.Series(stack.shares(), matching.labels), pool.heaviest.share
    moments = stack.mixture(conditional)
    terms = [Term(t.name, t.factors, tuple(t.slots)) for t in matching.terms for _ in t.slots]
    return AveragedCoefficients(
        moments, weight, share, stack.positive, is_effect, terms, marks, notes
    )


def _of_search(pool: Pool, conditional: bool, standardize: bool) -> AveragedCoefficients:
    full = pool.best
    groups, transform = full.groups(), standardising_map(full) if standardize else None
    if pool.is_subset:
        used = np.any([np.any(batch.held, 0) for batch in pool.batches(pool.heaviest)], axis=0)
        groups = [group for group in groups if used[group.places[0]]]
    places = [place for group in groups for place in group.places]
    slots = list(range(len(places)))
    separated: list[Hashable] = []

    def stacked(batches: Iterable[Member]) -> _Stack:
        stacks = []
        for batch in batches:
            stacks.append(_Stack.of(batch, transform, places, slots, len(slots)))
            separated.extend(batch.separated)
        return _Stack.joined(stacks)

    @cache
    def heaviest(closely: bool) -> tuple[_Stack, _Stack]:
        """With the fits' own kind of variance, and with the search's."""
        if not closely and (pool.is_whole or pool.lacks_robust):
            return heaviest(True)
        own = stacked(pool.batches(pool.correctors(closely)))
        if not pool.lacks_robust:
            return own, own
        if pool.has_sandwich:
            return stacked(pool.robust_members()), own
        refits = _Stack.joined(
            _refit_stack(member, full, places, held, standardize)
            for member, held in zip(pool.fits, own.held, strict=True)
        )
        return refits._replace(mean=own.mean), own

    def mixtures(closely: bool) -> tuple[Mixture, Mixture]:
        wanted, own = heaviest(closely)
        return wanted.mixture(conditional), own.mixture(conditional)

    @cache
    def positive() -> Array:
        if pool.is_whole or pool.lacks_robust or pool.ranking.how == "sampled":
            return heaviest(True)[0].positive()
        best = pool.ranking.heaviest_models(pool.share, MOST_REFITS)
        chances = stacked(pool.batches(best)).positive()
        return heaviest(True)[0].positive() if np.isnan(chances[shares > 0]).any() else chances

    moments: Mixture | CorrectedMixture
    if pool.is_whole:
        stack = heaviest(True)[0]
        moments, shares, share = stack.mixture(conditional), stack.shares(), 1.0
    elif (sums := pool.sums(transform)) is not None:
        shares, first, second = (values[places] for values in sums)
        with np.errstate(all="ignore"):
            mean, square = (values / (shares if conditional else 1.0) for values in (first, second))
        if transform is not None or full.undetermined().any():
            mean = np.where(np.isnan(heaviest(False)[1].mean).any(axis=0), np.nan, mean)
        variance, share = np.maximum(square - mean**2, 0), 1.0
        moments = CorrectedMixture(mean, variance, mixtures, pool.lacks_robust, pool.uses_t)
    else:
        stack, share = stacked(pool.batches(pool.batched)), pool.batched.share
        moments, shares = stack.mixture(conditional), stack.shares()
        if pool.lacks_robust:
            moments = CorrectedMixture(
                moments.mean, moments.variance(), mixtures, True, pool.uses_t
            )

    weight = pd.Series(np.minimum(shares, 1), [name for group in groups for name in group.labels])
    is_effect = np.array([bool(g.term.columns) or not g.part for g in groups for _ in g.places])
    notes = _separation_notes(pool, separated)
    marks = _interactions(groups, dict(zip(places, shares, strict=True)))
    terms = [group.term for group in groups for _ in group.places]
    return AveragedCoefficients(moments, weight, share, positive, is_effect, terms, marks, notes)


def _separation_notes(pool: Pool, names: Iterable[Hashable]) -> list[str]:
    """For the first three models whose ML estimate is at infinity."""
    first = [] if pool.ranking.scoring.is_bayesian else list(dict.fromkeys(names))[:3]
    return [f"{name} is separated: its estimates are arbitrarily large." for name in first]


def _interactions(groups: Sequence[Group], shares: dict[int, float]) -> dict[str, str]:
    products = [group for group in groups if len(group.term.factors) > 1]
    return {
        label: INTERACTION
        for group in groups
        for other in products
        if group.term.factors and group.term.factors < other.term.factors
        if group.part == other.part
        if 0 < shares[other.places[0]] < shares[group.places[0]] * (1 - SMALLER_SHARE)
        for label in group.labels
    }


def _refit_stack(
    member: Member, full: Member, places: list[int], held: Array, standardize: bool
) -> _Stack:
    """A refitted sub-model in the slots of the full one. A formula may order it otherwise."""
    slots = np.flatnonzero(held).tolist()
    if member.fitted.design.formula is None:
        own = [place for group in member.groups() for place in group.places]
    else:
        names = member.adapter.param_names
        own = [names.index(full.adapter.param_names[places[slot]]) for slot in slots]
    transform = standardising_map(member) if standardize else None
    return _Stack.of(member, transform, own, slots, len(places))
