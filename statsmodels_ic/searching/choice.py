"""Which engine scores the sub-models of a fit."""

from __future__ import annotations

from functools import cached_property

from ..adapters.core.base import Adapter
from ..adapters.glm import DiscreteAdapter, GLMAdapter
from ..adapters.linear import LinearAdapter
from ..data.formula import Design
from ..errors import ICError
from ..numerics import Array
from ..priors import GPrior
from ..selection.scoring import Scoring
from .columns import find_coding
from .engine import Engine
from .glm import GLMEngine
from .linear import LinearEngine
from .refits import RefitEngine
from .term_set import TermSet

FAST_ADAPTERS = (LinearAdapter, GLMAdapter, DiscreteAdapter)


class Engines:
    """The engines of one fit, each built when it is first needed."""

    def __init__(self, adapter: Adapter, design: Design, term_set: TermSet) -> None:
        self.adapter, self.design, self.term_set = adapter, design, term_set
        self._built: dict[bytes, Engine | None] = {}

    def choose(self, scoring: Scoring) -> Engine:
        """The fastest engine that knows the model and, under ``bic_laplace``, the prior."""
        known = isinstance(scoring.parameter_prior, GPrior) and scoring.method != "importance"
        if scoring.is_bayesian and not known:
            return self._refits
        fast = self._fast(self.term_set.kept & (not scoring.is_bayesian))
        return fast or self._refits

    def _fast(self, projected: Array) -> Engine | None:
        if (key := projected.tobytes()) not in self._built:
            self._built[key] = self._build(projected)
        return self._built[key]

    def _build(self, projected: Array) -> Engine | None:
        adapter = self.adapter
        if type(adapter) not in FAST_ADAPTERS:
            return None
        if not (coding := find_coding(adapter, self.design, self.term_set)):
            return None
        assert isinstance(adapter, LinearAdapter | GLMAdapter)
        if (data := adapter.whitened()) is not None:
            return LinearEngine(data, coding, self.term_set, projected)
        assert isinstance(adapter, GLMAdapter)
        return GLMEngine(adapter, self.design.matrix, coding, self.term_set)

    @cached_property
    def _refits(self) -> Engine:
        if not self.adapter.refittable:
            raise ICError(
                f"A search must refit sub-models, and this {type(self.adapter.model).__name__} fit "
                "does not record how it was made. Fit the models yourself, and use compare."
            )
        return RefitEngine(self.adapter.fit, self.term_set, self.adapter.n)
