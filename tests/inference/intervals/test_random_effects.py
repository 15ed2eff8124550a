"""A balanced one-way layout, whose marginal likelihood has a closed form."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from tests.inference.models import CUT

GROUPS, SIZE = 8, 4
RNG = np.random.default_rng(2)
Y = 3 + 1.5 * RNG.normal(size=(GROUPS, 1)) + RNG.normal(size=(GROUPS, SIZE))
MEANS = Y.mean(axis=1)


def one_way(*, is_centred=True):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu"), pm.HalfNormal("tau")
        if is_centred:
            effect = pm.Normal("u", 0, tau, shape=GROUPS)
        else:
            effect = tau * pm.Normal("z", shape=GROUPS)
        mean = pm.Deterministic("mean", mu + effect)
        pm.Normal(
            "y", mean[np.arange(GROUPS).repeat(SIZE)], pm.HalfNormal("sigma"), observed=Y.ravel()
        )
    return model


@pytest.fixture(scope="module", params=[True, False])
def fit(request):
    return ppmle.fit(one_way(is_centred=request.param))


def test_the_interval_of_the_mean_is_that_of_the_group_means(fit):
    half = MEANS.std() * np.sqrt(np.expm1(2 * CUT / GROUPS))
    found = ppmle.confint(fit, "mu", ci_kind="profile")["mu"]
    assert_allclose(found, MEANS.mean() + np.array([-half, half]), 1e-5)
    exact = stats.ttest_1samp(MEANS, 0).confidence_interval()
    assert_allclose(ppmle.confint(fit, "mu")["mu"], exact, 1e-5)


def test_no_group_variance_is_a_null_on_the_boundary(fit):
    with pm.Model() as pooled:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=Y.ravel())
    statistic = 2 * (fit.loglik - stats.norm.logpdf(Y, Y.mean(), Y.std()).sum())
    # REML's variances are the mean squares of the analysis of variance.
    within, between = Y.var(axis=1, ddof=1).mean(), SIZE * MEANS.var(ddof=1)
    logs = np.log([Y.var(ddof=1), within, between])
    by_reml = logs @ [Y.size - 1, GROUPS - Y.size, 1 - GROUPS]
    for null in ({"tau": 0}, ppmle.fit(pooled)):
        test = ppmle.lr_test(fit, null)
        expected = [statistic, stats.chi2.sf(by_reml, 1) / 2]
        assert_allclose([test.statistic, test.pvalue], expected, 1e-4)


def test_a_deterministic_of_random_effects_has_their_variance_and_no_profile(fit):
    tau, sigma = float(fit.estimate["tau"]), float(fit.estimate["sigma"])
    table = ppmle.summary(fit, "mean")
    assert (table["se"] > (SIZE / sigma**2 + 1 / tau**2) ** -0.5).all()
    assert table["p"].isna().all()
    for call in (ppmle.confint, ppmle.delta_method):
        for quantity in ("mean", {"gap": lambda mean: mean[0] - mean[1]}):
            with pytest.raises(ppmle.ModelError, match="depends on random effects"):
                call(fit, quantity)


def test_a_constraint_on_the_variances_gives_generalised_least_squares():
    fit = ppmle.fit(one_way(), constraints=lambda tau, sigma: tau - 2 * sigma)
    residuals = Y - Y.mean()
    variance = (residuals * np.linalg.solve(np.eye(SIZE) + 4, residuals.T).T).mean()
    assert_allclose(fit.estimate["tau"], 2 * np.sqrt(variance), 1e-6)


def test_reml_tests_variances_but_not_fixed_effects():
    fit = ppmle.fit(one_way(), reml=True)
    assert ppmle.lr_test(fit, {"tau": 0}).mixture == {0: 0.5, 1: 0.5}
    with pytest.raises(ppmle.ModelError, match="REML"):
        ppmle.lr_test(fit, {"mu": 0})
