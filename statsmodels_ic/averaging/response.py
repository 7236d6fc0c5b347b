"""From what a model predicts on its own scale to the response that all the models share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import special

from ..adapters.core.estimates import ModelPrediction
from ..adapters.core.prediction import LOG, LOGIT
from ..adapters.core.rows import FittedRows
from ..errors import NotComparableError, UnsupportedModelError
from ..numerics import Array
from ..numerics.tolerances import SAME_TOTAL, WHOLE_ROOT
from ..selection.candidates import UNCHANGED
from .pool import Member

Cdf = Callable[[Array], Array]


def on_response_scale(predicted: ModelPrediction, member: Member, lead: Member) -> ModelPrediction:
    """What a model predicts for the response itself, with the outcomes in the order of `lead`."""
    adapter, noise = member.fitted.adapter, predicted.noise
    if order := outcome_order(member, lead):
        mean, own = predicted.mean[..., order], predicted.variance
        noise = noise if isinstance(noise, str) else noise[..., order]
        predicted = predicted._replace(mean=mean, variance=lambda: own()[..., order], noise=noise)
    power, shift, factor, offset, sign = member.transform
    if member.transform == UNCHANGED or (adapter.outcomes is not None and not adapter.serial):
        return predicted  # categories are matched row by row
    if np.isnan(factor):
        raise UnsupportedModelError(
            f"{member.name!r} recodes or transforms the response in a way that its predictions "
            "cannot undo. Fit every model to the response in one form."
        )

    def cdf(values: Array) -> Array:
        moved = sign * values + shift
        boxed = moved - 1 if power == 1 else special.boxcox(np.maximum(moved, 0), power)
        below = own_cdf()(offset + factor * boxed)
        below = np.where((moved < 0) & (power != 1), 0.0, below if factor > 0 else 1 - below)
        return below if sign > 0 else 1 - below

    own_cdf: Any = cache(lambda: observation_cdf(predicted, member))
    centre = (predicted.mean - offset) / factor
    if power == 1:
        return predicted._replace(
            mean=centre + 1 - shift,
            variance=lambda: predicted.variance() / factor**2,
            noise=noise if isinstance(noise, str) else noise / factor**2,
            cdf=predicted.cdf and cdf,
        )
    if power < 0 or isinstance(noise, str):
        cause = f"it needs the variance of a Gaussian error, and {str(noise).rstrip('.')}"
        if power < 0:
            cause = f"none exists when the power {power:g} of the response has Gaussian errors"
        raise UnsupportedModelError(
            f"{member.name!r} gives no mean on the scale of the response: {cause}. Leave that "
            "model out of the comparison to average the others."
        )
    whole, spread = np.sqrt(noise) / abs(factor), np.sqrt(noise - predicted.between) / abs(factor)
    mean, noise, by_centre, by_spread = _inverse_box_cox(centre, spread, power)
    if np.any(predicted.between):  # the mean is for a typical group, and the noise for any
        overall, noise = _inverse_box_cox(centre, whole, power)[:2]
        noise += (overall - mean) ** 2

    def variance() -> Array:
        of_spread = spread**2 / (2 * max(adapter.facts.n - adapter.facts.k + 1, 1))
        return by_centre**2 * predicted.variance() / factor**2 + by_spread**2 * of_spread

    uncertain = predicted.variance if adapter.serial else variance
    return ModelPrediction(sign * (mean - shift), uncertain, noise, cdf, predicted.times)


def observation_cdf(predicted: ModelPrediction, member: Member) -> Cdf | None:
    """The distribution function of a new observation, the estimates' uncertainty included."""
    if predicted.cdf is not None or isinstance(predicted.noise, str):
        return predicted.cdf
    spread = np.sqrt(predicted.variance() + predicted.noise)
    return normal_cdf(predicted.mean, spread, member.moments.df)


def normal_cdf(mean: Array, spread: Array, df: Array) -> Cdf:
    """For each model, along the first axis; that of t if it has finite degrees of freedom."""
    df = df.reshape(-1, *[1] * (mean.ndim - 1))
    standard = special.ndtr if np.isinf(df).all() else partial(special.stdtr, df)
    return lambda values: standard((values - mean) / spread)


def shared_link(members: Sequence[Member]) -> Any:
    """The scale on which an interval for the mean is symmetric; None for the response's own."""
    links = list(map(_link, members))
    if len(kinds := set(map(type, links))) == 1:
        return links[0]
    return None if None in links else LOG if type(LOG) in kinds else LOGIT


def outcome_order(member: Member, lead: Member) -> list[int] | None:
    """The place of each category or series of `lead` among those of `member`, if they differ.

    Raises `NotComparableError` unless the two predict the same thing.
    """
    mine, theirs = member.fitted, lead.fitted
    if mine.adapter.outcomes is not None or theirs.adapter.outcomes is not None:
        if (order := [] if mine is theirs else _matched_outcomes(mine, theirs)) is not None:
            return None if order == sorted(order) else order
    elif (
        member.transform != lead.transform
        or mine.adapter.serial
        or theirs.adapter.serial
        or math.isclose(mine.response_total, theirs.response_total, rel_tol=SAME_TOTAL)
    ):
        return None
    raise NotComparableError(
        f"{member.name!r} and {lead.name!r} cannot be averaged: they predict different things, "
        "such as counts and proportions, or other categories. Fit them with one kind of response."
    )


def _matched_outcomes(mine: FittedRows, theirs: FittedRows) -> list[int] | None:
    first, second = mine.adapter, theirs.adapter
    if first.outcomes is None or second.outcomes is None or first.serial != second.serial:
        return None
    if first.serial:  # a series is known by its last values
        own, other = (np.nan_to_num(rows.model.endog[-10:]).T.tolist() for rows in (mine, theirs))
        return [own.index(series) for series in other] if sorted(own) == sorted(other) else None
    lead, own = (rows.aligned(np.asarray(rows.model.endog, dtype=int)) for rows in (theirs, mine))
    pairs = np.flatnonzero(np.bincount(lead * (count := own.max() + 1) + own)) % count
    return pairs.tolist() if len(pairs) == len(first.outcomes) == len(second.outcomes) else None


def _link(member: Member) -> Any:
    link, transform = member.fitted.adapter.interval_link, member.transform
    if transform == UNCHANGED or member.fitted.adapter.outcomes is not None:
        return link
    if transform.power != 1:
        return LOG if transform.shift == 0 and transform.sign > 0 else None
    if link is None or link is LOG:
        return link if transform.offset == transform.factor * (1 - transform.shift) else None
    return LOGIT  # swapped labels


def _inverse_box_cox(centre: Array, spread: Array, power: float) -> tuple[Array, ...]:
    """Of a normal variable: the mean, the variance, and the mean's slopes in centre and spread."""
    if power == 0:
        mean = np.exp(centre + spread**2 / 2)
        return mean, mean**2 * np.expm1(spread**2), mean, mean * spread
    root, whole = 1 / power, abs(1 / power - round(1 / power)) < WHOLE_ROOT
    nodes, masses = np.polynomial.hermite_e.hermegauss(61)
    sums = np.zeros((4, *centre.shape))
    for node, mass in zip(nodes, masses / masses.sum(), strict=True):
        base = 1 + power * (centre + node * spread)
        # A negative base has no fractional power: it counts as the lowest response.
        value = base ** round(root) if whole else np.maximum(base, 0) ** root
        sums += mass * np.array([value, value**2, node * value, (node**2 - 1) * value])
    return sums[0], sums[1] - sums[0] ** 2, sums[2] / spread, sums[3] / spread
