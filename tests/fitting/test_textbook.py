"""Answers that are known in closed form."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from tests.support import agree, fit


def test_two_baskets_in_three_shots_give_two_thirds():
    with pm.Model():
        pm.Bernoulli("basket", pm.Beta("p", 5, 5), observed=[1, 1, 0])
        result = ppmle.fit()
    agree(result.estimate, rtol=1e-12, p=2 / 3)
    assert result.loglik == pytest.approx(np.log(4 / 27))
    assert (result.status, result.nobs, result.n_params, result.findings) == ("converged", 3, 1, ())


@pytest.mark.parametrize(("k", "n"), [(6, 9), (1, 1000), (499_999, 500_000)])
def test_k_in_n_gives_k_over_n_with_its_error_on_the_natural_scale(k, n):
    with pm.Model() as model:
        pm.Binomial("k", n, pm.Uniform("p", 0, 1), observed=k)
    result, p = fit(model), k / n
    agree(result.estimate, rtol=1e-10, p=p)
    agree(result.se, atol=0, p=np.sqrt(p * (1 - p) / n))
    assert result.loglik == pytest.approx(stats.binom.logpmf(k, n, p))


def test_normal_regression_is_least_squares_with_the_textbook_information():
    rng = np.random.default_rng(0)
    n, terms = 50, ["one", "age", "dose"]
    design = np.column_stack([np.ones(n), rng.normal(40, 10, n), rng.exponential(size=n)])
    y = design @ [1, 0.2, -3] + rng.normal(0, 2, n)
    with pm.Model(coords={"term": terms}) as model:
        mean = pm.Data("X", design) @ pm.Normal("beta", 0, 0.1, dims="term")
        pm.Normal("y", mean, pm.math.sqrt(pm.InverseGamma("variance", 3, 1)), observed=y)
    result = fit(model)

    beta, [rss], *_ = np.linalg.lstsq(design, y)
    variance = rss / n
    agree(result.estimate, rtol=1e-10, beta=beta, variance=variance)
    information = np.zeros((4, 4))
    information[:3, :3], information[3, 3] = design.T @ design / variance, n / (2 * variance**2)
    assert_allclose(np.linalg.inv(result.cov), information, rtol=1e-6, atol=1e-5)
    assert list(result.cov) == ["beta[one]", "beta[age]", "beta[dose]", "variance"]
    assert list(result.estimate["beta"].coords["term"]) == terms
    loglik = -n / 2 * (np.log(2 * np.pi * variance) + 1)
    assert_allclose([result.aic, result.bic], [8 - 2 * loglik, 4 * np.log(n) - 2 * loglik])


def test_a_deterministic_follows_by_the_delta_method():
    y = np.array([2.0, 9, 4, 1, 7])
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 2)
        pm.Deterministic("mean", 1 / rate)
        pm.Exponential("y", rate, observed=y)
    row = ppmle.summary(fit(model), "mean").loc["mean"]
    assert_allclose([row["mle"], row["se"]], [y.mean(), y.mean() / np.sqrt(5)])
