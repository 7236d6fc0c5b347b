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
from ...errors import DegenerateFitError, UnsupportedModelError
from ...likelihoods.basis import standardise
from ...likelihoods.gaussian import LinearLikelihood
from ...likelihoods.mixed.covariance import Covariance, lower
from ...likelihoods.mixed.groups import Batch, Groups
from ...likelihoods.mixed.likelihood import MixedLikelihood
from ...numerics import Array
from ...numerics.checks import require_finite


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
    def likelihood(self) -> MixedLikelihood:
        model, estimate = self.model, self.estimate
        independent = LinearLikelihood(model.endog, model.exog, column_names(model))
        fixed = independent.basis.columns
        data = np.column_stack([fixed, model.endog - fixed @ independent.start[:-1]])
        correlated = [self._correlated(effects) for effects in self.sets]
        components = [self._component(place) for place in self.components.tolist()]
        covariances = [covariance for covariance, _ in (*correlated, *components)]

        by_shape: dict[tuple[int, ...], list[int]] = {}
        for group, rows in enumerate(self.members):
            shape = (len(rows), *(matrices[group].shape[1] for _, matrices in components))
            by_shape.setdefault(shape, []).append(group)
        batches = []
        for alike in by_shape.values():
            rows = np.array([self.members[group] for group in alike])
            stacks = [np.array([each[g] for g in alike]) * c.to_user for c, each in components]
            batches.append(Batch(data[rows], [columns[rows] for _, columns in correlated], stacks))

        stored = [estimate.cov_re[np.ix_(effects, effects)] for effects in self.sets]
        stored += list(estimate.vcomp[self.components, None, None])
        ratios = np.concatenate(list(map(Covariance.standardised, covariances, stored)))
        ratios = np.nan_to_num(ratios, posinf=0.0, neginf=0.0)
        return MixedLikelihood(independent, Groups(batches), covariances, ratios)

    def best(self, reml: bool) -> tuple[MixedLMParams, float]:
        """The best ratios in statsmodels' terms, just inside any boundary, and their scale."""
        best, likelihood = self.estimate.copy(), self.likelihood
        ratios, _ = likelihood.summit(reml) if reml else likelihood.maximum
        matrices = likelihood.user_ratios(ratios)
        for effects, matrix in zip(self.sets, matrices, strict=False):
            best.cov_re[np.ix_(effects, effects)] = matrix
        best.vcomp[self.components] = np.ravel(matrices[len(self.sets) :])
        return best, likelihood.scale(ratios, reml)

    def rebuild(self, make: Callable[..., Any], *args: Any, kept: Array, **options: Any) -> Any:
        """A new model, from ``make(*args, **options)``, with these effects on the `kept` rows."""
        old, kept = self.model, np.asarray(kept, dtype=int)
        group, place = np.empty((2, len(old.endog)), dtype=int)
        for number, rows in enumerate(self.members):
            group[rows], place[rows] = number, np.arange(len(rows))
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

    def _correlated(self, effects: Array) -> tuple[Covariance, Array]:
        model = self.model
        basis = standardise(np.asarray(model.exog_re[:, effects], dtype=float))
        if basis.rank < len(effects):
            raise _redundant([model.data.exog_re_names[effect] for effect in effects])
        rows, columns = (effects[index] for index in lower(len(effects)))
        places = model.k_fe + rows * (rows + 1) // 2 + columns
        names = [str(model.data.param_names[place]) for place in places]
        return Covariance(names, basis.to_user, basis.from_user), basis.columns

    def _component(self, place: int) -> tuple[Covariance, list[Array]]:
        spec = self.model.exog_vc
        matrices = [
            np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=float)
            for matrix in spec.mats[place]
        ]
        squares = sum(np.vdot(matrix, matrix) for matrix in matrices)
        unit = np.sqrt([[squares / len(self.model.endog)]])
        require_finite(unit, "exog_vc")
        if not squares:
            raise _redundant([spec.names[place]])
        return Covariance([f"{spec.names[place]} Var"], 1 / unit, unit), matrices


def _redundant(names: list[str]) -> DegenerateFitError:
    return DegenerateFitError(
        f"The columns of the random effects {names} are collinear or zero, so their covariance "
        "is not defined. Drop the redundant one."
    )
