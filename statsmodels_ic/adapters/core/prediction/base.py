"""The protocol between one fitted model and model averaging."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from ....errors import UnsupportedModelError
from ....numerics import Array
from ....registry import unwrap
from ...multi_index.adapter import ProblemAdapter
from ...penalised.base import DerivedAdapter, PenalisedAdapter
from ..base import Adapter
from ..basis import standardise
from ..formula import Design, Term
from .fingerprint import fingerprints
from .formula_rows import columns_used

if TYPE_CHECKING:
    from .rows import NewData

CLASSICAL = ("nonrobust", "opg", "oim", "approx", "none")
"""The values of ``cov_type`` that trust the model's own variance."""


class Moments(NamedTuple):
    """The estimates of one or more models with the same parameters; the first axis is theirs.

    Attributes
    ----------
    mean, cov : ndarray
        The covariance is NaN if the fit has none.
    scale : ndarray
        The error variance or dispersion; 1 if the model has none.
    df : ndarray
        The degrees of freedom of an interval; inf for a normal one.
    """

    mean: Array
    cov: Array
    scale: Array
    df: Array


class Group(NamedTuple):
    """Parameters that belong together, as those of one term do.

    Attributes
    ----------
    term : Term
        Its columns are those of `matrix` that the parameters multiply, if they do.
    labels : tuple of str
        The parameters' names.
    places : tuple of int
        Their positions in `Moments`.
    part : str
        The side of the model that they describe, such as ``"inflation"``; empty for the mean.
        An absent parameter counts as zero only in a model that has its part.
    matrix : ndarray or None
    prints : sequence of float
        The `fingerprints` of all of `matrix`.
    lag : str
        By how many periods the columns are lagged.
    """

    term: Term
    labels: tuple[str, ...]
    places: tuple[int, ...]
    part: str = ""
    matrix: Array | None = None
    prints: Sequence[float] = ()
    lag: str = "0"

    @classmethod
    def single(cls, label: str, place: int, part: str = "") -> Group:
        """One parameter that is known by its name alone."""
        return cls(Term(label, frozenset([label]), ()), (label,), (place,), part)


class Outlook(NamedTuple):
    """What models predict. Arrays have shape (models, rows), or (models, rows, outcomes).

    Attributes
    ----------
    mean : ndarray
    variance : callable
        Gives the variance of the estimated mean.
    noise : ndarray or str
        The variance of a Gaussian observation about the mean, or why there is none.
    cdf : callable or None
        The distribution function of a new observation that is not Gaussian.
    times : Index or None
        The times of a forecast.
    """

    mean: Array
    variance: Callable[[], Array]
    noise: Array | str
    cdf: Callable[[Array], Array] | None = None
    times: pd.Index | None = None


class Predictor:
    """Reads the estimates of one fit, and predicts from them or from others like them.

    Attributes
    ----------
    models : tuple of str
        The names of the statsmodels classes that it reads.
    serial : bool
        Whether the model is of a time series, and so forecasts.
    has_scale : bool
        Whether k counts a scale that is not among the parameters.
    is_linear : bool
        Whether the mean is the linear predictor itself.
    is_template : bool
        Whether it only lends its columns to sub-models, and may itself be exact or collinear.
    link : link or None
        The scale on which intervals for the mean are symmetric. None is the response's own.
    """

    models: ClassVar[tuple[str, ...]] = ()
    serial: ClassVar[bool] = False
    has_scale = False
    is_linear = False
    is_template = False
    link: Any = None

    def __init__(self, adapter: Adapter, order: Array | None = None) -> None:
        self.adapter, self._order = adapter, order
        self.results, self.model = adapter.results, adapter.model
        self.kind = type(self.results if self.model is None else self.model).__name__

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
        cov_type = str(getattr(self.results, "cov_type", "nonrobust"))
        return None if cov_type.lower() in CLASSICAL else cov_type

    @cached_property
    def named(self) -> bool:
        """Whether the user named the columns. statsmodels numbers those of a bare array."""
        exog = getattr(getattr(self.model, "data", None), "orig_exog", None)
        return self.design.formula is not None or not isinstance(exog, np.ndarray | list)

    @cached_property
    def formula_model(self) -> Any:
        """The object that holds the formula of `design`."""
        return self.model

    @cached_property
    def design(self) -> Design:
        return self.adapter.design()

    @cached_property
    def names(self) -> list[str]:
        """The names of the parameters in `Moments`."""
        return self.design.names

    @property
    def posterior_names(self) -> list[str]:
        """What the likelihood calls them."""
        return self.names

    @cached_property
    def order(self) -> Array | None:
        """The rows that enter the likelihood, in the order of the set. None is all, as they are."""
        whole = not self.is_template and self.adapter.facts.n == len(self.design.matrix)
        whole = whole or self.model is None
        rows = None if whole else self.adapter.sample().rows
        if rows is None or self._order is None:
            return self._order if rows is None else rows
        return rows[self._order]

    @cached_property
    def matrix(self) -> Array:
        """The design, on the rows of `order`."""
        return self.aligned(np.asarray(self.design.matrix, dtype=float))

    @property
    def labels(self) -> pd.Index | None:
        """The pandas labels of those rows."""
        labels = self.adapter.source().labels
        return None if labels is None else self.aligned(labels)

    @cached_property
    def prints(self) -> list[float]:
        """For each column of the design, a number that tells it from others of its name."""
        return fingerprints(self.matrix)

    @cached_property
    def offset(self) -> Array | None:
        """What the model adds to its linear predictor, if anything."""
        given = [self.row_values(name) for name in ("offset", "exposure")]  # stored as its log
        present = [values for values in given if values is not None]
        return np.sum(present, axis=0) if present else None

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

    @cached_property
    def response_total(self) -> float:
        """The response's total size in the units of the prediction: counts, say, or shares."""
        response = getattr(self.model, "endog", None)
        return 0.0 if response is None else float(np.abs(self.aligned(np.asarray(response))).sum())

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

    def variables(self, group: Group) -> frozenset[str]:
        """The data from which a group's columns are built."""
        factors = group.term.factors
        if self.design.formula is not None and group.matrix is self.matrix:
            frame = self.adapter.source().frame
            return frozenset(
                columns_used(factors, () if frame is None else frame.columns) or factors
            )
        columns = list(group.term.columns)
        by_hand = group.matrix is not None and np.isin(group.matrix[:, columns], (-1, 0, 1)).all()
        if by_hand and factors and not self.serial:
            return frozenset(["dummies, which may all be of one factor"])
        return factors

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
        if isinstance(self.adapter, ProblemAdapter) and "stopped" in str(self.adapter.facts.notes):
            self.results = unwrap(self.adapter.refit())  # at the maximum, where it was scored
        size = len(self.names)
        mean = np.asarray(self.results.params, dtype=float).ravel(order="F")[:size]
        cov = self.covariance()
        cov = np.full((size, size), np.nan) if cov is None else np.asarray(cov)[:size, :size]
        if c_hat is not None and not self.robust:
            cov = cov * (c_hat / float(getattr(self.results, "scale", 1.0)))
        return Moments(mean[None], cov[None], np.array([self.scale()]), np.array([self.df()]))

    def from_posterior(self, mean: pd.Series, cov: pd.DataFrame) -> Moments:
        """Pick this model's parameters from the posterior moments of its likelihood's."""
        names, known = self.posterior_names, list(mean.index)
        if known[: len(names)] == names:  # then they need not be unique
            return self.pick(mean, cov, np.arange(len(names)))
        if missing := [name for name in names if name not in known]:
            raise self.refuse(f"posterior average of {missing[0]!r}", "Rank on 'bic' or 'aicc'.")
        return self.pick(mean, cov, np.array([known.index(name) for name in names], dtype=int))

    def pick(self, mean: pd.Series, cov: pd.DataFrame, places: Array) -> Moments:
        """The posterior moments at `places`."""
        scale = mean.iloc[-1] if self.has_scale and mean.index[-1] == "scale" else self.scale()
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

    def predict(self, moments: Moments, data: NewData) -> Outlook:
        """The mean response in each row of `data`."""
        raise self.refuse("averaged prediction", "Predict from each fit, and use .weights.")

    def forecast(self, moments: Moments, data: NewData) -> Outlook:
        """The mean response at the next times, one for each row of `data`."""
        return self.predict(moments, data)

    def aligned(self, values: Array) -> Array:
        """`values`, one for each of the model's rows, on the rows of `order`."""
        return values if self.order is None else values[self.order]

    def row_values(self, name: str, neutral: float = 0.0) -> Array | None:
        """The model's option `name` for each row, or None if it makes no difference."""
        values = getattr(self.model, name, None)
        if values is None or not np.any((values := np.asarray(values, dtype=float)) != neutral):
            return None
        return self.aligned(np.broadcast_to(values, len(self.model.endog)))

    def refuse(self, what: str, way_out: str) -> UnsupportedModelError:
        """The error for something that this class of model does not offer."""
        return self.adapter.unsupported(what, way_out)
