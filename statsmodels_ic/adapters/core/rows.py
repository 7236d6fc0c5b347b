"""The rows to which a model was fitted, and those at which a set of models is to predict."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import linalg

from ...data.formula import caller
from ...data.frames import (
    as_numbers,
    find_column,
    find_label,
    fingerprints,
    new_column,
    same_values,
    to_pandas,
)
from ...data.new_design import for_new_rows, from_column, from_label, new_design, not_given
from ...data.syntax import variables_of
from ...errors import ICError, ICWarning, NotComparableError
from ...likelihoods.basis import standardise
from ...numerics import Array
from ...numerics.tolerances import IN_SPAN, SAME_LOG_EXPOSURE
from .estimates import Group

if TYPE_CHECKING:
    from .base import Adapter

INESTIMABLE = (
    "Some rows are predicted as NaN: a model has collinear columns or an empty cell, and the data "
    "say nothing about those rows."
)


class FittedRows:
    """A fit's regressors, on the rows that enter its likelihood and in the order of its set.

    Parameters
    ----------
    adapter : Adapter
    order : ndarray, optional
        What lines the entering rows up with those of the other models.

    Attributes
    ----------
    is_template : bool
        Whether it only gives its columns to sub-models, and may itself be exact or collinear.
    basis : ndarray or None
        If its estimates are those of other columns, the map to them.
    """

    is_template = False
    basis: Array | None = None

    def __init__(self, adapter: Adapter, order: Array | None = None) -> None:
        adapter.require_unedited()
        self.adapter, self._order = adapter, order
        self.model, self.design = adapter.model, adapter.main_design

    @cached_property
    def order(self) -> Array | None:
        """The rows that enter the likelihood, in the order of the set. None is all, as they are."""
        whole = not self.is_template and self.adapter.facts.n == len(self.design.matrix)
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
        labels = self.adapter.data.labels
        return None if labels is None else self.aligned(labels)

    @property
    def trailing(self) -> int:
        """How many rows, such as missing times, follow the last that enters the likelihood."""
        return 0 if self.order is None else len(self.design.matrix) - 1 - int(self.order.max())

    @cached_property
    def prints(self) -> list[float]:
        """For each column of the design, a number that tells it from others of its name."""
        return fingerprints(self.matrix)

    @cached_property
    def unidentified(self) -> Array | None:
        """Columns that span the combinations of coefficients about which the data say nothing."""
        adapter = self.adapter
        if self.is_template or adapter.restricted or not self.design.names:
            return None
        return null_space(self.informative) if adapter.has_redundant_params else None

    @cached_property
    def unidentified_params(self) -> Array | None:
        """See `Adapter.unidentified_params`."""
        return self.adapter.unidentified_params()

    @cached_property
    def informative(self) -> Array:
        """The `matrix`, less each group's first row if the likelihood sees only differences."""
        if self.adapter.level_without_intercept() is None:
            return self.matrix
        groups = next(iter(self.adapter.sample().partitions.values()), np.zeros(len(self.matrix)))
        _, first, codes = np.unique(self.aligned(groups), return_index=True, return_inverse=True)
        return self.matrix - self.matrix[first[codes]]

    @cached_property
    def offset(self) -> Array | None:
        """What the model adds to its linear predictor, if anything."""
        given = [self.row_values(name) for name in ("offset", "exposure")]  # stored as its log
        present = [values for values in given if values is not None]
        return np.sum(present, axis=0) if present else None

    @cached_property
    def response_total(self) -> float:
        """The response's total size in the units of the prediction: counts, say, or shares."""
        if not hasattr(self.model, "endog"):
            return float(np.abs(self.adapter.sample().response).sum())
        return float(np.abs(self.aligned(np.asarray(self.model.endog))).sum())

    def frame(self) -> pd.DataFrame:
        """The user's data on the rows of `order`, if the model still has them."""
        data = self.adapter.data
        intact = len(data.table) == data.size
        return data.table.iloc[self.aligned(data.positions)] if intact else pd.DataFrame()

    def verified_frame(self) -> pd.DataFrame:
        """The same, or a refusal if those data no longer give the fit."""
        if self.adapter.data.formula:
            self.adapter.data.verified()[0].require_same_coding()
        return self.frame()

    def aligned(self, values: Array) -> Array:
        """`values`, one for each of the model's rows, on the rows of `order`."""
        if self.order is None:
            return values
        if len(values) == len(self.design.matrix):
            return values[self.order]
        return values[np.searchsorted(np.sort(self.order), self.order)]  # only the entering rows

    def row_values(self, name: str, neutral: float = 0.0) -> Array | None:
        """The model's option `name` for each row, or None if it makes no difference."""
        values = getattr(self.model, name, None)
        if values is None or not np.any((values := np.asarray(values, dtype=float)) != neutral):
            return None
        return self.aligned(np.broadcast_to(values, len(self.model.endog)))

    def values(self, group: Group) -> Array | None:
        """The columns that a group's parameters multiply, if any, on the rows of `order`."""
        matrix = self.matrix if group.matrix is None else self.aligned(group.matrix)
        return matrix[:, list(group.term.columns)] if group.term.columns else None

    def variables(self, group: Group) -> frozenset[str]:
        """The data from which a group's columns are built."""
        factors = group.term.factors
        if self.design.formula is not None and group.matrix is None and group.term.columns:
            return frozenset(self.adapter.data.columns(factors) or factors)
        values = self.values(group)
        by_hand = values is not None and np.isin(values, (-1, 0, 1)).all()
        if by_hand and factors and not self.adapter.serial:
            return frozenset(["dummies, which may all be of one factor"])
        return factors


def null_space(matrix: Array) -> Array | None:
    """Columns that span the combinations of the matrix's that are zero, if there are any."""
    if not matrix.size:
        return None
    basis, units = standardise(matrix), np.linalg.norm(matrix, axis=0)
    if basis.rank == len(units):
        return None
    units[units == 0] = 1.0
    null = np.linalg.svd(basis.from_user / units)[2][basis.rank :].T
    return np.where(np.abs(null) > IN_SPAN, null, 0.0) / units[:, None]


def redundant_places(null: Array) -> Array:
    """Coefficients whose removal leaves no such `null_space`, and the others well determined."""
    return linalg.qr(null.T, pivoting=True)[2][: null.shape[1]]


def leaves_span(matrix: Array, null: Array) -> Array:
    """Which rows are no combination of those of a design with this `null_space`."""
    return (np.abs(matrix @ null) > IN_SPAN * (np.abs(matrix) @ np.abs(null))).any(axis=1)


class NewData:
    """New regressors, from which each model takes its own. Shared columns are built once.

    Parameters
    ----------
    new : DataFrame, mapping, ndarray or None
        None stands for the rows that were fitted.
    widest : FittedRows
        The model with the most columns: an array is laid out as its design is.
    options : mapping
        Offsets, weights, second designs and the like, for the models that were fitted with them.

    Attributes
    ----------
    index : Index or None
        The pandas labels of new rows.
    """

    def __init__(self, new: Any, widest: FittedRows, options: Mapping[str, Any]) -> None:
        self.options = {n: to_pandas(value) for n, value in options.items() if value is not None}
        self.new = None if new is None else _as_table(to_pandas(new), widest)
        self.widest, self.index = widest, getattr(self.new, "index", None)
        self.size = len(widest.matrix if self.new is None else self.new)
        self._built: dict[tuple[str, float], Any] = {}  # columns, by name and fitted values
        self._variables: dict[str, Array] = {}  # the fitted values of those that `new` names
        self._served: dict[str, Array] = {}  # for each option, the fitted values that it replaces
        self._unused, self._has_inestimable = self.options.keys() - {"weights"}, False

    def matrix(self, model: FittedRows) -> Array:
        """A model's design for these rows. A row with a missing cell holds NaN."""
        if self.new is None:
            if len(model.matrix) != self.size:
                raise ICError("The models hold different rows of the data. Pass the rows wanted.")
            return model.matrix
        keys = list(zip(model.design.names, model.prints, strict=True))
        if all(key in self._built for key in keys):
            return np.array([self._built[key] for key in keys]).reshape(len(keys), self.size).T
        matrix = np.asfortranarray(self._build(model, self.new))
        self._require_one_meaning(model)
        self._built.update(zip(keys, matrix.T, strict=True))
        return matrix

    def shift(self, model: FittedRows) -> Array | float:
        """A model's offset plus log exposure; NaN in a row for which it has no estimate."""
        shift: Any = 0.0
        offset, logged = model.row_values("offset"), model.row_values("exposure")
        given = None if "offset" in self.options else self.options.get("exposure")
        if logged is None and offset is not None and isinstance(given, Real) and given == 1:
            self._option("exposure", np.exp(offset))  # alone, it asks for rates: an offset of 0
        elif offset is not None:
            shift = self.row_option(model, "offset", offset)
        if logged is not None:
            shift = shift + np.log(self.row_option(model, "exposure", np.exp(logged)))
        if (null := model.unidentified) is not None:
            shift = self.unless(leaves_span(self.matrix(model), null), shift)
        return shift

    def unless(self, is_inestimable: Array, values: Array | float) -> Array:
        """The `values`, with NaN where the data say nothing. `finish` then warns."""
        self._has_inestimable |= bool(is_inestimable.any())
        return np.where(is_inestimable, np.nan, values)

    def row_option(self, model: FittedRows, name: str, fitted: Array) -> Array:
        """The option `name` for each row, for a model that was `fitted` with those values."""
        if name in self.options:
            return for_new_rows(name, self._option(name, fitted), self.new, self.size)
        if self.new is None:
            return fitted
        key = f"{name}=", fingerprints(fitted[:, None])[0]
        if key not in self._built and isinstance(self.new, pd.DataFrame):
            self._built[key] = from_column(name, fitted, model.frame(), self.new)
        if self._built.get(key) is None:
            raise not_given(name)
        return for_new_rows(name, self._built[key], self.new, self.size)

    def side_matrix(
        self, model: FittedRows, name: str, labels: Sequence[str], fitted: Array
    ) -> Array:
        """A second design: the option `name`, or else what the new data give for its `labels`."""
        pairs = list(zip(labels, fitted.T, strict=True))
        if name not in self.options:
            if self.new is None:
                return fitted
            return np.column_stack([self._side_column(model, name, *pair) for pair in pairs])
        given, varying = self.options[name], [label for label, column in pairs if np.ptp(column)]
        table = given if isinstance(given, pd.DataFrame) else pd.DataFrame()
        if all(find_label(table, label) for label in varying):
            self._unused.discard(name)
            self._served.setdefault(name, fitted)
            matrix = _by_name(table, labels, fitted, len(given) if varying else self.size)
        else:
            matrix = as_numbers(self._option(name, fitted), name)
            matrix = matrix[:, None] if matrix.ndim == 1 else matrix
        if matrix.shape != (self.size, len(labels)):
            raise ICError(
                f"{name}= has shape {matrix.shape}, but needs {self.size} rows of {list(labels)}."
            )
        return matrix

    def predictor_offset(self, models: Sequence[FittedRows]) -> Array | None:
        """The log exposure that the new rows give to those models that hold it as a predictor."""
        exposed = next((model for model in models if model.offset is not None), None)
        if exposed is None or exposed.offset is None or not isinstance(self.new, pd.DataFrame):
            return None
        terms = (term for model in models if model.offset is None for term in model.design.terms)
        read = self.new.columns.isin(variables_of(code for term in terms for code in term.factors))
        return from_column("offset", exposed.offset, exposed.frame(), self.new.loc[:, read])

    def require_one_exposure(self, models: Sequence[FittedRows]) -> None:
        """Refuse a given exposure that differs from the `predictor_offset`."""
        if (implied := self.predictor_offset(models)) is None:
            return
        exposed = next(model for model in models if model.offset is not None)
        if (abs(implied - self.shift(exposed)) > SAME_LOG_EXPOSURE).any():
            raise NotComparableError(
                "A model has the exposure as a predictor, and the new rows give it other values "
                "than exposure= or offset= does. Set that column instead, as to 1 for rates."
            )

    def finish(self) -> None:
        """Refuse an option that no model has asked for, and warn of rows with no estimate."""
        if self._unused:
            raise ICError(
                f"Unknown option for these models: none was fitted with {min(self._unused)}=, so "
                "it would be ignored. Check its spelling, or drop it."
            )
        if self._has_inestimable:
            warnings.warn(INESTIMABLE, ICWarning, stacklevel=caller()[1])

    def _require_one_meaning(self, model: FittedRows) -> None:
        """A column of the new data cannot stand for a variable and also, say, for its log."""
        given = getattr(self.new, "columns", ()) if model.adapter.has_named_columns else ()
        for name, column in zip(model.design.names, model.matrix.T, strict=True):
            first = self._variables.setdefault(name, column) if name in given else column
            if first is not column and len(first) == len(column) and not same_values(first, column):
                raise NotComparableError(
                    f"The models were fitted to different values of {name!r}, so one new column "
                    "cannot serve them all. Give each version its own name, and fit them again."
                )

    def _side_column(self, model: FittedRows, name: str, label: str, fitted: Array) -> Array:
        """It is known by its values. A label alone would mislead: an array's is ``x1``."""
        if not np.ptp(fitted):
            return np.full(self.size, fitted[0])
        key = f"{name}={label}", fingerprints(fitted[:, None])[0]
        if key not in self._built:
            if (place := find_column(fitted, model.matrix)) is not None:
                self._built[key] = self.matrix(model)[:, place]
            elif isinstance(self.new, pd.DataFrame) and label not in model.design.names:
                self._built[key] = from_label(label, fitted, model.frame(), self.new)
        if self._built.get(key) is None:
            raise not_given(name)
        return self._built[key]

    def _option(self, name: str, fitted: Array) -> Any:
        if name not in self.options:
            raise not_given(name)
        if not same_values(self._served.setdefault(name, fitted), fitted):
            raise ICError(
                f"The models were fitted with different values of {name}=, so that one cannot "
                "serve them all. Predict from each fit, and combine the results with .weights."
            )
        self._unused.discard(name)
        return self.options[name]

    def _build(self, model: FittedRows, new: pd.DataFrame | Array) -> Array:
        design, adapter, is_frame = model.design, model.adapter, isinstance(new, pd.DataFrame)
        if not any(term.factors for term in design.terms) and (design.formula or not design.terms):
            return np.tile(model.matrix[0], (self.size, 1))
        if design.formula is not None and not is_frame:
            raise ICError(f"{design.formula!r} needs new data as a DataFrame, not an array.")
        # Columns that are plain numeric variables need no formula engine.
        if design.formula is not None and not all(map(str.isidentifier, design.names)):
            return new_design(adapter.data, design, adapter.formula_spec, new)
        if is_frame and (adapter.has_named_columns or not new.shape[1]):
            return _by_name(new, design.names, model.matrix, self.size)
        if is_frame and (self.widest.adapter.has_named_columns or self.widest.design.formula):
            new = self.matrix(self.widest)  # whatever the order of the frame's columns
        return _by_position(as_numbers(new, "new"), model.matrix, self.widest)


class NewRows:
    """The new data as one model sees them: all that an adapter needs to predict."""

    def __init__(self, data: NewData, fitted: FittedRows) -> None:
        self.data, self.fitted, self.size = data, fitted, data.size

    @cached_property
    def matrix(self) -> Array:
        """See `NewData.matrix`, and `FittedRows.basis`."""
        matrix, basis = self.data.matrix(self.fitted), self.fitted.basis
        return matrix if basis is None else matrix @ basis

    @cached_property
    def shift(self) -> Array | float:
        """See `NewData.shift`."""
        return self.data.shift(self.fitted)

    def side_matrix(self, name: str, labels: Sequence[str], fitted: Array) -> Array:
        """A second design, which was `fitted` on the model's own rows."""
        own = self.fitted.aligned(np.asarray(fitted, float))
        return self.data.side_matrix(self.fitted, name, labels, own)

    def over_weights(self, scale: Array, fitted: Array | None) -> Array | str:
        """Each model's `scale` over the rows' weights, or why those are not known."""
        if fitted is None or np.all(np.asarray(fitted) == 1):
            return scale[:, None]
        known = self.fitted.aligned(np.asarray(fitted, float))
        try:
            return scale[:, None] / self.data.row_option(self.fitted, "weights", known)
        except ICError as error:
            if "weights" in self.data.options:
                raise
            return str(error)


def _by_name(new: pd.DataFrame, labels: Sequence[str], fitted: Array, size: int) -> Array:
    """The columns of `new` with these `labels`. One that was constant may be left out."""
    matrix = np.empty((size, len(labels)), order="F")
    for place, label in enumerate(labels):
        if find_label(new, label) or np.ptp(fitted[:, place]):
            matrix[:, place] = as_numbers(new_column(new, label, "one of the models"), label)
        else:
            matrix[:, place] = fitted[0, place]
    return matrix


def _by_position(new: Array, fitted: Array, widest: FittedRows) -> Array:
    """For each `fitted` column, that of `new` in the place where the widest model has it."""
    if new.shape[1] != len(widest.design.names):
        raise ICError(
            f"The new data have {new.shape[1]} columns, but need those of the largest model, in "
            f"order: {widest.design.names}."
        )
    matrix = np.tile(fitted[0], (len(new), 1))
    for column, values in enumerate(fitted.T):
        if (place := find_column(values, widest.matrix)) is not None:
            matrix[:, column] = new[:, place]
        elif np.ptp(values):
            raise ICError(
                "No model holds all the columns, so an array cannot say which is which. Fit the "
                "models from DataFrames, and pass one."
            )
    return matrix


def _as_table(new: Any, widest: FittedRows) -> pd.DataFrame | Array:
    if isinstance(new, pd.Series):  # a named column, or else one row
        factors = {code for term in widest.design.terms for code in term.factors}
        is_column = new.name in factors or new.name in variables_of(factors)
        is_row = not is_column and all(isinstance(label, str) for label in new.index)
        return new.to_frame().T.infer_objects() if is_row else new.to_frame()
    if isinstance(new, pd.DataFrame):
        return new
    try:
        if isinstance(new, Mapping):
            scalars = all(np.ndim(value) == 0 for value in new.values())
            return pd.DataFrame(dict(new), index=[0] if scalars else None)
        is_records = isinstance(new, list) and new and isinstance(new[0], Mapping)
        if is_records or (isinstance(new, np.ndarray) and new.dtype.names):
            return pd.DataFrame(new)
        values = np.asarray(new, dtype=float)
    except (TypeError, ValueError) as error:
        raise ICError(f"The new data must be a frame, a dict or an array: {error}.") from None
    if values.ndim not in (1, 2):
        raise ICError("The new data must be a table of rows. For time series, use forecast(steps).")
    if values.ndim == 1:
        return values[:, None] if len(widest.design.names) == 1 else values[None]
    return values
