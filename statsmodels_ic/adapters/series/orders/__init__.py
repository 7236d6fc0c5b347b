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

GRIDS: dict[type, type[Grid]] = {
    ARIMA: ArimaGrid,
    SARIMAX: ArimaGrid,
    ETSModel: SmoothingGrid,
    AutoReg: LagGrid,
    ARDL: LagGrid,
    VAR: VectorGrid,
}


def read_largest(given: Any) -> tuple[Any, dict[str, Any] | None]:
    """The model of a model or a fit, with its own copy of the data, and the options of its fit."""
    model = getattr(unwrap(given), "model", given)
    options: dict[str, Any] | None = {}
    if type(model) not in GRIDS:
        name = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise UnsupportedModelError(
            "search_orders takes an ARIMA, SARIMAX, ETSModel, AutoReg, ARDL or VAR model with the "
            f"largest orders, such as ARIMA(y, order=(3, 1, 3)), or its fit; not {name}. To choose "
            "among regressors, use search."
        )
    require_data(model)
    if model is not given:
        adapter = adapter_for(given)
        adapter.require_unedited()
        if fixed := getattr(adapter.results, "fixed_params", ()):
            raise ICError(
                f"This fit holds {', '.join(fixed)} fixed, which its smaller models cannot all do. "
                "Search the model without constraints."
            )
        options = GRIDS[type(model)].options_of(adapter)
    own = with_own_cache(model)
    own.data = data = with_own_cache(model.data)
    data.orig_endog, data.orig_exog = (
        take(a, slice(None)) for a in (data.orig_endog, data.orig_exog)
    )
    return own, options
