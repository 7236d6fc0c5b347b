"""Model averaging: coefficients, predictions and forecasts."""

from .average import Average, average
from .prediction import Prediction

__all__ = ["Average", "Prediction", "average"]
