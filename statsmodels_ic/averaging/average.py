"""The result of `Comparison.average`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from ..adapters.core.rows import NewData
from ..data.labels import Labels
from ..errors import ICError, UnsupportedModelError
from ..numerics import Array
from ..report.options import require_switches
from ..report.summary import Summary
from . import effects, fans, presentation
from .coefficients import AveragedCoefficients, average_coefficients
from .mixture import normal_quantile
from .pool import Pool
from .predicting import Predictions
from .prediction import Prediction
from .weights import given_log_weights

if TYPE_CHECKING:
    from ..selection.ranking import Ranking


def average(
    ranking: Ranking,
    conditional: bool = False,
    share: float = 0.99,
    *,
    standardize: bool = False,
    weights: Any = None,
) -> Average:
    """See `Comparison.average`."""
    require_switches(conditional=conditional, standardize=standardize)
    if not (isinstance(share, Real) and 0 < share <= 1):
        raise ICError(f"share must be above 0 and at most 1, not {share!r}.")
    given = None if weights is None else given_log_weights(ranking, weights)
    return Average(ranking, bool(conditional), float(share), bool(standardize), given)


class Average:
    """Estimates and predictions averaged over weighed models. Each is computed when first used.

    Under an information criterion each model gives its ML estimate, and under ``bic_laplace``
    its posterior mean and covariance.

    Attributes
    ----------
    conditional : bool
        Whether a coefficient is averaged only over the models that hold it. Otherwise it counts
        as zero in the rest. Predictions are the same either way.
    standardize : bool
        Whether the coefficients are those of numeric predictors with mean 0 and standard
        deviation 1. Predictions still take the predictors as they were fitted.
    """

    __module__ = "statsmodels_ic"  # pickles name no internal module

    def __init__(
        self,
        ranking: Ranking,
        conditional: bool,
        share: float,
        standardize: bool = False,
        log_weights: pd.Series | None = None,
    ) -> None:
        self.conditional, self.standardize = conditional, standardize
        # The ranking keeps what was computed under its own weights for the next average.
        self._known = ranking.averages.setdefault(share, {}) if log_weights is None else {}
        self._pool: Pool = self._known.setdefault("pool", Pool(ranking, share, log_weights))

    @property
    def params(self) -> pd.Series:
        """The averaged coefficients. Refused if their meanings differ between the models."""
        return self._by_name(self._coefficients.moments.mean)

    @property
    def bse(self) -> pd.Series:
        """Unconditional standard errors: the variance within the models plus that between them."""
        return self._by_name(self._spread())

    @property
    def tvalues(self) -> pd.Series:
        """The z statistics. Their standard errors are widened as for a 95% `conf_int`."""
        with np.errstate(all="ignore"):
            return self._by_name(self._coefficients.moments.mean / self._spread(0.05))

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values of `tvalues`, from the normal distribution."""
        return 2 * special.ndtr(-self.tvalues.abs())

    @property
    def prob_positive(self) -> pd.Series:
        """The posterior probability that each coefficient is positive, if it is in the model."""
        if not self._pool.ranking.scoring.is_bayesian:
            raise ICError("The probability of a sign needs a posterior. Rank on 'bic_laplace'.")
        self._pool.require_variances()
        return self._by_name(self._coefficients.positive())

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
            data is read from that column of `exog`. An offset or exposure that neither gives is
            refused; ``exposure=1`` gives rates.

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

    def summary(
        self,
        alpha: float = 0.05,
        digits: int = 3,
        *,
        exp: bool = False,
        kept: bool = True,
        labels: Mapping[str, str] | None = None,
    ) -> Summary:
        """Tabulate the coefficients, and say how they were averaged.

        Parameters
        ----------
        alpha : float
            The probability that an interval leaves out.
        digits : int
            Sets the rounding: estimates get one decimal more, and small ones this many figures.
        exp : bool
            Show the exponentials of the coefficients and of their intervals: odds, rate or hazard
            ratios. Dispersions and thresholds are left out.
        kept : bool
            False leaves out the dummies of kept terms, such as fixed effects, and with them the
            intercept.
        labels : dict, optional
            What to call variables, terms and headers.

        Returns
        -------
        Summary
            With ``as_text()``, ``as_html()``, ``as_latex()`` and ``as_markdown()``.
        """
        return presentation.summarise(self, alpha, digits, exp, kept, Labels(labels))

    def plot_effect(
        self,
        x: str,
        by: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        data: bool = True,
        labels: Mapping[str, str] | None = None,
        ax: Any = None,
    ) -> Any:
        """Draw the averaged mean along one predictor, with its interval and the data.

        The other numeric predictors are held at their means, and factors at their commonest level.
        Counts with an offset or an exposure are shown as rates.

        Parameters
        ----------
        x : str
            A variable of the models. A factor gets a point and an interval for each level.
        by : str, optional
            Another, for one curve at each of its levels, or at its 10%, 50% and 90% points.
        at : dict, optional
            Other values, by variable: one for a held predictor, several for `by`, and the range
            or the levels of `x`.
        alpha : float
            The probability that an interval leaves out.
        data : bool
            Whether to draw the observations.
        labels : dict, optional
            What to call variables and levels.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        return effects.plot_effect(self, x, by, at, alpha, data, Labels(labels), ax)

    def plot_forecast(
        self,
        steps: int = 1,
        exog: Any = None,
        *,
        levels: Sequence[float] = (0.5, 0.8, 0.95),
        history: int | None = None,
        series: str | None = None,
        labels: Mapping[str, str] | None = None,
        ax: Any = None,
    ) -> Any:
        """Draw the series, its averaged forecast, and a fan of intervals.

        Parameters
        ----------
        steps, exog
            As in `forecast`.
        levels : list of float
            The probability within each interval.
        history : int, optional
            How many past times to show. By default ten for each step, and at least 150.
        series : str, optional
            Which of several series to draw; by default each, on Axes of its own.
        labels : dict, optional
            What to call the series and its time.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes, or an array of them for several series
        """
        return fans.plot_forecast(self, steps, exog, levels, history, series, Labels(labels), ax)

    def __repr__(self) -> str:
        return self._display().as_text()

    def _repr_html_(self) -> str:
        return self._display().as_html()

    def __getstate__(self) -> dict[str, Any]:
        from ..storage import dump

        pool = self._pool
        options: dict[str, Any] = {"conditional": self.conditional, "share": pool.share}
        options |= {"standardize": self.standardize, "log_weights": pool.given}
        return dump(pool.ranking) | {"average": options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from ..storage import restore

        ranking = restore(state)
        vars(self).update(vars(Average(ranking, **state["average"])))

    @property
    def _coefficients(self) -> AveragedCoefficients:
        if (key := (self.conditional, self.standardize)) not in self._known:
            self._known[key] = average_coefficients(self._pool, *key)
        return self._known[key]

    def _by_name(self, values: Array) -> pd.Series:
        return pd.Series(np.array(values), index=self._coefficients.weight.index.rename(None))

    def _spread(self, alpha: float | None = None) -> Array:
        if self._pool.given is None and self._pool.ranking.scoring.is_validated:
            raise UnsupportedModelError(
                "Stacked coefficients have no standard errors: stacking weights say how to mix "
                "predictions, and are not probabilities. Use .rank('aicc').average() for those."
            )
        moments = self._coefficients.moments
        self._pool.require_variances()
        with np.errstate(invalid="ignore"):
            return np.sqrt(moments.variance(alpha))

    def _predictions(self, exog: Any, options: dict[str, Any], steps: Any = ...) -> Predictions:
        pool, ahead = self._pool.predicting, steps is not ...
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

    def _display(self) -> Summary:
        try:
            return self.summary()
        except ICError as error:
            return Summary("Model average", self._pool.ranking.caption_facts(), [], [str(error)])
