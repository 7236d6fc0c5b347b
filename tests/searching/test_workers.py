"""The answer does not depend on the workers."""

import _thread
import gc
import threading

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from distributed import Client, LocalCluster, SchedulerPlugin

import statsmodels_ic as ic
from statsmodels_ic.report import progress as bars
from statsmodels_ic.searching import tree

from .plain import simulate

DATA = simulate(100)


def wide_fit(terms):
    rng = np.random.default_rng(terms)
    exog = rng.normal(size=(200, terms))
    return sm.OLS(exog[:, 0] / 3 + rng.normal(size=200), sm.add_constant(exog)).fit()


def assert_same(first, second):
    pd.testing.assert_series_equal(first.inclusion, second.inclusion, rtol=1e-12)
    pd.testing.assert_frame_equal(first.table, second.table, rtol=1e-12)


def test_processes_give_the_answer_of_one(monkeypatch):
    monkeypatch.setattr(tree, "TASK_MODELS", 1 << 10)

    def bend(values):  # the workers cannot import it
        return values**3

    many = "binary ~ x + z + u + v + a + b + c + d + f + h + g + w + positive"
    for fit, options in (
        (wide_fit(13), {"criterion": "bic_laplace"}),
        (wide_fit(13), {"how": "sample", "draws": 20_000}),
        (smf.probit(many, DATA).fit(disp=0), {}),
        (smf.ols("y ~ x + bend(z) + u + f", DATA).fit(), {"prior": ic.priors.Normal(0, sd=3)}),
    ):
        alone = ic.search(fit, top=5, **options)
        assert_same(alone, ic.search(fit, n_jobs=2, top=5, **options))


class Saboteur(SchedulerPlugin):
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


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_answer(monkeypatch):
    monkeypatch.setattr(tree, "TASK_MODELS", 1 << 15)
    fit = wide_fit(20)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, processes=True
    )
    with cluster, Client(cluster) as client:
        before = set(client.nthreads())
        cluster.scheduler.add_plugin(saboteur := Saboteur())
        saboteur.start(cluster.scheduler)
        with joblib.parallel_config(backend="dask"):
            result = ic.search(fit, n_jobs=-1)
        assert len(before - set(client.nthreads())) == 1
    assert saboteur.finished >= 32
    assert_same(result, ic.search(fit))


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
