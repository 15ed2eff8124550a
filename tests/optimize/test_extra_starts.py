"""The extra starts reach the highest maximum, whatever the number of rows."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppmle
from tests.support import matches_optimum

pytestmark = pytest.mark.filterwarnings("ignore::ppmle.FitWarning")


def peak(x, y):
    with pm.Model() as model:
        bump = pm.math.exp(-((x - pm.Normal("centre", 2)) ** 2))
        pm.Normal("y", pm.Normal("height", 1) * bump, pm.HalfNormal("sigma"), observed=y)
    return model


def two_peaks(size):
    """Sorted rows with a low peak at the start of the search, and a high one beyond it."""
    rng = np.random.default_rng(4)
    x = np.sort(rng.uniform(0, 8, size))
    return x, rng.normal(np.exp(-((x - 2) ** 2)) + 3 * np.exp(-((x - 5.5) ** 2)), 0.5)


def test_repeated_or_weighted_rows_have_the_same_maximum():
    x, y = two_peaks(200)
    once = ppmle.fit(peak(x, y))
    assert float(once.estimate["centre"]) == pytest.approx(5.5, abs=0.1)
    repeated = ppmle.fit(peak(np.repeat(x, 2000), np.repeat(y, 2000)))
    weighted = ppmle.fit(peak(x, y), weights=np.full(200, 2000))
    assert [repeated.loglik, weighted.loglik] == pytest.approx([2000 * once.loglik] * 2)


def test_many_sorted_rows_get_the_higher_peak():
    model = peak(*two_peaks(400_000))
    assert float(ppmle.fit(model, starts=1).estimate["centre"]) < 3
    assert float(ppmle.fit(model).estimate["centre"]) == pytest.approx(5.5, abs=0.01)


def test_a_heavy_tail_settles_on_the_larger_cluster_of_many_rows():
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(0, 0.3, 240_000), rng.normal(9, 0.3, 360_000))
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("centre"), 0.5, observed=y)
    assert float(ppmle.fit(model).estimate["centre"]) == pytest.approx(9, abs=0.1)


@pytest.mark.parametrize("size", [1, 500])
def test_a_heavy_tail_finds_a_cluster_far_from_the_median(size):
    y = np.random.default_rng(0).normal(
        np.repeat([-7, 0.5, 12], size * np.array([40, 40, 52])), 0.1
    )
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("centre"), 0.1, observed=y)
    assert float(ppmle.fit(model).estimate["centre"]) == pytest.approx(12, abs=0.1)


def test_a_mixed_model_with_a_nonlinear_mean_gets_the_higher_peak():
    (x, y), group = two_peaks(6000), np.arange(6000) % 12
    with pm.Model() as model:
        bump = pm.Normal("height", 1) * pm.math.exp(-((x - pm.Normal("centre", 2)) ** 2))
        level = pm.Normal("level", pm.Normal("mu"), pm.HalfNormal("tau"), shape=12)
        pm.Normal("y", bump + level[group], pm.HalfNormal("sigma"), observed=y + group % 3 / 5)
    assert float(ppmle.fit(model).estimate["centre"]) == pytest.approx(5.5, abs=0.1)


def test_rows_that_only_fit_alike_are_not_merged():
    with pm.Model() as model:
        pm.Uniform("y", pm.Normal("low"), pm.Normal("high", 1), observed=[2, 2.5, 4, 7])
    assert ppmle.fit(model, starts=4).loglik == pytest.approx(-4 * np.log(5))


def wave(period):
    rng = np.random.default_rng(1)
    t = np.sort(rng.uniform(0, 30, 45))
    return t, np.sin(2 * np.pi * t / period + 2) + 0.3 * rng.normal(size=45)


@pytest.mark.parametrize("guess", [1.1, 3.3, 9.0])
def test_the_period_of_a_wave_is_found_from_a_poor_guess(guess):
    t, y = wave(2.5)
    with pm.Model() as model:
        angle = 2 * np.pi * t / pm.LogNormal("period", np.log(guess), 0.1)
        mean = pm.Normal("a") * pm.math.sin(angle) + pm.Normal("b") * pm.math.cos(angle)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)

    def loglik(period, a, b, sigma):
        angle = 2 * np.pi * t / period
        return stats.norm.logpdf(y, a * np.sin(angle) + b * np.cos(angle), sigma).sum()

    matches_optimum(ppmle.fit(model), loglik, [2.5, -0.4, 0.9, 0.3], rtol=1e-4)


@pytest.mark.parametrize("guess", [1.6, 5.3, 10.0])
def test_the_period_of_a_kernel_is_found_from_a_poor_guess(guess):
    t, y = wave(4)
    with pm.Model() as model:
        period = pm.LogNormal("period", np.log(guess), 0.1)
        kernel = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Periodic(1, period, ls=1)
        gp = pm.gp.Marginal(cov_func=kernel)
        gp.marginal_likelihood("y", t[:, None], y, sigma=pm.HalfNormal("sigma"), jitter=0)

    def loglik(period, eta, sigma):
        cov = eta**2 * np.exp(-(np.sin(np.pi * (t[:, None] - t) / period) ** 2) / 2)
        return stats.multivariate_normal.logpdf(y, cov=cov + sigma**2 * np.eye(t.size))

    matches_optimum(ppmle.fit(model), loglik, [4, 1, 0.3], rtol=1e-4)
