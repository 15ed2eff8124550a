import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm

import ppmle

X = np.random.default_rng(0).normal(size=(60, 8)) / 3
X[:, 0] = 1


def checks(y, draws=79):
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(X @ pm.Normal("beta", shape=8)), observed=y)
    return ppmle.simulated_checks(ppmle.fit(model), draws=draws, progressbar=False)


def test_true_counts_pass_and_the_estimates_are_allowed_for():
    y = np.random.default_rng(1).poisson(3 * np.exp(X[:, 1]))
    found, glm = checks(y, 199), sm.GLM(y, X, sm.families.Poisson()).fit()
    assert found.loc["dispersion", "observed"] == pytest.approx(glm.pearson_chi2 / 60)
    assert found.loc["dispersion", "expected"] == pytest.approx(glm.df_resid / 60, rel=0.04)
    assert found.loc["zeros", "observed"] == (y == 0).sum()
    assert (found["p"] > 0.05).all()


def test_extra_zeros_and_too_little_spread_are_found():
    rng = np.random.default_rng(2)
    inflated = checks(rng.poisson(5, 60) * (rng.random(60) < 0.7)).loc["zeros"]
    narrow = checks(rng.binomial(6, 0.8, 60)).loc["dispersion"]
    assert inflated["ratio"] > 2 and narrow["ratio"] < 0.5
    assert inflated["p"] == narrow["p"] == 2 / 80


def test_rare_zeros_have_no_negative_count_in_their_range():
    found = checks(np.random.default_rng(3).poisson(5, 60), 39)
    assert found.loc["zeros", "lower"] == 0


def test_what_a_fit_always_matches_has_no_p_value():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=X[:, 1])
        pm.Bernoulli("hit", pm.Beta("p", 1, 1), observed=X[:, 2] > 0)
    fit = ppmle.fit(model)
    found = ppmle.simulated_checks(fit, "y", draws=39, progressbar=False)
    assert list(found.index) == ["dispersion"] and found["p"].isna().all()
    with pytest.raises(ppmle.ModelError, match="no dispersion of its own"):
        ppmle.simulated_checks(fit, "hit")
