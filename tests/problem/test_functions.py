import math

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import ppmle
from tests.inference import models
from tests.inference.models import SAMPLE, troubled


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
@pytest.mark.parametrize(
    "function",
    [
        lambda mu, sigma: np.log(mu / sigma),
        lambda mu, sigma: math.log(mu) - math.log(sigma),
        lambda mu, sigma: pm.math.log(mu / sigma),
        lambda values: math.log(values["mu"] / values["sigma"]),
        lambda **values: np.log(values["mu"] / values["sigma"]) if values["mu"] > 0 else 0.0,
    ],
)
def test_the_delta_method_has_its_closed_form_in_any_units_and_any_dialect(unit, function):
    found = ppmle.delta_method(ppmle.fit(models.normal(unit * SAMPLE)), {"f": function})
    ratio = SAMPLE.mean() / SAMPLE.std()
    assert_allclose(found.estimate["f"], np.log(ratio))
    assert_allclose(found.se["f"], np.sqrt((ratio**-2 + 0.5) / SAMPLE.size), 1e-7)


@pytest.mark.parametrize(
    ("data", "function", "slope"),
    [
        (1e-5, lambda a: 1 / float(a), 1e10),
        (1e-5, lambda a: math.sqrt(a), 0.5 / 1e-5**0.5),
        (1e9, lambda a: math.exp(a - 1e9), 1),
        (0.0, lambda a: math.sin(1000 * a), 1000),
        (0.0, lambda a: math.cos(a), 0),
        (1.0, lambda a: 1e7 + float(a), 1),
    ],
)
def test_differences_follow_a_function_that_is_sharper_than_the_likelihood(data, function, slope):
    found = ppmle.delta_method(ppmle.fit(models.two_means(data, 0)), {"f": function})
    assert_allclose(found.se["f"], slope, 1e-6, 1e-9)


def test_several_functions_have_a_joint_covariance():
    fit = ppmle.fit(models.two_means(1, 2))
    found = ppmle.delta_method(fit, ["gap", {"pair": lambda a, b, gap: [a + b, a * gap]}])
    slopes = np.array([[1, -1], [1, 1], [0, -1]])
    assert list(found.cov) == ["gap", "pair[0]", "pair[1]"]
    assert_allclose(found.cov, slopes @ slopes.T, atol=1e-9)


def test_the_mapping_reaches_names_that_python_cannot_spell():
    with pm.Model("sub") as model:
        pm.Normal("y", pm.Normal("1|g"), observed=[2.0])
    found = ppmle.delta_method(ppmle.fit(model), {"f": lambda p: p["sub::1|g"] ** 2})
    assert_allclose([found.estimate["f"], found.se["f"]], [4, 4])


def test_a_mapping_may_share_its_name_with_a_parameter():
    found = ppmle.delta_method(ppmle.fit(models.cells([6, 3, 1])), {"f": lambda p: p["p[0]"] * 2})
    assert_allclose(found.estimate["f"], 1.2)


def test_a_function_of_what_diverges_diverges_and_the_rest_stands():
    functions = {"odds": lambda b: math.exp(b), "twice": lambda a: 2 * float(a)}
    found = ppmle.delta_method(troubled(models.separated()), functions)
    assert_allclose(found.estimate.to_dataarray(), [np.inf, 0], atol=1e-6)
    assert_allclose(found.se.to_dataarray(), [np.nan, 2], 1e-6)


def test_what_a_constraint_holds_has_no_error_and_no_test():
    fit = ppmle.fit(models.two_means(1, 2), constraints=lambda a, b: a / b - 0.3)
    row = ppmle.summary(fit, {"f": lambda a, b: a - 0.3 * b}).iloc[0]
    assert row["se"] == 0
    assert np.isnan(row["p"])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda sigam: sigam**2, "Did you mean 'sigma'"),
        (lambda mu, sd: mu / sd, "no parameter 'sd'"),
        (lambda mu: "text", "must return numbers"),
        (lambda mu: None, "must return numbers"),
        (lambda mu: mu[3], "IndexError"),
    ],
)
def test_bad_functions_are_named(function, message):
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.delta_method(ppmle.fit(models.normal()), function)
