"""Models whose free variables are not simply parameters or random effects."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pymc.distributions.transforms import Interval
from scipy import stats

import ppmle
from ppmle import ModelError
from ppmle.fitting.fit import maximised
from ppmle.problem.build import build_problem
from ppmle.problem.options import Options
from ppmle.problem.starts import Starts
from tests.support import agree, finding, fit, independent_optimum, matches_optimum

pytestmark = pytest.mark.filterwarnings("ignore:Initial distribution not specified")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 24))
Y = X[:, 0] + RNG.normal(size=100)
PAIRS = RNG.normal(size=(60, 1)) + RNG.normal(size=(60, 2))
WALK = RNG.normal(0.3, 0.5, 40).cumsum() + RNG.normal(size=40)
STEPS = np.minimum.outer(np.arange(1, 41), np.arange(1, 41))


def censored(lower=1.0, upper=None):
    with pm.Model() as model:
        mu, s = pm.Normal("mu"), pm.HalfNormal("s")
        within = Interval(lower, upper)
        pm.Normal("beyond", mu, s, shape=30, transform=within, initval=np.full(30, 1.5))
        pm.Normal("y", mu, s, observed=Y)
    return model


@pytest.mark.parametrize(("lower", "upper"), [(1.0, None), (None, 2.0), (1.0, 2.0)])
def test_censored_values_leave_the_probability_of_their_range(lower, upper):
    def loglik(*t):
        below = stats.norm.cdf([lower or -np.inf, upper or np.inf], *t)
        return stats.norm.logpdf(Y, *t).sum() + 30 * np.log(below[1] - below[0])

    result = fit(model := censored(lower, upper))
    matches_optimum(result, loglik, [0, 1])
    assert result.nobs == 130
    assert result.problem.graph.written is model
    assert not model.potentials


def test_a_range_on_the_log_scale_is_refused():
    with pm.Model() as model:
        rate = pm.HalfNormal("rate")
        pm.Exponential("later", rate, shape=3, transform=Interval(1, None), initval=np.full(3, 9))
        pm.Exponential("y", rate, observed=np.exp(Y))
    with pytest.raises(ModelError, match="default_transform="):
        fit(model)


def abilities(width=1.0):
    with pm.Model() as model:
        ability = pm.Normal("ability", 0, width, shape=(60, 1))
        pm.Normal("y", ability, pm.HalfNormal("s"), observed=PAIRS)
    return model


def test_a_vector_of_known_scale_is_integrated_out_and_assumed():
    def loglik(*t):
        return stats.multivariate_normal.logpdf(PAIRS, cov=1 + t[0] ** 2 * np.eye(2)).sum()

    result = fit(abilities())
    matches_optimum(result, loglik, [1], rtol=1e-4)
    assert result.problem.graph.assumed == ("ability",)
    assert "pass latent=[]" in result.notes[-1]


def test_a_vague_prior_stays_a_prior_and_the_bias_is_found():
    result = fit(abilities(width=100))
    agree(result.estimate, s=np.sqrt(PAIRS.var(axis=1).mean()))
    assert "pass latent=['ability']" in result.notes[-1]
    # The modified profile adds 60 log s, and s has the standard error s / sqrt(240).
    assert f"about {60 / np.sqrt(240):.2g} standard" in finding(result, "incidental").message


def test_fixed_effects_do_not_bias_a_poisson_regression():
    group, counts = np.arange(100) // 4, np.random.default_rng(1).poisson(np.exp(2 + X[:, 0] / 3))
    with pm.Model() as model:
        eta = pm.Flat("a", shape=25)[group] + pm.Normal("b") * X[:, 0]
        pm.Poisson("y", pt.exp(eta), observed=counts)
    assert not fit(model).findings


WALKS = {
    "steps": lambda: pm.Normal("e", 0, 0.5, shape=40).cumsum(),
    "walk": lambda: pm.GaussianRandomWalk("e", 0, 0.5, init_dist=pm.Normal.dist(0, 0.5), shape=40),
    "covariance": lambda: pm.MvNormal("e", np.zeros(40), STEPS / 4),
    "factor": lambda: np.tri(40) / 2 @ pm.Normal("e", shape=40),
}


@pytest.mark.parametrize("name", WALKS)
def test_a_walk_of_known_step_is_integrated_out_however_it_is_written(name):
    def loglik(*t):
        return stats.multivariate_normal.logpdf(WALK, cov=STEPS / 4 + t[0] ** 2 * np.eye(40))

    with pm.Model() as model:
        pm.Normal("y", WALKS[name](), pm.HalfNormal("s"), observed=WALK)
    matches_optimum(fit(model), loglik, [1], rtol=1e-4)


def z():
    return pm.Normal("z", shape=24)


def local():
    return pm.HalfCauchy("local", 1, shape=24)


def regularised():
    scales, tau, slab = local(), pm.HalfCauchy("tau", 1), pm.InverseGamma("slab", 1, 1)
    shrunk = scales * pt.sqrt(slab / (slab + tau**2 * scales**2))
    return X @ pm.Deterministic("beta", z() * tau * shrunk)


def factor():
    return pm.LKJCholeskyCov("L", n=24, eta=2, sd_dist=pm.Exponential.dist(1))[0]


PRIORS = {
    "tight": lambda: X @ pm.Normal("beta", 0, 0.1, shape=24),
    "tight and summed": lambda: (X * pm.Normal("beta", 0, 0.1, shape=24)).sum(axis=1),
    "horseshoe": lambda: X @ (z() * local() * pm.HalfCauchy("tau", 1)),
    "scaled last": lambda: pm.HalfCauchy("tau", 1) * (X @ (z() * local())),
    "centred": lambda: X @ pm.Normal("beta", 0, pm.HalfCauchy("tau", 1) * local()),
    "regularised": regularised,
    "spike and slab": lambda: X @ (z() * pm.Bernoulli("on", 0.5, shape=24)),
    "one draw": lambda: X @ pm.MvNormal("beta", np.zeros(24), chol=factor()),
    "one draw, not centred": lambda: X @ (factor() @ z()),
}


@pytest.mark.parametrize("name", PRIORS)
def test_any_prior_on_coefficients_gives_least_squares(name):
    with pm.Model() as model:
        pm.Normal("y", PRIORS[name](), pm.HalfNormal("s"), observed=Y)
    result, ols = fit(model), sm.OLS(Y, X).fit()
    [coefficients] = result.estimate.drop_vars("s").values()
    assert_allclose(coefficients, ols.params, atol=1e-7)
    assert (result.loglik, result.n_params) == (pytest.approx(ols.llf), 25)


@pytest.mark.parametrize("origin", [0, 5000])
def test_a_default_start_is_estimated_and_diffuse_under_reml(origin):
    def loglik(*t):
        cov = t[0] ** 2 * STEPS + t[2] ** 2 * np.eye(40)
        return stats.multivariate_normal.logpdf(WALK - t[1], cov=cov)

    with pm.Model() as model:
        level = pm.GaussianRandomWalk("level", sigma=pm.HalfNormal("tau"), shape=40)
        pm.Normal("y", level, pm.HalfNormal("s"), observed=WALK + origin)
    (tau, start, s), _, top = independent_optimum(loglik, [0.5, 0, 1])
    result = fit(model)
    agree(result.estimate, atol=1e-4, tau=tau, level_start=start + origin, s=s)
    assert result.loglik == pytest.approx(top)
    s, tau = np.sqrt(sm.tsa.UnobservedComponents(WALK, "llevel").fit(disp=False).params)
    agree(fit(model, reml=True).estimate, atol=1e-3, tau=tau, s=s)


@pytest.mark.parametrize("is_given", [False, True])
def test_only_a_start_that_the_user_gives_counts(is_given):
    start = {"init_dist": pm.Normal.dist(0, 100)} if is_given else {}
    with pm.Model() as model:
        rho = pm.Normal("rho", shape=2)
        pm.AR("y", rho, pm.HalfNormal("s"), constant=True, observed=WALK + 500, **start)
    first = is_given * stats.norm.logpdf(WALK[0] + 500, 0, 100)
    result = fit(model)
    assert result.loglik == pytest.approx(sm.tsa.AutoReg(WALK, 1).fit().llf + first)
    assert result.nobs == 39 + is_given


def with_gaps(gaps):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("x", mu, observed=X[20:, 0])
        filled = pt.set_subtensor(pt.as_tensor(X[:, 0])[:20], gaps(mu))
        pm.Normal("y", pm.Normal("b") * filled, observed=Y)
    return model


def test_cells_imputed_by_hand_are_missing_data():
    def loglik(*t):
        x, (mu, b) = X[20:, 0], t
        complete = stats.norm.logpdf(x, mu) + stats.norm.logpdf(Y[20:], b * x)
        return complete.sum() + stats.norm.logpdf(Y[:20], b * mu, np.hypot(1, b)).sum()

    result = fit(with_gaps(lambda mu: pm.Normal("gaps", mu, shape=20)))
    matches_optimum(result, loglik, [0, 1], rtol=1e-4)
    with pytest.raises(ModelError, match="no distribution to integrate over"):
        fit(with_gaps(lambda _: pm.Flat("gaps", shape=20)))


def test_a_choice_that_would_fail_is_not_offered():
    with pm.Model() as model:
        s = pm.HalfNormal("s")
        pm.Laplace("y", X[:, :6] @ pm.Normal("beta", 0, s, shape=6), s, observed=Y)
    with pytest.raises(ModelError, match=r"Pass latent=\[\] .* not possible"):
        fit(model)


@pytest.mark.parametrize("build", [censored, abilities])
def test_a_fit_that_was_saved_under_another_reading_opens_with_its_model(build, tmp_path):
    problem = build_problem(build(), Options(known_scale=False, restate=False))
    earlier = maximised(problem, Starts(), progressbar=False)
    # Such a file says nothing of its reading.
    object.__setattr__(earlier.problem, "options", Options())
    ppmle.save(earlier, tmp_path / "fit.nc")
    loaded = ppmle.load(tmp_path / "fit.nc", build())
    assert loaded.problem.likelihood.value(loaded.solution.point) == pytest.approx(earlier.loglik)


def test_a_known_scale_is_not_judged_where_fixed_values_would_fit_a_column_exactly():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(size=(60, 1)), [0.4, 0.7, 0.8, 0.9])
    with pm.Model() as model:
        trait = pm.Normal("trait", 0, 1, shape=(60, 1))
        pm.Normal("y", trait, pm.HalfNormal("s", shape=4), observed=y)
    fit = ppmle.fit(model)
    covariance = 1 + np.diag(fit.estimate["s"].values ** 2)
    assert fit.loglik == pytest.approx(stats.multivariate_normal.logpdf(y, cov=covariance).sum())


@pytest.mark.parametrize("upper", [np.inf, 2.0])
def test_a_constraint_may_set_the_range_of_censored_values(upper):
    def loglik(*t):
        below = stats.norm.cdf([1, upper], *t)
        return stats.norm.logpdf(Y, *t).sum() + 30 * np.log(below[1] - below[0])

    with pm.Model() as model:
        mu, s = pm.Normal("mu"), pm.HalfNormal("s")
        beyond = pm.Normal("beyond", mu, s, shape=30, initval=np.full(30, 1.5))
        pm.Potential("range", pt.switch((beyond > 1) & (beyond < upper), 0, -np.inf))
        pm.Normal("y", mu, s, observed=Y)
    matches_optimum(fit(model), loglik, [0, 1])
    matches_optimum(fit(model, likelihood=["y", "range"]), loglik, [0, 1])


def test_counts_that_a_constraint_censors_are_not_dropped():
    with pm.Model() as model:
        rate = pm.Exponential("rate", 0.1)
        many = pm.Poisson("many", rate, shape=10, initval=np.full(10, 7))
        pm.Potential("range", pt.switch(many >= 6, 0, -np.inf))
        pm.Poisson("y", rate, observed=[1, 4, 2, 5])
    with pytest.raises(ModelError, match=r"Use pm\.Censored"):
        fit(model)


def test_gaps_of_a_fixed_distribution_may_be_joined_to_the_data():
    def loglik(b, s):
        complete = stats.norm.logpdf(Y[15:], b * X[15:, 0], s)
        return complete.sum() + stats.norm.logpdf(Y[:15], 0, np.hypot(s, b)).sum()

    with pm.Model() as model:
        x = pt.concatenate([pm.Normal("gaps", shape=15), X[15:, 0]])
        pm.Normal("y", pm.Normal("b") * x, pm.HalfNormal("s"), observed=Y)
    matches_optimum(fit(model), loglik, [1, 1], rtol=1e-4)


def test_the_values_before_a_lagged_series_are_parameters():
    with pm.Model() as model:
        lagged = pt.concatenate([pm.Normal("before", shape=2), WALK[:-2]])
        pm.Normal("y", pm.Normal("rho") * lagged, pm.HalfNormal("s"), observed=WALK)
    rho = WALK[2:] @ WALK[:-2] / (WALK[:-2] @ WALK[:-2])
    agree(fit(model).estimate, rho=rho, before=WALK[:2] / rho)


def walk_with_gap(gap):
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        y = np.where(np.arange(40) == gap, np.nan, WALK + 3000)
        pm.GaussianRandomWalk("y", pm.Normal("drift"), pm.HalfNormal("s"), observed=y)
    return model


def test_a_series_with_a_gap_is_taken_given_its_start():
    steps, lengths = np.diff(np.delete(WALK, 5)), np.diff(np.delete(np.arange(40), 5))

    def loglik(drift, s):
        return stats.norm.logpdf(steps, drift * lengths, s * np.sqrt(lengths)).sum()

    result = fit(walk_with_gap(5))
    matches_optimum(result, loglik, [0, 1], rtol=1e-4)
    assert result.nobs == 38
    with pytest.raises(ModelError, match="starts with a missing value"):
        fit(walk_with_gap(0))


def test_true_values_around_known_ones_are_a_population():
    def loglik(b, s):
        return stats.norm.logpdf(Y, b * X[:, 0], np.hypot(s, 0.5 * b)).sum()

    with pm.Model() as model:
        x = pm.Normal("x", X[:, 0], 0.5)
        pm.Normal("y", pm.Normal("b") * x, pm.HalfNormal("s"), observed=Y)
    matches_optimum(fit(model), loglik, [1, 1], rtol=1e-4)


def flagged(y, width):
    with pm.Model() as model:
        shift = 8 * pm.Bernoulli("flag", pm.Uniform("share"), shape=y.shape)
        level = pm.Normal("level", 0, width, shape=(len(y), 1))
        pm.Normal("y", level + shift, pm.HalfNormal("s"), observed=y)
    return model


@pytest.mark.parametrize("rows", [2, 4])
def test_a_population_beside_discrete_latents_is_not_maximised_over(rows):
    with pytest.raises(ModelError, match="population to integrate over"):
        fit(flagged(X[:30, :rows] + X[:30, -1:], 1))


def test_vague_levels_beside_discrete_latents_are_estimated():
    y = X[:20, :6] + 8 * (np.arange(6) == 0)
    assert build_problem(flagged(y, 100)).latents.names == ["flag"]


def test_an_effect_that_acts_only_through_a_threshold_is_refused():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        above = pm.Normal("hidden", mu, shape=5, initval=np.full(5, 2.0)) > 1
        pm.Bernoulli("is_above", pt.switch(above, 1.0, 0.0), observed=np.ones(5, int))
        pm.Normal("y", mu, observed=Y)
    with pytest.raises(ModelError, match="kinks or edges"):
        fit(model, latent=["hidden"])
