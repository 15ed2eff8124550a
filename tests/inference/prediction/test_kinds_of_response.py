"""Fitted values, residuals and draws do not depend on a response's dtype, name or order of dims."""

import copy
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import ppmle
from tests.models.regressions import fit

RNG = np.random.default_rng(4)


def assert_within_steps(residuals, y, cdf):
    within = (special.ndtr(residuals) - cdf(y - 1)) / (cdf(y) - cdf(y - 1))
    assert ((within > 0) & (within < 1)).all() and np.unique(within.round(6)).size > y.size / 2


def test_a_truncated_geometric_is_discrete():
    y = np.repeat([2, 3, 4, 5], [19, 11, 6, 4])
    with pm.Model():
        pm.Truncated("y", pm.Geometric.dist(pm.Beta("p", 1, 1)), lower=2, upper=5, observed=y)
        result = fit()
    whole = stats.geom(result.estimate["p"].item()).cdf
    found = ppmle.residuals(result)["y"].to_numpy()
    assert_within_steps(found, y, lambda k: (whole(k) - whole(1)) / (whole(5) - whole(1)))
    assert_allclose(ppmle.predict(result)["y"][0, [0, 4, 5]], [y.mean(), 2, 5], rtol=1e-6)


@pytest.mark.parametrize("rate", [2, 200])
def test_a_custom_density_of_counts_is_discrete_without_saying_so(rate):
    y = RNG.poisson(rate, 30)
    with pm.Model():
        logp = lambda k, m: k * pt.log(m) - m - pt.gammaln(k + 1)  # noqa: E731
        pm.CustomDist("y", pm.HalfNormal("m"), logp=logp, observed=y)
        result = fit()
    assert_within_steps(ppmle.residuals(result)["y"].to_numpy(), y, stats.poisson(y.mean()).cdf)
    assert_allclose(ppmle.fitted(result)["y"], y.mean(), rtol=1e-6)


def test_a_custom_normal_density_of_whole_numbers_stays_continuous():
    y = RNG.integers(20, size=30)
    with pm.Model():
        logp = lambda value, m: pm.logp(pm.Normal.dist(m, 5), value)  # noqa: E731
        pm.CustomDist("y", pm.Normal("m"), logp=logp, observed=y)
        assert_allclose(ppmle.residuals(fit())["y"], (y - y.mean()) / 5, atol=1e-6)


def test_names_like_those_of_missing_values_mean_nothing():
    g = np.arange(40) % 8
    with pm.Model():
        u = pm.Normal("y_unobserved", pm.Normal("m"), pm.HalfNormal("tau"), shape=8)
        mean = pm.Deterministic("y", u[g])
        pm.Normal("y_observed", mean, 0.3, observed=np.sin(g) + RNG.normal(0, 0.3, 40))
        result = fit()
    found = ppmle.predict(result, new_groups=True)
    assert list(found) == ["y_observed"]
    assert_allclose(found["y_observed"][:, 0], result.estimate["m"].item())


X = RNG.normal(size=12)
TABLE = xr.DataArray(X[:, None] + RNG.normal([0, 1, 2], 1, (12, 3)), dims=("row", "kind"))


def with_dims(family, order):
    with pm.Model(coords={"row": range(12), "kind": list("abc")}):
        x = pmd.Data("x", X, dims="row")
        level, trend = pmd.Normal("a", dims="kind"), pmd.Normal("b") * (x - x.min())
        mean = level + trend if order == "transposed" else trend + level
        given = {"observed": TABLE, "dims": ("row", "kind")}
        if family == "normal":
            pmd.Normal("y", mean, 1, **given)
        elif family == "censored":
            given["observed"] = TABLE.clip(0)
            pmd.Censored("y", pmd.Normal.dist(mean, 1), lower=0, **given)
        else:
            given["dims"] = ("kind", "row") if order == "transposed" else ("row", "kind")
            cov = pmd.as_xtensor(np.eye(3), dims=("kind", "other"))
            pmd.MvNormal("y", mean, cov=cov, core_dims=("kind", "other"), **given)
        return fit()


@pytest.mark.parametrize("family", ["normal", "censored", "multivariate"])
def test_transposed_dims_have_fitted_values_predictions_and_draws(family):
    result, new = with_dims(family, "transposed"), np.array([0.5, 3.0])
    dims = ("kind", "row") if family == "multivariate" else ("row", "kind")
    a, b = result.estimate["a"], result.estimate["b"].item()

    def latent(x):
        return (a + b * xr.DataArray(x - X.min(), dims="row")).transpose(*dims).to_numpy()

    def mean(x):
        mu = latent(x)
        return mu * special.ndtr(mu) + stats.norm.pdf(mu) if family == "censored" else mu

    assert_allclose(ppmle.fitted(result)["y"], mean(X))
    predicted = ppmle.predict(result, {"x": new}, pi_prob=None)["y"]
    assert predicted.dims == (*dims, "statistic")
    assert_allclose(predicted[..., 0], mean(new))
    drawn = ppmle.simulate(result, 200, data={"x": new}, random_seed=0)["y"]
    assert drawn.dims == ("draw", *dims)
    assert_allclose(drawn.mean("draw"), mean(new), atol=4 / np.sqrt(200))
    slopes = b * special.ndtr(latent(X)).mean(axis=0) if family == "censored" else [b] * 3
    assert_allclose(ppmle.marginal_effects(result)["effect"], slopes)
    if family != "multivariate":
        seen = TABLE.to_numpy() > 0
        found = ppmle.residuals(result)["y"].to_numpy()
        assert_allclose(found[seen], (TABLE.to_numpy() - latent(X))[seen], atol=1e-8)


def test_a_quantity_has_one_interval_as_a_deterministic_and_as_a_mean():
    with pm.Model():
        p = pm.Beta("p", 1, 1)
        odds = pm.Deterministic("odds", p / (1 - p))
        pm.Normal("y", odds, 1, observed=[0.2, 0.6])
        result = fit()
    expected = 0.4 * np.exp(stats.norm.interval(0.95, 0, np.sqrt(0.5) / 0.4))
    found = ppmle.predict(result, var_names=["odds", "y"]).sel(statistic=["ci_lower", "ci_upper"])
    wald = ppmle.confint(result, "odds", ci_kind="wald")["odds"]
    assert_allclose([found["odds"], found["y"][0], wald], [expected] * 3, rtol=1e-6)
    assert_allclose(ppmle.predict(result, var_names="odds")["odds"][4:], expected, rtol=1e-6)


def test_a_deterministic_varies_between_new_groups():
    g = np.arange(90) % 30
    with pm.Model():
        u = pm.Normal("u", pm.Normal("m"), pm.HalfNormal("tau"), shape=30)
        pm.Deterministic("ratio", pm.math.exp(pm.Deterministic("level", u[g])))
        pm.Normal("y", u[g], 0.2, observed=np.sin(g) + RNG.normal(0, 0.2, 90))
        result = fit()
    found = ppmle.predict(result, var_names=["level", "ratio"], new_groups=True)
    spread = np.hypot(result.estimate["tau"], result.se["m"]).item()
    expected = stats.norm.interval(0.95, result.estimate["m"].item(), spread)
    assert_allclose(found["level"][0, 4:], expected, rtol=1e-6)
    assert_allclose(np.log(found["ratio"][0, 4:]), expected, atol=0.15 * spread)


def test_a_count_among_thousands_of_groups_has_its_intervals():
    g = np.arange(3200).repeat(2)
    y = RNG.poisson(np.exp(1 + RNG.normal(0, 0.7, 3200))[g])
    with pm.Model():
        u = pm.Normal("u", 1, pm.HalfNormal("tau"), shape=3200)
        pm.Poisson("y", pm.math.exp(u[pm.Data("g", g)]), observed=y)
        result = fit(quadrature=1)
    found = ppmle.predict(result, {"g": [5, 3100]})["y"].to_numpy()
    mean, se = np.exp(result.latent["u"][[5, 3100]]), result.latent_se["u"][[5, 3100]]
    assert_allclose(found[:, :2].T, [mean, mean * se], rtol=1e-6)
    assert (found[:, 5] > stats.poisson.ppf(0.975, mean)).all()


def test_copies_of_a_mixed_fit_answer_as_it_does():
    g = np.arange(60) % 10
    with pm.Model():
        eta = pm.Normal("b") * pm.Data("x", np.cos(np.arange(60)))
        eta += pm.HalfNormal("tau") * pm.Normal("z", shape=10)[g]
        pm.Poisson("y", pm.math.exp(eta), observed=RNG.poisson(np.exp(np.sin(g))))
        result = fit(quadrature=1)

    copies = copy.deepcopy(result), pickle.loads(pickle.dumps(result))
    for answer in (
        lambda one: ppmle.simulate(one, 2, random_seed=1)["y"],
        lambda one: ppmle.predict(one, {"x": 1.0})["y"],
        lambda one: ppmle.marginal_effects(one)["se"],
        lambda one: ppmle.lr_test(one, {"b": 0}).pvalue,
    ):
        assert_allclose([answer(one) for one in copies], [answer(result)] * 2, rtol=1e-8)


def test_weighted_counts_are_plotted_with_a_residual_for_each_observation():
    values, counts = np.unique(RNG.poisson(3, 2000), return_counts=True)
    with pm.Model():
        pm.Poisson("y", pm.HalfNormal("rate"), observed=values)
        drawn = ppmle.plot_residuals(fit(weights=counts)).data["y"]
    plt.close("all")
    assert drawn.size == 2000 and stats.kstest(drawn, "norm").pvalue > 0.05
