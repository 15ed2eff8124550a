"""The value that a row of the summary is tested at, and that its p-value suits its interval."""

import math

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ppmle
from tests.inference import models

NAN = np.nan
# The log odds ratio of 12 in 40 against 21 in 40, and Woolf's standard error.
LOG_OR, SE = np.log(21 * 28 / (19 * 12)), np.sqrt(1 / 12 + 1 / 28 + 1 / 21 + 1 / 19)


@pytest.fixture(scope="module")
def fit():
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Deterministic("OR", pm.math.exp(b))
        pm.Binomial("ill", 40, logit_p=a + b * np.arange(2), observed=[12, 21])
        pm.Poisson("counts", pm.HalfNormal("rate", shape=2), observed=[30, 45])
        pm.Binomial("hits", 50, pm.Uniform("p", shape=2), observed=[10, 18])
    return ppmle.fit(model)


@pytest.mark.parametrize(
    "quantity",
    [
        "OR",
        {"f": lambda b: np.exp(b)},
        {"f": lambda b: math.exp(b)},
        {"f": lambda a, b: np.exp(a + b) / np.exp(a)},
        {"f": lambda b: [b, np.e**b]},
    ],
)
def test_an_odds_ratio_is_tested_at_one_on_the_log_scale_however_it_is_written(fit, quantity):
    row = ppmle.summary(fit, quantity).iloc[-1]
    limits = np.exp(stats.norm.interval(0.95, LOG_OR, SE))
    assert_allclose(row.iloc[2:], [*limits, LOG_OR / SE, 2 * stats.norm.sf(LOG_OR / SE), 1], 1e-6)


@pytest.mark.parametrize(
    ("function", "null"),
    [
        (lambda rate: rate[1] / rate[0], 1),
        (lambda p: p[1] / p[0], 1),
        (lambda p: p[1] / (1 - p[1]), 1),
        (lambda a, b: special.expit(a + b) / special.expit(a), 1),
        (lambda b: 100 * (np.exp(b) - 1), 0),
        (lambda b: b + 1e6, 0),
        (lambda rate: rate[1] - rate[0], 0),
        (lambda a, b: -a / b, 0),
        (lambda a: stats.norm.cdf(a), NAN),
        (lambda b: np.cosh(b), NAN),
        (lambda b: abs(float(b)), NAN),
        (lambda p: p[0] + p[1], NAN),
        (lambda rate: np.log(2) / rate[0], NAN),
        (lambda rate: rate[0] ** 2, NAN),
    ],
)
def test_the_default_null_is_one_that_the_quantity_can_cross(fit, function, null):
    row = ppmle.summary(fit, {"f": function}).iloc[0]
    assert_allclose(row["null"], null)
    assert np.isnan(row["p"]) == np.isnan(null)


@pytest.mark.parametrize("ci_kind", ["wald", "profile"])
def test_a_test_of_an_intervals_limit_is_just_significant(fit, ci_kind):
    names = ["b", "OR", "rate", "p[1]"]
    limits = ppmle.summary(fit, names, ci_kind=ci_kind).iloc[:, 2]
    table = ppmle.summary(fit, names, ci_kind=ci_kind, null=limits.to_dict())
    assert_allclose(table[["z", "p"]], [[stats.norm.ppf(0.975), 0.05]] * 5, 1e-3)


def test_the_p_value_beside_a_profile_interval_is_the_likelihood_ratios(fit):
    table = [[12, 28], [21, 19]]
    expected = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").pvalue
    assert_allclose(ppmle.summary(fit, ["b", "OR"], ci_kind="profile")["p"], expected, 1e-5)


def test_an_infinite_odds_ratio_is_still_tested_at_one():
    with pm.Model() as model:
        eta = pm.Normal("a") + pm.Normal("b") * np.arange(2)
        pm.Binomial("ill", 12, logit_p=eta, observed=[0, 5])
    table = ppmle.summary(models.troubled(model), {"OR": lambda b: np.exp(b)}, ci_kind="profile")
    gain = stats.binom.logpmf([0, 5], 12, [[0, 5 / 12], [5 / 24] * 2]).sum(axis=1) @ [2, -2]
    assert_allclose(table.loc["OR", ["p", "null"]], [stats.chi2.sf(gain, 1), 1], 1e-4)


def test_a_null_that_leaves_another_parameter_meaningless_has_no_likelihood_ratio():
    x = np.linspace(-1, 1, 8)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", initval=1) * (x - pm.Normal("c")), 1, observed=models.SAMPLE)
    assert np.isnan(ppmle.summary(ppmle.fit(model), "b", ci_kind="profile").loc["b", "p"])


def test_a_label_overrides_its_variable_and_the_export_shows_the_null(fit):
    null = {"rate[1]": 50, "rate": 25}
    assert list(ppmle.summary(fit, ["rate", "b"], null=null)["null"]) == [25, 50, 0]
    lines = ppmle.export_table(fit, var_names="rate", null=null).splitlines()
    column = [cell.strip() for cell in lines[0].split("|")].index("Null")
    assert [line.split("|")[column].strip() for line in lines[2:4]] == ["25", "50"]


def test_a_null_on_the_edge_of_the_range_gets_a_reason_and_no_p_value(fit):
    with pytest.warns(ppmle.FitWarning, match="no p-value for OR"):
        assert np.isnan(ppmle.summary(fit, "OR", null={"OR": 0}).loc["OR", "p"])


@pytest.mark.parametrize("null", [{"c": 1}, {"b": "one"}, {"b": NAN}, [1], {"rate": [1, 2, 3]}])
def test_a_bad_null_is_refused(fit, null):
    with pytest.raises(ppmle.ModelError, match="null"):
        ppmle.summary(fit, null=null)
