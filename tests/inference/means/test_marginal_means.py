import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from ppmle.inference.means.max_t import MaxT
from tests.models.trial import TRIAL, fit_formula, shared_fit

FACTORIAL = "y ~ arm * sex + x"


@pytest.mark.parametrize(("count", "df"), [(2, 5), (4, 12), (10, np.inf)])
def test_the_largest_t_of_equal_groups_is_the_studentized_range(count, df):
    first, second = np.triu_indices(count, 1)
    largest, t = MaxT.of(np.eye(count)[first] - np.eye(count)[second]), np.array([1.0, 2.5, 4.0])
    wanted = stats.studentized_range(count, df)
    assert_allclose(largest.sf(t, np.full(3, df)), wanted.sf(t * np.sqrt(2)), rtol=0.01)
    [critical] = largest.critical(0.95, np.array([df]))
    assert wanted.cdf(critical * np.sqrt(2)) == pytest.approx(0.95, abs=3e-4)


def least_squares_means(sexes=("f", "m"), x=None):
    ols = smf.ols(FACTORIAL, TRIAL).fit()
    grid = pd.MultiIndex.from_product([list("abc"), sexes], names=["arm", "sex"]).to_frame(False)
    rows = ols.get_prediction(grid.assign(x=x or TRIAL["x"].mean()))
    design = ols.model.data.orig_exog.groupby([TRIAL["arm"], TRIAL["sex"]]).first()
    design = design.assign(x=x or TRIAL["x"].mean()).loc[list(grid.itertuples(index=False))]
    assert_allclose(design @ ols.params, rows.predicted_mean)
    return ols, design.groupby("arm").mean().to_numpy()


@pytest.mark.parametrize(("at", "same"), [({}, ()), ({"sex": "m", "x": 2}, (["m"], 2))])
def test_other_factors_count_equally_and_numbers_are_at_their_means(at, same):
    found = ppmle.marginal_means(shared_fit(FACTORIAL), "arm", at=at)
    ols, rows = least_squares_means(*same)
    means, pairs = ols.t_test(rows), ols.t_test(rows[[0, 0, 1]] - rows[[1, 2, 2]])
    wanted = np.column_stack([means.effect, means.sd, [ols.df_resid] * 3, means.conf_int()])
    assert_allclose(found.table, wanted, rtol=1e-6)
    assert list(found.contrasts.index) == ["a - b", "a - c", "b - c"]
    assert_allclose(found.contrasts["t"], pairs.tvalue, rtol=1e-5)
    assert (pairs.pvalue < found.contrasts["p"]).all()


def test_one_factor_gets_tukeys_intervals():
    data = TRIAL.groupby("arm").head(8)
    found = ppmle.marginal_means(fit_formula("y ~ arm", data=data), "arm").contrasts
    wanted = stats.tukey_hsd(*(own["y"] for _, own in data.groupby("arm")))
    limits, pairs = wanted.confidence_interval(), np.triu_indices(3, 1)
    columns = [limits.low[pairs], limits.high[pairs], wanted.pvalue[pairs]]
    assert_allclose(found[["lower", "upper", "p"]].T, columns, rtol=1e-3)


@pytest.mark.parametrize("coding", ["codes", "dummies"])
def test_a_pymc_model_has_the_means_of_its_formula(coding):
    arm, male = pd.factorize(TRIAL["arm"], sort=True)[0], 1.0 * (TRIAL["sex"] == "m")
    with pm.Model(coords={"arms": list("abc")}) as model:
        cells = pm.Normal("cells", dims="arms"), pm.Normal("extra", dims="arms")
        if coding == "codes":
            given = pm.Data("arm", arm)
            base, extra = (own[given] for own in cells)
        else:
            given = pm.Data("arm", np.eye(3)[arm], dims=(None, "arms"))
            base, extra = (given @ own for own in cells)
        mean = base + extra * pm.Data("male", male) + pm.Normal("slope") * pm.Data("x", TRIAL["x"])
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=TRIAL["y"])
    found, (ols, rows) = ppmle.marginal_means(ppmle.fit(model), "arm"), least_squares_means()
    assert_allclose(found.table[["lower", "upper"]], ols.t_test(rows).conf_int(), rtol=1e-6)
    assert list(found.table.index) == [x if coding == "codes" else f"arm[{x}]" for x in "abc"]


def test_a_binomial_has_its_probabilities_or_its_log_odds():
    fit = shared_fit("p(cured, n) ~ arm", "binomial")
    counts = TRIAL.groupby("arm")[["cured", "n"]].sum()
    outcomes = np.column_stack([TRIAL["cured"], TRIAL["n"] - TRIAL["cured"]])
    glm = sm.GLM(outcomes, 1.0 * pd.get_dummies(TRIAL["arm"]), sm.families.Binomial()).fit()
    link, response = (ppmle.marginal_means(fit, "arm", scale=s).table for s in ("link", "response"))
    assert_allclose(link[["lower", "upper"]], glm.conf_int(), rtol=1e-5)
    assert_allclose(response["mean"], counts["cured"] / counts["n"], rtol=1e-6)
    assert_allclose(response[["lower", "upper"]], 1 / (1 + np.exp(-glm.conf_int())), rtol=1e-5)


def test_a_mixed_model_has_the_mean_of_the_population():
    fit = fit_formula("visits ~ sex + (1 | site)", "poisson")
    own = fit.estimate
    wanted = np.exp(np.array([0, own["sex"].item()]) + own["Intercept"].item())
    found = ppmle.marginal_means(fit, "sex").table["mean"]
    assert_allclose(found, wanted * np.exp(own["1|site_sigma"].item() ** 2 / 2), rtol=1e-6)
    with pytest.raises(ppmle.ModelError, match="new_groups=False"):
        ppmle.marginal_means(fit, "site")
    sites = ppmle.marginal_means(fit, "site", new_groups=False, scale="link", at={"sex": "f"})
    assert_allclose(sites.table["mean"], own["Intercept"] + fit.latent["1|site"])


def test_a_mean_that_needs_an_empty_cell_is_not_known():
    with pytest.warns(ppmle.FitWarning):
        fit = fit_formula("y ~ arm * sex", data=TRIAL.query("not (arm == 'a' and sex == 'f')"))
    found = ppmle.marginal_means(fit, "arm")
    cells = TRIAL.groupby(["arm", "sex"])["y"].mean().groupby("arm").mean()
    assert_allclose(found.table["mean"], [np.nan, *cells[1:]], rtol=1e-6)
    assert list(found.contrasts["p"].notna()) == [False, False, True]
    assert "Tukey" not in str(found)


@pytest.mark.parametrize(
    ("by", "options", "words"),
    [
        ("arms", {}, "no predictor 'arms'. Did you mean 'arm'"),
        ("x", {}, "x is no factor"),
        ("arm", {"at": {"sex": "x"}}, "level 'x' of sex"),
        ("arm", {"scale": "log"}, "scale must be"),
        ("x", {"at": {"x": range(101)}}, "101 levels"),
    ],
)
def test_bad_arguments_are_refused(by, options, words):
    with pytest.raises(ppmle.ModelError, match=words):
        ppmle.marginal_means(shared_fit(FACTORIAL), by, **options)
