"""What each class of model means by its coefficients, and how it predicts.

A new adapter needs nothing here: `OwnPredictor` averages its parameters by name, and its means
through the model's own ``predict``. To say more, subclass `Predictor` in any file of the adapters
and name the model classes in its ``models``.

`base` and `records` are the protocol; `fitted` holds the rows that a model was fitted to, and
`rows`, `formula_rows` and `offsets` the new ones. The other files hold the families.
"""

from __future__ import annotations

from ...numerics import Array
from ..core.base import Adapter
from . import categories, counts, extended, regression, series  # noqa: F401
from .base import PREDICTORS, Predictor
from .delta import OwnPredictor


def predictor_for(adapter: Adapter, order: Array | None = None) -> Predictor:
    """The `Predictor` of a fit, whose rows `order` lines up with those of the other models."""
    model_class = type(adapter.model)
    for cls in model_class.__mro__:
        if cls.__name__ in PREDICTORS and cls.__module__.startswith("statsmodels."):
            predictor = PREDICTORS[cls.__name__]
            # A subclass may have any mean, but a time series forecasts by its own methods.
            if cls is model_class or predictor.serial:
                return predictor(adapter, order)
            break
    return OwnPredictor(adapter, order)
