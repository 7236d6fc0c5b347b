"""The evidence of one fit: choose the route, and keep the answer."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter, Facts
from ..errors import ICError, UnknownNameError, UnsupportedModelError
from ..likelihoods.base import Likelihood
from ..likelihoods.correlated import CorrelatedLikelihood
from ..likelihoods.gaussian import LinearLikelihood
from ..priors import Flat, GPrior, Independent, Normal, NormalGamma, Prior, ZellnerSiow
from ..registry import adapter_for
from . import laplace, linear
from .correlated import ShapePosterior
from .explicit_posterior import FlatPosterior, NormalGammaPosterior, NormalPosterior
from .g_posterior import GPosterior
from .independent_posterior import independent_posterior
from .null import INTERCEPT, NullTerms, SlopePrior, null_columns
from .posterior import Posterior
from .record import Evidence, Integral, Terms

METHODS = ("laplace", "importance")
DEFAULT_PRIOR = ZellnerSiow()
UNASKED_DRAWS, UNASKED_ROWS = 128, 20_000_000
"""An evidence that is not ranked on may take so many random points, or points times rows."""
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
    adapter: Adapter,
    prior: Prior | None = None,
    method: str = "laplace",
    seed: int = 0,
    asked: bool = True,
    null: NullTerms | None = None,
) -> Terms:
    """The numbers behind `evidence`. The prior may name parameters that this model lacks.

    If it was not `asked` for, too much sampling raises `WorkLimitError`. `null` gives the
    columns of the prior's ``null``, if the fit does not know its terms by their names.
    """
    check_options(prior, method, seed)
    chosen = prior or DEFAULT_PRIOR

    def compute() -> Terms:
        return _integrate(adapter, chosen, method, seed, asked, null).terms

    if isinstance(chosen, GPrior) and isinstance(seed, Integer):  # equal g-priors hash alike
        usual = replace(chosen, null=None) if chosen.null == "1" else chosen
        return adapter.remember(("evidence", usual, method, seed), compute)
    return compute()


def posterior_moments(
    adapter: Adapter,
    prior: Prior | None = None,
    method: str = "laplace",
    seed: int = 0,
    asked: bool = True,
) -> tuple[pd.Series, pd.DataFrame]:
    """The posterior mean and covariance of a model's parameters, by name."""
    integral = _integrate(adapter, prior or DEFAULT_PRIOR, method, seed, asked)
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


def integrate_likelihood(
    likelihood: Likelihood,
    prior: Prior,
    method: str = "laplace",
    seed: int = 0,
    null: NullTerms = INTERCEPT,
    max_draws: float = math.inf,
) -> Integral:
    """The evidence of any likelihood. Under a g-prior, `null` stands for the prior's own."""
    with np.errstate(all="ignore"):  # far-out points overflow, and then count as -inf
        likelihood = likelihood.for_integration()
        if isinstance(prior, GPrior):
            likelihood = likelihood.under_g_prior()
        is_linear = isinstance(likelihood, LinearLikelihood)
        several = is_linear and likelihood.responses > 1  # type: ignore[attr-defined]
        if isinstance(prior, GPrior) and is_linear and (method == "laplace" or several):
            integral = linear.integrate(likelihood, prior, null)  # type: ignore[arg-type]
        elif several:
            raise UnsupportedModelError(
                f"A model of several series has no evidence under {prior}. Use the default prior, "
                "G() or HyperG()."
            )
        elif isinstance(prior, GPrior) and isinstance(likelihood, CorrelatedLikelihood):
            slope_prior = SlopePrior(likelihood, prior, null.directions(likelihood.coefficients))
            marginal = ShapePosterior(likelihood, slope_prior)
            integral = laplace.integrate(marginal, None, method, seed, max_draws)
        else:
            joint, guide = joint_posterior(likelihood, prior, null), likelihood.guide()
            tilted = guide and joint_posterior(guide, prior, null)
            integral = laplace.integrate(joint, tilted, method, seed, max_draws)
    return integral if likelihood.embedding is None else integral.embedded(likelihood.embedding)


def joint_posterior(likelihood: Likelihood, prior: Prior, null: NullTerms) -> Posterior:
    """The posterior of all the parameters."""
    if isinstance(prior, GPrior):
        flat = null.directions(likelihood.coefficients)
        return GPosterior.of_one(SlopePrior(likelihood, prior, flat))
    if isinstance(prior, Normal):
        return NormalPosterior(likelihood, prior)
    if isinstance(prior, NormalGamma):
        return NormalGammaPosterior(likelihood, prior)
    if isinstance(prior, Independent):
        return independent_posterior(likelihood, prior)
    if isinstance(prior, Flat):
        return FlatPosterior(likelihood)
    raise ICError(f"Unknown prior {prior!r}. Use one from statsmodels_ic.priors.")


def _integrate(
    adapter: Adapter,
    prior: Prior,
    method: str,
    seed: int,
    asked: bool = True,
    null: NullTerms | None = None,
) -> Integral:
    facts = full_facts(adapter)
    adapter.check_once()
    with np.errstate(all="ignore"):
        likelihood = adapter.likelihood()
    if null is None and getattr(prior, "null", None) not in (None, "1"):
        design = adapter.design()
        null = null_columns(prior, design.terms, design.names)
    if null is not None and null.places:
        is_linear = isinstance(likelihood, LinearLikelihood)  # which then needs no basis
        names = likelihood.coefficient_names if is_linear else likelihood.coefficients.names  # type: ignore[attr-defined]
        null = null.among_coefficients(adapter, names)
    max_draws = math.inf if asked else max(UNASKED_DRAWS, UNASKED_ROWS / facts.n)
    return integrate_likelihood(likelihood, prior, method, seed, null or INTERCEPT, max_draws)
