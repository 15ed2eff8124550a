import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ppmle
from ppmle.inference.hypotheses.boundary import orthant_weights
from tests.inference import models
from tests.inference.models import SAMPLE, corrected_logit_ratio, troubled

TESTS = [ppmle.lr_test, ppmle.wald_test, ppmle.score_test]
SLOPES = {"beta[age]": 0, "beta[dose]": 0}
EFFECTS, ERRORS = np.array([2.1, -1.5, 0.3, 3.0, -0.8, 1.2]), np.array([1, 0.8, 1.2, 1, 0.9, 1.1])
COUNTS = np.array([0, 7, 2, 1, 9, 3, 0, 4, 5, 1])


@pytest.fixture(scope="module")
def logit():
    X, y = models.regression_data()
    return X, 1 * (y > 1), ppmle.fit(models.regression(X, y > 1, "logit"))


def test_the_three_tests_of_a_logit_match_statsmodels(logit):
    X, y, fit = logit
    full, small = (sm.GLM(y, columns, sm.families.Binomial()).fit() for columns in (X, X[:, :1]))
    expected = [
        2 * (full.llf - small.llf),
        full.wald_test(np.eye(3)[1:], scalar=True).statistic,
        small.score_test(exog_extra=X[:, 1:])[0].item(),
    ]
    for test, statistic in zip(TESTS, expected, strict=True):
        result = test(fit, SLOPES)
        assert result.df == 2
        referred = corrected_logit_ratio(X, y, 1) if test is ppmle.lr_test else statistic
        assert_allclose(
            [result.statistic, result.pvalue], [statistic, stats.chi2.sf(referred, 2)], 1e-5
        )


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("null", [{"gap": 0}, lambda a, b: a - b, ppmle.Equal({"a": 1, "b": -1})])
def test_all_three_agree_on_a_linear_hypothesis_about_normal_means(test, null):
    result = test(ppmle.fit(models.two_means(1, 4)), null)
    assert_allclose([result.statistic, result.df], [4.5, 1])


def test_a_nonlinear_hypothesis_has_its_closed_forms():
    fit, null = ppmle.fit(models.two_means(3, 4)), lambda a, b: a**2 + b**2 - 4
    assert_allclose([test(fit, null).statistic for test in TESTS], [9, 21**2 / 100, 9])


def test_a_whole_simplex_is_tested_on_its_natural_scale():
    counts, p = np.array([12, 5, 3]), np.array([0.3, 0.3, 0.4])
    fit, weights = ppmle.fit(models.cells(counts)), p**2 / counts
    slope = counts / p - np.average(counts / p, weights=weights)
    expected = [
        stats.power_divergence(counts, 20 * p, lambda_="log-likelihood").statistic,
        stats.power_divergence(counts, 20 * p, lambda_="neyman").statistic,
        weights @ slope**2,
    ]
    results = [test(fit, {"p": p}) for test in TESTS]
    assert_allclose([result.statistic for result in results], expected, 1e-7)
    assert [result.df for result in results] == [2, 2, 2]
    pearson = stats.chisquare(counts, 20 * p).statistic
    assert_allclose(ppmle.score_test(fit.with_cov("expected"), {"p": p}).statistic, pearson, 1e-6)


def test_a_robust_fit_gets_robust_tests_and_no_likelihood_ratio(logit):
    X, y, fit = logit
    robust = fit.with_cov("sandwich")
    full = sm.Logit(y, X).fit(disp=0, cov_type="HC0")
    wald = full.wald_test(np.eye(3)[1:], scalar=True).statistic
    assert_allclose(ppmle.wald_test(robust, SLOPES).statistic, wald, 1e-6)
    rows = (X[:, 1:] - X[:, 1:].mean(axis=0)) * (y - y.mean())[:, None]
    score = rows.sum(axis=0) @ np.linalg.solve(rows.T @ rows, rows.sum(axis=0))
    assert_allclose(ppmle.score_test(robust, SLOPES).statistic, score, 1e-6)
    with pytest.raises(ppmle.ModelError, match="wald_test or score_test"):
        ppmle.lr_test(robust, SLOPES)


def test_too_few_clusters_leave_a_joint_test_undefined(logit):
    few = logit[2].with_cov("cluster", groups=np.arange(60) % 2)
    with pytest.warns(ppmle.FitWarning, match="singular"):
        assert np.isnan(ppmle.wald_test(few, SLOPES).pvalue)
    with pytest.warns(ppmle.FitWarning, match="singular"):
        assert np.isnan(ppmle.score_test(few, {"beta": [0, 0, 0]}).pvalue)


def test_under_separation_only_the_wald_test_is_undefined():
    fit, table = troubled(models.separated()), [[2, 2], [0, 3]]
    lr = 2 * (4 * np.log(0.5) - 5 * np.log(5 / 7) - 2 * np.log(2 / 7))
    assert_allclose(ppmle.lr_test(fit, {"b": 0}).statistic, lr, 1e-6)
    pearson = stats.chi2_contingency(table, correction=False).statistic
    assert_allclose(ppmle.score_test(fit, {"b": 0}).statistic, pearson, 1e-6)
    with pytest.warns(ppmle.FitWarning, match="b has no standard error"):
        assert np.isnan(ppmle.wald_test(fit, {"b": 0}).statistic)
    assert_allclose([test(fit, {"a": 1}).statistic for test in TESTS[1:]], [1, 1.0861613], 1e-5)


def test_an_indefinite_information_gives_no_score_statistic():
    with pytest.warns(ppmle.FitWarning, match="not positive definite"):
        assert np.isnan(ppmle.score_test(ppmle.fit(models.normal()), {"sigma": 9}).statistic)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(
    "options", [{"bounds": {"a": (0, None)}}, {"constraints": ppmle.AtLeast("a")}]
)
def test_a_null_on_a_bound_is_the_one_sided_z_test(test, options):
    result = test(ppmle.fit(models.two_means(1.5, 2), **options), {"a": 0})
    assert_allclose([result.statistic, result.pvalue], [2.25, stats.norm.sf(1.5)])
    assert result.mixture == {0: 0.5, 1: 0.5}
    result = test(troubled(models.two_means(-1.5, 2), **options), {"a": 0})
    assert_allclose([result.statistic, result.pvalue], [0, 1], atol=1e-9)


@pytest.mark.parametrize("test", TESTS)
def test_two_bounds_get_weights_from_the_correlation(test):
    cov = np.array([[1, 0.6], [0.6, 1]])
    with pm.Model() as model:
        pm.MvNormal("y", pm.HalfNormal("m", shape=2), cov, observed=[1.0, -0.5])
    result = test(troubled(model), {"m": 0})
    both = stats.multivariate_normal(cov=cov).cdf([0, 0])
    assert_allclose(list(result.mixture.values()), [0.5 - both, 0.5, both], atol=1e-4)
    assert_allclose(result.statistic, 1.3**2 / 0.64)


@pytest.mark.parametrize("count", [3, 4])
def test_independent_bounds_have_binomial_weights(count):
    expected = stats.binom.pmf(np.arange(count + 1), count, 0.5)
    assert_allclose(orthant_weights(np.diag(np.arange(1.0, count + 1))), expected, atol=6e-3)


@pytest.mark.parametrize("null", [{"tau": 0}, lambda tau: tau**2, "fixed", "other model"])
def test_a_variance_of_zero_gets_half_the_tail(null):
    model = models.meta_analysis(EFFECTS, ERRORS)
    fit = ppmle.fit(model)
    if null == "fixed":
        null = ppmle.fit(model, fixed={"tau": 0})
    elif null == "other model":
        null = ppmle.fit(models.meta_analysis(EFFECTS, ERRORS, has_spread=False))
    pooled = stats.norm.logpdf(EFFECTS, np.average(EFFECTS, weights=ERRORS**-2), ERRORS).sum()
    statistic, result = 2 * (fit.loglik - pooled), ppmle.lr_test(fit, null)

    def restricted(tau):
        weights = 1 / (ERRORS**2 + tau**2)
        rows = stats.norm.logpdf(EFFECTS, np.average(EFFECTS, weights=weights), weights**-0.5)
        return rows.sum() - np.log(weights.sum()) / 2

    top = -optimize.minimize_scalar(lambda tau: -restricted(tau), (1, 2)).fun
    half = stats.chi2.sf(2 * (top - restricted(0)), 1) / 2
    assert_allclose([result.statistic, result.pvalue], [statistic, half])


@pytest.mark.parametrize("test", TESTS[1:])
def test_a_deviation_of_zero_has_no_wald_or_score_test(test):
    with pytest.warns(ppmle.FitWarning, match="score is zero"):
        assert np.isnan(test(ppmle.fit(models.meta_analysis(EFFECTS, ERRORS)), {"tau": 0}).pvalue)


def growth(kind):
    """Each subject's intercept and slope, seen with unit noise; the effects are summed out."""
    first, second = (np.random.default_rng(3).normal(size=(30, 2)) * [2, 1.6]).T
    with pm.Model() as model:
        if kind == "cholesky":
            factor = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.HalfNormal.dist(shape=2))[0]
            sd, shared, own = factor[0, 0], factor[1, 0], factor[1, 1] ** 2
        elif kind == "correlation":
            sd, slope, rho = pm.HalfNormal("sd"), pm.HalfNormal("slope"), pm.Uniform("rho", -1, 1)
            shared, own = rho * slope, (1 - rho**2) * slope**2
        else:
            sd, shared, own = pm.HalfNormal("sd"), 0.0, 0.0
        pm.Normal("first", 0, pm.math.sqrt(1 + sd**2), observed=first)
        spread = pm.math.sqrt(1 + own + shared**2 / (1 + sd**2))
        pm.Normal("second", sd * shared / (1 + sd**2) * first, spread, observed=second)
    return ppmle.fit(model)


@pytest.mark.parametrize(
    ("kind", "nulls"),
    [
        ("cholesky", [{"chol_stds[1]": 0}, {"chol[1]": 0, "chol[2]": 0}]),
        ("correlation", [{"slope": 0}]),
    ],
)
def test_a_variance_goes_with_its_covariance(kind, nulls):
    large, small = growth(kind), growth("intercept")
    for null in [*nulls, small]:
        result = ppmle.lr_test(large, null)
        assert (result.df, result.mixture) == (2, {1: 0.5, 2: 0.5})
        assert_allclose(result.statistic, 2 * (large.loglik - small.loglik), 1e-6)


def test_the_poisson_is_on_the_edge_of_the_negative_binomial():
    fit, poisson = ppmle.fit(models.counts(COUNTS)), ppmle.fit(models.counts(COUNTS, "poisson"))
    statistic = 2 * (fit.loglik - stats.poisson.logpmf(COUNTS, COUNTS.mean()).sum())
    for null in (poisson, {"alpha": np.inf}):
        assert_allclose(ppmle.lr_test(fit, null).pvalue, stats.chi2.sf(statistic, 1) / 2, 1e-4)


@pytest.mark.parametrize("is_reciprocal", [True, False])
def test_the_poisson_is_on_that_edge_however_alpha_is_written(is_reciprocal):
    with pm.Model():
        alpha = 1 / pm.HalfFlat("phi") if is_reciprocal else pm.math.exp(pm.Flat("a"))
        pm.NegativeBinomial("y", mu=pm.HalfFlat("mu"), alpha=alpha, observed=COUNTS)
        fit = ppmle.fit()
    statistic = 2 * (fit.loglik - stats.poisson.logpmf(COUNTS, COUNTS.mean()).sum())
    for null in [ppmle.fit(models.counts(COUNTS, "poisson"))] + [{"phi": 0}] * is_reciprocal:
        assert_allclose(ppmle.lr_test(fit, null).pvalue, stats.chi2.sf(statistic, 1) / 2, 1e-4)


@pytest.mark.parametrize("mean", [1e4, 1e6, 1e9])
def test_the_poisson_is_on_that_edge_however_large_the_counts(mean):
    y = np.round(mean + np.sqrt(1.5 * mean) * stats.norm.ppf(np.arange(0.01, 1, 0.02)))
    fit, poisson = ppmle.fit(models.counts(y)), ppmle.fit(models.counts(y, "poisson"))
    # Counts this large are normal, and the test is that of a normal's variance.
    ratio = y.var() / y.mean()
    for null in (poisson, {"alpha": np.inf}):
        result = ppmle.lr_test(fit, null)
        assert_allclose(result.statistic, y.size * (ratio - 1 - np.log(ratio)), 1e-3)
        assert result.mixture == {0: 0.5, 1: 0.5}
    assert result.null == "alpha = inf"


def test_a_p_value_that_underflows_is_not_printed_as_zero():
    result = ppmle.wald_test(ppmle.fit(models.normal()), {"mu": 1e4})
    assert "p-value < 1e-300" in repr(result)


def test_an_inner_value_of_a_positive_parameter_is_no_edge():
    y = np.abs(SAMPLE)
    with pm.Model() as weibull:
        pm.Weibull("y", pm.HalfNormal("shape"), pm.HalfNormal("scale"), observed=y)
    with pm.Model() as exponential:
        pm.Exponential("y", pm.HalfNormal("rate"), observed=y)
    result = ppmle.lr_test(ppmle.fit(exponential), ppmle.fit(weibull))
    assert (result.mixture, result.notes) == ({1: 1.0}, ())


def test_two_fits_give_the_same_test_as_the_restriction(logit):
    X, y, fit = logit
    small = ppmle.fit(models.regression(X[:, :1], y, "logit"))
    expected = sm.Logit(y, X).fit(disp=0).llr, stats.chi2.sf(corrected_logit_ratio(X, y, 1), 2)
    for result in (ppmle.lr_test(fit, small), ppmle.lr_test(small, fit)):
        assert_allclose([result.statistic, result.pvalue], expected, 1e-6)


def test_fits_that_cannot_be_compared_are_refused(logit):
    X, y, fit = logit
    noise = np.column_stack([X[:, 0], np.cos(np.arange(60)), np.sin(np.arange(60))])
    others = {
        "different data": ppmle.fit(models.regression(X[1:, :1], y[1:], "logit")),
        "weights": ppmle.fit(models.regression(X[:, :1], y, "logit"), weights=np.full(60, 2)),
        "neither is nested": ppmle.fit(models.regression(noise, y, "logit")),
        "densities": ppmle.fit(models.regression(X, y)),
        "penalty": ppmle.fit(models.regression(X[:, :1], y, "logit"), penalty="firth"),
    }
    for message, other in others.items():
        with pytest.raises(ppmle.ModelError, match=message):
            ppmle.lr_test(fit, other)
    with pytest.raises(ppmle.ModelError, match="lower log-likelihood"):
        ppmle.lr_test(
            others["neither is nested"], ppmle.fit(models.regression(X[:, :2], y, "logit"))
        )


def test_two_restrictions_of_one_model_must_be_nested(logit):
    model = logit[2].problem.graph.model
    large = ppmle.fit(model, fixed={"beta[one]": 0})
    with pytest.raises(ppmle.ModelError, match="not nested"):
        ppmle.lr_test(large, ppmle.fit(model, fixed=SLOPES))


@pytest.mark.parametrize("test", TESTS)
def test_a_parameter_that_vanishes_under_the_null_leaves_no_chi_square(test):
    t = np.linspace(0, 3, 12)
    y = 2 * np.exp(-t) + 0.3 * np.cos(7 * t)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * pm.math.exp(-pm.HalfNormal("rate") * t), 1, observed=y)
    with pytest.warns(ppmle.FitWarning, match="does not depend on rate"):
        assert np.isnan(test(ppmle.fit(model), {"a": 0}).pvalue)
    with pytest.warns(ppmle.FitWarning, match="does not depend on at"):
        test(troubled(models.switchpoint()), lambda early, late: early - late)


def test_what_the_data_cannot_tell_is_not_tested():
    X, y = models.regression_data()
    fit = troubled(models.regression(np.column_stack([X[:, :2], X[:, 1]]), y))
    with pytest.raises(ppmle.ModelError, match="cannot tell"):
        ppmle.lr_test(fit, {"beta[age]": 0})
    result = ppmle.lr_test(fit, SLOPES)
    large, small = sm.OLS(y, X[:, :2]).fit(), sm.OLS(y, X[:, :1]).fit()
    expected = large.compare_lr_test(small)[0], *large.compare_f_test(small)[1:]
    assert_allclose([result.statistic, result.pvalue, result.df], expected, 1e-6)


def test_data_that_are_impossible_under_the_null_reject_it():
    result = ppmle.lr_test(ppmle.fit(models.cells([3, 2, 1])), {"p": [0.5, 0.5, 0]})
    assert (result.statistic, result.pvalue) == (np.inf, 0)


def test_the_bootstrap_is_seeded_and_recovers_the_t_test():
    y = np.array([1.2, 0.3, 2.8, -0.4])
    fit = ppmle.fit(models.normal(y))
    result = ppmle.lr_test(fit, {"mu": 0}, bootstrap=299, random_seed=1)
    exact = stats.ttest_1samp(y, 0).pvalue
    assert abs(result.pvalue - exact) < 3 * np.sqrt(exact * (1 - exact) / 300)
    again = ppmle.lr_test(fit, {"mu": 0}, bootstrap=19, random_seed=1)
    assert_allclose(again.replicates, result.replicates[:19])


def test_a_bootstrap_between_two_models_is_that_of_the_restriction():
    fit = ppmle.fit(models.meta_analysis(EFFECTS, ERRORS))
    pooled = ppmle.fit(models.meta_analysis(EFFECTS, ERRORS, has_spread=False))
    first, second = (
        ppmle.lr_test(fit, null, bootstrap=19, random_seed=1).replicates
        for null in ({"tau": 0}, pooled)
    )
    assert_allclose(first, second, atol=1e-6)
    assert 0 < np.count_nonzero(first > 1e-6) < 19


def test_a_test_prints_its_hypothesis_and_its_distribution():
    text = repr(ppmle.lr_test(ppmle.fit(models.two_means(1.5, 2, prior=pm.HalfNormal)), {"a": 0}))
    assert text.startswith("Likelihood ratio test of a = 0\nstatistic 2.25, df 1, p-value 0.06681")
    assert "0.5 chi2(0) + 0.5 chi2(1)" in text


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(
    ("null", "message"),
    [
        ({"mew": 0}, "no parameter 'mew'"),
        ({}, "empty"),
        ({"sigma": -1}, "outside"),
        ({"mu": [1, 2]}, "shape"),
        ({"mu": np.inf}, "finite"),
        ({"sigma": 1}, "nothing to test"),
        ({"sigma": 2}, "another value"),
        ([lambda mu: mu, lambda mu: 2 * mu], "redundant"),
        (ppmle.AtMost("mu"), "equalities"),
    ],
)
def test_bad_hypotheses_are_named(test, null, message):
    with pytest.raises(ppmle.ModelError, match=message):
        test(ppmle.fit(models.normal(), fixed={"sigma": 1}), null)


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
@pytest.mark.parametrize("repeated", [1, 2])
def test_a_repeated_predictor_counts_once_beside_separation(repeated):
    rng = np.random.default_rng(0)
    is_mixed = np.arange(120) >= 15
    X = np.column_stack([np.ones(120), is_mixed, rng.normal(size=(2, 120))[0]])
    X = np.insert(X, repeated, X[:, repeated], axis=1)
    y = np.where(is_mixed, rng.random(120) < 0.5, 1)
    with pm.Model():
        pm.Bernoulli("y", logit_p=X @ pm.Flat("b", shape=4), observed=y)
        fit = ppmle.fit()
    assert fit.n_params == np.linalg.matrix_rank(X)
    assert ppmle.lr_test(fit, null={f"b[{repeated}]": 0, f"b[{repeated + 1}]": 0}).df == 1
