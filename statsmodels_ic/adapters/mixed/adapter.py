"""MixedLM, always scored by maximum likelihood."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

import numpy as np
from statsmodels.base.model import Model
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, MixedLMResults

from ...data.new_data import NewRows
from ...errors import DegenerateFitError, ICError, not_at_maximum
from ...likelihoods.mixed.likelihood import MixedLikelihood
from ...numerics import Array
from ...numerics.checks import require_finite
from ...registry import adapts
from ..core.base import Adapter
from ..core.convergence import llf_gap_notes
from ..core.estimates import Moments
from ..core.information import conditional_information
from ..core.prediction import IDENTITY, quadratic_forms
from ..core.refit import Recipe
from .structure import Structure


@adapts(MixedLMResults)
class MixedAdapter(Adapter):
    """Random intercepts, slopes and variance components.

    The maximum is found afresh from the data: statsmodels' own llf follows whichever fit last
    used the model object, and its optimisers often stop early near a zero variance.
    """

    models = (MixedLM,)
    information_rule = staticmethod(conditional_information)
    mean_link, has_scale = IDENTITY, True

    @property
    def llf(self) -> float:
        return self.likelihood().maximum[1]

    @property
    def k(self) -> float:
        return self.likelihood().independent.k + self._identified

    @property
    def notes(self) -> tuple[str, ...]:
        notes = ["REML fit rescored by ML"] if self.results.reml else []
        if spare := len(self.likelihood().stored_ratios) - self._identified:
            notes.append(f"k leaves out {spare} variance parameter(s) that the design confounds")
        return (*llf_gap_notes(self.llf_gap), *notes)

    @property
    def llf_gap(self) -> float:
        if self.results.reml:  # its estimate, and that of its refit, maximise another criterion
            return 0.0
        return self.likelihood().llf_gap(np.asarray(self.results.fe_params))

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

    def likelihood(self) -> MixedLikelihood:
        return self._structure.likelihood

    @cached_property
    def variances(self) -> tuple[float, Array, Array]:
        """The fit's scale, cov_re and vcomp as they are at its maximum, by ML or REML."""
        ratios, scale = self._structure.best(self.results.reml)
        return scale, scale * ratios.cov_re, scale * ratios.vcomp

    def estimate(self, c_hat: float | None = None) -> Moments:
        mean, cov, scale = self.likelihood().ml_estimate()  # also of a REML fit
        cov = cov * (c_hat or 1.0)
        return Moments(mean[None], cov[None], np.array([scale]), np.array([np.inf]))

    def noise(self, moments: Moments, rows: NewRows) -> Array | str:
        """The variance of an observation in a new group."""
        model, (scale, cov_re, vcomp) = self.model, self.variances
        noise = np.full(rows.size, scale)
        if model.k_re:
            try:
                slopes = rows.side_matrix("exog_re", model.data.exog_re_names, model.exog_re)
            except ICError as error:
                return str(error)
            noise += quadratic_forms(cov_re[None], slopes)[0]
        for variance, matrices in zip(vcomp, model.exog_vc.mats, strict=True):
            dense = (m.toarray() if hasattr(m, "toarray") else np.asarray(m) for m in matrices)
            loads = np.concatenate([np.sum(matrix**2, axis=1) for matrix in dense])
            if np.ptp(loads) > 1e-9 * loads.max():
                return "a variance component differs from row to row"
            noise += variance * loads[0]
        return noise[None]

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
        return self.likelihood().groups.identified(len(self.model.endog))

    def _fit(self, model: Any, rows: Array) -> Any:
        """Find the maximum here, and let statsmodels only build the result."""
        free, reml = self.results.freepat, self.results.reml
        if free is not None:
            free = MixedLMParams.from_components(np.ones(model.k_fe), free.cov_re, vcomp=free.vcomp)
        with np.errstate(all="ignore"):
            best, _ = Structure(model, free, self.results.params_object).best(reml)
        return model.fit(best, reml=reml, free=free, method="bfgs", gtol=np.inf)
