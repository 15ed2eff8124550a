"""Discrete latents, against likelihoods that are summed by hand."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import optimize, special, stats

import ppmle
from ppmle.problem.build import build_problem
from tests.support import fit

RNG = np.random.default_rng(0)
COVER = RNG.normal(size=80)
SEEN = RNG.binomial(1, 0.5 * (RNG.random((80, 1)) < special.expit(COVER[:, None])), (80, 3))
FOUND = SEEN.sum(axis=1)
Y = np.r_[RNG.normal(-3, 1, 30), RNG.normal(0, 0.5, 20), RNG.normal(4, 1, 10)]
GROUP = RNG.integers(12, size=60)


def likelihood_at(model, **values):
    problem = build_problem(model)
    return problem.likelihood, problem.space.coordinates(problem.space.layout.join(values))


def loglik_at(model, **values):
    likelihood, x = likelihood_at(model, **values)
    return likelihood.value(x)


@pytest.fixture(scope="module")
def occupancy():
    with pm.Model() as model:
        logit = pm.Normal("a") + pm.Normal("b") * pm.Data("cover", COVER)
        there = pm.Bernoulli("there", logit_p=logit, shape=80)
        pm.Deterministic("occupied", there.sum())
        pm.Deterministic("square", there.sum() ** 2)
        pm.Bernoulli("seen", there[:, None] * pm.Uniform("p"), observed=SEEN)
    return model, fit(model)


def by_site(t):
    """The joint probability of each site's data with absence, and with presence."""
    psi = special.expit(t[0] + t[1] * COVER)
    return np.array([(1 - psi) * (FOUND == 0), psi * t[2] ** FOUND * (1 - t[2]) ** (3 - FOUND)])


def site_logliks(t):
    return np.log(by_site(t).sum(axis=0))


def presence(t):
    return by_site(t)[1] / by_site(t).sum(axis=0)


def test_probabilities_follow_bayes_rule_and_add_up_to_the_total(occupancy):
    result = occupancy[1]
    t, table = result.estimates.value, ppmle.latent_summary(result, "there")
    assert result.loglik == pytest.approx(site_logliks(t).sum())
    assert_allclose(table["p[1]"], chance := presence(t))
    assert_allclose(result.latent["there"], chance > 0.5)
    slopes = optimize.approx_fprime(t, lambda t: presence(t).sum()) @ result.estimates.cov_factor
    se = np.sqrt(chance @ (1 - chance) + slopes @ slopes)
    totals = ppmle.summary(result, ["occupied", "square"])
    assert_allclose(totals.loc["occupied", ["mle", "se"]], [chance.sum(), se], rtol=1e-4)
    assert np.isnan(totals.loc["square", "mle"])


def test_draws_have_those_probabilities(occupancy):
    result = occupancy[1]
    points = np.tile(result.solution.point, (1000, 1))
    drawn = result.problem.latents.draws(points, np.random.default_rng(0))
    assert_allclose(drawn[:, :3], points)
    assert_allclose(drawn[:, 3:].mean(axis=0), presence(result.estimates.value), atol=0.06)


def test_robust_errors_take_each_site_as_a_unit(occupancy):
    result = occupancy[1]
    factor = result.estimates.cov_factor
    influence = optimize.approx_fprime(result.estimates.value, site_logliks) @ factor @ factor.T
    found = result.with_cov("sandwich").estimates.se
    assert_allclose(found, np.linalg.norm(influence, axis=0), rtol=1e-4)


def test_predictions_average_over_presence_at_any_number_of_rows(occupancy):
    result = occupancy[1]
    (a, b, p), cover = result.estimates.value, np.array([-1.0, 2.0])
    mean = ppmle.predict(result, {"cover": cover}, pi_prob=None)["seen"].sel(statistic="mean")
    assert_allclose(mean[:, 0], expected := p * special.expit(a + b * cover))
    drawn = ppmle.simulate(result, 1500, data={"cover": cover}, random_seed=0)["seen"]
    assert_allclose(drawn.values.mean(axis=(0, 2)), expected, atol=0.03)
    psi = special.expit(a + b * COVER)
    assert_allclose(ppmle.marginal_effects(result)["effect"], (p * b * psi * (1 - psi)).mean())


def test_a_saved_fit_keeps_the_probabilities(occupancy, tmp_path):
    model, result = occupancy
    ppmle.save(result, tmp_path / "fit.nc")
    for loaded in ppmle.load(tmp_path / "fit.nc"), ppmle.load(tmp_path / "fit.nc", model):
        assert_frame_equal(ppmle.latent_summary(loaded), ppmle.latent_summary(result))


def test_labels_in_order_reach_the_maximum_that_em_does():
    with pm.Model() as model:
        label = pm.Categorical("label", pm.Dirichlet("w", np.ones(3)), shape=60)
        mu, s = pm.Normal("mu", 0, 5, shape=3), pm.HalfNormal("s")
        pm.Potential("order", pt.switch(pt.all(pt.diff(mu) > 0), 0, -np.inf))
        pm.Normal("y", mu[label], s, observed=Y)
    result, belongs = fit(model), np.eye(3).repeat([30, 20, 10], axis=0)
    for _ in range(500):
        w, mean = belongs.mean(axis=0), Y @ belongs / belongs.sum(axis=0)
        sd = np.sqrt((belongs * (Y[:, None] - mean) ** 2).sum() / 60)
        joint = w * stats.norm.pdf(Y[:, None], mean, sd)
        belongs = joint / joint.sum(axis=1, keepdims=True)
    assert_allclose(result.estimates.value, [*w, *mean, sd], rtol=1e-5)
    assert_allclose(ppmle.latent_summary(result)[["p[0]", "p[1]", "p[2]"]], belongs, atol=1e-5)
    residuals = stats.norm.ppf(stats.norm.cdf(Y[:, None], mean, sd) @ w)
    assert_allclose(ppmle.residuals(result)["y"], residuals, atol=1e-5)


@pytest.mark.parametrize("count", [2, 9])
def test_a_label_is_shared_by_the_rows_of_its_group(count):
    with pm.Model() as model:
        label = pm.Categorical("label", np.ones(count) / count, shape=14)
        pm.Normal("y", pm.Normal("mu", shape=count)[label[GROUP]], 2, observed=Y)
    mu = np.linspace(-3, 3, count)
    by_group = np.eye(14)[GROUP].T @ stats.norm.logpdf(Y[:, None], mu, 2)
    expected = special.logsumexp(by_group - np.log(count), axis=1).sum()
    assert loglik_at(model, mu=mu) == pytest.approx(expected)


def test_flags_can_enter_through_the_total_of_a_potential():
    with pm.Model() as model:
        flag, mu = pm.Bernoulli("flag", 0.1, shape=60), pm.Normal("mu")
        near, far = (pm.logp(pm.Normal.dist(mu, s), Y) for s in (1, 5))
        pm.Potential("y", ((1 - flag) * near).sum() + (flag * far).sum())
    expected = np.log(stats.norm.pdf(Y[:, None], -1, [1, 5]) @ [0.9, 0.1]).sum()
    assert loglik_at(model, mu=-1.0) == pytest.approx(expected)


def test_a_latent_that_needs_two_others_keeps_all_its_values():
    y = 1 * (FOUND > 0)
    with pm.Model() as model:
        q = pm.Uniform("q", initval=0.2)
        a, b = pm.Bernoulli("a", q, shape=80), pm.Bernoulli("b", q, shape=80)
        pm.Bernoulli("y", 0.9 * pm.Bernoulli("c", 0.8 * a * b), observed=y)
    assert loglik_at(model, q=0.7) == pytest.approx(stats.bernoulli.logpmf(y, 0.72 * 0.49).sum())


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_a_missing_binary_predictor_is_summed_out():
    x = 1.0 * (Y > -1)
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        gappy = pm.Bernoulli("x", pm.Uniform("q"), observed=np.where(GROUP < 3, np.nan, x))
        pm.Normal("y", pm.Normal("b") * gappy, 2, observed=Y)
    joint = [0.6, 0.4] * stats.norm.pdf(Y[:, None], [0, 1.5], 2)
    rows = np.where(GROUP < 3, joint.sum(axis=1), joint[np.arange(60), x.astype(int)])
    assert loglik_at(model, q=0.4, b=1.5) == pytest.approx(np.log(rows).sum())


def occupancy_of(seen):
    with pm.Model() as model:
        there = pm.Bernoulli("there", pm.Uniform("psi"), shape=len(seen))
        pm.Bernoulli("seen", there[:, None] * pm.Uniform("p"), observed=seen)
    return model


def test_a_state_of_probability_zero_keeps_its_slope():
    likelihood, x = likelihood_at(occupancy_of(SEEN), psi=1.0, p=0.5)
    assert likelihood.score(x)[0] == pytest.approx(80 - 8 * (FOUND == 0).sum(), rel=1e-6)


def test_a_weight_counts_copies_of_a_site():
    patterns, counts = np.unique(SEEN, axis=0, return_counts=True)
    whole = fit(occupancy_of(SEEN), starts=1)
    weighted = fit(occupancy_of(patterns), weights=counts, starts=1)
    assert_allclose(weighted.estimates.value, whole.estimates.value, rtol=1e-6)
    assert_allclose(weighted.estimates.se, whole.estimates.se, rtol=1e-6)


def test_what_one_visit_leaves_open_has_no_probability():
    result = fit(occupancy_of(SEEN[:, :1]), "unidentified", starts=1)
    expected = np.where(SEEN[:, 0], 1, np.nan)
    assert_allclose(ppmle.latent_summary(result)["p[1]"], expected)


def thinned(y, count=lambda rate, size: pm.Poisson("n", rate, shape=size)):
    with pm.Model() as model:
        pm.Binomial("y", count(pm.HalfNormal("rate"), len(y))[:, None], pm.Uniform("p"), observed=y)
    return model


def test_a_thinned_poisson_count_is_poisson_at_any_size():
    y = np.array([[0], [1], [7], [40], [300]])
    likelihood, _ = likelihood_at(thinned(y), rate=1.0, p=0.5)
    for rate, p in [(5, 0.5), (1e6, 1e-5), (0.01, 0.9), (3000, 0.9), (20, 1.0), (200, 0.1)]:
        x = np.array([rate, p])
        assert_allclose(likelihood.pointwise(x), stats.poisson.logpmf(y[:, 0], rate * p), 1e-8)
        assert likelihood.score(x)[0] == pytest.approx(y.sum() / rate - 5 * p, rel=1e-6)


@pytest.mark.parametrize(
    ("count", "logpmf"),
    [
        (
            lambda rate, size: pm.NegativeBinomial("n", mu=rate, alpha=0.5, shape=size),
            lambda y, mean: stats.nbinom.logpmf(y, 0.5, 0.5 / (0.5 + mean)),
        ),
        (
            lambda rate, size: pm.ZeroInflatedPoisson("n", 0.7, rate, shape=size),
            lambda y, mean: np.log(0.7 * stats.poisson.pmf(y, mean) + 0.3 * (y == 0)),
        ),
        (
            lambda rate, size: pm.Poisson("n", rate * pm.Bernoulli("z", 0.7, shape=size)),
            lambda y, mean: np.log(0.7 * stats.poisson.pmf(y, mean) + 0.3 * (y == 0)),
        ),
    ],
)
def test_heavy_tails_and_point_masses_are_not_missed(count, logpmf):
    y = np.array([0, 0, 1, 3, 9])
    found = loglik_at(thinned(y[:, None], count), rate=100.0, p=0.02)
    assert found == pytest.approx(logpmf(y, 2.0).sum(), abs=1e-9)


def test_counts_that_the_data_cannot_bound_have_an_infinite_limit():
    y = np.random.default_rng(3).poisson(2, (25, 3))
    result, n = fit(thinned(y)), np.arange(200)[:, None]
    rate, p = result.estimates.value
    joint = stats.poisson.logpmf(n, rate) + stats.binom.logpmf(y, n[..., None], p).sum(axis=2)
    assert result.loglik == pytest.approx(special.logsumexp(joint, axis=0).sum(), abs=1e-9)
    assert_allclose(result.latent["n"], joint.argmax(axis=0))
    # The limit of many animals that are rarely seen is this Poisson model, which fits as well.
    assert result.loglik - stats.poisson.logpmf(y, y.mean()).sum() < 1.92
    limits = ppmle.confint(result)
    assert (limits["rate"][1], limits["p"][0]) == (np.inf, 0)


def test_labels_that_are_all_tied_together_are_refused():
    with pm.Model() as model:
        state = pm.Bernoulli("state", 0.5, shape=60)
        pm.Normal("y", pm.Normal("step") * state.cumsum(), 1, observed=Y)
    with pytest.raises(ppmle.ModelError, match="60 values of state are all tied together"):
        ppmle.fit(model)


def test_blocks_with_too_many_states_are_refused():
    with pm.Model() as model:
        state = pm.Bernoulli("state", 0.5, shape=(3, 20))
        pm.Normal("y", pm.Normal("step") * state.sum(axis=1), 1, observed=Y[:3])
    with pytest.raises(ppmle.ModelError, match="1,048,576 joint states"):
        ppmle.fit(model)


def test_labels_beside_random_effects_are_refused_with_a_choice_that_works():
    with pm.Model() as model:
        flag = pm.Bernoulli("flag", 0.5, shape=60)
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=3)
        pm.Normal("y", u[GROUP % 3] + 4 * flag, 2, observed=Y)
    with pytest.raises(ppmle.ModelError, match=r"latent=\['flag'\]"):
        ppmle.fit(model)
    assert fit(model, latent=["flag"], starts=1).n_params == 3
