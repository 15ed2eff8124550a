"""The balanced one-way layout, in which everything has a closed form."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats

import ppmle
from ppmle import FitWarning, ModelError
from ppmle.problem.latent.reml import require_comparable
from tests.models.grouped import ALIKE, GROUP, T, Y, Z, gaussian, mean_squares, one_way

BETWEEN, WITHIN = mean_squares(Y)


@pytest.fixture(scope="module")
def fit():
    return ppmle.fit(one_way(centred=False))


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(("reml", "df"), [(False, 12), (True, 11)])
def test_estimates_and_errors_are_the_closed_forms(centred, reml, df):
    fit = ppmle.fit(one_way(centred=centred), reml=reml)
    total = BETWEEN * 11 / df
    tau = np.sqrt((total - WITHIN) / 6)
    np.testing.assert_allclose(fit.estimates.value, [Y.mean(), tau, np.sqrt(WITHIN)], rtol=1e-8)
    of_tau = np.sqrt(2 * total**2 / df + 2 * WITHIN**2 / 60) / (12 * tau)
    errors = [np.sqrt(total / 72), of_tau, np.sqrt(WITHIN / 120)]
    np.testing.assert_allclose(fit.estimates.se, errors, rtol=1e-5)
    dense = gaussian(Y, Y.mean(), tau**2 * Z @ Z.T + WITHIN * np.eye(72))
    assert fit.loglik == pytest.approx(dense + reml * np.log(2 * np.pi * total / 72) / 2)
    assert "Integrated out" in repr(fit)
    assert ("REML" in repr(fit)) == reml


def test_the_modes_are_shrunken_means_whose_errors_include_the_parameters(fit):
    means = Y.reshape(12, 6).mean(1)

    def shrunk(mu, tau, sigma):
        return mu + (means - mu) * tau**2 / (tau**2 + sigma**2 / 6)

    best = fit.estimates.value
    slopes = np.array([shrunk(*best + h) - shrunk(*best - h) for h in 1e-6 * np.eye(3)]).T / 2e-6
    variance = 1 / (6 / best[2] ** 2 + 1 / best[1] ** 2) + np.diag(
        slopes @ fit.cov.values @ slopes.T
    )
    table = ppmle.latent_summary(fit, "u")
    assert table.index[0] == "u[a]"
    np.testing.assert_allclose(table["mode"], shrunk(*best), rtol=1e-8)
    np.testing.assert_allclose(table["se"], np.sqrt(variance), rtol=1e-5)
    np.testing.assert_allclose(ppmle.summary(fit, ["u"])["se"], table["se"])


def test_an_effect_has_no_profile(fit):
    with pytest.raises(ModelError):
        ppmle.confint(fit, ["u"])


@pytest.mark.parametrize("centred", [True, False])
def test_a_variance_of_zero_is_a_boundary_with_a_valid_profile(centred):
    with pytest.warns(FitWarning, match="tau = 0"):
        fit = ppmle.fit(one_way(ALIKE, centred=centred))
    assert fit.status == "boundary"
    np.testing.assert_allclose(fit.estimates.value, [ALIKE.mean(), 0, ALIKE.std()], rtol=1e-7)

    def excess(tau):
        def loss(sigma):
            return -gaussian(ALIKE, ALIKE.mean(), tau**2 * Z @ Z.T + sigma**2 * np.eye(72))

        best = optimize.minimize_scalar(loss, bounds=(0.1, 3), options={"xatol": 1e-8})
        return 2 * (fit.loglik + best.fun) - stats.chi2(1).ppf(0.95)

    expected = [0, optimize.brentq(excess, 0, 2)]
    found = ppmle.confint(fit, ["tau"], ci_kind="profile")["tau"]
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_the_test_of_a_variance_compares_with_independent_rows(fit):
    expected = 2 * (fit.loglik - stats.norm(Y.mean(), Y.std()).logpdf(Y).sum())
    test = ppmle.lr_test(fit, {"tau": 0})
    assert test.statistic == pytest.approx(expected)
    by_reml = np.log([Y.var(ddof=1), WITHIN, BETWEEN]) @ [71, -60, -11]
    assert test.pvalue == pytest.approx(stats.chi2(1).sf(by_reml) / 2)


def variance_itself():
    return pm.Normal("u", 0, pt.sqrt(pm.HalfNormal("tau")), shape=12)


def autoregression():
    tau = pm.HalfNormal("tau")
    return pm.AR("u", [0.3], tau, init_dist=pm.Normal.dist(0, tau), shape=12)


def custom_density():
    def logp(value, scale):
        return pm.logp(pm.Normal.dist(0, scale), value)

    return pm.CustomDist("u", pm.HalfNormal("tau"), logp=logp, shape=12)


@pytest.mark.parametrize("effects", [variance_itself, autoregression, custom_density])
def test_zero_is_reached_where_the_joint_density_is_singular(effects):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu") + effects()[GROUP], pm.HalfNormal("sigma"), observed=ALIKE)
    with pytest.warns(FitWarning, match="tau = 0"):
        fit = ppmle.fit(model)
    assert fit.status == "boundary"
    expected = stats.norm(ALIKE.mean(), ALIKE.std()).logpdf(ALIKE).sum()
    assert fit.loglik == pytest.approx(expected, abs=1e-7)
    assert fit.se["mu"] == pytest.approx(ALIKE.std() / np.sqrt(72), rel=1e-4)


def test_a_correlation_of_one_is_a_boundary():
    rng = np.random.default_rng(0)
    t = np.tile(np.linspace(-1, 1, 6), 12)
    noise = rng.normal(size=72)
    design = np.hstack([Z, Z * t[:, None]])
    noise -= 0.9 * design @ np.linalg.lstsq(design, noise)[0]
    y = rng.normal(size=12)[GROUP] * (1 + t) + 0.5 * noise
    with pm.Model() as model:
        chol = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist(size=2))[0]
        u = pm.MvNormal("u", np.zeros(2), chol=chol, shape=(12, 2))
        pm.Normal("y", u[GROUP, 0] + u[GROUP, 1] * t, pm.HalfNormal("sigma"), observed=y)
    with pytest.warns(FitWarning, match="boundary"):
        fit = ppmle.fit(model)
    assert ppmle.summary(fit, ["chol_corr"])["mle"].iloc[1] == pytest.approx(1)
    first, second, last, sigma = fit.estimates.value
    loading = Z * (first + second * t)[:, None]
    assert last == 0
    assert fit.loglik == pytest.approx(gaussian(y, 0, loading @ loading.T + sigma**2 * np.eye(72)))
    lower, upper = ppmle.confint(fit, ["chol_corr[0, 1]"])["chol_corr"].values.reshape(-1, 2)[0]
    assert 0 < lower < upper == pytest.approx(1)


def test_no_latents_means_fixed_effects():
    fit = ppmle.fit(one_way(), latent=[])
    np.testing.assert_allclose(fit.estimate["u"], Y.reshape(12, 6).mean(1))


def test_a_fixed_scale_is_still_integrated_over():
    fit = ppmle.fit(one_way(centred=False), fixed={"tau": 0.5, "sigma": 1})
    assert fit.loglik == pytest.approx(gaussian(Y, Y.mean(), 0.25 * Z @ Z.T + np.eye(72)))


def test_a_latent_cannot_be_fixed():
    with pytest.raises(ModelError, match=r"u is integrated out.*latent=\[\]"):
        ppmle.fit(one_way(), fixed={"u[a]": 0})


def test_reml_of_a_regression_divides_by_the_residual_degrees_of_freedom():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * T, pm.HalfNormal("sigma"), observed=Y)
    residuals = Y - np.polyval(np.polyfit(T, Y, 1), T)
    sigma = ppmle.fit(model, reml=True).estimate["sigma"]
    assert sigma == pytest.approx(np.sqrt(residuals @ residuals / 70))


def test_reml_fits_compare_only_with_the_same_fixed_effects(fit):
    small, twin, large = (
        ppmle.fit(model, reml=True)
        for model in (one_way(), one_way(centred=False), one_way(slope=True))
    )
    require_comparable([small.problem, twin.problem])
    for pair, reason in [((small, large), "different fixed effects"), ((small, fit), "ordinary")]:
        with pytest.raises(ModelError, match=reason):
            ppmle.compare_models(dict(zip("ab", pair, strict=True)))
    with pytest.raises(ModelError, match="REML"):
        ppmle.lr_test(large, {"b": 0})
    assert ppmle.lr_test(large, {"tau": 0}).statistic > 0


def test_the_sandwich_is_by_independent_group(fit):
    means = Y.reshape(12, 6).mean(1)
    assert fit.with_cov("sandwich").se["mu"] == pytest.approx(means.std() / np.sqrt(12), rel=1e-5)


def test_weights_count_observations_inside_the_integral():
    counts = np.tile([1, 2, 0, 1, 3, 1], 12)
    rows = np.repeat(np.arange(72), counts)
    fit = ppmle.fit(one_way(), weights=counts)
    mu, tau, sigma = fit.estimates.value
    cov = tau**2 * Z[rows] @ Z[rows].T + sigma**2 * np.eye(rows.size)
    assert fit.loglik == pytest.approx(gaussian(Y[rows], mu, cov))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("kind", ["covariate", "cells", "overdispersion", "patterns"])
def test_weights_are_refused_where_copies_would_share_a_latent_of_their_own(kind):
    table = Y.reshape(12, 6)
    gaps = np.ma.masked_array(table, np.eye(12, 6) * (np.arange(6) < 2))
    with pm.Model():
        mu, tau = pm.Normal("mu"), pm.HalfNormal("tau")
        if kind == "covariate":
            pm.Normal("y", pm.Normal("x", mu, tau, observed=gaps[:, :1]), observed=table)
        elif kind == "cells":
            pm.MvNormal("y", mu * np.ones(6), np.eye(6) + tau, observed=gaps)
        elif kind == "overdispersion":
            pm.Poisson("y", pm.math.exp(pm.Normal("u", mu, tau, shape=12)), observed=np.arange(12))
        else:
            pm.Bernoulli("y", logit_p=pm.Normal("u", mu, tau, shape=(12, 1)), observed=table > 0)
        with pytest.raises(ppmle.ModelError, match="belongs to a single row"):
            ppmle.fit(weights=np.arange(12) % 3 + 1)


def test_a_weight_of_zero_drops_a_whole_row_and_is_refused_for_a_partly_missing_one():
    table = np.ma.masked_array(Y.reshape(12, 6), np.eye(12, 6) * (np.arange(6) < 2))

    def model(rows):
        with pm.Model() as model:
            mu, tau = pm.Normal("mu"), pm.HalfNormal("tau")
            pm.MvNormal("y", mu * np.ones(6), np.eye(6) + tau, observed=rows)
        return model

    weighted = ppmle.fit(model(table), weights=np.arange(12) != 11)
    assert weighted.loglik == pytest.approx(ppmle.fit(model(table[:11])).loglik)
    with pytest.raises(ppmle.ModelError, match=r"weight of 0 in row 1 .* missing values"):
        ppmle.fit(model(table), weights=~np.isin(np.arange(12), (1, 11)))


def test_collinear_fixed_effects_are_diagnosed():
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=12)
        mean = u[GROUP] + pm.Normal("a") * T + pm.Normal("b") * 2.54 * T
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=Y)
    with pytest.warns(FitWarning, match="unidentified.*a and b"):
        fit = ppmle.fit(model)
    reference = ppmle.fit(one_way(slope=True))
    assert fit.se["tau"] == pytest.approx(float(reference.se["tau"]), rel=1e-4)
    with pytest.raises(ModelError, match="collinear"):
        ppmle.fit(model, reml=True)


def test_one_row_to_a_group_cannot_part_the_two_variances():
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=72)
        pm.Normal("y", u, pm.HalfNormal("sigma"), observed=Y)
    with pytest.warns(FitWarning, match="tau and sigma"):
        fit = ppmle.fit(model, starts=1)
    assert fit.status == "unidentified"
    assert fit.se["mu"] == pytest.approx(Y.std() / np.sqrt(72), rel=1e-4)


def test_a_structure_too_dense_is_refused_with_its_size():
    with pm.Model() as model:
        level = pm.HalfNormal("tau") * pt.exp(pm.Normal("a")) * pm.Normal("z", shape=20_000)
        pm.Normal("y", level - level.mean(), observed=np.zeros(20_000))
    with pytest.raises(ModelError, match="20,000 values of z are too densely linked"):
        ppmle.fit(model)


def test_a_saved_fit_keeps_its_effects_and_its_likelihood(fit, tmp_path):
    ppmle.save(fit, path := tmp_path / "fit.nc")
    assert ppmle.latent_summary(ppmle.load(path)).equals(ppmle.latent_summary(fit))
    loaded = ppmle.load(path, one_way(centred=False))
    assert loaded.problem.likelihood.value(loaded.solution.point) == pytest.approx(fit.loglik)


def test_other_data_give_their_own_likelihood(fit):
    changed = fit.problem.likelihood.with_data({fit.problem.graph.terms[0].observed: ALIKE})
    expected = gaussian(ALIKE, 1, 0.25 * Z @ Z.T + 4 * np.eye(72))
    assert changed.value(np.array([1, 0.5, 2])) == pytest.approx(expected)
