"""Score every sub-model of a fit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from ..errors import ICError
from ..priors import ModelPrior, Prior
from ..registry import adapter_for
from ..selection.comparison import Comparison
from ..selection.scoring import Scoring
from .job import SearchOptions, SearchProblem
from .ranking import SearchRanking

WAYS = ("auto", "enumerate", "sample")


def search(
    fit: Any,
    criterion: str | None = None,
    *,
    prior: Prior | None = None,
    model_prior: ModelPrior | Mapping[str, float] | None = None,
    c_hat: float | None = None,
    method: str | None = None,
    keep: str | Iterable[str] | None = None,
    exclude: Iterable[Iterable[str]] | None = None,
    max_terms: int | None = None,
    top: int = 100,
    how: str = "auto",
    draws: int | None = None,
    n_jobs: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Comparison:
    """Rank every admissible sub-model of a fit, on that fit's rows.

    A term enters or leaves whole, and needs those of its margins and lower powers that the full
    formula has. The intercept stays. A fit from arrays is searched over its columns.

    Parameters
    ----------
    fit : results
        The full model. It may be exact, or have more terms than rows.
    criterion : str, optional
        As in `compare`: ``"aicc"`` unless the fit or the options imply another.
    prior : Prior, optional
        On parameters, for ``bic_laplace``.
    model_prior : ModelPrior or dict, optional
        On models, for ``bic_laplace``. The default is ``BetaBinomial(1, 1)`` over the free terms.
    c_hat : float, optional
        For QAIC(c). By default it comes from the full model.
    method : {"laplace", "importance"}, optional
        How each evidence is computed.
    keep : str or list of str, optional
        Terms that every model holds, with all that they need.
    exclude : list of pairs of str, optional
        Terms that must not meet in a model.
    max_terms : int, optional
        The most terms in a model. Kept terms count; the intercept does not.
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
    progress : bool
        Whether a long run shows a progress bar.

    Returns
    -------
    Comparison

    Raises
    ------
    ICError
        For an unknown term, constraints that no model meets, or too large an enumeration.
    """
    if how not in WAYS:
        raise ICError(f"how must be 'auto', 'enumerate' or 'sample', not {how!r}.")
    if draws is not None and how == "enumerate":
        raise ICError("An enumeration would ignore draws=. Drop it, or use how='sample'.")
    _require_whole("top", top, 1)
    _require_whole("seed", seed, 0)
    if max_terms is not None:
        _require_whole("max_terms", max_terms, 0)
    if draws is not None:
        _require_whole("draws", draws, 1000)
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise ICError(f"n_jobs must be a number of workers, or -1 for all, not {n_jobs!r}.")
    adapter = adapter_for(fit)
    adapter.check_once()
    scoring = Scoring.resolve(
        criterion,
        prior=prior,
        model_prior=dict(model_prior) if isinstance(model_prior, Mapping) else model_prior,
        c_hat=c_hat,
        method=method,
        seed=int(seed),
        quasi=bool(adapter.quasi),
    )
    problem = SearchProblem(adapter, keep, exclude, max_terms)
    options = SearchOptions(int(top), how, draws, n_jobs, progress)
    return Comparison(SearchRanking(problem, scoring, options))


def _require_whole(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise ICError(f"{name} must be a whole number, {least} or more, not {value!r}.")
