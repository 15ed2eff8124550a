import math

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ppmle
from ppmle import AtLeast, AtMost, Equal
from tests.inference import models
from tests.inference.models import CUT, SAMPLE, crossing, troubled


def both(dataset):
    return [float(dataset["a"]), float(dataset["b"])]


@pytest.mark.parametrize(
    "constraint",
    [
        lambda beta: beta[1] + 2 * beta[2] - 0.5,
        Equal({"beta[age]": 1, "beta[dose]": 2}, 0.5),
        Equal({"beta": [[0, 1, 2]]}, [0.5]),
        Equal(lambda values: float(values["beta[age]"]) + 2 * float(values["beta[dose]"]), 0.5),
        Equal(lambda beta: pm.math.exp(beta[1]) * pm.math.exp(2 * beta[2]), math.exp(0.5)),
    ],
)
def test_a_linear_restriction_matches_statsmodels_however_it_is_written(constraint):
    X, y = models.regression_data()
    fit = ppmle.fit(models.regression(X, y > 1, "logit"), constraints=constraint)
    expected = sm.GLM(y > 1, X, sm.families.Binomial()).fit_constrained(([[0, 1, 2]], [0.5]))
    assert_allclose(fit.estimate["beta"], expected.params, atol=1e-6)
    assert_allclose(fit.cov, expected.cov_params(), atol=1e-6)
    assert (fit.status, fit.n_params) == ("converged", 2)
    assert_allclose(fit.loglik, expected.llf)


@pytest.mark.parametrize(
    ("data", "radius"),
    [
        ((3, 4), lambda a, b: a**2 + b**2),
        ((0.1, -0.2), lambda a, b: a**2 + b**2),
        ((-3, 0), lambda a, b: math.hypot(a, b)),
    ],
)
def test_on_a_circle_the_covariance_has_the_curvature_of_the_lagrangian(radius, data):
    fit = ppmle.fit(models.two_means(*data), constraints=Equal(radius, 1))
    length = np.hypot(*data)
    tangent = np.array([-data[1], data[0]]) / length
    assert_allclose(both(fit.estimate), np.array(data) / length, atol=1e-7)
    assert_allclose(fit.cov, np.outer(tangent, tangent) / length, atol=1e-6)


def test_the_better_branch_of_a_hyperbola_is_found():
    fit = ppmle.fit(models.two_means(-2, -2.0), constraints=Equal(lambda a, b: a * b, 3))
    assert_allclose(both(fit.estimate), [-(3**0.5)] * 2, 1e-7)


def test_an_inequality_that_does_not_bind_changes_nothing():
    fit = ppmle.fit(models.two_means(1, 2), constraints=AtMost(lambda a, b: a + b, 3.5))
    assert fit.status == "converged"
    assert "Constraints: g1(a, b) <= 3.5." in repr(fit)
    assert_allclose(both(fit.estimate), [1, 2])
    assert_allclose(fit.cov, np.eye(2), atol=1e-9)


def test_an_inequality_that_binds_is_a_boundary_with_a_finding():
    with pytest.warns(ppmle.FitWarning, match="a - b >= 0 binds"):
        fit = ppmle.fit(models.two_means(1, 2), constraints=AtLeast({"a": 1, "b": -1}))
    assert (fit.status, fit.n_params, fit.findings[0].parameters) == ("boundary", 2, ("a", "b"))
    assert_allclose(both(fit.estimate), [1.5, 1.5])
    assert_allclose(fit.cov, np.full((2, 2), 0.5))
    gap = ppmle.summary(fit, "gap", ci_kind="profile").iloc[0]
    assert np.isnan(gap["se"])
    assert_allclose(gap.iloc[2:4], [0, np.sqrt(1 + 4 * CUT) - 1], atol=1e-5)


def test_what_an_inequality_alone_holds_has_no_standard_error():
    fit = troubled(models.two_means(1, 2), constraints=AtMost("a", 0.25))
    assert_allclose(both(fit.estimate), [0.25, 2])
    assert_allclose(both(fit.se), [np.nan, 1])


@pytest.mark.parametrize("seed", range(4))
def test_more_inequalities_than_parameters_match_quadratic_programming(seed):
    rng = np.random.default_rng(seed)
    y, A, b = 3 * rng.normal(size=3), rng.normal(size=(6, 3)), rng.uniform(0.1, 1, 6)
    with pm.Model() as model:
        pm.Normal(
            "y", pm.HalfNormal("m", shape=3) if seed % 2 else pm.Normal("m", shape=3), 1, observed=y
        )
    expected = optimize.minimize(
        lambda m: ((m - y) ** 2).sum() / 2,
        np.zeros(3),
        jac=lambda m: m - y,
        method="SLSQP",
        bounds=[(0 if seed % 2 else None, None)] * 3,
        constraints=optimize.LinearConstraint(A, ub=b),
        tol=1e-13,
    )
    fit = troubled(model, constraints=AtMost({"m": A}, b))
    assert_allclose(fit.estimate["m"], expected.x, atol=1e-6)
    assert fit.status == "boundary"


def test_monotone_means_pool_their_violators():
    y = np.array([1.0, 3, 2, 2.5, 6, 4, 7])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m", shape=y.size), 1, observed=y)
    fit = troubled(model, constraints=AtLeast(lambda m: m[1:] - m[:-1]))
    assert_allclose(fit.estimate["m"], optimize.isotonic_regression(y).x, atol=1e-6)


@pytest.mark.parametrize(("kind", "data"), [(AtMost, (3, 4)), (AtLeast, (0.3, 0.4))])
def test_a_curved_inequality_binds_from_inside_or_outside(kind, data):
    fit = troubled(models.two_means(*data), constraints=kind(lambda a, b: a**2 + b**2, 1))
    assert_allclose(both(fit.estimate), [0.6, 0.8], 1e-6)


def test_an_inequality_picks_one_labelling_of_a_mixture():
    with pm.Model() as model:
        y = [-2.3, -1.9, -2.1, -1.6, 1.7, 2.2, 2, 2.5]
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("m", shape=2), pm.HalfNormal("s"), observed=y)
    fit = ppmle.fit(model, constraints=AtLeast(lambda m: m[0] - m[1]))
    assert_allclose(fit.estimate["m"], [2.1, -1.975], 1e-6)


def test_an_equality_can_press_a_parameter_onto_its_bound():
    fit = troubled(models.two_means(3, -1, prior=pm.HalfNormal), constraints=lambda a, b: a + b - 1)
    assert fit.status == "boundary"
    assert_allclose(both(fit.estimate), [1, 0], atol=1e-9)
    assert_allclose(both(fit.se), np.nan)


def test_a_restriction_can_identify_a_model_or_fail_to():
    X, y = models.regression_data()
    model = models.regression(np.column_stack([X[:, :2], X[:, 1]]), y)
    ols = sm.OLS(y, X[:, :2]).fit().params
    fit = ppmle.fit(model, constraints=lambda beta: beta[1] - beta[2])
    assert_allclose(fit.estimate["beta"], [ols[0], ols[1] / 2, ols[1] / 2], 1e-7)
    fit = troubled(model, constraints=lambda beta: beta[1] + beta[2] - ols[1])
    assert fit.status == "unidentified"
    assert_allclose(fit.estimate["beta"], [ols[0], np.nan, np.nan], 1e-6)


def test_separation_is_still_seen_under_a_restriction():
    x, y = np.array([-2.0, -1, 1, 2]), [0, 0, 1, 1]
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a") * x + pm.Normal("b") * x**3, observed=y)
    fit = troubled(model, constraints=lambda a, b: a - b)
    assert fit.status == "no_maximum"
    assert both(fit.estimate) == [np.inf, np.inf]


def test_a_restricted_median_regression_matches_the_substituted_one():
    X, y = models.regression_data(25)
    fit = troubled(models.regression(X, y, "laplace"), constraints=lambda beta: beta[1] + beta[2])
    expected = sm.QuantReg(y, np.column_stack([X[:, 0], X[:, 1] - X[:, 2]])).fit(p_tol=1e-10).params
    assert_allclose(fit.estimate["beta"], [*expected, -expected[1]], atol=1e-5)
    assert np.isnan(fit.se["beta"]).all()


@pytest.mark.parametrize("k", [0, 1, 3])
def test_one_cell_of_a_simplex_can_be_fixed(k):
    counts = np.array([12, 5, 3, 10])
    fit = ppmle.fit(models.cells(counts), fixed={f"p[{k}]": 0.4})
    n = counts.sum() - counts[k]
    is_free, share = np.arange(4) != k, np.minimum(counts / n, 1)
    assert_allclose(fit.estimate["p"], np.where(is_free, 0.6 * share, 0.4))
    assert_allclose(fit.se["p"], is_free * 0.6 * np.sqrt(share * (1 - share) / n), atol=1e-12)
    assert fit.n_params == 2


def test_an_empty_cell_can_be_fixed_at_zero():
    fit = troubled(models.cells([12, 0, 3]), fixed={"p[1]": 0})
    assert_allclose(fit.estimate["p"], [0.8, 0, 0.2], atol=1e-9)
    assert (fit.status, fit.n_params) == ("converged", 1)


def test_one_element_of_an_ordered_or_zero_sum_variable_can_be_fixed():
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        pm.Normal(
            "y", pm.Normal("m", shape=3, transform=ordered, initval=[0, 1, 2]), observed=[1, 2, 6]
        )
        pm.Normal("z", pm.ZeroSumNormal("d", shape=3), observed=[1.0, 2.0, -3.0])
    fit = ppmle.fit(model, fixed={"m[1]": 4, "d[2]": 1})
    assert_allclose(fit.estimate["m"], [1, 4, 6])
    assert_allclose(fit.estimate["d"], [-1, 0, 1], atol=1e-9)
    assert_allclose(fit.se["d"], [0.5**0.5, 0.5**0.5, 0], atol=1e-12)


def test_a_variable_whose_bound_is_a_parameter_can_be_fixed():
    with pm.Model() as model:
        a = pm.HalfNormal("a")
        pm.Normal("y", pm.math.stack([a, pm.Uniform("b", 0, a)]), observed=[5.0, 1.0])
    fit = ppmle.fit(model, fixed={"b": 2})
    assert_allclose(both(fit.estimate), [5, 2])
    assert_allclose(both(fit.se), [1, 0], atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [{"fixed": {"a": 2, "b": 1}}, {"constraints": [Equal("gap", 1), lambda a, b: a + b - 3]}],
)
def test_every_parameter_can_be_held(options):
    fit = ppmle.fit(models.two_means(1, 2), **options)
    assert (fit.status, fit.n_params) == ("converged", 0)
    assert_allclose(fit.loglik, stats.norm.logpdf([1, 2], [2, 1]).sum())
    assert_allclose(ppmle.confint(fit)["a"], [2, 2])


def test_a_switchpoint_is_enumerated_under_a_restriction():
    y = models.SWITCHING
    fit = troubled(models.switchpoint(), constraints=lambda early, late: early - 3 * late)

    def loglik(at):
        shape = np.where(np.arange(y.size) < at, 3, 1)
        return stats.poisson.logpmf(y, shape * y.sum() / shape.sum()).sum()

    assert fit.estimate["at"] == max(range(1, y.size), key=loglik)
    assert_allclose(fit.loglik, loglik(fit.estimate["at"].item()))


def test_profiles_and_tests_keep_the_restrictions_of_their_fit():
    fit = ppmle.fit(models.normal(), constraints=lambda mu, sigma: mu - sigma)

    def loglik(mu):
        return stats.norm.logpdf(SAMPLE, mu, mu).sum()

    mle = float(fit.estimate["mu"])
    expected = [crossing(loglik, fit.loglik, *ends) for ends in ((0.1, mle), (mle, 9))]
    assert_allclose(
        ppmle.confint(fit, ci_kind="profile").to_dataarray(), [expected, expected], 1e-5
    )
    test = ppmle.lr_test(fit, {"mu": 1.5})
    assert_allclose([test.statistic, test.df], [2 * (loglik(mle) - loglik(1.5)), 1])
    slope, bend = (
        (loglik(1.501) - loglik(1.499)) / 0.002,
        (loglik(1.501) + loglik(1.499) - 2 * loglik(1.5)) / 1e-6,
    )
    assert_allclose(ppmle.score_test(fit, {"mu": 1.5}).statistic, slope**2 / -bend, 1e-4)


def test_a_sandwich_covariance_respects_the_restrictions():
    X, y = models.regression_data()
    fit = ppmle.fit(models.regression(X, y), constraints=lambda beta: beta[1] + beta[2])
    se = sm.OLS(y, np.column_stack([X[:, 0], X[:, 1] - X[:, 2]])).fit(cov_type="HC0").bse
    assert_allclose(fit.with_cov("sandwich").se["beta"], se[[0, 1, 1]], 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraints": [lambda a, b: a - b, lambda a, b: 2 * b - 2 * a]}, "g2.*is redundant"),
        ({"constraints": [Equal("gap", 1), Equal(lambda a, b: a - b, 2)]}, "contradictory"),
        ({"constraints": Equal("a", 1), "fixed": {"a": 1}}, "redundant"),
        ({"constraints": [AtLeast("a", 2), AtMost("a", 1)]}, "infeasible"),
        ({"constraints": Equal(lambda a, b: a + b, -1)}, "infeasible"),
        ({"constraints": lambda a, b: a <= b}, "True or False"),
        ({"constraints": lambda a, c: a - c}, "no parameter 'c'"),
        ({"constraints": lambda a: a.nothing}, "AttributeError"),
        ({"constraints": "a = b"}, "no parameter 'a = b'"),
        ({"constraints": 3}, "name or a function"),
        ({"constraints": Equal("a", [1, 2])}, "shape"),
        ({"constraints": lambda a: np.log(-a)}, "NaN"),
        ({"fixed": {"a": -1}}, "outside"),
        ({"fixed": ["a"]}, "dict"),
    ],
)
def test_bad_restrictions_are_named(options, message):
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.fit(models.two_means(1, 2, prior=pm.HalfNormal), **options)


def test_a_fixed_discrete_value_must_be_whole():
    with pytest.raises(ppmle.ModelError, match="whole number"):
        ppmle.fit(models.switchpoint(), fixed={"at": 3.5})


def test_cells_that_cannot_fit_in_a_simplex_are_refused():
    with pytest.raises(ppmle.ModelError, match="infeasible"):
        ppmle.fit(models.cells([1, 2, 3]), fixed={"p[0]": 0.7, "p[1]": 0.6})


def test_a_constraint_on_other_parameters_leaves_a_runaway_one():
    def lomax(y, shape, scale):
        return pm.math.log(shape / scale) - (shape + 1) * pm.math.log1p(y / scale)

    # Data with a lighter tail than the exponential's, which is the Lomax's limit.
    y = (np.arange(30) + 0.5) / 30
    with pm.Model() as model:
        pm.CustomDist("y", pm.HalfNormal("shape"), pm.HalfNormal("scale"), logp=lomax, observed=y)
        pm.Normal("w", pm.Normal("c", shape=2), 1, observed=[1, 2])
    with pytest.warns(ppmle.FitWarning, match="no_maximum"):
        fit = ppmle.fit(model, constraints=Equal({"c[0]": 1, "c[1]": -1}))
    assert fit.estimate["shape"] == fit.estimate["scale"] == np.inf
    assert_allclose(fit.loglik, stats.expon.logpdf(y, 0, 0.5).sum() + 2 * stats.norm.logpdf(0.5))


@pytest.mark.parametrize("kind", ["observed", "sandwich"])
def test_a_held_cell_has_no_error_under_any_covariance(kind):
    with pm.Model():
        cells = pm.Dirichlet("p", np.ones(4))
        pm.Categorical("y", cells, observed=np.repeat(range(4), [5, 9, 13, 7]))
        assert ppmle.fit(fixed={"p[2]": 0.3}).with_cov(kind).se["p"][2] == 0
