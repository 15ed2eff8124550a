import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.integrate import quad

import ppmle
from tests.models.regressions import design, fit, fitted, response, series

N = 200


def information(result):
    expected = result.with_cov("expected")
    assert expected.notes == result.notes, "it was simulated"
    return np.linalg.inv(expected.cov)


def test_probit_has_the_information_of_its_glm():
    family = sm.families.Binomial(sm.families.links.Probit())
    peer = sm.GLM(response("probit"), design(), family).fit(tol=1e-14)
    assert_allclose(fitted("probit").with_cov("expected").cov, peer.cov_params(), rtol=1e-6)


def test_poisson_with_identity_link_has_weights_one_over_the_mean():
    x = np.linspace(1, 1e6, N)
    with pm.Model():
        pm.Poisson("y", pm.HalfNormal("b") * x, observed=np.random.default_rng(0).poisson(2 * x))
        result = fit()
    assert_allclose(information(result), x.sum() / result.estimates.value[0], rtol=1e-9)


@pytest.mark.parametrize("shape", [0.2, 3.0, 5000.0])
def test_gamma_is_integrated_whatever_its_shape(shape):
    with pm.Model():
        y = np.random.default_rng(0).gamma(shape, 1e-3, N)
        pm.Gamma("y", pm.HalfNormal("a"), pm.HalfNormal("b"), observed=y)
        result = fit()
    a, b = result.estimates.value
    expected = N * np.array([[special.polygamma(1, a), -1 / b], [-1 / b, a / b**2]])
    assert_allclose(result.with_cov("expected").cov, np.linalg.inv(expected), rtol=1e-6)


def test_cauchy_has_information_one_half():
    with pm.Model():
        y = 1e4 + np.random.default_rng(0).standard_cauchy(N)
        pm.Cauchy("y", pm.Normal("m", 1e4), pm.HalfNormal("s"), observed=y)
        result = fit(starts=1)
    assert_allclose(
        information(result), N / 2 / result.estimates.value[1] ** 2 * np.eye(2), atol=1e-6
    )


def test_a_censored_exponential_has_the_information_of_its_expected_events():
    rng = np.random.default_rng(0)
    limit = rng.uniform(0.5, 4, N)
    with pm.Model():
        lifetime = pm.Exponential.dist(pm.HalfNormal("rate"))
        pm.Censored("y", lifetime, None, limit, observed=np.minimum(rng.exponential(2, N), limit))
        result = fit()
    [rate] = result.estimates.value
    assert_allclose(information(result), np.sum(1 - np.exp(-rate * limit)) / rate**2, rtol=1e-8)


def test_limits_that_only_the_censored_rows_have_are_refused():
    t = np.random.default_rng(0).exponential(2, N)
    with pm.Model():
        upper = np.where(np.arange(N) % 3, np.inf, t)
        pm.Censored("y", pm.Exponential.dist(pm.HalfNormal("rate")), None, upper, observed=t)
        with pytest.raises(ppmle.ModelError, match="limits only for the rows that were"):
            fit().with_cov("expected")


def test_a_truncated_normal_has_its_variance_as_information():
    with pm.Model():
        y = stats.truncnorm.rvs(-1, 2, size=N, random_state=0)
        pm.TruncatedNormal("y", pm.Normal("m"), 1, lower=-1, upper=2, observed=y)
        result = fit()
    [m] = result.estimates.value
    assert_allclose(information(result), N * stats.truncnorm.var(-1 - m, 2 - m), rtol=1e-8)


def test_a_negative_binomial_mean_is_orthogonal_to_its_dispersion():
    with pm.Model():
        y = np.random.default_rng(0).negative_binomial(1.5, 0.02, N)
        pm.NegativeBinomial("y", mu=pm.HalfNormal("m"), alpha=pm.HalfNormal("a"), observed=y)
        result = fit()
    m, a = result.estimates.value
    assert_allclose(information(result)[0], [N / (m + m**2 / a), 0], atol=1e-9)


def test_a_hurdle_has_a_point_mass_beside_its_density():
    rng = np.random.default_rng(0)
    with pm.Model():
        y = rng.binomial(1, 0.6, N) * rng.lognormal(size=N)
        pm.HurdleLogNormal("y", pm.Uniform("psi"), pm.Normal("m"), 1.0, observed=y)
        result = fit()
    psi = result.estimates.value[0]
    assert_allclose(information(result), N * np.diag([1 / psi / (1 - psi), psi]), atol=1e-6)


def test_a_mixture_weight_has_the_information_that_scipy_integrates():
    rng = np.random.default_rng(0)
    with pm.Model():
        w = pm.Uniform("w")
        y = rng.normal(3.0 * rng.binomial(1, 0.3, N))
        pm.NormalMixture("y", pm.math.stack([1 - w, w]), mu=[0, 3], sigma=1, observed=y)
        result = fit(starts=1)
    [w], f, g = result.estimates.value, stats.norm(0).pdf, stats.norm(3).pdf
    expected = quad(lambda t: (g(t) - f(t)) ** 2 / ((1 - w) * f(t) + w * g(t)), -12, 15)[0]
    assert_allclose(information(result), N * expected, rtol=1e-7)


def test_a_correlation_has_its_textbook_information():
    with pm.Model():
        r = pm.Uniform("r", -1, 1)
        y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 30)
        pm.MvNormal("y", np.zeros(2), np.eye(2) + r * (1 - np.eye(2)), observed=y)
        result = fit(starts=1)
    [r] = result.estimates.value
    assert_allclose(information(result), 30 * (1 + r**2) / (1 - r**2) ** 2, rtol=1e-8)


def test_a_multinomial_has_the_information_of_the_linkage_problem():
    with pm.Model():
        t = pm.Uniform("t")
        p = pm.math.stack([2 + t, 1 - t, 1 - t, t]) / 4
        pm.Multinomial("y", 197, p, observed=[125, 18, 20, 34])
        result = fit()
    [t] = result.estimates.value
    assert_allclose(information(result), 197 / 4 * (1 / (2 + t) + 2 / (1 - t) + 1 / t), rtol=1e-8)


def test_a_series_is_simulated_repeatably_and_says_so():
    result = series()
    first, second = (result.with_cov("expected", draws=60) for _ in range(2))
    assert "60 simulated data sets" in repr(first) and "Monte Carlo error" in repr(first)
    assert_allclose(first.cov, second.cov, rtol=0)
    assert_allclose(first.se["rho"][1], np.sqrt((1 - result.estimate["rho"][1] ** 2) / 59), 0.1)
