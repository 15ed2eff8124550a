"""A variance with two maxima gets the higher one. The expected values come from a grid."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import ppmle
from ppmle.problem.build import build_problem

pytestmark = pytest.mark.filterwarnings("ignore::ppmle.FitWarning")

# One precise study among several that disagree: the maximum at zero is the higher.
AT_ZERO = np.array([0.1, -0.1, 0.9, 1.2, 1.25]), np.array([0.02, 0.7, 0.8, 1.0, 0.45])
# Precise studies that agree, and vague ones that do not: the maximum inside is the higher.
INSIDE = np.array([0.0, 0.01, 90.0, -70.0, 120.0]), np.array([1.0, 1.0, 15.0, 14.0, 20.0])
SPELLINGS = {
    "sd": lambda: pm.HalfNormal("tau"),
    "variance": lambda: pm.math.sqrt(pm.HalfNormal("variance")),
    "log": lambda: pm.math.exp(pm.Normal("log_tau")),
    "precision": lambda: pm.Gamma("precision", 1, 1) ** -0.5,
}


def studies(y, se, spelling="sd", integrated=False):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu"), SPELLINGS[spelling]()
        if integrated:
            pm.Normal("y", mu, pm.math.sqrt(se**2 + tau**2), observed=y)
        else:
            pm.Normal("y", pm.Normal("theta", mu, tau, shape=y.size), se, observed=y)
    return model


def profile(y, se, mu=None, reml=False):
    """The log-likelihood on a grid of tau that begins at zero."""
    tau = np.append(0, np.geomspace(se.min() / 100, 10 * np.ptp(y), 6000))[:, None]
    weights = 1 / (se**2 + tau**2)
    mean = np.average(y + 0 * tau, 1, weights, keepdims=True) if mu is None else mu
    values = stats.norm.logpdf(y, mean, weights**-0.5).sum(axis=1)
    return values + reml * np.log(2 * np.pi / weights.sum(axis=1)) / 2


@pytest.mark.parametrize("integrated", [False, True])
@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("data", "unit"), [(AT_ZERO, 1), (AT_ZERO, 1e-4), (INSIDE, 1e3)])
def test_the_higher_maximum_wins_in_any_spelling_and_unit(data, unit, spelling, integrated):
    y, se = data[0] * unit, data[1] * unit
    values = profile(y, se)
    assert values[0] > values[1]
    assert (np.diff(values) > 0).any()
    fit = ppmle.fit(studies(y, se, spelling, integrated))
    assert fit.loglik == pytest.approx(values.max(), abs=1e-4)
    assert (fit.status == "converged") == (data is INSIDE)


def test_reml_gets_the_higher_maximum():
    fit = ppmle.fit(studies(*INSIDE), reml=True)
    assert fit.loglik == pytest.approx(profile(*INSIDE, reml=True).max(), abs=1e-4)


@pytest.mark.parametrize("data", [AT_ZERO, INSIDE])
def test_repeated_studies_have_the_same_maximum(data):
    fit = ppmle.fit(studies(*np.tile(data, 300)))
    assert fit.loglik / 300 == pytest.approx(profile(*data).max(), abs=1e-4)


def test_each_of_two_variances_gets_its_higher_maximum():
    (y, se), kind = np.hstack([AT_ZERO, INSIDE]), np.repeat([0, 1], 5)
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", shape=2), pm.HalfNormal("tau", shape=2)
        pm.Normal("y", mu[kind] + tau[kind] * pm.Normal("z", shape=10), se, observed=y)
    expected = profile(*AT_ZERO).max() + profile(*INSIDE).max()
    assert ppmle.fit(model).loglik == pytest.approx(expected, abs=1e-4)


def test_the_lower_maximum_is_listed():
    maxima = ppmle.fit(studies(*AT_ZERO)).maxima
    assert maxima["tau"][0] == 0
    assert maxima["tau"][1] > 0.1


def test_tests_and_intervals_follow_the_higher_maximum():
    fit, top = ppmle.fit(studies(*AT_ZERO)), profile(*AT_ZERO).max()

    def deviance(mu):
        return 2 * (top - profile(*AT_ZERO, mu=mu).max())

    assert ppmle.lr_test(fit, {"mu": 0.3}).statistic == pytest.approx(deviance(0.3), abs=1e-3)
    upper = optimize.brentq(lambda mu: deviance(mu) - stats.chi2.ppf(0.99, 1), 0.5, 3)
    limits = ppmle.confint(fit, ["mu"], ci_prob=0.99, ci_kind="profile")["mu"]
    assert float(limits[1]) == pytest.approx(upper, abs=1e-3)


def test_a_narrow_maximum_of_a_variance_is_not_taken_for_a_spike():
    y, se = np.array([-0.22, -1.6, 14.6]), np.array([0.08, 2.6, 4.7])
    fit = ppmle.fit(studies(y, se), fixed={"mu": 0.05})
    assert fit.loglik == pytest.approx(profile(y, se, mu=0.05).max(), abs=1e-4)


def test_each_of_a_dozen_variances_gets_its_higher_maximum():
    y, se = np.tile(np.stack([AT_ZERO, INSIDE], axis=1), (6, 1))
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", shape=(12, 1)), pm.HalfNormal("tau", shape=(12, 1))
        pm.Normal("y", mu, pm.math.sqrt(se**2 + tau**2), observed=y)
    expected = 6 * (profile(*AT_ZERO).max() + profile(*INSIDE).max())
    assert ppmle.fit(model).loglik == pytest.approx(expected, abs=1e-3)


def test_loadings_are_not_taken_for_variances():
    rng, kind = np.random.default_rng(0), np.arange(40)[:, None] % 2
    with pm.Model() as model:
        ability = pm.LogNormal("loading", shape=5) * pm.Normal("ability", shape=(40, 1))
        other = pm.HalfNormal("sd", shape=2)[kind] * pm.Normal("z", shape=(40, 1))
        pm.Bernoulli("y", logit_p=ability + other, observed=rng.integers(2, size=(40, 5)))
        pm.Normal("score", pm.Normal("slope") * other, 1, observed=rng.normal(size=(40, 1)))
    assert [variance.name for variance in build_problem(model).variances] == ["sd"]
