"""Every private name of statsmodels, patsy and formulaic that this package uses.

Each function reads one such name, and ``tests/test_compat.py`` checks it against a public result.
This module loads with the package, so it imports the libraries only inside its functions.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

# Results and models


def inner_results(wrapper: Any) -> Any:
    """The results object inside one pandas wrapper."""
    return wrapper._results


def altered(original: Any, **changes: Any) -> Any:
    """A shallow copy with some attributes changed, no cached values, and no pickling hook run."""
    twin = object.__new__(changes.pop("__class__", type(original)))
    vars(twin).update({**vars(original), "_cache": {}, **changes})
    return twin


def with_own_cache(results: Any) -> Any:
    """A shallow copy that keeps the cached values, and adds new ones only to itself."""
    return altered(results, _cache=dict(getattr(results, "_cache", {})))


def given_options(model: Any) -> list[str]:
    """The names of the keyword arguments that a model keeps, apart from its formula's."""
    internal = ("missing", "missing_idx", "hasconst", "formula", "design_info", "model_spec")
    names = getattr(model, "_init_keys", ())
    return [n for n in names if n not in internal and getattr(model, n, None) is not None]


def category_labels(model: Any) -> list[Any]:
    """The categories of a multinomial model, in the order of its equations."""
    return [label for _, label in sorted(model._ynames_map.items())]


def has_default_inflation(model: Any) -> bool:
    """Whether a zero-inflated model was built without ``exog_infl``."""
    return bool(model._no_exog_infl)


# Formulas


def max_response_columns(model_class: Any) -> float:
    """How many columns the left side of a formula may give."""
    return model_class._formula_max_endog or float("inf")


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
