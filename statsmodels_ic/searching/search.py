"""Score every sub-model of a fit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import ICError
from ..priors import ModelPrior, Prior
from ..registry import adapter_for
from ..selection.compare import fit_formula
from ..selection.comparison import Comparison, weigh
from ..selection.scoring import Scoring
from ..selection.stacked import reranked
from .ranking import SearchRanking
from .subsets import SubsetSpace
from .workers import SearchOptions, require_whole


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
        Terms that every model holds, with all that they need.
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
