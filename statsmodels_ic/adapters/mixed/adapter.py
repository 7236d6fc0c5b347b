"""MixedLM, always scored by maximum likelihood."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, MixedLMResults, VCSpec

from ...errors import DegenerateFitError
from ...numerics import Array
from ...registry import adapts
from ..core.base import SHORTFALL, Adapter, not_at_maximum, require_finite
from ..core.basis import standardise
from ..core.formula import column_names
from ..core.gaussian import LinearLikelihood
from ..core.refit import Recipe
from .covariance import Covariance, lower
from .groups import Batch, Groups
from .likelihood import MixedLikelihood

RE_NAMES = ("exog_re_names", "exog_re_names_full")


@adapts(MixedLMResults)
class MixedAdapter(Adapter):
    """Random intercepts, slopes and variance components.

    The maximum is found afresh from the data: statsmodels' own llf follows whichever fit last
    used the model object, and its optimisers often stop early near a zero variance.
    """

    models = (MixedLM,)

    @property
    def llf(self) -> float:
        return self.likelihood().maximum[1]

    @property
    def k(self) -> float:
        return self.likelihood().independent.k + self._identified

    @property
    def notes(self) -> tuple[str, ...]:
        likelihood, notes = self.likelihood(), []
        if self.results.reml:
            notes.append("REML fit rescored by ML")
        elif (gap := self.llf - likelihood.profile(likelihood.stored_ratios[None])[0]) > SHORTFALL:
            notes.append(f"scored at the true maximum: the fit stopped {gap:.2g} short in llf")
        if spare := len(likelihood.stored_ratios) - self._identified:
            notes.append(f"k leaves out {spare} variance parameter(s) that the design confounds")
        return tuple(notes)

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
        rows = np.concatenate(self._members)
        if len(rows) != len(model.endog) or (model.k_re and len(model.exog_re) != len(rows)):
            raise DegenerateFitError(
                "The groups or random effects do not line up with the model's rows. Drop the "
                "incomplete rows before building the model."
            )
        for name in ("endog", "exog"):  # statsmodels fitted its own copy of each group
            if (getattr(model, name)[rows] != np.concatenate(getattr(model, f"{name}_li"))).any():
                raise not_at_maximum()

    def likelihood(self) -> MixedLikelihood:
        return self._likelihood

    def recipe(self) -> Recipe:
        # re_formula and vc_formula are not stored, so their columns are handed on instead.
        from_formula = super(MixedLM, MixedLM).from_formula
        row_options = {"kept": np.arange(len(self.model.endog))}
        build = partial(partial, self._build)
        return Recipe(build(MixedLM), build(from_formula), self._fit, {}, row_options)

    @cached_property
    def _members(self) -> list[Array]:
        """The rows of each group."""
        return [np.array(self.model.row_indices[label]) for label in self.model.group_labels]

    @cached_property
    def _identified(self) -> int:
        return self.likelihood().groups.identified(len(self.model.endog))

    @cached_property
    def _pattern(self) -> tuple[list[Array], Array]:
        """The sets of random effects that may be correlated, and the components in use."""
        model, stored, free = self.model, self.results.params_object, self.results.freepat
        if free is None:
            return [np.arange(model.k_re)] * (model.k_re > 0), np.arange(model.k_vc)
        mask = np.tril(np.reshape(free.cov_re, stored.cov_re.shape)) != 0
        mask |= mask.T
        sets = [np.flatnonzero(row) for row in np.unique(mask, axis=0)[::-1] if row.any()]
        used = np.broadcast_to(free.vcomp if model.k_vc else 0, model.k_vc) != 0
        separate = sum(len(members) ** 2 for members in sets) == mask.sum()
        held = np.append(stored.cov_re[~mask], stored.vcomp[~used])
        if not separate or held.any() or not (sets or used.any()):
            raise self.unsupported(
                "likelihood under this free= pattern",
                "It must split the random effects into independent sets and hold the rest at "
                "zero. Start from a diagonal cov_re and use a gradient method, since 'nm' and "
                "'powell' ignore free=; or use vc_formula.",
            )
        return sets, np.flatnonzero(used)

    @cached_property
    def _likelihood(self) -> MixedLikelihood:
        model, stored = self.model, self.results.params_object
        independent = LinearLikelihood(model.endog, model.exog, column_names(model))
        columns = independent.basis.columns
        data = np.column_stack([columns, model.endog - columns @ independent.start[:-1]])
        sets, used = self._pattern

        covariances, ratios, correlated, components = [], [], [], []
        for members in sets:
            basis = standardise(np.asarray(model.exog_re[:, members], dtype=float))
            if basis.rank < len(members):
                raise _redundant([model.data.exog_re_names[member] for member in members])
            covariances.append(Covariance(self._names(members), basis.to_user, basis.from_user))
            ratios.append(covariances[-1].standardised(stored.cov_re[np.ix_(members, members)]))
            correlated.append(basis.columns)
        for place in used:
            name, matrices = model.exog_vc.names[place], model.exog_vc.mats[place]
            matrices = [_dense(matrix) for matrix in matrices]
            unit = np.sqrt([[sum(np.vdot(matrix, matrix) for matrix in matrices) / len(data)]])
            require_finite(unit, "exog_vc")
            if not unit:
                raise _redundant([name])
            covariances.append(Covariance([f"{name} Var"], 1 / unit, unit))
            ratios.append(covariances[-1].standardised(stored.vcomp[place].reshape(1, 1)))
            components.append((matrices, unit))

        by_shape: dict[tuple[int, ...], list[int]] = {}
        for group, rows in enumerate(self._members):
            shape = (len(rows), *(matrices[group].shape[1] for matrices, _ in components))
            by_shape.setdefault(shape, []).append(group)
        batches = []
        for alike in by_shape.values():
            rows = np.array([self._members[group] for group in alike])
            stacks = [np.array([each[g] for g in alike]) / unit for each, unit in components]
            batches.append(Batch(data[rows], [columns[rows] for columns in correlated], stacks))
        estimate = np.nan_to_num(np.concatenate(ratios), posinf=0.0, neginf=0.0)
        return MixedLikelihood(independent, Groups(batches), covariances, estimate)

    def _names(self, members: Array) -> list[str]:
        """The names in ``params`` of the covariance entries of some random effects."""
        rows, columns = (members[index] for index in lower(len(members)))
        first = len(self.model.data.param_names) - self.model.k_re2 - self.model.k_vc
        places = first + rows * (rows + 1) // 2 + columns
        return [str(self.model.data.param_names[place]) for place in places]

    def _build(self, make: Callable[..., Any], *args: Any, kept: Array, **options: Any) -> Any:
        """A new model with this one's random effects on the `kept` rows."""
        old = self.model
        kept = np.asarray(kept, dtype=int)
        group, place = np.empty((2, len(old.endog)), dtype=int)
        for number, rows in enumerate(self._members):
            group[rows], place[rows] = number, np.arange(len(rows))
        inside = pd.Series(place[kept]).groupby(group[kept]).agg(list)
        spec = old.exog_vc
        components = VCSpec(
            spec.names,
            [[names[number] for number in inside.index] for names in spec.colnames],
            [[each[number][rows] for number, rows in inside.items()] for each in spec.mats],
        )
        model = make(
            *args,
            groups=np.asarray(old.groups)[kept],
            exog_re=old.exog_re[kept] if old.k_re else None,
            exog_vc=components,
            use_sqrt=old.use_sqrt,
            **options,
        )
        model.data.param_names = [*model.exog_names, *old.data.param_names[old.k_fe :]]
        for name in RE_NAMES:
            setattr(model.data, name, getattr(old.data, name))
        return model

    def _fit(self, model: Any, rows: Array) -> Any:
        """Start at this fit's estimate, away from the boundary where statsmodels' search sticks."""
        likelihood, (sets, used) = self.likelihood(), self._pattern
        start = self.results.params_object.copy()
        matrices = likelihood.user_ratios(likelihood.stored_ratios, 0.01)
        for members, matrix in zip(sets, matrices, strict=False):
            start.cov_re[np.ix_(members, members)] = matrix
        start.vcomp[used] = np.ravel(matrices[len(sets) :])
        free = self.results.freepat
        if free is not None:
            free = MixedLMParams.from_components(np.ones(model.k_fe), free.cov_re, vcomp=free.vcomp)
        return model.fit(start, reml=self.results.reml, free=free)


def _dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=float)


def _redundant(names: list[str]) -> DegenerateFitError:
    return DegenerateFitError(
        f"The columns of the random effects {names} are collinear or zero, so their covariance "
        "is not defined. Drop the redundant one."
    )
