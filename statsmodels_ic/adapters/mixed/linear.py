"""MixedLM, always scored by maximum likelihood."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from statsmodels.base.model import Model
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, MixedLMResults, VCSpec

from ...data.formula import column_names
from ...errors import DegenerateFitError, ICError, UnsupportedModelError, not_at_maximum
from ...likelihoods.gaussian import LinearLikelihood
from ...likelihoods.mixed.covariance import Covariance
from ...likelihoods.mixed.design import Effects, lower
from ...likelihoods.mixed.linear import LinearMixedLikelihood
from ...numerics import Array
from ...numerics.arrays import require_finite
from ...numerics.tolerances import CONSTANT_SUM
from ...registry import adapts
from ..core.convergence import llf_gap_notes
from ..core.prediction import IDENTITY
from ..core.refit import Recipe, unfitted
from ..core.rows import NewRows
from .base import RandomEffectsAdapter, component_effects, unit_variances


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
        likelihood: Any = self.likelihood()
        return self.llf - likelihood.llf_at(self.results.fe_params, likelihood.known_roots)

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

    def unit_variances(self, rows: NewRows) -> list[Array]:
        model, structure, parts = self.model, self._structure, []
        if model.k_re:
            slopes = rows.side_matrix("exog_re", model.data.exog_re_names, model.exog_re)
            parts = [unit_variances(slopes[:, own]) for own in structure.sets]
        for effects in structure.terms[len(parts) :]:
            loads = np.sum(effects.columns**2, axis=(1, 2))
            if np.ptp(loads) > CONSTANT_SUM * loads.max():
                raise ICError("a variance component differs from row to row")
            parts.append(np.full((1, rows.size), loads[0]))
        return parts

    def recipe(self) -> Recipe:
        # re_formula and vc_formula are not stored, so their columns are handed on instead.
        makers = (MixedLM, partial(Model.from_formula.__func__, MixedLM))
        from_arrays, from_formula = (partial(self._structure.rebuild, make) for make in makers)
        return Recipe(from_arrays, from_formula, self._fit, {}, self.kept)

    def sub_likelihood(self, columns: Sequence[int]) -> LinearMixedLikelihood:
        results = self.results
        return Structure(unfitted(self, columns), results.freepat, results.params_object).likelihood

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


class Structure:
    """The random effects of a MixedLM, given the ``free=`` pattern and the estimate of a fit.

    Attributes
    ----------
    members : list of ndarray
        The rows of each group.
    sets : list of ndarray
        The random effects that may be correlated with each other.
    components : ndarray
        The variance components that are not held at zero.
    places : list of ndarray
        For the `sets` and then the `components`, the places of their values among the parameters
        that follow the fixed effects.
    """

    def __init__(self, model: Any, free: Any, estimate: Any) -> None:
        self.model, self.estimate = model, estimate
        self.members = [np.array(model.row_indices[label]) for label in model.group_labels]
        mask, used = np.ones((model.k_re,) * 2, dtype=bool), np.ones(model.k_vc, dtype=bool)
        if free is not None:
            mask = np.tril(np.reshape(free.cov_re, mask.shape)) != 0
            mask, used = mask | mask.T, used & (np.asarray(free.vcomp) != 0)
        patterns = sorted({tuple(np.flatnonzero(row)) for row in mask} - {()})
        self.sets, self.components = [np.array(each) for each in patterns], np.flatnonzero(used)
        separate = sum(len(each) ** 2 for each in patterns) == mask.sum()
        held = np.append(estimate.cov_re[~mask], estimate.vcomp[~used])
        if not separate or held.any() or not (patterns or used.any()):
            raise UnsupportedModelError(
                "This free= pattern is not supported: it must split the random effects into "
                "independent sets and hold the rest at zero. Start from a diagonal cov_re and use "
                "a gradient method ('nm' and 'powell' ignore free=), or use vc_formula."
            )
        numbers = np.arange(model.k_re) * np.arange(1, model.k_re + 1) // 2
        self.places = [(numbers[own, None] + own)[lower(len(own))] for own in self.sets]
        self.places += list(model.k_re2 + self.components[:, None])

    @cached_property
    def terms(self) -> list[Effects]:
        """The `sets` and then the `components`."""
        model, terms = self.model, []
        for own, places in zip(self.sets, self.places, strict=False):
            names = [str(model.data.param_names[model.k_fe + place]) for place in places]
            columns = np.asarray(model.exog_re[:, None, own], dtype=float)
            terms.append(Effects(self._groups[:, None], columns, names))
        return terms + list(map(self._component, self.components.tolist()))

    @cached_property
    def likelihood(self) -> LinearMixedLikelihood:
        model, estimate = self.model, self.estimate
        independent = LinearLikelihood(model.endog, model.exog, column_names(model))
        likelihood = LinearMixedLikelihood(independent, self.terms)
        stored = np.append(estimate.cov_re[lower(model.k_re)], estimate.vcomp)
        stored = np.nan_to_num(stored[np.concatenate(self.places)], posinf=0.0, neginf=0.0)
        likelihood.known_roots = likelihood.covariances.each(Covariance.from_values, stored)
        return likelihood

    def best(self) -> MixedLMParams:
        """The ML ratios in statsmodels' terms, just inside any boundary."""
        model, likelihood = self.model, self.likelihood
        shares = likelihood.covariances.shares(likelihood.roots(likelihood.maximum.point))
        packed = np.zeros(model.k_re2 + model.k_vc)
        for (covariance, roots), places in zip(shares, self.places, strict=True):
            # statsmodels takes an eigenvalue below 1e-10, in the user's units, for an infinite one.
            ridge = np.clip(3e-10 * np.linalg.norm(covariance.from_user, 2) ** 2, 1e-8, 1e-3)
            packed[places] = covariance.values(covariance.widened(roots, ridge))
        return MixedLMParams.from_packed(packed, model.k_fe, model.k_re, False, has_fe=False)

    def rebuild(self, make: Callable[..., Any], *args: Any, kept: Array, **options: Any) -> Any:
        """A new model, from ``make(*args, **options)``, with these effects on the `kept` rows."""
        old, kept, spec = self.model, np.asarray(kept, dtype=int), self.model.exog_vc
        groups = self._groups[kept]
        inside = pd.Series(groups).groupby(groups).indices if old.k_vc else {}
        places = {g: self.members[g].searchsorted(kept[rows]) for g, rows in inside.items()}
        names = [[each[group] for group in places] for each in spec.colnames]
        matrices = [[each[group][own] for group, own in places.items()] for each in spec.mats]
        options |= {"exog_vc": VCSpec(spec.names, names, matrices), "use_sqrt": old.use_sqrt}
        slopes = old.exog_re[kept] if old.k_re else None
        model = make(*args, groups=np.asarray(old.groups)[kept], exog_re=slopes, **options)
        model.data.param_names = [*model.exog_names, *old.data.param_names[old.k_fe :]]
        model.data.exog_re_names = old.data.exog_re_names
        model.data.exog_re_names_full = old.data.exog_re_names_full
        return model

    @cached_property
    def _groups(self) -> Array:
        """The number of each row's group."""
        groups, sizes = np.empty(len(self.model.endog), int), list(map(len, self.members))
        groups[np.concatenate(self.members)] = np.arange(len(sizes)).repeat(sizes)
        return groups

    def _component(self, place: int) -> Effects:
        spec, entries, starts = self.model.exog_vc, [], [0]
        for members, matrix in zip(self.members, spec.mats[place], strict=True):
            matrix = matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)
            rows, columns = np.nonzero(matrix)
            entries.append((matrix[rows, columns], members[rows], starts[-1] + columns))
            starts.append(starts[-1] + max(matrix.shape[1], 1))
        values, *index = map(np.concatenate, zip(*entries, strict=True))
        matrix = sparse.coo_array((values, index), (len(self._groups), starts[-1]))
        return component_effects(matrix, spec.names[place], np.array(starts)[self._groups])
