import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import ppmle
from tests.models.regressions import TERMS, design, fit, fitted, regression, response

NEW = np.array([[1, -2.0, 0], [1, 0.5, 1], [1, 4.0, 1]])
PEERS = {"logit": sm.Logit, "probit": sm.Probit, "poisson": sm.Poisson}
CI, PI = ["ci_lower", "ci_upper"], ["pi_lower", "pi_upper"]


def peer(family):
    return PEERS[family](response(family), design()).fit(disp=False, tol=1e-12)


@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_means_and_their_intervals_agree_with_statsmodels(family):
    expected = peer(family).get_prediction(NEW).summary_frame()
    found = ppmle.predict(fitted(family), {"X": NEW}, pi_prob=None)["y"]
    assert_allclose(found, expected, rtol=1e-6)


def test_prediction_intervals_of_a_linear_regression_are_those_of_least_squares():
    expected = sm.OLS(response("normal"), design()).fit().get_prediction(NEW).conf_int(obs=True)
    found = ppmle.predict(fitted("normal"), {"X": NEW})["y"].sel(statistic=PI).to_numpy()
    assert_allclose(found, expected, rtol=1e-7)


def test_a_prediction_interval_allows_for_the_error_of_the_estimate():
    y = np.array([0.3, -1.2, 0.8, 2.0])
    with pm.Model():
        pm.LogNormal("y", pm.Normal("m"), 1, observed=np.exp(y))
        found = ppmle.predict(fit())["y"].sel(statistic=PI)[0]
    assert_allclose(np.log(found), stats.norm.interval(0.95, y.mean(), np.sqrt(1 + 1 / 4)), 1e-6)


def test_a_count_interval_is_made_of_the_quantiles_when_the_estimate_is_sure():
    with pm.Model():
        pm.Poisson("y", pm.HalfNormal("rate"), observed=[29, 31])
        found = ppmle.predict(fit(weights=[1e6, 1e6]), pi_prob=0.9)["y"].sel(statistic=PI)
    assert_array_equal(found[0], stats.poisson.interval(0.9, 30))


@pytest.mark.parametrize("family", list(PEERS))
def test_marginal_effects_agree_with_statsmodels(family):
    table, expected = ppmle.marginal_effects(fitted(family)), peer(family).get_margeff(dummy=True)
    assert list(table.index) == ["X[age]", "X[treated]"]
    assert list(table["kind"]) == ["slope", "1 - 0"]
    assert_allclose(table["effect"], expected.margeff, rtol=1e-6)
    assert_allclose(table["se"], expected.margeff_se, rtol=1e-5)


def test_effects_average_over_weighted_rows_or_over_new_ones():
    counts = np.arange(120) % 3.0
    result = fit(regression("poisson"), weights=counts)
    beta, X = result.estimate["beta"].to_numpy(), design().repeat(counts.astype(int), axis=0)
    counts[:] = 1
    for data, rows in [(None, X), ({"X": NEW}, NEW)]:
        found = ppmle.marginal_effects(result, "X[age]", data=data)["effect"]
        assert_allclose(found, beta[1] * np.exp(rows @ beta).mean(), rtol=1e-6)


def test_an_effect_goes_through_every_term_that_its_predictor_enters():
    age, y = design()[:, 1] + 40, response("normal")
    with pm.Model():
        x, b = pm.Data("age", age), pm.Normal("b", shape=3)
        z = (x - x.mean()) / x.std()
        pm.Normal("y", b[0] + b[1] * z + b[2] * z**2, pm.HalfNormal("s"), observed=y)
        result = fit()
    curve = np.polynomial.Polynomial.fit(age, y, 2)
    assert_allclose(ppmle.marginal_effects(result)["effect"], curve.deriv()(age).mean(), rtol=1e-6)
    contrast = ppmle.marginal_effects(result, contrasts={"age": (39, 42)})
    assert_allclose(contrast["effect"], curve(42) - curve(39), rtol=1e-6)
    found = ppmle.predict(result, {"age": [41.0]})["y"].sel(statistic="mean")
    assert_allclose(found, curve(41), rtol=1e-6)


def test_codes_get_a_contrast_with_the_first_and_an_unknown_code_is_refused():
    codes, y = np.arange(120) % 3, response("normal")
    with pm.Model():
        pm.Normal("y", pm.Normal("m", shape=3)[pm.Data("g", codes)], 1, observed=y)
        result = fit()
    means = np.bincount(codes, y) / 40
    table = ppmle.marginal_effects(result)
    assert_allclose(table["effect"], means[1:] - means[0], rtol=1e-6)
    assert_allclose(table["se"], np.sqrt(2 / 40))
    for code, words in [(3, "no estimate for"), (-1, "whole numbers from 0")]:
        with pytest.raises(ppmle.ModelError, match=words):
            ppmle.predict(result, {"g": [code]})


def test_categories_get_probabilities_and_effects_as_in_a_multinomial_logit():
    y = np.minimum(response("poisson"), 2)
    with pm.Model():
        slopes = pm.math.concatenate([np.zeros((2, 1)), pm.Normal("b", shape=(2, 2))], axis=1)
        pm.Categorical("y", logit_p=pm.Data("X", design()[:, :2]) @ slopes, observed=y)
        result = fit()
    expected = sm.MNLogit(y, design()[:, :2]).fit(disp=False)
    found = ppmle.predict(result, {"X": NEW[:, :2]})["y"].sel(statistic="mean")
    assert_allclose(found, expected.predict(NEW[:, :2]), rtol=1e-6)
    table = ppmle.marginal_effects(result)
    assert_allclose(table["se"], expected.get_margeff().margeff_se.ravel(), rtol=1e-5)


def test_a_censored_mean_is_exact_and_the_latent_one_can_be_had():
    with pm.Model():
        latent = pm.Normal.dist(
            pm.Data("X", design()) @ pm.Normal("b", shape=3), pm.HalfNormal("s")
        )
        pm.Censored("y", latent, 0, None, observed=np.maximum(response("normal"), 0))
        result = fit()
    mu, s = NEW @ result.estimate["b"].to_numpy(), float(result.estimate["s"])
    seen, unseen = (ppmle.predict(result, {"X": NEW}, censored=c)["y"] for c in (None, False))
    expected = mu * special.ndtr(mu / s) + s * stats.norm.pdf(mu / s)
    assert_allclose(seen.sel(statistic="mean"), expected, rtol=1e-9)
    assert_allclose(unseen.sel(statistic="mean"), mu, rtol=1e-9)
    assert seen.sel(statistic="pi_lower")[0] == 0 < seen.sel(statistic="ci_lower")[0]


def test_a_truncated_count_has_a_summed_mean_and_can_be_drawn():
    y = response("poisson")[response("poisson") > 0]
    with pm.Model():
        pm.Truncated("y", pm.Poisson.dist(pm.HalfNormal("rate")), lower=1, observed=y)
        result = fit()
    # In an exponential family the fitted mean is the sample's, with variance V / n.
    rate, found = float(result.estimate["rate"]), ppmle.predict(result)["y"][0]
    assert_allclose(found[:2], [y.mean(), np.sqrt(y.mean() * (1 + rate - y.mean()) / y.size)], 1e-5)
    drawn = ppmle.simulate(result, 100, random_seed=1)["y"]
    assert drawn.min() == 1 and drawn.mean() == pytest.approx(y.mean(), rel=0.03)


def test_a_cauchy_has_quantiles_but_no_mean():
    with pm.Model():
        pm.Cauchy("y", pm.Normal("m"), 1, observed=response("normal"))
        found = ppmle.predict(fit(starts=1))["y"][0]
    assert np.isnan(found[:4]).all() and np.isfinite(found[4:]).all()


def test_a_fit_keeps_its_data_and_prediction_leaves_the_model_alone():
    model = regression("poisson")
    result = fit(model)
    ppmle.predict(result, {"X": NEW})
    assert_array_equal(model["X"].get_value(), design())
    pm.set_data({"X": NEW}, model=model, coords={"row": list("abc")})
    for answer in (
        lambda one: ppmle.predict(one)["y"],
        lambda one: ppmle.predict(one, {"X": NEW[:2]})["y"],
        lambda one: ppmle.residuals(one)["y"],
        lambda one: ppmle.simulate(one, random_seed=1)["y"],
        lambda one: ppmle.marginal_effects(one)["se"],
        lambda one: one.with_cov("expected").cov,
        lambda one: ppmle.bootstrap(one, 5, kind="parametric", random_seed=1).values,
    ):
        assert_allclose(answer(result), answer(fitted("poisson")))


def test_a_data_frame_goes_by_its_labels():
    frame = pd.DataFrame(NEW, list("abc"), TERMS)[TERMS[::-1]]
    found = ppmle.predict(fitted("logit"), {"X": frame})["y"]
    assert list(found["row"]) == list("abc")
    assert_allclose(found.sel(statistic="mean"), peer("logit").predict(NEW), rtol=1e-6)


def test_rows_with_a_missing_response_get_a_mean_and_no_residual():
    gaps = np.arange(120) % 7 == 0
    result = fit(regression("normal", y=np.where(gaps, np.nan, response("normal"))))
    beta = result.estimate["beta"].to_numpy()
    assert_allclose(ppmle.fitted(result)["y"], design() @ beta)
    assert_allclose(ppmle.predict(result, {"X": NEW})["y"][:, 0], NEW @ beta)
    assert_array_equal(np.isnan(ppmle.residuals(result)["y"]), gaps)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"z": [1.0]}, "no pm.Data named 'z'"),
        ({"x": [1.0, 2.0]}, r"x has shape \(2,\), w still has shape \(120,\)"),
        ({"x": [1.0], "w": [1.0]}, "of shape .120,. is built in"),
        ({"x": [1.0, 2.0], "w": [1.0, 2.0]}, "is built in"),
        ({"x": np.ones((120, 2))}, "cannot take"),
        ({"x": [np.nan] * 120}, "NaN in row 0"),
        ({"x": ["a"]}, "needs numbers"),
        ({"unused": [1.0]}, "nothing in the model depends on unused"),
    ],
)
def test_new_data_that_do_not_fit_are_named(data, words):
    with pm.Model():
        eta = pm.Normal("b") * pm.Data("x", design()[:, 1]) + pm.Data("w", design()[:, 0])
        pm.Data("unused", design()[:, 2])
        pm.Normal("y", eta + design()[:, 2], 1, observed=response("normal"))
        with pytest.raises(ppmle.ModelError, match=words):
            ppmle.predict(fit(), data)


def test_simulation_is_seeded_and_follows_the_fitted_distribution():
    drawn = ppmle.simulate(fitted("poisson"), 2000, data={"X": NEW}, random_seed=1)["y"]
    assert drawn.dims == ("draw", "row")
    assert_allclose(drawn.mean("draw"), peer("poisson").predict(NEW), rtol=0.1)
    again = ppmle.simulate(fitted("poisson"), 3, data={"X": NEW}, random_seed=1)["y"]
    assert_array_equal(again, drawn[:3])


def test_a_response_is_drawn_given_the_draw_of_the_one_that_it_depends_on():
    a = response("normal")
    with pm.Model():
        first = pm.Normal("a", pm.Normal("m"), 1, observed=a)
        pm.Normal("b", pm.Normal("k") * first, 1e-3, observed=2 * a)
        drawn = ppmle.simulate(fit(), random_seed=1)
    assert_allclose(drawn["b"], 2 * drawn["a"], atol=5e-3)
    assert not np.allclose(drawn["a"], a)


def test_a_density_alone_gives_residuals_but_no_draws():
    y = response("normal")
    with pm.Model():
        logp = lambda value, m: pm.logp(pm.Logistic.dist(m, 1), value)  # noqa: E731
        pm.CustomDist("y", pm.Normal("m"), logp=logp, observed=y)
        result = fit()
    expected = special.ndtri(special.expit(y - float(result.estimate["m"])))
    assert_allclose(ppmle.residuals(result)["y"], expected, atol=1e-7)
    with pytest.raises(ppmle.ModelError, match="needs random="):
        ppmle.simulate(result)


def test_normal_residuals_are_standardised_even_far_out():
    y = np.append(np.zeros(9), 40.0)
    with pm.Model():
        pm.Normal("y", pm.Normal("m"), 1, observed=y)
        assert_allclose(ppmle.residuals(fit())["y"], y - 4, rtol=1e-7)


def test_count_residuals_fall_in_their_step_of_the_distribution_function():
    y, mean = response("poisson"), peer("poisson").predict()
    levels = special.ndtr(ppmle.residuals(fitted("poisson"))["y"].to_numpy())
    within = (levels - stats.poisson.cdf(y - 1, mean)) / stats.poisson.pmf(y, mean)
    assert ((within > 0) & (within < 1)).all()
    assert stats.kstest(within, "uniform").pvalue > 0.05


def test_censored_residuals_are_spread_beyond_their_limit():
    y = np.minimum(np.random.default_rng(0).exponential(size=400), 0.8)
    with pm.Model():
        pm.Censored("y", pm.Exponential.dist(pm.HalfNormal("rate")), None, 0.8, observed=y)
        found = ppmle.residuals(fit())["y"].to_numpy()
    assert found[y == 0.8].min() > found[y < 0.8].max()
    assert stats.kstest(found, "norm").pvalue > 0.05
