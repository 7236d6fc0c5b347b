"""Rank every sub-model of a fit, or every order within a time-series model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..adapters.series.orders import read_largest
from ..errors import ICError
from ..information import QUASI_CRITERIA
from ..priors import ModelPrior, Prior
from ..registry import adapter_for
from ..report.options import require_whole
from ..searching.orders import OrderSpace
from ..searching.ranking import SearchRanking
from ..searching.subsets import SubsetSpace
from ..searching.workers import SearchOptions
from ..selection.listed import ListedRanking
from ..selection.scoring import Scoring
from ..selection.views import reranked
from .compare import fit_formula
from .comparison import Comparison, weigh


def search(
    fit: Any,
    criterion: str | None = None,
    *,
    data: Any = None,
    model: Any = None,
    prior: Prior | None = None,
    model_prior: ModelPrior | Mapping[str, float] | None = None,
    c_hat: float | None = None,
    method: str | None = None,
    keep: str | Iterable[str] | None = None,
    exclude: Iterable[Iterable[str]] | None = None,
    max_terms: int | None = None,
    both_parts: bool = False,
    top: int = 100,
    how: str = "auto",
    draws: int | None = None,
    n_jobs: int | None = None,
    seed: int = 0,
    cv: Any = None,
    initial: int | None = None,
    horizon: int | None = None,
    progress: bool | None = None,
    fit_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Comparison:
    """Rank every admissible sub-model of a fit, on that fit's rows.

    A term enters or leaves whole, and needs those of its margins and lower powers that the full
    formula has. The intercept stays. A fit from arrays is searched over its columns.

    Parameters
    ----------
    fit : results or str
        The full model, or its formula. It may be exact, or have more terms than rows.
    criterion : str, optional
        As in `compare`: ``"aicc"`` unless the fit or the options imply another. ``"cv"``
        searches by that default, and then cross-validates the `top` models.
    data, model : optional
        For a formula, as in `compare`. ``"y ~ ."`` stands for every other column.
    prior : Prior, optional
        On parameters, for ``bic_laplace``.
    model_prior : ModelPrior or dict, optional
        On models, for ``bic_laplace``. The default is ``BetaBinomial(1, 1)`` over the free terms.
    c_hat : float, optional
        For QAIC(c). By default it comes from the full model.
    method : {"laplace", "importance", "stored"}, optional
        How each evidence is computed.
    keep : str or list of str, optional
        Terms that every model holds, with all that they need: a list, or as in ``"x + z"``.
    exclude : list of pairs of str, optional
        Terms that must not meet in a model.
    max_terms : int, optional
        The most terms in a model. Kept terms count; the intercept does not.
    both_parts : bool
        Whether to search the zero part of a zero-inflated or hurdle model too, or the precision of
        a beta model. Those terms are named as in ``inflate(x)``, ``zero(x)`` and ``precision(x)``.
    top : int
        How many models the table lists. Weights, inclusion and averages cover them all.
    how : {"auto", "enumerate", "sample"}
        By default a space is enumerated if that is quick enough, and sampled if not.
    draws : int, optional
        When sampling, how many steps the chains take together, after their burn-in.
    n_jobs : int, optional
        The number of joblib workers; -1 for all. The result does not depend on it.
    seed : int
        Seeds any sampling.
    cv, initial, horizon : optional
        The folds of ``"cv"``, as in `compare`.
    progress : bool, optional
        Whether a long step shows a progress bar. By default only in a terminal or a notebook.
    fit_options, **options
        For a formula, the arguments of ``fit`` and of `model`, as in `compare`.

    Returns
    -------
    Comparison

    Raises
    ------
    ICError
        For an unknown term, constraints that no model meets, or too large an enumeration.
    """
    settings = SearchOptions(top, how, draws, n_jobs, progress)
    require_whole("seed", seed, 0)
    if max_terms is not None:
        require_whole("max_terms", max_terms, 0)
    adapter = adapter_for(fit_formula(fit, data, model, options, fit_options, search))
    adapter.check_once()
    space = SubsetSpace(adapter, keep, exclude, max_terms, settings, both_parts)
    if adapter.serial and not len(space.terms):
        raise ICError(
            "search chooses among regressors, and this time-series model has none. To choose its "
            "orders, lags or components, use search_orders(model)."
        )
    scoring = Scoring.resolve(
        criterion,
        prior=prior,
        model_prior=model_prior,
        c_hat=c_hat,
        method=method,
        seed=int(seed),
        cv=cv,
        initial=initial,
        horizon=horizon,
        default=space.default_criterion,
    )
    if scoring.is_validated:
        first = Scoring(space.default_criterion(), seed=scoring.seed)
        return weigh(reranked(SearchRanking(space, first), scoring))
    return weigh(SearchRanking(space, scoring))


def search_orders(
    model: Any,
    criterion: str | None = None,
    *,
    max_order: int | None = None,
    d: int | Iterable[int] | None = None,
    D: int | Iterable[int] | None = None,
    prior: Prior | None = None,
    model_prior: ModelPrior | Mapping[str, float] | None = None,
    method: str | None = None,
    top: int = 100,
    n_jobs: int | None = None,
    seed: int = 0,
    cv: Any = None,
    initial: int | None = None,
    horizon: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Rank every order, form or lag length within a time-series model, each at its maximum.

    Parameters
    ----------
    model : model or results
        The largest candidate, fitted or not: an ``ARIMA``, ``SARIMAX``, ``ETSModel``, ``AutoReg``,
        ``ARDL`` or ``VAR``. Its regressors stay in every candidate.
    criterion : {"aicc", "aic", "bic", "hqic", "bic_laplace", "cv"}, optional
        ``"aicc"``, unless `prior`, `model_prior` or `method` implies ``"bic_laplace"``. ``"cv"``
        cross-validates the `top` models by AICc, and is the default for a fit with HAC errors.
    max_order : int, optional
        The largest sum of p, q, P and Q, or of the lag lengths.
    d, D : int or list of int, optional
        Orders of differencing and of seasonal differencing to try, in place of the model's own.
        All candidates are then conditioned on the same first rows.
    prior, model_prior, method, top, n_jobs, seed, cv, initial, horizon, progress
        As in `search`, but the default prior on models is ``Uniform()``.

    Returns
    -------
    Comparison
        A statsmodels result is made only when one is asked for, as by ``.best``.

    Raises
    ------
    ICError
        For a constant or too short series, a model of another class, or too large a grid.

    Examples
    --------
    >>> found = search_orders(ARIMA(y, order=(3, 1, 3), trend="t"))  # doctest: +SKIP
    >>> found.average().get_forecast(12).summary_frame()  # doctest: +SKIP
    """
    options = SearchOptions(top=top, n_jobs=n_jobs, progress=progress)
    require_whole("seed", seed, 0)
    if max_order is not None:
        require_whole("max_order", max_order, 0)
    choices: dict[str, Any] = {"prior": prior, "model_prior": model_prior, "method": method}
    choices |= {"cv": cv, "initial": initial, "horizon": horizon}
    scoring = Scoring.resolve(criterion, seed=int(seed), **choices)
    if scoring.criterion in QUASI_CRITERIA:
        raise ICError(
            f"These models estimate their variance, so they have no {criterion}. Use 'aicc'."
        )
    space = OrderSpace(*read_largest(model), {"max_order": max_order, "d": d, "D": D}, options)
    if space.is_dependent:
        choices["cv"] = scoring.cv  # an iterator was used up above
        scoring = Scoring.resolve(criterion, seed=int(seed), **choices, default=lambda: "cv")
    if scoring.is_validated:
        return weigh(reranked(ListedRanking(space, Scoring("aicc")), scoring))
    return weigh(ListedRanking(space, scoring))
