"""A random slope on the calendar year, against plain quadrature of the centred model."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.polynomial.hermite_e import hermegauss
from scipy import optimize, special
from statsmodels.tools.numdiff import approx_fprime

import ppmle
from ppmle.problem.latent.decorrelation import Factor

GROUP, TIME = np.repeat(np.arange(15), 6), np.tile(np.arange(6) - 2.5, 15)

pytestmark = pytest.mark.filterwarnings("ignore::ppmle.FitWarning")


def outcomes(seed):
    rng = np.random.default_rng(seed)
    intercepts, _ = rng.normal(size=(2, 15))
    return rng.binomial(1, special.expit(0.15 * TIME + 0.8 * intercepts[GROUP]))


def fitted(y):
    year = 2015 + TIME
    with pm.Model() as model:
        b = pm.Normal("b", 0, 5, shape=2)
        chol, _, _ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
        v = b + pm.MvNormal("v", np.zeros(2), chol=chol, shape=(15, 2))
        pm.Bernoulli("y", logit_p=v[GROUP, 0] + v[GROUP, 1] * year, observed=y)
    return ppmle.fit(model)


def centred_maximum(y):
    nodes, weights = hermegauss(25)
    first, second = (each.reshape(-1, 1) for each in np.meshgrid(nodes, nodes))
    weights = np.outer(weights, weights).ravel() / (2 * np.pi)

    def loss(p):
        eta = p[0] + p[2] * first + (p[1] + p[3] * first + p[4] * second) * TIME
        groups = special.log_expit((2 * y - 1) * eta).reshape(-1, 15, 6).sum(axis=2)
        return -np.log(weights @ np.exp(groups)).sum()

    return optimize.minimize(loss, [0, 0, 1, 0, 0.3])


@pytest.mark.parametrize(("seed", "status"), [(11, "converged"), (17, "boundary")])
def test_an_uncentred_year_does_not_hide_the_error_of_laplace(seed, status):
    fit, expected = fitted(y := outcomes(seed)), centred_maximum(y)
    assert fit.status == status
    assert fit.loglik == pytest.approx(-expected.fun, abs=5e-3)
    assert fit.solution.point[1] == pytest.approx(expected.x[1], abs=1e-3)


def test_a_covariance_of_zero_leaves_the_plain_logit():
    fit = fitted(y := outcomes(0))
    plain = sm.Logit(y, sm.add_constant(2015 + TIME)).fit(disp=False)
    assert fit.status == "boundary"
    assert not fit.solution.point[2:].any()
    np.testing.assert_allclose(fit.solution.point[:2], plain.params, rtol=1e-5)
    np.testing.assert_allclose(fit.solution.se[:2], plain.bse, rtol=1e-4)


def test_the_factor_is_choleskys_and_has_its_derivative():
    whitening, cells = np.array([[1, -20, 3], [0, 2, 1], [0, 0, 0.5]]), np.tril_indices(3)

    def cholesky(packed):
        inner = np.zeros((3, 3))
        inner[cells] = packed
        return np.linalg.cholesky(whitening @ inner @ inner.T @ whitening.T)[cells]

    factor, z = Factor(slice(0, 6), whitening), np.array([0.7, 0.4, 1.1, -0.3, 0.2, 0.9])
    np.testing.assert_allclose(factor.entries(z), cholesky(z))
    np.testing.assert_allclose(factor.coordinates(cholesky(z)), z)
    expected = approx_fprime(z, cholesky, centered=True)
    np.testing.assert_allclose(factor.jacobian(z), expected, atol=1e-6)
