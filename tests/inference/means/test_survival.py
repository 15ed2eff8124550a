import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from tests.models.trial import TRIAL, fit_formula, shared_fit

Z = stats.norm.ppf(0.975)
TIME, DIED = TRIAL["time"].to_numpy(), (TRIAL["state"] == "none").to_numpy()


def censored_exponential():
    lives = pm.Exponential.dist(pm.HalfNormal("rate"))
    pm.Censored("time", lives, None, np.where(DIED, np.inf, TIME), observed=TIME)
    return DIED.sum()


def exponential_by_its_density():
    def logp(time, rate):
        return pm.math.switch(time >= 0, pm.math.log(rate) - rate * time, -np.inf)

    pm.CustomDist("time", pm.HalfNormal("rate"), logp=logp, observed=TIME)
    return TIME.size


@pytest.mark.parametrize("declare", [censored_exponential, exponential_by_its_density])
def test_an_exponential_has_the_interval_of_its_log_rate(declare):
    with pm.Model() as model:
        deaths = declare()
    rates = deaths / TIME.sum() * np.exp(np.array([0, Z, -Z]) / np.sqrt(deaths))
    fit, times = ppmle.fit(model), np.array([0, 0.5, 20])
    found = ppmle.survival(fit, times).drop(columns="se")
    assert_allclose(found, np.exp(-np.outer(times, rates)), rtol=1e-4)
    assert_allclose(ppmle.quantiles(fit).drop(columns="se"), [np.log(2) / rates], rtol=1e-4)


def test_a_level_gets_the_average_curve_of_its_rows_and_a_new_row_its_own():
    fit = shared_fit("censored(time, state) ~ arm + x", "lognormal")
    own, b = fit.estimate, TRIAL["arm"] == "b"
    centres = (own["Intercept"] + own["arm"][0]).item() + own["x"].item() * TRIAL["x"][b]
    rows = stats.lognorm(own["sigma"].item(), scale=np.exp(centres))
    found = ppmle.survival(fit, [1, 3], by="arm")
    assert found.loc[("b", 3), "survival"] == pytest.approx(rows.sf(3).mean())
    assert_allclose(ppmle.survival(fit, [1, 3], by=TRIAL["arm"]), found)
    first = ppmle.quantiles(fit, 0.25, by="arm").loc["b", "quantile"].item()
    assert rows.cdf(first).mean() == pytest.approx(0.25)
    assert_allclose(ppmle.quantiles(fit, 0.9, TRIAL[b][:3])["quantile"], rows.ppf(0.9)[:3])


def test_a_normal_median_has_the_t_interval_of_the_mean():
    y = TRIAL["y"].to_numpy()[:6] - 5
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=y)
    found = ppmle.quantiles(ppmle.fit(model))[["lower", "upper"]]
    assert_allclose(found, [stats.ttest_1samp(y, 0).confidence_interval()], rtol=1e-5)


def test_the_curve_of_a_population_includes_the_spread_of_its_groups():
    fit, row = shared_fit("y ~ x + (1 | site)", reml=True), pd.DataFrame({"x": [2.0]})
    own = fit.estimate
    people = stats.norm(
        own["Intercept"] + 2 * own["x"], np.hypot(own["sigma"], own["1|site_sigma"])
    )
    assert ppmle.survival(fit, 4, row)["survival"].item() == pytest.approx(people.sf(4))
    assert ppmle.quantiles(fit, 0.1, row)["quantile"].item() == pytest.approx(people.ppf(0.1))


def test_an_arm_without_deaths_has_no_finite_median():
    data = TRIAL.assign(state=TRIAL["state"].mask(TRIAL["arm"] == "c", "right"))
    with pytest.warns(ppmle.FitWarning):
        fit = fit_formula("censored(time, state) ~ arm", "exponential", data)
    found = ppmle.quantiles(fit, by="arm")["quantile"]
    a = data[data["arm"] == "a"]
    assert found["a"].item() == pytest.approx(
        np.log(2) * a["time"].sum() / a["state"].eq("none").sum()
    )
    assert found["c"].item() == np.inf


def test_counts_and_bad_arguments_are_refused():
    with pytest.raises(ppmle.ModelError, match="not one continuous number"):
        ppmle.survival(shared_fit("visits ~ arm * x", "poisson"), 1)
    fit = shared_fit("censored(time, state) ~ arm + x", "lognormal")
    with pytest.raises(ppmle.ModelError, match="between 0 and 1"):
        ppmle.quantiles(fit, 50)
    with pytest.raises(ppmle.ModelError, match="only one"):
        ppmle.survival(fit, 1, TRIAL, by="arm")


def test_a_t_that_turns_into_a_normal_has_the_normals_curve():
    y = np.linspace(-1, 1, 20)
    with pm.Model() as model:
        shape = {"nu": pm.HalfNormal("nu"), "mu": pm.Normal("mu"), "sigma": pm.HalfNormal("sigma")}
        pm.StudentT("y", **shape, observed=y)
    with pytest.warns(ppmle.FitWarning):
        found = ppmle.survival(ppmle.fit(model), [0.3, 1])
    assert_allclose(found["survival"], stats.norm(0, y.std()).sf([0.3, 1]), rtol=1e-5)
