"""The evidence of many small GLMs in one batch, as sub-models of the union of their columns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..adapters.core.base import Adapter
from ..errors import DegenerateFitError, ICError
from ..likelihoods.single_index import SingleIndexLikelihood
from ..numerics import Array
from ..priors import GPrior, Prior
from .next_term import has_next_term
from .submodels import SubModelEvidence

LEAST_FITS = 6
"""With fewer fits, setting up the batch costs more than it saves."""
MOST_ROWS, MOST_COLUMNS = 2500, 20
"""Beyond these, the arithmetic on the union costs more than the calls that the batch saves."""


def evidence_together(adapters: Mapping[int, Adapter], prior: Prior) -> dict[int, float]:
    """The log evidences, by the same keys, of those fits that a batch gives as they do alone."""
    if len(adapters) < LEAST_FITS or not (isinstance(prior, GPrior) and prior.null in (None, "1")):
        return {}
    alike: dict[Hashable, dict[int, Adapter]] = {}
    for key, adapter in adapters.items():
        if (kind := _kind(adapter)) is not None:
            alike.setdefault(kind, {})[key] = adapter
    found: dict[int, float] = {}
    for fits in (fits for fits in alike.values() if len(fits) >= LEAST_FITS):
        try:
            with np.errstate(all="ignore"):
                values = _batch(list(fits.values()), prior)
        except DegenerateFitError:  # each fit then gives its own reason
            continue
        found.update((key, x) for key, x in zip(fits, values.tolist(), strict=True) if x == x)
    return found


def _kind(adapter: Adapter) -> tuple[Any, ...] | None:
    """All of a plain GLM but its columns; None for any other fit."""
    data: Any = getattr(adapter, "glm_data", None)
    if data is None or adapter.model.endog is None or len(adapter.model.endog) > MOST_ROWS:
        return None
    try:
        likelihood = adapter.likelihood()
    except ICError:
        return None
    if not isinstance(likelihood, SingleIndexLikelihood) or not has_next_term(likelihood):
        return None
    if likelihood.hidden_modes or likelihood.separation or likelihood.embedding:
        return None
    family = likelihood.family
    form = type(family), family.link.power, family.link.latent, getattr(family, "alpha", None)
    rows = family.response, family.precision, family.frequency, likelihood.offset
    return form, likelihood.known_scale, tuple(values.tobytes() for values in rows)


def _batch(adapters: list[Any], prior: GPrior) -> Array:
    """NaN for a fit that must be integrated alone."""
    first: SingleIndexLikelihood = adapters[0].likelihood()
    places = {np.ones(len(first.offset)).tobytes(): 0}
    held, points = (
        np.zeros((len(adapters), MOST_COLUMNS + 1), dtype=kind) for kind in (bool, float)
    )
    usable = np.zeros(len(adapters), dtype=bool)
    for member, adapter in enumerate(adapters):
        likelihood = adapter.likelihood()
        own = [places.setdefault(x.tobytes(), len(places)) for x in adapter.glm_data.design.T]
        if len(places) > MOST_COLUMNS:
            return np.full(len(adapters), np.nan)
        usable[member] = 0 in own and len(own) == likelihood.basis.rank > 1
        held[member, own] = True
        points[member, own] = likelihood.basis.to_user @ likelihood.estimate
    design, width = np.array([np.frombuffer(column) for column in places]).T, len(places)
    union = SingleIndexLikelihood(
        first.family, design, first.offset, [""] * width, known_scale=first.known_scale
    )
    values = np.full(len(adapters), np.nan)
    if usable.any() and not union.separation:
        batch = SubModelEvidence(union, prior, union.coefficients.from_user, flat=1)
        found, errors = batch.laplace(held[usable, :width], points[usable, :width])
        values[usable] = np.where(errors == 0, found, np.nan)
    return values
