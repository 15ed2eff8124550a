"""The extra starts reach the highest maximum, whatever the number of rows."""

from itertools import islice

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


def test_a_small_component_of_ordinary_width_is_no_spike():
    rng = np.random.default_rng(24)
    label = rng.choice(3, 200, p=[0.55, 0.35, 0.1])
    y = np.array([0, 3, 7])[label] + rng.normal(size=400)[200:] * np.array([1, 0.7, 1.5])[label]
    with pm.Model() as model:
        at, ordered = np.linspace(-1, 6, 4), pm.distributions.transforms.ordered
        weights = pm.Dirichlet("w", np.ones(4))
        mu = pm.Normal("mu", at, 5, transform=ordered, initval=at)
        pm.NormalMixture("y", weights, mu=mu, sigma=pm.HalfNormal("sigma"), observed=y)
    w, means, sigma = np.array([0.53, 0.43, 0.03, 0.01]), np.array([0, 2.9, 7.2, 8.8]), 0.8
    for _ in range(500):  # The EM algorithm.
        joint = w * stats.norm.pdf(y[:, None], means, sigma)
        shares = joint / joint.sum(axis=1, keepdims=True)
        w, means = shares.mean(axis=0), y @ shares / shares.sum(axis=0)
        sigma = np.sqrt((shares * (y[:, None] - means) ** 2).sum() / y.size)
    assert ppmle.fit(model).loglik == pytest.approx(np.log(joint.sum(axis=1)).sum(), abs=1e-6)


def test_components_that_are_declared_one_by_one_are_redrawn_among_themselves():
    with pm.Model() as model:
        parts = [pm.MvNormal.dist(pm.Normal(name, shape=2), np.eye(2)) for name in "ab"]
        y = np.random.default_rng(0).normal(size=(40, 2)) + np.repeat([[0, 90], [5, 99]], 20, 0)
        pm.Mixture("y", [0.5, 0.5], parts, observed=y)
    objective, centre = ppmle.fit(model, starts=1).problem.objective, np.array([0, 90, 5, 99.0])
    suggested = objective.mixture_starts(objective.box, centre, np.random.default_rng(0))
    starts = np.reshape(list(islice(suggested, 20)), (40, 2))
    assert (np.abs(starts - [2.5, 94.5]) < [5, 9]).all()
    assert (starts.std(axis=0) > 1).all()


def test_a_kernel_that_nears_its_limit_from_below_still_has_its_inner_maximum():
    rng = np.random.default_rng(23)
    t = np.sort(rng.uniform(0, 10, 60))
    y = 2 * np.sin(t / 2) + 0.5 * np.sin(4 * t) + 0.3 * rng.normal(size=60)
    with pm.Model() as model:
        eta, ell, alpha = pm.HalfNormal("eta", 2), pm.Gamma("ell", 2, 0.5), pm.Gamma("alpha", 2, 1)
        gp = pm.gp.Marginal(cov_func=eta**2 * pm.gp.cov.RatQuad(1, alpha=alpha, ls=ell))
        gp.marginal_likelihood("y", t[:, None], y, sigma=pm.HalfNormal("sigma"), jitter=0)

    def loglik(eta, ell, alpha, sigma):
        cov = eta**2 * (1 + (t[:, None] - t) ** 2 / (2 * alpha * ell**2)) ** -alpha
        return stats.multivariate_normal.logpdf(y, cov=cov + sigma**2 * np.eye(t.size))

    matches_optimum(ppmle.fit(model), loglik, [1.3, 0.7, 0.75, 0.3], rtol=1e-3)
