import subprocess
import sys

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import ppmle
from ppmle.model.roles import current_model


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    x, site = rng.normal(50, 3, 180), rng.integers(0, 12, 180)
    frame = pd.DataFrame({"x": x, "g": rng.choice(list("abc"), 180), "site": site.astype(str)})
    frame["z"] = rng.normal(size=180)
    slopes = 0.8 * rng.normal(size=12)[site] * frame["z"]
    frame["y"] = 1 + 0.3 * x + rng.normal(size=12)[site] + slopes + rng.normal(size=180)
    frame["hit"] = rng.binomial(1, 1 / (1 + np.exp(15 - 0.3 * x)))
    return frame


def same_coefficients(fit, params, errors, rtol=1e-6):
    labels = [label.replace("[T.", "[") for label in params.index]
    table = ppmle.summary(fit).loc[labels]
    np.testing.assert_allclose(table["mle"], params, rtol=rtol)
    np.testing.assert_allclose(table["se"], errors, rtol=100 * rtol)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ 0 + x", "y ~ 1"])
def test_a_linear_model_matches_least_squares(data, formula):
    fit, oracle = ppmle.fit(bmb.Model(formula, data)), smf.ols(formula, data).fit()
    same_coefficients(fit, oracle.params, oracle.bse * np.sqrt(oracle.df_resid / 180))
    assert fit.loglik == pytest.approx(oracle.llf)


def test_a_logistic_model_matches_statsmodels(data):
    fit = ppmle.fit(bmb.Model("hit ~ x * g", data, family="bernoulli"))
    oracle = smf.logit("hit ~ x * g", data).fit(disp=False)
    same_coefficients(fit, oracle.params, oracle.bse)


def test_a_categorical_model_matches_statsmodels(data):
    fit = ppmle.fit(bmb.Model("g ~ x + z", data, family="categorical"))
    oracle = smf.mnlogit("k ~ x + z", data.assign(k=pd.Categorical(data["g"]).codes)).fit(disp=0)
    for name in ("Intercept", "x", "z"):
        np.testing.assert_allclose(fit.estimate[name], oracle.params.loc[name], rtol=1e-5)


@pytest.mark.parametrize("noncentered", [True, False])
def test_a_mixed_model_matches_statsmodels(data, noncentered):
    fit = ppmle.fit(bmb.Model("y ~ x + z + (z | site)", data, noncentered=noncentered))
    mixed = smf.mixedlm("y ~ x + z", data, groups="site", re_formula="1", vc_formula={"z": "0 + z"})
    oracle = mixed.fit(reml=False, gtol=1e-9)
    assert fit.loglik == pytest.approx(oracle.llf, abs=1e-6)
    same_coefficients(fit, oracle.fe_params, oracle.bse_fe, rtol=1e-4)
    variances = [fit.estimate[name] ** 2 for name in ("1|site_sigma", "z|site_sigma", "sigma")]
    expected = [oracle.cov_re.iloc[0, 0], oracle.vcomp[0], oracle.scale]
    np.testing.assert_allclose(variances, expected, rtol=1e-3)
    modes = fit.latent["1|site"].to_series()
    np.testing.assert_allclose(
        modes, [oracle.random_effects[k].iloc[0] for k in modes.index], atol=1e-3
    )


@pytest.mark.parametrize(
    "prior", [None, bmb.Prior("Uniform", lower=-9, upper=40), bmb.Prior("HalfNormal", sigma=9)]
)
def test_the_posterior_density_is_bambis_with_the_intercept_shifted(data, prior):
    spec = bmb.Model("y ~ x", data, priors=prior and {"Intercept": prior})
    ours = current_model(spec)
    spec.build()

    def run(model, outputs):
        """At one point of the sampler's space, in which both have the centred intercept."""
        point = {v.name: {"I": 2.7, "x": 0.25, "s": 0.4}[v.name[0]] for v in model.value_vars}
        options = {"inputs": model.value_vars, "on_unused_input": "ignore", "mode": "FAST_COMPILE"}
        return model.compile_fn(outputs, **options)(point)

    def intercept(model):
        return run(model, model.replace_rvs_by_values([model["Intercept"]])[0])

    theirs = spec.backend.model
    assert run(ours, ours.logp()) == pytest.approx(run(theirs, theirs.logp()))
    assert intercept(ours) == pytest.approx(intercept(theirs) - 0.25 * data["x"].mean())
    assert ppmle.fit(spec).loglik == pytest.approx(smf.ols("y ~ x", data).fit().llf)


def test_the_bambi_model_is_left_as_it_was(data):
    spec = bmb.Model("g ~ x + site", data, family="categorical")
    before = str(spec)
    current_model(spec)
    assert (str(spec), spec.built, spec.backend, spec.center_predictors) == (before, 0, None, 1)


def test_an_open_model_block_is_left_empty(data):
    with pm.Model() as other:
        ppmle.fit(bmb.Model("y ~ x", data))
    assert not other.named_vars


def test_aliases_name_the_estimates(data):
    spec = bmb.Model("y ~ x + g", data)
    spec.set_alias({"Intercept": "a", "x": "slope", "g": "arm"})
    assert set(ppmle.fit(spec).layout.labels) == {"a", "slope", "arm[b]", "arm[c]", "sigma"}


def test_bambis_posterior_and_our_own_both_line_up_with_the_fit(data):
    spec = bmb.Model("y ~ x + (1 | site)", data)
    fit = ppmle.fit(spec)
    options = {"draws": 400, "tune": 400, "chains": 2, "cores": 1, "progressbar": False}
    theirs = ppmle.compare_posterior(fit, spec.fit(random_seed=1, **options), progressbar=False)
    ours = ppmle.compare_posterior(fit, random_seed=1, sample_kwargs=options, progressbar=False)
    for comparison in (theirs, ours):
        # Bambi's priors are weak, and an intercept left centred would be 7 standard errors off.
        assert comparison.table.loc[["Intercept", "x"], "shift"].abs().max() < 0.3
        assert "1|site[0]" in comparison.groups.index


def test_importing_ppmle_does_not_import_bambi():
    check = "import sys, ppmle; sys.exit('bambi' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.fixture(scope="module")
def varied(data):
    rng = np.random.default_rng(2)
    return data.assign(
        k=rng.poisson(3, 180),
        w=rng.integers(1, 4, 180),
        time=rng.gamma(3, size=180),
        side=rng.choice(["none", "right"], 180),
        grade=pd.Categorical(data["g"], ordered=True),
    )


def pulled(a, *others):
    return -((a + sum(others) - 1) ** 2).sum()


def own_prior(name, **arguments):
    return pm.Normal(name, 3, 2, **arguments)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("k ~ z + offset(np.log(w))", {"family": "poisson"}),
        ("censored(time, side) ~ z * g", {"family": "weibull"}),
        ("weighted(y, w) ~ poly(x, 2) + w:k + I(k**2)", {}),
        ("grade ~ z", {"family": "cumulative"}),
        ("y ~ x", {"priors": {"Intercept": bmb.Prior("Own", dist=own_prior)}}),
        ("y ~ x", {"priors": {"Intercept": bmb.Prior("Normal", mu=0, sigma=9, initval=15.0)}}),
        (
            "y ~ x",
            {"priors": {"Intercept": bmb.Prior("Flat")}, "potentials": [("Intercept", pulled)]},
        ),
        ("g ~ x + z", {"family": "categorical", "potentials": [("Intercept", pulled)]}),
        (
            bmb.Formula("y ~ x", "sigma ~ g"),
            {"potentials": [(("Intercept", "sigma_Intercept", "x"), pulled)]},
        ),
    ],
)
def test_the_likelihood_is_that_of_bambis_own_model(varied, formula, options):
    spec = bmb.Model(formula, varied, **options)
    spec.build()
    built = spec.backend.model
    terms = [term.name for term in (*built.observed_RVs, *built.potentials)]
    ours, theirs = (ppmle.fit(model, likelihood=terms) for model in (spec, built))
    assert ours.loglik == pytest.approx(theirs.loglik, abs=1e-7)


LEVELS = pd.Categorical(list("acd") * 60, list("abcd"), ordered=True)
LARGE = np.arange(180) + 4 * 10**9
GAPS = {"x": [np.nan, *range(179)], "z": [*range(179), np.nan]}


@pytest.mark.parametrize(
    ("formula", "columns", "options", "message"),
    [
        ("v ~ x", {"v": LEVELS}, {"family": "cumulative"}, "No row of v is 'b'"),
        ("v ~ x", {"v": LEVELS}, {"family": "sratio"}, "remove_unused_categories"),
        ("time ~ z", {}, {"family": "poisson"}, "time takes whole numbers"),
        ("y ~ a:b", {"a": LARGE, "b": LARGE}, {}, "a:b overflows"),
        ("y ~ I(a**2)", {"a": np.arange(180, dtype="int32") + 50_000}, {}, "overflows"),
        ("censored(y, top, side) ~ x", {"top": 99, "side": "interval"}, {}, "for exact values"),
        ("weighted(time, w) ~ z", {}, {"family": "gamma"}, "pass weights="),
        ("weighted(y, w) ~ z", {}, {"family": "t"}, "Bambi cannot build"),
        (bmb.Formula("y ~ x", "sigma ~ z"), GAPS, {"dropna": True}, "drops other rows"),
        ("y ~ x", {}, {"priors": {"Intercept": bmb.Prior("Horseshoe")}}, "several variables"),
    ],
)
def test_a_model_that_bambi_would_get_wrong_is_refused(varied, formula, columns, options, message):
    spec = bmb.Model(formula, varied.assign(**columns), **options)
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.fit(spec)


def test_weighted_rows_count_as_repeated_ones(varied):
    fit = ppmle.fit(bmb.Model("weighted(k, w) ~ z", varied, family="poisson"))
    oracle = smf.poisson("k ~ z", varied.loc[varied.index.repeat(varied["w"])]).fit(disp=False)
    same_coefficients(fit, oracle.params, oracle.bse)
    assert (fit.nobs, fit.bic) == pytest.approx((oracle.nobs, oracle.bic))


def test_a_column_is_matched_to_the_rows_of_a_sorted_frame(varied):
    fit = ppmle.fit(bmb.Model("y ~ z", varied.sort_values("x")), weights=varied["w"])
    oracle = smf.wls("y ~ z", varied, weights=varied["w"]).fit()
    assert fit.estimate["z"] == pytest.approx(oracle.params["z"])


def test_a_truncated_response_is_fitted_though_bambi_scales_its_priors_to_nan(data):
    frame = data[data["y"] > 15]
    with np.errstate(invalid="ignore"):
        fit = ppmle.fit(bmb.Model("truncated(y, 15) ~ x", frame))
    intercept, slope, sigma = (fit.estimate[name].item() for name in ("Intercept", "x", "sigma"))
    untruncated = stats.norm(intercept + slope * frame["x"], sigma)
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(
        (untruncated.logpdf(frame["y"]) - untruncated.logsf(15)).sum()
    )
