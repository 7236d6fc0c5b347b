"""For every adapter: each row of a search, and each estimate, is that of its plain refit."""

import numpy as np
import pytest

import statsmodels_ic as ic
from statsmodels_ic.registry import adapter_for
from statsmodels_ic.searching.refits import RefitEngine
from tests.adapters.examples import EXAMPLES

from .plain import quietly

UNSEARCHED = {
    *("lasso", "gam", "logit_gam", "constrained_poisson", "own_state_space", "varmax"),
    *("dynamic_factor", "ets", "ets_multiplicative", "holt_winters", "holt", "simple_smoothing"),
    "markov_autoregression",
}
"""These have no regressors, or cannot be refitted."""
REFITTED = {
    *("l1_logit", "uecm", "sarimax_with_noise", "unobserved_components", "var", "vecm"),
    "markov_regression",
}
"""Their sub-models are not known to be restrictions of one likelihood, so each is refitted."""


def assert_rows_equal_refits(result):
    table, membership = result.table, result._ranking.membership()
    for name, row in table.iterrows():
        facts = adapter_for(result[name]).facts
        assert (row.k, row.n) == (facts.k, facts.n), name
        assert row.llf == pytest.approx(facts.llf, abs=1e-3), name
    held, llf = membership.to_numpy(), table.llf.to_numpy()
    nested = (held[:, None] <= held).all(axis=2)
    assert not (nested & (llf[:, None] > llf + 1e-6)).any()


def assert_estimates_equal_refits(result, full, errors_too):
    batch = result._ranking.model_moments(result._ranking.space.find(result.table.index))
    places = full.places_among(result._ranking._job.engine.names)
    for row, name in enumerate(result.table.index):
        if not batch.held[row].any():
            continue
        own = adapter_for(result[name]).estimate()
        mean, cov = batch.mean[None, row, places], batch.cov[None, row, places][..., places]
        ours = full.from_params(own._replace(mean=mean, cov=cov))
        held = batch.held[row, places]
        errors = np.sqrt(own.cov[0].diagonal())
        assert (abs(ours.mean[0, held] - own.mean[0]) < 0.01 * errors).all(), name
        assert not ours.mean[0, ~held].any()
        if errors_too:
            np.testing.assert_allclose(ours.cov[0].diagonal()[held] ** 0.5, errors, rtol=2e-3)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in UNSEARCHED | REFITTED])
def test_batches_equal_refits(name):
    example = EXAMPLES[name]
    fit = quietly(example.fit, example.data(), ["x1", "x2"])
    result = ic.search(fit)
    engine = result._ranking.space.engine(result._ranking.scoring)
    assert not isinstance(engine, RefitEngine)
    assert_rows_equal_refits(result)
    if engine.has_estimates(result._ranking.scoring):
        # statsmodels' Hessian of the negative binomial is wrong unless p is 1 or 2.
        errors_too = not adapter_for(fit).robust and name != "negative_binomial_p"
        assert_estimates_equal_refits(result, adapter_for(fit), errors_too)
