"""The evidence of one fit: choose the route, and keep the answer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter
from ..adapters.core.reader import Facts
from ..errors import ICError, UnknownNameError, UnsupportedModelError
from ..likelihoods.base import Embedding, Likelihood
from ..likelihoods.gaussian import CorrelatedLikelihood, LinearLikelihood
from ..likelihoods.levels import LevelsLikelihood, without_levels
from ..priors import GPrior, Prior, ZellnerSiow
from ..registry import adapter_for
from ..report.options import is_whole
from . import laplace, linear
from .correlated import ShapePosterior
from .explicit import explicit_posterior
from .g_posterior import GPosterior
from .null import INTERCEPT, UNBOUNDED_SD, NullTerms, SlopePrior, null_columns
from .posterior import Posterior
from .record import Evidence, Integral, Terms
from .stored import stored_terms

METHODS = ("laplace", "importance", "stored")
DEFAULT_PRIOR = ZellnerSiow()
UNASKED_DRAWS, UNASKED_ROWS = 128, 20_000_000
"""An evidence that is not ranked on may take so many random points, or points times rows."""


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
    method : {"laplace", "importance", "stored"}
        ``"laplace"`` expands the posterior at its mode and corrects for its skew; where that
        is not accurate enough it samples instead. ``"importance"`` always samples. ``"stored"``
        is the textbook formula at the fit's own estimate and Hessian, with no correction.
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
        likelihood, flat = _read(adapter, chosen, null)
        if method == "stored":
            return _stored(adapter, likelihood, chosen, flat)
        if adapter.serial and isinstance(chosen, GPrior) and chosen.null in (None, "1"):
            main = likelihood.coefficients  # without slopes, every g-prior gives one evidence
            if main.size == main.intercepts and replace(chosen, null=None) != DEFAULT_PRIOR:
                return evidence_terms(adapter, None, method, seed, asked)
        limit = draws_allowed(adapter.facts.n, asked)
        return integrate_likelihood(likelihood, chosen, method, seed, flat, limit).terms

    if isinstance(chosen, GPrior) and is_whole(seed):  # equal g-priors hash alike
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
    chosen, method = prior or DEFAULT_PRIOR, "laplace" if method == "stored" else method
    (likelihood, null), limit = _read(adapter, chosen, None), draws_allowed(adapter.facts.n, asked)
    integral = integrate_likelihood(likelihood, chosen, method, seed, null, limit, share=1.0)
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
        raise ICError(f"Unknown method {method!r}. Use 'laplace', 'importance' or 'stored'.")
    is_count = is_whole(seed) and seed >= 0
    if not (is_count or isinstance(seed, np.random.Generator | None)):
        raise ICError(f"seed must be a non-negative integer, a Generator or None, not {seed!r}.")


def require_known_names(prior: Prior | None, names: Iterable[str]) -> None:
    """Raise `UnknownNameError` if `prior` mentions a parameter that is not among `names`."""
    known = list(dict.fromkeys(names))
    if unknown := [name for name in (prior or DEFAULT_PRIOR).named if name not in known]:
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
    share: float | None = None,
    tolerance: float = 0.0,
) -> Integral:
    """`laplace.integrate` for any likelihood. `null` stands for a g-prior's own."""
    with np.errstate(all="ignore"):  # far-out points overflow, and then count as -inf
        likelihood = _prepared(likelihood, prior)
        several = getattr(likelihood, "responses", 1) > 1
        is_exact, limits = method == "laplace" or several, (max_draws, share, tolerance)
        if isinstance(prior, GPrior) and (levels := without_levels(likelihood, *null)):
            integral = integrate_levels(levels, prior, method, seed, null.places, *limits)
            if (own := likelihood.coefficients).size < len(own.names):  # collinear columns share
                shift = np.zeros(len(own.names))
                integral = integral.embedded(Embedding(own.names, own.projection, shift))
        elif isinstance(prior, GPrior) and isinstance(likelihood, LinearLikelihood) and is_exact:
            integral = linear.integrate(likelihood, prior, null)
        elif isinstance(prior, GPrior) and isinstance(likelihood, CorrelatedLikelihood):
            flat = null.directions(likelihood.coefficients)
            marginal = ShapePosterior(SlopePrior.of(likelihood, prior, flat))
            integral = laplace.integrate(marginal, None, method, seed, *limits)
        else:
            joint, guide = joint_posterior(likelihood, prior, null), likelihood.guide()
            tilted = None if guide is None else joint_posterior(guide, prior, null)
            integral = laplace.integrate(joint, tilted, method, seed, *limits)
    return integral if likelihood.embedding is None else integral.embedded(likelihood.embedding)


def integrate_levels(
    levels: LevelsLikelihood,
    prior: Prior,
    method: str,
    seed: int,
    flat: Sequence[int],
    *limits: Any,
) -> Integral:
    """`integrate_likelihood` of the whole. What the levels' integrals add counts as volume."""
    null = NullTerms(False, levels.places_of(flat))
    terms, moments = integrate_likelihood(levels, prior, method, seed, null, *limits)
    mode, llf = levels.whole_mode(terms.mode)
    volume = terms.log_volume + terms.log_likelihood - llf
    terms = terms._replace(
        mode=mode, names=levels.whole.names, log_likelihood=llf, log_volume=volume
    )
    return Integral(terms, lambda: levels.whole_moments(*moments(), UNBOUNDED_SD))


def joint_posterior(likelihood: Likelihood, prior: Prior, null: NullTerms) -> Posterior:
    """The posterior of all the parameters."""
    if isinstance(prior, GPrior):
        flat = null.directions(likelihood.coefficients)
        return GPosterior.of_one(SlopePrior.of(likelihood, prior, flat))
    return explicit_posterior(likelihood, prior)


def _prepared(likelihood: Likelihood, prior: Prior) -> Likelihood:
    """In the working parameters that suit the prior."""
    if isinstance(prior, GPrior):
        return likelihood.for_integration().under_g_prior()
    if getattr(likelihood, "responses", 1) > 1:
        raise UnsupportedModelError(
            f"A model of several series has no evidence under {prior}. Use the default prior, "
            "G() or HyperG()."
        )
    return likelihood.for_integration()


def _stored(adapter: Adapter, plain: Likelihood, prior: Prior, null: NullTerms) -> Terms:
    with np.errstate(all="ignore"):
        likelihood = _prepared(plain, prior)
        if isinstance(likelihood, LinearLikelihood) and likelihood.responses > 1:
            assert isinstance(prior, GPrior)
            terms = linear.textbook_terms(likelihood, prior, null)
        else:
            posterior = joint_posterior(likelihood, prior, null)
            terms = stored_terms(adapter, posterior, getattr(plain, "order", None))
    return terms if likelihood.embedding is None else terms.embedded(likelihood.embedding)


def _read(adapter: Adapter, prior: Prior, null: NullTerms | None) -> tuple[Likelihood, NullTerms]:
    """A fit's likelihood, and the prior's null among its coefficients."""
    full_facts(adapter)
    adapter.check_once()
    with np.errstate(all="ignore"):
        likelihood = adapter.likelihood()
    if null is None and getattr(prior, "null", None) not in (None, "1"):
        design = adapter.design()
        null = null_columns(prior, design.terms, design.names)
    if null is None or not null.places:
        return likelihood, null or INTERCEPT
    if isinstance(likelihood, LinearLikelihood):  # which then needs no basis
        return likelihood, null.among_coefficients(adapter, likelihood.coefficient_names)
    return likelihood, null.among_coefficients(adapter, likelihood.coefficients.names)


def draws_allowed(n: float, asked: bool) -> float:
    """The most random points for one evidence of `n` observations."""
    return math.inf if asked else max(UNASKED_DRAWS, UNASKED_ROWS / n)
