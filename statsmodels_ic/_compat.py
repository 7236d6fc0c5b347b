"""Every private name of statsmodels, patsy and formulaic that this package uses.

Each function reads one such name, and ``tests/test_compat.py`` checks it against a public result.
This module loads with the package, so it imports the libraries only inside its functions.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

ModelClass = TypeVar("ModelClass", bound=type)

# Results and models


def inner_results(wrapper: Any) -> Any:
    """The results object inside one pandas wrapper."""
    return wrapper._results


def label_attributes(wrapper_class: Any, labels: Mapping[str, str]) -> None:
    """Make a results wrapper label these attributes too, by ``"rows"`` or ``"columns"``."""
    wrapper_class._wrap_attrs = {**wrapper_class._wrap_attrs, **labels}


def altered(original: Any, **changes: Any) -> Any:
    """A shallow copy with some attributes changed, no cached values, and no pickling hook run."""
    twin = object.__new__(changes.pop("__class__", type(original)))
    vars(twin).update({**vars(original), "_cache": {}, **changes})
    return twin


def with_own_cache(results: Any) -> Any:
    """A shallow copy that keeps the cached values, and adds new ones only to itself."""
    return altered(results, _cache=dict(getattr(results, "_cache", {})))


def keyword_names(model: Any) -> list[str]:
    """The names of the keyword arguments that a model keeps."""
    return list(getattr(model, "_init_keys", ()))


def given_options(model: Any) -> list[str]:
    """Those that were given a value, apart from its formula's."""
    internal = ("missing", "missing_idx", "hasconst", "formula", "design_info", "model_spec")
    names = keyword_names(model)
    return [n for n in names if n not in internal and getattr(model, n, None) is not None]


def is_penalised(model: Any) -> bool:
    """Whether a model has statsmodels' ``PenalizedMixin``."""
    from statsmodels.base._penalized import PenalizedMixin

    return isinstance(model, PenalizedMixin)


def multivariate_results_class() -> type:
    """The class of the results of ``MANOVA``'s least squares."""
    from statsmodels.multivariate.multivariate_ols import _MultivariateOLSResults

    return _MultivariateOLSResults


def category_labels(model: Any) -> list[Any]:
    """The categories of a multinomial model, in the order of its equations."""
    return [label for _, label in sorted(model._ynames_map.items())]


def has_default_inflation(model: Any) -> bool:
    """Whether a zero-inflated model was built without ``exog_infl``."""
    return bool(model._no_exog_infl)


def describe_groups(results: Any) -> None:
    """Give a conditional model's results the counts of rows and groups that ``fit`` records."""
    sizes = results.model._groupsize
    results.nobs, results.n_groups = sum(sizes), len(sizes)
    results._group_stats = [str(min(sizes)), str(max(sizes)), f"{sum(sizes) / len(sizes):.1f}"]


# Time series


def time_index(model: Any) -> Any:
    """A model's dates or evenly spaced labels; None if statsmodels cannot continue them."""
    if not hasattr(model, "_index"):  # a regression, such as GLSAR
        return model.data.row_labels if getattr(model.data.row_labels, "freq", None) else None
    return None if model._index_generated else model._index


def arima_trend_offset(model: Any) -> int:
    """The time at which an ARIMA model's trend starts. Its ``trend_offset`` is always 1."""
    return model._spec_arima.trend_offset


def state_space_options(model: Any) -> dict[str, Any]:
    """The keyword arguments with which a state-space model clones itself."""
    return model._get_init_kwds()


def state_space_copy(model: Any) -> Any:
    """A state-space model that can be updated without touching the user's."""
    # Copied, the compiled filters would no longer see the matrices that an update writes to.
    compiled = (
        "representations",
        "statespaces",
        "kalman_filters",
        "kalman_smoothers",
        "simulators",
    )
    twin = copy.deepcopy(model, {id(getattr(model.ssm, f"_{name}")): {} for name in compiled})
    fresh_start(twin.ssm.initialization)
    return twin


def fresh_start(initialization: Any) -> Any:
    """Drop the compiled parts of a copied ``Initialization``, and return it."""
    if initialization is not None:
        initialization._representations, initialization._initializations = {}, {}
        for part in initialization.blocks.values():
            fresh_start(part)
    return initialization


def lag_regression(model: Any) -> tuple[Any, Any]:
    """The response and the design of an AutoReg, ARDL or UECM model."""
    return model._y, model._x


def ardl_response(model: Any) -> Any:
    """An ARDL model's own copy of its whole series; for UECM, of its changes."""
    return model._endog


def deterministic_terms(model: Any, steps: int | None = None) -> Any:
    """The trend and seasons of an AutoReg or ARDL model, in its sample or for `steps` after it."""
    process = model._deterministics
    return process.in_sample() if steps is None else process.out_of_sample(steps)


def vecm_regression(results: Any) -> tuple[Any, Any, Any]:
    """The changes, the short-run terms and the lagged levels of a VECM, one row a time."""
    return results._delta_y_1_T.T, results._delta_x.T, results._y_lag1.T


def known_regime_probabilities(model: Any) -> Any:
    """Those with which a Markov model starts, or None if it starts from its steady state."""
    return model._initial_probabilities if model._initialization == "known" else None


def holt_winters_options(model: Any) -> dict[str, Any]:
    """A Holt-Winters model's ``bounds``, and its initial states if they were given."""
    names = ["bounds"]
    if model._initialization_method == "known":
        names += ["initialization_method", "initial_level", "initial_trend", "initial_seasonal"]
    return {name: getattr(model, f"_{name}") for name in names}


def holt_winters_bounds(model: Any) -> dict[str, tuple[float, float]]:
    """The bounds within which a Holt-Winters model is fitted, by name; NaN where there is none."""
    bounds = (
        [float("nan") if end is None else end for end in ends] for ends in model._construct_bounds()
    )
    return dict(zip(model._ordered_names(), map(tuple, bounds), strict=True))


# Formulas


def max_response_columns(model_class: Any) -> float:
    """How many columns the left side of a formula may give."""
    return model_class._formula_max_endog or float("inf")


def two_column_response(model_class: ModelClass) -> ModelClass:
    """Class decorator that lets the left side of a formula give two columns."""
    model_class._formula_max_endog = 2  # type: ignore[attr-defined]
    return model_class


def patsy_namespace(spec: Any) -> dict[str, Any]:
    """The variables and functions that a patsy ``DesignInfo`` captured."""
    captured: dict[str, Any] = {}
    for info in getattr(spec, "factor_infos", {}).values():
        for namespace in reversed(info.state["eval_env"]._namespaces):
            captured.update(namespace)
    return captured


def patsy_values(value: Any) -> Any:
    """The data inside what patsy's ``C`` returns. Any other value is returned as it is."""
    from patsy.categorical import _CategoricalBox

    return value.data if isinstance(value, _CategoricalBox) else value


def formulaic_terms(side: str) -> Any:
    """Formulaic's terms for one side of a formula, in the order in which they are written."""
    import formulaic

    return formulaic.Formula(side, _ordering="none")


def formulaic_matrices(formula: str, frame: Any, names: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """The response, design and ``ModelSpec`` of the complete rows, as statsmodels builds them."""
    from statsmodels.formula._manager import FormulaManager

    manager = FormulaManager(engine="formulaic")
    response, design = manager.get_matrices(formula, frame, dict(names), na_action="drop")
    return response, design, manager.spec


def restore_formula(model: Any) -> None:
    """Rebuild the terms of an unpickled formula, which statsmodels 0.14 and 0.15 mark differently.

    Each leaves the other's mark unread, and the model would pass for one made from arrays.
    """
    data, marks = getattr(model, "data", None), ["restore_design_info", "restore_model_spec"]
    for mark, other in (marks, marks[::-1]):
        if getattr(data, "__dict__", {}).pop(mark, False):
            data.__setstate__({**vars(data), other: True})  # type: ignore[union-attr]
