import math

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ppmle
from ppmle.optimize import profile
from tests.inference import models
from tests.inference.models import CUT, SAMPLE, crossing, troubled


def profile_limits(*arguments, ci_kind="profile", **options):
    return ppmle.confint(*arguments, ci_kind=ci_kind, **options)


def normal_mean_limits(y, cut=CUT):
    return y.mean() + np.array([-1, 1]) * y.std() * np.sqrt(np.expm1(2 * cut / y.size))


def best(loglik, low, high):
    options = {"xatol": 1e-11}
    return -optimize.minimize_scalar(lambda t: -loglik(t), bounds=(low, high), options=options).fun


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e8)])
def test_the_interval_of_a_normal_mean_has_its_closed_form_in_any_units(unit, offset):
    limits = profile_limits(ppmle.fit(models.normal(offset + unit * SAMPLE)))
    assert limits["mu"].dims == ("ci_bound",)
    assert_allclose((limits["mu"] - offset) / unit, normal_mean_limits(SAMPLE), atol=1e-5)


def test_a_function_of_one_parameter_has_the_image_of_its_interval():
    fit = ppmle.fit(models.normal())
    functions = {"variance": lambda sigma: sigma**2, "log": lambda sigma: math.log(sigma)}
    limits = profile_limits(fit, ["sigma", functions])
    assert_allclose(limits["variance"], limits["sigma"] ** 2, rtol=1e-5)
    assert_allclose(limits["log"], np.log(limits["sigma"]), atol=1e-5)


def test_the_interval_of_a_ratio_of_means_is_fiellers():
    a, b, q = 3.0, 4.0, 2 * CUT
    limits = profile_limits(ppmle.fit(models.two_means(a, b)), {"ratio": lambda a, b: a / b})
    assert_allclose(limits["ratio"], np.sort(np.roots([b**2 - q, -2 * a * b, a**2 - q])), rtol=1e-5)


def test_the_interval_of_a_square_reaches_zero():
    limits = profile_limits(ppmle.fit(models.two_means(1, 0.5)), {"r": lambda a, b: a**2 + b**2})
    assert_allclose(limits["r"], [0, (np.hypot(1, 0.5) + np.sqrt(2 * CUT)) ** 2], 1e-5, 1e-7)


@pytest.mark.parametrize("counts", [[12, 5, 3], [12, 0, 3], [4, 9, 0], [0, 3, 4, 5]])
def test_each_cell_of_a_simplex_has_its_binomial_interval(counts):
    limits, n = profile_limits(troubled(models.cells(counts)))["p"].to_numpy(), sum(counts)
    for k, (lower, upper) in zip(counts, limits, strict=True):

        def loglik(p, k=k):
            return special.xlogy(k, p) + special.xlogy(n - k, 1 - p)

        top = loglik(k / n)
        assert_allclose(lower, crossing(loglik, top, 1e-9, k / n) if k else 0, atol=1e-5)
        assert_allclose(upper, crossing(loglik, top, k / n, 1 - 1e-9), atol=1e-5)


def test_an_ordered_element_pushes_its_neighbour_along():
    with pm.Model() as model:
        m = pm.Normal("m", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
        pm.Normal("y", m, 1, observed=[0.0, 0.5])
    upper = crossing(lambda t: -(t**2) / 2 - (t - 0.5) ** 2 / 2, 0, 0.5, 5)
    z = np.sqrt(2 * CUT)
    assert_allclose(
        profile_limits(ppmle.fit(model))["m"], [[-z, upper], [0.5 - upper, 0.5 + z]], 1e-5
    )


def test_the_last_element_of_a_zero_sum_variable_has_an_interval_like_the_others():
    with pm.Model() as model:
        pm.Normal("y", pm.ZeroSumNormal("d", shape=3), 1, observed=[1.0, 2.0, -3.0])
    half = np.sqrt(2 * CUT * 2 / 3)
    expected = np.array([[1], [2], [-3]]) + np.array([-half, half])
    assert_allclose(profile_limits(ppmle.fit(model))["d"], expected, atol=1e-5)


def test_separation_gives_a_one_sided_interval():
    limits = profile_limits(troubled(models.separated()), ["b", "odds_ratio"])
    assert_allclose(limits["b"], [-0.531629, np.inf], atol=1e-5)
    assert_allclose(limits["odds_ratio"], [np.exp(-0.531629), np.inf], atol=1e-5)


def test_a_function_that_is_infinite_on_a_bound_has_the_image_of_the_interval():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Uniform("p"), observed=10)
    limits = profile_limits(troubled(model), ["p", {"odds": lambda p: p / (1 - p)}])
    assert_allclose(limits["p"], [np.exp(-CUT / 10), 1], 1e-6)
    assert_allclose(limits["odds"], [1 / np.expm1(CUT / 10), np.inf], 1e-5)


def test_complete_separation_leaves_each_coefficient_one_finite_limit():
    x, y = np.arange(1.0, 9), np.repeat([0, 1], 4)
    fit = troubled(models.regression(np.column_stack([np.ones(8), x]), y, "logit"))

    def loglik(a, b):
        return special.log_expit((2 * y - 1) * (a + b * x)).sum()

    slope = crossing(lambda b: best(lambda a: loglik(a, b), -60, 0), 0, 0.01, 8)
    intercept = crossing(lambda a: best(lambda b: loglik(a, b), 0, 20), 0, -40, -0.1)
    assert_allclose(profile_limits(fit)["beta"], [[-np.inf, intercept], [slope, np.inf]], 1e-4)


def test_a_parameter_at_infinity_comes_back_along_another_profile():
    y = np.array([3, 2, 5, 1, 4, 3, 6, 1])
    limits = profile_limits(troubled(models.counts(y)))

    def loglik(mu, log_alpha):
        return stats.nbinom.logpmf(y, np.exp(log_alpha), 1 / (1 + mu / np.exp(log_alpha))).sum()

    top = stats.poisson.logpmf(y, y.mean()).sum()
    upper = crossing(lambda mu: best(lambda t: loglik(mu, t), -3, 12), top, y.mean(), 9)
    lowest = np.exp(crossing(lambda t: loglik(y.mean(), t), top, -3, 8))
    assert_allclose(limits["mu"][1], upper, rtol=1e-5)
    assert_allclose(limits["alpha"], [lowest, np.inf], rtol=1e-4)


@pytest.mark.parametrize("unit", [1, 1e-6, 1e3])
def test_a_deviation_of_zero_has_the_bound_as_its_lower_limit(unit):
    y, se = np.array([0.1, -0.2, 0.3, 0.0]), np.ones(4)
    limits = profile_limits(troubled(models.meta_analysis(unit * y, unit * se))) / unit

    def loglik(mu, tau):
        return stats.norm.logpdf(y, mu, np.hypot(1, tau)).sum()

    top = loglik(y.mean(), 0)
    assert_allclose(limits["tau"], [0, crossing(lambda t: loglik(y.mean(), t), top, 0, 9)], 1e-5)
    upper = crossing(lambda mu: best(lambda t: loglik(mu, t), 0, 9), top, y.mean(), 9)
    assert_allclose(limits["mu"][1], upper, 1e-5)


def test_collinear_coefficients_are_unlimited_but_their_estimable_sum_is_not():
    X, y = models.regression_data()
    fit = troubled(models.regression(np.column_stack([X[:, :2], 2.54 * X[:, 1]]), y))
    limits = profile_limits(fit, ["beta", {"sum": {"beta[age]": 1, "beta[dose]": 2.54}}])
    ols = sm.OLS(y, X[:, :2]).fit()
    half = ols.bse * np.sqrt(ols.df_resid * np.expm1(2 * CUT / y.size))
    expected = ols.params[:, None] + np.outer(half, [-1, 1])
    assert_allclose(limits["beta"], [expected[0], [-np.inf, np.inf], [-np.inf, np.inf]], 1e-5)
    assert_allclose(limits["sum"], expected[1], 1e-5)


def test_the_factors_of_an_identified_product_span_their_support():
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("a") * pm.HalfNormal("b"), 1, observed=SAMPLE)
    assert_allclose(profile_limits(troubled(model), "a")["a"], [0, np.inf])


def test_the_end_of_a_uniform_has_its_exact_interval():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfNormal("theta", 10), observed=[1, 2, 3, 7])
    limits = profile_limits(troubled(model), ["theta", {"mean": lambda theta: theta / 2}])
    expected = 7 / stats.beta.ppf([1, 0.05], 4, 1)
    assert_allclose([limits["theta"], 2 * limits["mean"]], [expected, expected], 1e-6)


def test_each_end_of_a_uniform_counts_once_and_its_width_twice():
    with pm.Model() as model:
        pm.Uniform(
            "y", pm.Normal("a", initval=-1), pm.Normal("b", initval=9), observed=[1, 2, 3, 7]
        )
    limits = profile_limits(troubled(model), ["b", {"width": lambda a, b: b - a}])
    widths = 6 * np.exp(stats.gamma.ppf(0.95, [1, 2]) / 4)
    assert_allclose([limits["b"][1] - 1, limits["width"][1]], widths, 1e-4)


def test_a_whole_number_that_is_no_switchpoint_has_the_usual_cut_off():
    y, sizes = np.array([9, 12, 11, 14]), np.arange(14, 61)
    with pm.Model() as model:
        pm.Binomial("y", pm.DiscreteUniform("n", 1, 60), 0.4, observed=y)
    profile = stats.binom.logpmf(y[:, None], sizes, 0.4).sum(axis=0)
    assert_allclose(
        profile_limits(troubled(model))["n"], sizes[profile > profile.max() - CUT][[0, -1]]
    )


def test_a_parameter_beside_a_wall_has_its_ordinary_profile():
    y = np.array([2.0, 3, 5, 9])
    with pm.Model() as model:
        pm.Pareto("y", alpha=pm.HalfNormal("alpha"), m=pm.HalfNormal("m"), observed=y)

    def loglik(alpha):
        return stats.pareto.logpdf(y, alpha, scale=2).sum()

    mle = 4 / np.log(y / 2).sum()
    expected = [crossing(loglik, loglik(mle), *ends) for ends in ((0.01, mle), (mle, 20))]
    assert_allclose(profile_limits(troubled(model), "alpha")["alpha"], expected, 1e-5)


def test_the_profile_of_a_median_regression_matches_linear_programming():
    X, y = models.regression_data(25)
    X = X[:, :2]

    def loglik(slope):
        residuals = y - slope * X[:, 1]
        return -y.size * np.log(np.abs(residuals - np.median(residuals)).mean())

    mle = sm.QuantReg(y, X).fit(p_tol=1e-10).params[1]
    expected = [crossing(loglik, loglik(mle), *ends) for ends in ((-5, mle), (mle, 5))]
    limits = profile_limits(troubled(models.regression(X, y, "laplace")), "beta[age]")
    assert_allclose(limits["beta"][0], expected, atol=1e-4)


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_switchpoint_and_its_rates_take_every_step_into_account(is_whole):
    y = models.SWITCHING

    def loglik(at, early=None):
        rates = np.where(np.arange(y.size) < at, early or y[:at].mean(), y[at:].mean())
        return stats.poisson.logpmf(y, rates).sum()

    steps = np.arange(1, y.size)
    profile = np.array([loglik(at) for at in steps])
    inside = steps[profile > profile.max() - 7.35 / 2]
    limits = profile_limits(troubled(models.switchpoint(is_whole=is_whole)))
    assert_allclose(limits["at"], [inside[0] - (not is_whole), inside[-1]], atol=1e-6)
    upper = crossing(lambda early: max(loglik(at, early) for at in steps), profile.max(), 5, 20)
    assert_allclose(limits["early"][1], upper, 1e-5)


def test_a_firth_fit_has_the_penalised_profile():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b"), observed=np.ones(6))

    def penalised(b):
        return 6.5 * special.log_expit(b) + 0.5 * special.log_expit(-b)

    mle = np.log(13)
    expected = [crossing(penalised, penalised(mle), *ends) for ends in ((-5, mle), (mle, 30))]
    assert_allclose(profile_limits(ppmle.fit(model, penalty="firth"))["b"], expected, atol=1e-4)


def test_a_robust_fit_rescales_its_profile():
    X, y = models.regression_data()
    fit = ppmle.fit(models.regression(X, y), fixed={"sigma": 1}).with_cov("sandwich")
    expected = sm.OLS(y, X).fit(cov_type="HC0").conf_int()
    assert_allclose(profile_limits(fit, "beta")["beta"], expected, atol=1e-5)
    curve = ppmle.profile(fit, "beta[age]", values=expected[1])
    assert_allclose(curve["deviance"], 2 * CUT, 1e-6)


def test_a_profile_that_finds_a_higher_maximum_hands_over_the_better_fit():
    y = np.array([-2.2, -2.0, 2.0, 2.1, 0.3])
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("m"), 0.6, observed=y)
    local = ppmle.fit(model, initvals={"m": -2}, starts=1)
    with pytest.raises(ppmle.HigherMaximumError, match="only a local maximum") as caught:
        profile_limits(local)
    assert caught.value.fit.loglik > local.loglik + 0.1


def test_a_search_that_fails_gives_nan_and_says_so(monkeypatch):
    def fail(problem, x, **options):
        raise profile.SearchFailed("stuck", x, 0.0)

    fit = ppmle.fit(models.normal())
    monkeypatch.setattr(profile, "is_maximum", lambda *arguments: False)
    monkeypatch.setattr(profile, "solve", fail)
    with pytest.warns(ppmle.FitWarning, match="did not converge"):
        assert np.isnan(profile_limits(fit, "mu")["mu"]).all()


def test_a_fixed_parameter_has_an_interval_of_no_width():
    limits = profile_limits(ppmle.fit(models.normal(), fixed={"sigma": 2}))
    assert_allclose(limits["sigma"], [2, 2])
    assert_allclose(limits["mu"], stats.norm.interval(0.95, SAMPLE.mean(), 2 / 8**0.5), 1e-5)


def test_a_curve_has_the_closed_form_at_the_values_given():
    grid = np.linspace(-20, 20, 9)
    curve = ppmle.profile(ppmle.fit(models.normal()), values={"mu": grid, "sigma": [-1, 1]})
    mu, sigma = (curve[curve["parameter"] == name] for name in ("mu", "sigma"))
    deviance = SAMPLE.size * np.log1p((grid - SAMPLE.mean()) ** 2 / SAMPLE.var())
    assert_allclose(mu["deviance"], deviance, 1e-6)
    assert_allclose(mu["signed_root"], np.sign(grid - SAMPLE.mean()) * deviance**0.5, 1e-6)
    assert_allclose(sigma["loglik"], [-np.inf, stats.norm.logpdf(SAMPLE, SAMPLE.mean()).sum()])


def test_a_default_curve_spans_its_interval_even_under_separation():
    curve = ppmle.profile(ppmle.fit(models.normal()), "mu", ci_prob=0.95)
    assert_allclose(curve["value"].iloc[[0, -1]], normal_mean_limits(SAMPLE), 1e-5)
    curve = ppmle.profile(troubled(models.separated()), "b", ci_prob=0.95)
    assert_allclose(curve["value"].iloc[0], -0.531629, atol=1e-5)
    assert curve["deviance"].is_monotonic_decreasing
    assert curve["deviance"].iloc[-1] < 0.01


def test_a_region_profiles_out_the_other_parameters():
    X, y = models.regression_data()
    region = ppmle.profile_region(
        ppmle.fit(models.regression(X, y)), "beta[age]", "sigma", points=5
    )
    age, sigma = np.meshgrid(region["beta[age]"], region["sigma"], indexing="ij")
    rss = np.vectorize(lambda b: sm.OLS(y - b * X[:, 1], X[:, [0, 2]]).fit().ssr)(age)
    loglik = -y.size * np.log(2 * np.pi * sigma**2) / 2 - rss / (2 * sigma**2)
    assert_allclose(region["loglik"], loglik, atol=1e-6)
    assert_allclose(region["level"], -np.expm1(loglik - sm.OLS(y, X).fit().llf), atol=1e-6)


def test_a_region_of_a_simplex_is_impossible_beyond_its_edge():
    fit = ppmle.fit(models.cells([12, 5, 3]))
    region = ppmle.profile_region(fit, "p[1]", "p[2]", values=([0.2, 0.7], [0.1, 0.4]))
    expected = [
        [
            stats.multinomial.logpmf([12, 5, 3], 20, [1 - a - b, a, b]) if a + b < 1 else -np.inf
            for b in (0.1, 0.4)
        ]
        for a in (0.2, 0.7)
    ]
    assert_allclose(region["loglik"], expected, 1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: profile_limits(fit, "mew"), "has no 'mew'"),
        (lambda fit: profile_limits(fit, ci_prob=95), "ci_prob"),
        (lambda fit: profile_limits(fit, ci_kind="hdi"), "ci_kind"),
        (lambda fit: profile_limits(fit.estimate), "result of ppmle.fit"),
        (lambda fit: ppmle.profile(fit, "mu", values={"sigma": [1]}), "not among"),
        (lambda fit: ppmle.profile(fit, "mu", values=[np.nan]), "finite numbers"),
        (lambda fit: ppmle.profile(fit, "mu", points=1), "points"),
        (lambda fit: ppmle.profile_region(fit, "mu", "mu"), "independently"),
        (lambda fit: ppmle.profile_region(fit, "mu", "sigma", values=[1, 2, 3]), "pair"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ppmle.ModelError, match=message):
        call(ppmle.fit(models.normal()))
