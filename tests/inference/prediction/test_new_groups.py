from functools import cache

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import ndtr

import ppmle

GROUPS, SIZE, Z = 16, 6, stats.norm.ppf(0.975)
RNG = np.random.default_rng(3)
G, ITEM = np.arange(GROUPS).repeat(SIZE), np.tile(np.arange(SIZE), GROUPS)
X = RNG.normal(size=G.size)
ETA = 0.5 + (0.4 + RNG.normal(0, 0.6, GROUPS)[G]) * X + RNG.normal(0, 0.8, GROUPS)[G]
Y, COUNTS = ETA + RNG.normal(0, 0.5, G.size), RNG.poisson(np.exp(ETA))
HITS = RNG.binomial(5, ndtr(ETA - 0.5))
NEW = {"g": [0, GROUPS], "x": [-1.0, 2.0]}
AT = np.array(NEW["x"])


def predictor():
    effect = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=GROUPS)
    return effect[pm.Data("g", G)] + pm.Normal("b") * pm.Data("x", X)


def values(fit, *names):
    return [fit.estimate[name].to_numpy() for name in names]


def se_of(fit, **slopes):
    gradient = np.column_stack(np.broadcast_arrays(*slopes.values()))
    cov = fit.cov.loc[list(slopes), list(slopes)].to_numpy()
    return np.sqrt(((gradient @ cov) * gradient).sum(axis=1))


@cache
def linear():
    with pm.Model():
        pm.Normal("y", predictor(), pm.HalfNormal("sigma"), observed=Y)
        return ppmle.fit()


@cache
def poisson():
    with pm.Model():
        pm.Poisson("y", pm.math.exp(predictor()), observed=COUNTS)
        return ppmle.fit(quadrature=1)


def test_a_new_group_of_a_linear_model_adds_the_variance_of_the_effects():
    mu, b, tau, sigma = values(linear(), "mu", "b", "tau", "sigma")
    found = ppmle.predict(linear(), NEW, new_groups=True)["y"].to_numpy()
    se = se_of(linear(), mu=1.0, b=AT)
    assert_allclose(found[:, :2].T, [mu + b * AT, se], rtol=1e-8)
    assert_allclose(found[:, 5] - found[:, 0], Z * np.sqrt(tau**2 + sigma**2 + se**2), rtol=1e-8)


def test_the_population_mean_of_counts_is_lognormal():
    mu, b, tau = values(poisson(), "mu", "b", "tau")
    found = ppmle.predict(poisson(), NEW, new_groups=True)["y"].to_numpy()
    mean = np.exp(mu + b * AT + tau**2 / 2)
    assert_allclose(found[:, 0], mean, rtol=1e-7)
    assert_allclose(found[:, 1], mean * se_of(poisson(), mu=1.0, b=AT, tau=tau), rtol=1e-6)
    spread = np.hypot(tau, se_of(poisson(), mu=1.0, b=AT))
    rates = np.exp(mu + b * AT + np.outer(stats.norm.ppf(np.arange(0.5, 999) / 999), spread))
    assert (stats.poisson.cdf(found[:, 5], rates).mean(axis=0) > 0.968).all()
    assert (stats.poisson.cdf(found[:, 5] - 1, rates).mean(axis=0) < 0.982).all()
    effect = ppmle.marginal_effects(poisson(), new_groups=True)["effect"]
    assert list(effect.index) == ["x"]
    assert_allclose(effect, b * np.exp(mu + b * X + tau**2 / 2).mean(), rtol=1e-6)


def test_correlated_slopes_attenuate_a_probit():
    with pm.Model():
        chol, *_ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.HalfNormal.dist())
        u = pm.MvNormal("u", pm.Normal("beta", shape=2), chol=chol, shape=(GROUPS, 2))
        g, x = pm.Data("g", G), pm.Data("x", X)
        pm.Binomial("y", 5, pm.math.invprobit(u[g, 0] + u[g, 1] * x), observed=HITS)
        fit = ppmle.fit(quadrature=1)
    beta, (a, c, d) = values(fit, "beta", "L")
    expected = ndtr((beta[0] + beta[1] * AT) / np.sqrt(1 + (a + c * AT) ** 2 + (d * AT) ** 2))
    found = ppmle.predict(fit, NEW, new_groups=True, pi_prob=None)["y"]
    assert_allclose(found[:, 0], 5 * expected, rtol=1e-5)


def test_gamma_effects_are_averaged_over_their_own_distribution():
    with pm.Model():
        rate = pm.Gamma("rate", pm.HalfNormal("a"), pm.HalfNormal("r"), shape=GROUPS)
        pm.Poisson("y", rate[pm.Data("g", G)], observed=COUNTS)
        fit = ppmle.fit(quadrature=1)
    a, r = values(fit, "a", "r")
    found = ppmle.predict(fit, {"g": [99]}, new_groups=True, pi_prob=None)["y"]
    assert_allclose(found[0, :2], [a / r, *se_of(fit, a=1 / r, r=-a / r**2)], rtol=1e-5)


def test_a_new_subject_can_meet_a_known_item():
    with pm.Model():
        item = pm.Deterministic("item", pm.HalfNormal("omega") * pm.Normal("z", shape=SIZE))
        eta = predictor() + item[pm.Data("i", ITEM)]
        pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=Y + np.sin(ITEM))
        fit = ppmle.fit()
    mu, b, tau, sigma = values(fit, "mu", "b", "tau", "sigma")
    found = ppmle.predict(fit, NEW | {"i": [1, 4]}, new_groups="u")["y"].to_numpy()
    assert_allclose(found[:, 0], mu + b * AT + fit.latent["item"][[1, 4]], rtol=1e-7)
    variance = tau**2 + sigma**2 + found[:, 1] ** 2
    assert_allclose(found[:, 5] - found[:, 0], Z * np.sqrt(variance), rtol=1e-7)
    with pytest.raises(ppmle.ModelError, match="no estimate"):
        ppmle.predict(fit, NEW | {"i": [1, SIZE]}, new_groups="u")


def test_a_code_past_the_fitted_groups_is_refused_unless_they_are_new():
    with pytest.raises(ppmle.ModelError, match="new_groups=True"):
        ppmle.predict(linear(), NEW)
    with pytest.raises(ppmle.ModelError, match="no random effect"):
        ppmle.predict(linear(), NEW, new_groups="tau")


def test_a_new_code_is_refused_where_groups_have_predictors_of_their_own():
    treated = 1.0 * (np.arange(GROUPS) == 5)
    with pm.Model():
        u = pm.Normal("u", pm.Normal("mu") + pm.Normal("c") * treated, pm.HalfNormal("tau"))
        pm.Normal("y", u[pm.Data("g", G)], pm.HalfNormal("sigma"), observed=Y)
        fit = ppmle.fit()
    mu, c = values(fit, "mu", "c")
    assert_allclose(ppmle.predict(fit, {"g": [0, 5]}, new_groups=True)["y"][:, 0], [mu, mu + c])
    with pytest.raises(ppmle.ModelError, match="no estimate"):
        ppmle.predict(fit, {"g": [GROUPS]}, new_groups=True)


def test_the_modes_of_a_gaussian_process_are_not_moved_to_other_points():
    times = np.arange(12.0)[:, None]
    with pm.Model():
        kernel = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern32(1, ls=3.0)
        f = pm.gp.Latent(cov_func=kernel).prior("f", pm.Data("t", times))
        pm.Normal("y", f, 0.3, observed=np.sin(times[:, 0] / 2))
        fit = ppmle.fit()
    assert_allclose(ppmle.predict(fit, {"t": times})["y"][:, 0], fit.latent["f"])
    with pytest.raises(ppmle.ModelError, match="Gaussian process"):
        ppmle.predict(fit, {"t": times + 0.5})


def test_a_matern_hsgp_predicts_a_few_points_as_it_does_all():
    times = np.arange(30.0)[:, None]
    with pm.Model():
        kernel = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern52(1, ls=pm.Gamma("ls", 5, 1))
        f = pm.gp.HSGP(m=[12], c=2, cov_func=kernel).prior("f", pm.Data("t", times))
        pm.Normal("y", f, 0.3, observed=np.sin(times[:, 0] / 4) + 0.3 * X[:30])
        fit = ppmle.fit()
    assert_allclose(ppmle.predict(fit, {"t": times[:3]})["y"], ppmle.predict(fit)["y"][:3])


def test_a_new_study_of_a_meta_analysis_has_the_usual_interval():
    with pm.Model():
        theta = pm.Normal("theta", pm.Normal("mu"), pm.HalfNormal("tau"), shape=20)
        pm.Normal("y", theta, pm.Data("se", np.linspace(0.2, 0.6, 20)), observed=X[:20])
        fit = ppmle.fit()
    found = ppmle.predict(fit, {"se": 0.3}, new_groups=True)["y"][0]
    variance = fit.estimate["tau"] ** 2 + fit.se["mu"] ** 2 + 0.3**2
    assert_allclose(found[5], fit.estimate["mu"] + Z * np.sqrt(variance))
    with pytest.raises(ppmle.ModelError, match="theta has a value for each fitted row"):
        ppmle.predict(fit, {"se": [0.3, 0.4]}, new_groups=True)
