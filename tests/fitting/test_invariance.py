"""Every diagnosis is the same in other units, from another origin and with repeated rows.

Each model takes one of the changes that apply to it. For all of them, set PPMLE_WIDE_GRID=1.
"""

import os
from functools import cache

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

from tests.models import irregular as data
from tests.models.irregular import CASES, Change
from tests.support import finding, fit

IS_WIDE = bool(os.environ.get("PPMLE_WIDE_GRID"))
CHANGES = [
    {"y_unit": 1e-6},
    {"x_unit": 1e6},
    {"copies": 50},
    {"y_unit": 1e6},
    {"x_origin": 2e3},
    {"x_unit": 1e-6},
    {"y_origin": 1e4},
]
# These take seconds each, and others of the same diagnosis do not.
SLOW = {
    "asymmetric_laplace",
    "asymmetric_laplace_to_exponential",
    "collinear_mixed_counts",
    "hurdle_to_logarithmic",
    "counts_whose_groups_do_not_differ",
    "constant_data",
    "decay_to_a_line",
    "gamma_to_normal",
    "hurdle_regression_to_logarithmic",
    "lognormal_to_normal",
    "mixed_counts",
    "one_row_in_each_group",
    "skew_normal_to_half_normal",
    "truncated_normal_to_exponential",
    "truncated_to_logarithmic",
    "weibull_at_the_smallest_value",
}


def grid():
    for k, (name, case) in enumerate(CASES.items()):
        changes = [change for change in CHANGES if set(change) <= case.allows]
        if not IS_WIDE:
            changes = [] if name in SLOW else [changes[k % len(changes)]]
        for change in changes:
            yield pytest.param(name, Change(**change), id=f"{name}-{change}")


@cache
def diagnosed(name, change):
    """The fit, once its status, its finding and the fate of each estimate have been checked."""
    case = CASES[name]
    result = fit(case.model(change), case.status)
    if case.kind:
        finding(result, case.kind)
    for variable, fate in case.fates.items():
        estimate = result.estimate[variable].values
        assert_array_equal(np.where(np.isfinite(estimate), estimate != 0, estimate), fate, variable)
    return result


@pytest.mark.parametrize(("name", "change"), grid())
def test_a_diagnosis_survives_a_change_of_the_data(name, change):
    plain, changed = diagnosed(name, Change()), diagnosed(name, change)
    jacobian = (plain.nobs or plain.problem.n_rows) * np.log(change.y_unit)
    assert changed.loglik / change.copies + jacobian == pytest.approx(plain.loglik, abs=2e-5)
    if not change.x_origin:
        assert_array_equal(np.isnan(changed.estimates.se), np.isnan(plain.estimates.se))


def normal_loglik(residuals):
    return stats.norm.logpdf(residuals, scale=np.sqrt(np.mean(residuals**2))).sum()


def exponential_loglik(y):
    return stats.expon.logpdf(y, scale=np.mean(y)).sum()


def logarithmic_loglik(y):
    def loss(p):
        return -stats.logser.logpmf(y, p).sum()

    return -optimize.minimize_scalar(loss, bounds=(0.1, 0.999), options={"xatol": 1e-10}).fun


LEFT_SKEWED = -stats.gamma.ppf(data.EVEN, 30)
SLOPE = data.CONVEX @ data.DOSE / (data.DOSE @ data.DOSE)
LIMITS = {
    "hurdle_to_logarithmic": logarithmic_loglik(data.LONG_TAILED) + np.log(0.2**9 * 0.8**36),
    "beta_binomial_to_all_or_none": 3 * np.log(3 / 8) + 5 * np.log(5 / 8),
    "shifted_pareto_to_exponential": exponential_loglik(data.EVEN),
    "lognormal_to_normal": normal_loglik(LEFT_SKEWED - LEFT_SKEWED.mean()),
    "saturation_to_a_line": normal_loglik(data.CONVEX - SLOPE * data.DOSE),
    "asymmetric_laplace_to_exponential": exponential_loglik(data.SKEWED - 1),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_joint_limit_has_the_likelihood_of_the_limiting_model(name):
    assert_allclose(diagnosed(name, Change()).loglik, LIMITS[name], rtol=0, atol=1e-6)


def test_large_groups_in_small_units_are_no_spike():
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(5), 80), rng.normal(size=400)
    y = 1e-3 * (x + rng.normal(size=5)[group] + rng.normal(size=400))
    with pm.Model() as model:
        effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=5)[group]
        mean = (pm.Normal("b") - pm.Normal("c")) * x + effects
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=y)
    assert finding(fit(model, "unidentified"), "collinearity").parameters == ("b", "c")
