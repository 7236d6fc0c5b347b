"""The result of `Comparison.average`."""

from __future__ import annotations

from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..data.new_data import NewData
from ..errors import ICError, UnsupportedModelError
from ..numerics import Array
from ..report.summary import Summary
from ..report.table import Table
from ..selection import captions
from ..selection.ranking import Ranking
from .coefficients import Coefficients, average_coefficients
from .mixture import normal_quantile
from .pool import Pool, held_share
from .predicting import Predictions
from .prediction import Prediction


def average(ranking: Ranking, conditional: bool = False, share: float = 0.99) -> Average:
    """See `Comparison.average`."""
    if not isinstance(conditional, bool | np.bool_):
        raise ICError(f"conditional must be True or False, not {conditional!r}.")
    if not (isinstance(share, Real) and 0 < share <= 1):
        raise ICError(f"share must be above 0 and at most 1, not {share!r}.")
    return Average(ranking, bool(conditional), float(share))


class Average:
    """Estimates and predictions averaged over weighed models. Each is computed when first used.

    Under an information criterion each model gives its ML estimate, and under ``bic_laplace``
    its posterior mean and covariance.

    Attributes
    ----------
    conditional : bool
        Whether a coefficient is averaged only over the models that hold it. Otherwise it counts
        as zero in the rest. Predictions are the same either way.
    """

    def __init__(self, ranking: Ranking, conditional: bool, share: float) -> None:
        self._pool, self.conditional = Pool(ranking, share), conditional

    @property
    def params(self) -> pd.Series:
        """The averaged coefficients. Refused if their meanings differ between the models."""
        return self._by_name(self._coefficients.moments.mean)

    @property
    def bse(self) -> pd.Series:
        """Unconditional standard errors: the variance within the models plus that between them."""
        return self._by_name(self._spread())

    @property
    def weight(self) -> pd.Series:
        """For each coefficient, the weight of the models that hold it."""
        return self._by_name(self._coefficients.weight.to_numpy())

    @property
    def share(self) -> float:
        """The weight of the models over which `params` are averaged; 1 if they are all."""
        return self._coefficients.share

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compute intervals for the coefficients.

        They are symmetric and normal. Where the fits use t, each model's variance is first
        multiplied by its ``(t / z)**2``, so that one model alone keeps its own interval.

        Parameters
        ----------
        alpha : float
            The probability that an interval leaves out.

        Returns
        -------
        DataFrame
            The lower and upper ends, in columns 0 and 1.
        """
        params, half = self.params, normal_quantile(alpha) * self._spread(alpha)
        return pd.DataFrame({0: params - half, 1: params + half})

    def predict(self, exog: Any = None, **options: Any) -> Any:
        """Average the models' means, on the scale of the response.

        Parameters
        ----------
        exog : DataFrame, dict or ndarray, optional
            The new rows; by default those that were fitted. An array is laid out as the design
            of the largest model is. A row with a missing cell gives NaN.
        **options
            ``offset``, ``exposure``, ``weights``, ``exog_infl``, ``exog_smooth`` or ``exog_re``
            for the new rows, if models were fitted with them. One that came from a column of the
            data is read from that column of `exog`. Failing both, there is no offset and the
            exposure is 1, as in statsmodels, with a warning.

        Returns
        -------
        Series, DataFrame or ndarray
            One column for each category, if the response has several. For pandas input,
            ``.attrs["share"]`` is the weight of the models that were averaged.
        """
        return self._predictions(exog, options).labelled_mean()

    def get_prediction(self, exog: Any = None, **options: Any) -> Prediction:
        """Like `predict`, with standard errors and intervals.

        Returns
        -------
        Prediction
            With ``predicted_mean``, ``se_mean``, ``conf_int()``, ``summary_frame()``, ``share``.
        """
        return Prediction(self._predictions(exog, options))

    def forecast(self, steps: int = 1, exog: Any = None) -> Any:
        """Average the forecasts of time-series models, on the scale of the response.

        Parameters
        ----------
        steps : int
            How many periods past the end of the data.
        exog : DataFrame, dict or ndarray, optional
            One row of regressors for each step, from which each model takes its own.

        Returns
        -------
        Series, DataFrame or ndarray
        """
        return self._predictions(exog, {}, steps).labelled_mean()

    def get_forecast(self, steps: int = 1, exog: Any = None) -> Prediction:
        """Like `forecast`, with standard deviations and intervals for the future values.

        Returns
        -------
        Prediction
        """
        return Prediction(self._predictions(exog, {}, steps))

    def summary(self, alpha: float = 0.05, digits: int = 3) -> Summary:
        """Tabulate the coefficients, and say how they were averaged.

        Parameters
        ----------
        alpha : float
            The probability that an interval leaves out.
        digits : int
            Sets the rounding: estimates get one decimal more, and small ones this many figures.

        Returns
        -------
        Summary
            With ``as_text()``, ``as_html()``, ``as_latex()`` and ``as_markdown()``.
        """
        ranking, coefficients = self._pool.ranking, self._coefficients
        normal_quantile(alpha)
        frame, notes = self.params.to_frame("coef"), [*coefficients.notes, *ranking.notes]
        try:
            frame["std err"] = self.bse
        except ICError as error:
            notes.insert(0, str(error))
        else:
            frame[[f"{50 * alpha:g}%", f"{100 - 50 * alpha:g}%"]] = self.conf_int(alpha)
        styles: Any = dict.fromkeys(frame, "estimate")
        frame[held := captions.inclusion_name(ranking)] = self.weight
        frame["note"] = [coefficients.marks.get(name, "") for name in frame.index]
        table = Table(frame, styles | {held: "share"})
        facts = captions.facts(ranking) | self._methods()
        return Summary("Model-averaged coefficients", facts, [table], notes, digits)

    def __repr__(self) -> str:
        return self._display().as_text()

    def _repr_html_(self) -> str:
        return self._display().as_html()

    def __reduce__(self) -> tuple[Any, ...]:
        return Average, (self._pool.ranking, self.conditional, self._pool.share)

    @cached_property
    def _coefficients(self) -> Coefficients:
        return average_coefficients(self._pool, self.conditional)

    def _by_name(self, values: Array) -> pd.Series:
        return pd.Series(np.array(values), index=self._coefficients.weight.index.rename(None))

    def _spread(self, alpha: float | None = None) -> Array:
        moments = self._coefficients.moments
        self._pool.require_variances()
        with np.errstate(invalid="ignore"):
            return np.sqrt(moments.variance(alpha))

    def _predictions(self, exog: Any, options: dict[str, Any], steps: Any = ...) -> Predictions:
        pool, ahead = self._pool, steps is not ...
        if ahead:
            if not (isinstance(steps, int | np.integer) and steps > 0):
                raise ICError(f"steps must be a positive whole number, not {steps!r}.")
            if pool.full is not None or not any(member.adapter.serial for member in pool.fits):
                raise UnsupportedModelError("No model is of a time series. Use predict(new).")
            terms = [t for member in pool.fits for t in member.fitted.design.terms if t.factors]
            if terms and exog is None:
                raise ICError(f"A model uses {terms[0].name!r}: pass exog= with a row a step.")
            if exog is not None and not terms:
                raise ICError("No model has regressors, so exog= would be ignored. Drop it.")
            exog = pd.DataFrame(index=range(steps)) if exog is None else exog
        data = NewData(exog, pool.widest, options)
        if ahead and data.size != steps:
            raise ICError(f"exog has {data.size} rows, but {steps} steps need one each.")
        return Predictions(pool, data, ahead)

    def _methods(self) -> dict[str, str]:
        pool = self._pool
        estimates = "posterior means" if pool.ranking.scoring.is_bayesian else "ML estimates"
        absent = "only the models that hold each" if self.conditional else "zero where absent"
        methods = {
            "Average": f"{'conditional' if self.conditional else 'full'}, of {estimates} ({absent})"
        }
        if pool.full is None and not pool.is_whole:
            methods["Averaged"] = self._refits()
        errors = "within and between the models"
        if pool.robust:
            errors += f", from cov_type={pool.robust!r}"
            if pool.full is not None and not pool.is_whole:
                errors += f" in {self._refits()}"
        elif pool.ranking.c_hat is not None:
            errors += ", scaled by c-hat"
        intervals = "normal" + (
            ", with each model's variance widened to its t" if pool.uses_t else ""
        )
        return methods | {"Standard errors": errors, "Intervals": intervals}

    def _refits(self) -> str:
        count, share = len(self._pool.few), held_share(self._pool.few)
        if share < 1:
            return f"refits of the best {count:,} models, with {share:.1%} of the weight"
        return f"refits of {count:,} models that stand for all"

    def _display(self) -> Summary:
        try:
            return self.summary()
        except ICError as error:
            return Summary("Model average", captions.facts(self._pool.ranking), [], [str(error)])
