import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.stats import sandwich_covariance

import ppmle
from tests.models.regressions import design, fit, fitted, regression, response, series

FIRM, YEAR = np.arange(120) // 6, np.arange(120) % 6
OLS = sm.OLS(response("normal"), design())


def beta_cov(result):
    return result.cov.to_numpy()[:3, :3]


@pytest.mark.parametrize("correction", ["HC0", "HC2", "HC3"])
def test_sandwich_of_a_linear_regression_is_that_of_least_squares(correction):
    robust = fitted("normal").with_cov("sandwich", correction=correction)
    assert_allclose(beta_cov(robust), OLS.fit(cov_type=correction).cov_params(), rtol=1e-7)


def test_hc1_multiplies_by_n_over_n_less_p():
    plain, corrected = (fitted("logit").with_cov("sandwich", correction=c) for c in ("HC0", "HC1"))
    assert_allclose(corrected.cov, plain.cov * 120 / 117)


def test_outer_product_inverts_the_squared_scores():
    peer = sm.Logit(response("logit"), design())
    scores = peer.score_obs(peer.fit(disp=False).params)
    assert_allclose(fitted("logit").with_cov("opg").cov, np.linalg.inv(scores.T @ scores), 1e-7)


def test_clusters_agree_with_statsmodels_in_one_way_and_two():
    peer = sm.Poisson(response("poisson"), design()).fit(disp=False)
    one = fitted("poisson").with_cov("cluster", groups=[f"f{k}" for k in FIRM], correction="HC1")
    assert_allclose(one.cov, sandwich_covariance.cov_cluster(peer, FIRM), rtol=1e-6)
    both = pd.DataFrame({"firm": FIRM, "year": YEAR})
    for groups in (both, [FIRM, YEAR], both.to_numpy()):
        two = fitted("poisson").with_cov("cluster", groups=groups, correction="HC1")
        assert_allclose(two.cov, sandwich_covariance.cov_cluster_2groups(peer, FIRM, YEAR)[0], 1e-6)


@pytest.mark.parametrize("kernel", ["bartlett", "uniform"])
def test_hac_agrees_with_statsmodels(kernel):
    peer = OLS.fit(cov_type="HAC", cov_kwds={"maxlags": 3, "kernel": kernel})
    robust = fitted("normal").with_cov("hac", lags=3, kernel=kernel)
    assert_allclose(beta_cov(robust), peer.cov_params(), rtol=1e-7)


def test_hac_sums_the_rows_of_one_time_as_driscoll_and_kraay_do():
    options = {"time": FIRM, "maxlags": 2, "use_correction": False}
    peer = OLS.fit(cov_type="hac-groupsum", cov_kwds=options)
    assert_allclose(
        beta_cov(fitted("normal").with_cov("hac", lags=2, time=FIRM)), peer.cov_params(), 1e-7
    )


def test_groups_may_still_list_the_rows_whose_response_is_missing():
    kept = np.arange(120) % 7 > 0
    gappy = fit(regression("normal", y=np.where(kept, response("normal"), np.nan)))
    complete = fit(regression("normal", design()[kept], response("normal")[kept]))
    expected = complete.with_cov("cluster", groups=FIRM[kept]).cov
    for groups in (FIRM, FIRM[kept], {"y": FIRM}):
        assert_allclose(gappy.with_cov("cluster", groups=groups).cov, expected, rtol=1e-6)


def test_two_variables_that_share_rows_share_their_groups():
    a, b = np.random.default_rng(0).normal(size=(2, 120))
    with pm.Model():
        mu = pm.Normal("mu")
        pm.Normal("a", mu, 1, observed=a)
        pm.Normal("b", mu, 1, observed=b)
        result = fit()
    sums = np.bincount(FIRM, a + b - (a + b).mean())
    for groups in (FIRM, np.tile(FIRM, 2), {"a": FIRM, "b": FIRM}):
        se = result.with_cov("cluster", groups=groups).se["mu"]
        assert_allclose(se, np.sqrt(20 / 19 * sums @ sums) / 240)


def test_sandwich_keeps_its_digits_on_an_ill_conditioned_design():
    t = design()[:, 1]
    raw, centred = (np.column_stack([t**0, t + c, (t + c) ** 2]) for c in (2000, 0))
    robust = fit(regression("normal", raw)).with_cov("sandwich")
    assert_allclose(robust.se["beta"][2], sm.OLS(response("normal"), centred).fit().HC0_se[2], 1e-6)


def test_a_fixed_parameter_stays_out_of_the_sandwich():
    robust = fit(regression("normal"), fixed={"beta[treated]": 0}).with_cov("sandwich")
    expected = sm.OLS(response("normal"), design()[:, :2]).fit().HC0_se
    assert_allclose(robust.se["beta"], [*expected, 0], rtol=1e-7)


def test_covariances_replace_each_other_and_their_notes():
    again = fitted("logit").with_cov("cluster", groups=FIRM).with_cov("observed")
    assert_allclose(again.cov, fitted("logit").cov)
    assert again.notes == ()


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("cluster", {}, "needs groups="),
        ("cluster", {"groups": FIRM[:-1]}, "119 values, but y has 120 rows"),
        ("cluster", {"groups": ["a"] * 119 + [np.nan]}, "1 missing value"),
        ("cluster", {"groups": np.zeros(120)}, "one cluster"),
        ("cluster", {"groups": {"z": FIRM}}, "'z' is no observed variable"),
        ("sandwich", {"groups": FIRM}, "no option groups"),
        ("sandwich", {"correction": "HC9"}, "HC0, HC1, HC2 and HC3"),
        ("hac", {"lags": -1}, "from 0 to 119"),
        ("hac", {"kernel": "bartlet"}, "Did you mean 'bartlett'"),
        ("sandwhich", {}, "Did you mean 'sandwich'"),
    ],
)
def test_bad_options_are_named(kind, options, words):
    with pytest.raises(ppmle.ModelError, match=words):
        fitted("logit").with_cov(kind, **options)


def test_a_series_has_no_sandwich():
    with pytest.raises(ppmle.ModelError, match="no term for each observation"):
        series().with_cov("sandwich")
