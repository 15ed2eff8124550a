"""What only large data bring into play: blocks, threads, tables, samples, Numba and limits."""

import pickle
import threading
import time
import tracemalloc
from operator import add

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, special, stats
from threadpoolctl import threadpool_info, threadpool_limits

import ppmle
from ppmle.graph.evaluation import kernels, loops
from ppmle.graph.special import by_table
from ppmle.optimize.local.quadratic import large_factor
from ppmle.problem.build import build_problem
from ppmle.problem.options import Options
from ppmle.threads import cut, fold

RNG = np.random.default_rng(0)
N = 70_000
X = np.column_stack([np.ones(N), RNG.normal(size=(N, 3))])
ETA = X @ [0.3, 0.5, -0.2, 0.1]
SUCCESS = (RNG.logistic(ETA) > 0).astype(int)
COUNTS = RNG.negative_binomial(2, 2 / (2 + np.exp(ETA)))


def logit(design=X, y=SUCCESS):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Normal("b", shape=design.shape[1]), observed=y)
    return model


def negative_binomial():
    with pm.Model() as model:
        mean = pm.math.exp(X @ pm.Normal("b", shape=4))
        pm.NegativeBinomial("y", mu=mean, alpha=pm.HalfNormal("alpha"), observed=COUNTS)
    return model


def assert_like(fit, peer):
    assert_allclose(fit.estimate["b"], peer.params[: fit.estimate["b"].size], atol=1e-8)
    assert_allclose(fit.se["b"], peer.bse[: fit.se["b"].size], rtol=1e-7)


def test_a_start_from_a_sample_ends_where_statsmodels_does():
    fit = ppmle.fit(logit())
    assert len(fit.path) == 2
    assert_like(fit, sm.Logit(SUCCESS, X).fit(disp=False))


def test_a_sample_honours_weights():
    weights = RNG.integers(3, size=N)
    rows = np.repeat(np.arange(N), weights)
    assert_like(ppmle.fit(logit(), weights=weights), sm.Logit(SUCCESS[rows], X[rows]).fit(disp=0))


@pytest.mark.parametrize("n_marked", [4, 30, 100])
def test_a_rare_dummy_that_a_sample_misses_or_separates_is_still_estimated(n_marked):
    marked = np.concatenate([np.flatnonzero(SUCCESS)[1:n_marked], np.flatnonzero(1 - SUCCESS)[:1]])
    design = np.column_stack([X, np.isin(np.arange(N), marked)])
    assert_like(ppmle.fit(logit(design)), sm.Logit(SUCCESS, design).fit(disp=False))


def test_separation_is_found_among_many_rows():
    design = np.column_stack([X, SUCCESS * (np.arange(N) % 50 == 0)])
    with pytest.warns(ppmle.FitWarning, match="separation"):
        assert ppmle.fit(logit(design)).estimate["b"][-1] == np.inf


def test_special_functions_by_table_give_scipys_density():
    x = np.array([0.3, 0.5, -0.2, 0.1, 2.5])
    expected = stats.nbinom.logpmf(COUNTS, 2.5, 2.5 / (2.5 + np.exp(ETA)))
    assert_allclose(
        build_problem(negative_binomial()).likelihood.pointwise(x), expected, rtol=1e-11
    )


@pytest.mark.parametrize("odd", [3.0, 0.5, -1.0, 1e9, np.inf, np.nan])
def test_a_table_serves_only_small_counts(odd):
    values = np.append(COUNTS, odd)
    assert_array_equal(by_table(special.gammaln, values), special.gammaln(values))


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_choice_without_branches_is_numpys(share):
    condition, odd = RNG.random(N) < share, RNG.choice([np.nan, -np.inf, -0.0, 2.5], N)
    for a, b in [(odd, ETA), (np.array(-np.inf), odd), (odd[::-1], 1.0), (X.T, odd), (COUNTS, 0)]:
        assert_array_equal(kernels.choose(condition, a, b), np.where(condition, a, b), strict=True)


def test_a_censored_row_far_in_the_tail_keeps_its_likelihood():
    with pm.Model() as model:
        lifetime = pm.Weibull.dist(pm.HalfNormal("k"), pm.HalfNormal("scale"))
        pm.Censored("y", lifetime, lower=None, upper=np.array([50.0, 9.0]), observed=[50.0, 1.0])
    expected = [stats.weibull_min.logsf(50, 2), stats.weibull_min.logpdf(1, 2)]
    assert_allclose(build_problem(model).likelihood.pointwise(np.array([2.0, 1.0])), expected)


def test_the_number_of_threads_changes_no_digit():
    likelihood, x = build_problem(negative_binomial()).likelihood, np.array([0.2, 0.4, 0, 0, 1.5])
    with threadpool_limits(1):
        alone = likelihood.expand(x)
    with threadpool_limits(3):
        for found, expected in zip(likelihood.expand(x), alone, strict=True):
            assert_array_equal(found, expected)


@pytest.mark.parametrize("is_caller", [True, False])
def test_an_interrupt_in_any_thread_stops_the_blocks_and_leaves_no_threads(is_caller):
    done = []

    def work(rows):
        if (threading.current_thread() is threading.main_thread()) == is_caller:
            raise KeyboardInterrupt
        time.sleep(0.01)
        done.append(rows)
        return 0

    with threadpool_limits(2):
        before = threadpool_info()
        with pytest.raises(KeyboardInterrupt):
            fold(work, add, cut(1000, 1))
        assert threadpool_info() == before
    assert len(done) < 100
    assert not any(thread.name.startswith("ppmle") for thread in threading.enumerate())


def test_the_numba_backend_changes_no_digit_of_a_model_without_a_scan():
    x = np.array([0.2, 0.4, 0, 0])
    expected = build_problem(logit()).likelihood.expand(x)
    for a, b in zip(
        build_problem(logit(), Options(backend="numba")).likelihood.expand(x), expected, strict=True
    ):
        assert_array_equal(a, b)


@pytest.mark.parametrize(("length", "is_compiled"), [(50, False), (3000, True)])
def test_only_a_long_recurrence_is_compiled(length, is_compiled, monkeypatch):
    y, made, compile_ = ETA[:length], [], loops._compile
    monkeypatch.setattr(loops, "_compile", lambda n: made.append(compile_(n)) or made[-1])
    with pm.Model() as model:
        level = pytensor.scan(
            lambda new, old, share: old + share * (new - old),
            sequences=[y[:-1]],
            outputs_info=[np.float64(0)],
            non_sequences=[pm.Beta("share", 1, 1)],
            return_updates=False,
        )
        pm.Normal("y", level, 1, observed=y[1:])
    likelihood = build_problem(model).likelihood
    expected = stats.norm.logpdf(y[1:], signal.lfilter([0.3], [1, -0.7], y[:-1])).sum()
    assert likelihood.value(np.array([0.3])) == pytest.approx(expected, rel=1e-12)
    assert bool(made) == is_compiled
    assert pickle.loads(cloudpickle.dumps(likelihood)).size == 1


def test_too_many_parameters_are_refused_before_any_matrix_is_made():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("shop", shape=100_000)), observed=np.ones(100_000))
    tracemalloc.start()
    try:
        with pytest.raises(ppmle.ModelError, match=r"100,000 of them in shop.*limit is 15,000"):
            ppmle.fit(model)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("n_linked", [0, 3, 60])
def test_a_matrix_with_a_diagonal_block_is_solved_and_inverted_like_any_other(n_linked):
    rng = np.random.default_rng(n_linked)
    design = np.arange(300)[:, None] % 60 == np.arange(60 - n_linked)
    design = rng.permutation(np.hstack([design, rng.normal(size=(300, n_linked))]), axis=1)
    matrix, right = design.T @ design, rng.normal(size=60)
    factor = large_factor(matrix)
    assert factor.lone.sum() == max(60 - n_linked, 1)
    assert_allclose(factor.solve(right), np.linalg.solve(matrix, right))
    root = factor.inverse_factor()
    assert_allclose(root @ root.T, np.linalg.inv(matrix), atol=1e-12)
    repeated = np.hstack([design, design[:, :2].sum(axis=1, keepdims=True)])
    assert large_factor(repeated.T @ repeated) is None


def test_hundreds_of_indexed_effects_have_the_errors_of_their_dummy_columns():
    group, x, y = np.arange(9000) % 450, X[:9000, 1], COUNTS[:9000]
    with pm.Model():
        eta = pm.Normal("b", shape=1) * x + pm.Normal("effect", shape=450)[group]
        pm.Poisson("y", pm.math.exp(eta), observed=y)
        fit = ppmle.fit()
    peer = sm.Poisson(y, np.column_stack([x, np.eye(450)[group]])).fit(disp=False)
    assert_like(fit, peer)
    assert_allclose(fit.se["effect"], peer.bse[1:], rtol=1e-7)


def test_a_sum_over_columns_is_fitted_without_copies_of_the_design():
    design = np.random.default_rng(1).normal(size=(N, 64))
    with pm.Model() as model:
        eta = (pm.Normal("b", shape=64) * design).sum(axis=-1)
        pm.Bernoulli("y", logit_p=eta, observed=SUCCESS)
    tracemalloc.start()
    try:
        fit = ppmle.fit(model)
        assert tracemalloc.get_traced_memory()[1] < design.nbytes
    finally:
        tracemalloc.stop()
    assert_like(fit, sm.Logit(SUCCESS, design).fit(disp=False))


@pytest.mark.parametrize("is_matrix", [False, True])
def test_columns_that_lie_apart_are_fitted_where_they_lie(is_matrix):
    design = np.asfortranarray(np.random.default_rng(1).normal(size=(N, 40)))
    with pm.Model() as model:
        b = pm.Normal("b", shape=40)
        eta = design @ b if is_matrix else sum(b[j] * design[:, j] for j in range(40))
        pm.Bernoulli("y", logit_p=eta, observed=SUCCESS)
    tracemalloc.start()
    try:
        fit = ppmle.fit(model)
        # The fit keeps one copy of any array that is this small.
        assert tracemalloc.get_traced_memory()[0] < 1.5 * design.nbytes
    finally:
        tracemalloc.stop()
    assert_like(fit, sm.Logit(SUCCESS, design).fit(disp=False))


def test_a_softplus_and_a_sigmoid_that_share_their_exponential_keep_all_digits():
    x = np.append(np.linspace(-700, 700, 5001), [-np.inf, np.inf, 0.0])
    tail = kernels.exponential_tail(x)
    assert_allclose(kernels.softplus_from_tail(x, tail), np.logaddexp(0, x), rtol=1e-15)
    assert_allclose(kernels.sigmoid_from_tail(x, tail), special.expit(x), rtol=1e-15)
