"""Likelihoods that have a maximum which the obvious recipe misses."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pytensor.compile.ops import wrap_py
from scipy import special, stats

import ppmle
from tests.support import agree, finding, fit, independent_optimum, matches_optimum, values

COUNTS = np.array([2, 3, 6, 7, 8, 9, 10, 12, 15, 20])
MAXIMA = np.array([212.0, 340, 275, 198, 455, 301, 260, 390, 233, 620, 287, 315])
SKEWED = np.array([0.1, 0.5, 0.8, 0.9, 1, 1.1, 1.2, 1.4, 1.7, 2.1, 2.6, 3.4])


def trend(x, slope_mean=0):
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 10) + pm.Normal("b", slope_mean, 10) * x
        pm.Poisson("y", pm.math.exp(eta), observed=COUNTS)
    return model


def test_a_predictor_in_years_needs_no_centring():
    result = fit(trend(np.arange(2001, 2011)))
    agree(result.estimate, a=-400.7579, b=0.2008556)
    agree(result.se, rtol=2e-6, a=80.2157, b=0.0399669)


@pytest.mark.parametrize("slope_mean", [0, 1])
@pytest.mark.parametrize("step", [1.0, 60.0, 86_400.0, 3e7])
def test_a_predictor_in_epoch_seconds_gives_the_same_slope(step, slope_mean):
    result = fit(trend(1.7e9 + step * np.arange(10), slope_mean))
    agree(result.estimate, atol=0, b=0.2008556 / step)
    agree(result.se, rtol=1e-5, atol=0, b=0.0399669 / step)


@pytest.mark.parametrize("unit", [1e-9, 1e-30, 1e9, 1e15])
@pytest.mark.parametrize("family", ["normal", "student", "gumbel", "logistic"])
def test_the_units_of_the_response_do_not_matter(family, unit):
    y = np.random.default_rng(1).standard_t(4, 60) + 5
    declare, peer = {
        "normal": (pm.Normal, stats.norm),
        "student": (lambda name, *a, **k: pm.StudentT(name, 4, mu=a[0], sigma=a[1], **k), stats.t),
        "gumbel": (pm.Gumbel, stats.gumbel_r),
        "logistic": (pm.Logistic, stats.logistic),
    }[family]
    with pm.Model() as model:
        declare("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=y * unit)
    expected = peer.fit(y, **({"f0": 4} if family == "student" else {}))[-2:]
    assert_allclose(values(fit(model).estimate) / unit, expected, rtol=1e-4)


@pytest.mark.parametrize("special_case", [True, False])
def test_a_start_with_no_gradient_is_repaired(special_case):
    def logp(value, mu, sigma, xi):
        z = (value - mu) / sigma
        t = 1 + xi * z
        general = pt.switch(t > 0, -(1 + 1 / xi) * pt.log(t) - t ** (-1 / xi), -np.inf)
        gumbel = -z - pt.exp(-z)
        return (pt.switch(pt.eq(xi, 0), gumbel, general) if special_case else general) - pt.log(
            sigma
        )

    with pm.Model() as model:
        parameters = pm.Normal("mu", 300, 100), pm.HalfNormal("sigma", 100), pm.Normal("xi", 0, 1)
        pm.CustomDist("y", *parameters, logp=logp, observed=MAXIMA)
    result = fit(model)
    agree(result.estimate, rtol=2e-6, mu=265.3798, sigma=66.0460, xi=0.266468)
    assert result.loglik == pytest.approx(-71.046592, abs=1e-6)


def test_a_stationary_point_is_not_taken_for_the_maximum():
    with pm.Model() as model:
        mu = pm.Normal("mu", SKEWED.mean(), 5)
        sigma, alpha = pm.HalfNormal("sigma", 1), pm.Normal("alpha", 0, 5)
        pm.SkewNormal("y", mu=mu, sigma=sigma, alpha=alpha, observed=SKEWED)
    result = fit(model, "no_maximum")
    assert result.estimate["alpha"] == np.inf
    assert result.loglik == pytest.approx(-14.146939, abs=1e-6)
    assert result.maxima["loglik"].round(6).tolist().count(-14.586535) == 1
    single = fit(model, starts=1, initvals={"alpha": 3.0, "mu": 0.3, "sigma": 1.4})
    agree(single.estimate, rtol=1e-5, alpha=3.94945)


@pytest.mark.parametrize("seed", range(4))
def test_a_symmetric_start_separates_and_no_component_collapses(seed):
    y = np.array([-2.3, -1.9, -2.1, -1.6, 1.7, 2.2, 2, 2.5])
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 5, shape=2), pm.HalfNormal("sigma", 1, shape=2)
        pm.NormalMixture("y", [0.5, 0.5], mu, sigma, observed=y)
    result = fit(model, random_seed=seed)
    assert_allclose(np.sort(result.estimate["mu"]), [-1.975, 2.1], atol=1e-6)
    assert result.loglik == pytest.approx(-6.556618, abs=1e-6)


def test_three_components_are_found_from_a_symmetric_start_far_away():
    rng = np.random.default_rng(5)
    y = 1000 + 30 * np.concatenate([rng.normal(m, 1, n) for m, n in [(0, 80), (8, 50), (20, 30)]])
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.ones(3)), pm.Normal("mu", 0, 5, shape=3)
        pm.NormalMixture("y", w, mu, pm.HalfNormal("sigma", 1, shape=3), observed=y)
    expected = [part.mean() for part in np.split(y, [80, 130])]
    assert_allclose(np.sort(fit(model).estimate["mu"]), expected, atol=0.1)


@pytest.mark.parametrize("start", [3e-7, 1e-40])
def test_the_plateau_of_a_log_transform_is_left(start):
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("mu", 5), 1, observed=[2.0, 4.0])
    agree(fit(model, initvals={"mu": start}).estimate, mu=3)


def test_a_nan_gradient_at_a_zero_dose_does_not_stop_the_search():
    with pm.Model() as model:
        e, h, sigma = (pm.HalfNormal(name, 1) for name in ("e", "h", "sigma"))
        mean = 1 / (1 + (np.array([0.0, 1, 2, 4, 8]) / e) ** h)
        pm.Normal("y", mean, sigma, observed=[1, 0.9, 0.68, 0.33, 0.1])
    agree(fit(model).estimate, e=2.854676, h=2.111857)


@pytest.mark.parametrize("at_zero", [lambda x: pt.eq(x, 0), lambda x: pt.abs(x) < 1e-8])
@pytest.mark.parametrize("power", [0.4, -0.5])
def test_box_cox_leaves_the_branch_at_zero(at_zero, power):
    y = special.inv_boxcox(np.random.default_rng(2).normal(0.5, 0.4, 200), power)
    with pm.Model() as model:
        lam, mu, sigma = pm.Normal("lam"), pm.Normal("mu"), pm.HalfNormal("sigma")
        z = pt.switch(at_zero(lam), np.log(y), (y**lam - 1) / lam)
        pm.Potential("y", pm.logp(pm.Normal.dist(mu, sigma), z) + (lam - 1) * np.log(y))
    agree(fit(model).estimate, rtol=1e-5, lam=stats.boxcox_normmax(y, method="mle"))


def test_a_product_leaves_its_saddle_at_zero():
    x, y = np.array([1.0, 2, 3, 4]), np.array([2.1, 3.9, 6.2, 7.9])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") ** 2 * x, 1, observed=y)
    assert float(fit(model).estimate["a"]) ** 2 == pytest.approx(x @ y / (x @ x))


def test_longley_has_all_its_digits():
    data = sm.datasets.longley.load()
    design = sm.add_constant(data.exog.to_numpy())
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Flat("b", shape=7), pm.HalfFlat("sigma"), observed=data.endog)
    result, peer = fit(model), sm.OLS(data.endog, design).fit(method="qr")
    agree(result.estimate, rtol=1e-9, b=peer.params)
    agree(result.se, rtol=1e-7, b=peer.bse * np.sqrt(9 / 16))


@pytest.mark.parametrize(("degree", "origin"), [(3, 2000), (8, 5), (10, 3)])
def test_raw_polynomials_are_identified(degree, origin):
    rng = np.random.default_rng(3)
    x = origin + np.linspace(0, 10, 80)
    y = np.sin(x - origin) + rng.normal(0, 0.1, 80)
    with pm.Model() as model:
        mean = np.vander(x, degree + 1) @ pm.Normal("b", shape=degree + 1)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    peer = np.polynomial.Polynomial.fit(x, y, degree)
    agree(fit(model).estimate, rtol=1e-5, b=peer.convert().coef[::-1], sigma=np.std(y - peer(x)))


def test_the_higher_of_two_maxima_wins_and_both_are_reported():
    y = np.array([-10.2, -10, -9.9, 9.8, 10, 10.1, 10.3])
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("mu", -10, 5), 1, observed=y)
    result = fit(model, starts=30)
    assert 9 < result.estimate["mu"] < 11
    assert len(result.maxima) == 2
    assert result.maxima["starts"].sum() == 30
    assert finding(result, "several_maxima").parameters == ("mu",)
    assert fit(model).loglik == pytest.approx(result.loglik)


@pytest.mark.parametrize("sign", [1, -1])
def test_among_equal_maxima_the_users_start_wins(sign):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") ** 2, 1, observed=[3.0, 5.0])
    agree(fit(model, starts=20, initvals={"a": sign}).estimate, a=2 * sign)


def test_a_concave_problem_has_one_start():
    assert fit(trend(np.arange(10))).maxima.empty


@pytest.mark.parametrize("method", ["newton", "bhhh", "l-bfgs", "nelder-mead"])
def test_every_method_reaches_the_same_maximum(method):
    y = np.random.default_rng(4).gamma(3, 2000, 80)
    with pm.Model() as model:
        pm.Gamma("y", pm.HalfNormal("shape"), pm.HalfNormal("rate"), observed=y)
    result = fit(model, method=method)
    shape, _, scale = stats.gamma.fit(y, floc=0)
    agree(result.estimate, atol=0, shape=shape, rate=1 / scale)
    assert result.method == method
    assert result.path["loglik"].iloc[-1] == pytest.approx(result.loglik)
    assert result.path["loglik"].iloc[0] < result.loglik - 1


def test_a_black_box_without_a_gradient_is_fitted():
    y = np.random.default_rng(5).gumbel(3e4, 2e3, 100)

    @wrap_py(itypes=[pt.dscalar, pt.dscalar], otypes=[pt.dvector])
    def logpdf(mu, sigma):
        return stats.gumbel_r.logpdf(y, mu, sigma)

    with pm.Model() as model:
        pm.Potential("y", logpdf(pm.Normal("mu"), pm.HalfNormal("sigma")))
    result = fit(model)
    assert result.derivatives == "differences of the log-likelihood"
    matches_optimum(result, lambda m, s: stats.gumbel_r.logpdf(y, m, s).sum(), [3e4, 2e3])


def test_an_unfinished_search_raises_with_its_last_point():
    model = trend(np.arange(2001, 2011))
    with pytest.raises(ppmle.ConvergenceError, match="max_iterations=1") as caught:
        fit(model, max_iterations=1)
    agree(fit(model, initvals=caught.value.last_point).estimate, b=0.2008556)


def test_a_loose_tolerance_takes_fewer_steps():
    model = trend(np.arange(10))
    loose, tight = fit(model, tolerance=1e-2), fit(model)
    assert len(loose.path) < len(tight.path)
    assert abs(loose.estimate["b"] - tight.estimate["b"]) < 1e-2 * tight.se["b"]


def test_a_differential_equation_is_fitted_through_its_sensitivities():
    times = np.arange(1.0, 7)
    y = 5 * np.exp(-0.3 * times) + np.random.default_rng(0).normal(0, 0.1, 6)
    decay = pm.ode.DifferentialEquation(lambda y, t, p: -p[0] * y[0], times, n_states=1, n_theta=1)
    with pm.Model() as model:
        pm.Normal("y", decay(y0=[5], theta=[pm.HalfNormal("rate")])[:, 0], 0.1, observed=y)

    def loglik(rate):
        return stats.norm.logpdf(y, 5 * np.exp(-rate * times), 0.1).sum()

    x, se, _ = independent_optimum(loglik, [0.3])
    result = fit(model)
    agree(result.estimate, rate=x[0])
    agree(result.se, rtol=1e-4, rate=se[0])
