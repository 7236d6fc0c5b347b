"""The evidence of many small GLMs in one batch, as sub-models of the union of their columns."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from ..adapters.core.base import Adapter
from ..adapters.glm_sets import glm_sets
from ..errors import DegenerateFitError
from ..priors import GPrior, Prior
from .submodels import SubModelEvidence


def evidence_together(adapters: Mapping[int, Adapter], prior: Prior) -> dict[int, float]:
    """The log evidences, by the same keys, of those fits that a batch gives as they do alone."""
    found: dict[int, float] = {}
    if not (isinstance(prior, GPrior) and prior.null in (None, "1")):
        return found
    regular = {key: adapter for key, adapter in adapters.items() if not adapter.facts.flags}
    for fits, union, held, params in glm_sets(regular):
        ranks = np.array([adapter.facts.k for adapter in fits.values()])
        usable = (ranks == held.sum(axis=1)) & (ranks > 1)
        with np.errstate(all="ignore"), suppress(DegenerateFitError):  # each fit gives its reason
            if usable.any() and not union.separation:
                batch = SubModelEvidence(union, prior, union.coefficients.from_user, flat=1)
                values, errors = batch.laplace(held[usable], params[usable])
                keys = np.array(list(fits))[usable][errors == 0]
                found.update(zip(keys.tolist(), values[errors == 0].tolist(), strict=True))
    return found
