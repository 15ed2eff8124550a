"""Small models that invite endless work get the right answer, or an honest refusal."""

import tracemalloc
import warnings

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize

import ppmle
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.likelihood.protocol import Expansion, Likelihood
from ppmle.model.reader import read_model
from ppmle.optimize import budget, solve
from ppmle.optimize.box import Box
from ppmle.optimize.local.trust_region import TrustRegion
from tests.benchmarks import small_models
from tests.support import finding, fit, matches_optimum


def test_a_spent_budget_says_what_is_not_known(monkeypatch):
    with pm.Model() as ridge:
        pm.Poisson("y", pm.Normal("a", 1) ** 2 + pm.Normal("b", 2) ** 2, observed=[1, 4, 2])
    fit(ridge, "unidentified")
    monkeypatch.setattr(budget, "_PER_ITERATION", 0)
    with pytest.raises(ppmle.ConvergenceError, match="not known whether"):
        ppmle.fit(ridge)


def test_a_spent_budget_does_not_let_a_lower_maximum_pass_for_the_highest(monkeypatch):
    with pm.Model() as model:
        a, b = pm.Normal("a", -2), pm.Normal("b")
        # A strict maximum near a = -2, and a higher ridge on a circle.
        low, high = -((a + 2) ** 2) - b**2, 3 - ((a - 3) ** 2 + (b - 1) ** 2 - 4) ** 2 / 20
        pm.Potential("y", pm.math.maximum(low, high))
    assert fit(model, "unidentified", starts=20).loglik == pytest.approx(3, abs=1e-6)
    monkeypatch.setattr(budget, "_PER_ITERATION", 0)
    with pytest.raises(ppmle.ConvergenceError, match="not known whether"):
        ppmle.fit(model, starts=20)


@pytest.mark.parametrize("is_centred", [True, False])
def test_a_random_slope_on_the_year_has_the_maximum_of_a_balanced_design(is_centred):
    rng, t = np.random.default_rng(5), np.arange(5.0) - 2
    design, group = np.c_[np.ones(5), t], np.repeat(np.arange(9), 5)
    y = design @ (rng.normal(size=(2, 9)) * [[2], [1]]) + 0.4 * rng.normal(size=(5, 9))
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.HalfNormal.dist(5))
        b = pm.Normal("b", shape=2)
        if is_centred:
            u = pm.MvNormal("u", b, chol=chol, shape=(9, 2))
        else:
            u = b + (chol @ pm.Normal("z", shape=(2, 9))).T
        mean = u[group, 0] + u[group, 1] * np.tile(t + 1995, 9)
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=y.T.ravel())
    lines, squares, *_ = np.linalg.lstsq(design, y)
    result = fit(model)
    assert float(result.estimate["s"]) == pytest.approx(np.sqrt(squares.sum() / 27), rel=1e-6)
    assert float(result.estimate["b"][1]) == pytest.approx(lines[1].mean(), rel=1e-6)
    assert float(result.se["b"][1]) == pytest.approx(lines[1].std() / 3, rel=1e-4)


def test_rows_entered_twice_leave_no_noise():
    group = np.repeat(np.arange(5), 2)
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=5)
        pm.Normal(
            "y", u[group], pm.HalfNormal("s"), observed=np.array([12, 17, 9, 14, 21.0])[group]
        )
    assert finding(fit(model, "no_maximum"), "unbounded").parameters == ("s",)


def test_late_entry_is_exact_far_from_the_maximum():
    rng = np.random.default_rng(2)
    entry = rng.uniform(100, 300, 30)
    life, end = np.hypot(entry, 400 * np.sqrt(rng.exponential(size=30))), entry + 200
    seen = np.minimum(life, end)
    with pm.Model() as model:
        weibull = pm.Weibull.dist(pm.HalfNormal("k"), pm.HalfNormal("scale"))
        pm.Censored("t", pm.Truncated.dist(weibull, lower=entry), None, end, observed=seen)

    def loglik(k, scale):
        hazards = np.log(k / seen * (seen / scale) ** k)
        return hazards[life < end].sum() - ((seen / scale) ** k - (entry / scale) ** k).sum()

    far = ModelLikelihood(read_model(model)).value(np.array([3.0, 2.0]))
    assert far == pytest.approx(loglik(3, 2), rel=1e-12)
    matches_optimum(fit(model), loglik, [2, 400])


def test_a_margin_that_never_vanishes_has_no_threshold():
    x = np.random.default_rng(0).normal(size=500)
    with pm.Model() as model:
        scale, knot = pm.HalfNormal("scale"), pm.Normal("knot")
        mean = abs(x / scale) + pm.math.maximum(pm.math.exp(knot) - np.arange(500) % 2 - 1, 0)
        pm.Normal("y", mean, observed=x)
    found = ModelLikelihood(read_model(model)).nonsmooth.thresholds(np.array([1.3, 0.2]))
    assert not found[0].size
    assert_allclose(found[1], np.log([1, 2]), atol=1e-12)


def test_a_running_sum_takes_no_square_of_the_rows():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=5000), rng.integers(3, size=5000)
    design = np.c_[x, np.eye(3)[group]].cumsum(axis=0)
    y = design @ [0.5, 0.1, -0.1, 0] + np.arange(1, 5001) + rng.normal(size=5000)
    with pm.Model() as model:
        steps = 1 + pm.Normal("b") * x + pm.Normal("drift", shape=3)[group]
        pm.Normal("y", steps.cumsum(), pm.HalfNormal("s"), observed=y)
    tracemalloc.start()
    result = fit(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 5000**2 / 4
    assert result.loglik == pytest.approx(sm.OLS(y - np.arange(1, 5001), design).fit().llf)


def test_profile_limits_of_many_coefficients_lie_on_the_cut_off():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 35))
    y = rng.logistic(size=200) < X[:, 0]
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=X @ pm.Normal("b", shape=35), observed=y)
    result = fit(model)
    for limit in ppmle.confint(result, ["b[0]"], ci_kind="profile")["b"].to_numpy().ravel():
        held = sm.GLM(y, X[:, 1:], sm.families.Binomial(), offset=limit * X[:, 0]).fit()
        assert 2 * (result.loglik - held.llf) == pytest.approx(3.841459, abs=1e-3)


def counted(monkeypatch, owner, name):
    """A list that gains an entry at each call."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


def test_a_collinear_mixed_model_is_solved_once(monkeypatch):
    rng, group = np.random.default_rng(0), np.arange(120) % 6
    x = rng.normal(size=120)
    y = rng.poisson(np.exp(2 + x / 3 + rng.normal(size=6)[group] / 2))

    def declared(design):
        with pm.Model() as model:
            u = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=6)
            eta = u[group] + design @ pm.Normal("b", shape=design.shape[1])
            pm.Poisson("y", pm.math.exp(eta), observed=y)
        return model

    reduced, searches = fit(declared(x[:, None])), counted(monkeypatch, solve, "solve")
    assert fit(declared(np.c_[x, 2 * x]), "unidentified").loglik == pytest.approx(reduced.loglik)
    assert len(searches) == 1


def test_a_scale_that_collapses_along_the_year_is_seen_to_be_unbounded():
    model, data = small_models.declared(small_models.heteroscedastic, 8)
    assert (data.n, data.trouble) == (8, "year")
    assert fit(model, "no_maximum").loglik == np.inf


def test_a_search_that_creeps_along_a_ridge_stops():
    class Creeping(Likelihood):
        """Every Newton step gains the same negligible amount."""

        size = 1

        def value(self, x):
            return 1e-9 * x[0]

        def score(self, x):
            return np.array([1e-9])

        def expand(self, x, basis=None):
            return Expansion(self.value(x), self.score(x), np.array([[1e-9]]))

    region = TrustRegion(Creeping(), Box.unbounded(1))
    climb = region.climb(np.zeros(1), 1e-8, 1000, lambda *_: None)
    assert climb.has_stalled
    assert climb.iterations < 30


def test_a_skew_normal_of_repeated_rows_reaches_its_half_normal_limit():
    model, data = small_models.declared(small_models.skew_normal, 7)
    assert data.trouble == "twice"
    design = np.c_[np.ones(data.n), data.X]
    frontiers = [
        optimize.minimize(
            lambda b: np.mean((data.y - design @ b) ** 2),
            np.zeros(3),
            method="SLSQP",
            constraints=optimize.LinearConstraint(design, *sides),
            tol=1e-12,
        )
        for sides in [(-np.inf, data.y), (data.y, np.inf)]
    ]
    variance = min(frontier.fun for frontier in frontiers)
    result = fit(model, "no_maximum")
    expected = data.n * (np.log(2 / np.sqrt(2 * np.pi * variance)) - 0.5)
    assert result.loglik == pytest.approx(expected, abs=1e-3)
    # The plane rests on fewer points than it has coefficients, so only a combination is pinned.
    assert np.isnan(result.se["b0"])
    assert np.isnan(result.se["b"]).all()


@pytest.mark.parametrize("has_gaps", [False, True])
def test_columns_in_very_different_units_have_their_own_covariance(has_gaps):
    rng, units = np.random.default_rng(2), np.array([1e5, 500, 1, 0.01, 20])
    y = (rng.normal(size=(60, 5)) + rng.normal(size=(60, 1)) + 2) * units
    # With gaps in the last column alone, the others keep their sample moments.
    seen = np.ma.masked_array(y, has_gaps & (np.arange(300).reshape(60, 5) % 40 == 4))
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        chol = pm.LKJCholeskyCov("L", n=5, eta=2, sd_dist=pm.HalfNormal.dist(units))[0]
        pm.MvNormal("y", pm.Normal("mu", shape=5), chol=chol, observed=seen if has_gaps else y)
    result = fit(model, max_iterations=80)
    assert_allclose(result.estimate["mu"][:4], y.mean(axis=0)[:4], rtol=1e-6)
    factor = np.linalg.cholesky(np.cov(y[:, :4].T, bias=True))
    assert_allclose(result.estimate["L"][:10], factor[np.tril_indices(4)], rtol=1e-5)


def test_a_long_level_walk_of_counts_is_on_its_bound():
    y = np.random.default_rng(0).poisson(3, 7000)
    with pm.Model() as model:
        start = pm.Normal.dist(0, 1)
        walk = pm.GaussianRandomWalk("walk", 0, pm.HalfNormal("tau"), init_dist=start, shape=y.size)
        pm.Poisson("y", pm.math.exp(walk), observed=y)
    tracemalloc.start()
    result, (_, peak) = fit(model, "boundary"), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert float(result.estimate["tau"]) == 0
    assert peak < 8 * y.size**2 / 4
