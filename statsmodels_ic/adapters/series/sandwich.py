"""Which kind of covariance a least-squares fit holds, where its results do not say."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.sandwich_covariance import weights_bartlett, weights_uniform
from statsmodels.tsa.stattools import acovf

from ...numerics import Array
from ...numerics.tolerances import SAME_COVARIANCE


def recognise_covariance(response: Array, design: Array, cov: Array) -> dict[str, Any] | None:
    """The options of ``fit`` that give `cov`; None unless it is classical, HC or HAC."""
    if not cov.size:
        return {"cov_type": "nonrobust"}
    model = OLS(response, design)
    plain = model.fit()
    unit = np.sqrt(np.abs(np.outer(cov.diagonal(), cov.diagonal())))

    def matches(other: Array) -> bool:
        return bool((np.abs(other - cov) <= SAME_COVARIANCE * unit).all())

    if matches(plain.cov_params()) or matches(plain.cov_params(scale=plain.ssr / plain.nobs)):
        return {"cov_type": "nonrobust"}
    for options in _sandwiches(plain, cov):
        if matches(model.fit(**options).cov_params()):
            return options
    return None


def _sandwiches(plain: Any, cov: Array) -> Iterator[dict[str, Any]]:
    """Each HC type, then the HAC options that give the largest variance in `cov`."""
    for kind in range(4):
        yield {"cov_type": f"HC{kind}"}
    rows, columns = plain.model.exog.shape
    place = int(cov.diagonal().argmax())
    products = rows * acovf(plain.model.pinv_wexog[place] * plain.resid, demean=False)
    uniform = 2 * np.cumsum(products) - products[0]  # by the longest lag
    bartlett = np.cumsum(uniform) / np.arange(1, rows + 1)
    for kernel, variances in ((weights_bartlett, bartlett), (weights_uniform, uniform)):
        for corrected, factor in ((False, 1.0), (True, rows / max(rows - columns, 1))):
            for lags in np.flatnonzero(
                np.isclose(factor * variances, cov[place, place], SAME_COVARIANCE, 0)
            ):
                keywords = {"maxlags": int(lags), "kernel": kernel, "use_correction": corrected}
                yield {"cov_type": "HAC", "cov_kwds": keywords}
