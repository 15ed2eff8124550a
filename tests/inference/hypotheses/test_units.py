import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import ppmle

RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(60, 2)), np.arange(60) % 10
Y = 1 + X @ [0.4, 0.2] + RNG.normal(size=60) + RNG.normal(0, 0.6, 10)[GROUP]

pytestmark = pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])


def regression(unit, *, has_b=True, has_groups=False, **options):
    with pm.Model():
        mean = pm.Normal("a", 0, unit) + pm.Normal("c", 0, unit) * X[:, 1]
        if has_b:
            mean += pm.Normal("b", 0, unit) * X[:, 0]
        if has_groups:
            mean += pm.Normal("u", 0, pm.HalfNormal("tau", unit), shape=10)[GROUP]
        pm.Normal("y", mean, pm.HalfNormal("sigma", unit), observed=Y * unit)
        return ppmle.fit(**options)


def test_a_large_fixed_value_is_not_infinity(unit):
    result = ppmle.lr_test(regression(unit), regression(unit, fixed={"sigma": unit}))
    variance = sm.OLS(Y, sm.add_constant(X)).fit().ssr / Y.size
    assert_allclose(result.statistic, Y.size * (variance - 1 - np.log(variance)))
    residuals = stats.chi2(Y.size - 3)
    tail = min(residuals.cdf(Y.size * variance), residuals.sf(Y.size * variance))
    assert_allclose(result.pvalue, 2 * tail, 1e-6)


def test_a_variance_and_a_slope_have_their_mixture(unit):
    result = ppmle.lr_test(regression(unit, has_groups=True), regression(unit, has_b=False))
    assert result.mixture == {1: 0.5, 2: 0.5}


def test_a_constraint_is_met_or_broken_whatever_the_units(unit):
    tied = regression(unit, constraints=ppmle.Equal(lambda b, c: b - 3 * c))
    assert ppmle.lr_test(tied, regression(unit, fixed={"b": 0, "c": 0})).mixture == {1: 1.0}
    with pytest.raises(ppmle.ModelError, match="not nested"):
        ppmle.lr_test(tied, regression(unit, fixed={"a": 2 * unit, "c": 0}))
    ppmle.simulation_study(tied, {"b": unit, "c": 0.33333333 * unit}, 2, random_seed=0)
    with pytest.raises(ppmle.ModelError, match="contradicts"):
        ppmle.simulation_study(tied, {"b": unit, "c": 0}, 2)


def test_a_bound_that_only_the_prior_sets_is_named(unit):
    with pm.Model(), pytest.warns(ppmle.FitWarning, match="only its HalfNormal prior sets"):
        pm.Normal("y", pm.HalfNormal("mu", unit), unit, observed=-Y * unit)
        ppmle.fit()
