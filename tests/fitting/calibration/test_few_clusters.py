"""Student's t and CR2 for clustered errors, against statsmodels and R's clubSandwich."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from tests.models.unequal_clusters import CLUSTER, ROW, X, Y, regression

SLOPES = {"b[1]": 0, "b[2]": 0}


@pytest.fixture(scope="module")
def fit():
    return ppmle.fit(regression())


def test_intervals_and_tests_count_the_clusters(fit):
    robust = fit.with_cov("cluster", groups=CLUSTER)
    options = {"groups": CLUSTER, "use_correction": False}
    ols = sm.OLS(Y, X).fit(cov_type="cluster", cov_kwds=options)
    limits = np.transpose(stats.t.interval(0.95, 6, ols.params, ols.bse * np.sqrt(7 / 6)))
    assert_allclose(ppmle.summary(robust, "b")[["wald95_lb", "wald95_ub"]], limits, 1e-6)
    assert_allclose(ppmle.confint(robust, "b")["b"], limits, 1e-6)
    wald = ols.wald_test(np.eye(3)[1:], scalar=True).statistic * 6 / 7
    assert ppmle.wald_test(robust, SLOPES).pvalue == pytest.approx(stats.f.sf(wald / 2, 2, 6))


def test_cr2_is_that_of_clubsandwich(fit, tmp_path):
    """``coef_test`` and ``Wald_test`` of ``lm(y ~ x + t)``."""
    robust = fit.with_cov("cluster", groups=CLUSTER, correction="CR2")
    expected = [[0.41977177, 2.5761421], [0.099918166, 4.3623804], [0.61526043, 3.4350636]]
    ppmle.save(robust, tmp_path / "fit.nc")
    joined = ppmle.load(tmp_path / "fit.nc", regression())
    for each in (robust, joined, ppmle.load(tmp_path / "fit.nc")):
        assert_allclose(ppmle.summary(each, "b")[["se", "df"]], expected, 1e-6)
    test = ppmle.wald_test(joined, SLOPES)
    assert_allclose([test.df_resid, test.pvalue], [3.0378003, 0.0073818503], 1e-6)


def test_cr2_allows_an_effect_for_each_cluster():
    """``coef_test`` of ``lm(y ~ x + factor(g))``."""
    fit = ppmle.fit(regression(np.column_stack([X[:, 1], np.eye(7)[CLUSTER]])))
    with pytest.warns(ppmle.FitWarning, match="no cluster standard error"):
        robust = fit.with_cov("cluster", groups=CLUSTER, correction="CR2")
    assert_allclose(ppmle.summary(robust).loc["b[0]", ["se", "df"]], [0.10854856, 4.0261694], 1e-6)


def test_cr2_of_equal_clusters_of_counts_is_the_t_of_their_totals():
    counts = np.round(np.exp(1 + Y / 2))
    with pm.Model():
        pm.Poisson("y", pm.HalfFlat("rate"), observed=counts)
        robust = ppmle.fit().with_cov("cluster", groups=ROW // 8, correction="CR2")
    expected = stats.sem(counts.reshape(5, 8).mean(axis=1)), 4
    assert_allclose(ppmle.summary(robust).loc["rate", ["se", "df"]], expected, 1e-6)


def test_cr2_says_where_it_does_not_apply(fit):
    with pytest.raises(ppmle.ModelError, match="one way"):
        fit.with_cov("cluster", groups=[CLUSTER, ROW % 5], correction="CR2")
    with pytest.raises(ppmle.ModelError, match="no random effects"):
        ppmle.fit(regression(has_effects=True)).with_cov(
            "cluster", groups=CLUSTER, correction="CR2"
        )
