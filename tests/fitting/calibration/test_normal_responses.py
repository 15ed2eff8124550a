"""Default intervals and tests for a normal response, against the exact ones and against R."""

import pickle

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ppmle
from ppmle.fitting.calibration.contrasts import f_test, of_parameters
from tests.inference.models import SAMPLE, normal, troubled
from tests.models import grouped
from tests.models.unequal_clusters import CLUSTER, X, Y, regression

LIMITS = ["wald95_lb", "wald95_ub"]
OLS = sm.OLS(Y, X).fit()
DEVIATIONS = np.sqrt(OLS.ssr / stats.chi2.ppf([0.975, 0.025], OLS.df_resid))


@pytest.fixture(scope="module")
def linear():
    return ppmle.fit(regression())


@pytest.fixture(scope="module")
def mixed():
    return ppmle.fit(regression(has_effects=True))


@pytest.mark.parametrize("reml", [False, True])
def test_a_regression_has_the_table_of_least_squares(reml):
    table = ppmle.summary(fit := ppmle.fit(regression(), reml=reml), "b")
    expected = [OLS.conf_int(), OLS.tvalues, OLS.pvalues, [37] * 3]
    assert_allclose(table[[*LIMITS, "z", "p", "df"]], np.column_stack(expected), 1e-5)
    assert_allclose(table["se"], OLS.bse * (1 if reml else np.sqrt(37 / 40)), 1e-5)
    limits = ppmle.confint(fit, ["b", "sigma", {"ratio": lambda b: np.exp(b[1])}])
    assert_allclose(limits["b"], OLS.conf_int(), 1e-5)
    assert_allclose(limits["sigma"], DEVIATIONS, 1e-5)
    assert_allclose(limits["ratio"], np.exp(OLS.conf_int()[1]), 1e-5)
    assert [limits[name].method for name in limits] == ["t", "chi-square", "F profile"]


@pytest.mark.parametrize("spelling", ["variance", "precision", "bounded", "in one vector"])
def test_a_lone_scale_has_its_exact_interval_however_it_is_declared(spelling):
    with pm.Model():
        b = pm.Uniform("b", -5, 9, shape=4 if spelling == "in one vector" else 3)
        if spelling == "in one vector":
            sd, expected = pm.math.exp(b[3]), np.log(DEVIATIONS)
        elif spelling == "bounded":
            sd, expected = pm.Uniform("s", 0, 1), DEVIATIONS.clip(max=1)
        else:
            power = 2 if spelling == "variance" else -2
            sd, expected = pm.HalfFlat("s") ** (1 / power), np.sort(DEVIATIONS**power)
        pm.Normal("y", X @ b[:3], sd, observed=Y)
        fit = ppmle.fit()
    assert_allclose(ppmle.summary(fit)[LIMITS], [*OLS.conf_int(), expected], 1e-6)


def test_weights_and_known_multipliers_leave_the_scale_alone():
    counts, spread = 1 + np.arange(40) % 3, 1 + CLUSTER
    with pm.Model():
        mean, sd = X @ pm.Flat("b", shape=3), pm.HalfFlat("sigma") * spread
        pm.LogNormal("y", mean, sd, observed=np.exp(Y))
        table = ppmle.summary(ppmle.fit(weights=counts), "b")
    wls = sm.WLS(Y.repeat(counts), X.repeat(counts, 0), 1 / spread.repeat(counts) ** 2).fit()
    assert_allclose(table[LIMITS], wls.conf_int(), 1e-6)


def test_the_likelihood_ratio_gets_the_p_value_of_f(linear):
    small = sm.OLS(Y, X[:, :1]).fit()
    expected = OLS.compare_lr_test(small)[0], OLS.compare_f_test(small)[1], 37
    for null in ({"b[1]": 0, "b[2]": 0}, ppmle.fit(regression(X[:, :1]))):
        test = ppmle.lr_test(linear, null)
        assert_allclose([test.statistic, test.pvalue, test.df_resid], expected, 1e-6)
    assert ppmle.lr_test(linear, {"sigma": DEVIATIONS[1]}).pvalue == pytest.approx(0.05, 1e-5)


def test_a_function_of_mean_and_spread_is_near_its_noncentral_t():
    limits = ppmle.confint(ppmle.fit(normal()), {"d": lambda mu, sigma: mu / sigma})["d"]
    t = stats.ttest_1samp(SAMPLE, 0).statistic
    assert_allclose(stats.nct.sf(t, 7, limits * np.sqrt(8)), [0.025, 0.975], atol=2e-3)


def test_a_nonlinear_parameter_has_the_interval_of_nls():
    dose = np.repeat([0.25, 0.5, 1, 2, 4], 2)
    y = dose / (1 + dose) + 0.05 * np.sin(np.arange(10) ** 2)
    with pm.Model():
        mean = pm.HalfFlat("top") * dose / (pm.HalfFlat("half") + dose)
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=y)
        limits = ppmle.confint(ppmle.fit(), ["top", "half"])
    # From R's confint, which interpolates its profile.
    assert_allclose(limits.to_dataarray(), [[0.876829, 1.114551], [0.737701, 1.391704]], 2e-4)


def test_two_variances_give_welchs_test():
    arm = X[:, 2].astype(int)
    with pm.Model():
        mean = pm.Flat("a") + pm.Flat("gap") * arm
        pm.Normal("y", mean, pm.HalfFlat("sigma", shape=2)[arm], observed=Y)
        row = ppmle.summary(ppmle.fit()).loc["gap"]
    welch = stats.ttest_ind(Y[arm == 1], Y[arm == 0], equal_var=False)
    assert_allclose(row[["z", "df", "p"]], [welch.statistic, welch.df, welch.pvalue], 1e-4)


def test_a_mixed_model_has_the_tests_of_lmertest(mixed):
    """``lmer(y ~ x + t + (1 | g))``, and ``contest`` of both slopes."""
    expected = [[-0.4985557, 5.451471], [5.264776, 33.65008], [0.05368068, 5.486887]]
    table = ppmle.summary(mixed, "b")
    assert_allclose(table[["z", "df"]], expected, 2e-4)
    joint = f_test(mixed, of_parameters(mixed, np.eye(5)[1:3]))
    assert_allclose([*joint, joint.pvalue], [14.03128, 2, 8.327792, 0.002153805], 2e-4)
    for null in (
        {"b[1]": 0, "b[2]": 0},
        ppmle.fit(regression(has_effects=True), fixed={"b[1]": 0, "b[2]": 0}),
    ):
        assert ppmle.lr_test(mixed, null).pvalue == pytest.approx(0.002153805, 2e-4)
    odds = ppmle.confint(mixed, {"odds": lambda b: np.exp(b[2])})["odds"]
    assert_allclose(odds, np.exp(table.loc["b[2]", LIMITS]), 1e-5)


def test_collinear_coefficients_leave_the_others_their_tests(mixed):
    table = ppmle.summary(troubled(regression(X[:, [0, 1, 2, 2]], has_effects=True)), "b")
    assert_allclose(table["p"][:2], ppmle.summary(mixed)["p"][:2], 1e-3)
    assert table["p"][2:].isna().all()


@pytest.mark.parametrize("y", [grouped.Y, grouped.ALIKE])
def test_a_variance_component_has_the_reml_profile_even_at_zero(y):
    between, within = grouped.mean_squares(y)

    def deviance(tau):
        def at(variance):
            total = variance + 6 * tau**2
            return 60 * (np.log(variance) + within / variance) + 11 * (
                np.log(total) + between / total
            )

        return optimize.minimize_scalar(at, bounds=(0.01, 9), options={"xatol": 1e-9}).fun

    best = np.sqrt(max(between - within, 0) / 6)
    limits = ppmle.confint(fit := troubled(grouped.one_way(y)), "tau")["tau"].to_numpy()
    assert (limits[0] == 0) == (best == 0)
    for limit in limits[limits > 0]:
        assert deviance(limit) - deviance(best) == pytest.approx(stats.chi2.ppf(0.95, 1), 1e-4)
        assert ppmle.lr_test(fit, {"tau": limit}).pvalue == pytest.approx(0.05, 1e-3)


def test_a_variance_that_only_reml_lifts_off_zero_has_no_interval_that_excludes_zero():
    """The groups' F is 1.25, and maximum likelihood needs 3 / 2 for a positive variance."""
    group = np.arange(3).repeat(2)
    y = np.sqrt(1.25) * group + np.tile([-1, 1], 3)
    with pm.Model() as model:
        effect = pm.Normal("u", pm.Flat("mu"), pm.HalfFlat("tau"), shape=3)
        pm.Normal("y", effect[group], pm.HalfFlat("sigma"), observed=y)
    table = ppmle.summary(fit := troubled(model))
    assert table.loc["tau", "mle"] == 0 and table.loc["tau", LIMITS].isna().all()
    assert table.loc["mu", "df"] == pytest.approx(2, 1e-3)
    assert ppmle.confint(fit, "tau")["tau"][0] == 0


def test_a_nonlinear_mixed_model_counts_its_groups():
    """Each group's level is measured almost exactly, so their mean has the t of six values."""
    level, time = np.array([9.0, 11, 10.5, 8, 12, 10]), np.arange(4)
    y = level[:, None] * np.exp(-0.3 * time) + 0.01 * np.sin(np.arange(24) ** 2).reshape(6, 4)
    with pm.Model():
        own = pm.Normal("own", pm.Flat("level"), pm.HalfFlat("tau"), shape=6)
        mean = own[:, None] * pm.math.exp(-pm.HalfFlat("rate") * time)
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=y)
        fit = ppmle.fit()
    exact = stats.ttest_1samp(level, 0).confidence_interval()
    assert_allclose(ppmle.summary(fit).loc["level", [*LIMITS, "df"]], [*exact, 5], 2e-3)
    assert_allclose(ppmle.confint(fit, "level")["level"], exact, 2e-3)


def test_ample_data_need_no_reml():
    group, rng = np.arange(2500).repeat(4), np.random.default_rng(0)
    y = 2 * rng.normal(size=2500)[group] + rng.normal(size=group.size)
    with pm.Model():
        effect = pm.Normal("u", pm.Flat("mu"), pm.HalfFlat("tau"), shape=2500)
        pm.Normal("y", effect[group], pm.HalfFlat("sigma"), observed=y)
        fit = ppmle.fit()
    exact = stats.ttest_1samp(y.reshape(-1, 4).mean(axis=1), 0).confidence_interval()
    assert_allclose(np.diff(ppmle.confint(fit, "mu")["mu"]), np.diff(exact), 1e-3)
    assert fit.calibration.method is None


def test_a_file_and_a_pickle_keep_the_corrections(mixed, tmp_path):
    ppmle.save(mixed, tmp_path / "fit.nc")
    alone = ppmle.load(tmp_path / "fit.nc")
    assert ppmle.summary(alone).equals(ppmle.summary(mixed))
    assert_allclose(ppmle.confint(alone, "b")["b"], ppmle.confint(mixed, "b")["b"])
    assert_allclose(ppmle.summary(pickle.loads(pickle.dumps(mixed))), ppmle.summary(mixed), 1e-5)
