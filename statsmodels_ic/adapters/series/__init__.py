"""Time-series models. Importing a file registers its adapters."""

from . import arima, autoregression, glsar, smoothing, state_space, vector  # noqa: F401
