"""The random effects of a MixedLM, read from the model and handed on to new ones."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from statsmodels.regression.mixed_linear_model import MixedLMParams, VCSpec

from ...data.formula import column_names
from ...errors import UnsupportedModelError
from ...likelihoods.gaussian import LinearLikelihood
from ...likelihoods.mixed.covariance import Covariance, lower
from ...likelihoods.mixed.design import Effects
from ...likelihoods.mixed.linear import LinearMixedLikelihood
from ...numerics import Array
from .components import component_effects


class Structure:
    """A model with the ``free=`` pattern and the estimate of a fit.

    Attributes
    ----------
    members : list of ndarray
        The rows of each group.
    sets : list of ndarray
        The random effects that may be correlated with each other.
    components : ndarray
        The variance components that are not held at zero.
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

    @cached_property
    def terms(self) -> list[tuple[Effects, list[str]]]:
        """The `sets` and then the `components`, each with the names of its parameters."""
        return [*map(self._correlated, self.sets), *map(self._component, self.components.tolist())]

    @cached_property
    def likelihood(self) -> LinearMixedLikelihood:
        model = self.model
        independent = LinearLikelihood(model.endog, model.exog, column_names(model))
        likelihood, estimate = LinearMixedLikelihood(independent, self.terms), self.estimate
        stored = [estimate.cov_re[np.ix_(effects, effects)] for effects in self.sets]
        stored += list(estimate.vcomp[self.components, None, None])
        usable = (np.nan_to_num(matrix, posinf=0.0, neginf=0.0) for matrix in stored)
        roots = map(Covariance.roots_of, likelihood.covariances, usable)
        likelihood.known_roots = np.concatenate(list(roots))
        return likelihood

    def best(self) -> MixedLMParams:
        """The ML ratios in statsmodels' terms, just inside any boundary."""
        best, likelihood, matrices = self.estimate.copy(), self.likelihood, []
        roots, covariances = likelihood.roots(likelihood.maximum.point), likelihood.covariances
        for covariance, place in zip(covariances, covariances.places, strict=True):
            # statsmodels takes an eigenvalue below 1e-10, in the user's units, for an infinite one.
            ridge = np.clip(3e-10 * np.linalg.norm(covariance.from_user, 2) ** 2, 1e-8, 1e-3)
            matrices.append(covariance.matrices(covariance.widened(roots[place], ridge)[None])[0])
        for effects, matrix in zip(self.sets, matrices, strict=False):
            best.cov_re[np.ix_(effects, effects)] = matrix
        best.vcomp[self.components] = np.ravel(matrices[len(self.sets) :])
        return best

    def rebuild(self, make: Callable[..., Any], *args: Any, kept: Array, **options: Any) -> Any:
        """A new model, from ``make(*args, **options)``, with these effects on the `kept` rows."""
        old, kept = self.model, np.asarray(kept, dtype=int)
        group, place = self._group_and_place
        inside = pd.Series(group[kept]).groupby(group[kept]).indices if old.k_vc else {}
        spec = old.exog_vc
        components = VCSpec(
            spec.names,
            [[names[number] for number in inside] for names in spec.colnames],
            [[each[g][place[kept[rows]]] for g, rows in inside.items()] for each in spec.mats],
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
        model.data.exog_re_names = old.data.exog_re_names
        model.data.exog_re_names_full = old.data.exog_re_names_full
        return model

    @cached_property
    def _group_and_place(self) -> Array:
        """For each row, its group and its place among that group's rows."""
        sizes, found = (
            np.array(list(map(len, self.members))),
            np.empty((2, len(self.model.endog)), int),
        )
        starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
        groups = np.repeat(np.arange(len(sizes)), sizes)
        found[:, np.concatenate(self.members)] = groups, np.arange(len(groups)) - starts
        return found

    def _correlated(self, effects: Array) -> tuple[Effects, list[str]]:
        model = self.model
        rows, columns = (effects[index] for index in lower(len(effects)))
        places = model.k_fe + rows * (rows + 1) // 2 + columns
        values = np.asarray(model.exog_re[:, None, effects], dtype=float)
        names = [str(model.data.param_names[place]) for place in places]
        return Effects(self._group_and_place[0][:, None], values), names

    def _component(self, place: int) -> tuple[Effects, list[str]]:
        spec, entries, starts = self.model.exog_vc, [], [0]
        for members, matrix in zip(self.members, spec.mats[place], strict=True):
            matrix = matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)
            rows, columns = np.nonzero(matrix)
            entries.append((matrix[rows, columns], members[rows], starts[-1] + columns))
            starts.append(starts[-1] + max(matrix.shape[1], 1))
        values, *index = map(np.concatenate, zip(*entries, strict=True))
        matrix = sparse.coo_array((values, index), (len(self.model.endog), starts[-1]))
        spare = np.array(starts)[self._group_and_place[0]]
        return component_effects(matrix, spare), [f"{spec.names[place]} Var"]
