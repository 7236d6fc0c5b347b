"""Time-series models. Importing a file registers its adapters."""

from . import arima, autoregression, smoothing, state_space, vector  # noqa: F401
