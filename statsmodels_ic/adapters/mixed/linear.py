"""MixedLM, always scored by maximum likelihood."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

import numpy as np
from statsmodels.base.model import Model
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, MixedLMResults

from ...errors import DegenerateFitError, ICError, not_at_maximum
from ...likelihoods.mixed.linear import LinearMixedLikelihood
from ...numerics import Array
from ...numerics.arrays import require_finite
from ...numerics.tolerances import CONSTANT_SUM
from ...registry import adapts
from ..core.estimates import Moments
from ..core.prediction import IDENTITY
from ..core.refit import Recipe
from ..core.regression import llf_gap_notes
from ..core.rows import NewRows
from .base import RandomEffectsAdapter, unit_variances
from .structure import Structure


@adapts(MixedLMResults)
class MixedAdapter(RandomEffectsAdapter):
    """Random intercepts, slopes and variance components.

    The maximum is found afresh from the data: statsmodels' own llf follows whichever fit last
    used the model object, and its optimisers often stop early near a zero variance.
    """

    models = (MixedLM,)
    by_row, traits, mixed_families = ("groups",), ("k_re", "k_vc"), {MixedLM: "gaussian"}
    mean_link, has_scale = IDENTITY, True

    @property
    def k(self) -> float:
        return self.likelihood().coefficients.size + self._identified + 1

    @property
    def notes(self) -> tuple[str, ...]:
        notes = ["REML fit rescored by ML"] if self.results.reml else []
        if spare := self.likelihood().design.root_count - self._identified:
            notes.append(f"k leaves out {spare} variance parameter(s) that the design confounds")
        return (*llf_gap_notes(self.llf_gap), *notes, *(() if spare else super().notes))

    @cached_property
    def llf_gap(self) -> float:
        if self.results.reml:  # its estimate maximises another criterion
            return 0.0
        likelihood = self.likelihood()
        assert likelihood.known_roots is not None
        return self.llf - likelihood.llf_at(
            np.asarray(self.results.fe_params), likelihood.known_roots
        )

    def stored_covariance(self, scale: float) -> Array | None:
        if self.results.reml:
            raise self.unsupported(
                "stored Hessian of the likelihood",
                "A REML fit stores that of another criterion. Fit with reml=False.",
            )
        return super().stored_covariance(scale)

    def check(self) -> None:
        super().check()
        model, results = self.model, self.results
        if not hasattr(results, "reml") or results.cov_pen or getattr(model, "fe_pen", None):
            raise self.unsupported(
                "likelihood of a penalised fit",
                "Its degrees of freedom are not known. Fit a new model without fe_pen, cov_pen "
                "or fit_regularized, and compare those fits by AICc.",
            )
        if model.k_re:
            require_finite(model.exog_re, "exog_re")
        rows = np.concatenate(self._structure.members)
        if len(rows) != len(model.endog) or (model.k_re and len(model.exog_re) != len(rows)):
            raise DegenerateFitError(
                "The groups or random effects do not line up with the model's rows. Drop the "
                "incomplete rows before building the model."
            )
        for name in ("endog", "exog"):  # statsmodels fitted its own copy of each group
            if (getattr(model, name)[rows] != np.concatenate(getattr(model, f"{name}_li"))).any():
                raise not_at_maximum()

    def likelihood(self) -> LinearMixedLikelihood:
        return self._structure.likelihood

    def unit_variances(self, rows: NewRows) -> Array | str:
        model, structure, parts = self.model, self._structure, []
        if model.k_re:
            try:
                slopes = rows.side_matrix("exog_re", model.data.exog_re_names, model.exog_re)
            except ICError as error:
                return str(error)
            parts = [unit_variances(slopes[:, own]) for own in structure.sets]
        for effects, _ in structure.terms[len(parts) :]:
            loads = np.sum(effects.columns**2, axis=(1, 2))
            if np.ptp(loads) > CONSTANT_SUM * loads.max():
                return "a variance component differs from row to row"
            parts.append(np.full((1, rows.size), loads[0]))
        return np.vstack(parts)

    def noise(self, moments: Moments, rows: NewRows) -> Array | str:
        """The variance of an observation in a new group."""
        groups = self.group_variance(moments, rows)
        return groups if isinstance(groups, str) else moments.scale[:, None] + groups

    def recipe(self) -> Recipe:
        # re_formula and vc_formula are not stored, so their columns are handed on instead.
        makers = (MixedLM, partial(Model.from_formula.__func__, MixedLM))
        from_arrays, from_formula = (partial(self._structure.rebuild, make) for make in makers)
        row_options = {"kept": np.arange(len(self.model.endog))}
        return Recipe(from_arrays, from_formula, self._fit, {}, row_options)

    @cached_property
    def _structure(self) -> Structure:
        return Structure(self.model, self.results.freepat, self.results.params_object)

    @cached_property
    def _identified(self) -> int:
        return self.likelihood().identified(beside_scale=True)

    def _fit(self, model: Any, rows: Array) -> Any:
        """Find the ML estimate here, and let statsmodels only build the result."""
        free = self.results.freepat
        if free is not None:
            free = MixedLMParams.from_components(np.ones(model.k_fe), free.cov_re, vcomp=free.vcomp)
        best = Structure(model, free, self.results.params_object).best()
        return model.fit(best, reml=False, free=free, method="bfgs", gtol=np.inf)
