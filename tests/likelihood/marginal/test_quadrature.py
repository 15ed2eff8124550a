"""Models that are not normal, against direct numerical integration and a dense Laplace formula."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats
from scipy.special import expit

import ppmle
from ppmle import ModelError
from ppmle.problem.build import build_problem
from tests.models.grouped import (
    BINARY,
    COUNTS,
    GROUP,
    LEVEL,
    OTHER,
    T,
    W,
    Y,
    Z,
    assert_score_is_slope,
    at,
)

GRID = np.linspace(-25, 25, 10_001)[:, None]
VALUES = {"a": 0.3, "b": 0.7, "tau": 0.9, "rho": 0.5, "sigma": 0.8, "cuts": [0.0, 1.2]}


def normal_effects():
    return pm.Normal("u", 0, pm.HalfNormal("tau"), shape=12)[GROUP]


def logit():
    pm.Bernoulli("y", logit_p=pm.Normal("b") * T + normal_effects(), observed=BINARY)


def probit():
    pm.Bernoulli("y", p=pm.math.invprobit(pm.Normal("b") * T + normal_effects()), observed=BINARY)


def negative_binomial():
    mean = pt.exp(pm.Normal("a") + normal_effects())
    pm.NegativeBinomial("y", mu=mean, alpha=pm.HalfNormal("sigma"), observed=COUNTS)


def ordinal():
    cuts = pm.Normal("cuts", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
    pm.OrderedLogistic("y", normal_effects(), cuts, observed=LEVEL, compute_p=False)


def categorical():
    eta = pm.Normal("a") + normal_effects()
    pm.Categorical("y", logit_p=pt.stack([0 * T, eta, 2 * eta], axis=1), observed=LEVEL)


def nonlinear():
    size = pt.exp(pm.Normal("a") + pm.HalfNormal("tau") * pm.Normal("z", shape=12))
    pm.Normal("y", size[GROUP], pm.HalfNormal("sigma"), observed=Y + 2)


def censored():
    response = pm.Normal.dist(normal_effects(), pm.HalfNormal("sigma"))
    pm.Censored("y", response, lower=0, upper=None, observed=np.maximum(Y, 0))


def heavy_tails():
    u = pm.StudentT("u", nu=5, mu=pm.Normal("a"), sigma=pm.HalfNormal("tau"), shape=12)
    pm.Poisson("y", pt.exp(u[GROUP]), observed=COUNTS)


def double_exponential():
    u = pm.Laplace("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=12)
    pm.Poisson("y", pt.exp(u[GROUP]), observed=COUNTS)


def poisson(u):
    return stats.poisson.logpmf(COUNTS, np.exp(u))


def levels(u):
    return np.log(
        expit(np.array([0, 1.2, np.inf])[LEVEL] - u)
        - expit(np.array([-np.inf, 0, 1.2])[LEVEL] - u)
        + 1e-300
    )


NORMAL = stats.norm(0, 0.9)
CASES = [
    (logit, NORMAL, lambda u: special.log_expit((2 * BINARY - 1) * (0.7 * T + u))),
    (probit, NORMAL, lambda u: special.log_ndtr((2 * BINARY - 1) * (0.7 * T + u))),
    (
        negative_binomial,
        NORMAL,
        lambda u: stats.nbinom.logpmf(COUNTS, 0.8, expit(np.log(0.8) - 0.3 - u)),
    ),
    (ordinal, NORMAL, levels),
    (
        categorical,
        stats.norm(0.3, 0.9),
        lambda u: LEVEL * u - np.log(1 + np.exp(u) + np.exp(2 * u)),
    ),
    (nonlinear, stats.norm(0.3, 0.9), lambda u: stats.norm.logpdf(Y + 2, np.exp(u), 0.8)),
    (
        censored,
        NORMAL,
        lambda u: np.where(Y > 0, stats.norm.logpdf(Y, u, 0.8), special.log_ndtr(-u / 0.8)),
    ),
    (heavy_tails, stats.t(5, 0.3, 0.9), poisson),
    (double_exponential, stats.laplace(0.3, 0.9), poisson),
]


def integrated(effects, rows):
    """Each group's log-likelihood, by the trapezoid rule."""
    return special.logsumexp(rows(GRID) @ Z + effects.logpdf(GRID), axis=0) + np.log(0.005)


def built(declare):
    with pm.Model() as model:
        declare()
    return model


@pytest.mark.parametrize(("declare", "effects", "rows"), CASES, ids=[c[0].__name__ for c in CASES])
def test_quadrature_is_the_integral_and_every_score_is_exact(declare, effects, rows):
    likelihood, x = at(built(declare), VALUES, quadrature=61)
    # No normal rule converges fast on a kink, or on the power tail of a group of zero counts.
    tolerance = 1e-3 if declare in (double_exponential, heavy_tails) else 1e-6
    np.testing.assert_allclose(likelihood.pointwise(x), integrated(effects, rows), atol=tolerance)
    assert_score_is_slope(likelihood.with_points(1), x)
    assert_score_is_slope(likelihood.with_points(3).weighted(np.arange(12.0)), x)
    assert_score_is_slope(likelihood.with_points(1).weighted(np.arange(12.0)), x)


def test_gamma_frailties_give_the_negative_binomial():
    with pm.Model() as model:
        shape = pm.HalfNormal("sigma")
        pm.Poisson("y", pm.HalfNormal("a") * pm.Gamma("u", shape, shape, shape=72), observed=COUNTS)
    likelihood, x = at(model, {"a": 2, "sigma": 3}, quadrature=41)
    assert likelihood.value(x) == pytest.approx(stats.nbinom.logpmf(COUNTS, 3, 0.6).sum(), abs=1e-5)
    assert_score_is_slope(likelihood.with_points(1), x)


def test_beta_effects_give_the_beta_binomial():
    with pm.Model() as model:
        p = pm.Beta("p", pm.HalfNormal("a"), pm.HalfNormal("b"), shape=72)
        pm.Binomial("y", 20, p, observed=COUNTS)
    likelihood, x = at(model, {"a": 2, "b": 9}, quadrature=41)
    expected = stats.betabinom.logpmf(COUNTS, 20, 2, 9).sum()
    assert likelihood.value(x) == pytest.approx(expected, abs=1e-5)


def test_dirichlet_effects_give_the_dirichlet_multinomial():
    counts, shares = (Z.T @ np.eye(3)[LEVEL]).astype(int), np.array([2.0, 3, 4])
    with pm.Model() as model:
        p = pm.Dirichlet("p", pm.HalfNormal("a", shape=3), shape=(12, 3))
        pm.Multinomial("y", 6, p, observed=counts)
    likelihood, x = at(model, {"a": shares}, quadrature=15)
    expected = stats.dirichlet_multinomial.logpmf(counts, shares, 6).sum()
    assert likelihood.value(x) == pytest.approx(expected, abs=1e-3)


def test_quadrature_in_two_dimensions_is_the_double_integral():
    with pm.Model() as model:
        first, second = (pm.Normal(f"u_{s}", 0, pm.HalfNormal(s), shape=12) for s in ("tau", "rho"))
        pm.Bernoulli("y", logit_p=first[GROUP] + second[GROUP] * T, observed=BINARY)
    a, b = (axis.reshape(-1, 1) for axis in np.meshgrid(*[np.linspace(-7, 7, 71)] * 2))
    rows = special.log_expit((2 * BINARY - 1) * (0.9 * a + 0.5 * b * T)) @ Z
    expected = special.logsumexp(rows + stats.norm.logpdf(a) + stats.norm.logpdf(b), axis=0)
    likelihood, x = at(model, VALUES, quadrature=15)
    np.testing.assert_allclose(likelihood.pointwise(x), expected + 2 * np.log(0.2), atol=1e-7)
    assert_score_is_slope(likelihood.with_points(4), x)


def crossed_counts():
    other = pm.Normal("v", 0, pm.HalfNormal("rho"), shape=6)[OTHER]
    pm.Poisson("y", pt.exp(pm.Normal("a") + normal_effects() + other), observed=COUNTS)


def test_laplace_for_crossed_effects_is_the_dense_formula():
    design = np.hstack([0.9 * Z, 0.5 * W])

    def loss(z):
        return -poisson(0.3 + design @ z).sum() + z @ z / 2

    def slope(z):
        return z - (COUNTS - np.exp(0.3 + design @ z)) @ design

    z = optimize.root(slope, np.zeros(18), tol=1e-13).x
    information = np.eye(18) + design.T * np.exp(0.3 + design @ z) @ design
    likelihood, x = at(built(crossed_counts), VALUES)
    assert likelihood.value(x) == pytest.approx(-loss(z) - np.linalg.slogdet(information)[1] / 2)
    assert_score_is_slope(likelihood, x)
    assert_score_is_slope(*at(built(crossed_counts), VALUES, reml=True))


def test_crossed_effects_have_quadrature_in_one_factor_and_no_clusters():
    likelihood, x = at(built(crossed_counts), VALUES, quadrature=5)
    assert_score_is_slope(likelihood, x)
    with pytest.raises(ModelError, match="no independent terms"):
        likelihood.scores(x)


def test_a_result_does_not_depend_on_the_calls_before_it():
    likelihood, x = at(built(logit), VALUES)
    first = likelihood.expand(x)
    for other in (3 * x, x / 50, -x):
        likelihood.expand(other)
    again = likelihood.expand(x)
    assert again.value == pytest.approx(first.value, abs=1e-11)
    np.testing.assert_allclose(again.score, first.score, atol=1e-10)
    np.testing.assert_allclose(again.information, first.information, rtol=1e-5)


def test_binary_pairs_get_the_accurate_fit_by_default():
    rng, pair = np.random.default_rng(0), np.repeat(np.arange(200), 2)
    y = rng.binomial(1, expit(0.5 + 2 * rng.normal(size=200)[pair]))
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=200)
        pm.Bernoulli("y", logit_p=u[pair], observed=y)
    totals, grid = np.bincount(y.reshape(-1, 2).sum(1)), GRID[::20]

    def loss(point):
        p = expit(point[0] + point[1] * grid)
        cells = np.hstack([(1 - p) ** 2, p * (1 - p), p**2]) * stats.norm.pdf(grid) * 0.1
        return -totals @ np.log(cells.sum(0))

    best = optimize.minimize(loss, [0, 1], method="Nelder-Mead", options={"xatol": 1e-7}).x
    fit, laplace = ppmle.fit(model), ppmle.fit(model, quadrature=1)
    assert (np.abs(fit.estimates.value - best) < 0.02 * fit.estimates.se).all()
    assert abs(laplace.estimate["tau"] - best[1]) > fit.se["tau"]
    assert [finding.kind for finding in fit.findings] == ["quadrature"]
    again = build_problem(model, fit.problem.options).likelihood
    assert again.value(fit.solution.point) == pytest.approx(fit.loglik, abs=1e-9)


def test_large_groups_keep_the_laplace_approximation():
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("a") + normal_effects()), observed=10 * COUNTS)
    assert "by the Laplace approximation" in repr(ppmle.fit(model))


def test_a_response_with_kinks_is_refused():
    with pm.Model() as model:
        pm.Laplace("y", normal_effects(), 1, observed=Y)
    with pytest.raises(ModelError, match="density of y has kinks"):
        ppmle.fit(model)


def test_an_impossible_count_is_named():
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(normal_effects()), observed=np.where(np.arange(72) == 3, -1, COUNTS))
    with pytest.raises(ModelError, match="row 3"):
        ppmle.fit(model)


def test_a_scale_that_starts_tiny_does_not_pass_for_a_gaussian_model():
    with pm.Model() as model:
        u = pm.Normal("u", 0, pt.exp(pm.Normal("log_tau", -20)), shape=12)
        pm.Bernoulli("y", logit_p=u[GROUP], observed=BINARY)
    assert "Laplace" in build_problem(model).latents.notes[0]
