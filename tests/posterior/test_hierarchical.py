"""The one-way layout with known noise, whose posterior can be drawn from a grid."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import ppmle
from tests.models.priors import SHAPE, tree

Y = np.array([-3.1, 0.4, 2.9, 5.2, 1.1, -1.6, 3.8, 7.0])
COORDS = {"school": list("ABCDEFGH")}


def schools():
    with pm.Model(coords=COORDS) as model:
        mu, tau = pm.Normal("mu", 0, 1), pm.HalfNormal("tau", 1.5)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="school"), dims="school")
        pm.Normal("y", theta, pm.Data("noise", 1.0), observed=Y, dims="school")
    return model


def log_marginal_posterior(mu, tau):
    rows = stats.norm.logpdf(Y, np.expand_dims(mu, -1), np.hypot(1, np.expand_dims(tau, -1)))
    return rows.sum(-1) - mu**2 / 2 - (tau / 1.5) ** 2 / 2


@pytest.fixture(scope="module")
def posterior():
    rng = np.random.default_rng(0)
    mu, tau = (x.ravel() for x in np.meshgrid(np.linspace(-4, 6, 400), np.linspace(0.01, 9, 400)))
    weights = np.exp(log_marginal_posterior(mu, tau))
    picks = rng.choice(mu.size, SHAPE, p=weights / weights.sum())
    mu, tau = mu[picks][..., None], tau[picks][..., None]
    z = rng.normal(tau * (Y - mu) / (1 + tau**2), (1 + tau**2) ** -0.5)
    draws = {"mu": mu[..., 0], "tau": tau[..., 0], "z": z, "theta": mu + tau * z}
    return tree(draws, {"y": Y}, COORDS, {"z": ["school"], "theta": ["school"]})


@pytest.fixture(scope="module")
def fit():
    return ppmle.fit(schools())


@pytest.fixture(scope="module")
def found(fit, posterior):
    return ppmle.compare_posterior(fit, posterior)


def test_the_map_is_that_of_the_marginal_posterior(found):
    wanted = optimize.minimize(lambda x: -log_marginal_posterior(*x), [1, 2], tol=1e-10).x
    assert list(found.table["map"]) == pytest.approx(wanted, abs=1e-4)
    assert list(found.attribution) == ["mu", "tau"]
    assert found.warnings == ()
    assert any("marginal posterior" in note for note in found.notes)


def test_conditional_modes_stand_beside_the_group_effects(found, posterior):
    rows = found.groups[found.groups["variable"] == "theta"]
    shrunk = Y.mean() + (1 - 1 / Y.var()) * (Y - Y.mean())
    assert list(rows["mode"]) == pytest.approx(shrunk, abs=1e-5)
    assert list(rows["mean"]) == pytest.approx(
        posterior["posterior"]["theta"].mean(axis=(0, 1)).values
    )
    assert (rows["se"] > np.sqrt(1 - 1 / Y.var())).all()


def test_rows_that_depend_on_group_effects_have_their_draws_and_uncertainty(fit, posterior, found):
    rows = ppmle.compare_posterior(
        fit, posterior, var_names=["tau", "theta[H]"], predictions={"noise": 2.0}
    ).table
    for label in ("theta[H]", "y[H]"):
        wanted = found.groups.loc["theta[H]", ["mode", "se", "mean", "sd"]]
        assert list(rows.loc[label, ["mle", "se", "mean", "sd"]]) == pytest.approx(list(wanted))
    assert rows.loc["tau", "mle_upper"] == found.table.loc["tau", "mle_upper"]


def test_a_hierarchical_fit_is_saved_with_its_modes(fit, tmp_path):
    ppmle.save(fit, tmp_path / "fit.nc")
    alone, joined = ppmle.load(tmp_path / "fit.nc"), ppmle.load(tmp_path / "fit.nc", schools())
    assert ppmle.latent_summary(alone).equals(ppmle.latent_summary(fit))
    assert ppmle.confint(joined)["tau"].values == pytest.approx(ppmle.confint(fit)["tau"].values)


def test_its_datatree_has_the_marginal_log_likelihood_of_each_group(fit):
    rows = fit.to_datatree(10)["log_likelihood"]["marginal"].to_numpy().ravel()
    assert sorted(rows) == pytest.approx(sorted(stats.norm(Y.mean(), Y.std()).logpdf(Y)))
