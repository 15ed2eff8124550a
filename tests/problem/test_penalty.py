import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import ppmle
from tests.models.regressions import design, fit, regression, response, series


def table_model():
    with pm.Model() as model:
        eta = pm.Normal("a") + pm.Normal("b") * np.array([0, 0, 1, 1])
        pm.Bernoulli("y", logit_p=eta, observed=[0, 1, 0, 1])
    return model


def test_firth_adds_a_half_to_each_cell_of_a_separated_table():
    result = fit(table_model(), weights=[3, 2, 0, 4], penalty="firth")
    a, b = np.log(2.5 / 3.5), np.log(4.5 / 0.5) - np.log(2.5 / 3.5)
    assert result.status == "converged"
    assert_allclose(result.estimates.value, [a, b], rtol=1e-7)
    assert_allclose(result.loglik, 3 * np.log(3.5 / 6) + 2 * np.log(2.5 / 6) + 4 * np.log(0.9))
    assert_allclose(result.se["b"] ** 2, 1 / 2.5 + 1 / 3.5 + 1 / 4.5 + 1 / 0.5, rtol=1e-6)
    assert "does not remove" not in repr(result)


def test_firth_profile_is_that_of_the_table_with_halves_added():
    penalised = fit(table_model(), weights=[3, 2, 0, 4], penalty="firth")
    padded = fit(table_model(), weights=[3.5, 2.5, 0.5, 4.5])
    expected = ppmle.confint(padded, ci_kind="profile")["b"]
    assert_allclose(ppmle.confint(penalised)["b"], expected, rtol=1e-5)


def test_firth_gives_a_finite_rate_where_nothing_was_counted():
    with pm.Model():
        pm.Poisson("y", pm.math.exp(pm.Normal("log_rate")), observed=np.zeros(8, int))
        assert_allclose(fit(penalty="firth").estimate["log_rate"], np.log(0.5 / 8), rtol=1e-7)


def test_firth_makes_an_exponential_rate_unbiased():
    y = np.array([0.5, 1.2, 3.1, 0.2, 2.0])
    with pm.Model():
        pm.Exponential("y", pm.HalfNormal("rate"), observed=y)
        assert_allclose(fit(penalty="firth").estimate["rate"], 4 / y.sum(), rtol=1e-7)


def test_firth_for_a_probit_maximises_the_penalised_likelihood_and_says_what_it_lacks():
    X, y = design()[:25], response("probit")[:25]

    def loss(beta):
        eta = X @ beta
        weights = np.exp(-(eta**2)) / (special.ndtr(eta) * special.ndtr(-eta))
        penalty = np.linalg.slogdet(X.T @ (X * weights[:, None]))[1] / 2
        return -special.log_ndtr((2 * y - 1) * eta).sum() - penalty

    result = fit(regression("probit", X, y), penalty="firth")
    assert_allclose(result.estimates.value, optimize.minimize(loss, np.zeros(3), tol=1e-9).x, 1e-5)
    assert "does not remove the first-order bias" in repr(result)


def test_firth_adds_a_half_to_each_category_of_a_multinomial_logit():
    with pm.Model():
        logits = pm.math.concatenate([[0.0], pm.Normal("a", shape=2)])
        pm.Categorical("y", logit_p=logits, observed=[0, 0, 0, 1, 1])
        assert_allclose(fit(penalty="firth").estimate["a"], np.log([2.5 / 3.5, 0.5 / 3.5]), 1e-6)


def test_firth_for_a_simplex_is_on_its_natural_scale():
    with pm.Model():
        pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=np.repeat([0, 1, 2], [5, 3, 2]))
        assert_allclose(fit(penalty="firth").estimate["p"], np.array([4.5, 2.5, 1.5]) / 8.5, 1e-5)


def test_firth_says_why_it_cannot_be_used():
    X = design() * [1, 1, 0] + design()[:, [1]] * [0, 0, 2.54]
    with pytest.raises(ppmle.ModelError, match="information about beta is singular"):
        fit(regression("logit", X), penalty="firth")
    with pytest.raises(ppmle.ModelError, match="needs the exact expected information"):
        fit(series().problem.graph.model, penalty="firth")
    with pytest.raises(ppmle.ModelError, match="no penalty 'ridge'"):
        fit(table_model(), penalty="ridge")
