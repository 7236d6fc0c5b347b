"""The answer does not depend on the workers."""

import _thread
import asyncio
import gc
import threading

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from distributed import Client, LocalCluster, SchedulerPlugin
from statsmodels.discrete.conditional_models import ConditionalLogit

import statsmodels_ic as ic
from statsmodels_ic.report import progress as bars
from statsmodels_ic.searching import tree, workers

from .plain import simulate

DATA = simulate(100)


def wide_fit(terms):
    rng = np.random.default_rng(terms)
    exog = rng.normal(size=(200, terms))
    return sm.OLS(exog[:, 0] / 3 + rng.normal(size=200), sm.add_constant(exog)).fit()


def assert_same(first, second):
    pd.testing.assert_series_equal(first.inclusion, second.inclusion, rtol=1e-12)
    pd.testing.assert_frame_equal(first.table, second.table, rtol=1e-12)


def conditional_fit():
    groups = np.arange(len(DATA)) // 5
    return ConditionalLogit(DATA.binary, DATA[list("xzuv")], groups=groups).fit(disp=0)


def power(exponent):
    return lambda values: values**exponent


bend = power(3)  # the workers cannot import it, but formulaic must see it where search is called


def searches():
    many = "binary ~ x + z + u + v + a + b + c + d + f + h + g + w + positive"
    normal = {"prior": ic.priors.Normal(0, sd=3)}
    return [
        (wide_fit(13), {"criterion": "bic_laplace"}),
        (wide_fit(13), {"how": "sample", "draws": 20_000}),
        (smf.probit(many, DATA).fit(disp=0), {}),
        (smf.ols("y ~ x + bend(z) + u + f", DATA).fit(), normal),
        (conditional_fit(), {}),
        (conditional_fit(), normal),
    ]


@pytest.fixture(scope="module")
def answers():
    return [(fit, options, ic.search(fit, top=5, **options)) for fit, options in searches()]


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_every_backend_gives_the_answer_of_one_worker(monkeypatch, answers, backend):
    monkeypatch.setattr(tree, "TASK_MODELS", 1 << 10)
    with joblib.parallel_config(backend=backend):
        for fit, options, alone in answers:
            assert_same(alone, ic.search(fit, n_jobs=2, top=5, **options))
        assert_same(answers[0][2], ic.search(answers[0][0], "bic_laplace", top=5))


class WorkerLoss(SchedulerPlugin):
    """Closes the worker that finishes the third task, without letting it hand anything over."""

    finished = 0

    def start(self, scheduler):
        self.scheduler = scheduler

    def transition(self, key, start, finish, *args, worker=None, **kwargs):
        if (start, finish) == ("processing", "memory"):
            self.finished += 1
            if self.finished == 3:
                remove = self.scheduler.remove_worker
                self.scheduler.loop.add_callback(remove, worker, stimulus_id="lost")


@pytest.fixture
def client():
    """A new one for each test, since a scheduler caches the handlers that it has used."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster) as client:
        yield client


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_answer(monkeypatch, answers, client):
    monkeypatch.setattr(tree, "TASK_MODELS", 1 << 10)
    before, scheduler = set(client.nthreads()), client.cluster.scheduler
    scheduler.add_plugin(loss := WorkerLoss())
    loss.start(scheduler)
    with joblib.parallel_config(backend="dask"):
        for fit, options, alone in answers[2:] + answers[:2]:
            assert_same(alone, ic.search(fit, n_jobs=-1, top=5, **options))
    assert len(before - set(client.nthreads())) == 1
    assert loss.finished >= 16


def test_a_fetch_from_dask_that_never_returns_is_begun_again(monkeypatch, answers, client):
    gather, calls = client.cluster.scheduler.handlers["gather"], []

    async def stall_once(keys, **options):
        calls.append(keys)
        return await (asyncio.Event().wait() if len(calls) == 1 else gather(keys, **options))

    monkeypatch.setattr(tree, "TASK_MODELS", 1 << 10)
    monkeypatch.setattr(workers, "FETCH_SECONDS", 0.2)
    monkeypatch.setitem(client.cluster.scheduler.handlers, "gather", stall_once)
    fit, options, alone = answers[0]
    with joblib.parallel_config(backend="dask"):
        assert_same(alone, ic.search(fit, top=5, **options))
    assert calls[0] == calls[1]


def test_a_table_too_long_for_memory_is_refused_at_once():
    with pytest.raises(ic.ICError, match="top=1,000,000,000 is too many"):
        ic.search(wide_fit(28), top=10**9)
    assert len(ic.search(wide_fit(3), top=10**9)) == 8


@pytest.mark.parametrize("progress", [True, False, None])
def test_a_long_run_shows_its_progress(monkeypatch, capsys, progress):
    monkeypatch.setattr(tree, "TASK_MODELS", 1 << 6)
    quiet = ic.search(wide_fit(8))
    assert not capsys.readouterr().err
    monkeypatch.setattr(bars, "QUIET_SECONDS", 0.0)
    assert_same(ic.search(wide_fit(8), progress=progress), quiet)
    assert ("1/4" in capsys.readouterr().err) == bool(progress)


def test_one_interrupt_stops_a_search():
    fit, press = wide_fit(31), threading.Timer(0.2, _thread.interrupt_main)
    # Python drops an interrupt that lands in the collector's callbacks, which hypothesis and
    # distributed install, or in the finalisers of an earlier test's cluster.
    gc.disable()
    try:
        with pytest.raises(KeyboardInterrupt):
            press.start()
            ic.search(fit, how="enumerate")
    finally:
        gc.enable()
