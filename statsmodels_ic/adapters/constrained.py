"""Fits under linear equality constraints: ordinary fits of fewer columns, with an offset."""

from __future__ import annotations

import contextlib
import io
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.discrete import discrete_model as discrete
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults

from .._compat import altered
from ..data.formula import column_names
from ..errors import ICError
from ..likelihoods.base import Embedding, Likelihood
from ..numerics import TINY, Array
from ..registry import adapts, unwrap
from .core.base import Adapter
from .core.refit import Recipe, covariance_options
from .glm import DISCRETE_RESULTS
from .penalised import DerivedAdapter, forwards, plain_adapter


@adapts(GLMResults, *DISCRETE_RESULTS)
@forwards("_reduced", "llf", "k", "notes", "llf_gap", "flags", "pearson_chi2")
class ConstrainedAdapter(DerivedAdapter):
    """``fit_constrained`` of GLM, Logit, Probit and Poisson."""

    models = (GLM, discrete.Logit, discrete.Probit, discrete.Poisson)

    @classmethod
    def accepts(cls, results: Any) -> bool:
        return hasattr(results, "constraints") and cls.knows_model(results)

    def stored_covariance(self, scale: float) -> Array | None:
        covariance = None if self.robust else self.covariance()
        return None if covariance is None else covariance * scale / self.results.scale

    def likelihood(self) -> Likelihood:
        likelihood, embedding = self._reduced.likelihood(), self._solved[1]
        likelihood.embedding = embedding
        if embedding.shift.any():
            likelihood.under_g_prior = self._centred  # type: ignore[method-assign]
        return likelihood

    def recipe(self) -> Recipe:
        return replace(self.plain.recipe(), fit=self._fit)

    @cached_property
    def _solved(self) -> tuple[list[int], Embedding]:
        """The free coefficients, and how all follow from them. Later columns are solved for."""
        constraints, width = self.results.constraints, self.model.exog.shape[1]
        matrix, values = np.atleast_2d(constraints.coefs), np.ravel(constraints.constants)
        unit = matrix / np.maximum(np.abs(matrix).max(axis=0), TINY)
        bound: list[int] = []
        for column in reversed(range(width)):
            if np.linalg.matrix_rank(unit[:, [*bound, column]]) > len(bound):
                bound.append(column)
        free = [column for column in range(width) if column not in bound]
        basis, shift = np.eye(width)[:, free], np.zeros(width)
        inverse = np.linalg.pinv(unit[:, bound]) / np.abs(matrix[:, bound]).max(axis=0)[:, None]
        basis[bound], shift[bound] = -inverse @ matrix[:, free], inverse @ values
        return free, Embedding(column_names(self.model), basis, shift)

    @cached_property
    def _reduced(self) -> Adapter:
        return self._reduce(self._solved[1])

    def _centred(self) -> Likelihood:
        """Measured from the smallest standardised slopes that meet the constraints.

        That is where a g-prior is centred, whatever the order and units of the columns.
        """
        embedding, spread = self._solved[1], np.std(self.model.exog, axis=0)
        sizes = np.linalg.norm(spread[:, None] * embedding.matrix, axis=0)
        moves = embedding.matrix[:, sizes > 0] / sizes[sizes > 0]
        step = np.linalg.lstsq(spread[:, None] * moves, spread * embedding.shift, rcond=None)[0]
        embedding = replace(embedding, shift=embedding.shift - moves @ step)
        likelihood = self._reduce(embedding).likelihood()
        likelihood.embedding = embedding
        return likelihood

    def _reduce(self, embedding: Embedding) -> Adapter:
        """The ordinary adapter of the free coefficients."""
        free, model = self._solved[0], self.model
        names = pd.DataFrame(columns=[embedding.names[column] for column in free])
        offset = getattr(model, "offset", None)
        reduced = altered(
            model,
            exog=model.exog @ embedding.matrix,
            offset=model.exog @ embedding.shift + (0.0 if offset is None else offset),
            data=altered(model.data, orig_exog=names),
        )
        params = (np.ravel(self.results.params) - embedding.shift)[free]
        inner = unwrap(self.results.results_constrained)
        return plain_adapter(inner, model=reduced, params=params, normalized_cov_params=None)

    def _fit(self, model: Any, rows: Array) -> Any:
        constraints, names = self.results.constraints, column_names(model)
        matrix = pd.DataFrame(np.atleast_2d(constraints.coefs), columns=column_names(self.model))
        lost = [name for name in matrix.columns[matrix.any()] if name not in names]
        if lost:
            raise ICError(f"The constraints involve {lost}, so every model must keep those terms.")
        matrix = matrix.reindex(columns=names, fill_value=0.0)
        inner = unwrap(self.results.results_constrained)
        options = covariance_options(inner, rows)
        method = inner.method if isinstance(model, GLM) else inner.mle_settings["optimizer"]
        options.update(method=method, disp=0, maxiter=200)
        if isinstance(model, GLM):
            fixed = isinstance(inner.scale, np.ndarray)
            options["scale"] = float(inner.scale) if fixed else inner.model.scaletype
            if names == column_names(self.model):
                options["start_params"] = self.results.params
        with contextlib.redirect_stdout(io.StringIO()):  # Logit prints whatever disp is
            return model.fit_constrained((matrix.to_numpy(), constraints.constants), **options)
