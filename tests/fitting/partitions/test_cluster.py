"""Work on a cluster of two worker processes, which these tests start on this machine."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import ppmle
from ppmle.fitting.partitions.collection import Collection
from tests.fitting.partitions import models
from tests.fitting.partitions.models import assert_same_fit, mixture, normal, poisson, table

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

ROWS = table()


@pytest.fixture(scope="module")
def client():
    cloudpickle.register_pickle_by_value(models)
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def fit():
    return ppmle.fit(poisson(ROWS))


def test_a_fit_on_the_cluster_has_the_errors_profiles_and_tests_of_one_in_memory(client, fit):
    with client.as_current():
        found = ppmle.fit_partitions(poisson, dd.from_pandas(ROWS, npartitions=4))
    assert found.problem.likelihood.partitions.client is client
    assert_same_fit(found, fit)
    assert_same_fit(found.with_cov("sandwich"), fit.with_cov("sandwich"))
    clustered = fit.with_cov("cluster", groups=ROWS["firm"])
    assert_same_fit(found.with_cov("cluster", groups="firm"), clustered)
    limits = [ppmle.confint(one, "a")["a"] for one in (found, fit)]
    np.testing.assert_allclose(*limits, rtol=0, atol=1e-8)
    a, b = (ppmle.lr_test(one, {"beta[z]": 0}).statistic for one in (found, fit))
    assert a == pytest.approx(b, abs=1e-8)


def test_replicates_are_the_same_on_the_cluster(client, fit):
    def results(workers):
        options = {"random_seed": 1, "workers": workers}
        return [
            ppmle.bootstrap(fit, 12, **options).values,
            ppmle.bootstrap(fit, 12, kind="parametric", **options).values,
            ppmle.simulation_study(
                fit, draws=8, statistics=lambda one: {"aic": one.aic}, **options
            ).statistics,
            ppmle.lr_test(fit, {"beta[z]": -0.5}, bootstrap=19, **options).pvalue,
            ppmle.information_matrix_test(fit, bootstrap=19, **options).pvalue,
        ]

    for there, here in zip(results(client), results(None), strict=True):
        np.testing.assert_allclose(there, here, rtol=1e-12)


def test_profiles_are_the_same_on_the_cluster(client, fit):
    names = ["a", "ratio", {"sum": lambda a, beta: a + beta[0]}]
    there, here = (ppmle.confint(fit, names, workers=w).to_dataframe() for w in (client, None))
    pd.testing.assert_frame_equal(there, here, rtol=1e-12)
    there, here = (ppmle.profile(fit, points=4, workers=w) for w in (client, None))
    pd.testing.assert_frame_equal(there, here, rtol=1e-12)


def test_a_multistart_finds_the_same_maxima_on_the_cluster(client):
    there, here = (ppmle.fit(mixture(ROWS), starts=9, workers=w) for w in (client, None))
    assert len(here.maxima) > 1
    pd.testing.assert_frame_equal(there.maxima, here.maxima, rtol=1e-10)


def test_random_effects_can_be_sent_to_the_cluster(client):
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Flat("a"), pm.HalfNormal("tau"), shape=40)
        pm.Poisson("y", pm.math.exp(effect[pd.factorize(ROWS["firm"])[0]]), observed=ROWS["count"])
    fit = ppmle.fit(model, quadrature=1)
    there, here = (
        ppmle.bootstrap(fit, 4, kind="parametric", random_seed=0, workers=w) for w in (client, None)
    )
    np.testing.assert_allclose(there.values, here.values, rtol=1e-8)


def test_a_long_chain_of_operations_can_be_sent_to_the_cluster(client):
    with pm.Model() as model:
        mean = b = pm.Flat("b")
        for k in range(300):
            mean = mean + b * np.cos(k * np.arange(20))
        pm.Normal("y", mean, 1.0, observed=ROWS["y"][:20])
    fit = ppmle.fit(model)
    wald = ppmle.confint(fit, ci_kind="wald")["b"]
    np.testing.assert_allclose(ppmle.confint(fit, workers=client)["b"], wald, rtol=1e-6)


def test_a_higher_maximum_found_on_a_worker_is_handed_over(client):
    with pm.Model() as model:
        pm.Cauchy("y", pm.Flat("mu"), 1.0, observed=[-2.2, -2.0, 2.0, 2.1, 2.0])
    local = ppmle.fit(model, initvals={"mu": -2.0}, starts=1)
    with pytest.raises(ppmle.HigherMaximumError) as caught:
        ppmle.profile(local, values=[2.0], workers=client)
    assert caught.value.fit.estimate["mu"] > 1


def test_a_fit_outlives_its_client_but_cannot_compute(client, fit):
    with distributed.Client(client.cluster, set_as_default=False) as brief:
        found = ppmle.fit_partitions(poisson, dd.from_pandas(ROWS, npartitions=2), workers=brief)
    pd.testing.assert_frame_equal(ppmle.summary(found), ppmle.summary(fit), rtol=1e-6)
    with pytest.raises(ppmle.ModelError, match="has been closed"):
        ppmle.confint(found)


def kill_the_worker_of(client, future):
    [address, *_] = client.who_has([future])[future.key]
    pid = client.run(os.getpid, workers=[address])[address]
    psutil.Process(pid).kill()
    return pid


def test_losing_a_worker_in_the_middle_changes_nothing(client, fit, monkeypatch):
    calls, lost, plain = [], [], Collection.map

    def map_and_lose(held, function):
        calls.append(function)
        if len(calls) == 12:
            lost.append(kill_the_worker_of(client, held.items[0]))
        return plain(held, function)

    monkeypatch.setattr(Collection, "map", map_and_lose)
    found = ppmle.fit_partitions(poisson, dd.from_pandas(ROWS, npartitions=4), workers=client)
    assert len(calls) > 12
    assert not psutil.pid_exists(lost[0])
    assert_same_fit(found.with_cov("sandwich"), fit.with_cov("sandwich"))


SCRIPT = """
    import signal, sys, time
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.modules["dask"] = sys.modules["distributed"] = None
    import numpy as np, ppmle
    from tests.fitting.partitions.models import normal, table

    print("started", flush=True)
    fit = ppmle.fit(normal(table(50)))
    here, there = (ppmle.bootstrap(fit, 6, random_seed=0, workers=w).values for w in (1, 2))
    print(np.array_equal(here, there), flush=True)

    def endless(one):
        print("working", flush=True)
        time.sleep(600)

    try:
        ppmle.simulation_study(fit, draws=4, statistics=endless, workers=2)
    except KeyboardInterrupt:
        print("stopped", flush=True)
    sys.stdin.read()
"""


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_local_processes_need_no_dask_or_main_guard_and_end_on_ctrl_c(tmp_path):
    (script := tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script], env=env, **pipes) as process:
        lines = (line.strip() for line in process.stdout)
        assert [next(lines) for _ in range(2)] == ["started", "True"]
        assert "working" in next(lines)
        children = psutil.Process(process.pid).children()
        workers = [child for child in children if "LokyProcess" in " ".join(child.cmdline())]
        process.send_signal(signal.SIGINT)
        assert "stopped" in lines
        assert len(workers) == 2
        assert not any(worker.is_running() for worker in workers)


@pytest.mark.parametrize("workers", [0, -1, 2.5, True, "all"])
def test_an_unusable_number_of_workers_is_refused(workers):
    with pytest.raises(ppmle.ModelError, match="workers must be"):
        ppmle.fit(normal(ROWS), workers=workers)
