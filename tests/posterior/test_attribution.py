"""Which prior is responsible, also where the MLE or the MAP is no ordinary maximum."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats
from scipy.special import log_expit

import ppmle
from tests.models.priors import (
    HEIGHTS,
    SHAPE,
    SIGMA,
    exact,
    logit_model,
    logit_posterior,
    normal_law,
    normal_model,
    normal_posterior,
    resampled,
    separated_data,
    spector_data,
    tree,
)


def troubled_fit(model, **options):
    with pytest.warns(ppmle.FitWarning):
        return ppmle.fit(model, **options)


@pytest.fixture(scope="module")
def spector():
    data = spector_data()
    return ppmle.compare_posterior(ppmle.fit(logit_model(*data)), logit_posterior(*data))


def test_spector_has_the_published_estimates(spector):
    row = spector.table.loc["beta[intercept]"]
    assert [row["mle"], row["se"], row["map"]] == pytest.approx([-13.02, 4.93, -3.85], abs=0.006)
    assert row["mean"] == pytest.approx(-4.0, abs=0.15)


def test_it_is_the_intercepts_prior_that_changes_the_conclusion_about_gpa(spector):
    assert spector.table.loc["beta[GPA]", "main_prior"] == "beta[intercept]"
    assert "beta[GPA]" in [c.parameter for c in spector.changes if c.kind == "interval"]
    assert "The prior on beta[intercept], Normal(0, 2.5)," in spector.verdict


def test_each_refit_is_the_posterior_with_that_prior_alone(spector):
    design, y, _ = spector_data()

    def loglik(beta):
        return log_expit(beta @ design.T * (2 * y - 1)).sum(1)

    flat = resampled(loglik, 4).reshape(-1, 4)
    for j, label in enumerate(spector.refits):
        alone = resampled(lambda b, j=j: loglik(b) - (b[:, j] / 2.5) ** 2 / 2, 4).reshape(-1, 4)
        lower, median, upper = np.quantile(alone, [0.025, 0.5, 0.975], axis=0)
        sd = alone.std(axis=0)
        assert list((spector.refits[label] - median) / sd) == pytest.approx([0] * 4, abs=0.12)
        assert list((spector.refits_lower[label] - lower) / sd) == pytest.approx([0] * 4, abs=0.3)
        assert list((spector.refits_upper[label] - upper) / sd) == pytest.approx([0] * 4, abs=0.3)
        shifts = stats.norm.ppf((flat < median).mean(axis=0))
        assert list(spector.attribution[label]) == pytest.approx(shifts, abs=0.1, rel=0.1)


def test_an_infinite_mle_gets_a_one_sided_interval_and_a_distance():
    data = separated_data()
    found = ppmle.compare_posterior(troubled_fit(logit_model(*data)), logit_posterior(*data))
    row = found.table.loc["beta[x]"]
    assert (row["mle"], row["mle_upper"]) == (np.inf, np.inf) and row["distance"] < 0
    assert row["mle_lower"] == pytest.approx(-0.531629, abs=1e-4)
    assert np.isnan(row["shift"]) and np.isfinite(row["map"])
    assert "beta[x] has no finite MLE" in found.verdict


def no_successes(a, b):
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", a, b), observed=0)
    return ppmle.compare_posterior(troubled_fit(model), tree({"p": exact(stats.beta(a, b + 10))}))


def test_an_mle_on_its_bound_still_has_a_map_and_a_worth():
    found = no_successes(2, 2)
    assert found.table.loc["p", "map"] == pytest.approx(1 / 12)
    assert found.table.loc["p", "mle_upper"] == pytest.approx(1 - np.exp(-1.92073 / 10), rel=1e-4)
    assert found.worth.loc["p", "observations"] == pytest.approx(4)
    assert "The prior on p, Beta(2, 2), raises it" in found.verdict


def test_a_map_on_its_bound_is_said_to_be():
    found = no_successes(1, 3)
    assert found.table.loc["p", "map"] == 0
    assert "The MAP of p is on the edge of its range." in found.notes


def test_a_posterior_with_an_infinite_spike_has_no_map():
    found = no_successes(0.5, 0.5)
    assert np.isnan(found.table.loc["p", "map"])
    assert any("infinite spike in p" in note for note in found.notes)
    assert found.worth.loc["p", "observations"] == pytest.approx(1)


def test_what_the_data_leave_open_is_said_to_rest_on_the_priors():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b"), SIGMA, observed=HEIGHTS)
    cov = np.linalg.inv(np.eye(2) + 8 / SIGMA**2)
    mean = cov @ np.full(2, HEIGHTS.sum() / SIGMA**2)
    draws = np.random.default_rng(0).multivariate_normal(mean, cov, SHAPE)
    posterior = tree({"a": draws[..., 0], "b": draws[..., 1]})
    found = ppmle.compare_posterior(troubled_fit(model), posterior)
    assert list(found.table["map"]) == pytest.approx(mean)
    assert list(found.worth["observations"]) == [np.inf, np.inf]
    assert (found.joint.df, found.warnings) == (1, ())
    assert "do not determine a and b" in found.verdict


def test_the_map_under_laplace_priors_is_the_soft_threshold():
    y = np.array([[3.0, 0.3, -1.5]] * 4)
    with pm.Model() as model:
        pm.Normal("y", pm.Laplace("b", 0, 0.5, shape=3), 1, observed=y)
    draws = resampled(lambda b: -(2 * (b - y[0]) ** 2 + 2 * np.abs(b)).sum(1), 3)
    found = ppmle.compare_posterior(ppmle.fit(model), tree({"b": draws}))
    assert list(found.table["map"]) == pytest.approx([2.5, 0, -1], abs=1e-6)
    assert list(found.refits["b[1]"])[::2] == pytest.approx([3, -1.5], abs=0.03)
    assert any("b[1] is at a kink" in note for note in found.notes)
    assert found.worth.loc["b[1]", "share"] > 0.3
    assert found.warnings == ()


@pytest.mark.parametrize("is_potential", [True, False])
def test_a_term_left_out_of_the_likelihood_is_a_prior(is_potential):
    with pm.Model() as model:
        mu = pm.Flat("mu")
        if is_potential:
            pm.Potential("ridge", -(mu**2) / 2)
        else:
            pm.Normal("ridge", mu, 1, observed=0)
        pm.Normal("y", mu, SIGMA, observed=HEIGHTS)
    found = ppmle.compare_posterior(ppmle.fit(model, likelihood=["y"]), normal_posterior())
    assert found.table.loc["mu", "map"] == pytest.approx(normal_law().mean())
    assert found.worth.loc["ridge", "observations"] == pytest.approx(4)
    assert "The term ridge shrinks mu" in found.verdict


@pytest.mark.parametrize(
    "options",
    [
        {"weights": np.arange(1, 9)},
        {"bounds": {"mu": (4, None)}},
        {"constraints": ppmle.AtLeast("mu", 4)},
        {"fixed": {"mu": 1.0}},
    ],
)
@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_options_that_the_sampler_ignores_are_not_blamed_on_the_priors(options):
    fit = ppmle.fit(normal_model(), **options)
    found = ppmle.compare_posterior(fit, normal_posterior())
    [name] = options
    assert f"The fit used {name}= and the posterior did not" in found.verdict
    assert found.table.loc["mu", "map"] == pytest.approx(normal_law().mean())
    assert found.table.loc["mu", "neutral_median"] == pytest.approx(HEIGHTS.mean(), abs=0.01)
    assert found.worth.loc["mu", "observations"] == pytest.approx(4)
    assert found.warnings == ()


def test_firths_penalty_is_not_part_of_the_map():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b", 0, 1), observed=[1, 1, 1, 0])
    draws = resampled(lambda b: (3 * log_expit(b) + log_expit(-b) - b**2 / 2).sum(1), 1)
    found = ppmle.compare_posterior(ppmle.fit(model, penalty="firth"), tree({"b": draws[..., 0]}))
    wanted = optimize.brentq(lambda b: 3 - 4 / (1 + np.exp(-b)) - b, 0, 2)
    assert found.table.loc["b", "map"] == pytest.approx(wanted)
    assert "penalty=" in found.verdict


def test_a_robust_covariance_sets_the_unit_and_the_interval():
    fit = ppmle.fit(normal_model()).with_cov("sandwich")
    found = ppmle.compare_posterior(fit, normal_posterior())
    se = HEIGHTS.std() / np.sqrt(8)
    assert found.ci_kind == "wald"
    assert found.table.loc["mu", "sd_ratio"] == pytest.approx(normal_law().std() / se, rel=1e-3)


def test_a_hyperparameter_that_the_fit_lacks_is_held_at_its_median():
    with pm.Model() as model:
        mu = pm.Normal("mu", pm.Normal("centre", 0, 1), 1)
        pm.Normal("y", mu, SIGMA, observed=HEIGHTS)
    mus = exact(normal_law(0, np.sqrt(2)))
    centres = mus / 2 + exact(stats.norm(0, np.sqrt(0.5)), seed=1)
    posterior = tree({"mu": mus, "centre": centres})
    found = ppmle.compare_posterior(ppmle.fit(model, latent=[]), posterior)
    assert found.table.loc["mu", "map"] == pytest.approx(mus.mean(), abs=0.01)
    assert any("hold centre at the posterior median" in note for note in found.notes)


def test_an_improper_posterior_gets_no_verdict():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Flat("b"), observed=[1, 1, 1])
    posterior = tree({"b": exact(stats.uniform(5, 500))})
    found = ppmle.compare_posterior(troubled_fit(model), posterior, model=model)
    assert any("improper" in warning for warning in found.warnings)
    assert found.verdict.startswith("No verdict")


def test_draws_of_an_angle_either_side_of_the_cut_are_not_averaged_to_zero():
    y = np.array([3.0, -3.1, 2.9, -2.95, 3.1])
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("mu", 0, 1e-3), 4, observed=y)
    total = 4 * np.exp(1j * y).sum() + 1e-3
    draws = np.random.default_rng(0).vonmises(np.angle(total), abs(total), SHAPE)
    found = ppmle.compare_posterior(ppmle.fit(model), tree({"mu": draws}), ci_kind="wald")
    assert abs(found.table.loc["mu", "shift"]) < 0.06
    assert found.table.loc["mu", "sd_ratio"] == pytest.approx(1, abs=0.06)


def test_the_prior_on_a_discrete_parameter_can_move_it():
    y, prior = np.array([0.1, -0.2, 1.2, 0.9, 2.1, 1.8]), np.array([1, 1, 1, 1, 30, 1]) / 35
    with pm.Model() as model:
        pm.Normal("y", 2.0 * (np.arange(6) >= pm.Categorical("k", prior)), 1, observed=y)
    likelihood = [stats.norm(2.0 * (np.arange(6) >= k)).pdf(y).prod() for k in range(6)]
    chances = prior * likelihood / (prior @ likelihood)
    draws = np.random.default_rng(0).choice(6, SHAPE, p=chances)
    found = ppmle.compare_posterior(ppmle.fit(model), tree({"k": draws}), ci_kind="wald")
    row = found.table.loc["k"]
    assert (row["mle"], row["map"], row["main_prior"]) == (np.argmax(likelihood), 4, "k")


def test_a_prior_on_a_combination_is_worth_what_it_says_of_that_combination():
    with pm.Model() as model:
        b = pm.Flat("b", shape=2)
        pm.Potential("sum", -(b.sum() ** 2) / 2)
        pm.Normal("y", b, SIGMA, observed=np.column_stack([HEIGHTS, -HEIGHTS]))
    cov = np.linalg.inv(2 * np.eye(2) + 1)
    draws = np.random.default_rng(0).multivariate_normal([3.375, -3.375], cov, SHAPE)
    found = ppmle.compare_posterior(ppmle.fit(model, likelihood=["y"]), tree({"b": draws}))
    # The 16 observations give the sum a precision of 1, and so does the prior.
    assert found.worth.loc["sum", "observations"] == pytest.approx(16, rel=0.01)
