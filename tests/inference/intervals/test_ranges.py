import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from ppmle.fitting.quantities.selection import select

INF = np.inf
# Of a probability p, positive r and s, and a real m.
RANGES = [
    (lambda p, r, s, m: p / (1 - p), 0, INF),
    (lambda p, r, s, m: 1 - p, 0, 1),
    (lambda p, r, s, m: 100 * (1 - p) ** 5, 0, 100),
    (lambda p, r, s, m: pm.math.log(p), -INF, 0),
    (lambda p, r, s, m: np.log(2) / r, 0, INF),
    (lambda p, r, s, m: -1 / r, -INF, 0),
    (lambda p, r, s, m: pm.math.exp(-r * np.array([1.0, 2.0])), 0, 1),
    (lambda p, r, s, m: pm.math.sqrt(r**2 + m**2), 0, INF),
    (lambda p, r, s, m: r**2 / (r**2 + s**2), 0, 1),
    (lambda p, r, s, m: (r * np.array([1.0, 2.0])).sum(), 0, INF),
    (lambda p, r, s, m: pm.math.invprobit(m) * 2, 0, 2),
    (lambda p, r, s, m: r / (r + m), -INF, INF),
    (lambda p, r, s, m: r / (r + p - 1), -INF, INF),
    (lambda p, r, s, m: 1 / (p - 0.5), -INF, INF),
    (lambda p, r, s, m: r - s, -INF, INF),
    (lambda p, r, s, m: m**3 * r, -INF, INF),
    (lambda p, r, s, m: r * np.array([-1.0, 2.0]), -INF, INF),
]


@pytest.fixture(scope="module")
def fit():
    with pm.Model() as model:
        p, r, s, m = pm.Beta("p", 1, 1), pm.HalfNormal("r"), pm.HalfNormal("s"), pm.Normal("m")
        pm.Binomial("hits", 10, p, observed=1)
        pm.Exponential("waits", r, observed=[1.0, 2.0, 4.0])
        pm.Normal("y", m, s, observed=[0.3, 1.2, 2.9])
        for k, (function, *_) in enumerate(RANGES):
            pm.Deterministic(f"f{k}", function(p, r, s, m))
    return ppmle.fit(model)


@pytest.mark.parametrize("k", range(len(RANGES)))
def test_a_deterministic_has_the_range_that_the_supports_give_it(fit, k):
    (found,) = select(fit, f"f{k}")
    assert_allclose([found.lower[0], found.upper[0]], RANGES[k][1:], atol=1e-12)


def test_the_wald_interval_of_the_odds_is_formed_on_the_log_scale(fit):
    limits = np.exp(stats.norm.interval(0.95, np.log(1 / 9), np.sqrt(1 + 1 / 9)))
    assert_allclose(ppmle.confint(fit, ["f0"], ci_kind="wald")["f0"], limits, 1e-6)


def test_a_profile_interval_is_the_parameters_own_transformed(fit):
    found = ppmle.confint(fit, ["p", "f0", "f1"])
    p = found["p"].values
    assert_allclose([found["f0"], found["f1"]], [p / (1 - p), 1 - p[::-1]], 1e-4)


def test_a_variance_on_its_bound_has_no_standard_error_even_when_saved(tmp_path):
    with pm.Model() as model:
        tau, mu = pm.HalfNormal("tau"), pm.Normal("mu")
        pm.Deterministic("variance", tau**2)
        pm.Deterministic("constant", 0 * tau + 1)
        pm.Normal("y", mu, pm.math.sqrt(1 + tau**2), observed=[0.1, -0.2, 0.4])
    with pytest.warns(ppmle.FitWarning, match="boundary"):
        fit = ppmle.fit(model)
    ppmle.save(fit, tmp_path / "fit.nc")
    for one in (fit, ppmle.load(tmp_path / "fit.nc")):
        assert_allclose(ppmle.summary(one, ["variance", "constant"])["se"], [np.nan, 0])


def test_the_correlation_of_an_lkj_factor_has_fishers_interval():
    y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 8)
    with pm.Model() as model:
        chol, *_ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", pm.Normal("mu", shape=2), chol=chol, observed=y)
    fit = ppmle.fit(model)
    table = ppmle.summary(fit, ["L_corr", "L_stds"], ci_kind="wald")
    limits = np.tanh(stats.norm.interval(0.95, np.arctanh(np.corrcoef(y.T)[0, 1]), 8**-0.5))
    assert_allclose(table.loc["L_corr[0, 1]", ["wald95_lb", "wald95_ub"]], limits, 1e-5)
    assert np.isnan(table.loc["L_stds[0]", "p"])
