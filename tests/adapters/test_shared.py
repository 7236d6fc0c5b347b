"""What every adapter must do. The registry decides who takes part, so none can skip it."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statsmodels_ic as ic
from statsmodels_ic.bayes.evidence import joint_posterior
from statsmodels_ic.bayes.null import INTERCEPT
from statsmodels_ic.registry import ADAPTERS, adapter_for

from .examples import EXAMPLES
from .integrals import refitted_t_integral

pytestmark = pytest.mark.filterwarnings("ignore")
TERMS = ["x1", "x2"]
everyone = pytest.mark.parametrize("name", EXAMPLES)
with_evidence = pytest.mark.parametrize("name", [n for n, e in EXAMPLES.items() if e.evidence])


def make(name, terms=TERMS, change=lambda data: data):
    return EXAMPLES[name].fit(change(EXAMPLES[name].data()), terms)


def test_every_adapter_and_model_class_has_an_example():
    adapters = [adapter_for(make(name)) for name in EXAMPLES]
    ours = {a for group in ADAPTERS.values() for a in group if a.__module__.startswith(ic.__name__)}
    assert ours - {type(adapter) for adapter in adapters} == set()
    models = {model for adapter in ours for model in adapter.models}
    assert models - {type(adapter.model) for adapter in adapters} == set()


@everyone
def test_criteria_are_finite_and_the_sample_is_described(name):
    fit = make(name)
    assert np.isfinite(ic.criteria(fit)).all()
    adapter = adapter_for(fit)
    sample, rows = adapter.sample(), adapter.source().positions
    assert len(sample.response) == len(rows if sample.rows is None else sample.rows)


@everyone
def test_evidence_is_given_or_refused_by_name(name):
    fit = make(name)
    assert hasattr(fit, "bic_laplace") == EXAMPLES[name].evidence
    if not EXAMPLES[name].evidence:
        with pytest.raises(ic.UnsupportedModelError, match=r"AICc|prior"):
            fit.evidence()


@everyone
def test_a_refit_reproduces_the_fit(name):
    fit = make(name)
    try:
        again = adapter_for(fit).refit()
    except ic.UnsupportedModelError:
        # Only a fit that does not record how it was made may refuse.
        assert not adapter_for(fit).refittable
        return
    assert again is not fit
    assert type(adapter_for(again)) is type(adapter_for(fit))
    assert_allclose(ic.criteria(again), ic.criteria(fit), atol=0.01)


@everyone
def test_the_users_objects_are_unchanged(name):
    data = EXAMPLES[name].data()
    before = data.copy(deep=True)
    fit = EXAMPLES[name].fit(data, TERMS)
    adapter = adapter_for(fit)

    def state():
        return {
            (type(owner), key): value.copy() if isinstance(value, np.ndarray) else value
            for owner in (adapter.results, adapter.model)
            for key, value in vars(owner).items()
            if isinstance(value, np.ndarray | float | int | str)
        }

    snapshot = state()
    ic.criteria(fit)
    hasattr(fit, "bic_laplace")
    if adapter.refittable:
        adapter.refit()
    after = state()
    np.testing.assert_equal({key: after[key] for key in snapshot}, snapshot)
    pd.testing.assert_frame_equal(data, before)


@everyone
def test_getmembers_works_wherever_it_does_without_the_plugin(name):
    def works():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                inspect.getmembers(EXAMPLES[name].fit(EXAMPLES[name].data(72), TERMS))
        except Exception as error:
            return type(error)
        return True

    with_plugin = works()
    if with_plugin is not True:
        ic.uninstall()
        try:
            assert works() == with_plugin
        finally:
            ic.install()


@with_evidence
def test_units_change_no_bayes_factor(name):
    def rescale(data):
        data = data.assign(x1=data["x1"] * 20, x2=data["x2"] / 10)
        responses = data.filter(regex="^y").columns if EXAMPLES[name].continuous else []
        return data.assign(**{column: data[column] * 4 for column in responses})

    def log_bayes_factor(**options):
        return (
            make(name, TERMS, **options).log_evidence - make(name, ["x2"], **options).log_evidence
        )

    assert log_bayes_factor(change=rescale) == pytest.approx(log_bayes_factor(), abs=0.02)


@with_evidence
def test_the_evidence_equals_a_plain_integral_over_every_parameter(name):
    fit = make(name)
    likelihood = adapter_for(fit).likelihood().for_integration().under_g_prior()
    if getattr(likelihood, "responses", 1) > 1:  # a closed form: its own tests check it
        assert fit.evidence(method="importance").log_evidence == fit.log_evidence
        return
    posterior = joint_posterior(likelihood, ic.priors.ZellnerSiow(), INTERCEPT)
    with np.errstate(all="ignore"):
        (centre,), (root,) = posterior.find_mode(likelihood.start)[:2]
    expected = refitted_t_integral(posterior.log_density, centre, root @ root.T, 12)
    assert fit.evidence(method="importance").log_evidence == pytest.approx(expected, abs=0.05)
    assert fit.log_evidence == pytest.approx(expected, abs=0.1)
