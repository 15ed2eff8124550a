"""Likelihoods with no ordinary maximum: the status, the names, and what is still right."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import linprog

import ppmle
from ppmle.optimize.local.certificate import is_parabolic
from ppmle.optimize.local.search import Ascent
from ppmle.problem.build import build_problem
from tests.support import agree, finding, fit, values

LINKS = {
    "logit": pm.math.sigmoid,
    "probit": pm.math.invprobit,
    "cloglog": lambda eta: 1 - pm.math.exp(-pm.math.exp(eta)),
}


def binary(columns, y, link="logit"):
    with pm.Model() as model:
        eta = pm.Normal("a") + sum(pm.Normal(name) * np.array(x) for name, x in columns.items())
        pm.Bernoulli("y", LINKS[link](eta), observed=y)
    return model


@pytest.mark.parametrize("unit", [1.0, 1e-6, -1e6])
@pytest.mark.parametrize("link", LINKS)
def test_quasi_separation_gives_an_infinite_slope_and_the_right_intercept(link, unit):
    x = unit * np.array([0, 0, 0, 0, 1, 1, 1])
    result = fit(binary({"b": x}, [0, 1, 0, 1, 1, 1, 1], link), "no_maximum")
    a = np.log(np.log(2)) if link == "cloglog" else 0
    slope = {"logit": 0.25, "probit": stats.norm.pdf(0), "cloglog": np.log(2) / 2}[link]
    agree(result.estimate, a=a, b=np.sign(unit) * np.inf)
    agree(result.se, a=0.25 / slope, b=np.nan)
    assert result.loglik == pytest.approx(-2.772589, abs=1e-6)
    assert finding(result, "separation").parameters == ("b",)
    assert "3 observations" in finding(result, "separation").message


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("origin", [0, 2000])
def test_complete_separation_leaves_nothing_finite(link, origin):
    result = fit(binary({"b": origin + np.arange(1, 9)}, [0] * 4 + [1] * 4, link), "no_maximum")
    agree(result.estimate, a=-np.inf, b=np.inf)
    assert result.loglik == pytest.approx(0, abs=1e-7)


def test_an_intercept_that_separation_leaves_open_is_nan():
    result = fit(binary({"b": [-3, -2, -1, 1, 2, 4]}, [0, 0, 0, 1, 1, 1]), "no_maximum")
    agree(result.estimate, a=np.nan, b=np.inf)


def test_two_predictors_that_each_separate_have_no_maximum():
    columns = {"b": [-3, -2, -1, 1, 2, 4], "c": [-1, -5, -2, 3, 1, 1]}
    result = fit(binary(columns, [0, 0, 0, 1, 1, 1]), "no_maximum")
    assert not np.isfinite(values(result.estimate)).any()


def test_separation_in_the_baseline_group_keeps_the_other_slope():
    rng = np.random.default_rng(0)
    treated, z = np.repeat([0, 1], 30), rng.normal(size=60)
    y = treated * (rng.random(60) < 0.5)
    with binary({"b": treated, "c": z}, y) as model:
        pm.Deterministic("in_treated", model["a"] + model["b"])
        pm.Deterministic("at_baseline", pm.math.sigmoid(model["a"]))
        pm.Deterministic("odds_ratio", pm.math.exp(model["b"]))
    result = fit(model, "no_maximum")
    peer = sm.Logit(y[30:], sm.add_constant(z[30:])).fit(disp=0)
    agree(result.estimate, a=-np.inf, b=np.inf, c=peer.params[1])
    agree(result.se, a=np.nan, b=np.nan, c=peer.bse[1])
    table = ppmle.summary(result, ["in_treated", "at_baseline", "odds_ratio"])
    assert_allclose(table["mle"], [peer.params[0], 0, np.inf], rtol=1e-6)
    assert_allclose(table["se"], [peer.bse[0], np.nan, np.nan], rtol=1e-6)


@pytest.mark.parametrize("groups", [8, 150, 600])
def test_groups_with_no_events_go_to_minus_infinity(groups):
    rng = np.random.default_rng(1)
    group = np.repeat(np.arange(groups - 1), 3)
    y = rng.poisson(0.5, group.size)
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("a", shape=groups)[group]), observed=y)
    result, totals = fit(model, "no_maximum"), np.bincount(group, y)
    with np.errstate(divide="ignore"):
        agree(result.estimate, atol=1e-7, a=[*np.log(totals / 3), np.nan])
        agree(result.se, a=[*np.where(totals > 0, totals**-0.5, np.nan), np.nan])


def test_an_underdispersed_negative_binomial_becomes_poisson():
    with pm.Model() as model:
        mu, alpha = pm.HalfNormal("mu", 5), pm.Exponential("alpha", 1)
        pm.NegativeBinomial("y", mu=mu, alpha=alpha, observed=[2, 3, 3, 4, 3, 2, 4, 3])
    result = fit(model, "no_maximum")
    agree(result.estimate, mu=3, alpha=np.inf)
    agree(result.se, mu=np.sqrt(3 / 8), alpha=np.nan)
    assert result.loglik == pytest.approx(-12.542745, abs=1e-6)
    assert finding(result, "divergence").parameters == ("alpha",)


def test_light_tails_send_the_degrees_of_freedom_to_infinity():
    y = np.random.default_rng(2).uniform(size=200)
    with pm.Model() as model:
        nu = pm.Gamma("nu", 2, 0.1)
        pm.StudentT("y", nu, mu=pm.Normal("mu"), sigma=pm.HalfNormal("sigma"), observed=y)
    result = fit(model, "no_maximum")
    agree(result.estimate, nu=np.inf, mu=y.mean(), sigma=y.std())
    agree(result.se, rtol=1e-5, mu=y.std() / np.sqrt(200), sigma=y.std() / 20)
    assert result.loglik == pytest.approx(stats.norm.logpdf(y, y.mean(), y.std()).sum(), abs=1e-7)


def test_an_underdispersed_beta_binomial_becomes_binomial():
    y = np.array([4, 5, 5, 4, 3, 4, 5, 4])
    with pm.Model() as model:
        a, b = pm.HalfNormal("a"), pm.HalfNormal("b")
        pm.Deterministic("p", a / (a + b))
        pm.BetaBinomial("y", alpha=a, beta=b, n=10, observed=y)
    result = fit(model, "no_maximum")
    agree(result.estimate, a=np.inf, b=np.inf)
    assert result.loglik == pytest.approx(stats.binom.logpmf(y, 10, 0.425).sum(), abs=1e-6)
    assert ppmle.summary(result, "p")["mle"].item() == pytest.approx(0.425)


@pytest.mark.parametrize(
    "curve", [lambda a, b, x: a * x / (b + x), lambda a, b, x: a * (1 - pt.exp(-b * x))]
)
def test_a_saturation_curve_through_convex_data_has_no_maximum(curve):
    x, y = np.arange(1.0, 7), np.array([0.9, 1.8, 3.1, 3.9, 5.3, 6.4])
    with pm.Model() as model:
        mean = curve(pm.HalfNormal("a", 5), pm.HalfNormal("b", 1), x)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    result, line = fit(model, "no_maximum"), sm.OLS(y, x).fit()
    assert result.estimate["a"] == np.inf
    assert result.loglik == pytest.approx(line.llf, abs=1e-6)
    agree(result.estimate, rtol=1e-5, sigma=np.sqrt(line.ssr / 6))


def test_an_estimate_stops_where_the_data_end_the_support():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfNormal("theta", 5), observed=[1.0, 2, 3, 7])
    result = fit(model, "boundary")
    assert result.estimate["theta"] == 7
    assert np.isnan(result.se["theta"])
    assert finding(result, "boundary").parameters == ("theta",)


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_both_ends_of_a_uniform_are_found(unit):
    y = unit * np.random.default_rng(0).uniform(20, 50, 100)
    with pm.Model() as model:
        pm.Uniform("y", pm.Normal("a"), pm.Normal("b"), observed=y)
    agree(fit(model, "boundary").estimate, rtol=1e-12, atol=0, a=y.min(), b=y.max())


def test_a_regular_parameter_beside_a_wall_keeps_its_error():
    with pm.Model() as model:
        pm.Pareto("y", pm.HalfNormal("alpha", 5), pm.HalfNormal("m", 5), observed=[2.0, 3, 5, 9])
    result = fit(model, "boundary")
    agree(result.estimate, m=2, alpha=1.415512)
    agree(result.se, m=np.nan, alpha=1.415512 / 2)


def test_a_frontier_regression_solves_its_linear_programme():
    rng = np.random.default_rng(1)
    design = sm.add_constant(rng.normal(size=(80, 2)))
    y = design @ [1, 2, -1] + rng.exponential(0.5, 80)
    with pm.Model() as model:
        floor, rate = design @ pm.Normal("b", shape=3), pm.HalfNormal("rate")
        pm.Potential("y", pm.logp(pm.Exponential.dist(rate), y - floor))
    expected = linprog(-design.sum(axis=0), design, y, bounds=(None, None)).x
    agree(fit(model, "boundary").estimate, b=expected, rate=1 / np.mean(y - design @ expected))


def shifted(family, y):
    with pm.Model() as model:
        location = pm.Normal("location")
        shape, scale = pm.HalfNormal("shape", 2), pm.HalfNormal("scale", 2)
        pm.Potential("y", pm.logp(family.dist(shape, scale), np.array(y) - location))
    return model


@pytest.mark.parametrize("family", [pm.Weibull, pm.Gamma])
def test_an_unbounded_likelihood_names_the_location(family):
    result = fit(shifted(family, [3.1, 3.2, 3.5, 4.4, 7, 15]), "no_maximum")
    assert result.loglik == np.inf
    assert "location" in finding(result, "unbounded").parameters
    agree(result.estimate, location=3.1, shape=np.nan, scale=np.nan)
    assert np.isnan(values(result.se)).all()


def test_a_three_parameter_weibull_with_an_interior_maximum_converges():
    y = 10 + 3 * np.random.default_rng(0).weibull(3, 200)
    shape, location, scale = stats.weibull_min.fit(y, 3, loc=10, scale=3)
    agree(
        fit(shifted(pm.Weibull, y)).estimate, rtol=1e-4, shape=shape, location=location, scale=scale
    )


@pytest.mark.parametrize("y", [[3.0] * 5, [0.1] * 7, [0.0] * 3, [1e9] * 4, [2.5]])
def test_data_with_no_variation_have_no_spread(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=y)
        pm.Poisson("k", pm.HalfNormal("rate"), observed=[1, 2, 6])
    result = fit(model, "no_maximum")
    agree(result.estimate, mu=y[0], sigma=0, rate=3)
    agree(result.se, mu=np.nan, sigma=np.nan, rate=1)
    assert finding(result, "unbounded").parameters == ("sigma",)
    assert (
        len(y) == 1 or f"All {len(y)} observations of y" in finding(result, "no_variation").message
    )


@pytest.mark.parametrize("log_scale", [False, True])
def test_a_perfect_line_has_no_noise(log_scale):
    x = np.linspace(0.1, 7, 12)
    with pm.Model() as model:
        sigma = pt.exp(pm.Normal("s")) if log_scale else pm.HalfNormal("s")
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x, sigma, observed=0.3 + 1.7 * x)
    agree(fit(model, "no_maximum").estimate, a=0.3, b=1.7, s=-np.inf if log_scale else 0)


def test_constant_data_make_a_gamma_degenerate():
    with pm.Model() as model:
        pm.Gamma("y", pm.HalfNormal("shape"), pm.HalfNormal("rate"), observed=[2.5] * 6)
    agree(fit(model, "no_maximum").estimate, shape=np.inf, rate=np.inf)


@pytest.mark.parametrize(("k", "p"), [(0, 0), (9, 1)])
def test_all_or_no_successes_are_on_the_edge(k, p):
    with pm.Model() as model:
        pm.Binomial("y", 9, pm.Beta("p", 2, 2), observed=k)
    result = fit(model, "boundary")
    assert (result.estimate["p"], result.loglik) == (p, 0)
    assert "prior" not in finding(result, "boundary").message


def test_a_priors_bound_is_named_and_can_be_lifted():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("mu", 0, 10), pm.HalfNormal("sigma"), observed=[11.0, 12, 13])
    result = fit(model, "boundary")
    assert result.estimate["mu"] == 10
    agree(result.se, mu=np.nan, sigma=np.sqrt(14 / 3 / 6))
    assert "Uniform prior" in finding(result, "boundary").message
    assert 'bounds={"mu": (None, None)}' in finding(result, "boundary").message
    agree(fit(model, bounds={"mu": (None, None)}).estimate, mu=12)
    narrowed = fit(model, "boundary", bounds={"mu": (12.5, 20)})
    assert narrowed.estimate["mu"] == 12.5
    assert "bounds=" in finding(narrowed, "boundary").message


def test_a_half_normal_slope_that_wants_to_be_negative_is_zero():
    x, y = np.arange(6.0), np.array([5.0, 4.2, 4.4, 3, 2.5, 2.9])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.HalfNormal("b") * x, pm.HalfNormal("s"), observed=y)
    result = fit(model, "boundary")
    agree(result.estimate, a=y.mean(), b=0, s=y.std())
    agree(result.se, a=y.std() / np.sqrt(6), b=np.nan)
    assert "HalfNormal prior" in finding(result, "boundary").message


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_an_extra_spread_of_zero_is_a_boundary(unit):
    y, known = unit * np.array([0.2, -0.4, 0.5, 0.1]), unit * np.array([1.0, 2, 1, 1.5])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pt.sqrt(known**2 + pm.HalfNormal("tau") ** 2), observed=y)
    result = fit(model, "boundary")
    agree(result.estimate, atol=0, tau=0, mu=np.average(y, weights=known**-2))
    agree(result.se, tau=np.nan, mu=np.sum(known**-2) ** -0.5)


def test_zero_inflation_that_is_absent_is_a_boundary():
    y = np.array([1, 2, 3, 2, 0, 4, 2, 3, 1, 2])
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), pm.HalfNormal("mu"), observed=y)
    result = fit(model, "boundary")
    agree(result.estimate, psi=1, mu=2)
    agree(result.se, psi=np.nan, mu=np.sqrt(0.2))


@pytest.mark.parametrize("counts", [[0, 3, 5, 2], [3, 0, 5, 2], [3, 5, 2, 0], [3, 7, 0, 0]])
def test_an_empty_cell_is_named_and_the_others_are_right(counts):
    with pm.Model(coords={"cell": list("abcd")}) as model:
        pm.Multinomial("y", 10, pm.Dirichlet("p", np.ones(4), dims="cell"), observed=counts)
    result, p = fit(model, "boundary"), np.array(counts) / 10
    agree(result.estimate, p=p)
    agree(result.se, p=np.where(p > 0, np.sqrt(p * (1 - p) / 10), np.nan))
    empty = tuple(f"p[{cell}]" for cell, k in zip("abcd", counts, strict=True) if k == 0)
    assert finding(result, "boundary").parameters == empty


def test_an_order_against_the_data_pools_two_means():
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=3, transform=pm.distributions.transforms.ordered)
        pm.Normal("y", mu, 1, observed=[[0.0, 5, 3], [1, 6, 4]])
    result = fit(model, "boundary")
    agree(result.estimate, mu=[0.5, 4.5, 4.5])
    agree(result.se, mu=[0.5**0.5, np.nan, np.nan])
    assert finding(result, "boundary").parameters == ("mu[1]", "mu[2]")


def test_a_rating_that_nobody_gave_closes_its_gap():
    with pm.Model() as model:
        cuts = pm.Normal("cuts", shape=3, transform=pm.distributions.transforms.ordered)
        pm.OrderedLogistic("y", 0, cuts, observed=[0, 0, 1, 1, 1, 3, 3, 3, 3, 3])
    agree(fit(model, "boundary").estimate, cuts=[-np.log(4), 0, 0])


@pytest.mark.parametrize("family", ["normal", "logit"])
def test_collinear_columns_are_nan_and_their_sum_is_given(family):
    rng = np.random.default_rng(0)
    x, z = rng.normal(60, 8, (2, 100))
    y = rng.normal(0.1 * (x - z)) if family == "normal" else rng.logistic(0.1 * (x - z)) > 0
    with pm.Model() as model:
        eta = (
            pm.Normal("a") + pm.Normal("b1") * x + pm.Normal("b2") * (2.54 * x) + pm.Normal("c") * z
        )
        pm.Deterministic("total", model["b1"] + 2.54 * model["b2"])
        if family == "normal":
            pm.Normal("y", eta, 1, observed=y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)
    kind = sm.families.Gaussian() if family == "normal" else sm.families.Binomial()
    peer = sm.GLM(y, np.column_stack([np.ones(100), x, z]), kind).fit(scale=1.0, tol=1e-12)
    result = fit(model, "unidentified")
    agree(result.estimate, a=peer.params[0], b1=np.nan, b2=np.nan, c=peer.params[2])
    agree(result.se, a=peer.bse[0], b1=np.nan, b2=np.nan, c=peer.bse[2])
    assert f"b1 + 2.54 b2 = {peer.params[1]:.6g}" in finding(result, "collinearity").message
    assert_allclose(ppmle.summary(result, "total").iloc[0, :2], [peer.params[1], peer.bse[1]])
    assert result.n_params == 3


@pytest.mark.parametrize("prior", [pm.Normal, pm.HalfNormal])
def test_only_the_product_of_two_factors_is_estimable(prior):
    x, y = np.arange(1.0, 6), np.array([2.1, 3.9, 6.2, 7.9, 10.3])
    with pm.Model() as model:
        pm.Normal("y", prior("a") * prior("b") * x, pm.HalfNormal("sigma"), observed=y)
    result, line = fit(model, "unidentified"), sm.OLS(y, x).fit()
    sigma = np.sqrt(line.ssr / 5)
    agree(result.estimate, a=np.nan, b=np.nan, sigma=sigma)
    agree(result.se, sigma=sigma / np.sqrt(10))
    assert f"a * b = {line.params[0]:.6g}" in finding(result, "flat").message


@pytest.mark.parametrize(
    "combine",
    [lambda a, b: a + b, lambda a, b: pt.sqrt(a**2 + b**2), lambda a, b: 1 / (1 / a + 1 / b)],
)
def test_a_ridge_with_an_end_is_not_a_runaway(combine):
    y = np.array([1.0, 4, 2, 7])
    with pm.Model() as model:
        sigma = combine(pm.HalfNormal("a"), pm.HalfNormal("b", 3))
        pm.Normal("y", pm.Normal("mu"), sigma, observed=y)
    result = fit(model, "unidentified")
    agree(result.estimate, a=np.nan, b=np.nan, mu=3.5)
    agree(result.se, mu=y.std() / 2)


def test_two_probabilities_seen_only_as_a_product_are_unidentified():
    with pm.Model() as model:
        pm.Binomial("y", 20, pm.Beta("a", 1, 1) * pm.Beta("b", 1, 1), observed=7)
    agree(fit(model, "unidentified").estimate, a=np.nan, b=np.nan)


def test_more_coefficients_than_rows_are_unidentified():
    design = np.random.default_rng(0).normal(size=(5, 20))
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(design @ pm.Normal("b", shape=20)), observed=[1, 4, 2, 7, 3])
    result = fit(model, "unidentified")
    assert np.isnan(result.estimate["b"]).all()
    assert result.n_params == 5


@pytest.mark.parametrize("quantile", [0.5, 0.2, 0.9])
@pytest.mark.parametrize("n", [25, 400])
def test_a_kinked_likelihood_gives_the_quantile_regression(n, quantile):
    rng = np.random.default_rng(n)
    design = sm.add_constant(rng.normal(50, 10, size=(n, 2)))
    y = design @ [1, 2, -1] + rng.laplace(size=n)
    with pm.Model() as model:
        mu, scale = design @ pm.Normal("beta", shape=3), pm.HalfNormal("b")
        if quantile == 0.5:
            pm.Laplace("y", mu, scale, observed=y)
        else:
            pm.AsymmetricLaplace("y", mu=mu, b=scale, q=quantile, observed=y)
    costs = np.concatenate([np.zeros(3), np.full(n, quantile), np.full(n, 1 - quantile)])
    equalities = np.hstack([design, np.eye(n), -np.eye(n)])
    limits = [(None, None)] * 3 + [(0, None)] * 2 * n
    result = fit(model)
    agree(result.estimate, rtol=1e-8, beta=linprog(costs, None, None, equalities, y, limits).x[:3])
    agree(result.se, beta=[np.nan] * 3, b=result.estimate["b"] / np.sqrt(n))
    assert finding(result, "kink").parameters == ("beta[0]", "beta[1]", "beta[2]")


@pytest.mark.parametrize("y", [[1.0, 2, 4, 8, 16], [1.0, 2, 4, 8], [1.0, 2, 2, 2, 9, 11]])
def test_a_laplace_location_is_a_median(y):
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("mu"), pm.HalfNormal("b"), observed=y)
    result = fit(model)
    assert y[(len(y) - 1) // 2] <= result.estimate["mu"] <= y[len(y) // 2]
    agree(result.estimate, b=np.mean(np.abs(y - np.median(y))))
    assert np.isnan(result.se["mu"])


def best_split(y):
    def loglik(k):
        return sum(stats.poisson.logpmf(part, part.mean()).sum() for part in (y[:k], y[k:]))

    k = max(range(1, len(y)), key=loglik)
    return k, loglik(k)


@pytest.mark.parametrize("prior", [pm.Uniform, pm.DiscreteUniform])
@pytest.mark.parametrize("spelling", ["switch", "product"])
def test_a_switchpoint_is_the_best_step(prior, spelling):
    year = np.arange(1900, 1940)
    y = np.random.default_rng(0).poisson(np.where(year < 1909, 6, 2))
    with pm.Model() as model:
        is_early = year < prior("switch", 1900, 1939)
        early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
        rates = {
            "switch": pm.math.switch(is_early, early, late),
            "product": late + (early - late) * is_early,
        }
        pm.Poisson("y", rates[spelling], observed=y)
    result, (k, loglik) = fit(model), best_split(y)
    assert year[k - 1] < result.estimate["switch"] <= year[k]
    assert result.loglik == pytest.approx(loglik)
    agree(result.se, switch=np.nan, early=np.sqrt(y[:k].mean() / k))
    assert finding(result, "step").parameters == ("switch",)


def test_a_hinge_has_its_global_knot():
    x = np.arange(30.0)
    y = 1 + 0.8 * np.maximum(x - 21.3, 0) + np.random.default_rng(0).normal(0, 0.5, 30)
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("b") * pt.maximum(x - pm.Normal("knot", 3, 10), 0)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    knots = np.linspace(0, 28, 1401)
    peer = max(sm.OLS(y, sm.add_constant(np.maximum(x - k, 0))).fit().llf for k in knots)
    assert peer - 1e-9 <= fit(model).loglik < peer + 1e-2


def test_a_step_that_cannot_be_enumerated_is_refused():
    with pm.Model() as model:
        rate = pm.Exponential("rate", 1, shape=3)[pt.floor(pm.Uniform("u", 0, 3)).astype(int)]
        pm.Poisson("y", rate, observed=[1, 2])
    with pytest.raises(ppmle.ModelError, match="u changes the likelihood only in steps"):
        fit(model)


@pytest.mark.parametrize(
    ("spelling", "status", "limit"),
    [(pt.exp, "no_maximum", np.inf), (lambda t: 1 / t, "boundary", 0)],
)
def test_a_limit_is_reached_in_any_parametrisation_of_a_hand_written_density(
    spelling, status, limit
):
    def logp(y, mu, a):
        choose = pt.gammaln(y + a) - pt.gammaln(a) - pt.gammaln(y + 1)
        return choose + a * pt.log(a / (a + mu)) + y * pt.log(mu / (a + mu))

    with pm.Model() as model:
        t = pm.Normal("t") if limit else pm.HalfNormal("t")
        y = [2.0, 3, 3, 4, 3, 2, 4, 3]
        pm.CustomDist("y", pm.HalfNormal("mu"), spelling(t), logp=logp, observed=y)
    result = fit(model, status)
    agree(result.estimate, mu=3, t=limit)
    assert result.loglik == pytest.approx(-12.542745, abs=1e-6)


@pytest.mark.parametrize("black_box", [False, True])
def test_a_gompertz_that_overflows_still_tends_to_the_exponential(black_box):
    def pdf(x, a=1.0, b=1.0):
        return a * b * np.exp(a) * np.exp(b * x) * np.exp(-a * np.exp(b * x))

    y = np.random.default_rng(4).exponential(2, 200)
    if black_box:
        density = ppmle.Density(pdf=pdf, bounds={"a": (0, None), "b": (0, None)})
        with pytest.warns(ppmle.FitWarning):
            result = ppmle.fit_distribution(density, y)
    else:
        with pm.Model() as model:
            a, b = pm.HalfFlat("a"), pm.HalfFlat("b")
            pm.CustomDist("y", a, b, logp=lambda *args: pt.log(pdf(*args)), observed=y)
        result = fit(model, "no_maximum")
    agree(result.estimate, a=np.inf, b=0)
    assert result.loglik == pytest.approx(stats.expon.logpdf(y, 0, y.mean()).sum(), abs=1e-3)


@pytest.mark.parametrize("spelling", ["indexed", "regression"])
def test_a_dispersion_for_each_group_has_no_steps(spelling):
    group = np.arange(200) % 2
    y = np.random.default_rng(1).negative_binomial(4 - 2 * group, np.where(group, 2 / 7, 4 / 9))
    with pm.Model() as model:
        a = pm.Flat("a", shape=2)
        alpha = pt.exp(a)[group] if spelling == "indexed" else pt.exp(a[0] + (a[1] - a[0]) * group)
        pm.NegativeBinomial("y", mu=pm.HalfFlat("mu", shape=2)[group], alpha=alpha, observed=y)
    peers = [sm.NegativeBinomial(y[group == k], np.ones(100)).fit(disp=False) for k in (0, 1)]
    result = fit(model)
    assert result.loglik == pytest.approx(sum(peer.llf for peer in peers), abs=1e-6)
    expected = [peer.bse[1] / peer.params[1] for peer in peers]
    assert result.se["a"].to_numpy() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_dispersion_of_an_underdispersed_group_is_infinite(seed):
    rng, group = np.random.default_rng(seed), np.arange(200) % 2
    y = np.where(group, rng.negative_binomial(2, 2 / 7, 200), rng.binomial(12, 0.4, 200))
    with pm.Model() as model:
        alpha = pt.exp(pm.Flat("a") + pm.Flat("difference") * group)
        pm.NegativeBinomial("y", mu=pt.exp(pm.Flat("b", shape=2))[group], alpha=alpha, observed=y)
    result, poisson = fit(model, "no_maximum"), y[group == 0].mean()
    assert result.estimate["a"] == np.inf
    mean, se = ppmle.predict(result)["y"][0, :2].to_numpy()
    assert (mean, se) == pytest.approx((poisson, np.sqrt(poisson / 100)), rel=1e-3)


def test_a_negative_binomials_mean_keeps_its_axis():
    means = np.array([[2.0], [8], [20], [50], [5], [12]])
    y = np.random.default_rng(0).negative_binomial(3, 3 / (3 + means), (6, 6))
    with pm.Model() as model:
        n, log_mu = pm.HalfFlat("n"), pt.log(pm.HalfFlat("mu", shape=6))
        pm.NegativeBinomial("y", n=n, p=pt.sigmoid(pt.log(n) - log_mu[:, None]), observed=y)
    assert ppmle.fitted(fit(model))["y"][:, 0].to_numpy() == pytest.approx(y.mean(axis=1))


def test_a_gamma_function_that_overflows_in_a_divisor_gives_zero():
    def logp(y, rate):
        return y * pt.log(rate) - pt.gammaln(y + 1) - pt.log((rate**k / pt.gamma(k + 1)).sum())

    y, k = np.array([1.0, 4, 2, 3, 6]), np.arange(201.0)
    with pm.Model() as model:
        pm.CustomDist("y", pm.HalfFlat("rate"), logp=logp, observed=y)
    agree(fit(model).estimate, rate=y.mean())


def test_a_huge_gamma_function_in_a_divisor_makes_no_maximum():
    def logp(y, a, p):
        return pt.log(pt.gamma(y + a) / (pt.gamma(a) * pt.gamma(y + 1)) * p**a * (1 - p) ** y)

    y = np.repeat([0.0, 1, 2, 3, 4, 5, 6], [5, 13, 20, 20, 13, 6, 3])
    with pm.Model() as model:
        pm.CustomDist("y", pm.HalfFlat("a"), pm.Beta("p", 1, 1), logp=logp, observed=y)
    result = fit(model, "no_maximum")
    assert result.loglik == pytest.approx(stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-2)


def test_a_rate_that_tends_to_zero_has_not_met_a_wall():
    time, treated = np.array([1.0, 2, 3, 5, 5]), np.array([0, 0, 0, 1, 1])
    with pm.Model() as model:
        rate = pt.exp(pm.Normal("a") + pm.Normal("b") * treated)
        pm.Censored("time", pm.Exponential.dist(rate), upper=5, observed=time)
    result = fit(model, "no_maximum")
    agree(result.estimate, a=-np.log(2), b=-np.inf)
    agree(result.se, a=3**-0.5)


def test_an_identity_link_stops_at_a_mean_of_zero():
    x, y = np.arange(10.0), np.array([0, 0, 0, 1, 0, 3, 4, 6, 5, 9])
    with pm.Model() as model:
        pm.Poisson("y", pm.Normal("a", 1) + pm.Normal("b", 1) * x, observed=y)
    result = fit(model, "boundary")
    agree(result.estimate, a=0, b=y.sum() / x.sum())
    agree(result.se, rtol=1e-5, a=np.nan, b=np.sqrt(y.sum()) / x.sum())


def test_a_probit_with_a_free_scale_determines_only_ratios():
    rng = np.random.default_rng(0)
    x = rng.normal(size=80)
    y = rng.normal(0.5 + x) > 0
    with pm.Model() as model:
        eta = (pm.Normal("a") + pm.Normal("b") * x) / pm.HalfNormal("s")
        pm.Bernoulli("y", pm.math.invprobit(eta), observed=y)
    slope = sm.Probit(y, sm.add_constant(x)).fit(disp=0).params[1]
    assert f"b / s = {slope:.6g}" in finding(fit(model, "unidentified"), "flat").message


def test_collinearity_and_separation_are_each_reported():
    x, z = np.array([0.0, 1, 2, 3, 4, 5, 1, 2]), np.array([0, 0, 0, 0, 0, 0, 1, 1])
    model = binary({"b1": x, "b2": 2 * x, "c": z}, [0, 1, 0, 1, 1, 0, 1, 1])
    result = fit(model, "no_maximum")
    assert finding(result, "separation").parameters == ("c",)
    assert finding(result, "collinearity").parameters == ("b1", "b2")


def test_a_scale_that_vanishes_against_the_smallest_value_is_a_boundary():
    y = np.array([1.0, 1.1, 1.3, 1.9, 2.8, 4.5, 9])
    with pm.Model() as model:
        mu, sigma, nu = pm.Normal("mu"), pm.HalfNormal("sigma"), pm.HalfNormal("nu")
        pm.ExGaussian("y", mu=mu, sigma=sigma, nu=nu, observed=y)
    result = fit(model, "boundary", starts=1)
    agree(result.estimate, rtol=1e-5, sigma=0, nu=y.mean() - 1)
    assert np.isnan(result.se["mu"])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_correlation_of_one_is_a_boundary(sign):
    shared = np.random.default_rng(0).normal(0, 2, (30, 1)) * [1, sign]
    with pm.Model() as model:
        factor = pm.LKJCorr("factor", n=2, eta=2)
        pm.MvNormal("y", np.zeros(2), factor @ factor.T + np.eye(2), observed=shared)
    agree(fit(model, "boundary").estimate, atol=0, factor=[[1, 0], [sign, 0]])


def test_a_start_exactly_on_a_wall_stays_there():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfNormal("theta"), observed=[1.0, 2, 4])
    assert fit(model, "boundary", initvals={"theta": 4}, starts=1).estimate["theta"] == 4


@pytest.mark.parametrize("seed", range(12))
def test_exactly_the_coefficients_that_a_linear_programme_can_move_are_not_finite(seed):
    rng = np.random.default_rng(seed)
    design = np.column_stack([np.ones(12), np.arange(12) % 4 == 0, rng.normal(50, 1, (12, 2))])
    y = rng.random(12) < 0.5
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Normal("b", shape=4), observed=y)
    harm = -(2 * y - 1)[:, None] * design

    def can_go(sense):
        moves = [linprog(-sense * e, harm, np.zeros(12), bounds=(-1, 1)).fun for e in np.eye(4)]
        return np.array(moves) < -1e-7

    up, down = can_go(1), can_go(-1)
    result = fit(model, "no_maximum" if (up | down).any() else "converged")
    b = result.estimate["b"].values
    assert (np.isfinite(b) == ~(up | down)).all()
    assert (b[up & ~down] == np.inf).all()
    assert (b[down & ~up] == -np.inf).all()


def test_perfect_scores_run_off_while_the_other_abilities_are_only_unidentified():
    rng = np.random.default_rng(0)
    answers = rng.logistic(rng.normal(0, 1.5, (80, 1)) - np.linspace(-1, 1, 5)) > 0
    with pm.Model() as model:
        eta = pm.Normal("ability", shape=80)[:, None] - pm.Normal("difficulty", shape=5)
        pm.Bernoulli("y", logit_p=eta, observed=answers)
    result, totals = fit(model, "no_maximum", latent=[]), answers.sum(axis=1)
    agree(result.estimate, ability=np.select([totals == 0, totals == 5], [-np.inf, np.inf], np.nan))
    assert result.n_params == 84
    assert "latent=['ability']" in finding(result, "separation").message


@pytest.mark.parametrize("steepness", [2e4, 2e6, 2e8])
def test_a_quartic_never_passes_for_the_parabola_that_it_crosses(steepness):
    with pm.Model() as model:
        pm.Potential("quartic", -steepness / 4 * pm.Normal("t") ** 4)
    problem, zero = build_problem(model), np.zeros(1)
    top = Ascent(problem.likelihood, problem.box, zero, problem.likelihood.expand(zero), None, [])
    assert not is_parabolic(top, np.ones(1), 0.0)
