"""Posteriors of models whose latents are summed out, assumed or restated."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import ppmle
from ppmle.posterior import sample as sampling


def moments(grid, log_density):
    weights = special.softmax(log_density)
    mean = (weights * grid).sum()
    return mean, np.sqrt((weights * (grid - mean) ** 2).sum())


def assert_follows(draws, grid, log_density):
    mean, sd = moments(grid, log_density)
    assert draws.mean().item() == pytest.approx(mean, abs=0.1 * sd)
    assert draws.std().item() == pytest.approx(sd, rel=0.08)


def drawn(fit, priors=None, **options):
    posterior = ppmle.sample(fit, priors, random_seed=1, **options)["posterior"]
    assert posterior.attrs["sampling_method"] == "importance sampling"
    return posterior


def test_discrete_latents_are_drawn_with_the_parameters():
    seen = np.random.default_rng(0).binomial(3, 0.4 * (np.arange(60) < 35))
    with pm.Model() as model:
        there = pm.Bernoulli("there", pm.Beta("psi", 8, 2), shape=60)
        pm.Deterministic("total", there.sum())
        pm.Binomial("seen", 3, 0.4 * there, observed=seen)
    psi = np.linspace(0.001, 0.999, 500)
    present = psi[:, None] * stats.binom.pmf(seen, 3, 0.4)
    either = present + (1 - psi[:, None]) * (seen == 0)
    density = np.log(either).sum(1) + stats.beta.logpdf(psi, 8, 2)
    posterior = drawn(fit := ppmle.fit(model))
    assert_follows(posterior["psi"], psi, density)
    total = special.softmax(density) @ (present / either).sum(1)
    assert posterior["total"].mean() == pytest.approx(total, abs=0.3)
    assert (posterior["there"].values[..., seen > 0] == 1).all()
    found = ppmle.compare_posterior(fit, random_seed=1)
    assert found.table.loc["psi", "prior_shift"] > 0.3
    assert found.groups["shift"].drop("total").abs().max() < 0.3
    assert "Conditional means" in str(found)


def test_conjugate_effects_are_drawn_given_the_data():
    y = np.random.default_rng(0).negative_binomial(3, 0.4, 30)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 3, pm.Exponential("b", 1), shape=30), observed=y)
    b = np.linspace(0.2, 2, 500)
    density = stats.nbinom.logpmf(y, 3, (b / (1 + b))[:, None]).sum(1) - b
    posterior = drawn(ppmle.fit(model))
    assert_follows(posterior["b"], b, density)
    means = (3 + y) * (special.softmax(density) @ (1 / (1 + b)))
    np.testing.assert_allclose(posterior["rate"].mean(["chain", "draw"]), means, rtol=0.05)


def test_censored_values_are_drawn_within_their_range():
    y = np.random.default_rng(0).normal(0, 1, 20)
    with pm.Model() as model:
        mu, above = pm.Normal("mu", 0, 1), pm.distributions.transforms.Interval(1.5, None)
        beyond = pm.Normal("beyond", mu, 1, shape=6, transform=above, initval=np.full(6, 2.0))
        pm.Deterministic("longest", beyond.max())
        pm.Normal("y", mu, 1, observed=y)
    grid = np.linspace(-2, 2, 500)
    density = stats.norm.logpdf(y, grid[:, None]).sum(1) + 6 * stats.norm.logsf(1.5, grid)
    density -= grid**2 / 2
    posterior = drawn(fit := ppmle.fit(model))
    assert_follows(posterior["mu"], grid, density)
    mean = special.softmax(density) @ stats.truncnorm.mean(1.5 - grid, np.inf, grid)
    assert posterior["beyond"].mean() == pytest.approx(mean, abs=0.015)
    assert posterior["beyond"].min() >= 1.5
    np.testing.assert_array_equal(posterior["longest"], posterior["beyond"].values.max(-1))
    assert list(drawn(fit, var_names="longest", draws=20)) == ["longest"]
    assert ppmle.compare_posterior(fit, random_seed=1).model is model


def test_cells_imputed_by_hand_are_drawn_as_missing_data():
    cov = np.array([[1, 0.8], [0.8, 1]])
    y = np.random.default_rng(0).multivariate_normal([1, 1], cov, 30)
    with pm.Model() as model:
        filled = pt.set_subtensor(pt.as_tensor(y)[:10, 1], pm.Flat("gaps", shape=10))
        pm.Potential("rows", pm.logp(pm.MvNormal.dist(pm.Normal("mu") * np.ones(2), cov), filled))
    mu = np.linspace(-1, 3, 300)
    whole = [stats.multivariate_normal.logpdf(y[10:] - m, cov=cov).sum() for m in mu]
    density = whole + stats.norm.logpdf(y[:10, 0], mu[:, None]).sum(1) - mu**2 / 2
    posterior = drawn(ppmle.fit(model))
    assert_follows(posterior["mu"], mu, density)
    means = 0.2 * moments(mu, density)[0] + 0.8 * y[:10, 0]
    np.testing.assert_allclose(posterior["gaps"].mean(["chain", "draw"]), means, atol=0.05)


@pytest.mark.filterwarnings("ignore:Initial distribution not specified")
def test_the_posterior_has_the_default_start_that_the_fit_leaves_out():
    rng = np.random.default_rng(0)
    y = 900 + 60 * rng.normal(size=30).cumsum() + 50 * rng.normal(size=30)
    with pm.Model() as model:
        level = pm.GaussianRandomWalk("level", sigma=pm.HalfNormal("tau", 100), shape=30)
        pm.Normal("y", level, 50, observed=y)
    tau, steps = np.linspace(5, 250, 200), np.minimum.outer(np.arange(30), np.arange(30))
    covariances = [100**2 + t**2 * steps + 50**2 * np.eye(30) for t in tau]
    density = [stats.multivariate_normal.logpdf(y, cov=c) for c in covariances] - tau**2 / 2e4
    assert_follows(drawn(fit := ppmle.fit(model))["tau"], tau, density)
    table = ppmle.compare_posterior(fit, random_seed=1).table
    assert table.loc["level_start", "impact"] == "strong"


def test_another_distribution_for_a_vector_of_known_scale_refits():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 2, 100)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("theta", 0, 1, shape=100), pm.HalfNormal("s", 3), observed=y)
    fit, other = ppmle.fit(model), {"theta": pm.Normal.dist(0, 0.5)}
    both = ppmle.compare_posterior(fit, {"own": None, "other": other}, random_seed=1)
    assert "assume theta ~ Normal(0, 1)" in both["own"].verdict
    assert "assume theta ~ Normal(0, 0.5)" in both["other"].verdict
    assert both["other"].table.loc["s", "mle"] == pytest.approx(np.sqrt(np.mean(y**2) - 0.25))
    assert "(likelihood, other)" in str(both)
    assert "Among the choices, s ranges from" in both.verdict
    s = np.linspace(1, 3, 400)
    density = stats.norm.logpdf(y, 0, np.hypot(s, 0.5)[:, None]).sum(1) - s**2 / 18
    assert_follows(drawn(fit, other)["s"], s, density)
    sweep = ppmle.prior_sweep(fit, "theta", lambda w: pm.Normal.dist(0, w), [0.5, 1], var_name="s")
    assert sweep.table.loc[0.5, "median"] == pytest.approx(moments(s, density)[0], abs=0.03)


def test_a_horseshoe_is_sampled_as_it_was_declared(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 6))
    with pm.Model() as model:
        z, local = pm.Normal("z", shape=6), pm.HalfCauchy("local", 1, shape=6)
        beta = z * local * pm.HalfNormal("tau", 0.1)
        pm.Normal("y", X @ beta, pm.HalfNormal("s"), observed=X[:, 0] + rng.normal(size=50))
    sampled = []

    def instead_of_nuts(model, options):
        sampled.append(model)
        shapes = {"z": (6,), "local": (6,), "tau": (), "s": ()}
        dims = {k: ["chain", "draw", f"{k}_dim_0"][: 2 + len(shapes[k])] for k in shapes}
        draws = {name: (dims[name], rng.random((4, 300, *shapes[name]))) for name in shapes}
        return xr.DataTree.from_dict({"posterior": xr.Dataset(draws)})

    monkeypatch.setattr(sampling, "by_nuts", instead_of_nuts)
    fit = ppmle.fit(model)
    for priors in (None, {"s": pm.Exponential.dist(1)}, {"tau": pm.Exponential.dist(1)}):
        with pytest.warns(ppmle.FitWarning, match="a product of z, local and tau"):
            posterior = ppmle.sample(fit, priors)["posterior"]
        assert {rv.name for rv in sampled[-1].free_RVs} == {"z", "local", "tau", "s"}
    assert sampled[0] is model and sampled[2]["tau"].owner.op.name == "exponential"
    product = posterior["z"].values * posterior["local"].values * posterior["tau"].values[..., None]
    np.testing.assert_allclose(posterior["z_local_tau"], product)
    assert "z" not in drawn(fit, {"z_local_tau": pm.Normal.dist()})


def test_a_cholesky_factor_is_compared_as_deviations_and_correlations():
    y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 2]], 60)
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("L", n=2, eta=20, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", np.zeros(2), chol=chol, observed=y)
    table = ppmle.compare_posterior(ppmle.fit(model), random_seed=1).table
    assert list(table.index) == ["L_stds[0]", "L_stds[1]", "L_corr[0, 1]"]
    assert table.loc["L_corr[0, 1]", "main_prior"] == "L"


def test_a_potential_that_is_a_constraint_is_judged_as_a_prior():
    with pm.Model() as model:
        mu = pm.Flat("mu", shape=2)
        pm.Potential("order", pt.switch(mu[0] < mu[1], 0, -np.inf))
        pm.Normal("y", mu, 1, observed=[1.0, 0.0])
    with pytest.warns(ppmle.FitWarning):
        fit = ppmle.fit(model)
    mu, gap = drawn(fit)["mu"].values, np.linspace(0.005, 8, 800)
    assert_follows(mu[..., 1] - mu[..., 0], gap, stats.norm.logpdf(gap, -1, np.sqrt(2)))
    table = ppmle.compare_posterior(fit, random_seed=1).table
    assert table.loc["mu[0]", "prior_shift"] < -0.7 and table.loc["mu[0]", "main_prior"] == "order"
