"""Which engine scores the sub-models of a fit."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

import numpy as np

from ..adapters.core.base import Adapter
from ..bayes.null import null_columns
from ..data.formula import Design
from ..errors import DegenerateFitError, ICError, UnsupportedModelError
from ..likelihoods.base import Likelihood
from ..likelihoods.function import FunctionLikelihood
from ..numerics import Array
from ..numerics.tolerances import LLF_TOLERANCE
from ..priors import GPrior
from ..selection.scoring import Scoring
from .batched import LikelihoodEngine
from .columns import Coding, find_coding
from .engine import Engine
from .linear import LinearEngine
from .refits import RefitEngine
from .subspaces import Subspaces, find_predictors
from .term_set import TermSet


class Engines:
    """The engines of one fit, each built when it is first needed."""

    def __init__(self, adapter: Adapter, design: Design, term_set: TermSet) -> None:
        self.adapter, self.design, self.term_set = adapter, design, term_set
        self._built: dict[bytes, Engine] = {}

    def choose(self, scoring: Scoring) -> Engine:
        """The fastest engine that knows the model and, under ``bic_laplace``, the prior."""
        projected, term_set = self.term_set.kept, self.term_set
        if scoring.is_bayesian:
            prior = scoring.parameter_prior
            if not isinstance(prior, GPrior) or scoring.method not in (None, "laplace"):
                return self._refits
            null = null_columns(prior, self.design.terms, self.design.names)
            inside = [np.isin(term.columns, null.places) for term in term_set.terms]
            projected = np.array([own.all() for own in inside], dtype=bool)
            if not null.constant or any(own.any() != own.all() for own in inside):
                return self._refits
        if (key := projected.tobytes()) not in self._built:
            fast = self._coding and (self._linear(projected) or self._batched(projected))
            self._built[key] = fast or self._refits
        return self._built[key]

    def _linear(self, projected: Array) -> Engine | None:
        # A subclass that inherits `whitened` may score its fits in another way.
        whitened = vars(type(self.adapter)).get("whitened")
        data = whitened and whitened(self.adapter)
        assert self._coding is not None
        return LinearEngine(data, self._coding, self.term_set, projected) if data else None

    def _batched(self, projected: Array) -> Engine | None:
        design, refits, likelihood = self.design, self._refits, self._likelihood
        if likelihood is None or not (found := find_predictors(self.adapter, likelihood, design)):
            return None
        assert self._coding is not None
        subspaces = Subspaces(likelihood, found, design, self._coding, self.term_set, projected)
        with np.errstate(all="ignore"):
            engine = LikelihoodEngine(likelihood, subspaces, refits, len(design.matrix))
        if isinstance(likelihood, FunctionLikelihood):  # only the names say what its parameters do
            half = (self.term_set.needs.sum(axis=1) == 0)[self.term_set.free]
            half[::2] = False
            batched, plain = (engine.score(half[None], Scoring("aic"), tier) for tier in (1, 2))
            if not (abs(batched.llf - plain.llf) < LLF_TOLERANCE and batched.k == plain.k):
                return None
        return engine

    @cached_property
    def _likelihood(self) -> Likelihood | None:
        """The full model's, if the adapter's llf is its maximum and k counts its parameters."""
        try:
            likelihood = self.adapter.unverified_likelihood()
        except (UnsupportedModelError, DegenerateFitError):
            return None
        if likelihood.embedding is not None:
            return None
        with suppress(DegenerateFitError), np.errstate(all="ignore"):  # sub-models may be sound
            facts, optimum = self.adapter.facts, likelihood.optimum
            if facts.k != len(optimum.point) or not abs(facts.llf - optimum.value) < LLF_TOLERANCE:
                return None
        return likelihood

    @cached_property
    def _coding(self) -> Coding | None:
        return find_coding(self.adapter, self.design, self.term_set)

    @cached_property
    def _refits(self) -> RefitEngine:
        if not self.adapter.refittable:
            raise ICError(
                f"A search must refit sub-models, and this {type(self.adapter.model).__name__} fit "
                "does not record how it was made. Fit the models yourself, and use compare."
            )
        return RefitEngine(self.adapter, self.term_set)
