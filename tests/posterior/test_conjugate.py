"""Conjugate models, whose shift, spread and prior worth have closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppmle
from tests.models.priors import (
    HEIGHTS,
    SHAPE,
    SIGMA,
    exact,
    normal_law,
    normal_model,
    normal_posterior,
    tree,
)

COUNTS = np.array([3, 0, 4, 2, 5, 1, 3])


def normal(centre, tau):
    law, se = normal_law(centre, tau), SIGMA / np.sqrt(HEIGHTS.size)
    return normal_model(centre, tau), law, HEIGHTS.mean(), se, law.mean(), SIGMA**2 / tau**2


def beta_binomial(a, b, by_trial):
    k, n = 6, 20
    with pm.Model() as model:
        mu = pm.Beta("mu", a, b)
        if by_trial:
            pm.Bernoulli("y", mu, observed=np.arange(n) < k)
        else:
            pm.Binomial("y", n, mu, observed=k)
    se, mode = np.sqrt(k * (n - k) / n**3), (k + a - 1) / (n + a + b - 2)
    return model, stats.beta(a + k, b + n - k), k / n, se, mode, a + b


def gamma_poisson(shape, rate):
    total, n = COUNTS.sum(), COUNTS.size
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("mu", shape, rate), observed=COUNTS)
    law = stats.gamma(shape + total, scale=1 / (rate + n))
    return model, law, total / n, np.sqrt(total) / n, (shape + total - 1) / (rate + n), rate


@pytest.mark.parametrize(
    "case",
    [
        lambda: normal(0.0, 1.0),
        lambda: normal(10.0, 0.25),
        lambda: beta_binomial(8, 4, by_trial=False),
        lambda: beta_binomial(8, 4, by_trial=True),
        lambda: beta_binomial(0.5, 0.5, by_trial=False),
        lambda: gamma_poisson(2, 3),
        lambda: gamma_poisson(30, 5),
    ],
)
def test_shift_spread_and_worth_match_the_closed_form(case):
    model, law, mle, se, mode, worth = case()
    found = ppmle.compare_posterior(ppmle.fit(model), tree({"mu": exact(law)}))
    row = found.table.loc["mu"]
    assert row["shift"] == pytest.approx((law.mean() - mle) / se, abs=1e-3)
    assert row["sd_ratio"] == pytest.approx(law.std() / se, rel=1e-3)
    assert row["map"] == pytest.approx(mode, rel=1e-6)
    assert row["median"] == pytest.approx(law.median(), rel=1e-3)
    assert [row["post_lower"], row["post_upper"]] == pytest.approx(law.interval(0.95), rel=2e-3)
    assert row["shift_mcse"] == pytest.approx(law.std() / se / np.sqrt(4000), rel=0.15)
    assert found.attribution.loc["mu", "mu"] == row["prior_shift"]
    assert found.worth.loc["mu", "observations"] == pytest.approx(worth, rel=1e-6)
    assert found.warnings == ()


def test_both_intervals_have_the_level_asked_for_and_overlap_as_their_ends_say():
    found = ppmle.compare_posterior(ppmle.fit(normal_model()), normal_posterior(), ci_prob=0.8)
    row = found.table.loc["mu"]
    ours = stats.norm(HEIGHTS.mean(), SIGMA / np.sqrt(8)).interval(0.8)
    theirs = normal_law().interval(0.8)
    assert found.ci_kind == "adjusted"
    assert [row["mle_lower"], row["mle_upper"]] == pytest.approx(ours, rel=1e-5)
    assert [row["post_lower"], row["post_upper"]] == pytest.approx(theirs, rel=1e-3)
    assert row["overlap"] == pytest.approx((theirs[1] - ours[0]) / (ours[1] - theirs[0]), abs=1e-3)


def test_the_joint_deviance_is_the_squared_shift_plus_the_squared_spread():
    found = ppmle.compare_posterior(ppmle.fit(normal_model()), normal_posterior())
    law, se = normal_law(), SIGMA / np.sqrt(8)
    wanted = ((law.mean() - HEIGHTS.mean()) ** 2 + law.var()) / se**2
    assert (found.joint.df, found.joint.differs) == (1, True)
    assert found.joint.deviance == pytest.approx(wanted, rel=1e-3)


def test_each_element_of_a_vector_has_its_own_worth_in_its_own_observations():
    a, b, n, k = np.array([2, 10]), np.array([3, 30]), np.array([10, 200]), np.array([4, 90])
    with pm.Model(coords={"arm": ["small", "large"]}) as model:
        pm.Binomial("y", n, pm.Beta("p", a, b, dims="arm"), observed=k)
    draws = [exact(stats.beta(a[j] + k[j], b[j] + n[j] - k[j]), seed=j) for j in (0, 1)]
    found = ppmle.compare_posterior(ppmle.fit(model), tree({"p": np.stack(draws, -1)}))
    assert list(found.worth["observations"]) == pytest.approx(a + b, rel=0.01)
    assert set(found.worth["unit"]) == {"trials"}
    assert found.attribution.loc["p[small]", "p[large]"] == pytest.approx(0, abs=0.05)


def test_a_dirichlet_is_worth_the_sum_of_its_concentrations():
    alpha, counts = np.array([2.0, 6.0, 4.0]), np.array([12, 3, 5])
    with pm.Model() as model:
        pm.Multinomial("y", 20, pm.Dirichlet("p", alpha), observed=counts)
    draws = np.random.default_rng(0).dirichlet(alpha + counts, SHAPE)
    found = ppmle.compare_posterior(ppmle.fit(model), tree({"p": draws}))
    assert found.worth.loc["p", "observations"] == pytest.approx(12, rel=1e-6)
    assert list(found.table["map"]) == pytest.approx((alpha + counts - 1) / 29)


def test_deterministics_and_functions_are_compared_draw_by_draw():
    names = ["double", {"square": lambda mu: mu**2}]
    found = ppmle.compare_posterior(ppmle.fit(normal_model()), normal_posterior(), var_names=names)
    law = normal_law()
    assert list(found.table["mean"]) == pytest.approx([2 * law.mean(), law.moment(2)], rel=1e-3)
    assert list(found.table["map"]) == pytest.approx([2 * law.mean(), law.mean() ** 2])
    assert list(found.draws) == ["mu", "double", "square"]


def test_power_scaling_is_that_of_arviz_on_the_full_groups():
    import arviz as az

    posterior = normal_posterior()
    found = ppmle.compare_posterior(ppmle.fit(normal_model()), posterior, var_names="mu")
    assert set(posterior.children) == {"posterior", "observed_data"}
    mu, sample = posterior["posterior"]["mu"].to_numpy(), ("chain", "draw")
    rows = stats.norm(mu[..., None], SIGMA).logpdf(HEIGHTS)
    full = tree(
        {"mu": mu},
        log_prior={"mu": (sample, stats.norm.logpdf(mu))},
        log_likelihood={"y": ((*sample, "row"), rows)},
    )
    wanted = az.psense_summary(full, round_to=8).loc["mu"]
    got = found.conflict.loc["mu"]
    assert [got["prior"], got["likelihood"]] == pytest.approx(list(wanted.iloc[:2]), rel=1e-4)
    assert got["diagnosis"] == wanted["diagnosis"]


def test_a_strong_prior_that_agrees_with_the_data_is_not_called_a_conflict():
    centre = HEIGHTS.mean()
    found = ppmle.compare_posterior(
        ppmle.fit(normal_model(centre, 0.5)), normal_posterior(centre, 0.5)
    )
    assert "narrows the interval" in found.verdict
    assert "worth about 16 observations" in found.verdict
    assert "conflict" not in found.verdict
