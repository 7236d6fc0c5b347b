"""What each class of model means by its coefficients, and how it predicts."""

from __future__ import annotations

from statsmodels.base.model import GenericLikelihoodModel

from ...numerics import Array
from ..core.base import Adapter
from . import categories, counts, delta, extended, regression, series
from .base import Predictor

# Keyed by class name, so that no model's module is imported for the sake of this table.
PREDICTORS: dict[str, type[Predictor]] = {
    name: predictor
    for module in (regression, extended, counts, categories, series)
    for predictor in vars(module).values()
    if isinstance(predictor, type) and issubclass(predictor, Predictor)
    for name in vars(predictor).get("models", ())
}


def predictor_for(adapter: Adapter, order: Array | None = None) -> Predictor:
    """The `Predictor` of a fit, whose rows `order` lines up with those of the other models."""
    for cls in type(adapter.model).__mro__:
        if cls is GenericLikelihoodModel:
            break
        if cls.__name__ in PREDICTORS and cls.__module__.startswith("statsmodels."):
            # A user's subclass may have any likelihood, and so any mean.
            if cls is type(adapter.model) or PREDICTORS[cls.__name__].serial:
                return PREDICTORS[cls.__name__](adapter, order)
            break
    return delta.OwnPredictor(adapter, order)
