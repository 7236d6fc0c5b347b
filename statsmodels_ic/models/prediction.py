"""Predictions of a mixed model: for a typical group, for the population, or for known groups."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..data.formula import NO_COLUMNS, formula_spec, read_design
from ..data.frames import as_frame, as_numbers, new_column, to_pandas
from ..data.glm_data import read_link
from ..data.new_design import for_new_rows, from_column, new_design, not_given
from ..errors import ICError
from ..numerics import Array, blocks

GROUPS = {
    "typical": "for a typical group",
    "population": "over the population of groups",
    "known": "for the known groups",
}
NODES = np.linspace(-8, 8, 321)
"""For the mean over a normal effect. Even nodes follow a steep inverse link better than Gauss's."""


def predict(
    results: Any, exog: Any, group: str, which: str, options: Mapping[str, Any]
) -> pd.Series:
    """See `GLMMResults.predict`."""
    for name, value, known in (
        ("group", group, list(GROUPS)),
        ("which", which, ["mean", "linear"]),
    ):
        if not (isinstance(value, str) and value in known):
            raise ICError(f"{name}= takes one of {known}, not {value!r}.")
    model, source = results.model, results.source
    new = None if exog is None else _as_rows(exog, source.frame is not None)
    eta = (model.exog if new is None else _design(results, new)) @ results.params
    eta = eta + _shift(results, new, options, len(eta))
    variance = np.zeros(len(eta))
    for number, term in enumerate(model.random_terms if group != "typical" else ()):
        columns = term.columns if new is None else term.new_columns(source, new)
        if group == "population":
            variance += np.einsum("nj,nj->n", columns @ results._cov_terms[number], columns)
        else:
            effects = results._effects_by_term[number].to_numpy()
            codes = term.codes if new is None else _known_codes(results, term, new)
            eta = eta + np.where(codes < 0, np.nan, np.einsum("nj,nj->n", effects[codes], columns))
    values = eta + 0 * variance if which == "linear" else _mean(model.family.link, eta, variance)
    name = f"{'mean' if which == 'mean' else 'linear predictor'} {GROUPS[group]}"
    return pd.Series(values, source.labels if new is None else new.index, name=name)


def _as_rows(exog: Any, by_formula: bool) -> pd.DataFrame:
    exog = to_pandas(exog)
    if isinstance(exog, pd.Series) and by_formula:  # one row, or one column
        is_row = all(isinstance(label, str) for label in exog.index)
        return exog.to_frame().T.infer_objects() if is_row else exog.to_frame()
    if isinstance(exog, Mapping):
        return as_frame({name: np.atleast_1d(value) for name, value in exog.items()})
    if by_formula or isinstance(exog, pd.DataFrame):
        return as_frame(exog)
    return pd.DataFrame(np.atleast_2d(as_numbers(exog, "exog")))


def _design(results: Any, new: pd.DataFrame) -> Array:
    model = results.model
    design = read_design(model)
    if design.names == [NO_COLUMNS]:
        return np.zeros((len(new), 1))
    if design.formula is not None:
        return new_design(results.source, design, formula_spec(model), new)
    if isinstance(model.data.orig_exog, pd.DataFrame) and not isinstance(
        new.columns, pd.RangeIndex
    ):
        new = pd.concat([new_column(new, name, "the model") for name in design.names], axis=1)
    if new.shape[1] != len(design.names):
        raise ICError(f"The new rows have {new.shape[1]} columns, but need {design.names}.")
    return as_numbers(new, "exog")


def _shift(results: Any, new: pd.DataFrame | None, options: Mapping[str, Any], size: int) -> Array:
    """The offset plus the log exposure. Neither is ever assumed."""
    shift, source = np.zeros(size), results.source

    def old() -> pd.DataFrame:
        return source.table if source.frame is None else source.table.iloc[source.positions]

    for name, values in options.items():
        fitted = results.model.row_options[name]
        if values is None and fitted is not None:
            values = fitted if new is None else from_column(name, fitted, old(), new)
            if values is None and not (
                np.ndim(options["exposure"]) == 0 and options["exposure"] == 1
            ):
                raise not_given(name)
        if values is None:
            continue
        if name == "exposure" and read_link(results.model.family.link).power != 0:
            raise ICError("exposure= needs the log link.")
        values = for_new_rows(name, values, old() if new is None else new, size)
        shift += np.log(values) if name == "exposure" else values
    return shift


def _known_codes(results: Any, term: Any, new: pd.DataFrame) -> Array:
    """Each new row's place among the fitted levels; -1 if it lacks its group."""
    if results.source.frame is None:
        labels = pd.Index(new_column(new, term.group, "group='known'"))
    else:
        labels = term.new_labels(results.source.with_names().on(new))
    codes = term.levels.get_indexer(labels)
    unseen = (codes < 0) & labels.to_frame().notna().all(axis=1).to_numpy()
    if unseen.any():
        raise ICError(
            f"The new data hold an unseen group: {term.group} is {labels[unseen].tolist()[0]!r}, "
            "which has no estimated effect. Predict it with group='typical' or 'population'."
        )
    return codes


def _mean(link: Any, eta: Array, variance: Array) -> Array:
    """The mean of the inverse link of a normal predictor."""
    known = read_link(link)
    with np.errstate(over="ignore"):
        if known.power in (0, 1) or not np.any(variance):
            return link.inverse(eta + variance * (known.power == 0) / 2)
        if known.latent is None:
            raise ICError(
                "Under this link a normal effect can take the mean out of its range, so the "
                "population has no mean. Use group='typical', or the log link."
            )
        masses, mean = np.exp(-(NODES**2) / 2), np.empty(len(eta))
        for run in blocks(len(eta), len(NODES)):
            mean[run] = link.inverse(eta[run, None] + np.sqrt(variance[run, None]) * NODES) @ masses
    return mean / masses.sum()
