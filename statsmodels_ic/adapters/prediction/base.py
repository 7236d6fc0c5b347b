"""The protocol between one fitted model and model averaging."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from ...data.fitted import FittedRows
from ...errors import UnsupportedModelError
from ...likelihoods.basis import standardise
from ...numerics import Array
from ...numerics.tolerances import LLF_TOLERANCE
from ...registry import unwrap
from ..penalised.base import DerivedAdapter, PenalisedAdapter
from .records import Group, ModelPrediction, Moments

if TYPE_CHECKING:
    from ...data.new_data import NewData

CLASSICAL = ("nonrobust", "opg", "oim", "approx", "none")
"""The values of ``cov_type`` that trust the model's own variance."""
# Keyed by the name of a model class, so that no model's module is imported for this table's sake.
PREDICTORS: dict[str, type[Predictor]] = {}


class Predictor(FittedRows):
    """Reads the estimates of one fit, and predicts from them or from others like them.

    Attributes
    ----------
    models : tuple of str
        The names of the statsmodels classes that it reads.
    has_scale : bool
        Whether k counts a scale that is not among the parameters.
    is_linear : bool
        Whether the mean is the linear predictor itself.
    link : link or None
        The scale on which intervals for the mean are symmetric. None is the response's own.
    """

    models: ClassVar[tuple[str, ...]] = ()
    has_scale = False
    is_linear = False
    link: Any = None

    def __init_subclass__(cls) -> None:
        PREDICTORS.update(dict.fromkeys(vars(cls).get("models", ()), cls))

    @property
    def meaning(self) -> str:
        """What the coefficients are, as a phrase. Only those with one meaning are averaged."""
        return f"parameters of {self.kind}"

    @property
    def outcomes(self) -> Sequence[Hashable] | None:
        """The categories or series, if there is a prediction for each."""
        return None

    @property
    def robust(self) -> str | None:
        """The covariance type, unless it is the model's own."""
        stated = getattr(self.results, "cov_type", "nonrobust")
        cov_type = str(getattr(self.adapter, "cov_type", stated))  # AutoReg does not record its own
        return None if cov_type.lower() in CLASSICAL else cov_type

    @cached_property
    def names(self) -> list[str]:
        """The names of the parameters in `Moments`."""
        return self.design.names

    @property
    def posterior_names(self) -> list[str]:
        """What the likelihood calls them."""
        return self.names

    @cached_property
    def unidentified(self) -> Array | None:
        """Columns that span the combinations of coefficients about which the data say nothing."""
        if self.is_template or not self.design.names:
            return None
        if self.adapter.facts.k - self.has_scale >= len(self.names):
            return None
        if isinstance(self.adapter, DerivedAdapter):  # a penalty or a constraint decides
            return None
        basis, units = standardise(self.matrix), np.linalg.norm(self.matrix, axis=0)
        if basis.rank == len(units):
            return None
        units[units == 0] = 1.0
        null = np.linalg.svd(basis.from_user / units)[2][basis.rank :].T
        return np.where(np.abs(null) > 1e-7, null, 0.0) / units[:, None]

    def inestimable(self) -> Array:
        """Which parameters the data do not determine."""
        unknown, null = np.zeros(len(self.names), dtype=bool), self.unidentified
        for group in self.groups():
            if null is not None and group.matrix is self.matrix:
                unknown[list(group.places)] = null[list(group.term.columns)].any(axis=1)
        return unknown

    def places_of(self, full: Predictor, columns: Sequence[int]) -> list[int]:
        """Where the given columns of the `full` model are among this sub-model's."""
        if self.design.formula is None:
            return list(range(len(columns)))
        return [self.names.index(full.names[column]) for column in columns]

    def groups(self) -> list[Group]:
        """The parameters that can be averaged."""
        return self.term_groups(0)

    def term_groups(self, start: int, part: str = "") -> list[Group]:
        """One group for each term, if the design's coefficients begin at `start`."""
        groups, names, matrix, prints = [], self.names, self.matrix, self.prints
        for term in self.design.terms:
            if 0.0 in prints:  # a level that never occurs has a column of zeros, and no estimate
                term = replace(term, columns=tuple(i for i in term.columns if prints[i]))
            if places := tuple([start + column for column in term.columns]):
                labels = tuple([names[place] for place in places])
                groups.append(Group(term, labels, places, part, matrix, prints))
        return groups

    def outcomes_like(self, other: Predictor) -> list[int] | None:
        """For each of another model's outcomes its place among these, if they are the same."""
        if self.outcomes is None or other.outcomes is None:
            return None
        codes = [p.aligned(np.asarray(p.model.endog, dtype=int)) for p in (other, self)]
        pairs = np.unique(np.column_stack(codes), axis=0)
        same = len(pairs) == len(self.outcomes) == len(other.outcomes)
        return pairs[:, 1].tolist() if same else None

    def estimate(self, c_hat: float | None = None) -> Moments:
        """The ML estimate with the fit's own kind of covariance, inflated by any `c_hat`."""
        adapter, may_refit = self.adapter, self.adapter.refittable and not self.serial
        # A llf_gap is always noted, and the notes cost nothing to read again.
        if may_refit and adapter.facts.notes and adapter.llf_gap > LLF_TOLERANCE:
            self.results = unwrap(adapter.refit())  # at the maximum, where it was scored
        size = len(self.names)
        mean = np.asarray(self.results.params, dtype=float).ravel(order="F")[:size]
        cov = self.covariance()
        cov = np.full((size, size), np.nan) if cov is None else np.asarray(cov)[:size, :size]
        if c_hat is not None and not self.robust:
            own = float(getattr(self.results, "scale", 1.0)) if adapter.facts.quasi else 1.0
            cov = cov * (c_hat / own)  # c-hat takes the place of a quasi-likelihood's own scale
        return Moments(mean[None], cov[None], np.array([self.scale()]), np.array([self.df()]))

    def from_posterior(self, mean: pd.Series, cov: pd.DataFrame) -> Moments:
        """Pick this model's parameters from the posterior moments of its likelihood's."""
        names, known = self.posterior_names, list(mean.index)
        # In the same order they need not be unique. A likelihood adds "_" to a name that is taken.
        if [n.rstrip("_") for n in known[: len(names)]] == [n.rstrip("_") for n in names]:
            return self.pick(mean, cov, np.arange(len(names)))
        if missing := [name for name in names if name not in known]:
            raise self.refuse(f"posterior average of {missing[0]!r}", "Rank on 'bic' or 'aicc'.")
        return self.pick(mean, cov, np.array([known.index(name) for name in names], dtype=int))

    def pick(self, mean: pd.Series, cov: pd.DataFrame, places: Array) -> Moments:
        """The posterior moments at `places`."""
        has_scale = self.has_scale and mean.index[-1].rstrip("_") == "scale"
        scale = mean.iloc[-1] if has_scale else self.scale()
        picked = mean.to_numpy()[None, places], cov.to_numpy()[np.ix_(places, places)][None]
        return Moments(*picked, np.array([scale]), np.array([np.inf]))

    def covariance(self) -> Array | None:
        """The covariance of the estimate, or None if the fit has none."""
        if isinstance(self.adapter, PenalisedAdapter):
            return None
        try:
            return self.results.cov_params()
        except (AttributeError, ValueError):  # it was fitted with skip_hessian, or is singular
            return None

    def scale(self) -> float:
        """The estimated error variance or dispersion."""
        return 1.0

    def df(self) -> float:
        """The degrees of freedom of the fit's own intervals."""
        if not getattr(self.results, "use_t", False):
            return np.inf
        return float(getattr(self.results, "df_resid_inference", None) or self.results.df_resid)

    def predict(self, moments: Moments, data: NewData) -> ModelPrediction:
        """The mean response in each row of `data`."""
        raise self.refuse("averaged prediction", "Predict from each fit, and use .weights.")

    def forecast(self, moments: Moments, data: NewData) -> ModelPrediction:
        """The mean response at the next times, one for each row of `data`."""
        return self.predict(moments, data)

    def refuse(self, what: str, way_out: str) -> UnsupportedModelError:
        """The error for something that this class of model does not offer."""
        return self.adapter.unsupported(what, way_out)
