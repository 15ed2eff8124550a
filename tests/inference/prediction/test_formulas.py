"""Prediction and marginal effects through a Bambi model's formula."""

import pickle

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import ppmle
from tests.models.trial import TRIAL, fit_formula, shared_fit

NEW = pd.DataFrame({"x": [1.5, 4.0], "z": [2.0, -1], "arm": ["c", "c"], "n": [4, 7]}, ["p", "q"])
MIXED = "y ~ x + arm + (1 | site)"


def means(fit, data, **options):
    [found] = ppmle.predict(fit, data, pi_prob=None, **options).values()
    return found.sel(statistic="mean").to_numpy()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("scale(x) + arm:z", "x + arm:z"),
        ("bs(x, df=4) + S(arm) * poly(z, 2)", "bs(x, df=4) + arm * (z + I(z**2))"),
        (
            "I((x - np.mean(x))**2) + binary(arm, 'b') + C(n)",
            "I(center(x)**2) + I(arm=='b') + C(n)",
        ),
    ],
)
def test_new_rows_get_the_intervals_of_least_squares(ours, theirs):
    wanted = smf.ols(f"y ~ {theirs}", TRIAL).fit().get_prediction(NEW).summary_frame()
    found = ppmle.predict(shared_fit(f"y ~ {ours}"), NEW)["y"].to_pandas()
    assert list(found.index) == ["p", "q"]
    assert_allclose(found.drop(columns="se"), wanted.drop(columns="mean_se"), rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("visits ~ x + offset(np.log(days))", "negativebinomial"),
        ("p(cured, n) ~ arm", "binomial"),
        ("censored(time, state) ~ arm", "weibull"),
        ("arm ~ x + sex", "categorical"),
        ("counts(cured, n - cured) ~ x", "multinomial"),
        ("y ~ x + (x | site)", "gaussian"),
        (bmb.Formula("time ~ x", "sigma ~ sex"), "lognormal"),
    ],
)
@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_one_fitted_row_gets_its_fitted_mean(formula, family):
    fit = fit_formula(formula, family)
    assert_allclose(means(fit, TRIAL[7:8]), means(fit, None)[7:8], rtol=1e-10)


def test_weights_in_the_formula_count_as_in_weighted_least_squares():
    fit = fit_formula("weighted(y, n) ~ I(x**2)")
    wanted = smf.wls("y ~ I(x**2)", TRIAL, weights=TRIAL["n"]).fit()
    assert_allclose(means(fit, None), wanted.fittedvalues, rtol=1e-6)
    slope = 2 * wanted.params.iloc[1] * np.average(TRIAL["x"], weights=TRIAL["n"])
    assert ppmle.marginal_effects(fit).loc["x", "effect"] == pytest.approx(slope)


def test_a_group_that_was_not_fitted_gets_the_population_and_the_others_their_own():
    fit, rows = shared_fit(MIXED), pd.DataFrame({"x": 2.0, "arm": "a", "site": [3, 77, "5"]})
    fixed = float(fit.estimate["Intercept"] + 2 * fit.estimate["x"])
    effects = fit.latent["1|site"].to_numpy()
    assert_allclose(means(fit, rows), fixed + np.array([effects[3], 0, effects[5]]))
    assert_allclose(means(fit, rows.drop(columns="site"), new_groups="site"), fixed)
    known, new, _ = np.diff(ppmle.predict(fit, rows)["y"][:, -2:]).ravel()
    spread = np.hypot(fit.estimate["sigma"], fit.estimate["1|site_sigma"])
    assert known < 2 * stats.norm.ppf(0.975) * spread < new


def test_simulated_rows_share_an_effect_only_within_a_group():
    fit, rows = shared_fit(MIXED), pd.DataFrame({"x": 2.0, "arm": "a", "site": [50, 50, 0]})
    found = np.cov(ppmle.simulate(fit, 2000, data=rows, random_seed=0)["y"].T)[0, 1:]
    assert_allclose(found, [fit.estimate["1|site_sigma"] ** 2, 0], atol=0.15)


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
def test_bambi_predicts_from_the_datatree_with_the_groups_effects():
    fit, model = shared_fit(MIXED), bmb.Model(MIXED, TRIAL)
    tree = fit.to_datatree(500, random_seed=0)
    model.predict(tree, data=TRIAL[:4])
    drawn, wanted = tree["posterior"]["mu"], ppmle.predict(fit, TRIAL[:4])["y"]
    assert_allclose(drawn.mean(["chain", "draw"]), wanted.sel(statistic="mean"), atol=0.03)
    assert_allclose(drawn.std(["chain", "draw"]), wanted.sel(statistic="se"), rtol=0.06)


def test_a_predictor_changes_in_every_term_that_it_enters():
    formula = "visits ~ arm:x + np.log(x) + I(z > 0)"
    fit = fit_formula(f"{formula} + offset(np.log(days))", "poisson")
    glm = smf.glm(formula, TRIAL, family=sm.families.Poisson(), exposure=TRIAL["days"]).fit()

    def mean(**columns):
        return glm.predict(TRIAL.assign(**columns), exposure=TRIAL["days"]).mean()

    slope = (mean(x=TRIAL["x"] + 1e-5) - mean(x=TRIAL["x"] - 1e-5)) / 2e-5
    levels = [mean(arm=level) - mean(arm="a") for level in "bc"]
    found = ppmle.marginal_effects(fit)
    assert list(found.index) == ["arm[b]", "arm[c]", "x", "z"]
    assert list(found["kind"]) == ["b - a", "c - a", "slope", "step"]
    assert_allclose(found["effect"], [*levels, slope, np.nan], rtol=1e-5)
    given = ppmle.marginal_effects(fit, contrasts={"z": (-1, 1), "arm": ("c", "b")})
    assert_allclose(given["effect"], [mean(z=1) - mean(z=-1), levels[0] - levels[1]], rtol=1e-5)


def test_linear_effects_have_the_t_tests_of_least_squares_against_the_chosen_reference():
    found = ppmle.marginal_effects(fit_formula("y ~ T(arm, ref='b') + scale(x)"))
    ols = smf.ols("y ~ C(arm, Treatment('b')) + x", TRIAL).fit()
    assert list(found.index) == ["arm[a]", "arm[c]", "x"]
    assert_allclose(found[["wald95_lb", "wald95_ub"]], ols.conf_int()[1:], rtol=1e-5)
    assert_allclose(found["p"], ols.pvalues[1:], rtol=1e-4)


def test_a_dict_of_single_values_sets_them_in_the_fitted_rows():
    fit = shared_fit("p(cured, n) ~ arm", "binomial")
    share = special.expit(float(fit.estimate["Intercept"]))
    assert_allclose(means(fit, {"arm": "a"}), share * TRIAL["n"])
    assert_allclose(means(fit, {"arm": "a", "n": 1}), [share])


def test_a_fit_keeps_what_its_formula_used_and_nothing_else_of_its_scope():
    scope = {"knot": np.array(3.0), "stream": (line for line in ()), "bend": np.maximum}
    fit = ppmle.fit(bmb.Model("y ~ bend(x, knot)", TRIAL, extra_namespace=scope))
    scope["knot"][...] = 0
    wanted = smf.ols("y ~ np.maximum(x, 3)", TRIAL).fit().predict(NEW)
    assert_allclose(means(pickle.loads(pickle.dumps(fit)), NEW), wanted)


@pytest.mark.parametrize("term", ["np.cumsum(x)", "zscore(x)"])
def test_a_term_that_depends_on_other_rows_is_refused(term):
    fit = ppmle.fit(bmb.Model(f"y ~ {term}", TRIAL, extra_namespace={"zscore": stats.zscore}))
    with pytest.raises(ppmle.ModelError, match="depends on its position or on the other rows"):
        ppmle.predict(fit, NEW)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (NEW, "lacks the column site.*new_groups=True"),
        (NEW.assign(site=1, arm="d"), "No fitted row has the level 'd' of arm"),
        (NEW.assign(site=1, x=[1, np.nan]), "x is missing in row 1"),
        (NEW.assign(site=1, x="low"), "x needs numbers"),
        (NEW.assign(site=1, x=np.inf), "x is not finite"),
        (NEW.assign(site=1)[:0], "no rows"),
        ({"ex": 1}, "no predictor 'ex'. Did you mean 'x'"),
    ],
)
def test_unusable_rows_are_refused(rows, words):
    with pytest.raises(ppmle.ModelError, match=words):
        ppmle.predict(shared_fit(MIXED), rows)
