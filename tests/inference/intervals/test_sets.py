"""Confidence sets in several pieces, and profiles of likelihoods that are level."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from tests.inference import models
from tests.inference.models import CUT, troubled

INF = np.inf


def gapped(fit, var_names=None):
    with pytest.warns(ppmle.FitWarning, match="has a gap"):
        return ppmle.confint(fit, var_names).to_dataarray().squeeze()


@pytest.fixture(scope="module")
def weak():
    return ppmle.fit(models.two_means(6.0, 1.0))


@pytest.mark.parametrize(
    ("function", "limits"),
    [
        (lambda a, b: a / b, [-INF, INF]),
        (lambda b: 1 / b, [-INF, INF]),
        (lambda a, b: a / (2.9 - b), [-INF, INF]),
        (lambda a, b: np.exp(a / b / 10), [0, INF]),
    ],
)
def test_a_ratio_whose_denominator_may_be_zero_has_both_tails(weak, function, limits):
    assert_allclose(gapped(weak, {"f": function}), limits)


def test_a_ratio_whose_denominator_is_just_clear_of_zero_has_fiellers_limits(weak):
    a, b, q = 6.0, 2.0, 2 * CUT
    limits = ppmle.confint(weak, {"f": lambda a, b: a / (b + 1)})["f"]
    assert_allclose(limits, np.sort(np.roots([b**2 - q, -2 * a * b, a**2 - q])), 1e-3)


def test_the_profile_of_a_reciprocal_goes_on_past_its_pole(weak):
    found = ppmle.profile(weak, {"f": lambda b: 1 / b}, values=[-2, -1])
    assert_allclose(found["deviance"], [1.5**2, 2**2], 1e-6)


@pytest.mark.parametrize("form", [lambda b, x: b * x, lambda b, x: x / b])
def test_a_parameter_that_is_a_ratio_has_both_tails(form):
    x = np.linspace(-1, 1, 8)
    with pm.Model() as model:
        mean = form(pm.Normal("b", initval=1), x - pm.Normal("root", initval=-3))
        pm.Normal("y", mean, 1, observed=3 + 0.6 * x)
    assert_allclose(gapped(ppmle.fit(model), "root"), [-INF, INF])


@pytest.mark.parametrize("y", [[-7.0, -6.5, 6.0, 7.2], [-9.0, 9.0]])
def test_an_interval_covers_a_second_maximum(y):
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("m", initval=2), 1, observed=y)
    fit, grid = troubled(model), np.linspace(-15, 15, 300_001)
    loglik = stats.cauchy.logpdf(np.c_[y], grid).sum(axis=0)
    inside = grid[loglik > loglik.max() - CUT][[0, -1]]
    assert_allclose(gapped(fit), inside, atol=1e-3)
    assert_allclose(gapped(fit, {"f": lambda m: m**3}), inside**3, 1e-3)


def test_a_profile_follows_whichever_maximum_is_higher():
    y, z = np.array([-7.0, -6.5, 6.0, 7.2]), 0.3
    with pm.Model() as model:
        m, c = pm.Normal("m"), pm.Normal("c")
        pm.Cauchy("y", m, 1, observed=y)
        pm.Normal("z", c - m / 10, 1, observed=z)
    fit, grid = troubled(model), np.linspace(-15, 15, 300_001)
    loglik = stats.cauchy.logpdf(np.c_[y], grid).sum(axis=0) + stats.norm.logpdf(z, 2.5 - grid / 10)
    assert_allclose(ppmle.profile(fit, "c", values=[2.5])["loglik"], loglik.max(), 1e-6)
    assert_allclose(ppmle.lr_test(fit, {"c": 2.5}).statistic, 2 * (fit.loglik - loglik.max()), 1e-5)


def test_counts_that_are_all_zero_rule_out_no_coefficient_of_a_negative_binomial():
    x = np.array([-1.0, 0.2, 0.5, 1.5, 2.0])
    with pm.Model() as model:
        mu = pm.math.exp(pm.Normal("a") + pm.Normal("b") * x)
        pm.NegativeBinomial("y", mu=mu, alpha=pm.HalfNormal("alpha"), observed=np.zeros(5, int))
    assert_allclose(ppmle.confint(troubled(model), ["a", "b"]).to_dataarray(), [[-INF, INF]] * 2)


def test_a_mixture_keeps_its_labels_and_has_no_p_value_from_swapping_them():
    y = np.r_[stats.norm.ppf(np.arange(1, 13) / 13), 6 + stats.norm.ppf(np.arange(1, 13) / 13)]
    with pm.Model() as model:
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("m", shape=2, initval=[1, 5]), 1, observed=y)
    with pytest.warns(ppmle.FitWarning, match="labels swapped"):
        row = ppmle.summary(troubled(model), "m[1]", ci_kind="profile").iloc[0]
    assert_allclose(row.iloc[2:4], stats.norm.interval(0.95, 6, 12**-0.5), 1e-3)
    assert np.isnan(row["p"])


def test_a_profile_under_separation_does_not_depend_on_where_the_search_began():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("b")), observed=np.zeros(5, int))
        pm.Normal("z", pm.Normal("m"), 1, observed=1.0)
    fit = troubled(model, initvals={"b": -60, "m": 1})
    limits = ppmle.confint(fit, {"f": lambda b: [b, np.exp(b), np.exp(-b)]})["f"]
    assert_allclose(limits, [[-INF, np.log(CUT / 5)], [0, CUT / 5], [5 / CUT, INF]], 1e-4)


@pytest.mark.parametrize("function", [lambda a, b: a / b, lambda b: 1 / b])
def test_a_gap_far_narrower_than_the_standard_error_is_noticed(function):
    assert_allclose(gapped(ppmle.fit(models.two_means(6.0, 0.05)), {"f": function}), [-INF, INF])
