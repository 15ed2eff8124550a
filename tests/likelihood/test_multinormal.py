"""A multivariate normal's closed forms agree with differences of PyMC's density as SciPy has it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import ppmle
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.likelihood.protocol import Derivatives
from ppmle.model.reader import read_model
from tests.support import finding, fit

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(160, 2)), rng.normal(size=(160, 3))


def process(size):
    with pm.Model() as model:
        kernel = pm.gp.cov.Matern32(2, pm.HalfNormal("ell", shape=2))
        gp = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(pm.Normal("c")), cov_func=kernel)
        gp.marginal_likelihood("y", X[:size] + 1e6, Y[:size, 0], pm.HalfNormal("s"), jitter=0)

    def rows(x):
        r = np.sqrt(3 * (cdist(X[:size], X[:size], "sqeuclidean", w=x[:2] ** -2) + 1e-12))
        cov = (1 + r) * np.exp(-r) + x[3] ** 2 * np.eye(size)
        return np.atleast_1d(stats.multivariate_normal.logpdf(Y[:size, 0] - x[2], cov=cov))

    return model, rows


def shared_parameter(size):
    """One parameter is in both a nonlinear mean and the covariance."""
    with pm.Model() as model:
        a, w = pm.Normal("a"), pm.Normal("w", shape=3)
        cov = pt.outer(w, w) + pt.diag(pt.exp(a * np.arange(3)))
        pm.MvNormal("y", pt.sin(a * X[:size, :1] + w), cov=cov, observed=Y[:size])

    def rows(x):
        cov = np.outer(x[1:], x[1:]) + np.diag(np.exp(x[0] * np.arange(3)))
        residuals = Y[:size] - np.sin(x[0] * X[:size, :1] + x[1:])
        return stats.multivariate_normal.logpdf(residuals, cov=cov)

    return model, rows


@pytest.mark.parametrize(
    ("make", "size"), [(process, 12), (process, 160), (shared_parameter, 2), (shared_parameter, 30)]
)
def test_the_derivatives_are_those_of_the_density(make, size):
    model, rows = make(size)
    likelihood, x = ModelLikelihood(read_model(model)), np.array([0.7, 1.3, 0.4, 0.9])
    assert likelihood.derivatives == (Derivatives.EXACT_BY_COVARIANCE,)
    weights = 1.0 + np.arange(rows(x).size) % 3
    if weights.size > 1:
        likelihood = likelihood.weighted(weights)
        assert_allclose(likelihood.scores(x), approx_fprime(x, rows, centered=True), atol=1e-6)
    value, score, information = likelihood.expand(x)
    assert value == pytest.approx(weights @ rows(x), abs=1e-7)
    expected = approx_fprime(x, lambda t: weights @ rows(t), centered=True)
    assert_allclose([score, likelihood.score(x)], [expected] * 2, atol=1e-5)
    assert_allclose(information, -approx_hess3(x, lambda t: weights @ rows(t)), 1e-4, 1e-4)
    basis = rng.normal(size=(4, 2))
    assert_allclose(likelihood.expand(x, basis).information, basis.T @ information @ basis, 1e-8)


def test_a_free_covariance_is_the_samples_and_five_starts_that_agree_are_enough():
    y = rng.normal(size=(200, 6)) + rng.normal(size=(200, 1))
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("L", n=6, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", pm.Normal("mu", shape=6), chol=chol, observed=y)
    result, cov = fit(model), np.cov(y.T, bias=True)
    assert_allclose(result.estimate["L"], np.linalg.cholesky(cov)[np.tril_indices(6)], 1e-6)
    assert_allclose(result.se["mu"], np.sqrt(cov.diagonal() / 200), 1e-6)
    assert result.maxima["starts"].tolist() == [5]


def test_the_rotations_of_two_factors_are_a_ridge_that_leaves_the_noise_known():
    y = rng.normal(size=(200, 2)) @ (2 * rng.normal(size=(2, 4))) + rng.normal(size=(200, 4))
    with pm.Model() as model:
        w = pm.Normal("w", shape=(4, 2))
        pm.MvNormal("y", 0, cov=w @ w.T + pm.HalfNormal("v") * np.eye(4), observed=y)
    result = fit(model, "unidentified")
    assert len(finding(result, "flat").parameters) == 8
    # Probabilistic principal components have a closed form (Tipping and Bishop 1999).
    assert float(result.estimate["v"]) == pytest.approx(
        np.linalg.eigvalsh(y.T @ y)[:2].mean() / 200
    )


@pytest.mark.parametrize("as_data", [False, True])
@pytest.mark.parametrize(("size", "limit"), [(6_001, "6,000"), (200_000, "10,000")])
def test_too_many_points_are_refused_from_their_shape(size, limit, as_data):
    with pm.Model() as model:
        x, y = np.arange(size, dtype=float)[:, None], np.ones(size)
        x, kernel = pm.Data("x", x) if as_data else x, pm.gp.cov.ExpQuad(1, pm.HalfNormal("ell"))
        if size < 10_000:
            pm.Poisson("y", pt.exp(pm.gp.Latent(cov_func=kernel).prior("f", x)), observed=y)
        else:
            pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, y, pm.HalfNormal("s"))
    with pytest.raises(ppmle.ModelError, match=f"the limit is {limit}"):
        ppmle.fit(model)


def test_the_period_of_a_kernel_is_sought_from_several_starts():
    rng = np.random.default_rng(2)
    x, frequency = rng.uniform(0, 10, (30, 1)), rng.uniform(1, 4)
    y = np.sin(frequency * x[:, 0]) + 0.3 * rng.normal(size=30)
    with pm.Model() as model:
        kernel = pm.HalfNormal("e") ** 2 * pm.gp.cov.Periodic(1, pm.Gamma("period", 2, 1), 1.0)
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, y, pm.HalfNormal("s"))
    at_truth = np.exp(-(np.sin(frequency * (x - x.T) / 2) ** 2) / 2) + 0.09 * np.eye(30)
    assert fit(model).loglik > stats.multivariate_normal.logpdf(y, cov=at_truth)


@pytest.mark.parametrize("triangle", [np.tril_indices, np.triu_indices])
def test_a_written_factor_of_any_sign_gives_the_density_of_its_product(triangle):
    with pm.Model() as model:
        factor = pt.zeros((3, 3))[triangle(3)].set(pm.Normal("packed", 1, shape=6))
        pm.MvStudentT("y", nu=5, mu=np.zeros(3), scale=factor @ factor.T, observed=Y)

    def loglik(x):
        factor = np.zeros((3, 3))
        factor[triangle(3)] = x
        return stats.multivariate_t.logpdf(Y, shape=factor @ factor.T, df=5).sum()

    x = np.array([-1.2, 0.3, 0.8, 0.9, -0.4, -1.1])
    value, score, information = ModelLikelihood(read_model(model)).expand(x)
    assert value == pytest.approx(loglik(x), rel=1e-12)
    assert_allclose(score, approx_fprime(x, loglik, centered=True), rtol=1e-6)
    assert_allclose(information, -approx_hess3(x, loglik), rtol=1e-4, atol=1e-3)
