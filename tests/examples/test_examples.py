"""Runs each script of examples/, and checks what it found against another source."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted((ROOT / "examples").glob("*.py"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a script in an empty folder, checks the files that it wrote, and returns its names."""

    def run(script, *writes):
        names = runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        assert {path.name for path in tmp_path.iterdir() if path.stat().st_size} == set(writes)
        return SimpleNamespace(**names)

    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    yield run
    plt.close("all")


def flat(dataset, *names):
    return np.concatenate([np.ravel(dataset[name]) for name in names])


def assert_is_maximum(fit, loglik, *names):
    """By differences of another implementation: the same height, no slope, the same errors."""
    x, se = flat(fit.estimate, *names), flat(fit.se, *names)

    def scaled(step):
        return loglik(x + se * step)

    origin = np.zeros(x.size)
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(scaled(origin), abs=5e-3)
    covariance = np.linalg.inv(-approx_hess3(origin, scaled, epsilon=0.01))
    assert_allclose(covariance @ approx_fprime(origin, scaled, 1e-3, centered=True), 0, atol=0.01)
    assert_allclose(np.sqrt(np.diag(covariance)), 1, rtol=0.01)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_every_example_names_its_data_and_is_listed_and_tested(script):
    assert "\nData: " in script.read_text(encoding="utf-8").split('"""')[1]
    assert script.name in (ROOT / "docs" / "examples.md").read_text(encoding="utf-8")
    assert f'"{script.name}"' in Path(__file__).read_text(encoding="utf-8")


def test_the_chance_of_a_basket_is_the_share_of_baskets(run):
    got = run("01_basketball.py", "basketball.png")
    assert_allclose(got.likelihood, got.grid**6 * (1 - got.grid) ** 3)
    assert_allclose([got.score, got.information], [0, 9 / (2 / 9)], atol=1e-10)
    assert_allclose([got.fit.estimate["p"], got.fit.se["p"]], [2 / 3, np.sqrt(2 / 81)])
    drop = stats.binom.logpmf(6, 9, 2 / 3) - stats.binom.logpmf(6, 9, got.interval)
    assert_allclose(2 * drop, stats.chi2.ppf(0.95, 1), rtol=1e-5)


def test_the_regression_is_least_squares_with_divisor_n(run):
    got = run("02_linear_regression.py", "regression_residuals.png")
    ols = sm.OLS(got.y, got.X).fit()
    assert_allclose(got.fit.estimate["beta"], ols.params, rtol=1e-7)
    assert_allclose(got.fit.se["beta"], ols.bse * np.sqrt(17 / 21), rtol=1e-6)
    assert got.variance == pytest.approx(ols.ssr / 21)
    assert float(got.restricted.estimate["sigma"]) ** 2 == pytest.approx(ols.scale)
    assert_allclose(got.restricted.se["beta"], ols.bse, rtol=1e-4)


def test_the_simulated_estimates_have_their_exact_inverse_gamma_law(run):
    got = run("03_large_samples.py", "large_samples.png")
    for n, study in got.studies.items():
        law, row, draws = stats.invgamma(n, scale=n * got.RATE), got.table.loc[n], study.draws
        assert stats.kstest(draws["rate"], law.cdf).pvalue > 0.001
        assert row["bias"] == pytest.approx(law.mean() - got.RATE, abs=3 * law.std() / 1000**0.5)
        assert row["bound"] == pytest.approx(got.RATE / np.sqrt(n))
    assert got.table["efficiency"].is_monotonic_increasing
    assert got.table.loc[200, "efficiency"] == pytest.approx(1, abs=0.15)


def test_the_three_tests_of_the_strikes_are_those_of_scipys_weibull(run):
    got = run("04_strike_durations.py", "strike_distributions.png", "strike_tests.png")
    days, X = got.data["duration"], sm.add_constant(got.data["iprod"]).to_numpy()

    def loglik(x):
        return stats.weibull_min.logpdf(days, x[2], scale=np.exp(X @ x[:2])).sum()

    assert_is_maximum(got.weibull, loglik, "intercept", "production", "shape")
    gamma = sm.families.Gamma(sm.families.links.Log())
    null = np.append(sm.GLM(days, X, gamma).fit(tol=1e-14).params, 1)
    top = flat(got.weibull.estimate, "intercept", "production", "shape")
    slope = approx_fprime(null, loglik, centered=True)
    expected = [
        2 * (loglik(top) - loglik(null)),
        (top[2] - 1) ** 2 / np.linalg.inv(-approx_hess3(top, loglik))[2, 2],
        slope @ np.linalg.solve(-approx_hess3(null, loglik), slope),
    ]
    found = [test.statistic for test in (got.ratio, got.wald, got.score)]
    assert_allclose(found, expected, rtol=1e-4)
    assert got.ranking.best.loglik == pytest.approx(stats.expon(0, days.mean()).logpdf(days).sum())


def test_the_probit_is_statsmodels_and_firths_estimate_is_finite(run):
    got = run("05_probit_and_separation.py", "probit_fitted.png")
    X = sm.add_constant(got.voters[["conservatism", "age", "college", "democrat"]])
    probit = sm.Probit(got.voters["vote"], X).fit(disp=False)
    margins = probit.get_margeff(dummy=True)
    assert_allclose(flat(got.fit.estimate, "intercept", "beta"), probit.params, rtol=1e-6)
    assert_allclose(got.effects["effect"], margins.margeff, rtol=1e-5)
    assert_allclose(got.effects["se"], margins.margeff_se, rtol=1e-4)

    # With a parameter for each group, the penalised likelihood is one factor for each.
    def penalised(votes):
        def loss(eta):
            p = stats.norm.cdf(eta)
            penalty = stats.norm.logpdf(eta) - np.log(p * (1 - p)) / 2
            return -stats.bernoulli.logpmf(votes, p).sum() - penalty

        return optimize.minimize_scalar(loss, bounds=(-4, 4), options={"xatol": 1e-9}).x

    young = got.voters[got.voters["age"] <= 21].groupby("democrat")["vote"]
    others, democrats = young.apply(penalised)
    assert got.separated.status == "no_maximum"
    limit = [stats.norm.ppf(young.mean()[0]), -np.inf]
    assert_allclose(flat(got.separated.estimate, "intercept", "beta"), limit, rtol=1e-6)
    firth = flat(got.firth.estimate, "intercept", "beta")
    assert_allclose(firth, [others, democrats - others], rtol=1e-5)


def test_the_counts_have_statsmodels_sandwich_errors(run):
    got = run("06_overdispersed_counts.py", "poisson_residuals.png")
    plain = sm.GLM(got.visits, got.X, sm.families.Poisson()).fit(tol=1e-12)
    robust = plain.model.fit(cov_type="HC0", tol=1e-12)
    spread = sm.NegativeBinomial(got.visits, got.X).fit(method="newton", disp=False)
    assert_allclose(got.robust.estimate["beta"], plain.params, rtol=1e-6)
    assert_allclose(got.errors.T, [plain.bse, robust.bse, spread.bse[:-1]], rtol=1e-5)
    assert got.dispersion == pytest.approx(plain.pearson_chi2 / plain.nobs)


def test_the_intercepts_prior_is_blamed_for_the_shift_that_integration_gives(run):
    got = run("07_what_the_priors_did.py", "priors_overlay.png", "priors_report.html")
    X, y = sm.add_constant(got.budgets["income"]).to_numpy(), got.budgets["foodexp"].to_numpy()
    ols = sm.OLS(y, X).fit()
    # Given sigma the coefficients are conjugate, which leaves one integral.
    sigma = np.linspace(90, 170, 161)
    precision = X.T @ X / sigma[:, None, None] ** 2 + np.eye(2) / 100
    pull = X.T @ y / sigma[:, None] ** 2
    means = np.linalg.solve(precision, pull[..., None])[..., 0]
    deviance = y @ y / sigma**2 - (pull * means).sum(axis=1) + np.linalg.slogdet(precision)[1]
    weights = special.softmax(-deviance / 2 - y.size * np.log(sigma) - (sigma / 200) ** 2 / 2)
    shift = (weights @ means - ols.params) / (ols.bse * np.sqrt(ols.df_resid / ols.nobs))
    table = got.comparison.table.loc[["intercept", "slope"]]
    assert_allclose(table["mle"], ols.params, rtol=1e-7)
    assert (abs(table["shift"] - shift) < 5 * table["shift_mcse"]).all()
    assert list(table["main_prior"]) == ["intercept", "intercept"]


def test_the_referees_answers_are_those_of_numerical_integration(run):
    got = run("13_meta_analysis.py", "meta_analysis_sweep.png", "meta_analysis_report.html")
    mu, tau = np.linspace(-1.5, 1, 1001), (np.arange(600) + 0.5) / 300
    spread = np.hypot(got.errors, tau[:, None])
    loglik = stats.norm(mu[:, None, None], spread).logpdf(got.log_odds_ratios).sum(axis=-1)

    def quantiles(mu_scale, tau_scale, levels):
        weights = special.softmax(
            loglik - (mu[:, None] / mu_scale) ** 2 / 2 - (tau / tau_scale) ** 2 / 2
        ).sum(axis=1)
        return np.interp(levels, np.cumsum(weights) - weights / 2, mu)

    for name, scales in {
        "ours": (2, 0.5),
        "homogeneous": (2, 0.05),
        "sceptical": (0.1, 0.5),
    }.items():
        row = got.several[name].table.loc["odds_ratio", ["post_lower", "median", "post_upper"]]
        assert_allclose(
            np.log(row.to_numpy(float)), quantiles(*scales, [0.025, 0.5, 0.975]), atol=0.004
        )
    tipping = optimize.brentq(lambda scale: quantiles(scale, 0.5, 0.975), 0.05, 2)
    assert got.sweep.tipping_point == pytest.approx(tipping, rel=0.04)


def test_the_random_effects_are_integrated_as_statsmodels_and_a_fine_grid_do(run):
    got = run("08_random_effects.py", "firm_effects.png", "items.png")
    X = sm.add_constant(got.panel[got.terms])
    mixed = sm.MixedLM(got.panel["invest"], X, got.firm).fit(reml=False, gtol=1e-8)
    expected = [*mixed.fe_params, mixed.cov_re.iloc[0, 0] ** 0.5, mixed.scale**0.5]
    found = flat(got.mixed.estimate, "intercept", "beta", "firm_sd", "sigma")
    assert_allclose(found, expected, rtol=1e-4)
    assert got.mixed.loglik == pytest.approx(mixed.llf, abs=1e-6)
    modes = [effect.iloc[0] for effect in mixed.random_effects.values()]
    assert_allclose(got.mixed.latent["effect"], modes, atol=0.01)

    grid = np.linspace(-8, 8, 81)

    def loglik(x):
        eta = x[6:, None] * (grid - x[:6, None])
        given = got.answers @ special.log_expit(eta) + (1 - got.answers) @ special.log_expit(-eta)
        return np.log(np.exp(given) @ stats.norm.pdf(grid) * 0.2).sum()

    assert_is_maximum(got.items, loglik, "difficulty", "discrimination")


def test_multistart_finds_the_mixture_that_em_reaches_from_the_true_classes(run):
    got = run("09_mixture.py", "mixture.png")
    x, belongs = got.length[:, None], np.eye(3)[got.age]
    for _ in range(1000):
        share, mean = belongs.mean(axis=0), (belongs * x).sum(axis=0) / belongs.sum(axis=0)
        sd = np.sqrt((belongs * (x - mean) ** 2).sum(axis=0) / belongs.sum(axis=0))
        joint = share * stats.norm.pdf(x, mean, sd)
        belongs = joint / joint.sum(axis=1, keepdims=True)
    assert_allclose(flat(got.fit.estimate, "share", "mean", "sd"), [*share, *mean, *sd], rtol=1e-5)
    assert got.fit.loglik == pytest.approx(np.log(joint.sum(axis=1)).sum())
    assert got.single.loglik < got.fit.loglik - 10
    assert len(got.fit.maxima) > 1


def test_both_models_of_the_nile_agree_with_the_kalman_filter(run):
    got = run("10_time_series.py", "nile.png")
    average = sm.tsa.SARIMAX(got.change, order=(0, 0, 1))
    assert_is_maximum(got.moving_average, lambda x: average.loglike(x ** [1, 2]), "theta", "sigma")

    level = sm.tsa.UnobservedComponents(got.flow, "local level", use_exact_diffuse=True)
    assert_is_maximum(got.local_level, lambda x: level.loglikeobs(x**2)[1:].sum(), "noise", "drift")
    deviations = flat(got.local_level.estimate, "noise", "drift")
    assert_allclose(got.smoothed, level.smooth(deviations**2).smoothed_state[0], rtol=1e-6)
    assert_allclose(got.implied.loc[["noise", "drift"], "mle"], deviations, rtol=1e-5)


def test_the_robots_path_is_that_of_weighted_least_squares(run):
    got = run("11_robot.py", "robot.png")

    def residuals(x):
        position = x.reshape(-1, 2)
        steps = np.diff(position, axis=0, prepend=0)
        distance = np.linalg.norm(position[:, None] - got.beacons, axis=-1)
        return np.append((steps - got.odometry) / 0.4, (distance - got.ranges) / 0.25)

    best = optimize.least_squares(residuals, got.truth[1:].ravel(), ftol=1e-14, xtol=1e-14)
    information = approx_hess3(best.x, lambda x: (residuals(x) ** 2).sum() / 2, epsilon=1e-3)
    assert_allclose(got.estimate.ravel(), best.x, atol=1e-6)
    assert_allclose(got.fit.cov, np.linalg.inv(information), atol=1e-6)


def test_the_g_and_k_fit_is_the_maximum_of_a_tabulated_density(run):
    got = run("12_g_and_k.py", "g_and_k.png")
    z = np.linspace(-6, 6, 20_001)

    def loglik(x):
        values = got.quantile(z, *x)
        return np.interp(got.data, values, stats.norm.logpdf(z) - np.log(np.gradient(values, z)))

    assert_is_maximum(got.fit, lambda x: loglik(x).sum(), *got.truth)
    errors = flat(got.fit.estimate, *got.truth) - list(got.truth.values())
    assert (abs(errors) < 2 * flat(got.fit.se, *got.truth)).all()


def test_occupancy_is_the_sum_over_present_and_absent(run):
    got = run("14_occupancy.py")
    found = got.heard.sum(axis=1)

    def joint(t):
        psi = special.expit(t[0] + t[1] * got.cover)
        return (1 - psi) * (found == 0), psi * t[2] ** found * (1 - t[2]) ** (3 - found)

    assert_is_maximum(got.fit, lambda t: np.log(sum(joint(t))).sum(), "a", "b", "p")
    absent, present = joint(flat(got.fit.estimate, "a", "b", "p"))
    assert_allclose(got.sites["p[1]"], present / (absent + present))
