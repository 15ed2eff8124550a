"""r* against exact distributions and its closed forms, and where it gives way to the profile."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from tests.inference import models
from tests.inference.models import troubled
from tests.models import grouped

TIMES = np.array([0.4, 2.1, 0.9, 3.3, 1.2])


def waiting_times(y=TIMES):
    with pm.Model() as model:
        pm.Exponential("y", pm.HalfFlat("rate"), observed=y)
    return model


@pytest.fixture(scope="module")
def fit():
    return ppmle.fit(waiting_times())


@pytest.mark.parametrize("level", [0.01, 0.5, 0.99])
@pytest.mark.parametrize("unit", [1e-6, 1])
def test_a_rate_and_its_inverse_have_nearly_their_exact_interval(level, unit):
    """At the lowest level the whole interval lies below the estimate."""
    names = ["rate", {"mean": lambda rate: 1 / rate}]
    limits = ppmle.confint(ppmle.fit(waiting_times(TIMES * unit)), names, ci_prob=level)
    exact = stats.gamma.interval(level, 5, scale=1 / TIMES.sum() / unit)
    assert_allclose([limits["rate"], 1 / limits["mean"][::-1]], [exact, exact], 1e-3)
    assert (limits["rate"].method, limits.notes) == ("r*", "")


def test_it_is_smooth_through_the_estimate(fit):
    rates = (1 + np.array([-0.1, -0.023, -0.022, -1e-7, 0, 1e-4, 0.022, 0.023])) / TIMES.mean()
    roots = [ppmle.summary(fit, ci_kind="adjusted", null=rate)["z"].item() for rate in rates]
    assert_allclose(roots, stats.norm.isf(stats.gamma.cdf(rates * TIMES.sum(), 5)), atol=1.5e-3)


def test_a_logit_has_the_closed_form_of_an_exponential_family():
    X, y = models.regression_data(25)
    fit, full = ppmle.fit(models.regression(X, y > 1, "logit")), sm.Logit(y > 1, X).fit(disp=0)
    for limit in ppmle.confint(fit, "beta[dose]")["beta"].to_numpy().ravel():
        held = sm.Logit(y > 1, X[:, :2], offset=limit * X[:, 2]).fit(disp=0)
        r, dets = (
            np.sqrt(2 * (full.llf - held.llf)),
            [np.linalg.det(f.cov_params()) for f in (held, full)],
        )
        u = abs(full.params[2] - limit) * np.sqrt(dets[0] / dets[1])
        assert r + np.log(u / r) / r == pytest.approx(stats.norm.ppf(0.975), 1e-4)
        assert ppmle.lr_test(fit, {"beta[dose]": limit}).pvalue == pytest.approx(0.05, 1e-3)
    # The smaller fit shares no name with the larger, and scales its predictor differently.
    with pm.Model():
        pm.Bernoulli("y", logit_p=pm.Flat("a") + pm.Flat("c") * 3 * X[:, 1], observed=y > 1)
        between = ppmle.lr_test(fit, ppmle.fit())
    assert between.pvalue == pytest.approx(ppmle.lr_test(fit, {"beta[dose]": 0}).pvalue, 1e-4)


@pytest.mark.parametrize("centre", [0, 1e5])
def test_a_logit_of_many_coefficients_has_that_closed_form_too(centre):
    """The second column is a rare level, whose profile is skewed."""
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(600), np.arange(600) < 10, rng.normal(size=(600, 33))]
    y = rng.random(600) < stats.logistic.cdf(X @ rng.normal(0, 0.2, 35))
    with pm.Model():
        uncentred = X + centre * (np.arange(35) == 2)
        pm.Bernoulli("y", logit_p=uncentred @ pm.Flat("b", shape=35), observed=y)
        fit, full = ppmle.fit(), sm.Logit(y, X).fit(disp=0)
    for j in (1, 2, 3):
        for limit in ppmle.confint(fit, f"b[{j}]")["b"].to_numpy().ravel():
            held = sm.Logit(y, np.delete(X, j, 1), offset=limit * X[:, j]).fit(disp=0)
            r = np.sqrt(2 * (full.llf - held.llf))
            ratio = np.linalg.det(held.cov_params()) / np.linalg.det(full.cov_params())
            u = abs(full.params[j] - limit) * np.sqrt(ratio)
            assert r + np.log(u / r) / r == pytest.approx(stats.norm.ppf(0.975), abs=2e-3)


def test_a_ratio_of_rates_is_near_its_f_whether_or_not_a_constraint_ties_a_third():
    y, arm = np.append(TIMES, [0.3, 0.1, 0.8]), np.array([0] * 5 + [1, 2, 2])
    with pm.Model():
        pm.Exponential("y", pm.HalfFlat("rate", shape=3)[arm], observed=y)
        fit = ppmle.fit(constraints=lambda rate: np.log(rate[1] / rate[2]))
    limits = ppmle.confint(fit, {"ratio": lambda rate: rate[0] / rate[1]})["ratio"]
    assert_allclose(limits, np.array(stats.f.interval(0.95, 10, 6)) * 0.4 / TIMES.mean(), 5e-3)


@pytest.mark.parametrize("family", ["multinomial", "categorical"])
def test_a_share_is_near_its_mid_p_interval(family):
    with pm.Model():
        p = pm.Dirichlet("p", np.ones(3))
        if family == "multinomial":
            pm.Multinomial("y", 20, p, observed=[5, 12, 3])
        else:
            pm.Categorical("y", p, observed=np.repeat([0, 1, 2], [5, 12, 3]))
        limits = ppmle.confint(ppmle.fit(), "p[0]")["p"].to_numpy().ravel()
    mid_p = stats.binom.sf(5, 20, limits) + stats.binom.pmf(5, 20, limits) / 2
    assert_allclose(mid_p, [0.025, 0.975], atol=4e-3)


def test_observed_rows_stand_in_for_expectations():
    with pm.Model():
        rate = pm.HalfFlat("rate")
        pm.Potential("y", pm.math.log(rate) - rate * TIMES)
        limits = ppmle.confint(ppmle.fit(likelihood=["y"]))["rate"]
    assert_allclose(limits, stats.gamma.interval(0.95, 5, scale=1 / TIMES.sum()), 1e-3)


def test_few_groups_of_large_counts_get_nearly_the_t_of_their_logarithms():
    logs = 9 + grouped.EFFECT[:7] / 2
    with pm.Model():
        effect = pm.Normal("u", pm.Flat("mu"), pm.HalfFlat("tau"), shape=7)
        pm.Poisson(
            "y", pm.math.exp(effect)[:, None], observed=np.exp(logs).round()[:, None] + [-9, 9]
        )
        limits = ppmle.confint(ppmle.fit(), "mu")["mu"]
    exact = stats.ttest_1samp(logs, 0).confidence_interval()
    assert_allclose(np.diff(limits), np.diff(exact), 0.02)


def test_the_corrected_ratio_of_equal_rates_has_the_closed_form_of_an_exponential_family():
    means = np.array([1.0, 2, 7])
    with pm.Model():
        pm.Exponential("y", pm.HalfFlat("rate", shape=(3, 1)), observed=np.outer(means, TIMES))
        test = ppmle.lr_test(ppmle.fit(), lambda rate: rate[1:, 0] - rate[0, 0])
    ratios = means / means.mean()
    w = -10 * np.log(ratios).sum()
    gamma = ((ratios - 1) ** 2).sum() / ((ratios - 1) ** 2 / ratios).sum() / ratios.prod()
    expected = w, stats.chi2.sf(w * (1 - np.log(gamma) / w) ** 2, 2)
    assert_allclose([test.statistic, test.pvalue], expected, 1e-5)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (models.separated, "separation"),
        (lambda: models.cells([3, 0, 2]), "on an edge"),
        (lambda: models.regression(np.ones((5, 1)), TIMES, "laplace"), "kink"),
        (lambda: waiting_times(TIMES.repeat(20)), "so many rows"),
    ],
)
def test_elsewhere_it_is_the_profile_and_says_why(build, reason):
    fit = troubled(build())
    name = fit.layout.names[-1]
    limits = ppmle.confint(fit, name)
    assert_allclose(limits[name], ppmle.confint(fit, name, ci_kind="profile")[name])
    assert limits[name].method == "profile" and reason in limits.notes
