import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import ppmle
from tests.models.regressions import design, fit, fitted, regression, response, series

QUIET = {"random_seed": 1, "progressbar": False}
SKEWED = np.random.default_rng(0).exponential(size=12)


def exponential(**options):
    with pm.Model():
        pm.Exponential("y", scale=pm.HalfNormal("mean"), observed=SKEWED)
        return fit(**options)


def test_case_replicates_are_the_fits_to_resampled_rows():
    found = ppmle.bootstrap(fitted("logit"), 10, **QUIET)
    for values, rng in zip(found.values, np.random.default_rng(1).spawn(10), strict=True):
        rows = rng.integers(120, size=120)
        peer = sm.Logit(response("logit")[rows], design()[rows]).fit(disp=False)
        assert_allclose(values, peer.params, atol=1e-7)


def test_batches_of_replicates_with_a_scale_and_two_responses_are_least_squares():
    X, y = design(), np.random.default_rng(0).normal(size=(2, 120))
    with pm.Model():
        mean, sigma = X @ pm.Normal("b", shape=X.shape[1]), pm.HalfNormal("sigma")
        pm.Normal("first", mean, sigma, observed=y[0])
        pm.Normal("second", mean, sigma, observed=y[1])
        found = ppmle.bootstrap(fit(), 70, **QUIET)
    for values, rng in zip(found.values, np.random.default_rng(1).spawn(70), strict=True):
        rows = rng.integers(240, size=240)
        b, squares, *_ = np.linalg.lstsq(X[rows % 120], y.ravel()[rows])
        assert_allclose(values, [*b, *np.sqrt(squares / 240)], atol=1e-7)


def test_parametric_replicates_are_the_fits_to_drawn_responses():
    result = fitted("poisson")
    found, mean = ppmle.bootstrap(result, 5, kind="parametric", **QUIET), result.estimates.value
    for values, rng in zip(found.values, np.random.default_rng(1).spawn(5), strict=True):
        y = rng.spawn(1)[0].poisson(np.exp(design() @ mean))
        assert_allclose(values, sm.Poisson(y, design()).fit(disp=False).params, atol=1e-7)


def test_a_replicate_does_not_depend_on_how_many_there_are():
    few, more = (ppmle.bootstrap(fitted("poisson"), n, kind="parametric", **QUIET) for n in (3, 8))
    assert_array_equal(few.values, more.values[:3])


def test_bca_and_percentile_limits_agree_with_scipy_on_the_same_replicates():
    found = ppmle.bootstrap(exponential(), 500, **QUIET)
    theirs = stats.bootstrap((SKEWED,), np.mean, n_resamples=2, method="percentile")
    theirs.bootstrap_distribution = found.values[:, 0]
    for kind in ("bca", "percentile"):
        again = stats.bootstrap(
            (SKEWED,), np.mean, n_resamples=0, method=kind, bootstrap_result=theirs
        )
        assert_allclose(found.confint(ci_kind=kind)["mean"], again.confidence_interval, rtol=1e-6)


def test_parametric_bca_nears_the_exact_interval_of_an_exponential_mean():
    with pm.Model():
        pm.Exponential("y", pm.math.exp(-pm.Normal("log_mean")), observed=SKEWED)
        found = ppmle.bootstrap(fit(), 5000, kind="parametric", **QUIET)
    exact = SKEWED.sum() / stats.gamma.ppf([0.95, 0.05], 12)
    assert_allclose(np.exp(found.confint(ci_prob=0.9)["log_mean"]), exact, rtol=0.06)


@pytest.mark.parametrize("kind", ["case", "parametric"])
def test_a_weighted_row_is_resampled_as_that_many_observations(kind):
    result = exponential(weights=np.full(12, 4))
    expected = (SKEWED.std() if kind == "case" else SKEWED.mean()) / np.sqrt(48)
    assert_allclose(
        ppmle.bootstrap(result, 300, kind=kind, **QUIET).summary()["se"], expected, 0.12
    )


def test_a_clustered_fit_is_resampled_by_its_clusters():
    with pm.Model():
        pm.Normal("y", pm.Normal("m"), 1, observed=SKEWED.repeat(10))
        result = fit().with_cov("cluster", groups=np.arange(120) // 10)
    found = ppmle.bootstrap(result, 400, var_names={"twice": lambda m: 2 * m}, **QUIET)
    assert found.kind == "cluster"
    assert_allclose(found.summary()["se"], 2 * SKEWED.std() / np.sqrt(12), rtol=0.1)


def test_separated_replicates_are_counted_and_infinite():
    y = np.arange(12) == 0
    with pm.Model():
        pm.Bernoulli("y", logit_p=pm.Normal("a"), observed=y)
        found = ppmle.bootstrap(fit(), 40, **QUIET)
    drawn = np.array(
        [y[rng.integers(12, size=12)].mean() for rng in np.random.default_rng(1).spawn(40)]
    )
    assert_allclose(found.draws["a"], special.logit(drawn), atol=1e-6)
    assert found.counts == {"converged": (drawn > 0).sum(), "no_maximum": (drawn == 0).sum()}
    assert found.confint(ci_kind="percentile")["a"][0] == -np.inf
    assert found.summary()["se"].item() == np.inf and "no_maximum" in repr(found)


def test_a_replicate_that_loses_a_column_has_no_estimate_of_it():
    X = design()[:30] * [1, 1, 0] + np.outer(np.arange(30) < 2, [0, 0, 1])
    with pytest.warns(ppmle.FitWarning, match=r"no estimate of beta\[treated\]"):
        found = ppmle.bootstrap(fit(regression("normal", X, response("normal")[:30])), 20, **QUIET)
    assert_array_equal(np.isnan(found.values[:, 2]), np.array(found.status) == "unidentified")
    assert np.isfinite(found.values[:, :2]).all()


def test_refits_keep_the_constraints_and_the_penalty():
    tied = fit(regression("logit"), constraints=lambda beta: beta[1] + beta[2])
    assert_allclose(ppmle.bootstrap(tied, 4, **QUIET).values[:, 1:].sum(axis=1), 0, atol=1e-9)
    with pm.Model():
        pm.Bernoulli("y", logit_p=pm.Normal("a"), observed=np.zeros(5, int))
        found = ppmle.bootstrap(fit(penalty="firth"), 20, kind="parametric", **QUIET)
    successes = 6 * special.expit(found.values) - 0.5
    assert_allclose(successes, np.round(successes), atol=1e-6)


def test_a_series_has_only_the_parametric_bootstrap():
    with pytest.raises(ppmle.ModelError, match='Use kind="parametric"'):
        ppmle.bootstrap(series())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"draws": 1}, "at least 2"),
        ({"kind": "wild"}, "no bootstrap of kind 'wild'"),
        ({"kind": "cluster"}, "go together"),
        ({"groups": np.zeros(120)}, "one cluster"),
        ({"random_seed": -1}, "random_seed"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(ppmle.ModelError, match=words):
        ppmle.bootstrap(fitted("logit"), **options)


def test_a_study_finds_the_bias_and_the_bound_of_an_exponential_rate():
    with pm.Model():
        pm.Exponential("y", pm.HalfNormal("rate"), observed=SKEWED)
        study = ppmle.simulation_study(truth={"rate": 2}, draws=600, **QUIET)
    row, reach = study.table.loc["rate"], np.exp(special.ndtri(0.975) / np.sqrt(12))
    assert_allclose(row["bound"], 2 / np.sqrt(12), rtol=1e-8)
    assert_allclose(row["bias"], 2 / 11, atol=3 * row["sd"] / np.sqrt(600))
    assert_allclose(row["efficiency"], 11 * 10 / (12 * 14), rtol=0.2)
    coverage = np.diff(stats.gamma.cdf([12 / reach, 12 * reach], 12))
    assert_allclose(row["coverage"], coverage, atol=3 * row["mcse_coverage"])


def test_a_study_on_a_boundary_lands_there_half_the_time():
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("m"), 1, observed=SKEWED)
    study = ppmle.simulation_study(
        model, {"m": 0}, 100, statistics=lambda f: {"n": f.nobs}, **QUIET
    )
    assert 35 < study.counts["boundary"] == (study.draws["m"] == 0).sum() < 65
    assert np.isnan(study.table["bound"]).all() and (study.statistics["n"] == 12).all()
    with pytest.raises(ppmle.ModelError, match="truth needs a finite value for m"):
        ppmle.simulation_study(model, {})


def test_an_end_of_the_support_has_no_cramer_rao_bound():
    with pm.Model():
        pm.Uniform("y", 0, pm.HalfNormal("end", initval=10), observed=SKEWED)
        study = ppmle.simulation_study(truth={"end": 1}, draws=5, **QUIET)
    assert study.counts == {"boundary": 5} and np.isnan(study.table["bound"]).all()


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_an_end_of_the_support_is_resampled_as_the_largest_value():
    with pm.Model():
        pm.Uniform("y", 0, pm.HalfNormal("end", initval=10), observed=SKEWED)
        found = ppmle.bootstrap(fit(), 4, **QUIET)
    spawned = np.random.default_rng(1).spawn(4)
    assert_allclose(found.values[:, 0], [SKEWED[r.integers(12, size=12)].max() for r in spawned])


def test_a_study_follows_a_deterministic_of_a_model_with_a_python_function():
    doubled = pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])(lambda a: np.array(2 * a))
    with pm.Model() as model:
        pm.Deterministic("d", (a := pm.Normal("a")) + 1)
        pm.Normal("y", doubled(a), 1, observed=np.arange(4.0))
    study = ppmle.simulation_study(model, {"a": 2}, 2, var_names="d", random_seed=0)
    assert_allclose(study.table.loc["d", ["truth", "bound"]], [3, 1 / 4], rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "options", "factor"),
    [
        ("hac", {"time": np.arange(12), "lags": 0}, 1),
        ("cluster", {"groups": np.arange(12)}, 12 / 11),
    ],
)
def test_the_draws_of_a_weighted_row_keep_its_label(kind, options, factor):
    def expected(refit):
        draws = [part.pointwise(np.ones(1)) for part in refit.problem.likelihood.parts]
        y = -np.array(draws)  # The log density at a mean of 1 is -y.
        return {"se": np.sqrt(factor * ((y - y.mean()).sum(axis=0) ** 2).sum()) / y.size}

    result = exponential(weights=np.full(12, 2)).with_cov(kind, **options)
    study = ppmle.simulation_study(result, draws=3, statistics=expected, **QUIET)
    assert_allclose(study.table["se"], study.statistics["se"].mean(), rtol=1e-3)
