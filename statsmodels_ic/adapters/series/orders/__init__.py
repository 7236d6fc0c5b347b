"""The models that a time-series model has within it: lower orders, fewer components or lags."""

from __future__ import annotations

from typing import Any

from statsmodels.tsa.ar_model import AutoReg
from statsmodels.tsa.ardl.model import ARDL
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.statespace.sarimax import SARIMAX
from statsmodels.tsa.vector_ar.var_model import VAR

from ...._compat import with_own_cache
from ....data.frames import take
from ....data.model_data import require_data
from ....errors import ICError, UnsupportedModelError
from ....registry import adapter_for, unwrap
from .arima import ArimaGrid
from .base import Grid
from .lags import LagGrid, VectorGrid
from .smoothing import SmoothingGrid

FIT_OPTIONS = {
    ARIMA: lambda adapter: {"cov_type": adapter.results.cov_type},
    SARIMAX: lambda adapter: {"cov_type": adapter.results.cov_type},
    ETSModel: lambda adapter: {"bounds": adapter.bounds},
    AutoReg: lambda adapter: adapter.fit_options,
    ARDL: lambda adapter: adapter.fit_options,
    VAR: lambda adapter: {"maxlags": adapter.results.k_ar, "trend": adapter.results.trend},
}
"""For each class that has a grid: what its candidates take from a fit, as the model lacks it."""


def read_largest(given: Any) -> tuple[Any, dict[str, Any] | None]:
    """The model of a model or a fit, with its own copy of the data, and the options of its fit."""
    model, options = getattr(unwrap(given), "model", given), dict[str, Any]()
    if type(model) not in FIT_OPTIONS:
        name = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise UnsupportedModelError(
            "search_orders takes an ARIMA, SARIMAX, ETSModel, AutoReg, ARDL or VAR model with the "
            f"largest orders, such as ARIMA(y, order=(3, 1, 3)), or its fit; not {name}. To choose "
            "among regressors, use search."
        )
    require_data(model)
    if model is not given:
        (adapter := adapter_for(given)).require_unedited()
        if fixed := getattr(adapter.results, "fixed_params", ()):
            raise ICError(
                f"This fit holds {', '.join(fixed)} fixed, which its smaller models cannot all do. "
                "Search the model without constraints."
            )
        options = FIT_OPTIONS[type(model)](adapter)
    own, data = with_own_cache(model), with_own_cache(model.data)
    own.data, data.orig_endog = data, take(data.orig_endog, slice(None))
    data.orig_exog = take(data.orig_exog, slice(None))
    return own, options


def grid_within(model: Any, options: Any, max_order: int | None, d: Any, D: Any) -> Grid:
    """The grid of what `read_largest` gave."""
    if isinstance(model, SARIMAX):
        return ArimaGrid(model, options, max_order, d, D)
    if d is not None or D is not None:
        raise ICError(
            f"{'D' if d is None else 'd'}= lists orders of differencing, which "
            f"{type(model).__name__} does not have. Leave it out, or search an ARIMA model."
        )
    kind = {ETSModel: SmoothingGrid, VAR: VectorGrid}.get(type(model), LagGrid)
    return kind(model, options, max_order)
