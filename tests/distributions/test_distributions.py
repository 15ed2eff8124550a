import math

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from scipy import optimize, stats

import ppmle
from ppmle import Density, ModelError, fit_distribution
from tests.distributions.families import BOUNDED, CONTINUOUS

TIMES = stats.weibull_min.rvs(1.7, scale=3, size=80, random_state=1)
COUNTS = stats.nbinom.rvs(3, 0.4, size=200, random_state=2)
irregular = pytest.mark.filterwarnings("ignore::ppmle.FitWarning")


def estimates(fit):
    return fit.estimates.value


def maximum(loglik, start):
    """The oracle: a derivative-free search of a likelihood written with SciPy."""
    options = {"xatol": 1e-9, "fatol": 1e-12}
    found = optimize.minimize(lambda p: -loglik(*p), start, method="Nelder-Mead", options=options)
    return found.x, -found.fun


def agrees(fit, loglik, start):
    point, height = maximum(loglik, start)
    assert fit.loglik == pytest.approx(height, abs=1e-7)
    np.testing.assert_allclose(estimates(fit), point, rtol=1e-4)


@irregular
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "scale"),
    [(n, s) for n in CONTINUOUS for s in (1e-6, 1, 1e6) if s <= 1 or n not in BOUNDED],
)
def test_every_shared_family_reaches_scipys_likelihood_in_any_units(name, scale):
    twin, member, held = CONTINUOUS[name]
    x = twin.rvs(*member, size=60, random_state=3) * scale
    loglik = fit_distribution(name, x).loglik
    assert loglik >= twin.logpdf(x, *twin.fit(x, **held)).sum() - 1e-6 - 1e-13 * abs(loglik)
    if not held.get("fscale"):
        # A family with a scale has the same maximum in all units, so none can be too high.
        plain = twin.logpdf(x / scale, *twin.fit(x / scale, **held)).sum()
        assert loglik + x.size * np.log(scale) == pytest.approx(plain, abs=0.5)


@pytest.mark.parametrize(
    ("name", "twin", "member", "fixed"),
    [
        ("Poisson", stats.poisson, [3.0], {}),
        ("Geometric", stats.geom, [0.2], {}),
        ("Bernoulli", stats.bernoulli, [0.3], {}),
        ("Binomial", lambda p: stats.binom(12, p), [0.3], {"n": 12}),
        ("BetaBinomial", lambda a, b: stats.betabinom(12, a, b), [2, 3], {"n": 12}),
        ("NegativeBinomial", lambda m, a: stats.nbinom(a, a / (a + m)), [5, 2], {}),
    ],
)
def test_discrete_families_match_scipy(name, twin, member, fixed):
    x = twin(*member).rvs(150, random_state=4)
    agrees(fit_distribution(name, x, fixed=fixed), lambda *p: twin(*p).logpmf(x).sum(), member)


@irregular
def test_whole_number_parameters_are_enumerated():
    x = stats.hypergeom.rvs(50, 20, 10, size=40, random_state=5)
    best = max(range(51), key=lambda k: stats.hypergeom.logpmf(x, 50, k, 10).sum())
    fit = fit_distribution(pm.HyperGeometric, x, fixed={"N": 50, "n": 10}, bounds={"k": (0, 50)})
    assert estimates(fit).tolist() == [best]
    assert estimates(fit_distribution(pm.DiscreteUniform, [3, 7, 40, 5])).tolist() == [3, 40]


U = np.random.default_rng(6).random(500)
KEPT = np.random.default_rng(7).random(500) < 0.7
POISSON, NBINOM = stats.poisson(3), stats.nbinom(2, 0.25)


def above_zero(d):
    return d.ppf(d.pmf(0) + U * d.sf(0))


@pytest.mark.parametrize(
    ("name", "truth", "x"),
    [
        ("HalfStudentT", [3, 2e5], 2e5 * stats.t.isf(U / 2, 3)),
        ("Kumaraswamy", [2, 4], (1 - U**0.25) ** 0.5),
        ("LogitNormal", [-1, 0.6], stats.logistic.cdf(stats.norm.ppf(U, -1, 0.6))),
        ("HurdleGamma", [0.7, 2, 1e-5], KEPT * stats.gamma.ppf(U, 2, scale=1e5)),
        ("HurdleLogNormal", [0.7, 9, 1], KEPT * np.exp(stats.norm.ppf(U, 9))),
        ("DiscreteWeibull", [0.9, 1.4], np.floor((np.log(U) / np.log(0.9)) ** (1 / 1.4))),
        ("HurdlePoisson", [0.7, 3], KEPT * above_zero(POISSON)),
        ("HurdleNegativeBinomial", [0.7, 6, 2], KEPT * above_zero(NBINOM)),
        ("ZeroInflatedPoisson", [0.7, 3], KEPT * POISSON.ppf(U)),
        ("ZeroInflatedNegativeBinomial", [0.7, 6, 2], KEPT * NBINOM.ppf(U)),
        ("Categorical", [0.2, 0.5, 0.3], np.digitize(U, [0.2, 0.7])),
    ],
)
def test_families_that_scipy_lacks_recover_the_truth(name, truth, x):
    fit = fit_distribution(name, x)
    assert np.all(np.abs(estimates(fit) - truth) < 4 * fit.estimates.se)


@pytest.mark.parametrize(
    "data",
    [
        [1.0, None, 2, 6],
        (value for value in (1, 2, 6)),
        np.array([[1], [2], [6]]),
        np.ma.masked_equal([1, -99, 2, 6], -99),
        pd.Series([1, 2, pd.NA, 6], [9, 4, 7, 1], dtype="Int64", name="lam"),
        pd.DataFrame({"t": [1, 2, 6]}),
        pl.Series("time (s)", [1, None, 2, 6]),
    ],
)
def test_any_kind_of_column_gives_the_exponentials_closed_form(data):
    fit = fit_distribution("exponential", data)
    assert (fit.nobs, fit.estimate["lam"]) == (3, pytest.approx(1 / 3))
    assert fit.se["lam"] == pytest.approx(1 / 3 / np.sqrt(3))


def test_fixed_names_choose_the_parameterisation():
    fit = fit_distribution(pm.Gamma, TIMES, fixed={"mu": 2.5})
    [sigma], _ = maximum(lambda s: stats.gamma.logpdf(TIMES, 6.25 / s**2, 0, s**2 / 2.5).sum(), [1])
    np.testing.assert_allclose(estimates(fit), [2.5, sigma], rtol=1e-6)
    scale = fit_distribution(pm.Exponential, TIMES, parameters=["scale"]).estimate["scale"]
    assert scale == pytest.approx(TIMES.mean())


def test_a_shift_is_estimated_when_it_is_named():
    x = stats.invgauss.rvs(0.6, 2, 4, size=100, random_state=8)
    fit = fit_distribution(pm.Wald, x, parameters=["mu", "lam", "alpha"])
    agrees(fit, lambda m, lam, a: stats.invgauss.logpdf(x, m / lam, a, lam).sum(), [2.4, 4, 2])


def test_a_binomials_n_may_differ_by_row():
    fit = fit_distribution(pm.Binomial, [1, np.nan, 4], fixed={"n": [3, 5, 7]})
    assert fit.estimate["p"] == pytest.approx(0.5)


def test_frequencies_count_as_repeated_rows():
    values, counts = np.unique(COUNTS, return_counts=True)
    table = fit_distribution(pm.NegativeBinomial, values, weights=counts)
    rows = fit_distribution(pm.NegativeBinomial, COUNTS)
    assert (table.nobs, table.loglik) == (200, pytest.approx(rows.loglik))
    np.testing.assert_allclose(table.cov, rows.cov, rtol=1e-5, atol=1e-8)


TWINS = {
    "Weibull": (lambda a, b: stats.weibull_min(a, scale=b), [1.7, 3]),
    "Gamma": (lambda a, b: stats.gamma(a, scale=1 / b), [2, 1]),
    "Normal": (stats.norm, [3, 2]),
    "Rice": (lambda nu, s: stats.rice(nu / s, scale=s), [2, 1]),
    "SkewNormal": (stats.skewnorm, [2, 1, 2]),
}


@pytest.mark.parametrize("name", TWINS)
def test_left_and_right_censoring_match_scipy(name):
    twin, start = TWINS[name]
    x = twin(*start).rvs(120, random_state=7)
    sides = np.select([x < 0.8, x > 4], ["left", "right"], "none")

    def loglik(*p):
        d = twin(*p)
        ends = (x < 0.8).sum() * d.logcdf(0.8) + (x > 4).sum() * d.logsf(4)
        return ends + d.logpdf(x[sides == "none"]).sum()

    agrees(fit_distribution(name, x.clip(0.8, 4), censored=sides), loglik, start)


@pytest.mark.parametrize(("name", "scale"), [("Weibull", 1e-6), ("Gamma", 1e6), ("Normal", 1e6)])
def test_interval_censoring_matches_scipy_in_any_units(name, scale):
    twin, start = TWINS[name]
    lower = np.minimum(np.floor(TIMES), 5)
    upper = np.where(lower < 5, lower + 1, np.inf)
    _, height = maximum(lambda *p: np.log(twin(*p).cdf(upper) - twin(*p).cdf(lower)).sum(), start)
    fit = fit_distribution(name, lower * scale, upper=upper * scale)
    assert (fit.status, fit.loglik) == ("converged", pytest.approx(height, abs=1e-7))


def test_truncation_matches_scipy():
    x = TIMES[(TIMES > 1) & (TIMES < 5)]

    def loglik(*p):
        return np.sum(stats.norm.logpdf(x, *p) - np.log(np.diff(stats.norm.cdf([1, 5], *p))))

    agrees(fit_distribution(pm.Normal, x, truncation=(1, 5)), loglik, [3, 2])
    agrees(fit_distribution(pm.TruncatedNormal, x, fixed={"lower": 1, "upper": 5}), loglik, [3, 2])


def test_late_entry_and_censoring_give_events_over_exposure():
    entry, is_censored = TIMES * np.linspace(0, 0.9, 80), np.arange(80) % 3 == 0
    fit = fit_distribution(pm.Exponential, TIMES, censored=is_censored, truncation=(entry, None))
    assert fit.estimate["lam"] == pytest.approx((~is_censored).sum() / (TIMES - entry).sum())


def test_the_ends_of_censored_and_truncated_counts_are_included():
    x = COUNTS[COUNTS > 0]

    def loglik(mu):
        rows = np.where(x >= 6, stats.poisson.logsf(5, mu), stats.poisson.logpmf(x, mu))
        return np.sum(rows - stats.poisson.logsf(0, mu))

    fit = fit_distribution(pm.Poisson, x.clip(max=6), censored=x >= 6, truncation=(1, None))
    agrees(fit, loglik, [4])


DENSITIES = [
    Density(pdf=lambda x, mu, sigma: stats.norm.pdf(x, mu, sigma)),
    Density(logpdf=lambda x, m, s: -math.log(s * math.sqrt(2 * math.pi)) - (x - m) ** 2 / 2 / s**2),
    Density(pdf=lambda x, m, s: math.exp(-((x - m) ** 2) / 2 / s**2) / s / math.sqrt(2 * math.pi)),
    Density(nll=lambda x, m, s: -stats.norm.logpdf(x, m, s).sum(), bounds={"s": (0, None)}),
]


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("density", DENSITIES)
def test_a_normal_in_plain_python_gives_the_closed_form(density, scale):
    x = (TIMES + 50) * scale
    fit = fit_distribution(density, x)
    np.testing.assert_allclose(estimates(fit), [x.mean(), x.std()], rtol=1e-6)
    np.testing.assert_allclose(fit.estimates.se, x.std() / np.sqrt([80, 160]), rtol=1e-4)
    assert (fit.nobs, fit.loglik) == (
        80,
        pytest.approx(stats.norm.logpdf(x, *estimates(fit)).sum()),
    )


def test_a_density_with_a_cdf_can_be_censored():
    density = Density(pdf=lambda x, r: r * np.exp(-r * x), cdf=lambda x, r: -np.expm1(-r * x))
    fit = fit_distribution(density, TIMES.clip(max=4), censored=TIMES > 4)
    assert fit.estimate["r"] == pytest.approx((TIMES <= 4).sum() / TIMES.clip(max=4).sum())


def test_a_discrete_density_gives_the_poisson_mean():
    density = Density(logpdf=lambda k, mu: stats.poisson.logpmf(k, mu), discrete=True)
    assert fit_distribution(density, COUNTS).estimate["mu"] == pytest.approx(COUNTS.mean())


def test_a_class_from_another_package_is_read_from_its_signature():
    class Rayleigh(pm.Weibull):
        @classmethod
        def dist(cls, sigma, **kwargs):
            return pm.Weibull.dist(2, sigma * np.sqrt(2), **kwargs)

    fit = fit_distribution(Rayleigh, TIMES * 1e6)
    assert fit.estimate["sigma"] == pytest.approx(1e6 * np.sqrt(np.mean(TIMES**2) / 2))


def test_the_result_is_an_ordinary_fit_with_profile_intervals():
    fit = fit_distribution(pm.Exponential, TIMES)
    limits = ppmle.confint(fit, ci_kind="profile")["lam"].values
    drops = [fit.loglik - stats.expon.logpdf(TIMES, scale=1 / lam).sum() for lam in limits]
    np.testing.assert_allclose(drops, stats.chi2.ppf(0.95, 1) / 2, rtol=1e-4)


@pytest.mark.parametrize(
    ("distribution", "data", "options", "cause"),
    [
        ("Wiebull", [1, 2], {}, "Did you mean 'Weibull'"),
        (pm.MvNormal, [1, 2], {}, "no univariate family"),
        (stats.norm, [1, 2], {}, "Density"),
        (["Gamma", "Weibull"], [1, 2], {}, "rank_distributions"),
        (pm.Gamma, [1, np.nan, 0, 2], {}, "above 0: see row 2"),
        (pm.Poisson, [1, 2.5], {}, "whole numbers from 0: see row 1"),
        (pm.Normal, [], {}, "no observations"),
        (pm.Normal, [1, np.inf], {}, "finite"),
        (pm.Normal, ["1", "2"], {}, "must hold numbers"),
        (pm.Normal, pd.to_timedelta([1, 2], "D"), {}, "must hold numbers"),
        (pm.Normal, np.ones((3, 2)), {}, "one column"),
        (pm.Normal, [1, 2], {"fixed": {"sd": 1}}, r"no 'sd'.*\(mu, sigma\)"),
        (pm.Gamma, [1, 2], {"fixed": {"mu": 1, "beta": 1}}, "cannot combine"),
        (pm.Binomial, [1, 2], {}, "fixed={'n'"),
        (pm.Normal, [1, 2], {"censored": [True]}, "1 value, but data has 2"),
        (pm.Normal, [1, 2], {"censored": [2, 0]}, "not 2: see row 0"),
        (pm.Normal, [1, 2], {"upper": [0, 3]}, "below data: see row 0"),
        (pm.Normal, [1, 2], {"upper": [np.nan, 3]}, "open end"),
        (pm.Normal, [1, 2], {"truncation": (1.5, None)}, "outside the truncation: see row 0"),
        (pm.Normal, [1, 2], {"weights": [1, -1]}, "at least 0: see row 1"),
        (DENSITIES[0], [1, 2], {"censored": [0, 1]}, "cdf="),
        (DENSITIES[3], [1, 2], {"censored": [0, 1]}, "nll="),
        (Density(logpdf=lambda x, m: -np.sum((x - m) ** 2)), [1, 2], {}, "nll="),
        (Density(pdf=lambda x, m: float("one")), [1, 2], {}, "fails at every start.*'one'"),
    ],
)
def test_bad_input_names_its_cause(distribution, data, options, cause):
    with pytest.raises(ModelError, match=cause):
        fit_distribution(distribution, data, **options)


@irregular
def test_an_ex_gaussian_for_data_without_right_skew_is_the_normal_on_its_edge():
    x = stats.skewnorm.rvs(-1.5, size=150, random_state=4)
    fit = fit_distribution("ExGaussian", x)
    assert fit.status == "boundary"
    np.testing.assert_allclose(estimates(fit), [x.mean(), x.std(), 0], atol=1e-8)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(x, x.mean(), x.std()).sum(), abs=1e-9)


@pytest.mark.parametrize("nu", [0.01, 0.04, 0.3, 5.0])
def test_the_ex_gaussian_is_scipys_for_small_and_large_nu(nu):
    x, is_open = np.linspace(-4, 6, 21), np.arange(21) % 3 == 1
    fit = fit_distribution("ExGaussian", x, censored=is_open, fixed={"nu": nu, "sigma": 1.0})
    twin = stats.exponnorm(nu, float(fit.estimate["mu"]))
    assert fit.loglik == pytest.approx(np.where(is_open, twin.logsf(x), twin.logpdf(x)).sum(), 1e-9)


def test_pandas_columns_in_another_order_are_matched_to_the_data():
    rows = pd.DataFrame(
        {"t": [1.0, 2, 4, 9], "open": [0, 0, 0, 1], "w": [5, 1, 2, 1]}, list("abcd")
    )
    rows["entry"], rows["n"] = rows["t"] / 2, [2, 3, 5, 20]
    other = rows[::-1]
    fit = fit_distribution(
        "Exponential",
        rows["t"],
        censored=other["open"],
        weights=other["w"],
        truncation=(other["entry"], None),
    )
    assert fit.estimate["lam"] == pytest.approx(8 / 12)
    fit = fit_distribution("Binomial", rows["t"], fixed={"n": other["n"]})
    assert fit.estimate["p"] == pytest.approx(16 / 30)
    with pytest.raises(ModelError, match="labels repeat"):
        fit_distribution(
            "Normal", rows["t"].set_axis([0, 0, 1, 1]), weights=rows.w.set_axis([0, 1] * 2)
        )
