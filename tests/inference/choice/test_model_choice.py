import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from tests.models.regressions import design, fit, fitted, regression, response

Y = np.random.default_rng(4).lognormal(size=300)
QUIET = {"random_seed": 1, "progressbar": False}


def sample_fit(family, y=Y, **options):
    with pm.Model():
        family("y", pm.Normal("m"), pm.HalfNormal("s"), observed=y)
        return fit(**options)


def test_criteria_and_weights_have_their_closed_forms():
    small = fit(regression("logit"), fixed={"beta[treated]": 0})
    table = ppmle.compare_models({"small": small, "full": fitted("logit")}, ic="bic")
    peers = [sm.Logit(response("logit"), design()[:, :k]).fit(disp=False) for k in (2, 3)]
    assert list(table["rank"]) == [0, 1] and table["bic"].is_monotonic_increasing
    table = table.loc[["small", "full"]]
    assert_allclose(table["bic"], [peer.bic for peer in peers])
    assert_allclose(table["aicc"], [peers[0].aic + 12 / 117, peers[1].aic + 24 / 116])
    assert_allclose(table["weight"].iloc[0], 1 / (1 + np.exp((peers[0].bic - peers[1].bic) / 2)))


def test_takeuchi_charges_a_normal_model_for_the_kurtosis_of_its_data():
    row = ppmle.compare_models({"normal": sample_fit(pm.Normal)}).iloc[0]
    assert_allclose(row["tic"] / 2 + row["loglik"], 2 + stats.kurtosis(Y) / 2)


def test_fits_of_different_data_are_refused():
    fits = {"raw": sample_fit(pm.Normal), "logged": sample_fit(pm.Normal, np.log(Y))}
    with pytest.raises(ppmle.ModelError, match=r"raw and logged: .* different data"):
        ppmle.compare_models(fits)
    with pytest.raises(ppmle.ModelError, match="same order"):
        ppmle.vuong_test(fits["raw"], sample_fit(pm.Normal, Y[::-1]))


def test_vuong_is_the_standardised_mean_of_the_log_ratios():
    found = ppmle.vuong_test(sample_fit(pm.LogNormal), sample_fit(pm.Normal))
    logs = np.log(Y)
    ratios = stats.norm.logpdf(logs, logs.mean(), logs.std()) - logs
    ratios -= stats.norm.logpdf(Y, Y.mean(), Y.std())
    assert_allclose(found.statistic, np.sqrt(300) * ratios.mean() / ratios.std(), rtol=1e-6)
    assert "The first fit is nearer" in repr(found)


def test_vuong_reduces_to_the_likelihood_ratio_for_nested_models():
    y = np.random.default_rng(5).normal(size=5000)
    found = ppmle.vuong_test(sample_fit(pm.Normal, y), sample_fit(pm.Normal, y, fixed={"m": 0}))
    assert_allclose(found.variance_pvalue, stats.ttest_1samp(y, 0).pvalue, atol=0.01)


def test_information_matrix_test_of_a_normal_sample_compares_skewness_and_kurtosis():
    z = (Y - Y.mean()) / Y.std()
    moments = np.column_stack([z, z**2 - 1, z**3 - 3 * z, z**4 - 6 * z**2 + 3])
    found = ppmle.information_matrix_test(sample_fit(pm.Normal), bootstrap=None)
    assert found.df == 2
    assert_allclose(found.statistic, 300 - sm.OLS(np.ones(300), moments).fit().ssr, rtol=1e-6)


def test_bootstrapped_information_matrix_test_tells_a_wrong_model_from_a_right_one():
    wrong, right = (
        ppmle.information_matrix_test(sample_fit(family), bootstrap=99, **QUIET)
        for family in (pm.Normal, pm.LogNormal)
    )
    assert wrong.pvalue == 0.01 and right.pvalue > 0.05


def test_a_replicate_with_the_same_counts_in_another_order_counts_as_extreme():
    with pm.Model():
        pm.Binomial("y", 2, pm.Beta("p", 1, 1), observed=[0, 0, 0, 1, 1, 1, 1, 2])
        found = ppmle.information_matrix_test(fit(), bootstrap=99, **QUIET)
    used = found.replicates[~np.isnan(found.replicates)]
    is_tied = np.isclose(used, found.statistic)
    assert is_tied.any()
    assert found.pvalue == (1 + np.sum(is_tied | (used > found.statistic))) / (1 + used.size)


@pytest.mark.parametrize("exact", [False, True])
def test_influence_on_a_linear_regression_is_that_of_leaving_the_row_out(exact):
    found = ppmle.influence(fitted("normal"), "beta", exact=exact, progressbar=False)
    expected = sm.OLS(response("normal"), design()).fit().get_influence().dfbeta
    assert_allclose(found["dfbeta"], expected, atol=1e-7)
    assert found["observation"][3] == "y[3]"


def test_the_distance_of_a_logit_is_cooks():
    peer = sm.GLM(response("logit"), design(), sm.families.Binomial()).fit(tol=1e-14)
    expected = peer.get_influence().cooks_distance[0]
    assert_allclose(ppmle.influence(fitted("logit"))["distance"], expected, rtol=1e-6)


def test_influence_on_a_multivariate_response_allows_for_a_row_of_high_leverage():
    x = np.r_[8.0, np.linspace(-1, 1, 199)]
    y = np.outer(x, [1, 2]) + np.random.default_rng(4).normal(size=(200, 2))
    with pm.Model() as model:
        pm.MvNormal("y", x[:, None] * pm.Normal("b", shape=2), np.eye(2), observed=y)
    expected = [sm.OLS(column, x).fit().get_influence().dfbeta[:, 0] for column in y.T]
    assert_allclose(ppmle.influence(ppmle.fit(model))["dfbeta"].T, expected, 0.02, 1e-12)


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_under_complete_separation_no_row_has_a_defined_influence():
    x = np.linspace(-1, 1, 20)
    with pm.Model():
        pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b") * x, observed=x > 0)
        found = ppmle.influence(ppmle.fit())
    assert np.isnan(found["dfbeta"]).all()
    assert_allclose(found["loglik"], np.zeros(20), atol=1e-6)
