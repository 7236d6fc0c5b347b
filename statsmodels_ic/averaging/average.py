"""The result of `Comparison.average`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from .. import storage
from ..adapters.core.rows import NewData
from ..errors import ICError, UnsupportedModelError
from ..flags import FitFlag
from ..numerics import Array
from ..report.options import is_whole, require_switches
from ..report.summary import Summary
from ..selection.labels import checked_labels
from ..selection.ranking import Ranking
from ..selection.scores import Weighed
from . import curves, presentation
from .coefficients import AveragedCoefficients, average_coefficients
from .mixture import normal_quantile
from .pool import Pool, SearchPool, open_pool
from .prediction import CentredData, Prediction


def average(
    ranking: Ranking, conditional: bool, share: float, *, standardize: bool, weights: Any
) -> Average:
    """See `Comparison.average`."""
    require_switches(conditional=conditional, standardize=standardize)
    if not (isinstance(share, Real) and 0 < share <= 1):
        raise ICError(f"share must be above 0 and at most 1, not {share!r}.")
    given = None if weights is None else _given_log_weights(ranking, weights)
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
        self._ranking, self._share, self._log_weights = ranking, share, log_weights
        # The ranking keeps what was computed under its own weights for the next average.
        self._pools: Any = ranking.averages if log_weights is None else {}

    @property
    def params(self) -> pd.Series:
        """The averaged coefficients. Refused if their meanings differ between the models."""
        return self._by_name(self._coefficients.mean(self.conditional))

    @property
    def bse(self) -> pd.Series:
        """Unconditional standard errors: the variance within the models plus that between them."""
        return self._by_name(self._spread())

    @property
    def tvalues(self) -> pd.Series:
        """The z statistics. Their standard errors are widened as for a 95% `conf_int`."""
        return self._by_name(self._tests()[0])

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values of `tvalues`, from the normal distribution."""
        return self._by_name(self._tests()[1])

    @property
    def prob_positive(self) -> pd.Series:
        """The posterior probability that each coefficient is positive, if it is in the model."""
        if not self._ranking.scoring.is_bayesian:
            raise ICError("The probability of a sign needs a posterior. Rank on 'bic_laplace'.")
        self._pool.require_variances()
        return self._by_name(self._averaged(closely=True).positive())

    @property
    def weight(self) -> pd.Series:
        """For each coefficient, the weight of the models that hold it."""
        return self._by_name(self._coefficients.weight)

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
        return pd.DataFrame(dict(enumerate(self._ends(alpha))), self._coefficients.names)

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
        return self._predict(exog, options, has_errors=False).predicted_mean

    def get_prediction(self, exog: Any = None, **options: Any) -> Prediction:
        """Like `predict`, with standard errors and intervals.

        Returns
        -------
        Prediction
            With ``predicted_mean``, ``se_mean``, ``conf_int()``, ``summary_frame()``, ``share``.
        """
        return self._predict(exog, options, has_errors=True)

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
        return self._forecast(steps, exog, has_errors=False).predicted_mean

    def get_forecast(self, steps: int = 1, exog: Any = None) -> Prediction:
        """Like `forecast`, with standard deviations and intervals for the future values.

        Returns
        -------
        Prediction
        """
        return self._forecast(steps, exog, has_errors=True)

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
        return presentation.summarise(
            self, alpha, digits, exp, kept, checked_labels(self._ranking, labels)
        )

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
        return curves.plot_effect(
            self._pool.predicting, x, by, at, alpha, data, checked_labels(self._ranking, labels), ax
        )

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
            How many past times to show. By default six for each step, and at least 100.
        series : str, optional
            Which of several series to draw; by default each, on Axes of its own.
        labels : dict, optional
            What to call the series and its time.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes, or an array of them for several series
        """
        forecast = self.get_forecast(steps, exog)
        return curves.plot_forecast(
            forecast, levels, history, series, checked_labels(self._ranking, labels), ax
        )

    def __repr__(self) -> str:
        return self._display().as_text()

    def _repr_html_(self) -> str:
        return self._display().as_html()

    def __getstate__(self) -> dict[str, Any]:
        options: dict[str, Any] = {"conditional": self.conditional, "share": self._share}
        options |= {"standardize": self.standardize, "log_weights": self._log_weights}
        return storage.dump(self._ranking) | {"average": options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Average(storage.restore(state), **state["average"])))

    @property
    def _pool(self) -> Pool:
        if self._share not in self._pools:
            ranking, logs = self._ranking, self._log_weights
            given = None if logs is None else Weighed(ranking.find(list(logs.index)), logs.values)
            self._pools[self._share] = open_pool(ranking, self._share, given)
        return self._pools[self._share]

    @property
    def _coefficients(self) -> AveragedCoefficients:
        return self._averaged(closely=False)

    def _averaged(self, closely: bool) -> AveragedCoefficients:
        """The coefficients; with robust errors and t if they are wanted `closely`."""
        pool, known = self._pool, self._pool.coefficients
        # Where that costs no more, or is done already, it serves every purpose.
        is_dear = isinstance(pool, SearchPool) and (pool.robust or pool.needs_sums)
        key = self.standardize, closely or not is_dear or (self.standardize, True) in known
        if key not in known:
            known[key] = average_coefficients(pool, *key)
        return known[key]

    def _by_name(self, values: Array) -> pd.Series:
        return pd.Series(values, self._coefficients.names, copy=True)

    @np.errstate(invalid="ignore")
    def _spread(self, alpha: float | None = None) -> Array:
        if self._log_weights is None and self._ranking.scoring.is_validated:
            raise UnsupportedModelError(
                "Stacked coefficients have no standard errors: stacking weights say how to mix "
                "predictions, and are not probabilities. Use .rank('aicc').average() for those."
            )
        coefficients = self._averaged(closely=alpha is not None or bool(self._pool.robust))
        self._pool.require_variances()
        return np.sqrt(coefficients.variance(self.conditional, alpha))

    @np.errstate(all="ignore")
    def _tests(self) -> tuple[Array, Array]:
        z = self._coefficients.mean(self.conditional) / self._spread(0.05)
        return z, 2 * special.ndtr(-abs(z))

    def _ends(self, alpha: float) -> tuple[Array, Array]:
        mean = self._coefficients.mean(self.conditional)
        half = normal_quantile(alpha) * self._spread(alpha)
        return mean - half, mean + half

    def _predict(self, exog: Any, options: dict[str, Any], has_errors: bool) -> Prediction:
        pool = self._pool.predicting
        level = pool.widest.adapter.level_without_intercept()
        kind = NewData if level is None or level.any() else CentredData
        return Prediction(pool, kind(exog, pool.widest, options), False, has_errors)

    def _forecast(self, steps: Any, exog: Any, has_errors: bool) -> Prediction:
        pool = self._pool.predicting
        if not (is_whole(steps) and steps > 0):
            raise ICError(f"steps must be a positive whole number, not {steps!r}.")
        if not any(fitted.adapter.serial for fitted in pool.designs):
            raise UnsupportedModelError("No model is of a time series. Use predict(new).")
        terms = [term for fitted in pool.designs for term in fitted.design.terms if term.factors]
        if terms and exog is None:
            raise ICError(f"A model uses {terms[0].name!r}: pass exog= with a row a step.")
        if exog is not None and not (terms or self._leaves_out_regressors()):
            raise ICError("No model has regressors, so exog= would be ignored. Drop it.")
        data = NewData(pd.DataFrame(index=range(steps)) if exog is None else exog, pool.widest, {})
        if data.size != steps:
            raise ICError(f"exog has {data.size} rows, but {steps} steps need one each.")
        return Prediction(pool, data, True, has_errors)

    def _leaves_out_regressors(self) -> bool:
        """Whether a model with no weight has some, so that the user has reason to pass them."""
        space, listed = self._ranking.space, self._ranking.listed
        if space.full_fit() is not None or self._ranking.how != "given":
            return space.full_fit() is not None
        adapters = map(space.adapter, listed.models[~listed.scores.has(FitFlag.FAILED)])
        return any(term.factors for adapter in adapters for term in adapter.main_design.terms)

    def _display(self) -> Summary:
        try:
            return self.summary()
        except ICError as error:
            return Summary("Model average", self._ranking.caption_facts(), [], [str(error)])


def _given_log_weights(ranking: Ranking, weights: Any) -> pd.Series:
    """The logs of the user's positive `weights`, scaled to sum to 1, by name and heaviest first."""
    listed, by_name = ranking.listed.names, isinstance(weights, Mapping | pd.Series)
    names = list(weights.keys() if by_name else listed)
    try:
        values = np.array([value for _, value in weights.items()] if by_name else weights, float)
    except (TypeError, ValueError):
        values = np.empty((0, 0))
    if values.shape != (len(names),):
        raise ICError(
            "weights= takes a dict or a Series of numbers by model name, or one number for each "
            f"of the {len(listed):,} rows of the table, in its order."
        )
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise ICError("weights= must be finite and not negative, and not all zero.")
    index = ranking.space.names(models := ranking.find(names))
    if index.has_duplicates:
        raise ICError(f"weights= names {index[index.duplicated()][0]!r} twice. Name it once.")
    shares = pd.Series(values / values.max(), index)[values > 0]
    scores = ranking.space.score(models[values > 0], ranking.scoring)
    if (failed := scores.has(FitFlag.FAILED)).any():
        raise ICError(
            f"weights= gives weight to {shares.index[failed][0]!r}, which has no valid fit: "
            f"{scores.refusal[failed.argmax()]}"
        )
    return np.log(shares / shares.sum()).sort_values(ascending=False, kind="stable")
