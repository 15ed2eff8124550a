from functools import cache

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import ppmle
from tests.models.regressions import fit

GROUPS, SIZE = 12, 4
CODES = np.arange(GROUPS).repeat(SIZE)
RNG = np.random.default_rng(0)
X = np.tile([-1.5, -0.5, 0.5, 1.5], GROUPS)
Y = 1 + 0.5 * X + RNG.normal(size=GROUPS)[CODES] + RNG.normal(0, 0.7, CODES.size)
MEANS = Y.reshape(GROUPS, SIZE).mean(axis=1)


def model(family=pm.Normal):
    with pm.Model() as found:
        effect = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=GROUPS)
        eta = effect[pm.Data("g", CODES)] + pm.Normal("b") * pm.Data("x", X)
        if family is pm.Normal:
            pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=Y)
        else:
            pm.Poisson("y", pm.math.exp(eta), observed=np.round(np.exp(Y)))
    return found


@cache
def balanced():
    return fit(model())


def test_the_sandwich_has_a_row_for_each_group():
    assert_allclose(balanced().with_cov("sandwich").se["mu"], MEANS.std() / np.sqrt(GROUPS), 1e-5)
    pairs = (MEANS - MEANS.mean()).reshape(6, 2).sum(axis=1)
    clustered = balanced().with_cov("cluster", groups=CODES // 2)
    assert_allclose(clustered.se["mu"], np.sqrt(6 / 5 * pairs @ pairs) / GROUPS, rtol=1e-5)
    with pytest.raises(ppmle.ModelError, match="share a random effect"):
        balanced().with_cov("cluster", groups=X)


def test_simulation_redraws_the_effects():
    drawn = ppmle.simulate(balanced(), 600, random_seed=1)["y"].to_numpy()
    means = drawn.reshape(-1, GROUPS, SIZE).mean(axis=2)
    assert_allclose(means.var(axis=0).mean(), MEANS.var(), rtol=0.05)


def test_predictions_are_shrunk_means_with_their_conditional_variance():
    tau, sigma = (float(balanced().estimate[name]) for name in ("tau", "sigma"))
    known = fit(model(), fixed={"tau": tau, "sigma": sigma})
    found = ppmle.predict(known, {"g": [0, 5], "x": [0, 0]})["y"].to_numpy()
    kept = tau**2 / (tau**2 + sigma**2 / SIZE)
    variance = kept * sigma**2 / SIZE + (1 - kept) ** 2 * MEANS.var() / GROUPS
    assert_allclose(found[:, 0], MEANS.mean() + kept * (MEANS[[0, 5]] - MEANS.mean()), rtol=1e-6)
    assert_allclose(found[:, 1], np.sqrt(variance), rtol=1e-5)
    assert_allclose(found[:, 5] - found[:, 0], 1.959964 * np.sqrt(variance + sigma**2), rtol=1e-5)


def test_the_effect_of_a_predictor_in_a_poisson_model_is_its_slope_times_the_mean():
    result = fit(model(pm.Poisson), quadrature=1)
    means = ppmle.predict(result)["y"]
    effect = ppmle.marginal_effects(result, "x", new_groups=False)["effect"]
    assert_allclose(effect, result.estimate["b"] * means[:, 0].mean(), rtol=1e-6)
    assert (means[:, 4] <= means[:, 0]).all() and (means[:, 0] <= means[:, 5]).all()


def test_the_case_bootstrap_draws_whole_groups():
    found = ppmle.bootstrap(balanced(), 4, var_names="mu", random_seed=1, progressbar=False)
    spawned = np.random.default_rng(1).spawn(4)
    expected = [MEANS[rng.integers(GROUPS, size=GROUPS)].mean() for rng in spawned]
    assert_allclose(found.draws["mu"], expected, rtol=1e-6)


def test_a_restricted_likelihood_is_not_ranked_beside_a_full_one():
    with pytest.raises(ppmle.ModelError, match=r"(?i)reml"):
        ppmle.compare_models({"ml": balanced(), "reml": fit(model(), reml=True)})
