"""Draws without a sampler, against posteriors that are known exactly."""

import subprocess
import sys

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import logsumexp

import ppmle
from ppmle.posterior.sampling.weights import smoothed
from tests.models.priors import HEIGHTS, SIGMA, normal_law, normal_model, tree

pytestmark = pytest.mark.filterwarnings(
    "ignore:(boundary|no_maximum|unidentified):ppmle.FitWarning"
)
LEVELS = np.array([0.025, 0.16, 0.5, 0.84, 0.975])


def sampled(model, priors=None, **options):
    found = ppmle.sample(ppmle.fit(model, **options), priors, random_seed=1).posterior
    assert found.attrs["sampling_method"] == "importance sampling"
    return found


def assert_follows(draws, cdf):
    """Within four standard errors of 2,000 independent draws."""
    gaps = cdf(np.quantile(draws, LEVELS)) - LEVELS
    assert (np.abs(gaps) < 4 * np.sqrt(LEVELS * (1 - LEVELS) / 2000)).all(), gaps


def on_grid(grid, log_density):
    weights = np.exp(log_density - logsumexp(log_density))
    return lambda values: np.interp(values, grid, np.cumsum(weights) - weights / 2)


@pytest.fixture
def nuts(monkeypatch):
    """Stands in for pm.sample, and records the models that it is given."""
    models = []

    def sample(model, **options):
        models.append(model)
        rng, start = np.random.default_rng(0), model.initial_point()
        shapes = {rv.name: start[model.rvs_to_values[rv].name].shape for rv in model.free_RVs}
        return tree({name: rng.uniform(size=(4, 500, *shape)) for name, shape in shapes.items()})

    monkeypatch.setattr(pm, "sample", sample)
    return models


@pytest.mark.parametrize(("a", "b", "k"), [(0.5, 0.5, 12), (2, 3, 0), (400, 100, 1), (1, 1, 5)])
def test_a_beta_posterior_on_an_edge_or_far_from_the_mle(a, b, k):
    with pm.Model() as model:
        pm.Binomial("k", 12, pm.Beta("p", a, b), observed=k)
    assert_follows(sampled(model)["p"], stats.beta(a + k, b + 12 - k).cdf)


def test_a_dirichlet_posterior_has_beta_margins():
    alpha, counts = np.array([0.5, 2, 1, 3]), np.array([0, 4, 9, 1])
    with pm.Model() as model:
        pm.Multinomial("y", 14, pm.Dirichlet("p", alpha), observed=counts)
    found, total = sampled(model)["p"], alpha + counts
    for k, own in enumerate(total):
        assert_follows(found[..., k], stats.beta(own, total.sum() - own).cdf)


def test_a_regression_with_flat_priors_has_a_t_posterior():
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(30, 16)), rng.normal(size=30)
    with pm.Model() as model:
        sigma = pm.Deterministic("sigma", pm.math.exp(pm.Flat("log_sigma")))
        pm.Normal("y", design @ pm.Flat("b", shape=16), sigma, observed=y)
    found, (b, [rss], *_) = sampled(model), np.linalg.lstsq(design, y)
    se = np.sqrt(rss / 14 * np.linalg.inv(design.T @ design)[3, 3])
    assert_follows(found["b"][..., 3], stats.t(14, b[3], se).cdf)
    assert_follows(found["sigma"] ** 2, stats.invgamma(7, scale=rss / 2).cdf)


def test_an_inverse_wishart_posterior_of_a_covariance():
    y = np.random.default_rng(0).normal(size=(6, 2)) @ [[1, 0.6], [0, 1]]
    with pm.Model() as model:
        pm.MvNormal("y", np.zeros(2), tau=pm.Wishart("precision", 4, np.eye(2)), observed=y)
    scale = np.linalg.inv(np.eye(2) + y.T @ y)
    found = sampled(model)["precision"]
    for k in (0, 1):
        assert_follows(found[..., k, k], stats.chi2(10, scale=scale[k, k]).cdf)


@pytest.mark.parametrize(
    ("declare", "read", "law"),
    [
        (
            lambda: pm.LKJCorr("x", 3, 2),
            lambda x: (x[..., 2, :] * x[..., 1, :]).sum(-1),
            stats.beta(2.5, 2.5, -1, 2),
        ),
        (
            lambda: pm.Uniform(
                "x", shape=3, transform=pm.distributions.transforms.ordered, initval=[0.2, 0.5, 0.8]
            ),
            lambda x: x[..., 0],
            stats.beta(1, 3),
        ),
        (lambda: pm.ZeroSumNormal("x", 2, shape=4), lambda x: x[..., 3], stats.norm(0, 3**0.5)),
        (
            lambda: pm.Binomial("x", 80, 0.5),
            lambda x: x + stats.uniform(-0.5).rvs(x.shape, 0),
            None,
        ),
    ],
)
def test_data_that_say_nothing_leave_the_prior_on_any_chart(declare, read, law):
    with pm.Model() as model:
        pm.Normal("y", 1e-3 * pt.sum(declare() ** 3) / 1e3, 10, observed=[0.0])
    grid = np.arange(81) + 0.5
    cdf = law.cdf if law else lambda x: np.interp(x, grid, stats.binom(80, 0.5).cdf(grid))
    fit = ppmle.fit(model)
    assert_follows(read(ppmle.sample(fit, random_seed=1).posterior["x"].to_numpy()), cdf)


def test_both_signs_of_a_squared_parameter_get_their_share():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m", 0.2, 1, initval=1) ** 2, 0.1, observed=[4.0])
    grid = np.linspace(-3, 3, 60001)
    cdf = on_grid(grid, stats.norm(grid**2, 0.1).logpdf(4) + stats.norm(0.2).logpdf(grid))
    assert (sampled(model)["m"] < 0).mean() == pytest.approx(cdf(0), abs=0.01)


def test_a_priors_narrow_spike_is_not_missed():
    with pm.Model() as model:
        effect = pm.NormalMixture("effect", [0.5, 0.5], [0, 0], [1e-4, 2], initval=1.0)
        pm.Normal("y", effect, 1, observed=[2.5])
    spike, slab = stats.norm(0, [1, 5**0.5]).pdf(2.5)
    share = (abs(sampled(model)["effect"]) < 5e-4).mean()
    assert share == pytest.approx(spike / (spike + slab), abs=0.02)


def test_skewed_effects_are_drawn_exactly_and_not_from_their_normal_approximation():
    counts = np.array([0, 0, 1, 7, 0, 25, 2, 0, 3, 11])
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau", 2), shape=10)
        pm.Poisson("y", pm.math.exp(u), observed=counts)
    taus, grid = np.linspace(0.3, 8, 300), np.linspace(-30, 6, 3000)
    joint = stats.poisson(np.exp(grid)).logpmf(counts[:, None])[:, None] + stats.norm(
        0, taus[:, None]
    ).logpdf(grid)
    groups = logsumexp(joint, axis=-1)
    of_tau = groups.sum(axis=0) + stats.halfnorm(0, 2).logpdf(taus)
    found = sampled(model)
    assert_follows(found["tau"], on_grid(taus, of_tau))
    assert_follows(
        found["u"][..., 0],
        on_grid(grid, logsumexp((of_tau - groups[0])[:, None] + joint[0], axis=0)),
    )


def test_a_forecast_is_drawn_given_each_draw():
    with normal_model() as model:
        pm.Normal("next", model["mu"], SIGMA)
    law = normal_law()
    assert_follows(sampled(model)["next"], stats.norm(law.mean(), np.hypot(law.std(), SIGMA)).cdf)


def test_arviz_takes_the_tree_and_a_seed_repeats_it():
    fit = ppmle.fit(normal_model())
    first, again = (ppmle.sample(fit, draws=500, chains=2, random_seed=5) for _ in range(2))
    summary = az.summary(first, round_to="none")
    assert list(summary.index) == ["mu", "double"]
    assert (summary["r_hat"] < 1.01).all() and (summary["ess_bulk"] > 600).all()
    assert first.posterior["mu"].shape == (2, 500)
    assert first.posterior["mu"].equals(again.posterior["mu"])
    assert list(first.observed_data["y"]) == list(HEIGHTS)


def test_the_smoothing_and_its_k_are_those_of_arviz():
    from arviz_stats.base import array_stats

    logs = 1.5 * np.random.default_rng(0).normal(size=3000)
    wanted, k = array_stats.psislw(-logs)
    found = smoothed(logs)
    assert found.pareto_k == pytest.approx(k, abs=0.01)
    assert found.values == pytest.approx(np.exp(wanted), rel=0.02)


def test_a_prior_may_have_another_scale_or_a_wider_support():
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 1)
        pm.Deterministic("precision", sigma**-2)
        pm.Normal("y", 3, sigma, observed=HEIGHTS)
    found = sampled(model, {"precision": pm.Gamma.dist(2, 3)})
    assert_follows(
        found["precision"], stats.gamma(6, scale=1 / (3 + ((HEIGHTS - 3) ** 2).sum() / 2)).cdf
    )
    with pm.Model() as positive:
        pm.Normal("y", pm.HalfNormal("mu", 1), SIGMA, observed=-HEIGHTS)
    assert_follows(
        sampled(positive, {"mu": pm.Normal.dist(0, 1)})["mu"], normal_law(y=-HEIGHTS).cdf
    )


def test_an_improper_posterior_is_refused():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b"), observed=[1, 1, 1])
    with pytest.raises(ppmle.ModelError, match=r"improper.* as b runs"):
        ppmle.sample(ppmle.fit(model), {"b": pm.Flat.dist()})


def test_a_prior_outside_the_parameters_range_is_refused():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.HalfNormal("sigma"), observed=HEIGHTS)
    with pytest.raises(ppmle.ModelError, match="no weight to the values that sigma can take"):
        ppmle.sample(ppmle.fit(model), {"sigma": pm.Uniform.dist(-2, -1)})


def test_mass_beyond_floating_point_is_left_to_nuts_with_the_reason(nuts):
    with pm.Model() as model:
        pm.Binomial("k", 5, pm.Beta("p", 0.01, 0.01), observed=5)
    with pytest.warns(ppmle.FitWarning, match="from NUTS, because"):
        found = ppmle.sample(ppmle.fit(model))
    assert nuts == [model] and found.posterior.attrs["sampling_method"] == "NUTS"


def test_priors_with_a_parameter_of_their_own_are_left_to_nuts(nuts):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", pm.Normal("centre")), SIGMA, observed=HEIGHTS)
    with pytest.warns(ppmle.FitWarning, match="the priors depend on centre"):
        ppmle.sample(ppmle.fit(model, latent=[]))
    assert nuts == [model]


def test_options_of_the_fit_that_the_posterior_lacks_are_named():
    fit = ppmle.fit(normal_model(), weights=np.arange(1, 9))
    with pytest.warns(ppmle.FitWarning, match="without the fit's weights="):
        assert_follows(ppmle.sample(fit, random_seed=1).posterior["mu"], normal_law().cdf)


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
@pytest.mark.parametrize(("studies", "columns"), [(3, 1), (6, 4)])
def test_a_tail_that_flares_out_is_followed(studies, columns):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(studies), rng.normal(size=(studies, columns - 1))])
    errors, y = rng.uniform(0.2, 0.3, studies), rng.normal(0, 0.4, studies)
    with pm.Model() as model:
        spread = pm.math.sqrt(pm.HalfFlat("tau") ** 2 + errors**2)
        pm.Normal("y", X @ pm.Flat("b", shape=columns), spread, observed=y)

    def restricted_loglik(tau):
        w = 1 / (errors**2 + tau**2)
        gram, right = X.T * w @ X, X.T @ (w * y)
        squares = w @ y**2 - right @ np.linalg.solve(gram, right)
        return (np.log(w).sum() - np.linalg.slogdet(gram)[1] - squares) / 2

    taus = np.geomspace(1e-4, 1e6, 2000)
    mass = np.cumsum(taus * np.exp([restricted_loglik(tau) for tau in taus]))
    limit = np.interp(0.975, mass / mass[-1], taus)
    drawn = ppmle.sample(ppmle.fit(model), random_seed=1)["posterior"]
    assert drawn.attrs["sampling_method"] == "importance sampling"
    # Three standard errors of that share, among 4,000 draws.
    assert float((drawn["tau"] > limit).mean()) == pytest.approx(0.025, abs=0.0075)


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_the_many_modes_of_a_frequency_get_their_shares():
    rng = np.random.default_rng(1)
    t = np.sort(rng.uniform(0, 10, 15))
    y = rng.normal(0.8 * np.sin(2 * t), 0.7)
    with pm.Model() as model:
        pm.Normal("y", 0.8 * pm.math.sin(pm.Uniform("w", 0, 20) * t), 0.7, observed=y)
    grid, edges = np.linspace(0, 20, 20_001), np.linspace(0, 20, 9)
    density = stats.norm.pdf(y, 0.8 * np.sin(grid[:, None] * t), 0.7).prod(axis=1)
    drawn = ppmle.sample(ppmle.fit(model), random_seed=1)["posterior"]["w"]
    shares = np.histogram(drawn, edges)[0] / drawn.size
    assert shares == pytest.approx(
        np.histogram(grid, edges, weights=density / density.sum())[0], abs=0.02
    )


def test_a_prior_with_a_point_mass_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b"), observed=[0.1, 0.3])
    with pytest.raises(ppmle.ModelError, match="weight on a single value"):
        ppmle.sample(ppmle.fit(model), {"b": pm.Censored.dist(pm.Normal.dist(), 0, None)})


def test_sample_is_imported_without_scipys_slow_statistics():
    code = "import sys, ppmle; ppmle.sample; sys.exit('scipy.stats' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
