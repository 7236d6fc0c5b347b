"""Time-series models. Importing a file registers its adapters."""

from . import arima, autoregression, glsar, smoothing, switching, vector  # noqa: F401
