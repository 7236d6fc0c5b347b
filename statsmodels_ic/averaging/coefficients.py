"""Averaged coefficients."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..adapters.core.fitted_rows import FittedRows
from ..flags import FitFlag
from ..numerics import Array
from ..selection.ranking import CoefficientSums
from .matching import Matching
from .mixture import Anchored, Mixture
from .pool import Member, Pool, held_share

INTERACTION = "averaged over models with and without its interaction, where its meaning differs"
UNIDENTIFIED = "not estimable in a model whose columns are collinear"


class Coefficients(NamedTuple):
    """The averages, in the order of `weight`.

    Attributes
    ----------
    weight : Series
        The weight of the models that hold each coefficient.
    share : float
        The weight of the models that were averaged.
    marks : dict
        Remarks on single coefficients, by name.
    notes : list of str
    """

    moments: Mixture | Anchored
    weight: pd.Series
    share: float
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
    def of_batch(cls, batch: Member) -> _Stack:
        mean, cov, _, df = batch.moments
        assert batch.held is not None
        return cls(batch.log_weights, mean, cov.diagonal(0, 1, 2).copy(), batch.held, df)

    @classmethod
    def joined(cls, stacks: Iterable[_Stack]) -> _Stack:
        return cls(*map(np.concatenate, zip(*stacks, strict=True)))

    def mixture(self, conditional: bool) -> Mixture:
        counted = self.held if conditional else np.ones_like(self.held)
        logs = np.where(counted, self.log_weights[:, None], -np.inf)
        with np.errstate(invalid="ignore"):  # no model may hold a coefficient
            weights = np.exp(logs - logs.max(axis=0))
            return Mixture().add(weights, self.mean, self.df, self.variance)


def average_coefficients(pool: Pool, conditional: bool) -> Coefficients:
    """Average over all the models of a search if it has the sums, else over the fits."""
    if pool.full is not None and pool.sums is not None:
        return _from_sums(pool, pool.full, pool.sums, conditional)
    searched = None if pool.ranking.full_fit() is None else pool.widest
    members, matching = pool.fits, Matching(pool.fits, searched)
    stack = _stack_fits(members, matching.places, matching.slots, len(matching.labels))
    weights = np.exp(stack.log_weights)
    weight = pd.Series(np.minimum(weights @ stack.held / weights.sum(), 1), index=matching.labels)
    marks = {
        matching.labels[slot]: INTERACTION
        for term in matching.terms
        for other in matching.terms
        if term.factors and term.factors < other.factors and term.part == other.part
        if term.holders & other.holders and term.holders - other.holders
        for slot in term.slots
    }
    marks |= dict.fromkeys(weight.index[np.isnan(stack.mean).any(axis=0)], UNIDENTIFIED)
    notes = [
        f"{member.name}: {member.adapter.facts.notes[0]}; its estimates are arbitrarily large."
        for member in members
        if FitFlag.SEPARATED in member.adapter.facts.flags and not pool.ranking.scoring.is_bayesian
    ][:3]
    if matching.left_out:
        notes.append(f"Not averaged, as some models lack them: {', '.join(matching.left_out)}.")
    return Coefficients(stack.mixture(conditional), weight, held_share(pool.few), marks, notes)


def _from_sums(
    pool: Pool, full: FittedRows, sums: CoefficientSums, conditional: bool
) -> Coefficients:
    weight, first, second = (values.to_numpy(dtype=float) for values in sums)
    with np.errstate(all="ignore"):
        divisor = weight if conditional else 1.0
        mean = first / divisor
        variance = np.maximum(second / divisor - mean**2, 0)

    def heaviest(closely: bool) -> tuple[Mixture, Mixture]:
        batches = pool.batches(pool.correctors(closely))
        classical = _Stack.joined(map(_Stack.of_batch, batches))
        wanted = classical
        if pool.robust:
            wanted, classical = _with_refits(pool, full, classical)
        return wanted.mixture(conditional), classical.mixture(conditional)

    terms = [term for term in full.design.terms if term.factors]
    marks = {
        full.design.names[column]: INTERACTION
        for term in terms
        for other in terms
        if term.factors < other.factors
        and 0 < weight[other.columns[0]] < weight[term.columns[0]] * (1 - 1e-10)
        for column in term.columns
    }
    moments = Anchored(mean, variance, heaviest, bool(pool.robust), pool.uses_t)
    return Coefficients(moments, sums.weight.clip(upper=1), 1.0, marks, [])


def _with_refits(pool: Pool, full: FittedRows, classical: _Stack) -> tuple[_Stack, _Stack]:
    """The same models with robust variances, and with classical ones."""
    slots = [np.flatnonzero(held).tolist() for held in classical.held]
    # A formula may order a sub-model's columns otherwise than the full design does.
    places = [
        _places(member.fitted, full, columns)
        for member, columns in zip(pool.fits, slots, strict=True)
    ]
    robust = _stack_fits(pool.fits, places, slots, len(full.design.names))
    robust = robust._replace(mean=classical.mean)
    if classical.held.any(axis=0).all() or full.adapter.results.df_resid < 1:
        return robust, classical
    # The full model, with next to no weight, speaks for coefficients that none of these holds.
    own = full.adapter.estimate()
    scale = (pool.ranking.c_hat or 1.0) * (1.0 if full.adapter.facts.quasi else own.scale[0])
    plain = np.diagonal(full.adapter.results.normalized_cov_params) * scale
    stacks = []
    for stack, variance in ((robust, own.cov[0].diagonal()), (classical, plain)):
        row = (-60.0, own.mean[0], np.nan_to_num(variance), np.ones(len(plain), bool), own.df[0])
        stacks.append(_Stack.joined([stack, _Stack(*(np.array([part]) for part in row))]))
    return stacks[0], stacks[1]


def _places(part: FittedRows, full: FittedRows, columns: Sequence[int]) -> list[int]:
    """Where the given columns of the `full` model are among a sub-model's."""
    if part.design.formula is None:
        return list(range(len(columns)))
    return [part.design.names.index(full.design.names[column]) for column in columns]


def _stack_fits(
    members: Sequence[Member], places: list[list[int]], slots: list[list[int]], size: int
) -> _Stack:
    mean, variance = np.zeros((2, len(members), size))
    held = np.zeros((len(members), size), dtype=bool)
    for row, member in enumerate(members):
        source, target = np.array(places[row], dtype=int), np.array(slots[row], dtype=int)
        mean[row, target] = member.identified_mean()[source]
        variance[row, target] = member.moments.cov[0].diagonal()[source]
        held[row, target] = True
    log_weights = np.concatenate([member.log_weights for member in members])
    return _Stack(
        log_weights, mean, variance, held, np.concatenate([m.moments.df for m in members])
    )
