from functools import cache

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import ppmle

RNG = np.random.default_rng(0)
G, ITEM, X = np.arange(60).repeat(3), RNG.integers(6, size=180), RNG.normal(size=180)
Y = RNG.binomial(1, expit(0.5 * X + 2 * RNG.normal(size=60)[G] + np.linspace(-1.5, 1.5, 6)[ITEM]))


@cache
def fit(extra, quadrature):
    with pm.Model():
        eta = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=60)[G]
        if extra == "slope":
            eta += pm.Normal("b") * X
        if extra == "item":
            eta += pm.Normal("v", 0, pm.HalfNormal("omega"), shape=6)[ITEM]
        pm.Bernoulli("y", logit_p=eta, observed=Y)
        return ppmle.fit(quadrature=quadrature)


def test_a_laplace_fit_is_refined_before_it_meets_one_by_quadrature():
    gain = fit("slope", 15).loglik - fit("", 15).loglik
    test = ppmle.lr_test(fit("slope", 1), fit("", 15))
    assert_allclose(test.statistic, 2 * gain, atol=1e-6)
    assert "15 points" in test.notes[-1]
    table = ppmle.compare_models({"slope": fit("slope", 15), "flat": fit("", 1)})
    assert_allclose(table["loglik"]["slope"] - table["loglik"]["flat"], gain, atol=1e-6)
    assert list(table["quadrature"]) == [15, 15]


def test_hermite_and_legendre_are_different_rules_though_their_points_are_as_many():
    table = ppmle.compare_models({"hermite": fit("", 160), "legendre": fit("", "legendre")})
    assert list(table["quadrature"]) == [160, 160]
    assert_allclose(table["loglik"], fit("", "legendre").loglik, rtol=0, atol=1e-6)


def test_a_small_crossed_effect_is_tested_with_quadrature_on_both_sides():
    assert "quadrature" in {finding.kind for finding in fit("", None).findings}
    test = ppmle.lr_test(fit("item", 1), fit("", None))
    assert_allclose(test.statistic, 2 * (fit("item", 9).loglik - fit("", 9).loglik), atol=1e-6)
    assert test.mixture == {0: 0.5, 1: 0.5}


LEVELS = RNG.normal(size=60)[G] * 0.4 + RNG.normal(size=180)
SCALES = {"signed": lambda: pm.Normal("t"), "logarithm": lambda: pm.math.exp(pm.Normal("t"))}


def linear(scale=None, y=LEVELS, **options):
    with pm.Model():
        effect = SCALES[scale]() * pm.Normal("z", shape=60)[G] if scale else 0
        pm.Normal("y", pm.Normal("mu") + effect, pm.HalfNormal("sigma"), observed=y)
        return ppmle.fit(**options)


@pytest.mark.parametrize("scale", SCALES)
def test_no_effect_is_an_edge_even_if_the_scale_has_no_bound(scale):
    assert ppmle.lr_test(linear(scale), linear()).mixture == {0: 0.5, 1: 0.5}


def test_only_the_signed_scale_folds_at_zero():
    signed = linear("signed", LEVELS - LEVELS.mean())
    assert ppmle.lr_test(signed, {"t": 0}).mixture == {0: 0.5, 1: 0.5}
    assert ppmle.lr_test(signed, {"mu": 0}).mixture == {1: 1.0}


def test_the_weights_within_groups_are_part_of_the_data():
    weights = 1 + np.arange(180) % 3
    weighted, pooled = linear("logarithm", weights=weights), linear(weights=weights)
    assert_allclose(
        ppmle.lr_test(weighted, pooled).statistic, 2 * (weighted.loglik - pooled.loglik)
    )
    with pytest.raises(ppmle.ModelError, match="different data"):
        ppmle.lr_test(weighted, linear())
    with pytest.raises(ppmle.ModelError, match="weighted rows"):
        ppmle.lr_test(weighted, {"mu": 0}, bootstrap=19)


def test_predictions_keep_their_errors_when_a_log_scale_runs_off():
    y = LEVELS - LEVELS.reshape(60, 3).mean(axis=1)[G] + 1
    with pytest.warns(ppmle.FitWarning):
        vanished = linear("logarithm", y)
    assert_allclose(ppmle.predict(vanished)["y"][:, 1], y.std() / np.sqrt(180), rtol=1e-4)
