"""The finding for a vector of coefficients, against least squares and the ridge's closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import xarray as xr

from ppmle.model.priors import DeclaredPriors
from ppmle.posterior.vectors import shrunk_vectors
from ppmle.problem.build import build_problem
from ppmle.problem.options import Options
from ppmle.problem.starts import Starts

RNG = np.random.default_rng(3)
X = RNG.normal(size=(40, 8))
Y = X @ RNG.normal(0, 0.3, 8) + RNG.normal(size=40)
TAU, DRAWS = 0.2, 8000


def _ridge(x=X, y=Y, centre=0.0):
    """Exact draws, their mean and the ridge's degrees of freedom, for unit noise."""
    covariance = np.linalg.inv(x.T @ x + np.eye(x.shape[1]) / TAU**2)
    mean = covariance @ (x.T @ y + centre / TAU**2)
    draws = np.random.default_rng(0).multivariate_normal(mean, covariance, DRAWS)
    return draws, mean, np.trace(x.T @ x @ covariance)


def _found(model, draws, replaced=None, *, is_solved=True, **options):
    problem, solution = build_problem(model, Options(**options)), None
    if is_solved:
        problem, solution = problem.latents.solve(Starts())
    samples = xr.Dataset()
    for name, values in draws.items():
        dims = [f"{name}_dim_{k}" for k in range(np.ndim(values) - 1)]
        samples[name] = ("chain", "draw", *dims), np.asarray(values)[None]
    priors = replaced and DeclaredPriors(problem.graph, problem.space, replaced)
    return shrunk_vectors(problem, solution, samples, 0.95, priors)


def _agrees(found, centre=0.0):
    _, mean, freedom = _ridge(centre=centre)
    mle, se = np.linalg.lstsq(X, Y)[0], np.sqrt(np.diag(np.linalg.inv(X.T @ X)))
    np.testing.assert_allclose(found.table["mle"], mle, atol=1e-6)
    np.testing.assert_allclose(found.table["mle_upper"], mle + 1.959964 * se, atol=1e-5)
    np.testing.assert_allclose(found.table["median"], mean, atol=0.01)
    kept = np.linalg.norm((mean - centre) / se) / np.linalg.norm((mle - centre) / se)
    assert found.shrinkage == pytest.approx(1 - kept, abs=0.015)
    assert found.effective_parameters == pytest.approx(freedom, rel=0.03)
    assert f"shrank by {found.shrinkage:.0%} as a whole" in found.message


@pytest.mark.parametrize("centre", [0.0, 1.0])
def test_a_fixed_prior_shrinks_towards_its_centre(centre):
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("beta", 0, 9, shape=8), 1, observed=Y)
    replaced = {"beta": pm.Normal.dist(centre, TAU)}
    found = _found(model, {"beta": _ridge(centre=centre)[0]}, replaced)["beta"]
    _agrees(found, centre)
    assert (found.size, found.is_pooled) == (8, False)
    assert ("towards zero" in found.message) == (centre == 0)


def _z():
    return pm.Normal("z", dims="x")


FORMS = {
    "centred": (lambda tau: X @ pm.Normal("beta", 0, tau, dims="x"), "beta"),
    "named": (lambda tau: pm.math.dot(X, pm.Deterministic("b", tau * _z(), dims="x")), "b"),
    "unnamed": (lambda tau: pm.Data("X", X) @ (_z() * tau), "coefficients"),
    "transposed": (lambda tau: (_z() * tau) @ X.T, "coefficients"),
    "summed": (lambda tau: (X * (_z() * tau)).sum(axis=1), "coefficients"),
    "scaled afterwards": (lambda tau: tau * (X @ _z()), "coefficients"),
}


@pytest.mark.parametrize(("mean", "name"), FORMS.values(), ids=FORMS)
def test_a_ridge_with_a_free_scale_is_set_against_least_squares(mean, name):
    with pm.Model(coords={"x": list("abcdefgh")}) as model:
        pm.Normal("y", mean(pm.HalfNormal("tau")), 1, observed=Y)
    beta, variables = _ridge()[0], list(model.named_vars)
    found = _found(model, {"beta": beta, "z": beta / TAU, "tau": np.full(DRAWS, TAU)})
    assert list(found) == [name]
    _agrees(found[name])
    assert found[name].is_pooled
    assert found[name].table.index[0] == f"{name}[a]"
    assert list(model.named_vars) == variables


def test_a_horseshoe_is_set_against_least_squares_with_its_own_noise():
    with pm.Model() as model:
        beta = (
            pm.Normal("z", shape=8) * pm.HalfCauchy("local", 1, shape=8) * pm.HalfCauchy("tau", 1)
        )
        pm.Normal("y", pm.Normal("a") + X @ beta, pm.HalfNormal("sigma"), observed=Y)
    ones = np.ones(DRAWS)
    [found] = _found(model, {"z_local_tau": _ridge()[0], "a": 0 * ones, "sigma": ones}).values()
    expected = sm.OLS(Y, sm.add_constant(X)).fit()
    np.testing.assert_allclose(found.table["mle"], expected.params[1:], atol=1e-6)
    np.testing.assert_allclose(found.table["se"], expected.bse[1:] * np.sqrt(31 / 40), rtol=1e-5)


def test_small_coefficients_that_shrank_alone_are_mentioned():
    y = np.array([0.4, -0.6, 0.5, 20, -30, 25])
    with pm.Model() as model:
        pm.Normal("y", pm.Cauchy("b", 0, 0.1, shape=6), 1, observed=y)
    draws = np.where(abs(y) < 1, y / 4, y) + np.linspace(-1, 1, 101)[:, None]
    message = _found(model, {"b": draws})["b"].message
    assert "hardly shrank as a whole" in message
    assert "the half nearest zero shrank by 75%" in message


def test_more_coefficients_than_rows_have_no_unpooled_estimate():
    wide = np.random.default_rng(1).normal(size=(40, 60))
    with pm.Model() as model:
        pm.Normal("y", wide @ pm.Normal("b", 0, pm.HalfNormal("tau"), shape=60), 1, observed=Y)
    draws, _, freedom = _ridge(wide)
    found = _found(model, {"b": draws, "tau": np.full(DRAWS, TAU)})["b"]
    assert found.table["mle"].isna().all()
    assert np.isnan(found.shrinkage)
    assert found.effective_parameters == pytest.approx(freedom, rel=0.03)
    assert "no unpooled estimates, because 40 rows of data are too few" in found.message


def test_separation_is_named():
    success = Y > 0
    x = np.c_[X[:, :5], success & (X[:, 5] > 0.5)]
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, 1, shape=6), observed=success)
    found = _found(model, {"b": _ridge(x)[0]})["b"]
    assert found.table["mle"].isna().tolist() == [False] * 5 + [True]
    assert "1 of the 6 coefficients in b has no estimate" in found.message
    assert "separation" in found.message


@pytest.mark.parametrize("by_matrix", [False, True])
def test_group_effects_and_short_vectors_get_no_finding(by_matrix):
    group = np.arange(40) % 5
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=5)
        effects = np.eye(5)[group] @ u if by_matrix else u[group]
        pm.Normal("y", effects + X[:, :4] @ pm.Normal("b", shape=4), 1, observed=Y + group)
    draws = _ridge()[0]
    assert _found(model, {"u": draws[:, :5], "b": draws[:, :4], "tau": np.ones(DRAWS)}) == {}


def test_group_effects_stay_random_beside_an_unpooled_vector():
    group = np.arange(40) % 10
    y = Y + np.random.default_rng(2).normal(0, 1.5, 10)[group]
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("sd"), shape=10)
        b = pm.Normal("b", 0, pm.HalfNormal("tau"), shape=8)
        pm.Normal("y", u[group] + X @ b, pm.HalfNormal("sigma"), observed=y)
    draws = {"b": _ridge()[0]} | dict.fromkeys(["sd", "tau", "sigma"], np.ones(DRAWS))
    expected = sm.MixedLM(y, X, group).fit(reml=False).fe_params
    np.testing.assert_allclose(_found(model, draws)["b"].table["mle"], expected, atol=1e-3)


def test_a_bambi_horseshoe_is_found_among_the_other_terms():
    bmb = pytest.importorskip("bambi")
    frame = pd.DataFrame(X[:, :6], columns=list("pqrstf")).assign(y=Y)
    name = "c(p, q, r, s, t)"
    model = bmb.Model(f"y ~ f + {name}", frame, priors={name: bmb.Prior("Horseshoe")})
    draws = {name: _ridge()[0][:, :5]} | dict.fromkeys(["Intercept", "f", "sigma"], np.ones(DRAWS))
    found = _found(model, draws)[name]
    expected = sm.OLS(Y, sm.add_constant(X[:, :6])).fit().params[1:6]
    np.testing.assert_allclose(found.table["mle"], expected, atol=1e-6)
