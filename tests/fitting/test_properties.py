"""What must not change a fit, on seeded random regressions."""

import numpy as np
import pymc as pm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.support import fit

quick = settings(max_examples=10, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 1000)
families = st.sampled_from(["normal", "gamma", "negative binomial", "weibull"])
REAL_PRIORS = [
    pm.Flat,
    lambda name: pm.Normal(name, 7, 0.01),
    lambda name: pm.Cauchy(name, -3, 50),
    lambda name: pm.Laplace(name, 0, 1),
]
POSITIVE_PRIORS = [
    pm.HalfFlat,
    lambda name: pm.Exponential(name, 1000),
    lambda name: pm.LogNormal(name, 6, 0.1),
    lambda name: pm.Gamma(name, 2, 1, default_transform=None),
]


def simulate(seed, family):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=150)
    y = rng.gamma(2, np.exp(1.5 + 0.4 * x) / 2)
    return x, rng.poisson(y) if family == "negative binomial" else y


def regression(family, x, y, real=pm.Flat, positive=pm.HalfFlat, order="abk"):
    with pm.Model() as model:
        p = {name: (positive if name == "k" else real)(name) for name in order}
        mean, k = pm.math.exp(p["a"] + p["b"] * x), p["k"]
        match family:
            case "normal":
                pm.Normal("y", p["a"] + p["b"] * x, k, observed=y)
            case "gamma":
                pm.Gamma("y", k, k / mean, observed=y)
            case "weibull":
                pm.Weibull("y", k, mean, observed=y)
            case _:
                pm.NegativeBinomial("y", mu=mean, alpha=k, observed=y)
    return fit(model)


def assert_same(first, second, names="abk"):
    assert_allclose(first.loglik, second.loglik, rtol=1e-9)
    for name in names:
        assert abs(first.estimate[name] - second.estimate[name]) < 1e-6 * first.se[name]
        assert_allclose(first.se[name], second.se[name], rtol=1e-6)


@quick
@given(seeds, families, st.sampled_from(REAL_PRIORS), st.sampled_from(POSITIVE_PRIORS))
def test_priors_on_the_same_support_give_the_same_fit(seed, family, real, positive):
    data = simulate(seed, family)
    assert_same(regression(family, *data), regression(family, *data, real, positive))


@quick
@given(seeds, families, st.permutations("abk"))
def test_the_order_of_rows_and_declarations_does_not_matter(seed, family, order):
    x, y = simulate(seed, family)
    rows = np.random.default_rng(seed).permutation(len(x))
    assert_same(regression(family, x, y), regression(family, x[rows], y[rows], order=order))


@quick
@given(seeds, families, st.integers(-9, 9), st.sampled_from([0, -50, 2e3, 1e6]))
def test_a_predictors_units_and_origin_only_transform_its_coefficients(seed, family, power, origin):
    x, y = simulate(seed, family)
    unit = 10.0**power
    plain, moved = regression(family, x, y), regression(family, (x + origin) * unit, y)
    assert_same(plain, moved, "k")
    assert_allclose(moved.estimate["b"] * unit, plain.estimate["b"], rtol=1e-6)
    assert_allclose(moved.se["b"] * unit, plain.se["b"], rtol=1e-6)


@quick
@given(seeds, st.sampled_from(["gamma", "weibull"]), st.integers(-12, 12))
def test_a_responses_units_only_move_the_intercept(seed, family, power):
    x, y = simulate(seed, family)
    plain, moved = regression(family, x, y), regression(family, x, y * 10.0**power)
    shift = power * np.log(10)
    assert_allclose(moved.loglik + len(y) * shift, plain.loglik, rtol=1e-9)
    assert_allclose(moved.estimate["a"] - shift, plain.estimate["a"], rtol=1e-7)
    assert_allclose(moved.cov, plain.cov, rtol=1e-5, atol=1e-10)


@quick
@given(seeds, families, st.sampled_from([-2.0, -1.0, 0.5, 3.0]))
def test_a_reparametrisation_maps_the_estimate_and_its_error(seed, family, power):
    data = simulate(seed, family)
    plain = regression(family, *data)
    other = regression(family, *data, positive=lambda name: pm.HalfFlat(name) ** power)
    assert_same(plain, other, "ab")
    k = float(other.estimate["k"])
    assert_allclose(k**power, plain.estimate["k"], rtol=1e-7)
    assert_allclose(abs(power) * k ** (power - 1) * other.se["k"], plain.se["k"], rtol=1e-6)
