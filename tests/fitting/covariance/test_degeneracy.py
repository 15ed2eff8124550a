"""A robust error that rests on one row or cluster is NaN, and the others are as usual."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import ppmle
from tests.models.regressions import fit

RNG = np.random.default_rng(5)
FIRM, YEAR = np.arange(48) // 8, np.arange(48) % 8
SLOPE = RNG.normal(size=48)
Y = SLOPE + RNG.normal(size=6)[FIRM] + RNG.normal(size=48)
LONE = np.column_stack([np.ones(48), SLOPE, np.arange(48) == 7])
FIRMS = np.column_stack([SLOPE, np.eye(6)[FIRM]])
QUIET = {"random_seed": 1, "progressbar": False}


def linear(X, y=Y):
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("b", shape=X.shape[1]), pm.HalfNormal("s"), observed=y)
    return model


def robust(result, kind, **options):
    with pytest.warns(ppmle.FitWarning, match=f"no {kind} standard error of"):
        return result.with_cov(kind, **options)


@pytest.fixture(scope="module")
def lone():
    return fit(linear(LONE))


@pytest.mark.parametrize(
    ("kind", "options", "peer"),
    [
        ("sandwich", {}, {"cov_type": "HC0"}),
        ("hac", {"lags": 2}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}}),
    ],
)
@pytest.mark.parametrize(("unit", "copies"), [(1, 1), (1e-6, 3)])
def test_the_contrast_with_a_level_of_one_row_has_no_error(kind, options, peer, unit, copies):
    X, y = np.tile(LONE, (copies, 1)), unit * np.tile(Y, copies)
    found = robust(fit(linear(X, y)), kind, **options)
    assert_allclose(found.se["b"], [*sm.OLS(y, X).fit(**peer).bse[:2], np.nan], 1e-6)
    assert "b[2]" in found.notes[-1]


def test_a_row_of_leverage_one_leaves_the_other_errors_as_they_are_without_it(lone):
    expected = sm.OLS(np.delete(Y, 7), np.delete(LONE, 7, 0)[:, :2]).fit(cov_type="HC3").bse
    assert_allclose(robust(lone, "sandwich", correction="HC3").se["b"], [*expected, np.nan], 1e-6)


def test_the_outer_product_is_inverted_where_it_can_be(lone):
    r, s = sm.OLS(Y, LONE).fit().resid, float(lone.estimate["s"])
    scores = np.column_stack([LONE[:, :2] * r[:, None] / s**2, (r**2 / s**2 - 1) / s])
    expected = np.sqrt(np.linalg.inv(scores.T @ scores).diagonal()[:2])
    assert_allclose(robust(lone, "opg").se["b"], [*expected, np.nan], 1e-6)


def test_what_rests_on_that_level_has_no_error_and_no_test(lone):
    found = robust(lone, "sandwich")
    se = ppmle.delta_method(found, {"f": lambda b: [b[0] + b[2], b[0] + b[1]]}).se["f"]
    assert list(np.isnan(se)) == [True, False]
    for test in (ppmle.wald_test, ppmle.score_test):
        with pytest.warns(ppmle.FitWarning, match="no sandwich standard error"):
            assert np.isnan(test(found, {"b[2]": 0, "b[1]": 0}).pvalue)
    assert found.with_cov("observed").cov.equals(lone.cov)


def test_effects_of_the_clusters_have_no_clustered_error_but_the_slope_has():
    result = fit(linear(FIRMS))
    options = {"groups": FIRM, "use_correction": False}
    expected = sm.OLS(Y, FIRMS).fit(cov_type="cluster", cov_kwds=options).bse[0] * np.sqrt(6 / 5)
    assert_allclose(robust(result, "cluster", groups=FIRM).se["b"], [expected, *[np.nan] * 6], 1e-6)
    assert np.isnan(robust(result, "cluster", groups=[FIRM, YEAR]).se["b"][1:]).all()
    assert np.isnan(robust(result, "hac", time=FIRM, lags=1).se["b"][1:]).all()


def test_fewer_clusters_than_parameters_leave_each_its_error():
    X = np.column_stack([np.ones(48), np.random.default_rng(1).normal(size=(48, 6))])
    options = {"groups": FIRM, "use_correction": False}
    peer = sm.OLS(Y, X).fit(cov_type="cluster", cov_kwds=options)
    found = fit(linear(X)).with_cov("cluster", groups=FIRM)
    assert_allclose(found.se["b"], peer.bse * np.sqrt(6 / 5), 1e-6)
    null = np.linalg.eigh(peer.cov_params())[1][:, 0]
    assert np.isnan(ppmle.delta_method(found, {"f": lambda b: b @ null}).se["f"])


def test_a_lone_baseline_is_found_when_the_other_levels_multiply_it():
    level = np.r_[0, 1 + np.arange(47) % 2]
    with pm.Model():
        ratios = pm.math.concatenate([[1.0], pm.Normal("ratio", shape=2, initval=np.ones(2))])
        mean = pm.Normal("base", initval=1) * ratios[level] + pm.Normal("b") * SLOPE
        pm.Normal("y", mean, 1, observed=Y + 8)
        se = robust(fit(), "sandwich").se
    expected = sm.OLS(Y, np.column_stack([SLOPE, np.eye(3)[level]])).fit(cov_type="HC0").bse[0]
    assert_allclose([se["b"], se["base"], *se["ratio"]], [expected, *[np.nan] * 3], 1e-6)


def test_scores_that_are_collinear_by_chance_leave_the_errors():
    y = 1.0 * (Y > 0.5)
    found = fit(linear(np.ones((48, 1)), y)).with_cov("sandwich")
    assert_allclose(found.se["b"], y.std() / np.sqrt(48), 1e-6)


@pytest.mark.parametrize("penalty", [None, "firth"])
def test_a_saturated_model_has_no_robust_error(penalty):
    with pm.Model():
        pm.Binomial("y", 20, logit_p=pm.Normal("b", shape=2), observed=[3, 12])
        assert np.isnan(robust(fit(penalty=penalty), "sandwich").se["b"]).all()


@pytest.mark.parametrize(("X", "groups", "kept"), [(LONE, None, 2), (FIRMS, FIRM, 1)])
def test_resampling_cannot_move_what_one_unit_determines(X, groups, kept):
    with pytest.warns(ppmle.FitWarning, match="rests on a single"):
        found = ppmle.bootstrap(fit(linear(X)), 3, groups=groups, var_names="b", **QUIET)
    assert list(found.summary()["se"].notna()) == [k < kept for k in range(X.shape[1])]


def test_a_saved_fit_still_knows_what_has_no_error(lone, tmp_path):
    ppmle.save(robust(lone, "sandwich"), tmp_path / "fit.nc")
    loaded = ppmle.load(tmp_path / "fit.nc", linear(LONE))
    assert np.isnan(ppmle.delta_method(loaded, {"f": lambda b: 2 * b[2]}).se["f"])


def test_partitions_give_the_same_errors():
    dd = pytest.importorskip("dask.dataframe")
    X = np.column_stack([FIRMS, LONE[:, 2]])
    rows = pd.DataFrame(X).add_prefix("x").assign(y=Y, firm=FIRM).sort_values("x0")

    def build(part):
        return linear(part.filter(like="x").to_numpy(), part["y"])

    split, whole = ppmle.fit_partitions(build, dd.from_pandas(rows, 4, sort=False)), fit(linear(X))
    for kind, ours, theirs in [
        ("sandwich", {}, {}),
        ("cluster", {"groups": "firm"}, {"groups": FIRM}),
    ]:
        assert_allclose(
            robust(split, kind, **ours).se["b"], robust(whole, kind, **theirs).se["b"], 1e-5
        )


@pytest.mark.parametrize(("kind", "options"), [("sandwich", {}), ("cluster", {"groups": "unit"})])
def test_partitions_find_a_lone_level_however_the_model_is_parametrised(kind, options):
    dd = pytest.importorskip("dask.dataframe")
    is_lone = LONE[:, 2] == 1
    rows = pd.DataFrame({"y": Y + 5, "is_lone": is_lone, "unit": np.where(is_lone, -1, YEAR)})

    def build(part):
        with pm.Model() as model:
            level, ratio = pm.HalfFlat("level"), pm.HalfFlat("ratio")
            mean = level * pm.math.switch(part["is_lone"].to_numpy(), 1.0, ratio)
            pm.Normal("y", mean, pm.HalfFlat("s"), observed=part["y"])
        return model

    found = robust(ppmle.fit_partitions(build, dd.from_pandas(rows, 3)), kind, **options)
    assert np.isnan(found.se["ratio"])
    assert np.isfinite(found.se["s"])
