"""Being a good guest on statsmodels' classes."""

import gc
import inspect
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.base.model import Results
from statsmodels.base.wrapper import ResultsWrapper

import statsmodels_ic as ic
from statsmodels_ic.adapters.linear import LinearAdapter

from .datasets import load

NAMES = ["aicc", "bic_laplace", "log_evidence", "evidence", "compare"]


@pytest.fixture
def fit():
    return smf.ols("y ~ X1 + X2", load("cement")).fit()


def members_of_every_class():
    modules = [m for name, m in list(sys.modules.items()) if name.startswith("statsmodels.")]
    classes = {value for m in modules for value in vars(m).values() if isinstance(value, type)}
    return {cls: dict(vars(cls)) for cls in classes}


def test_install_only_adds_and_uninstall_leaves_no_trace(fit):
    ic.uninstall()
    ic.uninstall()
    try:
        before = members_of_every_class()
        assert not any(name in vars(cls) for name in NAMES for cls in (Results, ResultsWrapper))
        assert not hasattr(fit, "aicc")
        assert ic.criteria(fit).k == 4
        ic.install()
        ic.install()
        assert fit.aicc == pytest.approx(69.31239)
        for cls, members in members_of_every_class().items():
            assert all(members[name] is value for name, value in before[cls].items())
            assert members.keys() - before[cls].keys() <= set(NAMES)
        ic.uninstall()
        after = members_of_every_class()
        assert all(after[cls].keys() == members.keys() for cls, members in before.items())
    finally:
        ic.install()


def test_attributes_complete_and_have_docstrings(fit):
    for name in NAMES:
        assert name in dir(fit)
        assert inspect.getdoc(getattr(type(fit._results), name))


def test_reading_leaves_the_pickle_as_it_was(tmp_path):
    data = load("mtcars")
    for model in (
        smf.ols("mpg ~ wt", data),
        smf.glm("am ~ wt", data, family=sm.families.Binomial()),
    ):
        fit = model.fit()
        before = pickle.dumps(fit)
        values = fit.aicc, fit.bic_laplace
        assert pickle.loads(before).bic_laplace == pytest.approx(values[1])
        after = pickle.dumps(fit)
        assert b"statsmodels_ic" not in after
        assert (
            vars(pickle.loads(after)._results).keys() == vars(pickle.loads(before)._results).keys()
        )
    (tmp_path / "fit.pickle").write_bytes(after)
    script = (
        "import sys; sys.modules['statsmodels_ic'] = None; import statsmodels.api as sm;"
        "fit = sm.load('fit.pickle'); print(fit.llf, hasattr(fit, 'aicc'))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == [str(fit.llf), "False"]


def test_every_public_name_loads_and_needs_no_optional_package():
    script = (
        "import sys, statsmodels.api; before = set(sys.modules); from statsmodels_ic import *;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "statsmodels_ic" in loaded
    assert not {"matplotlib", "dask", "joblib", "tqdm"} & set(loaded)


def test_first_reads_from_several_threads_agree():
    script = """
from concurrent.futures import ThreadPoolExecutor
import statsmodels.api as sm, statsmodels_ic as ic
data = sm.datasets.nile.load_pandas().data
fit = sm.OLS(data["volume"], sm.add_constant(data["year"])).fit()
reads = [
    lambda: fit.aicc,
    lambda: fit.compare().table["aicc"].iloc[0],
    lambda: ic.search(fit).table["aicc"].iloc[0],
    lambda: ic.criteria(fit)["aicc"],
]
print(len({round(value, 6) for value in ThreadPoolExecutor(8).map(lambda read: read(), reads * 2)}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1"


def test_a_fit_that_was_read_can_be_freed():
    fit = smf.logit("am ~ wt", load("mtcars")).fit(disp=0)
    assert fit.bic_laplace > 0
    reference = weakref.ref(fit._results)
    del fit
    gc.collect()
    assert reference() is None


def test_values_read_before_remove_data_survive_it(fit):
    values = fit.aicc, fit.bic_laplace
    fit.remove_data()
    assert (fit.aicc, fit.bic_laplace) == values


def test_a_subclass_never_gets_its_parents_number():
    class Tilted(sm.Logit):
        def loglike(self, params):
            return super().loglike(params) - params @ params

    data = load("mtcars")
    tilted = Tilted(data["am"], sm.add_constant(data["wt"])).fit(disp=0)
    with pytest.raises(ic.UnsupportedModelError, match=r"Tilted.*register"):
        _ = tilted.aicc
    assert not hasattr(tilted, "bic_laplace")


def test_a_bug_does_not_pass_for_a_missing_attribute(fit, monkeypatch):
    monkeypatch.setattr(LinearAdapter, "check", lambda self: self.misspelt)
    with pytest.raises(RuntimeError, match="misspelt"):
        hasattr(fit, "aicc")


def test_a_result_keeps_names_of_its_own(fit):
    fit._results.aicc, fit._results.compare = 1.0, len
    assert (fit.aicc, fit.compare) == (1.0, len)


def test_what_is_not_a_fit_is_named(fit):
    with pytest.raises(ic.UnsupportedModelError, match=r"\.fit\(\)"):
        ic.criteria(fit.model)
    with pytest.raises(ic.ICError, match="subclass"):
        ic.register(dict, object)
    with pytest.raises(ic.ICError, match="_results"):
        ic.register(type(fit), ic.Adapter)


def test_threads_agree():
    fit = smf.logit("am ~ wt + hp", load("mtcars")).fit(disp=0)
    with ThreadPoolExecutor(8) as pool:
        values = set(pool.map(lambda _: (fit.aicc, fit.bic_laplace), range(16)))
    assert len(values) == 1
