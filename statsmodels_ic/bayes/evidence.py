"""The evidence of one fit: choose the route, and keep the answer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter, Facts
from ..errors import ICError, UnknownNameError, UnsupportedModelError
from ..likelihoods.base import Likelihood
from ..likelihoods.correlated import CorrelatedLikelihood
from ..likelihoods.gaussian import LinearLikelihood
from ..priors import GPrior, Prior, ZellnerSiow
from ..registry import adapter_for
from . import correlated, laplace, linear
from .record import Evidence, Integral, Terms

METHODS = ("laplace", "importance")
DEFAULT_PRIOR = ZellnerSiow()
Integer = int | np.integer


def evidence(
    fit: Any, prior: Prior | None = None, method: str = "laplace", seed: int = 0
) -> Evidence:
    """Compute the log marginal likelihood of a fit, with the terms that make it up.

    Parameters
    ----------
    fit : results
        A fitted statsmodels result.
    prior : Prior, optional
        One of `statsmodels_ic.priors`. The default is ``ZellnerSiow()``.
    method : {"laplace", "importance"}
        ``"laplace"`` expands the posterior at its mode and corrects for its skew; where that
        is not accurate enough it samples instead. ``"importance"`` always samples.
    seed : int, numpy.random.Generator or None
        Seeds any sampling. None gives new draws on each call.

    Returns
    -------
    Evidence

    Raises
    ------
    UnsupportedModelError
        If the model has no evidence under this prior.
    DegenerateFitError
        If the fit is degenerate, or no value can be trusted.
    """
    adapter = adapter_for(fit)
    terms = evidence_terms(adapter, prior, method, seed)
    require_known_names(prior, terms.names)
    return Evidence.from_terms(terms, prior or DEFAULT_PRIOR, adapter.facts)


def evidence_terms(
    adapter: Adapter, prior: Prior | None = None, method: str = "laplace", seed: int = 0
) -> Terms:
    """The numbers behind `evidence`. The prior may name parameters that this model lacks."""
    check_options(prior, method, seed)
    chosen = prior or DEFAULT_PRIOR
    if isinstance(chosen, GPrior) and isinstance(seed, Integer):  # equal g-priors hash alike
        key = ("evidence", chosen, method, seed)
        return adapter.remember(key, lambda: _integrate(adapter, chosen, method, seed).terms)
    return _integrate(adapter, chosen, method, seed).terms


def posterior_moments(
    adapter: Adapter, prior: Prior | None = None, method: str = "laplace", seed: int = 0
) -> tuple[pd.Series, pd.DataFrame]:
    """The posterior mean and covariance of a model's parameters, by name."""
    integral = _integrate(adapter, prior or DEFAULT_PRIOR, method, seed)
    with np.errstate(all="ignore"):
        mean, cov = integral.moments()
    names = integral.terms.names
    return pd.Series(mean, index=names), pd.DataFrame(cov, index=names, columns=names)


def check_options(prior: Prior | None, method: str, seed: Any = 0) -> None:
    """Raise `ICError` unless the options are of a kind that `evidence` takes."""
    if prior is not None and not isinstance(prior, Prior):
        raise ICError(
            "prior must be a prior on parameters from statsmodels_ic.priors, such as "
            f"ZellnerSiow() or Normal(0, sd=1), not {prior!r}. Priors on models go in model_prior=."
        )
    if method not in METHODS:
        raise ICError(f"Unknown method {method!r}. Use 'laplace' or 'importance'.")
    if not (
        seed >= 0 if isinstance(seed, Integer) else isinstance(seed, np.random.Generator | None)
    ):
        raise ICError(f"seed must be a non-negative integer, a Generator or None, not {seed!r}.")


def require_known_names(prior: Prior | None, names: Iterable[str]) -> None:
    """Raise `UnknownNameError` if `prior` mentions a parameter that is not among `names`."""
    known = list(dict.fromkeys(names))
    unknown = [name for name in getattr(prior, "named", ()) if name not in known]
    if unknown:
        raise UnknownNameError(
            f"The prior names unknown parameters {unknown}. The parameters are {known}."
        )


def full_facts(adapter: Adapter) -> Facts:
    """The facts of a fit that has a true likelihood; a quasi-likelihood is refused."""
    facts = adapter.facts
    if facts.quasi:
        raise UnsupportedModelError(
            f"This fit has only a quasi-likelihood ({facts.quasi}), so it has no AICc, BIC or "
            "evidence. Rank such fits on QAICc, with compare(..., criterion='qaicc')."
        )
    return facts


def _integrate(adapter: Adapter, prior: Prior, method: str, seed: int) -> Integral:
    full_facts(adapter)
    adapter.check_once()
    with np.errstate(all="ignore"):  # far-out points overflow, and then count as -inf
        likelihood = adapter.likelihood()
        if isinstance(prior, GPrior):
            likelihood = likelihood.under_g_prior()
        integral = _route(likelihood, prior, method, seed)
    return integral if likelihood.embedding is None else integral.embedded(likelihood.embedding)


def _route(likelihood: Likelihood, prior: Prior, method: str, seed: int) -> Integral:
    several = isinstance(likelihood, LinearLikelihood) and likelihood.responses > 1
    if isinstance(prior, GPrior):
        if isinstance(likelihood, LinearLikelihood) and (method == "laplace" or several):
            return linear.integrate(likelihood, prior)
        if isinstance(likelihood, CorrelatedLikelihood):
            return correlated.integrate(likelihood, prior, method, seed)
    if several:
        raise UnsupportedModelError(
            f"A model of several series has no evidence under {prior}. Use the default prior, "
            "G() or HyperG()."
        )
    return laplace.integrate(likelihood, prior, method, seed)
