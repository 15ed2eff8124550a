import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from tests.inference import models
from tests.inference.models import SAMPLE


def test_two_baskets_in_three_shots_have_likelihood_0_128_at_0_8():
    with pm.Model():
        pm.Bernoulli("y", pm.Uniform("p"), observed=[1, 1, 0])
        assert_allclose(ppmle.likelihood_at({"p": 0.8}).likelihood, 0.128)
        assert ppmle.loglik(values={"p": 1}) == -np.inf
        assert np.isnan(ppmle.score(values={"p": 1})["p"])


def test_the_derivatives_of_a_logit_match_statsmodels_without_a_fit():
    X, y = models.regression_data()
    model, expected = models.regression(X, y > 1, "logit"), sm.Logit(y > 1, X)
    beta = np.array([0.3, -1, 2])
    assert_allclose(ppmle.loglik(model, {"beta": beta}), expected.loglike(beta))
    assert_allclose(ppmle.score(model, {"beta": beta}), expected.score(beta))
    assert_allclose(ppmle.scores(model, {"beta": beta}), expected.score_obs(beta))
    information = ppmle.information(model, {"beta": beta})
    assert_allclose(information, -expected.hessian(beta))
    assert list(information) == ["beta[one]", "beta[age]", "beta[dose]"]


def test_a_fit_lends_the_values_that_are_left_out():
    at = ppmle.likelihood_at(ppmle.fit(models.normal()), {"mu": 0})
    assert_allclose(at.pointwise, stats.norm.logpdf(SAMPLE, 0, SAMPLE.std()))
    assert "mu = 0" in repr(at)


def test_a_penalty_is_no_part_of_the_likelihood():
    fit = ppmle.fit(models.separated(), penalty="firth")
    assert_allclose(ppmle.loglik(fit, {"a": 0, "b": 0}), 7 * np.log(0.5))


def test_a_simplex_has_its_derivatives_within_its_plane():
    counts, p = np.array([12, 5, 3]), np.array([0.2, 0.3, 0.5])
    at, plane = ppmle.likelihood_at(models.cells(counts), {"p": p}), np.eye(3) - 1 / 3
    assert_allclose(at.score, plane @ (counts / p))
    assert_allclose(at.information, plane @ np.diag(counts / p**2) @ plane)


def test_a_bound_that_is_a_parameter_leaves_the_natural_derivatives_alone():
    with pm.Model() as model:
        a = pm.HalfNormal("a")
        pm.Normal("y", pm.math.stack([a, pm.Uniform("b", 0, a)]), observed=[5.0, 1.0])
    at = ppmle.likelihood_at(model, {"a": 3, "b": 2})
    assert_allclose(at.score, [2, -1])
    assert_allclose(at.information, np.eye(2), atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": {"mu": 0}}, "value for sigma"),
        ({"values": {"mu": 0, "sigma": -1}}, "outside"),
        ({"values": {"mu": 0, "sd": 1}}, "no parameter 'sd'"),
        ({"values": [0, 1]}, "dict"),
        ({"wieghts": 1}, "'weights'"),
    ],
)
def test_bad_values_are_named(arguments, message):
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.loglik(models.normal(), **arguments)
