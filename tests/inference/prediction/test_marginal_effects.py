from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import ppmle
from tests.models.regressions import fit

RNG = np.random.default_rng(8)
N = 240
AGE, LEVEL, SEX = RNG.normal(4, 1, N), RNG.integers(4, size=N), RNG.integers(2, size=N)
HITS = RNG.binomial(1, expit(AGE - 5 + 0.7 * LEVEL - SEX))
DUMMIES = np.eye(4)[LEVEL]
SUMS = np.vstack([-np.ones(3), np.eye(3)])
HELMERT = np.array([[-1, -1, -1], [1, -1, -1], [0, 2, -1], [0, 0, 3]])


def logit(X, *, intercept=True):
    with pm.Model():
        eta = pm.Data("X", X) @ pm.Normal("b", shape=X.shape[1])
        pm.Bernoulli("y", logit_p=eta + (pm.Normal("a") if intercept else 0), observed=HITS)
        return fit()


def averaged(design, settings):
    """The mean probability under each setting less that under the first, with errors."""
    peer = sm.Logit(HITS, design()).fit(disp=False, tol=1e-12)
    rows = np.array([design(**setting) for setting in settings])
    p = expit(rows @ peer.params)
    slopes = ((p * (1 - p))[..., None] * rows).mean(axis=1)
    slopes = slopes[1:] - slopes[0]
    se = np.sqrt(((slopes @ peer.cov_params()) * slopes).sum(axis=1))
    return np.column_stack([p.mean(axis=1)[1:] - p[0].mean(), se])


@cache
def against_the_first_level():
    def design(level=LEVEL):
        return np.column_stack([AGE, SEX, np.eye(4)[level + 0 * LEVEL]])

    return averaged(design, [{"level": k} for k in range(4)])


@pytest.mark.parametrize(
    "codes",
    [DUMMIES[:, 1:], DUMMIES, stats.zscore(DUMMIES[:, 1:]), SUMS[LEVEL], HELMERT[LEVEL]],
    ids=["treatment", "one-hot", "standardised", "sum", "Helmert"],
)
def test_a_factor_has_the_same_contrasts_in_any_coding(codes):
    result = logit(np.column_stack([AGE, SEX, codes]), intercept=codes.shape[1] == 3)
    table = ppmle.marginal_effects(result)
    assert len(table) == 5 and list(table["kind"][:2]) == ["slope", "1 - 0"]
    assert_allclose(table[["effect", "se"]][2:], against_the_first_level(), rtol=1e-5)


@pytest.mark.parametrize("spelling", ["separate", "compared", "cast"])
def test_a_factor_has_the_same_contrasts_however_it_is_declared(spelling):
    with pm.Model():
        b = pm.Normal("b", shape=4)
        eta = pm.Normal("c") * AGE + pm.Normal("d") * SEX
        if spelling == "separate":
            eta += b[0] + sum(b[k] * pm.Data(f"is{k}", DUMMIES[:, k]) for k in (1, 2, 3))
        elif spelling == "compared":
            level = pm.Data("level", LEVEL)
            eta += sum(b[k] * pt.eq(level, k) for k in range(4))
        else:
            eta += b[pm.Data("level", 1.0 * LEVEL).astype(int)]
        pm.Bernoulli("y", logit_p=eta, observed=HITS)
        table = ppmle.marginal_effects(fit())
    assert_allclose(table[["effect", "se"]], against_the_first_level(), rtol=1e-5)


def test_a_slope_is_taken_at_the_data_whatever_column_comes_before_it():
    X = np.column_stack([SEX, AGE])
    expected = sm.Logit(HITS, sm.add_constant(X)).fit(disp=False, tol=1e-12).get_margeff(dummy=True)
    assert_allclose(ppmle.marginal_effects(logit(X))["effect"], expected.margeff, rtol=1e-6)


def test_a_contrast_with_an_unknown_code_is_refused():
    with pm.Model():
        pm.Bernoulli("y", pm.Beta("p", 1, 1, shape=4)[pm.Data("level", LEVEL)], observed=HITS)
        result = fit()
    for code, words in [(4, "no estimate for"), (-1, "whole numbers from 0")]:
        with pytest.raises(ppmle.ModelError, match=words):
            ppmle.marginal_effects(result, contrasts={"level": (0, code)})


def test_a_named_dummy_goes_only_between_its_level_and_the_reference():
    result = logit(np.column_stack([AGE, SEX, DUMMIES[:, 1:]]))
    table = ppmle.marginal_effects(result, contrasts={"X[3]": (1, 0)})
    assert_allclose(table["effect"], -against_the_first_level()[1, 0], rtol=1e-5)
    assert list(ppmle.marginal_effects(result, ["~X[0]", "~X[4]"]).index) == [
        "X[1]",
        "X[2]",
        "X[3]",
    ]
    with pytest.raises(ppmle.ModelError, match="dummy column"):
        ppmle.marginal_effects(result, contrasts={"X[3]": (0, 2)})


@pytest.mark.parametrize("scaled", [lambda X: X, stats.zscore], ids=["raw", "standardised"])
def test_columns_that_are_products_move_with_their_factors(scaled):
    def design(age=AGE, sex=SEX):
        sex = sex + 0 * SEX
        return np.column_stack([np.ones(N), age, sex, (age - 4) ** 2, age * sex])

    X = design()[:, 1:]
    X[:, 2:] = scaled(X[:, 2:])
    table = ppmle.marginal_effects(result := logit(X))[["effect", "se"]]
    slope = averaged(design, [{"age": AGE - 1e-5}, {"age": AGE + 1e-5}]) / 2e-5
    assert_allclose(table, np.vstack([slope, averaged(design, [{"sex": 0}, {"sex": 1}])]), 1e-5)
    with pytest.raises(ppmle.ModelError, match=r"product of X\[0\] and X\[1\]"):
        ppmle.marginal_effects(result, "X[3]")


def test_levels_that_each_have_their_own_slope_column_are_refused():
    result = logit(np.column_stack([SEX, AGE * SEX, AGE * (1 - SEX)]))
    with pytest.raises(ppmle.ModelError, match="each level has a column of its own"):
        ppmle.marginal_effects(result)
    assert len(ppmle.marginal_effects(result, "~X[0]")) == 2


def test_two_covariates_of_three_sites_are_no_factor():
    X = np.array([[8.2, 0], [11.5, 1], [15.1, 0]])[LEVEL % 3]
    expected = sm.Logit(HITS, sm.add_constant(X)).fit(disp=False, tol=1e-12).get_margeff(dummy=True)
    assert_allclose(ppmle.marginal_effects(logit(X))["effect"], expected.margeff, rtol=1e-5)


DOSE = np.r_[1e-9, RNG.lognormal(1, 1, 39)]


def test_a_slope_is_exact_beside_a_pole_and_where_a_switch_guards_one():
    dose = np.r_[0.0, DOSE]
    with pm.Model():
        x = pm.Data("dose", dose)
        mean = pm.Normal("a") + pm.Normal("b") * pt.switch(x > 0, pt.log(x), 0.0)
        pm.Normal("y", mean, 1, observed=AGE[:41])
        result = fit()
    found = ppmle.marginal_effects(result).loc["dose", ["effect", "se"]].astype(float)
    expected = np.array([result.estimate["b"], result.se["b"]]) * (1 / DOSE).sum() / 41
    assert_allclose(found, expected, rtol=1e-10)


def test_a_mean_without_a_formula_has_a_slope_in_every_row():
    y = 1 + np.random.default_rng(1).poisson(DOSE**0.3)
    with pm.Model():
        rate = pm.math.exp(pm.Normal("b") * pt.log(pm.Data("dose", DOSE + 1e-6)))
        pm.Truncated("y", pm.Poisson.dist(rate), lower=1, observed=y)
        result = fit()
    b, dose = result.estimate["b"].item(), DOSE + 1e-6
    rate = dose**b
    mean = rate / -np.expm1(-rate)
    # In an exponential family, the slope of the mean in the log rate is the variance.
    expected = (mean * (1 + rate - mean) * b / dose).mean()
    assert_allclose(ppmle.marginal_effects(result)["effect"], expected, rtol=1e-4)


def test_a_predictor_that_is_only_cut_has_contrasts_but_no_slope():
    with pm.Model():
        is_old = (pm.Data("age", np.round(10 * AGE).astype(int)) > 40).astype(int)
        pm.Bernoulli("y", pm.Beta("p", 1, 1, shape=2)[is_old], observed=HITS)
        result = fit()
    table = ppmle.marginal_effects(result, "age", contrasts={"age": (30, 50.5)})
    assert list(table["kind"]) == ["step", "50.5 - 30"]
    assert_allclose(table["effect"], [np.nan, np.diff(result.estimate["p"]).item()])


SUBJECT, DAY = np.arange(12).repeat(5), np.tile(np.arange(5.0), 12)
SCORE = RNG.normal(0, 2, 12)[SUBJECT] + RNG.normal(1, 1, 12)[SUBJECT] * DAY + RNG.normal(0, 0.5, 60)


@pytest.mark.parametrize("spelling", ["codes", "matrix"])
def test_the_slope_of_a_mixed_model_is_the_populations(spelling):
    with pm.Model():
        u = pm.HalfNormal("tau", shape=2) * pm.Normal("z", shape=(12, 2))
        if spelling == "codes":
            own = u[pm.Data("subject", SUBJECT)]
        else:
            own = pm.Data("subject", np.eye(12)[SUBJECT]) @ u
        mean = pm.Normal("a") + own[:, 0] + (pm.Normal("b") + own[:, 1]) * pm.Data("day", DAY)
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=SCORE)
        result = fit()
    table = ppmle.marginal_effects(result)
    assert_allclose(table[["effect", "se"]], [[result.estimate["b"], result.se["b"]]], rtol=1e-7)
    within = ppmle.marginal_effects(result, new_groups=False)
    assert list(within.index) == ["day"] and within["se"].item() < table["se"].item() / 3
    with pytest.raises(ppmle.ModelError, match="new_groups=False"):
        ppmle.marginal_effects(result, "subject")
    pairs = ppmle.marginal_effects(result, "subject", new_groups=False)["effect"]
    own = result.latent["z"].to_numpy() * result.estimate["tau"].to_numpy() @ [1, DAY.mean()]
    assert_allclose(pairs, own[1:] - own[0], rtol=1e-6)


def test_a_smooth_is_not_averaged_away():
    times, knots = np.linspace(0, 5, 30), np.arange(5.0)
    with pm.Model():
        weights = pm.Normal("w", 0, pm.HalfNormal("tau"), shape=5)
        curve = pt.maximum(pm.Data("t", times)[:, None] - knots + 0.01, 0) @ weights
        pm.Normal("y", curve, 0.1, observed=np.sin(times) + 0.1 * (AGE[:30] - 4))
        result = fit()
    expected = (times[:, None] > knots - 0.01).mean(axis=0) @ result.latent["w"].to_numpy()
    assert_allclose(ppmle.marginal_effects(result)["effect"], expected, rtol=1e-8)


def test_a_predictor_of_the_spread_alone_has_no_effect_on_the_mean():
    with pm.Model():
        sd = pm.math.exp(pm.Normal("c") * pm.Data("age", AGE[:60]))
        pm.Normal("y", pm.Normal("m"), sd, observed=SCORE)
        assert ppmle.marginal_effects(fit())["effect"].item() == 0


def test_a_rare_level_stays_with_its_factor_though_it_misses_another_dummy():
    level = np.where((LEVEL == 1) & (np.arange(N) > 40), 0, LEVEL)
    smokes = (np.arange(N) % 5 == 0) & (level != 1)

    def design(level=level):
        return np.column_stack([AGE, smokes, np.eye(4)[level + 0 * LEVEL]])

    table = ppmle.marginal_effects(logit(np.delete(design(), 2, axis=1)))
    expected = averaged(design, [{"level": k} for k in range(4)])
    assert_allclose(table[["effect", "se"]][2:], expected, rtol=1e-5)


def test_a_trend_has_its_slope_beside_the_effects_of_weekdays():
    day = np.arange(N)
    with pm.Model():
        t = pm.Data("t", day)
        pm.Normal("y", pm.Normal("b") * t + pm.Normal("weekday", shape=7)[t % 7], 1, observed=AGE)
        table = ppmle.marginal_effects(fit())
    expected = np.linalg.lstsq(np.column_stack([day, np.eye(7)[day % 7]]), AGE)[0][0]
    assert_allclose(table["effect"], expected)


@pytest.mark.parametrize(
    "mean", [lambda b, age: b[age // 40], lambda b, age: b.sum() * (age // 40)]
)
def test_a_floor_division_is_a_step(mean):
    age = np.round(10 * AGE).astype(int).clip(0, 79)
    with pm.Model():
        b = pm.Normal("b", shape=2)
        pm.Normal("y", mean(b, pm.Data("age", age)), 1, observed=HITS)
        result = fit(fixed={"b[0]": 0})
    table = ppmle.marginal_effects(result, "age", contrasts={"age": (30, 50.5)})
    assert_allclose(table["effect"], [np.nan, HITS[age >= 40].mean()])


def test_a_square_table_is_averaged_along_the_dim_of_its_predictor():
    counts, day = 1 + np.arange(9).reshape(3, 3) ** 2, np.arange(3.0)
    weights = np.tile([1, 2, 5], (3, 1))
    with pm.Model(coords={"site": list("abc"), "day": day}):
        trend = pm.Normal("b") * pm.Data("t", day, dims="day")
        mean = pt.exp(pm.Normal("a", dims="site")[:, None] + trend)
        pm.Poisson("y", mean, observed=counts, dims=("site", "day"))
        result = fit(weights=weights)
    # The score equations make each site's fitted mean its observed one.
    expected = result.estimate["b"].item() * np.average(counts, axis=1, weights=weights)
    assert_allclose(ppmle.marginal_effects(result)["effect"], expected, rtol=1e-6)
