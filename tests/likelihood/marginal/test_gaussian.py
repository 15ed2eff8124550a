"""Where everything is normal, the marginal likelihood is one dense normal density."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, stats

import ppmle
from tests.models.grouped import GROUP, OTHER, T, W, Y, Z, assert_score_is_slope, at, gaussian

TAU, RHO, SIGMA = 0.8, 0.4, 0.7
CHOL = np.array([[0.9, 0], [0.3, 0.5]])
TIME = np.arange(12.0)
LAGS = np.abs(TIME[:, None] - TIME)
RING = np.roll(np.eye(12), 1, axis=0) + np.roll(np.eye(12), -1, axis=0)
SLOPES = np.hstack([Z, Z * T[:, None]])
VALUES = {"tau": TAU, "rho": RHO, "sigma": SIGMA, "mu": 0.9, "chol": CHOL[np.tril_indices(2)]}


def tau():
    return pm.HalfNormal("tau")


def rho():
    return pm.Uniform("rho", 0, 1)


def chol():
    return pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist(size=2))[0]


def slopes(u):
    return u[GROUP, 0] + u[GROUP, 1] * T


def by_group(cov):
    return Z @ cov @ Z.T


def with_covariance():
    factor = chol()
    return slopes(pm.MvNormal("u", np.zeros(2), cov=factor @ factor.T + 0, shape=(12, 2)))


def centring(n):
    return np.eye(n) - 1 / n


def autoregression():
    start = pm.Normal.dist(0, 1)
    return pm.AR("u", pt.stack([rho()]), tau(), init_dist=start, ar_order=1, shape=12)[GROUP]


def latent_gp():
    kernel = tau() ** 2 * pm.gp.cov.Exponential(1, ls=rho())
    return pm.gp.Latent(cov_func=kernel).prior("f", TIME[:, None], jitter=0)[GROUP]


RECURSION = np.tril(RHO**LAGS) * np.where(TIME == 0, 1, TAU)
CORRELATED = SLOPES @ np.kron(CHOL @ CHOL.T, np.eye(12)) @ SLOPES.T
START = pm.Normal.dist(0, 2)
CASES = {
    "crossed": (
        lambda: pm.Normal("u", 0, tau(), shape=12)[GROUP] + rho() * pm.Normal("z", shape=6)[OTHER],
        TAU**2 * Z @ Z.T + RHO**2 * W @ W.T,
    ),
    "nested": (
        lambda: pm.Normal("u", pm.Normal("v", 0, rho(), shape=2)[GROUP[:12]], tau())[GROUP],
        by_group(TAU**2 * np.eye(12) + RHO**2 * Z[:12] @ Z[:12].T),
    ),
    "slopes": (lambda: slopes(pm.Normal("z", shape=(12, 2)) @ chol().T), CORRELATED),
    "centred slopes": (
        lambda: slopes(pm.MvNormal("u", np.zeros(2), chol=chol(), shape=(12, 2))),
        CORRELATED,
    ),
    "covariance": (with_covariance, CORRELATED),
    "design matrix": (lambda: Z @ pm.Normal("u", 0, tau(), shape=12), TAU**2 * Z @ Z.T),
    "masked sum": (lambda: (Z * pm.Normal("u", 0, tau(), shape=12)).sum(1), TAU**2 * Z @ Z.T),
    "zero sum": (
        lambda: pm.ZeroSumNormal("u", tau(), shape=12)[GROUP],
        by_group(TAU**2 * centring(12)),
    ),
    "two zero sums": (
        lambda: pm.ZeroSumNormal("u", tau(), n_zerosum_axes=2, shape=(12, 6)).ravel(),
        TAU**2 * np.kron(centring(12), centring(6)),
    ),
    "walk": (
        lambda: pm.GaussianRandomWalk("u", 0, tau(), init_dist=START, shape=72),
        4 + TAU**2 * np.minimum.outer(np.arange(72), np.arange(72)),
    ),
    "running sum": (
        lambda: (tau() * pm.Normal("z", shape=12)).cumsum()[GROUP],
        by_group(TAU**2 * np.minimum.outer(TIME + 1, TIME + 1)),
    ),
    "sum of centred steps": (
        lambda: pm.Normal("u", 0, tau(), shape=12).cumsum()[GROUP],
        by_group(TAU**2 * np.minimum.outer(TIME + 1, TIME + 1)),
    ),
    "sum of uneven steps": (
        lambda: pm.Normal("u", 0, tau() * (1 + TIME), shape=12).cumsum()[GROUP],
        by_group(TAU**2 * np.tri(12) * (1 + TIME) ** 2 @ np.tri(12).T),
    ),
    "autoregression": (autoregression, by_group(RECURSION @ RECURSION.T)),
    "icar": (
        lambda: pm.ICAR("u", W=RING, sigma=tau())[GROUP],
        by_group(TAU**2 * linalg.pinvh(2 * np.eye(12) - RING) + 1e-6),
    ),
    "car": (
        lambda: pm.CAR("u", np.zeros(12), RING, alpha=rho(), tau=tau())[GROUP],
        by_group(np.linalg.inv(TAU * (2 * np.eye(12) - RHO * RING))),
    ),
    "gaussian process": (latent_gp, by_group(TAU**2 * np.exp(-LAGS / RHO / 2))),
}


@pytest.mark.parametrize("name", CASES)
def test_the_marginal_likelihood_is_the_dense_normal_density(name):
    effects, cov = CASES[name]
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu") + effects(), pm.HalfNormal("sigma"), observed=Y)
    likelihood, x = at(model, VALUES)
    expected = gaussian(Y, 0.9, cov + SIGMA**2 * np.eye(72))
    assert likelihood.value(x) == pytest.approx(expected, abs=1e-4 if "process" in name else 1e-9)
    assert_score_is_slope(likelihood, x)


def test_an_hsgp_has_the_likelihood_of_its_basis():
    with pm.Model() as model:
        gp = pm.gp.HSGP(m=[10], c=1.5, cov_func=tau() ** 2 * pm.gp.cov.ExpQuad(1, ls=rho()))
        pm.Normal("y", gp.prior("f", T[:, None]), pm.HalfNormal("sigma"), observed=Y)
    centred = T - (T.max() + T.min()) / 2
    half = 1.5 * centred.max()
    waves = np.pi * np.arange(1, 11) / (2 * half)
    basis = np.sin(waves * (centred[:, None] + half)) / np.sqrt(half)
    power = TAU**2 * np.sqrt(2 * np.pi) * RHO * np.exp(-((RHO * waves) ** 2) / 2)
    likelihood, x = at(model, VALUES)
    cov = basis * power @ basis.T + SIGMA**2 * np.eye(72)
    assert likelihood.value(x) == pytest.approx(gaussian(Y, 0, cov), abs=1e-9)
    assert_score_is_slope(likelihood, x)


@pytest.mark.parametrize("sigma", [0.5, 1e-3, 1e-7, 0.0])
def test_more_effects_than_rows_stay_exact_as_the_noise_vanishes(sigma):
    rng = np.random.default_rng(0)
    basis, y = rng.normal(size=(6, 20)), rng.normal(size=6)
    with pm.Model() as model:
        weights = tau() * pt.exp(-rho() * np.arange(20) / 5) * pm.Normal("z", shape=20)
        pm.Normal("y", basis @ weights, pm.HalfNormal("sigma"), observed=y)
    scaled = basis * TAU * np.exp(-RHO * np.arange(20) / 5)
    likelihood, x = at(model, VALUES | {"sigma": sigma})
    expected = gaussian(y, 0, scaled @ scaled.T + sigma**2 * np.eye(6))
    assert likelihood.value(x) == pytest.approx(expected, abs=1e-6)


def test_many_basis_functions_have_the_slope_of_a_count_likelihood():
    with pm.Model() as model:
        gp = pm.gp.HSGP(m=[25], c=1.5, cov_func=tau() ** 2 * pm.gp.cov.Matern52(1, ls=rho()))
        rate = pt.exp(pm.Normal("mu") + gp.prior("f", T[:, None]))
        pm.Poisson("y", rate, observed=np.round(np.abs(Y)))
    assert_score_is_slope(*at(model, VALUES))


@pytest.mark.parametrize("is_summed", [False, True])
def test_a_long_walk_is_fitted_as_its_dense_likelihood_is(is_summed):
    rng, n = np.random.default_rng(2), 400
    y = 0.3 * rng.normal(size=n).cumsum() + rng.normal(size=n)
    with pm.Model() as model:
        mu, scale = pm.Normal("mu"), tau()
        if is_summed:
            level = (mu + scale * pm.Normal("z", shape=n)).cumsum()
        else:
            level = pm.GaussianRandomWalk("level", mu, scale, init_dist=START, shape=n)
        pm.Normal("y", level, pm.HalfNormal("sigma"), observed=y)
    fit, time = ppmle.fit(model), np.arange(n) + is_summed
    assert fit.problem.likelihood.joint.plan.size < n**2 / 4

    def dense(mu, tau, sigma):
        return gaussian(
            y,
            mu * time,
            4 * (not is_summed) + tau**2 * np.minimum.outer(time, time) + sigma**2 * np.eye(n),
        )

    best = fit.estimates.value
    assert fit.loglik == pytest.approx(dense(*best), abs=1e-8)
    for move in np.diag(fit.estimates.se) / 1000:
        assert dense(*best + move) == pytest.approx(dense(*best - move), abs=1e-8)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_missing_covariate_is_integrated_out():
    gap = np.arange(72) % 5 == 0
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("mu"), tau(), observed=np.where(gap, np.nan, T))
        pm.Normal("y", rho() * x, pm.HalfNormal("sigma"), observed=Y)
    complete = stats.norm(0.9, TAU).logpdf(T) + stats.norm(RHO * T, SIGMA).logpdf(Y)
    partial = stats.norm(RHO * 0.9, np.hypot(RHO * TAU, SIGMA)).logpdf(Y)
    likelihood, point = at(model, VALUES)
    assert likelihood.value(point) == pytest.approx(np.where(gap, partial, complete).sum())


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_partly_missing_row_counts_by_its_margin():
    gap = np.arange(72) % 5 == 0
    rows = np.column_stack([Y, np.where(gap, np.nan, T)])
    with pm.Model() as model:
        pm.MvNormal("y", pm.Normal("mu") * np.ones(2), chol=chol(), observed=rows)
    complete = stats.multivariate_normal([0.9, 0.9], CHOL @ CHOL.T).logpdf(rows[~gap])
    likelihood, x = at(model, VALUES)
    expected = complete.sum() + stats.norm(0.9, 0.9).logpdf(Y[gap]).sum()
    assert likelihood.value(x) == pytest.approx(expected)
    assert_score_is_slope(likelihood, x)
