import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from tests.models.trial import TRIAL, fit_formula, shared_fit

ARM, SEX = (pd.factorize(TRIAL[name], sort=True)[0] for name in ("arm", "sex"))


def extra_squares(small, large, full, data=TRIAL):
    """F, its degrees of freedom and p, for what one model adds to another."""
    small, large, full = (smf.ols(f"y ~ {terms}", data).fit() for terms in (small, large, full))
    df = small.df_resid - large.df_resid
    statistic = (small.ssr - large.ssr) / df / full.scale
    return [statistic, df, full.df_resid, stats.f.sf(statistic, df, full.df_resid)]


def test_an_unbalanced_design_has_the_type_two_sums_of_squares():
    formula = "y ~ arm * sex + x * arm"
    found = ppmle.anova(fit_formula(formula))
    wanted = sm.stats.anova_lm(smf.ols(formula, TRIAL).fit(), typ=2).iloc[:-1]
    assert_allclose(found[["df", "statistic", "p"]], wanted.iloc[:, 1:].loc[found.index], rtol=1e-5)
    assert set(found["test"]) == {"F"} and len(found) == len(wanted)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("arm", ["a", "c"])
def test_an_empty_cell_costs_the_interaction_a_degree_of_freedom(arm):
    data = TRIAL.query(f"not (arm == '{arm}' and sex == 'f')")
    with pytest.warns(ppmle.FitWarning):
        found = ppmle.anova(fit_formula("y ~ arm * sex", data=data))
    steps = [("sex", "arm + sex"), ("arm", "arm + sex"), ("arm + sex", "arm * sex")]
    wanted = [extra_squares(*step, "arm * sex", data) for step in steps]
    assert_allclose(found.iloc[:, :4], wanted, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_a_split_plot_tests_each_term_in_its_own_stratum():
    rng = np.random.default_rng(0)
    rows = pd.MultiIndex.from_product([range(8), list("uvw")], names=["plot", "b"]).to_frame(False)
    rows["a"] = rows["plot"] % 2
    rows["y"] = 2 * rng.normal(size=8)[rows["plot"]] + rng.normal(size=24)
    found = ppmle.anova(fit_formula("y ~ a * b + (1 | plot)", data=rows))
    whole = rows.groupby("plot")[["a", "y"]].mean()
    wanted = [
        extra_squares("1", "a", "a", whole),
        extra_squares("C(plot)", "C(plot) + b", "C(plot) + a * b", rows),
        extra_squares("C(plot) + b", "C(plot) + a * b", "C(plot) + a * b", rows),
    ]
    assert_allclose(found.iloc[:, :4], wanted, rtol=1e-3)


def test_other_responses_get_the_fall_in_deviance():
    def deviance(terms):
        return smf.glm(f"visits ~ {terms}", TRIAL, family=sm.families.Poisson()).fit().deviance

    fit = shared_fit("visits ~ arm * x", "poisson")
    steps = [("x", "arm + x"), ("arm", "arm + x"), ("arm + x", "arm * x")]
    wanted, found = [deviance(a) - deviance(b) for a, b in steps], ppmle.anova(fit)
    assert_allclose(found["statistic"], wanted, rtol=1e-6)
    assert_allclose(found["p"], stats.chi2.sf(wanted, [2, 1, 2]), rtol=0.05)
    wald = ppmle.anova(fit, test="F")
    assert_allclose(wald["statistic"] * wald["df"], wanted, rtol=0.1)


def test_a_robust_covariance_is_used():
    formula = "visits ~ arm * x"
    found = ppmle.anova(
        shared_fit(formula, "poisson").with_cov("sandwich", correction="HC0"), "arm:x"
    )
    glm = smf.glm(formula, TRIAL, family=sm.families.Poisson()).fit(cov_type="HC0")
    wanted = glm.wald_test(np.eye(6)[4:], scalar=True).statistic / 2
    assert found.loc["arm:x", "statistic"] == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("sums_to_zero", [True, False])
@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_vectors_are_terms_whose_dims_say_which_contains_which(sums_to_zero):
    def effects(name, *dims):
        if sums_to_zero:
            return pm.ZeroSumNormal(name, dims=dims, n_zerosum_axes=len(dims))
        return pm.Normal(name, dims=dims)

    with pm.Model(coords={"arms": range(3), "sexes": range(2)}) as model:
        mean = effects("arm", "arms")[ARM] + effects("sex", "sexes")[SEX]
        mean += effects("both", "arms", "sexes")[ARM, SEX] + pm.Normal("level")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=TRIAL["y"])
    found = ppmle.anova(ppmle.fit(model), "~level")
    steps = [("sex", "arm + sex"), ("arm", "arm + sex"), ("arm + sex", "arm * sex")]
    wanted = [extra_squares(*step, "arm * sex") for step in steps]
    assert_allclose(found.iloc[:, :4], wanted, rtol=1e-5)


def test_an_unknown_term_is_refused():
    with pytest.raises(ppmle.ModelError, match=r"no term 'arms'.*Did you mean 'arm'"):
        ppmle.anova(shared_fit("visits ~ arm * x", "poisson"), "arms")


def test_too_few_clusters_for_a_term_are_not_sent_to_a_likelihood_ratio():
    fit = fit_formula("y ~ arm").with_cov("cluster", groups=TRIAL["sex"].to_numpy())
    with pytest.warns(ppmle.FitWarning, match="no F test.*with_cov"):
        assert ppmle.anova(fit)["p"].isna().all()
